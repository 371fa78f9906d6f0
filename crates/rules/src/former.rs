//! The values that fields had before a step changed them, which `remove` and `redact` need to find them in the text.
//!
//! Each is kept as a field with a marked name, so its place follows every change to the text. No rule can name such a
//! field, and none outlives [`RuleSet::apply`](crate::RuleSet::apply).

use fishweir_event::{EventMut, FieldEntry, Span};

/// A rule's names are UTF-8, which this is not.
const MARK: &[u8] = b"\xff\0former\0";

/// What became of a former value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    /// Another value took its place.
    Replaced,
    /// The field holds the same value, written otherwise.
    Converted,
}

/// The name of the field that an entry is for, and the value's fate if it is a former one.
#[inline]
pub(crate) fn split(name: &[u8]) -> (&[u8], Option<Fate>) {
    match name.strip_prefix(MARK).and_then(<[u8]>::split_first) {
        Some((&fate, name)) if fate == Fate::Converted as u8 => (name, Some(Fate::Converted)),
        Some((_, name)) => (name, Some(Fate::Replaced)),
        None => (name, None),
    }
}

/// Appends the name for a former value of the field `name`.
pub(crate) fn name(event: &mut EventMut<'_>, name: &[u8], fate: Fate) -> Span {
    let start = event.append(MARK).start;
    event.append(&[fate as u8]);
    Span { start, end: event.append(name).end }
}

/// Makes each value of the field `field` a former one.
pub(crate) fn replace(event: &mut EventMut<'_>, field: &str) {
    for index in 0..event.fields().len() {
        if event.slice(event.fields()[index].name) == field.as_bytes() {
            event.fields_mut()[index].name = name(event, field.as_bytes(), Fate::Replaced);
        }
    }
}

/// Keeps `value` as what `field` is converted from.
pub(crate) fn convert(event: &mut EventMut<'_>, field: &str, value: Span) {
    let name = name(event, field.as_bytes(), Fate::Converted);
    event.push_field(FieldEntry { name, value, is_json: false });
}

pub(crate) fn forget_all(event: &mut EventMut<'_>) {
    event.retain_fields(|name, _| split(name).1.is_none());
}
