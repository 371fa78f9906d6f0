//! The state database, shared by the committers of every lane.

use fishweir_event::Timestamp;
use fishweir_store::{Group, State, StateError};

/// A commit that fails may still have been stored, so nothing may be committed without it afterwards.
/// Every lane therefore adds to one group, which stays until a commit succeeds.
pub(crate) struct Journal {
    pub(crate) state: State,
    pub(crate) group: Group,
    /// The number of the group that is being filled.
    pub(crate) generation: u64,
}

impl Journal {
    pub(crate) fn new(state: State) -> Self {
        Self { state, group: Group::new(), generation: 0 }
    }

    /// Makes sure that what was added during `generation` is committed.
    pub(crate) fn commit(&mut self, generation: u64, now: Timestamp) -> Result<(), StateError> {
        if generation == self.generation {
            self.state.commit(&self.group, now)?;
            self.group = Group::new();
            self.generation += 1;
        }
        Ok(())
    }
}
