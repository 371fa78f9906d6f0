//! Decides how much each input may read. It does no I/O.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fishweir_event::{Batch, Notice, Source};
use fishweir_governor::{
    Action, Admission, Amount, CollectorSettings, Governor, Hardware, SettingError, Shortage, TransferCache,
};
use fishweir_store::Ledger;
use parking_lot::{Mutex, MutexGuard};

use super::keyed_input::KeyedInput;
use super::notices::SafeguardNotices;
use super::offers::Offers;
use super::space::{self, Measurement, StoreSpace};
use super::state::{AdmissionState, Cache, FULL, Grant, Handling, Input, Request};
use super::{InputStatus, Limits, QueueStatus, SafeguardStatus, TransferStatus};
use crate::signal::Signal;

/// As a run ends, this much that could not be read again is admitted past the limits.
const GRACE_BYTES: u64 = 16 << 20;
const EVENT_QUEUE: &str = "event queue";

/// Why no input will be admitted again without the operator.
pub(crate) struct Halt {
    pub(crate) subject: String,
    pub(crate) message: String,
    /// The cause may go away by itself, as when another program frees some space.
    pub(crate) is_transient: bool,
}

pub(crate) struct AdmissionControl {
    state: Mutex<AdmissionState>,
    pub(crate) limits: Limits,
    /// Counts the times that refused inputs were told to ask again.
    wakeups: AtomicU64,
    evicted_events: AtomicU64,
    pub(crate) maintenance: Arc<Signal>,
}

/// What the maintenance worker has to act on.
pub(crate) struct MaintenanceTasks {
    pub(crate) notices: Vec<Notice>,
    pub(crate) due: Option<Duration>,
    /// Inputs wait for a new measurement of the store.
    pub(crate) needs_measurement: bool,
    pub(crate) is_full: bool,
    pub(crate) is_active: bool,
}

impl AdmissionControl {
    pub(crate) fn new(
        limits: Limits,
        hardware: Hardware,
        destinations: &[String],
        space: Option<StoreSpace>,
        ledger: &Ledger,
    ) -> Result<Self, SettingError> {
        let cache = |destination: &String| {
            let settings = *limits.transfer_caches.get(destination).unwrap_or(&limits.transfer_cache);
            let (cache, limit) = (TransferCache::new(destination, settings)?, settings.limit);
            let routed_inputs = limits.routed_inputs.get(destination).cloned();
            Ok(Cache {
                destination: destination.clone(),
                limit,
                cache,
                queued: 0,
                has_ended: false,
                routed_inputs,
            })
        };
        let mut state = AdmissionState {
            governor: Governor::new(limits.governor, hardware, Duration::ZERO)?,
            inputs: Vec::new(),
            caches: destinations.iter().map(cache).collect::<Result<_, _>>()?,
            space,
            admitted: Amount::NONE,
            committed: Amount::NONE,
            reserved: Amount::NONE,
            grace_bytes: GRACE_BYTES,
            wants_eviction: false,
            is_active: false,
            is_maintenance_idle: false,
            is_outdated: false,
            store_error: None,
            waiters: Vec::new(),
            notices: SafeguardNotices::default(),
        };
        state.read_ledger(ledger, Duration::ZERO);
        let (wakeups, evicted_events, maintenance) = Default::default();
        Ok(Self { state: Mutex::new(state), limits, wakeups, evicted_events, maintenance })
    }

    /// Adds the input at `index` of `source`, and returns its number for [`Request::input`].
    pub(crate) fn add_input(&self, source: &mut dyn Source, index: usize, name: &str) -> usize {
        let mut settings = self.limits.inputs.get(name).copied().unwrap_or_default();
        settings.limit = settings.limit.or(self.limits.default_limit);
        let action = *settings.action.get_or_insert(self.limits.governor.action);
        let keyed = self.limits.keys.get(name).zip(settings.limit);
        let keyed = keyed.map(|(key, rate)| {
            Arc::new(KeyedInput::new(key.clone(), rate, action, self.limits.are_fields_secret))
        });
        let is_of_producer = |field: &str| source.producers(index).is_some_and(|it| it.is_own_field(field));
        let is_label = |keyed: &KeyedInput| keyed.key.field().map_or(keyed.key.is_label(), is_of_producer);
        let waits_by_label = keyed.clone().filter(|keyed| action == Action::Wait && is_label(keyed));
        let holds_keys_itself = waits_by_label.is_some_and(|keyed| source.limit_by_label(index, keyed));
        let mut state = self.state.lock();
        let limit = settings.limit.filter(|_| keyed.is_none());
        let id = state.governor.add_collector(name, CollectorSettings { limit, ..settings });
        state.inputs.push(Input {
            source: source.name().to_owned(),
            name: name.to_owned(),
            id,
            settings,
            keyed,
            holds_keys_itself,
            offers: Offers::new(source.is_replayable()),
            was_refused: false,
            was_held: false,
        });
        state.inputs.len() - 1
    }

