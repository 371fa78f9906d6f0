//! The state database and its next transaction, which all workers share.

use std::sync::Arc;

use fishweir_event::{Notice, Timestamp};
use fishweir_store::{CommitGroup, StateError, StateWriter};
use parking_lot::Mutex;

use crate::feed_monitor::SharedMonitor;

/// A commit that reports failure may still have been stored, so no later commit may leave its changes out.
/// Every worker therefore adds to one `transaction`, which is kept until a commit succeeds.
pub(crate) struct Database {
    pub(crate) state: StateWriter,
    pub(crate) transaction: CommitGroup,
    /// The number of the transaction that is being filled.
    pub(crate) generation: u64,
    /// The feed monitor's changed records are saved with each commit.
    pub(crate) feeds: Option<Arc<SharedMonitor>>,
}

impl Database {
    pub(crate) fn new(state: StateWriter) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { state, transaction: CommitGroup::new(), generation: 0, feeds: None }))
    }

    /// Commits `notices` and whatever else is in the transaction.
    pub(crate) fn commit_with(
        &mut self,
        notices: impl IntoIterator<Item = Notice>,
        now: Timestamp,
    ) -> Result<(), StateError> {
        notices.into_iter().for_each(|notice| self.transaction.notice(notice));
        self.commit(self.generation, now)
    }

    /// Commits what was added during `generation`, unless another worker already has.
    pub(crate) fn commit(&mut self, generation: u64, now: Timestamp) -> Result<(), StateError> {
        if generation == self.generation {
            match &self.feeds {
                Some(feeds) => feeds.commit(&mut self.state, &mut self.transaction, now)?,
                None => self.state.commit(&self.transaction, now)?,
            }
            self.transaction = CommitGroup::new();
            self.generation += 1;
        }
        Ok(())
    }
}
