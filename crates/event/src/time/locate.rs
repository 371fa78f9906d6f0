//! The dates in a line, where each lies, and what the text before it says of it.

use super::calendar::seconds;
use super::cursor::{Cursor, require};
use super::layout::{Context, Place, Site};
use super::stamp::{DAY_S, Date, Offset, Stamp, Style};
use super::state::TimeState;
use super::syntax::{Reader, epoch, tai64n};
use super::words::Words;
use super::{keys, w3c, zone};
use crate::Timestamp;

/// How far into a line a stamp is looked for, unless the line is JSON.
const REACH_BYTES: usize = 256;
/// The same while a stream's layout is being learned, and once that has put its stamps in mid-line.
const DEEP_REACH_BYTES: usize = 1024;
/// The longest date, up to the colon in its time of day.
const DATE_BYTES: usize = 36;
/// The most dates that are considered in one line.
const MAX_DATES: usize = 16;

#[rustfmt::skip]
static LEVELS: Words<22> = Words::new([
    "TRACE", "DEBUG", "INFO", "NOTICE", "WARN", "WARNING", "ERROR", "SEVERE", "CRITICAL", "CRIT", "FATAL",
    "PANIC", "TRC", "DBG", "INF", "WRN", "ERR", "D", "I", "W", "E", "F",
]);

#[derive(Clone, Copy, Debug)]
pub(super) struct Found {
    pub(super) stamp: Stamp,
    pub(super) site: Site,
    /// Whether it is plainly a stamp, and lies where no message could put one.
    pub(super) is_own: bool,
    pub(super) at: usize,
    pub(super) is_nested: bool,
}

impl Found {
    #[inline]
    fn own(stamp: Stamp, site: Site) -> Self {
        Self { stamp, site, is_own: true, at: 0, is_nested: false }
    }

    #[inline]
    pub(super) fn place(&self) -> Place {
        Place { style: self.stamp.style, site: self.site }
    }
}

/// The search of one line.
pub(super) struct Search<'a> {
    pub(super) reader: &'a mut Reader,
    pub(super) line: &'a [u8],
    pub(super) modified: Timestamp,
    /// The dates that may be only mentioned.
    pub(super) others: &'a mut Vec<Found>,
    /// Whether a time key or a time column has something else in it.
    pub(super) is_unreadable: bool,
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

/// What follows the first `count` words of `line`, if a plain word is the last of them.
#[inline]
pub(super) fn after_words(line: &[u8], count: u8) -> Option<&[u8]> {
    let mut rest = Some(line).filter(|line| line.first().is_some_and(|first| !b" \t{#".contains(first)))?;
    for _ in 0..count {
        let end = rest.iter().position(|&byte| byte <= b' ')?;
        require(rest[end] == b' ' && rest[..end].last()?.is_ascii_alphanumeric())?;
        rest = &rest[end + 1..];
    }
    Some(rest)
}

/// Python prints a dictionary with single quotes, and some loggers put a thread's name in braces.
#[inline]
pub(super) fn is_json(line: &[u8]) -> bool {
    matches!(line, [b'{', b'"' | ..=b' ', ..] | [b'{'])
}

/// One space may pad a day of the month.
#[inline]
pub(super) fn is_indented(line: &[u8]) -> bool {
    matches!(line, [b' ' | b'\t', next, ..] if line[0] == b'\t' || !next.is_ascii_digit())
}

