//! A batch summed up for the feed monitor, on its source's thread.

use std::sync::Arc;

use fishweir_entities::{Monitor, Summary, Time, Times};
use fishweir_event::{Batch, Metadata};

/// The monitor's name for an input. Those of two sources, such as two machines, may have the same name.
pub(crate) fn input_key(source: &str, input: &str) -> String {
    format!("{source}/{input}")
}

pub(crate) struct Seen {
    input: String,
    runs: Vec<(Arc<Metadata>, Times)>,
}

impl Seen {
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

    pub(super) fn tell(&self, monitor: &mut Monitor, now: Time) {
        for (metadata, times) in &self.runs {
            let summary = Summary::new(&metadata.index, &metadata.sourcetype, &metadata.host, *times);
            monitor.observe(&summary, &self.input, now);
        }
    }
}
