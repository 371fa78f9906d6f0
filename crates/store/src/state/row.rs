//! Reading a row's columns, and checksumming them.

use crc_fast::crc32_iscsi;
use rusqlite::types::Type;
use rusqlite::{Error, Result};

/// SQLite checks the structure of its pages but not their contents. So each row that decides where reading
/// resumes, or what is truncated, carries this checksum.
pub(super) fn checksum(parts: &[&[u8]]) -> u32 {
    parts.iter().fold(0, |sum: u32, part| sum.rotate_left(7) ^ crc32_iscsi(part))
}

/// An error that is reported as a damaged database.
pub(super) fn invalid(what: String) -> Error {
    Error::FromSqlConversionFailure(0, Type::Blob, what.into())
}

pub(super) fn unsigned(row: &rusqlite::Row<'_>, column: usize) -> Result<u64> {
    row.get::<_, i64>(column).map(|value| value as u64)
}

pub(super) fn text<'a>(row: &'a rusqlite::Row<'_>, column: usize) -> Result<&'a str> {
    Ok(row.get_ref(column)?.as_str()?)
}
