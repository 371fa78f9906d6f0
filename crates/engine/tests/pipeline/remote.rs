//! What destinations and sources on other machines ask of the pipeline.

use std::sync::Arc;
use std::time::Duration;

use fishweir_engine::{Builder, Pipeline};
use fishweir_event::disk::LocalDisk;
use fishweir_event::sink::{Flushed, Route};
use fishweir_event::source::{Flow, Turn};
use fishweir_event::{Batch, Fault, FaultKind, Notice, Receipt, Sink, Verdict};
use fishweir_test_support::eventually;
use parking_lot::Mutex;
use tempfile::{TempDir, tempdir};

use crate::fakes::{Call, FakeSink, Scripted, down, numbers, numbers_in, upto};

/// Stores each group unless it already has an identical one. Its reply may then be lost.
#[derive(Clone, Default)]
struct Server {
    groups: Arc<Mutex<Vec<Vec<u64>>>>,
    open: Vec<u64>,
    end: u64,
    /// The kind of fault that replaces every seventh reply.
    lost_replies: Option<FaultKind>,
    requests: u64,
    /// A group that has one of these is refused whole.
    bad: &'static [u64],
}

impl Sink for Server {
    fn route(&self) -> Route {
        Route::FixedGroups { linger: Duration::from_millis(2) }
    }

    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        self.end = mark.map_or(0, |mark| u64::from_le_bytes(mark.try_into().unwrap()));
        self.open.clear();
        Ok(Vec::new())
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        self.open.extend(numbers_in(batch));
        Ok(())
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        let (group, groups) = (std::mem::take(&mut self.open), self.groups.clone());
        if group.iter().any(|number| self.bad.contains(number)) {
            return Err(Fault::new(FaultKind::Rejected, "a bad number"));
        }
        self.end += group.len() as u64;
        self.requests += u64::from(!group.is_empty());
        let fault = self.lost_replies.filter(|_| !group.is_empty() && self.requests.is_multiple_of(7));
        let sync = move || {
            if !groups.lock().contains(&group) {
                groups.lock().push(group);
            }
            fault.map_or(Ok(()), |kind| Err(Fault::new(kind, "the reply was lost")))
        };
        Ok(Flushed { mark: self.end.to_le_bytes().to_vec(), sync: Some(Box::new(sync)) })
    }
}

/// With segments so small that no two batches share a frame.
fn frame_by_frame(dir: &TempDir) -> Builder {
    Pipeline::builder(dir.path()).segments_on(Arc::new(LocalDisk), 300)
}

#[test]
fn a_group_that_is_sent_again_after_a_fault_is_the_same_group() {
    let dir = tempdir().unwrap();
    let server = Server { lost_replies: Some(FaultKind::Temporary), ..Server::default() };
    let builder = frame_by_frame(&dir).source(numbers(3000)).memory_limit_bytes(256 << 10);
    builder.sink(server.clone()).give_up_after(Duration::from_mins(1)).run_to_end().unwrap();
    assert_eq!(server.groups.lock().concat(), upto(3000));
}

#[test]
fn faults_while_a_rejected_group_is_split_repeat_nothing() {
    for kind in [FaultKind::Temporary, FaultKind::Fatal] {
        let dir = tempdir().unwrap();
        let server = Server { lost_replies: Some(kind), bad: &[13, 47, 48, 92], ..Server::default() };
        let run = |server| frame_by_frame(&dir).source(numbers(200)).sink(server).run_to_end();
        assert!((0..100).any(|_| run(server.clone()).is_ok()));
        let good: Vec<_> = (0..200).filter(|number| !server.bad.contains(number)).collect();
        assert_eq!(server.groups.lock().concat(), good);
    }
}

#[test]
fn a_group_is_the_same_in_the_next_run_even_with_less_memory() {
    let (dir, server) = (tempdir().unwrap(), Server::default());
    let run = |server: Server, end, limit_bytes| {
        let builder = frame_by_frame(&dir).source(numbers(end)).memory_limit_bytes(limit_bytes);
        builder.sink(server).run_to_end()
    };
    let dying = Server { lost_replies: Some(FaultKind::Fatal), requests: 6, ..server.clone() };
    // The second run finds a backlog, and would make a larger group of it if it were free to.
    for end in [2000, 2100] {
        run(dying.clone(), end, 64 << 20).unwrap_err();
    }
    run(server.clone(), 2200, 1).unwrap();
    assert_eq!(server.groups.lock().concat(), upto(2200));
}

