//! Turns a lane's batches into ledger counts and cursors, and tells the queue of each commit.

use std::sync::Arc;

use fishweir_event::source::Mode;
use fishweir_event::{Fault, Notice};
use fishweir_store::{CommitGroup, DestinationCounts, Position};

use super::Lane;
use super::enqueuing::Enqueuing;
use super::in_flight::CommitData;
use crate::queue::{QUEUE, Queue, Queues};
use crate::report::Report;
use crate::shared::SharedState;

/// Where a lane's events go.
pub(crate) enum LaneKind {
    /// From the sources straight to the only destination.
    Direct,
    /// From the sources into the store, where they wait for the other destinations.
    IntoStore(Enqueuing),
    /// From the store to one destination.
    FromStore { queues: Arc<Queues>, _stop: Option<Arc<StopOnDrop>> },
}

/// Dropping it tells the queue that its lane has ended.
pub(super) struct Accounting {
    kind: LaneKind,
    destination: String,
    /// For each intake, the name of its source and those of its inputs.
    names: Vec<(String, Vec<String>)>,
    /// The queue cursors that have been recorded and not yet committed, one for each log.
    cursors: Vec<(Arc<Queue>, Position)>,
}

impl Accounting {
    pub(super) fn new(lane: &Lane, kind: LaneKind) -> Self {
        let names = lane.lock().intakes.iter().map(|it| (it.source.clone(), it.inputs.clone())).collect();
        let destination = lane.name.clone();
        Self { kind, destination, names, cursors: Vec::new() }
    }

    /// Adds one batch to `group`, and to the run's `totals`. The receipts that it leaves in `data` are
    /// acknowledged right after the commit.
    pub(super) fn record(
        &mut self,
        data: &mut CommitData,
        group: &mut CommitGroup,
        totals: &mut Report,
    ) -> Result<(), Fault> {
        let CommitData { intake, input, events, rejected, streams, .. } = *data;
        let accepted = events + rejected;
        let counts = |delivered| DestinationCounts { accepted, delivered, dropped: rejected };
        match &mut self.kind {
            LaneKind::Direct => {
                group.count_destination(&self.destination, counts(events));
                group.count_overall(counts(events));
            }
            LaneKind::IntoStore(store) => totals.dropped += store.record(data, group)?,
            LaneKind::FromStore { queues, .. } => {
                let (name, changes) = (&self.destination, &mut data.changes);
                let missed = std::mem::take(&mut changes.dropped) + rejected;
                if let Some((key, Some(cursor))) = changes.cursors.last()
                    && let Some(cursor) = Position::from_bytes(cursor)
                {
                    let queue =
                        queues.own(name).filter(|own| own.cursor_key(name) == *key).unwrap_or(queues.main());
                    self.cursors.pop_if(|(last, _)| last.number == queue.number);
                    self.cursors.push((queue.clone(), cursor));
                    // The cursor also passes events that could not be read. Those come before the batch.
                    queue.record_forwarded(cursor.events.saturating_sub(accepted)..cursor.events, group)?;
                    totals.dropped += queues.advance(queue, name, cursor, (events, missed), group)?;
                }
                // The ingest lane has already counted these events as read.
                group.add(QUEUE, QUEUE, 0, changes);
                return Ok(());
            }
        }
        let (changes, unrouted) = (&mut data.changes, data.routed.unrouted);
        group.count_unrouted(unrouted);
        totals.unrouted += unrouted;
        totals.files += streams;
        totals.read += accepted + unrouted + changes.filtered + changes.dropped;
        totals.events += events;
        totals.bytes += changes.read_bytes;
        totals.filtered += changes.filtered;
        totals.dropped += changes.dropped + rejected;
        totals.unparsed += changes.unparsed;
        totals.lost_bytes += changes.lost_bytes;
        let (source, inputs) = &self.names[intake];
        group.add(source, &inputs[input], accepted + unrouted, changes);
        Ok(())
    }

    /// Adds the sink's mark to `group`.
    pub(super) fn set_mark(&self, mark: &[u8], group: &mut CommitGroup) {
        match &self.kind {
            LaneKind::IntoStore(store) => store.set_marks(mark, group),
            _ => group.set_mark(&self.destination, mark.to_vec()),
        }
    }

    /// Called once everything recorded is committed, with the sink's mark if the commit had one.
    pub(super) fn committed(&mut self, mark: Option<&[u8]>) -> Vec<Notice> {
        if let LaneKind::IntoStore(store) = &mut self.kind {
            store.committed(mark);
        }
        self.cursors
            .drain(..)
            .filter_map(|(queue, cursor)| queue.delivered(&self.destination, cursor))
            .collect()
    }
}

impl Drop for Accounting {
    fn drop(&mut self) {
        if let LaneKind::FromStore { queues, .. } = &self.kind {
            queues.all().iter().for_each(|queue| queue.destination_ended(&self.destination));
        }
    }
}

/// If the store is no destination, the delivery lanes share this, so it is dropped when the last of them ends.
pub(crate) struct StopOnDrop(pub(crate) Arc<SharedState>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        // A run to the end goes on, so that input which cannot be read again is queued for the next.
        if self.0.settings.mode == Mode::Follow || self.0.report().output_closed {
            self.0.stop();
        }
    }
}
