//! Takes operators' requests to clear or reset offsets from the state database to the sources.

use std::time::Duration;

use fishweir_event::Now;
use fishweir_event::source::Mode;
use parking_lot::Mutex;

use crate::journal::Journal;
use crate::lane::Lane;

/// A look costs a few microseconds, and another process has no other way to be heard.
const INTERVAL: Duration = Duration::from_millis(750);

/// Part of the committer of the sources' lane, which has the journal and is idle when they are.
pub(crate) struct Lookout {
    mode: Mode,
    last_id: u64,
    due: Duration,
}

impl Lookout {
    pub(crate) fn new(mode: Mode) -> Self {
        Self { mode, last_id: 0, due: Duration::ZERO }
    }

    /// When an idle pipeline must wake for the next look. One that runs to the end is not idle for long.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        (self.mode == Mode::Follow).then_some(self.due)
    }

    /// Hands each new request to the intake of its source. One for a source that this run lacks stays.
    pub(crate) fn look(&mut self, journal: &Mutex<Journal>, lane: &Lane, now: Now) {
        if now.monotonic < self.due {
            return;
        }
        self.due = now.monotonic.saturating_add(INTERVAL);
        // A database that cannot be read fails the next commit, which reports it.
        let requests = journal.lock().state.offset_requests(self.last_id).unwrap_or_default();
        for (source, request) in requests {
            self.last_id = request.id;
            if let Some(feed) = lane.lock().feeds.iter_mut().find(|feed| feed.source == source) {
                feed.requests.push(request);
                feed.signal.raise();
            }
        }
    }
}
