//! The worker that takes operators' commands, runs checks and searches, and announces what they find.

use std::sync::Arc;
use std::time::Duration;

use fishweir_entities::{Change, FeedNotice, Monitor, Purpose, Search, Searcher};
use fishweir_event::{Notice, NoticeKind, Now};
use fishweir_store::{StateError, StoreSearcher};
use parking_lot::Mutex;

use super::courier::Outbox;
use super::{FEEDS, SharedMonitor, announce};
use crate::board::Board;
use crate::journal::Journal;
use crate::lane::Lane;
use crate::queue::Queue;
use crate::stage::{Wait, Work};

/// How often it looks for commands. The monitor's own deadlines are whole seconds too.
const TICK: Duration = Duration::from_secs(1);
/// How many of one check's changes get a notice of their own: in the log, and in the history.
const PUBLISHED_CHANGES: usize = 10;
const STORED_CHANGES: usize = 200;
/// The least time between two notices that a search or the database has failed.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(300);

pub(super) struct Watcher {
    monitor: Arc<SharedMonitor>,
    local: StoreSearcher,
    outside: Option<Box<dyn Searcher + Send>>,
    outboxes: Vec<Arc<Outbox>>,
    lane: Arc<Lane>,
    board: Arc<Board>,
    journal: Arc<Mutex<Journal>>,
    queue: Arc<Queue>,
    last_command: i64,
    /// A search that has been made, with its start. The next step brings the time of its end.
    searched: Option<(Search, Found, Duration)>,
    /// Something should be saved before the next check. The inspector's own results wait for that.
    is_urgent: bool,
    /// It has put something in the journal that is not known to be committed.
    is_owed: bool,
    /// The sources have ended, and the trackers have been told to look once more.
    is_ending: bool,
    complained_at: Option<Duration>,
}

type Found = Result<Vec<fishweir_entities::Summary<'static>>, fishweir_entities::SearchError>;

impl Watcher {
    pub(super) fn new(
        monitor: Arc<SharedMonitor>,
        outside: Option<Box<dyn Searcher + Send>>,
        outboxes: Vec<Arc<Outbox>>,
        lane: &Arc<Lane>,
        board: &Arc<Board>,
        journal: &Arc<Mutex<Journal>>,
        queue: &Arc<Queue>,
    ) -> Self {
        Self {
            monitor,
            local: StoreSearcher::new(queue.segments.clone()).interrupted_by(board.stopping.clone()),
            outside,
            outboxes,
            lane: lane.clone(),
            board: board.clone(),
            journal: journal.clone(),
            queue: queue.clone(),
            last_command: 0,
            searched: None,
            // Newly declared feeds and changed limits should show at once.
            is_urgent: true,
            is_owed: false,
            is_ending: false,
            complained_at: None,
        }
    }

    /// A command leaves its table in the transaction that saves its effect.
    fn take_commands(&mut self, now: Now) -> Result<(), StateError> {
        let mut journal = self.journal.lock();
        for (id, command) in journal.state.feed_commands(self.last_command)? {
            self.last_command = id;
            // One for a tenant that this run does not have stays, and goes on showing.
            let is_taken = self.monitor.with(now.wall, |monitor, _| {
                monitor.handle_command(&command).is_ok() || monitor.has_tenant(&command.feed.tenant)
            });
            if is_taken {
                journal.group.take_feed_command(id);
                (self.is_urgent, self.is_owed) = (true, true);
            }
        }
        Ok(())
    }

    /// Runs the checks that are due, or all if this is the last, and says whether any ran.
    fn check(&self, is_last: bool, now: Now) -> bool {
        if !is_last && !self.monitor.with(now.wall, |monitor, now| monitor.poll_timeout(now) <= now) {
            return false;
        }
        let facts: Vec<_> = self.lane.lock().feeds.iter().flat_map(|feed| feed.facts.clone()).collect();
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
        let found = match &mut self.outside {
            Some(outside) => search.run(&mut **outside),
            None => search.run(&mut self.local),
        };
        self.is_urgent |= matches!(search.purpose, Purpose::Tracker(_));
        self.searched = Some((search, found, now.monotonic));
        true
    }

