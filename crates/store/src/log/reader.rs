//! Batches out of the log.

use fishweir_event::Batch;

use super::frame::{HEADER_BYTES, Header};
use super::layout::{Position, Segments};
use super::walk::{Damage, Step, Walk};
use crate::error::StateError;
use crate::filter::Filter;

/// What a read found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Read {
    /// The batch holds the next events, and at least one.
    Events,
    /// Events were skipped, which may or may not have passed the filter. Reading goes on after them.
    Damage(Damage),
    /// Everything committed has been read.
    End,
}

/// Reads segments up to an end that it is told, for a follower that hears of commits by itself. Most
/// callers want a [`StoreReader`](crate::StoreReader).
#[derive(Debug)]
pub struct LogReader {
    walk: Walk,
    filter: Filter,
    stored: Vec<u8>,
    columns: Vec<u8>,
}

impl LogReader {
    /// A reader at the start of the log, with nothing to read until [`set_end`](Self::set_end).
    pub fn new(segments: Segments, filter: Filter) -> Self {
        Self { walk: Walk::new(segments), filter, stored: Vec::new(), columns: Vec::new() }
    }

    /// Lets it read up to `end`, which must be a committed mark of the store.
    ///
    /// # Errors
    ///
    /// If the folder cannot be read.
    pub fn set_end(&mut self, end: Position) -> Result<(), StateError> {
        self.walk.set_end(end)
    }

    /// How far it may read.
    pub fn end(&self) -> Position {
        self.walk.end()
    }

    /// The place after everything read so far.
    pub fn position(&self) -> Position {
        self.walk.position()
    }

    /// Goes on from a place that [`position`](Self::position) or [`end`](Self::end) gave, in any run.
    pub fn seek(&mut self, position: Position) {
        self.walk.seek(position);
    }

    /// Replaces the contents of `batch` with the next events that pass the filter, or with none.
    ///
    /// # Errors
    ///
    /// If the system refuses a read. Nothing is skipped, and the call can be repeated.
    pub fn read(&mut self, batch: &mut Batch) -> Result<Read, StateError> {
        loop {
            batch.clear();
            let header = match self.walk.step()? {
                Step::Frame(header) => header,
                Step::Damage(damage) => return Ok(Read::Damage(damage)),
                Step::End => return Ok(Read::End),
            };
            if self.load(&header, batch)? {
                self.walk.pass(&header);
                if !batch.is_empty() {
                    return Ok(Read::Events);
                }
            } else if let Some(damage) = self.walk.give_up(&header)? {
                batch.clear();
                return Ok(Read::Damage(damage));
            }
        }
    }

    /// Does no more work on a frame than it takes to rule it out. Returns false if it is damaged.
    fn load(&mut self, header: &Header, batch: &mut Batch) -> Result<bool, StateError> {
        if !self.filter.overlaps(header.earliest, header.latest) {
            return Ok(true);
        }
        let summary_at = self.walk.position().offset + HEADER_BYTES as u64;
        self.walk.read(summary_at, header.summary_bytes as usize, &mut self.stored)?;
        let Some(summary) = header.summary(&self.stored) else { return Ok(false) };
        let filter = &self.filter;
        if !summary
            .feeds
            .iter()
            .any(|feed| filter.overlaps(feed.earliest, feed.latest) && filter.admits(&feed.metadata))
        {
            return Ok(true);
        }
        let body_at = summary_at + u64::from(header.summary_bytes);
        self.walk.read(body_at, header.body_bytes() as usize, &mut self.stored)?;
        if header.inflate_text(&summary, &self.stored, batch).is_none() {
            return Ok(false);
        }
        let text_bytes = batch.buffer().len();
        let Some(search) = filter.search(batch.buffer()) else { return Ok(true) };
        if header.index(summary, &self.stored, &mut self.columns, batch).is_none() {
            return Ok(false);
        }
        filter.apply(batch, text_bytes, search);
        Ok(true)
    }
}
