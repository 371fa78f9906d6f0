//! The lines of a chunk, as ranges of its source bytes.

use std::borrow::Cow;
use std::ops::Range;

use super::Held;
use super::charset::Charset;
use super::split::Splitter;

/// A run of NULs can be huge, so it is tested this many bytes at a time.
const BLOCK_BYTES: usize = 64;

/// A position in the chunk, between two pieces.
#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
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
    pub(super) next: Position,
}

pub(super) enum Next {
    Piece(Piece),
    /// A run of NULs or a byte-order mark, which ends at this position.
    Skip(Position),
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
    /// Whether a last line with no newline is delivered, because nothing will follow it.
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

    /// Moves `pos` past NULs and byte-order marks, and returns the piece there, or why there is none.
    #[inline(always)]
    pub(super) fn piece(&self, pos: &mut Position) -> Result<Piece, Held> {
        loop {
            match self.next(*pos) {
                Next::Piece(piece) => return Ok(piece),
                Next::Skip(next) => *pos = next,
                Next::Incomplete => return Err(Held::Line),
                Next::End => return Err(Held::Nothing),
            }
        }
    }

    /// The text of each non-empty line from `pos` on. Of a long line, only the first part is given.
    pub(super) fn texts(&self, mut pos: Position) -> impl Iterator<Item = Cow<'a, [u8]>> + Clone {
        let pieces = std::iter::from_fn(move || {
            let piece = self.piece(&mut pos).ok()?;
            Some((std::mem::replace(&mut pos, piece.next).in_line, piece.text))
        });
        let lines = pieces.filter(|(in_line, text)| !in_line && !text.is_empty());
        lines.map(|(_, text)| self.charset.to_utf8(&self.bytes[text]))
    }

    #[inline(always)]
    pub(super) fn next(&self, pos: Position) -> Next {
        let (charset, unit) = (self.charset, self.charset.unit());
        let rest = &self.bytes[pos.at..];
        let Some(&first) = rest.first() else { return Next::End };
        if matches!(first, 0 | 0xef..) && !pos.in_line {
            let len = self.skippable(rest);
            if len > 0 {
                return Next::Skip(Position { at: pos.at + len, in_line: false });
            }
        }
        let Some(newline) = charset.newline(&rest[..rest.len().min(self.limit + 2 * unit)]) else {
            return self.without_newline(pos);
        };
        let len = self.without_return(rest, newline);
        if len > self.limit {
            return self.first_part(pos);
        }
        let next = Position { at: pos.at + newline + unit, in_line: false };
        Next::Piece(Piece { text: pos.at..pos.at + len, ending: Ending::Newline, next })
    }

    #[inline]
    fn without_return(&self, line: &[u8], len: usize) -> usize {
        len.checked_sub(self.charset.unit())
            .filter(|&last| self.charset.has(line, last, b'\r'))
            .unwrap_or(len)
    }

    fn skippable(&self, rest: &[u8]) -> usize {
        if !self.charset.has(rest, 0, 0) {
            return self.charset.bom_len(rest);
        }
        let blank: usize = rest.chunks(BLOCK_BYTES).take_while(|block| is_nul(block)).map(<[u8]>::len).sum();
        let nuls = blank + rest[blank..].iter().take_while(|&&byte| byte == 0).count();
        nuls - nuls % self.charset.unit()
    }

    #[cold]
    fn without_newline(&self, pos: Position) -> Next {
        let rest = &self.bytes[pos.at..];
        // Half a unit may yet become a line ending.
        let half = rest.len() % self.charset.unit();
        let len =
            if self.is_final && half > 0 { rest.len() } else { self.without_return(rest, rest.len() - half) };
        if len > self.limit {
            self.first_part(pos)
        } else if self.is_final {
            let next = Position { at: self.bytes.len(), in_line: false };
            Next::Piece(Piece { text: pos.at..pos.at + len, ending: Ending::Unterminated, next })
        } else {
            Next::Incomplete
        }
    }

    #[cold]
    fn first_part(&self, pos: Position) -> Next {
        let end = pos.at + self.splitter.cut(self.charset, &self.bytes[pos.at..], self.limit);
        let next = Position { at: end, in_line: true };
        Next::Piece(Piece { text: pos.at..end, ending: Ending::Cut, next })
    }
}

fn is_nul(block: &[u8]) -> bool {
    block.iter().fold(0, |any, byte| any | byte) == 0
}
