//! The queue between a receiver's sockets and the pipeline.

mod shares;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use fishweir_event::source::{Allowance, Flow, Turn};
use fishweir_event::{Batch, Changes, Notice, Receipt};
use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use crate::wire::{Collected, Collector};
pub(crate) use shares::{DatagramSenders, Sender};
use shares::{Overdrafts, take_part};

/// Senders wait once the queue holds this much. Each thread may go one batch past it.
const QUEUE_BYTES: usize = 8 << 20;
/// The memory that a queue entry takes apart from its batch.
const ENTRY_BYTES: usize = 512;
const SPARE_BATCHES: usize = 4;
const SPARE_BYTES: std::ops::Range<usize> = 256 << 10..2 << 20;
/// A sender can provoke notices at will, so they are limited to this many in any minute.
const NOTICES_A_MINUTE: usize = 10;
/// How long a turn waits for the sockets to be drained, once the pipeline is stopping.
const STOPPING_WAIT: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EntryId(u64);

struct Entry {
    id: EntryId,
    collected: Collected,
    receipt: Option<Receipt>,
    size_bytes: usize,
    /// How many of the entry's events the pipeline has taken.
    taken: usize,
    sender: Arc<Sender>,
    /// All of it has been taken, and it is about to be removed.
    is_finished: bool,
}

impl Entry {
    /// Copies its next events until `batch` reaches `allowance`. Their bytes count at once, as a limit needs.
    fn take(&mut self, batch: &mut Batch, changes: &mut Changes, allowance: Allowance) {
        let Collected { batch: from, read_bytes, .. } = &mut self.collected;
        let copied = batch.extend_within(from, self.taken, allowance);
        changes.read_bytes += take_part(read_bytes, copied, from.len() - self.taken);
        self.taken += copied;
    }
}

#[derive(Default)]
struct State {
    entries: VecDeque<Entry>,
    issued: u64,
    /// The number of the sender whose turn is next.
    next_sender: u64,
    overdrafts: Overdrafts,
    spares: Vec<Batch>,
    /// Notices and counts that came with no events.
    pending: Changes,
    recent_notices: VecDeque<Instant>,
    is_closed: bool,
}

pub(crate) struct Queue {
    state: Mutex<State>,
    /// Changed only under the lock.
    queued_bytes: AtomicUsize,
    /// Set once the pipeline would drop further events, which are then better left with their senders.
    is_refusing: AtomicBool,
    /// Whether the pipeline's last allowance for events was less than a whole batch.
    is_throttled: AtomicBool,
    changed: Condvar,
    /// Senders take this lock to wait for room in order, so that a busy sender cannot starve the others.
    waiting_order: tokio::sync::Mutex<()>,
    room_made: Notify,
    waker: Waker,
}

impl Queue {
    pub(crate) fn new(waker: Waker) -> Self {
        Self {
            state: Mutex::default(),
            queued_bytes: AtomicUsize::new(0),
            is_refusing: AtomicBool::new(false),
            is_throttled: AtomicBool::new(false),
            changed: Condvar::new(),
            waiting_order: tokio::sync::Mutex::default(),
            room_made: Notify::new(),
            waker,
        }
    }

    pub(crate) fn has_room(&self) -> bool {
        self.queued_bytes.load(Ordering::Acquire) < QUEUE_BYTES && !self.is_refusing.load(Ordering::Relaxed)
    }

    /// Waits in line until there is room.
    pub(crate) async fn room(&self) {
        let _place = self.waiting_order.lock().await;
        while !self.has_room() {
            self.room_made.notified().await;
        }
    }

    /// Takes the events out of `collector`.
    pub(crate) fn collect(&self, collector: &mut Collector) -> Collected {
        collector.take(|| self.state.lock().spares.pop().unwrap_or_default())
    }

    /// Queues `collected`. `receipt` is called once its events and all earlier ones of `sender` are committed.
    pub(crate) fn push(
        &self,
        collected: Collected,
        receipt: Option<Receipt>,
        sender: &Arc<Sender>,
    ) -> Option<EntryId> {
        if collected.batch.is_empty() && collected.read_bytes == 0 && receipt.is_none() {
            return None;
        }
        let size_bytes = ENTRY_BYTES + collected.batch.memory_bytes() + collected.label_bytes;
        let mut state = self.state.lock();
        state.issued += 1;
        let (id, was_empty) = (EntryId(state.issued), state.entries.is_empty());
        sender.queued_bytes.fetch_add(size_bytes, Ordering::Release);
        let sender = sender.clone();
        state.entries.push_back(Entry {
            id,
            collected,
            receipt,
            size_bytes,
            taken: 0,
            sender,
            is_finished: false,
        });
        self.queued_bytes.fetch_add(size_bytes, Ordering::Release);
        drop(state);
        if was_empty {
            self.wake_pipeline();
        }
        Some(id)
    }

