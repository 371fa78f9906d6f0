//! What a job's threads and the pipeline share: parcels on their way in, and the cursors as they will leave them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use fishweir_event::source::{Rewind, Start, StopSignal};
use fishweir_event::{Batch, Changes, Fault, Timestamp};
use fishweir_store::DeadLetters;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::streams::Streams;
use crate::http::stopped;

/// A worker waits while the parcels that the pipeline has not taken hold this much.
const READY_LIMIT_BYTES: usize = 4 << 20;
/// The least that a parcel counts for, which bounds their number.
const PARCEL_BYTES: usize = 16 << 10;
const SPARE_LIMIT: usize = 4;
/// A batch that one huge page has grown is not kept.
const SPARE_BYTES: usize = 2 << 20;

/// Events and the changes that commit with them.
#[derive(Default)]
pub(super) struct Parcel {
    pub(super) batch: Batch,
    pub(super) changes: Changes,
}

impl Parcel {
    fn size_bytes(&self) -> usize {
        self.batch.buffer().len().max(PARCEL_BYTES)
    }
}

#[derive(Default)]
pub(super) struct Papers {
    ready: VecDeque<Parcel>,
    ready_bytes: usize,
    spare: Vec<Batch>,
    pub(super) cursors: BTreeMap<String, Vec<u8>>,
    pub(super) checkpoints: Streams,
    /// How the run ended.
    end: Option<Result<(), Fault>>,
}

pub(super) struct Desk {
    papers: Mutex<Papers>,
    has_room: Condvar,
    waker: Waker,
    pub(super) stop: StopSignal,
    pub(super) dead_letters: Option<Arc<Mutex<DeadLetters>>>,
}

impl Desk {
    pub(super) fn new(start: Start, dead_letters: Option<DeadLetters>) -> Self {
        let mut papers = Papers { cursors: start.cursors.into_iter().collect(), ..Papers::default() };
        start.checkpoints.into_iter().for_each(|checkpoint| papers.checkpoints.insert(&checkpoint));
        Self {
            papers: papers.into(),
            has_room: Condvar::new(),
            waker: start.waker,
            stop: StopSignal::default(),
            dead_letters: dead_letters.map(|letters| Arc::new(Mutex::new(letters))),
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Papers> {
        self.papers.lock()
    }

    /// Waits for room, queues `parcel`, and gives an empty batch for the next.
    pub(super) fn offer(&self, parcel: Parcel) -> Result<Batch, Fault> {
        let mut papers = self.lock();
        self.has_room
            .wait_while(&mut papers, |it| it.ready_bytes >= READY_LIMIT_BYTES && !self.stop.is_raised());
        if self.stop.is_raised() {
            return Err(stopped());
        }
        parcel.changes.checkpoints.iter().for_each(|checkpoint| papers.checkpoints.insert(checkpoint));
        parcel.changes.forgotten.iter().for_each(|stream| papers.checkpoints.remove(*stream));
        for (key, value) in &parcel.changes.cursors {
            match value {
                Some(value) => papers.cursors.insert(key.clone(), value.clone()),
                None => papers.cursors.remove(key),
            };
        }
        papers.ready_bytes += parcel.size_bytes();
        papers.ready.push_back(parcel);
        let spare = papers.spare.pop().unwrap_or_default();
        drop(papers);
        self.waker.wake_by_ref();
        Ok(spare)
    }

    /// Swaps the next parcel for an empty batch and changes, and says whether there was one.
    pub(super) fn take(&self, batch: &mut Batch, changes: &mut Changes) -> bool {
        let mut papers = self.lock();
        let Some(mut parcel) = papers.ready.pop_front() else { return false };
        papers.ready_bytes -= parcel.size_bytes();
        parcel.batch.set_received(batch.received());
        *changes = parcel.changes;
        let spare = std::mem::replace(batch, parcel.batch);
        if papers.spare.len() < SPARE_LIMIT && spare.memory_bytes() <= SPARE_BYTES {
            papers.spare.push(spare);
        }
        self.has_room.notify_all();
        true
    }

    pub(super) fn has_parcels(&self) -> bool {
        !self.lock().ready.is_empty()
    }

    /// How a run ends after the desk is closed says nothing, since its last parcels may have been refused.
    pub(super) fn end_run(&self, end: Result<(), Fault>) {
        let mut papers = self.lock();
        papers.end = Some(end).filter(|_| !self.stop.is_raised());
        drop(papers);
        self.waker.wake_by_ref();
    }

    /// How the run ended, once it has and all its parcels are taken.
    pub(super) fn take_end(&self) -> Option<Result<(), Fault>> {
        let papers = &mut *self.lock();
        papers.end.take_if(|_| papers.ready.is_empty())
    }

    /// Closes it, and gives a desk with its papers as `rewind` leaves them. Waiting events are still delivered.
    pub(super) fn rewound(&self, rewind: &Rewind) -> Self {
        self.close();
        let mut papers = Papers { end: None, ..std::mem::take(&mut *self.lock()) };
        let waiting = papers.ready.iter_mut().map(|parcel| &mut parcel.changes);
        match rewind {
            Rewind::Everything => {
                waiting.for_each(|changes| {
                    (changes.checkpoints, changes.cursors, changes.node) = Default::default()
                });
                (papers.checkpoints, papers.cursors) = Default::default();
            }
            Rewind::Stream { stream, .. } => {
                waiting.for_each(|changes| changes.checkpoints.retain(|it| it.stream != *stream));
                if let Some(mut checkpoint) = papers.checkpoints.get(*stream) {
                    checkpoint.row.clear(Timestamp::now().as_nanos());
                    papers.checkpoints.insert(&checkpoint);
                }
            }
        }
        let (has_room, stop) = Default::default();
        Self {
            papers: papers.into(),
            has_room,
            waker: self.waker.clone(),
            stop,
            dead_letters: self.dead_letters.clone(),
        }
    }

    /// Takes no more parcels, and ends every wait.
    pub(super) fn close(&self) {
        let _papers = self.lock();
        self.stop.raise();
        self.has_room.notify_all();
    }
}
