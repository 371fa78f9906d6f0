//! One event and its neighbours.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use fishweir::Batch;
use fishweir::event::EventId;
use fishweir::source::Allowance;

/// Picks an event and its neighbours out of the batches of its stream.
pub(super) struct Around {
    id: EventId,
    before: usize,
    after: usize,
    /// The latest events before it. Only the first batch may hold some that are not needed.
    earlier: VecDeque<Batch>,
    earlier_events: usize,
    /// How many events are still to be passed on, once it has been found.
    remaining: Option<usize>,
}

pub(super) fn parse_id(text: &str) -> Result<EventId, String> {
    text.parse().map_err(|error| format!("{error}; `cat --format json` shows each event's"))
}

impl Around {
    pub(super) fn new(id: EventId, before: usize, after: usize) -> Self {
        Self { id, before, after, earlier: VecDeque::new(), earlier_events: 0, remaining: None }
    }

    /// Takes the stream's next batch, and gives `emit` whatever is now known to be wanted.
    pub(super) fn pass(
        &mut self,
        batch: &mut Batch,
        mut emit: impl FnMut(&Batch) -> Result<()>,
    ) -> Result<()> {
        let mut first = 0;
        if self.remaining.is_none() {
            let found = batch.events().position(|event| event.id() == self.id);
            first = found.unwrap_or(batch.len());
            self.remember(batch, first);
            if found.is_none() {
                return Ok(());
            }
            let mut extra = self.earlier_events.saturating_sub(self.before);
            for mut earlier in self.earlier.drain(..) {
                keep_range(&mut earlier, std::mem::take(&mut extra), usize::MAX);
                emit(&earlier)?;
            }
        }
        let remaining = self.remaining.get_or_insert(self.after.saturating_add(1));
        keep_range(batch, first, *remaining);
        *remaining -= batch.len();
        emit(batch)
    }

    /// Copies the events just before index `end`. A frame also holds other streams, so it is not kept whole.
    fn remember(&mut self, batch: &Batch, end: usize) {
        let (mut copy, events) = (Batch::new(), end.min(self.before));
        copy.set_received(batch.received());
        self.earlier_events +=
            copy.extend_within(batch, end - events, Allowance { events, bytes: usize::MAX });
        self.earlier.push_back(copy);
        while let Some(oldest) = self.earlier.front().map(Batch::len)
            && self.earlier_events - oldest >= self.before
        {
            self.earlier_events -= oldest;
            self.earlier.pop_front();
        }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.remaining == Some(0)
    }

    pub(super) fn ensure_found(&self) -> Result<()> {
        ensure!(
            self.remaining.is_some(),
            "the event {} is not in the store, or a filter leaves it out",
            self.id
        );
        Ok(())
    }
}

fn keep_range(batch: &mut Batch, first: usize, count: usize) {
    let (wanted, mut indexes) = (first..first.saturating_add(count), 0..);
    batch.retain(|_| indexes.next().is_some_and(|index| wanted.contains(&index)));
}

#[cfg(test)]
mod tests {
    use fishweir::Timestamp;

    use super::*;

    #[test]
    fn the_context_does_not_depend_on_where_batches_end() {
        let all: Vec<u64> = (0..12).collect();
        for (size, target) in (1..=12).flat_map(|size| (0..12usize).map(move |target| (size, target))) {
            for (before, after) in [(0, 0), (1, 4), (5, 0), (usize::MAX, usize::MAX)] {
                let id = EventId { stream: fishweir::StreamId::default(), position: all[target] };
                let (mut around, mut shown) = (Around::new(id, before, after), Vec::new());
                for positions in all.chunks(size) {
                    let mut batch = Batch::new();
                    positions
                        .iter()
                        .for_each(|&position| batch.push(position, Timestamp::default(), b"text"));
                    let emit = |batch: &Batch| {
                        shown.extend(batch.events().map(|event| event.id().position));
                        Ok(())
                    };
                    around.pass(&mut batch, emit).unwrap();
                }
                assert_eq!(shown, all[target.saturating_sub(before)..=target.saturating_add(after).min(11)]);
            }
        }
    }
}
