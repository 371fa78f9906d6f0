//! Which stored events are owed to which destination, and which nobody needs any more. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fishweir_event::codec::{self, CodecError};
use fishweir_store::Position;

const VERSION: u8 = 1;

/// A stretch of the store that was written for the same destinations. It ends where the next begins.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Era {
    start: Position,
    /// Whether the store was itself a destination.
    is_kept: bool,
    followers: BTreeSet<String>,
}

type StoredEra = ([u64; 3], bool, BTreeSet<String>);

/// Events from before the first era are kept, and owed to nobody.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Debts {
    eras: Vec<Era>,
    /// The committed end of the store.
    pub(crate) end: Position,
    /// For each follower, the committed place before which it is owed nothing.
    pub(crate) cursors: BTreeMap<String, Position>,
}

impl Debts {
    /// Takes up the eras that [`encode`](Self::encode) made. Returns false if it did not make these.
    #[must_use]
    pub(crate) fn decode(&mut self, bytes: &[u8]) -> bool {
        let Ok(stored) = codec::decode_versioned::<Vec<StoredEra>>(VERSION, bytes) else { return false };
        let era = |([segment, offset, events], is_kept, followers): StoredEra| Era {
            start: Position { segment, offset, events },
            is_kept,
            followers,
        };
        self.eras = stored.into_iter().map(era).collect();
        true
    }

    pub(crate) fn encode(&self) -> Result<Vec<u8>, CodecError> {
        let stored = |Era { start, is_kept, followers }: &Era| -> StoredEra {
            ([start.segment, start.offset, start.events], *is_kept, followers.clone())
        };
        codec::encode_versioned(VERSION, &self.eras.iter().map(stored).collect::<Vec<_>>())
    }

    /// Makes the events that are stored from now on owed to `followers`.
    pub(crate) fn begin_era(&mut self, is_kept: bool, followers: BTreeSet<String>) {
        let end = self.end;
        // After a repair the store can be shorter than it was, and new events reuse the lost numbers.
        self.eras.retain(|era| era.start.events < end.events);
        let mut eras: Vec<_> = self.stretches().map(|(era, until)| (era.clone(), until)).collect();
        for (era, until) in &mut eras {
            era.followers.retain(|name| self.cursor(name).events < until.events);
        }
        self.eras = eras.into_iter().map(|(era, _)| era).collect();
        self.eras.push(Era { start: end, is_kept, followers });
        self.eras
            .dedup_by(|era, before| (era.is_kept, &era.followers) == (before.is_kept, &before.followers));
    }

    pub(crate) fn cursor(&self, name: &str) -> Position {
        self.cursors.get(name).copied().unwrap_or_default()
    }

    /// Each era, with its committed end.
    fn stretches(&self) -> impl Iterator<Item = (&Era, Position)> {
        let ends = self.eras.iter().skip(1).map(|next| next.start.min(self.end)).chain([self.end]);
        self.eras.iter().zip(ends)
    }

    /// The stretches after `from` that are owed to `name`, in order. None is empty.
    pub(crate) fn owed(&self, name: &str, from: Position) -> impl Iterator<Item = Range<Position>> {
        let its_own = self.stretches().filter(move |(era, _)| era.followers.contains(name));
        its_own
            .map(move |(era, until)| era.start.max(from)..until)
            .filter(|it| it.start.events < it.end.events)
    }

    /// The number of events that wait for each follower that has any waiting.
    pub(crate) fn waiting(&self) -> BTreeMap<&str, u64> {
        let count = |name| self.owed(name, self.cursor(name)).map(|it| it.end.events - it.start.events).sum();
        let names = self.eras.iter().flat_map(|era| &era.followers).map(String::as_str);
        names.map(|name| (name, count(name))).filter(|(_, events)| *events > 0).collect()
    }

