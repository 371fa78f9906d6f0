//! A lookup file, as a spreadsheet or an editor saves it.

use std::fs::File;
use std::io::{Cursor, Read};
use std::ops::Range;
use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use xxhash_rust::xxh3::xxh3_64;

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_ROW_BYTES: usize = 64 << 10;
const MAX_COLUMNS: usize = 256;
/// The header is among this many of the first rows. Titles may come before it.
const HEADER_ROWS: usize = 16;
const DELIMITERS: &[u8] = b",;\t|";
/// Follows each cell in memory. UTF-8 never has it.
pub(crate) const CELL_END: u8 = 0xff;

/// The rows of a CSV file, by the value in one of its columns.
pub(crate) struct Table {
    /// The names of the other columns.
    pub(crate) columns: Vec<String>,
    /// Each row's key, and then its other cells.
    cells: Vec<u8>,
    /// Sorted by hash.
    rows: Vec<Row>,
}

struct Row {
    /// Of the key in lower case.
    hash: u32,
    line: u32,
    cells: Range<u32>,
}

impl Table {
    /// An error has no cell but the header's, since the others may be secrets.
    pub(crate) fn read(path: &Path, key: &str) -> Result<Self, String> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| format!("{error}; `file` must be a CSV file"))? as u64 > MAX_FILE_BYTES {
            return Err(
                "it is over the limit of 64 MiB; leave out the columns that are not needed".to_owned()
            );
        }
        // Excel saves plain CSV in the system's code page. `decode` lets a byte-order mark overrule this.
        let encoding: &Encoding = if str::from_utf8(&bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
        let text = encoding.decode(&bytes).0;
        if text.contains('\0') {
            return Err("it is not text; save it as CSV in UTF-8".to_owned());
        }
        Self::parse(&text, key)
    }

    fn parse(text: &str, key: &str) -> Result<Self, String> {
        let records = |delimiter| {
            let mut builder = ReaderBuilder::new();
            builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
            let records = builder
                .from_reader(Cursor::new(with_quotes_first(text, delimiter)))
                .into_records()
                .map_while(Result::ok);
            records.filter(|record| record.iter().any(|cell| !cell.is_empty()))
        };
        let key_column = |header: &StringRecord| {
            let at = header.iter().position(|name| name.to_lowercase() == key.to_lowercase())?;
            header.iter().filter(|name| !name.is_empty()).nth(1).map(|_| at)
        };
        let header_with = |&delimiter: &u8| {
            let mut rows = records(delimiter).take(HEADER_ROWS).enumerate();
            rows.find_map(|(row, header)| Some((row, delimiter, key_column(&header)?, header)))
        };
        let Some((row, delimiter, key_at, header)) =
            DELIMITERS.iter().filter_map(header_with).min_by_key(|it| it.0)
        else {
            return Err(format!(
                "it has no header row with the column `{key}` and at least one more; add one, or name the key's \
                 column with `column`"
            ));
        };
        let others: Vec<_> =
            (0..header.len()).filter(|at| *at != key_at && !header[*at].is_empty()).collect();
        if others.len() > MAX_COLUMNS {
            return Err(format!(
                "it has more than {MAX_COLUMNS} columns; leave out those that are not needed"
            ));
        }
        let columns = others.iter().map(|at| header[*at].to_owned()).collect();
        let mut table = Self { columns, cells: Vec::new(), rows: Vec::new() };
        let mut last = None;
        for record in records(delimiter).skip(row + 1).filter(|record| *record != header) {
            last = record.position().map(|position| position.byte() as usize);
            let line = line_of(text, &record);
            if record.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
                return Err(format!(
                    "line {line} has more cells than the header; put a value with a delimiter in quotes"
                ));
            }
            if record.as_slice().len() > MAX_ROW_BYTES {
                return Err(format!(
                    "the row on line {line} is over 64 KiB; look for a quote that is not closed"
                ));
            }
            let Some(key) = record.get(key_at).filter(|key| !key.is_empty()) else { continue };
            let start = table.cells.len() as u32;
            let filled = others.iter().rposition(|at| record.get(*at).is_some_and(|cell| !cell.is_empty()));
            for cell in [key]
                .into_iter()
                .chain(others[..filled.map_or(0, |last| last + 1)].iter().map(|at| &record[*at]))
            {
                table.cells.extend_from_slice(cell.as_bytes());
                table.cells.push(CELL_END);
            }
            let hash = hash(key.as_bytes(), &mut Vec::new());
            table.rows.push(Row { hash, line, cells: start..table.cells.len() as u32 });
        }
        // The reader takes the rest of the file as the value of a quote that is not closed.
        if let Some(start) = last
            && let Some(rest) = text.get(start..).map(str::trim)
            && rest.contains('\n')
            && rest.matches('"').count() % 2 == 1
        {
            let line = table.rows.last().map_or(1, |row| row.line);
            return Err(format!("a quote on line {line} is not closed; close it"));
        }
        table.index()?;
        Ok(table)
    }

    fn index(&mut self) -> Result<(), String> {
        let mut rows = std::mem::take(&mut self.rows);
        rows.sort_unstable_by(|a, b| {
            a.hash.cmp(&b.hash).then_with(|| (self.split(a).0, a.line).cmp(&(self.split(b).0, b.line)))
        });
        rows.dedup_by(|a, b| self.split(a) == self.split(b));
        if let Some([first, second]) =
            rows.windows(2).find(|pair| self.split(&pair[0]).0 == self.split(&pair[1]).0)
        {
            return Err(format!(
                "lines {} and {} have the same key and differ; keep one",
                first.line, second.line
            ));
        }
        rows.shrink_to_fit();
        self.cells.shrink_to_fit();
        self.rows = rows;
        Ok(())
    }

    /// A number for, and the other cells of, the row with `key`, or else of one whose key differs only in ASCII letter
    /// case. Each cell ends with [`CELL_END`], and empty ones at the end are left out.
    pub(crate) fn row(&self, key: &[u8], scratch: &mut Vec<u8>) -> Option<(u32, &[u8])> {
        let hash = hash(key, scratch);
        let rows = self.rows[self.rows.partition_point(|row| row.hash < hash)..].iter();
        let mut rows = rows.take_while(|row| row.hash == hash);
        let exact = rows.clone().find(|row| self.split(row).0 == key);
        let row = exact.or_else(|| rows.find(|row| self.split(row).0.eq_ignore_ascii_case(key)))?;
        Some((row.cells.start, self.split(row).1))
    }

    /// A row's key, and its other cells.
    fn split(&self, row: &Row) -> (&[u8], &[u8]) {
        let cells = &self.cells[row.cells.start as usize..row.cells.end as usize];
        memchr::memchr(CELL_END, cells).map_or((cells, &[]), |end| (&cells[..end], &cells[end + 1..]))
    }
}

