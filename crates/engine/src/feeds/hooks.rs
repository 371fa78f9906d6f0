//! The worker that sends changes of feeds' states to one hook.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fishweir_entities::Change;
use fishweir_event::{Fault, FaultKind, Notice, NoticeKind, Now};
use parking_lot::Mutex;

use crate::database::Database;
use crate::shared::SharedState;
use crate::signal::Signal;
use crate::worker::{Wait, Work};

/// The most changes that wait for one hook.
const QUEUE_LEN: usize = 10_000;
/// With the delay doubling from a second, a change is tried for about two minutes.
const TRIES: u32 = 8;
/// The least time between two notices about one hook.
const NOTICE_INTERVAL: Duration = Duration::from_secs(300);

/// Receives changes of feeds' states, one at a time, on a thread of its own. A closure can be one.
///
/// It never holds up events. Up to 10,000 changes wait for it, in memory; any that it does not get are
/// counted in a notice. A run that ends waits for it no longer than for a failing sink.
pub trait FeedHook: Send + 'static {
    /// Passes `change` on. It should return within `time_left`, which is finite once the run is ending.
    ///
    /// # Errors
    ///
    /// After a temporary fault the change is offered again, for about two minutes. The fault's text is
    /// shown and stored, so it must hold no secret.
    fn send(&mut self, change: &Change, time_left: Duration) -> Result<(), Fault>;

    /// What notices call it.
    fn name(&self) -> &str {
        "feed hook"
    }
}

impl<F: FnMut(&Change) -> Result<(), Fault> + Send + 'static> FeedHook for F {
    fn send(&mut self, change: &Change, _: Duration) -> Result<(), Fault> {
        self(change)
    }
}

#[derive(Default)]
pub(super) struct HookQueue {
    waiting: Mutex<Waiting>,
    pub(super) signal: Arc<Signal>,
}

#[derive(Default)]
struct Waiting {
    changes: VecDeque<Change>,
    displaced: usize,
    is_closed: bool,
}

impl HookQueue {
    /// Adds one check's changes, worst first. In a full queue they displace those of earlier checks.
    pub(super) fn offer(&self, changes: &[Box<Change>], unlisted: usize) {
        let mut waiting = self.waiting.lock();
        let excess = (waiting.changes.len() + changes.len()).saturating_sub(QUEUE_LEN);
        let older = excess.min(waiting.changes.len());
        waiting.changes.drain(..older);
        waiting.changes.extend(changes.iter().take(QUEUE_LEN).map(|change| Change::clone(change)));
        waiting.displaced += excess + unlisted;
        if !changes.is_empty() {
            self.signal.raise();
        }
    }

    pub(super) fn close(&self) {
        self.waiting.lock().is_closed = true;
        self.signal.raise();
    }
}

pub(super) struct HookSender {
    hook: Box<dyn FeedHook>,
    pub(super) queue: Arc<HookQueue>,
    shared: Arc<SharedState>,
    database: Arc<Mutex<Database>>,
    /// A change that has failed, how often, and when it is tried again.
    failed: Option<(Change, u32, Duration)>,
    /// How many changes the hook will never get that no notice has reported, and why the last was missed.
    missed: usize,
    cause: Option<String>,
    notified_at: Option<Duration>,
    ends_at: Option<Duration>,
}

impl HookSender {
    pub(super) fn new(
        hook: Box<dyn FeedHook>,
        shared: &Arc<SharedState>,
        database: &Arc<Mutex<Database>>,
    ) -> Self {
        let (shared, database) = (shared.clone(), database.clone());
        let (queue, failed, missed, cause, notified_at, ends_at) = Default::default();
        Self { hook, queue, shared, database, failed, missed, cause, notified_at, ends_at }
    }

    fn send(&mut self, change: Change, tries: u32, time_left: Duration, now: Now) {
        let Err(fault) = self.hook.send(&change, time_left) else { return };
        let delay = Duration::from_secs(1 << tries);
        let has_time = delay < time_left && !self.shared.is_stopping(now);
        if fault.kind() == FaultKind::Temporary && tries + 1 < TRIES && has_time {
            if self.notice_due() <= now.monotonic {
                self.notify(format!("{fault}; trying again"), now);
            }
            self.failed = Some((change, tries + 1, now.monotonic + delay));
        } else {
            (self.missed, self.cause) = (self.missed + 1, Some(fault.to_string()));
        }
    }

    fn notice_due(&self) -> Duration {
        self.notified_at.map_or(Duration::ZERO, |then| then + NOTICE_INTERVAL)
    }

    fn report_missed(&mut self, now: Now) {
        let cause = self.cause.take().unwrap_or_else(|| "it did not keep up".to_owned());
        match std::mem::take(&mut self.missed) {
            0 => {}
            1 => self.notify(format!("1 change of state was not passed on: {cause}"), now),
            missed => self.notify(format!("{missed} changes of state were not passed on: {cause}"), now),
        }
    }

    fn notify(&mut self, message: String, now: Now) {
        let notice = Notice::new(NoticeKind::Note, self.hook.name(), message);
        self.notified_at = Some(now.monotonic);
        self.shared.publish(&notice);
        // If this fails, the notice is stored with the next commit.
        let _ = self.database.lock().commit_with([notice], now.wall);
    }
}

impl Work for HookSender {
    fn step(&mut self, now: Now) -> Wait {
        let queue = self.queue.clone();
        let mut waiting = queue.waiting.lock();
        self.missed += std::mem::take(&mut waiting.displaced);
        if waiting.is_closed {
            self.ends_at.get_or_insert(now.monotonic.saturating_add(self.shared.settings.give_up_after));
        }
        let deadline = self.ends_at.into_iter().chain(self.shared.stop_deadline(now)).min();
        let time_left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_sub(now.monotonic));
        // A retry that would fall after the deadline is made at once.
        let is_due = |retry_at: Duration| retry_at <= now.monotonic || retry_at - now.monotonic >= time_left;
        let next = match self.failed.take_if(|failed| is_due(failed.2)) {
            Some((change, tries, _)) => Some((change, tries)),
            None if self.failed.is_some() => None,
            None => waiting.changes.pop_front().map(|change| (change, 0)),
        };
        drop(waiting);
        match next {
            Some(_) if time_left.is_zero() => self.missed += 1,
            Some((change, tries)) => self.send(change, tries, time_left, now),
            None if self.ends_at.is_some() && self.failed.is_none() => {
                self.report_missed(now);
                return Wait::Done;
            }
            None => {
                if self.notice_due() <= now.monotonic {
                    self.report_missed(now);
                }
                let retry_at = self.failed.as_ref().map(|failed| failed.2);
                return Wait::earliest([retry_at, (self.missed > 0).then(|| self.notice_due())]);
            }
        }
        Wait::Nothing
    }
}