    /// How many of `events` are owed to anyone, if the followers are at `cursors`.
    pub(crate) fn pending(&self, cursors: &BTreeMap<String, Position>, events: Range<u64>) -> u64 {
        let pending = |(era, until): (&Era, Position)| {
            let slowest =
                era.followers.iter().map(|name| cursors.get(name).map_or(0, |it| it.events)).min()?;
            until.events.min(events.end).checked_sub(slowest.max(era.start.events).max(events.start))
        };
        self.stretches().filter_map(pending).sum()
    }

    /// Whether any of `events` was written while the store was a destination.
    pub(crate) fn keeps_any(&self, events: &Range<u64>) -> bool {
        let overlap = |(era, until): (&Era, Position)| {
            until.events.min(events.end).saturating_sub(era.start.events.max(events.start))
        };
        self.stretches().filter(|(era, _)| !era.is_kept).map(overlap).sum::<u64>() < events.end - events.start
    }

    /// The numbers of the events that were only passing through, and that every follower has.
    pub(crate) fn settled(&self) -> Vec<Range<u64>> {
        let mut settled = Vec::<Range<u64>>::new();
        for (era, until) in self.stretches().filter(|(era, _)| !era.is_kept) {
            let end = era.followers.iter().map(|name| self.cursor(name).events).fold(until.events, u64::min);
            match settled.last_mut() {
                _ if end <= era.start.events => {}
                Some(last) if last.end == era.start.events => last.end = end,
                _ => settled.push(era.start.events..end),
            }
        }
        settled
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const NAMES: [&str; 3] = ["a", "b", "c"];

    fn at(events: u64) -> Position {
        Position { segment: 0, offset: events * 10, events }
    }

    #[test]
    fn the_stored_form_is_stable() {
        let mut debts = Debts { end: at(3), ..Debts::default() };
        debts.begin_era(true, ["ab".to_owned()].into());
        let golden = [1, 1, 0, 30, 3, 1, 1, 2, b'a', b'b'];
        assert_eq!(debts.encode().unwrap(), golden);
        let mut decoded = Debts { end: at(3), ..Debts::default() };
        assert!(decoded.decode(&golden) && !decoded.decode(&[2, 0]));
        assert_eq!(decoded, debts);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

        /// The model lists, for each event, whether it is kept and who has yet to get it.
        #[test]
        fn each_event_is_owed_to_the_destinations_of_its_run_and_freed_only_after_them(
            runs in prop::collection::vec((any::<bool>(), any::<[bool; 3]>(), 0..4u64, [0..6usize, 0..6, 0..6]), 0..20),
        ) {
            let (mut debts, mut model) = (Debts::default(), Vec::<(bool, BTreeSet<String>)>::new());
            for (is_kept, present, stored, deliveries) in runs {
                let followers: BTreeSet<_> =
                    NAMES.iter().zip(present).filter(|it| it.1).map(|it| it.0.to_string()).collect();
                debts.begin_era(is_kept, followers.clone());
                debts.end = at(debts.end.events + stored);
                model.resize(debts.end.events as usize, (is_kept, followers));
                for (name, delivered) in NAMES.into_iter().zip(deliveries) {
                    let owed = debts.owed(name, debts.cursor(name)).flat_map(|it| it.start.events..it.end.events);
                    let owed: Vec<_> = owed.collect();
                    let expected = (0..).zip(&model).filter(|it| it.1.1.contains(name)).map(|it| it.0);
                    prop_assert_eq!(&owed, &expected.collect::<Vec<u64>>());
                    prop_assert_eq!(debts.waiting().get(name).copied().unwrap_or(0), owed.len() as u64);
                    for event in owed.into_iter().take(delivered) {
                        model[event as usize].1.remove(name);
                        debts.cursors.insert(name.to_owned(), at(event + 1));
                    }
                }
                let free = (0..).zip(&model).filter(|(_, it)| !it.0 && it.1.is_empty()).map(|it| it.0);
                let settled: Vec<_> = debts.settled().into_iter().flatten().collect();
                prop_assert_eq!(settled, free.collect::<Vec<u64>>());
            }
        }
    }
}
