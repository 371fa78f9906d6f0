//! Parses a JSON object. All of it is validated, but only its top-level members become fields.
//!
//! Finding the same spans through serde_json's `RawValue` takes several times as long.

use std::ops::Range;

use super::builder::FieldBuilder;
use super::quoted::{self, Quoted, unescape};

/// With the level that JSON output adds, this stays below the 128 at which many readers give up.
const MAX_DEPTH: usize = 100;

pub(super) fn read(text: &[u8], builder: &mut FieldBuilder<'_>) -> Option<()> {
    read_strictly(text, builder).or_else(|| {
        let text = String::from_utf8(with_constants_quoted(text)?).ok()?;
        builder.discard();
        builder.begin_copy(&text);
        read_strictly(text.as_bytes(), builder)
    })
}

/// Whether `text` is one value that the parser would accept.
pub(crate) fn is_valid(text: &[u8]) -> bool {
    let is_strict =
        |text: &[u8]| skip_value(skip_space(text), 0).is_some_and(|rest| skip_space(rest).is_empty());
    is_strict(text) || with_constants_quoted(text).is_some_and(|text| is_strict(&text))
}

/// The ranges of the strings (with their quotes) and other scalars of a JSON text. They are not validated.
pub(crate) fn scalars(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let (mut end, is_syntax) = (0, |byte: &u8| b"{}[],: \t\r\n".contains(byte));
    std::iter::from_fn(move || {
        let start = end + text[end..].iter().position(|byte| !is_syntax(byte))?;
        end = match &text[start..] {
            [b'"', rest @ ..] => text.len() - quoted::split(rest)?.1.len(),
            rest => start + rest.iter().position(is_syntax).unwrap_or(rest.len()),
        };
        Some(start..end)
    })
}

/// Quotes the bare `NaN` and `Infinity` that Python and others write, which makes the text valid JSON.
#[cold]
fn with_constants_quoted(text: &[u8]) -> Option<Vec<u8>> {
    skip_space(text).first().filter(|first| b"{[".contains(first))?;
    let (mut out, mut copied) = (Vec::new(), 0);
    for range in scalars(text).filter(|it| matches!(&text[it.clone()], b"NaN" | b"Infinity" | b"-Infinity")) {
        out.extend([&text[copied..range.start], b"\"", &text[range.clone()], b"\""].into_iter().flatten());
        copied = range.end;
    }
    (copied > 0).then(|| [&out, &text[copied..]].concat())
}

#[inline]
fn read_strictly(text: &[u8], builder: &mut FieldBuilder<'_>) -> Option<()> {
    let rest = items(skip_space(text).strip_prefix(b"{")?, b'}', |text| {
        let (name, text) = key(text)?;
        let name = name.span(builder);
        if let [b'"', text @ ..] = text {
            let (value, rest) = string(text)?;
            let value = value.span(builder);
            builder.text(name, value).map(|()| rest)
        } else {
            let rest = skip_value(text, 1)?;
            builder.json(name, builder.span(&text[..text.len() - rest.len()])).map(|()| rest)
        }
    })?;
    skip_space(rest).is_empty().then_some(())
}

/// One JSON value that has been validated but not parsed. Reading it allocates nothing.
///
/// ```
/// use fishweir_event::Json;
///
/// let (value, rest) = Json::read(br#" "caf\u00e9" 42"#).unwrap();
/// assert_eq!((value.string(&mut Vec::new()), rest), (Some("café".as_bytes()), &b" 42"[..]));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Json<'a> {
    text: &'a [u8],
    has_escapes: bool,
}

impl<'a> Json<'a> {
    /// The value that `text` begins with, after any white space, and what follows it. Gives `None` if it
    /// is malformed, cut off, or nested 100 deep.
    #[inline]
    pub fn read(text: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let text = skip_space(text);
        let (has_escapes, rest) = match text {
            [b'"', inside @ ..] => string(inside).map(|(quoted, rest)| (quoted.has_escapes, rest))?,
            _ => (false, skip_value(text, 1)?),
        };
        Some((Self { text: &text[..text.len() - rest.len()], has_escapes }, rest))
    }

