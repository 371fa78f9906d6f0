//! Finds the events that a sink will never take.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use fishweir_event::disk::Disk;
use fishweir_event::sink::Route;
use fishweir_event::{Batch, Fault, FaultKind, Sink};
use fishweir_store::DeadLetters;

use super::reject_log::{RejectLog, shortened};

/// After a flush is rejected, each batch is *isolated*, or flushed alone, until this many in a row have passed.
const ISOLATED_BATCHES: u32 = 64;

/// The events of one batch that were rejected: where they are, and why.
type Rejected = Vec<(usize, String)>;

pub(crate) struct RejectHandler {
    pub(super) log: Arc<RejectLog>,
    batches_to_isolate: u32,
    /// Where the sink is reopened if the flush of an isolated batch is rejected.
    pub(crate) mark: Option<Vec<u8>>,
}

/// A copy of the events of `batch` that are at `indexes`.
fn slice(batch: &Batch, indexes: Range<usize>) -> Batch {
    let (mut slice, mut first) = (Batch::new(), 0);
    slice.set_received(batch.received());
    for (run, entries) in batch.runs() {
        let within = |index: usize| index.saturating_sub(first).min(entries.len());
        slice.push_run(run.clone());
        entries[within(indexes.start)..within(indexes.end)].iter().for_each(|it| slice.push_copy(batch, it));
        first += entries.len();
    }
    slice
}

impl RejectHandler {
    pub(crate) fn new(disk: Arc<dyn Disk>, state_dir: &Path, destination: &str) -> Self {
        let log = Arc::new(RejectLog::new(DeadLetters::new(disk, state_dir, destination)));
        Self { log, batches_to_isolate: 0, mark: None }
    }

    /// Call this when a flush or a sync is rejected, since that does not say which batch was the cause.
    pub(crate) fn start_isolating(&mut self) {
        self.batches_to_isolate = ISOLATED_BATCHES;
    }

    pub(crate) fn is_isolating(&self) -> bool {
        self.batches_to_isolate > 0
    }

    /// Writes what the sink will take of `batch`, and moves the other events from `batch` to the dead-letter
    /// file. A long search for them ends early if the pipeline `is_stopping`.
    pub(crate) fn write(
        &mut self,
        sink: &mut dyn Sink,
        batch: &mut Batch,
        encoded: Option<&[u8]>,
        is_stopping: impl Fn() -> bool,
    ) -> Result<(), Fault> {
        let (mut rejected, mut pieces) = (Rejected::new(), Vec::new());
        if !batch.is_empty() {
            let result = self.attempt(sink, batch, encoded);
            bisect(0..batch.len(), result, &mut pieces, &mut rejected)?;
        }
        if rejected.is_empty() && pieces.is_empty() {
            self.batches_to_isolate = self.batches_to_isolate.saturating_sub(1);
            return Ok(());
        }
        let mut result = Ok(());
        while let (Ok(()), Some(piece)) = (&result, pieces.pop()) {
            let written = self.attempt(sink, &slice(batch, piece.clone()), None);
            result = bisect(piece, written, &mut pieces, &mut rejected);
            if result.is_ok() && rejected.len() > 1000 && is_stopping() {
                result = Err(Fault::new(FaultKind::Temporary, "it rejects many events"));
            }
        }
        // Events that were rejected before a fault are removed too, so that they need not be found again. A
        // fixed group is the exception, because it must be sent again in the same pieces.
        if result.is_ok() || !matches!(sink.route(), Route::FixedGroups { .. } | Route::BufferedGroups { .. })
        {
            self.log.move_events(batch, &rejected)?;
        }
        result
    }

    fn attempt(&mut self, sink: &mut dyn Sink, batch: &Batch, encoded: Option<&[u8]>) -> Result<(), Fault> {
        let written = match encoded {
            Some(encoded) => sink.write_encoded(batch, encoded),
            None => sink.write(batch),
        };
        let has_taken_some = written.as_ref().err().is_none_or(|fault| fault.rejected_index().is_some());
        if self.batches_to_isolate == 0 || !has_taken_some {
            return written;
        }
        match sink.flush().and_then(|it| it.sync.map_or(Ok(()), |sync| sync()).map(|()| it.mark)) {
            Ok(mark) => self.mark = Some(mark),
            Err(fault) if fault.kind() == FaultKind::Rejected => {
                self.start_isolating();
                sink.open(self.mark.as_deref())?;
                return Err(Fault::new(FaultKind::Rejected, fault.into_cause()));
            }
            Err(fault) => return Err(fault),
        }
        written
    }
}

/// Records the rejected event of `piece`, or halves `piece` if the fault names none. `pieces` is a stack, so
/// events are written in their order.
fn bisect(
    piece: Range<usize>,
    result: Result<(), Fault>,
    pieces: &mut Vec<Range<usize>>,
    rejected: &mut Rejected,
) -> Result<(), Fault> {
    let fault = match result {
        Err(fault) if fault.kind() == FaultKind::Rejected => fault,
        other => return other,
    };
    let Range { start, end } = piece;
    if let Some(index) =
        fault.rejected_index().filter(|index| *index < end - start).or((end - start == 1).then_some(0))
    {
        rejected.push((start + index, shortened(&fault.to_string())));
        pieces.extend(Some(start + index + 1..end).filter(|rest| !rest.is_empty()));
    } else {
        pieces.extend([start.midpoint(end)..end, start..start.midpoint(end)]);
    }
    Ok(())
}
