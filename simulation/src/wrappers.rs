//! The real source and destination, with small turns and with faults of their own.

use std::sync::Arc;

use fishweir_event::sink::{Flushed, Housekeeping, Setup};
use fishweir_event::source::{Allowance, Flow, Start, Turn};
use fishweir_event::{Batch, Checkpoint, Fault, FaultKind, KeyLimits, Notice, Sink, Source};
use fishweir_files::{FileSink, Files};

use crate::world::{Shared, World};

/// Enough for every small file, and less to clear than a full allowance.
const TURN: Allowance = Allowance { events: 1000, bytes: 32 << 10 };

/// Cuts some turns short, so that a small file takes several batches. It traces each turn.
pub(crate) struct SmallTurns(pub(crate) Files, pub(crate) Shared);

impl Source for SmallTurns {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn open(&mut self, mut start: Start) -> Result<(), Fault> {
        self.1.lock().routing.iter_mut().for_each(|routing| routing.note_opening(&mut start));
        self.0.open(start)
    }

    fn inputs(&self) -> Vec<String> {
        self.0.inputs()
    }

    fn limit_by_label(&mut self, input: usize, limits: Arc<dyn KeyLimits>) -> bool {
        self.0.limit_by_label(input, limits)
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        let mut limit = TURN;
        {
            let world = &mut *self.1.lock();
            if world.env.one_in(world.scenario.small_turn_odds) {
                limit = Allowance { events: world.env.pick(&[1, 3, 100]), bytes: world.env.pick(&[10, 400]) };
            }
        }
        let Turn { input, now, allowance, stopping, batch, changes, .. } = turn;
        let mut inner = Turn::new(now, batch, changes);
        (inner.input, inner.stopping) = (input, stopping);
        inner.allowance =
            Allowance { events: allowance.events.min(limit.events), bytes: allowance.bytes.min(limit.bytes) };
        let flow = self.0.poll(inner);

        let World { env, ids, logs, routing, .. } = &mut *self.1.lock();
        routing.iter_mut().for_each(|routing| routing.note_read(batch, changes));
        batch.events().for_each(|event| ids.note(event, &logs.generations));
        for Checkpoint { stream, range, row, .. } in &changes.checkpoints {
            if row.holder.as_str() != "gone" {
                logs.note_row(&row.file, row.offset as usize, row.size as usize);
            }
            let (id, file, status) = (stream.0 >> 48, &row.file, row.status);
            env.trace("source", format_args!("{id:04x} {file} {range:?} of {}, {status:?}", row.size));
        }
        for notice in &changes.notices {
            env.trace("source", format_args!("{notice}"));
            if notice.message.ends_with("those lines repeat") {
                logs.note_doubt(&notice.subject);
            }
        }
        flow
    }
}

/// Fails now and then, before or after doing its work.
pub(crate) struct FlakySink(pub(crate) FileSink, pub(crate) Shared);

impl FlakySink {
    fn attempt<T>(
        &mut self,
        what: &str,
        act: impl FnOnce(&mut FileSink) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let risk = || {
            let world = &mut *self.1.lock();
            if !world.injects_fault(world.scenario.sink_error_odds * 2) {
                return Ok(());
            }
            world.env.trace("sink", format_args!("fails to {what}"));
            Err(Fault::new(FaultKind::Temporary, "the destination is down"))
        };
        risk()?;
        let result = act(&mut self.0)?;
        risk().map(|()| result)
    }
}

impl Sink for FlakySink {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        self.attempt("open", |sink| sink.open(mark))
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        self.attempt("write", |sink| sink.write(batch))
    }

    fn set_up(&mut self, setup: &mut Setup) {
        self.0.set_up(setup);
    }

    fn write_encoded(&mut self, batch: &Batch, encoded: &[u8]) -> Result<(), Fault> {
        self.attempt("write", |sink| sink.write_encoded(batch, encoded))
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        self.attempt("flush", FileSink::flush)
    }

    fn housekeeping(&mut self) -> Option<&mut dyn Housekeeping> {
        self.0.housekeeping()
    }
}
