//! When a run to the end is over, where the service cannot say what is left.

use std::time::{Duration, Instant};

pub(crate) const LULL: Duration = Duration::from_secs(5);

/// Measures how long a source has been asking, with nothing in hand, and getting nothing from before it began.
pub(crate) struct Lull {
    length: Duration,
    since: Instant,
}

impl Lull {
    pub(crate) fn new(length: Duration) -> Self {
        Self { length, since: Instant::now() }
    }

    /// An old message has come, or something has kept one from coming.
    pub(crate) fn restart(&mut self) {
        self.since = Instant::now();
    }

    /// Nothing was being asked for during `time`.
    pub(crate) fn leave_out(&mut self, time: Duration) {
        self.since += time;
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.since.elapsed() >= self.length
    }
}
