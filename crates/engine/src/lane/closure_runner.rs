//! Runs the embedder's transforms and route predicates for one intake, and keeps an event at which one panics.
//!
//! A source that can read the event again ends, and its next run resumes before that event. For any other source the
//! batch has the only copy, so the event goes to a dead-letter file and the source goes on.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::disk::Disk;
use fishweir_event::{Batch, Changes, Event, Notice, NoticeKind, Now, Source, catch_panic};
use fishweir_rules::{RuleCounts, Transform};
use fishweir_store::DeadLetters;

use super::Lane;
use crate::error::Error;
use crate::routes::{Routed, Router};
use crate::rule_ledger::RuleTally;

/// The least time between two notices, so that a closure which always panics cannot flood the log.
const NOTICE_INTERVAL: Duration = Duration::from_secs(300);

/// What every intake of the ingest lane is given.
#[derive(Clone)]
pub(crate) struct Closures {
    pub(crate) transforms: Vec<Transform>,
    /// The transforms are counted after this many rules.
    pub(crate) rule_count: usize,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) state_dir: PathBuf,
}

/// The default does nothing, as in a delivery lane.
#[derive(Default)]
pub(super) struct ClosureRunner {
    transforms: Vec<Transform>,
    rule_count: usize,
    failures: Failures,
    /// Why the batch was given up.
    refusal: Option<String>,
    noticed_at: Option<Duration>,
}

/// The events of the current batch at which a closure failed.
#[derive(Default)]
struct Failures {
    /// Only a source that cannot read its events again has one.
    file: Option<DeadLetters>,
    events: Batch,
    reasons: Vec<(usize, String)>,
}

impl Failures {
    /// Takes `event`, or gives the reason why the batch must be given up.
    fn add(&mut self, event: Event<'_>, reason: String) -> Result<(), String> {
        if self.file.is_none() {
            return Err(format!("at event {}, {reason}; the next run reads it again", event.id()));
        }
        self.reasons.push((self.events.len(), reason));
        self.events.push_event(event);
        Ok(())
    }
}

/// Why a source must end.
pub(super) struct Ending {
    pub(super) error: Error,
    /// Whether the rest of the batch is still to be delivered and committed.
    pub(super) keeps_batch: bool,
}

impl ClosureRunner {
    pub(super) fn new(
        Closures { transforms, rule_count, disk, state_dir }: Closures,
        source: &dyn Source,
    ) -> Self {
        let owner = format!("{}-panics", source.name());
        let file = (!source.is_replayable()).then(|| DeadLetters::new(disk, &state_dir, &owner));
        Self { transforms, rule_count, failures: Failures { file, ..Failures::default() }, ..Self::default() }
    }

    /// Applies the transforms, and returns how many events they dropped.
    pub(super) fn transform(&mut self, batch: &mut Batch, tally: &mut RuleTally) -> u64 {
        let mut dropped = 0;
        for (index, transform) in (self.rule_count..).zip(&mut self.transforms) {
            let mut counts = RuleCounts::default();
            if let Err(reason) =
                transform.apply(batch, &mut counts, |event, why| self.failures.add(event, why))
            {
                self.refusal = Some(reason);
                batch.clear();
            }
            tally.add_one(index, &counts);
            dropped += counts.dropped;
        }
        dropped
    }

    /// As [`Router::route`], without the events at which a predicate panics.
    pub(super) fn route(&mut self, router: &Router, input: &str, batch: &mut Batch) -> Routed {
        catch_panic(|| router.route(input, batch)).unwrap_or_else(|_| {
            batch.retain(|event| {
                let Some(reason) = router.find_panic(event) else { return true };
                if let Err(reason) = self.failures.add(event, reason) {
                    self.refusal.get_or_insert(reason);
                }
                false
            });
            router.route(input, batch)
        })
    }

    /// Writes the events that failed to the dead-letter file, and counts them in `changes`.
    pub(super) fn settle(
        &mut self,
        lane: &Lane,
        source: &str,
        changes: &mut Changes,
        now: Now,
    ) -> Result<(), Ending> {
        if let Some(reason) = self.refusal.take() {
            return Err(Ending { error: Error::failure(source, reason), keeps_batch: false });
        }
        let Failures { file: Some(file), events, reasons } = &mut self.failures else { return Ok(()) };
        if reasons.is_empty() {
            return Ok(());
        }
        let (mut events, reasons) = (std::mem::take(events), std::mem::take(reasons));
        changes.dropped += reasons.len() as u64;
        if let Err(fault) = file.move_events(&mut events, &reasons) {
            changes.receipts.clear();
            let message =
                format!("a closure failed at {} events, which could not be kept: {fault}", reasons.len());
            return Err(Ending { error: Error::failure(source, message), keeps_batch: true });
        }
        if self.noticed_at.is_none_or(|then| now.monotonic >= then + NOTICE_INTERVAL) {
            self.noticed_at = Some(now.monotonic);
            // The panic's message may quote the event, so only the file has it.
            let message = format!(
                "a transform or a route failed at events that cannot be read again; {} has them and the reasons",
                file.path().display()
            );
            lane.announce([Notice::new(NoticeKind::Failed, source, message)]);
        }
        Ok(())
    }
}
