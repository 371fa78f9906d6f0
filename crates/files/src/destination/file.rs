//! A file as a destination.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::codec::CodecError;
use fishweir_event::disk::{Disk, DiskFile, LocalDisk};
use fishweir_event::sink::{Flushed, Housekeeping, Setup};
use fishweir_event::{Batch, Fault, FaultKind, Format, Notice, NoticeKind, Sink, Timestamp};

use super::claim::Mark;
use super::compress::{Compressor, copy_permissions};
use super::output::{Output, side_file};
use super::rolling::{Rolling, STAMP_STEP_NANOS, parse_rolled, rolled_path};
use super::stream::Stream;

/// Appends events to a file, exactly once.
///
/// It makes the file and its folders if they are missing, and locks the file against other pipelines.
/// After a crash it cuts its own uncommitted bytes and no others: if someone has written after them, they
/// stay and their events repeat. If the file is rotated, truncated or deleted, it goes on in the file
/// that then has the name, with a notice.
///
/// A device, a FIFO or `/dev/stdout` cannot be cut, so it gets each event at least once. Opening a FIFO
/// waits for a reader.
#[derive(Debug)]
pub struct FileSink {
    name: String,
    format: Format,
    scratch: Vec<u8>,
    /// Set if the path leads to something that can only be written forwards.
    stream: Option<Stream>,
    /// Before `file`, so that it has stopped when the lock is released.
    compressor: Option<Compressor>,
    file: Regular,
    rolling: Rolling,
    /// The end of the period that the file's events were written in.
    rolls_at: Timestamp,
}

/// The sink's work on an ordinary file.
#[derive(Debug)]
struct Regular {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    output: Option<Output>,
    /// The mark of the latest flush or opening.
    last: Mark,
    unsynced: Vec<Arc<dyn DiskFile>>,
    /// Whether the file's name may not yet be durable.
    unsynced_name: bool,
    /// What it has said since it was opened, so that a busy neighbour causes one notice and not a flood.
    said: Vec<&'static str>,
    notices: Vec<Notice>,
}

const REPLACED: &str = "was rotated, replaced or removed; output goes on in the file that now has this name";
const REWRITTEN: &str = "was truncated or rewritten; output goes on at its end";
const SHARED: &str = "has bytes that something else appended; they are kept, and output goes on after them. \
                      If a run was interrupted before they came, its last events repeat";
const UNCLAIMED: &str = "takes no extended attribute, and no file can be made beside it to record what was \
                         written; after a crash the last events will repeat";

impl FileSink {
    /// A sink called `file:` and the absolute form of `path`. Nothing is touched until it is opened.
    pub fn new(path: impl AsRef<Path>, format: Format) -> Self {
        Self::on(Arc::new(LocalDisk), path, format)
    }

    /// Like [`new`](Self::new), on another disk.
    #[doc(hidden)]
    pub fn on(disk: Arc<dyn Disk>, path: impl AsRef<Path>, format: Format) -> Self {
        // What has no absolute form cannot be opened either, which is when the error is reported.
        let path = std::path::absolute(&path).unwrap_or_else(|_| path.as_ref().to_owned());
        let name = format!("file:{}", path.display());
        let (last, unsynced, said, notices) = Default::default();
        let file = Regular { disk, path, output: None, last, unsynced, unsynced_name: false, said, notices };
        let (scratch, stream, compressor, rolling) = Default::default();
        Self { name, format, scratch, stream, compressor, file, rolling, rolls_at: Timestamp::MAX }
    }

    /// Has it roll its file. It does so only while everything in the file is committed, so each event is
    /// still in exactly one file.
    #[must_use]
    pub fn rolling(self, rolling: Rolling) -> Self {
        Self { rolling, ..self }
    }

    fn open_regular(&mut self, mark: Option<Mark>) -> io::Result<()> {
        // Opening may cut the file, which changes this time.
        let written = std::fs::metadata(&self.file.path).and_then(|found| found.modified());
        let written = written.map_or(Timestamp::MAX, Timestamp::from);
        self.rolls_at = self.rolling.period_end(written.min(Timestamp::now()));
        self.file.open(mark)?;
        self.compress()
    }

