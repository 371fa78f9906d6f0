//! Durations in settings, as people type them.

use std::time::Duration;

use humantime_serde::re::humantime;
pub(crate) use humantime_serde::serialize;
use serde::de::{Deserialize, Deserializer, Error};

fn parse<E: Error>(text: &str) -> Result<Duration, E> {
    if text.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "M") {
        return Err(E::custom("`M` could be minutes or months: write `min` or `months`"));
    }
    humantime::parse_duration(&text.trim().to_lowercase()).map_err(|_| not_a_duration())
}

fn not_a_duration<E: Error>() -> E {
    E::custom("expected a duration with its unit, such as 90s, 1h 30m or 7d")
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    parse(&String::deserialize(from).map_err(|_| not_a_duration())?)
}

pub(crate) mod optional {
    pub(crate) use humantime_serde::serialize;

    use super::{Deserialize, Deserializer, Duration, not_a_duration, parse};

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        Option::<String>::deserialize(from).map_err(|_| not_a_duration())?.as_deref().map(parse).transpose()
    }
}
