//! Files that are named after the events in them, as a destination.

mod group;
mod journal;
mod output;
mod own_files;
mod path;
mod roller;
#[cfg(test)]
mod tests;

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fishweir_conditions::Template;
use fishweir_event::codec::CodecError;
use fishweir_event::disk::{Disk, LocalDisk};
use fishweir_event::sink::{Flushed, Housekeeping, OwnFiles, Setup};
use fishweir_event::{Batch, Event, Fault, Format, Notice, NoticeKind, Sink, Timestamp};
use parking_lot::Mutex;

use self::group::{FileLimit, Group, MemoryLimit};
use self::output::{Output, tagged};
use self::own_files::TemplateFiles;
use self::path::PathTemplate;
use self::roller::Unrolled;
use super::compress::Compressor;
use super::intent::Mark;
use super::regular::{fault, not_open};
use super::rolling::Rolling;

const MAX_FILES: usize = 100_000;
/// A file's size is known only once a group is written. So a group ends when it has this part of the size at which
/// files roll for one file, but not before it has [`MIN_GROUP_BYTES`].
const GROUPS_PER_ROLL: u64 = 8;
const MIN_GROUP_BYTES: u64 = 128 << 10;
/// After this long, a file can have another notice.
const NOTICE_PERIOD: Duration = Duration::from_hours(1);

/// Appends each event to the file that a [`Template`] names for it, exactly once.
///
/// ```
/// use fishweir_event::Format;
/// use fishweir_files::TemplatedFileSink;
///
/// let template = "{host}/{time:%Y-%m-%d}.log".parse()?;
/// let sink = TemplatedFileSink::new("/srv/archive", template, Format::Raw)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A value never leaves its path segment: slashes, control characters and a leading dot are percent-encoded, and a
/// missing value is `_missing`. Events whose file cannot be written, as when a folder has its name, go to a file
/// whose name begins with `_overflow`, with a notice.
///
/// Events are held in memory, and reach their files in the [sync](Flushed::sync) of their commit, which it asks
/// for early to stay within [`Setup::memory_limit_bytes`]. No file stays open. Recovery follows the rules of [`FileSink`](crate::FileSink).
#[derive(Debug)]
pub struct TemplatedFileSink {
    name: String,
    format: Format,
    scratch: Vec<u8>,
    output: Arc<Output>,
    /// The mark of the latest flush or opening.
    mark: Option<Mark>,
    group: Group,
    limit: FileLimit,
    memory: MemoryLimit,
    rolling: Rolling,
    unrolled: Arc<Mutex<Unrolled>>,
    /// The end of the current period, once the files of earlier runs have been found.
    rolls_at: Option<Timestamp>,
    compressor: Option<Compressor>,
    notices_since: Timestamp,
}

impl TemplatedFileSink {
    /// A sink called `file:` and the absolute form of `template`, which starts from `folder` if it is relative.
    /// Braces in `folder` are not a template. Nothing is touched until it is opened.
    ///
    /// # Errors
    ///
    /// [`FaultKind::Config`](fishweir_event::FaultKind::Config), if the template ends in a slash, or has a
    /// segment after its first value that is empty, `.` or `..`.
    pub fn new(folder: impl AsRef<Path>, template: Template, format: Format) -> Result<Self, Fault> {
        Self::with_disk(Arc::new(LocalDisk), folder, template, format)
    }

    /// Like [`new`](Self::new), but opens, writes and syncs files through `disk`.
    ///
    /// # Errors
    ///
    /// As for `new`.
    pub fn with_disk(
        disk: Arc<dyn Disk>,
        folder: impl AsRef<Path>,
        template: Template,
        format: Format,
    ) -> Result<Self, Fault> {
        let path = Arc::new(PathTemplate::new(folder.as_ref(), template)?);
        Ok(Self {
            name: format!("file:{}", path.whole.display()),
            format,
            scratch: Vec::new(),
            output: Arc::new(Output::new(disk, path, None)),
            mark: None,
            group: Group::default(),
            limit: FileLimit::new(MAX_FILES),
            memory: MemoryLimit::new(usize::MAX),
            rolling: Rolling::default(),
            unrolled: Arc::default(),
            rolls_at: None,
            compressor: None,
            notices_since: Timestamp::MIN,
        })
    }

    /// Sets when each file is rolled, even if it gets no more events. A rolled file has no successor until its
    /// next event.
    #[must_use]
    pub fn rolling(self, rolling: Rolling) -> Self {
        Self { rolling, ..self }
    }

    /// Sets how many files may get the events that are received in one hour of the clock: by default 100,000.
    /// Events for further files go to one overflow file, with a notice.
    #[must_use]
    pub fn max_files(self, max_files: NonZeroUsize) -> Self {
        Self { limit: FileLimit::new(max_files.get()), ..self }
    }

    /// The template, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.output.path.whole
    }

    fn folder(&self) -> &Path {
        &self.output.path.root
    }

    /// Recognises the files that it has written, for a source that runs without a pipeline.
    pub fn own_files(&self) -> Arc<dyn OwnFiles> {
        Arc::new(TemplateFiles::new(self.output.clone()))
    }

    fn add(&mut self, batch: &Batch, encoded: Option<&[u8]>) {
        if batch.received().since(self.notices_since) >= NOTICE_PERIOD {
            self.notices_since = batch.received();
            self.output.notices.lock().reported.clear();
        }
        self.group.add(batch, encoded, &self.output.path, &mut self.limit);
    }
}

impl Sink for TemplatedFileSink {
    fn name(&self) -> &str {
        &self.name
    }