impl Search<'_> {
    /// The stamp that is plainly the line's own or lies in the stream's learned place. If there is none, the
    /// line's other dates have been noted.
    #[inline(always)]
    pub(super) fn run(&mut self, state: &mut TimeState) -> Option<Found> {
        let (line, learned) = (self.line, state.layout.learned.place);
        if is_json(line) {
            let has_time_key = learned.is_some_and(|place| place.site == Site::TimeKey);
            return keys::json(self, &mut state.json_key, has_time_key)
                .map(|stamp| Found::own(stamp, Site::TimeKey));
        }
        if let Some(columns) = state.columns.filter(|_| !line.starts_with(b"#")) {
            let stamp = w3c::row(self.reader, columns, line);
            self.is_unreadable = stamp.is_none();
            return stamp.map(|stamp| Found::own(stamp, Site::TimeKey));
        }
        if is_indented(line) {
            require(learned.is_none_or(|place| matches!(place.site, Site::Indented | Site::Key(_))))?;
        } else if let Some(mut found) = self.at_head(state) {
            let has_own = |place: Place| place.site == Site::Head && !place.style.is_weak();
            found.is_own = match found.stamp.style {
                Style::Clock => false,
                // A program's next version may change its format.
                Style::Terse => found.site == Site::TimeKey || learned.is_some_and(has_own),
                _ => true,
            };
            if found.is_own || Some(found.place()) == learned {
                return Some(found);
            }
            self.note(found);
        }
        let is_deep = state.layout.needs_deep_search();
        if !is_deep || learned.is_some_and(|place| !matches!(place.style, Style::Epoch | Style::Terse)) {
            let noted = self.others.len();
            let found = self.before_colons(learned);
            if found.is_some() || !is_deep {
                return found;
            }
            self.others.truncate(noted);
        }
        self.at_any_word(learned)
    }

    pub(super) fn note(&mut self, found: Found) {
        if self.others.len() < MAX_DATES {
            self.others.push(found);
        }
    }

    /// A stamp with nothing before it but a priority, a level, a process id, colours and bracketed tags.
    #[inline(always)]
    fn at_head(&mut self, state: &TimeState) -> Option<Found> {
        let mut cursor = Cursor(self.line);
        cursor.eat(b" ");
        for token in 0..8 {
            let opener = cursor.one_of(b"[(<\"*");
            let stamp = self.reader.read(cursor.0).or_else(|| match cursor.peek(0) {
                b'1'..=b'4' => bare_epoch(state, cursor.0, token == 0, self.modified),
                b'@' => tai64n(cursor.0),
                b'A'..=b'Z' if opener == Some(b'[') => after_zone(self.reader, cursor),
                _ => None,
            });
            if let Some(stamp) = stamp {
                return Some(Found { at: self.line.len() - cursor.0.len(), ..Found::own(stamp, Site::Head) });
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
                    if cursor.peek(0) == b' ' {
                        return self.after_process_id(cursor);
                    }
                    require(cursor.eat(b":"))?;
                    cursor.one_of(b"MSCX");
                    require(cursor.peek(0) == b' ')?;
                }
                (None, _) => {
                    let pairs = cursor.0;
                    let word = cursor.take(32, |byte| byte.is_ascii_alphanumeric() || b"_.@".contains(byte));
                    if cursor.peek(0) == b'=' {
                        let stamp = keys::logfmt(self.reader, pairs, self.modified)?;
                        return Some(Found::own(stamp, Site::TimeKey));
                    }
                    require(LEVELS.position(word).is_some())?;
                }
            }
            cursor.take(16, |byte| b" \t]:,|-".contains(byte));
        }
        None
    }

    /// The time of day in strace's `117  10:15:02.500000`. With no fraction it is as likely a row's duration.
    fn after_process_id(&mut self, mut cursor: Cursor<'_>) -> Option<Found> {
        cursor.take(8, |&byte| byte == b' ');
        require(cursor.peek(2) == b':' && cursor.peek(8) == b'.' && cursor.peek(14).is_ascii_digit())?;
        let stamp = self.reader.read(cursor.0).filter(|stamp| stamp.style == Style::Clock)?;
        Some(Found { at: self.line.len() - cursor.0.len(), ..Found::own(stamp, Site::Head) })
    }

    /// Tries only the text just before a time of day, so a line with none costs one search for colons.
    #[inline]
    fn before_colons(&mut self, learned: Option<Place>) -> Option<Found> {
        let (line, mut untried) = (self.line, 0);
        for colon in clocks(line) {
            let first = untried.max(colon.saturating_sub(DATE_BYTES));
            let mut follows_letter = false;
            for (at, byte) in (first..).zip(&line[first..colon]) {
                // Most bytes are inside words, and this rules them out at once.
                let is_inside =
                    std::mem::replace(&mut follows_letter, byte.is_ascii_lowercase() && *byte != b'm');
                if !is_inside
                    && begins_word(line, at)
                    && let Some(stamp) = self.reader.read(&line[at..])
                {
                    if let Some(found) = self.consider(stamp, at, learned) {
                        return Some(found);
                    }
                    break;
                }
            }
            untried = colon;
        }
        None
    }

    fn at_any_word(&mut self, learned: Option<Place>) -> Option<Found> {
        let (line, mut at) = (self.line, 0);
        // Every stamp begins before its last digit.
        let reach = &line[..line.len().min(DEEP_REACH_BYTES)];
        let end = reach.iter().rposition(u8::is_ascii_digit)?;
        while at < end && line[at] != b'\n' {
            let text = &line[at..];
            let read = |reader: &mut Reader| {
                let is_number = text[0].is_ascii_digit();
                reader
                    .read(text)
                    .or_else(|| is_number.then(|| epoch(text))?.and_then(|it| Stamp::from_epoch(it.0, it.1)))
            };
            let mut len = text.iter().take_while(|byte| byte.is_ascii_alphabetic()).count().max(1);
            if begins_word(line, at)
                && let Some(stamp) = read(self.reader)
            {
                if let Some(found) = self.consider(stamp, at, learned) {
                    return Some(found);
                }
                // The later words of `Wed Dec 30 10:15:02` are no stamps of their own.
                if !stamp.style.is_weak() && stamp.style != Style::Epoch {
                    len = clocks(text).next().filter(|&colon| colon <= DATE_BYTES).unwrap_or(1);
                }
            }
            at += len;
        }
        None
    }

    /// Returns a stamp in mid-line if that ends the search, and otherwise notes it.
    fn consider(&mut self, stamp: Stamp, at: usize, learned: Option<Place>) -> Option<Found> {
        let is_known = self.others.first().is_some_and(|head| head.at == at);
        require(stamp.date != Date::Missing && !is_known)?;
        let site = site_of(self.line, at);
        if stamp.style == Style::AccessLog && matches!(site, Site::Word { index: ..=8, after: b'[' }) {
            return Some(Found { at, ..Found::own(stamp, Site::Bracket) });
        }
        let found = Found { stamp, site, is_own: false, at, is_nested: false };
        if Some(found.place()) == learned {
            return Some(found);
        }
        self.note(found);
        None
    }
}

