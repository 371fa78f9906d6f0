//! Which files make up the log, and places in it.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::disk::{Access, Disk, DiskFile, LocalDisk};

use crate::error::{At, StateError};
use crate::state::folder::SEGMENTS;

const POSITION_VERSION: u8 = 1;
const LOCK_TRIES: u32 = 300;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

/// A place between two frames. The default is the start of the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The segment, which is named after the number of events before it.
    pub segment: u64,
    /// The bytes of that segment before this place.
    pub offset: u64,
    /// The events of the whole log before this place.
    pub events: u64,
}

impl Position {
    /// The place before the first frame of `segment`.
    #[doc(hidden)]
    pub fn start_of(segment: u64) -> Self {
        Self { segment, offset: 0, events: segment }
    }

    /// The stored form, which is also the store's mark.
    pub fn to_bytes(self) -> Vec<u8> {
        let numbers = [self.segment, self.offset, self.events].map(u64::to_le_bytes);
        [&[POSITION_VERSION], numbers.as_flattened()].concat()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) made. Anything else gives `None`.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let ([segment, offset, events], []) = bytes.strip_prefix(&[POSITION_VERSION])?.as_chunks() else {
            return None;
        };
        let [segment, offset, events] = [*segment, *offset, *events].map(u64::from_le_bytes);
        (segment <= events).then_some(Self { segment, offset, events })
    }
}

/// One file of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentFile {
    /// The number of events before it.
    pub first_event: u64,
    /// Its length.
    pub size_bytes: u64,
}

/// The folder of segments in a state folder.
#[derive(Clone, Debug)]
pub struct Segments {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) dir: PathBuf,
}

/// The folder's contents at one moment, in order.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub(crate) segments: Vec<u64>,
    /// Events that were removed on purpose, which tells retention from loss.
    pub(crate) removed: Vec<Range<u64>>,
}

impl Listing {
    /// The first segment after `segment`.
    pub(crate) fn after(&self, segment: u64) -> Option<u64> {
        self.segments.get(self.segments.partition_point(|first| *first <= segment)).copied()
    }

    /// Where the events of `segment` end at the latest.
    pub(crate) fn end_of(&self, segment: u64) -> u64 {
        let gone = self.removed.get(self.removed.partition_point(|gone| gone.start <= segment));
        gone.map(|gone| gone.start).into_iter().chain(self.after(segment)).min().unwrap_or(u64::MAX)
    }

    /// How many of `events` were not removed on purpose.
    pub(crate) fn count_kept(&self, events: Range<u64>) -> u64 {
        let (mut kept, mut from) = (0, events.start);
        for removed in &self.removed {
            kept += removed.start.min(events.end).saturating_sub(from);
            from = from.max(removed.end);
        }
        kept + events.end.saturating_sub(from)
    }
}

impl Segments {
    /// The segments of the state folder `state_dir`. Nothing is read or made yet.
    pub fn new(state_dir: impl AsRef<Path>) -> Self {
        Self::on(Arc::new(LocalDisk), state_dir)
    }

    /// Like [`new`](Self::new), on another disk.
    pub fn on(disk: Arc<dyn Disk>, state_dir: impl AsRef<Path>) -> Self {
        Self { disk, dir: state_dir.as_ref().join(SEGMENTS) }
    }

    pub(crate) fn path(&self, segment: u64) -> PathBuf {
        self.dir.join(format!("{segment:020}.seg"))
    }

    fn tombstone(&self, events: &Range<u64>) -> PathBuf {
        self.dir.join(format!("{:020}-{:020}.gone", events.start, events.end))
    }

    pub(crate) fn listing(&self) -> Result<Listing, StateError> {
        let names = match self.disk.list(&self.dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            other => other.at(&self.dir)?,
        };
        let number = |text: &str| text.parse::<u64>().ok().filter(|_| text.len() == 20);
        let range = |name: &str| {
            let (start, end) = name.strip_suffix(".gone")?.split_once('-')?;
            Some(number(start)?..number(end)?)
        };
        let mut listing = Listing::default();
        for name in names.iter().filter_map(|name| name.to_str()) {
            listing.segments.extend(name.strip_suffix(".seg").and_then(number));
            listing.removed.extend(range(name));
        }
        listing.segments.sort_unstable();
        listing.removed.sort_unstable_by_key(|events| events.start);
        Ok(listing)
    }

