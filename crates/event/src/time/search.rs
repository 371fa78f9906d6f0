//! Finds the dates in a line, with the location of each and what the text before it suggests.

use super::calendar::seconds;
use super::keywords::Keywords;
use super::learner::{Context, Location, Placement};
use super::scanner::{Scanner, is_letter, require};
use super::stamp::{DAY_S, Date, Offset, Stamp, Style};
use super::state::TimeState;
use super::syntax::StampParser;
use super::{epoch, keys, w3c, zone};
use crate::Timestamp;

/// How far into a line a timestamp is looked for, unless the line is JSON.
const REACH_BYTES: usize = 256;
/// Like [`REACH_BYTES`], while a placement is being learned, or if the learned one is in mid-line.
const DEEP_REACH_BYTES: usize = 1024;
/// The longest date, up to the colon in its time of day.
const DATE_BYTES: usize = 36;
const MAX_DATES: usize = 16;

#[rustfmt::skip]
static LEVELS: Keywords<22> = Keywords::new([
    "TRACE", "DEBUG", "INFO", "NOTICE", "WARN", "WARNING", "ERROR", "SEVERE", "CRITICAL", "CRIT", "FATAL",
    "PANIC", "TRC", "DBG", "INF", "WRN", "ERR", "D", "I", "W", "E", "F",
]);

#[derive(Clone, Copy, Debug)]
pub(super) struct DateMatch {
    pub(super) stamp: Stamp,
    pub(super) location: Location,
    /// Whether it is clearly a timestamp, and lies where a message's text cannot.
    pub(super) is_certain: bool,
    pub(super) at: usize,
    pub(super) is_nested: bool,
}

impl DateMatch {
    #[inline]
    pub(super) fn certain(stamp: Stamp, location: Location, at: usize) -> Self {
        Self { stamp, location, is_certain: true, at, is_nested: false }
    }

    #[inline]
    pub(super) fn uncertain(stamp: Stamp, location: Location, at: usize) -> Self {
        Self { stamp, location, is_certain: false, at, is_nested: false }
    }

    #[inline]
    pub(super) fn placement(&self) -> Placement {
        Placement { style: self.stamp.style, location: self.location }
    }
}

pub(super) struct LineSearch<'a> {
    pub(super) parser: &'a mut StampParser,
    pub(super) line: &'a [u8],
    pub(super) modified: Timestamp,
    /// The dates that the line's message may only mention.
    pub(super) other_dates: &'a mut Vec<DateMatch>,
    /// Whether a time key or a time column has a value that is not a time.
    pub(super) is_unreadable: bool,
}

