//! Keeps the ledger true to the queue. Pure.
//!
//! Events that the queue's policy deletes count as dropped at once, though a destination's cursor passes
//! them only later. And an event counts once in the totals, when its last destination has passed it.

use std::collections::BTreeMap;

use fishweir_store::{CommitGroup, DestinationCounts, Ledger, Position};

use crate::debts::Debts;

#[derive(Clone, Copy, Debug, Default)]
struct Account {
    /// Deleted, and not yet in the journal.
    unbooked: u64,
    /// Counted as dropped, and not yet passed.
    prepaid: u64,
    /// Dropped in other ways in this run.
    lost: u64,
}

impl Account {
    fn book(&mut self) -> DestinationCounts {
        self.prepaid += self.unbooked;
        DestinationCounts { dropped: std::mem::take(&mut self.unbooked), ..Default::default() }
    }

    /// How many of `events` have not been counted before.
    fn uncounted(&mut self, events: u64) -> u64 {
        let counted = events.min(self.prepaid);
        self.prepaid -= counted;
        events - counted
    }
}

#[derive(Debug)]
pub(crate) struct Arrears {
    /// The cursors that are in the journal, committed or not.
    entered: BTreeMap<String, Position>,
    followers: BTreeMap<String, Account>,
    overall: Account,
}

impl Arrears {
    pub(crate) fn new(debts: &Debts, ledger: &Ledger) -> Self {
        let account = |waiting: u64, counts: Option<&DestinationCounts>| Account {
            prepaid: counts.map_or(0, |counts| waiting.saturating_sub(counts.queued())),
            ..Account::default()
        };
        let follower =
            |(name, waiting): (&str, u64)| (name.to_owned(), account(waiting, ledger.destinations.get(name)));
        Self {
            entered: debts.cursors.clone(),
            followers: debts.waiting().into_iter().map(follower).collect(),
            overall: account(debts.pending(&debts.cursors, 0..u64::MAX), Some(&ledger.overall)),
        }
    }

    /// Hears that the events in `gone` were deleted, when the followers had `read` so far.
    pub(crate) fn write_off(
        &mut self,
        debts: &Debts,
        read: &BTreeMap<String, Position>,
        gone: std::ops::Range<u64>,
    ) {
        self.overall.unbooked += debts.pending(read, gone.clone());
        for name in debts.waiting().into_keys() {
            let owed = debts.owed(name, read.get(name).copied().unwrap_or_default());
            let events =
                owed.map(|it| it.end.events.min(gone.end).saturating_sub(it.start.events.max(gone.start)));
            self.followers.entry(name.to_owned()).or_default().unbooked += events.sum::<u64>();
        }
    }

    /// Writes off what is still owed of the events before `first`, which are gone. A follower may have read
    /// them before they were deleted, in a run that ended before it could deliver them.
    pub(crate) fn write_off_before(&mut self, debts: &Debts, first: u64) {
        self.write_off(debts, &debts.cursors, 0..first);
        for account in self.followers.values_mut().chain([&mut self.overall]) {
            account.unbooked = account.unbooked.saturating_sub(account.prepaid);
        }
    }

    /// Adds what has been written off to `group`, and returns the number of those events.
    pub(crate) fn book(&mut self, group: &mut CommitGroup) -> u64 {
        self.followers.iter_mut().for_each(|(name, account)| group.count_destination(name, account.book()));
        let counts = self.overall.book();
        group.count_overall(counts);
        counts.dropped
    }

    /// Adds to `group` that `name` has reached `cursor`, and got `delivered` events but not `missed` ones.
    /// Returns what that adds to the dropped events in the totals, and to its own.
    pub(crate) fn advance(
        &mut self,
        debts: &Debts,
        name: &str,
        cursor: Position,
        (delivered, missed): (u64, u64),
        group: &mut CommitGroup,
    ) -> (u64, u64) {
        let written_off = self.book(group);
        let account = self.followers.entry(name.to_owned()).or_default();
        let dropped = account.uncounted(missed);
        account.lost += dropped;
        group.count_destination(name, DestinationCounts { accepted: 0, delivered, dropped });

        let before = debts.pending(&self.entered, 0..u64::MAX);
        self.entered.insert(name.to_owned(), cursor);
        let settled =
            self.overall.uncounted(before.saturating_sub(debts.pending(&self.entered, 0..u64::MAX)));
        let most_lost = self.followers.values().map(|account| account.lost).max().unwrap_or(0);
        let lost = settled.min(most_lost - self.overall.lost);
        self.overall.lost += lost;
        group.count_overall(DestinationCounts { accepted: 0, delivered: settled - lost, dropped: lost });
        (written_off + lost, dropped)
    }
}
