//! The rate limit of one collector or one key.

use std::time::Duration;

use crate::shares::STEP;
use crate::stream_shares::{Fill, StreamShares, Unit};
use crate::{Amount, Offer, Quota, Rate, offer};

/// A token bucket that holds one period of the rate. Its state is the time at which it is full again.
#[derive(Debug)]
pub(crate) struct TokenBucket {
    per_s: f64,
    depth_s: f64,
    unit: Unit,
    full_at_s: f64,
    shares: StreamShares,
}

impl TokenBucket {
    pub(crate) fn new(rate: Rate) -> Self {
        let (per_s, Quota { unit, period_s, .. }) = (rate.per_second(), rate.quota());
        // It holds at least one event and up to a second more, so that the time between polls is not lost.
        let depth_s = ((1.0 + per_s.min(1.0)) / per_s).max(period_s.into());
        Self { per_s, depth_s, unit, full_at_s: 0.0, shares: StreamShares::default() }
    }

    /// A bucket for `rate` with the same part of its burst used, so that a change grants no new burst. What was
    /// taken beyond the burst is forgiven, because at a much lower rate it could take days to repay.
    pub(crate) fn with_rate(mut self, rate: Rate, now: Duration) -> Self {
        let new = Self::new(rate);
        if (new.per_s, new.depth_s, new.unit) == (self.per_s, self.depth_s, self.unit) {
            return self;
        }
        let used_part = (self.used(now) / self.depth()).min(1.0);
        self.shares.scale(new.depth() / self.depth());
        Self { full_at_s: now.as_secs_f64() + used_part * new.depth_s, shares: self.shares, ..new }
    }

    fn depth(&self) -> f64 {
        self.depth_s * self.per_s
    }

    /// The tokens that it lacks.
    pub(crate) fn used(&self, now: Duration) -> f64 {
        (self.full_at_s - now.as_secs_f64()).max(0.0) * self.per_s
    }

    /// How many streams it tells apart.
    pub(crate) fn streams(&self) -> usize {
        self.shares.len()
    }

    /// Makes it at least as empty as `other`.
    pub(crate) fn lower_to(&mut self, other: &Self) {
        self.full_at_s = self.full_at_s.max(other.full_at_s);
    }

    fn room(&self, now: Duration) -> Amount {
        let saved_s = self.depth_s - (self.full_at_s - now.as_secs_f64()).max(0.0);
        // The addend keeps rounding from turning a whole number into the one below.
        let room = (saved_s * self.per_s + 1e-3) as u64;
        match self.unit {
            Unit::Events => Amount::new(room, u64::MAX),
            Unit::Bytes => Amount::new(u64::MAX, room),
        }
    }

    /// When the bucket holds one [`STEP`] of tokens. Waiting for that keeps a backlog from being read one
    /// event at a time.
    pub(crate) fn ready_at(&self) -> Duration {
        let at_s = self.full_at_s - self.depth_s + STEP.as_secs_f64().max(1.0 / self.per_s);
        Duration::try_from_secs_f64(at_s.max(0.0)).unwrap_or(Duration::MAX)
    }

    pub(crate) fn allowance(&self, now: Duration) -> Amount {
        if now < self.ready_at() { Amount::NONE } else { self.room(now) }
    }

    /// Lowers each offer to its stream's fair part of the tokens.
    pub(crate) fn trim(&mut self, offers: &mut [&mut Offer], now: Duration) {
        let fill = Fill { level: self.used(now), depth: self.depth(), unit: self.unit };
        self.shares.trim(offers, fill);
    }

    /// Spends what is left of offers that it has trimmed.
    pub(crate) fn spend_offers(&mut self, offers: &[&mut Offer], max_streams: usize, now: Duration) {
        self.shares.charge(offers, self.unit, max_streams);
        self.spend(offer::total(offers), now);
    }

    pub(crate) fn spend(&mut self, taken: Amount, now: Duration) {
        self.full_at_s = self.full_at_s.max(now.as_secs_f64()) + self.unit.of(taken) / self.per_s;
    }
}
