//! The `multiline` key of a source.

use std::time::Duration;

use fishweir_event::{EventStart, Multiline};
use serde::{Deserialize, Deserializer, de};

use crate::values::{self, TextOr};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    start: String,
    #[serde(default, deserialize_with = "values::duration")]
    timeout: Option<Duration>,
}

fn named_start(name: &str) -> Option<EventStart> {
    match name.trim().to_ascii_lowercase().as_str() {
        "auto" => Some(EventStart::Auto),
        "indent" => Some(EventStart::Indent),
        "timestamp" => Some(EventStart::Timestamp),
        _ => None,
    }
}

/// Reads `auto`, `indent` or `timestamp`, in any letter case.
///
/// Other text is not taken for a pattern, because a misspelt name would match no line and so join them all.
pub(super) fn parse_multiline(name: &str) -> Option<Multiline> {
    named_start(name).map(Multiline::new)
}

pub(super) fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Multiline>, D::Error> {
    match TextOr::deserialize(from)? {
        TextOr::Text(name) => parse_multiline(&name).map(Some).ok_or_else(|| {
            de::Error::custom(r#"expected "auto", "indent", "timestamp" or { start = 'REGEX' }"#)
        }),
        TextOr::Table(Table { start, timeout }) => {
            let default = Multiline::new(named_start(&start).unwrap_or(EventStart::Pattern(start)));
            Ok(Some(Multiline { timeout: timeout.unwrap_or(default.timeout), ..default }))
        }
    }
}
