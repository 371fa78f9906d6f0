//! `init`, `check`, and the command's own help.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use fishweir_config::Config;

use crate::site::{Site, lines};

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
    let site = Site::new();
    site.run("init etc/my.toml").ends(0, "fishweir check --config etc/my.toml");
    site.run("check --config etc/my.toml").ends(0, "The config is valid");
    site.append("fishweir.toml", "mine");
    site.run("init").ends(2, "was left as it is");
    site.run("init .").ends(2, "was left as it is");
    assert_eq!(site.read("fishweir.toml"), "mine");
}

#[test]
fn every_setting_that_init_suggests_is_valid() {
    let text = Site::new().ok("init -");
    let lines = text.lines().filter(|line| !line.starts_with("# ")).map(|line| line.trim_start_matches('#'));
    let config = Config::parse(&lines.collect::<Vec<_>>().join("\n"), "fishweir.toml").unwrap();
    assert_eq!((config.sources.len(), config.destinations.len()), (3, 3));
}

#[test]
fn check_says_what_would_become_of_each_file_and_makes_nothing() {
    let site = Site::new();
    site.append("logs/app.log", lines(0..3));
    site.append("logs/app.log.1", lines(3..6));
    site.append("logs/core.log", b"\x7fELF\x02\x01\x01\0\0\0\0\0");
    site.append("logs/empty.log", "");
    site.append("logs/out.log", lines(6..9));
    let ran = site.run("check logs/*.log later --to file:logs/out.log --to file:new/all.log --json");
    assert_eq!(
        actions(&ran.ends(0, "1 file to read, 2 to wait for, 3 to skip").out),
        ["wait later", "read app.log", "skip app.log.1", "skip core.log", "wait empty.log", "skip out.log"]
    );
    assert!(!site.path("state").exists() && !site.path("new").exists());
}

#[test]
fn check_knows_the_offsets_of_a_running_pipeline_and_needs_none_of_its_ports() {
    let (site, taken) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    site.append("logs/app.log", lines(0..3));
    let _running = site.start("run logs");
    site.wait_stored(&lines(0..3));
    let address = taken.local_addr().unwrap();
    let out = site
        .ok(&format!("check logs syslog+tcp://{address} --to clickhouse://{address}/t --console {address}"));
    assert!(out.contains("it has nothing new"), "{out}");
    taken.set_nonblocking(true).unwrap();
    assert!(taken.accept().is_err());
}

#[test]
fn check_exits_1_for_what_cannot_be_read_or_written() {
    let site = Site::new();
    site.append("logs/private.log", lines(0..3));
    fs::set_permissions(site.path(""), Permissions::from_mode(0o777)).unwrap();
    fs::set_permissions(site.path("logs/private.log"), Permissions::from_mode(0o000)).unwrap();
    let ran = site.run_unprivileged("check logs --json").ends(1, "1 that cannot be read");
    assert_eq!(actions(&ran.out), ["fail private.log"]);
    site.run_unprivileged("check logs --quiet").ends(0, "");
    site.run("check logs --quiet --to file:logs/private.log/out").ends(1, "cannot be made in");
}

#[test]
fn check_exits_2_for_whatever_would_keep_a_run_from_starting() {
    let site = Site::new();
    site.append("typo.toml", "[[source]]\npath = ['logs']\n");
    site.append("secret.toml", "[[source]]\nurl = 'hec://127.0.0.1:0'\ntoken = { file = 'absent' }\n");
    for (words, message) in [
        ("check", "nothing to read"),
        ("check typo.toml", "write --config typo.toml"),
        ("check -c typo.toml", "typo.toml:2: unknown key `path`"),
        ("check -c secret.toml", "absent cannot be read"),
        ("check logs --time-zone Mars", "--time-zone"),
        ("check logs --console 0.0.0.0:8470", "needs a token"),
        ("check syslog+tcp://127.0.0.1:5514 s2s://127.0.0.1:5514", "an earlier source listens"),
    ] {
        site.run(words).ends(2, message);
    }
}

#[test]
fn check_says_once_which_files_give_no_time() {
    let site = Site::new();
    site.append("logs/a.log", "one\n");
    site.append("logs/b.log", "two\n");
    site.append("logs/c.log", "2026-12-30 10:15:02 three\n");
    site.run("check logs").ends(0, "a.log and 1 other file (--json names them): no time was found");
}

#[test]
fn completions_and_man_pages_cover_the_commands() {
    let site = Site::new();
    for shell in ["bash", "zsh", "fish"] {
        assert!(site.ok(&format!("completions {shell}")).contains("ignore-older"), "{shell}");
    }
    assert!(site.ok("man").contains(".TH fishweir 1"));
    site.ok("man pages");
    assert!(site.read("pages/fishweir-offsets-reset.1").contains("Examples"));
}
