//! Offsets from UTC: those that a timestamp states, and those of the source's zone.

use chrono::{DateTime, Local, MappedLocalTime, Offset as _, TimeZone};

use super::iana::{self, Tz};
use super::scanner::{Scanner, require};
use super::stamp::{DAY_S, Offset};
use crate::fields::quoted;

/// A zone abbreviation, and the minutes east of UTC that it stands for somewhere.
pub(super) struct Abbreviation {
    name: &'static [u8],
    minutes: &'static [i32],
    /// Whether the first meaning is so much more common than the others that it can be assumed.
    has_usual: bool,
}

const fn usually(name: &'static [u8], minutes: &'static [i32]) -> Abbreviation {
    Abbreviation { name, minutes, has_usual: true }
}

#[rustfmt::skip]
const ABBREVIATIONS: &[Abbreviation] = &[
    usually(b"CET", &[60]), usually(b"CEST", &[120]), usually(b"MET", &[60]), usually(b"MEST", &[120]),
    usually(b"WET", &[0]), usually(b"WEST", &[60]), usually(b"EET", &[120]), usually(b"EEST", &[180]),
    usually(b"BST", &[60, 360]), usually(b"MSK", &[180]), usually(b"IDT", &[180]), usually(b"SAST", &[120]),
    usually(b"EST", &[-300]), usually(b"EDT", &[-240]), usually(b"CDT", &[-300, -240]),
    usually(b"MST", &[-420]), usually(b"MDT", &[-360]), usually(b"PST", &[-480, 480]),
    usually(b"PDT", &[-420]), usually(b"AKST", &[-540]), usually(b"AKDT", &[-480]), usually(b"HST", &[-600]),
    usually(b"NST", &[-210]), usually(b"NDT", &[-150]), usually(b"JST", &[540]), usually(b"KST", &[540]),
    usually(b"HKT", &[480]), usually(b"SGT", &[480]), usually(b"WIB", &[420]), usually(b"PKT", &[300]),
    usually(b"AWST", &[480]), usually(b"ACST", &[570]), usually(b"ACDT", &[630]), usually(b"AEST", &[600]),
    usually(b"AEDT", &[660]), usually(b"NZST", &[720]), usually(b"NZDT", &[780]),
    Abbreviation { name: b"CST", minutes: &[-360, 480, -300], has_usual: false },
    Abbreviation { name: b"IST", minutes: &[330, 60, 120], has_usual: false },
    Abbreviation { name: b"AST", minutes: &[-240, 180], has_usual: false },
    Abbreviation { name: b"GST", minutes: &[240, -120], has_usual: false },
    Abbreviation { name: b"SST", minutes: &[-660, 480], has_usual: false },
    Abbreviation { name: b"AMT", minutes: &[-240, 240], has_usual: false },
    Abbreviation { name: b"ECT", minutes: &[-300, 60], has_usual: false },
    usually(b"WAT", &[60]), usually(b"CAT", &[120]), usually(b"EAT", &[180]),
    usually(b"ADT", &[-180]), usually(b"HDT", &[-540]), usually(b"WITA", &[480]), usually(b"WIT", &[540]),
    usually(b"BRT", &[-180]), usually(b"BRST", &[-120]), usually(b"ART", &[-180]), usually(b"UYT", &[-180]),
    usually(b"CLT", &[-240]), usually(b"CLST", &[-180]), usually(b"COT", &[-300]), usually(b"PET", &[-300]),
    usually(b"VET", &[-240]), usually(b"TRT", &[180]), usually(b"IRST", &[210]), usually(b"IRDT", &[270]),
    usually(b"AFT", &[270]), usually(b"UZT", &[300]), usually(b"NPT", &[345]), usually(b"MMT", &[390]),
    usually(b"ICT", &[420]), usually(b"MYT", &[480]), usually(b"PHT", &[480]), usually(b"FJT", &[720]),
];

/// The rows as far as `IST`.
const WELL_KNOWN_ROWS: u8 = 39;

/// The offset of abbreviation `row`, given those that the source's zone has at that time.
pub(super) fn abbreviated(row: u8, local: Offsets) -> Option<i32> {
    let abbreviation = ABBREVIATIONS.get(usize::from(row))?;
    let mut meanings = abbreviation.minutes.iter().map(|minutes| minutes * 60);
    let usual = meanings.clone().next().filter(|_| abbreviation.has_usual);
    meanings.find(|&east| east == local.first || east == local.second).or(usual)
}

