use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Names one sequence of bytes, whichever file holds it.
///
/// An id is derived from what is known about the stream, and is not a counter. So a stream that was
/// found but not yet committed before a crash gets the same id again, and so do its events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId(pub u64);

impl StreamId {
    /// The id of the stream that `name` describes.
    pub fn from_name(name: &str) -> Self {
        Self::default().derive(name.as_bytes())
    }

    /// Another id, determined by this one and `detail`.
    #[must_use]
    pub fn derive(self, detail: &[u8]) -> Self {
        Self(xxh3_64_with_seed(detail, self.0))
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