    /// Removes the entries of one request, given their `ids` in order. Returns false, and removes nothing, if
    /// the pipeline has already taken some of the request's events.
    pub(crate) fn withdraw(&self, ids: &[EntryId]) -> bool {
        let mut state = self.state.lock();
        let find = |entries: &VecDeque<Entry>, id| entries.binary_search_by_key(id, |entry| entry.id).ok();
        let is_taken = |id| find(&state.entries, id).is_none_or(|at| state.entries[at].taken > 0);
        if ids.first().is_some_and(is_taken) {
            return false;
        }
        let entries = &mut state.entries;
        let withdrawn: Vec<_> = ids.iter().filter_map(|id| entries.remove(find(entries, id)?)).collect();
        withdrawn.iter().for_each(|entry| self.release(entry));
        // Receipts call back as they are dropped, which must not happen under the lock.
        drop(state);
        true
    }

    pub(crate) fn notice(&self, make: impl FnOnce() -> Notice) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.recent_notices.retain(|at| now - *at < Duration::from_secs(60));
        if state.recent_notices.len().max(state.pending.notices.len()) < NOTICES_A_MINUTE {
            state.recent_notices.push_back(now);
            state.pending.notices.push(make());
            drop(state);
            self.wake_pipeline();
        }
    }

    pub(crate) fn count_dropped(&self, events: u64) {
        self.state.lock().pending.dropped += events;
        self.wake_pipeline();
    }

    /// Signals that nothing more will be submitted.
    pub(crate) fn close(&self) {
        self.state.lock().is_closed = true;
        self.wake_pipeline();
    }

    /// Moves as many queued events into `turn` as its allowance permits.
    pub(crate) fn fill_turn(&self, turn: Turn<'_>) -> Flow {
        let Turn { batch, changes, allowance, stopping, discarding, .. } = turn;
        self.is_refusing.fetch_or(discarding, Ordering::Relaxed);
        let mut state = self.state.lock();
        if stopping && state.entries.is_empty() && !state.is_closed {
            self.changed.wait_for(&mut state, STOPPING_WAIT);
        }
        changes.notices.append(&mut state.pending.notices);
        changes.dropped += std::mem::take(&mut state.pending.dropped);
        changes.filtered += std::mem::take(&mut state.pending.filtered);
        changes.read_bytes += std::mem::take(&mut state.pending.read_bytes);
        if !allowance.is_none() {
            self.is_throttled.store(allowance != Allowance::FULL, Ordering::Relaxed);
            if allowance == Allowance::FULL {
                self.fill_in_order(&mut state, (batch, changes), allowance);
            } else {
                self.fill_evenly(&mut state, (batch, changes), allowance);
            }
        }
        match (state.entries.is_empty(), state.is_closed) {
            (true, true) => Flow::Done,
            (true, false) if !stopping => Flow::Idle(Duration::MAX),
            _ => Flow::More,
        }
    }

    fn fill_in_order(
        &self,
        state: &mut State,
        (batch, changes): (&mut Batch, &mut Changes),
        allowance: Allowance,
    ) {
        while batch.buffer().len() < allowance.bytes
            && changes.receipts.len() < allowance.events
            && let Some(entry) = state.entries.front_mut()
        {
            let from = &mut entry.collected.batch;
            let (events, is_large) = (from.len(), from.buffer().len() >= 64 << 10);
            if batch.is_empty() {
                batch.set_received(from.received());
            } else if is_large || from.received().since(batch.received()) > Duration::from_millis(100) {
                break;
            }
            if entry.taken > 0
                || batch.len() + events > allowance.events
                || from.buffer().len() > 2 * allowance.bytes
            {
                entry.take(batch, changes, allowance);
                if entry.taken < events {
                    break;
                }
            } else if is_large {
                std::mem::swap(batch, from);
            } else {
                batch.extend(from);
            }
            self.finish(state, 0, changes);
            state.entries.pop_front();
        }
    }

    /// Hands over the receipt and the counts of the entry at `index`, whose events have all been taken.
    fn finish(&self, state: &mut State, index: usize, changes: &mut Changes) {
        let entry = &mut state.entries[index];
        self.release(entry);
        entry.is_finished = true;
        let Collected { batch: mut emptied, read_bytes, filtered, unparsed, rejected, .. } =
            std::mem::take(&mut entry.collected);
        changes.receipts.extend(entry.receipt.take());
        changes.read_bytes += read_bytes;
        changes.filtered += filtered;
        changes.unparsed += unparsed;
        changes.dropped += rejected;
        if state.spares.len() < SPARE_BATCHES && SPARE_BYTES.contains(&emptied.memory_bytes()) {
            emptied.clear();
            state.spares.push(emptied);
        }
    }

    fn release(&self, entry: &Entry) {
        let is_emptied =
            entry.sender.queued_bytes.fetch_sub(entry.size_bytes, Ordering::Release) == entry.size_bytes;
        if self.queued_bytes.fetch_sub(entry.size_bytes, Ordering::Release) >= QUEUE_BYTES {
            self.room_made.notify_one();
        }
        if is_emptied && self.is_shared() {
            entry.sender.emptied.notify_one();
        }
    }

    fn wake_pipeline(&self) {
        self.waker.wake_by_ref();
        self.changed.notify_one();
    }
}
