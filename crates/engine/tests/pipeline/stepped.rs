//! The workers, stepped on one thread in a seeded order and on virtual time.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fishweir_engine::simulation::{Assembly, PipelineHandle, Wait, Worker};
use fishweir_engine::{Builder, Pipeline};
use fishweir_event::disk::LocalDisk;
use fishweir_event::sink::Encoder;
use fishweir_event::source::{Flow, Mode, Turn};
use fishweir_event::{Batch, Checkpoint, Fault, FaultKind, Now, Sink, StreamId};
use fishweir_store::{CommitFailure, MemoryState, Segments, StateWriter, Totals};
use proptest::prelude::{Rng, RngExt};
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::fakes::{Call, FakeSink, Scripted, down, numbers, row, upto};

pub(crate) fn rng(seed: u64) -> TestRng {
    TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4))
}

/// Steps the workers in a seeded order. The virtual time jumps to whatever is due next.
pub(crate) struct Run {
    pub(crate) workers: Vec<(Worker, Wait)>,
    pub(crate) monitor: PipelineHandle,
    pub(crate) now: Now,
}

impl Run {
    pub(crate) fn new(builder: Builder, mode: Mode, state: &MemoryState) -> Self {
        Self::with_state(builder, mode, state.open("state").unwrap())
    }

    pub(crate) fn with_state(builder: Builder, mode: Mode, state: StateWriter) -> Self {
        let assembly = Assembly::new(builder, mode, state).unwrap();
        let workers = assembly.workers.into_iter().map(|worker| (worker, Wait::Nothing)).collect();
        Self { workers, monitor: assembly.handle, now: Now::default() }
    }

    /// Steps one worker that has a reason to run. Returns false if none ever will.
    pub(crate) fn step(&mut self, rng: &mut impl Rng) -> bool {
        self.step_before(Duration::MAX, rng)
    }

    /// Runs every step that is due before `moment`, and moves the clock there.
    pub(crate) fn until(&mut self, moment: Duration) {
        let mut order = rng(7);
        while self.step_before(moment, &mut order) {}
        self.now.monotonic = moment;
    }

    #[track_caller]
    pub(crate) fn balanced_totals(&self) -> Totals {
        let totals = self.monitor.status().ledger.totals();
        assert_eq!(totals.read, totals.delivered + totals.queued + totals.dropped + totals.filtered);
        totals
    }

    fn step_before(&mut self, limit: Duration, rng: &mut impl Rng) -> bool {
        self.workers.retain(|(_, wait)| *wait != Wait::Done);
        let due = |(worker, wait): &(Worker, Wait)| Some(worker.due_at(*wait)?.max(self.now.monotonic));
        let Some(next) = self.workers.iter().filter_map(due).min().filter(|it| *it < limit) else {
            return false;
        };
        let ready: Vec<_> =
            (0..self.workers.len()).filter(|at| due(&self.workers[*at]) == Some(next)).collect();
        self.now.monotonic = next;
        let (worker, wait) = &mut self.workers[ready[rng.random_range(0..ready.len())]];
        *wait = worker.step(self.now);
        true
    }
}

pub(crate) fn flaky(mut random: TestRng) -> FakeSink {
    FakeSink::default().failing(move |_| random.random_ratio(1, 8).then_some(FaultKind::Temporary))
}

/// Cuts three runs short, with commits failing on the way, and lets a fourth reach the end.
pub(crate) fn run_through_crashes(
    build: impl Fn() -> Builder,
    state: &MemoryState,
    dir: &Path,
    sinks: &[FakeSink],
    order: &mut TestRng,
) -> Totals {
    for _ in 0..3 {
        let mut run = Run::with_state(build(), Mode::Follow, state.open(dir).unwrap());
        let longest = [15, 200][order.random_range(0..2)];
        for _ in 0..order.random_range(0..longest) {
            let failures = [CommitFailure::Before, CommitFailure::After];
            state.fail_next_commit(failures.get(order.random_range(0..10)).copied());
            run.step(order);
        }
        drop(run);
        // Half of the crashes are power cuts. After the others, which are kills, unsynced writes stay.
        if order.random() {
            sinks.iter().for_each(FakeSink::lose_power);
        }
    }
    let mut run =
        Run::with_state(build().give_up_after(Duration::MAX), Mode::ToEnd, state.open(dir).unwrap());
    while run.step(order) {}
    assert!(run.workers.is_empty(), "a worker waits for a signal that never comes");
    run.monitor.conclude(Duration::ZERO).unwrap();
    sinks.iter().for_each(FakeSink::lose_power);
    run.monitor.status().ledger.totals()
}