/// The zone that follows a time of day.
#[inline]
pub(super) fn offset(scanner: &mut Scanner<'_>) -> Option<Offset> {
    let spaced = scanner.eat(b" ");
    match scanner.peek(0) {
        b'Z' | b'z' if !scanner.peek(1).is_ascii_alphanumeric() => {
            scanner.skip(1);
            Some(Offset::Seconds(0))
        }
        b'+' | b'-' => numeric(scanner, spaced).map(Offset::Seconds),
        b'A' | b'E' | b'I' | b'P' if spaced && scanner.peek(1).is_ascii_lowercase() => iana(scanner),
        b'A'..=b'Z' => named(scanner),
        b'(' | b'[' if matches!(scanner.peek(1), b'+' | b'-' | b'A'..=b'Z') => bracketed(scanner),
        b' ' | b'\t' if matches!(scanner.peek(1), b' ' | b'+' | b'-' | b'A'..=b'Z') => padded(scanner),
        _ => None,
    }
}

/// A zone in a column of its own, after several spaces or a tab.
#[inline]
fn padded(scanner: &mut Scanner<'_>) -> Option<Offset> {
    scanner.take(4, |byte| b" \t".contains(byte));
    match *scanner.0 {
        // `-12` and `-1000` are more likely amounts.
        [b'+' | b'-', _, _, b':', ..] | [b'+', _, _, b'0'..=b'9', ..] | [b'-', b'0', _, b'0'..=b'9', ..] => {
            numeric(scanner, true).map(Offset::Seconds)
        }
        [b'A' | b'E' | b'I' | b'P', b'a'..=b'z', ..] => iana(scanner),
        [b'A'..=b'Z', ..] => unless_tag(scanner),
        _ => None,
    }
}

/// A zone that has brackets to itself, as in `10:15:02 (UTC+01:00)`.
#[inline(never)]
fn bracketed(scanner: &mut Scanner<'_>) -> Option<Offset> {
    scanner.skip(1);
    // `[-12]` is some other number.
    require(
        scanner.peek(0).is_ascii_uppercase() || scanner.peek(3) == b':' || scanner.peek(3).is_ascii_digit(),
    )?;
    let offset = unless_tag(scanner)?;
    scanner.one_of(b")]").map(|_| offset)
}

/// Reads a zone where a logger's tag is as likely. It refuses rare abbreviations, as many are also words.
#[inline]
pub(super) fn unless_tag(scanner: &mut Scanner<'_>) -> Option<Offset> {
    match scanner.peek(0) {
        b'+' | b'-' => numeric(scanner, true).map(Offset::Seconds),
        b'A'..=b'Z' => named(scanner).filter(|offset| match *offset {
            Offset::Named(row) => row < WELL_KNOWN_ROWS,
            offset => matches!(offset, Offset::Seconds(_)),
        }),
        _ => None,
    }
}

#[inline]
fn numeric(scanner: &mut Scanner<'_>, spaced: bool) -> Option<i32> {
    let sign = if scanner.one_of(b"+-")? == b'-' { -1 } else { 1 };
    let hours = scanner.two_digits()?;
    let minutes = scanner.attempt(|scanner| {
        scanner.eat(b":");
        scanner.two_digits()
    });
    // PostgreSQL writes `10:15:02 -03 [77]`, but `10:15:02 -10 degrees` names no zone.
    let is_prose =
        spaced && minutes.is_none() && (scanner.peek(0) == b'.' || scanner.peek(1).is_ascii_alphabetic());
    let minutes = minutes.unwrap_or(0);
    require(hours <= 14 && matches!(minutes, 0 | 15 | 30 | 45) && !is_prose)?;
    require(!scanner.peek(0).is_ascii_alphanumeric())?;
    Some(sign * (hours * 3600 + minutes * 60) as i32)
}

/// Db2's offset, which counts minutes: `+060`.
pub(super) fn in_minutes(mut scanner: Scanner<'_>) -> Option<Offset> {
    let sign = if scanner.one_of(b"+-")? == b'-' { -60 } else { 60 };
    let (minutes, len) = scanner.digits(4);
    (len == 3 && minutes <= 14 * 60 && minutes.is_multiple_of(15))
        .then(|| Offset::Seconds(sign * minutes as i32))
}

/// The zone under `tz=` or `timezone=` in the pairs that follow a time, where firewalls put it.
pub(super) fn keyed(mut pairs: Scanner<'_>) -> Option<Offset> {
    loop {
        require(!pairs.take(8, |byte| b" ,".contains(byte)).is_empty())?;
        let key = pairs.take(64, |&byte| byte > b' ' && byte != b'=');
        require(pairs.eat(b"="))?;
        let is_quoted = pairs.eat(b"\"");
        if key == b"tz" || key == b"timezone" {
            return Some(value(pairs));
        } else if is_quoted {
            pairs.0 = quoted::split(pairs.0)?.1;
        } else {
            pairs.take(usize::MAX, |byte| !b" ,".contains(byte));
        }
    }
}

/// The zone that a key such as `tz` has as its value.
pub(super) fn value(mut text: Scanner<'_>) -> Offset {
    text.attempt(offset).or_else(|| iana(&mut text)).unwrap_or(Offset::Unknown)
}

