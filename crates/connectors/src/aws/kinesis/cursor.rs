//! The saved state: where the source began, and how far each shard has been read.

use fishweir_event::Timestamp;
use serde::{Deserialize, Serialize};

/// Holds an `Option<Timestamp>`: the time of the first run, if that began at the latest record.
pub(super) const START_KEY: &str = "start";
pub(super) const SHARD_PREFIX: &str = "shard/";

/// A stream that is deleted and created again has the same shard ids, so the key includes its creation time.
pub(super) fn shard_key(created: Timestamp, shard_id: &str) -> String {
    format!("{}{shard_id}", stream_prefix(created))
}

pub(super) fn stream_prefix(created: Timestamp) -> String {
    format!("{SHARD_PREFIX}{}/", created.as_nanos() / 1_000_000)
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The sequence number of the last record that was begun, in up to 129 decimal digits. Empty before the first.
    pub(super) sequence: String,
    /// If that record is unfinished, how many of its events have been taken.
    pub(super) taken: Option<u32>,
    /// Everything that arrived before this has been read.
    pub(super) read_until: Option<Timestamp>,
    /// The shard is closed, and read to its end.
    pub(super) is_ended: bool,
}

impl Cursor {
    /// How many events of the record `sequence` to skip, or `None` to skip them all.
    pub(super) fn taken_of(&self, sequence: &str) -> Option<u32> {
        match (sequence.len(), sequence).cmp(&(self.sequence.len(), &self.sequence)) {
            std::cmp::Ordering::Less => None,
            std::cmp::Ordering::Equal => self.taken,
            std::cmp::Ordering::Greater => Some(0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jobs::cursor::{decode, encode};

    #[test]
    fn the_saved_form_is_stable() {
        let time = Timestamp::from_nanos(1_000_000_000);
        let cursor =
            Cursor { sequence: "49".into(), taken: Some(300), read_until: Some(time), is_ended: true };
        let golden = [1, 2, b'4', b'9', 1, 251, 44, 1, 1, 252, 0, 148, 53, 119, 1];
        assert_eq!((encode(&cursor).unwrap(), decode(&golden).unwrap()), (golden.to_vec(), cursor));
        assert_eq!(encode(&Some(time)).unwrap(), [1, 1, 252, 0, 148, 53, 119]);
        assert_eq!(shard_key(time, "shardId-000000000007"), "shard/1000/shardId-000000000007");
        assert!(decode::<Cursor>(&[2]).unwrap_err().to_string().contains("later version"));
    }

    #[test]
    fn sequence_numbers_are_compared_as_numbers_of_any_length() {
        let cursor = Cursor { sequence: "9".repeat(128), taken: Some(3), ..Cursor::default() };
        let others = ["8".repeat(128), "9".repeat(128), format!("1{}", "0".repeat(128))];
        assert_eq!(others.map(|it| cursor.taken_of(&it)), [None, Some(3), Some(0)]);
    }
}
