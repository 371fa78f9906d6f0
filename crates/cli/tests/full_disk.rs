//! The command on a small, real file system that fills up.
//!
//! Each test runs itself again in a user namespace, with a tmpfs as its temporary folder. Where the system
//! allows no such thing, the tests are reported as ignored.
#![allow(clippy::unwrap_used, reason = "these are tests")]

#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "command/site.rs"]
mod site;

use std::io::Write;
use std::process::{Command, ExitCode};
use std::{env, fs};

use libtest_mimic::{Arguments, Trial};
use rustix::process::Signal;
use site::{Site, eventually, lines};

const INSIDE: &str = "FISHWEIR_TEST_ON_SMALL_DISK";
const TESTS: [(&str, fn()); 2] = [
    ("a_disk_that_fills_is_waited_out_with_no_restart_and_nothing_is_lost", waited_out),
    ("pruning_frees_a_disk_that_has_no_space_at_all", pruned),
];

fn fill(site: &Site) {
    let mut filler = fs::File::create(site.path("filler")).unwrap();
    while filler.write_all(&[1; 4096]).is_ok() {}
}

fn waited_out() {
    let (site, outside) = (Site::new(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let mut log = fs::File::create(outside.path().join("app.log")).unwrap();
    std::os::unix::fs::symlink(outside.path().join("app.log"), site.path("app.log")).unwrap();
    log.write_all(lines(0..100).as_bytes()).unwrap();
    let stderr = fs::File::create(outside.path().join("stderr")).unwrap();
    let mut running = site::Running(site.command("run app.log").stderr(stderr).spawn().unwrap());
    site.wait_stored(&lines(0..100));

    fill(&site);
    log.write_all(lines(100..5000).as_bytes()).unwrap();
    eventually(|| fs::read_to_string(outside.path().join("stderr")).unwrap().contains("free some space"));
    let delivered = site.json("status --json")[0]["delivered"].as_u64().unwrap() as usize;
    assert!(delivered < 5000 && site.ok("cat") == lines(0..delivered));

    fs::remove_file(site.path("filler")).unwrap();
    site.wait_stored(&lines(0..5000));
    running.signal(Signal::TERM);
    assert!(running.wait().success());
}

fn pruned() {
    let site = Site::new();
    site.append("logs/app.log", lines(0..20_000));
    site.ok("ingest logs --queue-limit 1MB");
    site.append("logs/app.log", lines(20_000..20_100));
    fill(&site);
    site.run("ingest logs").ends(1, "");
    site.run("store prune --max-size 0").ends(0, "Removed 20,000 events");
    fs::remove_file(site.path("filler")).unwrap();
    site.ok("ingest logs");
    assert_eq!(site.ok("cat"), lines(20_000..20_100));
}

/// Whether `program` succeeds with a file system of 24 MiB as its temporary folder.
fn on_small_disk(program: &std::path::Path, test: &str) -> bool {
    let mount_point = tempfile::tempdir().unwrap();
    let script = r#"mount -t tmpfs -o size=24m tmpfs "$TMPDIR" && exec "$0""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(program);
    command.env("TMPDIR", mount_point.path()).env(INSIDE, test).status().is_ok_and(|status| status.success())
}

fn main() -> ExitCode {
    if let Ok(name) = env::var(INSIDE) {
        TESTS.iter().find(|test| test.0 == name).unwrap().1();
        return ExitCode::SUCCESS;
    }
    let is_possible = on_small_disk("true".as_ref(), "");
    let trial = |(name, _): (&'static str, fn())| {
        let run = move || on_small_disk(&env::current_exe()?, name).then_some(()).ok_or("see above".into());
        Trial::test(name, run).with_ignored_flag(!is_possible)
    };
    libtest_mimic::run(&Arguments::from_args(), TESTS.map(trial).into()).exit_code()
}
