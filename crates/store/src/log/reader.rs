//! Reads frames back into batches, through a filter.

use fishweir_event::{Batch, Timestamp};

use super::frame::{HEADER_BYTES, Header};
use super::position::Position;
use super::scanner::{Damage, Scanner, Step};
use super::segments::Segments;
use super::summary::SummaryEntry;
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

/// Reads the log up to an end that the caller sets, for a caller that learns of commits by itself. Most
/// callers want a [`StoreReader`](crate::StoreReader), which finds the end in the database.
#[derive(Debug)]
pub struct LogReader {
    scanner: Scanner,
    filter: Filter,
    /// Frames whose events are all earlier are skipped.
    floor: Option<Timestamp>,
    stored: Vec<u8>,
    columns: Vec<u8>,
}

impl LogReader {
    /// A reader at the start of the log, with nothing to read until [`set_end`](Self::set_end).
    pub fn new(segments: Segments, filter: Filter) -> Self {
        Self { scanner: Scanner::new(segments), filter, floor: None, stored: Vec::new(), columns: Vec::new() }
    }

    /// Lets it read up to `end`, which must be a committed mark of the store.
    ///
    /// # Errors
    ///
    /// If the folder cannot be read.
    pub fn set_end(&mut self, end: Position) -> Result<(), StateError> {
        self.scanner.set_end(end)
    }

    /// How far it may read.
    pub fn end(&self) -> Position {
        self.scanner.end()
    }

    /// The position after everything read so far.
    pub fn position(&self) -> Position {
        self.scanner.position()
    }

    /// Continues from what [`position`](Self::position) or [`end`](Self::end) returned, in any run.
    pub fn seek(&mut self, position: Position) {
        self.scanner.seek(position);
    }

    pub(crate) fn filter(&self) -> &Filter {
        &self.filter
    }

    /// Skips the frames that end before `time`. Unlike a filter, it leaves the other frames whole.
    pub(crate) fn skip_frames_before(&mut self, time: Option<Timestamp>) {
        self.floor = time;
    }

    /// Replaces the contents of `batch` with the next events that pass the filter, or with none.
    ///
    /// # Errors
    ///
    /// If the system refuses a read. Nothing is skipped, and the call can be repeated.
    pub fn read(&mut self, batch: &mut Batch) -> Result<Read, StateError> {
        loop {
            batch.clear();
            let header = match self.scanner.step()? {
                Step::Frame(header) => header,
                Step::Damage(damage) => return Ok(Read::Damage(damage)),
                Step::End => return Ok(Read::End),
            };
            if self.load(&header, batch)? {
                self.scanner.advance(&header);
                if !batch.is_empty() {
                    return Ok(Read::Events);
                }
            } else if let Some(damage) = self.scanner.skip_unreadable(&header)? {
                batch.clear();
                return Ok(Read::Damage(damage));
            }
        }
    }

    /// Decodes the frame into `batch`, unless the filter rules it out first. Returns false if it is damaged.
    fn load(&mut self, header: &Header, batch: &mut Batch) -> Result<bool, StateError> {
        if !self.filter.overlaps(header.earliest, header.latest) || Some(header.latest) < self.floor {
            return Ok(true);
        }
        let Some(summary) = self.scanner.summary(header, &mut self.stored)? else { return Ok(false) };
        let filter = &self.filter;
        let may_pass =
            |it: &SummaryEntry| filter.overlaps(it.earliest, it.latest) && filter.may_admit(&it.metadata);
        if !summary.entries.iter().any(may_pass) {
            return Ok(true);
        }
        let body_at = self.scanner.position().offset + HEADER_BYTES as u64 + u64::from(header.summary_bytes);
        self.scanner.read(body_at, header.body_bytes() as usize, &mut self.stored)?;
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
