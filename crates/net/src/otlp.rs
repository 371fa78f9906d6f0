//! The fields that hold an OTLP log record in an event. The receiver makes them, and the destination reads them.

use serde::{Deserialize, Serialize};

/// The record's severity text.
pub const SEVERITY: &str = "severity";
/// Its severity number, from 1 to 24.
pub const SEVERITY_NUMBER: &str = "severity_number";
/// Its trace's id, in hex.
pub const TRACE_ID: &str = "trace_id";
/// Its span's id, in hex.
pub const SPAN_ID: &str = "span_id";
/// Its flags, as a number.
pub const TRACE_FLAGS: &str = "trace_flags";
/// Its event name.
pub const EVENT_NAME: &str = "event_name";
/// When it was observed, unless that is the event's time.
pub const OBSERVED_TIME: &str = "observed_time_unix_nano";
/// [`JSON_BODY`] or [`BYTES_BODY`], for a body that is not a string.
pub const BODY_TYPE: &str = "otlp.body";
/// The event's text is the body as JSON.
pub const JSON_BODY: &str = "json";
/// The event's text is the body's bytes.
pub const BYTES_BODY: &str = "bytes";
/// How many of the record's attributes its sender left out.
pub const DROPPED_ATTRIBUTES: &str = "otlp.dropped_attributes";

/// Begins the name of each attribute of the resource.
pub const RESOURCE_PREFIX: &str = "resource.";
/// The scope's name.
pub const SCOPE_NAME: &str = "scope.name";
/// The scope's version.
pub const SCOPE_VERSION: &str = "scope.version";
/// Begins the name of each attribute of the scope.
pub const SCOPE_PREFIX: &str = "scope.attributes.";
/// An [`Envelope`] as JSON. Every event that came over OTLP has it in its metadata.
pub const ENVELOPE: &str = "otlp";
/// Is put before the name of a record's attribute that [is reserved](is_reserved).
pub const ATTRIBUTE_PREFIX: &str = "attributes.";

/// Whether a field of this name would be taken for something other than a record's attribute of that name.
#[inline]
pub fn is_reserved(name: &[u8]) -> bool {
    let begins = |prefix: &str| name.starts_with(prefix.as_bytes());
    let is = |reserved: &str| name == reserved.as_bytes();
    match name.first() {
        Some(b'a') => begins(ATTRIBUTE_PREFIX),
        Some(b'e') => is(EVENT_NAME),
        Some(b'o') => [OBSERVED_TIME, ENVELOPE, BODY_TYPE, DROPPED_ATTRIBUTES].into_iter().any(is),
        Some(b'r') => begins(RESOURCE_PREFIX),
        Some(b's') => {
            [SEVERITY, SEVERITY_NUMBER, SPAN_ID, SCOPE_NAME, SCOPE_VERSION].into_iter().any(is)
                || begins(SCOPE_PREFIX)
        }
        Some(b't') => is(TRACE_ID) || is(TRACE_FLAGS),
        _ => false,
    }
}

/// What it takes to rebuild a resource and a scope, besides their fields. It is stored, so its keys stay as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Envelope {
    /// The fields whose text is JSON, and was not a string. A field of the metadata has no type of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub json: Vec<String>,
    /// The resource's schema URL.
    #[serde(skip_serializing_if = "is_default")]
    pub resource_schema_url: String,
    /// The scope's schema URL.
    #[serde(skip_serializing_if = "is_default")]
    pub scope_schema_url: String,
    /// How many of the resource's attributes its sender left out.
    #[serde(skip_serializing_if = "is_default")]
    pub resource_dropped_attributes: u32,
    /// The same for the scope.
    #[serde(skip_serializing_if = "is_default")]
    pub scope_dropped_attributes: u32,
    /// The schema URL, type, identifying keys and describing keys of each entity in the resource.
    #[serde(skip_serializing_if = "is_default")]
    pub entities: Vec<(String, String, Vec<String>, Vec<String>)>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
