//! Encodes events as the bodies of requests.

use std::io::Write;

use fishweir_event::sink::Encoder;
use fishweir_event::{Batch, Event, Fault, Timestamp};
use flate2::Compression;
use flate2::write::GzEncoder;
use json_escape_simd::escape_into;

use crate::fields::{Fields, append_members};

/// A request ends with the event that takes it past this size, before compression. Some collectors accept only 1 MB.
pub(super) const REQUEST_BYTES: usize = 900_000;
/// The field that carries an event's id.
const ID_FIELD: &str = "fishweir_id";
const NANOS: u64 = 1_000_000_000;

/// Appends the envelopes of `events` to `out` until that is a full request, and returns how many it appended.
pub(super) fn append<'a>(events: &mut impl Iterator<Item = Event<'a>>, out: &mut Vec<u8>) -> usize {
    let (mut fields, mut number, mut count) = (Fields::default(), itoa::Buffer::new(), 0);
    let (mut run, mut labels, mut id) = (None, Vec::new(), String::new());
    while out.len() < REQUEST_BYTES
        && let Some(event) = events.next()
    {
        let key = (event.id().stream, std::ptr::from_ref(event.metadata()));
        if run.replace(key) != Some(key) {
            write_labels(event, &mut labels);
            id = format!(r#""{ID_FIELD}":"{}-"#, key.0);
        }
        out.extend_from_slice(br#"{"time":"#);
        append_time(event.time(), &mut number, out);
        out.extend_from_slice(&labels);
        escape_into(event.text(), out);
        out.extend_from_slice(br#","fields":{"#);
        let fields = fields.of(event);
        // The collector refuses fields that nest.
        append_members(fields, |json| !matches!(json.first(), Some(b'{' | b'[' | b'n')), out);
        if fields.iter().any(|(name, _)| *name == ID_FIELD.as_bytes()) {
            out.pop();
        } else {
            out.extend_from_slice(id.as_bytes());
            out.extend_from_slice(number.format(event.id().position).as_bytes());
            out.push(b'"');
        }
        out.extend_from_slice(b"}}");
        count += 1;
    }
    count
}

/// Replaces `out` with the part of an envelope between the time and the text, which holds the labels.
fn write_labels(event: Event<'_>, out: &mut Vec<u8>) {
    let metadata = event.metadata();
    // `main` is only fishweir's default, and the token may not be allowed to write to it.
    let index = if metadata.index == "main" { "" } else { &metadata.index };
    out.clear();
    let labels =
        [("host", &*metadata.host), ("source", &metadata.source), ("sourcetype", &metadata.sourcetype)];
    for (key, value) in labels.into_iter().chain([("index", index)]).filter(|(_, value)| !value.is_empty()) {
        out.extend([b",\"", key.as_bytes(), b"\":"].into_iter().flatten());
        escape_into(value, out);
    }
    out.extend_from_slice(br#","event":"#);
}

/// Appends the time as exact decimal seconds.
fn append_time(time: Timestamp, number: &mut itoa::Buffer, out: &mut Vec<u8>) {
    let nanos = time.as_nanos().unsigned_abs();
    out.extend((time.as_nanos() < 0).then_some(b'-'));
    out.extend_from_slice(number.format(nanos / NANOS).as_bytes());
    if !nanos.is_multiple_of(NANOS) {
        out.push(b'.');
        out.extend_from_slice(number.format(NANOS + nanos % NANOS)[1..].trim_end_matches('0').as_bytes());
    }
}

/// Appends `envelopes` to `out` as one body, compressed if `gzip` is set.
pub(super) fn append_body(envelopes: &[u8], gzip: bool, out: &mut Vec<u8>) -> Result<(), Fault> {
    if gzip {
        let mut encoder = GzEncoder::new(out, Compression::fast());
        encoder.write_all(envelopes).and_then(|()| encoder.try_finish())?;
    } else {
        out.extend_from_slice(envelopes);
    }
    Ok(())
}

/// Encodes a batch as complete request bodies, each preceded by its count of events and its length.
pub(super) struct Bodies {
    gzip: bool,
    envelopes: Vec<u8>,
}

impl Bodies {
    pub(super) fn new(gzip: bool) -> Self {
        Self { gzip, envelopes: Vec::new() }
    }

    /// Each body of an encoding, with its count of events.
    pub(super) fn split(mut encoded: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
        std::iter::from_fn(move || {
            let (events, rest) = encoded.split_first_chunk()?;
            let (length, rest) = rest.split_first_chunk()?;
            let body;
            (body, encoded) = rest.split_at_checked(usize::from_ne_bytes(*length))?;
            Some((usize::from_ne_bytes(*events), body))
        })
    }
}

impl Encoder for Bodies {
    fn encode(&mut self, batch: &Batch, out: &mut Vec<u8>) -> Result<(), Fault> {
        let mut events = batch.events();
        out.clear();
        loop {
            self.envelopes.clear();
            let count = append(&mut events, &mut self.envelopes);
            if count == 0 {
                return Ok(());
            }
            out.extend([count, 0].into_iter().flat_map(usize::to_ne_bytes));
            let start = out.len();
            append_body(&self.envelopes, self.gzip, out)?;
            let length = (out.len() - start).to_ne_bytes();
            out[start - length.len()..start].copy_from_slice(&length);
        }
    }
}
