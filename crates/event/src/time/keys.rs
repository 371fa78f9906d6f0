//! Stamps under the usual keys of JSON and logfmt lines.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::calendar::seconds;
use super::cursor::{Cursor, require};
use super::layout::Site;
use super::locate::{Found, Search};
use super::stamp::{DAY_S, Offset, SECOND_NS, Stamp, Style};
use super::syntax::{Reader, epoch};
use super::words::Words;
use super::zone;
use crate::Timestamp;
use crate::fields::quoted;

/// Best first. A stream's state stores an index, which is only a hint.
#[rustfmt::skip]
const KEYS: [&str; 22] = [
    "@timestamp", "timestamp", "time", "ts", "@t", "_time", "t", "datetime", "asctime", "eventTime",
    "event_time", "timeMillis", "time_iso8601", "time_local", "__REALTIME_TIMESTAMP", "timeUnixNano",
    "log_time", "logtime", "StartUTC", "date", "$date", "epochSecond",
];
/// These sit one level down: MongoDB's `"t":{"$date":…}` and Log4j's `"instant":{"epochSecond":…}`.
const FIRST_NESTED_KEY: u8 = 20;
/// In JSON, `date` is as often a part of the payload.
const DATE_KEY: u8 = 19;
/// Added to a stream's index if its stamps have their zone under another key. Only such streams pay for
/// the search for it, since [`usual_json`] knows no such index.
pub(super) const WITH_ZONE_KEY: u8 = 0x80;
const ZONE_KEYS: [&[u8]; 4] = [b"tz", b"timezone", b"time_zone", b"utc_offset"];

#[inline]
pub(super) fn rank(key: &[u8]) -> Option<u8> {
    static WORDS: Words<22> = Words::new(KEYS);
    WORDS.position(key).map(|rank| rank as u8)
}

/// The stamp that a time key's value begins with.
#[inline]
fn value(reader: &mut Reader, text: &[u8], modified: Timestamp) -> Option<Stamp> {
    let ([b'"' | b'\'', text @ ..] | text) = text;
    reader.read(text).filter(|stamp| stamp.style != Style::Clock).or_else(|| {
        // A duration can have the same key and as many digits, but is seldom this close to the present.
        require(text.first()?.is_ascii_digit())?;
        let (second, nanos, _) = epoch(text)?;
        require(second <= seconds(modified) + 366 * DAY_S)?;
        Stamp::from_epoch(second, nanos_beside(text).unwrap_or(nanos))
    })
}

/// The member after whole seconds, if it has their fraction: `1798625702,"nanoOfSecond":500000000`.
#[inline]
fn nanos_beside(text: &[u8]) -> Option<u32> {
    let mut cursor = Cursor(text.get(10..)?.strip_prefix(b",")?.trim_ascii_start().strip_prefix(b"\"nano")?);
    cursor.take(16, u8::is_ascii_alphabetic);
    cursor.take(4, |byte| b"\": ".contains(byte));
    let (nanos, len) = cursor.digits(10);
    (len > 0 && nanos < SECOND_NS as u64).then_some(nanos as u32)
}

/// The stamp of a JSON object under the `learned` key, which the stream used last.
#[inline(always)]
pub(super) fn usual_json(
    reader: &mut Reader,
    learned: u8,
    line: &[u8],
    modified: Timestamp,
) -> Option<Stamp> {
    static QUOTED: LazyLock<Vec<Finder<'static>>> =
        LazyLock::new(|| KEYS.iter().map(|key| Finder::new(&format!("\"{key}\":")).into_owned()).collect());
    let members = line.strip_prefix(b"{")?;
    let finder = QUOTED.get(usize::from(learned))?;
    let (before, member) = members.split_at(finder.find(members)?);
    // With no brace before it, the key cannot be in a nested object.
    require(before.last() != Some(&b'\\') && memchr::memchr(b'{', before).is_none())?;
    value(reader, member[finder.needle().len()..].trim_ascii_start(), modified)
}

