//! Searching, clearing and resetting offsets.

use std::fs::File;
use std::io::{self, Read};

use fishweir_test_support::eventually;
use rustix::process::Signal;

use crate::workdir::{Output, Workdir, lines};

/// A live log that has been read, and a rotation that was skipped.
fn dir_with_history() -> Workdir {
    let dir = Workdir::new();
    dir.append("logs/app.log.1", lines(0..3));
    dir.append("logs/app.log", lines(3..5));
    dir.ok("ingest logs/app.log");
    dir
}

fn column(dir: &Workdir, args: &str, key: &str) -> Vec<String> {
    let cell =
        |row: &serde_json::Value| row[key].as_str().map_or_else(|| row[key].to_string(), str::to_owned);
    dir.json(&format!("offsets --json {args}")).iter().map(cell).collect()
}

fn run_with_answer(dir: &Workdir, args: &str, answer: &str) -> Output {
    std::fs::write(dir.path("answer"), answer).unwrap();
    Output::of(dir.command(args).stdin(File::open(dir.path("answer")).unwrap()))
}

#[test]
fn the_list_is_filtered_and_sorted() {
    let dir = dir_with_history();
    dir.append("logs/db.log", lines(5..9));
    dir.ok("ingest logs/db.log");
    assert_eq!(column(&dir, "--sort records --reverse", "records"), ["4", "2", "0"]);
    assert_eq!(column(&dir, "--file APP --device loc --status skipped", "status"), ["SKIPPED"]);
    assert_eq!(column(&dir, "--type db --window 1ms", "type"), ["db"]);
    assert_eq!(column(&dir, "--limit 1", "type"), ["app"]);
    dir.run("offsets --sort colour").exits(2, "use device, type, file");
}

#[test]
fn a_live_file_that_nothing_reads_is_stalled_and_a_truncated_archive_awaits_a_retry() {
    let dir = dir_with_history();
    assert_eq!(column(&dir, "", "condition"), ["caught up", "null"]);
    let stored_block = [&b"\x1f\x8b\x08\0\0\0\0\0\0\x03\0\xff\xff\0\0"[..], lines(9..99).as_bytes()].concat();
    dir.append("logs/cut.log.gz", stored_block);
    dir.run("ingest logs/cut.log.gz").exits(1, "cut.log.gz");
    dir.append("logs/app.log", "more\n");
    assert_eq!(column(&dir, "", "condition"), ["stalled", "null", "awaiting retry"]);
    assert_eq!(column(&dir, "", "unread_bytes")[0], "5");
}

#[test]
fn clear_and_reset_warn_and_change_nothing_without_a_yes() {
    let dir = dir_with_history();
    let before = dir.ok("offsets --json");
    for args in ["offsets clear --node local", "offsets reset logs/app.log"] {
        dir.run(args).exits(2, "--yes").exits(2, "will repeat");
        run_with_answer(&dir, args, "n\n").exits(1, "nothing was changed");
    }
    dir.run("offsets clear --node web9 --yes").exits(2, "the nodes are local");
    dir.run("offsets reset logs/none.log --yes").exits(2, "has no offset");
    dir.run("offsets --file db clear --node local --yes").exits(2, "do not apply");
    assert_eq!(dir.ok("offsets --json"), before);
}

#[test]
fn a_reset_shows_at_once_and_the_next_run_reads_that_file_alone() {
    let dir = dir_with_history();
    run_with_answer(&dir, "offsets reset logs/app.log.1", "Yes\r\n").exits(0, "the next run");
    assert_eq!(column(&dir, "", "status"), ["IN_PROGRESS", "CLEARED"]);
    dir.ok("ingest logs/app.log");
    assert_eq!(dir.ok("cat"), lines(3..5) + &lines(0..3));
}

#[test]
fn a_cleared_node_waits_for_ingest_and_has_its_first_sync_again() {
    let dir = dir_with_history();
    assert!(dir.json("status --json")[0]["nodes"][0]["device_synced"].is_string());
    dir.ok("offsets clear --node local --yes --state state");
    assert_eq!(dir.ok("offsets --json"), "");
    assert!(dir.ok("status").contains("waiting for ingest"));

    dir.ok("ingest logs/app.log");
    assert_eq!(column(&dir, "", "status"), ["IN_PROGRESS", "SKIPPED"]);
    assert_eq!(dir.ok("cat"), lines(3..5).repeat(2));
    assert!(!dir.ok("status").contains("waiting for ingest"));
}

