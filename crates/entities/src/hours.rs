use std::str::FromStr;

use chrono::{DateTime, Datelike, NaiveTime, Timelike, Weekday};
use chrono_tz::{TZ_VARIANTS, Tz};
use serde::{Deserialize, Serialize};

use crate::{SettingError, Time};

const DAY_MINUTES: u32 = 24 * 60;

/// The hours in which a late feed is red, such as `mon-fri 08:00-18:00 Europe/Paris`.
///
/// Without days it is every day, and without times all day. The zone is required. A span that passes
/// midnight belongs to the day on which it starts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Hours {
    text: String,
    /// Bit 0 is Monday.
    days: u8,
    start_minute: u32,
    end_minute: u32,
    zone: Tz,
}

impl Hours {
    /// Whether `time` is within these hours.
    pub fn contains(&self, time: Time) -> bool {
        let Some(utc) = DateTime::from_timestamp(time.as_secs(), 0) else { return true };
        let local = utc.with_timezone(&self.zone);
        let minute = local.hour() * 60 + local.minute();
        let on = |day: Weekday| self.days & bit(day) != 0;
        if self.start_minute < self.end_minute {
            on(local.weekday()) && (self.start_minute..self.end_minute).contains(&minute)
        } else {
            on(local.weekday()) && minute >= self.start_minute
                || on(local.weekday().pred()) && minute < self.end_minute
        }
    }
}

fn bit(day: Weekday) -> u8 {
    1 << day.num_days_from_monday()
}

fn days(text: &str) -> Option<u8> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (mut day, last): (Weekday, Weekday) = (first.parse().ok()?, last.parse().ok()?);
    let mut days = bit(day);
    while day != last {
        day = day.succ();
        days |= bit(day);
    }
    Some(days)
}

fn minutes(text: &str) -> Option<(u32, u32)> {
    let minute =
        |text| NaiveTime::parse_from_str(text, "%H:%M").ok().map(|time| time.hour() * 60 + time.minute());
    let (start, end) = text.split_once('-')?;
    Some((minute(start)?, if end == "24:00" { DAY_MINUTES } else { minute(end)? }))
}

impl FromStr for Hours {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let error = |cause: String| {
            SettingError(format!("hours {text:?}: {cause}; write them like mon-fri 08:00-18:00 Europe/Paris"))
        };
        let joined = text.replace(" - ", "-");
        let (mut all_days, mut span, mut zone) = (0, None, None);
        for word in joined.split([' ', '\t', ',']).filter(|word| !word.is_empty()) {
            let is_repeat = if let Some(days) = days(word) {
                all_days |= days;
                false
            } else if let Some(minutes) = minutes(word) {
                span.replace(minutes).is_some()
            } else if let Some(found) = TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(word))
            {
                zone.replace(*found).is_some()
            } else {
                return Err(error(format!("{word:?} is not days, times or an IANA time zone")));
            };
            if is_repeat {
                return Err(error(format!("{word:?} is a second span of times or a second zone")));
            }
        }
        let (start_minute, end_minute) = span.unwrap_or((0, DAY_MINUTES));
        let zone = zone.ok_or_else(|| error("there is no time zone".into()))?;
        let days = if all_days == 0 { 0x7f } else { all_days };
        Ok(Self { text: text.trim().to_owned(), days, start_minute, end_minute, zone })
    }
}

impl TryFrom<String> for Hours {
    type Error = SettingError;

    fn try_from(text: String) -> Result<Self, SettingError> {
        text.parse()
    }
}

impl From<Hours> for String {
    fn from(hours: Hours) -> Self {
        hours.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn within(hours: &str, time: &str) -> bool {
        hours.parse::<Hours>().unwrap().contains(time.parse().unwrap())
    }

    #[test]
    fn hours_follow_their_zone_through_summer_time() {
        let office = "Mon - Fri, 8:00-18:00 europe/paris";
        assert!(!within(office, "2027-03-26T06:30:00Z"));
        assert!(within(office, "2027-03-29T06:30:00Z"));
        assert!(!within(office, "2027-03-29T16:00:00Z"));
        assert!(!within(office, "2027-03-27T12:00:00Z"));
    }

    #[test]
    fn a_night_belongs_to_the_day_it_starts_on() {
        assert!(within("friday 22:00-06:00 UTC", "2027-03-27T05:59:00Z"));
        assert!(!within("friday 22:00-06:00 UTC", "2027-03-26T05:59:00Z"));
        assert!(within("sat-mon UTC", "2027-03-28T23:59:59Z"));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in
            [("mon-fri", "no time zone"), ("Europe/Pariss", "Pariss\" is not"), ("UTC CET", "second")]
        {
            assert!(text.parse::<Hours>().unwrap_err().to_string().contains(cause));
        }
    }
}
