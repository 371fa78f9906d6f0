//! What a job's threads share with the pipeline: queued batches, and the cursors as those will leave them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use fishweir_event::source::{Rewind, Start, StopSignal};
use fishweir_event::{Batch, Changes, Fault, Timestamp};
use fishweir_store::DeadLetters;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::checkpoints::PackedCheckpoints;
use super::retrying::Retries;
use crate::fault::stopped;

/// A worker waits while the queued batches hold this much.
const READY_LIMIT_BYTES: usize = 4 << 20;
/// A smaller batch counts as this size, which bounds the number of batches.
const MIN_BATCH_BYTES: usize = 16 << 10;
const SPARE_LIMIT: usize = 4;
/// A batch that one huge page has grown past this is not reused.
const SPARE_BYTES: usize = 2 << 20;

/// Events and the changes that commit with them.
#[derive(Default)]
pub(super) struct PendingBatch {
    pub(super) batch: Batch,
    pub(super) changes: Changes,
}

impl PendingBatch {
    fn size_bytes(&self) -> usize {
        self.batch.buffer().len().max(MIN_BATCH_BYTES)
    }
}

#[derive(Default)]
pub(super) struct State {
    ready: VecDeque<PendingBatch>,
    ready_bytes: usize,
    spare: Vec<Batch>,
    pub(super) cursors: BTreeMap<String, Vec<u8>>,
    pub(super) checkpoints: PackedCheckpoints,
    /// How the run ended.
    end: Option<Result<(), Fault>>,
}

pub(super) struct Outbox {
    state: Mutex<State>,
    has_room: Condvar,
    waker: Waker,
    pub(super) stop: StopSignal,
    pub(super) retries: Retries,
    pub(super) dead_letters: Option<Arc<Mutex<DeadLetters>>>,
}

impl Outbox {
    pub(super) fn new(start: Start, dead_letters: Option<DeadLetters>) -> Self {
        let mut state = State { cursors: start.cursors.into_iter().collect(), ..State::default() };
        start.checkpoints.into_iter().for_each(|checkpoint| state.checkpoints.insert(&checkpoint));
        Self::with_state(state, start.waker, dead_letters.map(|letters| Arc::new(Mutex::new(letters))))
    }

    fn with_state(state: State, waker: Waker, dead_letters: Option<Arc<Mutex<DeadLetters>>>) -> Self {
        Self {
            state: state.into(),
            has_room: Condvar::new(),
            waker,
            stop: StopSignal::default(),
            retries: Retries::default(),
            dead_letters,
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Waits for room, queues `pending`, and returns an empty batch to fill next.
    pub(super) fn offer(&self, pending: PendingBatch) -> Result<Batch, Fault> {
        let mut state = self.lock();
        self.has_room
            .wait_while(&mut state, |it| it.ready_bytes >= READY_LIMIT_BYTES && !self.stop.is_raised());
        if self.stop.is_raised() {
            return Err(stopped());
        }
        pending.changes.checkpoints.iter().for_each(|checkpoint| state.checkpoints.insert(checkpoint));
        pending.changes.forgotten.iter().for_each(|stream| state.checkpoints.remove(*stream));
        for (key, value) in &pending.changes.cursors {
            match value {
                Some(value) => state.cursors.insert(key.clone(), value.clone()),
                None => state.cursors.remove(key),
            };
        }
        state.ready_bytes += pending.size_bytes();
        state.ready.push_back(pending);
        let spare = state.spare.pop().unwrap_or_default();
        drop(state);
        self.waker.wake_by_ref();
        Ok(spare)
    }

    /// Moves the next queued batch and its changes into the empty arguments. Returns whether there was one.
    pub(super) fn take(&self, batch: &mut Batch, changes: &mut Changes) -> bool {
        let mut state = self.lock();
        let Some(mut pending) = state.ready.pop_front() else { return false };
        state.ready_bytes -= pending.size_bytes();
        pending.batch.set_received(batch.received());
        *changes = pending.changes;
        let spare = std::mem::replace(batch, pending.batch);
        if state.spare.len() < SPARE_LIMIT && spare.memory_bytes() <= SPARE_BYTES {
            state.spare.push(spare);
        }
        self.has_room.notify_all();
        true
    }

    pub(super) fn has_batches(&self) -> bool {
        !self.lock().ready.is_empty()
    }

    /// A result that comes after the outbox is closed is ignored, because the run's last batches may have been refused.
    pub(super) fn end_run(&self, end: Result<(), Fault>) {
        let mut state = self.lock();
        state.end = Some(end).filter(|_| !self.stop.is_raised());
        drop(state);
        self.waker.wake_by_ref();
    }

    /// The run's result, once it has ended and all its batches have been taken.
    pub(super) fn take_result(&self) -> Option<Result<(), Fault>> {
        let state = &mut *self.lock();
        state.end.take_if(|_| state.ready.is_empty())
    }

    /// Closes this outbox, and returns a new one with `rewind` applied to its state. Queued events are still delivered.
    pub(super) fn rewound(&self, rewind: &Rewind) -> Self {
        self.close();
        let mut state = State { end: None, ..std::mem::take(&mut *self.lock()) };
        let waiting = state.ready.iter_mut().map(|pending| &mut pending.changes);
        match rewind {
            Rewind::Everything => {
                waiting.for_each(|changes| {
                    (changes.checkpoints, changes.cursors, changes.node) = Default::default()
                });
                (state.checkpoints, state.cursors) = Default::default();
            }
            Rewind::Stream { stream, .. } => {
                waiting.for_each(|changes| changes.checkpoints.retain(|it| it.stream != *stream));
                if let Some(mut checkpoint) = state.checkpoints.get(*stream) {
                    checkpoint.row.clear(Timestamp::now().as_nanos());
                    state.checkpoints.insert(&checkpoint);
                }
            }
        }
        Self::with_state(state, self.waker.clone(), self.dead_letters.clone())
    }

    /// Refuses further batches, and wakes every waiting worker.
    pub(super) fn close(&self) {
        let _state = self.lock();
        self.stop.raise();
        self.has_room.notify_all();
    }
}
