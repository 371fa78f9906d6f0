//! Turns a lane's batches into ledger counts and cursors, and tells the queue of each commit.

use std::sync::Arc;

use fishweir_event::source::Mode;
use fishweir_event::{Fault, Notice, Receipt};
use fishweir_store::{CommitGroup, DestinationCounts, Position, StoreSink};

use super::Lane;
use super::in_flight::CommitData;
use crate::queue::{QUEUE, Queue};
use crate::report::Report;
use crate::shared::SharedState;

/// Where a lane's events go.
pub(crate) enum LaneKind {
    /// From the sources straight to the only destination.
    Direct,
    /// From the sources into the store, where they wait for `destinations`.
    IntoStore { queue: Arc<Queue>, is_kept: bool, destinations: Vec<String> },
    /// From the store to one destination.
    FromStore { queue: Arc<Queue>, _stop: Option<Arc<StopOnDrop>> },
}

/// Dropping it tells the queue that its lane has ended.
pub(super) struct Accounting {
    kind: LaneKind,
    destination: String,
    /// For each intake, the name of its source and those of its inputs.
    names: Vec<(String, Vec<String>)>,
    is_routing_saved: bool,
    /// The uncommitted receipts whose senders wait for delivery, and not only for the store.
    awaiting_delivery: Vec<Receipt>,
    /// The queue cursor that has been recorded and not yet committed.
    cursor: Option<Position>,
}

impl Accounting {
    pub(super) fn new(lane: &Lane, kind: LaneKind) -> Self {
        let names = lane.lock().intakes.iter().map(|it| (it.source.clone(), it.inputs.clone())).collect();
        let destination = lane.name.clone();
        Self {
            kind,
            destination,
            names,
            is_routing_saved: false,
            awaiting_delivery: Vec::new(),
            cursor: None,
        }
    }

    /// Adds one batch to `group`, and to the run's `totals`. The receipts that it leaves in `data` are
    /// acknowledged right after the commit.
    pub(super) fn record(
        &mut self,
        data: &mut CommitData,
        group: &mut CommitGroup,
        totals: &mut Report,
    ) -> Result<(), Fault> {
        let CommitData { intake, input, ref mut changes, events, rejected, streams, .. } = *data;
        let accepted = events + rejected;
        let counts = |delivered| DestinationCounts { accepted, delivered, dropped: rejected };
        match &self.kind {
            LaneKind::Direct => {
                group.count_destination(&self.destination, counts(events));
                group.count_overall(counts(events));
            }
            LaneKind::IntoStore { queue, is_kept, destinations } => {
                if events > 0 && !std::mem::replace(&mut self.is_routing_saved, true) {
                    queue.set_routing(*is_kept, destinations, group)?;
                }
                if changes.awaits_delivery {
                    self.awaiting_delivery.append(&mut changes.receipts);
                }
                totals.dropped += queue.record_evictions(group);
                group.count_overall(counts(if destinations.is_empty() { events } else { 0 }));
                if *is_kept {
                    group.count_destination(StoreSink::NAME, counts(events));
                }
                for name in destinations {
                    group.count_destination(name, counts(0));
                }
            }
            LaneKind::FromStore { queue, .. } => {
                let cursor = changes.cursors.last().and_then(|(_, it)| Position::from_bytes(it.as_ref()?));
                let missed = std::mem::take(&mut changes.dropped) + rejected;
                if let Some(cursor) = cursor {
                    self.cursor = Some(cursor);
                    // The cursor also passes events that could not be read. Those come before the batch.
                    queue.record_forwarded(cursor.events.saturating_sub(accepted)..cursor.events, group)?;
                    totals.dropped += queue.advance(&self.destination, cursor, (events, missed), group);
                }
                // The ingest lane has already counted these events as read.
                group.add(QUEUE, QUEUE, 0, changes);
                return Ok(());
            }
        }
        totals.files += streams;
        totals.events += events;
        totals.bytes += changes.read_bytes;
        totals.filtered += changes.filtered;
        totals.dropped += changes.dropped + rejected;
        totals.unparsed += changes.unparsed;
        totals.lost_bytes += changes.lost_bytes;
        let (source, inputs) = &self.names[intake];
        group.add(source, &inputs[input], accepted, changes);
        Ok(())
    }

    /// Called once everything recorded is committed, with the sink's mark if the commit had one.
    pub(super) fn committed(&mut self, mark: Option<&[u8]>) -> Option<Notice> {
        match &self.kind {
            LaneKind::Direct => None,
            LaneKind::IntoStore { queue, destinations, .. } => {
                let awaits_delivery = !self.awaiting_delivery.is_empty();
                if mark.is_some() || awaits_delivery {
                    queue.stored(mark, awaits_delivery);
                }
                if awaits_delivery {
                    queue.hold_receipts(std::mem::take(&mut self.awaiting_delivery), destinations);
                }
                None
            }
            LaneKind::FromStore { queue, .. } => queue.delivered(&self.destination, self.cursor.take()?),
        }
    }
}

impl Drop for Accounting {
    fn drop(&mut self) {
        match &self.kind {
            LaneKind::Direct => {}
            LaneKind::IntoStore { queue, .. } => queue.end(),
            LaneKind::FromStore { queue, .. } => queue.destination_ended(&self.destination),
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
