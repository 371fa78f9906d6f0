use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

use chrono::{DateTime, SecondsFormat};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::SettingError;

const NANOS: i64 = 1_000_000_000;

/// A wall-clock moment, in whole seconds since the Unix epoch. As text it is RFC 3339.
// The seconds are counted from `i64::MIN` and are never zero, so that a record's many optional times need no tags.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(NonZeroU64);

impl Time {
    /// Before everything.
    pub const MIN: Self = Self::from_secs(i64::MIN);
    /// After everything.
    pub const MAX: Self = Self::from_secs(i64::MAX);

    /// The moment `seconds` after the epoch.
    pub const fn from_secs(seconds: i64) -> Self {
        match NonZeroU64::new((seconds ^ i64::MIN).cast_unsigned()) {
            Some(counted) => Self(counted),
            None => Self(NonZeroU64::MIN),
        }
    }

    /// The second that holds the moment `nanos` after the epoch.
    pub const fn from_nanos(nanos: i64) -> Self {
        Self::from_secs(nanos.div_euclid(NANOS))
    }

    /// Seconds since the epoch.
    pub const fn as_secs(self) -> i64 {
        self.0.get().cast_signed() ^ i64::MIN
    }

    /// Nanoseconds from the epoch to the start of this second, or the nearest that fits.
    pub const fn as_nanos(self) -> i64 {
        self.as_secs().saturating_mul(NANOS)
    }

    /// This time plus `seconds`, saturating.
    #[must_use]
    pub const fn plus_s(self, seconds: u64) -> Self {
        Self(self.0.saturating_add(seconds))
    }

    /// This time minus `seconds`, saturating.
    #[must_use]
    pub const fn minus_s(self, seconds: u64) -> Self {
        Self::from_secs(self.as_secs().saturating_sub_unsigned(seconds))
    }

    /// The seconds from `earlier` to this moment, or zero if `earlier` is later.
    pub const fn since_s(self, earlier: Self) -> u64 {
        self.0.get().saturating_sub(earlier.0.get())
    }

    /// When something last done at this time is next due. If the clock has since gone back by more than
    /// the interval, that is at once.
    pub(crate) fn next_due(self, every_s: u64, now: Self) -> Self {
        if self.since_s(now) > every_s { now } else { self.plus_s(every_s) }
    }
}

impl Default for Time {
    fn default() -> Self {
        Self::from_secs(0)
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Time").field(&self.as_secs()).finish()
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match DateTime::from_timestamp(self.as_secs(), 0) {
            Some(time) => f.pad(&time.to_rfc3339_opts(SecondsFormat::Secs, true)),
            None => f.pad(if self.as_secs() < 0 { "the beginning" } else { "the end" }),
        }
    }
}

impl FromStr for Time {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        DateTime::parse_from_rfc3339(text.trim()).map(|time| Self::from_secs(time.timestamp())).map_err(
            |_| {
                SettingError(format!(
                    "{text:?} is not a time: give one with its offset, as in 2027-03-01T22:00:00+01:00"
                ))
            },
        )
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.as_secs().serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(TimeVisitor)
        } else {
            i64::deserialize(deserializer).map(Self::from_secs)
        }
    }
}

struct TimeVisitor;

impl<'de> Visitor<'de> for TimeVisitor {
    type Value = Time;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a time with its offset, as in 2027-03-01T22:00:00+01:00")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Time, E> {
        text.parse().map_err(E::custom)
    }

    /// TOML passes an unquoted date-time as a map of one string.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Time, A::Error> {
        self.visit_str(&map.next_entry::<String, String>()?.unwrap_or_default().1)
    }
}

/// Formats a duration for people to read, in at most two units, such as `5h 3m` or `40d`.
pub fn format_seconds(seconds: u64) -> String {
    let parts =
        [(seconds / 86_400, 'd'), (seconds / 3_600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    match parts[parts.iter().position(|part| part.0 > 0).unwrap_or(3)..] {
        [(large, unit), (small @ 1.., small_unit), ..] => format!("{large}{unit} {small}{small_unit}"),
        [(only, unit), ..] => format!("{only}{unit}"),
        [] => String::new(),
    }
}
