//! The worker that takes operators' commands, runs checks and searches, and announces what they find.

use std::borrow::BorrowMut;
use std::sync::Arc;
use std::time::Duration;

use fishweir_entities::{Change, FeedNotice, Monitor, Purpose, Search, Searcher, Time};
use fishweir_event::source::Mode;
use fishweir_event::{Notice, NoticeKind, Now};
use fishweir_store::{StateError, StoreSearcher};
use parking_lot::Mutex;

use super::{FEEDS, InputProducers, facts, notices};
use crate::alerts::Publisher;
use crate::database::Database;
use crate::feed_monitor::SharedMonitor;
use crate::lane::Lane;
use crate::queue::Queue;
use crate::worker::{Wait, Work};

/// How often it looks for commands. The monitor's own deadlines are whole seconds too.
const TICK: Duration = Duration::from_secs(1);
/// How many of one check's changes get a notice of their own: in the log, and in the history.
const PUBLISHED_CHANGES: usize = 10;
const STORED_CHANGES: usize = 200;
/// The least time between two notices that a search or the database has failed.
const ERROR_NOTICE_INTERVAL: Duration = Duration::from_secs(300);
/// How old the figures and causes of firing feeds may get.
const REFRESH_INTERVAL: Duration = Duration::from_mins(1);
const HANDLER_EVENT_RETENTION: Duration = Duration::from_hours(7 * 24);
const EXPIRY_INTERVAL: Duration = Duration::from_hours(1);

pub(super) struct FeedChecker {
    monitor: Arc<SharedMonitor>,
    local: StoreSearcher,
    external: Option<Box<dyn Searcher + Send>>,
    publisher: Arc<Publisher>,
    lane: Arc<Lane>,
    database: Arc<Mutex<Database>>,
    queue: Arc<Queue>,
    last_command: i64,
    /// A finished search, and when it started. The next step brings the time of its end.
    searched: Option<(Search, Found, Duration)>,
    /// What the latest check found, until it is announced.
    findings: Vec<FeedNotice>,
    /// When the hooks' list of firing feeds is next made afresh.
    next_refresh: Duration,
    save: Save,
    /// The sources have ended, and the trackers have been told to look once more.
    is_ending: bool,
    error_reported_at: Option<Duration>,
    pub(super) handler_event_retention: Option<Duration>,
    next_expiry: Duration,
    pub(super) producers: InputProducers,
}

/// How soon the monitor's changes must be committed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Save {
    /// With the next check, which is soon enough for the inspector's results.
    AtNextCheck,
    /// Before the next check, if the monitor has any.
    Soon,
    /// Before the next check, because the database's open group has changes from this worker.
    Uncommitted,
}

type Found = Result<Vec<fishweir_entities::Summary<'static>>, fishweir_entities::SearchError>;

impl FeedChecker {
    pub(super) fn new(
        monitor: Arc<SharedMonitor>,
        external: Option<Box<dyn Searcher + Send>>,
        publisher: Arc<Publisher>,
        lane: &Arc<Lane>,
        database: &Arc<Mutex<Database>>,
        queue: &Arc<Queue>,
    ) -> Self {
        Self {
            monitor,
            local: StoreSearcher::new(queue.segments.clone()).interrupted_by(lane.shared.stopping.clone()),
            external,
            publisher,
            lane: lane.clone(),
            database: database.clone(),
            queue: queue.clone(),
            last_command: 0,
            searched: None,
            findings: Vec::new(),
            next_refresh: Duration::ZERO,
            // Newly declared feeds and changed limits should show at once.
            save: Save::Soon,
            is_ending: false,
            error_reported_at: None,
            handler_event_retention: None,
            next_expiry: Duration::ZERO,
            producers: InputProducers::default(),
        }
    }

    /// A command is deleted from its table in the transaction that saves its effect.
    fn take_commands(&mut self, now: Now) -> Result<(), StateError> {
        let mut database = self.database.lock();
        for (id, command) in database.state.feed_commands(self.last_command)? {
            self.last_command = id;
            // A command for a tenant that this run does not have stays in the table, and is still listed.
            let is_taken = self.monitor.with(now.wall, |monitor, _| {
                monitor.handle_command(&command).is_ok() || monitor.has_tenant(&command.feed.tenant)
            });
            if is_taken {
                database.transaction.take_feed_command(id);
                self.save = Save::Uncommitted;
            }
        }
        self.monitor.with(now.wall, |monitor, _| monitor.pass_on_commands());
        Ok(())
    }