/// The stamp in monit's `[CET Dec 30 10:15:02]`, from its zone on.
fn after_zone(reader: &mut Reader, mut cursor: Cursor<'_>) -> Option<Stamp> {
    let offset = zone::among_tags(&mut cursor).filter(|_| cursor.eat(b" "))?;
    let stamp = reader.read(cursor.0)?;
    Some(if stamp.offset == Offset::Unstated { Stamp { offset, ..stamp } } else { stamp })
}

/// An epoch with no key. Ids and phone numbers have as many digits, so it has to fit the file's age.
fn bare_epoch(state: &TimeState, text: &[u8], is_first: bool, modified: Timestamp) -> Option<Stamp> {
    let (second, nanos, has_point) = epoch(text)?;
    let age_s = seconds(modified) - second;
    let is_usual = state.layout.learned.place.is_none_or(|place| place.style == Style::Epoch);
    let follows = state.last.is_some_and(|last| (second - seconds(last)).abs() <= DAY_S);
    let fits = match has_point {
        true => is_usual || follows,
        false => is_first && is_usual && (follows || age_s <= 366 * DAY_S),
    };
    require(fits && age_s >= -DAY_S)?;
    Stamp::from_epoch(second, nanos)
}

/// The colons near the start of a line that could be in a time of day.
#[inline]
fn clocks(line: &[u8]) -> impl Iterator<Item = usize> {
    let is_digit = |at: usize| line.get(at).is_some_and(u8::is_ascii_digit);
    memchr::memchr2_iter(b':', b'\n', &line[..line.len().min(REACH_BYTES)])
        .take_while(|&at| line[at] == b':')
        .filter(move |&at| {
            at > 0 && is_digit(at - 1) && is_digit(at + 1) && is_digit(at + 2) && !is_digit(at + 3)
        })
}

