//! One batch as bytes: a header, a summary, compressed columns and compressed text.

use std::collections::HashMap;

use crc_fast::crc32_iscsi;
use fishweir_event::sink::Encoder;
use fishweir_event::{Batch, Fault, FaultKind, Timestamp, codec};

use super::columns;
use super::compression::{Compression, Compressor};
use super::position::Position;
use super::summary::{self, SummaryEntry};
use crate::varint::{Input, put};

/// The first byte cannot occur in UTF-8. The format's version follows.
pub(crate) const MAGIC: [u8; 3] = *b"\xFBFW";
const VERSION: u8 = 2;
pub(crate) const HEADER_BYTES: usize = 72;
/// The most text, or columns, that one frame holds.
const BLOCK_BYTES: usize = 1 << 30;

/// A frame's decoded summary, and the compression that all its blocks use.
pub(crate) struct Summary {
    pub(crate) entries: Vec<SummaryEntry>,
    compression: Compression,
}

/// The sizes of a compressed block.
#[derive(Clone, Copy, Debug)]
struct Block {
    stored: u32,
    inflated: u32,
}

/// The fixed start of a frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    version: u8,
    pub(crate) first_event: u64,
    pub(crate) events: u32,
    pub(crate) summary_bytes: u32,
    columns: Block,
    text: Block,
    summary_crc: u32,
    body_crc: u32,
    pub(crate) earliest: Timestamp,
    pub(crate) latest: Timestamp,
    /// When the last of its events were read.
    pub(crate) received: Timestamp,
}

/// It covers the frame's position too, so bytes in an event that look like a frame are never taken for one.
fn header_crc(header: &[u8], segment: u64, offset: u64) -> u32 {
    let mut covered = [0; HEADER_BYTES + 8];
    covered[..8].copy_from_slice(&segment.to_le_bytes());
    covered[8..16].copy_from_slice(&offset.to_le_bytes());
    covered[16..].copy_from_slice(&header[8..HEADER_BYTES]);
    // Mix in the version, so that a damaged version byte cannot select another layout.
    crc32_iscsi(&covered) ^ u32::from(header[MAGIC.len()] ^ 1)
}

