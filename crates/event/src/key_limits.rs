use std::fmt::Debug;
use std::time::Duration;

use crate::Metadata;
use crate::source::Allowance;

/// A rate limit for each value of a label. A source that is [given one](crate::Source::limit_by_label) asks it
/// before each read, and so holds one stream back while it reads the others. Times are monotonic.
pub trait KeyLimits: Debug + Send + Sync {
    /// The most that may be read now of events that have `metadata`. The turn's allowance applies as well.
    ///
    /// # Errors
    ///
    /// When to ask again, if that is nothing.
    fn allowance(&self, metadata: &Metadata, now: Duration) -> Result<Allowance, Duration>;

    /// Counts `events` that have `metadata`, and the source `bytes` that were read for them.
    fn record(&self, metadata: &Metadata, events: u64, bytes: u64, now: Duration);
}
