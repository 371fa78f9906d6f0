//! What the monitor is told about events.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::Time;

/// An event whose time is more than this many seconds after its arrival is from the future. A
/// [`Searcher`](crate::Searcher) must leave such events out of [`Times::newest_valid`].
pub const FUTURE_TOLERANCE_S: u64 = 600;

/// A gap of up to this many seconds says nothing of a feed's rhythm.
const MIN_GAP_S: u64 = 60;

/// The times of some events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Times {
    /// How many there are.
    pub count: u64,
    /// The oldest event time.
    pub oldest: Time,
    /// The newest event time.
    pub newest: Time,
    /// The newest event time that is not from the future, if there is one.
    pub newest_valid: Option<Time>,
    /// When the last of them arrived.
    pub arrival: Time,
}

impl Times {
    /// Summarizes event times, given in nanoseconds since the epoch, or returns `None` if there are none. It
    /// iterates a second time only if one is from the future.
    #[inline]
    pub fn of(nanos: impl IntoIterator<Item = i64, IntoIter: Clone>, arrival: Time) -> Option<Self> {
        let nanos = nanos.into_iter();
        let (count, oldest, newest) =
            nanos.clone().fold((0, i64::MAX, i64::MIN), |(count, oldest, newest), time| {
                (count + 1, oldest.min(time), newest.max(time))
            });
        let future = arrival.plus_s(FUTURE_TOLERANCE_S + 1).as_nanos();
        let valid = if newest < future { Some(newest) } else { nanos.filter(|time| *time < future).max() };
        (count > 0).then(|| Self {
            count,
            oldest: Time::from_nanos(oldest),
            newest: Time::from_nanos(newest),
            newest_valid: valid.map(Time::from_nanos),
            arrival,
        })
    }

    /// Like [`of`](Self::of), in consecutive parts, so that the monitor can learn a feed's rhythm from a backlog.
    /// A part ends with each clock hour, and at each gap of over a minute that is the longest of its hour so far.
    pub fn split(nanos: impl IntoIterator<Item = i64>, arrival: Time) -> impl Iterator<Item = Self> {
        const MINUTE_NS: i64 = MIN_GAP_S as i64 * 1_000_000_000;
        const HOUR_NS: i64 = 60 * MINUTE_NS;
        let future = arrival.plus_s(FUTURE_TOLERANCE_S + 1).as_nanos();
        let (mut nanos, mut hour_ends, mut longest) = (nanos.into_iter().peekable(), i64::MIN, MINUTE_NS);
        std::iter::from_fn(move || {
            let first = nanos.next()?;
            if first >= hour_ends && first < future {
                hour_ends = first.saturating_add(HOUR_NS - first.rem_euclid(HOUR_NS));
                longest = MINUTE_NS;
            }
            let (mut count, mut oldest, mut newest) = (1, first, first);
            let mut valid = (first < future).then_some(first);
            while let Some(&time) = nanos.peek() {
                if time < future {
                    let gap = time.saturating_sub(valid.unwrap_or(time));
                    if time >= hour_ends || gap > longest {
                        longest = longest.max(gap);
                        break;
                    }
                    valid = valid.max(Some(time));
                }
                (count, oldest, newest) = (count + 1, oldest.min(time), newest.max(time));
                nanos.next();
            }
            let [oldest, newest] = [oldest, newest].map(Time::from_nanos);
            Some(Self { count, oldest, newest, newest_valid: valid.map(Time::from_nanos), arrival })
        })
    }

    /// Whether `later` is within the same clock hour and a minute of `earlier`, or is no later at all. Events that are
    /// so close need not be [split](Self::split).
    pub fn is_close(earlier: Time, later: Time) -> bool {
        let hour = |time: Time| time.as_secs().div_euclid(3_600);
        later.since_s(earlier) <= MIN_GAP_S && hour(later) <= hour(earlier)
    }

    /// The times of these events and `other`'s together.
    #[must_use]
    pub fn merge(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_add(other.count),
            oldest: self.oldest.min(other.oldest),
            newest: self.newest.max(other.newest),
            newest_valid: self.newest_valid.max(other.newest_valid),
            arrival: self.arrival.max(other.arrival),
        }
    }
}

/// Events that share an index, a sourcetype and a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary<'a> {
    /// Their index.
    pub index: Cow<'a, str>,
    /// Their sourcetype.
    pub sourcetype: Cow<'a, str>,
    /// Their host. If it is empty they belong to no host feed.
    pub host: Cow<'a, str>,
    /// Their times.
    pub times: Times,
}

impl<'a> Summary<'a> {
    /// A summary of borrowed or owned names.
    pub fn new(
        index: impl Into<Cow<'a, str>>,
        sourcetype: impl Into<Cow<'a, str>>,
        host: impl Into<Cow<'a, str>>,
        times: Times,
    ) -> Self {
        Self { index: index.into(), sourcetype: sourcetype.into(), host: host.into(), times }
    }
}
