use std::collections::VecDeque;
use std::time::Duration;

use crate::collector::{Backlog, Collector};
use crate::cpu::CostMeter;
use crate::meter::{HISTORY_WINDOWS, Meter};
use crate::shares::Shares;
use crate::stream_shares::{MAX_STREAMS, Unit};
use crate::token_bucket::TokenBucket;
use crate::{
    Action, Amount, CollectorSettings, CollectorStatus, CpuStatus, GovernorSettings, GovernorStatus,
    Hardware, Offer, SettingError, State, Threshold, Transition, offer,
};

const MAX_TRANSITIONS: usize = 64;
/// A burst only delays a collector that waits, but one that drops would lose events. So a quiet collector
/// that drops may use this many seconds of its share at once.
const QUIET_BURST_S: f64 = 10.0;

/// Identifies a collector to the [`Governor`] that issued it. No id is issued twice, and an unknown or removed
/// one is neither limited nor counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CollectorId(u64);

/// Measures events a second, and shares out a threshold once it has been exceeded for long enough.
///
/// For each batch, ask for the [`allowance`](Self::allowance), read no more than that, and
/// [`record`](Self::record) what was read. That one loop serves both actions: a collector that drops is
/// allowed everything, and is then told how much to keep.
#[derive(Debug)]
pub struct Governor {
    settings: GovernorSettings,
    eps_threshold: Option<u64>,
    /// Present if the threshold is automatic.
    cost: Option<CostMeter>,
    state: State,
    /// Windows in a row that exceeded the threshold or, while limiting, were calm.
    streak: u32,
    now: Duration,
    window_end: Duration,
    collectors: Vec<Collector>,
    next_serial: u64,
    /// What removed collectors added to the load of the open window.
    removed_load_events: u64,
    total: Meter,
    shares: Shares,
    transitions: VecDeque<Transition>,
}

impl Governor {
    /// A governor whose first window starts at `now`. `hardware` matters only to [`Threshold::Auto`].
    ///
    /// # Errors
    ///
    /// If a setting is out of range.
    pub fn new(settings: GovernorSettings, hardware: Hardware, now: Duration) -> Result<Self, SettingError> {
        settings.validate()?;
        let (eps_threshold, cost) = match settings.eps_threshold {
            Threshold::Auto => (None, Some(CostMeter::new(settings.cpu.millicores(hardware)))),
            Threshold::Off => (None, None),
            Threshold::Eps(eps) => (Some(eps.get()), None),
        };
        Ok(Self {
            settings,
            eps_threshold,
            cost,
            state: State::Normal,
            streak: 0,
            now,
            window_end: now.saturating_add(settings.window),
            collectors: Vec::new(),
            next_serial: 0,
            removed_load_events: 0,
            total: Meter::default(),
            shares: Shares::default(),
            transitions: VecDeque::new(),
        })
    }

    /// Gives the processor time that has been used since any fixed start. [`Threshold::Auto`] needs that a few times in
    /// each window, and limits nothing without it. `other_events` are those that the time since the last call was
    /// also spent on, and that were not recorded in it, such as a queue's that was emptied.
    pub fn record_cpu(&mut self, total: Duration, other_events: u64, now: Duration) {
        if let Some(cost) = &mut self.cost {
            cost.count(other_events);
            cost.measure(total, now.max(self.now), self.settings.window);
        }
        self.handle_timeout(now);
    }

    /// Says whether a collector loses nothing by waiting, as it is taken to at first. While it cannot wait,
    /// [`Threshold::Auto`] counts its events and lets them all pass. A number, and its own limit, still apply.
    pub fn set_can_wait(&mut self, id: CollectorId, can_wait: bool) {
        if let Some(index) = self.index_of(id) {
            self.collectors[index].cannot_wait = !can_wait;
        }
    }

    /// Adds a collector, at any time.
    pub fn add_collector(&mut self, name: impl Into<String>, settings: CollectorSettings) -> CollectorId {
        self.shares.add_collector();
        let serial = self.next_serial;
        self.next_serial += 1;
        self.collectors.push(Collector {
            serial,
            name: name.into(),
            action: settings.action.unwrap_or(self.settings.action),
            limit: settings.limit.map(TokenBucket::new),
            ..Collector::default()
        });
        CollectorId(serial)
    }

    /// Replaces a collector's settings, and returns false if there is no such collector. It keeps its counts and
    /// its share. The same part of its burst is used as before, so a change never renews that.
    pub fn set_collector(&mut self, id: CollectorId, settings: CollectorSettings, now: Duration) -> bool {
        self.handle_timeout(now);
        let Some(index) = self.index_of(id) else { return false };
        let (collector, now) = (&mut self.collectors[index], self.now);
        let old = collector.limit.take();
        collector.limit = settings
            .limit
            .map(|rate| old.map_or_else(|| TokenBucket::new(rate), |old| old.with_rate(rate, now)));
        collector.action = settings.action.unwrap_or(self.settings.action);
        collector.is_held &= collector.limit.is_some() || self.state == State::Limiting;
        true
    }

