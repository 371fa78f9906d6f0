//! Commits where a group begins and ends before it is sent, for a sink that asks for [`Route::FixedGroups`].
//! After a fault or a crash, exactly the same group is sent again.
//!
//! [`Route::FixedGroups`]: fishweir_event::sink::Route::FixedGroups

use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Fault, Now, codec};
use fishweir_store::StateError;
use parking_lot::Mutex;

use crate::database::Database;
use crate::error::Error;

const VERSION: u8 = 1;

/// The mark that a group begins at, and the number of its events.
type SavedBounds = (Vec<u8>, u64);

pub(crate) struct GroupBounds {
    database: Arc<Mutex<Database>>,
    /// The bounds are saved as the mark of this name.
    key: String,
    bounds: Option<SavedBounds>,
    /// The least time between two groups that are not full.
    pub(crate) linger: Duration,
    /// When the last group of this run was closed.
    pub(crate) closed_at: Option<Duration>,
}

impl GroupBounds {
    pub(crate) fn load(
        database: &Arc<Mutex<Database>>,
        destination: &str,
        linger: Duration,
    ) -> Result<Self, Error> {
        let key = format!("fishweir:bounds:{destination}");
        let saved = database.lock().state.mark(&key).map(|bytes| codec::decode_versioned(VERSION, bytes));
        let bounds = saved.transpose().map_err(|error| Error::failure(destination, error.to_string()))?;
        Ok(Self { database: database.clone(), key, bounds, linger, closed_at: None })
    }

    /// The size of the group after `mark`, if that may have been sent already.
    pub(crate) fn after(&self, mark: Option<&[u8]>) -> Option<u64> {
        self.bounds.as_ref().filter(|(start, _)| Some(&start[..]) == mark).map(|(_, events)| *events)
    }

    /// Commits that the group after `mark` has this many events.
    pub(crate) fn commit(&mut self, mark: Vec<u8>, events: u64, now: Now) -> Result<(), Fault> {
        self.closed_at = Some(now.monotonic);
        let bounds = (mark, events);
        if self.bounds.as_ref() != Some(&bounds) {
            let mut database = self.database.lock();
            database.transaction.set_mark(&self.key, codec::encode_versioned(VERSION, &bounds)?);
            database.commit_with([], now.wall).map_err(StateError::into_fault)?;
            self.bounds = Some(bounds);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_stable() {
        let bounds: SavedBounds = (vec![8, 9], 300);
        assert_eq!(codec::encode_versioned(VERSION, &bounds).unwrap(), [1, 2, 8, 9, 251, 44, 1]);
    }

    #[test]
    fn bounds_of_a_later_version_are_refused() {
        let mut state = fishweir_store::MemoryState::new().unwrap().open("").unwrap();
        let mut group = fishweir_store::CommitGroup::new();
        group.set_mark("fishweir:bounds:table", vec![2, 0, 0]);
        state.commit(&group, Now::default().wall).unwrap();
        let error = GroupBounds::load(&Database::new(state), "table", Duration::ZERO).err();
        assert!(error.unwrap().to_string().contains("a later version of fishweir"));
    }
}
