//! The check of a source: small turns for it, and a sink that gets each event exactly once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use fishweir_engine::Builder;
use fishweir_event::source::{Allowance, Flow, Start, Turn};
use fishweir_event::{Batch, Changes, EventId, Fault, OwnedEvent, Source};
use parking_lot::Mutex;

use super::failure::{Texts, quote};
use super::trial::{Shared, Subject, Trial};
use super::{Check, CheckFailure, FailureKind};
use crate::{Collector, TestRun};

const MAX_EVENTS: u64 = 100_000;
/// One turn in this many has no allowance, as when the pipeline is full.
const EMPTY_TURN_ODDS: u32 = 10;

type Make<'a> = &'a mut dyn FnMut(u64) -> Result<Box<dyn Source>, Fault>;
/// The text that each id has had, committed or not.
type Seen = Arc<Mutex<HashMap<EventId, Vec<u8>>>>;

pub(super) fn read_undisturbed(check: &Check, make: Make<'_>) -> Result<Vec<OwnedEvent>, CheckFailure> {
    Trial::with(check, 0, |trial| {
        let mut subject = CheckedSource::new(trial, 0, make);
        trial.run_to_end(&mut subject)?;
        let (events, mut ids) = (subject.collector.events(), HashSet::new());
        if let Some(event) = events.iter().find(|event| !ids.insert(event.id())) {
            let message = format_args!("the id {} came twice in one run", event.id());
            return Err(CheckFailure::new(FailureKind::WrongId, message));
        }
        if events.len() < 2 {
            let cause = format_args!("the source has {} events, too few to resume among", events.len());
            return Err(CheckFailure::failed("the check", cause));
        }
        Ok(events)
    })
}

pub(super) fn try_source(
    check: &Check,
    number: u64,
    make: Make<'_>,
    events: &[OwnedEvent],
) -> Result<(), CheckFailure> {
    Trial::with(check, number, |trial| {
        let mut subject = CheckedSource::new(trial, number, make);
        trial.run_through_faults(&mut subject, events.len() as u64)?;
        let expected: Texts = events.iter().map(OwnedEvent::bytes).collect();
        let found: Texts = subject.collector.events().iter().map(OwnedEvent::bytes).collect();
        expected.compare(&found, check.allows_repeats)?;
        // Several events can have one text, so a text may have as many ids as that.
        let ids: Texts = subject.seen.lock().values().collect();
        let what = "events got a new id when they were read again";
        ids.refuse(FailureKind::WrongId, what, |text, ids| ids > expected.count(text))
    })
}

struct CheckedSource<'a> {
    number: u64,
    make: Make<'a>,
    shared: Arc<Mutex<Shared>>,
    collector: Collector,
    seen: Seen,
}

impl<'a> CheckedSource<'a> {
    fn new(trial: &Trial<'_>, number: u64, make: Make<'a>) -> Self {
        Self {
            number,
            make,
            shared: trial.shared.clone(),
            collector: Collector::new(),
            seen: Seen::default(),
        }
    }
}

impl Subject for CheckedSource<'_> {
    fn add_to(&mut self, builder: Builder) -> Result<Builder, CheckFailure> {
        let source = (self.make)(self.number).map_err(|it| CheckFailure::failed("making the source", it))?;
        let watched =
            WatchedSource { source, shared: self.shared.clone(), seen: self.seen.clone(), events: 0 };
        Ok(builder.source(watched).sink(self.collector.clone()))
    }

    fn inspect(&mut self, _: &TestRun) -> Result<(), CheckFailure> {
        Ok(())
    }
}

struct WatchedSource {
    source: Box<dyn Source>,
    shared: Arc<Mutex<Shared>>,
    seen: Seen,
    /// How many it has given in this run.
    events: u64,
}

impl WatchedSource {
    fn judge(&self, batch: &Batch, allowed: usize) -> Result<(), CheckFailure> {
        if batch.len() > allowed {
            let message =
                format_args!("a turn allowed {allowed} events, and the source gave {}", batch.len());
            return Err(CheckFailure::new(FailureKind::OverAllowance, message));
        }
        if self.events > MAX_EVENTS {
            let cause = format_args!("the source gave over {MAX_EVENTS} events; it must have fewer, and end");
            return Err(CheckFailure::failed("the check", cause));
        }
        let mut seen = self.seen.lock();
        for event in batch.events() {
            let earlier = seen.entry(event.id()).or_insert_with(|| event.bytes().to_vec());
            if earlier != event.bytes() {
                let (id, earlier, text) = (event.id(), quote(earlier), quote(event.bytes()));
                let message = format_args!("the id {id} was given to {earlier}, and then to {text}");
                return Err(CheckFailure::new(FailureKind::WrongId, message));
            }
        }
        Ok(())
    }
}

impl Source for WatchedSource {
    fn name(&self) -> &str {
        self.source.name()
    }

    fn inputs(&self) -> Vec<String> {
        self.source.inputs()
    }

    fn is_replayable(&self) -> bool {
        self.source.is_replayable()
    }

    fn backlog_bytes(&self, input: usize) -> Option<u64> {
        self.source.backlog_bytes(input)
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        let cursors = start.cursors.iter().map(|(key, value)| format!("{key:?} = {}", quote(value)));
        let offsets = start.checkpoints.iter().map(|it| format!("{} at {}", it.stream, it.range.end));
        let saved: Vec<_> = cursors.chain(offsets).take(5).collect();
        self.shared.lock().history.note(format!("open with [{}]", saved.join(", ")));
        self.source.open(start)
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        let Turn { input, now, mut allowance, stopping, discarding, batch, changes, .. } = turn;
        let is_withheld = !stopping && self.shared.lock().injects(EMPTY_TURN_ODDS);
        if is_withheld {
            allowance = Allowance::NONE;
        } else if !stopping {
            allowance.events = allowance.events.min(self.shared.lock().batch_events);
        }
        let mut small = Turn::new(now, batch, changes);
        (small.input, small.allowance, small.stopping, small.discarding) =
            (input, allowance, stopping, discarding);
        let flow = self.source.poll(small);

        self.events += batch.len() as u64;
        // A source that is stopping hands over all that it holds.
        let failure = self.judge(batch, if stopping { usize::MAX } else { allowance.events }).err();
        let shared = &mut *self.shared.lock();
        shared.passed += batch.len() as u64;
        shared.failure = shared.failure.take().or(failure);
        describe(batch, changes).into_iter().for_each(|line| shared.history.note_success(line));
        // With no allowance it may not have looked, and the pipeline does not know to ask again.
        flow.map(|flow| if is_withheld && flow != Flow::Done { Flow::More } else { flow })
    }
}

fn describe(batch: &Batch, changes: &Changes) -> Option<String> {
    let first = quote(batch.events().next()?.bytes());
    let is_saved = !changes.cursors.is_empty() || !changes.checkpoints.is_empty();
    let unsaved = if is_saved { "" } else { ", with no cursor or checkpoint" };
    Some(format!("poll gave {} from {first}{unsaved}", batch.len()))
}
