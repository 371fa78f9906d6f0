//! Time that passes only on request.

use std::sync::Arc;
use std::time::Duration;

use fishweir_engine::{Builder, Error};
use fishweir_event::source::Mode;
use fishweir_event::{Now, Timestamp};
use parking_lot::Mutex;

use crate::TestRun;

/// A clock for limits, retries, commits, retention and feed health, and for the `Turn::now` of sources. Clones share
/// the time, and it goes on from one run to the next.
///
/// Code that reads the system's clock does not follow it. A `Pusher` is such code, so give a pushed event its own time.
#[derive(Clone, Debug)]
pub struct ManualClock {
    start: Timestamp,
    elapsed: Arc<Mutex<Duration>>,
}

impl ManualClock {
    /// A clock that stands at the system's time, so that the files which a test has just written are new.
    pub fn new() -> Self {
        Self::at(Timestamp::now())
    }

    /// A clock that stands at `start`.
    pub fn at(start: impl Into<Timestamp>) -> Self {
        Self { start: start.into(), elapsed: Arc::default() }
    }

    /// The time.
    pub fn now(&self) -> Now {
        let monotonic = *self.elapsed.lock();
        let nanos = i64::try_from(monotonic.as_nanos()).unwrap_or(i64::MAX);
        Now { monotonic, wall: Timestamp::from_nanos(self.start.as_nanos().saturating_add(nanos)) }
    }

    /// Lets time pass in which nothing runs, as between two runs. [`TestRun::advance`] does the work that falls due.
    pub fn skip(&self, time: Duration) {
        self.move_to(self.now().monotonic.saturating_add(time));
    }

    /// Starts a pipeline that follows its sources, as `Builder::spawn` does, but on this clock and with no threads.
    ///
    /// # Errors
    ///
    /// As for `Builder::spawn`.
    pub fn follow(&self, builder: Builder) -> Result<TestRun, Error> {
        self.start(builder, Mode::Follow)
    }

    /// Like [`follow`](Self::follow), in either mode.
    ///
    /// # Errors
    ///
    /// As for `Builder::spawn`.
    pub fn start(&self, builder: Builder, mode: Mode) -> Result<TestRun, Error> {
        TestRun::new(builder, mode, self.clone())
    }

    /// The clock never goes back.
    pub(crate) fn move_to(&self, moment: Duration) {
        let mut elapsed = self.elapsed.lock();
        *elapsed = moment.max(*elapsed);
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}
