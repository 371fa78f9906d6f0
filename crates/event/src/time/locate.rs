//! Where in a line its stamp is, and whether that is a place where lines keep their own time.

use super::calendar::seconds;
use super::cursor::{Cursor, require};
use super::stamp::{DAY_S, Stamp, Style};
use super::syntax::{Reader, epoch};
use super::words::Words;
use super::{TimeState, keys};
use crate::Timestamp;

/// How far into a line a stamp with no key is looked for.
const REACH_BYTES: usize = 256;
/// The longest date, up to the colon in its time of day.
const DATE_BYTES: usize = 36;
/// The word count that stands for any place in an indented line.
pub(super) const INDENTED: u8 = u8::MAX;

#[rustfmt::skip]
static LEVELS: Words<22> = Words::new([
    "TRACE", "DEBUG", "INFO", "NOTICE", "WARN", "WARNING", "ERROR", "SEVERE", "CRITICAL", "CRIT", "FATAL",
    "PANIC", "TRC", "DBG", "INF", "WRN", "ERR", "D", "I", "W", "E", "F",
]);

#[derive(Clone, Copy)]
pub(super) struct Found {
    pub(super) stamp: Stamp,
    pub(super) site: Site,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Site {
    /// At the head of the line, under a time key, or in an access log's brackets.
    Own,
    /// After some words. It may be only a date that the message mentions.
    Loose { words: u8 },
}

/// What follows the first bracket, if `line` begins as an access log's does.
#[inline]
pub(super) fn after_bracket(line: &[u8]) -> Option<&[u8]> {
    // Anything but an address or a host name takes the long way, which prefers a stamp at the head.
    let mut host = Cursor(line);
    host.take(64, |&byte| byte.is_ascii_alphanumeric() || byte == b'-');
    require(host.peek(0) == b'.')?;
    let at = memchr::memchr(b'[', &line[..line.len().min(REACH_BYTES)])?;
    Some(&line[at + 1..])
}

/// The stamp that is most likely to be the line's own.
pub(super) fn search(
    reader: &mut Reader,
    state: &mut TimeState,
    line: &[u8],
    modified: Timestamp,
) -> Option<Found> {
    match line {
        [b'{', ..] => return keys::json(reader, &mut state.json_key, line, modified),
        // W3C extended logs, such as those of IIS, are in UTC.
        b"#Version: 1.0" => state.is_utc = true,
        _ => {}
    }
    // One space may pad a day of the month.
    let is_indented = matches!(line, [b' ' | b'\t', next, ..] if line[0] == b'\t' || !next.is_ascii_digit());
    if is_indented {
        require(state.style.is_none() || state.learned.place.is_some_and(|place| place.words == INDENTED))?;
    } else if let Some(stamp) = at_head(reader, state, line, modified) {
        return Some(Found { stamp, site: Site::Own });
    }
    anywhere(reader, line)
}

/// A stamp with nothing before it but a priority, a level, a process id, colours and bracketed tags.
fn at_head(reader: &mut Reader, state: &TimeState, line: &[u8], modified: Timestamp) -> Option<Stamp> {
    let mut cursor = Cursor(line);
    cursor.eat(b" ");
    for token in 0..8 {
        let opener = cursor.one_of(b"[(<\"*");
        if let Some(stamp) = reader.read(cursor.0) {
            return Some(stamp);
        }
        if token == 0
            && let Some(stamp) = bare_epoch(state, cursor.0, modified)
        {
            return Some(stamp);
        }
        match (opener, cursor.peek(0)) {
            (_, 0x1b) => {
                cursor.take(24, |&byte| byte != b'm');
                cursor.skip(1);
            }
            (Some(b'<'), _) => {
                require(cursor.digits(3).1 > 0 && cursor.eat(b">"))?;
                cursor.eat(b"1 ");
            }
            (Some(b'['), _) => cursor.skip(memchr::memchr(b']', &cursor.0[..cursor.0.len().min(96)])?),
            (Some(_), _) => return None,
            // Cisco's `117: ` and Redis's `117:M `.
            (None, b'0'..=b'9') => {
                cursor.digits(10);
                require(cursor.eat(b":"))?;
                cursor.one_of(b"MSCX");
                require(cursor.peek(0) == b' ')?;
            }
            (None, _) => {
                let pairs = cursor.0;
                let word = cursor.take(32, |byte| byte.is_ascii_alphanumeric() || b"_.@".contains(byte));
                if cursor.peek(0) == b'=' {
                    return keys::logfmt(reader, pairs, modified);
                }
                require(LEVELS.position(word).is_some())?;
            }
        }
        cursor.take(16, |byte| b" \t]:,|-".contains(byte));
    }
    None
}

/// An epoch with no key. Ids and phone numbers have as many digits, so it has to fit the file's age.
fn bare_epoch(state: &TimeState, text: &[u8], modified: Timestamp) -> Option<Stamp> {
    let (second, nanos, has_point) = epoch(text)?;
    let age_s = seconds(modified) - second;
    let is_usual = state.style.is_none_or(|style| style == Style::Epoch);
    let follows = state.last.is_some_and(|last| (second - seconds(last)).abs() <= DAY_S);
    let fits = match has_point {
        true => is_usual || follows,
        false => is_usual && (follows || age_s <= 366 * DAY_S),
    };
    require(fits && age_s >= -DAY_S)?;
    Stamp::from_epoch(second, nanos)
}

/// The first stamp near the start of a line. Only the text just before a time of day is tried, so a
/// line with none costs one search for colons.
fn anywhere(reader: &mut Reader, line: &[u8]) -> Option<Found> {
    let mut untried = 0;
    for colon in memchr::memchr2_iter(b':', b'\n', &line[..line.len().min(REACH_BYTES)]) {
        require(line[colon] == b':')?;
        let is_digit = |at: usize| line.get(at).is_some_and(u8::is_ascii_digit);
        if colon == 0
            || !is_digit(colon - 1)
            || !is_digit(colon + 1)
            || !is_digit(colon + 2)
            || is_digit(colon + 3)
        {
            continue;
        }
        for at in untried.max(colon.saturating_sub(DATE_BYTES))..colon {
            if begins_word(line, at)
                && let Some(stamp) = reader.read(&line[at..])
            {
                let words = words_before(line, at);
                let is_access = stamp.style == Style::AccessLog && line[..at].ends_with(b" [") && words <= 8;
                return Some(Found {
                    stamp,
                    site: if is_access { Site::Own } else { Site::Loose { words } },
                });
            }
        }
        untried = colon;
    }
    None
}

#[inline]
fn begins_word(line: &[u8], at: usize) -> bool {
    line[at].is_ascii_alphanumeric()
        && match line[..at] {
            [.., b'0'..=b'9', b'-' | b'/' | b'.'] => false,
            // The end of a colour code.
            [.., b'0'..=b'9', b'm'] | [] => true,
            [.., before] => !before.is_ascii_alphanumeric(),
        }
}

pub(super) fn words_before(line: &[u8], at: usize) -> u8 {
    if at > 1 && line[0].is_ascii_whitespace() || line.starts_with(b"\t") {
        return INDENTED;
    }
    let ends = line[..at].windows(2).filter(|pair| pair[0] > b' ' && pair[1] <= b' ').count();
    ends.min(usize::from(INDENTED - 1)) as u8
}
