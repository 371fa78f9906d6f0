//! Counts an event once in the ledger's totals, although routes have put a copy of it in several logs.
//!
//! Each log reports which of its queued copies were delivered or dropped. A copy that no other log
//! shares is an event. For a batch whose events are shared, this remembers how many each set of logs has.

use fishweir_event::codec::{self, CodecError};
use serde::{Deserialize, Serialize};

const VERSION: u8 = 1;
/// Past this, neighbouring batches are merged. The totals then count some events as queued for a little longer.
const MAX_BATCHES: usize = 128;
/// Past this, the rarest sets of logs are merged, with the same effect.
const MAX_SETS: usize = 32;

/// The main log is 0. The others keep their numbers from run to run.
pub(crate) type LogNumber = usize;
/// Some logs, as [`bit`]s, and the number of events that are in exactly those.
pub(crate) type LogSet = (u64, u64);

/// Logs that share a bit count as both having an event, which can only delay its count.
pub(crate) fn bit(log: LogNumber) -> u64 {
    1 << (log % 64)
}

/// Copies or events that are no longer queued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Settled {
    pub(crate) delivered: u64,
    pub(crate) dropped: u64,
}

/// Neighbouring copies in one log that are no longer queued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Passed {
    /// The copies before them that stay queued, for a destination that these were not for.
    pub(crate) skipped: u64,
    pub(crate) copies: Settled,
}

/// One log's copies of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Part {
    log: LogNumber,
    /// The copies that wait in the log before these.
    ahead: u64,
    queued: u64,
    dropped: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct SharedBatch {
    parts: Vec<Part>,
    sets: Vec<LogSet>,
    /// How many of its events the totals count as queued, and as dropped.
    queued: u64,
    dropped: u64,
}

impl SharedBatch {
    /// The most events that can have the `copies` of each part. It is exact if only one part has any, or if
    /// each has all of its copies or none. A log is read in whole batches, so that is the rule.
    fn events_with(&self, copies: impl Fn(&Part) -> u64) -> u64 {
        let logs = self.parts.iter().filter(|it| copies(it) > 0).fold(0, |logs, it| logs | bit(it.log));
        let in_sets = self.sets.iter().filter(|(set, _)| set & logs != 0).map(|(_, events)| events).sum();
        self.parts.iter().map(copies).sum::<u64>().min(in_sets)
    }

    /// Whether its remaining copies can be counted as events, like those that were never shared.
    fn is_done(&self) -> bool {
        let is_exact = self.queued == self.parts.iter().map(|part| part.queued).sum::<u64>();
        self.queued == 0 || (is_exact && self.parts.iter().all(|part| part.dropped == 0))
    }

    fn add_set(&mut self, (logs, events): LogSet) {
        match self.sets.iter_mut().find(|(known, _)| *known == logs) {
            Some((_, known)) => *known += events,
            None => self.sets.push((logs, events)),
        }
        if self.sets.len() > MAX_SETS {
            self.sets.sort_by_key(|(_, events)| std::cmp::Reverse(*events));
            let rarest = self.sets.split_off(MAX_SETS - 1);
            self.sets.extend(rarest.into_iter().reduce(|all, next| (all.0 | next.0, all.1 + next.1)));
        }
    }

