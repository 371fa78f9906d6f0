//! The spellings of a timestamp that are recognised with no configuration.

use super::cursor::{Cursor, require};
use super::stamp::{DAY_S, Date, Offset, SECOND_NS, Stamp, Style, full_year};
use super::{months, zone};
use crate::Timestamp;

const DAY_ENDINGS: [&str; 6] = ["st", "nd", "rd", "th", "日", "일"];
/// Morning and afternoon by turns, in Chinese, Japanese and Korean.
const EASTERN_HALVES: [&str; 6] = ["上午", "下午", "午前", "午後", "오전", "오후"];
const MEMO_BYTES: usize = 32;
/// A year and the space before it.
const YEAR_BYTES: usize = 5;

/// A stamp as far as its minute.
#[derive(Clone, Copy, Debug)]
struct Minute {
    date: Date,
    style: Style,
    hour: u32,
    minute: u32,
    /// What parts hours, minutes and seconds, or zero as in `T101502`.
    mark: u8,
    /// Whether the text so far includes the mark before the seconds, which then have to follow.
    is_at_seconds: bool,
    /// Whether its date is one run of digits.
    is_packed: bool,
    /// Written `time=10:15`, so that its zone may be under a key too.
    is_keyed: bool,
    len: usize,
}

/// Reads stamps. Neighbouring lines nearly always share a minute, so it remembers the last one's text.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reader {
    text: [u8; MEMO_BYTES],
    mask: [u8; MEMO_BYTES],
    minute: Option<Minute>,
}