    fn expire_handler_events(&mut self, now: Now) -> Result<(), StateError> {
        if now.monotonic < self.next_expiry {
            return Ok(());
        }
        let retention = self.handler_event_retention.unwrap_or(HANDLER_EVENT_RETENTION);
        self.next_expiry = now.monotonic + retention.clamp(Duration::from_mins(1), EXPIRY_INTERVAL);
        let oldest = Time::from_nanos(now.wall.as_nanos()).minus_s(retention.as_secs());
        let mut database = self.database.lock();
        if database.state.has_handler_events_before(oldest)? {
            database.transaction.expire_handler_events(oldest);
            self.save = Save::Uncommitted;
        }
        Ok(())
    }

    /// Runs the checks that are due, or all if this is the last, and says whether any ran.
    fn check(&mut self, is_last: bool, now: Now) -> bool {
        if !is_last && !self.monitor.with(now.wall, |monitor, now| monitor.poll_timeout(now) <= now) {
            return false;
        }
        let facts = facts::gather(&self.lane, &self.database, now);
        let running = self.producers.running();
        // No commit may save a feed's new state without its alert.
        let mut database = self.database.lock();
        let has_checked = self.monitor.with(now.wall, |monitor, now| {
            facts.iter().for_each(|(input, facts)| monitor.set_facts(input, *facts));
            // Runs that end by themselves may take turns on one state, each with other sources.
            if self.lane.shared.settings.mode == Mode::Follow {
                monitor.set_inputs(facts.iter().map(|(input, _)| input.as_str()));
            }
            self.producers.end_feeds(monitor, &running, now);
            if is_last {
                monitor.check(now);
            }
            is_last || monitor.handle_timeout(now)
        });
        self.monitor
            .with(now.wall, |monitor, _| self.findings.extend(std::iter::from_fn(|| monitor.poll_notice())));
        let changes = self.findings.iter().filter_map(|finding| match finding {
            FeedNotice::Changed(change) => Some(&**change),
            _ => None,
        });
        self.publisher.hold(changes, &mut database.transaction);
        has_checked
    }

    /// Makes one search, if one is due.
    fn search(&mut self, now: Now) -> bool {
        let Some(search) = self.monitor.with(now.wall, Monitor::poll_search) else { return false };
        self.local.set_end(self.queue.committed_end());
        let found = match &mut self.external {
            Some(external) => search.run(&mut **external),
            None => search.run(&mut self.local),
        };
        if matches!(search.purpose, Purpose::Tracker(_)) {
            self.save = self.save.max(Save::Soon);
        }
        self.searched = Some((search, found, now.monotonic));
        true
    }

    /// Announces what the monitor has found. Commits if there is anything to announce, or if `must_save`.
    fn announce(&mut self, must_save: bool, now: Now) -> Result<(), StateError> {
        let mut findings = std::mem::take(&mut self.findings);
        self.monitor
            .with(now.wall, |monitor, _| findings.extend(std::iter::from_fn(|| monitor.poll_notice())));
        let (mut changes, mut unlisted, mut stored) = (Vec::new(), Vec::new(), Vec::new());
        for finding in findings {
            match finding {
                FeedNotice::Changed(change) => changes.push(change),
                FeedNotice::Unlisted { state, feeds } => unlisted.push((state, feeds)),
                FeedNotice::Capped { .. } => stored.push(Notice::new(NoticeKind::Note, FEEDS, finding)),
                FeedNotice::Searched { found: Err(_), .. } if self.may_report_error(now) => {
                    stored.push(Notice::new(NoticeKind::Note, FEEDS, finding));
                }
                _ => tracing::debug!("{finding}"),
            }
        }
        let has_unsaved =
            self.save == Save::Uncommitted || self.monitor.with(now.wall, |monitor, _| monitor.has_unsaved());
        if !(must_save && has_unsaved) && changes.is_empty() && stored.is_empty() {
            if must_save {
                self.save = Save::AtNextCheck;
            }
            return Ok(());
        }
        changes.sort_unstable_by(|a, b| a.row.worst_first(&b.row));
        let listed =
            if self.publisher.has_hooks() { changes.len() } else { changes.len().min(STORED_CHANGES + 1) };
        let explained = self.explain(&mut changes[..listed]);
        let published =
            [stored.clone(), notices::of_changes(&changes, &unlisted, PUBLISHED_CHANGES)].concat();
        stored.extend(notices::of_changes(&changes, &unlisted, STORED_CHANGES));
        let unlisted = unlisted.iter().map(|(_, feeds)| feeds).sum();
        let committed =
            self.publisher.publish_changes((&changes, unlisted), stored, &mut self.database.lock(), now.wall);
        published.iter().for_each(|notice| self.lane.shared.publish(notice));
        let refreshed = self.refresh_firing(&changes, now);
        self.save = if committed.is_ok() { Save::AtNextCheck } else { Save::Uncommitted };
        explained.and(committed).and(refreshed)
    }

