//! Positions in the log, and their stored form.

const VERSION: u8 = 1;

/// A position between two frames. The default is the start of the log.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Position {
    /// The segment, which is named after the number of events before it.
    pub segment: u64,
    /// The byte offset in that segment.
    pub offset: u64,
    /// The number of events before it in the whole log.
    pub events: u64,
}

impl Position {
    /// The length of the stored form.
    pub const STORED_BYTES: usize = 25;

    /// The position before the first frame of `segment`.
    pub fn start_of(segment: u64) -> Self {
        Self { segment, offset: 0, events: segment }
    }

    /// The stored form, which is also the store's mark.
    pub fn to_bytes(self) -> Vec<u8> {
        let numbers = [self.segment, self.offset, self.events].map(u64::to_le_bytes);
        [&[VERSION], numbers.as_flattened()].concat()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) made. Anything else gives `None`.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let ([segment, offset, events], []) = bytes.strip_prefix(&[VERSION])?.as_chunks() else {
            return None;
        };
        let [segment, offset, events] = [*segment, *offset, *events].map(u64::from_le_bytes);
        (segment <= events).then_some(Self { segment, offset, events })
    }
}
