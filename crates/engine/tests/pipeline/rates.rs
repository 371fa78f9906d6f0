//! The EPS governor and the hard limits, on virtual time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use fishweir_engine::{Builder, ErrorKind, Pipeline, SafeguardStatus};
use fishweir_event::source::{Flow, Mode, Turn};
use fishweir_event::{Fault, Source, Timestamp, sink};
use fishweir_governor::{Action, CollectorSettings, GovernorSettings, State};
use fishweir_store::{InputCounts, MemoryState, StateReader};
use fishweir_test_support::eventually;

use crate::fakes::{FakeSink, Scripted, numbers, upto};
use crate::stepped::{Run, rng};

const SECOND: Duration = Duration::from_secs(1);

/// Two inputs whose events arrive at steady rates for 30 seconds, and wait to be read as in a file.
struct Paced([(u64, u64); 2]);

impl Source for Paced {
    fn name(&self) -> &str {
        "paced"
    }

    fn inputs(&self) -> Vec<String> {
        vec!["flood".to_owned(), "quiet".to_owned()]
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        let (eps, read) = &mut self.0[turn.input];
        let arrived = *eps * turn.now.monotonic.min(30 * SECOND).as_millis() as u64 / 1000;
        let end = arrived.min(*read + turn.allowance.events as u64);
        let dated = Timestamp::from_nanos(4_070_908_800_000_000_000);
        (*read..end).for_each(|position| turn.batch.push(position, dated, b"7"));
        *read = end;
        Ok(if end < arrived { Flow::More } else { Flow::Idle(SECOND / 10) })
    }
}

fn governed(action: Action) -> Builder {
    let eps_threshold = "1000".parse().unwrap();
    let settings =
        GovernorSettings { eps_threshold, events_threshold: 2, window: SECOND, action, ..Default::default() };
    let source = Paced([(10_000, 0), (10, 0)]);
    Pipeline::builder("")
        .source(source)
        .sink(sink::from_fn(|_| Ok(())))
        .governor(settings)
        .without_feeds()
        .commit_interval(Duration::ZERO)
}

fn hard_limit(rate: &str) -> CollectorSettings {
    CollectorSettings { limit: rate.parse().ok(), action: None }
}

fn counts(run: &Run, input: &str) -> InputCounts {
    run.monitor.status().ledger.inputs[&("paced".to_owned(), input.to_owned())]
}

#[test]
fn a_flood_waits_at_the_threshold_and_loses_nothing_while_a_quiet_source_is_untouched() {
    let mut run = Run::new(governed(Action::Wait), Mode::Follow, &MemoryState::new().unwrap());
    run.until(SECOND * 2);
    assert!(counts(&run, "flood").read >= 19_000, "nothing is limited before the second window has ended");
    for second in 3..=30 {
        run.until(SECOND * second + SECOND / 20);
        assert_eq!(counts(&run, "quiet").read, 10 * u64::from(second));
        let most = 20_000 + 1000 * u64::from(second);
        assert!((most - 3000..=most).contains(&counts(&run, "flood").read), "at {second} s");
    }
    let status = run.monitor.status().safeguards;
    assert_eq!(
        (status.governor, status.inputs[0].is_held, status.inputs[1].is_held),
        (State::Limiting, true, false)
    );
    run.until(SECOND * 320);
    let status = run.monitor.status();
    assert_eq!((status.ledger.totals().delivered, status.safeguards.governor), (300_300, State::Normal));
    let messages: Vec<_> =
        status.committed.notices.iter().map(|it| it.message.split(':').next().unwrap()).collect();
    let release = "load has fallen, no longer limiting intake";
    assert_eq!(
        messages,
        ["EPS threshold reached, watching", "EPS threshold exceeded, limiting intake", release]
    );
}

#[test]
fn dropping_takes_only_the_excess_of_the_flood_and_counts_it() {
    let mut run = Run::new(governed(Action::Drop), Mode::Follow, &MemoryState::new().unwrap());
    run.until(SECOND * 40);
    let (flood, quiet, totals) = (counts(&run, "flood"), counts(&run, "quiet"), run.balanced_totals());
    assert_eq!((flood.read, quiet.read, quiet.dropped, totals.dropped), (300_000, 300, 0, flood.dropped));
    assert!((46_000..=50_000).contains(&totals.delivered), "{totals:?}");
    assert_eq!(run.monitor.status().committed.dropped, flood.dropped);
}

