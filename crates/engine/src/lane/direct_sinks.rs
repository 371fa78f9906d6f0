//! The sinks that the ingest lane writes in place of their queues, while it has [borrowed](SharedSink) them.

use std::sync::Arc;

use fishweir_event::sink::{Flushed, Housekeeping, Syncer};
use fishweir_event::{Batch, Fault, Notice, Sink, Timestamp};

use super::shared_sink::SharedSink;
use crate::routes::count;

/// The marks of the borrowed sinks, each with the index of its output.
pub(super) type DirectMarks = Vec<(usize, Vec<u8>)>;

struct DirectSink {
    /// Its index among the [`Router`](crate::routes::Router)'s outputs.
    output: usize,
    shared: Arc<SharedSink>,
    /// Present while it is borrowed.
    sink: Option<Box<dyn Sink>>,
}

#[derive(Default)]
pub(crate) struct DirectSinks {
    all: Vec<DirectSink>,
    housekeeping_due: Option<Timestamp>,
}

impl DirectSinks {
    /// Adds the sink of one output. `sink` is given if it starts out borrowed.
    pub(crate) fn add(&mut self, output: usize, shared: &Arc<SharedSink>, sink: Option<Box<dyn Sink>>) {
        self.all.push(DirectSink { output, shared: shared.clone(), sink });
    }

    pub(super) fn shared(&self) -> impl Iterator<Item = &Arc<SharedSink>> {
        self.all.iter().map(|direct| &direct.shared)
    }

    fn borrowed(&mut self) -> impl Iterator<Item = (usize, &Arc<SharedSink>, &mut Box<dyn Sink>)> {
        self.all.iter_mut().filter_map(|it| Some((it.output, &it.shared, it.sink.as_mut()?)))
    }

    pub(super) fn borrowed_names(&mut self) -> impl Iterator<Item = &str> {
        self.borrowed().map(|(_, shared, _)| shared.name.as_str())
    }

    /// The outputs whose sinks are borrowed.
    pub(super) fn outputs(&self) -> impl Iterator<Item = usize> {
        self.all.iter().filter(|direct| direct.sink.is_some()).map(|direct| direct.output)
    }

    pub(super) fn committed_marks(&self) -> DirectMarks {
        let borrowed = self.all.iter().filter(|direct| direct.sink.is_some());
        borrowed.filter_map(|direct| Some((direct.output, direct.shared.mark()?))).collect()
    }

    /// Borrows the sinks that have caught up, and says whether there were any. They must then be opened.
    pub(super) fn borrow(&mut self) -> bool {
        let before = self.outputs().count();
        for direct in self.all.iter_mut().filter(|direct| direct.sink.is_none()) {
            direct.sink = direct.shared.borrow();
        }
        self.outputs().count() > before
    }

    pub(super) fn has_failed(&self) -> bool {
        self.shared().any(|shared| shared.has_failed())
    }

    /// Opens each sink at its committed mark, and gives back those that have failed or fail now.
    pub(super) fn open(&mut self) -> Vec<Notice> {
        let mut notices = Vec::new();
        for DirectSink { shared, sink, .. } in &mut self.all {
            if let Some(sink) = sink.as_mut().filter(|_| !shared.has_failed()) {
                let opened = sink.open(shared.mark().as_deref());
                notices.extend(opened.map_err(|fault| shared.failed(fault)).unwrap_or_default());
            }
            if let Some(sink) = sink.take_if(|_| shared.has_failed()) {
                shared.give_back(sink);
            }
        }
        notices
    }

    /// Writes each sink the events that it has `taken`. `encoded` may have the encoding of those, by output.
    pub(super) fn write<'a>(
        &mut self,
        batch: &mut Batch,
        taken: &[Vec<bool>],
        encoded: impl Fn(usize) -> Option<&'a [u8]>,
    ) -> Result<(), Fault> {
        for (output, shared, sink) in self.borrowed().filter(|it| count(&taken[it.0]) > 0) {
            let written = batch.with_selected(&taken[output], |own| match encoded(output) {
                Some(encoded) => sink.write_encoded(own, encoded),
                None => sink.write(own),
            });
            written.map_err(|fault| shared.failed(fault))?;
        }
        Ok(())
    }

    pub(super) fn flush(&mut self, syncs: &mut Vec<Syncer>) -> Result<DirectMarks, Fault> {
        let mut marks = Vec::new();
        for (output, shared, sink) in self.borrowed() {
            let Flushed { mark, sync } = sink.flush().map_err(|fault| shared.failed(fault))?;
            marks.push((output, mark));
            if let (Some(sync), shared) = (sync, shared.clone()) {
                syncs.push(Box::new(move || sync().map_err(|fault| shared.failed(fault))));
            }
        }
        Ok(marks)
    }

    pub(super) fn housekeeping(&mut self) -> &mut dyn Housekeeping {
        self.housekeeping_due = self.borrowed().filter_map(|it| it.2.housekeeping()?.next_due()).min();
        self
    }
}

impl Housekeeping for DirectSinks {
    fn next_due(&self) -> Option<Timestamp> {
        self.housekeeping_due
    }

    fn run(&mut self, now: Timestamp) -> Result<(), Fault> {
        for (_, shared, sink) in self.borrowed() {
            if let Some(work) = sink.housekeeping().filter(|it| it.next_due().is_some_and(|due| due <= now)) {
                work.run(now).map_err(|fault| shared.failed(fault))?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) {
        self.borrowed().filter_map(|it| it.2.housekeeping()).for_each(|work| work.finish());
    }

    fn take_notices(&mut self) -> Vec<Notice> {
        self.borrowed().filter_map(|it| it.2.housekeeping()).flat_map(|work| work.take_notices()).collect()
    }
}
