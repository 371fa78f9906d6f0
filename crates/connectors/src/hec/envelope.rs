//! Encodes each event as an envelope.

use fishweir_event::{Batch, Event, Fault, Timestamp};
use json_escape_simd::escape_into;

use crate::bulk::{Batcher, Encode};
use crate::fields::{Fields, append_members};

/// The field that carries an event's id.
const ID_FIELD: &str = "fishweir_id";
const NANOS: u64 = 1_000_000_000;

pub(super) struct Envelopes;

impl Encode for Envelopes {
    fn encode(&mut self, batch: &Batch, requests: &mut Batcher) -> Result<(), Fault> {
        let (mut fields, mut number) = (Fields::default(), itoa::Buffer::new());
        let (mut run, mut labels, mut id) = (None, Vec::new(), String::new());
        for event in batch.events() {
            let key = (event.id().stream, std::ptr::from_ref(event.metadata()));
            if run.replace(key) != Some(key) {
                write_labels(event, &mut labels);
                id = format!(r#""{ID_FIELD}":"{}-"#, key.0);
            }
            requests.push(event.time(), |out| {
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
            })?;
        }
        Ok(())
    }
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