    pub(crate) fn wakeups(&self) -> u64 {
        self.wakeups.load(Ordering::SeqCst)
    }

    /// Grants a poll, or says when to ask again. `waiter` is raised if there may be room before that.
    pub(crate) fn request(
        &self,
        request: Request,
        waiter: &Arc<Signal>,
        now: Duration,
    ) -> Result<Grant, Duration> {
        let state = &mut *self.state.lock();
        // What a final read leaves behind is lost.
        let can_wait = request.can_wait && !request.is_final_read;
        state.governor.set_can_wait(state.inputs[request.input].id, can_wait);
        let by_rate = state.governor.allowance(state.inputs[request.input].id, now);
        let keyed = state.inputs[request.input].applied_keyed();
        let by_key = keyed.map_or(Ok(Amount::UNLIMITED), |keyed| keyed.least_allowance(now));
        let mut grant = state.room(request);
        grant.read = grant.read.least(by_rate).least(by_key.unwrap_or(Amount::NONE));
        let has_grace = request.is_final_read && state.grace_bytes > 0;
        if has_grace && (grant.read.is_none() || grant.handling == Handling::Keep) {
            grant.read = FULL;
        } else if request.is_final_read && grant.read.is_none() {
            grant = Grant { read: FULL, handling: Handling::DropUnacknowledged };
        }
        if !grant.read.is_none() {
            state.reserved = state.reserved.plus(space::reservation(grant.read));
            return Ok(grant);
        }
        if !state.waiters.iter().any(|known| Arc::ptr_eq(known, waiter)) {
            state.waiters.push(waiter.clone());
        }
        state.inputs[request.input].was_refused |= by_rate.is_none();
        state.note_hold(request.input, now);
        if state.needs_measurement() || state.notices.has_ready() {
            self.maintenance.raise();
        }
        Err(if by_rate.is_none() {
            state.governor.poll_timeout()
        } else {
            by_key.err().unwrap_or(Duration::MAX)
        })
    }

    /// Counts what a poll has `read`, and removes the events that may not stay from `batch`. `finish` is then
    /// given the batch, and returns its cost.
    pub(crate) fn complete(
        &self,
        (request, grant): (Request, Grant),
        (batch, read): (&mut Batch, Amount),
        now: Duration,
        finish: impl FnOnce(&mut Batch) -> Amount,
    ) -> Amount {
        let mut state = self.state.lock();
        record(&mut state, request, (batch, read), now);
        // `finish` runs the rules and the embedder's transforms, which may be slow.
        let cost = MutexGuard::unlocked(&mut state, || {
            if grant.handling != Handling::Keep {
                batch.retain(|_| false);
            }
            finish(batch)
        });
        state.reserved = state.reserved.minus(space::reservation(grant.read));
        state.admitted = state.admitted.plus(cost);
        if request.is_final_read {
            state.grace_bytes = state.grace_bytes.saturating_sub(cost.bytes);
        }
        state.update_caches(now);
        state.note_hold(request.input, now);
        state.is_active |= read.events > 0;
        let is_waking = state.is_active && std::mem::take(&mut state.is_maintenance_idle);
        if is_waking || state.notices.has_ready() || state.needs_measurement() {
            self.maintenance.raise();
        }
        // The space that the poll reserved and did not use is free for other inputs.
        if !grant.read.is_none() {
            self.wake_waiters(&mut state);
        }
        cost
    }

