//! The journal's export format: <https://systemd.io/JOURNAL_EXPORT_FORMATS/>.

use std::io::{self, Read};
use std::ops::Range;

use memchr::memchr;

/// journald takes 1,024 fields from a program, and adds a few dozen.
const MAX_FIELDS: usize = 2048;
/// A line this short is read even when its entry is full, because it may begin the next entry.
const SHORT_LINE_BYTES: usize = 512;
const READ_BYTES: usize = 1 << 20;
const CURSOR: &[u8] = b"__CURSOR";

/// Finds the entries in the output of `journalctl -o export`. They do not depend on where reads are cut.
///
/// ```
/// let mut reader = fishweir_journald::ExportReader::new(1 << 20);
/// reader.read_from(&b"PRIORITY=6\nMESSAGE\n\x03\0\0\0\0\0\0\0a\nb\n\n"[..])?;
/// assert_eq!(reader.next_entry()?.unwrap().get("MESSAGE"), Some(&b"a\nb"[..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
pub struct ExportReader {
    limit_bytes: usize,
    buffer: Vec<u8>,
    /// Where the current entry begins.
    start: usize,
    /// The length of the entry's fields so far.
    len: usize,
    /// How much of what follows them is known to have no line ending.
    searched: usize,
    /// Names and values, counted from `start`.
    fields: Vec<[Range<usize>; 2]>,
    discard: Option<Discard>,
    left_out_bytes: u64,
    /// The current entry has been returned.
    is_finished: bool,
}

/// The rest of a field that its entry has no room for.
#[derive(Clone, Copy, Debug)]
enum Discard {
    Line,
    Bytes(u64),
}

/// One entry of the journal.
#[derive(Clone, Copy, Debug)]
pub struct ExportEntry<'a> {
    bytes: &'a [u8],
    fields: &'a [[Range<usize>; 2]],
    left_out_bytes: u64,
    is_cut_off: bool,
}

/// Input that is not in the export format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a binary field does not end where its length says")]
#[non_exhaustive]
pub struct ExportError;

