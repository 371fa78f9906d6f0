//! How often a steady trickle is committed, on virtual time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fishweir_engine::{Builder, Pipeline, Pull, PullError, Push};
use fishweir_event::source::{Flow, Mode, Turn};
use fishweir_event::{Changes, Fault, Metadata, Receipt, Source, StreamId};
use fishweir_store::MemoryState;
use fishweir_test_support::eventually;
use tempfile::{TempDir, tempdir};

use crate::fakes::{Call, FakeSink, Scripted, down, upto};
use crate::stepped::Run;

const MS: Duration = Duration::from_millis(1);

/// One event after each `gap`, from the start.
struct Trickle {
    gap: Duration,
    is_replayable: bool,
    amend: Box<dyn FnMut(&mut Changes) + Send>,
    next: u64,
}

fn trickle(gap: Duration) -> Trickle {
    Trickle { gap, is_replayable: true, amend: Box::new(|_| ()), next: 0 }
}

impl Source for Trickle {
    fn name(&self) -> &str {
        "trickle"
    }

    fn is_replayable(&self) -> bool {
        self.is_replayable
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        if !turn.allowance.is_none() && !turn.stopping {
            turn.batch.push(self.next, turn.now.wall, self.next.to_string().as_bytes());
            (self.amend)(turn.changes);
            self.next += 1;
        }
        Ok(Flow::Idle(self.gap))
    }
}

fn start(source: Trickle, build: impl FnOnce(Builder) -> Builder) -> (Run, FakeSink, TempDir) {
    let (dir, sink) = (tempdir().unwrap(), FakeSink::default());
    let builder = build(Pipeline::builder(dir.path()).source(source).sink(sink.clone()));
    (Run::with_state(builder, Mode::Follow, MemoryState::new().unwrap().open(&dir).unwrap()), sink, dir)
}

/// Runs for five seconds, and returns the most events that were read and not committed.
fn most_uncommitted(run: &mut Run, gap: Duration) -> u64 {
    let behind = |step: u32| {
        run.until(gap * step + gap / 2);
        u64::from(step) + 1 - run.balanced_totals().read
    };
    (0..(5000 / gap.as_millis()) as u32).map(behind).max().unwrap()
}

#[test]
fn a_trickle_is_written_at_once_and_committed_once_an_interval() {
    let (mut run, sink, _dir) = start(trickle(10 * MS), |builder| builder);
    assert!((70..=100).contains(&most_uncommitted(&mut run, 10 * MS)));
    assert_eq!(sink.numbers(), upto(500));
    assert!(sink.count(Call::Sync) <= 8, "{} syncs", sink.count(Call::Sync));
    run.monitor.stopper().stop();
    run.until(run.now.monotonic + MS);
    assert_eq!(run.balanced_totals().delivered, 500, "stopping commits at once");
}

#[test]
fn each_event_is_committed_at_once_after_a_quiet_spell_or_with_no_interval() {
    let (mut run, ..) = start(trickle(1000 * MS), |builder| builder);
    (0..5).for_each(|second| {
        run.until(1000 * MS * second + MS);
        assert_eq!(run.balanced_totals().delivered, u64::from(second) + 1);
    });
    let (mut run, ..) = start(trickle(10 * MS), |builder| builder.commit_interval(Duration::ZERO));
    assert_eq!(most_uncommitted(&mut run, 10 * MS), 0);
}

#[test]
fn events_that_cannot_be_read_again_are_committed_within_200_ms() {
    let source = Trickle { is_replayable: false, ..trickle(10 * MS) };
    let (mut run, sink, _dir) = start(source, |builder| builder.commit_interval(60_000 * MS));
    assert!((10..20).contains(&most_uncommitted(&mut run, 10 * MS)));
    assert!(sink.numbers().len() >= 480 && sink.count(Call::Sync) <= 2);
}

