//! The spellings of a timestamp that are recognised with no configuration.

use super::cursor::{Cursor, require};
use super::stamp::{DAY_S, Date, Offset, SECOND_NS, Stamp, Style, full_year};
use super::words::Words;
use super::zone;
use crate::Timestamp;

#[rustfmt::skip]
static MONTHS: Words<12> = Words::new([
    "january", "february", "march", "april", "may", "june", "july", "august", "september", "october",
    "november", "december",
]);
static WEEKDAYS: Words<7> =
    Words::new(["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]);
const MEMO_BYTES: usize = 32;

/// A stamp as far as its minute.
#[derive(Clone, Copy, Debug)]
struct Minute {
    date: Date,
    style: Style,
    hour: u32,
    minute: u32,
    /// Written `T101502`, with no colons.
    compact: bool,
    /// Written `time=10:15`, so that its zone may be under a key too.
    is_keyed: bool,
    len: usize,
}

/// Reads stamps. Neighbouring lines nearly always share a minute, so it remembers the last one's text.
#[derive(Debug, Default)]
pub(crate) struct Reader {
    text: [u8; MEMO_BYTES],
    mask: [u8; MEMO_BYTES],
    minute: Option<Minute>,
}

impl Reader {
    /// The stamp that `text` begins with.
    #[inline(always)]
    pub(super) fn read(&mut self, text: &[u8]) -> Option<Stamp> {
        if !self.remembers(text) {
            require(may_begin_stamp(text))?;
            self.remember(text)?;
        }
        let minute = self.minute.as_ref()?;
        after_minute(minute, Cursor(text.get(minute.len..)?))
    }

    #[inline]
    fn remembers(&self, text: &[u8]) -> bool {
        let Some(minute) = self.minute.as_ref().filter(|minute| minute.len <= MEMO_BYTES) else {
            return false;
        };
        match text.first_chunk::<MEMO_BYTES>() {
            // A fixed length with no early exit compiles to a few vector instructions.
            Some(text) => {
                (0..MEMO_BYTES).fold(0, |sum, i| sum | (text[i] ^ self.text[i]) & self.mask[i]) == 0
            }
            None => text.starts_with(&self.text[..minute.len]),
        }
    }

    fn remember(&mut self, text: &[u8]) -> Option<()> {
        let minute = to_minute(text)?;
        let len = minute.len.min(MEMO_BYTES);
        self.text[..len].copy_from_slice(&text[..len]);
        self.mask = std::array::from_fn(|i| if i < len { 0xff } else { 0 });
        self.minute = Some(minute);
        Some(())
    }

    /// The RFC 3339 time that `text` begins with.
    pub(crate) fn rfc3339(&mut self, text: &[u8]) -> Option<Timestamp> {
        let stamp = self.read(text).filter(|stamp| stamp.style == Style::YearFirst)?;
        let (Date::Days(days), Offset::Seconds(east)) = (stamp.date, stamp.offset) else { return None };
        let seconds = i64::from(days) * DAY_S + i64::from(stamp.second_of_day) - i64::from(east);
        Some(Timestamp::from_nanos(seconds * SECOND_NS + i64::from(stamp.nanos)))
    }
}

fn to_minute(text: &[u8]) -> Option<Minute> {
    let mut cursor = Cursor(text);
    let (date, style) = match text {
        [b'0'..=b'9', ..] => number_first(&mut cursor)?,
        [b'I' | b'W' | b'E' | b'F', b'0'..=b'9', ..] => glog(&mut cursor)?,
        _ => name_first(&mut cursor)?,
    };
    let separator = cursor.take(3, |byte| b" Tt\t,:_-|@".contains(byte));
    require(!separator.is_empty())?;
    // Fortinet writes `date=2026-12-30 time=10:15:02`.
    let is_keyed = cursor.eat(b"ime=");
    let hour = cursor.small()?;
    let compact = !cursor.eat(b":");
    require(!compact || separator == b"T")?;
    let minute = cursor.pair()?;
    require(hour < 24 && minute < 60)?;
    let style = if style == Style::DayFirst && separator == b":" { Style::AccessLog } else { style };
    Some(Minute { date, style, hour, minute, compact, is_keyed, len: text.len() - cursor.0.len() })
}

fn number_first(cursor: &mut Cursor<'_>) -> Option<(Date, Style)> {
    let (first, len) = cursor.digits(8);
    let first = first as u32;
    match len {
        8 => Some((Date::new(first / 10_000, first / 100 % 100, first % 100)?, Style::YearFirst)),
        4 => Some((after_year(cursor, first)?, Style::YearFirst)),
        1 | 2 => after_small_number(cursor, first),
        _ => None,
    }
}

fn after_year(cursor: &mut Cursor<'_>, year: u32) -> Option<Date> {
    let separator = cursor.one_of(b"-/. ")?;
    let month = name(cursor, &MONTHS).or_else(|| cursor.small().filter(|_| separator != b' '))?;
    cursor.one_of(&[separator])?;
    cursor.eat(b" ");
    Date::new(year, month, cursor.small()?)
}

fn after_small_number(cursor: &mut Cursor<'_>, first: u32) -> Option<(Date, Style)> {
    let separator = cursor.one_of(b"-/. ")?;
    let year = |cursor: &mut Cursor<'_>| {
        cursor.one_of(&[separator])?;
        let (year, len) = cursor.digits(4);
        // In `12/30-10:15` and `30 Dec 10:15`, the two digits are an hour.
        require(len == 4 || len == 2 && separator != b' ' && cursor.peek(0) != b':')?;
        Some(year as u32)
    };
    let Some(second) = cursor.small() else {
        let month = name(cursor, &MONTHS)?;
        let date = match cursor.attempt(year) {
            Some(year) => Date::new(full_year(year), month, first),
            None => Date::yearless(month, first),
        };
        return Some((date?, Style::DayFirst));
    };
    let date = match (separator, cursor.attempt(year)) {
        (b' ', _) | (b'.', None) => return None,
        // No country puts the month first between dots.
        (b'.', Some(year @ 100..)) => Date::new(year, second, first)?,
        (_, last) => {
            Date::Unordered { first: first as u8, second: second as u8, last: last.map(|n| n as u16) }
        }
    };
    Some((date, Style::Numbers))
}

fn glog(cursor: &mut Cursor<'_>) -> Option<(Date, Style)> {
    cursor.skip(1);
    let date = match cursor.digits(8) {
        (n, 4) => Date::yearless(n as u32 / 100, n as u32 % 100),
        (n, 8) => Date::new(n as u32 / 10_000, n as u32 / 100 % 100, n as u32 % 100),
        _ => None,
    };
    Some((date?, Style::Glog))
}

fn name_first(cursor: &mut Cursor<'_>) -> Option<(Date, Style)> {
    if name(cursor, &WEEKDAYS).is_some() {
        cursor.take(3, |byte| b", ".contains(byte));
        if cursor.peek(0).is_ascii_digit() {
            return number_first(cursor);
        }
    }
    let month = name(cursor, &MONTHS)?;
    cursor.take(2, |byte| b" /-.".contains(byte));
    let day = cursor.small()?;
    let year = cursor.attempt(|cursor| {
        cursor.take(2, |byte| b", /-".contains(byte));
        let (year, len) = cursor.digits(4);
        (len == 4).then_some(year as u32)
    });
    let date = year.map_or_else(|| Date::yearless(month, day), |year| Date::new(year, month, day));
    Some((date?, Style::MonthFirst))
}

/// Which of `names` comes next, from 1: whole or cut to three letters or more, in any case.
#[inline]
fn name<const N: usize>(cursor: &mut Cursor<'_>, names: &Words<N>) -> Option<u32> {
    let (index, name) = likely_name(cursor.0, names)?;
    cursor.attempt(|cursor| {
        let word = cursor.take(10, u8::is_ascii_alphabetic);
        (word.len() >= 3 && word.eq_ignore_ascii_case(name.get(..word.len())?)).then_some(index as u32 + 1)
    })
}

#[inline]
fn likely_name<const N: usize>(text: &[u8], names: &Words<N>) -> Option<(usize, &'static [u8])> {
    let third = text.get(2)? | 0x20;
    names.candidates(text).find(|(_, name)| name[2] == third)
}

/// A quick test that rules out most words and addresses.
#[inline]
fn may_begin_stamp(text: &[u8]) -> bool {
    match text {
        [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', fourth, ..] => fourth.is_ascii_digit(),
        [b'0'..=b'9', ..] | [_, b'0'..=b'9', ..] => true,
        _ => likely_name(text, &MONTHS).is_some() || likely_name(text, &WEEKDAYS).is_some(),
    }
}

#[inline]
fn after_minute(minute: &Minute, mut cursor: Cursor<'_>) -> Option<Stamp> {
    let Minute { mut date, mut hour, style, .. } = *minute;
    let (mut second, mut nanos) = (0, 0);
    if minute.compact || cursor.peek(0) == b':' && cursor.peek(1).is_ascii_digit() {
        cursor.skip(usize::from(!minute.compact));
        second = cursor.pair().filter(|&second| second <= 60)?;
        require(!cursor.peek(0).is_ascii_digit())?;
        nanos = fraction(&mut cursor);
    } else {
        // With neither a year nor seconds, too much else looks the same.
        let has_year = matches!(date, Date::Days(_) | Date::Unordered { last: Some(_), .. });
        require(has_year && !cursor.peek(0).is_ascii_digit())?;
    }
    if let Some(afternoon) = cursor.attempt(meridiem).filter(|_| (1..=12).contains(&hour)) {
        hour = hour % 12 + if afternoon { 12 } else { 0 };
    }
    let offset = cursor.attempt(zone::offset).or_else(|| minute.is_keyed.then(|| zone::keyed(cursor))?);
    let offset = offset.unwrap_or(Offset::Unstated);
    if let Date::Yearless { month, day } = date
        && let Some(year) = trailing_year(cursor)
    {
        date = Date::new(year, month.into(), day.into())?;
    }
    Some(Stamp { date, second_of_day: hour * 3600 + minute.minute * 60 + second, nanos, offset, style })
}

#[inline]
fn fraction(cursor: &mut Cursor<'_>) -> u32 {
    let mark = cursor.peek(0);
    if !matches!(mark, b'.' | b',' | b':') || !cursor.peek(1).is_ascii_digit() {
        return 0;
    }
    let read = |cursor: &mut Cursor<'_>| {
        let before = cursor.0.len();
        cursor.skip(1);
        let nanos = cursor.fraction();
        // A comma or a colon may begin the next column instead.
        let is_column = matches!(cursor.peek(0), b',' | b'.' | b':');
        require(mark == b'.' || !is_column && (mark == b',' || before - cursor.0.len() == 4))?;
        Some(nanos)
    };
    cursor.attempt(read).unwrap_or(0)
}

/// Whether a 12-hour clock says afternoon.
#[inline]
fn meridiem(cursor: &mut Cursor<'_>) -> Option<bool> {
    // Java writes a narrow no-break space here.
    let _ = cursor.eat(b" ") || cursor.eat("\u{202f}".as_bytes());
    let half = cursor.peek(0) | 0x20;
    require(matches!(half, b'a' | b'p'))?;
    cursor.skip(1);
    require(cursor.one_of(b"mM").is_some() || cursor.eat(b".m.") || cursor.eat(b".M."))?;
    require(matches!(cursor.peek(0), 0 | b' ' | b'\t' | b'\n' | b']' | b')' | b'"' | b',' | b':' | b'|'))?;
    Some(half == b'p')
}

/// The year at the end of `Wed Dec 30 10:15:02 2026`, but not the start of a host such as `2001:db8::1`.
#[inline]
fn trailing_year(mut cursor: Cursor<'_>) -> Option<u32> {
    require(cursor.eat(b" "))?;
    let (year, len) = cursor.digits(4);
    require(len == 4 && (1970..2100).contains(&year))?;
    cursor.one_of(b":.-");
    (!cursor.peek(0).is_ascii_alphanumeric()).then_some(year as u32)
}

/// The seconds, milliseconds, microseconds or nanoseconds since the epoch that `text` begins with, if
/// they fall between 2001 and 2100: whole seconds, nanoseconds, and whether there was a decimal point.
pub(super) fn epoch(text: &[u8]) -> Option<(i64, u32, bool)> {
    let mut cursor = Cursor(text);
    let (seconds, nanos, has_point) = match cursor.digits(10) {
        (seconds, 10) => {
            let (rest, len) = cursor.digits(9);
            require(len.is_multiple_of(3))?;
            let has_point = cursor.peek(0) == b'.' && cursor.peek(1).is_ascii_digit();
            cursor.skip(usize::from(has_point));
            let finer = if has_point { cursor.fraction() / 10u32.pow(len as u32) } else { 0 };
            (seconds, rest as u32 * 10u32.pow(9 - len as u32) + finer, has_point)
        }
        // Go's zap has written `1.798625702123e+09`.
        (lead, 1) if cursor.eat(b".") => {
            let (digits, len) = cursor.digits(18);
            require(cursor.eat(b"e+09") || cursor.eat(b"e9") || cursor.eat(b"E9"))?;
            let nanos = lead * 10u64.pow(18) + digits * 10u64.pow(18 - len as u32);
            (nanos / SECOND_NS as u64, (nanos % SECOND_NS as u64) as u32, true)
        }
        _ => return None,
    };
    require(!cursor.peek(0).is_ascii_alphanumeric() && !matches!(cursor.peek(0), b'-' | b'_' | b'.'))?;
    (1_000_000_000..4_102_444_800).contains(&seconds).then_some((seconds as i64, nanos, has_point))
}
