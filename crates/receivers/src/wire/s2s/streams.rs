//! Joins the chunks of each stream, which are cut anywhere, and breaks them into events as a file is.
//!
//! A chunk is acknowledged only once its last byte is in an event. Until then the sender must keep it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use fishweir_event::{DecodeState, End, Timestamp};

use super::record::Record;
use crate::wire::labels::{self, Names};
use crate::wire::{Collector, grow};

/// Beyond this many on one connection, a stream is ended to make room.
const MAX_STREAMS: usize = 1024;
const STREAM_BYTES: usize = 512;
pub(super) const EVERY_CHANNEL: RangeInclusive<u64> = 0..=u64::MAX;

#[derive(Default)]
struct Stream {
    names: [Vec<u8>; 4],
    fields: Vec<(String, String)>,
    is_file: bool,
    modified: Timestamp,
    state: DecodeState,
    /// The bytes that are in events.
    offset: u64,
    /// The bytes after those.
    tail: Vec<u8>,
    /// Where each unacknowledged chunk ends, and its id.
    owed: VecDeque<(u64, u64)>,
}

#[derive(Default)]
pub(super) struct Streams {
    /// By channel, and then by file and labels.
    all: BTreeMap<(u64, u64), Stream>,
}

impl Streams {
    /// Takes a chunk, whose labels are `names` or else `fallback`. Ids that are settled go to `acks`.
    pub(super) fn add(
        &mut self,
        record: &Record<'_>,
        names: Names<'_>,
        fallback: Names<'_>,
        out: &mut Collector,
        acks: &mut Vec<u64>,
    ) {
        let key = (record.channel, labels::hash(names) ^ record.stream.unwrap_or(0));
        if self.all.len() >= MAX_STREAMS && !self.all.contains_key(&key) {
            let least = self.all.iter().min_by_key(|(_, stream)| (!stream.tail.is_empty(), stream.modified));
            if let Some(mut stream) = least.map(|(key, _)| *key).and_then(|key| self.all.remove(&key)) {
                stream.decode(b"", End::Gap, fallback, out, acks);
            }
        }
        let stream = self.all.entry(key).or_insert_with(|| Stream {
            names: names.map(<[u8]>::to_vec),
            is_file: record.stream.is_some(),
            ..Stream::default()
        });
        stream.modified = record.time_or(out.now());
        stream.fields.clear();
        record.each_field(|name, value| {
            stream.fields.push((String::from_utf8_lossy(name).into(), value.text().into()))
        });
        let held_bytes = stream.tail.len() + record.raw.len();
        if record.id != 0 {
            stream.owed.push_back((stream.offset + held_bytes as u64, record.id));
        }
        if held_bytes <= out.limit_bytes() && memchr::memchr2(b'\n', 0, record.raw).is_none() {
            grow(&mut stream.tail, record.raw);
        } else {
            stream.decode(record.raw, End::More, fallback, out, acks);
        }
    }

    /// Tells the streams of `channels` what follows their last chunk.
    pub(super) fn flush(
        &mut self,
        channels: RangeInclusive<u64>,
        end: End,
        fallback: Names<'_>,
        out: &mut Collector,
        acks: &mut Vec<u64>,
    ) {
        let streams = self.all.range_mut((*channels.start(), 0)..=(*channels.end(), u64::MAX));
        for (_, stream) in streams.filter(|(_, stream)| !stream.tail.is_empty()) {
            match end {
                // A script's output, unlike a file, is complete without a newline.
                End::Finished if !stream.is_file => stream.decode(b"\n", End::Gap, fallback, out, acks),
                End::Finished => stream.decode(b"", End::Gap, fallback, out, acks),
                _ => stream.decode(b"", end, fallback, out, acks),
            }
        }
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.all.values().map(Stream::held_bytes).sum()
    }
}

impl Stream {
    fn decode(
        &mut self,
        more: &[u8],
        end: End,
        fallback: Names<'_>,
        out: &mut Collector,
        acks: &mut Vec<u64>,
    ) {
        out.label(self.names.each_ref().map(Vec::as_slice), fallback);
        out.share_fields(&self.fields);
        let consumed = out.lines(&mut self.state, self.offset, [&self.tail, more], end, self.modified);
        self.offset += consumed as u64;
        let of_tail = consumed.min(self.tail.len());
        self.tail = [&self.tail[of_tail..], &more[consumed - of_tail..]].concat();
        let settled = self.owed.iter().take_while(|(end, _)| *end <= self.offset).count();
        acks.extend(self.owed.drain(..settled).map(|(_, id)| id));
        self.owed.shrink_to(2 * self.owed.len() + 4);
    }

    fn held_bytes(&self) -> usize {
        let fields = self.fields.iter().map(|(name, value)| name.len() + value.len() + 64);
        let labels = self.names.iter().map(Vec::len).chain(fields).sum::<usize>();
        STREAM_BYTES + labels + self.tail.capacity() + self.owed.capacity() * size_of::<(u64, u64)>()
    }
}
