//! The store as a queue between the ingest lane, which writes it, and the delivery lanes, which read it.

mod forwarded;
mod ledger;
mod pending_acks;
mod pending_deliveries;
mod reader;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::task::Waker;

use fishweir_event::{Changes, Fault, Notice, NoticeKind, Receipt};
use fishweir_store::{CommitGroup, Ledger, Position, SavedSource, Segments, StateError, StoreSink};
use parking_lot::Mutex;

use crate::error::Error;
use forwarded::Forwarded;
use ledger::QueueLedger;
use pending_acks::PendingAcks;
use pending_deliveries::PendingDeliveries;
pub(crate) use reader::QueueReader;

/// The source name under which the queue's state is saved.
pub(crate) const QUEUE: &str = "fishweir:queue";
/// Existing state databases hold the routings under this name.
const ROUTINGS_KEY: &str = "eras";
const FORWARDED_KEY: &str = "forwarded";
const CURSOR_PREFIX: &str = "cursor:";

#[derive(Default)]
struct QueueState {
    pending: PendingDeliveries,
    ledger: QueueLedger,
    forwarded: Forwarded,
    /// How far each destination has read, committed or not.
    read: BTreeMap<String, Position>,
    /// The queue's policy has dropped every event before this one.
    evicted_before: u64,
    /// A sender waits for the delivery of the events before this.
    awaited_before: Position,
    /// The destinations whose saved cursor lay past the store's end, and must be saved again.
    clamped_cursors: Vec<String>,
    wakers: Vec<Waker>,
    /// Nothing more will be stored in this run.
    has_ended: bool,
}

impl QueueState {
    fn next_range(&self, name: &str) -> Option<Range<Position>> {
        self.pending.ranges_for(name, self.read.get(name).copied().unwrap_or_default()).next()
    }
}

/// Why the store still holds a range of events.
pub(crate) struct Uses {
    /// Some were written while the store was itself a destination.
    pub(crate) is_kept: bool,
    /// Some still wait for another destination.
    pub(crate) is_pending: bool,
    /// A destination other than the store has been given all of them.
    pub(crate) is_forwarded: bool,
}

pub(crate) struct Queue {
    state: Mutex<QueueState>,
    pub(crate) segments: Segments,
    /// Two removals must not run side by side.
    removal_lock: Mutex<()>,
    acks: Mutex<PendingAcks>,
}

impl Queue {
    /// Restores the queue from what is `saved` under [`QUEUE`], and from the store's `mark`.
    pub(crate) fn load(
        saved: SavedSource,
        mark: Option<&[u8]>,
        totals: &Ledger,
        segments: Segments,
    ) -> Result<Self, Error> {
        let mut state = QueueState::default();
        let pending = &mut state.pending;
        pending.end = mark.and_then(Position::from_bytes).unwrap_or_default();
        for (key, value) in saved.cursors {
            if let (Some(name), Some(cursor)) =
                (key.strip_prefix(CURSOR_PREFIX), Position::from_bytes(&value))
            {
                state.clamped_cursors.extend((cursor > pending.end).then(|| name.to_owned()));
                pending.cursors.insert(name.to_owned(), cursor.min(pending.end));
            } else if let (FORWARDED_KEY, Ok(saved)) = (&*key, Forwarded::decode(&value)) {
                state.forwarded = saved;
            } else if key != ROUTINGS_KEY || !pending.decode(&value) {
                let message = format!("a later version wrote the queue's record {key:?}; upgrade fishweir");
                return Err(Error::failure("state", message));
            }
        }
        (state.ledger, state.read) = (QueueLedger::new(pending, totals), pending.cursors.clone());
        let (removal_lock, acks) = Default::default();
        Ok(Self { state: Mutex::new(state), segments, removal_lock, acks })
    }

