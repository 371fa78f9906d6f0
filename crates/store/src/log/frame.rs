//! One batch as bytes: a header, a summary, compressed columns and compressed text.

use std::collections::HashMap;
use std::sync::Arc;

use crc_fast::crc32_iscsi;
use fishweir_event::sink::Encoder;
use fishweir_event::{Batch, Fault, FaultKind, Metadata, Timestamp, codec};
use serde::{Deserialize, Serialize};

use super::columns;
use super::layout::Position;

/// The last byte is the format's version. The first cannot occur in UTF-8.
pub(crate) const MAGIC: [u8; 4] = *b"\xFBFW\x01";
pub(crate) const HEADER_BYTES: usize = 72;
/// The most text, or columns, that one frame holds.
const BLOCK_BYTES: usize = 1 << 30;
/// The most metadata that one frame holds. It is well within what the codec decodes.
const SUMMARY_BYTES: usize = 16 << 20;

/// The events of a frame that share metadata.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Feed {
    pub(crate) metadata: Arc<Metadata>,
    pub(crate) events: u32,
    pub(crate) earliest: Timestamp,
    pub(crate) latest: Timestamp,
}

/// The sizes of an LZ4 block.
#[derive(Clone, Copy, Debug)]
struct Block {
    stored: u32,
    inflated: u32,
}

/// The fixed start of a frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub(crate) first_event: u64,
    pub(crate) events: u32,
    pub(crate) summary_bytes: u32,
    columns: Block,
    text: Block,
    summary_crc: u32,
    body_crc: u32,
    pub(crate) earliest: Timestamp,
    pub(crate) latest: Timestamp,
    pub(crate) received: Timestamp,
}

/// It covers the frame's place too, so bytes in an event that look like a frame are never taken for one.
fn header_crc(header: &[u8], segment: u64, offset: u64) -> u32 {
    let mut covered = [0; HEADER_BYTES + 8];
    covered[..8].copy_from_slice(&segment.to_le_bytes());
    covered[8..16].copy_from_slice(&offset.to_le_bytes());
    covered[16..].copy_from_slice(&header[8..HEADER_BYTES]);
    crc32_iscsi(&covered)
}

/// Completes the header of an encoded frame, once its place is known.
pub(crate) fn stamp(header: &mut [u8; HEADER_BYTES], at: Position) {
    header[8..16].copy_from_slice(&at.events.to_le_bytes());
    let crc = header_crc(header, at.segment, at.offset);
    header[4..8].copy_from_slice(&crc.to_le_bytes());
}

impl Header {
    fn write(&self, out: &mut [u8]) {
        let (columns, text) = (self.columns, self.text);
        let sizes = [self.events, self.summary_bytes, columns.stored, columns.inflated];
        let rest = [text.stored, text.inflated, self.summary_crc, self.body_crc];
        let times = [self.earliest, self.latest, self.received].map(|time| time.as_nanos().to_le_bytes());
        out[..4].copy_from_slice(&MAGIC);
        out[16..32].copy_from_slice(sizes.map(u32::to_le_bytes).as_flattened());
        out[32..48].copy_from_slice(rest.map(u32::to_le_bytes).as_flattened());
        out[48..HEADER_BYTES].copy_from_slice(times.as_flattened());
    }

    /// The header at the start of `bytes`, if a whole one was written for this place.
    pub(crate) fn read(bytes: &[u8], segment: u64, offset: u64) -> Option<Self> {
        let bytes = bytes.get(..HEADER_BYTES).filter(|bytes| bytes.starts_with(&MAGIC))?;
        let word = |at: usize| u32::from_le_bytes(bytes.as_chunks().0[at / 4]);
        let long = |at: usize| u64::from_le_bytes(bytes.as_chunks().0[at / 8]);
        let time = |at: usize| Timestamp::from_nanos(long(at) as i64);
        (word(4) == header_crc(bytes, segment, offset)).then(|| Self {
            first_event: long(8),
            events: word(16),
            summary_bytes: word(20),
            columns: Block { stored: word(24), inflated: word(28) },
            text: Block { stored: word(32), inflated: word(36) },
            summary_crc: word(40),
            body_crc: word(44),
            earliest: time(48),
            latest: time(56),
            received: time(64),
        })
    }

