//! The worker that looks after the safeguards: it measures the store, applies retention, announces
//! changes, and saves their state for other processes. When all is quiet it has no timer.

use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Notice, NoticeKind, Now};
use fishweir_governor::{Amount, Hardware, Removal, WhenFull};
use fishweir_store::{StateError, StoreSink};
use parking_lot::Mutex;

use crate::board::Board;
use crate::custodian::{Custodian, Survey};
use crate::journal::Journal;
use crate::lane::Lane;
use crate::safeguards::Record;
use crate::space::Measurement;
use crate::stage::{Wait, Work};
use crate::upkeep::WAITING_NOTICES;

/// How often the store is measured while it is written or full, and the state saved while it changes.
const INTERVAL: Duration = Duration::from_secs(1);
/// How often an idle store is checked for events that have grown too old, at the least.
const AGE_INTERVAL: Duration = Duration::from_secs(60);
/// A run that is shorter than this is spared the calibration, and a commit of its own for the state.
const SETTLING: Duration = Duration::from_millis(250);
/// How full the store is when the operator is warned, and how empty it must get before a second warning.
const WARNING_PERCENT: u64 = 80;
const WARNING_ENDS_PERCENT: u64 = 70;

pub(crate) struct Keeper {
    board: Arc<Board>,
    journal: Arc<Mutex<Journal>>,
    /// The sources' lane is the first.
    lanes: Vec<Arc<Lane>>,
    custodian: Custodian,
    hardware: Hardware,
    /// Present while a calibration is still to be made.
    pub(crate) calibrate: Option<fn() -> u64>,
    started: Option<Duration>,
    /// When the store was last looked at.
    tended_at: Option<Duration>,
    /// Whether events have been read since then, or may still have been on their way.
    is_stale: bool,
    is_failing: bool,
    is_filling: bool,
    saved: Option<Record>,
    /// The journal's generation that holds something of the keeper's, and when to commit it.
    unsaved: Option<(u64, Duration)>,
    /// When removals were last announced, and the events of those since.
    announced_at: Option<Duration>,
    expired_events: u64,
    evicted_events: u64,
    notices: Vec<Notice>,
}

impl Keeper {
    pub(crate) fn new(
        board: &Arc<Board>,
        journal: &Arc<Mutex<Journal>>,
        lanes: Vec<Arc<Lane>>,
        custodian: Custodian,
        hardware: Hardware,
        saved: Option<Record>,
    ) -> Self {
        board.gate.count_evicted(saved.as_ref().map_or(0, |saved| saved.status.evicted_events));
        Self {
            board: board.clone(),
            journal: journal.clone(),
            lanes,
            custodian,
            hardware,
            calibrate: None,
            started: None,
            tended_at: None,
            is_stale: false,
            is_failing: false,
            is_filling: false,
            saved,
            unsaved: None,
            announced_at: None,
            expired_events: 0,
            evicted_events: 0,
            notices: Vec::new(),
        }
    }

    pub(crate) fn announce(&mut self, notice: Notice) {
        self.board.publish(&notice);
        self.notices.push(notice);
    }

    fn tend(&mut self, is_full: bool, now: Now) -> Result<(), StateError> {
        let queue = self.custodian.queue.clone();
        // In this order, so that whatever happens meanwhile makes the store look fuller and less stuck.
        let (covers, live) = self.board.gate.progress();
        let mut is_draining = queue.waiting().iter().any(|(name, _)| live.contains(name));
        let mut survey = Survey::of(&queue)?;
        let cleared = self.custodian.clear(&mut survey, now)?;
        self.expired_events += cleared.expired.events;
        let (mut measurement, mut tail) = (survey.measure(&queue, covers, true)?, cleared.tail);
        // If other programs have left no room even for an empty store, deleting from it would not help.
        if let Some(capacity) = self.board.gate.capacity(measurement).filter(|it| !it.is_none()) {
            let evicted = self.custodian.make_way(&mut survey, capacity)?;
            self.evicted_events += evicted.expired.events;
            self.board.gate.count_evicted(evicted.expired.events);
            if evicted.expired.events > 0 {
                measurement = survey.measure(&queue, covers, true)?;
            }
            tail = tail.or(evicted.tail);
            self.warn_if_filling(&survey, capacity);
        }
        let is_tail_wanted = match tail {
            Some(Removal::Delivered) => is_full || self.board.gate.would_be_full(measurement),
            other => other.is_some(),
        };
        let mut is_sealing = self.custodian.is_tail_ripe(&survey, now) || is_tail_wanted;
        is_sealing = is_sealing && self.custodian.seal(&survey);
        is_draining |= is_sealing;
        let measurement = Measurement { is_draining, ..measurement };
        if let Some(excess) = self.board.gate.measured(measurement, now.monotonic) {
            is_sealing |= !self.custodian.evict(&mut survey, excess)?;
            self.board.gate.measured(survey.measure(&queue, covers, is_draining)?, now.monotonic);
        }
        if is_sealing {
            self.is_stale = true;
            self.lanes[0].ask_for_flush();
        }
        Ok(())
    }

    fn warn_if_filling(&mut self, survey: &Survey, capacity: Amount) {
        let share = if self.is_filling { WARNING_ENDS_PERCENT } else { WARNING_PERCENT };
        let is_filling = self.board.gate.when_full() != WhenFull::DropOldest
            && self.custodian.only_copies_exceed(survey, capacity, share);
        if !std::mem::replace(&mut self.is_filling, is_filling) && is_filling {
            let message = format!(
                "it is over {WARNING_PERCENT}% full of events that no other destination has, and takes no more \
                 once it is full: set a retention, prune it, raise the queue limit or free some space"
            );
            self.announce(Notice::new(NoticeKind::Safeguard, StoreSink::NAME, message));
        }
    }