/// The stamp under a time key of a JSON object.
#[inline]
pub(super) fn json(search: &mut Search<'_>, learned: &mut u8, has_time_key: bool) -> Option<Stamp> {
    if has_time_key && let Some(stamp) = usual_json(search.reader, *learned, search.line, search.modified) {
        return Some(stamp);
    }
    let (key, stamp) = walk_json(search)?;
    let zone_key = *learned & WITH_ZONE_KEY;
    *learned = key | zone_key;
    let offset =
        (zone_key != 0 && stamp.offset == Offset::Unstated).then(|| json_zone(search.line)).flatten();
    Some(Stamp { offset: offset.unwrap_or(stamp.offset), ..stamp })
}

/// The zone under a top-level key of a JSON object.
pub(super) fn json_zone(mut rest: &[u8]) -> Option<Offset> {
    let mut depth = 0i32;
    loop {
        let at = memchr::memchr3(b'{', b'}', b'"', rest)?;
        let byte = rest[at];
        rest = &rest[at + 1..];
        if byte != b'"' {
            depth = depth.saturating_add(if byte == b'{' { 1 } else { -1 });
            continue;
        }
        let (key, after) = quoted::split(rest)?;
        rest = after;
        if depth == 1
            && ZONE_KEYS.iter().any(|name| name.eq_ignore_ascii_case(key.inside))
            && let [b':', value @ ..] = after.trim_ascii_start()
            && let [b'"', value @ ..] = value.trim_ascii_start()
        {
            return Some(zone::value(Cursor(value)));
        }
    }
}

/// The best top-level time key and its stamp. Until it finds one, it notes the stamps under other keys.
fn walk_json(search: &mut Search<'_>) -> Option<(u8, Stamp)> {
    let (line, mut best) = (search.line, None::<(u8, Stamp)>);
    let (mut at, mut depth) = (0, 0i32);
    while let Some(&byte) = line.get(at) {
        at += 1;
        match byte {
            b'{' => depth = depth.saturating_add(1),
            b'}' => depth = depth.saturating_sub(1),
            b'"' => {
                let Some((key, after)) = quoted::split(&line[at..]) else { break };
                at = line.len() - after.len();
                let [b':', rest @ ..] = after.trim_ascii_start() else { continue };
                let rest = rest.trim_ascii_start();
                match rank(key.inside) {
                    Some(rank)
                        if rank != DATE_KEY
                            && depth == 1 + i32::from(rank >= FIRST_NESTED_KEY)
                            && best.is_none_or(|(best, _)| rank < best) =>
                    {
                        let stamp = value(search.reader, rest, search.modified);
                        search.is_unreadable |= stamp.is_none() && !rest.starts_with(b"{");
                        best = stamp.map(|stamp| (rank, stamp)).or(best);
                    }
                    _ if best.is_none() && (rest.starts_with(b"\"") || is_long_number(rest)) => {
                        if let Some(stamp) = value(search.reader, rest, search.modified) {
                            let (at, is_nested) = (line.len() - rest.len(), depth > 1);
                            let site = Site::key(key.inside, is_nested);
                            search.note(Found { stamp, site, is_own: false, at, is_nested });
                        }
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }
    best
}

#[inline]
fn is_long_number(text: &[u8]) -> bool {
    text.first_chunk::<10>().is_some_and(|digits| digits.iter().all(u8::is_ascii_digit))
}

/// The stamp under the first time key of a line that begins with `key=`.
pub(super) fn logfmt(reader: &mut Reader, line: &[u8], modified: Timestamp) -> Option<Stamp> {
    let mut cursor = Cursor(line);
    loop {
        let key = cursor.take(64, |&byte| byte > b' ' && byte != b'=');
        require(cursor.eat(b"="))?;
        let is_audit = key == b"msg" && cursor.eat(b"audit(");
        if (is_audit || rank(key).is_some())
            && let Some(stamp) = value(reader, cursor.0, modified)
        {
            return Some(stamp);
        }
        cursor.0 = match cursor.0 {
            [b'"', rest @ ..] => quoted::split(rest)?.1,
            [b'\'', rest @ ..] => &rest[memchr::memchr(b'\'', rest)? + 1..],
            rest => &rest[memchr::memchr(b' ', rest)?..],
        };
        cursor.take(usize::MAX, |&byte| byte == b' ');
    }
}
