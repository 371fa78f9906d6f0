use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::site::{Ran, Site, lines};

#[test]
fn a_second_run_reads_only_what_is_new() {
    let site = Site::new();
    site.append("logs/app.log", lines(0..1200));
    let first = site.run("ingest logs").ends(0, "Read 1,200 events");
    assert!(first.out.is_empty() && first.err.contains("from 1 file in") && !first.err.contains('\x1b'));
    site.run("ingest logs").ends(0, "Nothing new");
    site.append("logs/app.log", lines(1200..1201));
    site.run("ingest logs").ends(0, "Read 1 event ");
    assert_eq!(site.ok("cat"), lines(0..1201));
}

#[test]
fn each_destination_gets_every_event_and_overlapping_patterns_repeat_none() {
    let site = Site::new();
    site.append("logs/app.log", lines(0..5));
    assert_eq!(
        site.ok("ingest logs logs/*.log logs/app.log --to - --to store --to file:out/all"),
        lines(0..5)
    );
    assert_eq!((site.ok("cat"), site.read("out/all")), (lines(0..5), lines(0..5)));
}

#[test]
fn standard_input_takes_the_source_flags() {
    let site = Site::new();
    site.append("piped", "level=debug\nlevel=warn key=abc\n");
    let words =
        "ingest - --to - --format json --parser logfmt --drop debug --redact abc --host h --field env=test";
    let ran = Ran::of(site.command(words).stdin(File::open(site.path("piped")).unwrap()));
    let event: serde_json::Value =
        serde_json::from_str(&ran.ends(0, "1 event dropped by a rule").out).unwrap();
    assert_eq!((&event["host"], &event["source"]), (&json!("h"), &json!("stdin")));
    assert_eq!(event["fields"], json!({ "env": "test", "level": "warn", "key": "[REDACTED]" }));
}

#[test]
fn a_config_sets_up_each_source_and_flags_add_to_it() {
    let site = Site::new();
    site.append("logs/app.log", b"02/01/2027 10:00:00 caf\xe9\n  at main\n");
    site.append("logs/app.tmp", "left out\n");
    site.append("extra.log", "2027-01-02T11:00:00Z extra\n");
    let config = "state = 'kept'\n[[source]]\nname = 'apps'\npaths = ['../logs']\nexclude = ['*.tmp']\n\
                  encoding = 'latin1'\nmultiline = { start = 'indent', timeout = '1ms' }\n\
                  time_format = '%d/%m/%Y %T'\ntime_zone = 'Europe/Paris'\nsourcetype = 'java'\nindex = 'old'\n";
    site.append("etc/f.toml", config);
    site.ok("ingest --config etc/f.toml extra.log --index new");

    let events = site.json("cat --state etc/kept --format json --sourcetype java");
    let got = ["message", "time", "index"].map(|key| events[0][key].as_str().unwrap());
    assert_eq!(got, ["02/01/2027 10:00:00 café\n  at main", "2027-01-02T09:00:00Z", "new"]);
    let status = &site.json("status --config etc/f.toml --json")[0];
    assert_eq!((&status["read"], &status["sources"][0]["name"]), (&json!(2), &json!("apps")));
}

#[test]
fn a_pattern_that_matches_nothing_fails_the_run_and_the_rest_is_read() {
    let site = Site::new();
    site.append("logs/app.log", lines(0..3));
    let ran = site.run("ingest logs nowhere/*.log --quiet").ends(1, "nowhere/*.log");
    assert_eq!(ran.err.lines().count(), 1, "{}", ran.err);
    assert_eq!(site.ok("cat"), lines(0..3));
    assert!(site.json("status --json")[0]["last_error"]["subject"].as_str().unwrap().ends_with("*.log"));
}

#[test]
fn many_skipped_files_make_a_short_summary_unless_it_is_verbose() {
    let site = Site::new();
    (0..150)
        .for_each(|number| site.append(&format!("logs/{number}x.bin"), b"\x7fELF\x02\x01\x01\0\0\0\x03\x04"));
    let ran = site.run("ingest logs").ends(0, "150 files skipped");
    assert!(ran.err.contains("147 more") && ran.err.lines().count() < 10, "{}", ran.err);
    assert_eq!(site.run("ingest logs --state b --verbose").err.matches("x.bin").count(), 150);
    assert_eq!(site.run("ingest logs --state c --quiet").ends(0, "").err, "");
}