    /// Each destination that has events waiting, with their number.
    pub(crate) fn waiting(&self) -> Vec<(String, u64)> {
        let pending = &self.state.lock().pending;
        pending.waiting().into_iter().map(|(name, events)| (name.to_owned(), events)).collect()
    }

    /// Records which destinations this run's events are for. `group` holds the first of those events: doing it
    /// any sooner would cost a commit in a run that reads nothing.
    pub(crate) fn set_routing(
        &self,
        is_kept: bool,
        destinations: &[String],
        group: &mut CommitGroup,
    ) -> Result<(), Fault> {
        let mut state = self.state.lock();
        state.pending.set_routing(is_kept, BTreeSet::from_iter(destinations.iter().cloned()));
        save(group, ROUTINGS_KEY, state.pending.encode()?);
        // After a repair the store can be shorter than it was, and new events reuse the lost numbers.
        let end = state.pending.end.events;
        if state.forwarded.truncate(end) {
            save(group, FORWARDED_KEY, state.forwarded.encode()?);
        }
        for name in std::mem::take(&mut state.clamped_cursors) {
            save(group, &cursor_key(&name), state.pending.cursor(&name).to_bytes());
        }
        Ok(())
    }

    /// Lets the delivery lanes read up to `mark`, which is committed. If a sender `awaits_delivery`, they
    /// commit what is stored now without waiting for the commit interval.
    pub(crate) fn stored(&self, mark: Option<&[u8]>, awaits_delivery: bool) {
        let mut state = self.state.lock();
        state.pending.end = mark.and_then(Position::from_bytes).unwrap_or(state.pending.end);
        if awaits_delivery {
            state.awaited_before = state.pending.end;
        }
        state.wakers.iter().for_each(Waker::wake_by_ref);
    }

    /// The store's committed end.
    pub(crate) fn committed_end(&self) -> Position {
        self.state.lock().pending.end
    }

    /// Holds `receipts` until each of `destinations` has everything that is stored now.
    pub(crate) fn hold_receipts(&self, receipts: Vec<Receipt>, destinations: &[String]) {
        let state = self.state.lock();
        let last_range = |name: &String| state.pending.ranges_for(name, state.pending.cursor(name)).last();
        let waits = destinations.iter().filter_map(|name| Some((name.clone(), last_range(name)?.end.events)));
        // The lock is still held, so that no delivery can commit unnoticed before the receipts are added.
        let resolved = self.acks.lock().add(receipts, waits.collect());
        drop(state);
        resolved.notify();
    }

    /// Lets the delivery lanes end once they have caught up.
    pub(crate) fn end(&self) {
        let mut state = self.state.lock();
        state.has_ended = true;
        state.wakers.iter().for_each(Waker::wake_by_ref);
    }

    /// Fails the receipts that wait for the destination `name`, whose lane has ended.
    pub(crate) fn destination_ended(&self, name: &str) {
        let resolved = self.acks.lock().ended(name);
        resolved.notify();
    }

    /// Records that the destination `name` has committed `cursor`, and deletes the segments that this frees.
    pub(crate) fn delivered(&self, name: &str, cursor: Position) -> Option<Notice> {
        let before = self.state.lock().pending.cursors.insert(name.to_owned(), cursor).unwrap_or_default();
        let resolved = self.acks.lock().delivered(name, cursor.events);
        resolved.notify();
        if before.segment == cursor.segment { None } else { self.remove_delivered() }
    }

    /// Why the store still holds `events`.
    pub(crate) fn uses(&self, events: &Range<u64>) -> Uses {
        let QueueState { pending, forwarded, .. } = &*self.state.lock();
        let is_pending = pending.count(&pending.cursors, events.clone()) > 0;
        Uses { is_kept: pending.keeps_any(events), is_pending, is_forwarded: forwarded.has_all(events) }
    }

    /// Adds to `group` the events that the queue's policy has dropped, and returns their number.
    pub(crate) fn record_evictions(&self, group: &mut CommitGroup) -> u64 {
        self.state.lock().ledger.record_evictions(group)
    }

