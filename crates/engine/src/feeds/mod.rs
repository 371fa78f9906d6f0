//! The workers of the feed monitor.
//!
//! An intake summarises each batch, the committer gives the summary to the monitor, and the changed records are
//! saved in the same transaction. Everything that goes by the clock runs in the checker, and each hook has a
//! worker of its own, so neither a search nor a hook ever delays a commit.

mod checker;
mod facts;
mod hooks;
mod notices;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fishweir_entities::{Monitor, Searcher, TenantSettings, Time};
use fishweir_event::source::{Flow, Mode, Turn};
use fishweir_event::{Fault, Source};
use fishweir_rules::RuleSet;
use parking_lot::Mutex;

use crate::batch_summary::Summarizer;
use crate::database::Database;
use crate::error::Error;
use crate::feed_monitor::SharedMonitor;
use crate::lane::Lane;
use crate::queue::Queue;
use crate::worker::Worker;
use checker::FeedChecker;
pub use hooks::FeedHook;
use hooks::HookSender;

const FEEDS: &str = "feeds";

/// What the builder has been told about feeds.
#[derive(Default)]
pub(crate) struct FeedPlan {
    pub(crate) is_off: bool,
    pub(crate) tenants: Vec<TenantSettings>,
    pub(crate) searcher: Option<Box<dyn Searcher + Send>>,
    pub(crate) hooks: Vec<Box<dyn FeedHook>>,
}

impl FeedPlan {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let trial = Monitor::new(self.tenants.clone(), [], Time::default());
        trial.map(drop).map_err(|error| Error::config(FEEDS, &error.to_string()))
    }

    /// What sums up batches for the monitor, if it is on.
    pub(crate) fn summarizer(
        &self,
        rules: Option<&RuleSet>,
        has_transforms: bool,
    ) -> Result<Option<Summarizer>, Error> {
        let fields: BTreeSet<_> = self.tenants.iter().flat_map(|tenant| &tenant.by_field).collect();
        let fields = fields.into_iter().map(|field| match field.parse() {
            Ok(name) => Ok((field.clone(), name)),
            Err(error) => Err(Error::config(FEEDS, &format!("by_field {field:?}: {error}"))),
        });
        let summarizer = Summarizer {
            fields: fields.collect::<Result<_, _>>()?,
            may_filter: has_transforms || rules.is_some(),
            may_relabel: has_transforms || rules.is_some_and(RuleSet::may_relabel),
        };
        Ok((!self.is_off).then_some(summarizer))
    }

    /// A placeholder source, for a pipeline that has none and only searches another system's events.
    pub(crate) fn idle_source(&self, mode: Mode) -> Option<Box<dyn Source>> {
        let has_searches =
            !self.is_off && self.searcher.is_some() && self.tenants.iter().any(|it| it.searches);
        has_searches.then(|| Box::new(IdleSource(mode)) as Box<dyn Source>)
    }

    /// Gives `database` a monitor, and returns the workers that go with it. `lane` is the ingest lane.
    pub(crate) fn assemble(
        self,
        lane: &Arc<Lane>,
        database: &Arc<Mutex<Database>>,
        queue: &Arc<Queue>,
    ) -> Result<Vec<Worker>, Error> {
        if self.is_off {
            return Ok(Vec::new());
        }
        let saved = database.lock().state.feeds()?;
        let monitor = Arc::new(SharedMonitor::new(self.tenants, saved));
        database.lock().feeds = Some(monitor.clone());
        let (shared, mut workers, mut hook_queues) = (&lane.shared, Vec::new(), Vec::new());
        for hook in self.hooks {
            let (name, sender) = (hook.name().to_owned(), HookSender::new(hook, shared, database));
            let hook_queue = sender.queue.clone();
            workers.push(Worker::new("hook", &name, sender, &hook_queue.signal, shared));
            hook_queues.push(hook_queue);
        }
        let checker = FeedChecker::new(monitor, self.searcher, hook_queues, lane, database, queue);
        workers.push(Worker::new("feeds", FEEDS, checker, &lane.on_finish, shared));
        Ok(workers)
    }
}

/// Gives no events, and lasts as long as the run should.
struct IdleSource(Mode);

impl Source for IdleSource {
    fn name(&self) -> &str {
        FEEDS
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        Ok(if turn.stopping || self.0 == Mode::ToEnd { Flow::Done } else { Flow::Idle(Duration::MAX) })
    }
}
