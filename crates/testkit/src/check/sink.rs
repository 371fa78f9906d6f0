//! The check of a sink: a source of numbers before it, and faults around its calls.

use std::sync::Arc;

use fishweir_engine::Builder;
use fishweir_event::sink::{Flushed, Housekeeping, Route, Setup, Syncer};
use fishweir_event::source::{Flow, Start, Turn};
use fishweir_event::{Batch, Fault, FaultKind, Metadata, Notice, Sink, Source, StreamId};
use parking_lot::Mutex;

use super::failure::Texts;
use super::trial::{INJECTED, Shared, Subject, Trial};
use super::{Check, CheckFailure, FailureKind};
use crate::TestRun;

/// Each call has two chances to fail, of one in this many.
const FAULT_ODDS: u32 = 24;

type Make<'a> = &'a mut dyn FnMut(u64) -> Result<Box<dyn Sink>, Fault>;
type Read<'a> = &'a mut dyn FnMut(u64) -> Result<Vec<String>, Fault>;

pub(super) fn try_sink(
    check: &Check,
    number: u64,
    make: Make<'_>,
    read: Read<'_>,
) -> Result<(), CheckFailure> {
    Trial::with(check, number, |trial| {
        let mut subject = CheckedSink { check, number, shared: trial.shared.clone(), make, read };
        trial.run_through_faults(&mut subject, check.events)?;
        numbers_below(check.events).compare(&subject.read_back()?, check.allows_repeats)
    })
}

fn numbers_below(end: u64) -> Texts {
    (0..end).map(|number| number.to_string()).collect()
}

struct CheckedSink<'a> {
    check: &'a Check,
    number: u64,
    shared: Arc<Mutex<Shared>>,
    make: Make<'a>,
    read: Read<'a>,
}

impl CheckedSink<'_> {
    fn read_back(&mut self) -> Result<Texts, CheckFailure> {
        let texts = (self.read)(self.number).map_err(|fault| CheckFailure::failed("reading back", fault))?;
        Ok(texts.into_iter().collect())
    }
}

impl Subject for CheckedSink<'_> {
    fn add_to(&mut self, builder: Builder) -> Result<Builder, CheckFailure> {
        let sink =
            (self.make)(self.number).map_err(|fault| CheckFailure::failed("making the sink", fault))?;
        let stream = StreamId::from_name("check").derive(&self.number.to_le_bytes());
        let source = Numbers { next: 0, end: self.check.events, stream, shared: self.shared.clone() };
        let builder = builder.source(source).sink(FaultySink { sink, shared: self.shared.clone() });
        Ok(match self.check.transform.clone() {
            Some(closure) => builder.transform("check", move |event, editor| closure(event, editor)),
            None => builder,
        })
    }

    /// Dropping a sink may flush what a real kill would lose, so this looks first.
    fn inspect(&mut self, run: &TestRun) -> Result<(), CheckFailure> {
        let totals = run.status().ledger.totals();
        if totals.dropped > 0 {
            let message = format_args!("the sink rejected {} events", totals.dropped);
            return Err(CheckFailure::new(FailureKind::Lost, message));
        }
        // The destination may not exist yet.
        if totals.delivered == 0 {
            return Ok(());
        }
        let (found, what) =
            (self.read_back()?, "events were committed, but the destination does not have them");
        numbers_below(totals.delivered).refuse(FailureKind::Lost, what, |text, _| found.count(text) == 0)
    }
}

struct Numbers {
    next: u64,
    end: u64,
    stream: StreamId,
    shared: Arc<Mutex<Shared>>,
}

impl Source for Numbers {
    fn name(&self) -> &str {
        "check"
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        if let Some(saved) = start.cursor("next") {
            self.next = u64::from_le_bytes(saved.try_into()?);
        }
        Ok(())
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        if turn.stopping || self.next == self.end {
            return Ok(Flow::Done);
        }
        if !turn.allowance.is_none() {
            let count = turn.allowance.events.min(self.shared.lock().batch_events);
            turn.batch.begin_run(self.stream, Arc::new(Metadata::new("localhost", "check", "check")));
            for number in (self.next..self.end).take(count) {
                turn.batch.push(number, turn.now.wall, number.to_string().as_bytes());
                self.next += 1;
            }
            turn.changes.cursors.push(("next".to_owned(), Some(self.next.to_le_bytes().to_vec())));
        }
        Ok(Flow::More)
    }
}

/// Runs `call`, with a chance of a fault in its place and another after it.
fn attempt<T>(
    shared: &Mutex<Shared>,
    name: &str,
    call: impl FnOnce() -> Result<T, Fault>,
) -> Result<T, Fault> {
    let risk = |how: &str| {
        let shared = &mut *shared.lock();
        if !shared.injects(FAULT_ODDS) {
            return Ok(());
        }
        shared.history.note(format!("{name}: {how}"));
        Err(Fault::new(FaultKind::Temporary, INJECTED))
    };
    risk("made to fail, and not called")?;
    let result = call().inspect_err(|fault| shared.lock().history.note(format!("{name}: {fault}")))?;
    risk("done, and then made to fail")?;
    shared.lock().history.note_success(name.to_owned());
    Ok(result)
}

struct FaultySink {
    sink: Box<dyn Sink>,
    shared: Arc<Mutex<Shared>>,
}

impl FaultySink {
    fn attempt_write(
        &mut self,
        batch: &Batch,
        write: impl FnOnce(&mut dyn Sink) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let first = batch.events().next().map_or(0, |event| event.id().position);
        self.shared.lock().passed += batch.len() as u64;
        let name = format!("write of {first}..{}", first + batch.len() as u64);
        attempt(&self.shared, &name, || write(&mut *self.sink))
    }
}

impl Sink for FaultySink {
    fn name(&self) -> &str {
        self.sink.name()
    }

    fn route(&self) -> Route {
        self.sink.route()
    }

    fn set_up(&mut self, setup: &mut Setup) {
        self.sink.set_up(setup);
    }

    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        let name = if mark.is_some() { "open at the committed mark" } else { "open with no mark" };
        attempt(&self.shared, name, || self.sink.open(mark))
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        self.attempt_write(batch, |sink| sink.write(batch))
    }

    fn write_encoded(&mut self, batch: &Batch, encoded: &[u8]) -> Result<(), Fault> {
        self.attempt_write(batch, |sink| sink.write_encoded(batch, encoded))
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        let Flushed { mark, sync } = attempt(&self.shared, "flush", || self.sink.flush())?;
        let shared = self.shared.clone();
        let sync = sync.map(|sync| Box::new(move || attempt(&shared, "sync", sync)) as Syncer);
        Ok(Flushed { mark, sync })
    }

    fn housekeeping(&mut self) -> Option<&mut dyn Housekeeping> {
        self.sink.housekeeping()
    }
}