fn iana(scanner: &mut Scanner<'_>) -> Option<Offset> {
    let name = scanner.take(40, |byte| byte.is_ascii_alphanumeric() || b"/_+-".contains(byte));
    require(name.contains(&b'/'))?;
    let name = str::from_utf8(name).ok()?;
    let areas = ["Africa/", "America/", "Asia/", "Atlantic/", "Australia/", "Europe/", "Indian/", "Pacific/"];
    let unknown = || areas.iter().any(|area| name.starts_with(area)).then_some(Offset::Unknown);
    iana::exactly(name).map(Offset::Zone).or_else(unknown)
}

#[inline]
fn named(scanner: &mut Scanner<'_>) -> Option<Offset> {
    // Most words here are levels such as `INFO`, and few of those get past this.
    require(matches!(scanner.peek(2), b'T' | b'C' | b'K' | b'B') || scanner.peek(3) == b'T')?;
    let word = scanner.take(5, u8::is_ascii_uppercase);
    if word == b"UTC" || word == b"GMT" {
        let east = scanner.attempt(|scanner| numeric(scanner, false)).or_else(|| {
            let sign = if scanner.one_of(b"+-")? == b'-' { -3600 } else { 3600 };
            scanner.short_number().filter(|&hours| hours <= 14).map(|hours| sign * hours as i32)
        });
        return Some(Offset::Seconds(east.unwrap_or(0)));
    }
    require(!scanner.peek(0).is_ascii_alphanumeric() && !matches!(scanner.peek(0), b'-' | b'_' | b'.'))?;
    // Stepping over an unknown word lets a year after it be read.
    Some(match ABBREVIATIONS.iter().position(|known| known.name == word) {
        Some(row) => Offset::Named(row as u8),
        None if is_like_a_zone(word) => Offset::Unknown,
        None => Offset::Unstated,
    })
}

/// Nearly every zone's name is three or four capitals that end in T, and so are some words that logs use.
fn is_like_a_zone(word: &[u8]) -> bool {
    #[rustfmt::skip]
    const WORDS: [&[u8]; 36] = [
        b"GET", b"POST", b"PUT", b"SET", b"CRIT", b"INIT", b"EXIT", b"QUIT", b"TEST", b"OUT", b"NOT", b"NET",
        b"NAT", b"DNAT", b"SNAT", b"HOST", b"PORT", b"ROOT", b"BOOT", b"WAIT", b"SENT", b"LIST", b"STAT",
        b"LOST", b"HALT", b"REST", b"HIT", b"BOT", b"JWT", b"GIT", b"MQTT", b"RCPT", b"CERT", b"EDIT", b"NEXT",
        b"LAST",
    ];
    matches!(word, [_, _, b'T'] | [_, _, _, b'T']) && !WORDS.contains(&word)
}

/// A zone's offsets at one local time. They differ only in the hour that is repeated when summer time ends.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Offsets {
    pub(super) first: i32,
    pub(super) second: i32,
}

/// The zone of timestamps that state none.
#[derive(Debug)]
pub(super) struct Zone {
    /// `None` means the system's zone.
    configured: Option<Tz>,
    minute: i64,
    offsets: Offsets,
}

impl Zone {
    pub(super) fn new(name: Option<&str>) -> Result<Self, String> {
        let configured = name.map(iana::configured).transpose()?;
        Ok(Self { configured, minute: i64::MIN, offsets: Offsets::default() })
    }

    pub(super) fn is_configured(&self) -> bool {
        self.configured.is_some()
    }

    /// The offsets when the zone's clocks show `local_s`.
    #[inline]
    pub(super) fn at(&mut self, local_s: i64) -> Offsets {
        let minute = local_s.div_euclid(60);
        if minute != self.minute {
            self.minute = minute;
            self.offsets = match self.configured {
                Some(zone) => look_up(&zone, minute * 60),
                None => look_up(&Local, minute * 60),
            };
        }
        self.offsets
    }
}

pub(super) fn look_up(zone: &impl TimeZone, local_s: i64) -> Offsets {
    let naive = |seconds| DateTime::from_timestamp(seconds, 0).unwrap_or_default().naive_utc();
    // Zone files disagree about which side the very second of a change is on, so ask about the next one.
    match zone.offset_from_local_datetime(&naive(local_s + 1)).map(|offset| offset.fix().local_minus_utc()) {
        MappedLocalTime::Single(east) => Offsets { first: east, second: east },
        MappedLocalTime::Ambiguous(a, b) => Offsets { first: a.max(b), second: a.min(b) },
        // A time that summer time skips comes from a clock that has not gone forward yet. So use the old
        // offset, which also keeps the time from falling before the previous timestamp.
        MappedLocalTime::None => {
            let east = zone.offset_from_utc_datetime(&naive(local_s - DAY_S)).fix().local_minus_utc();
            Offsets { first: east, second: east }
        }
    }
}
