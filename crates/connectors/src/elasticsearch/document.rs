//! Encodes each event as a `create` action, and a document with the names of the Elastic Common Schema.

use std::fmt::Write;

use fishweir_event::{Batch, Event, Fault, Flags, Metadata, Timestamp, Value};
use json_escape_simd::escape_into;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::index::Index;
use crate::bulk::{Batcher, Encode};
use crate::fields::{Field, Fields, append_members};

const NANOS: i64 = 1_000_000_000;
/// The names under which parsers and senders give what ECS has a name for. The first that an event has is used.
const LEVEL: [&[u8]; 3] = [b"level", b"severity", b"log.level"];
const TRACE_ID: [&[u8]; 2] = [b"trace_id", b"trace.id"];
const SPAN_ID: [&[u8]; 2] = [b"span_id", b"span.id"];

pub(super) struct Documents(pub(super) Index);

/// What the documents of one run have in common.
#[derive(Default)]
struct Shared {
    /// The id, up to the position.
    id: String,
    /// The members from `host` on, up to the position in `event.id`.
    labels: Vec<u8>,
    /// The member of `log` that has the source, if that is a file.
    file: Vec<u8>,
    host_hash: u64,
}

impl Shared {
    fn of(event: Event<'_>) -> Self {
        let Metadata { host, source, sourcetype, index, .. } = event.metadata();
        let (id, mut labels, mut file) = (format!("{}-", event.id().stream), Vec::new(), Vec::new());
        let is_file = source.starts_with('/');
        if is_file {
            append_text(r#""file":{"path":"#, source, "}", &mut file);
        }
        append_text(r#","host":{"name":"#, host, "}", &mut labels);
        append_text(r#","labels":{"index":"#, if index == "main" { "" } else { index }, "}", &mut labels);
        labels.extend_from_slice(format!(r#","event":{{"created":"{}""#, event.received()).as_bytes());
        append_text(r#","dataset":"#, sourcetype, "", &mut labels);
        append_text(r#","provider":"#, if is_file { "" } else { source }, "", &mut labels);
        labels.extend_from_slice(format!(r#","id":"{id}"#).as_bytes());
        Self { id, labels, file, host_hash: xxh3_64(host.as_bytes()) }
    }
}

/// Appends `text` as a string between `before` and `after`, unless it is empty.
fn append_text(before: &str, text: &str, after: &str, out: &mut Vec<u8>) {
    if !text.is_empty() {
        out.extend_from_slice(before.as_bytes());
        escape_into(text, out);
        out.extend_from_slice(after.as_bytes());
    }
}

/// Writes times in RFC 3339, and goes through the calendar only when the second changes.
#[derive(Default)]
struct Times {
    second: Option<i64>,
    text: String,
}

impl Times {
    fn append(&mut self, time: Timestamp, out: &mut Vec<u8>) {
        let (second, nanos) = (time.as_nanos().div_euclid(NANOS), time.as_nanos().rem_euclid(NANOS));
        if self.second.replace(second) != Some(second) {
            self.text.clear();
            // Writing to memory cannot fail.
            let _ = write!(self.text, "{time}");
            self.text.truncate("1970-01-01T00:00:00".len());
        }
        out.extend_from_slice(self.text.as_bytes());
        if nanos != 0 {
            out.push(b'.');
            out.extend_from_slice(
                itoa::Buffer::new().format(NANOS + nanos)[1..].trim_end_matches('0').as_bytes(),
            );
        }
        out.push(b'Z');
    }
}

/// Appends the members that come from the event's fields and flags, and `log`.
fn append_details(event: Event<'_>, fields: &[Field<'_>], file: &[u8], out: &mut Vec<u8>) {
    let text_of = |names: &[&[u8]]| {
        let find =
            |wanted: &&[u8]| fields.iter().find(|(name, it)| name == wanted && matches!(it, Value::Text(_)));
        names.iter().find_map(find).map(|(_, value)| value.text()).unwrap_or_default()
    };
    let level = text_of(&LEVEL);
    if !level.is_empty() || !file.is_empty() {
        out.extend_from_slice(br#","log":{"#);
        append_text(r#""level":"#, &level, if file.is_empty() { "" } else { "," }, out);
        out.extend_from_slice(file);
        out.push(b'}');
    }
    if !fields.is_empty() {
        append_text(r#","trace":{"id":"#, &text_of(&TRACE_ID), "}", out);
        append_text(r#","span":{"id":"#, &text_of(&SPAN_ID), "}", out);
        out.extend_from_slice(br#","fields":{"#);
        let start = out.len();
        append_members(fields, |_| true, out);
        out.pop();
        // A line break would end the document. Valid JSON has them only between tokens, where a space means the same.
        out[start..]
            .iter_mut()
            .for_each(|byte| *byte = if matches!(byte, b'\n' | b'\r') { b' ' } else { *byte });
        out.push(b'}');
    }
    if event.flags() != Flags::NONE {
        let names: Vec<_> = event.flags().names().collect();
        out.extend_from_slice(format!(r#","tags":{names:?}"#).as_bytes());
    }
}

impl Encode for Documents {
    fn encode(&mut self, batch: &Batch, requests: &mut Batcher) -> Result<(), Fault> {
        let (mut fields, mut times, mut number) = (Fields::default(), Times::default(), itoa::Buffer::new());
        let (mut run, mut shared, mut action) = (None, Shared::default(), Vec::new());
        for event in batch.events() {
            if self.0.0.update(&event, run.is_none()) {
                // An index with no values is in the request's path.
                let index =
                    if self.0.0.template().literal().is_some() { String::new() } else { self.0.current() };
                action = br#"{"create":{"#.to_vec();
                append_text(r#""_index":"#, &index, ",", &mut action);
                action.extend_from_slice(br#""_id":""#);
            }
            let key = (event.id().stream, std::ptr::from_ref(event.metadata()), event.received());
            if run.replace(key) != Some(key) {
                shared = Shared::of(event);
            }
            // The server drops a document whose id it has. Machines that were cloned from one disk can give the same
            // id to different events, so the document's id also has a hash of the host and the text.
            let hash = xxh3_64_with_seed(event.bytes(), shared.host_hash) as u32;
            let position = number.format(event.id().position).as_bytes();
            requests.push(event.time(), |out| {
                out.extend_from_slice(&action);
                out.extend_from_slice(shared.id.as_bytes());
                out.extend_from_slice(position);
                out.push(b'-');
                out.extend(
                    (0..8).rev().map(|digit| b"0123456789abcdef"[(hash >> (4 * digit)) as usize & 15]),
                );
                out.extend_from_slice(b"\"}}\n{\"@timestamp\":\"");
                times.append(event.time(), out);
                out.extend_from_slice(br#"","message":"#);
                escape_into(event.text(), out);
                append_details(event, fields.of(event), &shared.file, out);
                out.extend_from_slice(&shared.labels);
                out.extend_from_slice(position);
                out.extend_from_slice(b"\"}}\n");
            })?;
        }
        Ok(())
    }

    fn target_of(&self, event: &Event<'_>) -> Option<String> {
        self.0.0.template().literal().is_none().then(|| self.0.of(event))
    }
}
