//! CSV: values separated by commas, semicolons, tabs or `|`, named by a header row or by the configuration.

use std::collections::HashSet;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder, Terminator};

use super::builder::FieldBuilder;
use super::columns::{MAX_HEADER_BYTES, ParserState, split_quoted};
use super::{Line, MAX_FIELDS};
use crate::Span;

pub(super) const DELIMITERS: &[u8] = b",;\t|";
/// A stream's header is among this many of its first rows.
const HEADER_ROWS: u8 = 16;

#[derive(Debug)]
pub(super) struct Csv {
    /// A reader for each delimiter that rows may have.
    readers: Vec<(u8, Reader)>,
    /// The latest value, with its quotes resolved.
    value: Vec<u8>,
}

// Not derived, because cloning a `csv_core::Reader` loses some of its tables.
impl Clone for Csv {
    fn clone(&self) -> Self {
        Self::new(&self.readers.iter().map(|(delimiter, _)| *delimiter).collect::<Vec<_>>())
    }
}

impl Csv {
    pub(super) fn new(delimiters: &[u8]) -> Self {
        // The text is a single row already, so make the terminator a byte that UTF-8 never has.
        let reader =
            |delimiter| ReaderBuilder::new().delimiter(delimiter).terminator(Terminator::Any(0xff)).build();
        Self { readers: delimiters.iter().map(|&it| (it, reader(it))).collect(), value: Vec::new() }
    }

    /// Decides whether `text` is a row, a header or neither. A header's names are stored in `state`.
    pub(super) fn learn(&mut self, state: &mut ParserState, text: &str) -> Line {
        if text.bytes().all(|byte| byte == b' ' || DELIMITERS.contains(&byte)) {
            return Line::Ignored;
        }
        let has_header = !state.columns.is_empty();
        if state.rows_seen >= HEADER_ROWS {
            // A file that was concatenated from several repeats its header.
            let first = state.columns.split('\n').next().unwrap_or_default();
            let is_repeat = has_header
                && text.trim_start_matches('"').starts_with(first)
                && names(&self.cells(state.delimiter, text)) == state.columns;
            return if is_repeat { Line::Ignored } else { Line::Row };
        }
        state.rows_seen += 1;
        let known = if has_header { state.columns.split('\n').count() } else { 0 };
        let fits =
            |cells: Vec<String>| cells.get(known..).is_some_and(|more| more.iter().all(String::is_empty));
        if has_header && fits(self.cells(state.delimiter, text)) {
            state.rows_seen = HEADER_ROWS;
            return self.learn(state, text);
        }
        // No row has fitted the header yet, so that may have been a title, and this line the real header.
        let delimiters: Vec<_> = self.readers.iter().rev().map(|(delimiter, _)| *delimiter).collect();
        let splits = delimiters.into_iter().map(|delimiter| (delimiter, self.cells(delimiter, text)));
        let Some((delimiter, cells)) = splits.max_by_key(|(_, cells)| cells.len()) else { return Line::Row };
        let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
        let is_header = filled > 1
            && filled * 2 > cells.len()
            && (known + 1..=MAX_FIELDS).contains(&cells.len())
            && text.len() <= MAX_HEADER_BYTES
            && !cells.iter().any(|cell| is_number_or_date(cell));
        if is_header {
            (state.columns, state.delimiter) = (names(&cells), delimiter);
            return Line::Header { is_usable: true };
        }
        if !has_header && filled <= 1 { Line::Ignored } else { Line::Row }
    }

    /// Parses a row, which must have a value for each name. If `delimiter` is zero, each candidate is tried.
    pub(super) fn read(
        &mut self,
        text: &[u8],
        delimiter: u8,
        names: &[Span],
        builder: &mut FieldBuilder<'_>,
    ) -> Option<()> {
        let Self { readers, value } = self;
        let mut readers =
            readers.iter_mut().filter(|(own, _)| !names.is_empty() && [0, *own].contains(&delimiter));
        readers.find_map(|reader| {
            let mut names = names.iter();
            builder.restart();
            each_value(reader, value, text, |written, value| {
                let Some(&name) = names.next() else { return value.is_empty().then_some(()) };
                let in_place = written.strip_prefix(b"\"").unwrap_or(written).get(..value.len());
                let span = match in_place.filter(|in_place| *in_place == value) {
                    Some(in_place) => builder.span(in_place),
                    None => builder.add(value),
                };
                builder.text(name, span)
            })?;
            names.next().is_none().then_some(())
        })
    }

