//! Where the three safeguards decide how much an input may read. It does no I/O.

mod guards;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fishweir_event::Notice;
use fishweir_event::source::Allowance;
use fishweir_governor::{
    Admission, Amount, Governor, Hardware, SettingError, Shortage, TransferCache, WhenFull,
};
use fishweir_store::Ledger;
use parking_lot::Mutex;

use crate::notables::Notables;
use crate::safeguards::{InputStatus, Limits, QueueStatus, SafeguardStatus, TransferStatus};
use crate::space::{self, Measurement, Space};
use crate::stage::Signal;
use guards::{Cache, Guards, Input};

const FULL: Amount = Amount::new(Allowance::FULL.events as u64, Allowance::FULL.bytes as u64);
/// How much that cannot be read again may be taken past the limits, as a run ends.
const GRACE_BYTES: u64 = 16 << 20;

/// Why an input asks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) input: usize,
    /// It has said that it has events.
    pub(crate) has_more: bool,
    /// It is handing over events that would otherwise be lost.
    pub(crate) is_last_chance: bool,
}

/// The right to one turn. It must be [settled](Gate::settle).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grant {
    read: Amount,
    /// What is read is dropped, because the queue is full.
    is_doomed: bool,
    /// It is dropped only because the run is ending, so no sender may hear that it was taken.
    pub(crate) is_past_grace: bool,
}

impl Grant {
    pub(crate) const NONE: Self = Self { read: Amount::NONE, ..Self::FULL };
    pub(crate) const FULL: Self = Self { read: FULL, is_doomed: false, is_past_grace: false };

    pub(crate) fn allowance(self) -> Allowance {
        Allowance { events: self.read.events as usize, bytes: self.read.bytes as usize }
    }
}

/// Why no input will be admitted again without the operator.
#[derive(Clone, Debug)]
pub(crate) struct Halt {
    pub(crate) subject: String,
    pub(crate) message: String,
    /// Whether it may pass by itself, as when another program frees some space.
    pub(crate) may_pass: bool,
}

pub(crate) struct Gate {
    guards: Mutex<Guards>,
    limits: Limits,
    /// Counts the times that there may have been more room.
    openings: AtomicU64,
    evicted_events: AtomicU64,
    pub(crate) keeper: Arc<Signal>,
}

/// What the keeper should do next.
pub(crate) struct Agenda {
    pub(crate) notices: Vec<Notice>,
    pub(crate) due: Option<Duration>,
    /// Inputs wait for a new measurement of the store.
    pub(crate) is_short: bool,
    pub(crate) is_full: bool,
    pub(crate) is_active: bool,
}

impl Gate {
    pub(crate) fn new(
        limits: Limits,
        hardware: Hardware,
        destinations: &[String],
        space: Option<Space>,
        ledger: &Ledger,
    ) -> Result<Self, SettingError> {
        let cache = |destination: &String| {
            let settings = *limits.transfer_caches.get(destination).unwrap_or(&limits.transfer_cache);
            let cache = TransferCache::new(destination, settings)?;
            Ok(Cache {
                destination: destination.clone(),
                limit: settings.limit,
                cache,
                queued: 0,
                has_ended: false,
            })
        };
        let mut guards = Guards {
            governor: Governor::new(limits.governor, hardware, Duration::ZERO)?,
            inputs: Vec::new(),
            caches: destinations.iter().map(cache).collect::<Result<_, _>>()?,
            space,
            admitted: Amount::NONE,
            committed: Amount::NONE,
            promised: Amount::NONE,
            grace_bytes: GRACE_BYTES,
            wants_eviction: false,
            is_active: false,
            is_keeper_resting: false,
            is_outdated: false,
            trouble: None,
            waiters: Vec::new(),
            notables: Notables::default(),
        };
        guards.read_ledger(ledger, Duration::ZERO);
        Ok(Self {
            guards: Mutex::new(guards),
            limits,
            openings: AtomicU64::new(0),
            evicted_events: AtomicU64::new(0),
            keeper: Arc::default(),
        })
    }

    /// Adds an input, and returns the number by which it asks.
    pub(crate) fn add_input(&self, source: &str, name: &str) -> usize {
        let mut guards = self.guards.lock();
        let mut settings = self.limits.inputs.get(name).copied().unwrap_or_default();
        settings.action.get_or_insert(self.limits.governor.action);
        let id = guards.governor.add_collector(name, settings);
        guards.inputs.push(Input {
            source: source.to_owned(),
            name: name.to_owned(),
            id,
            settings,
            was_refused: false,
            was_held: false,
        });
        guards.inputs.len() - 1
    }

    pub(crate) fn openings(&self) -> u64 {
        self.openings.load(Ordering::SeqCst)
    }