#[test]
fn any_order_of_steps_faults_and_power_cuts_delivers_each_event_once() {
    for seed in 0..300 {
        let (mut order, sink, state) = (rng(seed), flaky(rng(seed + 1000)), MemoryState::new().unwrap());
        // With room for a few groups of one or two batches, faults fall while a sync is under way.
        let limit_bytes = [1, 15_000, 30_000, 1 << 20][order.random_range(0..4)];
        let build = || {
            let mut source = numbers(300);
            (source.width, source.pauses) = (400, seed % 2 == 0);
            Pipeline::builder("").source(source).sink(sink.clone()).memory_limit_bytes(limit_bytes)
        };
        let ledger =
            run_through_crashes(build, &state, Path::new("state"), std::slice::from_ref(&sink), &mut order);
        assert_eq!((sink.numbers(), ledger.read, ledger.delivered), (upto(300), 300, 300), "seed {seed}");
    }
}

#[test]
fn any_order_of_steps_faults_and_kills_gives_each_follower_each_event_once() {
    for seed in 0..40 {
        let (dir, mut order, state) = (tempfile::tempdir().unwrap(), rng(seed), MemoryState::new().unwrap());
        let sinks = [1000, 2000].map(|offset| flaky(rng(seed + offset)));
        let build = || {
            let builder = Pipeline::builder("").source(numbers(100)).segments_on(Arc::new(LocalDisk), 500);
            builder
                .named_sink("a", sinks[0].clone())
                .named_sink("b", sinks[1].clone())
                .memory_limit_bytes(9000)
        };
        let ledger = run_through_crashes(build, &state, dir.path(), &sinks, &mut order);
        assert_eq!(sinks.map(|sink| sink.numbers()), [upto(100), upto(100)], "seed {seed}");
        assert_eq!((ledger.read, ledger.delivered, ledger.queued), (100, 100, 0), "seed {seed}");
        assert_eq!(Segments::new(&dir).list().unwrap().len(), 1, "seed {seed}");
    }
}

#[test]
fn a_lone_event_is_committed_with_no_wait_on_the_clock() {
    for seed in 0..50 {
        let builder = Pipeline::builder("").source(numbers(1)).sink(FakeSink::default());
        let (mut run, mut order) = (Run::new(builder, Mode::Follow, &MemoryState::new().unwrap()), rng(seed));
        while run.monitor.status().committed.events == 0 {
            assert!(run.step(&mut order));
        }
        assert_eq!(run.now.monotonic, Duration::ZERO);
    }
}

#[test]
fn a_backlog_is_committed_in_large_groups() {
    let (sink, mut source) = (FakeSink::default(), numbers(3000));
    source.width = 10_000;
    let builder = Pipeline::builder("").source(source).sink(sink.clone()).memory_limit_bytes(6 << 20);
    let (mut run, mut order) = (Run::new(builder, Mode::ToEnd, &MemoryState::new().unwrap()), rng(1));
    while run.step(&mut order) {}
    assert_eq!(sink.count(Call::Write), 300);
    assert!(sink.count(Call::Sync) <= 20, "{} syncs", sink.count(Call::Sync));
}

#[test]
fn a_full_state_disk_is_waited_out_and_nothing_is_written_twice() {
    let (sink, state, mut order) = (FakeSink::default(), MemoryState::new().unwrap(), rng(1));
    let mut run =
        Run::new(Pipeline::builder("").source(numbers(50)).sink(sink.clone()), Mode::Follow, &state);
    while run.now.monotonic < Duration::from_secs(200) {
        state.fail_next_commit(Some(CommitFailure::Before));
        assert!(run.step(&mut order));
    }
    assert_eq!(sink.count(Call::Write), 0, "nothing is written before the first mark is committed");
    state.fail_next_commit(None);
    while run.now.monotonic < Duration::from_secs(300) && run.step(&mut order) {}
    let report = run.monitor.status().committed;
    assert_eq!((report.events, report.notices.len(), sink.count(Call::Write)), (50, 2, 5));
}

