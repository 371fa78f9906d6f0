use std::borrow::Cow;
use std::io::Write;

use chrono::{DateTime, Datelike, Timelike, Utc};
use fishweir_event::{Json, Timestamp, Value};

use crate::{buffers, time};

/// The value of a [`Name`](crate::Name) in one event.
#[derive(Clone, Debug, PartialEq)]
pub enum Scalar<'a> {
    /// A missing field, or JSON's `null`.
    Null,
    /// JSON's `true` or `false`.
    Bool(bool),
    /// A whole number.
    Integer(i64),
    /// Any other number. It is finite.
    Real(f64),
    /// Text, usually UTF-8. A JSON number that is too large for the types above is text, so it keeps its digits.
    Text(Cow<'a, [u8]>),
    /// A JSON object or array, as it was written.
    Json(&'a [u8]),
    /// A moment.
    Time(Timestamp),
}

impl<'a> From<Value<'a>> for Scalar<'a> {
    #[inline]
    fn from(value: Value<'a>) -> Self {
        match value {
            Value::Text(text) => Self::text(text),
            Value::Json(json) => Self::from_json(json),
        }
    }
}

impl<'a> Scalar<'a> {
    /// Appends the value as text. Null is no text, and a time is RFC 3339 in UTC.
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => {}
            Self::Bool(value) => out.extend_from_slice(if *value { b"true" } else { b"false" }),
            Self::Integer(value) => out.extend_from_slice(itoa::Buffer::new().format(*value).as_bytes()),
            // Writing to a `Vec` cannot fail.
            Self::Real(value) => drop(write!(out, "{value:?}")),
            Self::Text(text) => out.extend_from_slice(text),
            Self::Json(json) => out.extend_from_slice(json),
            Self::Time(time) => write_time((*time).into(), out),
        }
    }

    /// The value as an [`Integer`](Self::Integer) or a [`Real`](Self::Real), if it is a number, a boolean, or
    /// text that is a number. Otherwise it is null.
    #[inline]
    pub fn to_number(&self) -> Scalar<'static> {
        match self {
            Self::Integer(value) => Scalar::Integer(*value),
            Self::Real(value) => Scalar::Real(*value),
            Self::Bool(value) => Scalar::Integer(i64::from(*value)),
            Self::Text(text) => parse_number(text.trim_ascii()),
            Self::Null | Self::Json(_) | Self::Time(_) => Scalar::Null,
        }
    }

    /// The value as a time, if it is one, or text such as `2027-01-02 10:00`, or a number of seconds since 1970.
    /// Text without an offset is in the system's time zone.
    pub fn to_time(&self) -> Option<Timestamp> {
        match self {
            Self::Time(time) => Some(*time),
            Self::Bool(_) => None,
            _ => self.nanos().map(time::nearest).or_else(|| time::parse(self.bytes()?)),
        }
    }

    #[inline]
    pub(crate) fn text(text: &'a [u8]) -> Self {
        Self::Text(Cow::Borrowed(text))
    }

    pub(crate) fn real(value: f64) -> Self {
        if value.is_finite() { Self::Real(value) } else { Self::Null }
    }

    #[inline]
    pub(crate) fn from_json(json: &'a [u8]) -> Self {
        match json {
            [] | [b'n', ..] => Self::Null,
            [b't', ..] => Self::Bool(true),
            [b'f', ..] => Self::Bool(false),
            [b'{' | b'[', ..] => Self::Json(json),
            [b'"', inside @ .., b'"'] if !inside.contains(&b'\\') => Self::text(inside),
            [b'"', ..] => unescape(json),
            _ => match parse_number(json) {
                Scalar::Real(_) if !json.iter().any(|byte| b".eE".contains(byte)) => Self::text(json),
                Scalar::Null => Self::text(json),
                number => number,
            },
        }
    }

    /// The bytes of text or JSON.
    #[inline]
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) => Some(text),
            Self::Json(json) => Some(json),
            _ => None,
        }
    }

    /// Calls `read` with the value as text, unless it is null.
    #[inline]
    pub(crate) fn with_text<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        if let Some(text) = self.bytes() {
            return Some(read(text));
        }
        if matches!(self, Self::Null) {
            return None;
        }
        let mut text = buffers::take();
        self.write(&mut text);
        let result = read(&text);
        buffers::give_back(text.into());
        Some(result)
    }

    /// The value as a condition. `None` is SQL's unknown.
    pub(crate) fn truth(&self) -> Option<bool> {
        match self.to_number() {
            Scalar::Integer(value) => Some(value != 0),
            Scalar::Real(value) => Some(value != 0.0),
            _ => parse_bool(self.bytes()?),
        }
    }

    pub(crate) fn to_real(&self) -> Option<f64> {
        match self.to_number() {
            Scalar::Integer(value) => Some(value as f64),
            Scalar::Real(value) => Some(value),
            _ => None,
        }
    }

    /// A number of seconds, in nanoseconds.
    pub(crate) fn nanos(&self) -> Option<i128> {
        let (seconds, fraction) = match self.to_number() {
            Scalar::Integer(seconds) => (seconds, 0.0),
            Scalar::Real(seconds) => (seconds as i64, seconds.fract()),
            _ => return None,
        };
        Some(i128::from(seconds) * 1_000_000_000 + (fraction * 1e9).round() as i128)
    }

    /// A copy that borrows this one's text.
    #[inline]
    pub(crate) fn borrowed(&self) -> Scalar<'_> {
        match self {
            Self::Text(text) => Scalar::text(text),
            other => other.clone(),
        }
    }

    pub(crate) fn into_owned(self) -> Scalar<'static> {
        match self {
            Self::Null => Scalar::Null,
            Self::Bool(value) => Scalar::Bool(value),
            Self::Integer(value) => Scalar::Integer(value),
            Self::Real(value) => Scalar::Real(value),
            Self::Text(text) => Scalar::Text(text.to_vec().into()),
            Self::Json(json) => Scalar::Text(json.to_vec().into()),
            Self::Time(time) => Scalar::Time(time),
        }
    }

    /// Drops the value, and keeps its buffer for the next.
    #[inline]
    pub(crate) fn recycle(self) {
        if let Self::Text(text) = self {
            buffers::give_back(text);
        }
    }
}

