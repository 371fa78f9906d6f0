//! `init`, `check`, and the command's own help.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use fishweir_config::Config;

use crate::workdir::{Workdir, lines};

fn actions(json: &str) -> Vec<String> {
    let action = |line| {
        let row: serde_json::Value = serde_json::from_str(line).unwrap();
        let text = |key: &str| row[key].as_str().unwrap();
        format!("{} {}", text("action"), text("file").rsplit('/').next().unwrap())
    };
    json.lines().map(action).collect()
}

#[test]
fn init_writes_a_config_that_passes_check_and_never_overwrites() {
    let dir = Workdir::new();
    dir.run("init etc/my.toml").exits(0, "fishweir check --config etc/my.toml");
    dir.run("check --config etc/my.toml").exits(0, "The config is valid");
    dir.append("fishweir.toml", "mine");
    dir.run("init").exits(2, "was left as it is");
    dir.run("init .").exits(2, "was left as it is");
    assert_eq!(dir.read("fishweir.toml"), "mine");
}

#[test]
fn every_setting_that_init_suggests_is_valid() {
    let text = Workdir::new().ok("init -");
    let lines = text.lines().filter(|line| !line.starts_with("# ")).map(|line| line.trim_start_matches('#'));
    let config = Config::parse(&lines.collect::<Vec<_>>().join("\n"), "fishweir.toml").unwrap();
    assert_eq!((config.sources.len(), config.destinations.len()), (4, 4));
}

#[test]
fn check_says_what_would_happen_to_each_file_and_creates_nothing() {
    let dir = Workdir::new();
    dir.append("logs/app.log", lines(0..3));
    dir.append("logs/app.log.1", lines(3..6));
    dir.append("logs/core.log", b"\x7fELF\x02\x01\x01\0\0\0\0\0");
    dir.append("logs/empty.log", "");
    dir.append("logs/out.log", lines(6..9));
    let output = dir.run("check logs/*.log later --to file:logs/out.log --to file:new/all.log --json");
    assert_eq!(
        actions(&output.exits(0, "1 file to read, 2 to wait for, 3 to skip").stdout),
        ["wait later", "read app.log", "skip app.log.1", "skip core.log", "wait empty.log", "skip out.log"]
    );
    assert!(!dir.path("state").exists() && !dir.path("new").exists());
}

#[test]
fn check_knows_the_offsets_of_a_running_pipeline_and_needs_none_of_its_ports() {
    let (dir, taken) = (Workdir::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    dir.append("logs/app.log", lines(0..3));
    let _running = dir.start("run logs");
    dir.wait_stored(&lines(0..3));
    let address = taken.local_addr().unwrap();
    let out = dir
        .ok(&format!("check logs syslog+tcp://{address} --to clickhouse://{address}/t --console {address}"));
    assert!(out.contains("it has nothing new"), "{out}");
    taken.set_nonblocking(true).unwrap();
    assert!(taken.accept().is_err());
}

#[test]
fn check_exits_1_for_what_cannot_be_read_or_written() {
    let dir = Workdir::new();
    dir.append("logs/private.log", lines(0..3));
    fs::set_permissions(dir.path(""), Permissions::from_mode(0o777)).unwrap();
    fs::set_permissions(dir.path("logs/private.log"), Permissions::from_mode(0o000)).unwrap();
    let output = dir.run_unprivileged("check logs --json").exits(1, "1 that cannot be read");
    assert_eq!(actions(&output.stdout), ["fail private.log"]);
    dir.run_unprivileged("check logs --quiet").exits(0, "");
    dir.run("check logs --quiet --to file:logs/private.log/out").exits(1, "cannot be made in");
}

#[test]
fn check_exits_2_for_whatever_would_keep_a_run_from_starting() {
    let dir = Workdir::new();
    dir.append("typo.toml", "[[source]]\npath = ['logs']\n");
    dir.append("secret.toml", "[[source]]\nurl = 'hec://127.0.0.1:0'\ntoken = { file = 'absent' }\n");
    for (args, message) in [
        ("check", "nothing to read"),
        ("check typo.toml", "write --config typo.toml"),
        ("check -c typo.toml", "typo.toml:2: unknown key `path`"),
        ("check -c secret.toml", "absent cannot be read"),
        ("check logs --time-zone Mars", "--time-zone"),
        ("check logs --console 0.0.0.0:8470", "needs a token"),
        ("check syslog+tcp://127.0.0.1:5514 s2s://127.0.0.1:5514", "an earlier source listens"),
    ] {
        dir.run(args).exits(2, message);
    }
}

#[test]
fn check_says_once_which_files_give_no_time() {
    let dir = Workdir::new();
    dir.append("logs/a.log", "one\n");
    dir.append("logs/b.log", "two\n");
    dir.append("logs/c.log", "2026-12-30 10:15:02 three\n");
    dir.run("check logs").exits(0, "a.log and 1 other file (--json names them): no time was found");
}

#[test]
fn completions_and_man_pages_cover_the_commands() {
    let dir = Workdir::new();
    for shell in ["bash", "zsh", "fish"] {
        assert!(dir.ok(&format!("completions {shell}")).contains("ignore-older"), "{shell}");
    }
    assert!(dir.ok("man").contains(".TH fishweir 1"));
    dir.ok("man pages");
    assert!(dir.read("pages/fishweir-offsets-reset.1").contains("Examples"));
}
