//! The lines of a chunk, as ranges of its source bytes.

use std::borrow::Cow;
use std::ops::Range;

use super::Held;
use super::charset::Charset;
use super::split::Splitter;

/// Holes can be huge, so they are crossed this much at a time.
const BLOCK_BYTES: usize = 64;

/// A place between two pieces.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub(super) at: usize,
    /// Whether it is between two parts of a long line.
    pub(super) in_line: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Newline,
    /// The line is over the limit, and goes on.
    Cut,
    /// The stream ended first.
    Unterminated,
}

/// A line, or one part of a long one.
#[derive(Clone, Debug)]
pub(super) struct Piece {
    /// Without the line ending.
    pub(super) text: Range<usize>,
    pub(super) ending: Ending,
    pub(super) next: Place,
}

pub(super) enum Next {
    Piece(Piece),
    /// A hole or a byte-order mark, which ends here.
    Skip(Place),
    /// A line that may not be all there yet.
    Incomplete,
    /// Nothing, or only NULs.
    End,
}

pub(super) struct Lines<'a> {
    /// The chunk without its trailing NULs.
    pub(super) bytes: &'a [u8],
    pub(super) charset: Charset,
    pub(super) splitter: &'a Splitter,
    /// The longest piece.
    limit: usize,
    /// Whether a line with no newline counts.
    pub(super) is_final: bool,
}

impl<'a> Lines<'a> {
    /// `first` is where the first whole code unit of `chunk` is.
    pub(super) fn new(
        chunk: &'a [u8],
        first: usize,
        charset: Charset,
        splitter: &'a Splitter,
        limit: usize,
        is_final: bool,
    ) -> Self {
        let blank: usize =
            chunk.rchunks(BLOCK_BYTES).take_while(|block| is_nul(block)).map(<[u8]>::len).sum();
        let len = chunk[..chunk.len() - blank].iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        // The zero half of a UTF-16 character is not a NUL.
        let len = (len + len.saturating_sub(first) % charset.unit()).clamp(first, chunk.len());
        Self { bytes: &chunk[..len], charset, splitter, limit: limit - limit % charset.unit(), is_final }
    }

    /// Moves `place` over holes and marks to the next piece. If there is none, says what is left.
    #[inline(always)]
    pub(super) fn piece(&self, place: &mut Place) -> Result<Piece, Held> {
        loop {
            match self.next(*place) {
                Next::Piece(piece) => return Ok(piece),
                Next::Skip(next) => *place = next,
                Next::Incomplete => return Err(Held::Line),
                Next::End => return Err(Held::Nothing),
            }
        }
    }

    /// The text of each line from `place` on that is not empty, or of its first part.
    pub(super) fn texts(&self, mut place: Place) -> impl Iterator<Item = Cow<'a, [u8]>> + Clone {
        let pieces = std::iter::from_fn(move || {
            let piece = self.piece(&mut place).ok()?;
            Some((std::mem::replace(&mut place, piece.next).in_line, piece.text))
        });
        let lines = pieces.filter(|(in_line, text)| !in_line && !text.is_empty());
        lines.map(|(_, text)| self.charset.to_utf8(&self.bytes[text]))
    }

    /// What comes at `place`.
    #[inline(always)]
    pub(super) fn next(&self, place: Place) -> Next {
        let (charset, unit) = (self.charset, self.charset.unit());
        let rest = &self.bytes[place.at..];
        let Some(&first) = rest.first() else { return Next::End };
        if matches!(first, 0 | 0xef..) && !place.in_line {
            let len = self.skippable(rest);
            if len > 0 {
                return Next::Skip(Place { at: place.at + len, in_line: false });
            }
        }
        let Some(newline) = charset.newline(&rest[..rest.len().min(self.limit + 2 * unit)]) else {
            return self.without_newline(place);
        };
        let len = self.without_return(rest, newline);
        if len > self.limit {
            return self.first_part(place);
        }
        let next = Place { at: place.at + newline + unit, in_line: false };
        Next::Piece(Piece { text: place.at..place.at + len, ending: Ending::Newline, next })
    }

    #[inline]
    fn without_return(&self, line: &[u8], len: usize) -> usize {
        len.checked_sub(self.charset.unit())
            .filter(|&last| self.charset.has(line, last, b'\r'))
            .unwrap_or(len)
    }

    fn skippable(&self, rest: &[u8]) -> usize {
        if !self.charset.has(rest, 0, 0) {
            return self.charset.mark_len(rest);
        }
        let blank: usize = rest.chunks(BLOCK_BYTES).take_while(|block| is_nul(block)).map(<[u8]>::len).sum();
        let nuls = blank + rest[blank..].iter().take_while(|&&byte| byte == 0).count();
        nuls - nuls % self.charset.unit()
    }

    #[cold]
    fn without_newline(&self, place: Place) -> Next {
        let rest = &self.bytes[place.at..];
        // Half a unit may yet become a line ending.
        let half = rest.len() % self.charset.unit();
        let len =
            if self.is_final && half > 0 { rest.len() } else { self.without_return(rest, rest.len() - half) };
        if len > self.limit {
            self.first_part(place)
        } else if self.is_final {
            let next = Place { at: self.bytes.len(), in_line: false };
            Next::Piece(Piece { text: place.at..place.at + len, ending: Ending::Unterminated, next })
        } else {
            Next::Incomplete
        }
    }

    #[cold]
    fn first_part(&self, place: Place) -> Next {
        let end = place.at + self.splitter.cut(self.charset, &self.bytes[place.at..], self.limit);
        Next::Piece(Piece {
            text: place.at..end,
            ending: Ending::Cut,
            next: Place { at: end, in_line: true },
        })
    }
}

fn is_nul(block: &[u8]) -> bool {
    block.iter().fold(0, |any, byte| any | byte) == 0
}