pub(crate) fn parse_bool(text: &[u8]) -> Option<bool> {
    let is_true = text.eq_ignore_ascii_case(b"true");
    (is_true || text.eq_ignore_ascii_case(b"false")).then_some(is_true)
}

#[inline]
pub(crate) fn parse_number(text: &[u8]) -> Scalar<'static> {
    // Eighteen digits cannot overflow.
    if (1..=18).contains(&text.len()) && text.iter().all(u8::is_ascii_digit) {
        return Scalar::Integer(text.iter().fold(0, |value, digit| value * 10 + i64::from(digit - b'0')));
    }
    parse_other_number(text).unwrap_or(Scalar::Null)
}

fn parse_other_number(text: &[u8]) -> Option<Scalar<'static>> {
    text.first().filter(|first| matches!(first, b'0'..=b'9' | b'+' | b'-' | b'.'))?;
    let text = str::from_utf8(text).ok()?;
    text.parse().map(Scalar::Integer).or_else(|_| text.parse().map(Scalar::real)).ok()
}

fn unescape(json: &[u8]) -> Scalar<'static> {
    let mut text = buffers::take();
    match Json::read(json).and_then(|(value, _)| value.string(&mut text).map(drop)) {
        Some(()) => Scalar::Text(text.into()),
        None => Scalar::Null,
    }
}

/// Writes what `Timestamp` displays, without the string that displaying it allocates.
fn write_time(time: DateTime<Utc>, out: &mut Vec<u8>) {
    let (year, month, day) = (time.year(), time.month(), time.day());
    let (hour, minute, second) = (time.hour(), time.minute(), time.second());
    let _ =
        write!(out, "{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{:09}", time.nanosecond());
    for _ in 0..3 {
        if out.ends_with(b"000") {
            out.truncate(out.len() - 3);
        }
    }
    out.pop_if(|last| *last == b'.');
    out.push(b'Z');
}
