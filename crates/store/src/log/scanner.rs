//! Steps from one frame header to the next, and finds the next intact one after damage.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use fishweir_event::disk::{Access, DiskFile};
use fishweir_event::{Notice, NoticeKind};
use memchr::memmem;

use super::frame::{HEADER_BYTES, Header, MAGIC, Summary};
use super::position::Position;
use super::segments::{Listing, Segments};
use crate::error::{At, StateError, if_exists};

const SEARCH_BYTES: usize = 256 << 10;

/// Committed events that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The segment that held them. If whole segments are missing, it is the one before the gap.
    pub path: PathBuf,
    /// Where in it the damage starts.
    pub offset: u64,
    /// Exactly how many there were.
    pub events: u64,
}

impl Damage {
    /// Describes the damage for the operator.
    pub fn notice(&self) -> Notice {
        let Self { path, offset, events } = self;
        let message =
            format!("{events} stored events are damaged or missing from byte {offset}, and are skipped");
        Notice::new(NoticeKind::Lost, path.display(), message)
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.notice().fmt(f)
    }
}

pub(crate) enum Step {
    /// A frame starts at the scanner's position, which stays there until [`Scanner::advance`].
    Frame(Header),
    Damage(Damage),
    End,
}

/// Each frame stores the number of its first event, and each segment is named after one, so the scanner can
/// count the events in any gap exactly.
#[derive(Debug)]
pub(crate) struct Scanner {
    segments: Segments,
    listing: Listing,
    position: Position,
    end: Position,
    file: Option<Arc<dyn DiskFile>>,
    /// The length of `file`, as last seen.
    size_bytes: u64,
}

impl Scanner {
    pub(crate) fn new(segments: Segments) -> Self {
        let (position, end) = Default::default();
        Self { segments, listing: Listing::default(), position, end, file: None, size_bytes: 0 }
    }

    pub(crate) fn between(segments: &Segments, start: Position, end: Position) -> Result<Self, StateError> {
        let mut scanner = Self { position: start, ..Self::new(segments.clone()) };
        scanner.set_end(end).map(|()| scanner)
    }

    pub(crate) fn position(&self) -> Position {
        self.position
    }

    pub(crate) fn end(&self) -> Position {
        self.end
    }

    pub(crate) fn seek(&mut self, position: Position) {
        if position.segment != self.position.segment {
            (self.file, self.size_bytes) = (None, 0);
        }
        self.position = position;
    }

    pub(crate) fn set_end(&mut self, end: Position) -> Result<(), StateError> {
        if end.segment != self.end.segment {
            self.listing = self.segments.listing()?;
        }
        self.end = end;
        Ok(())
    }

    pub(crate) fn step(&mut self) -> Result<Step, StateError> {
        while self.position.events < self.end.events {
            let next = if self.position.segment < self.end.segment {
                self.listing.after(self.position.segment).unwrap_or(u64::MAX).min(self.end.segment)
            } else {
                self.end.events
            };
            let resume = match self.find_frame(next)? {
                Some((offset, header)) => {
                    let found = Position { offset, events: header.first_event, ..self.position };
                    if found.events == self.position.events {
                        self.position = found;
                        return Ok(Step::Frame(header));
                    }
                    found
                }
                None if self.position.segment < self.end.segment => Position::start_of(next),
                None => self.end,
            };
            if let Some(damage) = self.skip_to(resume)? {
                return Ok(Step::Damage(damage));
            }
        }
        Ok(Step::End)
    }

    /// Like [`step`](Self::step), but skips damage without reporting it.
    pub(crate) fn next_intact(&mut self) -> Result<Option<Header>, StateError> {
        loop {
            match self.step()? {
                Step::Frame(header) => return Ok(Some(header)),
                Step::Damage(_) => {}
                Step::End => return Ok(None),
            }
        }
    }

    /// Reads the summary of the frame at the position, or returns `None` if it is damaged.
    pub(crate) fn summary(
        &mut self,
        header: &Header,
        buffer: &mut Vec<u8>,
    ) -> Result<Option<Summary>, StateError> {
        self.read(self.position.offset + HEADER_BYTES as u64, header.summary_bytes as usize, buffer)?;
        Ok(header.summary(buffer))
    }

    /// The position after the frame at the position.
    pub(crate) fn after(&self, header: &Header) -> Position {
        let Position { segment, offset, events } = self.position;
        Position { segment, offset: offset + header.frame_bytes(), events: events + u64::from(header.events) }
    }

    /// Moves past the frame at the position.
    pub(crate) fn advance(&mut self, header: &Header) {
        self.position = self.after(header);
    }

    /// Moves past a frame that could not be read. It is not damage if retention has removed it meanwhile.
    pub(crate) fn skip_unreadable(&mut self, header: &Header) -> Result<Option<Damage>, StateError> {
        self.skip_to(self.after(header))
    }

    fn skip_to(&mut self, resume: Position) -> Result<Option<Damage>, StateError> {
        let Position { segment, offset, events } = self.position;
        if self.listing.count_kept(events..resume.events) > 0 {
            self.listing.removed = self.segments.listing()?.removed;
        }
        let events = self.listing.count_kept(events..resume.events);
        self.seek(resume);
        Ok((events > 0).then(|| Damage { path: self.segments.path(segment), offset, events }))
    }

    /// The first whole frame of this segment, from the position on, whose events are all before `limit`.
    fn find_frame(&mut self, limit: u64) -> Result<Option<(u64, Header)>, StateError> {
        let Position { segment, mut offset, events } = self.position;
        if events >= limit {
            return Ok(None);
        }
        let mut window = Vec::new();
        // A frame almost always starts right here, so the first read is only as long as a header.
        let mut wanted = HEADER_BYTES;
        loop {
            self.read(offset, wanted, &mut window)?;
            for at in memmem::find_iter(&window, &MAGIC) {
                let start = offset + at as u64;
                let header = Header::read(&window[at..], segment, start).filter(|header| {
                    let end = header.first_event.saturating_add(header.events.into());
                    header.events > 0 && events <= header.first_event && end <= limit
                });
                if let Some(header) = header
                    && self.has_length(start + header.frame_bytes())?
                {
                    return Ok(Some((start, header)));
                }
            }
            if window.len() < wanted {
                return Ok(None);
            }
            offset += (wanted - HEADER_BYTES + 1) as u64;
            wanted = SEARCH_BYTES;
        }
    }

    fn has_length(&mut self, offset: u64) -> Result<bool, StateError> {
        if let Some(file) = self.file.as_ref().filter(|_| self.size_bytes < offset) {
            self.size_bytes = file.info().at(&self.segments.path(self.position.segment))?.size_bytes;
        }
        Ok(offset <= self.size_bytes)
    }

    /// Replaces `out` with up to `len` bytes of this segment. A missing segment reads as empty.
    pub(crate) fn read(&mut self, offset: u64, len: usize, out: &mut Vec<u8>) -> Result<(), StateError> {
        let path = || self.segments.path(self.position.segment);
        if self.file.is_none() {
            self.file = if_exists(self.segments.disk.open(&path(), Access::Read)).at(&path())?;
        }
        out.resize(len, 0);
        let read = self.file.as_ref().map_or(Ok(0), |file| file.read_at(out, offset));
        out.truncate(read.or_else(|error| Err(error).at(&path()))?);
        Ok(())
    }
}
