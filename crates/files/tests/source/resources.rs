use std::fs;
use std::os::unix::fs::FileExt;

use fishweir_event::NoticeKind;
use fishweir_event::source::{Allowance, Mode};
use fishweir_files::volume::FileChange;
use fishweir_offsets::Status::{Complete, InProgress};

use crate::site::Site;

const DAY_NS: i64 = 86_400 * 1_000_000_000;

#[test]
fn more_files_than_descriptors_are_all_read_and_idle_ones_are_left_closed() {
    let mut site = Site::new();
    (0..2000).for_each(|n| site.append(&format!("pod{}/{n}.log", n % 50), 2));
    // Files that have only just changed get a second look.
    site.wall_step_ns = 10_000_000_000;
    site.follow("");
    assert!(site.open_files() <= 64);
    let opens = site.faults.lock().opens;
    for _ in 0..5 {
        (0..5).for_each(|n| site.append(&format!("pod{n}/{n}.log"), 1));
        site.pass(1);
    }
    site.check();
    assert!(site.faults.lock().opens <= opens + 5);
}

#[test]
fn a_deleted_file_is_drained_through_its_descriptor() {
    let mut site = Site::new();
    site.append("app.log", 5);
    site.follow("*.log");
    site.allowance = Allowance::NONE;
    site.append("app.log", 20_000);
    site.remove("app.log");
    site.pass(60);
    site.allowance = Allowance::FULL;
    site.pass(10);
    site.check_in_order();
    assert_eq!((site.open_files(), site.statuses()), (0, vec![Complete]));
}

#[test]
fn files_deleted_beyond_the_budget_of_descriptors_are_reported_with_the_exact_bytes() {
    let mut site = Site::new();
    site.faults.lock().max_open = Some(4);
    let names: Vec<_> = (0..10).map(|n| format!("job{n}.log")).collect();
    names.iter().for_each(|name| site.append(name, 10));
    site.allowance = Allowance::NONE;
    site.follow("");
    names.iter().for_each(|name| site.remove(name));
    site.pass(5);
    site.allowance = Allowance::FULL;
    site.pass(10);
    let bytes = |lines: &[String]| lines.iter().map(|line| line.len() as i64 + 1).sum::<i64>();
    assert_eq!((site.read.len(), site.told(NoticeKind::Lost).len()), (40, 6));
    assert_eq!(site.lost_bytes, bytes(&site.written) - bytes(&site.read));
}

#[test]
fn bytes_deleted_while_stopped_are_reported_once_and_taken_back_if_they_turn_up() {
    let mut site = Site::new();
    site.append("logs/app.log", 10);
    site.allowance.events = 4;
    site.start(site.files("logs"), Mode::ToEnd);
    site.turn();
    let (offset, unread) = (site.rows()[0].offset, site.rows()[0].unread_bytes());
    site.rename("logs/app.log", "away");
    site.ingest("logs");
    site.ingest("logs");
    let report = format!(
        "logs/app.log: {unread} bytes from offset {offset} were deleted or overwritten before they were read"
    );
    assert_eq!((site.told(NoticeKind::Lost), site.lost_bytes), (vec![report], unread as i64));
    site.compress("away");
    site.rename("away.gz", "logs/app.log.1.gz");
    site.ingest("logs");
    site.check_in_order();
}

#[test]
fn a_backlog_does_not_hold_up_a_new_file() {
    let mut site = Site::new();
    (0..3).for_each(|n| site.append(&format!("backlog{n}.log"), 20_000));
    site.allowance = Allowance { events: 100, ..Allowance::FULL };
    site.start(site.files(""), Mode::Follow);
    site.turn();
    site.append_bytes("urgent.log", b"urgent\n");
    site.elapsed += std::time::Duration::from_millis(250);
    site.turn();
    site.turn();
    assert!(site.read.iter().any(|line| line == "urgent") && site.read.len() < 400);
}

#[test]
fn records_of_files_that_came_and_went_expire_but_never_that_of_a_file_that_exists() {
    let mut site = Site::new();
    site.append("other/kept.log", 2);
    site.ingest("other");
    site.append("jobs/kept.log", 2);
    site.follow("jobs");
    for round in 0..10 {
        let names: Vec<_> = (0..100).map(|n| format!("jobs/{round}x{n}.log")).collect();
        names.iter().for_each(|name| site.append(name, 1));
        site.pass(1);
        names.iter().for_each(|name| site.remove(name));
    }
    site.pass(20);
    for (days, records) in [(2, 1002), (-2, 1002), (400, 2)] {
        site.wall_step_ns = days * DAY_NS;
        site.ingest("jobs");
        assert_eq!(site.rows().len(), records);
    }
    site.ingest("");
    site.check();
}

