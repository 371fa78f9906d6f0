//! A timestamp as it was written, before its year, its order of day and month, and its zone are resolved.

use chrono::{Datelike, NaiveDate};
use serde::{Deserialize, Serialize};

use super::iana::Tz;

pub(super) const DAY_S: i64 = 86_400;
pub(super) const SECOND_NS: i64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) date: Date,
    pub(super) second_of_day: u32,
    pub(super) nanos: u32,
    pub(super) offset: Offset,
    pub(super) style: Style,
    /// Whether the fraction may be a CSV column: it is between commas, or ends the line after one.
    pub(super) may_have_column: bool,
}

impl Stamp {
    pub(super) fn from_epoch(seconds: i64, nanos: u32) -> Option<Self> {
        Some(Self {
            date: Date::Days(i32::try_from(seconds.div_euclid(DAY_S)).ok()?),
            second_of_day: seconds.rem_euclid(DAY_S) as u32,
            nanos,
            offset: Offset::Seconds(0),
            style: Style::Epoch,
            may_have_column: false,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Date {
    /// Days since the epoch.
    Days(i32),
    Yearless {
        month: u8,
        day: u8,
    },
    /// Numbers whose order the text does not give. The last is a year of two or four digits, or a day.
    Unordered {
        first: u8,
        second: u8,
        last: Option<u16>,
    },
    /// Only a time of day.
    Missing,
}

impl Date {
    pub(super) fn new(year: u32, month: u32, day: u32) -> Option<Self> {
        days(year as i32, month, day).map(Self::Days)
    }

    pub(super) fn yearless(month: u32, day: u32) -> Option<Self> {
        // A leap year has every day.
        days(2000, month, day).map(|_| Self::Yearless { month: month as u8, day: day as u8 })
    }
}

/// Days since the epoch, for a real date that a log could hold. Year 1 is how Go writes "no time".
pub(super) fn days(year: i32, month: u32, day: u32) -> Option<i32> {
    const EPOCH_FROM_CE: i32 = 719_163;
    let date = NaiveDate::from_ymd_opt(year, month, day).filter(|_| (1969..=2261).contains(&year))?;
    Some(date.num_days_from_ce() - EPOCH_FROM_CE)
}

/// The year that POSIX gives two digits.
pub(super) fn full_year(year: u32) -> u32 {
    match year {
        0..69 => year + 2000,
        69..100 => year + 1900,
        _ => year,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Offset {
    Unstated,
    /// It names a zone that is not known here.
    Unknown,
    /// East of UTC.
    Seconds(i32),
    /// A row of the table of zone abbreviations.
    Named(u8),
    /// An IANA zone, as PHP writes.
    Zone(Tz),
}

/// The family of formats that a timestamp belongs to. Stored in a stream's state: add only at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Style {
    YearFirst,
    MonthFirst,
    DayFirst,
    AccessLog,
    Numbers,
    Glog,
    Epoch,
    Configured,
    /// A format that other numbers can have too, such as `261230 101502` or `12.30 10:15:02`.
    Terse,
    /// A time of day with no date.
    Clock,
}

impl Style {
    /// Whether text in this style could be something other than a timestamp.
    #[inline]
    pub(super) fn is_ambiguous(self) -> bool {
        matches!(self, Self::Terse | Self::Clock)
    }
}