    fn cells(&mut self, delimiter: u8, text: &str) -> Vec<String> {
        let mut cells = Vec::new();
        if let Some(reader) = self.readers.iter_mut().find(|(own, _)| *own == delimiter) {
            each_value(reader, &mut self.value, text.as_bytes(), |_, value| {
                cells.push(String::from_utf8_lossy(value).trim().replace('\n', " "));
                (cells.len() <= MAX_FIELDS).then_some(())
            });
        }
        cells
    }
}

/// Calls `each` with the raw and the unquoted form of every value of a row, until `each` returns `None`.
fn each_value(
    (delimiter, reader): &mut (u8, Reader),
    value: &mut Vec<u8>,
    mut text: &[u8],
    mut each: impl FnMut(&[u8], &[u8]) -> Option<()>,
) -> Option<()> {
    if value.len() <= text.len() {
        value.resize(text.len() + 1, 0);
    }
    // If every delimiter has a space after it, as in `a, b, c`, the spaces are not part of the values.
    let is_padded =
        memchr::memchr_iter(*delimiter, text).all(|at| text.get(at + 1).is_none_or(|&next| next == b' '));
    reader.reset();
    loop {
        let (result, used, len) = reader.read_field(text, value);
        let has_more = result == ReadFieldResult::Field { record_end: false };
        let written = &text[..used - usize::from(has_more)];
        // Keep `"a"b` as it is written. Removing its quotes could form a secret that redaction never saw.
        let goes_on = written.starts_with(b"\"")
            && split_quoted(&written[1..]).is_some_and(|(_, rest)| !rest.trim_ascii().is_empty());
        each(written, if goes_on { written } else { &value[..len] })?;
        if !has_more {
            return Some(());
        }
        text = &text[used..];
        text = text.strip_prefix(b" ").filter(|_| is_padded).unwrap_or(text);
    }
}

fn is_number_or_date(cell: &str) -> bool {
    cell.bytes().any(|byte| byte.is_ascii_digit())
        && cell.chars().all(|letter| !letter.is_alphabetic() || matches!(letter, 'T' | 'Z'))
}

/// The header's names, one on each line. An empty or repeated name gets the column's number.
fn names(cells: &[String]) -> String {
    let mut seen = HashSet::new();
    // A delimiter at the end of each row makes no column.
    let len = cells.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    let names = (1..).zip(&cells[..len]).map(|(number, name)| match name.as_str() {
        "" => format!("column_{number}"),
        name if seen.insert(name) => name.to_owned(),
        name => format!("{name}_{number}"),
    });
    names.collect::<Vec<_>>().join("\n")
}

/// Whether `line` ends inside a quoted value, given whether it begins inside one. `None` if the closing quote
/// is not followed by a delimiter, which shows that the opening quote was an ordinary character.
pub(crate) fn ends_in_quotes(mut line: &[u8], mut is_in_quotes: bool) -> Option<bool> {
    loop {
        if is_in_quotes {
            let Some((_, rest)) = split_quoted(line) else { return Some(true) };
            line = Some(rest).filter(|rest| rest.first().is_none_or(|next| DELIMITERS.contains(next)))?;
        }
        let opens = |&at: &usize| {
            line[..at].iter().rfind(|&&byte| byte != b' ').is_none_or(|last| DELIMITERS.contains(last))
        };
        let Some(quote) = memchr::memchr_iter(b'"', line).find(opens) else { return Some(false) };
        (line, is_in_quotes) = (&line[quote + 1..], true);
    }
}
