//! Writes the events of a batch to the logs that their routes name, or straight to their sinks, under one mark.

use fishweir_event::sink::{Encoder, Flushed, Housekeeping, Setup};
use fishweir_event::{Batch, Entry, Fault, Notice, Sink, codec};
use fishweir_store::{Position, StoreSink};

use super::direct_sinks::{DirectMarks, DirectSinks};
use super::encodings::Encodings;
use super::memory::is_small;
use crate::routes::{Routed, count};

/// The store's logs, in the order of the [`Router`](crate::routes::Router)'s outputs. Logs that get no events in
/// this run follow, so that they are still cut back after a crash, and sealed.
///
/// Its mark is the marks of the logs, end to end, and then those of the borrowed sinks. It is stored only in its
/// parts. As a plain [`Sink`] it writes to the first log.
pub(crate) struct RoutedStore {
    logs: Vec<StoreSink>,
    pub(super) direct: DirectSinks,
    encoder: Option<Box<dyn Encoder>>,
    frame: Vec<u8>,
}

/// Joins the marks of the logs. Zeros, which are no position, stand for a log that has none yet.
pub(crate) fn join_marks<'a>(marks: impl Iterator<Item = Option<&'a [u8]>>) -> Vec<u8> {
    let bytes = |mark: Option<&[u8]>| mark.and_then(Position::from_bytes).map(Position::to_bytes);
    marks.flat_map(|mark| bytes(mark).unwrap_or_else(|| vec![0; Position::STORED_BYTES])).collect()
}

/// The marks of the borrowed sinks in the `mark` of this many `logs`.
pub(super) fn direct_marks(mark: &[u8], logs: usize) -> DirectMarks {
    let rest = mark.get(logs * Position::STORED_BYTES..).filter(|rest| !rest.is_empty());
    rest.and_then(|rest| codec::decode(rest).ok()).unwrap_or_default()
}

fn with_direct_marks(mut mark: Vec<u8>, direct: &DirectMarks) -> Result<Vec<u8>, Fault> {
    if !direct.is_empty() {
        mark.extend(codec::encode(direct)?);
    }
    Ok(mark)
}

/// The mark of each log, and then pieces of no meaning. With one log, the first is `mark` itself.
pub(super) fn split_marks(mark: &[u8]) -> impl Iterator<Item = &[u8]> {
    mark.chunks(Position::STORED_BYTES)
}

impl RoutedStore {
    pub(crate) fn new(logs: Vec<StoreSink>, direct: DirectSinks) -> Self {
        Self { logs, direct, encoder: None, frame: Vec::new() }
    }

    /// Its committed mark, given that of its logs.
    pub(crate) fn committed_mark(&self, of_logs: Vec<u8>) -> Result<Vec<u8>, Fault> {
        with_direct_marks(of_logs, &self.direct.committed_marks())
    }

    /// Calls `write` with each log and the events that it takes. `write` removes the events that are rejected,
    /// and no output takes those any more. `rejected` grows by their number, even if there is then a fault.
    ///
    /// An output whose sink is borrowed is written there instead.
    pub(super) fn write_routed(
        &mut self,
        (batch, encodings): (&mut Batch, &Encodings),
        routed: &mut Routed,
        rejected: &mut u64,
        mut write: impl FnMut(&mut dyn Sink, &mut Batch, Option<&[u8]>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        routed.direct = self.direct.outputs().collect();
        let (encoded, rejected_before) = (encodings.whole.as_deref(), *rejected);
        let encoder = self
            .encoder
            .as_mut()
            .filter(|_| encoded.is_none() && !is_small(batch) && routed.is_taken_whole(&routed.direct));
        let has_frame = encoder.is_some_and(|encoder| encoder.encode(batch, &mut self.frame).is_ok());
        let encoded = if has_frame { Some(&self.frame[..]) } else { encoded };
        for (index, log) in self.logs.iter_mut().enumerate().take(routed.taken.len()) {
            let events = count(&routed.taken[index]) as usize;
            if events == 0 || routed.direct.contains(&index) {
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
        let is_unchanged = *rejected == rejected_before;
        self.direct.write(batch, &routed.taken, |output| encodings.share_of(output).filter(|_| is_unchanged))
    }
}

fn entries(batch: &Batch) -> impl Iterator<Item = Entry> {
    batch.runs().flat_map(|(_, entries)| entries).copied()
}

/// Takes from every output the events of the log at `index` that are not among `kept`. An event is rejected for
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
        let (mut marks, mut notices) = (split_marks(mark.unwrap_or_default()), self.direct.open());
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

    /// Only the logs and sinks that were written since the last flush are synced.
    fn flush(&mut self) -> Result<Flushed, Fault> {
        let (mut mark, mut syncs) = (Vec::new(), Vec::new());
        for log in &mut self.logs {
            let flushed = log.flush()?;
            mark.extend(flushed.mark);
            syncs.extend(flushed.sync);
        }
        let mark = with_direct_marks(mark, &self.direct.flush(&mut syncs)?)?;
        if syncs.is_empty() {
            return Ok(Flushed { mark, sync: None });
        }
        Ok(Flushed { mark, sync: Some(Box::new(|| syncs.into_iter().try_for_each(|sync| sync()))) })
    }

    fn housekeeping(&mut self) -> Option<&mut dyn Housekeeping> {
        Some(self.direct.housekeeping())
    }
}
