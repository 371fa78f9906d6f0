//! An open, locked output file, which stores a write intent before each write.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::disk::{Access, Disk, DiskFile, FileId, LABEL_BYTES};
use xxhash_rust::xxh3::xxh3_64;

use super::intent::{FileState, Mark, WriteIntent};

/// How many bytes before the mark are hashed.
const HASHED_BYTES: usize = 256;
const SIDE_SUFFIX: &str = ".fishweir";

/// Where the write intent goes on a file system that has no extended attributes.
pub(super) fn side_file(output: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(output.file_name().unwrap_or_default());
    name.push(SIDE_SUFFIX);
    output.with_file_name(name)
}

/// The output that `path` would be the side file of.
pub(super) fn without_side_file(path: &Path) -> Option<PathBuf> {
    Some(path.with_file_name(path.file_name()?.to_str()?.strip_prefix('.')?.strip_suffix(SIDE_SUFFIX)?))
}

/// The write intent of the file at `path`, which is not locked or changed.
pub(super) fn stored_intent(disk: &dyn Disk, path: &Path) -> Option<WriteIntent> {
    // Opening a FIFO would wait.
    disk.info(path).ok().filter(|info| info.is_regular)?;
    read_intent(disk, &*disk.open(path, Access::Read).ok()?, &side_file(path))
}

fn read_intent(disk: &dyn Disk, file: &dyn DiskFile, side_path: &Path) -> Option<WriteIntent> {
    let read_side = || {
        let mut bytes = vec![0; LABEL_BYTES];
        let len = disk.open(side_path, Access::Read).ok()?.read_at(&mut bytes, 0).ok()?;
        bytes.truncate(len);
        Some(bytes)
    };
    WriteIntent::from_bytes(&file.label().or_else(read_side)?)
}

#[derive(Debug)]
pub(super) struct LockedFile {
    disk: Arc<dyn Disk>,
    side_path: PathBuf,
    side_file: Option<Arc<dyn DiskFile>>,
    pub(super) file: Arc<dyn DiskFile>,
    pub(super) id: FileId,
    /// Its `end` is the length that the file should have.
    intent: WriteIntent,
    /// Whether the file ends in the middle of another program's line.
    needs_newline: bool,
    /// Set when neither an extended attribute nor a side file could hold the intent.
    pub(super) is_intent_missing: bool,
}

impl LockedFile {
    /// Opens and locks `path`, or returns `None` if another pipeline has locked it.
    pub(super) fn lock(disk: &Arc<dyn Disk>, path: &Path, side_path: PathBuf) -> io::Result<Option<Self>> {
        let file = disk.open(path, Access::Append)?;
        if !file.try_lock()? {
            return Ok(None);
        }
        let id = file.info()?.id;
        let intent = read_intent(&**disk, &*file, &side_path).unwrap_or_default();
        Ok(Some(Self {
            disk: disk.clone(),
            side_path,
            side_file: None,
            file,
            id,
            intent,
            needs_newline: false,
            is_intent_missing: false,
        }))
    }

    pub(super) fn end(&self) -> u64 {
        self.intent.end
    }

    /// Whether `owner` was the last to write the file. Ask before a range is started.
    pub(super) fn is_written_by(&self, owner: u64) -> bool {
        (self.intent.owner, self.intent.inode) == (owner, self.id.inode)
    }

    /// Whether a range that began after the flush of `mark` may have bytes in the file.
    pub(super) fn has_bytes_after(&self, mark: &Mark) -> io::Result<bool> {
        let WriteIntent { after_sequence, start, end, .. } = self.intent;
        Ok(after_sequence >= mark.sequence && start < end.min(self.file.info()?.size_bytes))
    }

    pub(super) fn hash_before(&self, offset: u64) -> io::Result<u64> {
        let window = &mut [0; HASHED_BYTES][..offset.min(HASHED_BYTES as u64) as usize];
        let read = self.file.read_at(window, offset - window.len() as u64)?;
        Ok(xxh3_64(&window[..read]))
    }

