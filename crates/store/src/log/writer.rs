//! Appends frames to the log, as a sink.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::disk::{Access, DiskFile};
use fishweir_event::sink::{Encoder, Flushed, Setup};
use fishweir_event::{Batch, Fault, FaultKind, Notice, Sink, Timestamp};
use parking_lot::Mutex;

use super::compression::Compression;
use super::frame::{self, FrameEncoder};
use super::position::Position;
use super::recovery::Recovery;
use super::segments::Segments;
use super::summary;
use crate::error::At;

const SEGMENT_BYTES: u64 = 64 << 20;
/// Small batches share a frame of up to this size. A larger one would compress no better.
const SHARED_FRAME_BYTES: u64 = 256 << 10;
/// When batches arrive closer together than this, only those under [`TINY_BYTES`] share a frame. A sender may
/// be waiting, and a batch that is written at once is compressed while the previous commit is under way.
const BUSY_GAP: Duration = Duration::from_millis(10);
const TINY_BYTES: u64 = 4 << 10;
/// Frames this far apart are rare enough that there is time to compress them with zstd.
const ZSTD_GAP: Duration = Duration::from_millis(100);

/// Writes batches to the segment log, exactly once. Its mark is a [`Position`].
///
/// Use it only while holding the folder's [`StateWriter`](crate::StateWriter), whose lock keeps other writers out.
/// Nothing is made on disk before the first batch.
#[derive(Debug)]
pub struct StoreSink {
    segments: Segments,
    segment_bytes: u64,
    segment_events: u64,
    sealer: Sealer,
    /// Unset before `open`, and after a failure until the next `open`.
    tail: Option<Tail>,
    encoder: FrameEncoder,
    frame: Vec<u8>,
    /// Small batches that will share a frame, and their size including labels.
    buffered: Batch,
    buffered_bytes: u64,
    /// When the most recently written batch was received.
    last_received: Option<Timestamp>,
}

/// Tells a [`StoreSink`] from another thread to start a new segment, so that the current one can be removed.
#[derive(Clone, Debug, Default)]
pub struct Sealer(Arc<Mutex<Option<u64>>>);

impl Sealer {
    /// Ends `segment` at the next flush, if it is still being written. That flush's mark lies beyond it.
    pub fn seal(&self, segment: u64) {
        *self.0.lock() = Some(segment);
    }
}

#[derive(Debug, Default)]
struct Tail {
    end: Position,
    file: Option<Arc<dyn DiskFile>>,
    unsynced_files: Vec<(u64, Arc<dyn DiskFile>)>,
    unsynced_dirs: Vec<PathBuf>,
}

impl StoreSink {
    /// The name under which its mark and ledger are saved.
    pub const NAME: &str = "store";

    /// The store of the state folder `state_dir`.
    pub fn new(state_dir: impl AsRef<Path>) -> Self {
        Self::with_segments(Segments::new(state_dir))
    }

    /// The store made of `segments`, which may be on another disk.
    pub fn with_segments(segments: Segments) -> Self {
        let (sealer, tail, encoder, frame, buffered, buffered_bytes, last_received) = Default::default();
        Self {
            segments,
            segment_bytes: SEGMENT_BYTES,
            segment_events: u64::MAX,
            sealer,
            tail,
            encoder,
            frame,
            buffered,
            buffered_bytes,
            last_received,
        }
    }

    /// Starts a new segment once one has this many bytes: 64 MiB by default.
    #[must_use]
    pub fn segment_bytes(self, segment_bytes: u64) -> Self {
        Self { segment_bytes: segment_bytes.max(1), ..self }
    }

    /// Also starts a new segment once one has this many events.
    #[must_use]
    pub fn segment_events(self, segment_events: u64) -> Self {
        Self { segment_events: segment_events.max(1), ..self }
    }

    /// A handle with which another thread can end the current segment.
    pub fn sealer(&self) -> Sealer {
        self.sealer.clone()
    }

    fn take_tail(&mut self) -> Result<Tail, Fault> {
        self.tail.take().ok_or_else(|| Fault::new(FaultKind::Temporary, "the store must be opened first"))
    }

    fn gap_before(&self, batch: &Batch) -> Duration {
        self.last_received.map_or(Duration::MAX, |last| batch.received().since(last))
    }

    /// Buffers `batch` to share a frame with later ones, and says whether it did. If it did not, it has
    /// written out the buffer, so the caller can write `batch` next.
    fn try_buffer(&mut self, batch: &Batch) -> Result<bool, Fault> {
        let (max_bytes, mut bytes) =
            (SHARED_FRAME_BYTES.min(self.segment_bytes), batch.buffer().len() as u64);
        if bytes < max_bytes {
            bytes += batch.runs().map(|(run, _)| summary::size_bytes(&run.metadata) as u64).sum::<u64>();
        }
        let fits = |buffered_bytes: u64, buffered_events: usize| {
            buffered_bytes + bytes < max_bytes
                && (buffered_events + batch.len()) as u64 <= self.segment_events
        };
        let fits_alone = fits(0, 0);
        let is_wanted = !self.buffered.is_empty() || bytes < TINY_BYTES || self.gap_before(batch) >= BUSY_GAP;
        if !fits(self.buffered_bytes, self.buffered.len()) {
            self.write_buffered()?;
        }
        let is_buffered = fits_alone && is_wanted && self.tail.is_some();
        if is_buffered {
            self.buffered.merge(batch);
            self.buffered_bytes += bytes;
        }
        Ok(is_buffered)
    }

