//! The files that make up the log.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::disk::{Disk, LocalDisk};

use super::position::Position;
use crate::error::{At, StateError, if_exists};
use crate::state::folder::{QUEUE_PREFIX, SEGMENTS, queue_folder};

/// One file of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentFile {
    /// The number of events before it.
    pub first_event: u64,
    /// Its length.
    pub size_bytes: u64,
}

/// The segment files of a state folder. Any process may use it, even while a pipeline writes.
///
/// An argument called `committed` must be the store's committed mark. Every method fails if the folder or a
/// segment cannot be read.
#[derive(Clone, Debug)]
pub struct Segments {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) dir: PathBuf,
}

/// The folder's contents at one moment, in order.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub(crate) segments: Vec<u64>,
    /// The ranges of events that have a tombstone: they were removed on purpose, and are not lost.
    pub(crate) removed: Vec<Range<u64>>,
}

impl Listing {
    /// The first segment after `segment`.
    pub(crate) fn after(&self, segment: u64) -> Option<u64> {
        self.segments.get(self.segments.partition_point(|first| *first <= segment)).copied()
    }

    /// An upper bound on the event numbers in `segment`.
    pub(crate) fn end_of(&self, segment: u64) -> u64 {
        let removed = self.removed.get(self.removed.partition_point(|removed| removed.start <= segment));
        removed.map(|removed| removed.start).into_iter().chain(self.after(segment)).min().unwrap_or(u64::MAX)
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
    /// The mark of a [routed](Self::routed) log is saved under this and its destination's name.
    pub const ROUTED_MARK_PREFIX: &str = "fishweir:route:";

    /// The segments of the state folder `state_dir`. Nothing is read or made yet.
    pub fn new(state_dir: impl AsRef<Path>) -> Self {
        Self::on(Arc::new(LocalDisk), state_dir)
    }

    /// Like [`new`](Self::new), on another disk.
    pub fn on(disk: Arc<dyn Disk>, state_dir: impl AsRef<Path>) -> Self {
        Self { disk, dir: state_dir.as_ref().join(SEGMENTS) }
    }

    /// The log, in the same state folder, in which only the events that are routed to `destination` wait.
    #[must_use]
    pub fn routed(&self, destination: &str) -> Self {
        Self { disk: self.disk.clone(), dir: self.dir.with_file_name(queue_folder(destination)) }
    }

    /// Each destination that has a [routed](Self::routed) log among the sinks' `marks`, and that log's end.
    pub fn routed_ends(marks: &BTreeMap<String, Vec<u8>>) -> impl Iterator<Item = (&str, Position)> {
        marks.iter().filter_map(|(name, mark)| {
            Some((name.strip_prefix(Self::ROUTED_MARK_PREFIX)?, Position::from_bytes(mark)?))
        })
    }

    /// Every routed log that has a folder, whether or not the database knows of it.
    pub(crate) fn routed_on_disk(&self) -> Result<Vec<Self>, StateError> {
        let state_dir = self.dir.parent().unwrap_or(&self.dir);
        let mut names = if_exists(self.disk.list(state_dir)).at(state_dir)?.unwrap_or_default();
        names.retain(|name| name.to_str().is_some_and(|name| name.starts_with(QUEUE_PREFIX)));
        names.sort_unstable();
        let logs = names.into_iter().map(|name| Self { disk: self.disk.clone(), dir: state_dir.join(name) });
        Ok(logs.filter(|log| log.disk.list(&log.dir).is_ok()).collect())
    }

    pub(crate) fn path(&self, segment: u64) -> PathBuf {
        self.dir.join(format!("{segment:020}.seg"))
    }

    pub(crate) fn listing(&self) -> Result<Listing, StateError> {
        let names = if_exists(self.disk.list(&self.dir)).at(&self.dir)?.unwrap_or_default();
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
        Ok(if_exists(self.disk.info(&path)).at(&path)?.map(|info| info.size_bytes))
    }

    /// The segment files that exist, oldest first.
    pub fn list(&self) -> Result<Vec<SegmentFile>, StateError> {
        let describe = |first_event| {
            Ok(self.size_bytes(first_event)?.map(|size_bytes| SegmentFile { first_event, size_bytes }))
        };
        self.listing()?.segments.into_iter().map(describe).filter_map(Result::transpose).collect()
    }
}
