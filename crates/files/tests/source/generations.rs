//! Files that have the same bytes, and not the same lines.

use std::fs;

use crate::site::Site;

#[test]
fn generations_that_say_the_same_are_each_read() {
    let lines = b"heartbeat ok: all services healthy\n".repeat(3000);
    for [copies, compresses, is_dated, is_seen] in (0..16).map(|bits| [1, 2, 4, 8].map(|bit| bits & bit != 0))
    {
        let mut site = Site::new();
        site.open("app.log");
        site.ingest("app.log");
        for generation in 0..4 {
            let name = if is_dated { format!("app.log-2027010{generation}") } else { "app.log.1".into() };
            if generation > 0 {
                site.shift("app.log");
                if copies {
                    site.append_bytes(&name, &lines);
                    fs::write(site.path("app.log"), "").unwrap();
                } else {
                    site.rename("app.log", &name);
                }
                if compresses {
                    site.compress(&name);
                }
            }
            // File times are as coarse as the kernel's tick.
            std::thread::sleep(std::time::Duration::from_millis(12));
            site.append_bytes("app.log", &lines);
            std::thread::sleep(std::time::Duration::from_millis(25));
            if is_seen || generation == 3 {
                site.ingest("app.log");
            }
        }
        assert_eq!(
            site.read.len(),
            12_000,
            "{:?} {:?}",
            [copies, compresses, is_dated, is_seen],
            site.notices
        );
    }
}

#[test]
fn a_log_that_is_rewritten_between_the_same_header_and_footer_is_read_again() {
    for count in [7000, 70_000] {
        let mut site = Site::new();
        for run in 1..4 {
            let body = (0..count).map(|n| format!("run {run} row {n:06} {}", "x".repeat(30)));
            let lines =
                [vec!["header".repeat(60)], body.collect(), vec!["footer".to_owned(); 100 * run]].concat();
            fs::write(site.path("report.log"), lines.join("\n") + "\n").unwrap();
            site.written.extend(lines);
            site.ingest("report.log");
        }
        site.check_in_order();
    }
}
