use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use fishweir_event::{FaultKind, NoticeKind};
use fishweir_offsets::Status::{Complete, InProgress, Skipped};

use crate::log_folder::LogFolder;

/// The files that were read, of those that `names` lists.
fn files_read(names: &[&str], files: impl FnOnce(&LogFolder) -> fishweir_files::Files) -> Vec<String> {
    let mut logs = LogFolder::new();
    names.iter().for_each(|name| logs.append_bytes(name, format!("{name}\n").as_bytes()));
    logs.ingest_with(files(&logs));
    logs.read
}

#[test]
fn globs_match_as_in_a_shell_and_a_folder_means_everything_under_it() {
    let names = [".hidden.log", "a.log", "b.txt", "odd[1].log", "sub/c.log", "sub/deep/d.log"];
    assert_eq!(files_read(&names, |logs| logs.files("")), names);
    assert_eq!(files_read(&names, |logs| logs.files("*.log")), ["a.log", "odd[1].log"]);
    assert_eq!(files_read(&names, |logs| logs.files("odd[1].log")), ["odd[1].log"]);
    assert_eq!(files_read(&names, |logs| logs.files("*/*.{log,txt}")), ["sub/c.log"]);
    assert_eq!(
        files_read(&names, |logs| logs.files("**/[a-d].log")),
        ["a.log", "sub/c.log", "sub/deep/d.log"]
    );
}

#[test]
fn includes_and_excludes_take_a_logs_rotations_with_it() {
    let names = ["app.log", "debug.log", "debug.log.1", "notes.txt", "tmp/app.log"];
    assert_eq!(
        files_read(&names, |logs| logs.files("").exclude("debug.log").exclude("tmp")),
        ["app.log", "notes.txt"]
    );
    assert_eq!(files_read(&names, |logs| logs.files("").include("tmp/*.log").include("*.txt")), names[3..]);
}

#[test]
fn a_bad_glob_is_a_configuration_error_that_names_it() {
    let fault = LogFolder::new().files("app[.log").validate().unwrap_err();
    assert_eq!(fault.kind(), FaultKind::Config);
    assert!(fault.to_string().contains("app[.log"), "{fault}");
}

#[test]
fn a_pattern_that_matches_nothing_fails_a_run_to_the_end_and_is_waited_for_when_following() {
    let mut logs = LogFolder::new();
    logs.ingest("later/*.log");
    assert_eq!(logs.notices_of(NoticeKind::Failed), ["later/*.log: no file matches"]);
    logs.follow("later/*.log");
    logs.append("later/app.log", 2);
    logs.wait(1);
    logs.check_in_order();
}

#[test]
fn history_is_skipped_at_the_first_sync_stays_skipped_as_it_rotates_and_can_be_asked_for() {
    let mut logs = LogFolder::new();
    logs.append("app.log", 5);
    logs.rotate_and_compress("app.log");
    logs.append("app.log", 5);
    logs.rotate("app.log");
    let history = std::mem::take(&mut logs.written);
    logs.append("app.log", 5);
    logs.ingest("app.log");
    assert_eq!(logs.statuses(), [InProgress, Skipped, Skipped]);
    logs.append("app.log", 5);
    logs.rotate_and_compress("app.log");
    logs.compress("app.log.2");
    logs.ingest("app.log");
    logs.check_in_order();
    assert_eq!(logs.statuses(), [Complete, Skipped, Skipped]);
    logs.ingest("app.log*");
    logs.written.extend(history);
    logs.check_in_order();
}

#[test]
fn a_narrower_pattern_does_not_take_what_rotated_since_for_history() {
    let mut logs = LogFolder::new();
    logs.append("app.log", 2);
    logs.ingest("");
    for _ in 0..2 {
        logs.append("app.log", 2);
        logs.rotate("app.log");
    }
    logs.ingest("app.log");
    logs.check_in_order();
}

#[test]
fn starting_at_the_end_applies_only_to_what_is_there_at_the_first_sync() {
    let mut logs = LogFolder::new();
    logs.append("app.log", 5000);
    logs.written.clear();
    let line = logs.lines(1);
    let writer = logs.open("app.log");
    logs.append_bytes("app.log", &line[..9]);
    logs.ingest_with(logs.files("*.log").start_at_end(true));
    logs.append_bytes("app.log", &line[9..]);
    drop(writer);
    logs.rotate_and_compress("app.log");
    logs.append("new.log", 2);
    logs.ingest_with(logs.files("*.log").start_at_end(true));
    logs.check_in_order();
}

#[test]
fn an_old_file_is_ignored_until_lines_are_added_to_it() {
    let mut logs = LogFolder::new();
    logs.append_bytes("old.log", b"ancient\n");
    logs.age("old.log", 48 * 3600);
    logs.append("new.log", 1);
    logs.ingest_with(logs.files("").ignore_older(Duration::from_hours(24)));
    assert_eq!(logs.statuses(), [InProgress, Skipped]);
    logs.append("old.log", 1);
    logs.ingest_with(logs.files("").ignore_older(Duration::from_hours(24)));
    logs.check_in_order();
}

#[test]
fn labels_default_from_the_family_and_the_host_can_come_from_the_path() {
    let mut logs = LogFolder::new();
    logs.append("db7/access.log.2", 1);
    logs.ingest_with(logs.files("").host_segment(logs.root.iter().count()));
    let metadata = &logs.details[0].1;
    assert_eq!([&*metadata.host, &metadata.sourcetype, &metadata.index], ["db7", "access", "main"]);
}

#[test]
fn a_name_that_is_not_utf_8_is_read_once() {
    let mut logs = LogFolder::new();
    std::fs::write(logs.root.join(OsStr::from_bytes(b"caf\xe9.log")), logs.lines(2)).unwrap();
    logs.ingest("*.log");
    logs.ingest("*.log");
    logs.check_in_order();
}

#[test]
fn what_is_not_a_log_is_passed_over_with_one_notice_each() {
    let mut logs = LogFolder::new();
    logs.append("app.log", 3);
    logs.append_bytes("wtmp", &[&b"\x07\0\0\0\x91\x04\0\0pts/0"[..], &[0; 370], b"\n"].concat().repeat(50));
    logs.open("lastlog").set_len(1 << 40).unwrap();
    logs.append_bytes("lastlog", &[&b"\x65\x93\x12\x01tty1"[..], &[0; 284]].concat());
    rustix::fs::mkfifoat(rustix::fs::CWD, logs.path("pipe"), rustix::fs::Mode::RWXU).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(logs.path("socket")).unwrap();
    logs.link("loop", "");
    logs.link("self", "self");
    logs.follow("");
    logs.wait(30);
    logs.check_in_order();
    let mut passed: Vec<_> = logs
        .notices_of(NoticeKind::Skipped)
        .iter()
        .map(|n| n.split(':').next().unwrap().to_owned())
        .collect();
    passed.sort();
    assert_eq!(passed, ["lastlog", "loop", "pipe", "self", "socket", "wtmp"]);
}

#[test]
fn the_state_folder_and_the_output_are_never_input() {
    let mut logs = LogFolder::new();
    logs.own_paths = vec![logs.path("state"), logs.path("out.log")];
    logs.append("app.log", 3);
    logs.follow("");
    for name in ["state/lock", "out.log", "out.log.1"] {
        logs.append_bytes(name, b"our own\n");
    }
    logs.link("sneaky.log", "out.log");
    logs.wait(5);
    logs.check_in_order();
}
