//! The history that a probe shows, and how long records are kept.

use std::collections::HashMap;
use std::task::Waker;
use std::time::Duration;

use fishweir_event::Source;
use fishweir_event::source::{Mode, Start};
use fishweir_files::{RereadReason, SeekPoint};

use crate::log_folder::LogFolder;

const SECOND_NS: i64 = 1_000_000_000;

fn history(logs: &LogFolder, name: &str) -> Vec<SeekPoint> {
    let mut start = Start::new(Mode::ToEnd, Waker::noop().clone());
    start.checkpoints = logs.checkpoints.values().cloned().collect();
    start.cursors = logs.cursors.clone().into_iter().collect();
    logs.files("app.log").probe(&logs.path(name), start).unwrap().history
}

#[test]
fn each_seek_pointer_keeps_its_time_through_restarts_a_clock_step_and_a_rotation() {
    let (mut logs, mut times) = (LogFolder::new(), HashMap::new());
    for round in 0..60 {
        let wall_ns = (4_000_000_000 + round / 2 * 7 - if round > 55 { 900 } else { 0 }) * SECOND_NS;
        logs.fixed_wall_ns = Some(wall_ns);
        logs.append("app.log", 1);
        if round % 20 == 0 {
            logs.follow("app.log")
        } else {
            logs.wait(30)
        }
        times.insert(logs.bytes("app.log").len() as u64, wall_ns);
    }
    let points = history(&logs, "app.log");
    assert_eq!((points.len(), points[0].offset), (13, logs.bytes("app.log").len() as u64));
    assert!(points.is_sorted_by(|a, b| a.offset > b.offset));
    for point in &points {
        assert_eq!((point.time.unwrap().as_nanos(), point.reread), (times[&point.offset], None));
    }

    logs.copy("app.log", "app.log.1");
    logs.rewrite("app.log", 1);
    logs.ingest("app.log");
    assert_eq!(history(&logs, "app.log.1"), points);
    assert!(history(&logs, "app.log").iter().all(|point| point.reread.is_none()));
}

#[test]
fn only_the_last_rereads_are_kept_and_a_later_generation_has_none() {
    let mut logs = LogFolder::ingested("app.log", 1);
    for _ in 0..9 {
        logs.write("app.log", "");
        logs.ingest("app.log");
        logs.append("app.log", 1);
        logs.ingest("app.log");
    }
    let reasons: Vec<_> = history(&logs, "app.log").iter().filter_map(|point| point.reread).collect();
    assert_eq!(reasons, [RereadReason::Truncated; 4]);
    logs.rotate("app.log");
    logs.append("app.log", 1);
    logs.ingest("app.log");
    assert_eq!(history(&logs, "app.log").len(), 1);
}

#[test]
fn each_source_keeps_the_records_of_its_vanished_files_for_its_own_time() {
    let mut logs = LogFolder::new();
    let files = |logs: &LogFolder| {
        let kept = |name, hours| logs.files(name).named(name).record_retention(Duration::from_hours(hours));
        let mut files = logs.files("default");
        assert!(files.merge(Box::new(kept("brief", 2))) && files.merge(Box::new(kept("long", 30 * 24))));
        files
    };
    let names = ["brief/a.log", "default/b.log", "long/c.log"];
    names.iter().for_each(|name| logs.append(name, 3));
    logs.ingest_with(files(&logs));
    names.iter().for_each(|name| logs.remove(name));
    for (hours, left) in [(0, 3), (1, 3), (3, 2), (8 * 24, 1), (31 * 24, 0)] {
        logs.wall_step_ns = hours * 3_600 * SECOND_NS;
        logs.ingest_with(files(&logs));
        assert_eq!(logs.checkpoints.len(), left, "after {hours} hours");
    }
    assert!(logs.files("a").record_retention(Duration::from_mins(59)).validate().is_err());
}
