//! Offsets that an operator clears or resets.

use std::time::Duration;

use fishweir_event::NoticeKind;
use fishweir_event::source::{Allowance, Mode};
use fishweir_files::Files;
use fishweir_offsets::Status::{Cleared, Complete, InProgress, Skipped};

use crate::log_folder::{LogFolder, tick};

/// Reads `files`, resets `name`, and checks that exactly its lines come, both with a restart and without.
fn check_reset(name: &str, prepare: fn(&mut LogFolder) -> Vec<String>, files: fn(&LogFolder) -> Files) {
    for is_running in [true, false] {
        let mut logs = LogFolder::new();
        let lines = prepare(&mut logs);
        logs.ingest_with(files(&logs));
        if is_running {
            logs.start(files(&logs), Mode::Follow);
            logs.wait(10);
        }
        let before: Vec<_> = logs.checkpoints.keys().copied().collect();
        logs.reset(name);
        (logs.read, logs.written) = (Vec::new(), lines);
        if is_running {
            logs.wait(10)
        } else {
            logs.ingest_with(files(&logs))
        }
        logs.check_in_order();

        logs.ingest_with(files(&logs));
        logs.check_in_order();
        let new: Vec<_> = logs.checkpoints.values().filter(|it| !before.contains(&it.stream)).collect();
        assert_eq!((new.len(), logs.checkpoints.len()), (1, before.len()));
        assert_eq!(new[0].row.records, logs.written.len() as u64);
        assert!(!logs.statuses().contains(&Cleared));
    }
}

fn app_log(logs: &LogFolder) -> Files {
    logs.files("app.log")
}

/// Writes a generation, compresses it if asked to, and starts the next. Returns its lines.
fn rotated(logs: &mut LogFolder, is_compressed: bool) -> Vec<String> {
    logs.append("app.log", 3000);
    let lines = logs.written.clone();
    if is_compressed {
        logs.rotate_and_compress("app.log")
    } else {
        logs.rotate("app.log")
    }
    logs.append("app.log", 5);
    lines
}

#[test]
fn a_live_file_that_is_reset_is_read_from_its_start() {
    let prepare = |logs: &mut LogFolder| {
        let old = rotated(logs, false).len();
        logs.written.split_off(old)
    };
    check_reset("app.log", prepare, app_log);
}

#[test]
fn a_skipped_rotation_that_is_reset_is_read() {
    check_reset("app.log.1", |logs| rotated(logs, false), app_log);
    check_reset("app.log.1.gz", |logs| rotated(logs, true), app_log);
}

#[test]
fn a_complete_archive_that_is_reset_is_read_again() {
    check_reset("app.log.1.gz", |logs| rotated(logs, true), |logs| logs.files("app.log*"));
}

#[test]
fn a_file_older_than_ignore_older_that_is_reset_is_read() {
    let prepare = |logs: &mut LogFolder| {
        logs.append("app.log", 10);
        logs.age("app.log", 48 * 3600);
        logs.written.clone()
    };
    check_reset("app.log", prepare, |logs| app_log(logs).ignore_older(Duration::from_hours(1)));
}

#[test]
fn a_copy_that_is_reset_is_read_whole() {
    let prepare = |logs: &mut LogFolder| {
        logs.append("a.log", 3000);
        logs.ingest("*.log");
        logs.copy("a.log", "b.log");
        logs.written.clone()
    };
    check_reset("b.log", prepare, |logs| logs.files("*.log"));
}

#[test]
fn a_file_that_is_rotated_and_compressed_after_its_reset_is_still_read_again() {
    let mut logs = LogFolder::ingested("app.log", 50);
    logs.reset("app.log");
    logs.read.clear();
    logs.ingest_with(logs.files("other.log"));
    assert_eq!(logs.statuses(), [Cleared], "no pattern has taken it up");

    logs.rotate_and_compress("app.log");
    logs.append("app.log", 5);
    logs.ingest("app.log");
    logs.check_in_order();
    assert_eq!(logs.statuses(), [InProgress, Complete]);
}

#[test]
fn a_file_that_is_deleted_after_its_reset_is_reported() {
    let mut logs = LogFolder::ingested("app.log", 50);
    logs.reset("app.log");
    logs.remove("app.log");
    logs.append("app.log", 5);
    logs.ingest("app.log");
    assert_eq!((logs.statuses(), logs.notices_of(NoticeKind::Lost).len()), (vec![InProgress, Complete], 1));
}

#[test]
fn an_unreadable_file_that_is_reset_gets_its_row_back() {
    let mut logs = LogFolder::new();
    logs.append("app.log", 5);
    logs.faults.lock().forbidden.insert(logs.path("app.log"));
    logs.follow("app.log");
    logs.reset("app.log");
    logs.wait(2);
    assert!(logs.rows().iter().map(|row| (row.status, row.error.is_some())).eq([(InProgress, true)]));
}

#[test]
fn a_cleared_node_skips_its_archives_again_and_reads_the_live_log_from_its_start() {
    let mut logs = LogFolder::following("app.log", "app.log", 5);
    logs.rotate_and_compress("app.log");
    logs.written.clear();
    logs.append("app.log", 7);
    logs.wait(40);
    assert_eq!(logs.statuses(), [InProgress, Complete]);

    logs.clear();
    logs.read.clear();
    logs.wait(2);
    assert_eq!(logs.statuses(), [InProgress, Skipped]);
    logs.append("app.log", 2);
    logs.rotate_and_compress("app.log");
    logs.append("app.log", 2);
    logs.ingest("app.log");
    logs.check_in_order();
}

#[test]
fn what_was_unread_when_a_node_was_cleared_is_read_and_gets_ids_of_its_own() {
    for is_running in [false, true] {
        let mut logs = LogFolder::new();
        logs.append("app.log", 5);
        if is_running {
            logs.follow("app.log")
        } else {
            logs.ingest("app.log")
        }
        logs.allowance = Some(Allowance::NONE);
        for _ in 0..2 {
            tick();
            logs.append("app.log", 5);
            logs.rotate("app.log");
        }
        logs.append("app.log", 5);
        if is_running {
            logs.wait(1);
        }
        logs.clear();
        let before = std::mem::take(&mut logs.ids);
        (logs.read, logs.allowance) = (Vec::new(), None);
        logs.catch_up(is_running, 10, "app.log");
        logs.check_in_order();
        assert!(logs.ids.iter().all(|id| !before.contains(id)));
        assert!(!logs.cursors.contains_key("cleared"));
    }
}

#[test]
fn unread_bytes_of_a_deleted_file_count_as_lost_when_its_node_is_cleared() {
    let mut logs = LogFolder::new();
    logs.append("app.log", 5);
    let len = logs.bytes("app.log").len();
    logs.allowance = Some(Allowance::NONE);
    logs.follow("app.log");
    logs.remove("app.log");
    logs.wait(2);
    logs.clear();
    logs.wait(2);
    assert_eq!((logs.lost_bytes, logs.notices_of(NoticeKind::Lost).len()), (len as i64, 1));
}
