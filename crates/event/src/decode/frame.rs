//! One pass over a chunk, and the plainest way to frame it: an event for each line.

use std::ops::Range;

use super::lines::{Ending, Lines, Place};
use super::{DecodeState, Held};
use crate::{Batch, Chunk, Entry, Flags, Span, TimeFinder, Timestamp};

/// Where some text is.
#[derive(Clone, Debug)]
pub(super) enum Text {
    /// In the chunk, just as it was read.
    Source(Range<usize>),
    /// In the scratch buffer, from here to its end.
    Made(usize),
}

/// Frames one chunk. The batch's buffer is lent out meanwhile, so new text collects in `made`, and is
/// appended to the buffer afterwards.
pub(super) struct Pass<'a> {
    pub(super) lines: Lines<'a>,
    pub(super) chunk: Chunk,
    pub(super) limit: usize,
    pub(super) state: &'a mut DecodeState,
    pub(super) finder: &'a mut TimeFinder,
    pub(super) batch: &'a mut Batch,
    pub(super) made: &'a mut Batch,
}

impl Pass<'_> {
    /// Returns how far it got, and why it stopped.
    pub(super) fn each_line(&mut self, mut place: Place) -> (Place, Held) {
        let full = self.batch.len().saturating_add(self.chunk.max_events);
        loop {
            let piece = match self.lines.piece(&mut place) {
                Ok(piece) => piece,
                Err(held) => return (place, held),
            };
            if !piece.text.is_empty() {
                if self.batch.len() >= full {
                    return (place, Held::Limit);
                }
                let text = self.text_of(piece.text);
                if !place.in_line {
                    self.read_time(&text);
                }
                self.emit(text, place.at, flags(place.in_line, piece.ending));
            }
            place = piece.next;
        }
    }

    /// A range of the chunk as UTF-8.
    #[inline(always)]
    fn text_of(&mut self, range: Range<usize>) -> Text {
        let bytes = &self.lines.bytes[range.clone()];
        if self.lines.charset.keeps(bytes) {
            return Text::Source(range);
        }
        Text::Made(self.lines.charset.convert(bytes, self.made).start as usize)
    }

    #[inline(always)]
    pub(super) fn read_time(&mut self, text: &Text) {
        let bytes = bytes_of(text, self.lines.bytes, self.made);
        self.finder.find(&mut self.state.time, bytes, self.chunk.modified);
    }

    /// Adds the event that begins at `at` in the chunk, with the stream's latest time.
    #[inline(always)]
    pub(super) fn emit(&mut self, text: Text, at: usize, flags: Flags) {
        let (base, range) = match &text {
            Text::Source(range) => (self.chunk.span.start as usize, range.clone()),
            Text::Made(start) => (self.batch.used, *start..self.made.used),
        };
        let span = Span::new(base + range.start..base + range.end);
        let entry = Entry::new(span, self.time(), self.chunk.position + at as u64, flags);
        if range.len() <= self.limit {
            self.batch.push_entry(entry);
        } else {
            self.emit_parts(&text, entry);
        }
        if let Text::Made(_) = text {
            // With its newline in place, raw output can write a whole run in one piece.
            self.made.append(b"\n");
        }
    }

    #[inline]
    fn time(&self) -> Timestamp {
        self.state.time.last().unwrap_or(self.chunk.modified)
    }

    /// For text that outgrew the limit when it was converted, or that is one container record. Its parts
    /// have no source offsets of their own, so they take consecutive ones.
    #[cold]
    fn emit_parts(&mut self, text: &Text, whole: Entry) {
        let bytes = bytes_of(text, self.lines.bytes, self.made);
        let (start, mut done) = (whole.span.start as usize, 0);
        for position in (whole.position..).take(bytes.len()) {
            let len = match &bytes[done..] {
                [] => break,
                rest if rest.len() <= self.limit => rest.len(),
                rest => self.lines.splitter.cut(super::Charset::AsIs, rest, self.limit),
            };
            let span = Span::new(start + done..start + done + len);
            done += len;
            let flags = if done == bytes.len() { whole.flags } else { Flags::NONE } | Flags::SPLIT;
            self.batch.push_entry(Entry::new(span, whole.time, position, flags));
        }
    }
}

#[inline(always)]
pub(super) fn bytes_of<'a>(text: &Text, source: &'a [u8], made: &'a Batch) -> &'a [u8] {
    match text {
        Text::Source(range) => &source[range.clone()],
        Text::Made(start) => &made.buffer()[*start..],
    }
}

#[inline]
pub(super) fn flags(continues: bool, ending: Ending) -> Flags {
    let before = if continues { Flags::SPLIT } else { Flags::NONE };
    match ending {
        Ending::Newline => before,
        Ending::Cut => Flags::SPLIT,
        Ending::Unterminated => before | Flags::UNTERMINATED,
    }
}
