//! A frame's columns, which hold everything about its events except their text. An ordinary line takes two to
//! seven bytes before compression.

use std::sync::Arc;

use fishweir_event::{Batch, Entry, FieldEntry, Flags, Metadata, Run, Span, StreamId, Timestamp};

use crate::varint::{Input, put, put_bytes, put_signed};

// The low bits of a run's first number. The rest is the index of its summary entry.
const NEW_STREAM: u64 = 1;
const NEW_RECEIVED: u64 = 2;
const RUN_TAG_BITS: u32 = 2;
// The low bits of an event's first number say which optional parts follow. The rest is its length.
const NEW_TIME: u64 = 1;
const JUMP: u64 = 2;
const EXTRAS: u64 = 4;
// The same for a field, whose first number holds the length of its value.
const NEW_NAME: u64 = 1;
const IN_TEXT: u64 = 2;
const IS_JSON: u64 = 4;
const TAG_BITS: u32 = 3;

#[inline]
fn bit(set: bool, bit: u64) -> u64 {
    if set { bit } else { 0 }
}

/// Delta-encodes each event against the one before. The state carries over from run to run, because a
/// receiver with many senders makes runs of one event.
#[derive(Default)]
pub(crate) struct ColumnEncoder<'a> {
    stream: Option<StreamId>,
    /// How long before the frame's own time the events were read.
    age: i64,
    time: i64,
    position: u64,
    fields: &'a [FieldEntry],
}

impl<'a> ColumnEncoder<'a> {
    /// Writes one run, whose metadata is in the frame's summary entry number `summary_index`.
    #[inline]
    pub(crate) fn encode_run(
        &mut self,
        batch: &'a Batch,
        run: &Run,
        summary_index: usize,
        entries: &[Entry],
        out: &mut Vec<u8>,
    ) {
        let is_new = self.stream.replace(run.stream) != Some(run.stream);
        let age = batch.received().as_nanos().wrapping_sub(batch.received_of(run).as_nanos());
        put(
            out,
            (summary_index as u64) << RUN_TAG_BITS
                | bit(is_new, NEW_STREAM)
                | bit(age != self.age, NEW_RECEIVED),
        );
        if is_new {
            out.extend_from_slice(&run.stream.0.to_le_bytes());
            self.position = 0;
        }
        if std::mem::replace(&mut self.age, age) != age {
            put_signed(out, age);
        }
        put(out, entries.len() as u64);
        for entry in entries {
            let len = batch.slice(entry.span).len() as u64;
            let fields = batch.fields_of(entry);
            let step = entry.time.as_nanos().wrapping_sub(self.time);
            let jump = entry.position.wrapping_sub(self.position) as i64;
            let has_extras = entry.flags != Flags::NONE || !fields.is_empty();
            put(
                out,
                len << TAG_BITS | bit(step != 0, NEW_TIME) | bit(jump != 0, JUMP) | bit(has_extras, EXTRAS),
            );
            if step != 0 {
                put_signed(out, step);
            }
            if jump != 0 {
                put_signed(out, jump);
            }
            if has_extras {
                put(out, (fields.len() as u64) << 8 | u64::from(entry.flags.bits()));
                let text = entry.span.start..entry.span.start + len as u32;
                encode_fields(batch, text, fields, self.fields, out);
                self.fields = fields;
            }
            (self.time, self.position) = (entry.time.as_nanos(), entry.position.wrapping_add(len + 1));
        }
    }
}

fn encode_fields(
    batch: &Batch,
    text: std::ops::Range<u32>,
    fields: &[FieldEntry],
    last: &[FieldEntry],
    out: &mut Vec<u8>,
) {
    for (index, field) in fields.iter().enumerate() {
        let (name, value) = (batch.slice(field.name), batch.slice(field.value));
        let new_name =
            !last.get(index).is_some_and(|last| last.name == field.name || batch.slice(last.name) == name);
        let in_text = !value.is_empty() && text.start <= field.value.start && field.value.end <= text.end;
        let tag = bit(new_name, NEW_NAME) | bit(in_text, IN_TEXT) | bit(field.is_json, IS_JSON);
        put(out, (value.len() as u64) << TAG_BITS | tag);
        if new_name {
            put_bytes(out, name);
        }
        if in_text {
            put(out, u64::from(field.value.start - text.start));
        } else {
            out.extend_from_slice(value);
        }
    }
}

/// The span of `len` bytes that lies `skip` bytes into `whole`, if there is one.
#[inline]
fn subspan(whole: Span, skip: u64, len: u64) -> Option<Span> {
    let start = u64::from(whole.start).checked_add(skip)?;
    let end = start.checked_add(len).filter(|end| *end <= u64::from(whole.end))?;
    Some(Span { start: start as u32, end: end as u32 })
}

/// Adds the events that `columns` describes to `batch`, whose buffer must hold exactly the frame's text.
/// Returns `None` if the columns do not fit that text.
pub(crate) fn decode(
    version: u8,
    columns: &[u8],
    metadata: &[Arc<Metadata>],
    batch: &mut Batch,
) -> Option<()> {
    let mut input = Input(columns);
    let mut unread = Span::new(0..batch.buffer().len());
    let mut names = Vec::new();
    let (mut stream, mut time, mut position) = (StreamId(0), 0i64, 0u64);
    let (run_tag_bits, mut age) = (if version == 1 { 1 } else { RUN_TAG_BITS }, 0);
    while !input.0.is_empty() {
        let head = input.number()?;
        let (summary_index, head) = (usize::try_from(head >> run_tag_bits).ok()?, head % (1 << run_tag_bits));
        if head & NEW_STREAM != 0 {
            (stream, position) = (StreamId(u64::from_le_bytes(input.bytes(8)?.try_into().ok()?)), 0);
        }
        if head & NEW_RECEIVED != 0 {
            age = input.signed()?;
        }
        let received = Timestamp::from_nanos(batch.received().as_nanos().wrapping_sub(age));
        batch.begin_run_received(stream, metadata.get(summary_index)?.clone(), received);
        for _ in 0..input.number()? {
            let tag = input.number()?;
            let span = subspan(unread, 0, tag >> TAG_BITS)?;
            unread.start = span.end + 1;
            time = time.wrapping_add(input.signed_if(tag & NEW_TIME != 0)?);
            position = position.wrapping_add_signed(input.signed_if(tag & JUMP != 0)?);
            let extras = if tag & EXTRAS != 0 { input.number()? } else { 0 };
            let flags = Flags::from_bits(extras as u8);
            batch.push_entry(Entry::new(span, Timestamp::from_nanos(time), position, flags));
            for index in 0..usize::from(u16::try_from(extras >> 8).ok()?) {
                decode_field(&mut input, span, index, &mut names, batch)?;
            }
            position = position.wrapping_add(span.len() as u64 + 1);
        }
    }
    (unread.start == unread.end).then_some(())
}

fn decode_field(
    input: &mut Input<'_>,
    text: Span,
    index: usize,
    names: &mut Vec<Span>,
    batch: &mut Batch,
) -> Option<()> {
    let tag = input.number()?;
    if tag & NEW_NAME != 0 {
        names.resize(names.len().max(index + 1), Span::default());
        names[index] = batch.append(input.length_prefixed()?);
    }
    let value = if tag & IN_TEXT != 0 {
        subspan(text, input.number()?, tag >> TAG_BITS)?
    } else {
        batch.append(input.bytes(tag >> TAG_BITS)?)
    };
    batch.push_field(FieldEntry { name: *names.get(index)?, value, is_json: tag & IS_JSON != 0 });
    Some(())
}
