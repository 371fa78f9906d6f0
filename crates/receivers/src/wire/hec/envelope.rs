//! The JSON envelopes of the event route. At a bad envelope decoding stops, and the earlier ones are kept.

use fishweir_event::{Json, Timestamp, Value};

use super::Sender;
use super::codes::Code;
use crate::wire::json_body::{
    MAX_MEMBERS, Members, Objects, add_field, event_text, non_null, read_labels, read_members,
};
use crate::wire::metric::{EXPANSION_BYTES, Metrics, text_of};
use crate::wire::{Collector, epoch};

#[derive(Default)]
pub(super) struct Envelopes {
    objects: Objects,
    names: [Vec<u8>; 4],
    text: Vec<u8>,
    field: [Vec<u8>; 2],
}

#[derive(Default)]
struct Envelope<'a> {
    event: Option<Json<'a>>,
    time: Option<Json<'a>>,
    /// Host, source, sourcetype and index.
    names: [Option<Json<'a>>; 4],
    fields: Option<Json<'a>>,
}

impl Envelopes {
    pub(super) fn accepted(&self) -> usize {
        self.objects.count
    }

    /// Returns whether the body has ended.
    pub(super) fn step(&mut self, body: &[u8], sender: &Sender, out: &mut Collector) -> Result<bool, Code> {
        let mut fields = Members::new();
        while !out.is_full() {
            let Some(item) = self.objects.next(body) else {
                return if self.objects.count == 0 { Err(Code::NO_DATA) } else { Ok(true) };
            };
            fields.clear();
            let (envelope, rest) = self.read(item, &mut fields).ok_or(Code::INVALID_FORMAT)?;
            self.add(&envelope, &mut fields, sender, out)?;
            self.objects.advance(body, rest);
        }
        Ok(false)
    }

    /// Keys that an envelope should not have go to `unknown`, to be kept as fields.
    #[inline]
    fn read<'a>(&mut self, item: &'a [u8], unknown: &mut Members<'a>) -> Option<(Envelope<'a>, &'a [u8])> {
        let mut envelope = Envelope::default();
        let rest = Json::read_object(item, |name, value| {
            let slot = match name.string(&mut self.text).unwrap_or_default() {
                b"event" => &mut envelope.event,
                b"time" => &mut envelope.time,
                b"host" => &mut envelope.names[0],
                b"source" => &mut envelope.names[1],
                b"sourcetype" => &mut envelope.names[2],
                b"index" => &mut envelope.names[3],
                b"fields" => &mut envelope.fields,
                _ => return unknown.extend((unknown.len() <= MAX_MEMBERS).then_some((name, value))),
            };
            *slot = Some(value);
        })?;
        Some((envelope, rest))
    }

    #[inline]
    fn add<'a>(
        &mut self,
        envelope: &Envelope<'a>,
        fields: &mut Members<'a>,
        sender: &Sender,
        out: &mut Collector,
    ) -> Result<(), Code> {
        let names = read_labels(envelope.names, &mut self.names).ok_or(Code::INVALID_FORMAT)?;
        let text = match envelope.event {
            Some(event) if matches!(event.as_bytes(), b"null" | b"true" | b"false") => {
                return Err(Code::INVALID_FORMAT);
            }
            event => event.map(|event| event_text(event, &mut self.text)),
        };
        read_fields(envelope.fields, fields)?;
        let texts = fields.iter().map(|&(name, value)| (text_of(name), text_of(value)));
        let metrics = matches!(text, None | Some(b"metric")).then(|| Metrics::from_fields(texts)).flatten();
        match (text, &metrics) {
            (_, Some(metrics)) if metrics.size_bytes() > EXPANSION_BYTES => return Err(Code::BAD_FIELDS),
            (None, None) => return Err(Code::EVENT_REQUIRED),
            (Some([]), _) => return Err(Code::EVENT_BLANK),
            _ if envelope.names[3].is_some() && names[3].is_empty() => return Err(Code::INCORRECT_INDEX),
            _ => sender.label(names, out)?,
        }
        let text = text.unwrap_or_default();
        let stated = envelope.time.map(|time| read_time(time, out));
        let found = || sender.query.finds_time.then(|| out.find_time(text))?;
        // In Splunk, `?time=` turns `auto_extract_timestamp` off.
        let time = stated.and_then(Result::ok).flatten().or(sender.time).or_else(found).unwrap_or(out.now());
        if let Some(metrics) = metrics {
            metrics.add_to(out, time);
        } else if out.event(text, time).is_some() {
            if let Some(Err(written)) = stated {
                out.field(b"time", Value::Text(&text_of(written)));
            }
            fields.iter().for_each(|&(name, value)| add_field(name, value, &mut self.field, out));
        }
        Ok(())
    }
}

/// Adds the members of `fields`, which are scalars or arrays of scalars.
#[inline]
fn read_fields<'a>(fields: Option<Json<'a>>, members: &mut Members<'a>) -> Result<(), Code> {
    let first = members.len();
    read_members(fields.and_then(non_null), members).ok_or(Code::BAD_FIELDS)?;
    let mut is_flat = true;
    for (_, value) in &members[first..] {
        match value.as_bytes() {
            [b'{', ..] => is_flat = false,
            list @ [b'[', ..] => {
                Json::read_array(list, |item| is_flat &= !matches!(item.as_bytes(), [b'{' | b'[', ..]));
            }
            _ => {}
        }
    }
    is_flat.then_some(()).ok_or(Code::BAD_FIELDS)
}

/// Returns an unreadable time as the error, so that it is kept as a field and does not fail the request.
#[inline]
fn read_time<'a>(time: Json<'a>, out: &mut Collector) -> Result<Option<Timestamp>, Json<'a>> {
    match time.as_bytes() {
        b"null" | br#""""# => Ok(None),
        [b'"', text @ .., b'"'] | text => {
            epoch::read(text).or_else(|| out.read_time(text)).map(Some).ok_or(time)
        }
    }
}
