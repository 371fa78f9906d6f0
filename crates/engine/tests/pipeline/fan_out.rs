//! Several destinations that are written straight from the ingest lane while they work.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fishweir_engine::{Builder, DestinationState, Pipeline};
use fishweir_event::sink::{Encoder, Flushed, Setup};
use fishweir_event::source::{Flow, Mode, Start, Turn};
use fishweir_event::{Batch, Fault, FaultKind, Notice, Sink, Source};
use fishweir_store::MemoryState;
use tempfile::tempdir;

use crate::fakes::{Call, FakeSink, Numbers, down, numbers, numbers_in, upto};
use crate::routes::ending_in;
use crate::stepped::{Run, flaky, rng, run_through_crashes};

const SECOND: Duration = Duration::from_secs(1);

/// A sink that says what a file beside the state folder does. It counts the batches that come encoded.
struct Local(FakeSink, Arc<AtomicU64>);

struct Listing;

impl Encoder for Listing {
    fn encode(&mut self, batch: &Batch, out: &mut Vec<u8>) -> Result<(), Fault> {
        *out = format!("{:?}", numbers_in(batch)).into();
        Ok(())
    }
}

impl Sink for Local {
    fn set_up(&mut self, setup: &mut Setup) {
        setup.can_skip_queue = true;
        setup.encode_with(|| Some(Box::new(Listing)));
    }

    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        self.0.open(mark)
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        self.0.write(batch)
    }

    fn write_encoded(&mut self, batch: &Batch, encoded: &[u8]) -> Result<(), Fault> {
        assert_eq!(encoded, format!("{:?}", numbers_in(batch)).as_bytes());
        self.1.fetch_add(1, Ordering::SeqCst);
        self.write(batch)
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        self.0.flush()
    }
}

/// Gives one batch every 200 ms.
struct Paced(Numbers);

impl Source for Paced {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn is_replayable(&self) -> bool {
        true
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        self.0.open(start)
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        self.0.poll(turn).map(|flow| if matches!(flow, Flow::More) { Flow::Idle(SECOND / 5) } else { flow })
    }
}

/// `all` takes every event, and `even` half of them.
fn fan_out(source: impl Source, [all, even]: &[FakeSink; 2], encoded: &Arc<AtomicU64>) -> Builder {
    let local = |sink: &FakeSink| Local(sink.clone(), encoded.clone());
    let builder = Pipeline::builder("").source(source).without_feeds();
    builder.named_sink("all", local(all)).named_sink("even", local(even)).route("even", ending_in("02468"))
}

fn wanted(end: u64) -> [Vec<u64>; 2] {
    [upto(end), (0..end).step_by(2).collect()]
}

/// The destinations that have ever had an event queued, and the bytes in their queues.
fn queues(dir: &Path) -> Vec<(String, u64)> {
    let entries = |dir: &Path| std::fs::read_dir(dir).unwrap().map(Result::unwrap);
    let describe = |folder: std::fs::DirEntry| {
        let name = folder.file_name().into_string().unwrap().split('-').nth(1).unwrap().to_owned();
        (name, entries(&folder.path()).map(|it| it.metadata().unwrap().len()).sum())
    };
    entries(dir).map(describe).collect()
}

#[test]
fn destinations_that_work_get_their_events_with_no_queue_whoever_encodes_them() {
    let encoded = Arc::default();
    for seed in 0..5 {
        let (dir, sinks, mut source) =
            (tempdir().unwrap(), [(); 2].map(|()| FakeSink::default()), numbers(2000));
        (source.per_batch, source.width) = (70, 1000);
        let state = MemoryState::new().unwrap().open(dir.path()).unwrap();
        let (mut run, mut order) =
            (Run::with_state(fan_out(source, &sinks, &encoded), Mode::ToEnd, state), rng(seed));
        while run.step(&mut order) {}
        assert!(run.workers.is_empty());
        let ledger = run.monitor.status().ledger;
        assert_eq!(["all", "even"].map(|name| ledger.destinations[name].delivered), [2000, 1000]);
        assert_eq!((sinks.map(|sink| sink.numbers()), queues(dir.path())), (wanted(2000), Vec::new()));
        assert_eq!(run.balanced_totals().delivered, 2000);
    }
    assert!(encoded.load(Ordering::SeqCst) > 0);
}

