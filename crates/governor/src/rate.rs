//! Rates, as people type them.

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;
use std::time::Duration;

use humantime_serde::re::humantime::parse_duration;

use crate::parse::{SettingError, count, serde_as_text};
use crate::stream_shares::Unit;
use crate::units::{Bytes, size_with_unit};

const DAY_S: u32 = 86_400;
/// A smaller amount is better written with a longer period.
const MIN_AMOUNT: f64 = 0.001;

serde_as_text!(Rate);

/// An amount of events or bytes in each period, which is from a second to a day.
///
/// One period's amount may pass at once, so `600/min` allows a larger burst than `10/s`. One whole event always may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rate {
    /// Events a second: `1000`, `1k/s`, `1000 eps` or `1000 events/s`.
    Events(NonZeroU64),
    /// Bytes a second: `5MB/s` or `512 KiB`.
    Bytes(NonZeroU64),
    /// Any other: `0.5/s`, `10/min`, `100/15min`, `1GB/h` or `5000/day`.
    Other(Quota),
}

/// A [`Rate`] that has a fraction, or a period of over a second. It is made by parsing one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quota {
    pub(crate) amount: f64,
    pub(crate) unit: Unit,
    pub(crate) period_s: u32,
}

/// The amount is never NaN.
impl Eq for Quota {}

impl Rate {
    /// The events or bytes a second, on average.
    pub fn per_second(self) -> f64 {
        let quota = self.quota();
        quota.amount / f64::from(quota.period_s)
    }

    /// Whether it counts bytes, and not events.
    pub fn is_bytes(self) -> bool {
        self.quota().unit == Unit::Bytes
    }

    pub(crate) fn quota(self) -> Quota {
        match self {
            Self::Events(events) => Quota { amount: events.get() as f64, unit: Unit::Events, period_s: 1 },
            Self::Bytes(bytes) => Quota { amount: bytes.get() as f64, unit: Unit::Bytes, period_s: 1 },
            Self::Other(quota) => quota,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let (amount, period_s) = match text.split_once('/') {
            Some((amount, period)) => (amount.trim_end(), period_s(period.trim_start())?),
            None => (text, 1),
        };
        let units = ["events", "event"].into_iter().chain((period_s == 1).then_some("eps"));
        let events = units.filter_map(|unit| amount.strip_suffix(unit)).next().unwrap_or(amount).trim_end();
        let other = |amount, unit| Self::Other(Quota { amount, unit, period_s });
        if let Some(fraction) = events.replace('_', "").parse().ok().filter(|it: &f64| it.fract() != 0.0) {
            return (fraction >= MIN_AMOUNT && fraction.is_finite()).then(|| other(fraction, Unit::Events));
        }
        let rate = count(events).map(Self::Events).or_else(|| size_with_unit(amount).map(Self::Bytes))?;
        let Quota { amount, unit, .. } = rate.quota();
        Some(if period_s == 1 { rate } else { other(amount, unit) })
    }
}

/// Reads a period such as `min` or `15min`.
fn period_s(text: &str) -> Option<u32> {
    let count = if text.starts_with(char::is_alphabetic) { "1" } else { "" };
    let period = parse_duration(&format!("{count}{text}")).ok()?;
    let is_allowed = (Duration::from_secs(1)..=Duration::from_secs(DAY_S.into())).contains(&period);
    (is_allowed && period.subsec_nanos() == 0).then_some(period.as_secs() as u32)
}

impl FromStr for Rate {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let examples = "1000/s, 0.5/s or 10/min for events, or 5MB/s; the period is from a second to a day";
        Self::parse(&text.trim().to_ascii_lowercase())
            .ok_or_else(|| SettingError::unreadable(text, "a rate above 0", examples))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Events(events) => write!(f, "{events} events/"),
            Self::Bytes(bytes) => write!(f, "{}/", Bytes(bytes.get())),
            Self::Other(Quota { amount, unit: Unit::Events, .. }) => write!(f, "{amount} events/"),
            Self::Other(Quota { amount, unit: Unit::Bytes, .. }) => write!(f, "{}/", Bytes(amount as u64)),
        }?;
        let period_s = self.quota().period_s;
        let units = [(DAY_S, "day"), (3600, "h"), (60, "min")];
        match units.into_iter().find(|(unit_s, _)| period_s.is_multiple_of(*unit_s)).unwrap_or((1, "s")) {
            (unit_s, name) if unit_s == period_s => f.write_str(name),
            (unit_s, name) => write!(f, "{}{name}", period_s / unit_s),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_read_as_people_type_them_and_shown_exactly() {
        for (texts, shown, per_second) in [
            (&["1500", " 1_500 EPS", "1.5k/s", "1500 events/s", "1500.0/sec"][..], "1500 events/s", 1500.0),
            (&["5 mb/S"], "5MB/s", 5e6),
            (&["1025 bytes/s"], "1025B/s", 1025.0),
            (&["0.5/s", ".5", "0.5 eps"], "0.5 events/s", 0.5),
            (&["2.5/s"], "2.5 events/s", 2.5),
            (&["30/min", "30 events / Minute", "30/m", "30/60s"], "30 events/min", 0.5),
            (&["1 event/h", "1/hour"], "1 events/h", 1.0 / 3600.0),
            (&["0.9k/15min"], "900 events/15min", 1.0),
            (&["4.32MB/d", "4320kB/24h"], "4320kB/day", 50.0),
        ] {
            for text in texts {
                let rate: Rate = text.parse().unwrap();
                assert_eq!((rate.to_string().as_str(), rate.per_second()), (shown, per_second), "{text}");
                assert_eq!(shown.parse(), Ok(rate));
            }
        }
    }

    #[test]
    fn zero_negative_and_ambiguous_rates_are_refused() {
        let amounts =
            ["", "0", "-5", "-0.5/s", "0.0001/s", "nan", "inf/s", "fast", "0MB/s", "0.5B/s", "5 eps/min"];
        let periods = ["10/", "10/ms", "10/0s", "10/1500ms", "10/week", "10/min/s", "10/5", "/min"];
        for text in amounts.into_iter().chain(periods) {
            assert!(text.parse::<Rate>().is_err_and(|error| error.to_string().contains("10/min")), "{text}");
        }
    }
}
