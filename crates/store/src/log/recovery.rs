//! Plans what start-up must cut from the log, without changing anything. `verify` reports the same plan.

use fishweir_event::{Notice, NoticeKind};

use super::position::Position;
use super::scanner::Scanner;
use super::segments::Segments;
use crate::error::StateError;

#[derive(Debug, Default)]
pub(crate) struct Recovery {
    /// Where the next frame goes.
    pub(crate) end: Position,
    /// Uncommitted bytes after `end`, in its segment.
    pub(crate) tail_bytes: u64,
    /// Segments that hold nothing committed, with their sizes.
    pub(crate) uncommitted: Vec<(u64, u64)>,
    pub(crate) notices: Vec<Notice>,
}

impl Recovery {
    pub(crate) fn decide(segments: &Segments, mark: Option<&[u8]>) -> Result<Self, StateError> {
        let listing = segments.listing()?;
        let mut recovery = Self::default();
        match (mark.and_then(Position::from_bytes), listing.segments.last()) {
            (Some(mark), _) => recovery.return_to(segments, mark)?,
            // A mark is committed before the first frame is written, so these segments belong to a database
            // that has been lost or repaired.
            (None, Some(&last)) => recovery.adopt(segments, last)?,
            (None, None) => {
                recovery.end = Position::start_of(listing.removed.last().map_or(0, |gone| gone.end))
            }
        }
        let end = recovery.end;
        for segment in listing.segments.into_iter().filter(|segment| Position::start_of(*segment) >= end) {
            recovery.uncommitted.push((segment, segments.size_bytes(segment)?.unwrap_or(0)));
        }
        Ok(recovery)
    }

    fn return_to(&mut self, segments: &Segments, mark: Position) -> Result<(), StateError> {
        self.end = mark;
        if mark.offset == 0 {
            return Ok(());
        }
        if let Some(tail_bytes) = segments.size_bytes(mark.segment)?.unwrap_or(0).checked_sub(mark.offset) {
            self.tail_bytes = tail_bytes;
            return Ok(());
        }
        // The lost events keep their numbers, so every reader can count them and no cursor lies past the end.
        self.end = Position::start_of(mark.events);
        let lost = mark.events - last_intact_end(segments, mark.segment, mark.events)?;
        let message =
            format!("is missing or cut short, and {lost} stored events are lost; the store goes on");
        self.notices.push(Notice::new(NoticeKind::Lost, segments.path(mark.segment).display(), message));
        Ok(())
    }

    /// Keeps every byte that is there, and goes on in a new segment.
    fn adopt(&mut self, segments: &Segments, last: u64) -> Result<(), StateError> {
        // A segment that has bytes but no whole frame held at least one event.
        let at_least = last.saturating_add(u64::from(segments.size_bytes(last)?.unwrap_or(0) > 0));
        self.end = Position::start_of(last_intact_end(segments, last, u64::MAX)?.max(at_least));
        let message = "the state database had no record of these segments; all their events are kept";
        self.notices.push(Notice::new(NoticeKind::Note, segments.dir.display(), message));
        Ok(())
    }

    pub(crate) fn cut_bytes(&self) -> u64 {
        self.tail_bytes + self.uncommitted.iter().map(|(_, size_bytes)| size_bytes).sum::<u64>()
    }
}

/// The number of events up to the end of the last whole frame of `segment`, going no further than `limit`.
fn last_intact_end(segments: &Segments, segment: u64, limit: u64) -> Result<u64, StateError> {
    let end = Position { segment, offset: u64::MAX, events: limit };
    let (mut scanner, mut events) = (Scanner::between(segments, Position::start_of(segment), end)?, segment);
    while let Some(header) = scanner.next_intact()? {
        scanner.advance(&header);
        events = scanner.position().events;
    }
    Ok(events)
}
