//! The state database, shared by the committers of every lane.

use std::sync::Arc;

use fishweir_event::{Notice, Timestamp};
use fishweir_store::{CommitGroup, StateError, StateWriter};

use crate::feeds::SharedMonitor;

/// A commit that fails may still have been stored, so nothing may be committed without it afterwards.
/// Every lane therefore adds to one group, which stays until a commit succeeds.
pub(crate) struct Journal {
    pub(crate) state: StateWriter,
    pub(crate) group: CommitGroup,
    /// The number of the group that is being filled.
    pub(crate) generation: u64,
    /// What it has changed is saved with each commit.
    pub(crate) feeds: Option<Arc<SharedMonitor>>,
}

impl Journal {
    pub(crate) fn new(state: StateWriter) -> Self {
        Self { state, group: CommitGroup::new(), generation: 0, feeds: None }
    }

    /// Commits `notices`, and whatever else waits.
    pub(crate) fn commit_with(
        &mut self,
        notices: impl IntoIterator<Item = Notice>,
        now: Timestamp,
    ) -> Result<(), StateError> {
        notices.into_iter().for_each(|notice| self.group.notice(notice));
        self.commit(self.generation, now)
    }

    /// Makes sure that what was added during `generation` is committed.
    pub(crate) fn commit(&mut self, generation: u64, now: Timestamp) -> Result<(), StateError> {
        if generation == self.generation {
            match &self.feeds {
                Some(feeds) => feeds.commit(&mut self.state, &self.group, now)?,
                None => self.state.commit(&self.group, now)?,
            }
            self.group = CommitGroup::new();
            self.generation += 1;
        }
        Ok(())
    }
}
