//! Where events go.

use std::path::PathBuf;
use std::time::Duration;

use crate::{Batch, Fault, Notice, Timestamp};

/// Takes batches, in order.
///
/// A pipeline calls [`open`](Self::open), then [`write`](Self::write) for each batch, and
/// [`flush`](Self::flush) before each commit. After any temporary fault it waits, calls `open` again
/// with the last committed mark, and writes every uncommitted batch again. So a sink gets each event at
/// least once, and exactly once if `open` takes it back to the mark.
pub trait Sink: Send + 'static {
    /// Takes one batch, which is never empty.
    ///
    /// # Errors
    ///
    /// The [`FaultKind`](crate::FaultKind) decides what happens next. Nothing is lost in any case.
    fn write(&mut self, batch: &Batch) -> Result<(), Fault>;

    /// The name under which its mark and ledger are saved. It must be the same in every run, and hold
    /// no secret.
    fn name(&self) -> &str {
        "sink"
    }

    /// Undoes whatever was written after the committed `mark`, which is `None` before the first commit.
    /// After it the pipeline flushes, and commits the mark if that is new, before it writes anything. So
    /// there is always a mark to go back to. By default it does nothing.
    ///
    /// # Errors
    ///
    /// As for [`write`](Self::write).
    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        let _ = mark;
        Ok(Vec::new())
    }

    /// Hands on everything written so far, and says how to make it durable. By default, a write that
    /// has returned counts as durable.
    ///
    /// # Errors
    ///
    /// As for [`write`](Self::write).
    fn flush(&mut self) -> Result<Flushed, Fault> {
        Ok(Flushed::default())
    }

    /// Makes an encoder that does the costly part of `write`, so that whichever thread is free can do
    /// it. By default there is none.
    fn encoder(&self) -> Option<Box<dyn Encoder>> {
        None
    }

    /// Like [`write`](Self::write), given what an [`encoder`](Self::encoder) made of the batch.
    ///
    /// # Errors
    ///
    /// As for `write`.
    fn write_encoded(&mut self, batch: &Batch, encoded: &[u8]) -> Result<(), Fault> {
        let _ = encoded;
        self.write(batch)
    }

    /// Hands over what the operator should hear of since the last call, such as that the output was
    /// rotated. The pipeline asks after each [`flush`](Self::flush). By default there is nothing.
    fn take_notices(&mut self) -> Vec<Notice> {
        Vec::new()
    }

    /// The files and folders that it writes, which sources must not read. By default there are none.
    fn paths(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// How events must reach it. By default, by the shortest way.
    fn route(&self) -> Route {
        Route::Shortest
    }

    /// Hears the random id of the pipeline's state folder, before it is first opened.
    fn set_store_id(&mut self, id: u64) {
        let _ = id;
    }

    /// When it next wants to [`rest`](Self::rest), which may be in the past. It must be cheap. By default,
    /// never.
    fn next_rest(&self) -> Option<Timestamp> {
        None
    }

    /// Does what is safe only while everything written is committed, such as renaming its output. The
    /// pipeline then flushes, and commits the mark if that is new, before it writes anything.
    ///
    /// # Errors
    ///
    /// As for [`write`](Self::write).
    fn rest(&mut self, now: Timestamp) -> Result<(), Fault> {
        let _ = now;
        Ok(())
    }

    /// Completes its work in the background, once the input has ended and everything is committed. A
    /// pipeline that is told to stop does not call it.
    fn finish(&mut self) {}
}

/// How events must reach a sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// Straight from the sources, if they can read their events again and it is the only destination.
    Shortest,
    /// Always through the store, so that reading goes on while it is out of reach.
    Queued,
    /// Through the store, in groups whose bounds are committed before they are flushed. After a fault or a
    /// crash it is opened at the same mark, given the same batches, and flushed after the same one. So it
    /// can send each group as a request that the other end recognises if it comes twice.
    ///
    /// It is flushed only once the flush before is committed. Its mark must change with each group.
    FixedGroups {
        /// The least time between two groups that are not full.
        linger: Duration,
    },
}

/// Turns a batch into the bytes that a sink writes.
pub trait Encoder: Send {
    /// Replaces the contents of `out` with the encoding of `batch`.
    ///
    /// # Errors
    ///
    /// The batch is then given to [`Sink::write`], which reports the fault.
    fn encode(&mut self, batch: &Batch, out: &mut Vec<u8>) -> Result<(), Fault>;
}

/// Waits until what was flushed is durable.
pub type Syncer = Box<dyn FnOnce() -> Result<(), Fault> + Send>;

/// The result of [`Sink::flush`].
#[derive(Default)]
pub struct Flushed {
    /// Describes the sink's end, such as a file's length. It is committed with the sources' cursors.
    pub mark: Vec<u8>,
    /// Runs on another thread before the commit, while later batches are written. If it fails it is
    /// not tried again: the sink is opened at the last mark.
    pub sync: Option<Syncer>,
}

/// A sink that calls `write` with each batch. Once that returns `Ok`, the batch counts as delivered.
pub fn from_fn<F>(write: F) -> impl Sink
where
    F: FnMut(&Batch) -> Result<(), Fault> + Send + 'static,
{
    FromFn(write)
}

struct FromFn<F>(F);

impl<F: FnMut(&Batch) -> Result<(), Fault> + Send + 'static> Sink for FromFn<F> {
    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        (self.0)(batch)
    }
}
