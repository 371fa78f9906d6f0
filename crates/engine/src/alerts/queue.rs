//! The alerts that wait for one hook. Every change to them is also added to the database's next transaction.

use std::collections::BTreeMap;

use fishweir_store::CommitGroup;

use super::saved::{Waiting, put_waiting};
use super::{Alert, AlertFilter, Topic};

pub(super) const MAX_FEED_ALERTS: usize = 10_000;
/// These have a bound of their own, so that feeds cannot push them out.
const MAX_PROBLEMS: usize = 1_000;

pub(super) struct HookQueue {
    id: String,
    filter: AlertFilter,
    /// By a number that counts up.
    waiting: BTreeMap<u64, Waiting>,
    next_number: u64,
    /// Alerts from this number on are not sent yet, because their commit has not been tried.
    released_until: u64,
    /// How many alerts the hook will never get that no notice has counted.
    pub(super) missed: usize,
}

impl HookQueue {
    pub(super) fn new(id: String, filter: AlertFilter, waiting: BTreeMap<u64, Waiting>) -> Self {
        let next_number = waiting.last_key_value().map_or(0, |(number, _)| number.saturating_add(1));
        Self { id, filter, waiting, next_number, released_until: next_number, missed: 0 }
    }

    /// Adds those of `alerts` that the hook wants, which come worst first. In a full queue they displace older ones.
    pub(super) fn add(&mut self, alerts: &[Alert], unlisted_feeds: usize, group: &mut CommitGroup) {
        self.missed += if self.filter.admits_topic(Topic::Feed) { unlisted_feeds } else { 0 };
        for (is_feed, max) in [(true, MAX_FEED_ALERTS), (false, MAX_PROBLEMS)] {
            let is_alike = |alert: &Alert| (alert.topic() == Topic::Feed) == is_feed;
            let new: Vec<_> =
                alerts.iter().filter(|it| is_alike(it) && self.filter.admits_change(it)).collect();
            let alike = self.waiting.iter().rev().filter(|(_, it)| is_alike(&it.alert));
            let displaced: Vec<_> =
                alike.skip(max.saturating_sub(new.len())).map(|(number, _)| *number).collect();
            self.missed += new.len().saturating_sub(max);
            self.give_up(displaced, group);
            for alert in new.into_iter().take(max) {
                let waiting = Waiting { alert: alert.clone(), tries: 0 };
                put_waiting(group, &self.id, self.next_number, Some(&waiting));
                self.waiting.insert(self.next_number, waiting);
                self.next_number += 1;
            }
        }
    }

    pub(super) fn release(&mut self) {
        self.released_until = self.next_number;
    }

    /// The alerts that may be sent, oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, &Waiting)> {
        self.waiting.range(..self.released_until).map(|(number, waiting)| (*number, waiting))
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn remove(&mut self, number: u64, group: &mut CommitGroup) -> bool {
        put_waiting(group, &self.id, number, None);
        self.waiting.remove(&number).is_some()
    }

    /// Removes alerts that the hook will never get.
    pub(super) fn give_up(&mut self, numbers: Vec<u64>, group: &mut CommitGroup) {
        for number in numbers {
            self.missed += usize::from(self.remove(number, group));
        }
    }

    pub(super) fn count_try(&mut self, number: u64, group: &mut CommitGroup) {
        if let Some(waiting) = self.waiting.get_mut(&number) {
            waiting.tries += 1;
            put_waiting(group, &self.id, number, Some(waiting));
        }
    }
}
