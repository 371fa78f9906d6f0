//! The queue between a receiver's sockets and the pipeline.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use fishweir_event::source::{Flow, Turn};
use fishweir_event::{Batch, Changes, Notice, Receipt};
use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use crate::wire::{Collector, Load};

/// Senders wait once the queue holds this much. Each thread may go one batch past it.
const QUEUE_BYTES: usize = 8 << 20;
/// What a load takes beside its batch.
const LOAD_BYTES: usize = 512;
const SPARE_BATCHES: usize = 4;
const SPARE_BYTES: std::ops::Range<usize> = 256 << 10..2 << 20;
/// Senders choose when notices are made, so there are only this many in any minute.
const NOTICES_A_MINUTE: usize = 10;
/// How long a turn waits for the sockets to be drained, once the pipeline is stopping.
const STOPPING_WAIT: Duration = Duration::from_millis(5);

/// Names a load in the queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

struct Queued {
    ticket: Ticket,
    load: Load,
    receipt: Option<Receipt>,
    size_bytes: usize,
    /// How many of its events the pipeline has taken.
    taken: usize,
}

#[derive(Default)]
struct State {
    loads: VecDeque<Queued>,
    issued: u64,
    spares: Vec<Batch>,
    /// Notices and counts that came with no events.
    loose: Changes,
    recent_notices: VecDeque<Instant>,
    is_closed: bool,
}

pub(crate) struct Inbox {
    state: Mutex<State>,
    /// Changed only under the lock.
    queued_bytes: AtomicUsize,
    /// The pipeline would drop anything more, so it is better left with its senders.
    is_refusing: AtomicBool,
    has_news: Condvar,
    /// Senders wait for room one behind the other, so that a loud one cannot starve the rest.
    turnstile: tokio::sync::Mutex<()>,
    room_made: Notify,
    waker: Waker,
}

impl Inbox {
    pub(crate) fn new(waker: Waker) -> Self {
        Self {
            state: Mutex::default(),
            queued_bytes: AtomicUsize::new(0),
            is_refusing: AtomicBool::new(false),
            has_news: Condvar::new(),
            turnstile: tokio::sync::Mutex::default(),
            room_made: Notify::new(),
            waker,
        }
    }

    pub(crate) fn has_room(&self) -> bool {
        self.queued_bytes.load(Ordering::Acquire) < QUEUE_BYTES && !self.is_refusing.load(Ordering::Relaxed)
    }

    /// Waits in line until there is room.
    pub(crate) async fn room(&self) {
        let _place = self.turnstile.lock().await;
        while !self.has_room() {
            self.room_made.notified().await;
        }
    }

    /// Queues what `collector` holds. `receipt` hears once that, and all that came before it, is committed.
    pub(crate) fn submit(&self, collector: &mut Collector, receipt: Option<Receipt>) -> Option<Ticket> {
        let load = collector.take(|| self.state.lock().spares.pop().unwrap_or_default());
        if load.batch.is_empty() && load.read_bytes == 0 && receipt.is_none() {
            return None;
        }
        let size_bytes = LOAD_BYTES + load.batch.memory_bytes() + load.label_bytes;
        let mut state = self.state.lock();
        state.issued += 1;
        let (ticket, was_empty) = (Ticket(state.issued), state.loads.is_empty());
        state.loads.push_back(Queued { ticket, load, receipt, size_bytes, taken: 0 });
        self.queued_bytes.fetch_add(size_bytes, Ordering::Release);
        drop(state);
        if was_empty {
            self.announce();
        }
        Some(ticket)
    }

    /// Takes back the loads of one request, in the order of their tickets, unless the pipeline has begun on them.
    pub(crate) fn withdraw(&self, tickets: &[Ticket]) -> bool {
        let mut state = self.state.lock();
        let find = |loads: &VecDeque<Queued>, ticket| {
            loads.binary_search_by_key(ticket, |queued| queued.ticket).ok()
        };
        if tickets
            .first()
            .is_some_and(|first| find(&state.loads, first).is_none_or(|at| state.loads[at].taken > 0))
        {
            return false;
        }
        let loads = &mut state.loads;
        let withdrawn: Vec<_> =
            tickets.iter().filter_map(|ticket| loads.remove(find(loads, ticket)?)).collect();
        withdrawn.iter().for_each(|queued| self.release(queued));
        // Receipts call back as they are dropped, which must not happen under the lock.
        drop(state);
        true
    }

    pub(crate) fn notice(&self, make: impl FnOnce() -> Notice) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.recent_notices.retain(|at| now - *at < Duration::from_secs(60));
        if state.recent_notices.len().max(state.loose.notices.len()) < NOTICES_A_MINUTE {
            state.recent_notices.push_back(now);
            state.loose.notices.push(make());
            drop(state);
            self.announce();
        }
    }

    pub(crate) fn count_dropped(&self, events: u64) {
        self.state.lock().loose.dropped += events;
        self.announce();
    }

    /// Says that nothing more will be submitted.
    pub(crate) fn close(&self) {
        self.state.lock().is_closed = true;
        self.announce();
    }

    /// Gives the pipeline as much as the turn allows.
    pub(crate) fn hand_over(&self, turn: Turn<'_>) -> Flow {
        let Turn { batch, changes, allowance, stopping, discarding, .. } = turn;
        self.is_refusing.fetch_or(discarding, Ordering::Relaxed);
        let mut state = self.state.lock();
        if stopping && state.loads.is_empty() && !state.is_closed {
            self.has_news.wait_for(&mut state, STOPPING_WAIT);
        }
        changes.notices.append(&mut state.loose.notices);
        changes.dropped += std::mem::take(&mut state.loose.dropped);
        while !allowance.is_none()
            && batch.buffer().len() < allowance.bytes
            && changes.receipts.len() < allowance.events
            && let Some(queued) = state.loads.front_mut()
        {
            let from = &mut queued.load.batch;
            let (events, is_large) = (from.len(), from.buffer().len() >= 64 << 10);
            if batch.is_empty() {
                batch.set_received(from.received());
            } else if is_large || from.received().since(batch.received()) > Duration::from_millis(100) {
                break;
            }
            if queued.taken > 0
                || batch.len() + events > allowance.events
                || from.buffer().len() > 2 * allowance.bytes
            {
                queued.taken += batch.extend_within(from, queued.taken, allowance);
                if queued.taken < events {
                    break;
                }
            } else if is_large {
                std::mem::swap(batch, from);
            } else {
                batch.extend(from);
            }
            let Some(queued) = state.loads.pop_front() else { break };
            self.release(&queued);
            let Queued {
                load: Load { batch: mut emptied, read_bytes, filtered, unparsed, .. }, receipt, ..
            } = queued;
            changes.receipts.extend(receipt);
            changes.read_bytes += read_bytes;
            changes.filtered += filtered;
            changes.unparsed += unparsed;
            if state.spares.len() < SPARE_BATCHES && SPARE_BYTES.contains(&emptied.memory_bytes()) {
                emptied.clear();
                state.spares.push(emptied);
            }
        }
        match (state.loads.is_empty(), state.is_closed) {
            (true, true) => Flow::Done,
            (true, false) if !stopping => Flow::Idle(Duration::MAX),
            _ => Flow::More,
        }
    }

    fn release(&self, queued: &Queued) {
        if self.queued_bytes.fetch_sub(queued.size_bytes, Ordering::Release) >= QUEUE_BYTES {
            self.room_made.notify_one();
        }
    }

    fn announce(&self) {
        self.waker.wake_by_ref();
        self.has_news.notify_one();
    }
}