    /// The length of a segment, or `None` if it is not there.
    pub(crate) fn size_bytes(&self, segment: u64) -> Result<Option<u64>, StateError> {
        let path = self.path(segment);
        match self.disk.info(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => Ok(Some(other.at(&path)?.size_bytes)),
        }
    }

    /// The segments that are there, oldest first.
    ///
    /// # Errors
    ///
    /// If the folder cannot be read.
    pub fn list(&self) -> Result<Vec<SegmentFile>, StateError> {
        let describe = |first_event| {
            Ok(self.size_bytes(first_event)?.map(|size_bytes| SegmentFile { first_event, size_bytes }))
        };
        self.listing()?.segments.into_iter().map(describe).filter_map(Result::transpose).collect()
    }

    /// Deletes each segment that holds only events whose numbers are in `events`, and returns the bytes
    /// freed. Readers then pass over them with no report. The segment that holds `committed`, the store's
    /// committed mark, always stays.
    ///
    /// It needs no free space and no commit, and may run beside the writer and readers. It waits for a few
    /// seconds if another process is removing segments.
    ///
    /// # Errors
    ///
    /// If a segment cannot be deleted. Those before it have been.
    pub fn remove(&self, events: Range<u64>, committed: Position) -> Result<u64, StateError> {
        let _alone = self.lock()?;
        let listing = self.listing()?;
        let mut tombstones = listing.removed.clone();
        let mut freed_bytes = 0;
        for &first in
            listing.segments.iter().filter(|first| (events.start..committed.segment).contains(first))
        {
            let next = listing.after(first).unwrap_or(u64::MAX).min(committed.segment);
            let end =
                tombstones.iter().map(|gone| gone.start).filter(|start| *start > first).fold(next, u64::min);
            if end > events.end {
                break;
            }
            freed_bytes += self.size_bytes(first)?.unwrap_or(0);
            let segment = self.path(first);
            // The record is a name, because a rename works on a full disk. It must be durable before the
            // events go, or a power cut would make them look lost.
            if let Some(gone) = tombstones.iter_mut().find(|gone| (gone.start..=gone.end).contains(&first)) {
                let before = self.tombstone(gone);
                gone.end = gone.end.max(end);
                self.disk.rename(&before, &self.tombstone(gone)).at(&before)?;
                self.disk.sync_dir(&self.dir).at(&self.dir)?;
                self.disk.remove(&segment).at(&segment)?;
            } else {
                self.disk.rename(&segment, &self.tombstone(&(first..end))).at(&segment)?;
                tombstones.push(first..end);
                self.empty(&(first..end))?;
            }
        }
        // A crash may have come between an earlier rename and the emptying.
        tombstones.iter().try_for_each(|gone| self.empty(gone))?;
        Ok(freed_bytes)
    }

    /// Locks the folder itself, which takes no space. Not every file system can.
    fn lock(&self) -> Result<Option<Arc<dyn DiskFile>>, StateError> {
        let Ok(folder) = self.disk.open(&self.dir, Access::Read) else { return Ok(None) };
        for _ in 0..LOCK_TRIES {
            if folder.try_lock().unwrap_or(true) {
                return Ok(Some(folder));
            }
            std::thread::sleep(LOCK_PAUSE);
        }
        Err(std::io::Error::other("another process is removing segments")).at(&self.dir)
    }

    fn empty(&self, gone: &Range<u64>) -> Result<(), StateError> {
        let path = self.tombstone(gone);
        if self.disk.info(&path).at(&path)?.size_bytes == 0 {
            return Ok(());
        }
        // Whoever gave it this name may not have lived to make that durable.
        self.disk.sync_dir(&self.dir).at(&self.dir)?;
        self.disk.open(&path, Access::Write).and_then(|file| file.set_len(0)).at(&path)
    }
}
