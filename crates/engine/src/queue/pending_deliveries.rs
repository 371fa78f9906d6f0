//! Tracks which stored events wait for which destination, and which nobody needs any more.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fishweir_event::codec::{self, CodecError};
use fishweir_store::Position;

const VERSION: u8 = 1;

/// The destinations of the events from `start` up to the next routing. Runs may have different destinations.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Routing {
    start: Position,
    /// Whether the store was itself a destination.
    is_kept: bool,
    destinations: BTreeSet<String>,
}

type StoredRouting = ([u64; 3], bool, BTreeSet<String>);

/// Events from before the first routing are kept, and wait for no destination.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PendingDeliveries {
    routings: Vec<Routing>,
    /// The committed end of the store.
    pub(crate) end: Position,
    /// For each destination, the committed position before which nothing waits for it.
    pub(crate) cursors: BTreeMap<String, Position>,
}

impl PendingDeliveries {
    /// Loads the routings that [`encode`](Self::encode) made. Returns false if `bytes` have another form.
    #[must_use]
    pub(crate) fn decode(&mut self, bytes: &[u8]) -> bool {
        let Ok(stored) = codec::decode_versioned::<Vec<StoredRouting>>(VERSION, bytes) else { return false };
        let routing = |([segment, offset, events], is_kept, destinations): StoredRouting| Routing {
            start: Position { segment, offset, events },
            is_kept,
            destinations,
        };
        self.routings = stored.into_iter().map(routing).collect();
        true
    }

    pub(crate) fn encode(&self) -> Result<Vec<u8>, CodecError> {
        let stored = |Routing { start, is_kept, destinations }: &Routing| -> StoredRouting {
            ([start.segment, start.offset, start.events], *is_kept, destinations.clone())
        };
        codec::encode_versioned(VERSION, &self.routings.iter().map(stored).collect::<Vec<_>>())
    }

    /// Routes the events that are stored from now on to `destinations`.
    pub(crate) fn set_routing(&mut self, is_kept: bool, destinations: BTreeSet<String>) {
        let end = self.end;
        // After a repair the store can be shorter than it was, and new events reuse the lost numbers.
        self.routings.retain(|routing| routing.start.events < end.events);
        let mut routings: Vec<_> =
            self.with_ends().map(|(routing, until)| (routing.clone(), until)).collect();
        for (routing, until) in &mut routings {
            routing.destinations.retain(|name| self.cursor(name).events < until.events);
        }
        self.routings = routings.into_iter().map(|(routing, _)| routing).collect();
        self.routings.push(Routing { start: end, is_kept, destinations });
        self.routings.dedup_by(|routing, before| {
            (routing.is_kept, &routing.destinations) == (before.is_kept, &before.destinations)
        });
    }

    pub(crate) fn cursor(&self, name: &str) -> Position {
        self.cursors.get(name).copied().unwrap_or_default()
    }

    /// Each routing, with its committed end.
    fn with_ends(&self) -> impl Iterator<Item = (&Routing, Position)> {
        let ends = self.routings.iter().skip(1).map(|next| next.start.min(self.end)).chain([self.end]);
        self.routings.iter().zip(ends)
    }

    /// The ranges after `from` that are for `name`, in order. None is empty.
    pub(crate) fn ranges_for(&self, name: &str, from: Position) -> impl Iterator<Item = Range<Position>> {
        let matching = self.with_ends().filter(move |(routing, _)| routing.destinations.contains(name));
        matching
            .map(move |(routing, until)| routing.start.max(from)..until)
            .filter(|it| it.start.events < it.end.events)
    }

    /// The number of events that wait for each destination that has any waiting.
    pub(crate) fn waiting(&self) -> BTreeMap<&str, u64> {
        let count =
            |name| self.ranges_for(name, self.cursor(name)).map(|it| it.end.events - it.start.events).sum();
        let names = self.routings.iter().flat_map(|routing| &routing.destinations).map(String::as_str);
        names.map(|name| (name, count(name))).filter(|(_, events)| *events > 0).collect()
    }

