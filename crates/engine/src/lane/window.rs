//! Tracks which batches are delivered, and so may be committed.
//!
//! A batch is *offered* when the writer or a `Pull` consumer takes it. It is *delivered* once the sink has synced
//! it, or the consumer has acknowledged it.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

/// An item's sequence number, in the order of admission.
pub(crate) type Seq = u64;

/// Stands for everything that had been written when a sink was flushed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FlushTicket {
    epoch: u64,
    end: Seq,
}

#[derive(Debug)]
struct Slot<T> {
    item: T,
    delivered: bool,
}

/// The uncommitted items, oldest first. Only a prefix in which every item is delivered can commit.
#[derive(Debug, Default)]
pub(crate) struct CommitWindow<T> {
    slots: VecDeque<Slot<T>>,
    /// The oldest uncommitted item.
    first: Seq,
    /// The end of the delivered prefix.
    delivered_end: Seq,
    /// The first item that has not been offered since the last redelivery.
    next: Seq,
    /// Items before `next` that were given back.
    returned: BTreeSet<Seq>,
    /// The number of redeliveries so far. A ticket from an earlier epoch is void.
    epoch: u64,
}

impl<T> CommitWindow<T> {
    /// Adds an item. One that has nothing to deliver is never offered, but still commits in its turn.
    pub(crate) fn admit(&mut self, item: T, needs_delivery: bool) {
        self.slots.push_back(Slot { item, delivered: !needs_delivery });
        self.advance();
    }

