//! The value of one column, as SQLite takes it and as the journal holds it.

use rusqlite::{Connection, Result};

use crate::varint::{Input, put_bytes, put_signed};

// The byte before a value.
const NULL: u8 = 0;
const INTEGER: u8 = 1;
const TEXT: u8 = 2;
const BLOB: u8 = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Value<'a> {
    Null,
    Integer(i64),
    Text(&'a str),
    Blob(&'a [u8]),
}

impl<'a> Value<'a> {
    pub(super) fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.push(NULL),
            Self::Integer(number) => {
                out.push(INTEGER);
                put_signed(out, number);
            }
            Self::Text(text) => {
                out.push(TEXT);
                put_bytes(out, text.as_bytes());
            }
            Self::Blob(bytes) => {
                out.push(BLOB);
                put_bytes(out, bytes);
            }
        }
    }

    pub(super) fn decode(input: &mut Input<'a>) -> Option<Self> {
        Some(match input.bytes(1)?[0] {
            NULL => Self::Null,
            INTEGER => Self::Integer(input.signed()?),
            TEXT => Self::Text(str::from_utf8(input.length_prefixed()?).ok()?),
            BLOB => Self::Blob(input.length_prefixed()?),
            _ => return None,
        })
    }
}

/// Runs `statement`, with null for each parameter beyond `values`.
pub(super) fn execute(connection: &Connection, statement: &str, values: &[Value<'_>]) -> Result<()> {
    let mut statement = connection.prepare_cached(statement)?;
    for number in 1..=statement.parameter_count() {
        match values.get(number - 1).unwrap_or(&Value::Null) {
            Value::Null => statement.raw_bind_parameter(number, None::<i64>),
            Value::Integer(value) => statement.raw_bind_parameter(number, value),
            Value::Text(value) => statement.raw_bind_parameter(number, value),
            Value::Blob(value) => statement.raw_bind_parameter(number, value),
        }?;
    }
    statement.raw_execute().map(drop)
}