    /// Takes in the batch after it, and the unshared copies between the two.
    fn merge(&mut self, later: Self) {
        for part in later.parts {
            let Some(own) = self.parts.iter_mut().find(|own| own.log == part.log) else {
                self.parts.push(part);
                continue;
            };
            let between = part.ahead.saturating_sub(own.ahead + own.queued);
            own.queued += between + part.queued;
            own.dropped += part.dropped;
            self.queued += between;
            self.add_set((bit(part.log), between));
        }
        later.sets.into_iter().for_each(|set| self.add_set(set));
        self.queued += later.queued;
        self.dropped += later.dropped;
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Overlaps {
    /// The destination of each log but the main one, in the order of their numbers.
    destinations: Vec<String>,
    /// The copies that the ledger counts as queued in each of those logs.
    queued: Vec<u64>,
    /// The same for the main log. It is not stored, because it follows from the ledger.
    queued_in_main: u64,
    /// Oldest first.
    batches: Vec<SharedBatch>,
}

impl Overlaps {
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, CodecError> {
        let (logs, batches): (Vec<(String, u64)>, _) = codec::decode_versioned(VERSION, bytes)?;
        let (destinations, queued) = logs.into_iter().unzip();
        Ok(Self { destinations, queued, queued_in_main: 0, batches })
    }

    pub(crate) fn encode(&self) -> Result<Vec<u8>, CodecError> {
        let logs: Vec<_> = self.destinations.iter().zip(&self.queued).collect();
        codec::encode_versioned(VERSION, &(logs, &self.batches))
    }

    /// Works out the main log's queued copies from the `queued` events of the totals, and returns them.
    pub(crate) fn restore_main(&mut self, queued: u64) -> u64 {
        let in_batches: u64 = self.batches.iter().flat_map(|it| &it.parts).map(|part| part.queued).sum();
        let extra_copies = in_batches.saturating_sub(self.batches.iter().map(|it| it.queued).sum());
        self.queued_in_main = (queued + extra_copies).saturating_sub(self.queued.iter().sum());
        self.queued_in_main
    }

    /// The number of the log of `destination`, and the copies that are queued in it.
    pub(crate) fn log_of(&mut self, destination: &str) -> (LogNumber, u64) {
        let index = self.destinations.iter().position(|known| known == destination).unwrap_or_else(|| {
            self.destinations.push(destination.to_owned());
            self.queued.push(0);
            self.queued.len() - 1
        });
        (index + 1, self.queued[index])
    }

    /// Whether anything waits outside the main log. If nothing does, the stored form cannot change.
    pub(crate) fn is_in_use(&self) -> bool {
        !self.batches.is_empty() || self.queued.iter().any(|queued| *queued > 0)
    }

    fn queued_mut(&mut self, log: LogNumber) -> &mut u64 {
        log.checked_sub(1).and_then(|index| self.queued.get_mut(index)).unwrap_or(&mut self.queued_in_main)
    }

    /// Records a batch that has put `copies` in each of some logs. `sets` says how they share its events.
    pub(crate) fn add(&mut self, copies: &[(LogNumber, u64)], sets: &[LogSet]) {
        let part = |&(log, queued): &(LogNumber, u64)| {
            let in_log = self.queued_mut(log);
            *in_log += queued;
            Part { log, ahead: *in_log - queued, queued, dropped: 0 }
        };
        let parts = copies.iter().filter(|(_, queued)| *queued > 0).map(part).collect();
        let queued = sets.iter().map(|(_, events)| events).sum();
        let mut batch = SharedBatch { parts, sets: Vec::new(), queued, dropped: 0 };
        if batch.is_done() {
            return;
        }
        sets.iter().for_each(|set| batch.add_set(*set));
        self.batches.push(batch);
        if self.batches.len() > MAX_BATCHES {
            let size = |index: &usize| self.batches[index - 1].queued + self.batches[*index].queued;
            let index = (1..self.batches.len()).rev().min_by_key(size).unwrap_or(1);
            let later = self.batches.remove(index);
            self.batches[index - 1].merge(later);
        }
    }

    /// Records that some copies in `log` are settled, and returns the events that this settles.
    pub(crate) fn settle(&mut self, log: LogNumber, Passed { skipped, copies }: Passed) -> Settled {
        let total = copies.delivered + copies.dropped;
        let in_log = self.queued_mut(log);
        *in_log = in_log.saturating_sub(total);
        let skipped = skipped.min(*in_log);
        // How many of the `first` settled copies are among the `queued` ones that have `ahead` before them.
        let among = |first: u64, ahead: u64, queued: u64| {
            (skipped + first).min(ahead + queued).saturating_sub(skipped.max(ahead))
        };
        let (mut unshared, mut events) = (copies, Settled::default());
        for batch in &mut self.batches {
            let Some(part) = batch.parts.iter_mut().find(|part| part.log == log) else { continue };
            let passed = among(total, part.ahead, part.queued);
            // Copies that could not be read come before those that could.
            let dropped = among(copies.dropped, part.ahead, part.queued);
            part.ahead -= among(total, 0, part.ahead);
            part.queued -= passed;
            part.dropped += dropped;
            unshared.dropped = unshared.dropped.saturating_sub(dropped);
            unshared.delivered = unshared.delivered.saturating_sub(passed - dropped);
            if passed > 0 {
                let settled = batch.queued.saturating_sub(batch.events_with(|part| part.queued));
                let dropped = settled.min(batch.events_with(|it| it.dropped).saturating_sub(batch.dropped));
                batch.queued -= settled;
                batch.dropped += dropped;
                events.delivered += settled - dropped;
                events.dropped += dropped;
            }
        }
        self.batches.retain(|batch| !batch.is_done());
        Settled {
            delivered: events.delivered + unshared.delivered,
            dropped: events.dropped + unshared.dropped,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn oldest(delivered: u64, dropped: u64) -> Passed {
        Passed { skipped: 0, copies: Settled { delivered, dropped } }
    }

    fn with_three_logs() -> Overlaps {
        let mut overlaps = Overlaps::default();
        assert_eq!([overlaps.log_of("a"), overlaps.log_of("b")], [(1, 0), (2, 0)]);
        overlaps
    }

    #[test]
    fn the_stored_form_is_stable() {
        let mut overlaps = with_three_logs();
        overlaps.add(&[(0, 5), (2, 3)], &[(0b001, 2), (0b101, 3)]);
        let golden = [1, 2, 1, b'a', 0, 1, b'b', 3, 1, 2, 0, 0, 5, 0, 2, 0, 3, 0, 2, 1, 2, 5, 3, 5, 0];
        assert_eq!(overlaps.encode().unwrap(), golden);
        let mut decoded = Overlaps::decode(&golden).unwrap();
        assert_eq!((decoded.restore_main(5), &decoded), (5, &overlaps));
    }

    #[test]
    fn an_event_that_any_log_dropped_counts_as_dropped_once() {
        let mut overlaps = with_three_logs();
        overlaps.add(&[(0, 4), (1, 2), (2, 2)], &[(0b001, 2), (0b111, 2)]);
        let dropped = oldest(0, 2);
        assert_eq!([overlaps.settle(1, dropped), overlaps.settle(2, dropped)], [Settled::default(); 2]);
        assert_eq!(overlaps.settle(0, oldest(4, 0)), Settled { delivered: 2, dropped: 2 });
        assert!(!overlaps.is_in_use());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), cases: 64, ..ProptestConfig::default() })]

        /// The model keeps, for each event, the logs that still have it. A log delivers whole batches.
        #[test]
        fn the_queued_events_are_exact_until_batches_are_merged_and_always_come_to_zero(
            actions in prop::collection::vec((0..12usize, prop::collection::vec(1..8u64, 1..5)), 0..500),
        ) {
            let (mut overlaps, mut model) = (with_three_logs(), Vec::<u64>::new());
            let mut logs: [VecDeque<Vec<usize>>; 3] = Default::default();
            let (mut queued, mut has_merged) = (0, false);
            let drain = (0..1500).map(|turn| (turn % 3, Vec::new()));
            for (action, events) in actions.into_iter().chain(drain) {
                if action >= 3 {
                    let (mut copies, first) = (Vec::new(), model.len());
                    model.extend(&events);
                    for (log, batches) in logs.iter_mut().enumerate() {
                        let own: Vec<_> = (first..model.len()).filter(|at| model[*at] & bit(log) != 0).collect();
                        copies.push((log, own.len() as u64));
                        batches.push_back(own);
                    }
                    has_merged |= overlaps.batches.len() == MAX_BATCHES;
                    overlaps.add(&copies, &events.iter().map(|logs| (*logs, 1)).collect::<Vec<_>>());
                    queued += events.len() as u64;
                } else if let Some(own) = logs[action].pop_front() {
                    own.iter().for_each(|at| model[*at] &= !bit(action));
                    queued -= overlaps.settle(action, oldest(own.len() as u64, 0)).delivered;
                }
                let expected = model.iter().filter(|logs| **logs != 0).count() as u64;
                prop_assert!(queued == expected || (has_merged && queued > expected));
                prop_assert_eq!(overlaps.queued_in_main, overlaps.clone().restore_main(queued));
            }
            prop_assert_eq!((queued, overlaps.is_in_use()), (0, false));
        }
    }
}