/// The reader takes a quote as one only at the very start of a cell. So this moves it before any spaces, which are
/// trimmed later, and every other byte keeps its place.
fn with_quotes_first(text: &str, delimiter: u8) -> Vec<u8> {
    let (mut bytes, mut at) = (text.as_bytes().to_vec(), 0);
    while at < bytes.len() {
        let is_space = |byte: &&u8| b" \t".contains(byte) && **byte != delimiter;
        let first = at + bytes[at..].iter().take_while(is_space).count();
        if bytes.get(first) == Some(&b'"') {
            bytes.swap(at, first);
            // A doubled quote closes the value and opens it again.
            while bytes.get(at) == Some(&b'"') {
                at = memchr::memchr(b'"', &bytes[at + 1..]).map_or(bytes.len(), |len| at + len + 2);
            }
        }
        at = memchr::memchr3(delimiter, b'\r', b'\n', &bytes[at..]).map_or(bytes.len(), |len| at + len + 1);
    }
    bytes
}

/// The reader gives the position at which it began to look, which may be before line ends and blank lines.
fn line_of(text: &str, record: &StringRecord) -> u32 {
    let Some(position) = record.position() else { return 0 };
    let skipped =
        text.as_bytes().iter().skip(position.byte() as usize).take_while(|byte| b"\r\n".contains(byte));
    position.line() as u32 + skipped.filter(|byte| **byte == b'\n').count() as u32
}

fn hash(key: &[u8], scratch: &mut Vec<u8>) -> u32 {
    scratch.clear();
    scratch.extend(key.iter().map(u8::to_ascii_lowercase));
    xxh3_64(scratch) as u32
}
