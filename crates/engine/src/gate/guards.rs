//! The safeguards' state, and what follows from it.

use std::sync::Arc;
use std::time::Duration;

use fishweir_governor::{
    Action, Admission, Amount, CollectorId, CollectorSettings, Governor, Shortage, State, TransferCache,
};
use fishweir_store::Ledger;

use super::{FULL, Grant};
use crate::notables::Notables;
use crate::space::Space;
use crate::stage::Signal;

pub(super) struct Input {
    pub(super) source: String,
    pub(super) name: String,
    pub(super) id: CollectorId,
    pub(super) settings: CollectorSettings,
    /// A rate has refused it a turn since it was last free of a backlog.
    pub(super) was_refused: bool,
    pub(super) was_held: bool,
}

pub(super) struct Cache {
    pub(super) destination: String,
    pub(super) limit: u64,
    pub(super) cache: TransferCache,
    /// The records that wait for it in the store.
    pub(super) queued: u64,
    pub(super) has_ended: bool,
}

pub(super) struct Guards {
    pub(super) governor: Governor,
    pub(super) inputs: Vec<Input>,
    pub(super) caches: Vec<Cache>,
    /// Absent if events do not go through the store.
    pub(super) space: Option<Space>,
    /// Costs: of all that this run has admitted, of what it has committed, and of the turns under way.
    pub(super) admitted: Amount,
    pub(super) committed: Amount,
    pub(super) promised: Amount,
    pub(super) grace_bytes: u64,
    /// An input waits for the oldest events to be dropped.
    pub(super) wants_eviction: bool,
    /// Whether anything was read since the keeper last looked.
    pub(super) is_active: bool,
    pub(super) is_keeper_resting: bool,
    /// Whether anything was committed since the store was last measured.
    pub(super) is_outdated: bool,
    /// Why the store cannot be measured or cleared.
    pub(super) trouble: Option<String>,
    pub(super) waiters: Vec<Arc<Signal>>,
    pub(super) notables: Notables,
}

impl Guards {
    pub(super) fn spent(&self) -> Amount {
        self.admitted.plus(self.promised)
    }

    pub(super) fn shortage(&self) -> Option<Shortage> {
        self.space.as_ref()?.limit.shortage()
    }

    fn cache_room(&self) -> Amount {
        let events = self.caches.iter().map(|it| it.cache.allowance()).min().unwrap_or(u64::MAX);
        FULL.least(Amount::new(events.saturating_sub(self.promised.events), u64::MAX))
    }

    pub(super) fn has_room(&self) -> bool {
        let in_store = self.space.as_ref().map_or(FULL, |space| space.allowance(self.spent()));
        !self.cache_room().least(in_store).is_none()
    }

    /// Whether the store looks full, and a new measurement would be better than the last.
    pub(super) fn is_short(&self) -> bool {
        (self.is_outdated || self.wants_eviction)
            && self.space.as_ref().is_some_and(|space| space.allowance(self.admitted).is_none())
    }

    /// What the queue limit and the transfer caches allow.
    pub(super) fn room(&mut self, has_more: bool) -> Grant {
        let (read, spent) = (self.cache_room(), self.spent());
        let Some(space) = &self.space else { return Grant { read, ..Grant::FULL } };
        let mut in_store = space.allowance(spent);
        // Nothing is dropped on an estimate.
        if in_store.is_none() && !read.is_none() && space.last.covers == self.admitted {
            match space.verdict {
                Admission::KeepFirst(_) => return Grant { read, is_doomed: true, ..Grant::FULL },
                Admission::DropOldest(_) if has_more => self.wants_eviction = true,
                // Nor for an input that may have nothing to put in its place.
                Admission::DropOldest(_) if spent == self.admitted => in_store = Amount::new(1, 1),
                _ => {}
            }
        }
        Grant { read: read.least(in_store), ..Grant::FULL }
    }

    pub(super) fn pending(&self, cache: &Cache) -> u64 {
        cache.queued + self.admitted.minus(self.committed).events
    }

    pub(super) fn read_ledger(&mut self, ledger: &Ledger, now: Duration) {
        for cache in &mut self.caches {
            cache.queued = ledger.destinations.get(&cache.destination).map_or(0, |counts| counts.queued());
        }
        self.update_caches(now);
    }

    pub(super) fn update_caches(&mut self, now: Duration) {
        for index in 0..self.caches.len() {
            let pending = self.pending(&self.caches[index]);
            if let Some(change) = self.caches[index].cache.set_pending(pending) {
                self.notables.change(&change.destination, change.is_full, &change, now);
            }
        }
    }

    fn is_over_rate(&self, input: &Input) -> bool {
        self.governor.is_holding(input.id)
            && (input.was_refused || input.settings.action == Some(Action::Drop))
    }

    pub(super) fn is_holding(&self, input: &Input) -> bool {
        self.is_over_rate(input)
            || self.space.as_ref().is_some_and(|space| space.verdict != Admission::Accept)
            || self.caches.iter().any(|it| it.cache.is_full())
    }

    /// Announces that an input has begun or ceased to exceed a rate. The governor's own notables cover
    /// one that only waits for its share.
    pub(super) fn note_hold(&mut self, index: usize, now: Duration) {
        let is_limiting = self.governor.state() == State::Limiting;
        let is_over = self.is_over_rate(&self.inputs[index]);
        let Input { name, settings, was_refused, was_held, .. } = &mut self.inputs[index];
        *was_refused &= is_over;
        let drops = settings.action == Some(Action::Drop);
        let is_held = is_over && (drops || settings.limit.is_some());
        if std::mem::replace(was_held, is_held) == is_held {
            return;
        }
        let limit = match settings.limit {
            Some(rate) if is_limiting => format!("its limit of {rate} or its share of the EPS threshold"),
            Some(rate) => format!("its limit of {rate}"),
            None => "its share of the EPS threshold".to_owned(),
        };
        let message = match (is_held, drops) {
            (true, true) => format!("over {limit}, dropping the excess"),
            (true, false) => format!("held to {limit}"),
            (false, _) => "within its rate limit again".to_owned(),
        };
        self.notables.change(name, is_held, message, now);
    }
}