    pub(crate) fn body_bytes(&self) -> u64 {
        u64::from(self.columns.stored) + u64::from(self.text.stored)
    }

    pub(crate) fn frame_bytes(&self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.summary_bytes) + self.body_bytes()
    }

    /// Reads the frame's summary, or gives `None` if it is damaged.
    pub(crate) fn feeds(&self, summary: &[u8]) -> Option<Vec<Feed>> {
        let feeds: Vec<Feed> =
            (crc32_iscsi(summary) == self.summary_crc).then(|| codec::decode(summary).ok())??;
        // Every event has a feed. With none, readers would pass the frame over as if it were filtered out.
        (!feeds.is_empty()).then_some(feeds)
    }

    /// Makes the frame's text all of `batch`'s buffer, with a newline after each event. Gives `None` if
    /// the body is damaged.
    pub(crate) fn inflate_text(&self, body: &[u8], batch: &mut Batch) -> Option<()> {
        let stored =
            body.get(self.columns.stored as usize..).filter(|_| crc32_iscsi(body) == self.body_crc)?;
        let len = self.text.checked_len()?;
        batch.clear();
        batch.set_received(self.received);
        let room = batch.spare(len + 1);
        room[len] = b'\n';
        inflate(stored, &mut room[..len])?;
        batch.fill(len + 1);
        Some(())
    }

    /// Adds the events to a batch that [`inflate_text`](Self::inflate_text) filled.
    pub(crate) fn index(
        &self,
        body: &[u8],
        feeds: Vec<Feed>,
        scratch: &mut Vec<u8>,
        batch: &mut Batch,
    ) -> Option<()> {
        scratch.resize(self.columns.checked_len()?, 0);
        inflate(body.get(..self.columns.stored as usize)?, scratch)?;
        let metadata: Vec<_> = feeds.into_iter().map(|feed| feed.metadata).collect();
        columns::decode(scratch, &metadata, batch).filter(|()| batch.len() == self.events as usize)
    }
}

impl Block {
    /// The inflated length, if LZ4 could really give it.
    fn checked_len(self) -> Option<usize> {
        Some(self.inflated as usize).filter(|len| *len <= BLOCK_BYTES && *len / 256 <= self.stored as usize)
    }
}

fn inflate(stored: &[u8], out: &mut [u8]) -> Option<()> {
    let len = lz4::block::decompress_to_buffer(stored, Some(i32::try_from(out.len()).ok()?), out).ok()?;
    (len == out.len()).then_some(())
}

/// Makes frames that lack only their [`stamp`].
#[derive(Debug, Default)]
pub(crate) struct FrameEncoder {
    columns: Vec<u8>,
    text: Vec<u8>,
    /// Never shortened, so that it is not zeroed again for each frame.
    compressed: Vec<u8>,
}

impl Encoder for FrameEncoder {
    fn encode(&mut self, batch: &Batch, out: &mut Vec<u8>) -> Result<(), Fault> {
        let feeds = self.encode_columns(batch);
        let summary = codec::encode(&feeds)?;
        if summary.len() > SUMMARY_BYTES {
            return Err(too_large("metadata", summary.len(), SUMMARY_BYTES));
        }
        out.clear();
        out.resize(HEADER_BYTES, 0);
        out.extend_from_slice(&summary);
        let columns = deflate(&self.columns, &mut self.compressed, out)?;
        let text = deflate(joined_text(batch, &mut self.text), &mut self.compressed, out)?;
        let header = Header {
            first_event: 0,
            events: batch.len() as u32,
            summary_bytes: summary.len() as u32,
            columns,
            text,
            summary_crc: crc32_iscsi(&summary),
            body_crc: crc32_iscsi(&out[HEADER_BYTES + summary.len()..]),
            earliest: feeds.iter().map(|feed| feed.earliest).min().unwrap_or_default(),
            latest: feeds.iter().map(|feed| feed.latest).max().unwrap_or_default(),
            received: batch.received(),
        };
        header.write(out);
        Ok(())
    }
}

