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
    /// The earliest time that the monitor has been given since its last save. Each thread brings its own.
    unsaved_since: Time,
}

impl SharedMonitor {
    /// `tenants` must have been checked.
    pub(crate) fn new(tenants: Vec<TenantSettings>, saved: Vec<FeedRecord>) -> Self {
        Self(Mutex::new(Inner { initial: Some((tenants, saved)), monitor: None, unsaved_since: Time::MAX }))
    }

    pub(crate) fn with<T: Default>(&self, now: Timestamp, act: impl FnOnce(&mut Monitor, Time) -> T) -> T {
        let (mut inner, now) = (self.0.lock(), Time::from_nanos(now.as_nanos()));
        if let Some((tenants, saved)) = inner.initial.take() {
            inner.monitor = Monitor::new(tenants, pop_shrinking(saved), now).ok();
        }
        inner.unsaved_since = inner.unsaved_since.min(now);
        inner.monitor.as_mut().map(|monitor| act(monitor, now)).unwrap_or_default()
    }

    pub(crate) fn observe(&self, batch: &BatchSummary, now: Timestamp) {
        self.with(now, |monitor, now| batch.tell(monitor, now));
    }

    /// Commits `group`, with the records that have changed and their handler events.
    pub(crate) fn commit(
        &self,
        state: &mut StateWriter,
        group: &mut CommitGroup,
        now: Timestamp,
    ) -> Result<(), StateError> {
        // This builds the monitor, if nothing has yet.
        self.with(now, |_, _| ());
        let Inner { monitor: Some(monitor), unsaved_since, .. } = &mut *self.0.lock() else {
            return state.commit(group, now);
        };
        group.log_handler_events(*unsaved_since);
        state.commit_with_feeds(group, monitor.unsaved(), now)?;
        monitor.mark_saved();
        *unsaved_since = Time::MAX;
        Ok(())
    }
}
