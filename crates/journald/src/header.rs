//! The fixed start of a journal file, which says which file it is and how far it goes:
//! <https://systemd.io/JOURNAL_FILE_FORMAT/>. Everything after it is left to journalctl.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const SIGNATURE: &[u8] = b"LPKSHHRH";
const ARCHIVED: u8 = 2;
/// Every version of the format has this much.
const HEADER_BYTES: usize = 208;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
    /// It stays the same when the file is renamed or copied.
    pub(crate) file_id: u128,
    /// Names the count that the entries are numbered by. A rotation goes on with it.
    pub(crate) seqnum_id: u128,
    pub(crate) entries: u64,
    /// The number of the first entry, and of the last. Numbers between them may belong to other files.
    pub(crate) first_seqnum: u64,
    pub(crate) last_seqnum: u64,
    pub(crate) first_time_us: u64,
    /// The boot of the last entry, and its time since then.
    pub(crate) last_boot_id: u128,
    pub(crate) last_monotonic_us: u64,
    /// Nothing more will be written to the file.
    pub(crate) is_archived: bool,
}

impl Header {
    /// Returns `None` for a file that is only being created.
    pub(crate) fn read(file: &File, path: &Path) -> io::Result<Option<Self>> {
        let Some(earlier) = Self::read_once(file)? else { return Ok(None) };
        // A writer numbers an entry, then counts it, and archives the file last. Reading them in the opposite order
        // ensures that every entry which is counted lies within the numbers.
        let Some(Self { entries, .. }) = Self::read_once(file)? else { return Ok(None) };
        // journald adds the tilde to a file that it gives up after a crash.
        let is_archived = earlier.is_archived || path.extension().is_some_and(|it| it == "journal~");
        Ok(Self::read_once(file)?.map(|later| Self { entries, is_archived, ..later }))
    }

    fn read_once(file: &File) -> io::Result<Option<Self>> {
        let mut bytes = [0; HEADER_BYTES];
        match file.read_exact_at(&mut bytes, 0) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            outcome => outcome?,
        }
        if !bytes.starts_with(SIGNATURE) {
            return Err(io::Error::other("it is not a journal file, or its start is damaged"));
        }
        let id = |at: usize| bytes[at..].first_chunk().map_or(0, |it| u128::from_be_bytes(*it));
        let number = |at: usize| bytes[at..].first_chunk().map_or(0, |it| u64::from_le_bytes(*it));
        Ok(Some(Self {
            file_id: id(24),
            seqnum_id: id(72),
            entries: number(152),
            first_seqnum: number(168),
            last_seqnum: number(160),
            first_time_us: number(184),
            last_boot_id: id(56),
            last_monotonic_us: number(200),
            is_archived: bytes[16] == ARCHIVED,
        }))
    }

    /// The number before that of the first entry, whether or not the file has one yet.
    pub(crate) fn previous_seqnum(&self) -> u64 {
        if self.entries == 0 { self.last_seqnum } else { self.first_seqnum.saturating_sub(1) }
    }
}
