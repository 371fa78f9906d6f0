//! Parses the timestamp formats that are recognised with no configuration.

use super::scanner::{Scanner, require};
use super::stamp::{DAY_S, Date, Offset, SECOND_NS, Stamp, Style, full_year};
use super::{epoch, months, zone};
use crate::Timestamp;

const DAY_ENDINGS: [&str; 6] = ["st", "nd", "rd", "th", "日", "일"];
/// Morning and afternoon alternately, in Chinese, Japanese and Korean.
const EASTERN_HALVES: [&str; 6] = ["上午", "下午", "午前", "午後", "오전", "오후"];
const CACHE_BYTES: usize = 32;
pub(super) const RFC3164_BYTES: usize = 15;
/// A year and the space before it.
const YEAR_BYTES: usize = 5;

/// A timestamp as far as its minute.
#[derive(Clone, Copy, Debug)]
struct Minute {
    date: Date,
    style: Style,
    hour: u32,
    minute: u32,
    /// The separator of hours, minutes and seconds, or zero as in `T101502`.
    mark: u8,
    /// Whether the parsed text includes the separator before the seconds, which then have to follow.
    is_at_seconds: bool,
    /// Whether its date is one run of digits.
    is_packed: bool,
    /// Written `time=10:15`, so that its zone may be under a key too.
    is_keyed: bool,
    len: usize,
}

/// Parses timestamps. Neighbouring lines nearly always share a minute, so it caches the last minute's text.
#[derive(Clone, Debug, Default)]
pub(crate) struct StampParser {
    text: [u8; CACHE_BYTES],
    mask: [u8; CACHE_BYTES],
    minute: Option<Minute>,
}

impl StampParser {
    /// The timestamp that `text` begins with.
    #[inline(always)]
    pub(super) fn read(&mut self, text: &[u8]) -> Option<Stamp> {
        if text.first() != Some(&self.text[0]) || !self.is_cached(text) {
            require(may_begin_stamp(text))?;
            self.parse_and_cache(text)?;
        }
        let minute = self.minute.as_ref()?;
        after_minute(minute, Scanner(text.get(minute.len..)?))
    }

    #[inline]
    fn is_cached(&self, text: &[u8]) -> bool {
        let Some(minute) = self.minute.as_ref().filter(|minute| minute.len <= CACHE_BYTES) else {
            return false;
        };
        match text.first_chunk::<CACHE_BYTES>() {
            // A fixed length with no early exit compiles to a few vector instructions.
            Some(text) => {
                (0..CACHE_BYTES).fold(0, |sum, i| sum | (text[i] ^ self.text[i]) & self.mask[i]) == 0
            }
            None => text.starts_with(&self.text[..minute.len]),
        }
    }

    fn parse_and_cache(&mut self, text: &[u8]) -> Option<()> {
        let minute = to_minute(text)?;
        let len = minute.len.min(CACHE_BYTES);
        self.text[..len].copy_from_slice(&text[..len]);
        self.mask = std::array::from_fn(|i| if i < len { 0xff } else { 0 });
        self.minute = Some(minute);
        Some(())
    }