/// Whether the first time in a line has no date and is in hour zero, as a time since a program's start is.
pub(super) fn may_count_from_start(line: &[u8]) -> bool {
    clocks(line).next().is_some_and(|colon| {
        line[colon - 1] == b'0' && line[..colon].iter().all(|byte| !matches!(byte, b'1'..=b'9'))
    })
}

#[inline(always)]
fn begins_word(line: &[u8], at: usize) -> bool {
    (line[at].is_ascii_alphanumeric() || line[at] >= 0xc0)
        && match line[..at] {
            [.., b'0'..=b'9', b'-' | b'/' | b'.'] => false,
            // The end of a colour code.
            [.., b'0'..=b'9', b'm'] | [] => true,
            [.., before] => {
                !before.is_ascii_alphanumeric() && (before.is_ascii() || line[at].is_ascii_digit())
            }
        }
}

/// Splits `key=`, `key="` or `"key": "` off the end of `before`: what precedes it, and the key.
#[inline]
fn split_key(before: &[u8]) -> Option<(&[u8], &[u8])> {
    let ([before @ .., b'"' | b'\''] | before) = before;
    let ([rest @ .., b'='] | [rest @ .., b'"' | b'\'', b':'] | [rest @ .., b'"' | b'\'', b':', b' ']) =
        before
    else {
        return None;
    };
    let len =
        rest.iter().rev().take_while(|byte| byte.is_ascii_alphanumeric() || b"_.@$-".contains(byte)).count();
    (len > 0).then(|| rest.split_at(rest.len() - len))
}

/// Where `at` is, in terms that stay the same from one line of a log to the next.
#[inline]
pub(super) fn site_of(line: &[u8], at: usize) -> Site {
    let before = &line[..at];
    if let Some((_, key)) = split_key(before) {
        return Site::key(key, false);
    }
    if at > 0 && is_indented(line) {
        return Site::Indented;
    }
    let count = |count: usize| u8::try_from(count).unwrap_or(u8::MAX);
    let ([unquoted @ .., b'"'] | unquoted) = before;
    match unquoted.iter().rfind(|&&byte| byte != b' ') {
        Some(&delimiter @ (b',' | b';' | b'\t' | b'|')) => {
            let outside_quotes = unquoted.split(|&byte| byte == b'"').step_by(2);
            Site::Column(count(outside_quotes.flatten().filter(|&&byte| byte == delimiter).count()))
        }
        last => Site::Word {
            index: count(before.windows(2).filter(|pair| pair[0] > b' ' && pair[1] <= b' ').count()),
            after: last.copied().filter(|byte| b":[](<>".contains(byte)).unwrap_or(0),
        },
    }
}

/// What the text before a date in mid-line says of it.
pub(super) fn context(line: &[u8], found: &Found) -> Context {
    let (Found { stamp, site, .. }, mut before) = (*found, &line[..found.at]);
    let mut context = Context::Header;
    if let Some((rest, key)) = split_key(before) {
        // CEF and LEEF have the event's time under these, among other times.
        let is_stamp_key = matches!(key, b"rt" | b"devTime") || says(key, b"timestamp");
        if found.is_nested || !is_stamp_key && keys::rank(key).is_none() {
            context = Context::Label;
        }
        before = &rest[..memchr::memchr(b'{', rest).unwrap_or(rest.len())];
    } else if may_be_id(line, found)
        || stamp.style.is_weak() && (site != Site::Head || stamp.style == Style::Clock)
        || site == Site::Indented
    {
        context = Context::Label;
    }
    // Deadlines, birthdays and other whole days are written as midnight.
    if stamp.second_of_day == 0 && stamp.nanos == 0 && site != Site::Head {
        return Context::Sentence;
    }
    // Few sentences spell a time as `2026-12-30T10:15:02.5Z`, so a word or two before it are columns.
    let is_exact = stamp.style == Style::YearFirst && stamp.nanos != 0 && stamp.offset != Offset::Unstated;
    if is_exact && matches!(site, Site::Word { index: ..=2, after: 0 }) {
        return Context::Header;
    }
    let is_plain = |word: &&[u8]| {
        let word = word.strip_suffix(b":").unwrap_or(word);
        let is_heading = word.eq_ignore_ascii_case(b"time") || word.eq_ignore_ascii_case(b"timestamp");
        !is_heading && word.iter().all(super::months::is_letter) && !word.iter().all(u8::is_ascii_uppercase)
    };
    let words =
        before.rsplit(|&byte| byte == b' ').filter(|word| !matches!(word, [] | [b'"' | b'\'' | b'(']));
    context.max(match words.clone().take_while(is_plain).count() {
        _ if site == Site::Head => Context::Header,
        0 if words.filter(is_plain).count() < 3 => Context::Header,
        0 | 1 => Context::Label,
        _ => Context::Sentence,
    })
}

