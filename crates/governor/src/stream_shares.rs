//! Max-min fair shares of one leaky bucket, among the streams that fill it. It decides whose events are dropped.
//!
//! Each stream has its part of the bucket's level, and all parts drain at the same pace. Free room goes to whoever
//! asks. A stream with less than an equal part may also overfill the bucket, which the others then make up for. So
//! a flood that keeps the bucket full takes nothing from a quiet stream.

use std::collections::{BTreeSet, HashMap};

use crate::{Amount, Offer};

/// The most streams that are told apart at once. Further ones count as one stream.
pub(crate) const MAX_STREAMS: usize = 10_000;
const OTHER_STREAMS: u64 = u64::MAX;
/// With a smaller part, a stream would never have room for a whole event.
const MIN_PART_EVENTS: f64 = 2.0;
/// How far the bucket may be overfilled, as a multiple of its depth. The last of that is kept for streams that
/// ask for no more than their part.
const NOISY_CEILING: f64 = 1.5;
const QUIET_CEILING: f64 = 2.0;

/// What a bucket counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Events,
    Bytes,
}

impl Unit {
    pub(crate) fn of(self, amount: Amount) -> f64 {
        match self {
            Self::Events => amount.events as f64,
            Self::Bytes => amount.bytes as f64,
        }
    }
}

/// A leaky bucket at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fill {
    pub(crate) level: f64,
    pub(crate) depth: f64,
    pub(crate) unit: Unit,
}

#[derive(Debug, Default)]
pub(crate) struct StreamShares {
    total_level: f64,
    /// How far one large event took the bucket past [`NOISY_CEILING`]. It does not use up the quiet streams' room.
    overshoot: f64,
    /// While `empty_at` has no entries, this stream has the whole level. That case allocates nothing.
    only_stream: u64,
    /// How much has drained from a stream that was never empty.
    drained: f64,
    /// For each stream that is not empty, the value of `drained` at which it will be.
    empty_at: HashMap<u64, f64>,
    /// The same, in order. The bits of positive numbers sort as the numbers do.
    next_empty: BTreeSet<(u64, u64)>,
}

impl StreamShares {
    /// The streams that take memory.
    pub(crate) fn len(&self) -> usize {
        self.empty_at.len()
    }

    /// Lowers each offer to what its stream may add to the bucket.
    pub(crate) fn trim(&mut self, offers: &mut [&mut Offer], Fill { mut level, depth, unit }: Fill) {
        self.drain_to(level);
        if level <= depth * NOISY_CEILING {
            self.overshoot = 0.0;
        }
        let known = self.len().max(usize::from(self.total_level > 0.0));
        let new = offers.iter().filter(|offer| self.level_of(offer.stream) == 0.0).count();
        let equal_part = depth / (known + new) as f64;
        // What the small offers leave of the free room goes to the large ones.
        offers.sort_by(|a, b| unit.of(a.amount).total_cmp(&unit.of(b.amount)));
        for (remaining, offer) in (1..=offers.len()).rev().zip(offers) {
            let wanted = unit.of(offer.amount);
            let per_event = wanted / offer.amount.events.max(1) as f64;
            let own = equal_part.max(MIN_PART_EVENTS * per_event).min(depth) - self.level_of(offer.stream);
            let is_quiet = wanted <= own;
            let ceiling =
                if is_quiet { depth * QUIET_CEILING + self.overshoot } else { depth * NOISY_CEILING };
            // The addend keeps rounding from turning a whole number into the one below.
            let room = ((depth - level) / remaining as f64).max(own.min(ceiling - level)) + 1e-3;
            if wanted > room {
                // One event may overfill the bucket, or one that is larger than the bucket could never pass.
                offer.amount = offer.amount.first(((room / per_event) as u64).max(u64::from(room >= 1.0)));
            }
            level += unit.of(offer.amount);
            if !is_quiet && offer.amount.events > 0 {
                self.overshoot = self.overshoot.max(level - ceiling);
            }
        }
    }

    /// Adds what is left of `offers` to their streams, of which it tells at most `max_streams` apart.
    pub(crate) fn charge(&mut self, offers: &[&mut Offer], unit: Unit, max_streams: usize) {
        for offer in offers {
            let added = unit.of(offer.amount);
            if added == 0.0 {
                continue;
            }
            if self.len() == 0 && (self.total_level == 0.0 || self.only_stream == offer.stream) {
                self.only_stream = offer.stream;
            } else {
                if self.len() == 0 {
                    self.raise(self.only_stream, self.total_level);
                }
                let has_place = self.len() < max_streams || self.empty_at.contains_key(&offer.stream);
                self.raise(if has_place { offer.stream } else { OTHER_STREAMS }, added);
            }
            self.total_level += added;
        }
    }

    /// Multiplies every stream's level by `factor`, for a bucket whose depth has changed.
    pub(crate) fn scale(&mut self, factor: f64) {
        let old = std::mem::take(self);
        (self.total_level, self.only_stream) = (old.total_level * factor, old.only_stream);
        for (stream, empty_at) in old.empty_at {
            self.raise(stream, (empty_at - old.drained).max(0.0) * factor);
        }
    }

    fn level_of(&self, stream: u64) -> f64 {
        if self.len() == 0 {
            return if stream == self.only_stream { self.total_level } else { 0.0 };
        }
        let empty_at = self.empty_at.get(&stream).or_else(|| self.empty_at.get(&OTHER_STREAMS));
        empty_at.map_or(0.0, |at| at - self.drained)
    }

    fn raise(&mut self, stream: u64, added: f64) {
        let at = self.empty_at.entry(stream).or_insert(self.drained);
        self.next_empty.remove(&(at.to_bits(), stream));
        *at += added;
        self.next_empty.insert((at.to_bits(), stream));
    }

    /// Drains the streams evenly until together they have `level`, and forgets those that are empty.
    fn drain_to(&mut self, level: f64) {
        let mut budget = (self.total_level - level).max(0.0);
        self.total_level -= budget;
        while let Some(&(at, stream)) = self.next_empty.first() {
            let (at, streams) = (f64::from_bits(at), self.len() as f64);
            let needed = (at - self.drained) * streams;
            if needed > budget && level > 0.0 {
                self.drained += budget / streams;
                return;
            }
            (budget, self.drained) = (budget - needed, at);
            self.next_empty.pop_first();
            self.empty_at.remove(&stream);
        }
        if self.drained > 0.0 {
            *self = Self::default();
        }
    }
}
