use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::StreamId;

/// Identifies an event. One that is delivered twice has the same id both times.
///
/// It displays and parses as `5f3a9c0e12b47d68-20480`, which is also how a text format serialises it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventId {
    /// The stream that it was read from. For an event that a transform emitted, one that is derived from that.
    pub stream: StreamId,
    /// Its place in that stream: for a file, the offset of its first byte.
    pub position: u64,
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.stream, self.position)
    }
}

/// A text that is no [`EventId`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an id is like 5f3a9c0e12b47d68-20480")]
#[non_exhaustive]
pub struct InvalidEventId;

impl FromStr for EventId {
    type Err = InvalidEventId;

    fn from_str(text: &str) -> Result<Self, InvalidEventId> {
        let id = text.trim().split_once('-').and_then(|(stream, position)| {
            let stream = StreamId(u64::from_str_radix(stream, 16).ok().filter(|_| stream.len() == 16)?);
            Some(Self { stream, position: position.parse().ok()? })
        });
        id.ok_or(InvalidEventId)
    }
}

impl Serialize for EventId {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { to.collect_str(self) } else { (self.stream, self.position).serialize(to) }
    }
}

impl<'de> Deserialize<'de> for EventId {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match from.is_human_readable() {
            true => String::deserialize(from)?.parse().map_err(de::Error::custom),
            false => Deserialize::deserialize(from).map(|(stream, position)| Self { stream, position }),
        }
    }
}
