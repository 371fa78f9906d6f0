//! `cat`'s conditions, tails, context, order and colour.

use std::io::{BufRead, BufReader};

use fishweir_test_support::eventually;

use crate::workdir::{Output, Workdir, lines};

/// Two logs whose times interleave. Each line has the fields `n` and `status`.
fn two_logs() -> Workdir {
    let dir = Workdir::new();
    for (name, first) in [("logs/even.log", 0), ("logs/odd.log", 1)] {
        for number in (first..20).step_by(2) {
            let status = if number % 3 == 0 { 503 } else { 200 };
            dir.append(name, format!("time=2027-01-02T03:04:{number:02}Z n={number} status={status}\n"));
        }
        dir.ok(&format!("ingest {name} --parser logfmt"));
    }
    dir
}

fn numbers(text: &str) -> Vec<u32> {
    text.split(' ').filter_map(|word| word.strip_prefix("n=")?.parse().ok()).collect()
}

#[test]
fn a_condition_chooses_events_for_cat_and_replay() {
    let dir = two_logs();
    assert_eq!(numbers(&dir.ok("cat --where status>=500 --where sourcetype='odd'")), [3, 9, 15]);
    assert_eq!(numbers(&dir.ok("replay --to - --where n<3")), [0, 2, 1]);
    dir.run("cat --where status>= --state nowhere").exits(2, "--where: ");
}

#[test]
fn a_name_that_no_event_has_gets_a_hint() {
    let dir = two_logs();
    let hint = "no selected event has ERROR, nor do the first 20 in the store; they have n, status, time. Text goes in";
    dir.run("cat --where status=ERROR").exits(0, hint);
    dir.run("cat -n 1 --where status=ERROR").exits(0, hint);
    assert_eq!(dir.run("cat --where status='ERROR'").stderr, "");
    let _follower = dir.start("cat -f --where status=ERROR");
    eventually(|| dir.read("stderr").contains(hint));
}

#[test]
fn the_last_events_are_those_stored_last_or_with_sort_the_latest() {
    let dir = two_logs();
    assert_eq!(numbers(&dir.ok("cat -n 3")), [15, 17, 19]);
    assert_eq!(numbers(&dir.ok("cat -n 4 --where status=503")), [18, 3, 9, 15]);
    assert_eq!(numbers(&dir.ok("cat -n 3 --sort time")), [17, 18, 19]);
    assert_eq!(numbers(&dir.ok("cat --sort time")), Vec::from_iter(0..20));
    assert_eq!((dir.ok("cat -n 0"), dir.ok("cat -n 99")), (String::new(), dir.ok("cat")));
    let times: Vec<_> =
        dir.json("cat --sort time --format json").iter().map(|it| it["time"].to_string()).collect();
    assert!(times.len() == 20 && times.is_sorted());
    dir.run("cat --sort time -f").exits(2, "cannot be used with");
}

#[test]
fn a_follower_goes_on_from_the_last_events_with_no_gap_or_repeat() {
    let dir = Workdir::new();
    dir.append("logs/app.log", lines(0..10));
    dir.ok("ingest logs");
    let mut follower = dir.start("cat -n 2 -f");
    let mut printed =
        BufReader::new(follower.0.stdout.take().unwrap()).lines().map(|line| line.unwrap() + "\n");
    assert_eq!(printed.by_ref().take(2).collect::<String>(), lines(8..10));
    dir.append("logs/app.log", lines(10..15));
    dir.ok("ingest logs");
    assert_eq!(printed.take(5).collect::<String>(), lines(10..15));
}

#[test]
fn context_comes_from_the_same_stream() {
    let dir = two_logs();
    let id = dir.json("cat --where n=16 --format json")[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(numbers(&dir.ok(&format!("cat --around {id}"))), [6, 8, 10, 12, 14, 16, 18]);
    assert_eq!(numbers(&dir.ok(&format!("cat --around {id} -C 2 -A 0"))), [12, 14, 16]);
    dir.run(&format!("cat --around {id}1")).exits(1, "is not in the store");
    dir.run("cat --around 16").exits(2, "an id is like");
    dir.run("cat -C 1").exits(2, "--around");
}

#[test]
fn a_pipe_gets_the_bytes_as_they_are_unless_colour_is_asked_for() {
    let (dir, line) = (Workdir::new(), "ERROR \x1b[2J\n");
    dir.append("logs/app.log", line);
    dir.ok("ingest logs");
    assert_eq!([dir.ok("cat"), dir.ok("cat --sort time"), dir.ok("cat --color never")], [line; 3]);
    let colored = Output::of(dir.command("cat --color always").env("NO_COLOR", "1")).stdout;
    assert_eq!(colored, "\x1b[0;1;31mERROR\x1b[0m \\u{1b}[2J\n");
}