    /// Grants a turn, or says when to ask again. `waiter` is raised if there may be room before that.
    pub(crate) fn ask(
        &self,
        request: Request,
        waiter: &Arc<Signal>,
        now: Duration,
    ) -> Result<Grant, Duration> {
        let guards = &mut *self.guards.lock();
        let by_rate = guards.governor.allowance(guards.inputs[request.input].id, now);
        let mut grant = guards.room(request.has_more);
        grant.read = grant.read.least(by_rate);
        if request.is_last_chance && guards.grace_bytes > 0 && (grant.read.is_none() || !grant.is_doomed) {
            grant.read = FULL;
        } else if request.is_last_chance && grant.read.is_none() {
            grant = Grant { read: FULL, is_doomed: true, is_past_grace: true };
        }
        if !grant.read.is_none() {
            guards.promised = guards.promised.plus(space::most_cost(grant.read));
            return Ok(grant);
        }
        if !guards.waiters.iter().any(|known| Arc::ptr_eq(known, waiter)) {
            guards.waiters.push(waiter.clone());
        }
        guards.inputs[request.input].was_refused |= by_rate.is_none();
        guards.note_hold(request.input, now);
        if guards.is_short() || guards.notables.has_news() {
            self.keeper.raise();
        }
        Err(if by_rate.is_none() { guards.governor.poll_timeout() } else { Duration::MAX })
    }

    /// Counts what a turn has `read`, and has `keep` cut it down to so many events and give their cost.
    pub(crate) fn settle(
        &self,
        request: Request,
        grant: Grant,
        read: Amount,
        now: Duration,
        keep: impl FnOnce(u64) -> Amount,
    ) -> Amount {
        let mut guards = self.guards.lock();
        let id = guards.inputs[request.input].id;
        let kept = guards.governor.record(id, read, request.has_more, now);
        // The embedder's closure runs in there.
        let cost =
            parking_lot::MutexGuard::unlocked(&mut guards, || keep(if grant.is_doomed { 0 } else { kept }));
        guards.promised = guards.promised.minus(space::most_cost(grant.read));
        guards.admitted = guards.admitted.plus(cost);
        if request.is_last_chance {
            guards.grace_bytes = guards.grace_bytes.saturating_sub(cost.bytes);
        }
        guards.update_caches(now);
        guards.note_hold(request.input, now);
        guards.is_active |= read.events > 0;
        let is_waking = guards.is_active && std::mem::take(&mut guards.is_keeper_resting);
        if is_waking || guards.notables.has_news() || guards.is_short() {
            self.keeper.raise();
        }
        // What it left of its promise is there for the others.
        if !grant.read.is_none() {
            self.open(&mut guards);
        }
        cost
    }

    /// Hears of a commit in any lane, and of the `cost` that it took off the sources' lane.
    pub(crate) fn committed(&self, cost: Amount, ledger: &Mutex<Ledger>, now: Duration) {
        let guards = &mut *self.guards.lock();
        (guards.committed, guards.is_outdated) = (guards.committed.plus(cost), true);
        guards.read_ledger(&ledger.lock(), now);
        if guards.notables.has_news() || guards.is_short() {
            self.keeper.raise();
        }
        self.open(guards);
    }

    /// Hears that nothing more will be written to `destination` in this run.
    pub(crate) fn lane_ended(&self, destination: &str) {
        let guards = &mut *self.guards.lock();
        guards
            .caches
            .iter_mut()
            .filter(|it| it.destination == destination)
            .for_each(|it| it.has_ended = true);
        guards.is_outdated = true;
        self.open(guards);
        self.keeper.raise();
    }

    fn open(&self, guards: &mut Guards) {
        if !guards.waiters.is_empty() {
            self.openings.fetch_add(1, Ordering::SeqCst);
            guards.waiters.drain(..).for_each(|waiter| waiter.raise());
        }
    }

    /// The cost of all that is committed, and the destinations that are still written to.
    pub(crate) fn progress(&self) -> (Amount, Vec<String>) {
        let mut guards = self.guards.lock();
        guards.is_outdated = false;
        let live = guards.caches.iter().filter(|cache| !cache.has_ended);
        (guards.committed, live.map(|cache| cache.destination.clone()).collect())
    }

    /// Takes in a measurement. Returns how much of the oldest events must be dropped, if any.
    pub(crate) fn measured(&self, measurement: Measurement, now: Duration) -> Option<Amount> {
        let guards = &mut *self.guards.lock();
        let space = guards.space.as_mut()?;
        let before = (space.verdict, space.last.covers);
        space.update(measurement);
        if let Some(change) = space.limit.poll_change() {
            guards.notables.change("event queue", space.limit.shortage().is_some(), change, now);
        }
        let (verdict, cap) = (space.verdict, space.limit.cap(measurement.disk));
        let wanted =
            std::mem::take(&mut guards.wants_eviction) || measurement.stored.minus(cap) != Amount::NONE;
        if before != (verdict, measurement.covers) || guards.has_room() {
            self.open(guards);
        }
        match verdict {
            Admission::DropOldest(excess) if wanted => Some(excess),
            _ => None,
        }
    }

    pub(crate) fn set_hardware(&self, hardware: Hardware) {
        self.guards.lock().governor.set_hardware(hardware);
    }

