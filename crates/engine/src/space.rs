//! The room in the store, from its last measurement and what has been admitted since. Pure.

use fishweir_event::Batch;
use fishweir_governor::{Admission, Amount, Disk, QueueLimit, QueueUsage};

/// With less room than this, the queue is full.
const LEAST_ROOM_BYTES: u64 = 2 << 10;
/// A batch is read before its size on disk is known, so it may read only this share of the room.
const READ_SHARE: u64 = 4;
/// And only one event for this much room, since each may bring metadata of its own.
const EVENT_ROOM_BYTES: u64 = 256;

/// More than `batch` usually takes on disk, even if it does not compress.
pub(crate) fn cost(batch: &Batch) -> Amount {
    let (runs, feeds) =
        batch.numbered_runs().fold((0, 0), |(runs, feeds), (number, ..)| (runs + 1, (number + 1).max(feeds)));
    let bytes = batch.buffer().len() + 32 * batch.len() + 64 * runs + 448 * feeds;
    Amount::new(batch.len() as u64, bytes as u64)
}

/// The room that a turn which may read `read` could take.
pub(crate) fn most_cost(read: Amount) -> Amount {
    Amount::new(read.events, read.bytes.saturating_mul(READ_SHARE))
}

/// What was found on disk.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Measurement {
    pub(crate) disk: Disk,
    /// The committed events, and the blocks that they take.
    pub(crate) stored: Amount,
    /// The cost of all that this run had committed before it was made.
    pub(crate) covers: Amount,
    /// Whether a destination of this run has events to fetch, or a segment is about to go.
    pub(crate) is_draining: bool,
}

#[derive(Debug)]
pub(crate) struct Space {
    pub(crate) limit: QueueLimit,
    pub(crate) last: Measurement,
    /// What to do about more events, as of the last measurement.
    pub(crate) verdict: Admission,
}

impl Space {
    pub(crate) fn new(limit: QueueLimit, first: Measurement) -> Self {
        let mut space = Self { limit, last: first, verdict: Admission::Accept };
        space.update(first);
        space
    }

    pub(crate) fn update(&mut self, measurement: Measurement) {
        self.last = measurement;
        let least = Amount::new(1, self.headroom_bytes() + LEAST_ROOM_BYTES);
        self.verdict = self.limit.admit(least, measurement.disk, self.usage(Amount::NONE));
    }

    /// What a turn may read, given the cost of all that this run has admitted or promised.
    pub(crate) fn allowance(&self, spent: Amount) -> Amount {
        let room = self.limit.room(self.last.disk, self.usage(spent.minus(self.last.covers)));
        match room.bytes.saturating_sub(self.headroom_bytes()) {
            ..LEAST_ROOM_BYTES => Amount::NONE,
            bytes => Amount::new(room.events.min(bytes / EVENT_ROOM_BYTES), bytes / READ_SHARE),
        }
    }

    /// The most that the store could hold, short of the room in which it would already count as full.
    pub(crate) fn capacity(&self, Measurement { disk, stored, .. }: Measurement) -> Amount {
        let capacity = self.limit.capacity(disk, QueueUsage { stored, ..QueueUsage::default() });
        capacity.minus(Amount::new(0, self.headroom_bytes() + LEAST_ROOM_BYTES))
    }

    fn usage(&self, in_flight: Amount) -> QueueUsage {
        QueueUsage { stored: self.last.stored, in_flight, is_draining: self.last.is_draining }
    }

    /// Kept free for the one event that a turn may read however long it is, and for part-filled blocks.
    fn headroom_bytes(&self) -> u64 {
        (self.limit.segment_size(self.last.disk).bytes / 4).clamp(8 << 10, 2 << 20)
    }
}
