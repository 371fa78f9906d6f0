//! Parsing settings from text, and the error for one that cannot be used.

use std::num::NonZeroU64;

use bytesize::ByteSize;
use serde::Deserialize;

/// A setting that cannot be used. The message names it and says what is allowed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingError(String);

impl SettingError {
    pub(crate) fn unreadable(text: &str, what: &str, examples: &str) -> Self {
        Self(format!("{text:?} is not {what}: use {examples}"))
    }

    pub(crate) fn unless(is_valid: bool, message: &str) -> Result<(), Self> {
        if is_valid { Ok(()) } else { Err(Self(message.to_owned())) }
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a whole number or a string")]
pub(crate) enum NumberOrText {
    Number(i64),
    Text(String),
}

/// Gives types the serde form of their `Display` and `FromStr`. A bare number is read as its digits.
macro_rules! serde_as_text {
    ($($name:ty),*) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = if deserializer.is_human_readable() {
                    match $crate::parse::NumberOrText::deserialize(deserializer)? {
                        $crate::parse::NumberOrText::Number(number) => number.to_string(),
                        $crate::parse::NumberOrText::Text(text) => text,
                    }
                } else {
                    String::deserialize(deserializer)?
                };
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}
pub(crate) use serde_as_text;

/// Normalizes a keyword: lower case, with no spaces, hyphens or underscores.
pub(crate) fn keyword(text: &str) -> String {
    text.to_ascii_lowercase().replace([' ', '-', '_'], "")
}

/// A count above zero, such as `5000`, `5_000`, `5k` or `1.5m`.
pub(crate) fn count(text: &str) -> Option<NonZeroU64> {
    let text = text.trim().replace('_', "");
    // Decimal size prefixes are the same as those of counts, but a count has no unit.
    if text.ends_with(['b', 'B', 'i', 'I']) {
        return None;
    }
    NonZeroU64::new(text.parse::<ByteSize>().ok()?.0)
}

/// Reads a setting that is a [`count`], or zero.
pub(crate) fn read_count<'de, D: serde::Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    if !from.is_human_readable() {
        return u64::deserialize(from);
    }
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a count, such as 10000 or \"10k\"")]
    enum CountOrText {
        Number(u64),
        Text(String),
    }
    match CountOrText::deserialize(from)? {
        CountOrText::Number(number) => Ok(number),
        CountOrText::Text(text) => count(&text).map(NonZeroU64::get).ok_or_else(|| {
            serde::de::Error::custom(SettingError::unreadable(&text, "a count above 0", "10000 or 10k"))
        }),
    }
}
