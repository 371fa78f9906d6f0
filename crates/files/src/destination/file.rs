//! A file as a destination.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use fishweir_event::codec::CodecError;
use fishweir_event::disk::{Disk, LocalDisk};
use fishweir_event::sink::{Flushed, Housekeeping, Setup};
use fishweir_event::{Batch, Fault, FaultKind, Format, Notice, Sink, Timestamp};

use super::compress::Compressor;
use super::intent::Mark;
use super::locked_file::side_file;
use super::regular::{RegularFile, fault};
use super::rolling::Rolling;
use super::stream::Stream;

/// Appends events to a file, exactly once.
///
/// It makes the file and its folders if they are missing, and locks the file against other pipelines.
/// After a crash it truncates only its own uncommitted bytes. If another program has written after them, they
/// stay and their events repeat. If the file is rotated, truncated or deleted, it continues in the file
/// that then has the name, with a notice.
///
/// A device, a FIFO or `/dev/stdout` cannot be truncated, so it gets each event at least once. Opening a FIFO
/// waits for a reader.
#[derive(Debug)]
pub struct FileSink {
    name: String,
    format: Format,
    scratch: Vec<u8>,
    /// Set if the path leads to a pipe or a device.
    stream: Option<Stream>,
    /// Declared before `file`, so that it is dropped before the lock is released.
    compressor: Option<Compressor>,
    file: RegularFile,
    rolling: Rolling,
    /// The end of the period that the file's events were written in.
    rolls_at: Timestamp,
}

impl FileSink {
    /// A sink called `file:` and the absolute form of `path`. Nothing is touched until it is opened.
    pub fn new(path: impl AsRef<Path>, format: Format) -> Self {
        Self::with_disk(Arc::new(LocalDisk), path, format)
    }

    /// Like [`new`](Self::new), but opens, writes and syncs regular files through `disk`. A test can pass
    /// a disk that fills up or loses unsynced writes.
    pub fn with_disk(disk: Arc<dyn Disk>, path: impl AsRef<Path>, format: Format) -> Self {
        // A path with no absolute form cannot be opened either, so `open` reports the error.
        let path = std::path::absolute(&path).unwrap_or_else(|_| path.as_ref().to_owned());
        let name = format!("file:{}", path.display());
        let file = RegularFile::new(disk, path);
        let (scratch, stream, compressor, rolling) = Default::default();
        Self { name, format, scratch, stream, compressor, file, rolling, rolls_at: Timestamp::MAX }
    }

    /// Sets when the file is rolled. That happens only while everything in the file is committed, so each
    /// event is still in exactly one file.
    #[must_use]
    pub fn rolling(self, rolling: Rolling) -> Self {
        Self { rolling, ..self }
    }

    fn is_stream(&self) -> bool {
        let RegularFile { disk, path, .. } = &self.file;
        // These can lead to a regular file, but to a different one in each run.
        let descriptors = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
        descriptors.iter().any(|name| path.starts_with(name))
            || disk.info(path).is_ok_and(|info| !info.is_regular)
    }

    /// Whether the file is, or will be made, on the file system of `dir`.
    fn shares_device_with(&self, dir: &Path) -> bool {
        let device =
            |path: &Path| path.ancestors().find_map(|it| self.file.disk.info(it).ok()).map(|it| it.id.device);
        device(dir).is_some_and(|known| device(&self.file.path) == Some(known))
    }

    fn open_regular(&mut self, mark: Option<Mark>) -> io::Result<()> {
        // Opening may truncate the file, which would change its modification time.
        self.rolls_at = self.rolling.period_end_of_file(&self.file.path, Timestamp::now());
        self.file.open(mark)?;
        self.compress()
    }

    fn compress(&mut self) -> io::Result<()> {
        let Some(compression) = self.rolling.compression else { return Ok(()) };
        let new = || Compressor::new(self.file.disk.clone(), compression);
        self.compressor.get_or_insert_with(new).wake([self.file.real_path()])
    }

    fn send(
        &mut self,
        write: impl FnOnce(&mut Vec<u8>, &mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Fault> {
        if let Some(stream) = &mut self.stream {
            return stream.send(|out| write(&mut self.scratch, out));
        }
        let written = self.file.writable().and_then(|output| write(&mut self.scratch, output));
        written.map_err(|error| fault(error, &self.file.path))
    }
}

impl Sink for FileSink {
    fn name(&self) -> &str {
        &self.name
    }

    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        let path = &self.file.path;
        if !self.is_stream() {
            self.stream = None;
            let mark = Mark::from_bytes(mark.unwrap_or_default()).map_err(CodecError::into_fault)?;
            self.open_regular(mark).map_err(|error| fault(error, &self.file.path))?;
        } else if !self.rolling.is_off() {
            return Err(Fault::new(FaultKind::Config, "only an ordinary file can be rolled"));
        } else if self.stream.is_none() {
            self.stream = Some(Stream::open(path).map_err(|error| fault(error, path))?);
        }
        Ok(self.take_notices())
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        let format = self.format;
        self.send(|scratch, out| format.write(batch, scratch, out).map(drop))
    }

    fn set_up(&mut self, setup: &mut Setup) {
        setup.output_paths.extend([self.file.path.clone(), side_file(&self.file.path)]);
        setup.can_skip_queue =
            !self.is_stream() && setup.state_dir.as_ref().is_some_and(|dir| self.shares_device_with(dir));
        let format = self.format;
        setup.encode_with(move || format.encoder());
    }

    fn write_encoded(&mut self, _: &Batch, encoded: &[u8]) -> Result<(), Fault> {
        self.send(|_, out| out.write_all(encoded))
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        match &mut self.stream {
            Some(stream) => Ok(stream.flush_for_commit()),
            None => self.file.flush().map_err(|error| fault(error, &self.file.path)),
        }
    }

    fn housekeeping(&mut self) -> Option<&mut dyn Housekeeping> {
        Some(self)
    }
}

impl Housekeeping for FileSink {
    fn take_notices(&mut self) -> Vec<Notice> {
        self.file.notices.extend(self.compressor.as_ref().and_then(Compressor::take_failure));
        std::mem::take(&mut self.file.notices)
    }

    fn next_due(&self) -> Option<Timestamp> {
        let size_bytes = self.file.output.as_ref().filter(|_| !self.rolling.is_off())?.end();
        Some(if self.rolling.is_full(size_bytes) { Timestamp::MIN } else { self.rolls_at })
    }

    fn run(&mut self, now: Timestamp) -> Result<(), Fault> {
        let rolled = self.file.roll(now).and_then(|()| self.compress());
        self.rolls_at = self.rolling.period_end(now);
        rolled.map_err(|error| fault(error, &self.file.path))
    }

    fn finish(&mut self) {
        self.compressor.iter_mut().for_each(Compressor::finish);
    }
}
