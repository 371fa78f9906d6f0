//! An event's id never changes, and no other event has it.

use std::collections::HashMap;

use crate::log_folder::{LogFolder, combinations, tick};

const HEADER: &str = "#Fields: date time method path status";

fn begin(logs: &mut LogFolder, count: usize) {
    logs.write("app.log", format!("{HEADER}\n").repeat(10));
    logs.append("app.log", count);
}

/// Reads the log, and commits nothing.
fn deliver_and_crash(logs: &mut LogFolder) {
    let committed = (logs.checkpoints.clone(), logs.cursors.clone());
    logs.ingest("app.log*");
    (logs.checkpoints, logs.cursors) = committed;
    tick();
}

#[track_caller]
fn check_ids(logs: &LogFolder, are_stable: bool) {
    let (mut lines, mut ids) = (HashMap::new(), HashMap::new());
    for (id, line) in logs.ids.iter().zip(&logs.read).filter(|(_, line)| *line != HEADER) {
        assert_eq!(*lines.entry(id).or_insert(line), line, "{id} names two events");
        assert!(*ids.entry(line).or_insert(id) == id || !are_stable, "{line} has two ids");
    }
    assert_eq!(ids.len(), logs.written.len());
}

#[test]
fn events_keep_their_ids_when_their_log_is_copied_and_truncated_before_they_are_committed() {
    for [commits_header, compresses] in combinations() {
        let mut logs = LogFolder::new();
        begin(&mut logs, 0);
        if commits_header {
            logs.ingest("app.log*");
        }
        logs.append("app.log", 20);
        deliver_and_crash(&mut logs);
        for _ in 0..2 {
            logs.shift("app.log");
            logs.copy("app.log", "app.log.1");
            begin(&mut logs, 30);
            if compresses {
                logs.compress("app.log.1");
            }
            deliver_and_crash(&mut logs);
        }
        check_ids(&logs, true);
    }
}

#[test]
fn an_id_does_not_return_after_its_record_has_been_forgotten() {
    let mut logs = LogFolder::new();
    for day in 0..4 {
        logs.wall_step_ns = day * 8 * 86_400 * 1_000_000_000;
        begin(&mut logs, 30 - day as usize);
        logs.ingest("app.log");
    }
    assert!(logs.rows().len() < 4);
    check_ids(&logs, true);
}
