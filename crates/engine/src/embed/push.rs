//! A source that the embedder sends events to.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use fishweir_event::source::{Allowance, Flow, Start, Turn};
use fishweir_event::{
    Batch, Event, Fault, Flags, Metadata, Pacer, Receipt, Source, StreamId, Timestamp, Verdict,
};
use parking_lot::{Condvar, Mutex, MutexGuard};

/// The queue is full once it holds this many batches of [`Allowance::FULL`], or their bytes.
const QUEUE_BATCHES: usize = 4;
/// The most that one call may send.
const CALL_LIMIT_BYTES: usize = 32 << 20;

/// Why a [`Pusher`] did not take something, or could not get it committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PushError {
    /// The pipeline is behind. Nothing was taken: send it again later.
    #[error("the pipeline is full")]
    Full,
    /// The pipeline has stopped.
    #[error("the pipeline has stopped")]
    Closed,
    /// One call held more than 32 MiB. Nothing was taken.
    #[error("more than 32 MiB was pushed at once")]
    TooLarge,
}

#[derive(Default)]
struct QueuedBatch {
    batch: Batch,
    receipts: Vec<Receipt>,
}

#[derive(Default)]
struct PushQueue {
    batches: VecDeque<QueuedBatch>,
    /// An empty batch that the pipeline gave in exchange for a full one, kept for reuse.
    spare: Batch,
    next_position: u64,
    waker: Option<Waker>,
    /// The source will be polled after a pause anyway, so only a receipt or a full batch has to wake it.
    is_pausing: bool,
    /// No more is taken: the pipeline has stopped, or every pusher is gone.
    closed: bool,
}

impl PushQueue {
    fn is_full(&self) -> bool {
        let bytes: usize = self.batches.iter().map(|queued| queued.batch.buffer().len()).sum();
        self.batches.len() > QUEUE_BATCHES || bytes >= QUEUE_BATCHES * Allowance::FULL.bytes
    }

    fn wake(&mut self) {
        self.is_pausing = false;
        self.waker.iter().for_each(Waker::wake_by_ref);
    }

    /// The batch that the next event goes into.
    fn tail(&mut self) -> &mut QueuedBatch {
        let has_room = |queued: &QueuedBatch| {
            queued.batch.len().max(queued.receipts.len()) < Allowance::FULL.events
                && queued.batch.buffer().len() < Allowance::FULL.bytes
        };
        if !self.batches.back().is_some_and(has_room) {
            let must_wake = if self.is_pausing { !self.batches.is_empty() } else { self.batches.is_empty() };
            if must_wake {
                self.wake();
            }
            let batch = std::mem::take(&mut self.spare);
            self.batches.push_back(QueuedBatch { batch, receipts: Vec::new() });
        }
        let last = self.batches.len() - 1;
        &mut self.batches[last]
    }
}

#[derive(Default)]
struct Shared {
    queue: Mutex<PushQueue>,
    has_room: Condvar,
}

impl Shared {
    fn close(&self) {
        let mut queue = self.queue.lock();
        queue.closed = true;
        queue.wake();
        self.has_room.notify_all();
    }
}

/// The source that a [`Pusher`] sends to. It ends when every pusher has been dropped.
///
/// It cannot read its events again, so they go through the store on their way to a sink.
pub struct Push {
    name: String,
    shared: Arc<Shared>,
    pacer: Pacer,
}

/// Sends events into a pipeline. Clones share one queue of about 2 MiB.
///
/// An event that was taken is only in memory until [`flush`](Self::flush) returns, or its receipt says
/// [`Verdict::Committed`].
#[derive(Clone)]
pub struct Pusher(Arc<Sender>);

struct Sender {
    shared: Arc<Shared>,
    stream: StreamId,
    metadata: Arc<Metadata>,
}

impl Push {
    /// A source, named after `metadata.source`, and its first pusher. Events sent as text get `metadata`.
    pub fn new(metadata: Metadata) -> (Self, Pusher) {
        let (name, shared) = (metadata.source.clone(), Arc::<Shared>::default());
        // Positions start again in each run, so each run needs a stream of its own for ids to differ.
        let stream = StreamId::from_name(&name)
            .derive(metadata.host.as_bytes())
            .derive(&Timestamp::now().as_nanos().to_le_bytes());
        let sender = Sender { shared: shared.clone(), stream, metadata: Arc::new(metadata) };
        (Self { name, shared, pacer: Pacer::default() }, Pusher(Arc::new(sender)))
    }
}

impl Pusher {
    /// Sends one event, stamped with the time now. It waits while the pipeline is full.
    ///
    /// # Errors
    ///
    /// [`PushError::Closed`] or [`PushError::TooLarge`].
    pub fn send(&self, text: impl AsRef<[u8]>) -> Result<(), PushError> {
        self.put_text(text.as_ref(), true)
    }

    /// Like [`send`](Self::send), but never waits.
    ///
    /// # Errors
    ///
    /// As for `send`, and [`PushError::Full`].
    pub fn try_send(&self, text: impl AsRef<[u8]>) -> Result<(), PushError> {
        self.put_text(text.as_ref(), false)
    }

