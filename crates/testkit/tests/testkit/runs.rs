//! The collector, the state in memory and the manual clock.

use std::time::Duration;

use fishweir_engine::{Pipeline, Push, PushError, Pusher};
use fishweir_event::source::Mode;
use fishweir_event::{Metadata, Timestamp, sink};
use fishweir_files::Files;
use fishweir_testkit::{Collector, ManualClock, TestState};

const MINUTE: Duration = Duration::from_mins(1);

fn push() -> (Push, Pusher) {
    Push::new(Metadata::new("web1", "test", "app"))
}

#[test]
fn pipelines_on_real_threads_resume_from_a_state_in_memory() {
    let (dir, state) = (tempfile::tempdir().unwrap(), TestState::new().unwrap());
    for (contents, new) in [("one\n", "one"), ("one\ntwo\n", "two")] {
        std::fs::write(dir.path().join("app.log"), contents).unwrap();
        let collector = Collector::new();
        state.builder().source(Files::new(dir.path())).sink(collector.clone()).run_to_end().unwrap();
        assert_eq!(collector.texts(), [new]);
    }
    assert_eq!(std::fs::read_dir(&dir).unwrap().count(), 1);
}

#[test]
fn one_pipeline_at_a_time_has_a_state() {
    let (state, collector, (source, pusher)) = (TestState::new().unwrap(), Collector::new(), push());
    let pipeline = state.builder().source(source).sink(collector.clone()).spawn().unwrap();
    let error = state.clone().builder().source(push().0).spawn().unwrap_err();
    assert_eq!(error.subject(), "state", "{error}");
    assert!(!collector.wait_for(1, Duration::ZERO));
    pusher.send("one").unwrap();
    assert!(collector.wait_for(1, 10 * MINUTE));
    pipeline.shutdown().unwrap();
    state.builder().source(push().0).spawn().unwrap().shutdown().unwrap();
}

#[test]
fn queued_events_outlive_a_kill_in_the_store_in_memory() {
    let (state, clock, collector) = (TestState::new().unwrap(), ManualClock::new(), Collector::new());
    let (source, pusher) = push();
    let mut run = clock.follow(state.builder().source(source).sink(collector.clone())).unwrap();
    collector.set_down(true);
    pusher.send("one").unwrap();
    run.advance(MINUTE);
    assert_eq!((run.status().ledger.totals().queued, collector.len()), (1, 0));
    run.kill();

    collector.set_down(false);
    let run = clock.start(state.builder().source(push().0).sink(collector.clone()), Mode::ToEnd).unwrap();
    run.finish().unwrap();
    assert_eq!(collector.texts(), ["one"]);
}

#[test]
fn time_passes_only_on_request_and_limits_follow_it() {
    let (dir, start) = (tempfile::tempdir().unwrap(), Timestamp::from_nanos(1_900_000_000_000_000_000));
    let (clock, collector, (source, pusher)) = (ManualClock::at(start), Collector::new(), push());
    let builder = Pipeline::builder(dir.path()).source(source).sink(collector.clone());
    let mut run = clock.follow(builder.default_limit("1/s".parse().unwrap())).unwrap();
    (0..100).for_each(|number| pusher.send(number.to_string()).unwrap());
    run.settle();
    assert!(collector.len() <= 2 && clock.now().wall == start);
    run.advance(MINUTE);
    assert!((58..=62).contains(&collector.len()), "{}", collector.len());
    assert_eq!(clock.now().wall.since(start), MINUTE);
    assert_eq!(collector.events()[50].received().since(start).as_secs().div_ceil(10), 5);
    assert_eq!(run.shutdown().unwrap().events, 100);
}

#[test]
fn pipelines_that_share_a_collector_never_remove_one_anothers_events() {
    let (states, collector) = ([(); 2].map(|()| TestState::new().unwrap()), Collector::new());
    for (state, text) in states.iter().cycle().zip(["a", "b", "c", "d"]) {
        let (source, pusher) = push();
        pusher.send(text).unwrap();
        drop(pusher);
        state.builder().source(source).sink(collector.clone()).run_to_end().unwrap();
    }
    assert_eq!(collector.texts(), ["a", "b", "c", "d"]);
}

#[test]
fn a_sink_cannot_push_into_its_own_run_but_the_test_can() {
    let ((source, pusher), (sender, results)) = (push(), std::sync::mpsc::channel());
    let own = pusher.clone();
    let sink = sink::from_fn(move |_| Ok(sender.send(own.send("again"))?));
    let mut run =
        ManualClock::new().follow(TestState::new().unwrap().builder().source(source).sink(sink)).unwrap();
    pusher.send("one").unwrap();
    run.advance(MINUTE);
    assert!(matches!(results.try_iter().collect::<Vec<_>>()[..], [Err(PushError::Loop)]));
}
