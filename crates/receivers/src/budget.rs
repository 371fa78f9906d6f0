//! The memory that one receiver's senders share for input that is not yet whole.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Semaphore, SemaphorePermit};

const SHARED_BYTES: usize = 24 << 20;
/// Each sender has this much of its own, so that small messages never wait for large ones.
const OWN_BYTES: usize = 16 << 10;
const PLENTY_BYTES: usize = 2 << 20;

pub(crate) struct Budget {
    shared: Semaphore,
    /// Lets one sender at a time go past the budget. Otherwise several, each with part of a large
    /// message, could wait for one another for ever.
    overdraft: Semaphore,
    waiting: AtomicUsize,
}

/// One sender's part of a [`Budget`].
pub(crate) struct Lease<'a> {
    budget: &'a Budget,
    shared: Option<SemaphorePermit<'a>>,
    overdraft: Option<SemaphorePermit<'a>>,
}

struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Budget {
    pub(crate) fn new() -> Self {
        Self {
            shared: Semaphore::new(SHARED_BYTES),
            overdraft: Semaphore::new(1),
            waiting: AtomicUsize::new(0),
        }
    }

    pub(crate) fn lease(&self) -> Lease<'_> {
        Lease { budget: self, shared: None, overdraft: None }
    }
}

impl<'a> Lease<'a> {
    /// Covers `bytes` if it can without waiting, and gives back whatever it has beyond that.
    pub(crate) fn try_cover(&mut self, bytes: usize) -> bool {
        let (needed, held) = (bytes.saturating_sub(OWN_BYTES), self.shared_bytes());
        if needed <= held {
            drop(self.shared.as_mut().and_then(|permit| permit.split(held - needed)));
        } else if let Ok(more) = self.budget.shared.try_acquire_many(self.shortfall(bytes)) {
            self.add(more);
        } else {
            return self.overdraft.is_some();
        }
        self.overdraft = None;
        true
    }

    /// Waits until it covers `bytes`.
    pub(crate) async fn cover(&mut self, bytes: usize) {
        if self.try_cover(bytes) {
            return;
        }
        let budget = self.budget;
        budget.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&budget.waiting);
        tokio::select! {
            Ok(more) = budget.shared.acquire_many(self.shortfall(bytes)) => self.add(more),
            Ok(overdraft) = budget.overdraft.acquire() => self.overdraft = Some(overdraft),
        }
    }

    /// Whether it holds shared memory for which another sender waits.
    pub(crate) fn is_in_the_way(&self) -> bool {
        (self.shared_bytes() > 0 || self.overdraft.is_some())
            && self.budget.waiting.load(Ordering::Relaxed) > 0
    }

    /// Whether it could surely cover a long read.
    pub(crate) fn has_plenty(&self) -> bool {
        self.overdraft.is_some() || self.budget.shared.available_permits() >= PLENTY_BYTES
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
    async fn when_it_is_spent_small_messages_go_on_and_one_large_one_finishes() {
        let budget = Budget::new();
        let [mut first, mut second, mut small] = [(); 3].map(|()| budget.lease());
        assert!(first.try_cover(SHARED_BYTES) && !second.try_cover(1 << 20) && small.try_cover(OWN_BYTES));
        second.cover(4 * SHARED_BYTES).await;
        assert!(!first.try_cover(2 * SHARED_BYTES));
        drop(second);
        first.cover(2 * SHARED_BYTES).await;
        assert!(first.try_cover(0));
        assert_eq!(
            (budget.shared.available_permits(), budget.overdraft.available_permits()),
            (SHARED_BYTES, 1)
        );
    }
}
