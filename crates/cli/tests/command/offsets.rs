//! Searching, clearing and resetting offsets.

use std::fs::File;
use std::io::{self, Read};

use rustix::process::Signal;

use crate::site::{Ran, Site, eventually, lines};

/// A live log that has been read, and a rotation that was skipped.
fn site_with_history() -> Site {
    let site = Site::new();
    site.append("logs/app.log.1", lines(0..3));
    site.append("logs/app.log", lines(3..5));
    site.ok("ingest logs/app.log");
    site
}

fn column(site: &Site, words: &str, key: &str) -> Vec<String> {
    let cell =
        |row: &serde_json::Value| row[key].as_str().map_or_else(|| row[key].to_string(), str::to_owned);
    site.json(&format!("offsets --json {words}")).iter().map(cell).collect()
}

fn answering(site: &Site, words: &str, answer: &str) -> Ran {
    std::fs::write(site.path("answer"), answer).unwrap();
    Ran::of(site.command(words).stdin(File::open(site.path("answer")).unwrap()))
}

#[test]
fn the_list_is_filtered_and_sorted() {
    let site = site_with_history();
    site.append("logs/db.log", lines(5..9));
    site.ok("ingest logs/db.log");
    assert_eq!(column(&site, "--sort records --reverse", "records"), ["4", "2", "0"]);
    assert_eq!(column(&site, "--file APP --device loc --status skipped", "status"), ["SKIPPED"]);
    assert_eq!(column(&site, "--type db --window 1ms", "type"), ["db"]);
    assert_eq!(column(&site, "--limit 1", "type"), ["app"]);
    site.run("offsets --sort colour").ends(2, "use device, type, file");
}

#[test]
fn a_live_file_that_nothing_reads_is_stalled_and_a_cut_archive_awaits_a_retry() {
    let site = site_with_history();
    assert_eq!(column(&site, "", "condition"), ["caught up", "null"]);
    let stored_block = [&b"\x1f\x8b\x08\0\0\0\0\0\0\x03\0\xff\xff\0\0"[..], lines(9..99).as_bytes()].concat();
    site.append("logs/cut.log.gz", stored_block);
    site.run("ingest logs/cut.log.gz").ends(1, "cut.log.gz");
    site.append("logs/app.log", "more\n");
    assert_eq!(column(&site, "", "condition"), ["stalled", "null", "awaiting retry"]);
    assert_eq!(column(&site, "", "unread_bytes")[0], "5");
}

#[test]
fn both_steps_warn_and_change_nothing_without_a_yes() {
    let site = site_with_history();
    let before = site.ok("offsets --json");
    for words in ["offsets clear --node local", "offsets reset logs/app.log"] {
        site.run(words).ends(2, "--yes").ends(2, "will repeat");
        answering(&site, words, "n\n").ends(1, "nothing was changed");
    }
    site.run("offsets clear --node web9 --yes").ends(2, "the nodes are local");
    site.run("offsets reset logs/none.log --yes").ends(2, "has no offset");
    site.run("offsets --file db clear --node local --yes").ends(2, "do not apply");
    assert_eq!(site.ok("offsets --json"), before);
}

#[test]
fn a_reset_shows_at_once_and_the_next_run_reads_that_file_alone() {
    let site = site_with_history();
    answering(&site, "offsets reset logs/app.log.1", "Yes\r\n").ends(0, "the next run");
    assert_eq!(column(&site, "", "status"), ["IN_PROGRESS", "CLEARED"]);
    site.ok("ingest logs/app.log");
    assert_eq!(site.ok("cat"), lines(3..5) + &lines(0..3));
}

#[test]
fn a_cleared_node_waits_for_ingest_and_has_its_first_sync_again() {
    let site = site_with_history();
    assert!(site.json("status --json")[0]["nodes"][0]["device_synced"].is_string());
    site.ok("offsets clear --node local --yes --state state");
    assert_eq!(site.ok("offsets --json"), "");
    assert!(site.ok("status").contains("waiting for ingest"));

    site.ok("ingest logs/app.log");
    assert_eq!(column(&site, "", "status"), ["IN_PROGRESS", "SKIPPED"]);
    assert_eq!(site.ok("cat"), lines(3..5).repeat(2));
    assert!(!site.ok("status").contains("waiting for ingest"));
}

#[test]
fn an_idle_pipeline_acts_on_both_steps() {
    let site = site_with_history();
    site.append("logs/app.log", lines(5..6));
    let mut running = site.start("run logs/app.log");
    site.wait_stored(&lines(3..6));
    site.run("offsets reset logs/app.log --yes").ends(0, "the running pipeline");
    site.wait_stored(&lines(3..6).repeat(2));
    site.ok("offsets clear --node local --yes");
    site.wait_stored(&lines(3..6).repeat(3));
    eventually(|| site.json("status --json")[0]["nodes"][0]["synced"].is_string());

    running.signal(Signal::TERM);
    assert!(running.wait().success());
    site.ok("ingest logs/app.log");
    assert_eq!(site.ok("cat"), lines(3..6).repeat(3));
}

#[test]
fn batches_that_were_under_way_cannot_undo_a_clear() {
    let site = site_with_history();
    site.append("logs/app.log", lines(5..40_000));
    let mut running = site.start("run logs/app.log --to -");
    // The pipe fills, so that what the source has read since is not acknowledged.
    let (mut output, mut copy) = (running.0.stdout.take().unwrap(), File::create(site.path("out")).unwrap());
    io::copy(&mut (&mut output).take(1), &mut copy).unwrap();
    site.ok("offsets clear --node local --yes");

    let text = lines(3..40_000);
    let draining = std::thread::spawn(move || io::copy(&mut output, &mut copy).unwrap());
    eventually(|| site.read("out").ends_with(&text));
    running.signal(Signal::TERM);
    assert!(running.wait().success() && draining.join().is_ok());
    assert_eq!(column(&site, "", "records"), ["39997", "0"]);
}