    fn compress(&mut self) -> io::Result<()> {
        let Some(compression) = self.rolling.compression else { return Ok(()) };
        let new = || Compressor::new(self.file.disk.clone(), self.file.real_path(), compression);
        self.compressor.get_or_insert_with(new).wake()
    }

    fn send(
        &mut self,
        write: impl FnOnce(&mut Vec<u8>, &mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Fault> {
        if let Some(stream) = &mut self.stream {
            return stream.send(|out| write(&mut self.scratch, out));
        }
        let written = self.file.ready().and_then(|output| write(&mut self.scratch, output));
        written.map_err(|error| fault(error, &self.file.path))
    }
}

fn fault(error: io::Error, path: &Path) -> Fault {
    use ErrorKind::*;
    let kind = match error.kind() {
        IsADirectory | NotADirectory | InvalidFilename | AlreadyExists => FaultKind::Config,
        PermissionDenied | ReadOnlyFilesystem | ResourceBusy | NotFound | FileTooLarge => FaultKind::Fatal,
        _ => FaultKind::Temporary,
    };
    Fault::new(kind, error).at(path.display())
}

impl Sink for FileSink {
    fn name(&self) -> &str {
        &self.name
    }

    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        let Regular { disk, path, .. } = &self.file;
        // These can lead to an ordinary file, but to another one in each run.
        let descriptors = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
        let is_stream = descriptors.iter().any(|name| path.starts_with(name))
            || disk.info(path).is_ok_and(|found| !found.is_regular);
        if !is_stream {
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
        let is_full = self.rolling.size_bytes.is_some_and(|limit| size_bytes >= limit.get());
        Some(if is_full { Timestamp::MIN } else { self.rolls_at })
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

impl Regular {
    fn open(&mut self, mark: Option<Mark>) -> io::Result<()> {
        self.unsynced.clear();
        self.said.clear();
        self.last = mark.unwrap_or_else(|| Mark { owner: RandomState::new().hash_one(0), ..Mark::default() });
        let last = self.last;
        if self.output.as_ref().is_some_and(|output| self.size_if_named(output).is_none()) {
            self.output = None;
        }
        // A file that is still open stays so, with its lock and with a claim that a full disk may have refused.
        let output = match self.output.take() {
            Some(output) => output,
            None => self.lock()?,
        };
        let output = self.output.insert(output);
        let was_cut = output.return_to(&last)?;
        let found = output.examine(&last)?;
        let file = output.file.clone();

        let moved = mark.is_some() && found.inode != last.inode;
        if moved {
            self.cut_rotated()?;
        }
        let is_known = mark.is_some() && !moved && found.holds_mark;
        self.unsynced_name = !is_known || last.size_bytes == 0;
        // The next mark will cover bytes that whoever wrote them may not have synced.
        if was_cut || found.size_bytes > 0 && !(is_known && found.size_bytes == last.size_bytes) {
            self.unsynced.push(file);
        }
        match mark {
            Some(_) if !found.holds_mark => self.say(if moved { REPLACED } else { REWRITTEN }),
            Some(_) if found.size_bytes > last.size_bytes => self.say(SHARED),
            _ => {}
        }
        Ok(())
    }

    fn lock(&self) -> io::Result<Output> {
        self.path.parent().map(|dir| self.disk.create_dir_all(dir)).transpose()?;
        Output::lock(&self.disk, &self.path, side_file(&self.path))?.ok_or_else(|| {
            io::Error::new(
                ErrorKind::ResourceBusy,
                "another pipeline is writing this file; give each its own",
            )
        })
    }

    /// Takes the uncommitted tail off the file of the mark, if that was renamed within its folder. One that
    /// is out of reach keeps it.
    fn cut_rotated(&mut self) -> io::Result<()> {
        let dir = self.path.parent().unwrap_or(&self.path);
        let is_marked = |path: &PathBuf| {
            self.disk.info(path).is_ok_and(|found| found.is_regular && found.id.inode == self.last.inode)
        };
        let path = self.disk.list(dir).into_iter().flatten().map(|name| dir.join(name)).find(is_marked);
        let rotated = path.and_then(|path| Output::lock(&self.disk, &path, side_file(&self.path)).ok()?);
        if let Some(mut rotated) = rotated
            && rotated.return_to(&self.last)?
        {
            self.unsynced.push(rotated.file);
        }
        Ok(())
    }

    /// A link stays as it is, and the file that it leads to is rolled.
    fn real_path(&self) -> PathBuf {
        let target = self.path.is_symlink().then(|| std::fs::canonicalize(&self.path).ok()).flatten();
        target.unwrap_or_else(|| self.path.clone())
    }

    /// Renames the file, all of which is committed, and begins another.
    fn roll(&mut self, now: Timestamp) -> io::Result<()> {
        if self.ready()?.end() == 0 {
            return Ok(());
        }
        let live = self.real_path();
        let dir = live.parent().unwrap_or(&live);
        // Names stay distinct and in order, whatever the clock does.
        let earlier =
            self.disk.list(dir)?.into_iter().filter_map(|it| Some(parse_rolled(&live, &dir.join(it))?.0));
        let after = |time: Timestamp| Timestamp::from_nanos(time.as_nanos().saturating_add(STAMP_STEP_NANOS));
        let rolled = rolled_path(&live, earlier.map(after).fold(now, Timestamp::max));
        // Others may have added to it.
        self.unsynced.drain(..).try_for_each(|file| file.sync_data())?;
        self.disk.rename(&live, &rolled)?;
        self.disk.sync_dir(dir)?;
        let mut output = self.lock()?;
        copy_permissions(&rolled, &live);
        output.begin_stretch(&self.last)?;
        self.unsynced.push(output.file.clone());
        (self.output, self.unsynced_name) = (Some(output), true);
        Ok(())
    }

    /// The length of `output`, if the path still leads to it.
    fn size_if_named(&self, output: &Output) -> Option<u64> {
        self.disk.info(&self.path).ok().filter(|found| found.id == output.id).map(|found| found.size_bytes)
    }

    /// The file to write the next batch to, after a look at what others have done to it.
    fn ready(&mut self) -> io::Result<&mut Output> {
        let mut output = self.output.take().ok_or_else(not_open)?;
        match self.size_if_named(&output) {
            Some(size_bytes) if size_bytes == output.end() => {}
            Some(size_bytes) => {
                self.say(if size_bytes < output.end() { REWRITTEN } else { SHARED });
                output.begin_stretch(&self.last)?;
            }
            None => {
                output = self.lock()?;
                output.begin_stretch(&self.last)?;
                self.unsynced_name = true;
                self.said.clear();
                self.say(REPLACED);
            }
        }
        if self.unsynced.last().is_none_or(|last| !Arc::ptr_eq(last, &output.file)) {
            self.unsynced.push(output.file.clone());
        }
        Ok(self.output.insert(output))
    }

    fn flush(&mut self) -> io::Result<Flushed> {
        let output = self.output.as_mut().ok_or_else(not_open)?;
        let size_bytes = output.end();
        let now =
            Mark { inode: output.id.inode, size_bytes, hash: output.hash_before(size_bytes)?, ..self.last };
        if now != self.last || !self.unsynced.is_empty() {
            self.last = Mark { sequence: now.sequence + 1, ..now };
            output.flushed(&self.last);
        }
        if output.unclaimed.take().is_some() {
            self.say(UNCLAIMED);
        }
        let mark = self.last.to_bytes().map_err(io::Error::other)?;
        if self.unsynced.is_empty() {
            return Ok(Flushed { mark, sync: None });
        }
        let (files, name) = (std::mem::take(&mut self.unsynced), std::mem::take(&mut self.unsynced_name));
        let (disk, path) = (self.disk.clone(), self.path.clone());
        let sync = move || {
            files.iter().try_for_each(|file| file.sync_data()).map_err(|error| fault(error, &path))?;
            // An earlier run may have made any of the folders and been killed. One that we cannot open is not one.
            for dir in path.ancestors().skip(1).filter(|_| name) {
                match disk.sync_dir(dir) {
                    Err(error)
                        if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound) => {}
                    other => other.map_err(|error| fault(error, dir))?,
                }
            }
            Ok(())
        };
        Ok(Flushed { mark, sync: Some(Box::new(sync)) })
    }

    fn say(&mut self, message: &'static str) {
        if !self.said.contains(&message) {
            self.said.push(message);
            self.notices.push(Notice::new(NoticeKind::Note, self.path.display(), message));
        }
    }
}

fn not_open() -> io::Error {
    io::Error::other("the output must be opened first")
}
