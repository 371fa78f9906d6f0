//! Counts in settings, as people type them.

use bytesize::ByteSize;
use serde::de::{Deserialize, Deserializer, Error};

/// Reads `10000`, `"10k"` or `"1.5m"`.
pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
    #[derive(serde::Deserialize)]
    #[serde(untagged)]
    enum NumberOrText {
        Number(usize),
        Text(String),
    }

    if !from.is_human_readable() {
        return usize::deserialize(from);
    }
    let count = match NumberOrText::deserialize(from) {
        Ok(NumberOrText::Number(number)) => Some(number),
        // Decimal size prefixes are the same as those of counts, but a count has no unit.
        Ok(NumberOrText::Text(text)) if !text.contains(['b', 'B', 'i', 'I']) => {
            text.trim().replace('_', "").parse().ok().and_then(|ByteSize(count)| count.try_into().ok())
        }
        _ => None,
    };
    count.ok_or_else(|| D::Error::custom(r#"expected a count, such as 10000 or "10k""#))
}
