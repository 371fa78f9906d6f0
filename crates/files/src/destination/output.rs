//! One open, locked output file, which is claimed before each write.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::disk::{Access, Disk, DiskFile, FileId, LABEL_BYTES};
use xxhash_rust::xxh3::xxh3_64;

use super::claim::{Claim, Found, Mark};

/// How many bytes before the mark are hashed.
const HASHED_BYTES: usize = 256;

/// Where the claim goes on a file system that has no extended attributes.
pub(super) fn side_file(output: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(output.file_name().unwrap_or_default());
    name.push(".fishweir");
    output.with_file_name(name)
}

#[derive(Debug)]
pub(super) struct Output {
    disk: Arc<dyn Disk>,
    side_path: PathBuf,
    side_file: Option<Arc<dyn DiskFile>>,
    pub(super) file: Arc<dyn DiskFile>,
    pub(super) id: FileId,
    /// Its end is where the file should end.
    claim: Claim,
    /// Whether the file ends in the middle of someone's line.
    needs_newline: bool,
    /// Why no claim can be stored, if none can.
    pub(super) unclaimed: Option<io::Error>,
}

impl Output {
    /// Opens and locks `path`, or gives `None` if another pipeline has it.
    pub(super) fn lock(disk: &Arc<dyn Disk>, path: &Path, side_path: PathBuf) -> io::Result<Option<Self>> {
        let file = disk.open(path, Access::Append)?;
        if !file.try_lock()? {
            return Ok(None);
        }
        let id = file.info()?.id;
        let read_side = || {
            let mut bytes = vec![0; LABEL_BYTES];
            let len = disk.open(&side_path, Access::Read).ok()?.read_at(&mut bytes, 0).ok()?;
            bytes.truncate(len);
            Some(bytes)
        };
        let none = Claim { owner: 0, inode: 0, after: 0, start: 0, settled: 0, end: 0 };
        let claim =
            file.label().or_else(read_side).and_then(|bytes| Claim::from_bytes(&bytes)).unwrap_or(none);
        let disk = disk.clone();
        Ok(Some(Self {
            disk,
            side_path,
            side_file: None,
            file,
            id,
            claim,
            needs_newline: false,
            unclaimed: None,
        }))
    }

    pub(super) fn end(&self) -> u64 {
        self.claim.end
    }

    pub(super) fn hash_before(&self, offset: u64) -> io::Result<u64> {
        let window = &mut [0; HASHED_BYTES][..offset.min(HASHED_BYTES as u64) as usize];
        let read = self.file.read_at(window, offset - window.len() as u64)?;
        Ok(xxh3_64(&window[..read]))
    }

    pub(super) fn examine(&self, mark: &Mark) -> io::Result<Found> {
        let size_bytes = self.file.info()?.size_bytes;
        let holds_mark = mark.size_bytes <= size_bytes && self.hash_before(mark.size_bytes)? == mark.hash;
        let changed_since_boot = self.file.is_changed_since_boot()?;
        Ok(Found { inode: self.id.inode, size_bytes, holds_mark, changed_since_boot })
    }

    /// Cuts what is ours and uncommitted, and says whether there was any.
    pub(super) fn return_to(&mut self, mark: &Mark) -> io::Result<bool> {
        let cut = self.claim.cut(mark, self.examine(mark)?);
        cut.map(|size_bytes| self.file.set_len(size_bytes)).transpose()?;
        let stale = self.claim;
        self.begin_stretch(mark)?;
        // A claim that reaches past the end would cover whatever someone else adds next.
        if stale.owner == mark.owner && stale.end > self.claim.end {
            self.store_claim()?;
        }
        Ok(cut.is_some())
    }

    /// Goes on from wherever the file ends now. `last` is the latest mark, committed or not.
    pub(super) fn begin_stretch(&mut self, last: &Mark) -> io::Result<()> {
        let end = self.file.info()?.size_bytes;
        let mut byte = [b'\n'];
        self.file.read_at(&mut byte, end.saturating_sub(1))?;
        self.needs_newline = byte != [b'\n'];
        let (owner, inode, after) = (last.owner, self.id.inode, last.sequence);
        self.claim = Claim { owner, inode, after, start: end, settled: end, end };
        Ok(())
    }

    /// Ties a stretch that has no bytes yet to a later flush.
    pub(super) fn flushed(&mut self, mark: &Mark) {
        if self.claim.start == self.claim.end {
            self.claim.after = mark.sequence;
        }
    }

    fn store_claim(&mut self) -> io::Result<()> {
        let bytes = self.claim.to_bytes();
        let stored = match &self.side_file {
            Some(side_file) => side_file.write_at(&bytes, 0),
            None => match self.file.set_label(&bytes) {
                Err(error) if is_refusal(&error) => self
                    .disk
                    .open(&self.side_path, Access::Write)
                    .and_then(|side_file| self.side_file.insert(side_file).write_at(&bytes, 0)),
                other => other,
            },
        };
        match stored {
            // Without a claim nothing is cut, which can repeat lines but not lose them.
            Err(error) if is_refusal(&error) => self.unclaimed = Some(error),
            other => other?,
        }
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (settled, end) = (self.claim.end, self.claim.end + bytes.len() as u64);
        self.claim = Claim { settled, end, ..self.claim };
        let written = self.store_claim().and_then(|()| self.file.append(bytes));
        if written.is_err() {
            // A write that fails can stop at any byte, and only now can we see which.
            let reached = self.file.info()?.size_bytes.clamp(settled, end);
            self.claim = Claim { settled: reached, end: reached, ..self.claim };
            let _ = self.store_claim();
        }
        written
    }
}

/// Whether a claim can never be stored this way. After a passing fault the old claim is still there, and
/// writing on would leave bytes that it does not cover.
fn is_refusal(error: &io::Error) -> bool {
    use ErrorKind::{InvalidFilename, InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    matches!(
        error.kind(),
        Unsupported | PermissionDenied | ReadOnlyFilesystem | InvalidInput | InvalidFilename
    ) || error.raw_os_error() == Some(rustix::io::Errno::NOTSUP.raw_os_error())
}

impl Write for Output {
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
