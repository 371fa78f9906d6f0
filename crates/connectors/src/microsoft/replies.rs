//! Parses the error codes and times in Microsoft's replies.

use chrono::{DateTime, NaiveDateTime};
use fishweir_event::Timestamp;
use serde_json::Value;

use crate::cloud::Reply;

/// The code of a failure. It is empty if the reply has none.
pub(super) fn error_code(reply: &Reply) -> String {
    let body: Value = reply.json().unwrap_or_default();
    body["error"]["code"].as_str().or(body["code"].as_str()).unwrap_or_default().to_owned()
}

/// An ISO 8601 time, which is in UTC if it names no zone.
pub(super) fn read_time(text: &str) -> Option<Timestamp> {
    let zoned = DateTime::parse_from_rfc3339(text).map(|time| time.to_utc());
    zoned.or_else(|_| text.parse().map(|time: NaiveDateTime| time.and_utc())).ok().map(Timestamp::from)
}
