//! The worker that syncs a group, commits it in one transaction, and then tells those who wait for it.

use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Now, Receipt};
use fishweir_governor::Amount;
use parking_lot::Mutex;

use crate::board::Board;
use crate::books::Books;
use crate::journal::Journal;
use crate::lane::{Entry, Flight, Flush, Lane};
use crate::retry::Retry;
use crate::rewinds::Lookout;
use crate::stage::{Wait, Work};
use crate::window::Ticket;
use crate::writer::GROUP_DELAY;
use crate::{Error, Report};

/// How long a lane keeps its pooled buffers after its last commit.
const POOL_LIFE: Duration = Duration::from_secs(2);
const STATE: &str = "state";

/// A group that is in the journal, and not known to be committed.
struct Commit {
    generation: u64,
    parcels: usize,
    cost: Amount,
    mark: Option<Vec<u8>>,
    receipts: Vec<Receipt>,
    totals: Report,
    retry_at: Duration,
}

pub(crate) struct Committer {
    lane: Arc<Lane>,
    board: Arc<Board>,
    journal: Arc<Mutex<Journal>>,
    books: Box<dyn Books>,
    pub(crate) lookout: Option<Lookout>,
    /// Taking a flush and syncing it are two steps, so that a simulation can write in between.
    taken: Option<Flush>,
    synced: Option<(Ticket, Vec<u8>)>,
    commit: Option<Commit>,
    committed_at: Duration,
    retry: Retry,
}

impl Committer {
    pub(crate) fn new(
        lane: &Arc<Lane>,
        board: &Arc<Board>,
        journal: &Arc<Mutex<Journal>>,
        books: Box<dyn Books>,
    ) -> Self {
        Self {
            lane: lane.clone(),
            board: board.clone(),
            journal: journal.clone(),
            books,
            lookout: None,
            taken: None,
            synced: None,
            commit: None,
            committed_at: Duration::ZERO,
            retry: Retry::default(),
        }
    }

    fn sync(&mut self, Flush { ticket, mark, syncs }: Flush) {
        match syncs.into_iter().try_for_each(|sync| sync()) {
            Ok(()) => self.synced = Some((ticket, mark)),
            Err(fault) => {
                let mut flight = self.lane.lock();
                (flight.sync_fault, flight.syncing) = (Some(fault), false);
                // A later sync could report success for the pages that this one dropped.
                let _void = flight.flush.take();
                drop(flight);
                self.lane.writer.raise();
            }
        }
    }

    /// When to commit what needs no flush: changes that have no events, or that a consumer has acknowledged.
    fn deadline(&self, flight: &Flight, now: Now) -> Option<Duration> {
        let (ready, places) = (flight.window.ready() as u64, flight.window.places());
        if !flight.notices.is_empty() {
            return Some(Duration::ZERO);
        }
        let deadline = (ready > 0).then(|| flight.commit_deadline(places.start))?;
        Some(match deadline {
            _ if deadline.is_zero() || self.board.stop_deadline(now).is_some() => Duration::ZERO,
            // The events behind them are due too, and one commit can hold both.
            _ if places.start + ready < places.end => deadline.saturating_add(GROUP_DELAY),
            _ => deadline,
        })
    }

