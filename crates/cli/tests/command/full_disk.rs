//! The command on a small, real file system that fills up.
//!
//! Each test runs itself again in a user namespace, with a tmpfs as its temporary folder. Where the system
//! does not allow that, the tests are reported as ignored.
#![allow(clippy::unwrap_used, reason = "these are tests")]

mod workdir;

use std::io::Write;
use std::process::{Command, ExitCode};
use std::{env, fs};

use fishweir_test_support::eventually;
use libtest_mimic::{Arguments, Trial};
use rustix::process::Signal;
use workdir::{Workdir, lines};

/// Names the test to run inside the namespace.
const TEST_VARIABLE: &str = "FISHWEIR_TEST_ON_SMALL_DISK";
const TESTS: [(&str, fn()); 2] = [
    ("a_disk_that_fills_is_waited_out_with_no_restart_and_nothing_is_lost", waited_out),
    ("pruning_frees_a_disk_that_has_no_space_at_all", pruned),
];

fn fill(dir: &Workdir) {
    let mut filler = fs::File::create(dir.path("filler")).unwrap();
    while filler.write_all(&[1; 4096]).is_ok() {}
}

fn waited_out() {
    let (dir, outside) = (Workdir::new(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    // These two must still grow when the disk is full.
    for name in ["app.log", "stderr"] {
        std::os::unix::fs::symlink(outside.path().join(name), dir.path(name)).unwrap();
    }
    dir.append("app.log", lines(0..100));
    let mut running = dir.start("run app.log");
    dir.wait_stored(&lines(0..100));

    fill(&dir);
    dir.append("app.log", lines(100..5000));
    eventually(|| dir.read("stderr").contains("free some space"));
    let delivered = dir.json("status --json")[0]["delivered"].as_u64().unwrap() as usize;
    assert!(delivered < 5000 && dir.ok("cat") == lines(0..delivered));

    fs::remove_file(dir.path("filler")).unwrap();
    dir.wait_stored(&lines(0..5000));
    running.signal(Signal::TERM);
    assert!(running.wait().success());
}

fn pruned() {
    let dir = Workdir::new();
    dir.append("logs/app.log", lines(0..20_000));
    dir.ok("ingest logs --queue-limit 1MB");
    dir.append("logs/app.log", lines(20_000..20_100));
    fill(&dir);
    dir.run("ingest logs").exits(1, "");
    dir.run("store prune --max-size 0").exits(0, "Removed 20,000 events");
    fs::remove_file(dir.path("filler")).unwrap();
    dir.ok("ingest logs");
    assert_eq!(dir.ok("cat"), lines(20_000..20_100));
}

/// Whether `program` succeeds with a file system of 24 MiB as its temporary folder.
fn on_small_disk(program: &std::path::Path, test: &str) -> bool {
    let mount_point = tempfile::tempdir().unwrap();
    let script = r#"mount -t tmpfs -o size=24m tmpfs "$TMPDIR" && exec "$0""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(program);
    command
        .env("TMPDIR", mount_point.path())
        .env(TEST_VARIABLE, test)
        .status()
        .is_ok_and(|status| status.success())
}

fn main() -> ExitCode {
    if let Ok(name) = env::var(TEST_VARIABLE) {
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
