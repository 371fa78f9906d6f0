//! What the ingest lane does to each batch that it reads: the rules, the transforms and the routes.

use std::sync::Arc;

use fishweir_event::{Batch, Changes, Source, ThreadPool};
use fishweir_rules::RuleSet;

use super::closure_runner::{ClosureRunner, Closures};
use super::rule_runner::RuleRunner;
use crate::feed_monitor::{BatchSummary, input_key};
use crate::routes::{Routed, Router};
use crate::rule_ledger::RuleTally;

/// What each of the lane's intakes makes its [`Processor`] from.
#[derive(Clone)]
pub(crate) struct Processing {
    pub(crate) rules: Option<RuleSet>,
    pub(crate) closures: Closures,
    /// There is none if the only output takes every event.
    pub(crate) router: Option<Arc<Router>>,
    pub(crate) monitors_feeds: bool,
}

/// The default does nothing, as in a delivery lane.
#[derive(Default)]
pub(super) struct Processor {
    threads: ThreadPool,
    rules: Option<RuleRunner>,
    pub(super) closures: ClosureRunner,
    router: Option<Arc<Router>>,
    monitors_feeds: bool,
}

impl Processor {
    pub(super) fn new(processing: Processing, source: &dyn Source, threads: &ThreadPool) -> Self {
        let Processing { rules, closures, router, monitors_feeds } = processing;
        let (rules, closures) = (rules.map(RuleRunner::new), ClosureRunner::new(closures, source));
        Self { threads: threads.clone(), rules, closures, router, monitors_feeds }
    }

    /// Applies the rules and then the transforms, and counts in `changes` the events that they drop.
    pub(super) fn change(&mut self, input: &str, batch: &mut Batch, changes: &mut Changes) -> RuleTally {
        let before = batch.len();
        let rules = self.rules.as_mut().filter(|_| before > 0);
        let mut tally = rules.map(|rules| rules.apply(&self.threads, input, batch)).unwrap_or_default();
        changes.filtered += before.saturating_sub(batch.len()) as u64;
        changes.filtered += self.closures.transform(batch, &mut tally);
        tally
    }

    /// What the feed monitor is to know of `batch`. Ask before routing, since a feed is alive wherever its events go.
    pub(super) fn summary(&self, source: &str, input: &str, batch: &Batch) -> Option<BatchSummary> {
        (self.monitors_feeds && !batch.is_empty()).then(|| BatchSummary::of(batch, input_key(source, input)))
    }

    /// Removes the events that no destination takes, and says where the others go.
    pub(super) fn route(&mut self, input: &str, batch: &mut Batch) -> Routed {
        self.router.as_ref().map(|router| self.closures.route(router, input, batch)).unwrap_or_default()
    }
}
