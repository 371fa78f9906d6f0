//! The state behind admission control's lock, and the grants that follow from it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::source::Allowance;
use fishweir_governor::{
    Action, Admission, Amount, CollectorId, CollectorSettings, Governor, Shortage, State, TransferCache,
};
use fishweir_store::Ledger;

use super::keyed_input::KeyedInput;
use super::notices::SafeguardNotices;
use super::offers::Offers;
use super::space::StoreSpace;
use crate::signal::Signal;

pub(super) const FULL: Amount = Amount::new(Allowance::FULL.events as u64, Allowance::FULL.bytes as u64);

/// An input's request to be polled.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) input: usize,
    /// The input has said that it has events ready.
    pub(crate) has_more: bool,
    /// See [`Source::can_wait`](fishweir_event::Source::can_wait).
    pub(crate) can_wait: bool,
    /// The run is ending, and the input holds events that it could not read again.
    pub(crate) is_final_read: bool,
}

/// Permission for one poll. It must be given back with [`super::AdmissionControl::complete`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grant {
    pub(super) read: Amount,
    pub(crate) handling: Handling,
}

/// What happens to the events that are read under a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Handling {
    Keep,
    /// The queue is full, and its policy drops new events.
    Drop,
    /// They are dropped only because the run is ending, so their senders must not be acknowledged.
    DropUnacknowledged,
}

impl Grant {
    pub(crate) const NONE: Self = Self { read: Amount::NONE, ..Self::FULL };
    pub(crate) const FULL: Self = Self { read: FULL, handling: Handling::Keep };

    pub(crate) fn allowance(self) -> Allowance {
        Allowance { events: self.read.events as usize, bytes: self.read.bytes as usize }
    }
}

pub(super) struct Input {
    pub(super) source: String,
    pub(super) name: String,
    pub(super) id: CollectorId,
    pub(super) settings: CollectorSettings,
    /// Its limit, if that is by key. The governor then has none for it.
    pub(super) keyed: Option<Arc<KeyedInput>>,
    /// Its source keeps to that limit by itself.
    pub(super) holds_keys_itself: bool,
    pub(super) offers: Offers,
    /// A rate limit has refused it a poll since it last had no backlog.
    pub(super) was_refused: bool,
    pub(super) was_held: bool,
}

impl Input {
    /// Its limit by key, if admission control has to apply that.
    pub(super) fn applied_keyed(&self) -> Option<&Arc<KeyedInput>> {
        self.keyed.as_ref().filter(|_| !self.holds_keys_itself)
    }

    pub(super) fn is_holding_a_key(&self) -> bool {
        self.keyed.as_ref().is_some_and(|keyed| keyed.is_holding())
    }
}

pub(super) struct Cache {
    pub(super) destination: String,
    pub(super) limit: u64,
    pub(super) cache: TransferCache,
    /// The records that wait for it in the store.
    pub(super) queued: u64,
    pub(super) has_ended: bool,
    /// If the destination has a route, the inputs whose events can reach it.
    pub(super) routed_inputs: Option<BTreeSet<String>>,
}

impl Cache {
    /// Whether it holds back `input`, or with `None`, every input.
    fn limits(&self, input: Option<&Input>) -> bool {
        self.routed_inputs.as_ref().is_none_or(|inputs| input.is_some_and(|it| inputs.contains(&it.name)))
    }
}

pub(super) struct AdmissionState {
    pub(super) governor: Governor,
    pub(super) inputs: Vec<Input>,
    pub(super) caches: Vec<Cache>,
    /// Absent if events do not go through the store.
    pub(super) space: Option<StoreSpace>,
    /// The costs of what this run has admitted, of what it has committed, and of the polls under way.
    pub(super) admitted: Amount,
    pub(super) committed: Amount,
    pub(super) reserved: Amount,
    /// How much more may be admitted past the limits as the run ends.
    pub(super) grace_bytes: u64,
    /// An input waits for the oldest events to be dropped.
    pub(super) wants_eviction: bool,
    /// Events were read since the maintenance worker last ran.
    pub(super) is_active: bool,
    pub(super) is_maintenance_idle: bool,
    /// Something was committed since the store was last measured.
    pub(super) is_outdated: bool,
    /// Why the store cannot be measured or cleared.
    pub(super) store_error: Option<String>,
    pub(super) waiters: Vec<Arc<Signal>>,
    pub(super) notices: SafeguardNotices,
}

impl AdmissionState {
    pub(super) fn spent(&self) -> Amount {
        self.admitted.plus(self.reserved)
    }

    pub(super) fn shortage(&self) -> Option<Shortage> {
        self.space.as_ref()?.limit.shortage()
    }

