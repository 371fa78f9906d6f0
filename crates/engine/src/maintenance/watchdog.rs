//! Finds destinations that hang. A write to a stuck mount or an unread pipe gives no error, so only time tells.

use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Notice, NoticeKind, Now};

use super::watched_sink::Calls;
use crate::health::Outage;
use crate::shared::SharedState;

/// A destination is down once one call has lasted this long.
const LIMIT: Duration = Duration::from_mins(1);
const INTERVAL: Duration = Duration::from_secs(10);
const ERROR: &str = "a call to open, write or sync it has hung for over a minute";

/// Watches one destination. It has a timer only for as long as there are calls.
pub(crate) struct Watchdog {
    name: String,
    calls: Arc<Calls>,
    /// The oldest call that was under way at the last look, and when it was first seen.
    oldest: Option<(u64, Now)>,
    is_hung: bool,
    /// Absent while the next call would wake the worker.
    pub(super) due: Option<Duration>,
}

impl Watchdog {
    pub(super) fn new(name: &str, calls: Arc<Calls>) -> Self {
        Self { name: name.to_owned(), calls, oldest: None, is_hung: false, due: None }
    }

    /// Updates the destination's health, and returns a notice if that has changed.
    pub(super) fn look(&mut self, shared: &SharedState, now: Now) -> Option<Notice> {
        let oldest = self.calls.oldest();
        self.oldest = oldest.map(|call| self.oldest.filter(|it| it.0 == call).unwrap_or((call, now)));
        if self.due.is_none_or(|due| due <= now.monotonic) {
            // A call that has woken the worker starts the timer even if it is over, or each call would wake it.
            let is_idle = self.calls.wake_at_next(&shared.admission.maintenance, self.due.is_some());
            self.due = (!is_idle).then(|| now.monotonic + INTERVAL);
        }
        let since = self.oldest.map(|it| it.1).filter(|since| now.monotonic >= since.monotonic + LIMIT);
        if std::mem::replace(&mut self.is_hung, since.is_some()) == since.is_some() {
            return None;
        }
        shared.change_health(|health, ledger| match since {
            Some(since) => health.failed(&self.name, Outage::hung(ERROR, since.wall), ledger),
            None => health.call_returned(&self.name),
        });
        Some(Notice::new(
            NoticeKind::Note,
            &self.name,
            if self.is_hung { ERROR } else { "it no longer hangs" },
        ))
    }
}
