//! Times as people type them.

use chrono::{DateTime, Local, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Utc};
use fishweir::Timestamp;
use fishweir_config::parse_duration;

const FORMS: &str = "write 2027-01-02T10:00:00Z, '2027-01-02 10:00' or 10:00 for local time, 2027-01-02, today, \
                     yesterday, or how long ago, such as 90min or 2h";

pub(crate) fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    read(text.trim(), &Local::now()).map(Timestamp::from)
}

fn read<Zone: TimeZone>(text: &str, now: &DateTime<Zone>) -> Result<DateTime<Utc>, &'static str> {
    let word = text.to_ascii_lowercase();
    if word == "now" {
        return Ok(now.to_utc());
    }
    if let Ok(age) = parse_duration(text.strip_suffix("ago").unwrap_or(text)) {
        let then = TimeDelta::from_std(age).ok().and_then(|age| now.to_utc().checked_sub_signed(age));
        return Ok(then.unwrap_or(DateTime::<Utc>::MIN_UTC));
    }
    let spaced = word.replacen('t', " ", 1).replace('/', "-");
    let zoned = text.parse().or_else(|_| DateTime::parse_from_str(&spaced, "%F %R%#z"));
    if let Ok(time) = zoned {
        return Ok(time.to_utc());
    }
    let today = now.date_naive();
    let day = match word.as_str() {
        "today" => Some(today),
        "yesterday" => today.pred_opt(),
        _ => has_year(&spaced).then(|| spaced.parse::<NaiveDate>().ok()).flatten(),
    };
    let earliest = |local: NaiveDateTime| now.timezone().from_local_datetime(&local).earliest();
    if let Some(day) = day {
        // Where clocks go forward at midnight, that day starts at one.
        let mut starts = (0..2).filter_map(|hour| earliest(day.and_hms_opt(hour, 0, 0)?));
        return starts.next().map(|start| start.to_utc()).ok_or(FORMS);
    }
    let local = match spaced.split_once(' ') {
        Some((day, time)) if has_year(day) => day.parse().ok().zip(time.parse::<NaiveTime>().ok()),
        _ => Some(today).zip(spaced.parse().ok()),
    };
    let (day, time) = local.ok_or(FORMS)?;
    let time =
        earliest(day.and_time(time)).ok_or("the clocks skipped that time; add an offset such as +01:00")?;
    Ok(time.to_utc())
}

/// Keeps `01/02/27` from being read as the year 1.
fn has_year(date: &str) -> bool {
    date.find('-') == Some(4)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Result<String, &'static str> {
        let now = DateTime::parse_from_rfc3339("2027-01-02T12:00:00+02:00").unwrap();
        read(text, &now).map(|time| Timestamp::from(time).to_string())
    }

    #[test]
    fn every_spelling_of_a_time_gives_that_time() {
        let spellings = [
            "2027-01-02T08:30:00Z",
            "2027-01-02 09:30:00+01:00",
            "2027-01-02T09:30+01:00",
            "2027-01-02t08:30z",
            "2027-01-02 08:30:00 UTC",
            "2027-01-02 10:30",
            "2027/01/02 10:30:00",
            "2027-01-02T10:30:00.000",
            "10:30",
            "90m",
            "1h 30m ago",
        ];
        for text in spellings {
            assert_eq!(at(text).as_deref(), Ok("2027-01-02T08:30:00Z"), "{text}");
        }
    }

    #[test]
    fn a_day_starts_at_local_midnight() {
        for text in ["2027-01-01", "2027/1/1", "Yesterday"] {
            assert_eq!(at(text).as_deref(), Ok("2026-12-31T22:00:00Z"), "{text}");
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for text in ["", "5", "5M", "01/02/2027", "01/02/27", "01-02-27 10:00", "2027-02-30"] {
            assert_eq!(at(text), Err(FORMS), "{text}");
        }
    }
}
