//! The feed monitor, and the summaries of batches that lanes give it. `feeds` has the workers that act on it.

use std::sync::Arc;

use fishweir_entities::{FeedRecord, Monitor, Summary, TenantSettings, Time, Times};
use fishweir_event::{Batch, Metadata, Timestamp, pop_shrinking};
use fishweir_store::{CommitGroup, StateError, StateWriter};
use parking_lot::Mutex;

/// The monitor's name for an input. It includes the source, because two machines may have inputs of one name.
pub(crate) fn input_key(source: &str, input: &str) -> String {
    format!("{source}/{input}")
}

/// The event times of one batch, for each set of metadata. It is made on the intake's thread.
pub(crate) struct BatchSummary {
    input: String,
    runs: Vec<(Arc<Metadata>, Times)>,
}

impl BatchSummary {
    pub(crate) fn of(batch: &Batch, input: String) -> Self {
        let arrival = Time::from_nanos(batch.received().as_nanos());
        let mut runs = Vec::<(Arc<Metadata>, Times)>::new();
        for (number, run, entries) in batch.numbered_runs() {
            let Some(times) = Times::of(entries.iter().map(|entry| entry.time.as_nanos()), arrival) else {
                continue;
            };
            match runs.get_mut(number).filter(|(metadata, _)| Arc::ptr_eq(metadata, &run.metadata)) {
                Some((_, sum)) => *sum = sum.merge(times),
                None => runs.push((run.metadata.clone(), times)),
            }
        }
        Self { input, runs }
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.input.capacity() + self.runs.capacity() * size_of::<(Arc<Metadata>, Times)>()
    }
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
        self.with(now, |monitor, now| {
            for (metadata, times) in &batch.runs {
                let summary = Summary::new(&metadata.index, &metadata.sourcetype, &metadata.host, *times);
                monitor.observe(&summary, &batch.input, now);
            }
        });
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
