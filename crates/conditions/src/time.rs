//! Times and intervals as conditions spell them.

use chrono::format::{Item, Parsed, StrftimeItems, parse_and_remainder};
use chrono::{Local, NaiveDateTime, NaiveTime, TimeDelta, TimeZone};
use fishweir_event::Timestamp;
use std::sync::LazyLock;

/// The moment in range that is nearest to `nanos` after the epoch.
pub(crate) fn nearest(nanos: i128) -> Timestamp {
    Timestamp::from_nanos(nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}

/// Reads a date, then optionally a time of day with or without seconds, then optionally an offset. With no offset
/// it is local time.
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
    let written = parsed.to_naive_date().ok()?.and_time(time_of_day);
    let offset_seconds = match rest {
        "" => local_offset_seconds(written)?,
        _ if rest.trim_start().eq_ignore_ascii_case("utc") => 0,
        _ => chrono::format::parse(&mut parsed, rest, offset.iter()).ok().and(parsed.offset())?,
    };
    Some(written.and_utc().checked_sub_signed(TimeDelta::seconds(offset_seconds.into()))?.into())
}

/// A time that the clocks repeat or skip gets the offset from before they changed.
fn local_offset_seconds(written: NaiveDateTime) -> Option<i32> {
    let day_before = written.checked_sub_signed(TimeDelta::days(1))?;
    let offset = Local.offset_from_local_datetime(&written).single();
    Some(offset.unwrap_or_else(|| Local.offset_from_utc_datetime(&day_before)).local_minus_utc())
}

/// The seconds in an interval such as `1 hour 30 minutes`, as a decimal number. Months and years give `None`.
pub fn interval_seconds(text: &str) -> Option<String> {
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
