//! The bounds of the group in flight, for a sink that asks for [`Route::FixedGroups`].
//!
//! [`Route::FixedGroups`]: fishweir_event::sink::Route::FixedGroups

use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Fault, Now, codec};
use fishweir_store::StateError;
use parking_lot::Mutex;

use crate::Error;
use crate::journal::Journal;

const VERSION: u8 = 1;

/// The mark that a group begins at, and the number of its events.
type Record = (Vec<u8>, u64);

pub(crate) struct Bounds {
    journal: Arc<Mutex<Journal>>,
    /// It is saved as the mark of this name.
    key: String,
    record: Option<Record>,
    /// The least time between two groups that are not full.
    pub(crate) linger: Duration,
    /// When the last group of this run was closed.
    pub(crate) fixed_at: Option<Duration>,
}

impl Bounds {
    pub(crate) fn load(
        journal: &Arc<Mutex<Journal>>,
        destination: &str,
        linger: Duration,
    ) -> Result<Self, Error> {
        let key = format!("fishweir:bounds:{destination}");
        let saved = journal.lock().state.mark(&key).map(|bytes| codec::decode_versioned(VERSION, bytes));
        let record = saved.transpose().map_err(|error| Error::failure(destination, error.to_string()))?;
        Ok(Self { journal: journal.clone(), key, record, linger, fixed_at: None })
    }

    /// The size of the group after `mark`, if that may have been sent already.
    pub(crate) fn after(&self, mark: Option<&[u8]>) -> Option<u64> {
        self.record.as_ref().filter(|(start, _)| Some(&start[..]) == mark).map(|(_, events)| *events)
    }

    /// Commits that the group after `mark` has this many events.
    pub(crate) fn fix(&mut self, mark: Vec<u8>, events: u64, now: Now) -> Result<(), Fault> {
        self.fixed_at = Some(now.monotonic);
        let record = (mark, events);
        if self.record.as_ref() != Some(&record) {
            let mut journal = self.journal.lock();
            journal.group.set_mark(&self.key, codec::encode_versioned(VERSION, &record)?);
            let generation = journal.generation;
            journal.commit(generation, now.wall).map_err(StateError::into_fault)?;
            self.record = Some(record);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_stable() {
        let record: Record = (vec![8, 9], 300);
        assert_eq!(codec::encode_versioned(VERSION, &record).unwrap(), [1, 2, 8, 9, 251, 44, 1]);
    }

    #[test]
    fn bounds_of_a_later_version_are_refused() {
        let mut state = fishweir_store::MemoryState::new().unwrap().open("").unwrap();
        let mut group = fishweir_store::CommitGroup::new();
        group.set_mark("fishweir:bounds:table", vec![2, 0, 0]);
        state.commit(&group, Now::default().wall).unwrap();
        let error = Bounds::load(&Arc::new(Mutex::new(Journal::new(state))), "table", Duration::ZERO).err();
        assert!(error.unwrap().to_string().contains("a later version of fishweir"));
    }
}