#[test]
fn a_clock_that_steps_two_days_either_way_and_events_dated_2099_change_no_limit() {
    let read_with = |steps_days: [i64; 4]| {
        let mut run = Run::new(governed(Action::Wait), Mode::Follow, &MemoryState::new().unwrap());
        [1, 5, 6, 10]
            .into_iter()
            .zip(steps_days)
            .map(|(second, days)| {
                run.now.wall = Timestamp::from_nanos((20_000 + days) * 86_400_000_000_000);
                run.until(SECOND * second);
                (counts(&run, "flood").read, run.monitor.status().safeguards.governor)
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(read_with([0, 2, -2, 0]), read_with([0; 4]));
}

#[test]
fn a_hard_limit_paces_a_run_to_the_end_in_events_or_in_bytes() {
    for limit in ["100/s", "800B/s"] {
        let (sink, limit) = (FakeSink::default(), hard_limit(limit));
        let builder = Pipeline::builder("").source(numbers(1000)).sink(sink.clone()).limit("numbers", limit);
        let mut run = Run::new(builder.without_feeds(), Mode::ToEnd, &MemoryState::new().unwrap());
        while run.step(&mut rng(1)) {}
        assert_eq!((sink.numbers(), run.now.monotonic.as_secs_f64().round()), (upto(1000), 9.0));
    }
}

#[test]
fn a_backlog_within_its_hard_limit_is_not_announced_as_held() {
    let (dir, limit) = (tempfile::tempdir().unwrap(), hard_limit("1m/s"));
    let report = Pipeline::builder(dir.path()).source(numbers(100)).limit("numbers", limit).run_to_end();
    assert_eq!(report.unwrap().notices, []);
}

#[test]
fn a_limit_for_an_input_that_is_not_there_is_a_mistake() {
    let builder = Pipeline::builder("").source(numbers(1)).limit("numbres", CollectorSettings::default());
    assert_eq!(builder.run_to_end().unwrap_err().kind(), ErrorKind::Config);
}

#[test]
fn what_a_source_sheds_by_itself_counts_as_read_and_dropped() {
    let source = Scripted(|turn: Turn<'_>| {
        turn.batch.push(0, turn.now.wall, b"7");
        (turn.changes.dropped, turn.changes.filtered) = (4, 2);
        Ok(Flow::Done)
    });
    let builder = Pipeline::builder("").source(source).sink(FakeSink::default());
    let mut run = Run::new(builder, Mode::ToEnd, &MemoryState::new().unwrap());
    while run.step(&mut rng(1)) {}
    assert_eq!((run.balanced_totals().read, run.balanced_totals().dropped), (7, 4));
}

#[test]
fn another_process_sees_a_hold_and_the_share_of_this_machine_which_is_kept() {
    let (dir, limit) = (tempfile::tempdir().unwrap(), hard_limit("1/s"));
    let pipeline =
        Pipeline::builder(dir.path()).source(numbers(1000)).limit("numbers", limit).spawn().unwrap();
    assert_eq!(pipeline.notices().next().unwrap().to_string(), "numbers: held to its limit of 1 events/s");
    let read = || SafeguardStatus::read(&StateReader::open(&dir).unwrap()).unwrap();
    eventually(|| read().is_some_and(|status| status.inputs[0].is_held));
    pipeline.shutdown().unwrap();
    assert!(
        read().is_some_and(|status| !status.inputs[0].is_held && status.cpu.unwrap().share_millicores > 0)
    );
}

/// Each event takes 100 µs of a manual processor clock, so half of the one core that a simulation has is 5,000 a second.
fn at_a_known_cost(source: impl Source) -> Builder {
    let events = Arc::new(AtomicU32::new(0));
    let written = events.clone();
    let sink = sink::from_fn(move |batch| {
        written.fetch_add(batch.len() as u32, Ordering::SeqCst);
        Ok(())
    });
    Pipeline::builder("")
        .source(source)
        .sink(sink)
        .cpu_clock(move || Duration::from_micros(100) * events.load(Ordering::SeqCst))
        .governor(GovernorSettings { window: SECOND, ..Default::default() })
        .without_feeds()
        .commit_interval(Duration::ZERO)
}

#[test]
fn by_default_a_flood_runs_for_five_windows_and_is_then_held_to_half_the_cores() {
    let builder = at_a_known_cost(Paced([(9000, 0), (10, 0)]));
    let mut run = Run::new(builder, Mode::Follow, &MemoryState::new().unwrap());
    run.until(SECOND * 5);
    assert!(counts(&run, "flood").read >= 44_000);
    run.until(SECOND * 20);
    let before = counts(&run, "flood").read;
    run.until(SECOND * 30 + SECOND / 20);
    assert!((48_000..=53_000).contains(&(counts(&run, "flood").read - before)));
    assert_eq!(counts(&run, "quiet").read, 300);
    let status = run.monitor.status().safeguards;
    assert_eq!((status.governor, status.cpu.unwrap().share_millicores), (State::Limiting, 500));
    run.until(SECOND * 70);
    assert_eq!(
        (run.balanced_totals().delivered, run.monitor.status().safeguards.governor),
        (270_300, State::Normal)
    );
}

#[test]
fn by_default_neither_a_run_to_the_end_nor_a_source_that_cannot_wait_is_held() {
    struct Datagrams(Paced);
    impl Source for Datagrams {
        fn name(&self) -> &str {
            "paced"
        }

        fn can_wait(&self, _: usize) -> bool {
            false
        }

        fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
            self.0.poll(turn)
        }
    }
    let flood = || Paced([(9000, 0), (0, 0)]);
    for (builder, mode) in
        [(at_a_known_cost(flood()), Mode::ToEnd), (at_a_known_cost(Datagrams(flood())), Mode::Follow)]
    {
        let mut run = Run::new(builder, mode, &MemoryState::new().unwrap());
        run.until(SECOND * 15 + SECOND / 20);
        assert_eq!(run.balanced_totals().delivered, 135_000);
        assert_ne!(run.monitor.status().safeguards.governor, State::Limiting);
    }
}

#[test]
fn by_default_a_held_sender_loses_nothing_when_the_pipeline_stops() {
    /// It cannot read its events again, and at the stop it holds more than may pass a limit.
    struct Connection(Paced, u64);
    impl Source for Connection {
        fn name(&self) -> &str {
            "paced"
        }

        fn is_replayable(&self) -> bool {
            false
        }

        fn can_wait(&self, _: usize) -> bool {
            true
        }

        fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
            if !turn.stopping {
                return self.0.poll(turn);
            }
            self.1 -= 1;
            (0..1000).for_each(|position| turn.batch.push(position, turn.now.wall, &[b'7'; 1000]));
            Ok(if self.1 > 0 { Flow::More } else { Flow::Done })
        }
    }
    let (dir, source) = (tempfile::tempdir().unwrap(), Connection(Paced([(9000, 0), (0, 0)]), 20));
    let state = MemoryState::new().unwrap();
    let mut run = Run::with_state(at_a_known_cost(source), Mode::Follow, state.open(dir.path()).unwrap());
    run.until(SECOND * 10);
    assert!(run.monitor.status().safeguards.inputs[0].is_held);
    let before = run.balanced_totals().read;
    run.monitor.stopper().stop();
    while run.step(&mut rng(1)) {}
    assert_eq!((run.balanced_totals().read - before, run.balanced_totals().dropped), (20_000, 0));
}

#[test]
fn the_threads_of_a_real_pipeline_give_it_a_threshold() {
    let dir = tempfile::tempdir().unwrap();
    let builder = Pipeline::builder(dir.path()).source(numbers(1 << 40)).sink(sink::from_fn(|_| Ok(())));
    let pipeline =
        builder.governor(GovernorSettings { window: SECOND / 2, ..Default::default() }).spawn().unwrap();
    eventually(|| pipeline.status().safeguards.eps_threshold.is_some());
}
