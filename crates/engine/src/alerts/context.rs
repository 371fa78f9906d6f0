//! What the worker of any hook needs: the outbox, its deadline, and a way to tell the operator of faults.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use fishweir_event::{Fault, Notice, NoticeKind, Now};
use parking_lot::Mutex;

use super::outbox::Outbox;
use crate::database::Database;
use crate::shared::SharedState;

/// The least time between two notices about one hook.
const NOTICE_INTERVAL: Duration = Duration::from_secs(300);

pub(super) struct HookContext {
    name: String,
    pub(super) outbox: Arc<Outbox>,
    pub(super) database: Arc<Mutex<Database>>,
    shared: Arc<SharedState>,
    next_notice: Duration,
    ends_at: Option<Duration>,
}

impl HookContext {
    pub(super) fn new(
        name: &str,
        outbox: &Arc<Outbox>,
        shared: &Arc<SharedState>,
        database: &Arc<Mutex<Database>>,
    ) -> Self {
        let (outbox, shared, database) = (outbox.clone(), shared.clone(), database.clone());
        Self { name: name.to_owned(), outbox, database, shared, next_notice: Duration::ZERO, ends_at: None }
    }

    /// How long the hook may still be called for. Call it before looking for alerts, so that none comes after
    /// [`is_ending`](Self::is_ending) has become true.
    pub(super) fn time_left(&mut self, now: Now) -> Duration {
        if self.outbox.is_closed.load(Ordering::SeqCst) {
            self.ends_at.get_or_insert(now.monotonic.saturating_add(self.shared.settings.give_up_after));
        }
        let deadline = self.ends_at.into_iter().chain(self.shared.stop_deadline(now)).min();
        deadline.map_or(Duration::MAX, |deadline| deadline.saturating_sub(now.monotonic))
    }

    /// Whether no more alerts will come.
    pub(super) fn is_ending(&self) -> bool {
        self.ends_at.is_some()
    }

    pub(super) fn is_stopping(&self, now: Now) -> bool {
        self.shared.is_stopping(now)
    }

    /// When to call again after `fault`, unless the run will be over by then.
    pub(super) fn retry_at(&mut self, fault: &Fault, delay: Duration, now: Now) -> Option<Duration> {
        if delay >= self.time_left(now) || self.is_stopping(now) {
            return None;
        }
        if self.next_notice <= now.monotonic {
            self.notify(format!("{fault}; trying again"), now);
        }
        Some(now.monotonic + delay)
    }

    pub(super) fn next_notice(&self) -> Duration {
        self.next_notice
    }

    pub(super) fn notify(&mut self, message: String, now: Now) {
        let notice = Notice::new(NoticeKind::Note, &self.name, message);
        self.next_notice = now.monotonic + NOTICE_INTERVAL;
        self.shared.publish(&notice);
        // If this fails, the notice is stored with the next commit.
        let _ = self.database.lock().commit_with([notice], now.wall);
    }
}

/// Whether a retry is due. One that would fall after the deadline is made at once.
pub(super) fn is_due(retry_at: Duration, time_left: Duration, now: Now) -> bool {
    retry_at <= now.monotonic || retry_at - now.monotonic >= time_left
}
