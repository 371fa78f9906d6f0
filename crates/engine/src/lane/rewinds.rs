//! Takes operators' requests to clear or reset offsets from the state database to the sources.

use std::time::Duration;

use fishweir_event::Now;
use fishweir_event::source::Mode;
use parking_lot::Mutex;

use super::Lane;
use crate::database::Database;

/// Another process can reach a pipeline only through the database, so it is polled. That takes microseconds.
const INTERVAL: Duration = Duration::from_millis(750);

/// The ingest lane's committer runs this, because it has the database and is idle whenever the sources are.
pub(crate) struct RewindPoller {
    mode: Mode,
    last_id: u64,
    due: Duration,
}

impl RewindPoller {
    pub(crate) fn new(mode: Mode) -> Self {
        Self { mode, last_id: 0, due: Duration::ZERO }
    }

    /// When an idle pipeline must wake for the next poll. One that runs to the end is not idle for long.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        (self.mode == Mode::Follow).then_some(self.due)
    }

    /// Hands each new request to the intake of its source. One for a source that this run lacks stays stored.
    pub(crate) fn poll(&mut self, database: &Mutex<Database>, lane: &Lane, now: Now) {
        if now.monotonic < self.due {
            return;
        }
        self.due = now.monotonic.saturating_add(INTERVAL);
        // A database that cannot be read fails the next commit, which reports it.
        let requests = database.lock().state.offset_requests(self.last_id).unwrap_or_default();
        for (source, request) in requests {
            self.last_id = request.id;
            if let Some(intake) = lane.lock().intakes.iter_mut().find(|intake| intake.source == source) {
                intake.requests.push(request);
                intake.signal.raise();
            }
        }
    }
}
