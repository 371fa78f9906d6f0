//! What the consumer's thread and the pipeline share: parcels on their way in, and offsets on their way back.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use fishweir_event::{Batch, Changes, Fault, Receipt, Verdict};
use parking_lot::{Condvar, Mutex, MutexGuard};

/// The parcels that wait for the pipeline.
const READY_LIMIT: usize = 4;
/// The text whose offsets cannot be committed yet. A rebalance or a crash repeats no more than about this.
const UNSAFE_LIMIT_BYTES: usize = 64 << 20;
/// The least that a parcel counts for, which bounds their number.
const PARCEL_BYTES: usize = 1024;

/// Some events, and for each of their partitions the offset that follows them.
#[derive(Default)]
pub(super) struct Parcel {
    pub(super) batch: Batch,
    pub(super) changes: Changes,
    pub(super) offsets: Vec<(i32, i64)>,
}

#[derive(Default)]
pub(super) struct Desk {
    pub(super) ready: VecDeque<Parcel>,
    pub(super) spare: Vec<Batch>,
    /// In the parcels that have had no verdict.
    unsafe_bytes: usize,
    /// The offsets that may be committed, and have not been.
    pub(super) safe: BTreeMap<i32, i64>,
    /// Counts revocations. A verdict from before one may be about a partition that is now another's.
    pub(super) epoch: u64,
    /// A parcel has failed, so no later offset may be committed.
    pub(super) is_broken: bool,
    /// Why nothing is being read, for now.
    pub(super) trouble: Option<String>,
    pub(super) is_stopping: bool,
    /// How the consumer's thread ended.
    pub(super) end: Option<Result<(), Fault>>,
}

impl Desk {
    pub(super) fn has_room(&self) -> bool {
        self.ready.len() < READY_LIMIT && self.unsafe_bytes < UNSAFE_LIMIT_BYTES
    }

    pub(super) fn is_settled(&self) -> bool {
        self.unsafe_bytes == 0
    }

    pub(super) fn keep_spare(&mut self, batch: Batch) {
        if self.spare.len() < READY_LIMIT {
            self.spare.push(batch);
        }
    }
}

pub(super) struct Handover {
    desk: Mutex<Desk>,
    changed: Condvar,
    waker: Waker,
}

impl Handover {
    pub(super) fn new(waker: Waker) -> Self {
        Self { desk: Mutex::default(), changed: Condvar::new(), waker }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Desk> {
        self.desk.lock()
    }

    /// Makes a change that the other side may be waiting for.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Desk) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }

    /// Makes a change that the pipeline should look at.
    pub(super) fn announce(&self, change: impl FnOnce(&mut Desk)) {
        self.change(change);
        self.waker.wake_by_ref();
    }

    /// Says whether `holds` came true within `timeout`.
    pub(super) fn wait_until(&self, timeout: Duration, holds: impl Fn(&Desk) -> bool) -> bool {
        let mut desk = self.lock();
        self.changed.wait_while_for(&mut desk, |desk| !holds(desk), timeout);
        holds(&desk)
    }

    /// Offers `parcel` to the pipeline, with a receipt that makes its offsets safe.
    pub(super) fn offer(self: &Arc<Self>, mut parcel: Parcel) {
        let (bytes, epoch) = (parcel.batch.buffer().len().max(PARCEL_BYTES), self.lock().epoch);
        // The desk holds the receipt until the pipeline takes it.
        let (offsets, handover) = (std::mem::take(&mut parcel.offsets), Arc::downgrade(self));
        parcel.changes.receipts.push(Receipt::new(move |verdict| {
            let Some(handover) = handover.upgrade() else { return };
            handover.change(|desk| {
                desk.unsafe_bytes -= bytes;
                desk.is_broken |= verdict == Verdict::Failed;
                if !desk.is_broken && desk.epoch == epoch {
                    desk.safe.extend(offsets);
                }
            });
        }));
        self.announce(|desk| {
            desk.unsafe_bytes += bytes;
            desk.ready.push_back(parcel);
        });
    }
}
