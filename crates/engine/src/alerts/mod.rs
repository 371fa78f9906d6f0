//! Alerts, and the workers that give them to hooks.
//!
//! The feed checker and the problem watcher find alerts, and commit each to the [`outbox`] in the transaction that
//! records its change of state. Each hook has a worker of its own, so none delays a commit or another hook.

mod alert;
mod context;
mod hook;
mod outbox;
mod problems;
mod queue;
mod repeater;
mod saved;
mod sender;

use std::collections::HashMap;
use std::sync::Arc;

use fishweir_event::{Notice, NoticeKind};
use fishweir_store::CommitGroup;
use parking_lot::Mutex;

use crate::database::Database;
use crate::error::Error;
use crate::lane::Lane;
use crate::worker::Worker;
pub use alert::{Alert, AlertFilter, Problem, Topic};
use context::HookContext;
pub(crate) use hook::FeedsOnly;
pub use hook::{AlertHook, FeedHook, FiringHook};
use outbox::Outbox;
pub(crate) use outbox::Publisher;
use problems::{ProblemRecord, ProblemWatcher};
use queue::HookQueue;
use repeater::Repeater;
use saved::SavedAlerts;
use sender::HookSender;

const ALERTS: &str = "alerts";

/// The hooks that the builder has been given.
#[derive(Default)]
pub(crate) struct AlertPlan {
    pub(crate) hooks: Vec<(AlertFilter, Box<dyn AlertHook>)>,
    pub(crate) firing_hooks: Vec<(AlertFilter, Box<dyn FiringHook>)>,
}

impl AlertPlan {
    /// Adds the hooks' workers to `workers`, and to `notices` what the operator must be told. A run with no hooks
    /// leaves the waiting alerts for one that has.
    pub(crate) fn assemble(
        self,
        lanes: &[Arc<Lane>],
        database: &Arc<Mutex<Database>>,
        workers: &mut Vec<Worker>,
        notices: &mut Vec<Notice>,
    ) -> Result<Arc<Publisher>, Error> {
        let mut outbox = Outbox::default();
        let hook_count = self.hooks.len() + self.firing_hooks.len();
        if hook_count == 0 {
            return Ok(Arc::new(Publisher(outbox.into())));
        }
        let mut guard = database.lock();
        let Database { state, transaction, .. } = &mut *guard;
        let mut saved = SavedAlerts::load(state, transaction)?;
        outbox.queues = self.restore_queues(&mut saved, transaction, notices);
        outbox.firing = (!self.firing_hooks.is_empty()).then(Mutex::default);
        outbox.signals.resize_with(hook_count, Arc::default);
        let (outbox, shared) = (Arc::new(outbox), &lanes[0].shared);
        let publisher = Arc::new(Publisher(outbox.clone()));

        let mut filters = self.hooks.iter().map(|it| &it.0).chain(self.firing_hooks.iter().map(|it| &it.0));
        if filters.any(AlertFilter::admits_problems) {
            let record = saved.problems.unwrap_or_else(|| {
                let record = ProblemRecord::new(state.ledger());
                saved::put_problems(transaction, &record);
                record
            });
            let watcher = ProblemWatcher::new(record, &publisher, lanes, database);
            workers.push(Worker::new(ALERTS, ALERTS, watcher, &shared.on_lane_end, shared));
        }
        let context = |name: &str| HookContext::new(name, &outbox, shared, database);
        let (own_signals, firing_signals) = outbox.signals.split_at(self.hooks.len());
        for (queue, ((_, hook), signal)) in self.hooks.into_iter().zip(own_signals).enumerate() {
            let name = hook.name().to_owned();
            workers.push(Worker::new(
                "hook",
                &name,
                HookSender::new(hook, queue, context(&name)),
                signal,
                shared,
            ));
        }
        for ((filter, hook), signal) in self.firing_hooks.into_iter().zip(firing_signals) {
            let name = hook.name().to_owned();
            workers.push(Worker::new(
                "hook",
                &name,
                Repeater::new(hook, filter, context(&name)),
                signal,
                shared,
            ));
        }
        Ok(publisher)
    }

    fn restore_queues(
        &self,
        saved: &mut SavedAlerts,
        group: &mut CommitGroup,
        notices: &mut Vec<Notice>,
    ) -> Vec<Mutex<HookQueue>> {
        let (mut queues, mut namesakes) = (Vec::new(), HashMap::<String, usize>::new());
        for (filter, hook) in &self.hooks {
            let count = namesakes.entry(hook.id()).and_modify(|count| *count += 1).or_default();
            let id = format!("{}#{count}", hook.id());
            let waiting = saved.waiting.remove(&id).unwrap_or_default();
            let mut queue = HookQueue::new(id, filter.clone(), waiting);
            queue.add(&saved.found, 0, group);
            queue.release();
            queues.push(Mutex::new(queue));
        }
        if !saved.found.is_empty() {
            saved::put_found(group, []);
        }
        let mut orphans = 0;
        for (id, waiting) in &saved.waiting {
            orphans += waiting.len();
            waiting.keys().for_each(|number| saved::put_waiting(group, id, *number, None));
        }
        let reasons =
            [(orphans, "their hook was changed or removed"), (saved.unreadable, "they cannot be decoded")];
        for (count, reason) in reasons.into_iter().filter(|(count, _)| *count > 0) {
            notices.push(Notice::new(
                NoticeKind::Note,
                ALERTS,
                format!("waiting alerts dropped: {count}, as {reason}"),
            ));
        }
        queues
    }
}