    /// Calls `member` with each name and value of the object that `text` begins with, and returns the text
    /// after the object. Returns `None`, possibly after some calls, if there is no valid object.
    #[inline]
    pub fn read_object(text: &'a [u8], mut member: impl FnMut(Self, Self)) -> Option<&'a [u8]> {
        Self::walk_object(text, |name, text| {
            let (value, rest) = Self::read(text)?;
            member(name, value);
            Some(rest)
        })
    }

    /// Like [`read_object`](Self::read_object), for the elements of an array.
    pub fn read_array(text: &'a [u8], mut element: impl FnMut(Self)) -> Option<&'a [u8]> {
        Self::walk_array(text, |text| {
            let (value, rest) = Self::read(text)?;
            element(value);
            Some(rest)
        })
    }

    /// Like [`read_object`](Self::read_object), but `member` reads each value itself, so that nested values are
    /// read only once. It gets the name and the text from the value on, and returns the text after the value.
    #[inline(always)]
    pub fn walk_object(
        text: &'a [u8],
        mut member: impl FnMut(Self, &'a [u8]) -> Option<&'a [u8]>,
    ) -> Option<&'a [u8]> {
        items(skip_space(text).strip_prefix(b"{")?, b'}', |text| {
            let (name, rest) = key(text)?;
            member(Self { text: &text[..name.inside.len() + 2], has_escapes: name.has_escapes }, rest)
        })
    }

    /// Like [`walk_object`](Self::walk_object), for the elements of an array.
    #[inline(always)]
    pub fn walk_array(text: &'a [u8], element: impl FnMut(&'a [u8]) -> Option<&'a [u8]>) -> Option<&'a [u8]> {
        items(skip_space(text).strip_prefix(b"[")?, b']', element)
    }

    /// The value as it was written.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.text
    }

    /// Its text, if it is a string. `scratch` is overwritten if there are escapes to resolve.
    #[inline]
    pub fn string<'s>(self, scratch: &'s mut Vec<u8>) -> Option<&'s [u8]>
    where
        'a: 's,
    {
        let [b'"', inside @ .., b'"'] = self.text else { return None };
        if !self.has_escapes {
            return Some(inside);
        }
        scratch.clear();
        unescape(inside, scratch);
        Some(scratch)
    }
}

/// Reads comma-separated items up to `close`. Like the functions below, it returns the remaining text.
#[inline(always)]
fn items<'a>(
    text: &'a [u8],
    close: u8,
    mut item: impl FnMut(&'a [u8]) -> Option<&'a [u8]>,
) -> Option<&'a [u8]> {
    let mut text = skip_space(text);
    if let Some(rest) = text.strip_prefix(&[close]) {
        return Some(rest);
    }
    loop {
        match skip_space(item(text)?) {
            [b',', rest @ ..] => text = skip_space(rest),
            rest => return rest.strip_prefix(&[close]),
        }
    }
}

#[inline(always)]
fn key(text: &[u8]) -> Option<(Quoted<'_>, &[u8])> {
    let (name, rest) = string(text.strip_prefix(b"\"")?)?;
    Some((name, skip_space(skip_space(rest).strip_prefix(b":")?)))
}

/// `depth` is the number of objects and arrays around the value.
fn skip_value(text: &[u8], depth: usize) -> Option<&[u8]> {
    match text {
        [b'"', rest @ ..] => Some(string(rest)?.1),
        [b'{' | b'[', ..] if depth == MAX_DEPTH => None,
        [b'{', rest @ ..] => items(rest, b'}', |text| skip_value(key(text)?.1, depth + 1)),
        [b'[', rest @ ..] => items(rest, b']', |text| skip_value(text, depth + 1)),
        [b't', ..] => text.strip_prefix(b"true"),
        [b'f', ..] => text.strip_prefix(b"false"),
        [b'n', ..] => text.strip_prefix(b"null"),
        [b'-', rest @ ..] | rest => skip_number(rest),
    }
}

fn skip_number(text: &[u8]) -> Option<&[u8]> {
    let mut rest = text.strip_prefix(b"0").or_else(|| skip_digits(text))?;
    if let [b'.', fraction @ ..] = rest {
        rest = skip_digits(fraction)?;
    }
    match rest {
        [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] => skip_digits(exponent),
        _ => Some(rest),
    }
}

fn skip_digits(text: &[u8]) -> Option<&[u8]> {
    let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count > 0).then(|| &text[count..])
}

#[inline(always)]
fn skip_space(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t' | b'\n' | b'\r', rest @ ..] = text {
        text = rest;
    }
    text
}

/// Reads what follows an opening quote.
#[inline(always)]
fn string(text: &[u8]) -> Option<(Quoted<'_>, &[u8])> {
    let (mut rest, mut has_escapes) = (text, false);
    loop {
        rest = skip_ordinary(rest);
        rest = match rest {
            [b'"', after @ ..] => {
                return Some((Quoted { inside: &text[..text.len() - rest.len()], has_escapes }, after));
            }
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', after @ ..] => after,
            [b'\\', b'u', after @ ..] if after.get(..4)?.iter().all(u8::is_ascii_hexdigit) => &after[4..],
            _ => return None,
        };
        has_escapes = true;
    }
}

/// Skips to the next quote, backslash or control character, eight bytes at a time. Most strings are too short
/// for a call to a vectorised search to pay off.
#[inline(always)]
fn skip_ordinary(mut text: &[u8]) -> &[u8] {
    const ONES: u64 = u64::MAX / 255;
    // The lowest high bit that is set marks the first byte below `limit`.
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
    while let Some((word, rest)) = text.split_first_chunk() {
        let word = u64::from_le_bytes(*word);
        let stops = below(word, 0x20) | below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1);
        if stops != 0 {
            return &text[stops.trailing_zeros() as usize / 8..];
        }
        text = rest;
    }
    &text[text.iter().take_while(|byte| !matches!(byte, ..0x20 | b'"' | b'\\')).count()..]
}
