//! Measures the log and deletes segments, for the queue limit and for retention.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::Timestamp;
use fishweir_event::disk::{Access, DiskFile, Space};

use super::position::Position;
use super::scanner::Scanner;
use super::segments::Segments;
use crate::error::{At, StateError};

const LOCK_TRIES: u32 = 300;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

/// The committed part of one segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The numbers of its events.
    pub events: Range<u64>,
    /// Their size.
    pub size_bytes: u64,
}

impl Segments {
    /// The extent of each segment up to `committed`, oldest first.
    pub fn extents(&self, committed: Position) -> Result<Vec<Extent>, StateError> {
        let (listing, mut extents) = (self.listing()?, Vec::new());
        for &first in listing.segments.iter().filter(|first| Position::start_of(**first) < committed) {
            let Some(size_bytes) = self.size_bytes(first)? else { continue };
            let limit_bytes = if first == committed.segment { committed.offset } else { u64::MAX };
            let events = first..listing.end_of(first).min(committed.events);
            extents.push(Extent { events, size_bytes: size_bytes.min(limit_bytes) });
        }
        Ok(extents)
    }

    /// The number of the oldest event that has not been removed. It skips a segment that has a tombstone but
    /// was left behind by a crash.
    pub fn first_kept(&self, committed: Position) -> Result<u64, StateError> {
        let listing = self.listing()?;
        let first =
            listing.segments.iter().find(|&&first| listing.count_kept(first..first.saturating_add(1)) > 0);
        Ok(first.map_or(committed.events, |first| committed.events.min(*first)))
    }

    /// When the newest batch of `extent` was received, if any of it can be read.
    pub fn last_received(&self, extent: &Extent) -> Result<Option<Timestamp>, StateError> {
        let Range { start: segment, end: events } = extent.events;
        let end = Position { segment, offset: extent.size_bytes, events };
        let (mut scanner, mut last) = (Scanner::between(self, Position::start_of(segment), end)?, None);
        while let Some(header) = scanner.next_intact()? {
            last = last.max(Some(header.received));
            scanner.advance(&header);
        }
        Ok(last)
    }

    /// The size and free space of the file system that the segments are on, or will be on.
    pub fn space(&self) -> Result<Space, StateError> {
        let state_dir = self.dir.parent().unwrap_or(&self.dir);
        self.disk.space(&self.dir).or_else(|_| self.disk.space(state_dir)).at(state_dir)
    }

    /// Deletes each segment whose event numbers all lie in `events`, and returns the bytes freed. Readers
    /// skip those events and report no damage. The segment that holds `committed` always stays.
    ///
    /// It needs no free space and no commit, and may run beside the writer and readers. It waits for a few
    /// seconds if another process is removing segments.
    ///
    /// # Errors
    ///
    /// If a segment cannot be deleted. Those before it have been.
    pub fn remove(&self, events: Range<u64>, committed: Position) -> Result<u64, StateError> {
        let _lock = self.lock()?;
        let listing = self.listing()?;
        let mut tombstones = listing.removed.clone();
        let mut freed_bytes = 0;
        for &first in
            listing.segments.iter().filter(|first| (events.start..committed.segment).contains(first))
        {
            let next = listing.after(first).unwrap_or(u64::MAX).min(committed.segment);
            let end = tombstones
                .iter()
                .map(|removed| removed.start)
                .filter(|start| *start > first)
                .fold(next, u64::min);
            if end > events.end {
                break;
            }
            freed_bytes += self.size_bytes(first)?.unwrap_or(0);
            let segment = self.path(first);
            // The tombstone is only a file name, because a rename works on a full disk. It must be durable
            // before the events are deleted, or a power cut would make them look lost.
            if let Some(removed) =
                tombstones.iter_mut().find(|removed| (removed.start..=removed.end).contains(&first))
            {
                let before = self.tombstone(removed);
                removed.end = removed.end.max(end);
                self.disk.rename(&before, &self.tombstone(removed)).at(&before)?;
                self.disk.sync_dir(&self.dir).at(&self.dir)?;
                self.disk.remove(&segment).at(&segment)?;
            } else {
                self.disk.rename(&segment, &self.tombstone(&(first..end))).at(&segment)?;
                tombstones.push(first..end);
                self.truncate_tombstone(&(first..end))?;
            }
        }
        // A crash may have left a segment renamed to a tombstone but not yet truncated.
        tombstones.iter().try_for_each(|removed| self.truncate_tombstone(removed))?;
        Ok(freed_bytes)
    }

    /// Locks the folder itself, which needs no disk space. Where the file system cannot, removal goes on
    /// without the lock.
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

    fn tombstone(&self, events: &Range<u64>) -> PathBuf {
        self.dir.join(format!("{:020}-{:020}.gone", events.start, events.end))
    }

    fn truncate_tombstone(&self, removed: &Range<u64>) -> Result<(), StateError> {
        let path = self.tombstone(removed);
        if self.disk.info(&path).at(&path)?.size_bytes == 0 {
            return Ok(());
        }
        // The process that renamed it may have crashed before syncing the folder.
        self.disk.sync_dir(&self.dir).at(&self.dir)?;
        self.disk.open(&path, Access::Write).and_then(|file| file.set_len(0)).at(&path)
    }
}
