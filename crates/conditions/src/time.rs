//! Times and intervals as conditions spell them.

use chrono::format::{Item, Parsed, StrftimeItems, parse_and_remainder};
use chrono::{NaiveTime, TimeDelta};
use fishweir_event::Timestamp;
use std::sync::LazyLock;

/// The moment in range that is nearest to `nanos` after the epoch.
pub(crate) fn nearest(nanos: i128) -> Timestamp {
    Timestamp::from_nanos(nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}

/// Reads a date, then optionally a time of day with or without seconds, then optionally an offset.
pub(crate) fn parse(text: &[u8]) -> Option<Timestamp> {
    static FORMATS: LazyLock<[Vec<Item<'static>>; 4]> = LazyLock::new(|| {
        ["%Y-%m-%d", "%H:%M", ":%S%.f", "%#z"].map(|format| StrftimeItems::new(format).collect())
    });
    let [date, clock, seconds, offset] = &*FORMATS;
    // A year of four digits keeps `01-02-27` from being read as the year 1.
    let text = str::from_utf8(text).ok()?.trim();
    text.get(4..5).filter(|after_year| *after_year == "-")?;

    let mut parsed = Parsed::new();
    let mut rest = parse_and_remainder(&mut parsed, text, date.iter()).ok()?;
    let mut time_of_day = NaiveTime::MIN;
    if !rest.is_empty() {
        rest = parse_and_remainder(&mut parsed, rest.strip_prefix([' ', 'T', 't'])?, clock.iter()).ok()?;
        if rest.starts_with(':') {
            rest = parse_and_remainder(&mut parsed, rest, seconds.iter()).ok()?;
        }
        time_of_day = parsed.to_naive_time().ok()?;
    }
    if !rest.is_empty() && !rest.trim_start().eq_ignore_ascii_case("utc") {
        chrono::format::parse(&mut parsed, rest, offset.iter()).ok()?;
    }
    let local = parsed.to_naive_date().ok()?.and_time(time_of_day).and_utc();
    Some(local.checked_sub_signed(TimeDelta::seconds(parsed.offset().unwrap_or(0).into()))?.into())
}

/// The seconds in an interval such as `1 hour 30 minutes`, as a decimal number.
pub(crate) fn interval_seconds(text: &str) -> Option<String> {
    let (sign, text) = text.trim().strip_prefix('-').map_or(("", text), |rest| ("-", rest));
    let text = text.to_ascii_lowercase();
    // Months and years have no fixed length.
    let mut units = text.split(|letter: char| !letter.is_alphabetic());
    if units.any(|unit| unit.starts_with("mo") || unit.starts_with('y')) {
        return None;
    }
    let interval = humantime::parse_duration(&text).ok()?;
    Some(match interval.subsec_nanos() {
        0 => format!("{sign}{}", interval.as_secs()),
        nanos => format!("{sign}{}.{nanos:09}", interval.as_secs()),
    })
}
