//! What the monitor learns of a feed: how long it may pause, and how many events it has in each hour.

mod gaps;
mod hourly;
mod volume;

use serde::{Deserialize, Serialize};

use crate::Time;
pub(crate) use gaps::Gaps;
use hourly::HourlyCounts;
pub use hourly::HourlyRates;
pub use volume::Anomaly;
use volume::Swings;
pub(crate) use volume::Window;

const HOUR_S: u64 = 3_600;
const DAY_S: u64 = 24 * HOUR_S;

fn hour_of(time: Time) -> i64 {
    time.as_secs().div_euclid(HOUR_S as i64)
}

fn day_of(time: Time) -> i64 {
    time.as_secs().div_euclid(DAY_S as i64)
}

/// A feed gets one when its newest event time first advances, so a feed that was seen once pays nothing for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rhythm {
    pub(crate) counts: HourlyCounts,
    swings: Swings,
    /// When it should be back, if at this time of the week it usually pauses for longer than its limit.
    pub(crate) pause_ends: Option<Time>,
}

impl Rhythm {
    /// `newest` is the time of the last event that it has not counted.
    pub(crate) fn new(newest: Time) -> Self {
        Self { counts: HourlyCounts::new(hour_of(newest)), swings: Swings::default(), pause_ends: None }
    }

    /// Counts events by their own times, so that a backlog is not mistaken for a gap and a burst.
    pub(crate) fn count(&mut self, events: u64, oldest: Time, newest: Time, now: Time) {
        if self.counts.is_ahead_of(hour_of(now)) {
            *self = Self::new(newest);
            self.counts.is_unsaved = true;
        }
        self.counts.add(events, hour_of(oldest), hour_of(newest));
    }

    /// Looks in the past weeks for a pause, such as a weekend, that would outlast `limit_s` from `newest`.
    pub(crate) fn look_for_pause(&mut self, newest: Time, limit_s: u64) {
        // The feed may have gone on a little longer in those weeks, and the clocks may have changed.
        let first = hour_of(newest.plus_s(limit_s / 2)) + 2;
        let end = self.counts.weekly_pause_end(first, first.max(hour_of(newest.plus_s(limit_s))));
        let slack_s = 2 * HOUR_S + limit_s.min(4 * DAY_S) / 3;
        self.pause_ends = end.map(|hour| Time::from_secs(hour.saturating_mul(HOUR_S as i64)).plus_s(slack_s));
    }
}