    /// Records in `group` that a destination, or its dead-letter file, has `events`.
    pub(crate) fn record_forwarded(&self, events: Range<u64>, group: &mut CommitGroup) -> Result<(), Fault> {
        let mut state = self.state.lock();
        if state.pending.keeps_any(&events) {
            state.forwarded.add(events);
            save(group, FORWARDED_KEY, state.forwarded.encode()?);
        }
        Ok(())
    }

    /// As [`QueueLedger::advance`]. Returns what that adds to the dropped events in the totals.
    pub(crate) fn advance(
        &self,
        name: &str,
        cursor: Position,
        counts: (u64, u64),
        group: &mut CommitGroup,
    ) -> u64 {
        let QueueState { pending, ledger, .. } = &mut *self.state.lock();
        ledger.advance(pending, name, cursor, counts, group).0
    }

    /// Records in `group` that `name` will never get the events that wait for it. Returns how many of them did
    /// not count as dropped before.
    pub(crate) fn forget(&self, name: &str, group: &mut CommitGroup) -> u64 {
        let QueueState { pending, ledger, .. } = &mut *self.state.lock();
        let (waiting, end) = (pending.waiting().get(name).copied().unwrap_or(0), pending.end);
        let (_, dropped) = ledger.advance(pending, name, end, (0, waiting), group);
        save(group, &cursor_key(name), end.to_bytes());
        pending.cursors.insert(name.to_owned(), end);
        dropped
    }

    /// Deletes the segments that hold `events`, which are in order.
    pub(crate) fn remove(&self, events: &[Range<u64>]) -> Result<(), StateError> {
        let (_removing, end) = (self.removal_lock.lock(), self.committed_end());
        let mut runs = events.chunk_by(|before, after| before.end == after.start);
        runs.try_for_each(|run| self.segments.remove(run[0].start..run[run.len() - 1].end, end).map(drop))
    }

    /// Deletes the oldest `events`. They count as dropped for each destination that has not read them.
    pub(crate) fn evict(&self, events: Range<u64>) -> Result<(), StateError> {
        self.remove(std::slice::from_ref(&events))?;
        let QueueState { pending, ledger, read, evicted_before, wakers, .. } = &mut *self.state.lock();
        ledger.count_evicted(pending, read, events.start.max(*evicted_before)..events.end);
        *evicted_before = events.end.max(*evicted_before);
        wakers.iter().for_each(Waker::wake_by_ref);
        Ok(())
    }

    /// Counts as dropped what the queue's policy deleted in an earlier run, and is still counted as queued. If
    /// the store cannot be listed, those events are counted when their destination passes them.
    pub(crate) fn count_earlier_evictions(&self) {
        let QueueState { pending, ledger, evicted_before, .. } = &mut *self.state.lock();
        if let Ok(first) = self.segments.first_kept(pending.end) {
            ledger.count_evicted_before(pending, first);
            *evicted_before = first;
        }
    }

    /// Deletes the segments that nobody needs. A failure returns a notice, and the next call tries again.
    pub(crate) fn remove_delivered(&self) -> Option<Notice> {
        let _removing = self.removal_lock.lock();
        let (removable, end) = {
            let state = self.state.lock();
            (state.pending.removable(), state.pending.end)
        };
        let error = removable.into_iter().find_map(|events| self.segments.remove(events, end).err())?;
        let message = format!("delivered events stay for now: {error}");
        Some(Notice::new(NoticeKind::Note, StoreSink::NAME, message))
    }
}

fn cursor_key(destination: &str) -> String {
    format!("{CURSOR_PREFIX}{destination}")
}

fn save(group: &mut CommitGroup, key: &str, value: Vec<u8>) {
    let mut changes = Changes::default();
    changes.cursors.push((key.to_owned(), Some(value)));
    group.add(QUEUE, QUEUE, 0, &mut changes);
}
