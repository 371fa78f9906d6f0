//! The worker that does the safeguards' I/O. It measures the store, applies retention, finds destinations that
//! hang, announces changes, and saves the safeguards' state and the pipeline's health for other processes. An idle
//! pipeline without retention gives it no timer.

mod cleaner;
mod cpu_sampler;
mod prune;
mod watchdog;
mod watched_sink;

use std::mem::{replace, take};
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Notice, NoticeKind, Now};
use fishweir_governor::{Amount, Removal, WhenFull};
use fishweir_store::{StateError, StoreSink};
use parking_lot::Mutex;

use crate::database::Database;
use crate::health::HealthRecord;
use crate::lane::{Lane, MAX_WAITING_NOTICES};
use crate::safeguards::{Measurement, SavedSafeguards};
use crate::shared::SharedState;
use crate::worker::{Wait, Work};
pub(crate) use cleaner::{RETENTION_STEPS, SegmentList, StoreCleaner};
pub(crate) use cpu_sampler::CpuSampler;
pub use prune::{Pruned, prune};
pub(crate) use watchdog::Watchdog;
pub(crate) use watched_sink::watch;

/// How often the store is measured while it is written or full, and the state saved while it changes.
const INTERVAL: Duration = Duration::from_secs(1);
/// The longest time between two checks of an idle store for expired events.
const AGE_INTERVAL: Duration = Duration::from_secs(60);
/// A run shorter than this needs no extra commit for the state.
const STARTUP_DELAY: Duration = Duration::from_millis(250);
/// How full the store is when the operator is warned, and how empty it must get before a second warning.
const WARNING_PERCENT: u64 = 80;
const WARNING_ENDS_PERCENT: u64 = 70;

fn stored_in(lists: &[SegmentList]) -> Amount {
    lists.iter().map(SegmentList::stored).fold(Amount::NONE, Amount::plus)
}

pub(crate) struct Maintenance {
    shared: Arc<SharedState>,
    database: Arc<Mutex<Database>>,
    /// The ingest lane is the first.
    lanes: Vec<Arc<Lane>>,
    /// One for each of the store's logs. The main log's is the first.
    cleaners: Vec<StoreCleaner>,
    /// Present if the governor's threshold is automatic.
    cpu: Option<CpuSampler>,
    /// One for each destination that has a sink.
    pub(crate) watchdogs: Vec<Watchdog>,
    /// When the store was last checked.
    checked_at: Option<Duration>,
    /// Events have been read since then, or were still in flight.
    needs_check: bool,
    has_check_failed: bool,
    is_nearly_full: bool,
    saved: Option<SavedSafeguards>,
    pub(crate) saved_health: Option<HealthRecord>,
    /// The database generation that holds this worker's uncommitted changes, and when to commit it.
    unsaved: Option<(u64, Duration)>,
    /// When removals were last announced. The two counts are of the events removed since.
    announced_at: Option<Duration>,
    expired_events: u64,
    evicted_events: u64,
    notices: Vec<Notice>,
}

impl Maintenance {
    pub(crate) fn new(
        database: &Arc<Mutex<Database>>,
        lanes: Vec<Arc<Lane>>,
        cleaners: Vec<StoreCleaner>,
        cpu: Option<CpuSampler>,
        saved: Option<SavedSafeguards>,
    ) -> Self {
        let shared = lanes[0].shared.clone();
        shared.admission.count_evicted(saved.as_ref().map_or(0, |saved| saved.status.evicted_events));
        Self {
            shared,
            database: database.clone(),
            lanes,
            cleaners,
            cpu,
            watchdogs: Vec::new(),
            checked_at: None,
            needs_check: false,
            has_check_failed: false,
            is_nearly_full: false,
            saved,
            saved_health: None,
            unsaved: None,
            announced_at: None,
            expired_events: 0,
            evicted_events: 0,
            notices: Vec::new(),
        }
    }

    pub(crate) fn announce(&mut self, notice: Notice) {
        self.shared.publish(&notice);
        self.notices.push(notice);
    }

    /// Commits what the first transaction holds, even if the run reads nothing.
    pub(crate) fn commit_at_start(&mut self) {
        self.unsaved = Some((0, Duration::ZERO));
    }

    fn warn(&mut self, message: String) {
        self.announce(Notice::new(NoticeKind::Safeguard, StoreSink::NAME, message));
    }

