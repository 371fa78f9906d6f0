//! One collector's counts and backlog.

use std::time::Duration;

use crate::meter::Meter;
use crate::stream_shares::StreamShares;
use crate::token_bucket::TokenBucket;
use crate::{Action, Amount, CollectorStatus};

/// Whether a collector has events waiting to be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Backlog {
    #[default]
    None,
    /// It has, but it had none at some time in the open window.
    PartOfWindow,
    /// It has had some ever since the open window began.
    WholeWindow,
}

#[derive(Debug, Default)]
pub(crate) struct Collector {
    /// The number in its id. Each collector has a higher one than those before it.
    pub(crate) serial: u64,
    pub(crate) name: String,
    pub(crate) action: Action,
    /// Making it wait could lose events.
    pub(crate) cannot_wait: bool,
    pub(crate) limit: Option<TokenBucket>,
    /// How its streams divide its share of the threshold, if it drops.
    pub(crate) streams: StreamShares,
    pub(crate) meter: Meter,
    /// The events of the open window that its own limit let through.
    pub(crate) load_events: u64,
    pub(crate) last_load_eps: f64,
    pub(crate) backlog: Backlog,
    pub(crate) is_held: bool,
    pub(crate) admitted: Amount,
    pub(crate) dropped_events: u64,
}

impl Collector {
    pub(crate) fn count(&mut self, admitted: Amount, dropped_events: u64, load_events: u64) {
        self.meter.count(admitted, dropped_events);
        self.admitted = self.admitted.plus(admitted);
        self.dropped_events = self.dropped_events.saturating_add(dropped_events);
        self.load_events = self.load_events.saturating_add(load_events);
    }

    /// Whether it can be held to a share and lose nothing.
    pub(crate) fn is_safe_to_hold(&self) -> bool {
        self.action == Action::Wait && !self.cannot_wait
    }

    /// Whether its real load may be higher than was measured. With a hard limit, it cannot be.
    pub(crate) fn hides_load(&self) -> bool {
        self.backlog == Backlog::WholeWindow && self.limit.is_none()
    }

    pub(crate) fn close(&mut self, window: Duration) {
        self.is_held &= match self.action {
            Action::Wait => self.backlog != Backlog::None,
            Action::Drop => self.meter.dropped_events > 0,
        };
        self.meter.close(window);
        self.last_load_eps = std::mem::take(&mut self.load_events) as f64 / window.as_secs_f64();
        if self.backlog == Backlog::PartOfWindow {
            self.backlog = Backlog::WholeWindow;
        }
    }

    pub(crate) fn status(&self) -> CollectorStatus {
        CollectorStatus {
            name: self.name.clone(),
            admitted: self.admitted,
            dropped_events: self.dropped_events,
            is_held: self.is_held,
            history: self.meter.history.iter().copied().collect(),
        }
    }
}