impl ExportReader {
    /// A reader that keeps up to `limit_bytes` and 2,048 fields of an entry. It leaves out a field that would pass
    /// either, and never holds that field whole.
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, ..Self::default() }
    }

    /// Takes up to 1 MiB from `input`, and returns whether that has ended. Call it once there is no next entry.
    ///
    /// # Errors
    ///
    /// Those of `input`. What came before the error is kept, so `input` may be one that would block.
    pub fn read_from(&mut self, input: impl Read) -> io::Result<bool> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        Ok(input.take(READ_BYTES as u64).read_to_end(&mut self.buffer)? < READ_BYTES)
    }

    /// The next entry, unless it needs more input.
    ///
    /// # Errors
    ///
    /// If the input is not in the export format. Nothing after that can be read.
    pub fn next_entry(&mut self) -> Result<Option<ExportEntry<'_>>, ExportError> {
        if std::mem::take(&mut self.is_finished) {
            self.start += std::mem::take(&mut self.len);
            self.fields.clear();
            self.left_out_bytes = 0;
        }
        let is_cut_off = loop {
            if !self.discard_some() {
                return Ok(None);
            }
            let rest = &self.buffer[self.start + self.len..];
            let room =
                if self.fields.len() < MAX_FIELDS { self.limit_bytes.saturating_sub(self.len) } else { 0 };
            let end = memchr(b'\n', &rest[self.searched..]).map(|at| self.searched + at);
            self.searched = end.unwrap_or(rest.len());
            if self.searched > room.max(SHORT_LINE_BYTES) {
                self.discard = Some(Discard::Line);
                continue;
            }
            let Some(end) = end else { return Ok(None) };
            if end == 0 {
                self.len += 1;
                break false;
            }
            let (name_len, value_start, value_len) = match memchr(b'=', &rest[..end]) {
                Some(at) => (at, at + 1, (end - at - 1) as u64),
                None => match rest[end + 1..].first_chunk() {
                    Some(len) => (end, end + 9, u64::from_le_bytes(*len)),
                    None => return Ok(None),
                },
            };
            // journalctl prints no empty line after an entry that turns out to be damaged.
            if self.len > 0 && &rest[..name_len] == CURSOR {
                break true;
            }
            let field_len = value_len.saturating_add(value_start as u64 + 1);
            if field_len > room as u64 {
                self.discard = Some(Discard::Bytes(field_len));
                continue;
            }
            let (field_len, at) = (field_len as usize, self.len);
            match rest.get(field_len - 1) {
                Some(b'\n') => self.fields.push([at..at + name_len, at + value_start..at + field_len - 1]),
                Some(_) => return Err(ExportError),
                None => return Ok(None),
            }
            (self.len, self.searched) = (at + field_len, 0);
        };
        self.is_finished = true;
        let (bytes, left_out_bytes) = (&self.buffer[self.start..][..self.len], self.left_out_bytes);
        Ok(Some(ExportEntry { bytes, fields: &self.fields, left_out_bytes, is_cut_off }))
    }

    /// Removes what has come of a field that is left out. Returns whether none of it is still to come.
    #[inline]
    fn discard_some(&mut self) -> bool {
        let Some(discard) = self.discard else { return true };
        let at = self.start + self.len;
        let rest = &self.buffer[at..];
        let len;
        (len, self.discard) = match discard {
            Discard::Line => memchr(b'\n', rest).map_or((rest.len(), Some(discard)), |end| (end + 1, None)),
            Discard::Bytes(left) if left <= rest.len() as u64 => (left as usize, None),
            Discard::Bytes(left) => (rest.len(), Some(Discard::Bytes(left - rest.len() as u64))),
        };
        self.buffer.drain(at..at + len);
        self.left_out_bytes += len as u64;
        self.searched = 0;
        self.discard.is_none()
    }
}

impl<'a> ExportEntry<'a> {
    /// Each name and value, in order. A name can repeat, and a value can be any bytes.
    pub fn fields(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone {
        self.fields.iter().map(|[name, value]| (&self.bytes[name.clone()], &self.bytes[value.clone()]))
    }

    /// The first value of the field `name`.
    #[inline]
    pub fn get(self, name: &str) -> Option<&'a [u8]> {
        self.values(name).next()
    }

    /// The size of the fields that were left out because of the reader's limits.
    pub fn left_out_bytes(self) -> u64 {
        self.left_out_bytes
    }

    /// Whether the next entry began before this one had ended, as it does after damage to a journal file.
    pub fn is_cut_off(self) -> bool {
        self.is_cut_off
    }

    #[inline]
    pub(crate) fn values(self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let named = self.fields.iter().filter(move |[at, _]| {
            at.end - at.start == name.len() && self.bytes[at.clone()] == *name.as_bytes()
        });
        named.map(move |[_, value]| &self.bytes[value.clone()])
    }

    pub(crate) fn size_bytes(self) -> usize {
        self.bytes.len()
    }

    /// Its sequence number, which only the cursor has in versions before 254.
    pub(crate) fn seqnum(self) -> Option<u64> {
        self.cursor_part(b'i')?.try_into().ok()
    }