    fn write_buffered(&mut self) -> Result<(), Fault> {
        if self.buffered.is_empty() {
            return Ok(());
        }
        let mut buffered = std::mem::take(&mut self.buffered);
        let compression =
            if self.gap_before(&buffered) >= ZSTD_GAP { Compression::Zstd } else { Compression::Lz4 };
        let written = self
            .encoder
            .encode_with(compression, &buffered, &mut self.frame)
            .and_then(|()| self.append(&buffered));
        buffered.clear();
        (self.buffered, self.buffered_bytes) = (buffered, 0);
        written
    }

    /// Appends `self.frame`, which is that of `batch`.
    fn append(&mut self, batch: &Batch) -> Result<(), Fault> {
        if batch.is_empty() {
            return Ok(());
        }
        self.last_received = Some(batch.received());
        let mut tail = self.take_tail()?;
        if tail.end.offset >= self.segment_bytes || tail.end.events - tail.end.segment >= self.segment_events
        {
            (tail.end, tail.file) = (Position::start_of(tail.end.events), None);
        }
        let path = self.segments.path(tail.end.segment);
        let file = match tail.file.take() {
            Some(file) => file,
            None => self.open_segment(&mut tail, &path)?,
        };
        let header =
            self.frame.first_chunk_mut().ok_or_else(|| Fault::new(FaultKind::Fatal, "not a frame"))?;
        frame::stamp(header, tail.end);
        file.write_at(&self.frame, tail.end.offset).at(&path)?;
        if tail.unsynced_files.last().is_none_or(|(segment, _)| *segment != tail.end.segment) {
            tail.unsynced_files.push((tail.end.segment, file.clone()));
        }
        tail.end.offset += self.frame.len() as u64;
        tail.end.events += batch.len() as u64;
        self.tail = Some(Tail { file: Some(file), ..tail });
        Ok(())
    }

    fn open_segment(&self, tail: &mut Tail, path: &Path) -> Result<Arc<dyn DiskFile>, Fault> {
        let Segments { disk, dir } = &self.segments;
        if tail.end.offset == 0 {
            // Until an event is committed, the folder may be left from a run that never synced it.
            if tail.end.events == 0 || disk.info(dir).is_err() {
                disk.create_dir_all(dir).at(dir)?;
                tail.unsynced_dirs.extend(dir.parent().map(Path::to_owned));
            }
            if !tail.unsynced_dirs.contains(dir) {
                tail.unsynced_dirs.push(dir.clone());
            }
        }
        Ok(disk.open(path, Access::Write).at(path)?)
    }
}

impl Sink for StoreSink {
    fn name(&self) -> &str {
        Self::NAME
    }

    /// Nothing here is synced. If a power cut undoes a truncation, the same mark causes it again. The syncs
    /// before any later mark also make these truncations durable.
    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        (self.tail, self.buffered_bytes) = (None, 0);
        self.buffered.clear();
        let Recovery { end, tail_bytes, uncommitted, notices } = Recovery::decide(&self.segments, mark)?;
        for path in uncommitted.into_iter().map(|(segment, _)| self.segments.path(segment)) {
            self.segments.disk.remove(&path).at(&path)?;
        }
        if tail_bytes > 0 {
            let path = self.segments.path(end.segment);
            let file = self.segments.disk.open(&path, Access::Write).at(&path)?;
            file.set_len(end.offset).at(&path)?;
        }
        self.tail = Some(Tail { end, ..Tail::default() });
        Ok(notices)
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        if self.try_buffer(batch)? {
            return Ok(());
        }
        self.encoder.encode(batch, &mut self.frame)?;
        self.append(batch)
    }

    fn set_up(&mut self, setup: &mut Setup) {
        setup.output_paths.push(self.segments.dir.clone());
        setup.encode_with(|| Some(Box::new(FrameEncoder::default())));
    }

    fn write_encoded(&mut self, batch: &Batch, encoded: &[u8]) -> Result<(), Fault> {
        self.write_buffered()?;
        encoded.clone_into(&mut self.frame);
        self.append(batch)
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        self.write_buffered()?;
        let Tail { mut end, mut file, unsynced_files, unsynced_dirs } = self.take_tail()?;
        if *self.sealer.0.lock() == Some(end.segment) {
            (end, file) = (Position::start_of(end.events), None);
        }
        self.tail = Some(Tail { end, file, ..Tail::default() });
        let mark = end.to_bytes();
        if unsynced_files.is_empty() {
            return Ok(Flushed { mark, sync: None });
        }
        let segments = self.segments.clone();
        let sync = move || {
            for (segment, file) in unsynced_files {
                let path = segments.path(segment);
                // Writing and syncing a deleted file succeeds, so check that the path still leads to it.
                // After this fault, the frames are written again to a new segment.
                let id = file.sync_data().and_then(|()| file.info()).at(&path)?.id;
                if !segments.disk.leads_to(&path, id).at(&path)? {
                    return Err(
                        Fault::new(FaultKind::Temporary, "it was deleted or replaced").at(path.display())
                    );
                }
            }
            Ok(unsynced_dirs.iter().try_for_each(|dir| segments.disk.sync_dir(dir).at(dir))?)
        };
        Ok(Flushed { mark, sync: Some(Box::new(sync)) })
    }
}