    /// Removes a collector, and returns its last figures. Its share goes to the others, and what it has read
    /// stays in the total and in the open window's load.
    pub fn remove_collector(&mut self, id: CollectorId) -> Option<CollectorStatus> {
        let index = self.index_of(id)?;
        self.shares.remove_collector(index);
        let collector = self.collectors.remove(index);
        self.removed_load_events = self.removed_load_events.saturating_add(collector.load_events);
        Some(collector.status())
    }

    /// The most that the collector may read now. If that is nothing, ask again at
    /// [`poll_timeout`](Self::poll_timeout).
    pub fn allowance(&mut self, id: CollectorId, now: Duration) -> Amount {
        self.handle_timeout(now);
        match self.index_of(id).map(|index| (index, &self.collectors[index])) {
            Some((index, collector)) if collector.action == Action::Wait => self.room(index, collector),
            _ => Amount::UNLIMITED,
        }
    }

    /// Counts a batch that was read, and returns how many of its events to keep. `more` says whether the
    /// collector has more waiting; record an empty batch too, since it may change that.
    ///
    /// A collector that waits keeps them all. If it read more than its allowance, as it must with a batch
    /// that cannot be divided, it waits longer afterwards.
    pub fn record(&mut self, id: CollectorId, read: Amount, more: bool, now: Duration) -> u64 {
        self.admit(id, &mut [&mut Offer { amount: read, ..Offer::default() }], more, now)
    }

    /// Like [`record`](Self::record), for a batch that has events of several streams. It lowers each offer to what
    /// is to be kept of it. The streams get max-min fair shares, so a noisy one loses events before a quiet one.
    pub fn record_streams(
        &mut self,
        id: CollectorId,
        offers: &mut [Offer],
        more: bool,
        now: Duration,
    ) -> u64 {
        self.admit(id, &mut offers.iter_mut().collect::<Vec<_>>(), more, now)
    }

    /// Whether the collector may be told to drop events now. Only then do its streams matter.
    pub fn may_drop(&mut self, id: CollectorId, now: Duration) -> bool {
        self.handle_timeout(now);
        self.get(id)
            .is_some_and(|it| it.action == Action::Drop && (self.is_limiting(it) || it.limit.is_some()))
    }

    /// Whether the threshold applies to `collector`. An automatic one is nobody's choice, so it must lose nothing.
    fn may_limit(&self, collector: &Collector) -> bool {
        self.cost.is_none() || collector.is_safe_to_hold()
    }

    fn is_limiting(&self, collector: &Collector) -> bool {
        self.state == State::Limiting && self.may_limit(collector)
    }

    fn admit(&mut self, id: CollectorId, offers: &mut [&mut Offer], more: bool, now: Duration) -> u64 {
        self.handle_timeout(now);
        let (now, read) = (self.now, offer::total(offers));
        let Some(index) = self.index_of(id) else { return read.events };
        let is_limiting = self.is_limiting(&self.collectors[index]);
        self.cost.iter_mut().for_each(|cost| cost.count(read.events));
        let collector = &mut self.collectors[index];
        let mut load = read.events;
        if collector.action == Action::Drop {
            collector.limit.iter_mut().for_each(|limit| limit.trim(offers, now));
            load = offer::total(offers).events;
            if is_limiting {
                let is_quiet = collector.last_load_eps <= self.shares.equal_share();
                collector
                    .streams
                    .trim(offers, self.shares.fill(index, if is_quiet { QUIET_BURST_S } else { 1.0 }));
                collector.streams.charge(offers, Unit::Events, MAX_STREAMS);
            }
            collector.limit.iter_mut().for_each(|limit| limit.spend_offers(offers, MAX_STREAMS, now));
        } else if let Some(limit) = &mut collector.limit {
            limit.spend(read, now);
        }
        let admitted = offer::total(offers);
        let kept = admitted.events;
        if is_limiting {
            self.shares.charge(index, kept);
        } else if self.state == State::Limiting {
            // It takes up its fair share and no more, so it neither starves the others nor runs up a debt.
            self.shares.charge(index, kept.min(self.shares.room(index, 1.0)));
        }
        collector.count(admitted, read.events - kept, load);
        self.total.count(admitted, read.events - kept);
        collector.backlog = match collector.backlog {
            _ if !more => Backlog::None,
            Backlog::None => Backlog::PartOfWindow,
            ongoing => ongoing,
        };
        collector.is_held = match collector.action {
            Action::Wait => more && (is_limiting || collector.limit.is_some()),
            // It stays held until a whole window passes without a drop.
            Action::Drop => collector.is_held || kept < read.events,
        };
        kept
    }

    /// Advances the clock, as does every other method that takes `now`. An earlier time is ignored.
    #[inline]
    pub fn handle_timeout(&mut self, now: Duration) {
        self.now = self.now.max(now);
        if self.now >= self.window_end {
            self.close_windows();
        }
        if self.state == State::Limiting && self.now >= self.shares.next_drain() {
            self.shares.drain(self.now);
        }
    }