    /// The number that its cursor has under `letter`.
    pub(crate) fn cursor_part(self, letter: u8) -> Option<u128> {
        let mut parts = self.get("__CURSOR")?.split(|&byte| byte == b';');
        let digits = parts.find_map(|part| part.strip_prefix(&[letter, b'=']))?;
        u128::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// One entry, in the export format.
    pub(crate) fn exported(fields: &[(&str, &[u8])]) -> Vec<u8> {
        let field =
            |(name, value): &(&str, &[u8])| match value.iter().all(|byte| (b' '..=b'~').contains(byte)) {
                true => [name.as_bytes(), b"=", value, b"\n"].concat(),
                false => [name.as_bytes(), b"\n", &(value.len() as u64).to_le_bytes(), value, b"\n"].concat(),
            };
        fields.iter().flat_map(field).chain([b'\n']).collect()
    }

    pub(crate) fn with_entry<T>(fields: &[(&str, &[u8])], with: impl FnOnce(ExportEntry<'_>) -> T) -> T {
        let mut reader = ExportReader::new(1 << 20);
        reader.read_from(&exported(fields)[..]).unwrap();
        with(reader.next_entry().unwrap().unwrap())
    }

    fn read(input: &[u8], limit_bytes: usize, read_bytes: usize) -> Result<Vec<String>, ExportError> {
        let (mut reader, mut entries) = (ExportReader::new(limit_bytes), Vec::new());
        for read in input.chunks(read_bytes) {
            reader.read_from(read).unwrap();
            assert!(reader.buffer.len() <= limit_bytes + SHORT_LINE_BYTES + 9 + read.len());
            while let Some(entry) = reader.next_entry()? {
                let fields = entry
                    .fields()
                    .map(|(name, value)| format!("{}={} ", name.escape_ascii(), value.escape_ascii()));
                entries.push(format!(
                    "{}{} {}",
                    fields.collect::<String>(),
                    entry.left_out_bytes,
                    entry.is_cut_off
                ));
            }
        }
        Ok(entries)
    }

    #[test]
    fn a_binary_value_may_hold_what_looks_like_another_entry() {
        let input =
            [exported(&[("A", b"x=y"), ("B", b"\n\n__CURSOR=1\n"), ("A", b"")]), exported(&[("C", b"z")])];
        let wanted = [r"A=x=y B=\n\n__CURSOR=1\n A= 0 false", "C=z 0 false"];
        assert_eq!(read(&input.concat(), 100, 1).unwrap(), wanted);
    }

    #[test]
    fn only_the_fields_past_the_limit_are_left_out() {
        let input = exported(&[("A", b"1"), ("TEXT", &[b'x'; 5000]), ("DUMP", &[0; 5000]), ("B", b"2")]);
        for read_bytes in [1, 700, usize::MAX] {
            assert_eq!(read(&input, 1000, read_bytes).unwrap(), ["A=1 B=2 10020 false"]);
        }
        let many = read(&exported(&[("A", &b""[..]); MAX_FIELDS + 2]), 1 << 20, 999).unwrap();
        assert_eq!(many, ["A= ".repeat(MAX_FIELDS) + "6 false"]);
    }

    #[test]
    fn an_entry_that_journalctl_gave_up_on_does_not_take_the_next_with_it() {
        let entries = read(b"__CURSOR=i=1\nA=1\n__CURSOR=i=2\nA=2\n\n__CURSOR=i=3\n", 100, 7).unwrap();
        assert_eq!(entries, ["__CURSOR=i=1 A=1 0 true", "__CURSOR=i=2 A=2 0 false"]);
    }

    #[test]
    fn a_wrong_length_is_an_error() {
        assert_eq!(read(b"A\n\x01\0\0\0\0\0\0\0xy\n\n", 100, 100), Err(ExportError));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(21), failure_persistence: None, ..Config::default() })]

        #[test]
        fn entries_do_not_depend_on_where_reads_are_cut(
            pieces in prop::collection::vec(0..7_usize, 0..60),
            limit_bytes in 1..2000_usize,
            read_bytes in 1..600_usize,
        ) {
            let kinds: [&[u8]; 7] =
                [b"\n", b"A=1\n", b"__CURSOR=x\n", b"B\n\x02\0\0\0\0\0\0\0\n\n\n", b"C=", &[b'x'; 300], b"\n\n"];
            let input = pieces.iter().flat_map(|&at| kinds[at]).copied().collect::<Vec<_>>();
            prop_assert_eq!(read(&input, limit_bytes, read_bytes), read(&input, limit_bytes, usize::MAX));
        }
    }
}