    /// Starts on the next sync or the next group.
    fn gather(&mut self, now: Now) -> Wait {
        let mut flight = self.lane.lock();
        let (mut mark, deadline) = (None, self.deadline(&flight, now));
        if let Some((ticket, synced_mark)) = self.synced.take() {
            if !flight.window.synced(ticket) {
                flight.syncing = false;
                self.lane.writer.raise();
                return Wait::Nothing;
            }
            mark = Some(synced_mark);
        } else if let Some(flush) = flight.flush.take() {
            (flight.syncing, self.taken) = (true, Some(flush));
            return Wait::Nothing;
        } else if deadline.is_none_or(|deadline| now.monotonic < deadline) {
            let pool_ends = self.committed_at + POOL_LIFE;
            if now.monotonic >= pool_ends {
                flight.memory.empty_pool();
            }
            let next_look = self.lookout.as_ref().and_then(Lookout::deadline);
            let wait = Wait::earliest([flight.memory.has_pool().then_some(pool_ends), next_look, deadline]);
            return if flight.closed { Wait::Done } else { wait };
        }
        let entries: Vec<Entry> = flight.window.ready_items().filter_map(|it| it.entry.take()).collect();
        let notices = std::mem::take(&mut flight.notices);
        drop(flight);

        let (parcels, mut receipts, mut totals) = (entries.len(), Vec::new(), Report::default());
        let cost = entries.iter().fold(Amount::NONE, |sum, entry| sum.plus(entry.cost));
        let mut journal = self.journal.lock();
        for mut entry in entries {
            if let Err(fault) = self.books.enter(&mut entry, &mut journal.group, &mut totals) {
                self.board.fail(Error::from_fault(STATE, fault));
                return Wait::Done;
            }
            if let (Some(feeds), Some(seen)) = (&journal.feeds, &entry.seen) {
                feeds.observe(seen, now.wall);
            }
            receipts.append(&mut entry.changes.receipts);
        }
        notices.into_iter().for_each(|notice| journal.group.notice(notice));
        if let Some(mark) = &mark {
            journal.group.set_mark(&self.lane.name, mark.clone());
        }
        let (generation, retry_at) = (journal.generation, Duration::ZERO);
        self.commit = Some(Commit { generation, parcels, cost, mark, receipts, totals, retry_at });
        Wait::Nothing
    }

    fn commit(&mut self, mut commit: Commit, now: Now) -> Wait {
        let mut journal = self.journal.lock();
        if let Err(error) = journal.commit(commit.generation, now.wall) {
            drop(journal);
            let answer = self.retry.failed(&self.board, STATE, error.into_fault(), now);
            self.lane.store_notices(answer.notice);
            let Some(retry_at) = answer.retry_at else { return Wait::Done };
            commit.retry_at = retry_at;
            self.commit = Some(commit);
            return Wait::Until(retry_at);
        }
        self.board.ledger.lock().clone_from(journal.state.ledger());
        drop(journal);
        self.committed_at = now.monotonic;
        self.board.report().add(&commit.totals);
        let notice = self.books.committed(commit.mark.as_deref());
        self.lane.store_notices(notice.inspect(|notice| self.board.publish(notice)));
        self.board.gate.committed(commit.cost, &self.board.ledger, now.monotonic);

        let mut flight = self.lane.lock();
        if commit.mark.is_some() {
            (flight.mark, flight.syncing) = (commit.mark, false);
        }
        flight.company.commit(commit.receipts.len(), now.monotonic);
        flight.release(commit.parcels);
        drop(flight);
        self.lane.writer.raise();
        commit.receipts.into_iter().for_each(Receipt::commit);
        self.lane.store_notices(self.retry.succeeded(&self.board, STATE));
        Wait::Nothing
    }
}

impl Work for Committer {
    fn step(&mut self, now: Now) -> Wait {
        if let Some(flush) = self.taken.take() {
            self.sync(flush);
            return Wait::Nothing;
        }
        if let Some(lookout) = &mut self.lookout {
            lookout.look(&self.journal, &self.lane, now);
        }
        let is_stopping = self.board.stop_deadline(now).is_some();
        match self.commit.take_if(|commit| is_stopping || now.monotonic >= commit.retry_at) {
            Some(commit) => self.commit(commit, now),
            None => match &self.commit {
                Some(commit) => Wait::Until(commit.retry_at),
                None => self.gather(now),
            },
        }
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.lane.close();
        let mut flight = self.lane.lock();
        flight.finished = true;
        self.lane.watcher.raise();
        flight.memory.empty_pool();
        // Their receipts call back, which must not happen under the lock.
        let _failed = flight.window.abandon();
        drop(flight);
        self.board.gate.lane_ended(&self.lane.name);
    }
}