/// Keeps its group until the input ends, and calls its function before each write.
struct Buffered<F>(Server, F);

impl<F: FnMut() + Send + 'static> Sink for Buffered<F> {
    fn route(&self) -> Route {
        Route::BufferedGroups { linger: Duration::from_hours(1) }
    }

    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        self.0.open(mark)
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        self.1();
        self.0.write(batch)
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        self.0.flush()
    }
}

#[test]
fn a_stop_does_not_cut_short_a_group_that_is_being_made_again() {
    let (dir, server) = (tempdir().unwrap(), Server::default());
    let builder = || frame_by_frame(&dir).source(numbers(200));
    let dying = Server { lost_replies: Some(FaultKind::Fatal), requests: 6, ..server.clone() };
    builder().named_sink("bucket", Buffered(dying, || ())).run_to_end().unwrap_err();

    // The first write lasts past the moment when reading and writing end.
    let (sender, receiver) = crossbeam_channel::unbounded();
    let slow = Buffered(server.clone(), move || {
        let _ = sender.send(());
        std::thread::sleep(Duration::from_millis(1500));
    });
    let pipeline =
        builder().named_sink("bucket", slow).shutdown_timeout(Duration::from_secs(2)).spawn().unwrap();
    receiver.recv().unwrap();
    drop(pipeline.shutdown());

    eventually(|| builder().named_sink("bucket", Buffered(server.clone(), || ())).run_to_end().is_ok());
    assert_eq!(server.groups.lock().concat(), upto(200));
}

#[test]
fn a_receipt_that_awaits_delivery_is_told_only_once_every_destination_has_the_batch() {
    for (outcome, verdict) in [(None, Verdict::Committed), (Some(FaultKind::Fatal), Verdict::Failed)] {
        let (dir, (sender, receiver)) = (tempdir().unwrap(), crossbeam_channel::unbounded());
        let mut sender = Some(sender);
        let source = Scripted(move |turn: Turn<'_>| {
            if let Some(sender) = sender.take() {
                turn.batch.push(0, turn.now.wall, b"0");
                turn.changes.receipts.push(Receipt::new(move |verdict| sender.send(verdict).unwrap()));
                turn.changes.awaits_delivery = true;
            }
            Ok(Flow::Idle(Duration::MAX))
        });
        let (quick, slow) = (FakeSink::default(), down());
        let builder = Pipeline::builder(dir.path()).source(source).named_sink("quick", quick.clone());
        let pipeline = builder.named_sink("slow", slow.clone()).spawn().unwrap();
        eventually(|| quick.numbers() == [0] && slow.count(Call::Write) > 2);
        assert!(receiver.is_empty());
        slow.failing(move |_| outcome);
        assert_eq!(receiver.recv().unwrap(), verdict);
        drop(pipeline);
    }
}

/// Its first sync lasts until the next group has been flushed.
#[derive(Default)]
struct Distant {
    is_down: bool,
    has_events: bool,
    flushes: Arc<Mutex<u32>>,
}

impl Sink for Distant {
    fn route(&self) -> Route {
        Route::Queued
    }

    fn write(&mut self, _: &Batch) -> Result<(), Fault> {
        self.has_events = true;
        if self.is_down { Err(Fault::new(FaultKind::Temporary, "down")) } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        if !std::mem::take(&mut self.has_events) {
            return Ok(Flushed::default());
        }
        let flushes = self.flushes.clone();
        *flushes.lock() += 1;
        let sync = move || {
            eventually(|| *flushes.lock() > 1);
            Ok(())
        };
        Ok(Flushed { mark: Vec::new(), sync: Some(Box::new(sync)) })
    }
}

#[test]
fn a_group_that_cannot_grow_is_flushed_while_the_one_before_awaits_its_reply() {
    let dir = tempdir().unwrap();
    let run = |is_down| {
        let mut source = numbers(100_000);
        source.per_batch = 2000;
        let builder = Pipeline::builder(dir.path()).memory_limit_bytes(4 << 20).give_up_after(Duration::ZERO);
        builder.source(source).sink(Distant { is_down, ..Distant::default() }).run_to_end()
    };
    assert_eq!(run(true).unwrap_err().report().unwrap().queued, 100_000);
    assert_eq!(run(false).unwrap().queued, 0);
}
