//! The two serialised forms of an event: one for text formats, and one for binary formats.

use std::borrow::Cow;
use std::sync::Arc;

use chrono::DateTime;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value as JsonValue};

use super::OwnedEvent;
use crate::text::lossy;
use crate::{Batch, Entry, Event, EventId, FieldEntry, Flags, Json, Metadata, Timestamp, Value};

/// A batch's spans have 32 bits, and the store takes no more than this.
const MAX_EVENT_BYTES: usize = 1 << 30;

#[derive(Serialize, Deserialize)]
#[serde(rename = "Event")]
struct Readable<'a> {
    time: String,
    received: String,
    host: Cow<'a, str>,
    source: Cow<'a, str>,
    sourcetype: Cow<'a, str>,
    index: Cow<'a, str>,
    message: Message<'a>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    fields: Map<String, JsonValue>,
    id: EventId,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    flags: Vec<Cow<'a, str>>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected the message as a string, or as an array of bytes")]
enum Message<'a> {
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

/// A field's name and value, and whether the value is JSON.
type BinaryField<'a> = (Cow<'a, [u8]>, Cow<'a, [u8]>, bool);

/// The variant is the version.
#[derive(Serialize, Deserialize)]
#[serde(rename = "Event")]
enum Binary<'a> {
    First {
        id: EventId,
        time: Timestamp,
        received: Timestamp,
        metadata: Cow<'a, Metadata>,
        text: Cow<'a, [u8]>,
        fields: Vec<BinaryField<'a>>,
        flags: u8,
    },
}

impl<'a> From<Event<'a>> for Readable<'a> {
    fn from(event: Event<'a>) -> Self {
        let Metadata { host, source, sourcetype, index, .. } = event.metadata();
        let member = |(name, value): (&[u8], Value<'_>)| {
            let parsed = matches!(value, Value::Json(_)).then(|| value.text().parse().ok()).flatten();
            (lossy(name).into_owned(), parsed.unwrap_or_else(|| value.text().into()))
        };
        Self {
            time: event.time().to_string(),
            received: event.received().to_string(),
            host: host.into(),
            source: source.into(),
            sourcetype: sourcetype.into(),
            index: index.into(),
            message: str::from_utf8(event.bytes())
                .map_or(Message::Bytes(event.bytes().into()), |text| Message::Text(text.into())),
            fields: event.visible_fields().into_iter().map(member).collect(),
            id: event.id(),
            flags: event.flags().names().map(Cow::from).collect(),
        }
    }
}

impl<'a> From<Event<'a>> for Binary<'a> {
    fn from(event: Event<'a>) -> Self {
        let field = |(name, value): (&'a [u8], Value<'a>)| match value {
            Value::Text(text) => (name.into(), text.into(), false),
            Value::Json(json) => (name.into(), json.into(), true),
        };
        Self::First {
            id: event.id(),
            time: event.time(),
            received: event.received(),
            metadata: Cow::Borrowed(event.metadata()),
            text: event.bytes().into(),
            fields: event.fields().map(field).collect(),
            flags: event.flags().bits(),
        }
    }
}

impl<'a> TryFrom<Readable<'a>> for Binary<'a> {
    type Error = String;

    fn try_from(it: Readable<'a>) -> Result<Self, String> {
        let time = |key: &str, text: &str| match DateTime::parse_from_rfc3339(text) {
            Ok(time) => Ok(Timestamp::from(time.to_utc())),
            Err(error) => Err(format!("`{key}` is not an RFC 3339 time: {error}")),
        };
        let field = |(name, value): (String, JsonValue)| match value {
            JsonValue::String(text) => (name.into_bytes().into(), text.into_bytes().into(), false),
            other => (name.into_bytes().into(), other.to_string().into_bytes().into(), true),
        };
        // A flag of a later release is passed over.
        let is_named = |bit: &u8| Flags::from_bits(*bit).names().any(|name| it.flags.contains(&name.into()));
        Ok(Self::First {
            id: it.id,
            time: time("time", &it.time)?,
            received: time("received", &it.received)?,
            flags: (0..8).map(|shift| 1 << shift).filter(is_named).sum(),
            metadata: Cow::Owned(Metadata {
                index: it.index.into(),
                ..Metadata::new(it.host, it.source, it.sourcetype)
            }),
            text: match it.message {
                Message::Text(text) => text.into_owned().into_bytes().into(),
                Message::Bytes(bytes) => bytes,
            },
            fields: it.fields.into_iter().map(field).collect(),
        })
    }
}

impl Binary<'_> {
    fn into_event(self) -> Result<OwnedEvent, String> {
        let Self::First { id, time, received, metadata, text, fields, flags } = self;
        let bytes =
            text.len() + fields.iter().map(|(name, value, _)| name.len() + value.len()).sum::<usize>();
        if bytes > MAX_EVENT_BYTES {
            return Err("the event has more than 1 GiB of text and fields".into());
        }
        let mut batch = Batch::new();
        batch.spare(bytes + 1);
        batch.begin_run_received(id.stream, Arc::new(metadata.into_owned()), received);
        let span = batch.append_line(&text);
        batch.push_entry(Entry::new(span, time, id.position, Flags::from_bits(flags)));
        for (name, value, is_json) in fields {
            // Encoders copy a JSON value as it is, so one that is not valid would break their output.
            if is_json && !Json::read(&value).is_some_and(|(_, rest)| rest.is_empty()) {
                return Err(format!("the field {:?} is not valid JSON, or is nested 100 deep", lossy(&name)));
            }
            let (name, value) = (batch.append(&name), batch.append(&value));
            if !batch.push_field(FieldEntry { name, value, is_json }) {
                return Err("the event has more than 65,535 fields".into());
            }
        }
        Ok(OwnedEvent::only_one_of(batch))
    }
}

/// As its [`OwnedEvent`] is, without the copy.
impl Serialize for Event<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() {
            Readable::from(*self).serialize(to)
        } else {
            Binary::from(*self).serialize(to)
        }
    }
}

impl Serialize for OwnedEvent {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.as_event().serialize(to)
    }
}

impl<'de> Deserialize<'de> for OwnedEvent {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let binary = match from.is_human_readable() {
            true => Readable::deserialize(from)?.try_into(),
            false => Ok(Binary::deserialize(from)?),
        };
        binary.and_then(Binary::into_event).map_err(D::Error::custom)
    }
}
