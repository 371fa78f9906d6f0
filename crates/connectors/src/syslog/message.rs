//! Turns events into messages that a server cannot read as more than they are.

use std::io::{self, Write};

use fishweir_event::{Batch, Event, Format, SyslogHeader};

use super::header::{Header, Part, delimiter_escape, field};
use crate::fields::Fields;

/// Just under rsyslog's default limit, past which it reads the rest of a message as a new one.
const MAX_BYTES: usize = 8000;
const PRIORITY_BYTES: usize = "<191>".len();

/// How the messages of a stream are told apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Framing {
    /// Each follows its length, and so may hold any byte.
    #[default]
    OctetCounted,
    /// Each ends in a line feed. Within it a line feed is `#012`, a carriage return `#015` and a NUL `#000`.
    Lines,
}

impl Framing {
    pub(super) fn write(self, message: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        if self == Self::OctetCounted {
            write!(out, "{} ", message.len())?;
        }
        out.extend_from_slice(message);
        out.extend((self == Self::Lines).then_some(b'\n'));
        Ok(())
    }
}

pub(super) struct Messages {
    pub(super) header: Header,
    pub(super) format: Format,
    pub(super) keeps_syslog: bool,
    pub(super) escapes_delimiters: bool,
    pub(super) max_bytes: usize,
    json: Vec<u8>,
}

impl Messages {
    pub(super) fn new(escapes_delimiters: bool) -> Self {
        let (header, format, json) = Default::default();
        Self { header, format, keeps_syslog: true, escapes_delimiters, max_bytes: MAX_BYTES, json }
    }

    /// Calls `send` with each message, in order. An event that is too long for one gives several.
    pub(super) fn each(
        &mut self,
        batch: &Batch,
        mut send: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let is_json = self.format == Format::Json;
        if is_json {
            Format::Json.write(batch, &mut self.json, &mut io::sink())?;
        }
        let mut lines = self.json.split(|byte| *byte == b'\n').filter(|_| is_json);
        let (mut fields, mut message, mut scratch) = (Fields::default(), Vec::new(), Vec::new());
        for event in batch.events() {
            if self.keeps_syslog && !is_json && came_as_syslog(&event) {
                let text = escaped(event.bytes(), self.escapes_delimiters, &mut scratch);
                if text.len() <= self.max_bytes {
                    send(text)?;
                    continue;
                }
            }
            self.header.write(event, &mut fields, self.max_bytes / 2, &mut message);
            let whole = lines.next().unwrap_or(event.bytes());
            let text = self.header.render(Part::Message, &event).unwrap_or(whole);
            let mut rest = escaped(text, self.escapes_delimiters, &mut scratch);
            message.extend((!rest.is_empty()).then_some(b' '));
            let header_bytes = message.len();
            loop {
                let part;
                (part, rest) = rest.split_at(cut(rest, self.max_bytes - header_bytes));
                message.truncate(header_bytes);
                message.extend_from_slice(part);
                send(&message)?;
                if rest.is_empty() {
                    break;
                }
            }
        }
        Ok(())
    }
}

/// Whether a receiver or the syslog parser has read the text's priority, and no rule has changed it since. A line
/// that only looks like syslog must not choose its own host.
fn came_as_syslog(event: &Event<'_>) -> bool {
    let text = event.bytes();
    text.starts_with(b"<") && {
        let header = SyslogHeader::read(&text[..text.len().min(PRIORITY_BYTES)], |_| None);
        let stated = [("facility", header.facility().1), ("severity", header.severity().1)];
        header.has_priority && stated.iter().all(|(name, value)| field(event, name) == Some(value.as_bytes()))
    }
}

fn escaped<'a>(text: &'a [u8], escapes_delimiters: bool, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    if !escapes_delimiters || memchr::memchr3(b'\n', b'\r', 0, text).is_none() {
        return text;
    }
    scratch.clear();
    for byte in text {
        scratch.extend_from_slice(delimiter_escape(*byte).unwrap_or(std::slice::from_ref(byte)));
    }
    scratch
}

/// How much of `text` fits in `room_bytes`, without a part of a UTF-8 character.
fn cut(text: &[u8], room_bytes: usize) -> usize {
    if text.len() <= room_bytes {
        return text.len();
    }
    (room_bytes - 3..=room_bytes).rfind(|&at| text[at] & 0xc0 != 0x80).unwrap_or(room_bytes)
}
