//! Turns records into events. A stream's chunks may be cut anywhere, so they are joined and read like a file.
//!
//! A chunk is acknowledged only once its last byte is in an event. Until then the sender must keep it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use fishweir_event::{DecodeState, End, Timestamp};

use super::FORBIDDEN_INDEX;
use super::record::Record;
use crate::Token;
use crate::wire::labels::{self, RawLabels};
use crate::wire::{Collector, Violation, grow};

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
    /// How many of the stream's bytes are in events.
    offset: u64,
    /// The bytes after `offset`, which are not a whole event yet.
    tail: Vec<u8>,
    /// Where each unacknowledged chunk ends, and its id.
    unacked: VecDeque<(u64, u64)>,
}

/// The forwarder at the other end of a connection.
#[derive(Default)]
pub(super) struct Sender {
    /// The name in the greeting, or else the address.
    pub(super) name: Arc<[u8]>,
    /// The ids of records whose bytes are all in events, and so can be acknowledged.
    pub(super) acks: Vec<u64>,
}

impl Sender {
    fn label(&self, names: RawLabels<'_>, out: &mut Collector) {
        out.label(names, [&self.name, b"s2s", b"s2s", b"main"]);
    }
}

#[derive(Default)]
pub(super) struct Streams {
    pub(super) sender: Sender,
    /// By channel, and then by file and labels.
    all: BTreeMap<(u64, u64), Stream>,
}

impl Streams {
    /// Turns a record into events, with the labels that `token` allows.
    pub(super) fn add(
        &mut self,
        record: &Record<'_>,
        token: Option<&Token>,
        out: &mut Collector,
    ) -> Result<(), Violation> {
        if record.is_control() {
            return Ok(());
        }
        let mut names = record.names;
        let sender_name = (names[0] == b"$decideOnStartup").then(|| self.sender.name.clone());
        names[0] = sender_name.as_deref().unwrap_or(names[0]);
        // An input that names no index gets this from the forwarder's stock settings.
        if names[3] == b"default" {
            names[3] = b"";
        }
        if let Some(token) = token {
            token.allows(names[3]).then_some(()).ok_or(FORBIDDEN_INDEX)?;
            names = labels::or(names, token.defaults());
        }
        if !record.is_whole && !record.is_metric && !record.raw.is_empty() {
            self.add_chunk(record, names, out);
        } else {
            if !record.raw.is_empty() || record.is_metric {
                self.sender.label(names, out);
                record.add_whole(out)?;
            }
            self.sender.acks.extend((record.id != 0).then_some(record.id));
        }
        if record.is_done {
            self.flush(record.channel..=record.channel, End::Finished, out);
        }
        Ok(())
    }

    fn add_chunk(&mut self, record: &Record<'_>, names: RawLabels<'_>, out: &mut Collector) {
        let key = (record.channel, labels::hash(names) ^ record.stream.unwrap_or(0));
        if self.all.len() >= MAX_STREAMS && !self.all.contains_key(&key) {
            let least = self.all.iter().min_by_key(|(_, stream)| (!stream.tail.is_empty(), stream.modified));
            if let Some(mut stream) = least.map(|(key, _)| *key).and_then(|key| self.all.remove(&key)) {
                stream.decode(b"", End::Gap, &mut self.sender, out);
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
            stream.unacked.push_back((stream.offset + held_bytes as u64, record.id));
        }
        if held_bytes <= out.limit_bytes() && memchr::memchr2(b'\n', 0, record.raw).is_none() {
            grow(&mut stream.tail, record.raw);
        } else {
            stream.decode(record.raw, End::More, &mut self.sender, out);
        }
    }

    /// Decodes the incomplete tails of the streams of `channels`, given what follows them.
    pub(super) fn flush(&mut self, channels: RangeInclusive<u64>, end: End, out: &mut Collector) {
        let streams = self.all.range_mut((*channels.start(), 0)..=(*channels.end(), u64::MAX));
        for (_, stream) in streams.filter(|(_, stream)| !stream.tail.is_empty()) {
            // A script's output, unlike a file, is complete without a newline.
            let ending: &[u8] = if end == End::Finished && !stream.is_file { b"\n" } else { b"" };
            stream.decode(ending, if end == End::Finished { End::Gap } else { end }, &mut self.sender, out);
        }
    }

    pub(super) fn clear(&mut self) {
        self.all.clear();
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.all.values().map(Stream::held_bytes).sum()
    }
}

impl Stream {
    fn decode(&mut self, more: &[u8], end: End, sender: &mut Sender, out: &mut Collector) {
        sender.label(self.names.each_ref().map(Vec::as_slice), out);
        out.share_fields(&self.fields);
        let consumed = out.lines(&mut self.state, self.offset, [&self.tail, more], end, self.modified);
        self.offset += consumed as u64;
        let of_tail = consumed.min(self.tail.len());
        self.tail = [&self.tail[of_tail..], &more[consumed - of_tail..]].concat();
        let complete = self.unacked.iter().take_while(|(end, _)| *end <= self.offset).count();
        sender.acks.extend(self.unacked.drain(..complete).map(|(_, id)| id));
        self.unacked.shrink_to(2 * self.unacked.len() + 4);
    }

    fn held_bytes(&self) -> usize {
        let fields = self.fields.iter().map(|(name, value)| name.len() + value.len() + 64);
        let labels = self.names.iter().map(Vec::len).chain(fields).sum::<usize>();
        STREAM_BYTES + labels + self.tail.capacity() + self.unacked.capacity() * size_of::<(u64, u64)>()
    }
}