    fn check_store(&mut self, is_full: bool, now: Now) -> Result<(), StateError> {
        let main = self.cleaners[0].queue.clone();
        // In this order, a commit in between can only make the store look fuller and less stuck.
        let (covers, live) = self.shared.admission.progress();
        let mut is_draining =
            self.cleaners.iter().flat_map(|it| it.queue.waiting()).any(|it| live.contains(&it.0));
        let (mut lists, mut actives) = (Vec::new(), Vec::new());
        for cleaner in &mut self.cleaners {
            let mut list = SegmentList::of(&cleaner.queue)?;
            let removed = cleaner.apply_retention(&mut list, now)?;
            self.expired_events += removed.kept.events;
            lists.push(list);
            actives.push(removed.active);
        }
        let measure = |lists: &[SegmentList], is_draining| {
            let measurement = lists[0].measure(&main, covers, is_draining)?;
            Ok::<_, StateError>(Measurement { stored: stored_in(lists), ..measurement })
        };
        let mut measurement = measure(&lists, true)?;
        // If other programs have left no room even for an empty store, deleting from it would not help.
        if let Some(capacity) = self.shared.admission.capacity(measurement).filter(|it| !it.is_none()) {
            let in_routed_logs = stored_in(&lists[1..]);
            let evicted = self.cleaners[0].evict_forwarded(&mut lists[0], in_routed_logs, capacity)?;
            self.evicted_events += evicted.kept.events;
            self.shared.admission.count_evicted(evicted.kept.events);
            if evicted.kept.events > 0 {
                measurement = measure(&lists, true)?;
            }
            actives[0] = actives[0].or(evicted.active);
            self.warn_if_nearly_full(&lists[0], capacity);
        }
        let mut sealed = Vec::new();
        for ((cleaner, list), active) in self.cleaners.iter_mut().zip(&lists).zip(actives) {
            let must_delete_active = match active {
                Some(Removal::Delivered) => is_full || self.shared.admission.would_be_full(measurement),
                other => other.is_some(),
            };
            sealed.push((cleaner.is_roll_due(list, now) || must_delete_active) && cleaner.seal(list));
        }
        let mut is_sealing = sealed.contains(&true);
        is_draining |= is_sealing;
        let measurement = Measurement { is_draining, ..measurement };
        if let Some(excess) = self.shared.admission.measured(measurement, now.monotonic) {
            // The longest log gives way, so that one destination's backlog does not push out another's.
            let size = |stored: Amount| if excess.events > 0 { stored.events } else { stored.bytes };
            let longest = (0..lists.len()).max_by_key(|index| size(lists[*index].stored())).unwrap_or(0);
            // A delivered segment that another log is about to free may be room enough.
            if !is_sealing
                || sealed.iter().enumerate().all(|(index, is_sealed)| index == longest || !is_sealed)
            {
                is_sealing |= !self.cleaners[longest].evict(&mut lists[longest], excess)?;
                self.shared.admission.measured(measure(&lists, is_draining)?, now.monotonic);
            }
        }
        if is_sealing {
            self.needs_check = true;
            self.lanes[0].ask_for_flush();
        }
        Ok(())
    }

    fn warn_if_nearly_full(&mut self, list: &SegmentList, capacity: Amount) {
        let share = if self.is_nearly_full { WARNING_ENDS_PERCENT } else { WARNING_PERCENT };
        let is_nearly_full = self.shared.admission.limits.queue.when_full != WhenFull::DropOldest
            && self.cleaners[0].only_copies_exceed(list, capacity, share);
        if !replace(&mut self.is_nearly_full, is_nearly_full) && is_nearly_full {
            self.warn(format!(
                "it is over {WARNING_PERCENT}% full of events that no other destination has, and takes no more \
                 once it is full: set a retention, prune it, raise the queue limit or free some space"
            ));
        }
    }

    /// When the store should next be checked, unless an input needs it sooner.
    fn next_check(&self, is_full: bool) -> Option<Duration> {
        let Some(last) = self.checked_at else { return Some(Duration::ZERO) };
        let interval = match self.cleaners[0].retention.max_age {
            _ if is_full || self.has_check_failed || self.needs_check => INTERVAL,
            Some(max_age) => (max_age / 16).clamp(INTERVAL, AGE_INTERVAL),
            None => return None,
        };
        Some(last + interval)
    }

    fn check_and_report(&mut self, is_full: bool, now: Now) {
        self.needs_check = self.cleaners[0].sealer.is_some() && !self.lanes[0].lock().window.is_empty();
        self.checked_at = Some(now.monotonic);
        let error = self.check_store(is_full, now).err();
        let error = error.map(|error| format!("cannot be measured or cleared: {error}"));
        if let (false, Some(error)) = (replace(&mut self.has_check_failed, error.is_some()), &error) {
            self.announce(Notice::new(NoticeKind::Note, StoreSink::NAME, format!("{error}; trying again")));
        }
        self.shared.admission.set_store_error(error);
    }