#[test]
fn a_folder_that_vanishes_for_a_while_repeats_nothing() {
    for is_following in [false, true] {
        let mut site = Site::new();
        site.append("logs/app.log", 5);
        site.append("logs/idle.log", 5);
        site.follow("logs");
        let look = |site: &mut Site| if is_following { site.pass(120) } else { site.ingest("logs") };
        site.rename("logs", "away");
        fs::create_dir(site.path("logs")).unwrap();
        look(&mut site);
        site.append("away/app.log", 5);
        site.rename("away", "logs");
        look(&mut site);
        site.check_in_order();
        assert_eq!(site.statuses(), [InProgress, InProgress]);
    }
}

#[test]
fn a_record_that_cannot_be_decoded_costs_only_its_own_file_a_second_reading() {
    let mut site = Site::new();
    site.append("a.log", 2);
    site.append("b.log", 3);
    site.ingest("");
    site.checkpoints.values_mut().find(|checkpoint| checkpoint.row.records == 2).unwrap().state.truncate(9);
    site.ingest("");
    site.ingest("");
    assert_eq!((site.read.len(), site.told(NoticeKind::Failed).len(), site.rows().len()), (7, 1, 2));
}

#[test]
fn a_rotation_and_a_long_copy_are_recognised_among_more_new_files_than_are_decided_at_once() {
    let mut site = Site::new();
    site.append("app.log", 5);
    site.ingest("");
    site.append("app.log", 5);
    site.rotate_and_compress("app.log");
    site.append("app.log", 5);
    site.append("z.log", 2000);
    (0..1100).for_each(|n| site.append(&format!("host{n}.log"), 1));
    site.append_bytes("a.txt", &site.bytes("z.log"));
    site.ingest("");
    site.check();
}

#[test]
fn files_that_come_and_go_in_a_large_folder_are_read_without_listing_it() {
    let mut site = Site::new();
    site.faults.lock().is_watched = true;
    (0..2000).for_each(|n| site.append(&format!("idle{n}.log"), 1));
    site.follow("");
    let lists = site.faults.lock().lists;
    let hints = site.faults.lock().hints.clone().unwrap();
    for name in ["job.log", "job-2027-01-02.log", "job.7"] {
        site.append(name, 3);
        hints.report(site.path(name), FileChange::Replaced);
        site.pass(1);
        site.append(name, 3);
        site.remove(name);
        hints.report(site.path(name), FileChange::Replaced);
        site.pass(3);
    }
    site.check();
    assert_eq!(site.faults.lock().lists, lists);
    assert_eq!(site.statuses().iter().filter(|status| **status == Complete).count(), 3);
}

#[test]
fn a_preallocated_log_is_not_read_to_its_end_for_each_line_and_data_further_on_is_still_found() {
    const SIZE: usize = 8 << 20;
    let mut site = Site::new();
    let mut bytes = site.lines(1);
    let mut offset = bytes.len() as u64;
    bytes.resize(SIZE, 0);
    fs::write(site.path("app.log"), bytes).unwrap();
    let writer = fs::OpenOptions::new().write(true).open(site.path("app.log")).unwrap();
    site.follow("app.log");
    site.faults.lock().read_bytes = 0;
    for count in [1; 50].into_iter().chain([3000]) {
        let lines = site.lines(count);
        writer.write_all_at(&lines, offset).unwrap();
        offset += lines.len() as u64;
        site.pass(1);
    }
    site.check_in_order();
    assert!(site.faults.lock().read_bytes < SIZE / 2);
    writer.write_all_at(&site.lines(1), 6 << 20).unwrap();
    writer.set_modified(std::time::UNIX_EPOCH).unwrap();
    site.pass(5);
    site.check_in_order();
}

#[test]
fn the_backlog_of_a_log_is_measured_through_rotations_that_no_run_has_seen() {
    type Rotate = fn(&Site, usize);
    let rotations: [Rotate; 4] = [
        |site, _| site.rotate("logs/app.log"),
        |site, _| site.rotate_and_compress("logs/app.log"),
        |site, number| site.rename("logs/app.log", &format!("logs/@4000000000000{number}.s")),
        |site, number| {
            site.append_bytes(&format!("old/app.log-2027010{number}"), &site.bytes("logs/app.log"));
            fs::write(site.path("logs/app.log"), "").unwrap();
        },
    ];
    for rotate in rotations {
        let mut site = Site::new();
        site.append("logs/app.log", 5);
        site.ingest("logs/app.log");
        for number in 1..3 {
            site.append("logs/app.log", 2000);
            rotate(&site, number);
        }
        site.append("logs/app.log", 7);
        let checkpoints: Vec<_> = site.checkpoints.values().cloned().collect();
        let everything = || Ok::<_, ()>((checkpoints.clone(), site.cursors.clone().into_iter().collect()));
        let sizes = fishweir_files::present_sizes(checkpoints.clone(), everything).unwrap();
        let written: usize = site.written.iter().map(|line| line.len() + 1).sum();
        assert_eq!(sizes.into_values().collect::<Vec<_>>(), [written as u64]);
    }
}
