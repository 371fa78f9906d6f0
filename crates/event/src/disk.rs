//! The file system as sinks see it, so that a test can supply one that loses what was not synced.
//!
//! After a power cut a [`Disk`] may have lost or torn any write that no later
//! [`sync_data`](DiskFile::sync_data) covered, and may have undone any creation, removal or rename that no
//! later [`sync_dir`](Disk::sync_dir) of its folder covered.

use std::ffi::OsString;
use std::fmt::Debug;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use rustix::fs::XattrFlags;
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

/// The longest [label](DiskFile::set_label). One this short fits in an ext4 or XFS inode.
pub const LABEL_BYTES: usize = 64;
const LABEL_NAME: &str = "user.fishweir";

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// To read. It must exist.
    Read,
    /// To read and to [`write_at`](DiskFile::write_at). If missing, it is made for its owner alone.
    Write,
    /// To read and to [`append`](DiskFile::append). If missing, it is made as the umask allows.
    Append,
}

/// Tells one file from another that exists at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId {
    /// Its file system. This number can change with each mount.
    pub device: u64,
    /// Its number there.
    pub inode: u64,
}

/// What is known of a file without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileInfo {
    /// Which file it is.
    pub id: FileId,
    /// Its length.
    pub size_bytes: u64,
    /// Whether it is an ordinary file, and not a folder, device, pipe or socket.
    pub is_regular: bool,
}

/// The size of a file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    /// What an ordinary user can still write.
    pub free_bytes: u64,
    /// Used and free together.
    pub total_bytes: u64,
}

/// A file system. Every method fails as the system call behind it does.
pub trait Disk: Debug + Send + Sync {
    /// Opens a file, never emptying it.
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn DiskFile>>;

    /// Describes what `path` leads to.
    fn info(&self, path: &Path) -> io::Result<FileInfo>;

    /// Whether `path` still leads to the file `id`.
    fn leads_to(&self, path: &Path, id: FileId) -> io::Result<bool> {
        match self.info(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            found => found.map(|found| found.id == id),
        }
    }

    /// Makes a folder and any missing parents. One that exists is no error.
    fn create_dir_all(&self, dir: &Path) -> io::Result<()>;

    /// The names in a folder, in any order.
    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>>;

    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Renames a file within its folder.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Makes a folder's entries durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// The size of the file system that holds `dir`.
    fn space(&self, dir: &Path) -> io::Result<Space>;
}

/// An open file. Every method fails as the system call behind it does, and a failed write may have
/// written a part.
pub trait DiskFile: Debug + Send + Sync {
    /// Fills `buffer` from `offset`, and says how many bytes that took: fewer only at the end of the file.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Writes all of `bytes` at `offset`.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;

    /// Writes all of `bytes` at the end, wherever another writer has moved that.
    fn append(&self, bytes: &[u8]) -> io::Result<()>;

    /// Cuts the file to `size_bytes`.
    fn set_len(&self, size_bytes: u64) -> io::Result<()>;

    /// Describes the file.
    fn info(&self) -> io::Result<FileInfo>;

    /// Makes its bytes and length durable. After a failure, what was unsynced may be lost even if a
    /// later call succeeds.
    fn sync_data(&self) -> io::Result<()>;

    /// Takes the file's advisory lock until this handle is dropped. Returns false if another handle holds it.
    fn try_lock(&self) -> io::Result<bool>;

    /// The file's label, or `None` if it has none or cannot have one.
    fn label(&self) -> Option<Vec<u8>>;

    /// Attaches up to [`LABEL_BYTES`] to the file, outside its contents. Changes of label and of length
    /// reach the disk in the order in which they were made, as on a journalling file system.
    fn set_label(&self, label: &[u8]) -> io::Result<()>;

    /// Whether anything has written or cut the file since the machine last started.
    fn is_changed_since_boot(&self) -> io::Result<bool>;
}

/// The machine's own file systems.
#[derive(Clone, Copy, Debug, Default)]
pub struct LocalDisk;

impl From<fs::Metadata> for FileInfo {
    fn from(found: fs::Metadata) -> Self {
        let id = FileId { device: found.dev(), inode: found.ino() };
        Self { id, size_bytes: found.len(), is_regular: found.is_file() }
    }
}

impl Disk for LocalDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn DiskFile>> {
        let mut options = File::options();
        match access {
            Access::Read => options.read(true),
            Access::Write => options.read(true).write(true).create(true).truncate(false).mode(0o600),
            Access::Append => options.read(true).append(true).create(true),
        };
        Ok(Arc::new(LocalFile { file: options.open(path)?, untrimmed_bytes: 0.into() }))
    }

    fn info(&self, path: &Path) -> io::Result<FileInfo> {
        fs::metadata(path).map(FileInfo::from)
    }

    fn create_dir_all(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        sync_all(&File::open(dir)?).or_else(|error| match error.kind() {
            // Some network and read-only file systems have no such operation.
            io::ErrorKind::InvalidInput | io::ErrorKind::ReadOnlyFilesystem => Ok(()),
            _ => Err(error),
        })
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        let found = rustix::fs::statvfs(dir)?;
        let bytes = |blocks: u64| blocks.saturating_mul(found.f_frsize);
        Ok(Space { free_bytes: bytes(found.f_bavail), total_bytes: bytes(found.f_blocks) })
    }
}

