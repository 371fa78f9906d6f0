//! The state database. SQLite runs in memory, so the effect of skipping its syncs is modelled here.

use fishweir_event::{Changes, Timestamp};
use fishweir_store::{CommitGroup, MemoryState, StateError};

use crate::disk::SyncSite;
use crate::scenario::STATE;
use crate::volume::NODE;

pub(crate) struct Database {
    pub(crate) current: MemoryState,
    skipped_sync: Option<SyncSite>,
    /// What a power cut goes back to, if commits are not synced.
    written_back: Option<MemoryState>,
}

impl Database {
    pub(crate) fn new(skipped_sync: Option<SyncSite>) -> Result<Self, StateError> {
        Ok(Self { current: MemoryState::new()?, skipped_sync, written_back: None })
    }

    /// Simulates the kernel writing the unsynced database to disk in the background.
    pub(crate) fn write_back(&mut self) -> Result<(), StateError> {
        if self.skipped_sync != Some(SyncSite::DatabaseCommit) {
            return Ok(());
        }
        let (state, mut group) = (self.current.open(STATE)?, CommitGroup::new());
        for source in [&format!("files@{NODE}"), "fishweir:queue"] {
            let (saved, mut changes) = (state.load(source)?, Changes::default());
            changes.checkpoints = saved.checkpoints;
            changes.cursors = saved.cursors.into_iter().map(|(key, value)| (key, Some(value))).collect();
            group.add(source, source, 0, &mut changes);
        }
        state.marks().iter().for_each(|(sink, mark)| group.set_mark(sink, mark.clone()));
        let ledger = state.ledger();
        ledger.inputs.iter().for_each(|((source, input), counts)| group.count_input(source, input, *counts));
        ledger.destinations.iter().for_each(|(name, counts)| group.count_destination(name, *counts));
        self.written_back.insert(MemoryState::new()?).open(STATE)?.commit(&group, Timestamp::default())
    }

    pub(crate) fn lose_power(&mut self) -> Result<(), StateError> {
        if self.skipped_sync == Some(SyncSite::NewDatabase) {
            (self.current, self.skipped_sync) = (MemoryState::new()?, None);
        } else if let Some(earlier) = self.written_back.take() {
            self.current = earlier;
        }
        Ok(())
    }
}
