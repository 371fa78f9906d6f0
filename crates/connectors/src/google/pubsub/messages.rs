//! Turns the reply to a pull into events.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::DateTime;
use fishweir_event::{Fault, StreamId, TimeState, Timestamp};
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use super::leases::AckIds;
use crate::fault::temporary;
use crate::stream::{BatchBuilder, Message};

/// The reply to a pull. With no messages it is `{}`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Pulled<'a> {
    #[serde(borrow, default)]
    received_messages: Vec<Received<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Received<'a> {
    #[serde(borrow)]
    ack_id: Cow<'a, str>,
    #[serde(borrow)]
    message: Published<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Published<'a> {
    #[serde(borrow, default)]
    data: Cow<'a, str>,
    #[serde(borrow, default)]
    attributes: BTreeMap<Text<'a>, Text<'a>>,
    #[serde(borrow)]
    message_id: Cow<'a, str>,
    #[serde(borrow)]
    publish_time: Cow<'a, str>,
    #[serde(borrow, default)]
    ordering_key: Cow<'a, str>,
}

/// Lets a map borrow its strings. serde always copies a bare `Cow` inside a map.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Each pulling thread has one.
pub(super) struct Unpacker {
    pub(super) builder: BatchBuilder,
    stream: StreamId,
    times: TimeState,
    data: Vec<u8>,
}

impl Pulled<'_> {
    pub(super) fn ids(&self) -> Vec<AckIds> {
        let mut all = Vec::new();
        self.received_messages.iter().for_each(|received| AckIds::push(&mut all, &received.ack_id));
        all
    }
}

impl Unpacker {
    pub(super) fn new(subscription: &str, builder: BatchBuilder) -> Self {
        let stream = StreamId::from_name(subscription);
        Self { builder, stream, times: TimeState::default(), data: Vec::new() }
    }

    /// Adds every message to the batch, and returns the time at which the oldest was published.
    pub(super) fn unpack(&mut self, pulled: &Pulled<'_>) -> Result<Timestamp, Fault> {
        let malformed = || temporary("a message's data or time is malformed");
        let mut oldest = Timestamp::MAX;
        for Received { message, .. } in &pulled.received_messages {
            self.data.clear();
            STANDARD.decode_vec(&*message.data, &mut self.data).map_err(|_| malformed())?;
            let sent =
                DateTime::parse_from_rfc3339(&message.publish_time).map_err(|_| malformed())?.to_utc().into();
            oldest = oldest.min(sent);
            // Ids have always been numbers, but the API does not guarantee it.
            let position =
                message.message_id.parse().unwrap_or_else(|_| xxh3_64(message.message_id.as_bytes()));
            let key =
                Some((&b"ordering_key"[..], message.ordering_key.as_bytes())).filter(|it| !it.1.is_empty());
            let attributes =
                message.attributes.iter().map(|(name, value)| (name.0.as_bytes(), value.0.as_bytes()));
            let message = Message { stream: self.stream, position, sent, body: &self.data };
            self.builder.add(message, &mut self.times, attributes.chain(key));
        }
        Ok(oldest)
    }
}
