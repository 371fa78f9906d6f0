//! The worker that takes operators' commands, runs checks and searches, and announces what they find.

use std::sync::Arc;
use std::time::Duration;

use fishweir_entities::{Change, FeedNotice, Monitor, Purpose, Search, Searcher};
use fishweir_event::{Notice, NoticeKind, Now};
use fishweir_store::{StateError, StoreSearcher};
use parking_lot::Mutex;

use super::hooks::HookQueue;
use super::{FEEDS, facts, notices};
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

pub(super) struct FeedChecker {
    monitor: Arc<SharedMonitor>,
    local: StoreSearcher,
    external: Option<Box<dyn Searcher + Send>>,
    hook_queues: Vec<Arc<HookQueue>>,
    lane: Arc<Lane>,
    database: Arc<Mutex<Database>>,
    queue: Arc<Queue>,
    last_command: i64,
    /// A finished search, and when it started. The next step brings the time of its end.
    searched: Option<(Search, Found, Duration)>,
    save: Save,
    /// The sources have ended, and the trackers have been told to look once more.
    is_ending: bool,
    error_reported_at: Option<Duration>,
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
        hook_queues: Vec<Arc<HookQueue>>,
        lane: &Arc<Lane>,
        database: &Arc<Mutex<Database>>,
        queue: &Arc<Queue>,
    ) -> Self {
        Self {
            monitor,
            local: StoreSearcher::new(queue.segments.clone()).interrupted_by(lane.shared.stopping.clone()),
            external,
            hook_queues,
            lane: lane.clone(),
            database: database.clone(),
            queue: queue.clone(),
            last_command: 0,
            searched: None,
            // Newly declared feeds and changed limits should show at once.
            save: Save::Soon,
            is_ending: false,
            error_reported_at: None,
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

    /// Runs the checks that are due, or all if this is the last, and says whether any ran.
    fn check(&self, is_last: bool, now: Now) -> bool {
        if !is_last && !self.monitor.with(now.wall, |monitor, now| monitor.poll_timeout(now) <= now) {
            return false;
        }
        let facts = facts::gather(&self.lane, &self.database, now);
        self.monitor.with(now.wall, |monitor, now| {
            facts.iter().for_each(|(input, facts)| monitor.set_facts(input, *facts));
            if is_last {
                monitor.check(now);
            }
            is_last || monitor.handle_timeout(now)
        })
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
        let findings: Vec<_> =
            self.monitor.with(now.wall, |monitor, _| std::iter::from_fn(|| monitor.poll_notice()).collect());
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
            if self.hook_queues.is_empty() { changes.len().min(STORED_CHANGES + 1) } else { changes.len() };
        let explained = self.explain(&mut changes[..listed]);
        let published =
            [stored.clone(), notices::of_changes(&changes, &unlisted, PUBLISHED_CHANGES)].concat();
        stored.extend(notices::of_changes(&changes, &unlisted, STORED_CHANGES));
        let committed = self.database.lock().commit_with(stored, now.wall);
        published.iter().for_each(|notice| self.lane.shared.publish(notice));
        let unlisted = unlisted.iter().map(|(_, feeds)| feeds).sum();
        self.hook_queues.iter().for_each(|queue| queue.offer(&changes, unlisted));
        self.save = if committed.is_ok() { Save::AtNextCheck } else { Save::Uncommitted };
        explained.and(committed)
    }

    fn explain(&self, changes: &mut [Box<Change>]) -> Result<(), StateError> {
        let files = self.database.lock().state.feed_files(changes.iter().map(|change| &change.row))?;
        changes.iter_mut().for_each(|change| files.explain(&mut change.row, true));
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
        let taken = self.take_commands(now);
        let has_searched = !self.lane.shared.is_stopping(now) && self.search(now);
        let is_last = self.is_ending && !has_searched;
        let has_checked = (is_last || !self.is_ending) && self.check(is_last, now);
        let announced = self.announce(has_checked || (self.save >= Save::Soon && !has_searched), now);
        // What was not saved goes into the next commit. The committers decide whether the run goes on.
        if let Err(error) = taken.and(announced)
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

impl Drop for FeedChecker {
    fn drop(&mut self) {
        self.hook_queues.iter().for_each(|queue| queue.close());
    }
}