    fn cache_room(&self, input: Option<&Input>) -> Amount {
        let room = |it: &Cache| it.cache.allowance().saturating_sub(self.pending(it) - self.own_pending(it));
        let events = self.caches.iter().filter(|it| it.limits(input)).map(room).min().unwrap_or(u64::MAX);
        FULL.least(Amount::new(events.saturating_sub(self.reserved.events), u64::MAX))
    }

    pub(super) fn has_room(&self) -> bool {
        let in_store = self.space.as_ref().map_or(FULL, |space| space.allowance(self.spent()));
        !self.cache_room(None).least(in_store).is_none()
    }

    /// Whether the store looks full, and a new measurement could show otherwise.
    pub(super) fn needs_measurement(&self) -> bool {
        (self.is_outdated || self.wants_eviction)
            && self.space.as_ref().is_some_and(|space| space.allowance(self.admitted).is_none())
    }

    /// What the queue limit and the transfer caches allow.
    pub(super) fn room(&mut self, Request { input, has_more, .. }: Request) -> Grant {
        let (read, spent) = (self.cache_room(Some(&self.inputs[input])), self.spent());
        let Some(space) = &self.space else { return Grant { read, ..Grant::FULL } };
        let mut in_store = space.allowance(spent);
        // Events are dropped only if the measurement covers everything admitted, and never on an estimate.
        if in_store.is_none() && !read.is_none() && space.last.covers == self.admitted {
            match space.decision {
                Admission::KeepFirst(_) => return Grant { read, handling: Handling::Drop },
                Admission::DropOldest(_) if has_more => self.wants_eviction = true,
                // This input may have nothing to read, so let it show one event before old ones are dropped.
                Admission::DropOldest(_) if spent == self.admitted => in_store = Amount::new(1, 1),
                _ => {}
            }
        }
        Grant { read: read.least(in_store), ..Grant::FULL }
    }

    pub(super) fn pending(&self, cache: &Cache) -> u64 {
        cache.queued + self.admitted.minus(self.committed).events
    }

    /// Uncommitted events may not be for a destination that has a route, so they never fill its cache.
    fn own_pending(&self, cache: &Cache) -> u64 {
        if cache.routed_inputs.is_some() { cache.queued } else { self.pending(cache) }
    }

    pub(super) fn read_ledger(&mut self, ledger: &Ledger, now: Duration) {
        for cache in &mut self.caches {
            cache.queued = ledger.destinations.get(&cache.destination).map_or(0, |counts| counts.queued());
        }
        self.update_caches(now);
    }

    pub(super) fn update_caches(&mut self, now: Duration) {
        for index in 0..self.caches.len() {
            let pending = self.own_pending(&self.caches[index]);
            if let Some(change) = self.caches[index].cache.set_pending(pending) {
                self.notices.change(&change.destination, change.is_full, &change, now);
            }
        }
    }

    fn is_over_rate(&self, input: &Input) -> bool {
        self.governor.is_holding(input.id)
            && (input.was_refused || input.settings.action == Some(Action::Drop))
    }

    pub(super) fn is_holding(&self, input: &Input) -> bool {
        self.is_over_rate(input)
            || input.is_holding_a_key()
            || self.space.as_ref().is_some_and(|space| space.decision != Admission::Accept)
            || self.caches.iter().any(|it| it.cache.is_full() && it.limits(Some(input)))
    }

    /// Announces that an input has begun or ceased to exceed a rate. An input that only waits for its share is
    /// left out, because the governor's own notices cover that.
    pub(super) fn note_hold(&mut self, index: usize, now: Duration) {
        let is_limiting = self.governor.state() == State::Limiting;
        let is_over = self.is_over_rate(&self.inputs[index]);
        let Input { name, settings, keyed, was_refused, was_held, .. } = &mut self.inputs[index];
        keyed.iter().for_each(|keyed| keyed.announce(name, &mut self.notices));
        let limit = settings.limit.filter(|_| keyed.is_none());
        *was_refused &= is_over;
        let drops = settings.action == Some(Action::Drop);
        let is_held = is_over && (drops || limit.is_some());
        if std::mem::replace(was_held, is_held) == is_held {
            return;
        }
        let limit = match limit {
            Some(rate) if is_limiting => format!("its limit of {rate} or its share of the EPS threshold"),
            Some(rate) => format!("its limit of {rate}"),
            None => "its share of the EPS threshold".to_owned(),
        };
        let message = match (is_held, drops) {
            (true, true) => format!("over {limit}, dropping the excess"),
            (true, false) => format!("held to {limit}"),
            (false, _) => "within its rate limit again".to_owned(),
        };
        self.notices.change(name, is_held, message, now);
    }
}