    /// Whether `text` begins with a date and a time, or with an epoch that has a decimal point.
    pub(crate) fn begins_with_stamp(&mut self, text: &[u8]) -> bool {
        self.read(text).is_some_and(|stamp| !stamp.style.is_ambiguous())
            || epoch::read(text).is_some_and(|it| it.has_point)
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
    let mut scanner = Scanner(text);
    let (date, mut style) = match text {
        [b'0'..=b'9', b':', ..] | [b'0'..=b'9', b'0'..=b'9', b':', ..] => (Date::Missing, Style::Clock),
        _ => date(&mut scanner)?,
    };
    let date_text = &text[..text.len() - scanner.0.len()];
    let is_packed = date_text.iter().all(u8::is_ascii_digit) && !date_text.is_empty();
    let has_full_year = matches!(date, Date::Days(_) | Date::Unordered { last: Some(100..), .. });
    let separator = scanner.take(5, |byte| b" \t,:;_-|@[]\"".contains(byte));
    let is_joined = scanner.one_of(if has_full_year || is_packed { b"./" } else { b"" }).is_some();
    // Fortinet writes `date=2026-12-30 time=10:15:02`.
    let word = scanner.any_of(&["time", "T", "t", "at ", "um ", "à ", "a las ", "às ", "г."]);
    let is_keyed = word == Some(0);
    let is_iso = matches!(word, Some(1 | 2));
    scanner.take(4, |byte| (word.is_some() || is_joined) && b" ,=:\"".contains(byte));
    let afternoon = scanner.any_of(&EASTERN_HALVES).inspect(|_| _ = scanner.eat(b" "));
    let is_apart = !separator.is_empty() || is_joined || word.is_some() || !date_text.is_ascii();
    require(is_apart || is_packed || date == Date::Missing)?;

    let mut hour = scanner.short_number()?;
    let (mark, has_signs) = match scanner.one_of(b":.-_") {
        Some(mark) => (mark, false),
        None if scanner.peek(0).is_ascii_digit() => (0, false),
        None => scanner.any_of(&["时", "時", "시 "]).map(|_| (b':', true))?,
    };
    let (minute, minute_len) = scanner.digits(2);
    require(hour < 24 && minute < 60 && (minute_len == 2 || minute_len == 1 && mark == b':'))?;
    require(!has_signs || scanner.any_of(&["分", "분 "]).is_some())?;
    let is_at_seconds = has_signs || mark != b':' || minute_len == 1;
    require(has_signs || !is_at_seconds || mark == 0 || scanner.eat(&[mark]))?;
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
    let (minute, len) = (minute as u32, text.len() - scanner.0.len());
    Some(Minute { date, style, hour, minute, mark, is_at_seconds, is_packed, is_keyed, len })
}

fn date(scanner: &mut Scanner<'_>) -> Option<(Date, Style)> {
    match scanner.0 {
        [b'0'..=b'9', ..] => number_first(scanner),
        [b'I' | b'W' | b'E' | b'F', b'0'..=b'9', ..] => glog(scanner),
        _ => name_first(scanner),
    }
}

fn number_first(scanner: &mut Scanner<'_>) -> Option<(Date, Style)> {
    let start = *scanner;
    let (first, len) = scanner.digits(8);
    let first = first as u32;
    let (year, month, day) = (first / 10_000, first / 100 % 100, first % 100);
    match len {
        8 => Some((Date::new(year, month, day)?, Style::YearFirst)),
        6 => Some((Date::new(full_year(year), month, day)?, Style::Terse)),
        4 => match scanner.attempt(|scanner| after_year(scanner, first)) {
            Some(date) => Some((date, Style::YearFirst)),
            None => Some((Date::yearless(month, day).filter(|_| scanner.peek(0) == b'/')?, Style::Terse)),
        },
        1 | 2 if !scanner.peek(0).is_ascii() => {
            *scanner = start;
            name_first(scanner)
        }
        1 | 2 => {
            scanner.attempt(|scanner| numbers(scanner, first, len)).or_else(|| day_first(scanner, first))
        }
        _ => None,
    }
}

fn after_year(scanner: &mut Scanner<'_>, year: u32) -> Option<Date> {
    let separator = scanner.one_of(b"-/.:_ ").or_else(|| scanner.any_of(&["年", "년"]).map(|_| b' '))?;
    scanner.eat(b" ");
    let month = match months::read(scanner) {
        Some(month) => month,
        None => scanner.short_number().filter(|_| separator != b' ' && scanner.peek(0) == separator)?,
    };
    scanner.take(2, |&byte| byte == separator || byte == b' ');
    Date::new(year, month, day(scanner)?)
}

fn day(scanner: &mut Scanner<'_>) -> Option<u32> {
    scanner.short_number().inspect(|_| _ = scanner.any_of(&DAY_ENDINGS))
}

/// `30/12/2026`, `12-30-26` or `12-30`, after the first number.
fn numbers(scanner: &mut Scanner<'_>, first: u32, first_len: usize) -> Option<(Date, Style)> {
    let separator = scanner.one_of(b"-/.")?;
    let is_spaced = separator == b'.' && scanner.eat(b" ");
    let (second, second_len) = scanner.digits(2);
    require(second_len > 0 && scanner.peek(0).is_ascii())?;
    let year = scanner.attempt(|scanner| {
        require(scanner.eat(&[separator]) && (!is_spaced || scanner.eat(b" ")))?;
        year(scanner)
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

fn year(scanner: &mut Scanner<'_>) -> Option<u32> {
    let (year, len) = scanner.digits(4);
    // In `12/30-10:15` and `30 Dec 10:15`, the two digits are an hour.
    (len == 4 || len == 2 && scanner.peek(0) != b':').then_some(year as u32)
}

/// What follows the day in `30 Dec 2026`, `30. Dez. 2026` or `30 de diciembre de 2026`.
fn day_first(scanner: &mut Scanner<'_>, day: u32) -> Option<(Date, Style)> {
    let gap = |scanner: &mut Scanner<'_>| {
        let is_space = scanner.take(2, |byte| b" -/.,".contains(byte)).ends_with(b" ");
        scanner.eat(b"de ");
        is_space
    };
    scanner.any_of(&DAY_ENDINGS);
    gap(scanner);
    let month = months::read(scanner)?;
    match scanner.attempt(|scanner| Some((gap(scanner), year(scanner)?))) {
        // `12 Dec 30 10:15:02` may be a counter and a syslog timestamp.
        Some((true, year @ ..100)) => Some((Date::new(full_year(year), month, day)?, Style::Terse)),
        Some((_, year)) => Some((Date::new(full_year(year), month, day)?, Style::DayFirst)),
        None => {
            scanner.eat(b".");
            Some((Date::yearless(month, day)?, Style::DayFirst))
        }
    }
}

fn glog(scanner: &mut Scanner<'_>) -> Option<(Date, Style)> {
    scanner.skip(1);
    let date = match scanner.digits(8) {
        (n, 4) => Date::yearless(n as u32 / 100, n as u32 % 100),
        // CockroachDB gives the year two digits.
        (n, 6 | 8) => Date::new(full_year(n as u32 / 10_000), n as u32 / 100 % 100, n as u32 % 100),
        _ => None,
    };
    Some((date?, Style::Glog))
}

fn name_first(scanner: &mut Scanner<'_>) -> Option<(Date, Style)> {
    if scanner.name(&months::WEEKDAYS).is_some() {
        scanner.take(3, |byte| b", ".contains(byte));
        if scanner.peek(0).is_ascii_digit() {
            return number_first(scanner);
        }
    }
    let month = months::read(scanner)?;
    let is_joined = matches!(scanner.take(3, |byte| b" /-.".contains(byte)), b"-" | b"/");
    let day = day(scanner)?;
    let year = scanner.attempt(|scanner| {
        scanner.take(2, |byte| b", /-".contains(byte));
        year(scanner).filter(|&year| year >= 100 || is_joined).map(full_year)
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
fn after_minute(minute: &Minute, mut scanner: Scanner<'_>) -> Option<Stamp> {
    let (mut second, mut nanos, mut may_have_column) = (0, 0, false);
    if minute.is_at_seconds || scanner.peek(0) == b':' && scanner.peek(1).is_ascii_digit() {
        scanner.skip(usize::from(!minute.is_at_seconds));
        second =
            scanner.two_digits().or_else(|| unpadded(minute, &mut scanner)).filter(|&second| second <= 60)?;
        (nanos, may_have_column) = fraction(minute, &mut scanner)?;
    } else {
        // With neither a year nor seconds, too much else looks the same.
        let has_year = matches!(minute.date, Date::Days(_) | Date::Unordered { last: Some(_), .. });
        require(has_year && !scanner.peek(0).is_ascii_digit())?;
    }
    let second_of_day = minute.hour * 3600 + minute.minute * 60 + second;
    let (date, style) = (minute.date, minute.style);
    let mut stamp = Stamp { date, second_of_day, nanos, offset: Offset::Unstated, style, may_have_column };
    let is_plain = !minute.is_keyed && style != Style::Clock;
    // These are what most logs have here, and none of them can begin anything else.
    match *scanner.0 {
        [b'Z', b' ' | b'"', ..] if matches!(date, Date::Days(_)) => stamp.offset = Offset::Seconds(0),
        [b' ', b'b'..=b'm' | b'o' | b'q'..=b'u' | b'w'..=b'y', ..] if is_plain => {}
        // A level, such as `INFO` or `DEBUG`. No zone has such letters.
        [b' ', b'B'..=b'M' | b'W', b'A'..=b'Z', b'B' | b'F' | b'R', b'N' | b'O' | b'U', ..] if is_plain => {}
        _ => return after_seconds(minute, scanner, stamp),
    }
    Some(stamp)
}

/// Adds what can follow the time of day: its half of the day, a zone, a year or a date.
#[inline]
fn after_seconds(minute: &Minute, mut scanner: Scanner<'_>, mut stamp: Stamp) -> Option<Stamp> {
    if let Some(is_afternoon) = meridiem(&mut scanner).filter(|_| (1..=12).contains(&minute.hour)) {
        let hour = minute.hour % 12 + if is_afternoon { 12 } else { 0 };
        stamp.second_of_day = stamp.second_of_day - minute.hour * 3600 + hour * 3600;
    }
    let offset = scanner.attempt(zone::offset).or_else(|| match minute {
        Minute { is_keyed: true, .. } => zone::keyed(scanner),
        Minute { mark: b'.', .. } => zone::in_minutes(scanner),
        _ => None,
    });
    stamp.offset = offset.unwrap_or(Offset::Unstated);
    match stamp.date {
        Date::Yearless { month, day } => {
            if let Some(year) = trailing_year(scanner) {
                stamp.date = Date::new(year, month.into(), day.into())?;
                // Git writes the zone after the year.
                if offset.is_none() && scanner.peek(YEAR_BYTES) == b' ' {
                    scanner.skip(YEAR_BYTES + 1);
                    stamp.offset = zone::unless_tag(&mut scanner).unwrap_or(Offset::Unstated);
                }
            }
        }
        Date::Missing => {
            if let Some(east) = scanner.attempt(before_keyed_date) {
                stamp.offset = east.map_or(stamp.offset, Offset::Seconds);
            }
            (stamp.date, stamp.style) = after_clock(scanner)?;
        }
        _ => {}
    }
    Some(stamp)
}

/// The start of `text`, if it is shaped like `Dec 30 10:15:02` and [`after_seconds`] would add nothing to it.
#[inline]
pub(super) fn plain_rfc3164(text: &[u8]) -> Option<&[u8; RFC3164_BYTES]> {
    let (stamp, rest @ [b' ', next, ..]) = text.split_first_chunk()? else { return None };
    require(matches!(stamp, [_, _, _, b' ', _, _, b' ', _, _, b':', _, _, b':', _, b'0'..=b'9']))?;
    let has_zone_or_year =
        || zone::offset(&mut Scanner(rest)).is_some() || trailing_year(Scanner(rest)).is_some();
    // Most hosts begin with one of these letters, which no zone or year does.
    require(matches!(next, b'a'..=b'y') || !has_zone_or_year())?;
    meridiem(&mut Scanner(rest)).is_none().then_some(stamp)
}

/// Reads seconds of one digit, except at the end of the text, where they may be a timestamp cut short.
#[cold]
fn unpadded(minute: &Minute, scanner: &mut Scanner<'_>) -> Option<u32> {
    scanner
        .short_number()
        .filter(|_| minute.mark == b':' && minute.date != Date::Missing && !scanner.0.is_empty())
}

/// Steps from the time to the date of `time="10:15:02.500+300" date="12-30-2026"`, and gives any offset.
/// Microsoft's CMTrace format counts it in minutes west.
#[inline(never)]
fn before_keyed_date(scanner: &mut Scanner<'_>) -> Option<Option<i32>> {
    let east =
        scanner.one_of(b"+-").map(|sign| scanner.digits(3).0 as i32 * if sign == b'-' { 60 } else { -60 });
    scanner.any_of(&["\" date=\"", " date="]).map(|_| east)
}

/// The date that follows a time of day, as in `10:15:02 12/30/2026`, if one does.
#[inline(never)]
fn after_clock(mut scanner: Scanner<'_>) -> Option<(Date, Style)> {
    // A hardware address goes on with more pairs.
    require(scanner.peek(0) != b':' || scanner.peek(3) != b':' || !scanner.peek(1).is_ascii_hexdigit())?;
    scanner.take(3, |byte| b" \t,-|[]".contains(byte));
    let start = scanner;
    let date = scanner.attempt(|scanner| date(scanner).filter(|_| may_begin_stamp(start.0)));
    Some(match date {
        Some((date @ (Date::Days(_) | Date::Unordered { last: Some(_), .. }), style))
            if !style.is_ambiguous()
                && !scanner.peek(0).is_ascii_alphanumeric()
                && scanner.peek(0) != b'.' =>
        {
            (date, Style::Terse)
        }
        _ => (Date::Missing, Style::Clock),
    })
}

/// Reads the fraction after the seconds: its nanoseconds, and whether it could be a CSV column instead.
/// `None` if the digits show that this is not a time of day.
#[inline]
fn fraction(minute: &Minute, scanner: &mut Scanner<'_>) -> Option<(u32, bool)> {
    match (scanner.peek(0), scanner.peek(1)) {
        (b'.', b'0'..=b'9') if minute.mark != b'.' => {
            scanner.skip(1);
            Some((scanner.fraction(), false))
        }
        (b',', b'0'..=b'9') if matches!(scanner.0, [_, _, b'0'..=b'9', b'0'..=b'9', b' ', ..]) => {
            scanner.skip(1);
            Some((scanner.fraction(), false))
        }
        (b'.' | b',' | b':', b'0'..=b'9') | (b'0'..=b'9', _) => ambiguous_fraction(minute, scanner),
        _ => Some((0, false)),
    }
}

/// Like [`fraction`], for digits with no separator, or whose separator may begin a column or an address.
#[inline(never)]
fn ambiguous_fraction(minute: &Minute, scanner: &mut Scanner<'_>) -> Option<(u32, bool)> {
    let mut after = *scanner;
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
    *scanner = after;
    Some((nanos, mark == Some(b',') && matches!(next, b',' | 0)))
}

/// Whether a 12-hour clock says afternoon.
#[inline]
fn meridiem(scanner: &mut Scanner<'_>) -> Option<bool> {
    let ([b' ', rest @ ..] | rest) = scanner.0;
    let ([0x80..=0xff, ..]
    | [b'a' | b'A' | b'p' | b'P', b'm' | b'M' | b'.', ..]
    | [b'v' | b'V' | b'n' | b'N', _, b'r' | b'R' | b'c' | b'C', ..]) = rest
    else {
        return None;
    };
    let (is_afternoon, rest) = half_of_day(Scanner(rest))?;
    *scanner = rest;
    Some(is_afternoon)
}

#[inline(never)]
fn half_of_day(mut scanner: Scanner<'_>) -> Option<(bool, Scanner<'_>)> {
    // Java writes a narrow no-break space here.
    scanner.eat("\u{202f}".as_bytes());
    #[rustfmt::skip]
    const HALVES: [&str; 14] = [
        "am", "pm", "a.m.", "p.m.", "a. m.", "p. m.", "a.\u{a0}m.", "p.\u{a0}m.", "a.\u{202f}m.", "p.\u{202f}m.",
        "vorm.", "nachm.", "a.m", "p.m",
    ];
    let (half, word) = HALVES.iter().chain(&EASTERN_HALVES).enumerate().find(|(_, word)| {
        scanner.0.get(..word.len()).is_some_and(|text| text.eq_ignore_ascii_case(word.as_bytes()))
    })?;
    scanner.skip(word.len());
    let goes_on = match scanner.peek(0) {
        b'-' | b'.' | b'/' => scanner.peek(1).is_ascii_alphanumeric(),
        next => next.is_ascii_alphanumeric() || b"_=[".contains(&next),
    };
    (!goes_on).then_some((half % 2 == 1, scanner))
}

/// The year at the end of `Wed Dec 30 10:15:02 2026`, but not the start of a host such as `2001:db8::1`.
#[inline]
fn trailing_year(mut scanner: Scanner<'_>) -> Option<u32> {
    require(scanner.eat(b" "))?;
    let (year, len) = scanner.digits(4);
    require(len == 4 && (1970..2100).contains(&year))?;
    scanner.one_of(b":.-");
    (!scanner.peek(0).is_ascii_alphanumeric()).then_some(year as u32)
}
