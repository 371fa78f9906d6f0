//! The RFC 5424 header and structured data of an event.

use std::io::Write;

use fishweir_conditions::Template;
use fishweir_event::{Event, Fault, Timestamp, Value};

use super::priority;
use crate::fault::misconfigured;
use crate::fields::Fields;

const NANOS: i64 = 1_000_000_000;
/// The longest id or parameter name in structured data.
const NAME_BYTES: usize = 32;

/// A part of a message that a template can fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// A name such as `local3`, or a number. By default the field `facility`, or else `user`.
    Facility,
    /// A name such as `err` or `WARN`, or a number. By default the field `severity` or `level`, or else `info`.
    Severity,
    /// By default the event's host.
    Host,
    /// By default the field `app`, or else the sourcetype.
    App,
    /// By default the field `pid`.
    Pid,
    /// By default the field `msgid`.
    MsgId,
    /// What follows the header. By default the event's text.
    Message,
}

#[derive(Default)]
pub(super) struct Header {
    templates: [Option<Template>; Part::Message as usize + 1],
    /// The id of the element that holds the fields, if they are sent.
    element: Option<String>,
    /// The last second that was written, and its text.
    second: Option<(i64, String)>,
    scratch: Vec<u8>,
}

pub(super) fn field<'a>(event: &Event<'a>, name: &str) -> Option<&'a [u8]> {
    match event.field(name)? {
        Value::Json(b"null") => None,
        Value::Text(bytes) | Value::Json(bytes) => Some(bytes),
    }
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_graphic() && !b"=]\"".contains(&byte)
}

impl Header {
    pub(super) fn set_template(&mut self, part: Part, text: &str) -> Result<(), Fault> {
        let template: Template = text.parse().map_err(misconfigured)?;
        match (part, template.literal().map(str::as_bytes)) {
            (Part::Facility, Some(name)) if priority::facility(name).is_none() => {
                return Err(misconfigured("a facility is a name such as local3, or a number up to 23"));
            }
            (Part::Severity, Some(name)) if priority::severity(name).is_none() => {
                return Err(misconfigured("a severity is a name such as warning, or a number up to 7"));
            }
            _ => self.templates[part as usize] = Some(template),
        }
        Ok(())
    }

    pub(super) fn set_element(&mut self, id: &str) -> Result<(), Fault> {
        let is_number = |part: &str| part.parse::<u32>().is_ok();
        let is_private = id
            .split_once('@')
            .is_some_and(|(name, number)| !name.is_empty() && number.split('.').all(is_number));
        if !is_private || id.len() > NAME_BYTES || !id.bytes().all(is_in_name) {
            return Err(misconfigured(
                "the id of structured data is a name, @ and an enterprise number, in up to 32 characters",
            ));
        }
        self.element = Some(id.to_owned());
        Ok(())
    }

    /// The text that the template of `part` gives, if there is such a template.
    pub(super) fn render(&mut self, part: Part, event: &Event<'_>) -> Option<&[u8]> {
        let template = self.templates[part as usize].as_ref()?;
        self.scratch.clear();
        template.render(event, &mut self.scratch, |value, out| value.write(out));
        Some(&self.scratch)
    }

    /// Replaces `out` with all that comes before the text. Parameters that would take it past `room_bytes` are
    /// left out, and counted in one more.
    pub(super) fn write<'a>(
        &mut self,
        event: Event<'a>,
        fields: &mut Fields<'a>,
        room_bytes: usize,
        out: &mut Vec<u8>,
    ) {
        let (metadata, own) = (event.metadata(), |name: &str| field(&event, name));
        let facility =
            self.render(Part::Facility, &event).or_else(|| own("facility")).and_then(priority::facility);
        let severity = match self.render(Part::Severity, &event) {
            Some(text) => priority::severity(text),
            None => ["severity", "level"].into_iter().find_map(|name| priority::severity(own(name)?)),
        };
        let priority = facility.unwrap_or(priority::USER) * 8 + severity.unwrap_or(priority::INFO);
        out.clear();
        // Writing to memory cannot fail.
        let _ = write!(out, "<{priority}>1 ");
        self.write_time(event.time(), out);
        for (part, default, limit_bytes) in [
            (Part::Host, Some(metadata.host.as_bytes()), 255),
            (Part::App, own("app").or(Some(metadata.sourcetype.as_bytes())), 48),
            (Part::Pid, own("pid"), 128),
            (Part::MsgId, own("msgid"), 32),
        ] {
            let text = self.render(part, &event).or(default);
            out.push(b' ');
            write_word(text.unwrap_or_default(), limit_bytes, |byte| byte.is_ascii_graphic(), out);
        }
        let Some(element) = &self.element else { return out.extend_from_slice(b" -") };
        let _ = write!(out, " [{element} fishweir_id=\"{}\"", event.id());
        let labels =
            [("source", &metadata.source), ("sourcetype", &metadata.sourcetype), ("index", &metadata.index)];
        let labels = labels.map(|(name, text)| (name.as_bytes(), Value::Text(text.as_bytes())));
        let mut omitted = 0;
        for (name, value) in labels.iter().chain(fields.of(event)) {
            let start = out.len();
            write_parameter(name, &value.text(), out);
            if out.len() > room_bytes {
                out.truncate(start);
                omitted += 1;
            }
        }
        if omitted > 0 {
            write_parameter(b"fishweir_omitted", &omitted.to_string(), out);
        }
        out.push(b']');
    }

    /// RFC 5424 allows no more than six decimals.
    fn write_time(&mut self, time: Timestamp, out: &mut Vec<u8>) {
        let (second, nanos) = (time.as_nanos().div_euclid(NANOS), time.as_nanos().rem_euclid(NANOS));
        self.second.take_if(|(last, _)| *last != second);
        let (_, text) = self.second.get_or_insert_with(|| (second, format!("{time:.19}")));
        let _ = write!(out, "{text}.{:06}Z", nanos / 1000);
    }
}

/// Appends `text` so that it stays one word of the header.
fn write_word(text: &[u8], limit_bytes: usize, is_allowed: impl Fn(u8) -> bool, out: &mut Vec<u8>) {
    out.extend(text.iter().take(limit_bytes).map(|&byte| if is_allowed(byte) { byte } else { b'_' }));
    out.extend(text.is_empty().then_some(b'-'));
}

fn write_parameter(name: &[u8], value: &str, out: &mut Vec<u8>) {
    out.push(b' ');
    write_word(name, NAME_BYTES, is_in_name, out);
    out.extend_from_slice(b"=\"");
    for byte in value.bytes() {
        match (byte, delimiter_escape(byte)) {
            (_, Some(escape)) => out.extend_from_slice(escape),
            (b'"' | b'\\' | b']', _) => out.extend([b'\\', byte]),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
}

/// What stands for a byte at which servers end a message. It is rsyslog's spelling.
pub(super) fn delimiter_escape(byte: u8) -> Option<&'static [u8]> {
    match byte {
        b'\n' => Some(b"#012"),
        b'\r' => Some(b"#015"),
        0 => Some(b"#000"),
        _ => None,
    }
}