/// Completes the header of an encoded frame, once its position is known.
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
        out[..MAGIC.len()].copy_from_slice(&MAGIC);
        out[MAGIC.len()] = self.version;
        out[16..32].copy_from_slice(sizes.map(u32::to_le_bytes).as_flattened());
        out[32..48].copy_from_slice(rest.map(u32::to_le_bytes).as_flattened());
        out[48..HEADER_BYTES].copy_from_slice(times.as_flattened());
    }

    /// The header at the start of `bytes`, if it is intact and was written at this position.
    pub(crate) fn read(bytes: &[u8], segment: u64, offset: u64) -> Option<Self> {
        let bytes = bytes.get(..HEADER_BYTES).filter(|bytes| bytes.starts_with(&MAGIC))?;
        let version = Some(bytes[MAGIC.len()]).filter(|version| (1..=VERSION).contains(version))?;
        let word = |at: usize| u32::from_le_bytes(bytes.as_chunks().0[at / 4]);
        let long = |at: usize| u64::from_le_bytes(bytes.as_chunks().0[at / 8]);
        let time = |at: usize| Timestamp::from_nanos(long(at) as i64);
        (word(4) == header_crc(bytes, segment, offset)).then(|| Self {
            version,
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
    pub(crate) fn summary(&self, stored: &[u8]) -> Option<Summary> {
        let mut input = Input(Some(stored).filter(|stored| crc32_iscsi(stored) == self.summary_crc)?);
        let summary = if self.version == 1 {
            Summary { entries: codec::decode(stored).ok()?, compression: Compression::Lz4 }
        } else {
            let compression = Compression::from_number(input.bytes(1)?[0])?;
            let block = Block { inflated: input.number()?.try_into().ok()?, stored: self.summary_bytes };
            let mut bytes =
                vec![0; block.checked_len(compression).filter(|len| *len <= summary::LIMIT_BYTES)?];
            compression.inflate(input.0, &mut bytes)?;
            Summary { entries: summary::decode(&bytes)?, compression }
        };
        // Every event has a summary entry. Readers would skip a frame with none as if it were filtered out.
        (!summary.entries.is_empty()).then_some(summary)
    }

    /// Replaces `batch`'s buffer with the frame's text, with a newline after each event. Returns `None` if
    /// the body is damaged.
    pub(crate) fn inflate_text(&self, summary: &Summary, body: &[u8], batch: &mut Batch) -> Option<()> {
        let stored =
            body.get(self.columns.stored as usize..).filter(|_| crc32_iscsi(body) == self.body_crc)?;
        let len = self.text.checked_len(summary.compression)?;
        batch.clear();
        batch.set_received(self.received);
        let room = batch.spare(len + 1);
        room[len] = b'\n';
        summary.compression.inflate(stored, &mut room[..len])?;
        batch.fill(len + 1);
        Some(())
    }

    /// Adds the events to a batch that [`inflate_text`](Self::inflate_text) filled.
    pub(crate) fn index(
        &self,
        Summary { entries, compression }: Summary,
        body: &[u8],
        scratch: &mut Vec<u8>,
        batch: &mut Batch,
    ) -> Option<()> {
        scratch.resize(self.columns.checked_len(compression)?, 0);
        compression.inflate(body.get(..self.columns.stored as usize)?, scratch)?;
        let metadata: Vec<_> = entries.into_iter().map(|entry| entry.metadata).collect();
        columns::decode(self.version, scratch, &metadata, batch)
            .filter(|()| batch.len() == self.events as usize)
    }
}

impl Block {
    /// The inflated length, unless it is impossible for this many stored bytes.
    fn checked_len(self, compression: Compression) -> Option<usize> {
        Some(self.inflated as usize)
            .filter(|len| *len <= BLOCK_BYTES && compression.can_inflate(self.stored as usize, *len))
    }
}

/// Encodes frames. The writer must still [`stamp`] each with its position.
#[derive(Debug, Default)]
pub(crate) struct FrameEncoder {
    summary: Vec<u8>,
    columns: Vec<u8>,
    text: Vec<u8>,
    compressor: Compressor,
}

impl Encoder for FrameEncoder {
    fn encode(&mut self, batch: &Batch, out: &mut Vec<u8>) -> Result<(), Fault> {
        self.encode_with(Compression::Lz4, batch, out)
    }
}

impl FrameEncoder {
    pub(super) fn encode_with(
        &mut self,
        compression: Compression,
        batch: &Batch,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let entries = self.encode_columns(batch);
        let label_bytes = entries.iter().map(|entry| summary::size_bytes(&entry.metadata)).sum();
        if label_bytes > summary::LIMIT_BYTES {
            return Err(too_large("metadata", label_bytes, summary::LIMIT_BYTES));
        }
        summary::encode(&entries, &mut self.summary);
        out.clear();
        out.resize(HEADER_BYTES, 0);
        out.push(compression as u8);
        put(out, self.summary.len() as u64);
        let mut deflate = |bytes: &[u8], out: &mut Vec<u8>| {
            if bytes.len() > BLOCK_BYTES {
                return Err(too_large("text or fields", bytes.len(), BLOCK_BYTES));
            }
            let stored = self.compressor.compress(compression, bytes)?;
            out.extend_from_slice(stored);
            Ok(Block { stored: stored.len() as u32, inflated: bytes.len() as u32 })
        };
        deflate(&self.summary, out)?;
        let body_at = out.len();
        let columns = deflate(&self.columns, out)?;
        let text = deflate(joined_text(batch, &mut self.text), out)?;
        let header = Header {
            version: VERSION,
            first_event: 0,
            events: batch.len() as u32,
            summary_bytes: (body_at - HEADER_BYTES) as u32,
            columns,
            text,
            summary_crc: crc32_iscsi(&out[HEADER_BYTES..body_at]),
            body_crc: crc32_iscsi(&out[body_at..]),
            earliest: entries.iter().map(|entry| entry.earliest).min().unwrap_or_default(),
            latest: entries.iter().map(|entry| entry.latest).max().unwrap_or_default(),
            received: batch.received(),
        };
        header.write(out);
        Ok(())
    }

    fn encode_columns(&mut self, batch: &Batch) -> Vec<SummaryEntry> {
        self.columns.clear();
        let (mut entries, mut encoder) = (Vec::new(), columns::ColumnEncoder::default());
        let (mut known, mut indexes) = (HashMap::new(), Vec::new());
        for (number, run, events) in batch.numbered_runs() {
            if number == indexes.len() {
                indexes.push(*known.entry(&*run.metadata).or_insert_with(|| {
                    let (earliest, latest) = (Timestamp::MAX, Timestamp::MIN);
                    entries.push(SummaryEntry {
                        metadata: run.metadata.clone(),
                        events: 0,
                        earliest,
                        latest,
                    });
                    entries.len() - 1
                }));
            }
            let index = indexes[number];
            let entry = &mut entries[index];
            entry.events += events.len() as u32;
            for event in events {
                (entry.earliest, entry.latest) =
                    (entry.earliest.min(event.time), entry.latest.max(event.time));
            }
            encoder.encode_run(batch, run, index, events, &mut self.columns);
        }
        entries
    }
}

/// The events' text with a newline between neighbours, and no other byte of the buffer. It is copied to
/// `scratch` only if it does not already lie that way.
fn joined_text<'a>(batch: &'a Batch, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    let buffer = batch.buffer();
    scratch.clear();
    let mut spans = batch.runs().flat_map(|(_, events)| events).map(|entry| entry.span.range());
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

fn too_large(what: &str, len: usize, limit: usize) -> Fault {
    Fault::new(FaultKind::Rejected, format!("a batch has {len} bytes of {what}; the store takes {limit}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_with_no_entries_is_damage_whatever_its_checksum() {
        let mut frame = Vec::new();
        FrameEncoder::default().encode(&Batch::new(), &mut frame).unwrap();
        stamp(frame.first_chunk_mut().unwrap(), Position::default());
        let header = Header::read(&frame, 0, 0).unwrap();
        assert!(header.summary(&frame[HEADER_BYTES..][..header.summary_bytes as usize]).is_none());
    }
}