#[test]
fn the_default_state_is_a_private_folder_under_home() {
    let site = Site::new();
    site.append("logs/app.log", lines(0..1));
    Ran::of(site.command("ingest logs").env("FISHWEIR_STATE", "")).ends(0, "home/.local/state/fishweir");
    let mode = fs::metadata(site.path("home/.local/state/fishweir")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o700);
    let mut with_xdg = site.command("ingest logs");
    Ran::of(with_xdg.env_remove("FISHWEIR_STATE").env("XDG_STATE_HOME", site.path("x")))
        .ends(0, "x/fishweir");
}

#[test]
fn numbered_files_that_say_the_same_are_each_read() {
    let site = Site::new();
    for number in 0..5 {
        site.append(&format!("logs/job.{number}.log"), "done\n");
        site.append(&format!("logs/task.out.{number}"), "done\n");
    }
    site.ok("ingest logs");
    assert_eq!(site.ok("cat"), "done\n".repeat(10));
}

#[test]
fn a_rotation_is_no_copy_of_a_log_in_an_unrelated_folder_that_says_the_same() {
    let site = Site::new();
    site.append("logs/a/boot.log", "up\n");
    site.append("logs/b/boot.log.1", "up\n");
    for name in ["logs/a/boot.log", "logs/b/boot.log.1"] {
        let soon = std::time::SystemTime::now() + std::time::Duration::from_hours(1);
        fs::File::open(site.path(name)).unwrap().set_modified(soon).unwrap();
    }
    site.ok("ingest logs");
    assert_eq!(site.ok("cat"), "up\nup\n");
}

#[test]
fn a_large_family_with_one_header_repeats_nothing_once_it_is_restored_from_a_backup() {
    let site = Site::new();
    let fill = |folder: &str| {
        for number in 1..100 {
            site.append(&format!("{folder}/app.log.{number}"), format!("{}{number}\n", lines(0..10)));
        }
    };
    fill("logs");
    fill("backup");
    assert_eq!(site.ok("ingest logs --to -").lines().count(), 99 * 11);
    fs::remove_dir_all(site.path("logs")).unwrap();
    fs::rename(site.path("backup"), site.path("logs")).unwrap();
    assert_eq!(site.ok("ingest logs --to -"), "");
}

#[test]
fn an_unreadable_file_fails_the_run_is_shown_and_is_read_once_it_can_be() {
    let site = Site::new();
    let permit = |name, mode| fs::set_permissions(site.path(name), Permissions::from_mode(mode)).unwrap();
    site.append("logs/app.log", lines(0..2));
    site.append("logs/secret.log", lines(2..4));
    for (name, mode) in [("", 0o777), ("logs", 0o755), ("logs/app.log", 0o644), ("logs/secret.log", 0)] {
        permit(name, mode);
    }
    let ran = site.run_unprivileged("ingest logs --to -").ends(1, "secret.log: Permission denied");
    assert_eq!(ran.out, lines(0..2));
    assert!(site.run_unprivileged("offsets --json").out.contains("Permission denied"));

    permit("logs/secret.log", 0o644);
    assert_eq!(site.run_unprivileged("ingest logs --to -").ends(0, "").out, lines(2..4));
    assert!(!site.run_unprivileged("offsets --json").out.contains("Permission denied"));
}

#[test]
fn a_pipe_that_is_named_by_a_link_fails_the_run_and_says_what_to_do() {
    let site = Site::new();
    for name in ["/dev/stdin", "/dev/fd/0"] {
        let mut command = site.command(&format!("ingest {name}"));
        crate::site::Ran::of(command.stdin(std::process::Stdio::piped())).ends(1, "standard input");
    }
}

#[test]
fn a_secret_that_is_escaped_inside_a_docker_record_never_reaches_the_store() {
    let site = Site::new();
    let record =
        r#"{"log":"{\"key\":\"tok\\u005f81\\/f2\"}\n","stream":"stdout","time":"2027-01-02T03:04:05Z"}"#;
    site.append("logs/app.log", format!("{record}\n"));
    site.ok(r"ingest logs --container --parser json --redact tok_[\w/]+");
    let event = &site.json("cat --format json")[0];
    assert_eq!([&event["message"], &event["fields"]["key"]], [r#"{"key":"[REDACTED]"}"#, "[REDACTED]"]);
}
