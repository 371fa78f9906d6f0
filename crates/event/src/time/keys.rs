//! Stamps under the usual keys of JSON and logfmt lines.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::calendar::seconds;
use super::cursor::{Cursor, require};
use super::locate::{Found, Site};
use super::stamp::{DAY_S, Stamp};
use super::syntax::{Reader, epoch};
use super::words::Words;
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

#[inline]
fn rank(key: &[u8]) -> Option<u8> {
    static WORDS: Words<22> = Words::new(KEYS);
    WORDS.position(key).map(|rank| rank as u8)
}

/// The stamp that a time key's value begins with.
#[inline]
fn value(reader: &mut Reader, text: &[u8], modified: Timestamp) -> Option<Stamp> {
    let text = text.strip_prefix(b"\"").unwrap_or(text);
    reader.read(text).or_else(|| {
        // A duration can have the same key and as many digits, but is seldom this close to the present.
        let (second, nanos, _) = epoch(text)?;
        require(second <= seconds(modified) + 366 * DAY_S)?;
        Stamp::from_epoch(second, nanos)
    })
}

/// The stamp of a JSON object. `learned` is the key that the stream used last.
#[inline]
pub(super) fn json(reader: &mut Reader, learned: &mut u8, line: &[u8], modified: Timestamp) -> Option<Found> {
    static QUOTED: LazyLock<Vec<Finder<'static>>> =
        LazyLock::new(|| KEYS.iter().map(|key| Finder::new(&format!("\"{key}\":")).into_owned()).collect());
    if let Some(finder) = QUOTED.get(usize::from(*learned))
        && let Some(at) = finder.find(line)
        && let [b'{', before @ ..] = &line[..at]
        // With no brace before it, the key cannot be in a nested object.
        && before.last() != Some(&b'\\')
        && memchr::memchr(b'{', before).is_none()
        && let Some(stamp) = value(reader, line[at + finder.needle().len()..].trim_ascii_start(), modified)
    {
        return Some(Found { stamp, site: Site::Own });
    }
    let (found, key) = walk_json(reader, line, modified)?;
    *learned = key.unwrap_or(*learned);
    Some(found)
}

/// The best top-level time key's stamp, or else the first stamp that is a value of any key.
fn walk_json(reader: &mut Reader, line: &[u8], modified: Timestamp) -> Option<(Found, Option<u8>)> {
    let (mut best, mut other) = (None::<(u8, Stamp)>, None);
    let (mut at, mut depth, mut keys) = (0, 0i32, 0u8);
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
                keys = keys.saturating_add(1);
                match rank(key.inside) {
                    Some(rank) if depth == 1 + i32::from(rank >= FIRST_NESTED_KEY) => {
                        if best.is_none_or(|(best, _)| rank < best) {
                            best = value(reader, rest, modified).map(|stamp| (rank, stamp)).or(best);
                        }
                    }
                    _ if best.is_some() || other.is_some() => {}
                    Some(_) => other = value(reader, rest, modified).map(|stamp| (keys, stamp)),
                    None => {
                        other = rest.strip_prefix(b"\"").and_then(|text| Some((keys, reader.read(text)?)))
                    }
                }
            }
            _ => {}
        }
    }
    match best {
        Some((rank, stamp)) => Some((Found { stamp, site: Site::Own }, Some(rank))),
        None => other.map(|(words, stamp)| (Found { stamp, site: Site::Loose { words } }, None)),
    }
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
            rest => &rest[memchr::memchr(b' ', rest)?..],
        };
        cursor.take(usize::MAX, |&byte| byte == b' ');
    }
}
