use std::fs;
use std::os::unix::fs::FileExt;

use fishweir_event::NoticeKind;
use fishweir_event::source::{Allowance, Mode};
use fishweir_files::volume::FileChange;
use fishweir_offsets::Status::{Complete, InProgress};

use crate::log_folder::LogFolder;

const DAY_NS: i64 = 86_400 * 1_000_000_000;

#[test]
fn more_files_than_descriptors_are_all_read_and_idle_ones_are_left_closed() {
    let mut logs = LogFolder::new();
    (0..2000).for_each(|n| logs.append(&format!("pod{}/{n}.log", n % 50), 2));
    // Files that have only just changed get a second look.
    logs.wall_step_ns = 10_000_000_000;
    logs.follow("");
    assert!(logs.open_files() <= 64);
    let opens = logs.faults.lock().opens;
    for _ in 0..5 {
        (0..5).for_each(|n| logs.append(&format!("pod{n}/{n}.log"), 1));
        logs.wait(1);
    }
    logs.check();
    assert!(logs.faults.lock().opens <= opens + 5);
}

#[test]
fn a_deleted_file_is_drained_through_its_descriptor() {
    let mut logs = LogFolder::following("*.log", "app.log", 5);
    logs.allowance = Some(Allowance::NONE);
    logs.append("app.log", 20_000);
    logs.remove("app.log");
    logs.wait(60);
    logs.allowance = None;
    logs.wait(10);
    logs.check_in_order();
    assert_eq!((logs.open_files(), logs.statuses()), (0, vec![Complete]));
}

#[test]
fn files_deleted_beyond_the_budget_of_descriptors_are_reported_with_the_exact_bytes() {
    let mut logs = LogFolder::new();
    logs.faults.lock().max_open = Some(4);
    let names: Vec<_> = (0..10).map(|n| format!("job{n}.log")).collect();
    names.iter().for_each(|name| logs.append(name, 10));
    logs.allowance = Some(Allowance::NONE);
    logs.follow("");
    names.iter().for_each(|name| logs.remove(name));
    logs.wait(5);
    logs.allowance = None;
    logs.wait(10);
    let bytes = |lines: &[String]| lines.iter().map(|line| line.len() as i64 + 1).sum::<i64>();
    assert_eq!((logs.read.len(), logs.notices_of(NoticeKind::Lost).len()), (40, 6));
    assert_eq!(logs.lost_bytes, bytes(&logs.written) - bytes(&logs.read));
}

#[test]
fn bytes_deleted_while_stopped_are_reported_once_and_taken_back_if_they_turn_up() {
    let mut logs = LogFolder::new();
    logs.append("logs/app.log", 10);
    logs.allowance = Some(Allowance { events: 4, ..Allowance::FULL });
    logs.start(logs.files("logs"), Mode::ToEnd);
    logs.turn();
    let (offset, unread) = (logs.rows()[0].offset, logs.rows()[0].unread_bytes());
    logs.rename("logs/app.log", "away");
    logs.ingest("logs");
    logs.ingest("logs");
    let report = format!(
        "logs/app.log: {unread} bytes from offset {offset} were deleted or overwritten before they were read"
    );
    assert_eq!((logs.notices_of(NoticeKind::Lost), logs.lost_bytes), (vec![report], unread as i64));
    logs.compress("away");
    logs.rename("away.gz", "logs/app.log.1.gz");
    logs.ingest("logs");
    logs.check_in_order();
}

#[test]
fn a_backlog_does_not_hold_up_a_new_file() {
    let mut logs = LogFolder::new();
    (0..3).for_each(|n| logs.append(&format!("backlog{n}.log"), 20_000));
    logs.allowance = Some(Allowance { events: 100, ..Allowance::FULL });
    logs.start(logs.files(""), Mode::Follow);
    logs.turn();
    logs.append_bytes("urgent.log", b"urgent\n");
    logs.elapsed += std::time::Duration::from_millis(250);
    logs.turn();
    logs.turn();
    assert!(logs.read.iter().any(|line| line == "urgent") && logs.read.len() < 400);
}

#[test]
fn records_of_files_that_came_and_went_expire_but_never_that_of_a_file_that_exists() {
    let mut logs = LogFolder::new();
    logs.append("other/kept.log", 2);
    logs.ingest("other");
    logs.append("jobs/kept.log", 2);
    logs.follow("jobs");
    for round in 0..10 {
        let names: Vec<_> = (0..100).map(|n| format!("jobs/{round}x{n}.log")).collect();
        names.iter().for_each(|name| logs.append(name, 1));
        logs.wait(1);
        names.iter().for_each(|name| logs.remove(name));
    }
    logs.wait(20);
    for (days, records) in [(2, 1002), (-2, 1002), (400, 2)] {
        logs.wall_step_ns = days * DAY_NS;
        logs.ingest("jobs");
        assert_eq!(logs.rows().len(), records);
    }
    logs.ingest("");
    logs.check();
}