    /// Gives the hooks the worst of the feeds that are orange or red.
    fn refresh_firing(&mut self, announced: &[Box<Change>], now: Now) -> Result<(), StateError> {
        let is_due = !announced.is_empty() || self.next_refresh <= now.monotonic;
        let Some(max) = self.publisher.max_firing_feeds().filter(|_| is_due) else {
            return Ok(());
        };
        self.next_refresh = now.monotonic + REFRESH_INTERVAL;
        let mut firing = Vec::new();
        let keep_worst = |firing: &mut Vec<Change>| {
            firing.sort_unstable_by(|a, b| a.row.worst_first(&b.row));
            firing.truncate(max);
        };
        self.monitor.with(now.wall, |monitor, now| {
            for change in monitor.records().filter_map(|record| record.firing(now)) {
                firing.push(change);
                if firing.len() >= 2 * max {
                    keep_worst(&mut firing);
                }
            }
        });
        keep_worst(&mut firing);
        let explained = if firing.is_empty() { Ok(()) } else { self.explain(&mut firing) };
        self.publisher.set_firing_feeds(firing, announced);
        explained
    }

    fn explain(&self, changes: &mut [impl BorrowMut<Change>]) -> Result<(), StateError> {
        let files =
            self.database.lock().state.feed_files(changes.iter().map(|change| &change.borrow().row))?;
        changes.iter_mut().for_each(|change| files.explain(&mut change.borrow_mut().row, true));
        Ok(())
    }

    fn may_report_error(&mut self, now: Now) -> bool {
        let is_due = self.error_reported_at.is_none_or(|then| now.monotonic >= then + ERROR_NOTICE_INTERVAL);
        if is_due {
            self.error_reported_at = Some(now.monotonic);
        }
        is_due && !self.lane.shared.is_stopping(now)
    }
}

impl Work for FeedChecker {
    fn step(&mut self, now: Now) -> Wait {
        if let Some((search, found, started)) = self.searched.take() {
            let took = now.monotonic.saturating_sub(started);
            self.monitor.with(now.wall, |monitor, now| monitor.handle_search(search, found, took, now));
        }
        if !self.is_ending && self.lane.is_finished() {
            self.is_ending = true;
            self.monitor.with(now.wall, |monitor, _| monitor.track_again());
        }
        let taken = self.take_commands(now).and(self.expire_handler_events(now));
        let has_searched = !self.lane.shared.is_stopping(now) && self.search(now);
        let is_last = self.is_ending && !has_searched;
        let has_checked = (is_last || !self.is_ending) && self.check(is_last, now);
        let announced = self.announce(has_checked || (self.save >= Save::Soon && !has_searched), now);
        let refreshed = self.refresh_firing(&[], now);
        // What was not saved goes into the next commit. The committers decide whether the run goes on.
        if let Err(error) = taken.and(announced).and(refreshed)
            && self.may_report_error(now)
        {
            self.lane.shared.publish(&Notice::new(NoticeKind::Note, FEEDS, error));
        }
        match (is_last, has_searched) {
            (true, _) => Wait::Done,
            (_, true) => Wait::Nothing,
            _ => Wait::Until(now.monotonic.saturating_add(TICK)),
        }
    }
}
