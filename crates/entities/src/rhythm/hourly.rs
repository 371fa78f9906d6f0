//! A feed's events in each hour of the last three weeks, in a byte for each hour.

use serde::{Deserialize, Serialize};

const DAY: i64 = 24;
const WEEK: i64 = 7 * DAY;
const WEEKS: i64 = 3;
/// Work that usually begins or ends in one hour may do so this many earlier or later, as when the clocks change.
const REACH: i64 = 2;
/// Three weeks, and the neighbours of their first hour.
const KEPT: usize = (WEEKS * WEEK + REACH) as usize;
/// A count is kept as its logarithm, which is exact to 6%.
const STEPS_PER_DOUBLING: f64 = 6.0;
const UNKNOWN: u8 = u8::MAX;
/// A shorter silence is too likely to have been chance or an outage.
const MIN_PAUSE: i64 = 3;

fn encode(count: f64) -> u8 {
    if count < 1.0 { 0 } else { ((count.log2() * STEPS_PER_DOUBLING).round() as u8).min(UNKNOWN - 2) + 1 }
}

fn decode(level: u8) -> f64 {
    if level == 0 { 0.0 } else { (f64::from(level - 1) / STEPS_PER_DOUBLING).exp2() }
}

/// The middle value, or the lower of the two in the middle.
fn low_median<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    let middle = values.len().checked_sub(1)? / 2;
    Some(values.swap_remove(middle))
}

/// How many events a feed had in each past hour. It is saved apart from the feed's record, because it is larger
/// and changes only once an hour.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct HourlyRates(Box<[u8]>);

/// Hours are counted in UTC.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HourlyCounts {
    /// The newest hour with events, since the epoch.
    hour: i64,
    count: u64,
    /// The hours before it, oldest first. It is empty during the first hour, of which only a part was seen.
    #[serde(skip)]
    pub(crate) past: HourlyRates,
    /// Whether `past` has changed since it was saved.
    #[serde(skip)]
    pub(crate) is_unsaved: bool,
}

impl HourlyCounts {
    pub(super) fn new(hour: i64) -> Self {
        Self { hour, count: 0, past: HourlyRates::default(), is_unsaved: false }
    }

    /// Adds events from the hours `first` to `last`. They count in the last, and those before it become unknown.
    pub(super) fn add(&mut self, events: u64, first: i64, last: i64) {
        if last.abs_diff(self.hour) > KEPT as u64 && last > self.hour {
            *self = Self { is_unsaved: true, ..Self::new(last) };
        } else if last > self.hour {
            let ended = if self.past.0.is_empty() { UNKNOWN } else { encode(self.count as f64) };
            let skipped = (self.hour + 1..last).map(|hour| if hour < first { 0 } else { UNKNOWN });
            let all: Vec<u8> = self.past.0.iter().copied().chain([ended]).chain(skipped).collect();
            let past = HourlyRates(all[all.len().saturating_sub(KEPT)..].into());
            *self = Self { hour: last, count: 0, past, is_unsaved: true };
        }
        if last == self.hour {
            self.count = self.count.saturating_add(events);
        } else if let Some(index) = self.index(last).filter(|index| self.past.0[*index] != UNKNOWN) {
            let level = encode(decode(self.past.0[index]) + events as f64);
            self.is_unsaved |= std::mem::replace(&mut self.past.0[index], level) != level;
        }
    }

    /// Whether it has counted events that are from the future by `hour`, because the clock has been set back.
    pub(super) fn is_ahead_of(&self, hour: i64) -> bool {
        self.hour > hour.saturating_add(1)
    }

    fn index(&self, hour: i64) -> Option<usize> {
        let back = usize::try_from(self.hour.checked_sub(hour)?).ok().filter(|back| *back > 0)?;
        self.past.0.len().checked_sub(back)
    }

    /// The level of an hour that has ended.
    fn level(&self, hour: i64) -> Option<u8> {
        match hour.cmp(&self.hour) {
            std::cmp::Ordering::Greater => Some(0),
            std::cmp::Ordering::Equal => (!self.past.0.is_empty()).then(|| encode(self.count as f64)),
            std::cmp::Ordering::Less => {
                Some(self.past.0[self.index(hour)?]).filter(|level| *level != UNKNOWN)
            }
        }
    }

    fn around(&self, hour: i64, reach: i64) -> impl Iterator<Item = u8> {
        (hour - reach..=hour + reach).filter_map(|hour| self.level(hour))
    }

    /// The lowest level near `hour`. It looks further only for a steep edge, such as the end of a working day.
    fn low_around(&self, hour: i64) -> Option<u8> {
        let (own, near, far) =
            (self.level(hour)?, self.around(hour, 1).min()?, self.around(hour, REACH).min()?);
        Some(if f64::from(own - far) > STEPS_PER_DOUBLING { far } else { near })
    }

    /// The fewest events that are usual in `hour`, if any hour is known.
    pub(super) fn usual_low(&self, hour: i64) -> Option<f64> {
        let on_day = |days: i64| self.low_around(hour - days * DAY);
        let daily = low_median((1..7).filter_map(on_day));
        let weekly: Vec<_> = (1..=WEEKS).filter_map(|weeks| on_day(7 * weeks)).collect();
        // The last days decide between two weeks, so that an outage in one of them does not hide the next.
        let tie_breaker = daily.filter(|_| weekly.len().is_multiple_of(2));
        let usual = low_median(weekly.into_iter().chain(tie_breaker))
            .or_else(|| low_median((hour - DAY..hour).filter_map(|hour| self.level(hour))))?;
        // A lower rate that has lasted three days is the usual one. Three days reach over a weekend.
        let lately = (1..=3).filter_map(on_day).max();
        Some(decode(lately.map_or(usual, |lately| usual.min(lately))))
    }

    /// The most events that are usual in `hour`, if any hour is known.
    pub(super) fn usual_high(&self, hour: i64) -> Option<f64> {
        let days = (1..7).chain((1..=WEEKS).map(|weeks| 7 * weeks));
        let at_this_hour = days.flat_map(|days| self.around(hour - days * DAY, REACH)).max();
        // Work that comes at no fixed time must not be a flood merely because its hour is usually quiet. The
        // last hour is left out, or a flood would soon be usual.
        let peak_of = |day: i64| (1..=DAY).filter_map(|back| self.level(hour - 1 - day * DAY - back)).max();
        let peak = low_median((0..WEEKS * 7).filter_map(peak_of).filter(|level| *level > 0));
        let peak = peak.or_else(|| self.level(hour - 1)).map(decode);
        match at_this_hour {
            Some(level) => Some(decode(level).max(peak.unwrap_or(0.0) / 2.0)),
            None => peak,
        }
    }

    /// If the hours `first` to `last` of the week usually have no events, the hour in which they begin again.
    pub(super) fn weekly_pause_end(&self, first: i64, last: i64) -> Option<i64> {
        let end_in_week = |weeks: i64| {
            let is_silent = |hour: i64| self.level(hour - weeks * WEEK) == Some(0);
            self.level(first - weeks * WEEK)?;
            let end = (first..first + WEEK).find(|hour| !is_silent(*hour));
            let is_pause = |end: &i64| *end > last && (*end - MIN_PAUSE..*end).all(is_silent);
            Some(std::cmp::Reverse(end.filter(is_pause)))
        };
        low_median((1..=WEEKS).filter_map(end_in_week))?.0
    }
}
