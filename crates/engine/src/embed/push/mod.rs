//! A source that the embedder sends events to.

#[cfg(feature = "tracing")]
mod layer;
pub(super) mod loops;
mod new_event;
mod pusher;
#[cfg(feature = "async")]
mod pusher_async;
mod queue;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::source::{Allowance, Flow, Start, Turn};
use fishweir_event::threads::Owner;
use fishweir_event::{Batch, Event, Fault, Flags, Metadata, Notice, Pacer, Source, StreamId, Timestamp};
use parking_lot::{Condvar, Mutex};

#[cfg(feature = "tracing")]
pub use layer::PushLayer;
pub use new_event::{FieldError, NewEvent};
pub use pusher::{PushError, Pusher};
use queue::PushQueue;

/// The most that one call may send.
const CALL_LIMIT_BYTES: usize = 32 << 20;

#[derive(Default)]
struct Shared {
    queue: Mutex<PushQueue>,
    has_room: Condvar,
    #[cfg(feature = "async")]
    has_room_for_tasks: crate::signal::Signal,
}

impl Shared {
    fn close(&self) {
        let mut queue = self.queue.lock();
        queue.closed = true;
        queue.wake();
        drop(queue);
        self.wake_senders();
    }

    /// The queue must not be locked, because waking a task runs its executor's code, which may log.
    fn wake_senders(&self) {
        self.has_room.notify_all();
        #[cfg(feature = "async")]
        self.has_room_for_tasks.raise();
    }
}

/// The source that a [`Pusher`] sends to. It ends when every pusher has been dropped.
///
/// It cannot read its events again, so they go through the store on their way to a sink.
pub struct Push {
    name: String,
    shared: Arc<Shared>,
    pacer: Pacer,
    /// How many of the queue's notices and dropped events the pipeline has been told of.
    reported_notices: usize,
    reported_drops: u64,
}

impl Push {
    /// A source, named after `metadata.source`, and its first pusher. Events sent as text get `metadata`.
    pub fn new(metadata: Metadata) -> (Self, Pusher) {
        let (name, shared) = (metadata.source.clone(), Arc::<Shared>::default());
        *shared.queue.lock() = PushQueue::new(new_stream(Timestamp::now()), metadata);
        let pusher = Pusher::new(shared.clone());
        (Self { name, shared, pacer: Pacer::default(), reported_notices: 0, reported_drops: 0 }, pusher)
    }

    /// Names it in the ledger and for limits. Each source of a pipeline needs a name of its own. The labels of its
    /// events stay as they are.
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }
}

impl fmt::Debug for Push {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Push").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Positions start at 0 in each source, so each needs a stream of its own for ids to differ. The time alone would not
/// do: a clock may be coarse, or start from the same moment at each boot.
fn new_stream(now: Timestamp) -> StreamId {
    StreamId(RandomState::new().hash_one(now.as_nanos()))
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
        let mut queue = self.shared.queue.lock();
        (queue.owner, queue.waker) = (Owner::current(), Some(start.waker));
        drop(queue);
        // A thread that already waits may turn out to be one of this pipeline's.
        self.shared.wake_senders();
        Ok(())
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        let Turn { batch, changes, allowance, stopping, now, .. } = turn;
        let mut guard = self.shared.queue.lock();
        let queue = &mut *guard;
        queue.closed |= stopping;
        changes.dropped = queue.dropped - std::mem::replace(&mut self.reported_drops, queue.dropped);
        let new = &queue.notices[std::mem::replace(&mut self.reported_notices, queue.notices.len())..];
        changes.notices.extend(new.iter().map(|&(kind, message)| Notice::new(kind, &self.name, message)));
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
        self.shared.wake_senders();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_that_are_made_at_the_same_time_have_different_streams() {
        let now = Timestamp::now();
        assert_ne!(new_stream(now), new_stream(now));
    }
}
