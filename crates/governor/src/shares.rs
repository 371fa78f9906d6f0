//! Max-min fair shares of one rate.
//!
//! Each collector has a leaky bucket, whose level rises with the events that it is admitted. The rate drains
//! all non-empty buckets evenly, so what one collector does not need goes to the others. A collector may fill
//! its bucket up to a burst size of its own, which no other collector can use up, or further while a common
//! pool has room.

use std::time::Duration;

use crate::stream_shares::{Fill, Unit};

/// How often the buckets are drained. Shorter steps would only make batches smaller.
pub(crate) const STEP: Duration = Duration::from_millis(50);
/// With a smaller burst, a collector's bucket would be empty before it had room for a whole event, and it
/// would lose part of its share.
const MIN_BURST_EVENTS: f64 = 2.0;

#[derive(Debug, Default)]
pub(crate) struct Shares {
    eps: f64,
    levels: Vec<f64>,
    total_level: f64,
    drained_at: Duration,
    sorted: Vec<f64>,
}

impl Shares {
    pub(crate) fn add_collector(&mut self) {
        self.levels.push(0.0);
    }

    pub(crate) fn remove_collector(&mut self, collector: usize) {
        self.levels.remove(collector);
        self.total_level = self.levels.iter().sum();
    }

    pub(crate) fn restart(&mut self, eps: u64, now: Duration) {
        self.levels.fill(0.0);
        (self.eps, self.total_level, self.drained_at) = (eps as f64, 0.0, now);
    }

    /// Changes the rate, and keeps what each collector has taken.
    pub(crate) fn set_eps(&mut self, eps: u64) {
        self.eps = eps as f64;
    }

    pub(crate) fn next_drain(&self) -> Duration {
        self.drained_at.saturating_add(STEP)
    }

    /// The events a second that each collector gets if all want more.
    pub(crate) fn equal_share(&self) -> f64 {
        self.eps / self.levels.len() as f64
    }

    /// The events that `collector` may take, with a burst size of `burst_s` seconds of an equal share.
    pub(crate) fn room(&self, collector: usize, burst_s: f64) -> u64 {
        let Fill { level, depth, .. } = self.fill(collector, burst_s);
        (depth - level) as u64
    }

    /// The bucket of `collector`, with that burst size.
    pub(crate) fn fill(&self, collector: usize, burst_s: f64) -> Fill {
        let level = self.levels[collector];
        let own = (self.equal_share() * burst_s).max(MIN_BURST_EVENTS);
        // It is halved because what the collector takes both raises its level and shrinks the pool.
        let pooled = (self.eps - self.total_level - level) / 2.0;
        Fill { level, depth: own.max(level + pooled), unit: Unit::Events }
    }

    pub(crate) fn charge(&mut self, collector: usize, events: u64) {
        self.levels[collector] += events as f64;
        self.total_level += events as f64;
    }

    pub(crate) fn drain(&mut self, now: Duration) {
        let mut budget = self.eps * now.saturating_sub(self.drained_at).as_secs_f64();
        self.drained_at = now;
        self.sorted.clear();
        self.sorted.extend(self.levels.iter().filter(|level| **level > 0.0));
        self.sorted.sort_unstable_by(f64::total_cmp);
        let mut drained = f64::INFINITY;
        for (emptied, level) in self.sorted.iter().enumerate() {
            let even = budget / (self.sorted.len() - emptied) as f64;
            if *level > even {
                drained = even;
                break;
            }
            budget -= level;
        }
        self.levels.iter_mut().for_each(|level| *level = (*level - drained).max(0.0));
        self.total_level = self.levels.iter().sum();
    }
}
