//! A collector's own rate limit.

use std::time::Duration;

use crate::shares::STEP;
use crate::{Amount, Rate};

/// A token bucket that holds one second of the rate. Its state is the time at which it is full again.
#[derive(Debug)]
pub(crate) struct TokenBucket {
    rate: Rate,
    full_at_s: f64,
}

impl TokenBucket {
    pub(crate) fn new(rate: Rate) -> Self {
        Self { rate, full_at_s: 0.0 }
    }

    fn per_s(&self) -> f64 {
        let (Rate::Events(rate) | Rate::Bytes(rate)) = self.rate;
        rate.get() as f64
    }

    /// At the lowest rates it holds two events, so that the time between polls is not lost.
    fn depth_s(&self) -> f64 {
        (2.0 / self.per_s()).max(1.0)
    }

    fn room(&self, now: Duration) -> Amount {
        let saved_s = self.depth_s() - (self.full_at_s - now.as_secs_f64()).max(0.0);
        // The addend keeps rounding from turning a whole number into the one below.
        let room = (saved_s * self.per_s() + 1e-3) as u64;
        match self.rate {
            Rate::Events(_) => Amount::new(room, u64::MAX),
            Rate::Bytes(_) => Amount::new(u64::MAX, room),
        }
    }

    /// When the bucket holds one [`STEP`] of tokens. Waiting for that keeps a backlog from being read one
    /// event at a time.
    pub(crate) fn ready_at(&self) -> Duration {
        let at_s = self.full_at_s - self.depth_s() + STEP.as_secs_f64().max(1.0 / self.per_s());
        Duration::try_from_secs_f64(at_s.max(0.0)).unwrap_or(Duration::MAX)
    }

    pub(crate) fn allowance(&self, now: Duration) -> Amount {
        if now < self.ready_at() { Amount::NONE } else { self.room(now) }
    }

    /// How many of the `offered` events to keep. One event may overdraw the bucket, or an event larger than a
    /// second's bytes could never pass.
    pub(crate) fn keep(&self, offered: Amount, now: Duration) -> u64 {
        let room = self.room(now);
        offered.events_within(room).max(u64::from(!room.is_none())).min(offered.events)
    }

    pub(crate) fn spend(&mut self, taken: Amount, now: Duration) {
        let units = if matches!(self.rate, Rate::Events(_)) { taken.events } else { taken.bytes };
        self.full_at_s = self.full_at_s.max(now.as_secs_f64()) + units as f64 / self.per_s();
    }
}
