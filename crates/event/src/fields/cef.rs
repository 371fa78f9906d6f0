//! ArcSight's CEF and QRadar's LEEF: values between bars, and then pairs. A syslog header may come first.

use memchr::{memchr, memchr_iter, memmem};

use super::found::Found;
use super::quoted::is_escaped;
use crate::Span;

pub(super) const CEF_NAMES: [&str; 7] =
    ["cef_version", "device_vendor", "device_product", "device_version", "event_id", "name", "cef_severity"];
pub(super) const LEEF_NAMES: [&str; 5] =
    ["leef_version", "device_vendor", "device_product", "device_version", "event_id"];

pub(super) fn read_cef(text: &[u8], names: &[Span], found: &mut Found<'_>) -> Option<()> {
    let pairs = header(text, b"CEF:", names, found)?;
    between_spaces(pairs, true, found)
}

pub(super) fn read_leef(text: &[u8], names: &[Span], found: &mut Found<'_>) -> Option<()> {
    let mut pairs = header(text, b"LEEF:", names, found)?;
    let (mut code, mut stated) = ([0; 4], None);
    // Version 2 may name its delimiter, as a character or in hex.
    if let Some(bar) =
        pairs.iter().take(7).position(|&byte| byte == b'|').filter(|&bar| !pairs[..bar].contains(&b'='))
    {
        let written = str::from_utf8(&pairs[..bar]).ok()?;
        let hex = written.strip_prefix("0x").or(written.strip_prefix('x'));
        let character = hex.and_then(|hex| char::from_u32(u32::from_str_radix(hex, 16).ok()?));
        stated = Some(character.map_or(written, |it| it.encode_utf8(&mut code)).as_bytes());
        pairs = &pairs[bar + 1..];
    }
    // rsyslog writes a tab as `#011`.
    let mut delimiters = stated.into_iter().chain([&b"\t"[..], b"#011", b"|"]);
    let Some(delimiter) = delimiters.find(|it| !it.is_empty() && memmem::find(pairs, it).is_some()) else {
        return between_spaces(pairs, false, found);
    };
    let mut start = 0;
    for end in memmem::find_iter(pairs, delimiter).chain([pairs.len()]) {
        let pair = pairs[start..end].trim_ascii();
        if let Some(equals) = memchr(b'=', pair).filter(|&at| at > 0) {
            found.text(found.span(&pair[..equals]), found.span(&pair[equals + 1..]))?;
        }
        start = end + delimiter.len();
    }
    Some(())
}

/// Reads a value for each name after `mark`, and returns what follows them.
fn header<'a>(text: &'a [u8], mark: &[u8], names: &[Span], found: &mut Found<'_>) -> Option<&'a [u8]> {
    let mut rest = text[memmem::find(text, mark)? + mark.len()..].trim_ascii_start();
    rest.first().filter(|version| version.is_ascii_digit())?;
    for (left, &name) in (0..names.len()).rev().zip(names) {
        let bar = memchr_iter(b'|', rest).find(|&at| !is_escaped(rest, at));
        // With no pairs, the last bar is often left out.
        let end = bar.or((left == 0).then_some(rest.len()))?;
        let value = unescaped(&rest[..end], found);
        found.text(name, value)?;
        rest = rest.get(end + 1..).unwrap_or(&rest[end..]);
    }
    Some(rest)
}

/// A value may hold spaces, so it runs up to the next word that is a key.
fn between_spaces(pairs: &[u8], has_escapes: bool, found: &mut Found<'_>) -> Option<()> {
    let keys = memchr_iter(b'=', pairs).filter_map(|equals| {
        let is_key = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_.-[]".contains(byte);
        let start = equals - pairs[..equals].iter().rev().take_while(is_key).count();
        (start < equals && (start == 0 || pairs[start - 1].is_ascii_whitespace())).then_some(start..equals)
    });
    let mut keys = keys.peekable();
    while let Some(key) = keys.next() {
        let value = pairs[key.end + 1..keys.peek().map_or(pairs.len(), |next| next.start)].trim_ascii_end();
        let value = if has_escapes { unescaped(value, found) } else { found.span(value) };
        found.text(found.span(&pairs[key]), value)?;
    }
    Some(())
}

fn unescaped(mut value: &[u8], found: &mut Found<'_>) -> Span {
    if memchr(b'\\', value).is_none() {
        return found.span(value);
    }
    found.add_with(|out| {
        loop {
            let (byte, rest) = match value {
                [b'\\', b'n', rest @ ..] => (b'\n', rest),
                [b'\\', b'r', rest @ ..] => (b'\r', rest),
                [b'\\', byte @ (b'\\' | b'|' | b'='), rest @ ..] | [byte, rest @ ..] => (*byte, rest),
                [] => return,
            };
            out.push(byte);
            value = rest;
        }
    })
}
