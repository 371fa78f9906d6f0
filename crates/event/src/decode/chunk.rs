use crate::{Span, Timestamp};

/// Source bytes that wait in a batch's buffer to be decoded.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    /// Where they are in the buffer.
    pub span: Span,
    /// The offset of the first of them in the stream.
    pub position: u64,
    /// What comes after them.
    pub end: End,
    /// The most events to frame, counting those that a rule then drops.
    pub max_events: usize,
    /// When the source last changed. It dates events that have no time, and times that have no year.
    pub modified: Timestamp,
}

/// What comes after a [`Chunk`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// More may follow.
    More,
    /// Nothing has followed for the multi-line timeout. An event of complete lines is flushed; an
    /// unterminated line or a container's partial line is still held.
    Idle,
    /// Nothing will follow. Everything is flushed but trailing NULs, which may yet turn into data.
    Finished,
    /// The chunk's trailing NULs are a hole with data after it. Everything is flushed and consumed, except
    /// that UTF-16 leaves an odd last NUL, which may be half of the next character.
    Gap,
}

/// What became of a [`Chunk`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decoded {
    /// How many of the chunk's bytes were used. The rest must begin the next chunk.
    pub consumed: usize,
    /// Why the rest was left.
    pub held: Held,
    /// Events that a rule or the parser left out.
    pub filtered: u64,
    /// Events that were delivered raw, because they did not parse.
    pub unparsed: u64,
    /// Something the user should know about this stream. Each kind is given once.
    pub note: Option<String>,
}

/// Why the end of a [`Chunk`] was not consumed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Held {
    /// The whole chunk was consumed.
    #[default]
    Nothing,
    /// Complete lines are left, because the next line may continue their event. [`End::Idle`] flushes them.
    Event,
    /// An unterminated line or a container's partial line waits. [`End::Finished`] flushes it. A multi-line
    /// event may wait in front of it, which [`End::Idle`] flushes.
    Line,
    /// Only trailing NULs are left. [`End::Gap`] consumes them.
    Nuls,
    /// [`Chunk::max_events`] was reached.
    Limit,
}