    /// Records a commit in any lane. `cost` is that of its batches, and is zero in a delivery lane.
    pub(crate) fn committed(&self, cost: Amount, ledger: &Mutex<Ledger>, now: Duration) {
        let state = &mut *self.state.lock();
        (state.committed, state.is_outdated) = (state.committed.plus(cost), true);
        state.read_ledger(&ledger.lock(), now);
        if state.notices.has_ready() || state.needs_measurement() {
            self.maintenance.raise();
        }
        self.wake_waiters(state);
    }

    /// Records that nothing more will be written to `destination` in this run.
    pub(crate) fn lane_ended(&self, destination: &str) {
        let state = &mut *self.state.lock();
        for cache in &mut state.caches {
            cache.has_ended |= cache.destination == destination;
        }
        state.is_outdated = true;
        self.wake_waiters(state);
        self.maintenance.raise();
    }

    fn wake_waiters(&self, state: &mut AdmissionState) {
        if !state.waiters.is_empty() {
            self.wakeups.fetch_add(1, Ordering::SeqCst);
            state.waiters.drain(..).for_each(|waiter| waiter.raise());
        }
    }

    /// Returns the cost of everything committed, and the destinations that are still written to.
    pub(crate) fn progress(&self) -> (Amount, Vec<String>) {
        let mut state = self.state.lock();
        state.is_outdated = false;
        let live = state.caches.iter().filter(|cache| !cache.has_ended);
        (state.committed, live.map(|cache| cache.destination.clone()).collect())
    }

    /// Records a measurement. Returns how much of the oldest events must be dropped, if any.
    pub(crate) fn measured(&self, measurement: Measurement, now: Duration) -> Option<Amount> {
        let state = &mut *self.state.lock();
        let space = state.space.as_mut()?;
        let before = (space.decision, space.last.covers);
        space.update(measurement);
        if let Some(change) = space.limit.poll_change() {
            state.notices.change(EVENT_QUEUE, space.limit.shortage().is_some(), change, now);
        }
        let (decision, cap) = (space.decision, space.limit.cap(measurement.disk));
        let wanted =
            std::mem::take(&mut state.wants_eviction) || measurement.stored.minus(cap) != Amount::NONE;
        if before != (decision, measurement.covers) || state.has_room() {
            self.wake_waiters(state);
        }
        match decision {
            Admission::DropOldest(excess) if wanted => Some(excess),
            _ => None,
        }
    }

    pub(crate) fn record_cpu(&self, total: Duration, other_events: u64, now: Duration) {
        self.state.lock().governor.record_cpu(total, other_events, now);
    }

    /// Advances the governor to `now`, and collects the work that is due.
    pub(crate) fn poll_tasks(&self, now: Duration) -> MaintenanceTasks {
        let state = &mut *self.state.lock();
        state.governor.handle_timeout(now);
        while let Some(transition) = state.governor.poll_transition() {
            state.notices.announce("EPS governor", transition);
            self.wake_waiters(state);
        }
        let keys_due = state.inputs.iter().filter_map(|input| input.keyed.as_ref()?.expire(now)).min();
        (0..state.inputs.len()).for_each(|input| state.note_hold(input, now));
        let notices = state.notices.take(now);
        let is_watching = !state.governor.is_at_rest() || state.inputs.iter().any(|input| input.was_held);
        let window_end = is_watching.then(|| state.governor.window_end());
        MaintenanceTasks {
            notices,
            due: window_end.into_iter().chain(state.notices.next_due()).chain(keys_due).min(),
            needs_measurement: state.needs_measurement() && state.store_error.is_none(),
            is_full: state.shortage().is_some(),
            is_active: std::mem::take(&mut state.is_active),
        }
    }

    /// Asks for the maintenance worker to be woken by the next event that is read.
    pub(crate) fn wake_on_next_event(&self) {
        let mut state = self.state.lock();
        state.is_maintenance_idle = true;
        if state.is_active {
            self.maintenance.raise();
        }
    }

    /// The most that the store could hold, if events go through it.
    pub(crate) fn capacity(&self, measurement: Measurement) -> Option<Amount> {
        self.state.lock().space.as_ref().map(|space| space.capacity(measurement))
    }

    pub(crate) fn count_evicted(&self, events: u64) {
        self.evicted_events.fetch_add(events, Ordering::Relaxed);
    }