    /// When a window next ends, or a collector that is allowed nothing may be allowed something.
    pub fn poll_timeout(&self) -> Duration {
        let waiting = self.collectors.iter().enumerate().filter(|(index, collector)| {
            collector.action == Action::Wait && self.room(*index, collector).is_none()
        });
        let ready = waiting.map(|(_, collector)| {
            let own = collector.limit.as_ref().map(TokenBucket::ready_at);
            own.filter(|at| *at > self.now).unwrap_or(self.shares.next_drain())
        });
        ready.fold(self.window_end, Duration::min)
    }

    /// When the open window ends.
    pub fn window_end(&self) -> Duration {
        self.window_end
    }

    /// Whether its state and its latest rates stay as they are until something is recorded.
    pub fn is_at_rest(&self) -> bool {
        self.state == State::Normal
            && (self.total.admitted, self.total.dropped_events) == (Amount::NONE, 0)
            && self.total.history.back().is_none_or(|window| *window == crate::Window::default())
    }

    /// The oldest change of state not yet taken. The last 64 are kept.
    pub fn poll_transition(&mut self) -> Option<Transition> {
        self.transitions.pop_front()
    }

    /// The state.
    pub fn state(&self) -> State {
        self.state
    }

    /// Whether a rate limit is making the collector wait or lose events.
    pub fn is_holding(&self, id: CollectorId) -> bool {
        self.get(id).is_some_and(|collector| collector.is_held)
    }

    /// The figures, for display.
    pub fn status(&self) -> GovernorStatus {
        GovernorStatus {
            state: self.state,
            eps_threshold: self.eps_threshold,
            cpu: self.cost.as_ref().map(|cost| CpuStatus {
                share_millicores: cost.share_millicores,
                used_millicores: cost.used_millicores,
            }),
            window: self.settings.window,
            windows_over: if self.state == State::Watching { self.streak } else { 0 },
            history: self.total.history.iter().copied().collect(),
            collectors: self.collectors.iter().map(Collector::status).collect(),
        }
    }

    fn index_of(&self, id: CollectorId) -> Option<usize> {
        self.collectors.binary_search_by_key(&id.0, |collector| collector.serial).ok()
    }

    fn get(&self, id: CollectorId) -> Option<&Collector> {
        self.index_of(id).map(|index| &self.collectors[index])
    }

    fn room(&self, index: usize, collector: &Collector) -> Amount {
        let mut room = collector.limit.as_ref().map_or(Amount::UNLIMITED, |limit| limit.allowance(self.now));
        if self.is_limiting(collector) {
            room.events = room.events.min(self.shares.room(index, 1.0));
        }
        room
    }

    #[cold]
    fn close_windows(&mut self) {
        let window = self.settings.window;
        // After this many empty windows, more of them change nothing.
        for _ in 0..=HISTORY_WINDOWS + self.settings.release_windows as usize {
            self.update_state();
            self.removed_load_events = 0;
            self.total.close(window);
            self.collectors.iter_mut().for_each(|collector| collector.close(window));
            self.window_end = self.window_end.saturating_add(window);
            if self.now < self.window_end {
                return;
            }
        }
        self.window_end = self.now.saturating_add(window);
    }

    fn update_state(&mut self) {
        let load: f64 = self.collectors.iter().map(|collector| collector.load_events as f64).sum();
        let load = load + self.removed_load_events as f64;
        let eps = load / self.settings.window.as_secs_f64();
        if let Some(measured) = self.cost.as_mut().and_then(|cost| cost.close(eps)) {
            self.eps_threshold = Some(measured);
            self.shares.set_eps(measured);
        }
        let Some(eps_threshold) = self.eps_threshold else { return };
        let threshold = eps_threshold as f64;
        let to = if self.state == State::Limiting {
            let is_calm = eps * 100.0 < threshold * f64::from(self.settings.release_percent)
                && !self.collectors.iter().any(Collector::hides_load);
            self.streak = if is_calm { self.streak + 1 } else { 0 };
            if self.streak >= self.settings.release_windows { State::Normal } else { State::Limiting }
        } else {
            self.streak = if eps > threshold { self.streak.saturating_add(1) } else { 0 };
            let can_act = self.cost.is_none()
                || self.collectors.iter().any(|it| it.load_events > 0 && it.is_safe_to_hold());
            match can_act && self.streak >= self.settings.events_threshold {
                true => State::Limiting,
                false if eps >= threshold => State::Watching,
                false => State::Normal,
            }
        };
        if to == self.state {
            return;
        }
        if to != State::Watching {
            self.streak = 0;
            self.shares.restart(eps_threshold, self.window_end);
        }
        let busiest = self.collectors.iter().filter(|c| c.load_events > 0).max_by_key(|c| c.load_events);
        if self.transitions.len() == MAX_TRANSITIONS {
            self.transitions.pop_front();
        }
        self.transitions.push_back(Transition {
            at: self.window_end,
            from: std::mem::replace(&mut self.state, to),
            to,
            eps: eps.round() as u64,
            eps_threshold,
            busiest: busiest.map(|collector| collector.name.clone()),
        });
    }
}
