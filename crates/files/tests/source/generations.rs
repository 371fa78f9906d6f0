//! Files that have the same bytes, and not the same lines.

use fishweir_event::NoticeKind;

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

#[test]
fn lines_that_may_be_repeats_are_read_with_a_notice() {
    let mut logs = LogFolder::ingested("app.log", 20);
    // As `sed -i.bak` does.
    logs.rename("app.log", "app.log.bak");
    logs.copy("app.log.bak", "app.log");
    logs.ingest("app.log");
    assert_eq!(logs.read.len(), 40);
    let notes = logs.notices_of(NoticeKind::Note).concat();
    assert!(
        notes.contains("app.log: it starts with bytes that were already read from app.log.bak"),
        "{notes}"
    );
}

#[test]
fn generations_that_share_only_a_header_give_no_notice() {
    for case @ [copies, compresses, is_following, is_long] in combinations() {
        let header = if is_long { "#Version: 1.0\n".repeat(30) } else { "time,path\n".into() };
        let mut logs = LogFolder::new();
        for count in [20, 3, 30, 1] {
            logs.append_text("app.log", &header);
            logs.append("app.log", count);
            if is_following && logs.read.is_empty() {
                logs.follow("app.log");
            }
            logs.catch_up(is_following, 10, "app.log");
            if copies {
                logs.shift("app.log");
                logs.copy("app.log", "app.log.1");
                logs.write("app.log", "");
            } else {
                logs.rotate("app.log");
            }
            if compresses {
                logs.compress("app.log.1");
            }
        }
        logs.check_in_order();
        assert!(logs.notices.is_empty(), "{case:?} {:?}", logs.notices);
    }
}
