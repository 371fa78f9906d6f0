//! Limits the memory that one receiver's connections hold in incomplete messages and request bodies.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Semaphore, SemaphorePermit};

const SHARED_BYTES: usize = 24 << 20;
/// Each connection may hold this much outside the pool, so that small messages never wait for large ones.
const OWN_BYTES: usize = 16 << 10;
const FULL_READ_MARGIN_BYTES: usize = 2 << 20;

pub(crate) struct MemoryPool {
    shared: Semaphore,
    /// Lets one connection at a time exceed the pool. Otherwise several, each with part of a large message,
    /// could deadlock waiting for one another's memory.
    overflow: Semaphore,
    waiting: AtomicUsize,
}

/// One connection's share of a [`MemoryPool`].
pub(crate) struct Reservation<'a> {
    memory: &'a MemoryPool,
    shared: Option<SemaphorePermit<'a>>,
    overflow: Option<SemaphorePermit<'a>>,
}

struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl MemoryPool {
    pub(crate) fn new() -> Self {
        Self {
            shared: Semaphore::new(SHARED_BYTES),
            overflow: Semaphore::new(1),
            waiting: AtomicUsize::new(0),
        }
    }

    pub(crate) fn reservation(&self) -> Reservation<'_> {
        Reservation { memory: self, shared: None, overflow: None }
    }
}

impl<'a> Reservation<'a> {
    /// Resizes the reservation to `bytes`, unless that would need a wait. Returns whether it covers `bytes`.
    pub(crate) fn try_resize(&mut self, bytes: usize) -> bool {
        let (needed, held) = (bytes.saturating_sub(OWN_BYTES), self.shared_bytes());
        if needed <= held {
            drop(self.shared.as_mut().and_then(|permit| permit.split(held - needed)));
        } else if let Ok(more) = self.memory.shared.try_acquire_many(self.shortfall(bytes)) {
            self.add(more);
        } else {
            return self.overflow.is_some();
        }
        self.overflow = None;
        true
    }

    /// Resizes the reservation to `bytes`, waiting for memory if necessary.
    pub(crate) async fn resize(&mut self, bytes: usize) {
        if self.try_resize(bytes) {
            return;
        }
        let memory = self.memory;
        memory.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&memory.waiting);
        tokio::select! {
            Ok(more) = memory.shared.acquire_many(self.shortfall(bytes)) => self.add(more),
            Ok(overflow) = memory.overflow.acquire() => self.overflow = Some(overflow),
        }
    }

    /// Whether this reservation holds pool memory while another connection waits for some.
    pub(crate) fn is_blocking_others(&self) -> bool {
        (self.shared_bytes() > 0 || self.overflow.is_some())
            && self.memory.waiting.load(Ordering::Relaxed) > 0
    }

    /// Whether there is surely enough memory for a full-sized read.
    pub(crate) fn has_room_for_full_read(&self) -> bool {
        self.overflow.is_some() || self.memory.shared.available_permits() >= FULL_READ_MARGIN_BYTES
    }

    fn shared_bytes(&self) -> usize {
        self.shared.as_ref().map_or(0, SemaphorePermit::num_permits)
    }

    fn shortfall(&self, bytes: usize) -> u32 {
        bytes.saturating_sub(OWN_BYTES + self.shared_bytes()).min(SHARED_BYTES + 1) as u32
    }

    fn add(&mut self, more: SemaphorePermit<'a>) {
        match &mut self.shared {
            Some(permit) => permit.merge(more),
            None => self.shared = Some(more),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn when_the_pool_is_used_up_small_messages_go_on_and_one_large_one_finishes() {
        let memory = MemoryPool::new();
        let [mut first, mut second, mut small] = [(); 3].map(|()| memory.reservation());
        assert!(first.try_resize(SHARED_BYTES) && !second.try_resize(1 << 20) && small.try_resize(OWN_BYTES));
        second.resize(4 * SHARED_BYTES).await;
        assert!(!first.try_resize(2 * SHARED_BYTES));
        drop(second);
        first.resize(2 * SHARED_BYTES).await;
        assert!(first.try_resize(0));
        assert_eq!(
            (memory.shared.available_permits(), memory.overflow.available_permits()),
            (SHARED_BYTES, 1)
        );
    }
}
