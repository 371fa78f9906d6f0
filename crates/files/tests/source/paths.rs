//! Patterns that are added and removed while the source runs.
//!
//! A change reads the real clock, which may be ahead of the virtual one, so the waits after it are long.

use std::io::ErrorKind;

use fishweir_event::source::Mode;
use fishweir_event::{NoticeKind, Source};
use fishweir_files::{Files, Paths};

use crate::log_folder::{LogFolder, combinations, tick};

/// Follows `patterns`.
fn follow(logs: &mut LogFolder, starts_at_end: bool, patterns: &[&str]) -> Paths {
    let files = logs.files("unused").start_at_end(starts_at_end);
    let paths = files.paths();
    assert!(paths.remove(logs.path("unused")).unwrap());
    paths.add_all(patterns.iter().map(|pattern| logs.path(pattern))).unwrap();
    logs.start(files, Mode::Follow);
    logs.wait(30);
    paths
}

#[test]
fn each_addition_starts_at_the_end_that_its_files_have_during_the_call() {
    let mut logs = LogFolder::new();
    let paths = follow(&mut logs, true, &[]);
    for name in ["a.log", "jobs/b.log"] {
        logs.append_bytes(name, format!("history of {name}\n").as_bytes());
        paths.add(logs.path(name.trim_end_matches("/b.log"))).unwrap();
        logs.append(name, 3);
        logs.wait(30);
    }
    logs.append("jobs/later.log", 2);
    logs.wait(30);
    logs.check_in_order();
}

#[test]
fn a_path_with_brackets_is_read_once_it_exists() {
    let mut logs = LogFolder::new();
    let paths = follow(&mut logs, true, &[]);
    for name in ["job[1].log", "{run}/job.log"] {
        paths.add(logs.path(name)).unwrap();
        logs.append(name, 3);
        logs.wait(5);
    }
    logs.check_in_order();
}

#[test]
fn an_addition_skips_earlier_rotations_and_leaves_followed_files_as_they_are() {
    let mut logs = LogFolder::new();
    logs.append("a.log", 30);
    let paths = follow(&mut logs, false, &["a.log"]);
    logs.append_bytes("b.log.1", b"history\n");
    logs.append("b.log", 30);
    logs.append("a.log", 30);
    paths.add(logs.path("*.log")).unwrap();
    paths.add(logs.path("*.log")).unwrap();
    logs.wait(30);
    logs.check();
    assert_eq!(paths.list(), [logs.path("a.log"), logs.path("*.log")]);
}

#[test]
fn a_pattern_that_is_added_again_resumes_through_rotations() {
    for [starts_at_end, restarts, keeps_folder] in combinations() {
        let mut logs = LogFolder::new();
        let mut paths = follow(&mut logs, starts_at_end, if keeps_folder { &["other.log"] } else { &[] });
        paths.add(logs.path("app.log")).unwrap();
        logs.append("app.log", 40);
        logs.wait(30);
        assert_eq!(logs.open_files(), 1);

        assert!(paths.remove(logs.path("app.log")).unwrap());
        assert!(!paths.remove(logs.path("app.log")).unwrap());
        assert_eq!(logs.open_files(), 0);
        for _ in 0..2 {
            logs.append("app.log", 40);
            logs.wait(10);
            tick();
            logs.rotate_and_compress("app.log");
        }
        logs.append("app.log", 40);
        logs.wait(10);
        assert_eq!(logs.read.len(), 40);

        if restarts {
            paths = follow(&mut logs, starts_at_end, &[]);
        }
        paths.add(logs.path("app.log")).unwrap();
        logs.wait(10);
        logs.check_in_order();
    }
}

#[test]
fn a_file_that_another_pattern_covers_is_still_read_even_once_it_is_deleted() {
    for forgets in [false, true] {
        let mut logs = LogFolder::new();
        logs.append("app.log", 40);
        let paths = follow(&mut logs, false, &["app.log", "*.log"]);
        logs.append("app.log", 40);
        logs.remove("app.log");
        if forgets {
            paths.forget(logs.path("app.log")).unwrap();
        } else {
            paths.remove(logs.path("app.log")).unwrap();
        }
        logs.wait(10);
        logs.check_in_order();
    }
}

#[test]
fn a_forgotten_pattern_leaves_nothing_saved_and_has_a_first_sync_again() {
    for restarts in [false, true] {
        let mut logs = LogFolder::new();
        let mut paths = follow(&mut logs, true, &["jobs"]);
        logs.append("jobs/a.log", 5);
        logs.open("jobs/empty.log");
        logs.wait(30);
        if restarts {
            paths = follow(&mut logs, true, &[]);
        }
        paths.forget(logs.path("jobs")).unwrap();
        logs.wait(30);
        assert_eq!((logs.rows(), paths.list()), (vec![], vec![]));
        assert_eq!(logs.cursors.keys().collect::<Vec<_>>(), ["id epoch"]);

        logs.append_bytes("jobs/a.log", b"while it was forgotten\n");
        paths.add(logs.path("jobs")).unwrap();
        logs.append("jobs/a.log", 5);
        logs.wait(30);
        logs.check_in_order();
    }
}

#[test]
fn a_handle_keeps_to_its_own_input_after_a_merge_and_a_clear() {
    let mut logs = LogFolder::new();
    let (mut files, second) = (logs.files("a.log"), logs.files("b.log").host_segment(1));
    let paths = second.paths();
    assert!(files.merge(Box::new(second)));
    logs.start(files, Mode::Follow);
    paths.add(logs.path("c.log")).unwrap();
    logs.wait(30);
    logs.clear();
    paths.add(logs.path("d.log")).unwrap();
    logs.append("c.log", 1);
    logs.append("d.log", 1);
    logs.wait(30);
    logs.check();
    assert!(logs.details.iter().all(|(_, labels)| labels.host != "web1"));
}

#[test]
fn mistakes_are_refused_or_reported() {
    let unopened = Files::default().paths();
    assert_eq!(unopened.add("/logs/[").unwrap_err().kind(), ErrorKind::InvalidInput);
    assert!(unopened.forget("/logs").is_err());

    let mut logs = LogFolder::new();
    let paths = follow(&mut logs, false, &[]);
    let error = paths.add_all([logs.path("fine.log"), logs.path("[")]).unwrap_err();
    assert_eq!((error.kind(), paths.list()), (ErrorKind::InvalidInput, vec![]));
    assert!(error.to_string().contains("/[\""), "{error}");

    paths.add(logs.path("typo.log")).unwrap();
    paths.add(logs.path("*.txt")).unwrap();
    logs.wait(5);
    let notes = ["typo.log: no such file or folder yet; waiting", "*.txt: no file matches yet; waiting"];
    assert_eq!(logs.notices_of(NoticeKind::Note), notes);

    logs.ingest("typo.log");
    assert_eq!(paths.add("/logs").unwrap_err().to_string(), "the files are no longer being read");
}