#[test]
fn an_idle_pipeline_acts_on_reset_and_clear() {
    let dir = dir_with_history();
    dir.append("logs/app.log", lines(5..6));
    let mut running = dir.start("run logs/app.log");
    dir.wait_stored(&lines(3..6));
    dir.run("offsets reset logs/app.log --yes").exits(0, "the running pipeline");
    dir.wait_stored(&lines(3..6).repeat(2));
    dir.ok("offsets clear --node local --yes");
    dir.wait_stored(&lines(3..6).repeat(3));
    eventually(|| dir.json("status --json")[0]["nodes"][0]["synced"].is_string());

    running.signal(Signal::TERM);
    assert!(running.wait().success());
    dir.ok("ingest logs/app.log");
    assert_eq!(dir.ok("cat"), lines(3..6).repeat(3));
}

#[test]
fn batches_in_flight_cannot_undo_a_clear() {
    let dir = dir_with_history();
    dir.append("logs/app.log", lines(5..40_000));
    let mut running = dir.start("run logs/app.log --to -");
    // The pipe fills, so that what the source has read since is not acknowledged.
    let (mut output, mut copy) = (running.0.stdout.take().unwrap(), File::create(dir.path("out")).unwrap());
    io::copy(&mut (&mut output).take(1), &mut copy).unwrap();
    dir.ok("offsets clear --node local --yes");

    let text = lines(3..40_000);
    let draining = std::thread::spawn(move || io::copy(&mut output, &mut copy).unwrap());
    eventually(|| dir.read("out").ends_with(&text));
    running.signal(Signal::TERM);
    assert!(running.wait().success() && draining.join().is_ok());
    assert_eq!(column(&dir, "", "records"), ["39997", "0"]);
}

#[test]
fn the_warning_of_a_clear_says_what_the_next_run_then_does() {
    let (rotated, live) = (lines(0..3), lines(3..5));
    let both = format!("5 events in {} B will repeat", rotated.len() + live.len());
    let only_live = format!("2 events in {} B will repeat", live.len());
    for (source, fate, figures, repeated) in [
        ("logs", format!("1 rotated file ({} B): read from byte 0", rotated.len()), &*both, 5),
        ("logs/app.log", format!("1 file ({} B): SKIPPED", rotated.len()), &only_live, 2),
        (
            "logs/app.log --start-at-end",
            format!("1 file ({} B): skipped by start_at_end", live.len()),
            "0 events",
            0,
        ),
        ("logs/other.log", "2 files".to_owned(), "0 events", 0),
    ] {
        let dir = Workdir::new();
        dir.append("logs/app.log.1", &rotated);
        dir.append("logs/app.log", &live);
        dir.ok("ingest logs");
        dir.append("logs/other.log", "");
        dir.ok(&format!("ingest {source}"));
        dir.run("offsets clear --node local --yes").exits(0, &fate).exits(0, figures);
        dir.ok(&format!("ingest {source}"));
        assert_eq!(dir.ok("cat").lines().count(), 5 + repeated, "{source}");
    }
}

#[test]
fn under_start_at_end_a_log_with_unread_lines_is_said_to_be_read_whole_and_is() {
    let dir = dir_with_history();
    dir.ok("ingest logs/app.log --start-at-end");
    dir.append("logs/app.log", lines(5..6));
    let log = File::options().append(true).open(dir.path("logs/app.log")).unwrap();
    log.set_modified(log.metadata().unwrap().modified().unwrap() + std::time::Duration::from_secs(1))
        .unwrap();
    dir.run("offsets clear --node local --yes").exits(0, "1 live log").exits(0, "2 events in");
    dir.ok("ingest logs/app.log --start-at-end");
    assert_eq!(dir.ok("cat"), lines(3..5) + &lines(3..6));
}

#[test]
fn a_node_is_checked_and_cannot_be_forgotten_only_while_a_source_reads_it() {
    let dir = dir_with_history();
    let node = || dir.json("status --json")[0]["nodes"][0].clone();
    assert_eq!([&node()["checked"], &node()["reachable"]], [false, false]);
    dir.append("logs/db.log", lines(5..6));
    let running = dir.start("run logs/db.log");
    dir.wait_stored(&lines(3..6));
    assert_eq!(node()["reachable"], true);
    dir.run("offsets forget --node local --yes").exits(2, "remove it from the config first");
    dir.run("offsets reset logs/app.log --yes").exits(0, "no running source covers it");
    drop(running);

    // This pipeline has no source of files.
    let _running = dir.start("run -");
    eventually(|| dir.json("status --json")[0]["running"] == true && node()["checked"] == false);
    assert!(dir.ok("status").contains("not checked"));
    dir.run("offsets forget --node local --yes").exits(0, "removed the node local and its 3 offsets");
    assert_eq!((node(), dir.ok("offsets --json")), (serde_json::Value::Null, String::new()));
}