#[test]
fn a_destination_is_queued_only_from_its_fault_until_it_has_caught_up() {
    for call in [Call::Write, Call::Flush, Call::Sync] {
        let (dir, sinks) = (tempdir().unwrap(), [(); 2].map(|()| FakeSink::default()));
        let state = MemoryState::new().unwrap().open(dir.path()).unwrap();
        let mut run =
            Run::with_state(fan_out(Paced(numbers(3000)), &sinks, &Arc::default()), Mode::Follow, state);
        run.until(SECOND * 10);
        assert_eq!(queues(dir.path()), []);

        sinks[1].clone().broken(call, FaultKind::Temporary);
        run.until(SECOND * 20);
        let status = run.monitor.status();
        let [all, even] = ["all", "even"].map(|name| status.ledger.destinations[name]);
        assert!(all.delivered > 900 && all.queued() == 0 && even.queued() > 200, "{all:?} {even:?}");
        assert_eq!(run.balanced_totals().queued, even.queued());
        let subjects: Vec<_> = status.committed.notices.iter().map(|it| &*it.subject).collect();
        assert_eq!(subjects, ["even"]);

        sinks[1].clone().recovered();
        run.until(SECOND * 30);
        let caught_up = queues(dir.path());
        assert!(matches!(&caught_up[..], [(name, _)] if name == "even"), "{caught_up:?}");
        run.until(SECOND * 70);
        assert_eq!((sinks.map(|sink| sink.numbers()), queues(dir.path())), (wanted(3000), caught_up));
        assert_eq!(run.balanced_totals().delivered, 3000);
    }
}

#[test]
fn a_destination_that_is_given_up_keeps_its_queue_for_the_next_run_and_stops_no_other() {
    for broken in [down(), FakeSink::default().broken(Call::Open, FaultKind::Fatal)] {
        let (dir, sinks, state) =
            (tempdir().unwrap(), [FakeSink::default(), broken], MemoryState::new().unwrap());
        let run_to = |end| {
            let builder = fan_out(numbers(end), &sinks, &Arc::default()).give_up_after(Duration::ZERO);
            let mut run = Run::with_state(builder, Mode::ToEnd, state.open(dir.path()).unwrap());
            run.until(SECOND * 60);
            run.monitor.conclude(Duration::ZERO)
        };
        let error = run_to(100).unwrap_err();
        assert_eq!((error.subject(), error.report().unwrap().queued), ("even", 50));
        assert_eq!(sinks[0].numbers(), upto(100));
        sinks[1].clone().recovered();
        assert_eq!(run_to(200).unwrap().queued, 0);
        assert_eq!(sinks.map(|sink| sink.numbers()), wanted(200));
    }
}

#[test]
fn a_destination_that_could_not_be_opened_in_the_last_run_is_no_longer_down_once_it_opens() {
    let (dir, state) = (tempdir().unwrap(), MemoryState::new().unwrap());
    let sinks = [FakeSink::default(), FakeSink::default().broken(Call::Open, FaultKind::Temporary)];
    let states = || {
        let builder = fan_out(numbers(0), &sinks, &Arc::default());
        let mut run = Run::with_state(builder, Mode::Follow, state.open(dir.path()).unwrap());
        run.until(SECOND * 60);
        ["all", "even"].map(|name| run.monitor.status().health.destination(name).state)
    };
    assert_eq!(states(), [DestinationState::Unknown, DestinationState::Down]);
    sinks[1].clone().recovered();
    assert_eq!(states(), [DestinationState::Unknown; 2]);
}

#[test]
fn overlapping_routes_count_each_event_once_whether_it_is_written_or_queued() {
    let (dir, [tens, even]) = (tempdir().unwrap(), [(); 2].map(|()| FakeSink::default()));
    let (low, state) = (down(), MemoryState::new().unwrap().open(dir.path()).unwrap());
    let mut builder = Pipeline::builder("").source(numbers(1000)).without_feeds();
    for (name, sink, digits) in [("tens", &tens, "0"), ("even", &even, "02468"), ("low", &low, "012")] {
        builder =
            builder.named_sink(name, Local(sink.clone(), Arc::default())).route(name, ending_in(digits));
    }
    let mut run = Run::with_state(builder, Mode::Follow, state);
    let mut counts_at = |seconds| {
        run.until(SECOND * seconds);
        let ledger = run.monitor.status().ledger;
        let (totals, delivered) = (ledger.totals(), |name| ledger.destinations[name].delivered);
        (
            [totals.read, totals.delivered, totals.queued, totals.unrouted],
            ["tens", "even", "low"].map(delivered),
        )
    };
    assert_eq!(counts_at(30), ([1000, 300, 300, 400], [100, 500, 0]));
    low.clone().recovered();
    assert_eq!(counts_at(60), ([1000, 600, 0, 400], [100, 500, 300]));
    assert_eq!([tens, even, low].map(|sink| sink.numbers().len()), [100, 500, 300]);
}

#[test]
fn any_order_of_steps_faults_and_kills_gives_each_destination_its_events_once() {
    for seed in 0..40 {
        let (dir, mut order, state) = (tempdir().unwrap(), rng(seed), MemoryState::new().unwrap());
        let sinks = [1000, 2000].map(|offset| flaky(rng(seed + offset)));
        let build = || fan_out(Paced(numbers(200)), &sinks, &Arc::default()).memory_limit_bytes(9000);
        let ledger = run_through_crashes(build, &state, dir.path(), &sinks, &mut order);
        assert_eq!(sinks.map(|sink| sink.numbers()), wanted(200), "seed {seed}");
        assert_eq!((ledger.read, ledger.delivered, ledger.queued), (200, 200, 0), "seed {seed}");
    }
}
