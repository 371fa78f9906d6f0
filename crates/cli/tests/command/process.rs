//! Signals, kills, locks and closed pipes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use fishweir_test_support::eventually;
use rustix::process::Signal;

use crate::workdir::{Output, Workdir, lines};

#[test]
fn run_follows_until_a_signal_and_then_exits_0() {
    for signal in [Signal::INT, Signal::TERM] {
        let dir = Workdir::new();
        let mut run = dir.start("run logs/*.log");
        eventually(|| dir.read("stderr").contains("*.log"));
        dir.append("logs/app.log", lines(0..3));
        dir.wait_stored(&lines(0..3));
        assert_eq!(dir.json("status --json")[0]["running"], true);
        assert!(dir.ok("probe logs/app.log").contains("IN_PROGRESS"));
        dir.run("ingest logs").exits(1, &format!("pid {}", run.0.id()));
        run.signal(signal);
        assert_eq!(run.wait().code(), Some(0));
        let stderr = dir.read("stderr");
        assert!(stderr.matches("*.log").count() == 1 && stderr.contains("Read 3 events"), "{stderr}");
    }
}

#[test]
fn an_interrupted_ingest_commits_and_does_not_claim_to_be_done() {
    let dir = Workdir::new();
    let mut ingest = dir.start("ingest -");
    ingest.0.stdin.as_ref().unwrap().write_all(b"whole\nhalf").unwrap();
    dir.wait_stored("whole\n");
    ingest.signal(Signal::INT);
    assert_eq!(ingest.wait().code(), Some(1));
    assert!(dir.read("stderr").contains("interrupted"));
    assert_eq!(dir.ok("cat"), "whole\nhalf\n");
}

#[test]
fn a_second_signal_ends_a_run_whose_output_is_stuck() {
    let dir = Workdir::new();
    dir.append("logs/app.log", lines(0..20_000));
    let mut run = dir.start("run logs --to -");
    run.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    eventually(|| {
        run.signal(Signal::TERM);
        run.0.try_wait().unwrap().is_some()
    });
    assert_eq!(run.wait().signal(), Some(Signal::TERM.as_raw()));
}

/// Kills each run a little later after its first write than the last, and returns what was appended.
fn kill_repeatedly(dir: &Workdir, args: &str, output: &str) -> String {
    const LINES: usize = 20_000;
    let size = || dir.path(output).metadata().map_or(0, |output| output.len());
    let mut kills = 0;
    for round in 0..8 {
        dir.append("logs/app.log", lines(round * LINES..(round + 1) * LINES));
        // Unlike `ingest`, this cannot end before the kill.
        let (before, mut run) = (size(), dir.start(&format!("run {args}")));
        eventually(|| size() > before);
        std::thread::sleep(Duration::from_millis(2 * round as u64));
        run.signal(Signal::KILL);
        kills += usize::from(run.wait().signal() == Some(Signal::KILL.as_raw()));
    }
    assert_eq!(kills, 8);
    dir.ok(&format!("ingest {args}"));
    dir.read("logs/app.log")
}

#[test]
fn kills_leave_each_line_in_the_store_once() {
    let dir = Workdir::new();
    let written = kill_repeatedly(&dir, "logs", "state/segments/00000000000000000000.seg");
    assert!(dir.ok("cat") == written);
    dir.ok("verify");
}

#[test]
fn kills_leave_each_line_in_a_file_once() {
    let dir = Workdir::new();
    let written = kill_repeatedly(&dir, "logs --to file:out", "out");
    assert!(dir.read("out") == written);
}

fn closed_pipe() -> io::PipeWriter {
    io::pipe().unwrap().1
}

#[test]
fn a_closed_output_ends_each_command_quietly_and_loses_nothing() {
    let dir = Workdir::new();
    dir.append("logs/app.log", lines(0..3));
    dir.ok("ingest logs");
    let commands =
        ["cat", "cat -f", "offsets", "offsets --json", "status", "probe logs/app.log", "verify", "--help"];
    for args in commands.into_iter().chain(["ingest logs --to - --state b", "run logs --to - --state b -q"]) {
        assert_eq!(Output::of(dir.command(args).stdout(closed_pipe())).exits(0, "").stderr, "", "{args}");
    }
    assert_eq!(dir.ok("ingest logs --to - --state b"), lines(0..3));
}

#[test]
fn a_closed_standard_error_changes_no_exit_status() {
    let dir = Workdir::new();
    dir.append("logs/app.log", lines(0..3));
    for (args, code) in [("ingest logs", 0), ("ingest absent", 1), ("ingest", 2), ("nonsense", 2)] {
        Output::of(dir.command(args).stderr(closed_pipe())).exits(code, "");
    }
}

#[test]
fn a_follower_prints_new_events_and_ends_when_its_reader_does() {
    let dir = Workdir::new();
    dir.append("logs/app.log", "one\n");
    dir.ok("ingest logs");
    let mut cat = dir.start("cat --follow");
    let mut printed = BufReader::new(cat.0.stdout.take().unwrap()).lines();
    assert_eq!(printed.next().unwrap().unwrap(), "one");
    dir.append("logs/app.log", "two\n");
    dir.ok("ingest logs");
    assert_eq!(printed.next().unwrap().unwrap(), "two");
    drop(printed);
    assert_eq!(cat.wait().code(), Some(0));
}
