//! The value of the label or field by which an input is limited.

use std::hash::{DefaultHasher, Hash, Hasher};

use fishweir_conditions::{Name, Scalar};

/// A notice shows this many characters of a value.
const SHOWN_CHARS: usize = 200;

pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The key under which `value` is limited. The events that lack the field all get the same.
pub(super) fn key_of(value: &Scalar<'_>) -> u64 {
    match value {
        Scalar::Text(text) => hash(&**text),
        Scalar::Json(json) => hash(json),
        Scalar::Bool(value) => hash(value),
        Scalar::Integer(number) => hash(number),
        Scalar::Real(number) => hash(("real", number.to_bits())),
        Scalar::Null | Scalar::Time(_) => hash(()),
    }
}

/// Names a key for the operator. A sender's text is quoted, so that it cannot pass for part of the message.
pub(super) fn describe(name: &Name, value: &Scalar<'_>) -> String {
    let text = match value {
        Scalar::Text(text) => String::from_utf8_lossy(text),
        Scalar::Json(json) => String::from_utf8_lossy(json),
        Scalar::Bool(value) => return format!("{name} {value}"),
        Scalar::Integer(number) => return format!("{name} {number}"),
        Scalar::Real(number) => return format!("{name} {number}"),
        Scalar::Null | Scalar::Time(_) => return format!("the group of events with no {name}"),
    };
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!("{name} {:?}...", &text[..end]),
        None => format!("{name} {text:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shown_as_one_short_line_of_text() {
        let shown = |text: &[u8]| describe(&"user".parse().unwrap(), &Scalar::Text(text.into()));
        assert_eq!(shown(b"a\n\x1b[2J\"\xff"), "user \"a\\n\\u{1b}[2J\\\"\u{fffd}\"");
        assert_eq!(shown("é".repeat(999).as_bytes()), format!("user \"{}\"...", "é".repeat(SHOWN_CHARS)));
    }
}