    pub(super) fn state(&self, mark: &Mark) -> io::Result<FileState> {
        let size_bytes = self.file.info()?.size_bytes;
        let matches_mark = mark.size_bytes <= size_bytes && self.hash_before(mark.size_bytes)? == mark.hash;
        let changed_since_boot = self.file.is_changed_since_boot()?;
        Ok(FileState { inode: self.id.inode, size_bytes, matches_mark, changed_since_boot })
    }

    /// Truncates our uncommitted bytes, and returns whether there were any.
    pub(super) fn roll_back(&mut self, mark: &Mark) -> io::Result<bool> {
        let length = self.intent.truncate_to(mark, self.state(mark)?);
        length.map(|size_bytes| self.file.set_len(size_bytes)).transpose()?;
        let stale = self.intent;
        self.start_range(mark)?;
        // An intent that reaches past the end would cover whatever another program appends next.
        if stale.owner == mark.owner && stale.end > self.intent.end {
            self.store_intent()?;
        }
        Ok(length.is_some())
    }

    /// Starts a new range at the current end of the file. `last` is the latest mark, committed or not.
    pub(super) fn start_range(&mut self, last: &Mark) -> io::Result<()> {
        let end = self.file.info()?.size_bytes;
        let mut byte = [b'\n'];
        self.file.read_at(&mut byte, end.saturating_sub(1))?;
        self.needs_newline = byte != [b'\n'];
        let (owner, inode, after_sequence) = (last.owner, self.id.inode, last.sequence);
        self.intent = WriteIntent { owner, inode, after_sequence, start: end, write_start: end, end };
        Ok(())
    }

    /// Like [`start_range`](Self::start_range), but goes on with a range that began after the same mark and reaches
    /// the end. Two names can be one file, as where letter case is ignored.
    pub(super) fn continue_range(&mut self, last: &Mark) -> io::Result<()> {
        let earlier = self.intent;
        self.start_range(last)?;
        let key = |it: &WriteIntent| (it.owner, it.inode, it.after_sequence, it.end);
        if key(&earlier) == key(&self.intent) {
            self.intent.start = earlier.start;
        }
        Ok(())
    }

    /// Records that a range which is still empty begins after the flush of `mark`.
    pub(super) fn flushed(&mut self, mark: &Mark) {
        if self.intent.start == self.intent.end {
            self.intent.after_sequence = mark.sequence;
        }
    }

    pub(super) fn store_intent(&mut self) -> io::Result<()> {
        let bytes = self.intent.to_bytes();
        let stored = match &self.side_file {
            Some(side_file) => side_file.write_at(&bytes, 0),
            None => match self.file.set_label(&bytes) {
                Err(error) if is_permanent(&error) => self
                    .disk
                    .open(&self.side_path, Access::Write)
                    .and_then(|side_file| self.side_file.insert(side_file).write_at(&bytes, 0)),
                other => other,
            },
        };
        match stored {
            // Without an intent nothing is truncated, which can repeat lines but not lose them.
            Err(error) if is_permanent(&error) => self.is_intent_missing = true,
            other => other?,
        }
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (write_start, end) = (self.intent.end, self.intent.end + bytes.len() as u64);
        self.intent = WriteIntent { write_start, end, ..self.intent };
        let written = self.store_intent().and_then(|()| self.file.append(bytes));
        if written.is_err() {
            // A failed write can stop at any byte, so the intent is corrected to the actual length.
            let reached = self.file.info()?.size_bytes.clamp(write_start, end);
            self.intent = WriteIntent { write_start: reached, end: reached, ..self.intent };
            let _ = self.store_intent();
        }
        written
    }
}

/// Whether an intent can never be stored this way. Any other error must stop the write, because the old
/// intent is still stored and would not cover the new bytes.
fn is_permanent(error: &io::Error) -> bool {
    use ErrorKind::{InvalidFilename, InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    matches!(
        error.kind(),
        Unsupported | PermissionDenied | ReadOnlyFilesystem | InvalidInput | InvalidFilename
    ) || error.raw_os_error() == Some(rustix::io::Errno::NOTSUP.raw_os_error())
}

impl Write for LockedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if std::mem::take(&mut self.needs_newline) {
            self.append(b"\n")?;
        }
        self.append(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
