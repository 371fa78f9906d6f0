//! The monitor that the journal and the watcher share. Whoever locks both locks the journal first.

use fishweir_entities::{FeedRecord, Monitor, TenantSettings, Time};
use fishweir_event::{Timestamp, pop_shrinking};
use fishweir_store::{CommitGroup, StateError, StateWriter};
use parking_lot::Mutex;

use super::Seen;

pub(crate) struct SharedMonitor(Mutex<Inner>);

struct Inner {
    /// What the monitor is made of, once a worker brings the time.
    seed: Option<(Vec<TenantSettings>, Vec<FeedRecord>)>,
    monitor: Option<Monitor>,
}

impl SharedMonitor {
    /// `tenants` must have been checked.
    pub(super) fn new(tenants: Vec<TenantSettings>, saved: Vec<FeedRecord>) -> Self {
        Self(Mutex::new(Inner { seed: Some((tenants, saved)), monitor: None }))
    }

    pub(super) fn with<T: Default>(&self, now: Timestamp, act: impl FnOnce(&mut Monitor, Time) -> T) -> T {
        let (mut inner, now) = (self.0.lock(), Time::from_nanos(now.as_nanos()));
        if let Some((tenants, saved)) = inner.seed.take() {
            inner.monitor = Monitor::new(tenants, pop_shrinking(saved), now).ok();
        }
        inner.monitor.as_mut().map(|monitor| act(monitor, now)).unwrap_or_default()
    }

    pub(crate) fn observe(&self, seen: &Seen, now: Timestamp) {
        self.with(now, |monitor, now| seen.tell(monitor, now));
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
