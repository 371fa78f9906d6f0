//! What a column of `events` holds, and how a row is packed on its way to SQLite.

use std::io::Write;

use chrono::{DateTime, Datelike, Timelike, Utc};
use fishweir_conditions::{Condition, ConditionError, Name, Scalar};
use fishweir_event::{Event, Timestamp, Value};
use rusqlite::types::ValueRef;

/// The columns of `select *`.
pub(crate) const ALL: [&str; 7] = ["time", "host", "source", "sourcetype", "index", "message", "fields"];
/// A real keeps this many digits. A longer number stays text.
const REAL_DIGITS: usize = 15;

#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) content: Content,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    /// A field. Text that is a number is loaded as one, and `-` as null.
    Field(Name),
    /// A time, the message, a label, or a field in `text()`.
    Verbatim(Name),
    EventId,
    /// Every field, as a JSON object.
    Fields,
    /// 1 if it `holds`, 0 if it `fails`, and otherwise null.
    Condition {
        holds: Condition,
        fails: Condition,
        text: String,
    },
}

impl Content {
    /// The columns that queries have and conditions do not.
    pub(crate) fn own(name: &str) -> Option<Self> {
        match name {
            "event_id" => Some(Self::EventId),
            "fields" => Some(Self::Fields),
            _ => None,
        }
    }
}

impl Column {
    pub(crate) fn named(name: &str) -> Result<Self, ConditionError> {
        let verbatim = name.strip_prefix("text(").and_then(|rest| rest.strip_suffix(')'));
        let content = match Content::own(name) {
            Some(content) => content,
            None => match crate::rewrite::quoted_name(verbatim.unwrap_or(name)).parse::<Name>()? {
                name if name.field().is_some() && verbatim.is_none() => Content::Field(name),
                name => Content::Verbatim(name),
            },
        };
        Ok(Self { name: name.to_owned(), content })
    }

    /// The values of an event that it reads by name.
    pub(crate) fn names(&self) -> Vec<&Name> {
        match &self.content {
            Content::Field(name) | Content::Verbatim(name) => vec![name],
            Content::Condition { holds, .. } => holds.names(),
            Content::EventId | Content::Fields => Vec::new(),
        }
    }

    /// Appends its value in `event` to a packed row.
    pub(crate) fn pack(&self, event: &Event<'_>, row: &mut Vec<u8>) {
        let value = match &self.content {
            Content::Field(name) => as_number(name.value(event)),
            Content::Verbatim(name) => name.value(event),
            Content::EventId => return pack_text(row, |row| drop(write!(row, "{}", event.id()))),
            Content::Fields => return pack_text(row, |row| write_fields(event, row)),
            Content::Condition { holds, .. } if holds.matches(event) => Scalar::Bool(true),
            Content::Condition { fails, .. } if fails.matches(event) => Scalar::Bool(false),
            Content::Condition { .. } => Scalar::Null,
        };
        match value {
            Scalar::Null => row.push(NULL),
            Scalar::Bool(value) => pack_integer(value.into(), row),
            Scalar::Integer(value) => pack_integer(value, row),
            Scalar::Real(value) => {
                row.push(REAL);
                row.extend(value.to_ne_bytes());
            }
            Scalar::Time(time) => pack_text(row, |row| write_time(time, row)),
            text => pack_text(row, |row| text.write(row)),
        }
    }
}

const NULL: u8 = 0;
const INTEGER: u8 = 1;
const REAL: u8 = 2;
const TEXT: u8 = 3;

pub(crate) fn pack_integer(value: i64, row: &mut Vec<u8>) {
    row.push(INTEGER);
    row.extend(value.to_ne_bytes());
}

fn pack_text(row: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    row.push(TEXT);
    row.extend([0; 8]);
    let start = row.len();
    write(row);
    let len = (row.len() - start) as u64;
    row[start - 8..start].copy_from_slice(&len.to_ne_bytes());
}

/// Takes the first value off packed `rows`.
pub(crate) fn unpack<'a>(rows: &mut &'a [u8]) -> Option<ValueRef<'a>> {
    let tag = *rows.split_off_first()?;
    if tag == NULL {
        return Some(ValueRef::Null);
    }
    let word = rows.split_off(..8)?.try_into().ok()?;
    Some(match tag {
        INTEGER => ValueRef::Integer(i64::from_ne_bytes(word)),
        REAL => ValueRef::Real(f64::from_ne_bytes(word)),
        _ => ValueRef::Text(rows.split_off(..u64::from_ne_bytes(word) as usize)?),
    })
}

/// Leaves codes such as `007`, `+4420` and `1e5` as text, since a number would lose what they say.
fn as_number(value: Scalar<'_>) -> Scalar<'_> {
    let Scalar::Text(text) = &value else { return value };
    // Logs write this for no value. As text, SQLite would sort it above every number, and calculate with it as zero.
    if **text == *b"-" {
        return Scalar::Null;
    }
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let is_plain = matches!(digits, [b'0'] | [b'0', b'.', _, ..] | [b'1'..=b'9', ..])
        && digits.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.')
        && !digits.ends_with(b".");
    match if is_plain { value.to_number() } else { Scalar::Null } {
        number @ Scalar::Integer(_) => number,
        number @ Scalar::Real(_) if digits.contains(&b'.') && digits.len() <= REAL_DIGITS + 2 => number,
        _ => value,
    }
}

/// Writes the form that SQLite's date functions read. It has no trailing zeros, and a `+` comes before a point and a
/// digit, so it sorts as text.
pub(crate) fn write_time(time: Timestamp, out: &mut Vec<u8>) {
    let time = DateTime::<Utc>::from(time);
    let (date, clock) = (time.date_naive(), time.time());
    let mut write = |number: u32, digits: u32, after: u8| {
        out.extend((0..digits).rev().map(|place| b'0' + (number / 10u32.pow(place) % 10) as u8));
        out.push(after);
    };
    write(date.year().unsigned_abs(), 4, b'-');
    write(date.month(), 2, b'-');
    write(date.day(), 2, b' ');
    write(clock.hour(), 2, b':');
    write(clock.minute(), 2, b':');
    write(clock.second(), 2, b'.');
    write(clock.nanosecond(), 9, b'0');
    while out.pop_if(|last| *last == b'0').is_some() {}
    out.pop_if(|last| *last == b'.');
    out.extend_from_slice(b"+00:00");
}

fn write_fields(event: &Event<'_>, out: &mut Vec<u8>) {
    out.push(b'{');
    for (name, value) in crate::hints::fields_of(*event) {
        // Writing to a `Vec` cannot fail.
        let _ = serde_json::to_writer(&mut *out, &String::from_utf8_lossy(name));
        out.push(b':');
        match value {
            Value::Json(json) => out.extend_from_slice(json),
            Value::Text(_) => drop(serde_json::to_writer(&mut *out, &value.text())),
        }
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}
