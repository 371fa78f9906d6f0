//! Timestamps in a configured strftime format.

use chrono::format::{Fixed, Item, Numeric, Parsed, StrftimeItems, parse_and_remainder};
use chrono::{Datelike, NaiveTime, Timelike};

use super::learner::Location;
use super::scanner::{Scanner, require};
use super::search::{DateMatch, location_of};
use super::stamp::{Date, Offset, Stamp, Style, full_year};
use super::zone;

/// How far into a line a timestamp is looked for.
const REACH_BYTES: usize = 1024;
const ZONE_CODES: [Fixed; 3] = [Fixed::TimezoneName, Fixed::TimezoneOffset, Fixed::TimezoneOffsetColon];

#[derive(Debug)]
enum Step {
    Items(Vec<Item<'static>>),
    /// `%f`. chrono reads `123` as nanoseconds, where Python and most logs mean a decimal fraction.
    Fraction,
    /// `%z` and `%Z`. chrono refuses `Z` for the one and ignores the other.
    Zone,
}

#[derive(Debug)]
pub(super) struct Format {
    steps: Vec<Step>,
    /// The bytes that a timestamp can begin with.
    begins: [bool; 256],
}

impl Format {
    pub(super) fn new(format: &str) -> Result<Self, String> {
        let items = StrftimeItems::new(format.trim()).parse_to_owned();
        let items = items.map_err(|_| format!("{format:?} has a % code that strftime does not know"))?;
        if !items.iter().any(|item| matches!(item, Item::Numeric(..) | Item::Fixed(_))) {
            return Err(format!("{format:?} has no % codes; write it like \"%d/%m/%Y %H:%M:%S\""));
        }
        let begins = std::array::from_fn(|byte| match (&items[0], byte as u8) {
            (Item::OwnedLiteral(text), byte) => text.as_bytes().first() == Some(&byte),
            (Item::Numeric(..), byte) => byte.is_ascii_digit(),
            (_, byte) => byte.is_ascii_graphic(),
        });
        let mut steps = Vec::new();
        for item in items {
            match (item, steps.last_mut()) {
                (Item::Numeric(Numeric::Nanosecond, _), _) => steps.push(Step::Fraction),
                (Item::Fixed(fixed), _) if ZONE_CODES.contains(&fixed) => steps.push(Step::Zone),
                (item, Some(Step::Items(items))) => items.push(item),
                (item, _) => steps.push(Step::Items(vec![item])),
            }
        }
        Ok(Self { steps, begins })
    }

    /// The first timestamp in `line`.
    pub(super) fn find(&self, line: &[u8]) -> Option<DateMatch> {
        let line = &line[..line.len().min(REACH_BYTES)];
        (0..line.len()).find_map(|at| {
            require(self.begins[usize::from(line[at])])?;
            require(at == 0 || !line[at - 1].is_ascii_digit() || !line[at].is_ascii_digit())?;
            let stamp = self.read(&line[at..])?;
            let before = &line[..at];
            let is_value = before.ends_with(b"=") || before.ends_with(b"\"") || before.ends_with(b"[");
            let is_first = !before.strip_prefix(b" ").unwrap_or(before).iter().any(u8::is_ascii_whitespace);
            if is_first || is_value && !line[0].is_ascii_whitespace() {
                return Some(DateMatch::certain(stamp, Location::Head, at));
            }
            Some(DateMatch::uncertain(stamp, location_of(line, at), at))
        })
    }

    /// The timestamp that `text` begins with.
    pub(super) fn read(&self, text: &[u8]) -> Option<Stamp> {
        let text = &text[..text.len().min(128)];
        let mut text = str::from_utf8(text).ok().or_else(|| Some(text.utf8_chunks().next()?.valid()))?;
        let (mut parsed, mut offset) = (Parsed::new(), None);
        for step in &self.steps {
            let mut scanner = Scanner(text.as_bytes());
            match step {
                Step::Items(items) => {
                    text = parse_and_remainder(&mut parsed, text, items.iter()).ok()?;
                    continue;
                }
                Step::Fraction => {
                    require(scanner.peek(0).is_ascii_digit())?;
                    parsed.set_nanosecond(scanner.fraction().into()).ok()?;
                }
                Step::Zone => {
                    let known = scanner.attempt(|it| zone::offset(it).filter(|it| *it != Offset::Unstated));
                    let stated = known.or_else(|| {
                        scanner.eat(b" ");
                        (!scanner.take(6, u8::is_ascii_alphabetic).is_empty()).then_some(Offset::Unknown)
                    })?;
                    offset = offset.filter(|known| matches!(known, Offset::Seconds(_))).or(Some(stated));
                }
            }
            text = text.get(text.len() - scanner.0.len()..)?;
        }
        let nanos = parsed.nanosecond().unwrap_or(0);
        if let Some(seconds) = parsed.timestamp() {
            // Any number at all would pass for `%s`.
            return Stamp::from_epoch(seconds, nanos)
                .filter(|_| (100_000_000..9_000_000_000).contains(&seconds));
        }
        let offset = parsed.offset().map(Offset::Seconds).or(offset).unwrap_or(Offset::Unstated);
        let second_of_day = time_of_day(&parsed)?.num_seconds_from_midnight();
        let date = date(&parsed)?;
        let style = if date == Date::Missing { Style::Clock } else { Style::Configured };
        Some(Stamp { date, second_of_day, nanos, offset, style, may_have_column: false })
    }
}

fn time_of_day(parsed: &Parsed) -> Option<NaiveTime> {
    let hour = parsed.hour_div_12().unwrap_or(0) * 12 + parsed.hour_mod_12().unwrap_or(0);
    NaiveTime::from_hms_opt(hour, parsed.minute().unwrap_or(0), parsed.second().unwrap_or(0).min(59))
}

fn date(parsed: &Parsed) -> Option<Date> {
    match (parsed.year().or(parsed.year_mod_100()), parsed.month().zip(parsed.day())) {
        (Some(year), Some((month, day))) => Date::new(full_year(year.try_into().ok()?), month, day),
        (None, Some((month, day))) => Date::yearless(month, day),
        (None, None) if parsed.isoyear().is_none() => Some(Date::Missing),
        _ => parsed.to_naive_date().ok().and_then(|it| Date::new(it.year() as u32, it.month(), it.day())),
    }
}
