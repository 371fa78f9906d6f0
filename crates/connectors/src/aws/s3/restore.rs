//! Turns an object that the destination wrote back into the events that it had.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::DateTime;
use fishweir_event::source::Allowance;
use fishweir_event::{EventId, Flags, Json, Metadata, Timestamp, Value};
use fishweir_offsets::Status;

use super::decode::Text;
use super::destination::MESSAGE_BASE64;
use super::download::ObjectError;
use super::progress::{self, Progress};
use crate::jobs::Output;

/// A longer line is delivered in unparsed pieces.
const MAX_LINE_BYTES: u64 = 256 << 20;
const MEMBERS: [&str; 9] =
    ["host", "source", "sourcetype", "index", "time", "id", "message", MESSAGE_BASE64, "flags"];

/// Makes events of all of `text`. A line that is no event's JSON form is delivered as it is, with `labels`.
pub(super) fn restore(
    text: Text<'_>,
    progress: &mut Progress,
    labels: &Arc<Metadata>,
    out: &mut Output<'_>,
) -> Result<(), ObjectError> {
    let (mut lines, mut line, mut parser) = (BufReader::new(text.bytes), Vec::new(), Parser::default());
    let (mut unsaved_bytes, mut unsaved_events) = (0, 0);
    loop {
        line.clear();
        let read = (&mut lines).take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
        let (Progress { row, saved, .. }, has_ended) = (&mut *progress, !matches!(read, Ok(1..)));
        if !has_ended {
            let json = line.trim_ascii();
            if !json.is_empty() && parser.push(json, out).is_none() {
                let id = EventId { stream: saved.events, position: row.offset };
                out.push_whole(id, labels, text.info.modified, Flags::UNPARSED, json);
                out.count_unparsed();
            }
            saved.crc = progress::extend_crc(saved.crc, &line);
            (row.offset, row.records) =
                (row.offset + line.len() as u64, row.records + u64::from(!json.is_empty()));
            (unsaved_bytes, unsaved_events) = (unsaved_bytes + line.len(), unsaved_events + 1);
        }
        if has_ended || unsaved_bytes >= Allowance::FULL.bytes || unsaved_events >= Allowance::FULL.events {
            (unsaved_bytes, unsaved_events) = (0, 0);
            row.size = row.offset + text.info.size_bytes.saturating_sub(text.fetched.get());
            if let Ok(0) = read {
                (row.status, row.size) = (Status::Complete, row.offset);
            }
            progress.save(out).and_then(|()| out.checkpoint()).map_err(ObjectError::Unanswered)?;
        }
        if has_ended {
            return Ok(read.map(drop)?);
        }
    }
}

#[derive(Default)]
struct Parser {
    /// The last event's labels as they were written, and with the source's own applied.
    written_labels: [Vec<u8>; 4],
    labels: Arc<Metadata>,
    name: Vec<u8>,
    value: Vec<u8>,
}

fn string<'a>(json: Option<Json<'a>>, scratch: &'a mut Vec<u8>) -> Option<&'a str> {
    str::from_utf8(json?.string(scratch)?).ok()
}

impl Parser {
    /// Adds the event of `line`, or adds nothing and returns `None`.
    fn push(&mut self, line: &[u8], out: &mut Output<'_>) -> Option<()> {
        let (mut members, mut fields) = ([None; MEMBERS.len()], &b""[..]);
        let rest = Json::walk_object(line, |name, text| {
            let name = name.string(&mut self.name)?;
            if name == b"fields" {
                fields = text;
                return Json::read_object(text, |_, _| {});
            }
            let (value, rest) = Json::read(text)?;
            if let Some(at) = MEMBERS.iter().position(|known| known.as_bytes() == name) {
                members[at] = Some(value);
            }
            Some(rest)
        });
        rest.filter(|rest| rest.is_empty())?;
        let [host, source, sourcetype, index, time, id, message, base64, flag_names] = members;
        self.set_labels([host?, source?, sourcetype?, index?], out)?;
        let time =
            Timestamp::from(DateTime::parse_from_rfc3339(string(time, &mut self.value)?).ok()?.to_utc());
        let id = string(id, &mut self.value)?.parse().ok()?;
        let mut flags = Flags::NONE;
        Json::read_array(flag_names.map_or(&b"[]"[..], Json::as_bytes), |name| {
            let name = string(Some(name), &mut self.name);
            let mut all = (0..8).map(|shift| Flags::from_bits(1 << shift));
            flags = flags | all.find(|flag| flag.names().any(|it| Some(it) == name)).unwrap_or_default();
        })?;
        let bytes = base64.map(|it| STANDARD.decode(it.string(&mut self.value)?).ok());
        let text = match &bytes {
            Some(bytes) => bytes.as_deref()?,
            None => message?.string(&mut self.value)?,
        };
        out.push_whole(id, &self.labels, time, flags, text);
        Json::read_object(fields, |name, value| {
            let value = value.string(&mut self.value).map_or(Value::Json(value.as_bytes()), Value::Text);
            out.push_value(name.string(&mut self.name).unwrap_or_default(), value);
        });
        Some(())
    }

    fn set_labels(&mut self, written: [Json<'_>; 4], out: &Output<'_>) -> Option<()> {
        if written.iter().map(|it| it.as_bytes()).ne(self.written_labels.iter().map(Vec::as_slice)) {
            let [host, source, sourcetype, index] = written.map(|json| {
                let text =
                    string(Some(json), &mut self.value).filter(|it| it.len() <= Metadata::MAX_LABEL_BYTES);
                text.map(str::to_owned)
            });
            self.labels =
                out.run().labels(Metadata { index: index?, ..Metadata::new(host?, source?, sourcetype?) });
            self.written_labels = written.map(|json| json.as_bytes().to_vec());
        }
        Some(())
    }
}
