use std::io::Write;
use std::ops::Range;

use json_escape_simd::escape_into;

use super::json_fields::FieldsObject;
use super::json_writer::JsonWriter;
use super::rfc3339::Rfc3339;
use crate::sink::Encoder;
use crate::{Batch, Fault, Flags, Run, ThreadPool, Timestamp};

/// Encodes events as JSON lines. What a run's events share is encoded once.
#[derive(Default)]
pub(super) struct JsonLines {
    time: Rfc3339,
    received: Rfc3339,
    /// From the end of the time to the start of the message.
    before_message: Vec<u8>,
    /// From the key `id` to the start of the position.
    before_position: Vec<u8>,
    fields: FieldsObject,
}

impl JsonLines {
    /// Replaces the contents of `out` with the lines of these `events`.
    pub(super) fn encode_range(&mut self, batch: &Batch, events: Range<usize>, out: &mut Vec<u8>) {
        let (buffer, mut number, mut scratch) = (batch.buffer(), itoa::Buffer::new(), Vec::new());
        let mut json = JsonWriter::new(std::mem::take(out), &mut scratch);
        for (run, entries) in batch.runs_within(events) {
            self.begin_run(run, batch.received_of(run));
            for entry in entries {
                json.raw(br#"{"time":""#);
                let (time, len) = self.time.text(entry.time);
                json.prefix(time, len);
                json.raw(&self.before_message);
                json.string(buffer, entry.span);
                if entry.field_count > 0 || !run.metadata.fields.is_empty() {
                    self.fields.write(buffer, batch.fields_of(entry), &mut json);
                }
                json.raw(&self.before_position);
                json.raw(number.format(entry.position).as_bytes());
                if entry.flags == Flags::NONE {
                    json.raw(b"\"}\n");
                } else {
                    end_with_flags(entry.flags, &mut json);
                }
            }
        }
        *out = json.finish();
    }

    fn begin_run(&mut self, run: &Run, received: Timestamp) {
        let (metadata, text) = (&run.metadata, &mut self.before_message);
        text.clear();
        text.extend_from_slice(br#"","received":""#);
        let (time, len) = self.received.text(received);
        text.extend_from_slice(&time[..len]);
        for (key, value) in [
            (r#"","host":"#, &metadata.host),
            (r#","source":"#, &metadata.source),
            (r#","sourcetype":"#, &metadata.sourcetype),
            (r#","index":"#, &metadata.index),
        ] {
            text.extend_from_slice(key.as_bytes());
            escape_into(value, text);
        }
        text.extend_from_slice(br#","message":"#);

        self.before_position.clear();
        // Writing to memory cannot fail.
        let _ = write!(self.before_position, r#","id":"{}-"#, run.stream);
        self.fields.begin_run(&metadata.fields);
    }
}

#[inline(always)]
fn end_with_flags(flags: Flags, json: &mut JsonWriter<'_>) {
    json.raw(br#"","flags":["#);
    for name in flags.names() {
        for piece in ["\"", name, "\","] {
            json.raw(piece.as_bytes());
        }
    }
    json.drop_comma();
    json.raw(b"]}\n");
}

impl Encoder for JsonLines {
    fn encode(&mut self, batch: &Batch, out: &mut Vec<u8>) -> Result<(), Fault> {
        self.encode_range(batch, 0..batch.len(), out);
        Ok(())
    }

    fn encode_on(&mut self, threads: &ThreadPool, batch: &Batch, out: &mut Vec<u8>) -> Result<(), Fault> {
        // A pipeline calls this when the sink's own thread is behind, so that thread needs one of the cores.
        let count = threads.slice_count(batch.len(), batch.buffer().len()).min(threads.size() - 1);
        if count < 2 {
            return self.encode(batch, out);
        }
        let mut parts: Vec<_> = (0..count).map(|_| Vec::new()).collect();
        std::mem::swap(out, &mut parts[0]);
        threads.for_each(ThreadPool::ranges(batch.len(), count).zip(&mut parts), |(events, part)| {
            Self::default().encode_range(batch, events, part);
        });
        std::mem::swap(out, &mut parts[0]);
        parts.iter().for_each(|part| out.extend_from_slice(part));
        Ok(())
    }
}