    pub(crate) fn would_be_full(&self, measurement: Measurement) -> bool {
        let limit = self.state.lock().space.as_ref().map(|space| space.limit.clone());
        limit.is_some_and(|limit| StoreSpace::new(limit, measurement).decision != Admission::Accept)
    }

    pub(crate) fn set_store_error(&self, store_error: Option<String>) {
        self.state.lock().store_error = store_error;
    }

    pub(crate) fn halt(&self) -> Option<Halt> {
        let state = self.state.lock();
        if let Some(cache) = state.caches.iter().find(|it| it.has_ended && it.cache.is_full()) {
            let message = format!(
                "ingestion has stopped, because {} records wait for this destination and its transfer cache \
                 limit is {}: mend the destination, or raise the limit",
                state.pending(cache),
                cache.limit
            );
            return Some(Halt { subject: cache.destination.clone(), message, is_transient: false });
        }
        if let Some(message) = state.store_error.clone().filter(|_| !state.has_room()) {
            return Some(Halt { subject: EVENT_QUEUE.to_owned(), message, is_transient: true });
        }
        let space = state.space.as_ref().filter(|space| space.last.covers == state.admitted)?;
        let Admission::Stuck(shortage) = space.decision else { return None };
        let message = format!("ingestion has stopped, because {shortage}");
        let is_transient = matches!(shortage, Shortage::Reserve(_));
        Some(Halt { subject: EVENT_QUEUE.to_owned(), message, is_transient })
    }

    /// Whether uncommitted events take room that inputs may soon need, in the store or a transfer cache.
    pub(crate) fn is_running_short(&self) -> bool {
        let state = self.state.lock();
        state.caches.iter().any(|it| it.cache.is_full() || state.pending(it) > it.limit / 4)
            || state.space.as_ref().is_some_and(|space| space.allowance(state.admitted).least(FULL) != FULL)
    }

    /// Whether any safeguard is making `input` wait or lose events.
    pub(crate) fn is_holding(&self, input: usize) -> bool {
        let state = self.state.lock();
        state.is_holding(&state.inputs[input])
    }

    pub(crate) fn status(&self) -> SafeguardStatus {
        let state = self.state.lock();
        let governor = state.governor.status();
        let input = |(input, collector): (&Input, &fishweir_governor::CollectorStatus)| InputStatus {
            source: input.source.clone(),
            input: input.name.clone(),
            eps: collector.history.last().map_or(0, |window| window.eps),
            limit: input.settings.limit,
            limit_by: input.keyed.as_ref().map(|keyed| keyed.key.to_string()),
            action: input.settings.action.unwrap_or_default(),
            is_held: state.is_holding(input),
        };
        let queue = state.space.as_ref().map(|StoreSpace { limit, last, .. }| {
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
            inputs: state.inputs.iter().zip(&governor.collectors).map(input).collect(),
            queue,
            transfer_caches: state.caches.iter().map(cache).collect(),
            evicted_events: self.evicted_events.load(Ordering::Relaxed),
            cpu: governor.cpu,
        }
    }
}

/// Counts a batch against the rate limits, and removes the events that they drop.
fn record(
    state: &mut MutexGuard<'_, AdmissionState>,
    Request { input: index, has_more, .. }: Request,
    (batch, read): (&mut Batch, Amount),
    now: Duration,
) {
    let input = &state.inputs[index];
    let (id, keyed) = (input.id, input.applied_keyed().cloned());
    // A backlog behind a hard limit is no load, so it must not keep the governor limiting.
    let has_backlog = has_more && !(keyed.is_some() && input.is_holding_a_key());
    if batch.is_empty() || (keyed.is_none() && !state.governor.may_drop(id, now)) {
        state.governor.record(id, read, has_backlog, now);
        return;
    }
    let mut offers = std::mem::take(&mut state.inputs[index].offers);
    MutexGuard::unlocked(state, || {
        offers.divide(batch, keyed.as_ref().map(|keyed| &keyed.key));
        match &keyed {
            Some(keyed) => keyed.apply(&mut offers, batch, has_more, now),
            None => offers.scale_to(read.bytes),
        }
    });
    if state.governor.record_streams(id, &mut offers.offers, has_backlog, now) < read.events {
        MutexGuard::unlocked(state, || offers.keep(batch));
    }
    state.inputs[index].offers = offers;
}