impl FrameEncoder {
    fn encode_columns(&mut self, batch: &Batch) -> Vec<Feed> {
        self.columns.clear();
        let (mut feeds, mut previous) = (Vec::new(), columns::Previous::default());
        let (mut known, mut indexes) = (HashMap::new(), Vec::new());
        for (number, run, entries) in batch.numbered_runs() {
            if number == indexes.len() {
                indexes.push(*known.entry(&*run.metadata).or_insert_with(|| {
                    let metadata = run.metadata.clone();
                    feeds.push(Feed {
                        metadata,
                        events: 0,
                        earliest: Timestamp::MAX,
                        latest: Timestamp::MIN,
                    });
                    feeds.len() - 1
                }));
            }
            let index = indexes[number];
            let feed = &mut feeds[index];
            feed.events += entries.len() as u32;
            for entry in entries {
                (feed.earliest, feed.latest) = (feed.earliest.min(entry.time), feed.latest.max(entry.time));
            }
            previous.encode_run(batch, run.stream, index, entries, &mut self.columns);
        }
        feeds
    }
}

/// The events' text with a newline between neighbours, and no other byte of the buffer. It is copied to
/// `scratch` only if it does not already lie that way.
fn joined_text<'a>(batch: &'a Batch, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    let buffer = batch.buffer();
    scratch.clear();
    let mut spans = batch.runs().flat_map(|(_, entries)| entries).map(|entry| entry.span.range());
    let valid = |span: std::ops::Range<usize>| if buffer.get(span.clone()).is_some() { span } else { 0..0 };
    let mut piece = spans.next().map_or(0..0, valid);
    for span in spans.map(valid) {
        if span.start == piece.end + 1 && buffer[piece.end] == b'\n' {
            piece.end = span.end;
        } else {
            scratch.extend_from_slice(&buffer[piece]);
            scratch.push(b'\n');
            piece = span;
        }
    }
    if scratch.is_empty() {
        return &buffer[piece];
    }
    scratch.extend_from_slice(&buffer[piece]);
    scratch
}

fn deflate(bytes: &[u8], scratch: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<Block, Fault> {
    if bytes.len() > BLOCK_BYTES {
        return Err(too_large("text or fields", bytes.len(), BLOCK_BYTES));
    }
    scratch.resize(scratch.len().max(lz4::block::compress_bound(bytes.len())?), 0);
    // On access logs this is a sixth faster than the default, for frames that are a twelfth larger.
    let mode = lz4::block::CompressionMode::FAST(4);
    let len = lz4::block::compress_to_buffer(bytes, Some(mode), false, scratch)?;
    out.extend_from_slice(&scratch[..len]);
    Ok(Block { stored: len as u32, inflated: bytes.len() as u32 })
}

fn too_large(what: &str, len: usize, limit: usize) -> Fault {
    Fault::new(FaultKind::Rejected, format!("a batch has {len} bytes of {what}; the store takes {limit}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_with_no_feeds_is_damage_whatever_its_checksum() {
        let summary = codec::encode(&Vec::<Feed>::new()).unwrap();
        let mut bytes = [0; HEADER_BYTES];
        bytes[..4].copy_from_slice(&MAGIC);
        bytes[40..44].copy_from_slice(&crc32_iscsi(&summary).to_le_bytes());
        stamp(&mut bytes, Position::default());
        assert!(Header::read(&bytes, 0, 0).unwrap().feeds(&summary).is_none());
    }
}
