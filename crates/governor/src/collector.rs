//! One collector's hard limit and measurements.

use std::collections::VecDeque;
use std::time::Duration;

use crate::shares::STEP;
use crate::{Action, Amount, CollectorStatus, Rate, Window};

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

/// A token bucket that holds one second, kept as the time at which it is full again.
#[derive(Debug)]
pub(crate) struct HardLimit {
    rate: Rate,
    full_at_s: f64,
}

impl HardLimit {
    pub(crate) fn new(rate: Rate) -> Self {
        Self { rate, full_at_s: 0.0 }
    }

    fn per_s(&self) -> f64 {
        let (Rate::Events(rate) | Rate::Bytes(rate)) = self.rate;
        rate.get() as f64
    }

    /// At the lowest rates it holds two events, so that the time between polls is not lost.
    fn depth_s(&self) -> f64 {
        (2.0 / self.per_s()).max(1.0)
    }

    fn room(&self, now: Duration) -> Amount {
        let saved_s = self.depth_s() - (self.full_at_s - now.as_secs_f64()).max(0.0);
        // The addend keeps rounding from turning a whole number into the one below.
        let room = (saved_s * self.per_s() + 1e-3) as u64;
        match self.rate {
            Rate::Events(_) => Amount::new(room, u64::MAX),
            Rate::Bytes(_) => Amount::new(u64::MAX, room),
        }
    }

    /// When a step's worth has been saved, so that a backlog is not read one event at a time.
    pub(crate) fn ready_at(&self) -> Duration {
        let at_s = self.full_at_s - self.depth_s() + STEP.as_secs_f64().max(1.0 / self.per_s());
        Duration::try_from_secs_f64(at_s.max(0.0)).unwrap_or(Duration::MAX)
    }

    pub(crate) fn allowance(&self, now: Duration) -> Amount {
        if now < self.ready_at() { Amount::NONE } else { self.room(now) }
    }

    /// An event may overdraw the bucket, or one longer than a second's bytes could never pass.
    pub(crate) fn keep(&self, offered: Amount, now: Duration) -> u64 {
        let room = self.room(now);
        offered.events_within(room).max(u64::from(!room.is_none())).min(offered.events)
    }

    pub(crate) fn spend(&mut self, taken: Amount, now: Duration) {
        let units = if matches!(self.rate, Rate::Events(_)) { taken.events } else { taken.bytes };
        self.full_at_s = self.full_at_s.max(now.as_secs_f64()) + units as f64 / self.per_s();
    }
}

#[derive(Debug, Default)]
pub(crate) struct Collector {
    pub(crate) name: String,
    pub(crate) action: Action,
    pub(crate) limit: Option<HardLimit>,
    pub(crate) meter: Meter,
    /// The events of the open window that its own limit let through.
    pub(crate) load_events: u64,
    pub(crate) last_load_eps: f64,
    pub(crate) has_backlog: bool,
    /// Whether it was without a backlog at some time in the open window.
    pub(crate) caught_up: bool,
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

    /// Whether it may be offering more than was measured. Behind a hard limit it cannot.
    pub(crate) fn hides_load(&self) -> bool {
        !self.caught_up && self.limit.is_none()
    }

    pub(crate) fn close(&mut self, window: Duration) {
        self.is_held &= match self.action {
            Action::Wait => self.has_backlog,
            Action::Drop => self.meter.dropped_events > 0,
        };
        self.meter.close(window);
        self.last_load_eps = std::mem::take(&mut self.load_events) as f64 / window.as_secs_f64();
        self.caught_up = !self.has_backlog;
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
