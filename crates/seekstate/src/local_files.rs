//! This machine's files, for a catalog that is used alone.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::{Begin, Contents, File, Located, Record, Settings, Stat, StreamId};

/// How gzip, zstd, xz and zip files start. bzip2 starts with text, so its first block's mark is checked too.
const ARCHIVE_MARKS: [&[u8]; 4] = [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ\0", b"PK\x03\x04"];

/// The [`Contents`] of this machine's plain files.
///
/// It keeps no file open, so what is unread when a file is deleted is lost. It does not decompress, so an
/// archive is [ignored](crate::FileVerdict::Ignore). The `fishweir` crate's file source does both.
#[derive(Clone, Debug, Default)]
pub struct LocalFiles {
    /// What [`scan`](Self::scan) and [`describe`](Self::describe) give each file.
    pub settings: Arc<Settings>,
}

impl LocalFiles {
    /// With the default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Every regular file in `folder`, in the order of their paths. Links and folders are left out.
    ///
    /// # Errors
    ///
    /// If the folder, or the metadata of a file in it, cannot be read.
    pub fn scan(&self, folder: impl AsRef<Path>) -> io::Result<Vec<File>> {
        let (folder, mut files) = (folder.as_ref(), Vec::new());
        for entry in fs::read_dir(folder).map_err(|error| at(folder, &error))? {
            let path = entry.map_err(|error| at(folder, &error))?.path();
            let metadata = if_regular(fs::symlink_metadata(&path)).map_err(|error| at(&path, &error))?;
            files.extend(metadata.map(|metadata| self.file(&path, &metadata)));
        }
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    /// The regular file that `path` leads to, if there is one.
    ///
    /// # Errors
    ///
    /// If its metadata cannot be read.
    pub fn describe(&self, path: impl AsRef<Path>) -> io::Result<Option<File>> {
        let path = path.as_ref();
        let metadata = if_regular(fs::metadata(path)).map_err(|error| at(path, &error))?;
        Ok(metadata.map(|metadata| self.file(path, &metadata)))
    }

    fn file(&self, path: &Path, metadata: &Metadata) -> File {
        let settings = self.settings.clone();
        File {
            path: path.into(),
            stat: metadata.into(),
            source: "local".into(),
            settings,
            begin: Begin::Start,
        }
    }
}

impl Contents for LocalFiles {
    fn read(&mut self, file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut opened = fs::File::open(&file.path)?;
        if !Stat::from(&opened.metadata()?).is_same_file(&file.stat) {
            return Err(io::Error::new(
                ErrorKind::NotFound,
                "another file has taken its name since the scan",
            ));
        }
        opened.seek(SeekFrom::Start(offset))?;
        opened.read(buffer)
    }

    fn locate(&mut self, _: StreamId, record: &Record) -> io::Result<Option<Located>> {
        Ok(self.describe(record.path())?.map(|file| Located { stat: file.stat, is_deleted: false }))
    }

    fn is_log(&mut self, _: &File, head: &[u8]) -> bool {
        let is_bzip2 = head.starts_with(b"BZh") && head.get(4..10) == Some(b"1AY&SY");
        !is_bzip2 && !ARCHIVE_MARKS.iter().any(|mark| head.starts_with(mark))
    }
}

fn if_regular(found: io::Result<Metadata>) -> io::Result<Option<Metadata>> {
    match found {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        found => Ok(Some(found?).filter(Metadata::is_file)),
    }
}

fn at(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Only Unix gives the device, the inode and the time of the last change.
impl From<&Metadata> for Stat {
    fn from(metadata: &Metadata) -> Self {
        let since_epoch = |time: io::Result<SystemTime>| {
            let since = time.ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            since.map_or(0, |since| since.as_nanos() as i64)
        };
        let (size, born_ns) = (metadata.len(), since_epoch(metadata.created()));
        #[cfg(unix)]
        {
            use std::os::unix::fs::MetadataExt;
            let nanos =
                |seconds: i64, nanos: i64| seconds.saturating_mul(1_000_000_000).saturating_add(nanos);
            Self {
                size,
                modified_ns: nanos(metadata.mtime(), metadata.mtime_nsec()),
                changed_ns: nanos(metadata.ctime(), metadata.ctime_nsec()),
                born_ns,
                device: metadata.dev(),
                inode: metadata.ino(),
            }
        }
        #[cfg(not(unix))]
        Self { size, modified_ns: since_epoch(metadata.modified()), born_ns, ..Self::default() }
    }
}