    fn target_of(&self, event: &Event<'_>) -> Option<String> {
        let mut text = Vec::new();
        self.output.path.render(event, &mut text);
        Some(self.output.path.root.join(path::name(&text)).display().to_string())
    }

    fn set_up(&mut self, setup: &mut Setup) {
        if let Some(state_dir) = &setup.state_dir {
            self.output =
                Arc::new(Output::new(self.output.disk.clone(), self.output.path.clone(), Some(state_dir)));
        }
        self.memory = MemoryLimit::new(setup.memory_limit_bytes.unwrap_or(usize::MAX));
        // Sources may start before `open`, which reports any failure.
        let _ = self.output.journal.load();
        setup.output_files.push(self.own_files());
        let format = self.format;
        setup.encode_with(move || format.encoder());
    }

    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        (self.mark, self.group) = Default::default();
        let saved = Mark::from_bytes(mark.unwrap_or_default()).map_err(CodecError::into_fault)?;
        // The mark describes no file, even if a plain file of this name saved it.
        let Mark { owner, sequence, .. } = saved.unwrap_or_else(Mark::with_new_owner);
        let mark = Mark { owner: tagged(owner), sequence, ..Mark::default() };
        self.output.disk.create_dir_all(self.folder()).map_err(|error| fault(error, self.folder()))?;
        self.output.roll_back(&mark)?;
        // Files that were cut back may no longer be full.
        (self.mark, self.rolls_at, *self.unrolled.lock()) = (Some(mark), None, Unrolled::default());
        Ok(self.take_notices())
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        let mut scratch = std::mem::take(&mut self.scratch);
        let encoded = self.format.encoder().map(|mut it| it.encode(batch, &mut scratch)).transpose()?;
        self.add(batch, encoded.map(|()| &*scratch));
        self.scratch = scratch;
        Ok(())
    }

    fn write_encoded(&mut self, batch: &Batch, encoded: &[u8]) -> Result<(), Fault> {
        self.add(batch, Some(encoded));
        Ok(())
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        let last = self.mark.ok_or_else(not_open)?;
        let writes = self.memory.flush(std::mem::take(&mut self.group));
        let mark = self.mark.insert(Mark { sequence: last.sequence + u64::from(!writes.is_empty()), ..last });
        let mark = mark.to_bytes().map_err(CodecError::into_fault)?;
        if writes.is_empty() {
            return Ok(Flushed { mark, sync: None });
        }
        let (output, unrolled, rolling) = (self.output.clone(), self.unrolled.clone(), self.rolling);
        let sync =
            move || output.write(&writes, &last, |name, size| unrolled.lock().add(name, size, &rolling));
        Ok(Flushed { mark, sync: Some(Box::new(sync)) })
    }

    fn housekeeping(&mut self) -> Option<&mut dyn Housekeeping> {
        Some(self)
    }
}

impl Housekeeping for TemplatedFileSink {
    fn take_notices(&mut self) -> Vec<Notice> {
        let mut notices = std::mem::take(&mut self.output.notices.lock().waiting);
        notices.extend(self.compressor.as_ref().and_then(Compressor::take_failure));
        if std::mem::take(&mut self.limit.needs_notice) {
            let (max_files, overflow) =
                (self.limit.max_files, self.folder().join(self.output.path.overflow()));
            let message = format!(
                "has reached max_files, {max_files} in this hour; events for further files go to {}",
                overflow.display()
            );
            notices.push(Notice::new(NoticeKind::Safeguard, &self.name, message));
        }
        notices
    }

    fn next_due(&self) -> Option<Timestamp> {
        // Notices are collected after a flush, and a quiet pipeline has none unless this asks for one.
        if !self.output.notices.lock().waiting.is_empty() || self.memory.is_reached(&self.group) {
            return Some(Timestamp::MIN);
        }
        if self.rolling.is_off() {
            return None;
        }
        let unrolled = self.unrolled.lock();
        let group_bytes = self.rolling.size_bytes.map(|it| (it.get() / GROUPS_PER_ROLL).max(MIN_GROUP_BYTES));
        let is_due = !unrolled.due.is_empty()
            || unrolled.current.len() > self.limit.max_files
            || group_bytes.is_some_and(|limit| self.group.largest_bytes as u64 >= limit);
        Some(self.rolls_at.filter(|_| !is_due).unwrap_or(Timestamp::MIN))
    }

    fn run(&mut self, now: Timestamp) -> Result<(), Fault> {
        if self.rolling.is_off() {
            return Ok(());
        }
        let (owner, mut unrolled) = (self.mark.ok_or_else(not_open)?.owner, self.unrolled.lock());
        let mut to_compress = match self.rolls_at {
            None => unrolled.find(&self.output, owner, &self.rolling, now)?,
            Some(_) => Vec::new(),
        };
        // Rolling early bounds the memory for the names.
        if self.rolls_at.is_some_and(|end| end <= now) || unrolled.current.len() > self.limit.max_files {
            let Unrolled { due, current } = &mut *unrolled;
            due.append(current);
        }
        self.rolls_at = Some(self.rolling.period_end(now));
        unrolled.roll(&self.output, now, &mut to_compress)?;
        let Some(compression) = self.rolling.compression else { return Ok(()) };
        let compressor =
            self.compressor.get_or_insert_with(|| Compressor::new(self.output.disk.clone(), compression));
        compressor.wake(to_compress).map_err(|error| fault(error, &self.output.path.root))
    }

    fn finish(&mut self) {
        self.compressor.iter_mut().for_each(Compressor::finish);
    }
}
