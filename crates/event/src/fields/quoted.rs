//! Strings in double quotes with backslash escapes, as JSON, Go, Apache and nginx write them.

use memchr::{memchr, memchr2};

use super::builder::FieldBuilder;
use crate::Span;

/// What lies between two quotes.
#[derive(Clone, Copy)]
pub(crate) struct Quoted<'a> {
    pub(crate) inside: &'a [u8],
    pub(crate) has_escapes: bool,
}

impl Quoted<'_> {
    /// The span of its value, which is a copy only if it has escapes.
    #[inline]
    pub(super) fn span(self, builder: &mut FieldBuilder<'_>) -> Span {
        if self.has_escapes {
            builder.add_with(|out| unescape(self.inside, out))
        } else {
            builder.span(self.inside)
        }
    }
}

/// Splits what follows an opening quote into the string and what follows its closing quote.
#[inline]
pub(crate) fn split(text: &[u8]) -> Option<(Quoted<'_>, &[u8])> {
    let (mut end, mut has_escapes) = (0, false);
    loop {
        end += memchr2(b'"', b'\\', text.get(end..)?)?;
        if text[end] == b'"' {
            return Some((Quoted { inside: &text[..end], has_escapes }, &text[end + 1..]));
        }
        end += 2;
        has_escapes = true;
    }
}

/// Whether the byte at `at` is escaped, which it is after an odd number of backslashes.
pub(crate) fn is_escaped(text: &[u8], at: usize) -> bool {
    text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

/// Appends `text` with its escapes resolved. A backslash that begins no known escape is kept.
pub(crate) fn unescape(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr(b'\\', text) {
        out.extend_from_slice(&text[..at]);
        text = &text[at + 1..];
        text = escape(text, out).unwrap_or_else(|| {
            out.push(b'\\');
            text
        });
    }
    out.extend_from_slice(text);
}

/// Appends the meaning of the escape after a backslash, and returns what follows it.
pub(crate) fn escape<'a>(text: &'a [u8], out: &mut Vec<u8>) -> Option<&'a [u8]> {
    let (&letter, rest) = text.split_first()?;
    let (byte, rest) = match letter {
        b'"' | b'\'' | b'\\' | b'/' => (letter, rest),
        b'n' => (b'\n', rest),
        b'r' => (b'\r', rest),
        b't' => (b'\t', rest),
        b'a' => (0x07, rest),
        b'b' => (0x08, rest),
        b'v' => (0x0b, rest),
        b'f' => (0x0c, rest),
        b'x' => hex(rest, 2).map(|(byte, rest)| (byte as u8, rest))?,
        b'u' | b'U' => {
            let (code, rest) = if letter == b'u' { utf16(rest)? } else { hex(rest, 8)? };
            let character = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            return Some(rest);
        }
        _ => return None,
    };
    out.push(byte);
    Some(rest)
}

/// Reads four hex digits, and the escape after them if the two are a surrogate pair.
fn utf16(text: &[u8]) -> Option<(u32, &[u8])> {
    let (high, rest) = hex(text, 4)?;
    Some(match (high, rest.strip_prefix(b"\\u").and_then(|rest| hex(rest, 4))) {
        (0xd800..0xdc00, Some((low @ 0xdc00..0xe000, rest))) => {
            (0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00), rest)
        }
        _ => (high, rest),
    })
}

pub(crate) fn hex(text: &[u8], len: usize) -> Option<(u32, &[u8])> {
    let (digits, rest) = text.split_at_checked(len)?;
    let value =
        digits.iter().try_fold(0, |value, &digit| Some(value << 4 | char::from(digit).to_digit(16)?))?;
    Some((value, rest))
}
