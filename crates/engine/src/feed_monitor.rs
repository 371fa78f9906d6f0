//! The feed monitor, as the lanes and the workers in `feeds` share it.

use fishweir_entities::{FeedRecord, Monitor, TenantSettings, Time};
use fishweir_event::{Timestamp, pop_shrinking};
use fishweir_store::{CommitGroup, StateError, StateWriter};
use parking_lot::Mutex;

use crate::batch_summary::BatchSummary;

/// The monitor's name for an input. It includes the source, because two machines may have inputs of one name.
pub(crate) fn input_key(source: &str, input: &str) -> String {
    format!("{source}/{input}")
}

/// To avoid a deadlock, lock the database before this, and never after.
pub(crate) struct SharedMonitor(Mutex<Inner>);

struct Inner {
    /// The monitor needs the time, which only a step brings, so it is built from these at its first use.
    initial: Option<(Vec<TenantSettings>, Vec<FeedRecord>)>,
    monitor: Option<Monitor>,
}

impl SharedMonitor {
    /// `tenants` must have been checked.
    pub(crate) fn new(tenants: Vec<TenantSettings>, saved: Vec<FeedRecord>) -> Self {
        Self(Mutex::new(Inner { initial: Some((tenants, saved)), monitor: None }))
    }

    pub(crate) fn with<T: Default>(&self, now: Timestamp, act: impl FnOnce(&mut Monitor, Time) -> T) -> T {
        let (mut inner, now) = (self.0.lock(), Time::from_nanos(now.as_nanos()));
        if let Some((tenants, saved)) = inner.initial.take() {
            inner.monitor = Monitor::new(tenants, pop_shrinking(saved), now).ok();
        }
        inner.monitor.as_mut().map(|monitor| act(monitor, now)).unwrap_or_default()
    }

    pub(crate) fn observe(&self, batch: &BatchSummary, now: Timestamp) {
        self.with(now, |monitor, now| batch.tell(monitor, now));
    }

    /// Commits `group`, with the records that have changed.
    pub(crate) fn commit(
        &self,
        state: &mut StateWriter,
        group: &CommitGroup,
        now: Timestamp,
    ) -> Result<(), StateError> {
        let committed = self.with(now, |monitor, _| {
            Some(state.commit_with_feeds(group, monitor.unsaved(), now).map(|()| monitor.mark_saved()))
        });
        committed.unwrap_or_else(|| state.commit(group, now))
    }
}
