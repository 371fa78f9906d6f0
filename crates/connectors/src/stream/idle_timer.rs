//! Ends a run to the end when the service cannot say how many messages are left.

use std::time::{Duration, Instant};

/// Measures how long a source has been asking for messages without getting one that predates the run.
pub(crate) struct IdleTimer {
    length: Duration,
    since: Instant,
}

impl IdleTimer {
    /// The default of the `lull` setting.
    pub(crate) const DEFAULT: Duration = Duration::from_secs(5);

    pub(crate) fn new(length: Duration) -> Self {
        Self { length, since: Instant::now() }
    }

    /// Call it when an old message arrives, or when something may have held one back.
    pub(crate) fn restart(&mut self) {
        self.since = Instant::now();
    }

    /// Does not count `time`, during which nothing was being asked for.
    #[cfg(feature = "google-pubsub")]
    pub(crate) fn exclude(&mut self, time: Duration) {
        self.since += time;
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.since.elapsed() >= self.length
    }
}
