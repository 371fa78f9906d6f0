//! Files that have the same bytes, and not the same lines.

use crate::log_folder::{LogFolder, combinations, tick};

#[test]
fn generations_that_say_the_same_are_each_read() {
    let lines = b"heartbeat ok: all services healthy\n".repeat(3000);
    for case @ [copies, compresses, is_dated, is_seen] in combinations() {
        let mut logs = LogFolder::ingested("app.log", 0);
        for generation in 0..4 {
            let name = if is_dated { format!("app.log-2027010{generation}") } else { "app.log.1".into() };
            if generation > 0 {
                logs.shift("app.log");
                if copies {
                    logs.append_bytes(&name, &lines);
                    logs.write("app.log", "");
                } else {
                    logs.rename("app.log", &name);
                }
                if compresses {
                    logs.compress(&name);
                }
            }
            tick();
            logs.append_bytes("app.log", &lines);
            std::thread::sleep(std::time::Duration::from_millis(25));
            if is_seen || generation == 3 {
                logs.ingest("app.log");
            }
        }
        assert_eq!(logs.read.len(), 12_000, "{case:?} {:?}", logs.notices);
    }
}

#[test]
fn a_log_that_is_rewritten_between_the_same_header_and_footer_is_read_again() {
    for count in [7000, 70_000] {
        let mut logs = LogFolder::new();
        for run in 1..4 {
            let body = (0..count).map(|n| format!("run {run} row {n:06} {}", "x".repeat(30)));
            let lines =
                [vec!["header".repeat(60)], body.collect(), vec!["footer".to_owned(); 100 * run]].concat();
            logs.write("report.log", lines.join("\n") + "\n");
            logs.written.extend(lines);
            logs.ingest("report.log");
        }
        logs.check_in_order();
    }
}
