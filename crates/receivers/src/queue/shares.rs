//! Shares the queue among senders while the pipeline takes less than they send, as it does under a rate limit.
//!
//! Senders then take turns, so a quiet one does not wait behind the backlog of a noisy one. Each sender's events
//! stay in order.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use fishweir_event::source::Allowance;
use fishweir_event::{Batch, Changes, Flags};
use tokio::sync::Notify;

use super::{QUEUE_BYTES, Queue, State};
use crate::wire::Collected;

/// The room beyond [`QUEUE_BYTES`], for senders that have little or nothing queued.
const RESERVE_BYTES: usize = 4 << 20;

/// One connection, one request, or the datagrams of one host.
pub(crate) struct Sender {
    /// Senders take turns in this order. Those that have the same number share a turn, first come first served.
    pub(super) number: AtomicU64,
    pub(super) queued_bytes: AtomicUsize,
    pub(super) emptied: Notify,
}

impl Sender {
    pub(crate) fn new() -> Arc<Self> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed).into();
        Arc::new(Self { number, queued_bytes: AtomicUsize::new(0), emptied: Notify::new() })
    }

    /// Makes it share a turn with the others that have this `identity`. It must have nothing queued.
    pub(crate) fn identify(&self, identity: impl Hash) {
        self.number.store(hash(identity), Ordering::Relaxed);
    }

    fn queued_bytes(&self) -> usize {
        self.queued_bytes.load(Ordering::Acquire)
    }
}

fn hash(identity: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    identity.hash(&mut hasher);
    hasher.finish()
}

/// The senders of datagrams that have something queued, by a hash of their labels.
#[derive(Default)]
pub(crate) struct DatagramSenders {
    senders: HashMap<u64, Arc<Sender>>,
    /// How many more may be looked up before those with nothing queued are removed.
    uses_left: usize,
}

/// An event is taken whole, however small its sender's share. The sender then misses turns until the others have had as much.
#[derive(Default)]
pub(super) struct Overdrafts {
    /// The sum of one sender's shares in all rounds so far.
    given_bytes: u64,
    /// For each overdrawn sender's number, the value of `given_bytes` at which its turns resume.
    repaid_at: HashMap<u64, u64>,
}

impl Overdrafts {
    fn add(&mut self, sender: u64, bytes: usize) {
        if bytes > 0 {
            *self.repaid_at.entry(sender).or_insert(self.given_bytes) += bytes as u64;
        }
    }

    /// Removes the overdrawn from `senders`. If that would be all of them, those that owe least stay.
    fn leave_out<T>(&mut self, senders: &mut BTreeMap<u64, T>) {
        let first = senders.keys().map(|sender| self.repaid_at.get(sender).copied().unwrap_or(0)).min();
        self.given_bytes = self.given_bytes.max(first.unwrap_or(0));
        self.repaid_at.retain(|_, at| *at > self.given_bytes);
        senders.retain(|sender, _| !self.repaid_at.contains_key(sender));
    }
}

impl Queue {
    /// Whether senders take turns.
    pub(crate) fn is_shared(&self) -> bool {
        self.is_throttled.load(Ordering::Relaxed) && !self.is_refusing.load(Ordering::Relaxed)
    }

    fn has_reserve(&self) -> bool {
        self.is_shared() && self.queued_bytes.load(Ordering::Acquire) < QUEUE_BYTES + RESERVE_BYTES
    }

    pub(crate) fn has_room_for(&self, sender: &Sender) -> bool {
        self.has_room() || (sender.queued_bytes() == 0 && self.has_reserve())
    }

    /// Waits in line until there is room, or until `sender` may use the reserve.
    pub(crate) async fn room_for(&self, sender: &Sender) {
        let reserve = async {
            while sender.queued_bytes() > 0 || !self.has_reserve() {
                sender.emptied.notified().await;
            }
        };
        tokio::select! {
            biased;
            () = self.room() => {}
            () = reserve => {}
        }
    }

