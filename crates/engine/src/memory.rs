//! The memory budget of one lane, and its pool of buffers.

use fishweir_event::{Batch, Changes, Checkpoint, Entry, Notice, Receipt};

/// Beyond the limit, how much may be spent on changes from turns for upkeep.
const RESERVE_BYTES: usize = 2 << 20;
/// Smaller buffers are left to the allocator.
const SMALL_BYTES: usize = 64 << 10;
/// Larger buffers held an unusual event, and would crowd out the usual ones.
const LARGE_BYTES: usize = 4 << 20;

/// How full a lane is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Room {
    /// There is room for a batch, whatever its size.
    Events,
    /// There is room only for changes.
    Upkeep,
    /// There is none.
    None,
}

#[derive(Debug)]
pub(crate) struct Memory {
    limit_bytes: usize,
    used_bytes: usize,
    pooled_bytes: usize,
    batches: Vec<Batch>,
    buffers: Vec<Vec<u8>>,
}

impl Memory {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, used_bytes: 0, pooled_bytes: 0, batches: Vec::new(), buffers: Vec::new() }
    }

    pub(crate) fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.used_bytes + self.pooled_bytes
    }

    pub(crate) fn has_pool(&self) -> bool {
        self.pooled_bytes > 0
    }

    pub(crate) fn room(&self) -> Room {
        match self.used_bytes.checked_sub(self.limit_bytes) {
            None => Room::Events,
            // Every source may hold one batch past the limit, which must not use up the reserve.
            Some(over) if over < LARGE_BYTES + RESERVE_BYTES => Room::Upkeep,
            Some(_) => Room::None,
        }
    }

    pub(crate) fn charge(&mut self, bytes: usize) {
        self.used_bytes += bytes;
        while self.held_bytes() > self.limit_bytes && self.has_pool() {
            if self.buffer().capacity() == 0 {
                self.batch();
            }
        }
    }

    pub(crate) fn refund(&mut self, bytes: usize) {
        self.used_bytes = self.used_bytes.saturating_sub(bytes);
    }

    /// An empty batch, which is not charged for.
    pub(crate) fn batch(&mut self) -> Batch {
        let batch = self.batches.pop().unwrap_or_default();
        self.pooled_bytes -= batch.memory_bytes();
        batch
    }

    /// A buffer to encode into, which is not charged for.
    pub(crate) fn buffer(&mut self) -> Vec<u8> {
        let buffer = self.buffers.pop().unwrap_or_default();
        self.pooled_bytes -= buffer.capacity();
        buffer
    }

    pub(crate) fn pool_batch(&mut self, mut batch: Batch) {
        if self.make_room_in_pool(batch.memory_bytes()) {
            batch.clear();
            self.batches.push(batch);
        }
    }

    pub(crate) fn pool_buffer(&mut self, buffer: Vec<u8>) {
        if self.make_room_in_pool(buffer.capacity()) {
            self.buffers.push(buffer);
        }
    }

    pub(crate) fn empty_pool(&mut self) {
        (self.batches, self.buffers, self.pooled_bytes) = (Vec::new(), Vec::new(), 0);
    }

    fn make_room_in_pool(&mut self, bytes: usize) -> bool {
        let fits =
            (SMALL_BYTES..=LARGE_BYTES).contains(&bytes) && self.held_bytes() + bytes <= self.limit_bytes;
        self.pooled_bytes += if fits { bytes } else { 0 };
        fits
    }
}

/// Whether `batch` is too small to be worth a pooled buffer for its encoding.
pub(crate) fn is_small(batch: &Batch) -> bool {
    batch.buffer().len() < SMALL_BYTES
}

/// A copy of `batch` in the memory that it needs, if it holds far more than that.
pub(crate) fn shrunk(batch: &Batch) -> Option<Batch> {
    let needed_bytes = batch.buffer().len() + batch.len() * size_of::<Entry>();
    if batch.memory_bytes() < SMALL_BYTES.max(needed_bytes * 4) {
        return None;
    }
    let mut copy = Batch::new();
    copy.set_received(batch.received());
    copy.append(batch.buffer());
    for (run, entries) in batch.runs() {
        copy.begin_run(run.stream, run.metadata.clone());
        for entry in entries {
            copy.push_entry(*entry);
            for field in batch.fields_of(entry) {
                copy.push_field(*field);
            }
        }
    }
    Some(copy)
}

/// About the memory that `changes` hold outside themselves.
pub(crate) fn changes_bytes(changes: &Changes) -> usize {
    /// What the allocator adds to an allocation, or a guess at one whose size is hidden.
    const OVERHEAD: usize = 64;
    let checkpoints = changes.checkpoints.iter().map(|it| it.state.capacity() + it.row.file.len());
    let cursors = changes.cursors.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len));
    let notices = changes.notices.iter().map(|it| it.subject.len() + it.message.len());
    checkpoints.chain(cursors).chain(notices).map(|bytes| bytes + OVERHEAD).sum::<usize>()
        + changes.checkpoints.capacity() * size_of::<Checkpoint>()
        + changes.cursors.capacity() * size_of::<(String, Vec<u8>)>()
        + changes.notices.capacity() * size_of::<Notice>()
        + changes.receipts.capacity() * (size_of::<Receipt>() + OVERHEAD)
        + size_of_val(&changes.forgotten[..])
}
