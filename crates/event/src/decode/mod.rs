//! From a stream's bytes to events.

mod chunk;
mod settings;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use chunk::{Chunk, Decoded, End, Held};
pub use settings::{Decoding, DecodingError, EventStart, Multiline};

use crate::{Batch, Entry, Flags, Span};

/// What one stream needs from one read to the next, and across restarts. It holds no event text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DecodeState {
    split: bool,
}

/// Turns chunks of bytes into events. One decoder serves many streams.
#[derive(Debug)]
pub struct Decoder {
    limit: usize,
    timeout: Option<Duration>,
}

impl Decoder {
    /// Checks and compiles `decoding`.
    pub fn new(decoding: &Decoding) -> Result<Self, DecodingError> {
        Ok(Self { limit: decoding.event_limit()?, timeout: decoding.multiline.as_ref().map(|m| m.timeout) })
    }

    /// A chunk length at which `decode` always makes progress, unless the chunk ends in NULs.
    pub fn window_bytes(&self) -> usize {
        self.limit + 8
    }

    /// How long a multi-line event waits for more lines.
    pub fn idle_timeout(&self) -> Option<Duration> {
        self.timeout
    }

    /// The state for a stream that will be read from its middle.
    pub fn prime(&mut self, _head: &[u8]) -> DecodeState {
        DecodeState::default()
    }

    /// Whether a file that begins with `head` is clearly not text.
    pub fn is_binary(&self, head: &[u8]) -> bool {
        head.split(|&byte| byte == 0).filter(|piece| !piece.is_empty()).count() > 3
    }

    /// Adds the events of `chunk` to `batch`.
    pub fn decode(&mut self, state: &mut DecodeState, batch: &mut Batch, chunk: Chunk) -> Decoded {
        let base = chunk.span.start as usize;
        let len = batch.slice(chunk.span).iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let (mut at, first) = (0, batch.len());
        while at < len {
            let rest = &batch.slice(chunk.span)[at..len];
            if !state.split && (rest[0] == 0 || rest.starts_with(b"\xef\xbb\xbf")) {
                at += if rest[0] == 0 { 1 } else { 3 };
                continue;
            }
            if batch.len() - first >= chunk.max_events {
                return Decoded { consumed: at, held: Held::Limit, ..Decoded::default() };
            }
            let newline = memchr::memchr(b'\n', &rest[..rest.len().min(self.limit + 2)]);
            let line = &rest[..newline.unwrap_or(rest.len())];
            let text = line.strip_suffix(b"\r").unwrap_or(line).len();
            let was = if state.split { Flags::SPLIT } else { Flags::NONE };
            let (size, step, flags) = match newline {
                _ if text > self.limit => (self.limit, self.limit, Flags::SPLIT),
                Some(newline) => (text, newline + 1, was),
                None if matches!(chunk.end, End::More | End::Idle) => {
                    return Decoded { consumed: at, held: Held::Line, ..Decoded::default() };
                }
                None => (text, line.len(), was | Flags::UNTERMINATED),
            };
            state.split = text > self.limit;
            if size > 0 {
                let span = Span::new(base + at..base + at + size);
                batch.push_entry(Entry::new(span, chunk.modified, chunk.position + at as u64, flags));
            }
            at += step;
        }
        let consumed = if chunk.end == End::Gap { chunk.span.len() } else { len };
        let held = if consumed < chunk.span.len() { Held::Nuls } else { Held::Nothing };
        Decoded { consumed, held, ..Decoded::default() }
    }
}