/// Whether a date at the head follows a level or a tag with no brackets of its own, as a message would.
pub(super) fn follows_tag(line: &[u8], found: &Found) -> bool {
    let before = &line[..found.at];
    let mut words = before.split(|byte| !byte.is_ascii_alphabetic());
    !matches!(before, [.., b'[' | b'(' | b'<' | b'"' | b'*'])
        // The `m` that ends a colour code joins the level after it.
        && (before.contains(&b']') || words.any(|word| LEVELS.position(word.strip_prefix(b"m").unwrap_or(word)).is_some()))
}

/// Whether a date is in the query of a URL, where a client put it.
pub(super) fn is_in_query(line: &[u8], found: &Found) -> bool {
    split_key(&line[..found.at]).is_some_and(|(before, _)| {
        matches!(before, [.., b'?' | b'&'])
            && before.iter().rev().take_while(|&&byte| byte > b' ').any(|&byte| byte == b'?')
    })
}

/// Whether an epoch is a whole number with nothing to say that it is a time.
pub(super) fn may_be_id(line: &[u8], found: &Found) -> bool {
    let (before, text) = line.split_at(found.at);
    found.stamp.style == Style::Epoch
        && epoch(text).is_none_or(|(.., has_point)| !has_point)
        && split_key(before).is_none_or(|(_, key)| !names_a_time(key))
}

fn names_a_time(key: &[u8]) -> bool {
    says(key, b"time")
        || key == b"rt"
        || key.ends_with(b"_at")
        || key.ends_with(b"At")
        || keys::rank(key).is_some()
}

fn says(key: &[u8], word: &[u8]) -> bool {
    key.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word))
}

/// Whether `line`, whose first readable date is at `readable`, has something like a stamp in `place`.
pub(super) fn has_unreadable_stamp(line: &[u8], place: Place, readable: Option<usize>) -> bool {
    let follows_hour = |&colon: &usize| colon < 3 || !line[colon - 3..colon].iter().all(u8::is_ascii_digit);
    let Some(colon) = clocks(line).find(follows_hour).filter(|&colon| readable.is_none_or(|at| at > colon))
    else {
        return false;
    };
    let hour = line[..colon].iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |at| at + 1);
    let date = &line[hour.saturating_sub(DATE_BYTES)..hour];
    let mut parts =
        date.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let is_number = |part: &[u8]| part.first().is_some_and(u8::is_ascii_digit);
    let numbers = parts.clone().rev().take(3).filter(|part| is_number(part)).count();
    let is_dated =
        parts.clone().next_back().is_some_and(is_number) && (numbers > 1 || place.style == Style::MonthFirst);
    match (place.site, site_of(line, hour)) {
        (Site::Head, _) if place.style == Style::Clock => parts.next().is_none(),
        (Site::Head, _) if hour <= DATE_BYTES && is_dated => match place.style {
            Style::MonthFirst => parts.count() <= 4,
            _ => parts.next().is_some_and(|first| is_number(first) || LEVELS.position(first).is_some()),
        },
        (Site::Bracket, _) => is_dated && memchr::memrchr(b'[', date).is_some(),
        (Site::Word { index, .. }, Site::Word { index: clock, .. }) => {
            is_dated && clock.checked_sub(index).is_some_and(|words| words <= 4)
        }
        (Site::Column(_) | Site::Key(_), _) => is_dated,
        _ => false,
    }
}
