use std::fmt;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};

/// A moment, in nanoseconds since the Unix epoch: the years 1678 to 2261. It displays as RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The earliest moment.
    pub const MIN: Self = Self(i64::MIN);
    /// The latest moment.
    pub const MAX: Self = Self(i64::MAX);

    /// The system's wall clock.
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// The moment `nanos` after the epoch.
    #[inline]
    pub const fn from_nanos(nanos: i64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the epoch.
    #[inline]
    pub const fn as_nanos(self) -> i64 {
        self.0
    }

    /// The time from `earlier` to this moment, or zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

/// Moments out of range become the nearest one in range.
impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => i64::try_from(after.as_nanos()).map_or(Self::MAX, Self),
            Err(before) => {
                i64::try_from(before.duration().as_nanos()).map_or(Self::MIN, |nanos| Self(-nanos))
            }
        }
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        DateTime::<Utc>::from(time).into()
    }
}

#[doc(hidden)]
impl From<DateTime<Utc>> for Timestamp {
    fn from(time: DateTime<Utc>) -> Self {
        let nearest = if time.timestamp() < 0 { Self::MIN } else { Self::MAX };
        time.timestamp_nanos_opt().map_or(nearest, Self)
    }
}

#[doc(hidden)]
impl From<Timestamp> for DateTime<Utc> {
    fn from(time: Timestamp) -> Self {
        DateTime::from_timestamp_nanos(time.0)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&DateTime::<Utc>::from(*self).to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

/// Both clocks, read once and passed down, so that tests can supply their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Time since an arbitrary start. It never steps, so it drives limits and deadlines.
    pub monotonic: Duration,
    /// The wall clock, for what is stored.
    pub wall: Timestamp,
}

impl Now {
    /// Reads the system's clocks.
    pub fn system() -> Self {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        Self { monotonic: START.elapsed(), wall: Timestamp::now() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_time_converts_exactly_or_to_the_nearest_moment_in_range() {
        for time in [Timestamp::MIN, Timestamp(-1), Timestamp(1_500_000_001), Timestamp::MAX] {
            assert_eq!(Timestamp::from(SystemTime::from(time)), time);
        }
        let (epoch, ages) = (SystemTime::UNIX_EPOCH, Duration::from_secs(1 << 60));
        assert_eq!([epoch - ages, epoch + ages].map(Timestamp::from), [Timestamp::MIN, Timestamp::MAX]);
    }
}
