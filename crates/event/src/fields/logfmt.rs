use super::builder::FieldBuilder;
use super::quoted::{self, Quoted};

pub(super) fn read(text: &[u8], builder: &mut FieldBuilder<'_>) -> Option<()> {
    let mut rest = text.trim_ascii_start();
    let (mut first, mut may_close) = (true, true);
    while first || !rest.is_empty() {
        let key;
        (key, rest) = split_before(rest, |byte| byte <= b' ' || byte == b'=' || byte == b'"');
        let value;
        (value, rest) = match rest {
            _ if key.is_empty() => return None,
            [b'=', b'"', after @ ..] => {
                quoted::split(after).map(|(value, rest)| (value.span(builder), rest))?
            }
            [b'=', after @ ..] => {
                let inside = after.strip_prefix(b"'").filter(|_| may_close);
                match inside.map(split_single_quoted) {
                    Some(Some((value, rest))) => (value.span(builder), rest),
                    unclosed => {
                        may_close &= unclosed.is_none();
                        let (value, rest) = split_before(after, |byte| byte.is_ascii_whitespace());
                        (builder.span(value), rest)
                    }
                }
            }
            // The line must begin with `key=`, or any sentence would parse as keys without values.
            _ if first => return None,
            _ => (builder.span(&rest[..0]), rest),
        };
        if rest.first().is_some_and(|byte| !byte.is_ascii_whitespace()) {
            return None;
        }
        builder.text(builder.span(key), value)?;
        (rest, first) = (rest.trim_ascii_start(), false);
    }
    Some(())
}

/// Few writers escape an apostrophe, so only an apostrophe at the end of a word closes the value.
fn split_single_quoted(text: &[u8]) -> Option<(Quoted<'_>, &[u8])> {
    let closes =
        |&at: &usize| text.get(at + 1).is_none_or(u8::is_ascii_whitespace) && !quoted::is_escaped(text, at);
    let (inside, rest) = text.split_at(memchr::memchr_iter(b'\'', text).find(closes)?);
    Some((Quoted { inside, has_escapes: inside.contains(&b'\\') }, &rest[1..]))
}

#[inline]
fn split_before(text: &[u8], ends: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|&byte| ends(byte)).unwrap_or(text.len()))
}
