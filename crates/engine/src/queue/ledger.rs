//! Works out the ledger's delivered and dropped counts for queued events.
//!
//! Events that the queue's policy evicts count as dropped at once, though a destination's cursor passes them
//! only later. In the totals an event counts once, when its last destination has passed it.

use std::collections::BTreeMap;

use fishweir_store::{CommitGroup, DestinationCounts, Ledger, Position};

use super::overlaps::{Passed, Settled};
use super::pending_deliveries::PendingDeliveries;

#[derive(Clone, Copy, Debug, Default)]
struct DropCounts {
    /// Evicted, and not yet added to a commit group.
    unrecorded: u64,
    /// Counted as dropped, and not yet passed by the cursor.
    counted_early: u64,
    /// Dropped in other ways in this run.
    lost: u64,
}

impl DropCounts {
    fn record(&mut self) -> DestinationCounts {
        self.counted_early += self.unrecorded;
        DestinationCounts { dropped: std::mem::take(&mut self.unrecorded), ..Default::default() }
    }

    /// How many of `events` have not been counted before.
    fn uncounted(&mut self, events: u64) -> u64 {
        let counted = events.min(self.counted_early);
        self.counted_early -= counted;
        events - counted
    }
}

#[derive(Debug, Default)]
pub(crate) struct QueueLedger {
    /// The cursors that have been added to a commit group, committed or not.
    cursors: BTreeMap<String, Position>,
    destinations: BTreeMap<String, DropCounts>,
    overall: DropCounts,
    /// The log is that of a routed destination.
    pub(super) has_one_destination: bool,
}

impl QueueLedger {
    pub(crate) fn new(pending: &PendingDeliveries, ledger: &Ledger) -> Self {
        let drops = |waiting: u64, counts: Option<&DestinationCounts>| DropCounts {
            counted_early: counts.map_or(0, |counts| waiting.saturating_sub(counts.queued())),
            ..DropCounts::default()
        };
        let destination =
            |(name, waiting): (&str, u64)| (name.to_owned(), drops(waiting, ledger.destinations.get(name)));
        Self {
            cursors: pending.cursors.clone(),
            destinations: pending.waiting().into_iter().map(destination).collect(),
            overall: drops(pending.count(&pending.cursors, 0..u64::MAX), Some(&ledger.overall)),
            has_one_destination: false,
        }
    }

    /// Counts the `evicted` events as dropped for each destination that has not `read` them.
    pub(crate) fn count_evicted(
        &mut self,
        pending: &PendingDeliveries,
        read: &BTreeMap<String, Position>,
        evicted: std::ops::Range<u64>,
    ) {
        self.overall.unrecorded += pending.count(read, evicted.clone());
        for name in pending.waiting().into_keys() {
            let ranges = pending.ranges_for(name, read.get(name).copied().unwrap_or_default());
            let events = ranges
                .map(|it| it.end.events.min(evicted.end).saturating_sub(it.start.events.max(evicted.start)));
            self.destinations.entry(name.to_owned()).or_default().unrecorded += events.sum::<u64>();
        }
    }

    /// Counts as dropped the undelivered events before `first`, which are gone. A destination may have read
    /// them before they were evicted, in a run that ended before it could deliver them.
    pub(crate) fn count_evicted_before(&mut self, pending: &PendingDeliveries, first: u64) {
        self.count_evicted(pending, &pending.cursors, 0..first);
        for drops in self.destinations.values_mut().chain([&mut self.overall]) {
            drops.unrecorded = drops.unrecorded.saturating_sub(drops.counted_early);
        }
    }

    /// Adds the destinations' new evictions to `group`, and returns them with each event counted once.
    pub(crate) fn record_evictions(&mut self, group: &mut CommitGroup) -> u64 {
        self.destinations.iter_mut().for_each(|(name, drops)| group.count_destination(name, drops.record()));
        self.overall.record().dropped
    }

    /// Adds to `group` that `name` has reached `cursor`, and got the `delivered` events but not the `missed`
    /// ones. Returns the events that no longer wait in this log, and how many more count as dropped for `name`.
    pub(crate) fn advance(
        &mut self,
        pending: &PendingDeliveries,
        name: &str,
        cursor: Position,
        (delivered, missed): (u64, u64),
        group: &mut CommitGroup,
    ) -> (Passed, u64) {
        let evicted = self.record_evictions(group);
        let drops = self.destinations.entry(name.to_owned()).or_default();
        let dropped = drops.uncounted(missed);
        drops.lost += dropped;
        group.count_destination(name, DestinationCounts { accepted: 0, delivered, dropped });

        let earlier = pending.count(&self.cursors, 0..cursor.events.saturating_sub(delivered + missed));
        let skipped = earlier.saturating_sub(self.overall.counted_early);
        let before = pending.count(&self.cursors, 0..u64::MAX);
        self.cursors.insert(name.to_owned(), cursor);
        let passed = self.overall.uncounted(before.saturating_sub(pending.count(&self.cursors, 0..u64::MAX)));
        let most_lost = self.destinations.values().map(|drops| drops.lost).max().unwrap_or(0);
        let lost = passed.min(most_lost - self.overall.lost);
        self.overall.lost += lost;
        // With one destination, that destination's counts are exact where these would be an estimate.
        let (delivered, lost) =
            if self.has_one_destination { (delivered, dropped) } else { (passed - lost, lost) };
        (Passed { skipped, copies: Settled { delivered, dropped: evicted + lost } }, dropped)
    }
}
