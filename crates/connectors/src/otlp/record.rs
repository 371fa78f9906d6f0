//! Writes each event as a `LogRecord`.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use fishweir_event::{Batch, Event, Fault, Flags, Notice, Value};
use fishweir_net::otlp as names;
use fishweir_net::protobuf::{put_bytes, put_fixed32, put_fixed64, put_message, put_varint};

use super::export::Warnings;
use super::head::{self, Head};
use super::value::{put_attribute, put_string, put_value};
use crate::bulk::{Batcher, Encode};
use crate::fields::{Field, Fields};

const ATTRIBUTES: u32 = 6;
/// OpenTelemetry's attribute for an id by which a backend may remove repeats.
const ID_KEY: &[u8] = b"log.record.uid";
/// The severity numbers that OpenTelemetry's data model gives to the levels of syslog and of the common loggers.
const SEVERITIES: [(&str, u32); 17] = [
    ("info", 9),
    ("debug", 5),
    ("warn", 13),
    ("warning", 13),
    ("error", 17),
    ("err", 17),
    ("trace", 1),
    ("information", 9),
    ("informational", 9),
    ("notice", 10),
    ("severe", 17),
    ("crit", 18),
    ("alert", 19),
    ("critical", 21),
    ("fatal", 21),
    ("emerg", 21),
    ("panic", 21),
];

pub(super) struct Records {
    pub(super) warnings: Arc<Warnings>,
}

impl Encode for Records {
    fn encode(&mut self, batch: &Batch, out: &mut Batcher) -> Result<(), Fault> {
        let (mut heads, mut events, mut fields) = (HashMap::new(), batch.events(), Fields::default());
        let (mut own, mut selected_own, mut id) = (Vec::new(), Vec::new(), Vec::new());
        for (run, entries) in batch.runs() {
            let (head, encoded) = heads.entry(Arc::as_ptr(&run.metadata)).or_insert_with(|| {
                let head = Head::new(&run.metadata);
                let encoded = head.encode(&[]);
                (head, encoded)
            });
            id.clear();
            std::io::Write::write_fmt(&mut id, format_args!("{}-", run.stream))?;
            let stream_len = id.len();
            for (index, event) in events.by_ref().take(entries.len()).enumerate() {
                let fields = fields.with_shared(event, head.of_records.iter().rev().copied());
                // A rule or a parser may have given this event fields of the resource.
                own.clear();
                own.extend(fields.iter().filter(|(name, _)| head::has(name)).copied());
                if index == 0 || own != selected_own {
                    let with_own = (!own.is_empty()).then(|| head.encode(&own));
                    out.select("", with_own.as_ref().unwrap_or(encoded));
                    selected_own.clone_from(&own);
                }
                id.truncate(stream_len);
                id.extend_from_slice(itoa::Buffer::new().format(event.id().position).as_bytes());
                let id = (!head.is_otlp).then_some(&id[..]);
                out.push(event.time(), |out| put_message(out, 2, |out| put_record(out, event, fields, id)))?;
            }
        }
        Ok(())
    }

    fn take_notices(&mut self) -> Vec<Notice> {
        self.warnings.take().into_iter().collect()
    }
}

/// The parts of a record that depend on more than one field.
#[derive(Default)]
struct Found<'a> {
    severity: Option<&'a [u8]>,
    severity_number: Option<u64>,
    observed_time: Option<u64>,
    body_type: &'a [u8],
}

/// An event that came in over OTLP has no `id`, and is given nothing that it did not come with.
#[inline]
fn put_record(out: &mut Vec<u8>, event: Event<'_>, fields: &[Field<'_>], id: Option<&[u8]>) {
    let (mut found, mut level, mut has_id) = (Found::default(), None, false);
    for &(name, value) in fields {
        if !names::is_reserved(name) {
            put_attribute(out, ATTRIBUTES, name, value);
            level = level.or(Some(value).filter(|_| name == b"level"));
            has_id |= name == ID_KEY;
        } else if !head::has(name) && found.put_part(out, name, value).is_none() {
            let key = name.strip_prefix(names::ATTRIBUTE_PREFIX.as_bytes()).filter(|_| id.is_none());
            put_attribute(out, ATTRIBUTES, key.unwrap_or(name), value);
        }
    }
    if let Some(id) = id {
        if !has_id {
            put_attribute(out, ATTRIBUTES, ID_KEY, Value::Text(id));
        }
        found.severity = found.severity.or(level.and_then(as_text));
        found.severity_number = found.severity_number.or_else(|| severity_number(found.severity?));
    }
    if event.flags() != Flags::NONE {
        let flags = Vec::from_iter(event.flags().names()).join(",");
        put_attribute(out, ATTRIBUTES, b"fishweir.flags", Value::Text(flags.as_bytes()));
    }
    // OTLP has no times before 1970, and zero means unknown.
    let [time, received] =
        [event.time(), event.received()].map(|it| u64::try_from(it.as_nanos()).unwrap_or(0));
    put_fixed64(out, 1, time);
    put_fixed64(out, 11, found.observed_time.unwrap_or(if id.is_some() { received } else { time }));
    found.severity_number.into_iter().for_each(|number| put_varint(out, 2, number));
    found.severity.into_iter().for_each(|text| put_string(out, 3, text));
    let (text, is_whole) = (event.bytes(), !event.flags().contains(Flags::SPLIT));
    if found.body_type == names::BYTES_BODY.as_bytes() {
        put_message(out, 5, |body| put_bytes(body, 7, text));
    } else if found.body_type == names::JSON_BODY.as_bytes() && is_whole {
        put_value(out, 5, Value::Json(text));
    } else if !text.is_empty() {
        put_value(out, 5, Value::Text(text));
    }
}

impl<'a> Found<'a> {
    /// Appends or notes the part of a record that this field holds. Returns `None` if it holds none.
    #[inline]
    fn put_part(&mut self, out: &mut Vec<u8>, name: &[u8], value: Value<'a>) -> Option<()> {
        match str::from_utf8(name).ok()? {
            names::SEVERITY => self.severity = Some(as_text(value)?),
            names::SEVERITY_NUMBER => self.severity_number = Some(number::<i32>(value)? as u64),
            names::OBSERVED_TIME => self.observed_time = Some(number(value)?),
            names::BODY_TYPE => self.body_type = as_text(value)?,
            names::DROPPED_ATTRIBUTES => put_varint(out, 7, number::<u32>(value)?.into()),
            names::TRACE_FLAGS => put_fixed32(out, 8, number(value)?),
            names::TRACE_ID => put_bytes(out, 9, &from_hex::<16>(value)?),
            names::SPAN_ID => put_bytes(out, 10, &from_hex::<8>(value)?),
            names::EVENT_NAME => put_string(out, 12, as_text(value)?),
            _ => return None,
        }
        Some(())
    }
}

fn as_text(value: Value<'_>) -> Option<&[u8]> {
    if let Value::Text(text) = value { Some(text) } else { None }
}

fn number<T: FromStr>((Value::Text(digits) | Value::Json(digits)): Value<'_>) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn from_hex<const LEN: usize>(value: Value<'_>) -> Option<[u8; LEN]> {
    let mut id = [0; LEN];
    hex::decode_to_slice(as_text(value)?, &mut id).ok().map(|()| id)
}

fn severity_number(text: &[u8]) -> Option<u64> {
    SEVERITIES
        .iter()
        .find(|(name, _)| text.eq_ignore_ascii_case(name.as_bytes()))
        .map(|(_, number)| (*number).into())
}
