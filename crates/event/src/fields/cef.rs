//! ArcSight's CEF and QRadar's LEEF: a header of values separated by `|`, and then `key=value` pairs. A
//! syslog header may come first.

use memchr::{memchr, memchr_iter, memmem};

use super::builder::FieldBuilder;
use super::quoted::is_escaped;
use crate::Span;

pub(super) const CEF_NAMES: [&str; 7] =
    ["cef_version", "device_vendor", "device_product", "device_version", "event_id", "name", "cef_severity"];
pub(super) const LEEF_NAMES: [&str; 5] =
    ["leef_version", "device_vendor", "device_product", "device_version", "event_id"];

pub(super) fn read_cef(text: &[u8], names: &[Span], builder: &mut FieldBuilder<'_>) -> Option<()> {
    let pairs = header(text, b"CEF:", names, builder)?;
    between_spaces(pairs, true, builder)
}

pub(super) fn read_leef(text: &[u8], names: &[Span], builder: &mut FieldBuilder<'_>) -> Option<()> {
    let mut pairs = header(text, b"LEEF:", names, builder)?;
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
        return between_spaces(pairs, false, builder);
    };
    let mut start = 0;
    for end in memmem::find_iter(pairs, delimiter).chain([pairs.len()]) {
        let pair = pairs[start..end].trim_ascii();
        if let Some(equals) = memchr(b'=', pair).filter(|&at| at > 0) {
            builder.text(builder.span(&pair[..equals]), builder.span(&pair[equals + 1..]))?;
        }
        start = end + delimiter.len();
    }
    Some(())
}

/// Finds `mark`, such as `CEF:`, reads a value for each of `names` after it, and returns the remaining text.
fn header<'a>(
    text: &'a [u8],
    mark: &[u8],
    names: &[Span],
    builder: &mut FieldBuilder<'_>,
) -> Option<&'a [u8]> {
    let mut rest = text[memmem::find(text, mark)? + mark.len()..].trim_ascii_start();
    rest.first().filter(|version| version.is_ascii_digit())?;
    for (left, &name) in (0..names.len()).rev().zip(names) {
        let bar = memchr_iter(b'|', rest).find(|&at| !is_escaped(rest, at));
        // A message with no pairs often leaves out the header's last `|`.
        let end = bar.or((left == 0).then_some(rest.len()))?;
        let value = unescaped(&rest[..end], builder);
        builder.text(name, value)?;
        rest = rest.get(end + 1..).unwrap_or(&rest[end..]);
    }
    Some(rest)
}

/// Reads space-separated pairs. A value may contain spaces, so it runs up to the next `key=`.
fn between_spaces(pairs: &[u8], has_escapes: bool, builder: &mut FieldBuilder<'_>) -> Option<()> {
    let keys = memchr_iter(b'=', pairs).filter_map(|equals| {
        let is_key = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_.-[]".contains(byte);
        let start = equals - pairs[..equals].iter().rev().take_while(is_key).count();
        (start < equals && (start == 0 || pairs[start - 1].is_ascii_whitespace())).then_some(start..equals)
    });
    let mut keys = keys.peekable();
    while let Some(key) = keys.next() {
        let value = pairs[key.end + 1..keys.peek().map_or(pairs.len(), |next| next.start)].trim_ascii_end();
        let value = if has_escapes { unescaped(value, builder) } else { builder.span(value) };
        builder.text(builder.span(&pairs[key]), value)?;
    }
    Some(())
}

fn unescaped(mut value: &[u8], builder: &mut FieldBuilder<'_>) -> Span {
    if memchr(b'\\', value).is_none() {
        return builder.span(value);
    }
    builder.add_with(|out| {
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