/// Like [`File::sync_all`], and it also works on a network volume of macOS.
pub fn sync_all(file: &File) -> io::Result<()> {
    file.sync_all().or_else(|error| sync_plainly(file, error))
}

/// Like [`File::sync_data`], and it also works on a network volume of macOS.
pub fn sync_data(file: &File) -> io::Result<()> {
    file.sync_data().or_else(|error| sync_plainly(file, error))
}

/// On macOS std syncs with `F_FULLFSYNC`, which flushes the drive's cache too. A file system that has no such
/// operation gets the `fsync` that it does have. A sync that failed for any other reason is never retried.
fn sync_plainly(file: &File, error: io::Error) -> io::Result<()> {
    let is_unsupported = matches!(Errno::from_io_error(&error), Some(Errno::NOTSUP | Errno::NOTTY));
    if cfg!(target_vendor = "apple") && is_unsupported { Ok(rustix::fs::fsync(file)?) } else { Err(error) }
}

/// How much of the end of a file stays in the page cache, for whoever follows it.
const CACHED_BYTES: u64 = 32 << 20;
const TRIM_BYTES: u64 = 4 << 20;

#[derive(Debug)]
struct LocalFile {
    file: File,
    untrimmed_bytes: AtomicU64,
}

impl LocalFile {
    /// Evicts data that was appended long ago from the page cache. Otherwise a backlog pushes the host's own
    /// data out, and every write is slowed by getting a fresh page that is in no processor's cache.
    fn trim_after_append(&self, len: u64) {
        let untrimmed_bytes = self.untrimmed_bytes.fetch_add(len, Ordering::Relaxed) + len;
        if untrimmed_bytes >= TRIM_BYTES {
            self.untrimmed_bytes.store(0, Ordering::Relaxed);
            let end = self.file.metadata().map_or(0, |it| it.len().saturating_sub(CACHED_BYTES));
            // Overlap the previous range, to cover a page that straddled its end. Dirty pages stay.
            let start = end.saturating_sub(untrimmed_bytes + TRIM_BYTES);
            evict(&self.file, start, end - start);
        }
    }
}

#[cfg(target_os = "linux")]
fn evict(file: &File, start: u64, len: u64) {
    if let Some(len) = std::num::NonZeroU64::new(len) {
        // It is only advice, so a failure changes nothing.
        let _ = rustix::fs::fadvise(file, start, Some(len), rustix::fs::Advice::DontNeed);
    }
}

#[cfg(not(target_os = "linux"))]
fn evict(_: &File, _: u64, _: u64) {}

impl DiskFile for LocalFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.file.read_at(&mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.file).write_all(bytes).inspect(|()| self.trim_after_append(bytes.len() as u64))
    }

    fn set_len(&self, size_bytes: u64) -> io::Result<()> {
        self.file.set_len(size_bytes)
    }

    fn info(&self) -> io::Result<FileInfo> {
        self.file.metadata().map(FileInfo::from)
    }

    fn sync_data(&self) -> io::Result<()> {
        sync_data(&self.file)
    }

    fn try_lock(&self) -> io::Result<bool> {
        match self.file.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn label(&self) -> Option<Vec<u8>> {
        let mut label = [0; LABEL_BYTES];
        let len = rustix::fs::fgetxattr(&self.file, LABEL_NAME, &mut label).ok()?;
        Some(label[..len].to_vec())
    }

    fn set_label(&self, label: &[u8]) -> io::Result<()> {
        Ok(rustix::fs::fsetxattr(&self.file, LABEL_NAME, label, XattrFlags::empty())?)
    }

    fn is_changed_since_boot(&self) -> io::Result<bool> {
        #[cfg(target_os = "linux")]
        let uptime = clock_gettime(ClockId::Boottime);
        // On macOS this one counts the time asleep.
        #[cfg(not(target_os = "linux"))]
        let uptime = clock_gettime(ClockId::Monotonic);
        let uptime = Duration::try_from(uptime).map_err(io::Error::other)?;
        let age = SystemTime::now().duration_since(self.file.metadata()?.modified()?);
        Ok(age.unwrap_or_default() <= uptime)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opening_never_empties_a_file_and_reads_stop_at_its_end() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        LocalDisk.open(&path, Access::Write).unwrap().write_at(b"one", 0).unwrap();
        LocalDisk.open(&path, Access::Append).unwrap().append(b"two").unwrap();
        let file = LocalDisk.open(&path, Access::Write).unwrap();
        let mut buffer = [0; 8];
        assert_eq!(file.read_at(&mut buffer, 2).unwrap(), 4);
        assert_eq!(&buffer[..4], b"etwo");
        assert_eq!(file.info().unwrap(), LocalDisk.info(&path).unwrap());
        let space = LocalDisk.space(dir.path()).unwrap();
        assert!(0 < space.free_bytes && space.free_bytes <= space.total_bytes);
    }

    #[test]
    fn a_file_last_written_long_ago_is_unchanged_since_boot() {
        let file = LocalFile { file: tempfile::tempfile().unwrap(), untrimmed_bytes: 0.into() };
        assert!(file.is_changed_since_boot().unwrap());
        file.file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert!(!file.is_changed_since_boot().unwrap());
    }
}
