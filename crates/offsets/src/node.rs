use serde::{Deserialize, Serialize};

/// How one machine that holds logs stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// Its name, as in [`Row::node`](crate::Row::node).
    pub name: String,
    /// The device that it is part of. A node that stands alone is its own device.
    pub device: String,
    /// Why it cannot be reached, if it cannot. A node that is merely quiet has no error.
    pub error: Option<String>,
    /// When everything that it had was last read, in nanoseconds since the Unix epoch. `None` means
    /// waiting for ingest: it is new, or has been cleared.
    pub synced_ns: Option<i64>,
}
