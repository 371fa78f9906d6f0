//! Sizes and thresholds, with their units as people type them.

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

use bytesize::ByteSize;

use crate::Rate;
use crate::parse::{SettingError, count, keyword, serde_as_text};

serde_as_text!(Bytes, QueueSize, Threshold);

/// A size above zero that names its unit, so that `5m` is never taken for megabytes.
pub(crate) fn size_with_unit(text: &str) -> Option<NonZeroU64> {
    let text = text.trim().replace("bytes", "b");
    NonZeroU64::new(text.parse::<Bytes>().ok().filter(|_| text.ends_with('b'))?.0)
}

/// A size, typed as `4096`, `500 MB` or `2GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

impl FromStr for Bytes {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let size = text.trim().replace('_', "").parse::<ByteSize>();
        size.map(|size| Self(size.0)).map_err(|_| SettingError::unreadable(text, "a size", "500MB or 2GiB"))
    }
}

/// Exact, in the largest unit that divides it.
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use bytesize::{GB, GIB, KB, KIB, MB, MIB};
        let units = [(GIB, "GiB"), (GB, "GB"), (MIB, "MiB"), (MB, "MB"), (KIB, "KiB"), (KB, "kB")];
        let fits = |&(size, _): &(u64, &str)| self.0 > 0 && self.0.is_multiple_of(size);
        let (size, unit) = units.into_iter().find(fits).unwrap_or((1, "B"));
        write!(f, "{}{unit}", self.0 / size)
    }
}

/// The events a second, in total, above which the governor acts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Threshold {
    /// `auto`: the rate that would use the [`CpuShare`](crate::CpuShare), at the cost for each event that
    /// [`Governor::record_cpu`](crate::Governor::record_cpu) measures. It is at least 1,000. It never drops an event, so
    /// it does not limit a collector that drops, or that [cannot wait](crate::Governor::set_can_wait).
    #[default]
    Auto,
    /// `off`: rates are measured, and only the collectors' own limits apply.
    Off,
    /// `50000`, `50k` or `3m/min`, which must come to a whole number a second.
    Eps(NonZeroU64),
}

impl FromStr for Threshold {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        match (keyword(text).as_str(), text.parse()) {
            ("auto", _) => Ok(Self::Auto),
            ("off", _) => Ok(Self::Off),
            (_, Ok(Rate::Events(eps))) => Ok(Self::Eps(eps)),
            (_, rate) => {
                let eps = rate.ok().filter(|rate| !rate.is_bytes()).map(Rate::per_second);
                let eps = eps.filter(|eps| eps.fract() == 0.0).and_then(|eps| NonZeroU64::new(eps as u64));
                let examples = "auto, off, or a whole number of events a second, such as 1000 or 60k/min; \
                                a source's limit can be any rate";
                eps.map(Self::Eps).ok_or_else(|| SettingError::unreadable(text, "a threshold", examples))
            }
        }
    }
}

impl fmt::Display for Threshold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Off => f.write_str("off"),
            Self::Eps(eps) => write!(f, "{eps}"),
        }
    }
}

/// The most that the queue may hold.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum QueueSize {
    /// `30%`, of the total size of the file system. Above 0 and at most 100.
    Percent(f64),
    /// `10GB`.
    Bytes(NonZeroU64),
    /// `5000000 events` or `5m events`.
    Events(NonZeroU64),
}

impl FromStr for QueueSize {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let lower = text.trim().to_ascii_lowercase();
        let size = if let Some(percent) = lower.strip_suffix('%') {
            let percent = percent.trim().parse().ok();
            percent.filter(|percent| *percent > 0.0 && *percent <= 100.0).map(Self::Percent)
        } else if let Some(events) = lower.strip_suffix("events") {
            count(events).map(Self::Events)
        } else {
            size_with_unit(&lower).map(Self::Bytes)
        };
        let examples = "an amount above 0 with its unit, such as 30% (up to 100%), 10GB or 5000000 events";
        size.ok_or_else(|| SettingError::unreadable(text, "a queue size", examples))
    }
}

impl fmt::Display for QueueSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{percent}%"),
            Self::Bytes(bytes) => Bytes(bytes.get()).fmt(f),
            Self::Events(events) => write!(f, "{events} events"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip<T: FromStr<Err = SettingError> + fmt::Display + PartialEq + fmt::Debug>(
        text: &str,
    ) -> String {
        let value: T = text.parse().unwrap();
        assert_eq!(value.to_string().parse::<T>().unwrap(), value);
        value.to_string()
    }

    #[test]
    fn values_are_read_as_people_type_them_and_shown_exactly() {
        assert_eq!(round_trip::<Threshold>("60k/min"), "1000");
        assert_eq!(round_trip::<Threshold>(" Auto"), "auto");
        assert_eq!(round_trip::<Threshold>("2M"), "2000000");
        assert_eq!(round_trip::<QueueSize>("12.5 %"), "12.5%");
        assert_eq!(round_trip::<QueueSize>("2gib"), "2GiB");
        assert_eq!(round_trip::<QueueSize>("5m Events"), "5000000 events");
    }

    #[test]
    fn zero_negative_and_ambiguous_values_are_refused() {
        for text in ["", "0", "-5", "fast", "10/min", "2.5", "0MB/s", "60MB/min"] {
            assert!(text.parse::<Threshold>().is_err(), "{text}");
        }
        for text in ["30", "5m", "0%", "101%", "nan%", "0 events", "5MB events"] {
            assert!(text.parse::<QueueSize>().unwrap_err().to_string().contains("10GB"), "{text}");
        }
    }
}