impl Reader {
    /// The stamp that `text` begins with.
    #[inline(always)]
    pub(super) fn read(&mut self, text: &[u8]) -> Option<Stamp> {
        if text.first() != Some(&self.text[0]) || !self.remembers(text) {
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

    /// Whether `text` begins with a date and a time, or with an epoch that has a decimal point.
    pub(crate) fn begins_with_stamp(&mut self, text: &[u8]) -> bool {
        self.read(text).is_some_and(|stamp| !stamp.style.is_weak()) || epoch(text).is_some_and(|it| it.2)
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
    let (date, mut style) = match text {
        [b'0'..=b'9', b':', ..] | [b'0'..=b'9', b'0'..=b'9', b':', ..] => (Date::Missing, Style::Clock),
        _ => date(&mut cursor)?,
    };
    let date_text = &text[..text.len() - cursor.0.len()];
    let is_packed = date_text.iter().all(u8::is_ascii_digit) && !date_text.is_empty();
    let has_full_year = matches!(date, Date::Days(_) | Date::Unordered { last: Some(100..), .. });
    let separator = cursor.take(5, |byte| b" \t,:;_-|@[]\"".contains(byte));
    let is_joined = cursor.one_of(if has_full_year || is_packed { b"./" } else { b"" }).is_some();
    // Fortinet writes `date=2026-12-30 time=10:15:02`.
    let word = cursor.any_of(&["time", "T", "t", "at ", "um ", "à ", "a las ", "às ", "г."]);
    let is_keyed = word == Some(0);
    let is_iso = matches!(word, Some(1 | 2));
    cursor.take(4, |byte| (word.is_some() || is_joined) && b" ,=:\"".contains(byte));
    let afternoon = cursor.any_of(&EASTERN_HALVES).inspect(|_| _ = cursor.eat(b" "));
    let is_apart = !separator.is_empty() || is_joined || word.is_some() || !date_text.is_ascii();
    require(is_apart || is_packed || date == Date::Missing)?;

    let mut hour = cursor.small()?;
    let (mark, has_signs) = match cursor.one_of(b":.-_") {
        Some(mark) => (mark, false),
        None if cursor.peek(0).is_ascii_digit() => (0, false),
        None => cursor.any_of(&["时", "時", "시 "]).map(|_| (b':', true))?,
    };
    let (minute, minute_len) = cursor.digits(2);
    require(hour < 24 && minute < 60 && (minute_len == 2 || minute_len == 1 && mark == b':'))?;
    require(!has_signs || cursor.any_of(&["分", "분 "]).is_some())?;
    let is_at_seconds = has_signs || mark != b':' || minute_len == 1;
    require(has_signs || !is_at_seconds || mark == 0 || cursor.eat(&[mark]))?;
    if let Some(half) = afternoon {
        hour = hour % 12 + half as u32 % 2 * 12;
    }
    if mark != b':' {
        require(has_full_year || is_packed)?;
        // After a space, `10.15.02` may as well begin an address, and `101502` be any number.
        if !is_iso && (mark == 0 || !matches!(separator, b"-" | b"_")) {
            style = Style::Terse;
        }
    } else if date == Date::Missing {
        require(minute_len == 2)?;
    } else {
        // Only Chromium's `1230/101502` has such a date, and `1230 10:15:02` begins with a process id.
        require(is_apart && (!is_packed || date_text.len() > 4))?;
        style = if style == Style::DayFirst && separator == b":" { Style::AccessLog } else { style };
    }
    let (minute, len) = (minute as u32, text.len() - cursor.0.len());
    Some(Minute { date, style, hour, minute, mark, is_at_seconds, is_packed, is_keyed, len })
}

fn date(cursor: &mut Cursor<'_>) -> Option<(Date, Style)> {
    match cursor.0 {
        [b'0'..=b'9', ..] => number_first(cursor),
        [b'I' | b'W' | b'E' | b'F', b'0'..=b'9', ..] => glog(cursor),
        _ => name_first(cursor),
    }
}

fn number_first(cursor: &mut Cursor<'_>) -> Option<(Date, Style)> {
    let start = *cursor;
    let (first, len) = cursor.digits(8);
    let first = first as u32;
    let (year, month, day) = (first / 10_000, first / 100 % 100, first % 100);
    match len {
        8 => Some((Date::new(year, month, day)?, Style::YearFirst)),
        6 => Some((Date::new(full_year(year), month, day)?, Style::Terse)),
        4 => match cursor.attempt(|cursor| after_year(cursor, first)) {
            Some(date) => Some((date, Style::YearFirst)),
            None => Some((Date::yearless(month, day).filter(|_| cursor.peek(0) == b'/')?, Style::Terse)),
        },
        1 | 2 if !cursor.peek(0).is_ascii() => {
            *cursor = start;
            name_first(cursor)
        }
        1 | 2 => cursor.attempt(|cursor| numbers(cursor, first, len)).or_else(|| day_first(cursor, first)),
        _ => None,
    }
}

fn after_year(cursor: &mut Cursor<'_>, year: u32) -> Option<Date> {
    let separator = cursor.one_of(b"-/.:_ ").or_else(|| cursor.any_of(&["年", "년"]).map(|_| b' '))?;
    cursor.eat(b" ");
    let month = match months::read(cursor) {
        Some(month) => month,
        None => cursor.small().filter(|_| separator != b' ' && cursor.peek(0) == separator)?,
    };
    cursor.take(2, |&byte| byte == separator || byte == b' ');
    Date::new(year, month, day(cursor)?)
}

fn day(cursor: &mut Cursor<'_>) -> Option<u32> {
    cursor.small().inspect(|_| _ = cursor.any_of(&DAY_ENDINGS))
}

/// `30/12/2026`, `12-30-26` or `12-30`, after the first number.
fn numbers(cursor: &mut Cursor<'_>, first: u32, first_len: usize) -> Option<(Date, Style)> {
    let separator = cursor.one_of(b"-/.")?;
    let is_spaced = separator == b'.' && cursor.eat(b" ");
    let (second, second_len) = cursor.digits(2);
    require(second_len > 0 && cursor.peek(0).is_ascii())?;
    let year = cursor.attempt(|cursor| {
        require(cursor.eat(&[separator]) && (!is_spaced || cursor.eat(b" ")))?;
        year(cursor)
    });
    let unordered =
        Date::Unordered { first: first as u8, second: second as u8, last: year.map(|n| n as u16) };
    Some(match (separator, year) {
        (b'.', None) => (first_len + second_len == 4 && !is_spaced).then_some((unordered, Style::Terse))?,
        // No country puts the month first between dots.
        (b'.', Some(year @ 100..)) => (Date::new(year, second as u32, first)?, Style::Numbers),
        _ => (unordered, Style::Numbers),
    })
}

fn year(cursor: &mut Cursor<'_>) -> Option<u32> {
    let (year, len) = cursor.digits(4);
    // In `12/30-10:15` and `30 Dec 10:15`, the two digits are an hour.
    (len == 4 || len == 2 && cursor.peek(0) != b':').then_some(year as u32)
}

/// What follows the day in `30 Dec 2026`, `30. Dez. 2026` or `30 de diciembre de 2026`.
fn day_first(cursor: &mut Cursor<'_>, day: u32) -> Option<(Date, Style)> {
    let gap = |cursor: &mut Cursor<'_>| {
        let is_space = cursor.take(2, |byte| b" -/.,".contains(byte)).ends_with(b" ");
        cursor.eat(b"de ");
        is_space
    };
    cursor.any_of(&DAY_ENDINGS);
    gap(cursor);
    let month = months::read(cursor)?;
    match cursor.attempt(|cursor| Some((gap(cursor), year(cursor)?))) {
        // `12 Dec 30 10:15:02` may be a counter and a syslog stamp.
        Some((true, year @ ..100)) => Some((Date::new(full_year(year), month, day)?, Style::Terse)),
        Some((_, year)) => Some((Date::new(full_year(year), month, day)?, Style::DayFirst)),
        None => {
            cursor.eat(b".");
            Some((Date::yearless(month, day)?, Style::DayFirst))
        }
    }
}

fn glog(cursor: &mut Cursor<'_>) -> Option<(Date, Style)> {
    cursor.skip(1);
    let date = match cursor.digits(8) {
        (n, 4) => Date::yearless(n as u32 / 100, n as u32 % 100),
        // CockroachDB gives the year two digits.
        (n, 6 | 8) => Date::new(full_year(n as u32 / 10_000), n as u32 / 100 % 100, n as u32 % 100),
        _ => None,
    };
    Some((date?, Style::Glog))
}

fn name_first(cursor: &mut Cursor<'_>) -> Option<(Date, Style)> {
    if months::skip_weekday(cursor) {
        cursor.take(3, |byte| b", ".contains(byte));
        if cursor.peek(0).is_ascii_digit() {
            return number_first(cursor);
        }
    }
    let month = months::read(cursor)?;
    let is_joined = matches!(cursor.take(3, |byte| b" /-.".contains(byte)), b"-" | b"/");
    let day = day(cursor)?;
    let year = cursor.attempt(|cursor| {
        cursor.take(2, |byte| b", /-".contains(byte));
        year(cursor).filter(|&year| year >= 100 || is_joined).map(full_year)
    });
    let date = year.map_or_else(|| Date::yearless(month, day), |year| Date::new(year, month, day));
    Some((date?, Style::MonthFirst))
}

/// A quick test that rules out most words and addresses.
#[inline(always)]
fn may_begin_stamp(text: &[u8]) -> bool {
    match text {
        [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', fourth, ..] => fourth.is_ascii_digit(),
        [b'0'..=b'9', ..] | [_, b'0'..=b'9', ..] => true,
        _ => months::may_begin(text),
    }
}

#[inline]
fn after_minute(minute: &Minute, mut cursor: Cursor<'_>) -> Option<Stamp> {
    let (mut second, mut nanos, mut may_have_column) = (0, 0, false);
    if minute.is_at_seconds || cursor.peek(0) == b':' && cursor.peek(1).is_ascii_digit() {
        cursor.skip(usize::from(!minute.is_at_seconds));
        second = cursor.pair().or_else(|| unpadded(minute, &mut cursor)).filter(|&second| second <= 60)?;
        (nanos, may_have_column) = fraction(minute, &mut cursor)?;
    } else {
        // With neither a year nor seconds, too much else looks the same.
        let has_year = matches!(minute.date, Date::Days(_) | Date::Unordered { last: Some(_), .. });
        require(has_year && !cursor.peek(0).is_ascii_digit())?;
    }
    let second_of_day = minute.hour * 3600 + minute.minute * 60 + second;
    let (date, style) = (minute.date, minute.style);
    let mut stamp = Stamp { date, second_of_day, nanos, offset: Offset::Unstated, style, may_have_column };
    let is_plain = !minute.is_keyed && style != Style::Clock;
    // These are what most logs have here, and none of them can begin anything else.
    match *cursor.0 {
        [b'Z', b' ' | b'"', ..] if matches!(date, Date::Days(_)) => stamp.offset = Offset::Seconds(0),
        [b' ', b'b'..=b'm' | b'o' | b'q'..=b'u' | b'w'..=b'y', ..] if is_plain => {}
        // A level, such as `INFO` or `DEBUG`. No zone has such letters.
        [b' ', b'B'..=b'M' | b'W', b'A'..=b'Z', b'B' | b'F' | b'R', b'N' | b'O' | b'U', ..] if is_plain => {}
        _ => return after_seconds(minute, cursor, stamp),
    }
    Some(stamp)
}

/// Adds what can follow the time of day: its half of the day, a zone, a year or a date.
#[inline]
fn after_seconds(minute: &Minute, mut cursor: Cursor<'_>, mut stamp: Stamp) -> Option<Stamp> {
    if let Some(is_afternoon) = meridiem(&mut cursor).filter(|_| (1..=12).contains(&minute.hour)) {
        let hour = minute.hour % 12 + if is_afternoon { 12 } else { 0 };
        stamp.second_of_day = stamp.second_of_day - minute.hour * 3600 + hour * 3600;
    }
    let offset = cursor.attempt(zone::offset).or_else(|| match minute {
        Minute { is_keyed: true, .. } => zone::keyed(cursor),
        Minute { mark: b'.', .. } => zone::in_minutes(cursor),
        _ => None,
    });
    stamp.offset = offset.unwrap_or(Offset::Unstated);
    match stamp.date {
        Date::Yearless { month, day } => {
            if let Some(year) = trailing_year(cursor) {
                stamp.date = Date::new(year, month.into(), day.into())?;
                // Git writes the zone after the year.
                if offset.is_none() && cursor.peek(YEAR_BYTES) == b' ' {
                    cursor.skip(YEAR_BYTES + 1);
                    stamp.offset = zone::among_tags(&mut cursor).unwrap_or(Offset::Unstated);
                }
            }
        }
        Date::Missing => {
            if let Some(east) = cursor.attempt(before_keyed_date) {
                stamp.offset = east.map_or(stamp.offset, Offset::Seconds);
            }
            (stamp.date, stamp.style) = after_clock(cursor)?;
        }
        _ => {}
    }
    Some(stamp)
}

/// Seconds of one digit. At the end of the text they may be a stamp that was cut short.
#[cold]
fn unpadded(minute: &Minute, cursor: &mut Cursor<'_>) -> Option<u32> {
    cursor.small().filter(|_| minute.mark == b':' && minute.date != Date::Missing && !cursor.0.is_empty())
}

/// Steps from the time to the date of `time="10:15:02.500+300" date="12-30-2026"`, and gives any offset.
/// Microsoft's CMTrace format counts it in minutes west.
#[inline(never)]
fn before_keyed_date(cursor: &mut Cursor<'_>) -> Option<Option<i32>> {
    let east =
        cursor.one_of(b"+-").map(|sign| cursor.digits(3).0 as i32 * if sign == b'-' { 60 } else { -60 });
    cursor.any_of(&["\" date=\"", " date="]).map(|_| east)
}

/// The date that follows a time of day, as in `10:15:02 12/30/2026`, if one does.
#[inline(never)]
fn after_clock(mut cursor: Cursor<'_>) -> Option<(Date, Style)> {
    // A hardware address goes on with more pairs.
    require(cursor.peek(0) != b':' || cursor.peek(3) != b':' || !cursor.peek(1).is_ascii_hexdigit())?;
    cursor.take(3, |byte| b" \t,-|[]".contains(byte));
    let start = cursor;
    let date = cursor.attempt(|cursor| date(cursor).filter(|_| may_begin_stamp(start.0)));
    Some(match date {
        Some((date @ (Date::Days(_) | Date::Unordered { last: Some(_), .. }), style))
            if !style.is_weak() && !cursor.peek(0).is_ascii_alphanumeric() && cursor.peek(0) != b'.' =>
        {
            (date, Style::Terse)
        }
        _ => (Date::Missing, Style::Clock),
    })
}

/// What follows the seconds: the nanoseconds, and whether those could be a column instead. `None` if it shows
/// that this is no time of day.
#[inline]
fn fraction(minute: &Minute, cursor: &mut Cursor<'_>) -> Option<(u32, bool)> {
    match (cursor.peek(0), cursor.peek(1)) {
        (b'.', b'0'..=b'9') if minute.mark != b'.' => {
            cursor.skip(1);
            Some((cursor.fraction(), false))
        }
        (b',', b'0'..=b'9') if matches!(cursor.0, [_, _, b'0'..=b'9', b'0'..=b'9', b' ', ..]) => {
            cursor.skip(1);
            Some((cursor.fraction(), false))
        }
        (b'.' | b',' | b':', b'0'..=b'9') | (b'0'..=b'9', _) => doubtful_fraction(minute, cursor),
        _ => Some((0, false)),
    }
}

/// Digits after a mark that may begin the next column or an address instead, or after no mark.
#[inline(never)]
fn doubtful_fraction(minute: &Minute, cursor: &mut Cursor<'_>) -> Option<(u32, bool)> {
    let mut after = *cursor;
    let mark = after.one_of(b".,:");
    let before = after.0.len();
    let mut nanos = after.fraction();
    let (len, next) = (before - after.0.len(), after.peek(0));
    let is_usual = matches!(len, 3 | 6 | 7 | 9);
    let is_fraction = match mark {
        None => require(minute.mark == 0 && len == 3).map(|()| true)?,
        Some(b'.') => require(len >= 3).map(|()| true)?,
        _ if next == b'.' && after.peek(1).is_ascii_digit() => false,
        Some(b',') => is_usual || !matches!(next, b',' | b':'),
        // Java's `H:m:s:S` pads nothing, so that `:5` is five milliseconds.
        _ if minute.is_packed && len < 3 => {
            nanos /= 10u32.pow(3 - len as u32);
            true
        }
        _ => len == 3,
    };
    if !is_fraction {
        return Some((0, false));
    }
    *cursor = after;
    Some((nanos, mark == Some(b',') && matches!(next, b',' | 0)))
}

/// Whether a 12-hour clock says afternoon.
#[inline]
fn meridiem(cursor: &mut Cursor<'_>) -> Option<bool> {
    let ([b' ', rest @ ..] | rest) = cursor.0;
    let ([0x80..=0xff, ..]
    | [b'a' | b'A' | b'p' | b'P', b'm' | b'M' | b'.', ..]
    | [b'v' | b'V' | b'n' | b'N', _, b'r' | b'R' | b'c' | b'C', ..]) = rest
    else {
        return None;
    };
    let (is_afternoon, rest) = half_of_day(Cursor(rest))?;
    *cursor = rest;
    Some(is_afternoon)
}

#[inline(never)]
fn half_of_day(mut cursor: Cursor<'_>) -> Option<(bool, Cursor<'_>)> {
    // Java writes a narrow no-break space here.
    cursor.eat("\u{202f}".as_bytes());
    #[rustfmt::skip]
    const HALVES: [&str; 14] = [
        "am", "pm", "a.m.", "p.m.", "a. m.", "p. m.", "a.\u{a0}m.", "p.\u{a0}m.", "a.\u{202f}m.", "p.\u{202f}m.",
        "vorm.", "nachm.", "a.m", "p.m",
    ];
    let (half, word) = HALVES.iter().chain(&EASTERN_HALVES).enumerate().find(|(_, word)| {
        cursor.0.get(..word.len()).is_some_and(|text| text.eq_ignore_ascii_case(word.as_bytes()))
    })?;
    cursor.skip(word.len());
    let goes_on = match cursor.peek(0) {
        b'-' | b'.' | b'/' => cursor.peek(1).is_ascii_alphanumeric(),
        next => next.is_ascii_alphanumeric() || b"_=[".contains(&next),
    };
    (!goes_on).then_some((half % 2 == 1, cursor))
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

/// A TAI64N label, as daemontools, runit and s6 write. They count from ten seconds before the epoch.
pub(super) fn tai64n(text: &[u8]) -> Option<Stamp> {
    let digits = str::from_utf8(text.strip_prefix(b"@4000000")?.get(..17)?).ok()?;
    let value = u128::from_str_radix(digits, 16).ok()?;
    let (seconds, nanos) = ((value >> 32) as i64 - 10, value as u32);
    Stamp::from_epoch(seconds, nanos).filter(|_| i64::from(nanos) < SECOND_NS)
}
