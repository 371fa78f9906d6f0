//! Compresses rolled files on a thread of its own, so that a crash at any moment loses nothing.
//!
//! The archive is written under a name that ends in `.part`, synced, and renamed. Only when that is durable
//! is the plain file removed. So the folder's listing is the only state.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;

use fishweir_event::disk::{Access, Disk, DiskFile};
use fishweir_event::threads;
use fishweir_event::{Notice, NoticeKind};
use flate2::write::GzEncoder;
use parking_lot::Mutex;

use super::rolling::{PART, split_rolled, with_suffix};

const CHUNK_BYTES: usize = 256 << 10;

/// A format for rolled files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// `.gz`
    Gzip,
    /// `.zst`, which is several times quicker.
    Zstd,
}

/// A name that is not that of a [`Compression`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown compression {0:?}: use gzip or zstd")]
pub struct UnknownCompression(String);

/// Accepts the name or the extension, in any letter case.
impl FromStr for Compression {
    type Err = UnknownCompression;

    fn from_str(name: &str) -> Result<Self, UnknownCompression> {
        match name.to_ascii_lowercase().as_str() {
            "gzip" | "gz" => Ok(Self::Gzip),
            "zstd" | "zst" => Ok(Self::Zstd),
            _ => Err(UnknownCompression(name.to_owned())),
        }
    }
}

impl Compression {
    pub(super) fn extension(self) -> &'static str {
        match self {
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
        }
    }
}

#[derive(Debug)]
struct Task {
    disk: Arc<dyn Disk>,
    /// By folder, the names of the live files whose rolled files are to be compressed.
    wanted: Mutex<BTreeMap<PathBuf, BTreeSet<Vec<u8>>>>,
    compression: Compression,
    is_cancelled: AtomicBool,
    failure: Mutex<Option<Notice>>,
}

/// Dropping it abandons the current file, which the next compressor starts again.
#[derive(Debug)]
pub(super) struct Compressor {
    task: Arc<Task>,
    worker: Option<(SyncSender<()>, JoinHandle<()>)>,
}

impl Compressor {
    pub(super) fn new(disk: Arc<dyn Disk>, compression: Compression) -> Self {
        let (wanted, is_cancelled, failure) = Default::default();
        Self { task: Arc::new(Task { disk, wanted, compression, is_cancelled, failure }), worker: None }
    }

    /// Asks the thread to compress every rolled file of `live_files` that is still uncompressed.
    pub(super) fn wake(&mut self, live_files: impl IntoIterator<Item = PathBuf>) -> io::Result<()> {
        for live in live_files {
            if let (Some(dir), Some(name)) = (live.parent(), live.file_name()) {
                self.task.wanted.lock().entry(dir.into()).or_default().insert(name.as_encoded_bytes().into());
            }
        }
        if self.worker.is_none() {
            let (task, (sender, requests)) = (self.task.clone(), mpsc::sync_channel(1));
            let work = move || requests.iter().for_each(|()| task.compress_all());
            self.worker = Some((sender, threads::spawn("compressor", work)?));
        }
        // A full channel means that an earlier request is still waiting.
        self.worker.iter().for_each(|(sender, _)| _ = sender.try_send(()));
        Ok(())
    }

    /// Waits until the thread has handled every request.
    pub(super) fn finish(&mut self) {
        if let Some((sender, thread)) = self.worker.take() {
            drop(sender);
            let _ = thread.join();
        }
    }

    pub(super) fn take_failure(&self) -> Option<Notice> {
        self.task.failure.lock().take()
    }
}

impl Drop for Compressor {
    fn drop(&mut self) {
        self.task.is_cancelled.store(true, Ordering::Relaxed);
        self.finish();
    }
}

impl Task {
    fn compress_all(&self) {
        let wanted = std::mem::take(&mut *self.wanted.lock());
        for (dir, live_names) in wanted.iter().take_while(|_| !self.is_cancelled.load(Ordering::Relaxed)) {
            self.compress_in(dir, live_names);
        }
    }

    fn compress_in(&self, dir: &Path, live_names: &BTreeSet<Vec<u8>>) {
        let report = |path: &Path, error: io::Error| {
            let message = format!("is not compressed, and is tried again at the next roll: {error}");
            *self.failure.lock() = Some(Notice::new(NoticeKind::Note, path.display(), message));
        };
        // An earlier run may have been killed before its renames were durable.
        let mut names = match self.disk.sync_dir(dir).and_then(|()| self.disk.list(dir)) {
            Ok(names) => names,
            Err(error) => return report(dir, error),
        };
        names.sort();
        for name in names.iter().take_while(|_| !self.is_cancelled.load(Ordering::Relaxed)) {
            let rolled = split_rolled(name.as_encoded_bytes());
            if rolled.is_some_and(|(live, _, suffix)| suffix.is_empty() && live_names.contains(live)) {
                let path = dir.join(name);
                self.compress_file(&path, dir).unwrap_or_else(|error| report(&path, error));
            }
        }
    }

    fn compress_file(&self, plain: &Path, dir: &Path) -> io::Result<()> {
        let archives = [Compression::Gzip, Compression::Zstd].map(|it| with_suffix(plain, it.extension()));
        if !archives.iter().any(|archive| self.disk.info(archive).is_ok()) {
            let part = with_suffix(plain, PART);
            self.write(plain, &part).inspect_err(|_| _ = self.disk.remove(&part))?;
            self.disk.rename(&part, &with_suffix(plain, self.compression.extension()))?;
            self.disk.sync_dir(dir)?;
        }
        self.disk.remove(plain)?;
        self.disk.sync_dir(dir)
    }

    fn write(&self, plain: &Path, part: &Path) -> io::Result<()> {
        let (from, to) = (self.disk.open(plain, Access::Read)?, self.disk.open(part, Access::Append)?);
        to.set_len(0)?;
        copy_permissions(plain, part);
        match self.compression {
            Compression::Gzip => {
                let mut encoder = GzEncoder::new(Appender(&*to), flate2::Compression::new(3));
                self.copy(&*from, &mut encoder).and_then(|()| encoder.try_finish())?;
            }
            Compression::Zstd => {
                let mut encoder = zstd::Encoder::new(Appender(&*to), 1)?;
                encoder.include_checksum(true)?;
                self.copy(&*from, &mut encoder).and_then(|()| encoder.do_finish())?;
            }
        }
        to.sync_data()
    }

    fn copy(&self, from: &dyn DiskFile, to: &mut impl Write) -> io::Result<()> {
        let (mut chunk, mut offset) = (vec![0; CHUNK_BYTES], 0);
        while !self.is_cancelled.load(Ordering::Relaxed) {
            let read = from.read_at(&mut chunk, offset)?;
            if read == 0 {
                return Ok(());
            }
            to.write_all(&chunk[..read])?;
            offset += read as u64;
        }
        Err(ErrorKind::Interrupted.into())
    }
}

/// Keeps a log as private as its owner made it, on file systems that have permissions.
pub(super) fn copy_permissions(from: &Path, to: &Path) {
    let _ = std::fs::metadata(from).and_then(|info| std::fs::set_permissions(to, info.permissions()));
}

struct Appender<'a>(&'a dyn DiskFile);

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.append(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
