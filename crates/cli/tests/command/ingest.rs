//! `fishweir ingest` on local files and standard input.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::workdir::{Output, Workdir, lines};

#[test]
fn a_second_run_reads_only_what_is_new() {
    let dir = Workdir::new();
    dir.append("logs/app.log", lines(0..1200));
    let first = dir.run("ingest logs").exits(0, "Read 1,200 events");
    assert!(
        first.stdout.is_empty() && first.stderr.contains("from 1 file in") && !first.stderr.contains('\x1b')
    );
    dir.run("ingest logs").exits(0, "Nothing new");
    dir.append("logs/app.log", lines(1200..1201));
    dir.run("ingest logs").exits(0, "Read 1 event ");
    assert_eq!(dir.ok("cat"), lines(0..1201));
}

#[test]
fn each_destination_gets_every_event_and_overlapping_patterns_repeat_none() {
    let dir = Workdir::new();
    dir.append("logs/app.log", lines(0..5));
    assert_eq!(
        dir.ok("ingest logs logs/*.log logs/app.log --to - --to store --to file:out/all"),
        lines(0..5)
    );
    assert_eq!((dir.ok("cat"), dir.read("out/all")), (lines(0..5), lines(0..5)));
}

#[test]
fn standard_input_takes_the_source_flags() {
    let dir = Workdir::new();
    dir.append("piped", "level=debug\nlevel=warn key=abc\n");
    let args =
        "ingest - --to - --format json --parser logfmt --drop debug --redact abc --host h --field env=test";
    let output = Output::of(dir.command(args).stdin(File::open(dir.path("piped")).unwrap()));
    let event: serde_json::Value =
        serde_json::from_str(&output.exits(0, "1 event dropped by a rule").stdout).unwrap();
    assert_eq!((&event["host"], &event["source"]), (&json!("h"), &json!("stdin")));
    assert_eq!(event["fields"], json!({ "env": "test", "level": "warn", "key": "[REDACTED]" }));
}

#[test]
fn a_config_sets_up_each_source_and_flags_add_to_it() {
    let dir = Workdir::new();
    dir.append("logs/app.log", b"02/01/2027 10:00:00 caf\xe9\n  at main\n");
    dir.append("logs/app.tmp", "left out\n");
    dir.append("extra.log", "2027-01-02T11:00:00Z extra\n");
    let config = "state = 'kept'\n[[source]]\nname = 'apps'\npaths = ['../logs']\nexclude = ['*.tmp']\n\
                  encoding = 'latin1'\nmultiline = { start = 'indent', timeout = '1ms' }\n\
                  time_format = '%d/%m/%Y %T'\ntime_zone = 'Europe/Paris'\nsourcetype = 'java'\nindex = 'old'\n";
    dir.append("etc/f.toml", config);
    dir.ok("ingest --config etc/f.toml extra.log --index new");

    let events = dir.json("cat --state etc/kept --format json --sourcetype java");
    let got = ["message", "time", "index"].map(|key| events[0][key].as_str().unwrap());
    assert_eq!(got, ["02/01/2027 10:00:00 café\n  at main", "2027-01-02T09:00:00Z", "new"]);
    let status = &dir.json("status --config etc/f.toml --json")[0];
    assert_eq!((&status["read"], &status["sources"][0]["name"]), (&json!(2), &json!("apps")));
}

#[test]
fn a_pattern_that_matches_nothing_fails_the_run_and_the_rest_is_read() {
    let dir = Workdir::new();
    dir.append("logs/app.log", lines(0..3));
    let output = dir.run("ingest logs nowhere/*.log --quiet").exits(1, "nowhere/*.log");
    assert_eq!(output.stderr.lines().count(), 1, "{}", output.stderr);
    assert_eq!(dir.ok("cat"), lines(0..3));
    assert!(dir.json("status --json")[0]["last_error"]["subject"].as_str().unwrap().ends_with("*.log"));
}

#[test]
fn many_skipped_files_make_a_short_summary_unless_it_is_verbose() {
    let dir = Workdir::new();
    (0..150)
        .for_each(|number| dir.append(format!("logs/{number}x.bin"), b"\x7fELF\x02\x01\x01\0\0\0\x03\x04"));
    let output = dir.run("ingest logs").exits(0, "150 files skipped");
    assert!(output.stderr.contains("147 more") && output.stderr.lines().count() < 10, "{}", output.stderr);
    assert_eq!(dir.run("ingest logs --state b --verbose").stderr.matches("x.bin").count(), 150);
    assert_eq!(dir.run("ingest logs --state c --quiet").exits(0, "").stderr, "");
}

