//! The feed monitor in a pipeline.
//!
//! An intake sums up each batch, the committer hands the sums to the monitor, and the journal saves what
//! that changed in the same transaction. The watcher does all that goes by the clock, and each hook has a
//! worker of its own, so neither a search nor a hook ever holds up a commit.

mod announce;
mod courier;
mod seen;
mod shared;
mod watcher;

use std::sync::Arc;
use std::time::Duration;

use fishweir_entities::{Monitor, Searcher, TenantSettings, Time};
use fishweir_event::source::{Flow, Mode, Turn};
use fishweir_event::{Fault, Source};
use parking_lot::Mutex;

pub use courier::FeedHook;
pub(crate) use seen::{Seen, input_key};
pub(crate) use shared::SharedMonitor;

use crate::board::Board;
use crate::journal::Journal;
use crate::lane::Lane;
use crate::queue::Queue;
use crate::stage::Worker;
use crate::{Builder, Error};
use courier::Courier;
use watcher::Watcher;

const FEEDS: &str = "feeds";

/// What the builder has been told about feeds.
#[derive(Default)]
pub(crate) struct FeedPlan {
    pub(crate) is_off: bool,
    tenants: Vec<TenantSettings>,
    searcher: Option<Box<dyn Searcher + Send>>,
    hooks: Vec<Box<dyn FeedHook>>,
}

impl Builder {
    /// Adds a tenant: a named set of feeds, with its limits, rules and declared feeds. With none, the
    /// default tenant monitors every feed.
    pub fn feeds(mut self, tenant: TenantSettings) -> Self {
        self.plan.feeds.tenants.push(tenant);
        self
    }

    /// Turns the feed monitor off. The feeds that earlier runs saved stay as they are.
    pub fn without_feeds(mut self) -> Self {
        self.plan.feeds.is_off = true;
        self
    }

    /// Has trackers and the inspector search `searcher`, in place of the local store. A search holds up
    /// checks and the end of the run, though never a commit, so it should have a deadline. If a tenant
    /// has `searches` on, the pipeline needs no source.
    pub fn feed_searcher(mut self, searcher: impl Searcher + Send + 'static) -> Self {
        self.plan.feeds.searcher = Some(Box::new(searcher));
        self
    }

    /// Adds a receiver of each change of a feed's state.
    pub fn on_feed_change(mut self, hook: impl FeedHook) -> Self {
        self.plan.feeds.hooks.push(Box::new(hook));
        self
    }
}

impl FeedPlan {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let trial = Monitor::new(self.tenants.clone(), [], Time::default());
        trial.map(drop).map_err(|error| Error::config(FEEDS, &error.to_string()))
    }

    /// What stands in for the sources of a pipeline that has none, if it has a store of others' to search.
    pub(crate) fn vigil(&self, mode: Mode) -> Option<Box<dyn Source>> {
        let has_searches =
            !self.is_off && self.searcher.is_some() && self.tenants.iter().any(|it| it.searches);
        has_searches.then(|| Box::new(Vigil(mode)) as Box<dyn Source>)
    }

    /// Gives `journal` a monitor, and returns the workers that go with it. `lane` is that of the sources.
    pub(crate) fn assemble(
        self,
        lane: &Arc<Lane>,
        board: &Arc<Board>,
        journal: &Arc<Mutex<Journal>>,
        queue: &Arc<Queue>,
    ) -> Result<Vec<Worker>, Error> {
        if self.is_off {
            return Ok(Vec::new());
        }
        let saved = journal.lock().state.feeds().map_err(Error::from_state)?;
        let monitor = Arc::new(SharedMonitor::new(self.tenants, saved));
        journal.lock().feeds = Some(monitor.clone());
        let (mut workers, mut outboxes) = (Vec::new(), Vec::new());
        for hook in self.hooks {
            let (name, courier) = (hook.name().to_owned(), Courier::new(hook, board, journal));
            let outbox = courier.outbox();
            workers.push(Worker::new("hook", &name, courier, &outbox.signal, board));
            outboxes.push(outbox);
        }
        let watcher = Watcher::new(monitor, self.searcher, outboxes, lane, board, journal, queue);
        workers.push(Worker::new("feeds", FEEDS, watcher, &lane.watcher, board));
        Ok(workers)
    }
}

/// Gives no events, and lasts as long as the run should.
struct Vigil(Mode);

impl Source for Vigil {
    fn name(&self) -> &str {
        FEEDS
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        Ok(if turn.stopping || self.0 == Mode::ToEnd { Flow::Done } else { Flow::Idle(Duration::MAX) })
    }
}
