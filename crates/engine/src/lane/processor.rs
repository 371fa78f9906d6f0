//! What the ingest lane does to each batch that it reads: the rules, the transforms and the routes.

use std::sync::Arc;

use fishweir_event::{Batch, Changes, Source, ThreadPool};
use fishweir_rules::RuleSet;

use super::closure_runner::{ClosureRunner, Closures};
use super::rule_runner::RuleRunner;
use crate::batch_summary::Summarizer;
use crate::routes::{Routed, Router};
use crate::rule_ledger::RuleTally;

/// What each of the lane's intakes makes its [`Processor`] from.
#[derive(Clone)]
pub(crate) struct Processing {
    pub(crate) rules: Option<RuleSet>,
    pub(crate) closures: Closures,
    /// There is none if the only output takes every event.
    pub(crate) router: Option<Arc<Router>>,
    /// There is none if feeds are not monitored.
    pub(crate) summarizer: Option<Summarizer>,
}

/// The default does nothing, as in a delivery lane.
#[derive(Default)]
pub(super) struct Processor {
    threads: ThreadPool,
    rules: Option<RuleRunner>,
    pub(super) closures: ClosureRunner,
    router: Option<Arc<Router>>,
    pub(super) summarizer: Option<Summarizer>,
}

impl Processor {
    pub(super) fn new(processing: Processing, source: &dyn Source, threads: &ThreadPool) -> Self {
        let Processing { rules, closures, router, summarizer } = processing;
        let (rules, closures) = (rules.map(RuleRunner::new), ClosureRunner::new(closures, source));
        Self { threads: threads.clone(), rules, closures, router, summarizer }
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

    /// Removes the events that no destination takes, and says where the others go.
    pub(super) fn route(&mut self, input: &str, batch: &mut Batch) -> Routed {
        self.router.as_ref().map(|router| self.closures.route(router, input, batch)).unwrap_or_default()
    }
}