    /// When the store should next be looked at, unless an input needs it sooner.
    fn tending_due(&self, is_full: bool) -> Option<Duration> {
        let Some(last) = self.tended_at else { return Some(Duration::ZERO) };
        let interval = match self.custodian.retention.max_age {
            _ if is_full || self.is_failing || self.is_stale => INTERVAL,
            Some(max_age) => (max_age / 16).clamp(INTERVAL, AGE_INTERVAL),
            None => return None,
        };
        Some(last + interval)
    }

    fn look_after_store(&mut self, is_full: bool, now: Now) {
        self.is_stale = self.custodian.sealer.is_some() && !self.lanes[0].lock().window.is_empty();
        self.tended_at = Some(now.monotonic);
        let trouble =
            self.tend(is_full, now).err().map(|error| format!("cannot be measured or cleared: {error}"));
        if let (false, Some(trouble)) = (std::mem::replace(&mut self.is_failing, trouble.is_some()), &trouble)
        {
            self.announce(Notice::new(NoticeKind::Note, StoreSink::NAME, format!("{trouble}; trying again")));
        }
        self.board.gate.set_trouble(trouble);
    }

    fn announce_removals(&mut self, is_last: bool, now: Duration) {
        if !is_last && self.announced_at.is_some_and(|then| now < then + AGE_INTERVAL) {
            return;
        }
        let messages = [
            (std::mem::take(&mut self.expired_events), "retention removed", ""),
            (
                std::mem::take(&mut self.evicted_events),
                "to make room it removed its oldest",
                ", which another destination has",
            ),
        ];
        for (events, before, after) in messages.into_iter().filter(|(events, ..)| *events > 0) {
            self.announce(Notice::new(
                NoticeKind::Safeguard,
                StoreSink::NAME,
                format!("{before} {events} events{after}"),
            ));
            self.announced_at = Some(now);
        }
    }

    /// Adds what has changed to the journal, and commits it if no lane has done so in time.
    fn save(&mut self, is_last: bool, now: Now) {
        let status = self.board.gate.status();
        let record =
            Record { hardware: self.hardware, status: if is_last { status.at_rest() } else { status } };
        let is_due =
            |unsaved: Option<(u64, Duration)>| unsaved.filter(|(_, due)| is_last || now.monotonic >= *due);
        if self.saved.as_ref() == Some(&record) && self.notices.is_empty() && is_due(self.unsaved).is_none() {
            return;
        }
        let mut journal = self.journal.lock();
        self.unsaved.take_if(|(generation, _)| *generation != journal.generation);
        if self.saved.as_ref() != Some(&record) || !self.notices.is_empty() {
            // Rates change with each window, and can wait for the commit of the events that they count.
            let is_news = !self.notices.is_empty() || self.saved.is_none();
            let delay = if is_news { Duration::ZERO } else { self.board.settings.commit_interval };
            let due = now.monotonic.saturating_add(delay).saturating_add(SETTLING);
            self.saved.insert(record).add_to(&mut journal.group);
            self.notices.truncate(WAITING_NOTICES.saturating_sub(journal.group.notices().len()));
            self.notices.drain(..).for_each(|notice| journal.group.notice(notice));
            self.unsaved =
                Some((journal.generation, self.unsaved.map_or(due, |(_, earlier)| earlier.min(due))));
        }
        if let Some((generation, _)) = is_due(self.unsaved) {
            // The lanes report a database that fails, since it is their events that wait for it.
            let failed = journal.commit(generation, now.wall).is_err();
            self.unsaved = failed.then_some((generation, now.monotonic + INTERVAL));
            self.board.ledger.lock().clone_from(journal.state.ledger());
        }
    }
}

impl Work for Keeper {
    fn step(&mut self, now: Now) -> Wait {
        let is_last = self.lanes.iter().all(|lane| lane.lock().finished);
        let calibrate_at = *self.started.get_or_insert(now.monotonic) + SETTLING;
        if let Some(calibrate) = self.calibrate.take_if(|_| now.monotonic >= calibrate_at) {
            self.hardware.calibration_eps = calibrate();
            self.board.gate.set_hardware(self.hardware);
        }
        let mut agenda = self.board.gate.agenda(now.monotonic);
        let has_retention = self.custodian.retention != Default::default();
        let is_written = self.custodian.sealer.is_some();
        self.is_stale |= agenda.is_active && is_written;
        if !(has_retention || agenda.is_full) {
            // The store was measured as the pipeline was put together.
            self.tended_at.get_or_insert(now.monotonic);
        }
        let is_due = self.tending_due(agenda.is_full).is_some_and(|due| now.monotonic >= due);
        if is_due || agenda.is_short || (is_last && (has_retention || agenda.is_full || self.is_stale)) {
            agenda.notices.drain(..).for_each(|notice| self.announce(notice));
            self.look_after_store(agenda.is_full, now);
            agenda = self.board.gate.agenda(now.monotonic);
            self.is_stale |= agenda.is_active && is_written;
        }
        agenda.notices.drain(..).for_each(|notice| self.announce(notice));
        self.announce_removals(is_last, now.monotonic);
        self.save(is_last, now);
        if is_last {
            return Wait::Done;
        }
        if !self.is_stale && (is_written || agenda.due.is_none()) {
            self.board.gate.rest();
        }
        let (saving, calibrating) = (self.unsaved.map(|(_, due)| due), self.calibrate.map(|_| calibrate_at));
        Wait::earliest([agenda.due, self.tending_due(agenda.is_full), saving, calibrating])
    }
}
