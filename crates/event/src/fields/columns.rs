//! Values between spaces or tabs, as in the W3C extended log.

use std::collections::HashSet;

use memchr::memchr;
use serde::{Deserialize, Serialize};

use super::found::Found;
use super::{MAX_FIELDS, ParserError};
use crate::Span;

/// The longest list of names that a `#Fields` line may have. It is saved with the stream's cursor.
const MAX_DIRECTIVE_BYTES: usize = 16 << 10;

/// What a parser remembers of one stream: the columns of its last `#Fields` line, up to 16 KiB of them.
///
/// Save it with the stream's cursor, so that reading can go on from there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParserState {
    columns: String,
}

impl ParserState {
    pub(super) fn columns(&self) -> impl Iterator<Item = &str> {
        self.columns.split_ascii_whitespace()
    }

    /// Takes the columns from `line`, and returns whether they are usable, or `None` if it is no `#Fields`
    /// line. After an unusable one, rows stay unparsed and do not take the names of the one before.
    pub(super) fn learn(&mut self, line: &str) -> Option<bool> {
        let (directive, names) = line.split_at_checked("#fields".len())?;
        if !directive.eq_ignore_ascii_case("#fields") {
            return None;
        }
        let names = names.strip_prefix([':', '\t'])?.trim_ascii();
        self.columns.clear();
        if names.len() <= MAX_DIRECTIVE_BYTES && names.split_ascii_whitespace().count() <= MAX_FIELDS {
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

/// A row must have a value for each name: with more or fewer, nothing says which is which.
pub(super) fn read(text: &[u8], names: &[Span], found: &mut Found<'_>) -> Option<()> {
    // Between tabs, a value may hold spaces or be empty.
    let tabs = memchr(b'\t', text).is_some();
    let mut rest = if tabs { text } else { text.trim_ascii() };
    let (&last, others) = names.split_last()?;
    for &name in others {
        rest = value(name, rest, if tabs { b'\t' } else { b' ' }, found)?.split_first()?.1;
        if !tabs {
            rest = rest.trim_ascii_start();
        }
    }
    value(last, rest, if tabs { b'\t' } else { b' ' }, found)?.trim_ascii().is_empty().then_some(())
}

/// Reads one value, and returns the rest of the row from its separator on.
#[inline]
fn value<'a>(name: Span, text: &'a [u8], separator: u8, found: &mut Found<'_>) -> Option<&'a [u8]> {
    if let Some((inside, rest)) = text.strip_prefix(b"\"").and_then(split_quoted)
        && rest.first().is_none_or(|&next| next == separator)
    {
        let value = match memchr(b'"', inside) {
            None => found.span(inside),
            Some(_) => found.add_with(|out| {
                // Every second part is the second quote of a pair.
                inside.split_inclusive(|&byte| byte == b'"').step_by(2).for_each(|part| out.extend(part));
            }),
        };
        return found.text(name, value).map(|()| rest);
    }
    let (value, rest) = text.split_at(memchr(separator, text).unwrap_or(text.len()));
    if value != b"-" {
        found.text(name, found.span(value))?;
    }
    Some(rest)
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
