//! Reads what it can of a message's header. Whatever it cannot read is left empty.

use fishweir_event::Timestamp;

use crate::wire::Collector;

/// user.notice, which RFC 3164 gives a message with no priority.
const DEFAULT_PRIORITY: u8 = 13;
/// The longest host, tag or other word of a header.
const WORD_BYTES: usize = 255;
/// The most counters and names that a device puts before its time.
const PREFIX_WORDS: usize = 5;
/// How far into a `key=value` message its host and zone are looked for.
const PAIRS_REACH: usize = 16;

/// Each part is a slice of the message.
#[derive(Default)]
pub(super) struct Header<'a> {
    pub(super) priority: u8,
    pub(super) time: Option<Timestamp>,
    pub(super) host: &'a [u8],
    pub(super) app: &'a [u8],
    pub(super) pid: &'a [u8],
    pub(super) msgid: &'a [u8],
    /// The message from its structured data on.
    data: &'a [u8],
}

impl<'a> Header<'a> {
    #[inline]
    pub(super) fn read(text: &'a [u8], out: &mut Collector) -> Self {
        let (priority, rest) = priority(text).unwrap_or((DEFAULT_PRIORITY, text));
        let mut header = Self { priority, ..Self::default() };
        match rest.trim_ascii_start() {
            [b'1', b' ', rest @ ..] if header.modern(rest, out).is_some() => {}
            rest @ [b'd', b'a', b't', b'e', b'=', ..] => header.pairs(rest, out),
            rest => header.traditional(rest, out),
        }
        header
    }

    /// RFC 5424, after its version.
    #[inline]
    fn modern(&mut self, mut rest: &'a [u8], out: &mut Collector) -> Option<()> {
        let stamp = rest;
        if word(&mut rest) != b"-" {
            self.time = Some(out.read_time(stamp)?);
        }
        for part in [&mut self.host, &mut self.app, &mut self.pid, &mut self.msgid] {
            *part = Some(word(&mut rest)).filter(|word| *word != b"-").unwrap_or_default();
        }
        self.data = rest;
        Some(())
    }

    /// FortiGate's `date=2026-03-03 time=10:15:02 devname="fw1" tz="+0100"`.
    fn pairs(&mut self, text: &'a [u8], out: &mut Collector) {
        let words = || text.split(|&byte| byte == b' ').take(PAIRS_REACH);
        let value = |key: &[u8]| match words().find_map(|word| word.strip_prefix(key)).unwrap_or_default() {
            [b'"', inside @ .., b'"'] | [b'"', inside @ ..] | inside => {
                &inside[..inside.len().min(WORD_BYTES)]
            }
        };
        self.host = value(b"devname=");
        let mut stamp = [b' '; 48];
        let pieces = [value(b"date="), b" ", value(b"time="), value(b"tz=")];
        stamp.iter_mut().zip(pieces.into_iter().flatten()).for_each(|(to, from)| *to = *from);
        self.time = out.read_time(&stamp);
    }

    /// RFC 3164, and what devices make of it.
    #[inline]
    fn traditional(&mut self, text: &'a [u8], out: &mut Collector) {
        let text = text.strip_prefix(b":").unwrap_or(text).trim_ascii_start();
        let (mut rest, mut has_counter, mut bare_words) = (text, false, 0);
        // Where the message begins if it turns out to have no time.
        let mut untimed = text;
        for prefix_words in 0..=PREFIX_WORDS {
            // Cisco marks a clock that is not set, or not in step.
            let stamp = if let [b'*' | b'.', stamp @ ..] = rest { stamp } else { rest };
            if let Some(time) = out.read_time(stamp) {
                let rest = after_stamp(stamp);
                let is_opengear = matches!(stamp, [b'0'..=b'9', _, _, _, b'-', b'A'..=b'Z', ..]);
                if prefix_words > 0 && !has_counter && !is_opengear && !rest.starts_with(b"%") {
                    // The time is in the text of a message that has no header.
                    break;
                }
                self.time = Some(time);
                return self.host_and_tag(rest);
            }
            let Some(len) = rest.iter().take(WORD_BYTES).position(|byte| b" :".contains(byte)) else { break };
            let (name, has_colon) = (&rest[..len], rest[len] == b':');
            rest = rest[len + 1..].trim_ascii_start();
            bare_words += usize::from(!has_colon);
            if has_colon && name.iter().all(u8::is_ascii_digit) {
                has_counter = true;
                untimed = rest;
            } else if bare_words > 2 || name.starts_with(b"%") {
                break;
            } else if self.host.is_empty() && !name.starts_with(b"*") && !name.contains(&b'/') {
                self.host = name;
            }
        }
        self.host = b"";
        self.tag(word(&mut untimed));
    }

    #[inline]
    fn host_and_tag(&mut self, mut rest: &'a [u8]) {
        let first = word(&mut rest);
        let is_tag = matches!(first, [b'%', ..] | [.., b':' | b']']) || first.contains(&b'[');
        if is_tag || !self.host.is_empty() {
            return self.tag(first);
        }
        self.host = first;
        match word(&mut rest) {
            b":" => self.tag(word(&mut rest)),
            second => self.tag(second),
        }
    }

