//! Signals, kills, locks and closed pipes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use rustix::process::Signal;

use crate::site::{Ran, Site, eventually, lines};

#[test]
fn run_follows_until_a_signal_and_then_exits_0() {
    for signal in [Signal::INT, Signal::TERM] {
        let site = Site::new();
        let mut run = site.start("run logs/*.log");
        eventually(|| site.read("stderr").contains("*.log"));
        site.append("logs/app.log", lines(0..3));
        site.wait_stored(&lines(0..3));
        assert_eq!(site.json("status --json")[0]["running"], true);
        assert!(site.ok("probe logs/app.log").contains("IN_PROGRESS"));
        site.run("ingest logs").ends(1, &format!("pid {}", run.0.id()));
        run.signal(signal);
        assert_eq!(run.wait().code(), Some(0));
        let said = site.read("stderr");
        assert!(said.matches("*.log").count() == 1 && said.contains("Read 3 events"), "{said}");
    }
}

#[test]
fn an_interrupted_ingest_commits_and_does_not_claim_to_be_done() {
    let site = Site::new();
    let mut ingest = site.start("ingest -");
    ingest.0.stdin.as_ref().unwrap().write_all(b"whole\nhalf").unwrap();
    site.wait_stored("whole\n");
    ingest.signal(Signal::INT);
    assert_eq!(ingest.wait().code(), Some(1));
    assert!(site.read("stderr").contains("interrupted"));
    assert_eq!(site.ok("cat"), "whole\nhalf\n");
}

#[test]
fn a_second_signal_ends_a_run_whose_output_is_stuck() {
    let site = Site::new();
    site.append("logs/app.log", lines(0..20_000));
    let mut run = site.start("run logs --to -");
    run.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    eventually(|| {
        run.signal(Signal::TERM);
        run.0.try_wait().unwrap().is_some()
    });
    assert_eq!(run.wait().signal(), Some(Signal::TERM.as_raw()));
}

/// Kills each run a little later after its first write than the last, and returns what was appended.
fn kill_repeatedly(site: &Site, words: &str, output: &str) -> String {
    const LINES: usize = 20_000;
    let size = || site.path(output).metadata().map_or(0, |output| output.len());
    let mut kills = 0;
    for turn in 0..8 {
        site.append("logs/app.log", lines(turn * LINES..(turn + 1) * LINES));
        // Unlike `ingest`, this cannot end before the kill.
        let (before, mut run) = (size(), site.start(&format!("run {words}")));
        eventually(|| size() > before);
        std::thread::sleep(Duration::from_millis(2 * turn as u64));
        run.signal(Signal::KILL);
        kills += usize::from(run.wait().signal() == Some(Signal::KILL.as_raw()));
    }
    assert_eq!(kills, 8);
    site.ok(&format!("ingest {words}"));
    site.read("logs/app.log")
}

#[test]
fn kills_leave_each_line_in_the_store_once() {
    let site = Site::new();
    let written = kill_repeatedly(&site, "logs", "state/segments/00000000000000000000.seg");
    assert!(site.ok("cat") == written);
    site.ok("verify");
}

#[test]
fn kills_leave_each_line_in_a_file_once() {
    let site = Site::new();
    let written = kill_repeatedly(&site, "logs --to file:out", "out");
    assert!(site.read("out") == written);
}

fn closed_pipe() -> io::PipeWriter {
    io::pipe().unwrap().1
}

#[test]
fn a_closed_output_ends_each_command_quietly_and_loses_nothing() {
    let site = Site::new();
    site.append("logs/app.log", lines(0..3));
    site.ok("ingest logs");
    let commands =
        ["cat", "cat -f", "offsets", "offsets --json", "status", "probe logs/app.log", "verify", "--help"];
    for words in commands.into_iter().chain(["ingest logs --to - --state b", "run logs --to - --state b -q"])
    {
        assert_eq!(Ran::of(site.command(words).stdout(closed_pipe())).ends(0, "").err, "", "{words}");
    }
    assert_eq!(site.ok("ingest logs --to - --state b"), lines(0..3));
}

#[test]
fn a_closed_standard_error_changes_no_exit_status() {
    let site = Site::new();
    site.append("logs/app.log", lines(0..3));
    for (words, code) in [("ingest logs", 0), ("ingest absent", 1), ("ingest", 2), ("nonsense", 2)] {
        Ran::of(site.command(words).stderr(closed_pipe())).ends(code, "");
    }
}

#[test]
fn a_follower_prints_new_events_and_ends_when_its_reader_does() {
    let site = Site::new();
    site.append("logs/app.log", "one\n");
    site.ok("ingest logs");
    let mut cat = site.start("cat --follow");
    let mut printed = BufReader::new(cat.0.stdout.take().unwrap()).lines();
    assert_eq!(printed.next().unwrap().unwrap(), "one");
    site.append("logs/app.log", "two\n");
    site.ok("ingest logs");
    assert_eq!(printed.next().unwrap().unwrap(), "two");
    drop(printed);
    assert_eq!(cat.wait().code(), Some(0));
}
