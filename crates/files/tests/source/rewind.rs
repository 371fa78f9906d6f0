//! Offsets that an operator clears or resets.

use std::time::{Duration, SystemTime};

use fishweir_event::NoticeKind;
use fishweir_event::source::{Allowance, Mode};
use fishweir_files::Files;
use fishweir_offsets::Status::{Cleared, Complete, InProgress, Skipped};

use crate::site::Site;

/// Reads `files`, resets `name`, and checks that exactly its lines come, both with a restart and without.
fn check_reset(name: &str, prepare: fn(&mut Site) -> Vec<String>, files: fn(&Site) -> Files) {
    for is_running in [true, false] {
        let mut site = Site::new();
        let lines = prepare(&mut site);
        site.ingest_with(files(&site));
        if is_running {
            site.start(files(&site), Mode::Follow);
            site.pass(10);
        }
        let before: Vec<_> = site.checkpoints.keys().copied().collect();
        site.reset(name);
        (site.read, site.written) = (Vec::new(), lines);
        if is_running {
            site.pass(10)
        } else {
            site.ingest_with(files(&site))
        }
        site.check_in_order();

        site.ingest_with(files(&site));
        site.check_in_order();
        let new: Vec<_> = site.checkpoints.values().filter(|it| !before.contains(&it.stream)).collect();
        assert_eq!((new.len(), site.checkpoints.len()), (1, before.len()));
        assert_eq!(new[0].row.records, site.written.len() as u64);
        assert!(!site.statuses().contains(&Cleared));
    }
}

fn app_log(site: &Site) -> Files {
    site.files("app.log")
}

/// Writes a generation, compresses it if asked to, and starts the next. Returns its lines.
fn rotated(site: &mut Site, is_compressed: bool) -> Vec<String> {
    site.append("app.log", 3000);
    let lines = site.written.clone();
    if is_compressed {
        site.rotate_and_compress("app.log")
    } else {
        site.rotate("app.log")
    }
    site.append("app.log", 5);
    lines
}

#[test]
fn a_live_file_that_is_reset_is_read_from_its_start() {
    let prepare = |site: &mut Site| {
        let old = rotated(site, false).len();
        site.written.split_off(old)
    };
    check_reset("app.log", prepare, app_log);
}

#[test]
fn a_skipped_rotation_that_is_reset_is_read() {
    check_reset("app.log.1", |site| rotated(site, false), app_log);
    check_reset("app.log.1.gz", |site| rotated(site, true), app_log);
}

#[test]
fn a_complete_archive_that_is_reset_is_read_again() {
    check_reset("app.log.1.gz", |site| rotated(site, true), |site| site.files("app.log*"));
}

#[test]
fn a_file_older_than_ignore_older_that_is_reset_is_read() {
    let prepare = |site: &mut Site| {
        site.append("app.log", 10);
        site.open("app.log").set_modified(SystemTime::now() - Duration::from_hours(48)).unwrap();
        site.written.clone()
    };
    check_reset("app.log", prepare, |site| app_log(site).ignore_older(Duration::from_hours(1)));
}

#[test]
fn a_copy_that_is_reset_is_read_whole() {
    let prepare = |site: &mut Site| {
        site.append("a.log", 3000);
        site.ingest("*.log");
        site.append_bytes("b.log", &site.bytes("a.log"));
        site.written.clone()
    };
    check_reset("b.log", prepare, |site| site.files("*.log"));
}

#[test]
fn a_file_that_is_rotated_and_compressed_after_its_reset_is_still_read_again() {
    let mut site = Site::new();
    site.append("app.log", 50);
    site.ingest("app.log");
    site.reset("app.log");
    site.read.clear();
    site.ingest_with(site.files("other.log"));
    assert_eq!(site.statuses(), [Cleared], "no pattern has taken it up");

    site.rotate_and_compress("app.log");
    site.append("app.log", 5);
    site.ingest("app.log");
    site.check_in_order();
    assert_eq!(site.statuses(), [InProgress, Complete]);
}

#[test]
fn a_file_that_is_deleted_after_its_reset_is_reported() {
    let mut site = Site::new();
    site.append("app.log", 50);
    site.ingest("app.log");
    site.reset("app.log");
    site.remove("app.log");
    site.append("app.log", 5);
    site.ingest("app.log");
    assert_eq!((site.statuses(), site.told(NoticeKind::Lost).len()), (vec![InProgress, Complete], 1));
}

#[test]
fn an_unreadable_file_that_is_reset_gets_its_row_back() {
    let mut site = Site::new();
    site.append("app.log", 5);
    site.faults.lock().forbidden.insert(site.path("app.log"));
    site.follow("app.log");
    site.reset("app.log");
    site.pass(2);
    assert!(site.rows().iter().map(|row| (row.status, row.error.is_some())).eq([(InProgress, true)]));
}

#[test]
fn a_cleared_node_skips_its_archives_again_and_reads_the_live_log_from_its_start() {
    let mut site = Site::new();
    site.append("app.log", 5);
    site.follow("app.log");
    site.rotate_and_compress("app.log");
    site.written.clear();
    site.append("app.log", 7);
    site.pass(40);
    assert_eq!(site.statuses(), [InProgress, Complete]);

    site.clear();
    site.read.clear();
    site.pass(2);
    assert_eq!(site.statuses(), [InProgress, Skipped]);
    site.append("app.log", 2);
    site.rotate_and_compress("app.log");
    site.append("app.log", 2);
    site.ingest("app.log");
    site.check_in_order();
}

#[test]
fn what_was_unread_when_a_node_was_cleared_is_read_and_gets_ids_of_its_own() {
    for is_running in [false, true] {
        let mut site = Site::new();
        site.append("app.log", 5);
        if is_running {
            site.follow("app.log")
        } else {
            site.ingest("app.log")
        }
        site.allowance = Allowance::NONE;
        for _ in 0..2 {
            std::thread::sleep(Duration::from_millis(12));
            site.append("app.log", 5);
            site.rotate("app.log");
        }
        site.append("app.log", 5);
        if is_running {
            site.pass(1);
        }
        site.clear();
        let before = std::mem::take(&mut site.ids);
        (site.read, site.allowance) = (Vec::new(), Allowance::FULL);
        if is_running {
            site.pass(10)
        } else {
            site.ingest("app.log")
        }
        site.check_in_order();
        assert!(site.ids.iter().all(|id| !before.contains(id)));
        assert!(!site.cursors.contains_key("cleared"));
    }
}

#[test]
fn unread_bytes_of_a_deleted_file_count_as_lost_when_its_node_is_cleared() {
    let mut site = Site::new();
    site.append("app.log", 5);
    let len = site.bytes("app.log").len();
    site.allowance = Allowance::NONE;
    site.follow("app.log");
    site.remove("app.log");
    site.pass(2);
    site.clear();
    site.pass(2);
    assert_eq!((site.lost_bytes, site.told(NoticeKind::Lost).len()), (len as i64, 1));
}
