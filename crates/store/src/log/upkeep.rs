//! What a limit or a retention needs to know of the log.

use std::ops::Range;

use fishweir_event::Timestamp;
use fishweir_event::disk::Space;

use super::layout::{Position, Segments};
use super::walk::{Step, Walk};
use crate::error::{At, StateError};

/// The committed part of one segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The numbers of its events.
    pub events: Range<u64>,
    /// Their size.
    pub size_bytes: u64,
}

impl Segments {
    /// What is there of the log up to `committed`, oldest first.
    ///
    /// # Errors
    ///
    /// If the folder cannot be read.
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

    /// The number of the oldest event that is there and has not been removed. A crash can leave a segment
    /// behind whose removal is on record.
    ///
    /// # Errors
    ///
    /// If the folder cannot be read.
    pub fn first_kept(&self, committed: Position) -> Result<u64, StateError> {
        let listing = self.listing()?;
        let first =
            listing.segments.iter().find(|&&first| listing.count_kept(first..first.saturating_add(1)) > 0);
        Ok(first.map_or(committed.events, |first| committed.events.min(*first)))
    }

    /// When the newest batch of `extent` was received, if any of it can be read.
    ///
    /// # Errors
    ///
    /// If the system refuses a read.
    pub fn last_received(&self, extent: &Extent) -> Result<Option<Timestamp>, StateError> {
        let (mut walk, mut last) = (Walk::new(self.clone()), None);
        let (segment, events) = (extent.events.start, extent.events.end);
        walk.seek(Position::start_of(segment));
        walk.set_end(Position { segment, offset: extent.size_bytes, events })?;
        loop {
            match walk.step()? {
                Step::Frame(header) => {
                    last = last.max(Some(header.received));
                    walk.pass(&header);
                }
                Step::Damage(_) => {}
                Step::End => return Ok(last),
            }
        }
    }

    /// The size of the file system that the segments are on, or will be.
    ///
    /// # Errors
    ///
    /// If it does not say.
    pub fn space(&self) -> Result<Space, StateError> {
        let state_dir = self.dir.parent().unwrap_or(&self.dir);
        self.disk.space(&self.dir).or_else(|_| self.disk.space(state_dir)).at(state_dir)
    }
}
