//! Writes the events of a batch to the logs that their routes name, under one mark.

use fishweir_event::sink::{Encoder, Flushed, Setup};
use fishweir_event::{Batch, Entry, Fault, Notice, Sink};
use fishweir_store::{Position, StoreSink};

use super::memory::is_small;
use crate::routes::{Routed, count};

/// The store's logs, in the order of the [`Router`](crate::routes::Router)'s outputs. Logs that get no events in
/// this run follow, so that they are still cut back after a crash, and sealed.
///
/// Its mark is the marks of the logs, end to end. As a plain [`Sink`] it writes to the first log.
pub(crate) struct RoutedStore {
    logs: Vec<StoreSink>,
    encoder: Option<Box<dyn Encoder>>,
    frame: Vec<u8>,
}

/// Joins the marks of the logs. Zeros, which are no position, stand for a log that has none yet.
pub(crate) fn join_marks<'a>(marks: impl Iterator<Item = Option<&'a [u8]>>) -> Vec<u8> {
    let bytes = |mark: Option<&[u8]>| mark.and_then(Position::from_bytes).map(Position::to_bytes);
    marks.flat_map(|mark| bytes(mark).unwrap_or_else(|| vec![0; Position::STORED_BYTES])).collect()
}

/// The mark of each log. With one log, that is `mark` itself.
pub(super) fn split_marks(mark: &[u8]) -> impl Iterator<Item = &[u8]> {
    mark.chunks(Position::STORED_BYTES)
}

impl RoutedStore {
    pub(crate) fn new(logs: Vec<StoreSink>) -> Self {
        Self { logs, encoder: None, frame: Vec::new() }
    }

    /// Calls `write` with each log and the events that it takes. `write` removes the events that are rejected,
    /// and no log takes those any more. `rejected` grows by their number, even if there is then a fault.
    pub(super) fn write_routed(
        &mut self,
        (batch, encoded): (&mut Batch, Option<&[u8]>),
        routed: &mut Routed,
        rejected: &mut u64,
        mut write: impl FnMut(&mut dyn Sink, &mut Batch, Option<&[u8]>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let encoder = self
            .encoder
            .as_mut()
            .filter(|_| encoded.is_none() && !is_small(batch) && routed.is_taken_whole());
        let has_frame = encoder.is_some_and(|encoder| encoder.encode(batch, &mut self.frame).is_ok());
        let encoded = if has_frame { Some(&self.frame[..]) } else { encoded };
        for (index, log) in self.logs.iter_mut().enumerate().take(routed.taken.len()) {
            let events = count(&routed.taken[index]) as usize;
            if events == 0 {
                continue;
            }
            // Each log that takes the whole batch gets the same frame. What could be encoded is not rejected.
            if let Some(encoded) = encoded.filter(|_| events == batch.len()) {
                log.write_encoded(batch, encoded)?;
                continue;
            }
            let (result, kept) = batch.with_selected(&routed.taken[index], |own| {
                let result = write(log, own, None);
                (result, (own.len() < events).then(|| entries(own).collect::<Vec<_>>()))
            });
            if let Some(kept) = kept {
                *rejected += (events - kept.len()) as u64;
                withdraw(batch, index, &kept, routed);
            }
            result?;
        }
        Ok(())
    }
}

fn entries(batch: &Batch) -> impl Iterator<Item = Entry> {
    batch.runs().flat_map(|(_, entries)| entries).copied()
}

/// Takes from every log the events of the log at `index` that are not among `kept`. An event is rejected for
/// its size, so no earlier log has it.
fn withdraw(batch: &Batch, index: usize, kept: &[Entry], routed: &mut Routed) {
    let mut kept = kept.iter().peekable();
    for (at, entry) in entries(batch).enumerate() {
        if routed.taken[index][at] && kept.next_if_eq(&&entry).is_none() {
            for (taken, rejected) in routed.taken.iter_mut().zip(&mut routed.rejected) {
                *rejected += u64::from(std::mem::take(&mut taken[at]));
            }
        }
    }
}

impl Sink for RoutedStore {
    fn name(&self) -> &str {
        StoreSink::NAME
    }

    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        let (mut marks, mut notices) = (split_marks(mark.unwrap_or_default()), Vec::new());
        for log in &mut self.logs {
            notices.extend(log.open(marks.next())?);
        }
        Ok(notices)
    }

    fn set_up(&mut self, setup: &mut Setup) {
        self.logs.iter_mut().for_each(|log| log.set_up(setup));
        self.encoder = setup.encoder();
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        self.logs[0].write(batch)
    }

    fn write_encoded(&mut self, batch: &Batch, encoded: &[u8]) -> Result<(), Fault> {
        self.logs[0].write_encoded(batch, encoded)
    }

    /// Only the logs that were written since the last flush are synced.
    fn flush(&mut self) -> Result<Flushed, Fault> {
        let (mut mark, mut syncs) = (Vec::new(), Vec::new());
        for log in &mut self.logs {
            let flushed = log.flush()?;
            mark.extend(flushed.mark);
            syncs.extend(flushed.sync);
        }
        if syncs.is_empty() {
            return Ok(Flushed { mark, sync: None });
        }
        Ok(Flushed { mark, sync: Some(Box::new(|| syncs.into_iter().try_for_each(|sync| sync()))) })
    }
}
