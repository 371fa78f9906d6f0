//! Records what the ingest lane puts in each of the store's logs, and tells their queues of each commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use fishweir_event::{Fault, Receipt};
use fishweir_store::{CommitGroup, DestinationCounts, StoreSink};

use super::in_flight::CommitData;
use super::routed_store::{direct_marks, split_marks};
use super::shared_sink::SharedSink;
use crate::queue::{LogSet, Queue, Queues, bit, split_receipts};
use crate::routes::{Routes, count, taken_by_any};

/// One log, and whom this run's events in it are for.
pub(crate) struct Log {
    pub(crate) queue: Arc<Queue>,
    /// Whether the store, as a destination, keeps them.
    pub(crate) is_kept: bool,
    pub(crate) destinations: Vec<String>,
    /// Present if the ingest lane may write the only destination itself.
    pub(crate) shared_sink: Option<Arc<SharedSink>>,
    is_routing_saved: bool,
    /// The intakes that have uncommitted events in it.
    writers: Vec<usize>,
    /// For each intake, the number of an event that comes after all of its own in this log.
    written_before: Vec<u64>,
}

impl Log {
    pub(crate) fn new(queue: &Arc<Queue>, is_kept: bool, destinations: Vec<String>) -> Self {
        let (shared_sink, is_routing_saved, writers, written_before) = Default::default();
        Self {
            queue: queue.clone(),
            is_kept,
            destinations,
            shared_sink,
            is_routing_saved,
            writers,
            written_before,
        }
    }

    /// Takes the inputs of each source, in the order of their intakes. What is in the log from earlier runs is
    /// taken to be from any source that could write to it now.
    pub(crate) fn add_sources(&mut self, inputs: &[Vec<String>], routes: &Routes) {
        let can_write = |input: &String| self.destinations.iter().any(|name| routes.can_reach(input, name));
        let end = self.queue.committed_end().events;
        self.written_before =
            inputs.iter().map(|it| if it.iter().any(can_write) { end } else { 0 }).collect();
    }
}

/// Dropping it tells the queues that nothing more will be stored.
pub(crate) struct Enqueuing {
    queues: Arc<Queues>,
    /// In the order of the [`RoutedStore`](super::RoutedStore)'s.
    logs: Vec<Log>,
    /// Those of this run, but for the store.
    destinations: Vec<String>,
    /// By intake, the uncommitted receipts whose senders wait for delivery, and not only for the store.
    awaiting_delivery: BTreeMap<usize, Vec<Receipt>>,
}

impl Enqueuing {
    pub(crate) fn new(queues: &Arc<Queues>, logs: Vec<Log>, destinations: Vec<String>) -> Self {
        Self { queues: queues.clone(), logs, destinations, awaiting_delivery: BTreeMap::new() }
    }

    /// Adds the counts of one batch to `group`. Returns the events that the queue's policy has dropped meanwhile.
    pub(super) fn record(&mut self, data: &mut CommitData, group: &mut CommitGroup) -> Result<u64, Fault> {
        let CommitData { intake, ref mut changes, events, rejected, ref routed, .. } = *data;
        if changes.awaits_delivery && !changes.receipts.is_empty() {
            self.awaiting_delivery.entry(intake).or_default().append(&mut changes.receipts);
        }
        let evicted = self.queues.record_evictions(group)?;
        let (mut copies, mut queued_in) = (Vec::new(), Vec::new());
        for (index, log) in self.logs.iter_mut().enumerate().take(routed.taken.len().max(1)) {
            let taken = routed.taken.get(index).map(Vec::as_slice);
            let (stored, dropped) =
                taken.map_or((events, rejected), |it| (count(it), routed.rejected[index]));
            let counts = |delivered| DestinationCounts { accepted: stored + dropped, delivered, dropped };
            if log.is_kept {
                group.count_destination(StoreSink::NAME, counts(stored));
            }
            if routed.direct.contains(&index) {
                log.destinations.iter().for_each(|name| group.count_destination(name, counts(stored)));
                continue;
            }
            log.destinations.iter().for_each(|name| group.count_destination(name, counts(0)));
            if stored > 0 && !std::mem::replace(&mut log.is_routing_saved, true) {
                log.queue.set_routing(log.is_kept, &log.destinations, group)?;
            }
            if stored > 0 && !log.destinations.is_empty() {
                log.writers.extend(Some(intake).filter(|_| log.writers.last() != Some(&intake)));
                copies.push((log.queue.number, stored));
                queued_in.push((bit(log.queue.number), taken.unwrap_or_default()));
            }
        }
        // The usual cases need no look at each event: every log has them all, or no two logs share any.
        let sets = match copies[..] {
            [] => Vec::new(),
            [(log, stored)] => vec![(bit(log), stored)],
            _ if copies.iter().all(|(_, stored)| *stored == events) => {
                vec![(queued_in.iter().fold(0, |logs, (bit, _)| logs | bit), events)]
            }
            _ if count(&taken_by_any(queued_in.iter().map(|(_, taken)| *taken)))
                == copies.iter().map(|it| it.1).sum::<u64>() =>
            {
                copies.iter().map(|(log, stored)| (bit(*log), *stored)).collect()
            }
            _ => log_sets(&queued_in),
        };
        self.queues.record_queued(&copies, &sets, group)?;
        let delivered = events - sets.iter().map(|(_, events)| events).sum::<u64>();
        group.count_overall(DestinationCounts { accepted: events + rejected, delivered, dropped: rejected });
        Ok(evicted)
    }