    /// Says what the monitor has found, and saves everything if `must_save` or there is news.
    fn announce(&mut self, must_save: bool, now: Now) -> Result<(), StateError> {
        let findings: Vec<_> =
            self.monitor.with(now.wall, |monitor, _| std::iter::from_fn(|| monitor.poll_notice()).collect());
        let (mut changes, mut unlisted, mut stored) = (Vec::new(), Vec::new(), Vec::new());
        for finding in findings {
            match finding {
                FeedNotice::Changed(change) => changes.push(change),
                FeedNotice::Unlisted { state, feeds } => unlisted.push((state, feeds)),
                FeedNotice::Capped { .. } => stored.push(Notice::new(NoticeKind::Note, FEEDS, finding)),
                FeedNotice::Searched { found: Err(_), .. } if self.may_complain(now) => {
                    stored.push(Notice::new(NoticeKind::Note, FEEDS, finding));
                }
                _ => tracing::debug!("{finding}"),
            }
        }
        let has_unsaved = self.is_owed || self.monitor.with(now.wall, |monitor, _| monitor.has_unsaved());
        if !(must_save && has_unsaved) && changes.is_empty() && stored.is_empty() {
            self.is_urgent &= !must_save;
            return Ok(());
        }
        changes.sort_unstable_by(|a, b| a.row.worst_first(&b.row));
        let told =
            if self.outboxes.is_empty() { changes.len().min(STORED_CHANGES + 1) } else { changes.len() };
        let explained = self.explain(&mut changes[..told]);
        let published = [stored.clone(), announce::notices(&changes, &unlisted, PUBLISHED_CHANGES)].concat();
        stored.extend(announce::notices(&changes, &unlisted, STORED_CHANGES));
        let committed = self.journal.lock().commit_with(stored, now.wall);
        published.iter().for_each(|notice| self.board.publish(notice));
        let unlisted = unlisted.iter().map(|(_, feeds)| feeds).sum();
        self.outboxes.iter().for_each(|outbox| outbox.offer(&changes, unlisted));
        (self.is_urgent, self.is_owed) = (committed.is_err(), committed.is_err());
        explained.and(committed)
    }

    fn explain(&self, changes: &mut [Box<Change>]) -> Result<(), StateError> {
        let files = self.journal.lock().state.feed_files(changes.iter().map(|change| &change.row))?;
        changes.iter_mut().for_each(|change| files.explain(&mut change.row, true));
        Ok(())
    }

    fn may_complain(&mut self, now: Now) -> bool {
        let is_due = self.complained_at.is_none_or(|then| now.monotonic >= then + COMPLAINT_INTERVAL);
        if is_due {
            self.complained_at = Some(now.monotonic);
        }
        is_due && self.board.stop_deadline(now).is_none()
    }
}

impl Work for Watcher {
    fn step(&mut self, now: Now) -> Wait {
        if let Some((search, found, started)) = self.searched.take() {
            let took = now.monotonic.saturating_sub(started);
            self.monitor.with(now.wall, |monitor, now| monitor.handle_search(search, found, took, now));
        }
        if !self.is_ending && self.lane.lock().finished {
            self.is_ending = true;
            self.monitor.with(now.wall, |monitor, _| monitor.track_again());
        }
        let taken = self.take_commands(now);
        let has_searched = self.board.stop_deadline(now).is_none() && self.search(now);
        let is_last = self.is_ending && !has_searched;
        let has_checked = (is_last || !self.is_ending) && self.check(is_last, now);
        let announced = self.announce(has_checked || (self.is_urgent && !has_searched), now);
        // What was not saved stays in the journal, and the committers decide whether the run goes on.
        if let Err(error) = taken.and(announced)
            && self.may_complain(now)
        {
            self.board.publish(&Notice::new(NoticeKind::Note, FEEDS, error));
        }
        match (is_last, has_searched) {
            (true, _) => Wait::Done,
            (_, true) => Wait::Nothing,
            _ => Wait::Until(now.monotonic.saturating_add(TICK)),
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.outboxes.iter().for_each(|outbox| outbox.close());
    }
}