    fn announce_removals(&mut self, is_last: bool, now: Duration) {
        if !is_last && self.announced_at.is_some_and(|then| now < then + AGE_INTERVAL) {
            return;
        }
        let (expired_events, evicted) = (take(&mut self.expired_events), take(&mut self.evicted_events));
        if expired_events > 0 {
            self.warn(format!("retention removed {expired_events} events"));
        }
        if evicted > 0 {
            self.warn(format!(
                "to make room it removed its oldest {evicted} events, which another destination has"
            ));
        }
        if expired_events + evicted > 0 {
            self.announced_at = Some(now);
        }
    }

    /// Adds what has changed to the next transaction, and commits that if no lane has done so in time.
    fn save(&mut self, is_last: bool, now: Now) {
        let status = self.shared.admission.status();
        let status = if is_last { status.at_rest() } else { status };
        let record = SavedSafeguards { status };
        let is_due =
            |unsaved: Option<(u64, Duration)>| unsaved.filter(|(_, due)| is_last || now.monotonic >= *due);
        let health = self.shared.health_record.lock().clone();
        let is_health_new = self.saved_health.as_ref() != Some(&health);
        let has_changes = is_health_new || self.saved.as_ref() != Some(&record) || !self.notices.is_empty();
        if !has_changes && is_due(self.unsaved).is_none() {
            return;
        }
        let mut database = self.database.lock();
        self.unsaved.take_if(|(generation, _)| *generation != database.generation);
        if has_changes {
            // Rates change with each window, and can wait for the commit of the events that they count.
            let is_urgent = !self.notices.is_empty() || self.saved.is_none();
            let delay = if is_urgent { Duration::ZERO } else { self.shared.settings.commit_interval };
            let delay = if is_health_new { delay.min(INTERVAL) } else { delay };
            let due = now.monotonic.saturating_add(delay).saturating_add(STARTUP_DELAY);
            self.saved.insert(record).add_to(&mut database.transaction);
            if is_health_new {
                self.saved_health.insert(health).add_to(&mut database.transaction);
            }
            self.notices.truncate(MAX_WAITING_NOTICES.saturating_sub(database.transaction.notices().len()));
            self.notices.drain(..).for_each(|notice| database.transaction.notice(notice));
            self.unsaved =
                Some((database.generation, self.unsaved.map_or(due, |(_, earlier)| earlier.min(due))));
        }
        if let Some((generation, _)) = is_due(self.unsaved) {
            // A failure is not reported here. The lanes do that, because their events wait for the database.
            let failed = database.commit(generation, now.wall).is_err();
            self.unsaved = failed.then_some((generation, now.monotonic + INTERVAL));
            self.shared.ledger.lock().clone_from(database.state.ledger());
        }
    }
}

impl Work for Maintenance {
    fn step(&mut self, now: Now) -> Wait {
        let is_last = self.lanes.iter().all(|lane| lane.is_finished());
        self.cpu.iter_mut().for_each(|cpu| cpu.sample_if_due(&self.shared, now.monotonic));
        let mut tasks = self.shared.admission.poll_tasks(now.monotonic);
        let has_retention = self.cleaners[0].retention != Default::default();
        let is_written = self.cleaners[0].sealer.is_some();
        self.needs_check |= tasks.is_active && is_written;
        if !(has_retention || tasks.is_full) {
            // The store was measured when the pipeline was assembled.
            self.checked_at.get_or_insert(now.monotonic);
        }
        let is_due = self.next_check(tasks.is_full).is_some_and(|due| now.monotonic >= due);
        let needs_last_check = is_last && (has_retention || tasks.is_full || self.needs_check);
        if is_due || tasks.needs_measurement || needs_last_check {
            tasks.notices.drain(..).for_each(|notice| self.announce(notice));
            self.check_and_report(tasks.is_full, now);
            tasks = self.shared.admission.poll_tasks(now.monotonic);
            self.needs_check |= tasks.is_active && is_written;
        }
        tasks.notices.drain(..).for_each(|notice| self.announce(notice));
        let hangs: Vec<_> = self.watchdogs.iter_mut().filter_map(|it| it.look(&self.shared, now)).collect();
        hangs.into_iter().for_each(|notice| self.announce(notice));
        self.announce_removals(is_last, now.monotonic);
        self.save(is_last, now);
        if is_last {
            return Wait::Done;
        }
        if !self.needs_check && (is_written || tasks.due.is_none()) {
            self.shared.admission.wake_on_next_event();
        }
        // A governor at rest has nothing due, and needs no samples.
        let sampling = tasks.due.and(self.cpu.as_ref()).map(|cpu| cpu.due);
        let saving = self.unsaved.map(|(_, due)| due);
        let watching = self.watchdogs.iter().filter_map(|it| it.due).min();
        Wait::earliest([tasks.due, self.next_check(tasks.is_full), saving, sampling, watching])
    }
}