    /// Queues the datagrams of each host apart. If the queue is full, it drops those of the hosts that have more
    /// than their share of it, and returns how many. The kernel would drop those of any host.
    pub(crate) fn submit_by_host(&self, collected: &Collected, senders: &mut DatagramSenders) -> u64 {
        let (from, mut parts) = (&collected.batch, BTreeMap::<u64, Collected>::new());
        for (run, entries) in from.runs() {
            let part = parts.entry(hash(&run.metadata.host)).or_default();
            part.batch.set_received(from.received());
            part.batch.push_run(run.clone());
            for entry in entries {
                part.batch.push_copy(from, entry);
                part.unparsed += u64::from(entry.flags.contains(Flags::UNPARSED));
            }
        }
        let (mut dropped, mut read_bytes, mut events) = (0, collected.read_bytes, from.len());
        let label_bytes = collected.label_bytes / parts.len().max(1);
        for (host, mut part) in parts {
            part.read_bytes = take_part(&mut read_bytes, part.batch.len(), events);
            (events, part.label_bytes) = (events - part.batch.len(), label_bytes);
            let sender = senders.get(host);
            let is_within_share = sender.queued_bytes() < QUEUE_BYTES / (senders.senders.len() + 1);
            if self.has_room() || (is_within_share && self.has_reserve()) {
                self.push(part, None, &sender);
            } else {
                dropped += part.batch.len() as u64;
            }
        }
        if (dropped, collected.filtered, read_bytes) != (0, 0, 0) {
            let pending = &mut self.state.lock().pending;
            pending.dropped += dropped;
            pending.filtered += collected.filtered;
            pending.read_bytes += read_bytes;
            // A queue with entries is polled anyway.
            if self.queued_bytes.load(Ordering::Acquire) == 0 {
                self.wake_pipeline();
            }
        }
        dropped
    }

    /// Fills `batch` from all senders evenly. What one does not need goes to the others.
    pub(super) fn fill_evenly(
        &self,
        state: &mut State,
        (batch, changes): (&mut Batch, &mut Changes),
        allowance: Allowance,
    ) {
        let mut by_sender = BTreeMap::<u64, VecDeque<usize>>::new();
        for (index, entry) in state.entries.iter().enumerate() {
            by_sender.entry(entry.sender.number.load(Ordering::Relaxed)).or_default().push_back(index);
        }
        state.overdrafts.leave_out(&mut by_sender);
        let next = by_sender.split_off(&state.next_sender);
        let mut line: VecDeque<_> = next.into_iter().chain(by_sender).collect();
        let (mut part, mut newest) = (Batch::new(), None);
        let used = |batch: &Batch, changes: &Changes| {
            (batch.len().max(changes.receipts.len()), batch.buffer().len())
        };
        // The share stays the same until every sender has had it.
        let (mut share, mut left_in_round) = (allowance, 0);
        while let (events, bytes) = used(batch, changes)
            && events < allowance.events
            && bytes < allowance.bytes
            && let Some((number, mut indexes)) = line.pop_front()
        {
            if left_in_round == 0 {
                left_in_round = line.len() + 1;
                share.events = ((allowance.events - events) / left_in_round).max(1);
                share.bytes = ((allowance.bytes - bytes) / left_in_round).max(1);
                state.overdrafts.given_bytes += share.bytes as u64;
            }
            left_in_round -= 1;
            let end = (events + share.events, bytes + share.bytes);
            while let Some(&index) = indexes.front() {
                let (events, bytes) = used(batch, changes);
                if events >= end.0 || bytes >= end.1 {
                    break;
                }
                let entry = &mut state.entries[index];
                part.clear();
                part.set_received(entry.collected.batch.received());
                entry.take(&mut part, changes, Allowance { events: end.0 - events, bytes: end.1 - bytes });
                batch.merge(&part);
                newest = newest.max(Some(part.received()));
                if entry.taken == entry.collected.batch.len() {
                    self.finish(state, index, changes);
                    indexes.pop_front();
                }
            }
            state.overdrafts.add(number, batch.buffer().len().saturating_sub(end.1 + share.bytes));
            state.next_sender = number.wrapping_add(1);
            line.extend((!indexes.is_empty()).then_some((number, indexes)));
        }
        if line.is_empty() {
            state.next_sender = 0;
        }
        batch.set_received(newest.unwrap_or(batch.received()));
        state.entries.retain(|entry| !entry.is_finished);
    }
}

impl DatagramSenders {
    fn get(&mut self, host: u64) -> Arc<Sender> {
        if self.uses_left == 0 {
            self.senders.retain(|_, sender| sender.queued_bytes() > 0);
            self.uses_left = self.senders.len() + 1;
        }
        self.uses_left -= 1;
        self.senders.entry(host).or_insert_with(Sender::new).clone()
    }
}

/// Takes the part of `bytes` that belongs to `part` of `whole` events.
pub(super) fn take_part(bytes: &mut u64, part: usize, whole: usize) -> u64 {
    let taken = if part < whole { *bytes * part as u64 / whole as u64 } else { *bytes };
    *bytes -= taken;
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sender_of_large_events_misses_turns_until_the_others_have_had_as_much() {
        let (mut overdrafts, mut taken) = (Overdrafts::default(), [0usize; 2]);
        for _ in 0..10_000 {
            let mut senders = BTreeMap::from([(0, 20_000), (1, 40)]);
            overdrafts.leave_out(&mut senders);
            overdrafts.given_bytes += 10;
            for (sender, event_bytes) in senders {
                taken[sender as usize] += event_bytes;
                overdrafts.add(sender, event_bytes - 10);
            }
        }
        assert!(taken[1] > taken[0] / 2 && taken[0] > taken[1] / 2, "{taken:?}");
    }
}