#[test]
fn a_folder_that_vanishes_for_a_while_repeats_nothing() {
    for is_following in [false, true] {
        let mut logs = LogFolder::new();
        logs.append("logs/app.log", 5);
        logs.append("logs/idle.log", 5);
        logs.follow("logs");
        logs.rename("logs", "away");
        fs::create_dir(logs.path("logs")).unwrap();
        logs.catch_up(is_following, 120, "logs");
        logs.append("away/app.log", 5);
        logs.rename("away", "logs");
        logs.catch_up(is_following, 120, "logs");
        logs.check_in_order();
        assert_eq!(logs.statuses(), [InProgress, InProgress]);
    }
}

#[test]
fn a_record_that_cannot_be_decoded_costs_only_its_own_file_a_second_reading() {
    let mut logs = LogFolder::new();
    logs.append("a.log", 2);
    logs.append("b.log", 3);
    logs.ingest("");
    logs.checkpoints.values_mut().find(|checkpoint| checkpoint.row.records == 2).unwrap().state.truncate(9);
    logs.ingest("");
    logs.ingest("");
    assert_eq!((logs.read.len(), logs.notices_of(NoticeKind::Failed).len(), logs.rows().len()), (7, 1, 2));
}

#[test]
fn a_rotation_and_a_long_copy_are_recognised_among_more_new_files_than_are_decided_at_once() {
    let mut logs = LogFolder::new();
    logs.append("app.log", 5);
    logs.ingest("");
    logs.append("app.log", 5);
    logs.rotate_and_compress("app.log");
    logs.append("app.log", 5);
    logs.append("z.log", 2000);
    (0..1100).for_each(|n| logs.append(&format!("host{n}.log"), 1));
    logs.copy("z.log", "a.txt");
    logs.ingest("");
    logs.check();
}

#[test]
fn files_that_come_and_go_in_a_large_folder_are_read_without_listing_it() {
    let mut logs = LogFolder::new();
    logs.faults.lock().is_watched = true;
    (0..2000).for_each(|n| logs.append(&format!("idle{n}.log"), 1));
    logs.follow("");
    let lists = logs.faults.lock().lists;
    let hints = logs.faults.lock().hints.clone().unwrap();
    for name in ["job.log", "job-2027-01-02.log", "job.7"] {
        logs.append(name, 3);
        hints.report(logs.path(name), FileChange::Replaced);
        logs.wait(1);
        logs.append(name, 3);
        logs.remove(name);
        hints.report(logs.path(name), FileChange::Replaced);
        logs.wait(3);
    }
    logs.check();
    assert_eq!(logs.faults.lock().lists, lists);
    assert_eq!(logs.statuses().iter().filter(|status| **status == Complete).count(), 3);
}

#[test]
fn a_preallocated_log_is_not_read_to_its_end_for_each_line_and_data_further_on_is_still_found() {
    const SIZE: usize = 8 << 20;
    let mut logs = LogFolder::new();
    let mut bytes = logs.lines(1);
    let mut offset = bytes.len() as u64;
    bytes.resize(SIZE, 0);
    logs.write("app.log", bytes);
    let writer = fs::OpenOptions::new().write(true).open(logs.path("app.log")).unwrap();
    logs.follow("app.log");
    logs.faults.lock().read_bytes = 0;
    for count in [1; 50].into_iter().chain([3000]) {
        let lines = logs.lines(count);
        writer.write_all_at(&lines, offset).unwrap();
        offset += lines.len() as u64;
        logs.wait(1);
    }
    logs.check_in_order();
    assert!(logs.faults.lock().read_bytes < SIZE / 2);
    writer.write_all_at(&logs.lines(1), 6 << 20).unwrap();
    writer.set_modified(std::time::UNIX_EPOCH).unwrap();
    logs.wait(5);
    logs.check_in_order();
}

#[test]
fn the_backlog_of_a_log_is_measured_through_rotations_that_no_run_has_seen() {
    type Rotate = fn(&LogFolder, usize);
    let rotations: [Rotate; 4] = [
        |logs, _| logs.rotate("logs/app.log"),
        |logs, _| logs.rotate_and_compress("logs/app.log"),
        |logs, number| logs.rename("logs/app.log", &format!("logs/@4000000000000{number}.s")),
        |logs, number| {
            logs.copy("logs/app.log", &format!("old/app.log-2027010{number}"));
            logs.write("logs/app.log", "");
        },
    ];
    for rotate in rotations {
        let mut logs = LogFolder::ingested("logs/app.log", 5);
        for number in 1..3 {
            logs.append("logs/app.log", 2000);
            rotate(&logs, number);
        }
        logs.append("logs/app.log", 7);
        let checkpoints: Vec<_> = logs.checkpoints.values().cloned().collect();
        let everything = || Ok::<_, ()>((checkpoints.clone(), logs.cursors.clone().into_iter().collect()));
        let sizes = fishweir_files::present_sizes(checkpoints.clone(), everything).unwrap();
        let written: usize = logs.written.iter().map(|line| line.len() + 1).sum();
        assert_eq!(sizes.into_values().collect::<Vec<_>>(), [written as u64]);
    }
}