/// What follows the first bracket, if `line` begins as an access log's does.
#[inline]
pub(super) fn after_bracket(line: &[u8]) -> Option<&[u8]> {
    // Other lines are left to the full search, which prefers a timestamp at the head of the line.
    let mut host = Scanner(line);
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

/// Whether `line` begins as a JSON object. A brace is not enough: Python prints a dictionary with single
/// quotes, and some loggers put a thread's name in braces.
#[inline]
pub(super) fn is_json(line: &[u8]) -> bool {
    matches!(line, [b'{', b'"' | ..=b' ', ..] | [b'{'])
}

/// Whether `line` is indented. One space before a digit does not count, since it may pad a day of the month.
#[inline]
pub(super) fn is_indented(line: &[u8]) -> bool {
    matches!(line, [b' ' | b'\t', next, ..] if line[0] == b'\t' || !next.is_ascii_digit())
}

impl LineSearch<'_> {
    /// Returns a timestamp that is certain or in the stream's learned placement. If there is none, the line's
    /// dates are left in `other_dates`.
    #[inline(always)]
    pub(super) fn run(&mut self, state: &mut TimeState) -> Option<DateMatch> {
        let (line, learned) = (self.line, state.learner.learned.placement);
        if is_json(line) {
            let has_time_key = learned.is_some_and(|placement| placement.location == Location::TimeKey);
            return keys::json(self, &mut state.json_key, has_time_key)
                .map(|stamp| DateMatch::certain(stamp, Location::TimeKey, 0));
        }
        if let Some(columns) = state.columns.filter(|_| !line.starts_with(b"#")) {
            let stamp = w3c::row(self.parser, columns, line);
            self.is_unreadable = stamp.is_none();
            return stamp.map(|stamp| DateMatch::certain(stamp, Location::TimeKey, 0));
        }
        if is_indented(line) {
            require(learned.is_none_or(|placement| {
                matches!(placement.location, Location::Indented | Location::Key(_))
            }))?;
        } else if let Some(mut found) = self.at_head(state) {
            let has_certain = |placement: Placement| {
                placement.location == Location::Head && !placement.style.is_ambiguous()
            };
            found.is_certain = match found.stamp.style {
                Style::Clock => false,
                // An ambiguous format counts after a clear one, since an upgrade can change it.
                Style::Terse => found.location == Location::TimeKey || learned.is_some_and(has_certain),
                _ => true,
            };
            if found.is_certain || Some(found.placement()) == learned {
                return Some(found);
            }
            self.add_other_date(found);
        }
        let is_deep = state.learner.needs_deep_search();
        if !is_deep
            || learned.is_some_and(|placement| !matches!(placement.style, Style::Epoch | Style::Terse))
        {
            let before = self.other_dates.len();
            let found = self.before_colons(learned);
            if found.is_some() || !is_deep {
                return found;
            }
            self.other_dates.truncate(before);
        }
        self.at_any_word(learned)
    }

    pub(super) fn add_other_date(&mut self, found: DateMatch) {
        if self.other_dates.len() < MAX_DATES {
            self.other_dates.push(found);
        }
    }

    /// A timestamp with nothing before it but a priority, a level, a process id, colours and bracketed tags.
    #[inline(always)]
    fn at_head(&mut self, state: &TimeState) -> Option<DateMatch> {
        let mut scanner = Scanner(self.line);
        scanner.eat(b" ");
        for token in 0..8 {
            let opener = scanner.one_of(b"[(<\"*");
            let stamp = self.parser.read(scanner.0).or_else(|| match scanner.peek(0) {
                b'1'..=b'4' => bare_epoch(state, scanner.0, token == 0, self.modified),
                b'@' => epoch::tai64n(scanner.0),
                b'A'..=b'Z' if opener == Some(b'[') => after_zone(self.parser, scanner),
                _ => None,
            });
            if let Some(stamp) = stamp {
                return Some(DateMatch::certain(stamp, Location::Head, self.line.len() - scanner.0.len()));
            }
            match (opener, scanner.peek(0)) {
                (_, 0x1b) => {
                    scanner.take(24, |&byte| byte != b'm');
                    scanner.skip(1);
                }
                (Some(b'<'), _) => {
                    require(scanner.digits(3).1 > 0 && scanner.eat(b">"))?;
                    scanner.eat(b"1 ");
                }
                (Some(b'['), _) => scanner.skip(memchr::memchr(b']', &scanner.0[..scanner.0.len().min(96)])?),
                (Some(_), _) => return None,
                // Cisco's `117: ` and Redis's `117:M `.
                (None, b'0'..=b'9') => {
                    scanner.digits(10);
                    if scanner.peek(0) == b' ' {
                        return self.after_process_id(scanner);
                    }
                    require(scanner.eat(b":"))?;
                    scanner.one_of(b"MSCX");
                    require(scanner.peek(0) == b' ')?;
                }
                (None, _) => {
                    let pairs = scanner.0;
                    let word = scanner.take(32, |byte| byte.is_ascii_alphanumeric() || b"_.@".contains(byte));
                    if scanner.peek(0) == b'=' {
                        let stamp = keys::logfmt(self.parser, pairs, self.modified)?;
                        return Some(DateMatch::certain(stamp, Location::TimeKey, 0));
                    }
                    require(LEVELS.position(word).is_some())?;
                }
            }
            scanner.take(16, |byte| b" \t]:,|-".contains(byte));
        }
        None
    }

    /// The time of day in strace's `117  10:15:02.500000`. With no fraction it could be a duration.
    fn after_process_id(&mut self, mut scanner: Scanner<'_>) -> Option<DateMatch> {
        scanner.take(8, |&byte| byte == b' ');
        require(scanner.peek(2) == b':' && scanner.peek(8) == b'.' && scanner.peek(14).is_ascii_digit())?;
        let stamp = self.parser.read(scanner.0).filter(|stamp| stamp.style == Style::Clock)?;
        Some(DateMatch::certain(stamp, Location::Head, self.line.len() - scanner.0.len()))
    }

    /// Tries only the text just before a time of day, so a line with none costs one search for colons.
    #[inline]
    fn before_colons(&mut self, learned: Option<Placement>) -> Option<DateMatch> {
        let (line, mut untried) = (self.line, 0);
        for colon in time_colons(line) {
            let first = untried.max(colon.saturating_sub(DATE_BYTES));
            let mut follows_letter = false;
            for (at, byte) in (first..).zip(&line[first..colon]) {
                // Most bytes are inside words, and this rules them out at once.
                let is_inside =
                    std::mem::replace(&mut follows_letter, byte.is_ascii_lowercase() && *byte != b'm');
                if !is_inside
                    && begins_word(line, at)
                    && let Some(stamp) = self.parser.read(&line[at..])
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

    fn at_any_word(&mut self, learned: Option<Placement>) -> Option<DateMatch> {
        let (line, mut at) = (self.line, 0);
        // Every timestamp begins before its last digit.
        let reach = &line[..line.len().min(DEEP_REACH_BYTES)];
        let end = reach.iter().rposition(u8::is_ascii_digit)?;
        while at < end && line[at] != b'\n' {
            let text = &line[at..];
            let as_epoch = || text[0].is_ascii_digit().then(|| epoch::read(text)?.stamp())?;
            let mut len = text.iter().take_while(|byte| byte.is_ascii_alphabetic()).count().max(1);
            if begins_word(line, at)
                && let Some(stamp) = self.parser.read(text).or_else(as_epoch)
            {
                if let Some(found) = self.consider(stamp, at, learned) {
                    return Some(found);
                }
                // Skip to the time, or `Dec 30` in `Wed Dec 30 10:15:02` would be a second date.
                if !stamp.style.is_ambiguous() && stamp.style != Style::Epoch {
                    len = time_colons(text).next().filter(|&colon| colon <= DATE_BYTES).unwrap_or(1);
                }
            }
            at += len;
        }
        None
    }

    /// Returns a date in mid-line if it ends the search, and otherwise adds it to `other_dates`.
    fn consider(&mut self, stamp: Stamp, at: usize, learned: Option<Placement>) -> Option<DateMatch> {
        let is_known = self.other_dates.first().is_some_and(|head| head.at == at);
        require(stamp.date != Date::Missing && !is_known)?;
        let location = location_of(self.line, at);
        if stamp.style == Style::AccessLog && matches!(location, Location::Word { index: ..=8, after: b'[' })
        {
            return Some(DateMatch::certain(stamp, Location::Bracket, at));
        }
        let found = DateMatch::uncertain(stamp, location, at);
        if Some(found.placement()) == learned {
            return Some(found);
        }
        self.add_other_date(found);
        None
    }
}

/// The timestamp in monit's `[CET Dec 30 10:15:02]`, from its zone on.
fn after_zone(parser: &mut StampParser, mut scanner: Scanner<'_>) -> Option<Stamp> {
    let offset = zone::unless_tag(&mut scanner).filter(|_| scanner.eat(b" "))?;
    let stamp = parser.read(scanner.0)?;
    Some(if stamp.offset == Offset::Unstated { Stamp { offset, ..stamp } } else { stamp })
}

/// An epoch with no key. Ids and phone numbers have as many digits, so it has to fit the file's age.
fn bare_epoch(state: &TimeState, text: &[u8], is_first: bool, modified: Timestamp) -> Option<Stamp> {
    let epoch = epoch::read(text)?;
    let age_s = seconds(modified) - epoch.seconds;
    let is_usual = state.learner.learned.placement.is_none_or(|placement| placement.style == Style::Epoch);
    let follows = state.last.is_some_and(|last| (epoch.seconds - seconds(last)).abs() <= DAY_S);
    let fits = match epoch.has_point {
        true => is_usual || follows,
        false => is_first && is_usual && (follows || age_s <= 366 * DAY_S),
    };
    require(fits && age_s >= -DAY_S)?;
    epoch.stamp()
}

/// The colons near the start of a line that could be in a time of day.
#[inline]
fn time_colons(line: &[u8]) -> impl Iterator<Item = usize> {
    let is_digit = |at: usize| line.get(at).is_some_and(u8::is_ascii_digit);
    memchr::memchr2_iter(b':', b'\n', &line[..line.len().min(REACH_BYTES)])
        .take_while(|&at| line[at] == b':')
        .filter(move |&at| {
            at > 0 && is_digit(at - 1) && is_digit(at + 1) && is_digit(at + 2) && !is_digit(at + 3)
        })
}

/// Whether the line's first time has no date and is in hour zero, and so may be the time since a start.
pub(super) fn may_count_from_start(line: &[u8]) -> bool {
    time_colons(line).next().is_some_and(|colon| {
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

/// The location of the byte `at`, in terms that stay the same from one line of a log to the next.
#[inline]
pub(super) fn location_of(line: &[u8], at: usize) -> Location {
    let before = &line[..at];
    if let Some((_, key)) = split_key(before) {
        return Location::key(key, false);
    }
    if at > 0 && is_indented(line) {
        return Location::Indented;
    }
    let count = |count: usize| u8::try_from(count).unwrap_or(u8::MAX);
    let ([unquoted @ .., b'"'] | unquoted) = before;
    match unquoted.iter().rfind(|&&byte| byte != b' ') {
        Some(&delimiter @ (b',' | b';' | b'\t' | b'|')) => {
            let outside_quotes = unquoted.split(|&byte| byte == b'"').step_by(2);
            Location::Column(count(outside_quotes.flatten().filter(|&&byte| byte == delimiter).count()))
        }
        last => Location::Word {
            index: count(before.windows(2).filter(|pair| pair[0] > b' ' && pair[1] <= b' ').count()),
            after: last.copied().filter(|byte| b":[](<>".contains(byte)).unwrap_or(0),
        },
    }
}

/// Classifies the text before a date in mid-line.
pub(super) fn context(line: &[u8], found: &DateMatch) -> Context {
    let (DateMatch { stamp, location, .. }, mut before) = (*found, &line[..found.at]);
    let mut context = Context::Header;
    if let Some((rest, key)) = split_key(before) {
        // CEF and LEEF have the event's time under these, among other times.
        let is_stamp_key = matches!(key, b"rt" | b"devTime") || contains_word(key, b"timestamp");
        if found.is_nested || !is_stamp_key && keys::rank(key).is_none() {
            context = Context::Label;
        }
        before = &rest[..memchr::memchr(b'{', rest).unwrap_or(rest.len())];
    } else if may_be_id(line, found)
        || stamp.style.is_ambiguous() && (location != Location::Head || stamp.style == Style::Clock)
        || location == Location::Indented
    {
        context = Context::Label;
    }
    // Deadlines, birthdays and other whole days are written as midnight.
    if stamp.second_of_day == 0 && stamp.nanos == 0 && location != Location::Head {
        return Context::Sentence;
    }
    // Few sentences write a time as `2026-12-30T10:15:02.5Z`, so a word or two before one are columns.
    let is_exact = stamp.style == Style::YearFirst && stamp.nanos != 0 && stamp.offset != Offset::Unstated;
    if is_exact && matches!(location, Location::Word { index: ..=2, after: 0 }) {
        return Context::Header;
    }
    let is_plain = |word: &&[u8]| {
        let word = word.strip_suffix(b":").unwrap_or(word);
        let is_heading = word.eq_ignore_ascii_case(b"time") || word.eq_ignore_ascii_case(b"timestamp");
        !is_heading && word.iter().all(is_letter) && !word.iter().all(u8::is_ascii_uppercase)
    };
    let words =
        before.rsplit(|&byte| byte == b' ').filter(|word| !matches!(word, [] | [b'"' | b'\'' | b'(']));
    context.max(match words.clone().take_while(is_plain).count() {
        _ if location == Location::Head => Context::Header,
        0 if words.filter(is_plain).count() < 3 => Context::Header,
        0 | 1 => Context::Label,
        _ => Context::Sentence,
    })
}

/// Whether a date at the head follows a level or a tag and is not in brackets, so it may begin the message.
pub(super) fn follows_tag(line: &[u8], found: &DateMatch) -> bool {
    let before = &line[..found.at];
    let mut words = before.split(|byte| !byte.is_ascii_alphabetic());
    !matches!(before, [.., b'[' | b'(' | b'<' | b'"' | b'*'])
        // The `m` that ends a colour code joins the level after it.
        && (before.contains(&b']') || words.any(|word| LEVELS.position(word.strip_prefix(b"m").unwrap_or(word)).is_some()))
}

/// Whether a date is in the query of a URL, where a client put it.
pub(super) fn is_in_query(line: &[u8], found: &DateMatch) -> bool {
    split_key(&line[..found.at]).is_some_and(|(before, _)| {
        matches!(before, [.., b'?' | b'&'])
            && before.iter().rev().take_while(|&&byte| byte > b' ').any(|&byte| byte == b'?')
    })
}

/// Whether an epoch is a whole number with nothing to say that it is a time.
pub(super) fn may_be_id(line: &[u8], found: &DateMatch) -> bool {
    let (before, text) = line.split_at(found.at);
    found.stamp.style == Style::Epoch
        && epoch::read(text).is_none_or(|epoch| !epoch.has_point)
        && split_key(before).is_none_or(|(_, key)| !names_a_time(key))
}

fn names_a_time(key: &[u8]) -> bool {
    contains_word(key, b"time")
        || key == b"rt"
        || key.ends_with(b"_at")
        || key.ends_with(b"At")
        || keys::rank(key).is_some()
}

fn contains_word(key: &[u8], word: &[u8]) -> bool {
    key.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word))
}

/// Whether `line` has something like a timestamp in `placement` that failed to parse. `readable` is where the
/// line's first valid date is.
pub(super) fn has_unreadable_stamp(line: &[u8], placement: Placement, readable: Option<usize>) -> bool {
    let follows_hour = |&colon: &usize| colon < 3 || !line[colon - 3..colon].iter().all(u8::is_ascii_digit);
    let Some(colon) =
        time_colons(line).find(follows_hour).filter(|&colon| readable.is_none_or(|at| at > colon))
    else {
        return false;
    };
    let hour = line[..colon].iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |at| at + 1);
    let date = &line[hour.saturating_sub(DATE_BYTES)..hour];
    let mut parts =
        date.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let is_number = |part: &[u8]| part.first().is_some_and(u8::is_ascii_digit);
    let numbers = parts.clone().rev().take(3).filter(|part| is_number(part)).count();
    let is_dated = parts.clone().next_back().is_some_and(is_number)
        && (numbers > 1 || placement.style == Style::MonthFirst);
    match (placement.location, location_of(line, hour)) {
        (Location::Head, _) if placement.style == Style::Clock => parts.next().is_none(),
        (Location::Head, _) if hour <= DATE_BYTES && is_dated => match placement.style {
            Style::MonthFirst => parts.count() <= 4,
            _ => parts.next().is_some_and(|first| is_number(first) || LEVELS.position(first).is_some()),
        },
        (Location::Bracket, _) => is_dated && memchr::memrchr(b'[', date).is_some(),
        (Location::Word { index, .. }, Location::Word { index: clock, .. }) => {
            is_dated && clock.checked_sub(index).is_some_and(|words| words <= 4)
        }
        (Location::Column(_) | Location::Key(_), _) => is_dated,
        _ => false,
    }
}