    /// Moves time on for the keeper.
    pub(crate) fn agenda(&self, now: Duration) -> Agenda {
        let guards = &mut *self.guards.lock();
        guards.governor.handle_timeout(now);
        while let Some(transition) = guards.governor.poll_transition() {
            guards.notables.announce("EPS governor", transition);
            self.open(guards);
        }
        (0..guards.inputs.len()).for_each(|input| guards.note_hold(input, now));
        let notices = guards.notables.take(now);
        let is_watching = !guards.governor.is_at_rest() || guards.inputs.iter().any(|input| input.was_held);
        let window_end = is_watching.then(|| guards.governor.window_end());
        Agenda {
            notices,
            due: window_end.into_iter().chain(guards.notables.next_due()).min(),
            is_short: guards.is_short() && guards.trouble.is_none(),
            is_full: guards.shortage().is_some(),
            is_active: std::mem::take(&mut guards.is_active),
        }
    }

    /// Has the keeper woken by the next event that is read.
    pub(crate) fn rest(&self) {
        let mut guards = self.guards.lock();
        guards.is_keeper_resting = true;
        if guards.is_active {
            self.keeper.raise();
        }
    }

    /// The most that the store could hold, if events go through it.
    pub(crate) fn capacity(&self, measurement: Measurement) -> Option<Amount> {
        self.guards.lock().space.as_ref().map(|space| space.capacity(measurement))
    }

    pub(crate) fn when_full(&self) -> WhenFull {
        self.limits.queue.when_full
    }

    pub(crate) fn count_evicted(&self, events: u64) {
        self.evicted_events.fetch_add(events, Ordering::Relaxed);
    }

    pub(crate) fn would_be_full(&self, measurement: Measurement) -> bool {
        let limit = self.guards.lock().space.as_ref().map(|space| space.limit.clone());
        limit.is_some_and(|limit| Space::new(limit, measurement).verdict != Admission::Accept)
    }

    pub(crate) fn set_trouble(&self, trouble: Option<String>) {
        self.guards.lock().trouble = trouble;
    }

    pub(crate) fn halt(&self) -> Option<Halt> {
        let guards = self.guards.lock();
        if let Some(cache) = guards.caches.iter().find(|it| it.has_ended && it.cache.is_full()) {
            let message = format!(
                "ingestion has stopped, because {} records wait for this destination and its transfer cache \
                 limit is {}: mend the destination, or raise the limit",
                guards.pending(cache),
                cache.limit
            );
            return Some(Halt { subject: cache.destination.clone(), message, may_pass: false });
        }
        if let Some(message) = guards.trouble.clone().filter(|_| !guards.has_room()) {
            return Some(Halt { subject: "event queue".to_owned(), message, may_pass: true });
        }
        let space = guards.space.as_ref().filter(|space| space.last.covers == guards.admitted)?;
        let Admission::Stuck(shortage) = space.verdict else { return None };
        let message = format!("ingestion has stopped, because {shortage}");
        Some(Halt {
            subject: "event queue".to_owned(),
            message,
            may_pass: matches!(shortage, Shortage::Reserve(_)),
        })
    }

    /// Whether uncommitted events take room that inputs may soon need, in the store or a transfer cache.
    pub(crate) fn is_running_short(&self) -> bool {
        let guards = self.guards.lock();
        guards.caches.iter().any(|it| it.cache.is_full() || guards.pending(it) > it.limit / 4)
            || guards.space.as_ref().is_some_and(|space| space.allowance(guards.admitted).least(FULL) != FULL)
    }

    /// Whether any safeguard is making `input` wait or lose events.
    pub(crate) fn is_holding(&self, input: usize) -> bool {
        let guards = self.guards.lock();
        guards.is_holding(&guards.inputs[input])
    }

    pub(crate) fn status(&self) -> SafeguardStatus {
        let guards = self.guards.lock();
        let governor = guards.governor.status();
        let input = |(input, collector): (&Input, &fishweir_governor::CollectorStatus)| InputStatus {
            source: input.source.clone(),
            input: input.name.clone(),
            eps: collector.history.last().map_or(0, |window| window.eps),
            limit: input.settings.limit,
            action: input.settings.action.unwrap_or_default(),
            is_held: guards.is_holding(input),
        };
        let queue = guards.space.as_ref().map(|Space { limit, last, .. }| {
            let (cap, finite) = (limit.cap(last.disk), |value| Some(value).filter(|it| *it < u64::MAX));
            QueueStatus {
                limit_bytes: finite(cap.bytes),
                limit_events: finite(cap.events),
                reserve_bytes: limit.reserve_bytes(last.disk),
                when_full: self.limits.queue.when_full,
                shortage: limit.shortage(),
            }
        });
        let cache = |it: &Cache| {
            (it.destination.clone(), TransferStatus { limit: it.limit, is_full: it.cache.is_full() })
        };
        SafeguardStatus {
            governor: governor.state,
            eps_threshold: governor.eps_threshold,
            eps: governor.history.last().map_or(0, |window| window.eps),
            window: governor.window,
            inputs: guards.inputs.iter().zip(&governor.collectors).map(input).collect(),
            queue,
            transfer_caches: guards.caches.iter().map(cache).collect::<BTreeMap<_, _>>(),
            evicted_events: self.evicted_events.load(Ordering::Relaxed),
        }
    }
}
