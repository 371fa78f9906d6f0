//! What a lane's commits mean for the ledger, and for the other lanes.

use std::sync::Arc;

use fishweir_event::source::Mode;
use fishweir_event::{Fault, Notice, Receipt};
use fishweir_store::{CommitGroup, DestinationCounts, Position, StoreSink};

use crate::Report;
use crate::board::Board;
use crate::lane::Entry;
use crate::queue::{QUEUE, Queue};

/// For each intake of a lane, the name of its source and those of its inputs.
pub(crate) type Names = Vec<(String, Vec<String>)>;

/// They are dropped when the lane ends.
pub(crate) trait Books: Send {
    /// Adds one parcel to `group`, and to the run's `totals`. It leaves the receipts.
    fn enter(&mut self, entry: &mut Entry, group: &mut CommitGroup, totals: &mut Report)
    -> Result<(), Fault>;

    /// Hears that everything entered is committed, and of the sink's mark if that was part of it.
    fn committed(&mut self, mark: Option<&[u8]>) -> Option<Notice>;
}

/// Where the sources' lane leads.
pub(crate) enum Route {
    /// To the destination of this name.
    Direct(String),
    /// Into the store.
    Store { queue: Arc<Queue>, is_kept: bool, followers: Vec<String>, has_era: bool },
}

/// The books of the lane that the embedder's sources are in.
pub(crate) struct SourceBooks {
    pub(crate) names: Names,
    pub(crate) route: Route,
    /// The receipts of what has been entered and not yet committed, that wait for its delivery.
    pub(crate) promised: Vec<Receipt>,
}

impl Books for SourceBooks {
    fn enter(
        &mut self,
        entry: &mut Entry,
        group: &mut CommitGroup,
        totals: &mut Report,
    ) -> Result<(), Fault> {
        let Entry { intake, input, ref mut changes, events, rejected, streams, .. } = *entry;
        match &mut self.route {
            Route::Direct(name) => {
                let counts =
                    DestinationCounts { accepted: events + rejected, delivered: events, dropped: rejected };
                group.count_destination(name, counts);
                group.count_overall(counts);
            }
            Route::Store { queue, is_kept, followers, has_era } => {
                if events > 0 && !std::mem::replace(has_era, true) {
                    queue.begin_era(*is_kept, followers, group)?;
                }
                if changes.awaits_delivery {
                    self.promised.append(&mut changes.receipts);
                }
                totals.dropped += queue.book_drops(group);
                let (accepted, dropped) = (events + rejected, rejected);
                let counts = |delivered| DestinationCounts { accepted, delivered, dropped };
                group.count_overall(counts(if followers.is_empty() { events } else { 0 }));
                if *is_kept {
                    group.count_destination(StoreSink::NAME, counts(events));
                }
                for name in followers {
                    group.count_destination(name, counts(0));
                }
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
        group.add(source, &inputs[input], events + rejected, changes);
        Ok(())
    }

    fn committed(&mut self, mark: Option<&[u8]>) -> Option<Notice> {
        let Route::Store { queue, followers, .. } = &self.route else { return None };
        let awaits_delivery = !self.promised.is_empty();
        if mark.is_some() || awaits_delivery {
            queue.stored(mark, awaits_delivery);
        }
        if awaits_delivery {
            queue.promise(std::mem::take(&mut self.promised), followers);
        }
        None
    }
}

impl Drop for SourceBooks {
    fn drop(&mut self) {
        if let Route::Store { queue, .. } = &self.route {
            queue.end();
        }
    }
}

/// Shared by the followers when the store is no destination, so it is dropped with the last destination.
pub(crate) struct Demand(pub(crate) Arc<Board>);

impl Drop for Demand {
    fn drop(&mut self) {
        // A run to the end goes on, so that input which cannot be read again is queued for the next.
        let is_pointless = self.0.settings.mode == Mode::Follow || self.0.report().output_closed;
        if is_pointless {
            self.0.stop();
        }
    }
}

/// The books of a lane that follows the store.
pub(crate) struct FollowerBooks {
    name: String,
    queue: Arc<Queue>,
    /// The cursor that has been entered and not yet committed.
    cursor: Option<Position>,
    _demand: Option<Arc<Demand>>,
}

impl FollowerBooks {
    pub(crate) fn new(name: &str, queue: &Arc<Queue>, demand: Option<Arc<Demand>>) -> Self {
        Self { name: name.to_owned(), queue: queue.clone(), cursor: None, _demand: demand }
    }
}

impl Books for FollowerBooks {
    fn enter(
        &mut self,
        entry: &mut Entry,
        group: &mut CommitGroup,
        totals: &mut Report,
    ) -> Result<(), Fault> {
        let changes = &mut entry.changes;
        let cursor = changes.cursors.last().and_then(|(_, cursor)| Position::from_bytes(cursor.as_ref()?));
        self.cursor = cursor.or(self.cursor);
        let missed = std::mem::take(&mut changes.dropped) + entry.rejected;
        if let Some(cursor) = cursor {
            // The cursor also passes events that could not be read. Those come before the batch.
            let first = cursor.events.saturating_sub(entry.events + entry.rejected);
            self.queue.note_forwarded(first..cursor.events, group)?;
            totals.dropped += self.queue.advance(&self.name, cursor, (entry.events, missed), group);
        }
        group.add(QUEUE, QUEUE, 0, changes);
        Ok(())
    }

    fn committed(&mut self, _: Option<&[u8]>) -> Option<Notice> {
        self.queue.delivered(&self.name, self.cursor.take()?)
    }
}

impl Drop for FollowerBooks {
    fn drop(&mut self) {
        let settled = self.queue.promises.lock().ended(&self.name);
        settled.tell();
    }
}
