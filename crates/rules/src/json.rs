//! Finding members in JSON text by a path with dots.

use std::ops::Range;

use fishweir_event::Json;

/// A member of an object, or an element of an array.
pub(crate) struct Member {
    /// What to cut so that the JSON lacks it and stays valid.
    pub(crate) whole: Range<usize>,
    /// Its value, with any quotes.
    pub(crate) value: Range<usize>,
}

/// Where the JSON begins, if `text` is an array or ends with an object. A header, such as syslog's, may come first.
pub(crate) fn start(text: &[u8]) -> Option<usize> {
    let start = match text.trim_ascii_end() {
        [b'[', .., b']'] => 0,
        [before @ .., b'}'] => memchr::memchr(b'{', before)?,
        _ => return None,
    };
    Json::read(&text[start..]).filter(|(_, rest)| rest.trim_ascii().is_empty()).map(|_| start)
}

/// What is left of `path` inside the member `name`: nothing if it is that member, and `None` if it is not in it.
#[inline]
pub(crate) fn below<'a>(path: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    match path.strip_prefix(name)? {
        [] => Some(&[]),
        [b'.', rest @ ..] if !rest.is_empty() => Some(rest),
        _ => None,
    }
}

/// Calls `found`, in order, with every member at `path` of the valid JSON that begins at `start`. A dot either
/// reaches into a value or is part of a name. The JSON reader limits the recursion.
pub(crate) fn find(text: &[u8], start: usize, path: &[u8], found: &mut dyn FnMut(Member)) {
    walk(text, start, path, false, found);
}

/// Like [`find`], but a name that meets an array reaches into each of its elements.
pub(crate) fn find_in_elements(text: &[u8], start: usize, path: &[u8], found: &mut dyn FnMut(Member)) {
    walk(text, start, path, true, found);
}

pub(crate) fn is_index(name: &[u8]) -> bool {
    !name.is_empty() && name.iter().all(u8::is_ascii_digit)
}

fn walk(text: &[u8], start: usize, path: &[u8], in_elements: bool, found: &mut dyn FnMut(Member)) {
    let range = |json: Json<'_>| {
        let start = json.as_bytes().as_ptr().addr() - text.as_ptr().addr();
        start..start + json.as_bytes().len()
    };
    if in_elements
        && text[start..].starts_with(b"[")
        && !path.split(|byte| *byte == b'.').take(1).any(is_index)
    {
        Json::read_array(&text[start..], |value| walk(text, range(value).start, path, true, found));
        return;
    }
    let (mut previous_end, mut has_kept) = (0, false);
    let mut visit = |name: &[u8], start: usize, value: Range<usize>| {
        let rest = below(path, name);
        if rest == Some(&[]) {
            let after = text[value.end..].trim_ascii_start();
            let next =
                after.strip_prefix(b",").map_or(value.end, |rest| text.len() - rest.trim_ascii_start().len());
            found(Member {
                whole: if has_kept { previous_end..value.end } else { start..next },
                value: value.clone(),
            });
        } else {
            rest.into_iter().for_each(|rest| walk(text, value.start, rest, in_elements, found));
            has_kept = true;
        }
        previous_end = value.end;
    };
    let (mut index, mut unescaped) = (0_usize, Vec::new());
    Json::read_object(&text[start..], |key, value| {
        visit(key.string(&mut unescaped).unwrap_or_default(), range(key).start, range(value));
    });
    Json::read_array(&text[start..], |value| {
        visit(itoa::Buffer::new().format(index).as_bytes(), range(value).start, range(value));
        index += 1;
    });
}

/// Calls `found` with each key and each value that is neither an object nor an array, and whether it is a key.
pub(crate) fn each_scalar(text: &[u8], mut at: usize, mut found: impl FnMut(Range<usize>, bool)) {
    while let Some(ahead) = text[at..].iter().position(|byte| !b"{}[],: \t\r\n".contains(byte))
        && let Some((_, rest)) = Json::read(&text[at + ahead..])
    {
        let end = text.len() - rest.len();
        found(at + ahead..end, rest.trim_ascii_start().starts_with(b":"));
        at = end;
    }
}

/// Appends JSON text as a string. Valid JSON has control characters only as white space.
pub(crate) fn quote(json: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for &byte in json {
        out.extend(b"\"\\".contains(&byte).then_some(b'\\'));
        out.push(byte.max(b' '));
    }
    out.push(b'"');
}
