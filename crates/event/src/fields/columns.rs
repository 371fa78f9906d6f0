//! Values between spaces or tabs, as in the W3C extended log.

use std::collections::HashSet;

use memchr::memchr;
use serde::{Deserialize, Serialize};

use super::builder::FieldBuilder;
use super::{MAX_FIELDS, ParserError};
use crate::Span;

/// The longest header, or list of names on a `#Fields` line. It is saved with the stream's cursor.
pub(super) const MAX_HEADER_BYTES: usize = 16 << 10;

/// What a parser remembers of one stream: the names in its header or its last `#Fields` line.
///
/// Save it with the stream's cursor, so that reading can go on from there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParserState {
    pub(super) columns: String,
    /// A CSV stream's delimiter, or zero. With a delimiter, `columns` has one name on each line.
    #[serde(default)]
    pub(super) delimiter: u8,
    /// How many of a CSV stream's rows have been tried as its header.
    #[serde(default)]
    pub(super) rows_seen: u8,
}

impl ParserState {
    pub(crate) fn of_columns(columns: String) -> Self {
        Self { columns, ..Self::default() }
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = &str> {
        let parts = |letter: char| letter == '\n' || self.delimiter == 0 && letter.is_ascii_whitespace();
        self.columns.split(parts).filter(|name| !name.is_empty())
    }

    /// Takes the column names from a `#Fields` line, and returns whether they are usable, or `None` for any
    /// other line. After unusable names, rows stay unparsed and never get an earlier header's names.
    pub(super) fn learn(&mut self, line: &str) -> Option<bool> {
        let (directive, names) = line.split_at_checked("#fields".len())?;
        if !directive.eq_ignore_ascii_case("#fields") {
            return None;
        }
        let names = names.strip_prefix([':', '\t'])?.trim_ascii();
        *self = Self::default();
        if names.len() <= MAX_HEADER_BYTES && names.split_ascii_whitespace().count() <= MAX_FIELDS {
            self.columns.push_str(names);
        }
        Some(!self.columns.is_empty())
    }
}

pub(super) fn checked(names: &[String]) -> Result<Vec<String>, ParserError> {
    if !(1..=MAX_FIELDS).contains(&names.len()) {
        return Err(ParserError::ColumnCount(names.len()));
    }
    let mut seen = HashSet::new();
    match names.iter().position(|name| name.is_empty() || !seen.insert(name)) {
        Some(at) => Err(ParserError::ColumnName(at + 1)),
        None => Ok(names.to_vec()),
    }
}

/// Parses a row. It must have exactly one value for each name, or the values could get the wrong names.
pub(super) fn read(text: &[u8], names: &[Span], builder: &mut FieldBuilder<'_>) -> Option<()> {
    let mut values = values(text);
    names.first()?;
    for &name in names {
        let value = match values.next()? {
            (b"-", false) => continue,
            // A quote inside the value is doubled, so every second part is dropped.
            (inside, true) if memchr(b'"', inside).is_some() => builder.add_with(|out| {
                inside.split_inclusive(|&byte| byte == b'"').step_by(2).for_each(|part| out.extend(part));
            }),
            (value, _) => builder.span(value),
        };
        builder.text(name, value)?;
    }
    values.all(|(value, _)| value.trim_ascii().is_empty()).then_some(())
}

/// Each value of a row, and whether it was in quotes.
#[inline]
pub(crate) fn values(text: &[u8]) -> impl Iterator<Item = (&[u8], bool)> {
    // Between tabs, a value may hold spaces or be empty.
    let has_tabs = memchr(b'\t', text).is_some();
    let (separator, mut next) = if has_tabs { (b'\t', Some(text)) } else { (b' ', Some(text.trim_ascii())) };
    std::iter::from_fn(move || {
        let text = next?;
        let quoted = text.strip_prefix(b"\"").and_then(split_quoted);
        let quoted = quoted.filter(|(_, rest)| rest.first().is_none_or(|&next| next == separator));
        let (value, rest) =
            quoted.unwrap_or_else(|| text.split_at(memchr(separator, text).unwrap_or(text.len())));
        next = rest.get(1..).map(|rest| if has_tabs { rest } else { rest.trim_ascii_start() });
        Some((value, quoted.is_some()))
    })
}

/// Splits what follows an opening quote at the first quote that is not doubled.
pub(crate) fn split_quoted(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut end = 0;
    loop {
        end += memchr(b'"', &text[end..])?;
        if text.get(end + 1) != Some(&b'"') {
            return Some((&text[..end], &text[end + 1..]));
        }
        end += 2;
    }
}