    /// Sends a copy of every event of `batch`, with its own id, time, metadata and fields. It waits while
    /// the pipeline is full. `receipt` is told once all of them are committed.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send). No event was taken, and `receipt` says [`Verdict::Failed`].
    pub fn send_batch(&self, batch: &Batch, receipt: Option<Receipt>) -> Result<(), PushError> {
        self.put_batch(batch, receipt, true)
    }

    /// Like [`send_batch`](Self::send_batch), but never waits.
    ///
    /// # Errors
    ///
    /// As for `send_batch`, and [`PushError::Full`].
    pub fn try_send_batch(&self, batch: &Batch, receipt: Option<Receipt>) -> Result<(), PushError> {
        self.put_batch(batch, receipt, false)
    }

    /// Waits until everything that was sent before is synced and committed.
    ///
    /// # Errors
    ///
    /// [`PushError::Closed`] if the pipeline stopped first.
    pub fn flush(&self) -> Result<(), PushError> {
        let (sender, verdict) = crossbeam_channel::bounded(1);
        let receipt = Receipt::new(move |verdict| _ = sender.try_send(verdict));
        self.send_batch(&Batch::new(), Some(receipt))?;
        if verdict.recv() == Ok(Verdict::Committed) { Ok(()) } else { Err(PushError::Closed) }
    }

    fn put_text(&self, text: &[u8], wait: bool) -> Result<(), PushError> {
        let mut queue = self.lock_with_room(text.len(), wait)?;
        let position = queue.next_position;
        queue.next_position += 1;
        let batch = &mut queue.tail().batch;
        batch.begin_run(self.0.stream, self.0.metadata.clone());
        batch.push(position, Timestamp::now(), text);
        Ok(())
    }

    fn put_batch(&self, batch: &Batch, receipt: Option<Receipt>, wait: bool) -> Result<(), PushError> {
        let mut queue = self.lock_with_room(batch.buffer().len(), wait)?;
        for (run, entries) in batch.runs() {
            let mut run_in = None;
            for entry in entries {
                queue.tail();
                let batches = queue.batches.len();
                let to = &mut queue.batches[batches - 1].batch;
                if run_in.replace(batches) != Some(batches) {
                    to.begin_run(run.stream, run.metadata.clone());
                }
                to.push_copy(batch, entry);
            }
        }
        if let Some(receipt) = receipt {
            queue.tail().receipts.push(receipt);
            if queue.is_pausing {
                queue.wake();
            }
        }
        Ok(())
    }

    /// Locks the queue once it has room.
    fn lock_with_room(&self, bytes: usize, wait: bool) -> Result<MutexGuard<'_, PushQueue>, PushError> {
        if bytes > CALL_LIMIT_BYTES {
            return Err(PushError::TooLarge);
        }
        let Shared { queue, has_room } = &*self.0.shared;
        let mut queue = queue.lock();
        has_room.wait_while(&mut queue, |queue| wait && !queue.closed && queue.is_full());
        if queue.closed || queue.is_full() {
            return Err(if queue.closed { PushError::Closed } else { PushError::Full });
        }
        Ok(queue)
    }
}

/// Moves the first events of `from`, as many as `allowance` lets through, to `to`.
fn move_some(from: &mut Batch, to: &mut Batch, allowance: Allowance) {
    to.extend_within(from, 0, allowance);
    let mut count = 0;
    from.retain(|_: Event<'_>| {
        count += 1;
        count > to.len()
    });
}

impl Source for Push {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_replayable(&self) -> bool {
        false
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        self.pacer = Pacer::new(start.gather_delay, Allowance::FULL.bytes / 4);
        self.shared.queue.lock().waker = Some(start.waker);
        Ok(())
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        let Turn { batch, changes, allowance, stopping, now, .. } = turn;
        let mut guard = self.shared.queue.lock();
        let queue = &mut *guard;
        queue.closed |= stopping;
        if let Some(queued) = queue.batches.front_mut().filter(|_| !allowance.is_none()) {
            if allowance == Allowance::FULL {
                std::mem::swap(batch, &mut queued.batch);
                batch.set_received(now.wall);
            } else {
                move_some(&mut queued.batch, batch, allowance);
            }
            if queued.batch.is_empty()
                && let Some(mut queued) = queue.batches.pop_front()
            {
                changes.receipts = queued.receipts;
                queued.batch.clear();
                queue.spare = queued.batch;
            }
        }
        let pause = self.pacer.pause_after(batch.buffer().len(), now.monotonic);
        queue.is_pausing = !pause.is_zero();
        let flow = match (queue.batches.is_empty(), queue.closed) {
            (false, _) => Flow::More,
            (true, true) => Flow::Done,
            (true, false) => Flow::Idle(if queue.is_pausing { pause } else { Duration::MAX }),
        };
        drop(guard);
        self.shared.has_room.notify_all();
        for entry in batch.runs().flat_map(|(_, entries)| entries) {
            changes.read_bytes += entry.span.len() as u64;
            changes.unparsed += u64::from(entry.flags.contains(Flags::UNPARSED));
        }
        Ok(flow)
    }
}

impl Drop for Push {
    fn drop(&mut self) {
        self.shared.close();
        // Dropping a receipt runs its sender's callback, which must not happen under the lock.
        let _failed = std::mem::take(&mut self.shared.queue.lock().batches);
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.shared.close();
    }
}
