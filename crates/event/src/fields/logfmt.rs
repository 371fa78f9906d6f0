use super::found::Found;
use super::quoted;

pub(super) fn read(text: &[u8], found: &mut Found<'_>) -> Option<()> {
    let mut rest = text.trim_ascii_start();
    let mut first = true;
    while first || !rest.is_empty() {
        let key;
        (key, rest) = split_before(rest, |byte| byte <= b' ' || byte == b'=' || byte == b'"');
        let value;
        (value, rest) = match rest {
            _ if key.is_empty() => return None,
            [b'=', b'"', after @ ..] => {
                quoted::split(after).map(|(value, rest)| (value.span(found), rest))?
            }
            [b'=', after @ ..] => {
                let (value, rest) = split_before(after, |byte| byte.is_ascii_whitespace());
                (found.span(value), rest)
            }
            // Any sentence would otherwise pass for keys without values.
            _ if first => return None,
            _ => (found.span(&rest[..0]), rest),
        };
        if rest.first().is_some_and(|byte| !byte.is_ascii_whitespace()) {
            return None;
        }
        found.text(found.span(key), value)?;
        (rest, first) = (rest.trim_ascii_start(), false);
    }
    Some(())
}

#[inline]
fn split_before(text: &[u8], ends: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|&byte| ends(byte)).unwrap_or(text.len()))
}