    pub(super) fn set_marks(&self, mark: &[u8], group: &mut CommitGroup) {
        for (log, mark) in self.logs.iter().zip(split_marks(mark)) {
            group.set_mark(&log.queue.mark_name(), mark.to_vec());
        }
        self.direct_marks(mark).for_each(|(sink, mark)| group.set_mark(&sink.name, mark));
    }

    fn direct_marks(&self, mark: &[u8]) -> impl Iterator<Item = (&SharedSink, Vec<u8>)> {
        let marks = direct_marks(mark, self.logs.len()).into_iter();
        marks.filter_map(|(output, mark)| Some((self.logs[output].shared_sink.as_deref()?, mark)))
    }

    /// Called once everything recorded is committed, with the store's mark if the commit had one.
    pub(super) fn committed(&mut self, mark: Option<&[u8]>) {
        self.direct_marks(mark.unwrap_or_default()).for_each(|(sink, mark)| sink.committed(mark));
        let (mut marks, is_awaited) =
            (split_marks(mark.unwrap_or_default()), !self.awaiting_delivery.is_empty());
        for log in &mut self.logs {
            log.queue.stored(marks.next(), is_awaited);
            for intake in log.writers.drain(..) {
                log.written_before[intake] = log.queue.committed_end().events;
            }
        }
        // A receipt may also stand for its source's earlier events, but never for another source's.
        for (intake, receipts) in std::mem::take(&mut self.awaiting_delivery) {
            let is_awaited = |log: &&Log| {
                log.queue.owner.is_none() || log.queue.uses(&(0..log.written_before[intake])).is_pending
            };
            let awaited: Vec<_> = self.logs.iter().filter(is_awaited).collect();
            for (log, receipts) in awaited.iter().zip(split_receipts(receipts, awaited.len())) {
                log.queue.hold_receipts(receipts, &self.destinations);
            }
        }
    }
}

impl Drop for Enqueuing {
    fn drop(&mut self) {
        self.logs.iter().for_each(|log| log.queue.end());
    }
}

/// Counts the events by the logs that they are in, given each log's bit and whether it takes each event.
fn log_sets(queued_in: &[(u64, &[bool])]) -> Vec<LogSet> {
    let mut logs_of = vec![0; queued_in.first().map_or(0, |(_, taken)| taken.len())];
    for (bit, taken) in queued_in {
        logs_of.iter_mut().zip(*taken).for_each(|(logs, is_taken)| *logs |= bit * u64::from(*is_taken));
    }
    let mut sets = Vec::<LogSet>::new();
    for logs in logs_of {
        match sets.binary_search_by_key(&logs, |(logs, _)| *logs) {
            Ok(at) => sets[at].1 += 1,
            Err(at) => sets.insert(at, (logs, 1)),
        }
    }
    sets.retain(|(logs, _)| *logs != 0);
    sets
}
