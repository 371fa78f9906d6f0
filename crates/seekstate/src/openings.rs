//! The first bytes of the streams that were read last. They are never stored.
//!
//! A copy can end anywhere between two anchors. One that is too short for its length to vouch for it is
//! recognised by these.

use std::collections::VecDeque;

use crate::{Anchor, LONG_MATCH_BYTES, Record, StreamId, hash};

/// Each takes up to [`LONG_MATCH_BYTES`].
const MAX_STREAMS: usize = 64;

#[derive(Debug)]
struct Opening {
    stream: StreamId,
    /// Where the seek pointer was before `bytes` were read.
    from: Anchor,
    bytes: Vec<u8>,
}

/// The latest is first.
#[derive(Debug, Default)]
pub(crate) struct Openings(VecDeque<Opening>);

impl Openings {
    /// Keeps what it needs of `read`, with which `record` is about to be advanced.
    pub(crate) fn keep(&mut self, stream: StreamId, record: &Record, read: &[u8]) {
        let from = record.cursor;
        let room = (record.start + LONG_MATCH_BYTES).saturating_sub(from.offset) as usize;
        let Some(new) = read.get(record.window_len()..).filter(|new| !new.is_empty()) else { return };
        let mut opening = self
            .take(stream)
            .filter(|opening| opening.from.offset + opening.bytes.len() as u64 == from.offset)
            .unwrap_or(Opening { stream, from, bytes: Vec::new() });
        opening.bytes.extend_from_slice(&new[..new.len().min(room)]);
        self.0.truncate(MAX_STREAMS - 1);
        self.0.push_front(opening);
    }

    /// The CRC of what was read of `stream` before `offset`, if that can still be told.
    pub(crate) fn crc_before(&self, stream: StreamId, offset: u64) -> Option<u64> {
        let Opening { from, bytes, .. } = self.0.iter().find(|opening| opening.stream == stream)?;
        let len = usize::try_from(offset.checked_sub(from.offset)?).ok()?;
        Some(hash::extend(from.crc, bytes.get(..len)?))
    }

    pub(crate) fn streams(&self) -> impl Iterator<Item = StreamId> {
        self.0.iter().map(|opening| opening.stream)
    }

    pub(crate) fn forget(&mut self, stream: StreamId) {
        self.take(stream);
    }

    fn take(&mut self, stream: StreamId) -> Option<Opening> {
        self.0.remove(self.0.iter().position(|opening| opening.stream == stream)?)
    }
}