    /// How many of `events` wait for any destination, if the destinations are at `cursors`.
    pub(crate) fn count(&self, cursors: &BTreeMap<String, Position>, events: Range<u64>) -> u64 {
        let count = |(routing, until): (&Routing, Position)| {
            let slowest =
                routing.destinations.iter().map(|name| cursors.get(name).map_or(0, |it| it.events)).min()?;
            until.events.min(events.end).checked_sub(slowest.max(routing.start.events).max(events.start))
        };
        self.with_ends().filter_map(count).sum()
    }

    /// Whether any of `events` was written while the store was a destination.
    pub(crate) fn keeps_any(&self, events: &Range<u64>) -> bool {
        let overlap = |(routing, until): (&Routing, Position)| {
            until.events.min(events.end).saturating_sub(routing.start.events.max(events.start))
        };
        self.with_ends().filter(|(routing, _)| !routing.is_kept).map(overlap).sum::<u64>()
            < events.end - events.start
    }

    /// The events that the store does not keep, and that all their destinations have.
    pub(crate) fn removable(&self) -> Vec<Range<u64>> {
        let mut removable = Vec::<Range<u64>>::new();
        for (routing, until) in self.with_ends().filter(|(routing, _)| !routing.is_kept) {
            let end =
                routing.destinations.iter().map(|name| self.cursor(name).events).fold(until.events, u64::min);
            match removable.last_mut() {
                _ if end <= routing.start.events => {}
                Some(last) if last.end == routing.start.events => last.end = end,
                _ => removable.push(routing.start.events..end),
            }
        }
        removable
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
        let mut pending = PendingDeliveries { end: at(3), ..PendingDeliveries::default() };
        pending.set_routing(true, ["ab".to_owned()].into());
        let golden = [1, 1, 0, 30, 3, 1, 1, 2, b'a', b'b'];
        assert_eq!(pending.encode().unwrap(), golden);
        let mut decoded = PendingDeliveries { end: at(3), ..PendingDeliveries::default() };
        assert!(decoded.decode(&golden) && !decoded.decode(&[2, 0]));
        assert_eq!(decoded, pending);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

        /// The model lists, for each event, whether it is kept and who has yet to get it.
        #[test]
        fn each_event_waits_for_the_destinations_of_its_run_and_is_freed_only_after_them(
            runs in prop::collection::vec((any::<bool>(), any::<[bool; 3]>(), 0..4u64, [0..6usize, 0..6, 0..6]), 0..20),
        ) {
            let (mut pending, mut model) = (PendingDeliveries::default(), Vec::<(bool, BTreeSet<String>)>::new());
            for (is_kept, present, stored, deliveries) in runs {
                let destinations: BTreeSet<_> =
                    NAMES.iter().zip(present).filter(|it| it.1).map(|it| it.0.to_string()).collect();
                pending.set_routing(is_kept, destinations.clone());
                pending.end = at(pending.end.events + stored);
                model.resize(pending.end.events as usize, (is_kept, destinations));
                for (name, delivered) in NAMES.into_iter().zip(deliveries) {
                    let events = pending.ranges_for(name, pending.cursor(name)).flat_map(|it| it.start.events..it.end.events);
                    let events: Vec<_> = events.collect();
                    let expected = (0..).zip(&model).filter(|it| it.1.1.contains(name)).map(|it| it.0);
                    prop_assert_eq!(&events, &expected.collect::<Vec<u64>>());
                    prop_assert_eq!(pending.waiting().get(name).copied().unwrap_or(0), events.len() as u64);
                    for event in events.into_iter().take(delivered) {
                        model[event as usize].1.remove(name);
                        pending.cursors.insert(name.to_owned(), at(event + 1));
                    }
                }
                let free = (0..).zip(&model).filter(|(_, it)| !it.0 && it.1.is_empty()).map(|it| it.0);
                let removable: Vec<_> = pending.removable().into_iter().flatten().collect();
                prop_assert_eq!(removable, free.collect::<Vec<u64>>());
            }
        }
    }
}