#[test]
fn a_sender_that_waits_is_answered_at_once_unless_it_says_that_it_can_wait() {
    for (can_wait, allowed) in [(false, 0..1), (true, 10..20)] {
        let answered = Arc::new(AtomicU64::new(0));
        let counter = answered.clone();
        let amend = Box::new(move |changes: &mut Changes| {
            let counter = counter.clone();
            changes.receipts.push(Receipt::new(move |_| _ = counter.fetch_add(1, Ordering::SeqCst)));
            (changes.awaits_delivery, changes.receipts_can_wait) = (true, can_wait);
        });
        let (mut run, _, _dir) = start(Trickle { amend, ..trickle(10 * MS) }, Builder::store);
        assert!(allowed.contains(&most_uncommitted(&mut run, 10 * MS)));
        assert_eq!(answered.load(Ordering::SeqCst), run.balanced_totals().read);
    }
}

#[test]
fn a_lane_that_is_short_of_memory_does_not_wait_for_the_interval() {
    let (mut run, ..) = start(trickle(10 * MS), |builder| builder.memory_limit_bytes(1));
    assert_eq!(most_uncommitted(&mut run, 10 * MS), 0);
}

#[test]
fn changes_with_no_events_share_commits_too() {
    let (mut run, sink, _dir) =
        start(trickle(10 * MS), |builder| builder.edit(|_| fishweir_event::Edit::Drop));
    assert!((70..=100).contains(&most_uncommitted(&mut run, 10 * MS)));
    assert!(sink.numbers().is_empty());
}

#[test]
fn a_receipt_with_no_events_does_not_wait_out_the_interval_of_a_destination_behind_the_store() {
    let answered = Arc::new(AtomicU64::new(0));
    let (counter, mut turns) = (answered.clone(), 0);
    let filtered = Scripted(move |turn: Turn<'_>| {
        turns += 1;
        if turns == 2 {
            let counter = counter.clone();
            turn.changes.receipts.push(Receipt::new(move |_| _ = counter.fetch_add(1, Ordering::SeqCst)));
            (turn.changes.filtered, turn.changes.awaits_delivery) = (1, true);
        }
        Ok(Flow::Idle(2500 * MS))
    });
    let source = Trickle { is_replayable: false, ..trickle(1000 * MS) };
    let (mut run, sink, _dir) =
        start(source, |builder| builder.source(filtered).commit_interval(Duration::MAX));
    run.until(2600 * MS);
    assert_eq!((answered.load(Ordering::SeqCst), sink.numbers()), (1, upto(3)));
}

#[test]
fn a_consumer_that_holds_too_much_is_told_so_however_long_the_interval() {
    let (dir, (source, pusher)) = (tempdir().unwrap(), Push::new(Metadata::default()));
    let builder = Pipeline::builder(dir.path()).source(source).store().memory_limit_bytes(32 << 10);
    let mut pull = builder.commit_interval(Duration::MAX).pull(Mode::Follow).unwrap();
    let next = |pull: &mut Pull| {
        pusher.send("event").and_then(|()| pusher.flush()).unwrap();
        pull.recv_timeout(30_000 * MS)
    };
    next(&mut pull).unwrap().ack();
    eventually(|| pull.pipeline().status().ledger.totals().delivered == 1);
    next(&mut pull).unwrap().ack();
    let mut held = Vec::new();
    let error = std::iter::repeat_with(|| next(&mut pull).map(|it| held.push(it))).find_map(Result::err);
    assert_eq!(error, Some(PullError::Blocked));
}

#[test]
fn long_labels_count_against_the_memory_limit() {
    let (dir, made) = (tempdir().unwrap(), Arc::new(AtomicU64::new(0)));
    let counter = made.clone();
    let source = Scripted(move |turn: Turn<'_>| {
        for _ in 0..turn.allowance.events.min(50) {
            let number = counter.fetch_add(1, Ordering::SeqCst);
            let labels = Metadata::new("h".repeat(4000), number.to_string(), "");
            turn.batch.begin_run(StreamId(1), Arc::new(labels));
            turn.batch.push(number, turn.now.wall, b"0");
        }
        Ok(Flow::More)
    });
    let builder = Pipeline::builder(dir.path()).source(source).sink(down()).memory_limit_bytes(1 << 20);
    Run::new(builder, Mode::Follow, &MemoryState::new().unwrap()).until(5000 * MS);
    assert!((200..=300).contains(&made.load(Ordering::SeqCst)), "{made:?} events");
}
