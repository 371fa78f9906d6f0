use std::borrow::Cow;

use rusqlite::types::ValueRef;

/// One cell of an answer. A time is text in UTC, such as `2027-01-02 10:00:00.25+00:00`.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    /// No value.
    Null,
    /// A whole number. True is 1, and false is 0.
    Integer(i64),
    /// Any other number.
    Real(f64),
    /// Text. Bytes that are not UTF-8 are replaced.
    Text(Cow<'a, str>),
}

impl<'a> Value<'a> {
    pub(crate) fn of(value: ValueRef<'a>) -> Self {
        match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Real(number) => Self::Real(number),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Self::Text(String::from_utf8_lossy(bytes)),
        }
    }

    /// The value as a number, if it is one.
    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Integer(number) => Some(number as f64),
            Self::Real(number) => Some(number),
            Self::Null | Self::Text(_) => None,
        }
    }
}

/// Null is no text.
impl std::fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Integer(number) => number.fmt(f),
            Self::Real(number) => write!(f, "{number:?}"),
            Self::Text(text) => text.fmt(f),
        }
    }
}
