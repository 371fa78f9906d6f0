use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime};

use fishweir_event::{FaultKind, NoticeKind};
use fishweir_offsets::Status::{Complete, InProgress, Skipped};

use crate::site::Site;

/// The files that were read, of those that `names` lists.
fn files_read(names: &[&str], files: impl FnOnce(&Site) -> fishweir_files::Files) -> Vec<String> {
    let mut site = Site::new();
    names.iter().for_each(|name| site.append_bytes(name, format!("{name}\n").as_bytes()));
    site.ingest_with(files(&site));
    site.read
}

#[test]
fn globs_match_as_in_a_shell_and_a_folder_means_everything_under_it() {
    let names = [".hidden.log", "a.log", "b.txt", "odd[1].log", "sub/c.log", "sub/deep/d.log"];
    assert_eq!(files_read(&names, |site| site.files("")), names);
    assert_eq!(files_read(&names, |site| site.files("*.log")), ["a.log", "odd[1].log"]);
    assert_eq!(files_read(&names, |site| site.files("odd[1].log")), ["odd[1].log"]);
    assert_eq!(files_read(&names, |site| site.files("*/*.{log,txt}")), ["sub/c.log"]);
    assert_eq!(
        files_read(&names, |site| site.files("**/[a-d].log")),
        ["a.log", "sub/c.log", "sub/deep/d.log"]
    );
}

#[test]
fn includes_and_excludes_take_a_logs_rotations_with_it() {
    let names = ["app.log", "debug.log", "debug.log.1", "notes.txt", "tmp/app.log"];
    assert_eq!(
        files_read(&names, |site| site.files("").exclude("debug.log").exclude("tmp")),
        ["app.log", "notes.txt"]
    );
    assert_eq!(files_read(&names, |site| site.files("").include("tmp/*.log").include("*.txt")), names[3..]);
}

#[test]
fn a_bad_glob_is_a_configuration_error_that_names_it() {
    let fault = Site::new().files("app[.log").validate().unwrap_err();
    assert_eq!(fault.kind(), FaultKind::Config);
    assert!(fault.to_string().contains("app[.log"), "{fault}");
}

#[test]
fn a_pattern_that_matches_nothing_fails_a_run_to_the_end_and_is_waited_for_when_following() {
    let mut site = Site::new();
    site.ingest("later/*.log");
    assert_eq!(site.told(NoticeKind::Failed), ["later/*.log: no file matches"]);
    site.follow("later/*.log");
    site.append("later/app.log", 2);
    site.pass(1);
    site.check_in_order();
}

#[test]
fn history_is_skipped_at_the_first_sync_stays_skipped_as_it_rotates_and_can_be_asked_for() {
    let mut site = Site::new();
    site.append("app.log", 5);
    site.rotate_and_compress("app.log");
    site.append("app.log", 5);
    site.rotate("app.log");
    let history = std::mem::take(&mut site.written);
    site.append("app.log", 5);
    site.ingest("app.log");
    assert_eq!(site.statuses(), [InProgress, Skipped, Skipped]);
    site.append("app.log", 5);
    site.rotate_and_compress("app.log");
    site.compress("app.log.2");
    site.ingest("app.log");
    site.check_in_order();
    assert_eq!(site.statuses(), [Complete, Skipped, Skipped]);
    site.ingest("app.log*");
    site.written.extend(history);
    site.check_in_order();
}

#[test]
fn a_narrower_pattern_does_not_take_what_rotated_since_for_history() {
    let mut site = Site::new();
    site.append("app.log", 2);
    site.ingest("");
    for _ in 0..2 {
        site.append("app.log", 2);
        site.rotate("app.log");
    }
    site.ingest("app.log");
    site.check_in_order();
}

#[test]
fn starting_at_the_end_applies_only_to_what_is_there_at_the_first_sync() {
    let mut site = Site::new();
    site.append("app.log", 5000);
    site.written.clear();
    let line = site.lines(1);
    let writer = site.open("app.log");
    site.append_bytes("app.log", &line[..9]);
    site.ingest_with(site.files("*.log").start_at_end(true));
    site.append_bytes("app.log", &line[9..]);
    drop(writer);
    site.rotate_and_compress("app.log");
    site.append("new.log", 2);
    site.ingest_with(site.files("*.log").start_at_end(true));
    site.check_in_order();
}

#[test]
fn an_old_file_is_ignored_until_lines_are_added_to_it() {
    let mut site = Site::new();
    site.append_bytes("old.log", b"ancient\n");
    site.open("old.log").set_modified(SystemTime::now() - Duration::from_hours(48)).unwrap();
    site.append("new.log", 1);
    site.ingest_with(site.files("").ignore_older(Duration::from_hours(24)));
    assert_eq!(site.statuses(), [InProgress, Skipped]);
    site.append("old.log", 1);
    site.ingest_with(site.files("").ignore_older(Duration::from_hours(24)));
    site.check_in_order();
}

#[test]
fn labels_default_from_the_family_and_the_host_can_come_from_the_path() {
    let mut site = Site::new();
    site.append("db7/access.log.2", 1);
    site.ingest_with(site.files("").host_segment(site.root.iter().count()));
    let metadata = &site.details[0].1;
    assert_eq!([&*metadata.host, &metadata.sourcetype, &metadata.index], ["db7", "access", "main"]);
}

#[test]
fn a_name_that_is_not_utf_8_is_read_once() {
    let mut site = Site::new();
    std::fs::write(site.root.join(OsStr::from_bytes(b"caf\xe9.log")), site.lines(2)).unwrap();
    site.ingest("*.log");
    site.ingest("*.log");
    site.check_in_order();
}

#[test]
fn what_is_not_a_log_is_passed_over_with_one_notice_each() {
    let mut site = Site::new();
    site.append("app.log", 3);
    site.append_bytes("wtmp", &[&b"\x07\0\0\0\x91\x04\0\0pts/0"[..], &[0; 370], b"\n"].concat().repeat(50));
    site.open("lastlog").set_len(1 << 40).unwrap();
    site.append_bytes("lastlog", &[&b"\x65\x93\x12\x01tty1"[..], &[0; 284]].concat());
    rustix::fs::mkfifoat(rustix::fs::CWD, site.path("pipe"), rustix::fs::Mode::RWXU).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(site.path("socket")).unwrap();
    site.link("loop", "");
    site.link("self", "self");
    site.follow("");
    site.pass(30);
    site.check_in_order();
    let mut passed: Vec<_> =
        site.told(NoticeKind::Skipped).iter().map(|n| n.split(':').next().unwrap().to_owned()).collect();
    passed.sort();
    assert_eq!(passed, ["lastlog", "loop", "pipe", "self", "socket", "wtmp"]);
}

#[test]
fn the_state_folder_and_the_output_are_never_input() {
    let mut site = Site::new();
    site.own_paths = vec![site.path("state"), site.path("out.log")];
    site.append("app.log", 3);
    site.follow("");
    for name in ["state/lock", "out.log", "out.log.1"] {
        site.append_bytes(name, b"our own\n");
    }
    site.link("sneaky.log", "out.log");
    site.pass(5);
    site.check_in_order();
}