    /// Reads `app:`, `app[pid]:` or `app[pid]`.
    #[inline]
    fn tag(&mut self, word: &'a [u8]) {
        // A comma shows the columns of a sender that has no tag.
        let Some(end) = word.iter().position(|byte| b":[,=\"{".contains(byte)) else { return };
        match &word[end..] {
            [b':', ..] => self.app = &word[..end],
            [b'[', rest @ ..] => {
                if let Some(close) = rest.iter().position(|&byte| byte == b']').filter(|_| end > 0) {
                    (self.app, self.pid) = (&word[..end], &rest[..close]);
                }
            }
            _ => {}
        }
    }

    /// The element id, the name and the escaped value of each structured-data parameter, up to any flaw.
    #[inline]
    pub(super) fn parameters(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8], &'a [u8])> {
        let (mut rest, mut id) = (self.data, None);
        std::iter::from_fn(move || {
            loop {
                match (id, rest) {
                    (None, [b'[', after @ ..]) => {
                        rest = after;
                        id = Some(name(&mut rest)?);
                    }
                    (Some(_), [b']', after @ ..]) => (id, rest) = (None, after),
                    (Some(id), [b' ', after @ ..]) => {
                        rest = after.trim_ascii_start();
                        let name = name(&mut rest)?;
                        let value;
                        (value, rest) = quoted(rest.strip_prefix(b"=\"")?)?;
                        return Some((id, name, value));
                    }
                    _ => return None,
                }
            }
        })
    }
}

#[inline]
fn priority(text: &[u8]) -> Option<(u8, &[u8])> {
    let text = text.strip_prefix(b"<")?;
    let len = text.iter().take(3).take_while(|byte| byte.is_ascii_digit()).count();
    let value = text[..len].iter().fold(0, |value, digit| value * 10 + u16::from(digit - b'0'));
    (len > 0 && value < 192).then_some((value as u8, text[len..].strip_prefix(b">")?))
}

/// Takes the next word and the spaces after it. One that is too long ends the header.
#[inline]
fn word<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let len = rest.iter().take(WORD_BYTES + 1).take_while(|&&byte| byte > b' ').count();
    let (word, after) = if len > WORD_BYTES { Default::default() } else { rest.split_at(len) };
    *rest = after.trim_ascii_start();
    word
}

/// What follows the stamp that `text` begins with, and any zone, year or colon that trails it.
#[inline]
fn after_stamp(text: &[u8]) -> &[u8] {
    let mut rest = match text {
        [_, _, _, b' ', _, _, b' ', _, _, b':', _, _, b':', _, _, b' ', rest @ ..] => rest.trim_ascii_start(),
        _ => {
            let mut rest = &text[text.iter().position(|&byte| byte == b':').unwrap_or(0)..];
            if word(&mut rest).ends_with(b":") {
                return rest;
            }
            rest
        }
    };
    // Most hosts begin with a small letter, and nothing that trails a stamp does.
    while !matches!(rest, [] | [b'a'..=b'z', ..]) {
        let mut after = rest;
        let trailer = word(&mut after);
        let bare = trailer.strip_suffix(b":").unwrap_or(trailer);
        let is_part = match bare {
            [] => trailer == b":",
            b"UTC" | b"GMT" | b"AM" | b"PM" => true,
            [b'+' | b'-', b'0'..=b'9', b'0'..=b'9', ..] => bare.len() <= 6,
            [b'1', b'9', b'0'..=b'9', b'0'..=b'9'] | [b'2', b'0', b'0'..=b'9', b'0'..=b'9'] => true,
            // A zone's name is free text, so only what comes next tells it from a tag.
            _ => bare.len() < trailer.len() && is_zone(bare, after),
        };
        if !is_part {
            break;
        }
        rest = after;
    }
    rest
}

fn is_zone(name: &[u8], after: &[u8]) -> bool {
    let mut words = after.split(|&byte| byte == b' ');
    let is_before_mnemonic = after.starts_with(b"%")
        || words.next().is_some_and(|tag| tag.ends_with(b"]:"))
            && words.next().is_some_and(|it| it.starts_with(b"%"));
    is_before_mnemonic && name.len() <= 7 && name.iter().all(|byte| byte.is_ascii_uppercase())
}

fn name<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = rest.iter().take(WORD_BYTES).position(|byte| b" =]\"".contains(byte)).filter(|&len| len > 0)?;
    rest.split_off(..len)
}

/// Splits what follows an opening quote at the closing one.
fn quoted(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut end = 0;
    loop {
        end += text.get(end..)?.iter().position(|byte| b"\"\\".contains(byte))?;
        if text[end] == b'"' {
            return Some((&text[..end], &text[end + 1..]));
        }
        end += 2;
    }
}

/// The pieces of a parameter's value, without the backslash before `"`, `\` or `]`.
pub(super) fn unescaped(mut value: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        if let [b'\\', b'"' | b'\\' | b']', ..] = value {
            value = &value[1..];
        }
        let len = 1 + value.get(1..)?.iter().take_while(|&&byte| byte != b'\\').count();
        value.split_off(..len)
    })
}
