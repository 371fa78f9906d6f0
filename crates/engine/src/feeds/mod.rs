//! The workers of the feed monitor.
//!
//! An intake summarises each batch, the committer gives the summary to the monitor, and the changed records are
//! saved in the same transaction. Everything that goes by the clock runs in the checker, so a search never
//! delays a commit.

mod checker;
mod facts;
mod notices;
mod producers;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fishweir_entities::{Monitor, Searcher, TenantSettings, Time};
use fishweir_event::source::{Flow, Mode, Turn};
use fishweir_event::{Fault, Source};
use fishweir_rules::RuleSet;
use parking_lot::Mutex;

use crate::alerts::Publisher;
use crate::batch_summary::Summarizer;
use crate::database::Database;
use crate::error::Error;
use crate::feed_monitor::SharedMonitor;
use crate::lane::Lane;
use crate::queue::Queue;
use crate::worker::Worker;
use checker::FeedChecker;
pub(crate) use producers::InputProducers;

const FEEDS: &str = "feeds";

/// What the builder has been told about feeds.
#[derive(Default)]
pub(crate) struct FeedPlan {
    pub(crate) is_off: bool,
    pub(crate) tenants: Vec<TenantSettings>,
    pub(crate) searcher: Option<Box<dyn Searcher + Send>>,
    pub(crate) handler_event_retention: Option<Duration>,
    producers: InputProducers,
}

impl FeedPlan {
    /// Adds the feeds that `sources` ask for, and checks the settings.
    pub(crate) fn check(&mut self, sources: &[Box<dyn Source>]) -> Result<(), Error> {
        self.producers = InputProducers::new(sources, &mut self.tenants);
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
            producers: self.producers.clone(),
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

    /// Gives `database` a monitor, and returns the worker that goes with it. `lane` is the ingest lane.
    pub(crate) fn assemble(
        self,
        lane: &Arc<Lane>,
        database: &Arc<Mutex<Database>>,
        queue: &Arc<Queue>,
        publisher: Arc<Publisher>,
    ) -> Result<Option<Worker>, Error> {
        if self.is_off {
            return Ok(None);
        }
        let saved = database.lock().state.feeds()?;
        let monitor = Arc::new(SharedMonitor::new(self.tenants, saved));
        database.lock().feeds = Some(monitor.clone());
        let mut checker = FeedChecker::new(monitor, self.searcher, publisher, lane, database, queue);
        checker.producers = self.producers;
        checker.handler_event_retention = self.handler_event_retention;
        Ok(Some(Worker::new("feeds", FEEDS, checker, &lane.on_finish, &lane.shared)))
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
