//! Measures rates over fixed windows.

use std::collections::VecDeque;
use std::time::Duration;

use crate::{Amount, Window};

pub(crate) const HISTORY_WINDOWS: usize = 60;

/// Counts the open window and remembers the finished ones.
#[derive(Debug, Default)]
pub(crate) struct Meter {
    pub(crate) admitted: Amount,
    pub(crate) dropped_events: u64,
    pub(crate) history: VecDeque<Window>,
}

impl Meter {
    pub(crate) fn count(&mut self, admitted: Amount, dropped_events: u64) {
        self.admitted = self.admitted.plus(admitted);
        self.dropped_events = self.dropped_events.saturating_add(dropped_events);
    }

    pub(crate) fn close(&mut self, window: Duration) {
        let rate = |count: u64| (count as f64 / window.as_secs_f64()).round() as u64;
        if self.history.len() == HISTORY_WINDOWS {
            self.history.pop_front();
        }
        self.history.push_back(Window {
            eps: rate(self.admitted.events),
            bytes_per_s: rate(self.admitted.bytes),
            dropped_eps: rate(self.dropped_events),
        });
        (self.admitted, self.dropped_events) = (Amount::NONE, 0);
    }
}