#[test]
fn checkpoints_go_on_in_flat_memory_for_as_long_as_a_sink_is_down() {
    let (sink, state) = (down(), MemoryState::new().unwrap());
    let turns = Arc::new(AtomicU64::new(0));
    let counted = turns.clone();
    let source = Scripted(move |turn: Turn<'_>| {
        let size = counted.fetch_add(1, Ordering::SeqCst) + 1;
        if size == 1 {
            turn.batch.push(0, turn.now.wall, b"7");
        }
        let row = fishweir_offsets::Row { size, ..row("a.log") };
        turn.changes.checkpoints.push(Checkpoint {
            stream: StreamId(1),
            range: 0..0,
            row,
            state: vec![0; 1000],
        });
        Ok(if turn.stopping { Flow::Done } else { Flow::Idle(Duration::from_millis(250)) })
    });
    let builder = Pipeline::builder("").source(source).sink(sink.clone()).memory_limit_bytes(10_000);
    let (mut run, mut order) = (Run::new(builder, Mode::Follow, &state), rng(1));
    while run.now.monotonic < Duration::from_secs(3600) {
        // A source may go one poll past the limit, and a poll is charged for its bookkeeping too.
        assert!(run.step(&mut order) && run.monitor.status().memory_bytes < 14_000);
    }
    assert!(turns.load(Ordering::SeqCst) >= 4 * 3600);
    sink.clone().recovered();
    run.monitor.stopper().stop();
    while run.step(&mut order) {}
    let saved = state.open("state").unwrap().load("scripted").unwrap();
    assert_eq!((saved.checkpoints[0].row.size, sink.numbers()), (turns.load(Ordering::SeqCst), vec![7]));
}

#[test]
fn small_batches_do_not_hold_the_large_buffers_that_they_were_read_into() {
    let mut left = 1000;
    let source = Scripted(move |turn: Turn<'_>| {
        turn.batch.spare(512 << 10);
        turn.batch.push(0, turn.now.wall, b"7");
        left -= 1;
        Ok(if left > 0 { Flow::More } else { Flow::Done })
    });
    let builder = Pipeline::builder("").source(source).sink(FakeSink::default());
    let mut run = Run::new(builder, Mode::Follow, &MemoryState::new().unwrap());
    let (intake, _) = run.workers.iter_mut().find(|(worker, _)| worker.role() == "intake").unwrap();
    assert!((0..=1000).any(|_| intake.step(Now::default()) == Wait::Done));
    assert!(run.monitor.status().memory_bytes < 2 << 20);
}

/// Encodes a batch as twice its text, and counts the batches that it is given ready encoded.
struct Doubling(FakeSink, Arc<AtomicU64>);

impl Encoder for Doubling {
    fn encode(&mut self, batch: &Batch, out: &mut Vec<u8>) -> Result<(), Fault> {
        *out = batch.buffer().repeat(2);
        Ok(())
    }
}

impl Sink for Doubling {
    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        self.0.write(batch)
    }

    fn set_up(&mut self, setup: &mut fishweir_event::sink::Setup) {
        let (sink, count) = (self.0.clone(), self.1.clone());
        setup.encode_with(move || Some(Box::new(Self(sink.clone(), count.clone()))));
    }

    fn write_encoded(&mut self, batch: &Batch, encoded: &[u8]) -> Result<(), Fault> {
        assert!(encoded == batch.buffer().repeat(2));
        self.1.fetch_add(1, Ordering::SeqCst);
        self.write(batch)
    }
}

#[test]
fn intake_and_writer_share_the_encoding_within_the_memory_limit() {
    let (sink, encoded, mut source) = (FakeSink::default(), Arc::<AtomicU64>::default(), numbers(2000));
    source.width = 10_000;
    let builder = Pipeline::builder("").source(source).sink(Doubling(sink.clone(), encoded.clone()));
    let builder = builder.memory_limit_bytes(2 << 20);
    let (mut run, mut order) = (Run::new(builder, Mode::ToEnd, &MemoryState::new().unwrap()), rng(1));
    while run.step(&mut order) {
        assert!(run.monitor.status().memory_bytes < (2 << 20) + 350_000);
    }
    run.monitor.conclude(Duration::ZERO).unwrap();
    assert_eq!(sink.numbers(), upto(2000));
    assert!((1..200).contains(&encoded.load(Ordering::SeqCst)));
}
