//! Reads events, labels and fields from the JSON objects of a request's body.

use fishweir_event::{Json, Value};

use super::Collector;
use super::labels::RawLabels;

/// The most fields, attributes or dimensions of one event.
pub(super) const MAX_MEMBERS: usize = 16_384;

pub(super) type Members<'a> = Vec<(Json<'a>, Json<'a>)>;

/// Walks the objects of a body, whether they are back to back or in an array.
#[derive(Default)]
pub(super) struct Objects {
    /// Where the unread part of the body begins.
    at: usize,
    in_array: bool,
    /// How many have been read.
    pub(super) count: usize,
}

impl Objects {
    /// The rest of the body from the next object on, or `None` at the end. It is empty if an array is malformed.
    #[inline]
    pub(super) fn next<'a>(&mut self, body: &'a [u8]) -> Option<&'a [u8]> {
        let mut rest = &body[self.at..];
        if self.at == 0 {
            rest = rest.strip_prefix("\u{feff}".as_bytes()).unwrap_or(rest);
        }
        loop {
            match (self.in_array, rest.trim_ascii_start()) {
                (false, []) => return None,
                (false, [b'[', after @ ..]) => match after.trim_ascii_start() {
                    [b']', after @ ..] => rest = after,
                    first => {
                        self.in_array = true;
                        return Some(first);
                    }
                },
                (true, [b']', after @ ..]) => (self.in_array, rest) = (false, after),
                (true, [b',', item @ ..]) | (false, item) => return Some(item),
                (true, _) => return Some(b""),
            }
        }
    }

    /// Moves past an item, which `rest` follows.
    #[inline]
    pub(super) fn advance(&mut self, body: &[u8], rest: &[u8]) {
        self.at = body.len() - rest.len();
        self.count += 1;
    }
}

/// Adds the members of `object`, if there is one. Fails if it is not an object, or `members` grows too long.
#[inline]
pub(super) fn read_members<'a>(object: Option<Json<'a>>, members: &mut Members<'a>) -> Option<()> {
    if let Some(object) = object {
        Json::read_object(object.as_bytes(), |name, value| {
            members.extend((members.len() <= MAX_MEMBERS).then_some((name, value)))
        })?;
    }
    (members.len() <= MAX_MEMBERS).then_some(())
}

/// The text of each label, which is empty for a missing one. Fails if a label is not a string.
#[inline]
pub(super) fn read_labels<'a>(
    values: [Option<Json<'a>>; 4],
    scratch: &'a mut [Vec<u8>; 4],
) -> Option<RawLabels<'a>> {
    let mut names = RawLabels::default();
    for ((name, value), scratch) in names.iter_mut().zip(values).zip(scratch) {
        if let Some(value) = value {
            *name = value.string(scratch)?;
        }
    }
    Some(names)
}

#[inline]
pub(super) fn non_null(value: Json<'_>) -> Option<Json<'_>> {
    (value.as_bytes() != b"null").then_some(value)
}

/// The text of an event: the contents of a string, or any other value's JSON on one line.
#[inline]
pub(super) fn event_text<'a>(value: Json<'a>, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    match value.as_bytes() {
        [b'"', ..] => value.string(scratch).unwrap_or_default(),
        json if memchr::memchr2(b'\n', b'\r', json).is_none() => json,
        json => {
            // JSON has line breaks, and the indentation after them, only between tokens.
            scratch.clear();
            let lines = json.split(|byte| b"\r\n".contains(byte));
            lines.for_each(|line| scratch.extend_from_slice(line.trim_ascii()));
            scratch
        }
    }
}

/// Gives the last event a member of a JSON object as a field.
pub(super) fn add_field(name: Json<'_>, value: Json<'_>, scratch: &mut [Vec<u8>; 2], out: &mut Collector) {
    let [for_name, for_value] = scratch;
    let value = value.string(for_value).map_or(Value::Json(value.as_bytes()), Value::Text);
    out.field(name.string(for_name).unwrap_or_default(), value);
}
