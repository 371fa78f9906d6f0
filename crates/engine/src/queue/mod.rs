//! The store as a queue between the ingest lane, which writes it, and the delivery lanes, which read it.
//!
//! A [`Queue`] is one segment log. The main one serves every destination that takes what the store does. Each other
//! destination has a log of its own, so that it holds back no events but its own. [`Queues`] has them all.

mod forwarded;
mod ledger;
mod overlaps;
mod pending_acks;
mod pending_deliveries;
mod queues;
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
use overlaps::{LogNumber, Passed};
pub(crate) use overlaps::{LogSet, bit};
use pending_acks::PendingAcks;
pub(crate) use pending_acks::split_receipts;
use pending_deliveries::PendingDeliveries;
pub(crate) use queues::Queues;
pub(crate) use reader::QueueReader;

/// The source name under which the queue's state is saved.
pub(crate) const QUEUE: &str = "fishweir:queue";
/// Existing state databases hold the routings under this name.
const ROUTINGS_KEY: &str = "eras";
const FORWARDED_KEY: &str = "forwarded";
const CURSOR_PREFIX: &str = "cursor:";
/// The key of a destination's cursor in its own log starts with this.
const OWN_CURSOR_PREFIX: &str = "route-cursor:";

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
    /// The only destination of the log, unless it is the main one.
    pub(crate) owner: Option<String>,
    pub(crate) number: LogNumber,
    /// Two removals must not run side by side.
    removal_lock: Mutex<()>,
    acks: Mutex<PendingAcks>,
}

impl Queue {
    /// Restores the main queue from what is `saved` under [`QUEUE`], and from the store's `mark`.
    fn load(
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
                return Err(later_version(&key));
            }
        }
        (state.ledger, state.read) = (QueueLedger::new(pending, totals), pending.cursors.clone());
        let (removal_lock, acks) = Default::default();
        Ok(Self { state: Mutex::new(state), segments, owner: None, number: 0, removal_lock, acks })
    }

    /// The queue of the log that `name` has beside the `main` one. Its events from `waiting.start` on wait.
    fn of_destination(
        name: &str,
        number: LogNumber,
        waiting: Range<Position>,
        ledger: &Ledger,
        main: &Segments,
    ) -> Self {
        let mut state = QueueState::default();
        let pending = &mut state.pending;
        pending.set_routing(false, [name.to_owned()].into());
        pending.end = waiting.end;
        pending.cursors.insert(name.to_owned(), waiting.start.min(waiting.end));
        state.clamped_cursors.extend((waiting.start > waiting.end).then(|| name.to_owned()));
        (state.ledger, state.read) = (QueueLedger::new(pending, ledger), pending.cursors.clone());
        state.ledger.has_one_destination = true;
        let (segments, owner) = (main.routed(name), Some(name.to_owned()));
        let (removal_lock, acks) = Default::default();
        Self { state: Mutex::new(state), segments, owner, number, removal_lock, acks }
    }

    /// The name under which the log's end is saved, as a mark.
    pub(crate) fn mark_name(&self) -> String {
        let own = |name| format!("{}{name}", Segments::ROUTED_MARK_PREFIX);
        self.owner.as_ref().map_or_else(|| StoreSink::NAME.to_owned(), own)
    }

    /// The key under which the cursor of `destination` in this log is saved.
    pub(crate) fn cursor_key(&self, destination: &str) -> String {
        format!("{}{destination}", if self.owner.is_some() { OWN_CURSOR_PREFIX } else { CURSOR_PREFIX })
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
        if self.owner.is_none() {
            state.pending.set_routing(is_kept, BTreeSet::from_iter(destinations.iter().cloned()));
            save(group, ROUTINGS_KEY, state.pending.encode()?);
        }
        // After a repair the store can be shorter than it was, and new events reuse the lost numbers.
        let end = state.pending.end.events;
        if state.forwarded.truncate(end) {
            save(group, FORWARDED_KEY, state.forwarded.encode()?);
        }
        for name in std::mem::take(&mut state.clamped_cursors) {
            save(group, &self.cursor_key(&name), state.pending.cursor(&name).to_bytes());
        }
        Ok(())
    }

    /// Lets the delivery lanes read up to `mark`, which is committed. If a sender `awaits_delivery`, they
    /// commit what is stored now without waiting for the commit interval.
    pub(crate) fn stored(&self, mark: Option<&[u8]>, awaits_delivery: bool) {
        let mut state = self.state.lock();
        let end = mark.and_then(Position::from_bytes).unwrap_or(state.pending.end);
        if std::mem::replace(&mut state.pending.end, end) == end && !awaits_delivery {
            return;
        }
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

    /// As [`QueueLedger::record_evictions`].
    fn record_evictions(&self, group: &mut CommitGroup) -> u64 {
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

    /// As [`QueueLedger::advance`].
    fn advance(
        &self,
        name: &str,
        cursor: Position,
        counts: (u64, u64),
        group: &mut CommitGroup,
    ) -> (Passed, u64) {
        let QueueState { pending, ledger, .. } = &mut *self.state.lock();
        ledger.advance(pending, name, cursor, counts, group)
    }

    /// Like [`advance`](Self::advance), for each range of events that waits for `name`, all of which it misses.
    fn forget(&self, name: &str, group: &mut CommitGroup) -> Vec<(Passed, u64)> {
        let QueueState { pending, ledger, .. } = &mut *self.state.lock();
        let (ranges, end) = (pending.ranges_for(name, pending.cursor(name)), pending.end);
        let miss = |it: Range<Position>| {
            ledger.advance(pending, name, it.end, (0, it.end.events - it.start.events), group)
        };
        let counts = ranges.map(miss).collect();
        save(group, &self.cursor_key(name), end.to_bytes());
        pending.cursors.insert(name.to_owned(), end);
        counts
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

fn later_version(key: &str) -> Error {
    Error::failure("state", format!("a later version wrote the queue's record {key:?}; upgrade fishweir"))
}

fn save(group: &mut CommitGroup, key: &str, value: Vec<u8>) {
    let mut changes = Changes::default();
    changes.cursors.push((key.to_owned(), Some(value)));
    group.add(QUEUE, QUEUE, 0, &mut changes);
}