#[test]
fn the_default_state_is_a_private_folder_under_home() {
    let dir = Workdir::new();
    dir.append("logs/app.log", lines(0..1));
    Output::of(dir.command("ingest logs").env("FISHWEIR_STATE", "")).exits(0, "home/.local/state/fishweir");
    let mode = fs::metadata(dir.path("home/.local/state/fishweir")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o700);
    let mut with_xdg = dir.command("ingest logs");
    Output::of(with_xdg.env_remove("FISHWEIR_STATE").env("XDG_STATE_HOME", dir.path("x")))
        .exits(0, "x/fishweir");
}

#[test]
fn numbered_files_with_the_same_content_are_each_read() {
    let dir = Workdir::new();
    for number in 0..5 {
        dir.append(format!("logs/job.{number}.log"), "done\n");
        dir.append(format!("logs/task.out.{number}"), "done\n");
    }
    dir.ok("ingest logs");
    assert_eq!(dir.ok("cat"), "done\n".repeat(10));
}

#[test]
fn a_rotated_file_is_not_taken_for_a_copy_of_an_identical_log_in_another_folder() {
    let dir = Workdir::new();
    dir.append("logs/a/boot.log", "up\n");
    dir.append("logs/b/boot.log.1", "up\n");
    for name in ["logs/a/boot.log", "logs/b/boot.log.1"] {
        let soon = std::time::SystemTime::now() + std::time::Duration::from_hours(1);
        fs::File::open(dir.path(name)).unwrap().set_modified(soon).unwrap();
    }
    dir.ok("ingest logs");
    assert_eq!(dir.ok("cat"), "up\nup\n");
}

#[test]
fn many_rotated_files_with_one_header_repeat_nothing_once_restored_from_a_backup() {
    let dir = Workdir::new();
    let fill = |folder: &str| {
        for number in 1..100 {
            dir.append(format!("{folder}/app.log.{number}"), format!("{}{number}\n", lines(0..10)));
        }
    };
    fill("logs");
    fill("backup");
    assert_eq!(dir.ok("ingest logs --to -").lines().count(), 99 * 11);
    fs::remove_dir_all(dir.path("logs")).unwrap();
    fs::rename(dir.path("backup"), dir.path("logs")).unwrap();
    assert_eq!(dir.ok("ingest logs --to -"), "");
}

#[test]
fn an_unreadable_file_fails_the_run_is_shown_and_is_read_once_it_can_be() {
    let dir = Workdir::new();
    let permit = |name, mode| fs::set_permissions(dir.path(name), Permissions::from_mode(mode)).unwrap();
    dir.append("logs/app.log", lines(0..2));
    dir.append("logs/secret.log", lines(2..4));
    for (name, mode) in [("", 0o777), ("logs", 0o755), ("logs/app.log", 0o644), ("logs/secret.log", 0)] {
        permit(name, mode);
    }
    let output = dir.run_unprivileged("ingest logs --to -").exits(1, "secret.log: Permission denied");
    assert_eq!(output.stdout, lines(0..2));
    assert!(dir.run_unprivileged("offsets --json").stdout.contains("Permission denied"));

    permit("logs/secret.log", 0o644);
    assert_eq!(dir.run_unprivileged("ingest logs --to -").exits(0, "").stdout, lines(2..4));
    assert!(!dir.run_unprivileged("offsets --json").stdout.contains("Permission denied"));
}

#[test]
fn a_pipe_that_is_named_by_a_link_fails_the_run_and_says_what_to_do() {
    let dir = Workdir::new();
    for name in ["/dev/stdin", "/dev/fd/0"] {
        let mut command = dir.command(&format!("ingest {name}"));
        Output::of(command.stdin(std::process::Stdio::piped())).exits(1, "standard input");
    }
}

#[test]
fn a_secret_that_is_escaped_inside_a_docker_record_never_reaches_the_store() {
    let dir = Workdir::new();
    let record =
        r#"{"log":"{\"key\":\"tok\\u005f81\\/f2\"}\n","stream":"stdout","time":"2027-01-02T03:04:05Z"}"#;
    dir.append("logs/app.log", format!("{record}\n"));
    dir.ok(r"ingest logs --container --parser json --redact tok_[\w/]+");
    let event = &dir.json("cat --format json")[0];
    assert_eq!([&event["message"], &event["fields"]["key"]], [r#"{"key":"[REDACTED]"}"#, "[REDACTED]"]);
}
