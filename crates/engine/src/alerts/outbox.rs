//! Where the workers that find alerts leave them for the workers of the hooks.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fishweir_entities::Change;
use fishweir_event::{Notice, Timestamp};
use fishweir_store::{CommitGroup, StateError};
use parking_lot::Mutex;

use super::queue::{HookQueue, MAX_FEED_ALERTS};
use super::{Alert, saved};
use crate::database::Database;
use crate::signal::Signal;

/// To avoid a deadlock, lock the database before any part of this, and never after.
#[derive(Default)]
pub(super) struct Outbox {
    pub(super) queues: Vec<Mutex<HookQueue>>,
    /// Present if a hook wants it.
    pub(super) firing: Option<Mutex<Firing>>,
    /// One for each hook.
    pub(super) signals: Vec<Arc<Signal>>,
    /// No more alerts will come.
    pub(super) is_closed: AtomicBool,
}

#[derive(Default)]
pub(super) struct Firing {
    pub(super) feeds: Vec<Alert>,
    pub(super) problems: Vec<Alert>,
    /// It counts up whenever there is something to send before the next repeat.
    pub(super) version: u64,
}

/// The side of the outbox that takes alerts. Dropping it tells the hooks that the run is ending.
pub(crate) struct Publisher(pub(super) Arc<Outbox>);

impl Publisher {
    /// Adds `changes` to `group` as they were found, for the next run in case this one does not get to
    /// [publish](Self::publish_changes) them. Call it before anything can commit their feeds' new states.
    pub(crate) fn hold<'a>(&self, changes: impl Iterator<Item = &'a Change>, group: &mut CommitGroup) {
        let mut changes = changes.peekable();
        if !self.0.queues.is_empty() && changes.peek().is_some() {
            saved::put_found(group, changes);
        }
    }

    /// Commits `notices`, and a call of each hook for each of `changes` that it wants.
    pub(crate) fn publish_changes(
        &self,
        (changes, unlisted): (&[Box<Change>], usize),
        notices: Vec<Notice>,
        database: &mut Database,
        now: Timestamp,
    ) -> Result<(), StateError> {
        let mut alerts = Vec::new();
        if !self.0.queues.is_empty() && !changes.is_empty() {
            saved::put_found(&mut database.transaction, []);
            alerts.extend(changes.iter().cloned().map(Alert::Feed));
        }
        notices.into_iter().for_each(|notice| database.transaction.notice(notice));
        self.publish(&alerts, unlisted, database, now)
    }

    /// The hooks are called even if the commit fails, because a full disk is when they are needed most.
    pub(super) fn publish(
        &self,
        alerts: &[Alert],
        unlisted_feeds: usize,
        database: &mut Database,
        now: Timestamp,
    ) -> Result<(), StateError> {
        if alerts.is_empty() {
            return database.commit_with([], now);
        }
        self.0.queues.iter().for_each(|it| it.lock().add(alerts, unlisted_feeds, &mut database.transaction));
        let committed = database.commit_with([], now);
        self.0.queues.iter().for_each(|queue| queue.lock().release());
        self.wake_hooks();
        committed
    }

    pub(crate) fn has_hooks(&self) -> bool {
        !self.0.signals.is_empty()
    }

    /// How many firing feeds to give [`set_firing_feeds`](Self::set_firing_feeds), if any hook wants them.
    pub(crate) fn max_firing_feeds(&self) -> Option<usize> {
        self.0.firing.as_ref().map(|_| MAX_FEED_ALERTS)
    }

    /// Replaces the feeds that are firing. `announced` are the changes since the last call.
    pub(crate) fn set_firing_feeds(&self, mut feeds: Vec<Change>, announced: &[Box<Change>]) {
        self.set_firing(|firing| {
            // Only the check that announces a change knows of the outage that it stands for.
            let earlier =
                firing.feeds.iter().filter_map(|it| if let Alert::Feed(it) = it { Some(it) } else { None });
            let outages: HashMap<_, _> =
                earlier.chain(announced).map(|it| (it.row.key(), &it.outage)).collect();
            for feed in &mut feeds {
                let outage = outages.get(&feed.row.key()).and_then(|outage| outage.as_ref());
                feed.outage = outage.filter(|outage| outage.feeds > 0).cloned();
                // The length of a silence would be out of date at the first repeat.
                feed.outage.iter_mut().for_each(|outage| (outage.silent, outage.silent_s) = (None, None));
            }
            feeds.sort_unstable_by_key(|feed| feed.row.key());
            replace(&mut firing.feeds, feeds.into_iter().map(|feed| Alert::Feed(feed.into())).collect())
        });
    }

    pub(super) fn set_firing_problems(&self, problems: Vec<Alert>) {
        self.set_firing(|firing| replace(&mut firing.problems, problems));
    }

    fn set_firing(&self, change: impl FnOnce(&mut Firing) -> bool) {
        if let Some(mut firing) = self.0.firing.as_ref().map(Mutex::lock)
            && change(&mut firing)
        {
            firing.version += 1;
            self.wake_hooks();
        }
    }

    fn wake_hooks(&self) {
        self.0.signals.iter().for_each(|signal| signal.raise());
    }
}

/// Returns whether more than figures and wording have changed. Both lists must be in the order of their subjects.
fn replace(alerts: &mut Vec<Alert>, new: Vec<Alert>) -> bool {
    let old = std::mem::replace(alerts, new);
    let is_same = |(a, b): (&Alert, &Alert)| {
        a.has_same_subject(b) && (a.state(), a.priority()) == (b.state(), b.priority())
    };
    old.len() != alerts.len() || !old.iter().zip(&*alerts).all(is_same)
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.0.is_closed.store(true, Ordering::SeqCst);
        self.wake_hooks();
    }
}
