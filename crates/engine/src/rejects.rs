//! Finds the events that a sink will never take, and keeps them in a dead-letter file.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::disk::Disk;
use fishweir_event::sink::Route;
use fishweir_event::{Batch, Fault, FaultKind, Notice, NoticeKind, Sink};
use fishweir_store::DeadLetters;

const REASON_BYTES: usize = 1024;
const NOTICE_INTERVAL: Duration = Duration::from_secs(60);
/// After a flush is rejected, each batch is flushed alone until this many in a row have passed.
const CAREFUL_BATCHES: u32 = 64;

/// The events of one batch that were rejected: where they are, and why.
type Found = Vec<(usize, String)>;

pub(crate) struct Rejects {
    file: DeadLetters,
    careful_batches: u32,
    /// Where a careful sink goes back to after a flush that was rejected.
    pub(crate) mark: Option<Vec<u8>>,
    unannounced: Option<(u64, String)>,
    announced_at: Option<Duration>,
}

/// A copy of the events of `batch` that are at `places`.
fn part(batch: &Batch, places: Range<usize>) -> Batch {
    let (mut part, mut first) = (Batch::new(), 0);
    part.set_received(batch.received());
    for (run, entries) in batch.runs() {
        let within = |place: usize| place.saturating_sub(first).min(entries.len());
        part.push_run(run.clone());
        entries[within(places.start)..within(places.end)].iter().for_each(|it| part.push_copy(batch, it));
        first += entries.len();
    }
    part
}

impl Rejects {
    pub(crate) fn new(disk: Arc<dyn Disk>, state_dir: &Path, destination: &str) -> Self {
        let file = DeadLetters::new(disk, state_dir, destination);
        Self { file, careful_batches: 0, mark: None, unannounced: None, announced_at: None }
    }

    /// Hears that a flush or a sync was rejected, which does not say for which batch.
    pub(crate) fn take_care(&mut self) {
        self.careful_batches = CAREFUL_BATCHES;
    }

    pub(crate) fn is_careful(&self) -> bool {
        self.careful_batches > 0
    }

    /// Writes what the sink will take of `batch`. The rest is then in the file, and no longer in `batch`.
    /// A long search ends early if the pipeline `is_stopping`.
    pub(crate) fn write(
        &mut self,
        sink: &mut dyn Sink,
        batch: &mut Batch,
        encoded: Option<&[u8]>,
        is_stopping: impl Fn() -> bool,
    ) -> Result<(), Fault> {
        let (mut found, mut pieces) = (Found::new(), Vec::new());
        if !batch.is_empty() {
            let result = self.attempt(sink, batch, encoded);
            narrow(0..batch.len(), result, &mut pieces, &mut found)?;
        }
        if found.is_empty() && pieces.is_empty() {
            self.careful_batches = self.careful_batches.saturating_sub(1);
            return Ok(());
        }
        let mut result = Ok(());
        while let (Ok(()), Some(piece)) = (&result, pieces.pop()) {
            let written = self.attempt(sink, &part(batch, piece.clone()), None);
            result = narrow(piece, written, &mut pieces, &mut found);
            if result.is_ok() && found.len() > 1000 && is_stopping() {
                result = Err(Fault::new(FaultKind::Temporary, "it rejects many events"));
            }
        }
        // What was found before a fault need not be looked for again, unless the same pieces must be sent again.
        if result.is_ok() || !matches!(sink.route(), Route::FixedGroups { .. }) {
            self.bury(batch, &found)?;
        }
        result
    }

    fn attempt(&mut self, sink: &mut dyn Sink, batch: &Batch, encoded: Option<&[u8]>) -> Result<(), Fault> {
        let written = match encoded {
            Some(encoded) => sink.write_encoded(batch, encoded),
            None => sink.write(batch),
        };
        let has_taken_some = written.as_ref().err().is_none_or(|fault| fault.rejected_index().is_some());
        if self.careful_batches == 0 || !has_taken_some {
            return written;
        }
        match sink.flush().and_then(|it| it.sync.map_or(Ok(()), |sync| sync()).map(|()| it.mark)) {
            Ok(mark) => self.mark = Some(mark),
            Err(fault) if fault.kind() == FaultKind::Rejected => {
                self.take_care();
                sink.open(self.mark.as_deref())?;
                return Err(Fault::new(FaultKind::Rejected, fault.into_cause()));
            }
            Err(fault) => return Err(fault),
        }
        written
    }

    fn bury(&mut self, batch: &mut Batch, found: &Found) -> Result<(), Fault> {
        let Some((_, last_reason)) = found.last() else { return Ok(()) };
        self.file.move_events(batch, found)?;
        let earlier = self.unannounced.take().map_or(0, |(events, _)| events);
        self.unannounced = Some((earlier + found.len() as u64, last_reason.clone()));
        Ok(())
    }

    /// What the operator has not heard yet: at most once a minute, and always with no time given.
    pub(crate) fn notice(&mut self, destination: &str, now: Option<Duration>) -> Option<Notice> {
        let is_due = now.zip(self.announced_at).is_none_or(|(now, then)| now >= then + NOTICE_INTERVAL);
        let (events, reason) = self.unannounced.take_if(|_| is_due)?;
        self.announced_at = now;
        let message = format!(
            "rejected {events} events for good ({reason}); they are in {}",
            self.file.path().display()
        );
        Some(Notice::new(NoticeKind::Failed, destination, message))
    }
}

/// Acts on the `result` of writing `piece`. `pieces` is a stack, so events are written in their order.
fn narrow(
    piece: Range<usize>,
    result: Result<(), Fault>,
    pieces: &mut Vec<Range<usize>>,
    found: &mut Found,
) -> Result<(), Fault> {
    let fault = match result {
        Err(fault) if fault.kind() == FaultKind::Rejected => fault,
        other => return other,
    };
    let Range { start, end } = piece;
    if let Some(index) =
        fault.rejected_index().filter(|index| *index < end - start).or((end - start == 1).then_some(0))
    {
        let mut reason = fault.to_string();
        reason.truncate(reason.floor_char_boundary(REASON_BYTES));
        found.push((start + index, reason));
        pieces.extend(Some(start + index + 1..end).filter(|rest| !rest.is_empty()));
    } else {
        pieces.extend([start.midpoint(end)..end, start..start.midpoint(end)]);
    }
    Ok(())
}
