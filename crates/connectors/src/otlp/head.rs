//! Makes the resource and the scope that a group of records goes under.

use std::collections::HashSet;

use fishweir_event::{Metadata, Value};
use fishweir_net::otlp::{ENVELOPE, Envelope, RESOURCE_PREFIX, SCOPE_NAME, SCOPE_PREFIX, SCOPE_VERSION};
use fishweir_net::protobuf::{self, Field as Encoded, put_bytes, put_message, put_varint};

use super::value::{put_attribute, put_string};
use crate::fields::Field;

/// The fields that have a name among OpenTelemetry's resource attributes.
const CONVENTIONS: [(&str, &str); 3] = [
    ("kubernetes.namespace", "k8s.namespace.name"),
    ("kubernetes.pod", "k8s.pod.name"),
    ("kubernetes.container", "k8s.container.name"),
];

/// Whether a field of this name belongs to the resource or the scope.
#[inline]
pub(super) fn has(name: &[u8]) -> bool {
    [RESOURCE_PREFIX, SCOPE_PREFIX].iter().any(|prefix| name.starts_with(prefix.as_bytes()))
        || [SCOPE_NAME, SCOPE_VERSION].iter().any(|whole| name == whole.as_bytes())
}

/// The fields of a `ResourceLogs` and of a `ScopeLogs` in an [encoded](Head::encode) head, without their lists.
pub(super) fn split(mut head: &[u8]) -> [&[u8]; 2] {
    [(); 2].map(|()| match protobuf::read(&mut head) {
        Some((_, Encoded::Bytes(fields))) => fields,
        _ => &[],
    })
}

/// What the events with one [`Metadata`] share.
pub(super) struct Head<'a> {
    /// Whether the events came in over OTLP, and so go out with nothing added.
    pub(super) is_otlp: bool,
    /// The fields of the metadata that go with each record.
    pub(super) of_records: Vec<Field<'a>>,
    envelope: Envelope,
    fields: Vec<Field<'a>>,
    /// Attributes for the resource, unless a field has their key.
    defaults: Vec<(&'static str, &'a str)>,
}

impl<'a> Head<'a> {
    pub(super) fn new(metadata: &'a Metadata) -> Self {
        let envelope = metadata.fields.iter().find(|(name, _)| name == ENVELOPE).map(|(_, json)| json);
        let is_otlp = envelope.is_some_and(|json| json.starts_with('{'));
        let envelope: Envelope =
            envelope.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let (mut fields, mut of_records, mut defaults) = (Vec::new(), Vec::new(), Vec::new());
        if !is_otlp {
            let Metadata { host, source, sourcetype, index, .. } = metadata;
            let keys = ["host.name", "service.name", "fishweir.source", "fishweir.index"];
            defaults.extend(keys.into_iter().zip([host, sourcetype, source, index].map(String::as_str)));
        }
        let json: HashSet<_> = envelope.json.iter().collect();
        for (name, text) in metadata.fields.iter().filter(|(name, _)| !is_otlp || name != ENVELOPE) {
            let value = if json.contains(name) { Value::Json } else { Value::Text }(text.as_bytes());
            match CONVENTIONS.iter().find(|(field, _)| field == name) {
                Some((_, key)) => defaults.push((*key, text)),
                None if has(name.as_bytes()) => fields.push((name.as_bytes(), value)),
                None => of_records.push((name.as_bytes(), value)),
            }
        }
        Self { is_otlp, of_records, envelope, fields, defaults }
    }

    /// The head of an event whose own fields for it are `own`. Of several with one name, the first counts.
    pub(super) fn encode(&self, own: &[Field<'a>]) -> Vec<u8> {
        let (Self { envelope, .. }, mut names, mut head) = (self, HashSet::new(), Vec::new());
        let fields: Vec<_> = self.fields.iter().chain(own).filter(|(name, _)| names.insert(*name)).collect();
        let put_attributes = |out: &mut Vec<u8>, number, prefix: &str| {
            for (name, value) in &fields {
                name.strip_prefix(prefix.as_bytes())
                    .into_iter()
                    .for_each(|key| put_attribute(out, number, key, *value));
            }
        };
        put_message(&mut head, 1, |resource_logs| {
            put_message(resource_logs, 1, |resource| {
                put_attributes(resource, 1, RESOURCE_PREFIX);
                for (key, text) in &self.defaults {
                    if !text.is_empty() && !names.contains([RESOURCE_PREFIX, key].concat().as_bytes()) {
                        put_attribute(resource, 1, key.as_bytes(), Value::Text(text.as_bytes()));
                    }
                }
                put_count(resource, 2, envelope.resource_dropped_attributes);
                for (schema_url, kind, id_keys, description_keys) in &envelope.entities {
                    put_message(resource, 3, |entity| {
                        put_text(entity, 1, schema_url);
                        put_text(entity, 2, kind);
                        id_keys.iter().for_each(|key| put_bytes(entity, 3, key.as_bytes()));
                        description_keys.iter().for_each(|key| put_bytes(entity, 4, key.as_bytes()));
                    });
                }
            });
            put_text(resource_logs, 3, &envelope.resource_schema_url);
        });
        put_message(&mut head, 2, |scope_logs| {
            put_message(scope_logs, 1, |scope| {
                for (number, wanted) in [(1, SCOPE_NAME), (2, SCOPE_VERSION)] {
                    if let Some((_, Value::Text(text) | Value::Json(text))) =
                        fields.iter().find(|(name, _)| *name == wanted.as_bytes())
                    {
                        put_string(scope, number, text);
                    }
                }
                put_attributes(scope, 3, SCOPE_PREFIX);
                put_count(scope, 4, envelope.scope_dropped_attributes);
            });
            put_text(scope_logs, 3, &envelope.scope_schema_url);
        });
        head
    }
}

fn put_text(out: &mut Vec<u8>, number: u32, text: &str) {
    if !text.is_empty() {
        put_bytes(out, number, text.as_bytes());
    }
}

fn put_count(out: &mut Vec<u8>, number: u32, count: u32) {
    if count > 0 {
        put_varint(out, number, count.into());
    }
}
