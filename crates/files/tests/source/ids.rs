//! An event's id never changes, and no other event has it.

use std::collections::HashMap;
use std::fs;

use crate::site::Site;

const HEADER: &str = "#Fields: date time method path status";

fn begin(site: &mut Site, count: usize) {
    fs::write(site.path("app.log"), format!("{HEADER}\n").repeat(10)).unwrap();
    site.append("app.log", count);
}

/// Reads the log, and commits nothing.
fn deliver_and_crash(site: &mut Site) {
    let committed = (site.checkpoints.clone(), site.cursors.clone());
    site.ingest("app.log*");
    (site.checkpoints, site.cursors) = committed;
    // Birth times are as coarse as the kernel's tick.
    std::thread::sleep(std::time::Duration::from_millis(12));
}

#[track_caller]
fn check_ids(site: &Site, are_stable: bool) {
    let (mut lines, mut ids) = (HashMap::new(), HashMap::new());
    for (id, line) in site.ids.iter().zip(&site.read).filter(|(_, line)| *line != HEADER) {
        assert_eq!(*lines.entry(id).or_insert(line), line, "{id} names two events");
        assert!(*ids.entry(line).or_insert(id) == id || !are_stable, "{line} has two ids");
    }
    assert_eq!(ids.len(), site.written.len());
}

#[test]
fn events_keep_their_ids_when_their_log_is_copied_and_truncated_before_they_are_committed() {
    for [commits_header, compresses] in [[false, false], [false, true], [true, false], [true, true]] {
        let mut site = Site::new();
        begin(&mut site, 0);
        if commits_header {
            site.ingest("app.log*");
        }
        site.append("app.log", 20);
        deliver_and_crash(&mut site);
        for _ in 0..2 {
            site.shift("app.log");
            site.append_bytes("app.log.1", &site.bytes("app.log"));
            begin(&mut site, 30);
            if compresses {
                site.compress("app.log.1");
            }
            deliver_and_crash(&mut site);
        }
        check_ids(&site, true);
    }
}

#[test]
fn an_id_does_not_return_after_its_record_has_been_forgotten() {
    let mut site = Site::new();
    for day in 0..4 {
        site.wall_step_ns = day * 8 * 86_400 * 1_000_000_000;
        begin(&mut site, 30 - day as usize);
        site.ingest("app.log");
    }
    assert!(site.rows().len() < 4);
    check_ids(&site, true);
}