    /// The sequence numbers of the uncommitted items.
    pub(crate) fn seqs(&self) -> Range<Seq> {
        self.first..self.first + self.slots.len() as u64
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// About how many items wait to be offered. It is zero only if none does.
    pub(crate) fn waiting(&self) -> usize {
        self.returned.len() + self.slots.len() - (self.next - self.first) as usize
    }

    /// The items that have never been offered, newest first.
    pub(crate) fn unoffered(&self) -> impl Iterator<Item = &T> {
        self.slots.range((self.next - self.first) as usize..).rev().map(|slot| &slot.item)
    }

    /// The oldest item that waits for delivery.
    pub(crate) fn offer(&mut self) -> Option<(Seq, &mut T)> {
        let seq = self.returned.pop_first().unwrap_or(self.next);
        if seq == self.next && self.slot(seq).is_some() {
            self.next += 1;
            self.advance();
        }
        self.get_mut(seq).map(|item| (seq, item))
    }

    pub(crate) fn get_mut(&mut self, seq: Seq) -> Option<&mut T> {
        self.slot(seq).map(|slot| &mut slot.item)
    }

    /// Makes an item that was offered, and is not delivered, available again.
    pub(crate) fn give_back(&mut self, seq: Seq) {
        if seq < self.next && self.slot(seq).is_some_and(|slot| !slot.delivered) {
            self.returned.insert(seq);
        }
    }

    /// Marks one offered item as delivered.
    pub(crate) fn acknowledge(&mut self, seq: Seq) {
        if seq < self.next
            && !self.returned.contains(&seq)
            && let Some(slot) = self.slot(seq)
        {
            slot.delivered = true;
            self.advance();
        }
    }

    /// A ticket for every item offered so far.
    pub(crate) fn ticket(&self) -> FlushTicket {
        FlushTicket { epoch: self.epoch, end: self.next }
    }

    /// The items that `ticket` would mark as delivered, unless it is void.
    pub(crate) fn undelivered(&self, ticket: FlushTicket) -> Option<Range<Seq>> {
        (ticket.epoch == self.epoch).then_some(self.delivered_end..ticket.end)
    }

    /// Marks the items of `ticket` as delivered. Returns false, and does nothing, if there has been a
    /// redelivery since it was made: what it synced has been undone, or soon will be.
    #[must_use]
    pub(crate) fn synced(&mut self, ticket: FlushTicket) -> bool {
        let current = ticket.epoch == self.epoch;
        if current {
            (self.delivered_end..ticket.end).for_each(|seq| self.acknowledge(seq));
        }
        current
    }

    /// Makes every undelivered item available again, and voids every ticket.
    pub(crate) fn redeliver(&mut self) {
        self.epoch += 1;
        self.next = self.delivered_end;
        self.returned.clear();
    }

    /// The number of items in the delivered prefix.
    pub(crate) fn ready(&self) -> usize {
        (self.delivered_end - self.first) as usize
    }

    /// The delivered prefix.
    pub(crate) fn ready_items(&mut self) -> impl Iterator<Item = &mut T> {
        let ready = self.ready();
        self.slots.iter_mut().take(ready).map(|slot| &mut slot.item)
    }

    /// Removes the first `count` items of the delivered prefix, which have been committed.
    pub(crate) fn commit(&mut self, count: usize) -> impl Iterator<Item = T> {
        let count = count.min(self.ready());
        self.first += count as u64;
        self.slots.drain(..count).map(|slot| slot.item)
    }

    /// Gives up every item.
    pub(crate) fn abandon(&mut self) -> Vec<T> {
        let end = self.seqs().end;
        (self.first, self.delivered_end) = (end, end);
        self.redeliver();
        self.slots.drain(..).map(|slot| slot.item).collect()
    }

    fn slot(&mut self, seq: Seq) -> Option<&mut Slot<T>> {
        self.slots.get_mut(usize::try_from(seq.checked_sub(self.first)?).ok()?)
    }

    fn advance(&mut self) {
        while self.slot(self.delivered_end).is_some_and(|slot| slot.delivered) {
            self.delivered_end += 1;
        }
        while self.slot(self.next).is_some_and(|slot| slot.delivered) {
            self.next += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

        /// The model is a file that is cut back to its committed length at each redelivery.
        #[test]
        fn a_sink_that_rewinds_ends_with_each_item_once_and_in_order(
            actions in prop::collection::vec(0..12u8, 0..200),
        ) {
            let mut window = CommitWindow::default();
            let (mut admitted, mut committed, mut file) = (Vec::new(), Vec::new(), Vec::new());
            let (mut tickets, mut mark) = (VecDeque::new(), 0);
            let drain = [3, 6, 8, 10].repeat(200);
            for action in actions.into_iter().chain(drain) {
                match action {
                    0..=2 => {
                        let item = (admitted.len(), action != 0);
                        admitted.push(item);
                        window.admit(item, item.1);
                    }
                    3..=5 => file.extend(window.offer().map(|(_, item)| *item)),
                    6 | 7 => tickets.push_back((window.ticket(), file.len())),
                    8 | 9 => {
                        if let Some((ticket, length)) = tickets.pop_front() && window.synced(ticket) {
                            mark = length;
                        }
                    }
                    10 => {
                        committed.extend(window.commit(usize::MAX));
                        let with_events: Vec<_> = committed.iter().copied().filter(|item| item.1).collect();
                        prop_assert_eq!(&file[..mark], &with_events[..]);
                    }
                    _ => {
                        window.redeliver();
                        file.truncate(mark);
                    }
                }
            }
            prop_assert!(window.synced(window.ticket()));
            committed.extend(window.commit(usize::MAX));
            prop_assert_eq!(&committed, &admitted);
            admitted.retain(|item| item.1);
            prop_assert_eq!(file, admitted);
        }

        #[test]
        fn acknowledgements_in_any_order_commit_exactly_the_acknowledged_prefix(
            actions in prop::collection::vec((0..4u8, any::<prop::sample::Index>()), 0..200),
        ) {
            let mut window = CommitWindow::default();
            let (mut acknowledged, mut held, mut committed) = (Vec::new(), Vec::new(), 0);
            for (action, pick) in actions {
                match action {
                    0 => {
                        window.admit((), true);
                        acknowledged.push(false);
                    }
                    1 => {
                        let free = |seq: &Seq| !acknowledged[*seq as usize] && !held.contains(seq);
                        let oldest = (0..acknowledged.len() as Seq).find(free);
                        prop_assert_eq!(window.waiting() > 0, oldest.is_some());
                        prop_assert_eq!(window.offer().map(|(seq, ())| seq), oldest);
                        held.extend(oldest);
                    }
                    _ if held.is_empty() => {}
                    2 => window.give_back(held.swap_remove(pick.index(held.len()))),
                    _ => {
                        let seq = held.swap_remove(pick.index(held.len()));
                        window.acknowledge(seq);
                        acknowledged[seq as usize] = true;
                    }
                }
                committed += window.commit(usize::MAX).count();
                prop_assert_eq!(committed, acknowledged.iter().take_while(|done| **done).count());
            }
        }
    }
}
