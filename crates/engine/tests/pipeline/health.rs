//! The state of each destination, on virtual time.

use std::sync::mpsc;
use std::time::Duration;

use fishweir_engine::{DestinationHealth, DestinationState, Pipeline};
use fishweir_event::source::Mode;
use fishweir_event::{FaultKind, Sink, Timestamp, sink};
use fishweir_store::MemoryState;
use tempfile::TempDir;

use crate::fakes::{Call, FakeSink, down, numbers};
use crate::stepped::Run;

struct Site {
    dir: TempDir,
    state: MemoryState,
    is_queued: bool,
}

impl Site {
    fn new(is_queued: bool) -> Self {
        Self { dir: tempfile::tempdir().unwrap(), state: MemoryState::new().unwrap(), is_queued }
    }

    fn start(&self, events: u64, sink: impl Sink) -> Run {
        let mut source = numbers(events);
        source.replayable = !self.is_queued;
        let builder = Pipeline::builder(self.dir.path()).source(source).sink(sink);
        Run::with_state(builder, Mode::Follow, self.state.open(self.dir.path()).unwrap())
    }
}

/// Runs for a minute, during which the wall clock stands at `wall_ns`. Returns the only destination's health.
fn minute(run: &mut Run, wall_ns: i64) -> DestinationHealth {
    run.now.wall = Timestamp::from_nanos(wall_ns);
    run.until(run.now.monotonic + Duration::from_secs(60));
    let mut destinations = run.monitor.status().health.destinations;
    assert_eq!(destinations.len(), 1);
    destinations.pop_first().unwrap().1
}

#[track_caller]
fn assert_failing(health: DestinationHealth, state: DestinationState, since_ns: i64, error: &str) {
    let failure = health.failure.unwrap();
    assert_eq!(
        (health.state, failure.since, &*failure.error),
        (state, Timestamp::from_nanos(since_ns), error)
    );
}

#[test]
fn an_outage_keeps_its_start_and_its_latest_error_until_a_delivery_even_through_a_kill() {
    for is_queued in [false, true] {
        let (site, sink) = (Site::new(is_queued), down());
        let mut run = site.start(50, sink.clone());
        assert_failing(minute(&mut run, 1), DestinationState::Down, 1, "Write failed");
        sink.clone().broken(Call::Flush, FaultKind::Temporary);
        assert_failing(minute(&mut run, 2), DestinationState::Down, 1, "Flush failed");

        drop(run);
        let mut run = site.start(50, sink.clone());
        assert_failing(minute(&mut run, 3), DestinationState::Down, 1, "Flush failed");
        sink.clone().recovered();
        let health = minute(&mut run, 4);
        assert_eq!((health.state, health.failure), (DestinationState::Up, None));

        drop(run);
        let mut run = site.start(60, sink.broken(Call::Write, FaultKind::Temporary));
        assert_failing(minute(&mut run, 5), DestinationState::Down, 5, "Write failed");
    }
}

#[test]
fn a_destination_with_no_events_is_down_until_it_opens_and_is_never_called_up() {
    let (site, sink) = (Site::new(true), FakeSink::default().broken(Call::Open, FaultKind::Temporary));
    let mut run = site.start(0, sink.clone());
    assert_failing(minute(&mut run, 1), DestinationState::Down, 1, "Open failed");
    sink.recovered();
    assert_eq!(minute(&mut run, 2), DestinationHealth::default());
}

#[test]
fn a_fatal_fault_or_a_panic_leaves_it_failed_until_a_later_run_delivers() {
    let (site, sink) = (Site::new(true), FakeSink::default().broken(Call::Write, FaultKind::Fatal));
    assert_failing(minute(&mut site.start(50, sink.clone()), 1), DestinationState::Failed, 1, "Write failed");
    assert_eq!(minute(&mut site.start(50, sink.recovered()), 2).state, DestinationState::Up);

    let site = Site::new(false);
    let mut run = site.start(50, sink::from_fn(|_| panic!("broken")));
    assert_failing(minute(&mut run, 1), DestinationState::Failed, 1, "panicked: broken");
}

#[test]
fn a_call_that_hangs_for_a_minute_is_an_outage_until_it_returns() {
    for (call, is_queued) in
        [(Call::Open, true), (Call::Write, false), (Call::Flush, true), (Call::Sync, false)]
    {
        let (site, sink) = (Site::new(is_queued), FakeSink::default());
        let mut run = site.start(50, sink.clone());
        // The first such call lasts for as long as it takes to step the maintenance worker through two minutes.
        let at = run.workers.iter().position(|(worker, _)| worker.role() == "maintenance").unwrap();
        let mut maintenance = run.workers.remove(at);
        maintenance.1 = maintenance.0.step(run.now);
        let (monitor, (sender, receiver)) = (run.monitor.clone(), mpsc::channel());
        let mut waiting = Some(Run { workers: vec![maintenance], monitor, now: run.now });
        sink.failing(move |made| {
            let mut meanwhile = waiting.take_if(|_| made == call)?;
            let before = minute(&mut meanwhile, 1);
            sender.send((before, minute(&mut meanwhile, 3), meanwhile)).unwrap();
            None
        });
        run.until(Duration::from_secs(10));

        let (before, during, meanwhile) = receiver.try_recv().unwrap();
        assert_eq!(before.failure, None, "{call:?}");
        let error = "a call to open, write or sync it has hung for over a minute";
        assert_failing(during, DestinationState::Down, 1, error);
        run.now = meanwhile.now;
        run.workers.extend(meanwhile.workers);
        assert_eq!(minute(&mut run, 4).state, DestinationState::Up, "{call:?}");
    }
}
