mod cuts;
mod framing;
mod joining;
mod rows;
mod threads;
mod times;
mod traces;

use super::*;
use crate::{Parser, codec};

/// 2027-01-02T00:00:00Z
const MODIFIED: Timestamp = Timestamp::from_nanos(1_798_848_000_000_000_000);

#[derive(Clone, Debug, PartialEq)]
struct Seen {
    bytes: Vec<u8>,
    time: Timestamp,
    position: u64,
    flags: Flags,
    fields: Vec<String>,
}

/// Passes one stream to a decoder as a file source does, saving and restoring its state at every call.
struct Stream {
    decoder: Decoder,
    state: Vec<u8>,
    modified: Timestamp,
    written: Vec<u8>,
    cursor: usize,
    seen: Vec<Seen>,
    filtered: u64,
    unparsed: u64,
    notes: Vec<String>,
}

impl Stream {
    fn new(decoding: Decoding) -> Self {
        let decoder = Decoder::new(&Decoding { time_zone: Some("UTC".into()), ..decoding }).unwrap();
        let state = codec::encode(&DecodeState::default()).unwrap();
        let (written, seen, notes) = Default::default();
        Self { decoder, state, modified: MODIFIED, written, cursor: 0, seen, filtered: 0, unparsed: 0, notes }
    }

    fn call(&mut self, len: usize, end: End, max_events: usize) -> Decoded {
        let (mut batch, mut state) = (Batch::new(), codec::decode(&self.state).unwrap());
        batch.push(0, MODIFIED, b"an event of another stream");
        let bytes = &self.written[self.cursor..self.written.len().min(self.cursor.saturating_add(len))];
        let span = batch.append(bytes);
        let chunk = Chunk { span, position: self.cursor as u64, end, max_events, modified: self.modified };
        let decoded = self.decoder.decode(&mut state, &mut batch, chunk);
        assert_eq!(batch.slice(span), bytes);
        assert_eq!(decoded.held == Held::Nothing, decoded.consumed == bytes.len());
        self.cursor += decoded.consumed;
        self.state = codec::encode(&state).unwrap();
        self.filtered += decoded.filtered;
        self.unparsed += decoded.unparsed;
        self.notes.extend(decoded.note.clone());
        self.seen.extend(batch.events().skip(1).map(|event| {
            Seen {
                bytes: event.bytes().to_vec(),
                time: event.time(),
                position: event.id().position,
                flags: event.flags(),
                fields: event
                    .fields()
                    .map(|(name, value)| format!("{}={}", name.escape_ascii(), value.text()))
                    .collect(),
            }
        }));
        decoded
    }

    fn write(&mut self, bytes: impl AsRef<[u8]>, end: End) -> Held {
        self.written.extend(bytes.as_ref());
        self.call(usize::MAX, end, usize::MAX).held
    }

    /// Each event's text, followed by its flags.
    fn events(&self) -> Vec<String> {
        let describe = |seen: &Seen| {
            let flags: String = seen.flags.names().map(|name| format!(" <{name}>")).collect();
            format!("{}{flags}", String::from_utf8_lossy(&seen.bytes))
        };
        self.seen.iter().map(describe).collect()
    }

    fn times(&self) -> Vec<String> {
        self.seen.iter().map(|seen| seen.time.to_string()).collect()
    }

    /// Each event's fields, between bars.
    fn fields(&self) -> Vec<String> {
        let describe = |seen: &Seen| match seen.flags.contains(Flags::UNPARSED) {
            true => "unparsed".to_owned(),
            false => seen.fields.join("|"),
        };
        self.seen.iter().map(describe).collect()
    }

    fn positions(&self) -> Vec<u64> {
        self.seen.iter().map(|seen| seen.position).collect()
    }
}

fn read(decoding: Decoding, bytes: impl AsRef<[u8]>) -> Stream {
    let mut stream = Stream::new(decoding);
    assert_eq!(stream.write(bytes, End::Finished), Held::Nothing);
    stream
}

/// Like [`read`], from a file that gains one line at a time.
fn read_as_written(decoding: Decoding, text: &str) -> Stream {
    let mut stream = Stream::new(decoding);
    text.split_inclusive('\n').for_each(|line| _ = stream.write(line, End::More));
    assert_eq!(stream.write("", End::Finished), Held::Nothing);
    stream
}

fn plain() -> Decoding {
    Decoding::default()
}

fn limited(max_event_bytes: usize) -> Decoding {
    Decoding { max_event_bytes, ..plain() }
}

fn multiline(start: EventStart) -> Decoding {
    Decoding { multiline: Some(Multiline::new(start)), ..plain() }
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}
