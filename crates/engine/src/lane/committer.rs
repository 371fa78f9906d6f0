//! The worker that syncs a group, commits it in one transaction, and then acknowledges its senders.

use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Notice, Now, Receipt};
use fishweir_governor::Amount;
use parking_lot::Mutex;

use super::Lane;
use super::accounting::{Accounting, LaneKind};
use super::in_flight::{CommitData, Flush, InFlight, LaneState, SyncState};
use super::reject_log::RejectCounts;
use super::retry::Retry;
use super::rewinds::RewindPoller;
use super::window::FlushTicket;
use super::writer::GROUP_DELAY;
use crate::database::Database;
use crate::error::Error;
use crate::report::Report;
use crate::rule_ledger::RuleTally;
use crate::worker::{Wait, Work};

/// How long a lane keeps its pooled buffers after its last commit.
const POOL_LIFE: Duration = Duration::from_secs(2);
const STATE: &str = "state";

/// A group that has been added to the database's next transaction, and is not known to be committed.
struct Commit {
    generation: u64,
    batch_count: usize,
    cost: Amount,
    mark: Option<Vec<u8>>,
    receipts: Vec<Receipt>,
    totals: Report,
    rule_tally: RuleTally,
}

/// A flush that is durable, up to this mark of the sink's, except for the events that its sync rejected.
struct Synced {
    ticket: FlushTicket,
    mark: Vec<u8>,
    rejected: RejectCounts,
}

/// Each phase takes a step of its own, so that a simulation can run the other workers in between.
enum Phase {
    Idle,
    Syncing(Flush),
    Synced(Synced),
    Committing(Commit),
}

pub(crate) struct Committer {
    lane: Arc<Lane>,
    database: Arc<Mutex<Database>>,
    accounting: Accounting,
    /// Only the ingest lane has one.
    rewinds: Option<RewindPoller>,
    phase: Phase,
    committed_at: Duration,
    retry: Retry,
    retry_at: Duration,
}

impl Committer {
    /// The lane must have all its intakes by now.
    pub(crate) fn new(lane: &Arc<Lane>, database: &Arc<Mutex<Database>>, kind: LaneKind) -> Self {
        let is_ingest = !matches!(kind, LaneKind::FromStore { .. });
        Self {
            lane: lane.clone(),
            database: database.clone(),
            accounting: Accounting::new(lane, kind),
            rewinds: is_ingest.then(|| RewindPoller::new(lane.shared.settings.mode)),
            phase: Phase::Idle,
            committed_at: Duration::ZERO,
            retry: Retry::default(),
            retry_at: Duration::ZERO,
        }
    }

    fn sync(&mut self, Flush { ticket, mark, syncs, reject_log }: Flush, now: Now) -> Wait {
        let result = syncs.into_iter().try_for_each(|sync| sync()).map(|()| RejectCounts::new());
        let result = result.or_else(|fault| reject_log.copy_named(&self.lane, ticket, fault));
        match result {
            Ok(rejected) => {
                if !rejected.is_empty() {
                    self.lane.announce(reject_log.notice(&self.lane.name, Some(now.monotonic)));
                }
                self.phase = Phase::Synced(Synced { ticket, mark, rejected });
            }
            Err(fault) => {
                let mut in_flight = self.lane.lock();
                in_flight.sync = SyncState::Failed(fault);
                // Discard the next flush too: its sync could report success for the pages that this one lost.
                let _discarded = in_flight.flush.take();
                drop(in_flight);
                self.lane.writer.raise();
            }
        }
        Wait::Nothing
    }

    /// When to commit what needs no flush: changes that have no events, or that a consumer has acknowledged.
    fn deadline(&self, in_flight: &InFlight, now: Now) -> Option<Duration> {
        let (ready, seqs) = (in_flight.window.ready() as u64, in_flight.window.seqs());
        if !in_flight.notices.is_empty() {
            return Some(Duration::ZERO);
        }
        let deadline = (ready > 0).then(|| in_flight.commit_deadline(seqs.start))?;
        Some(match deadline {
            _ if deadline.is_zero() || self.lane.shared.is_stopping(now) => Duration::ZERO,
            // The events behind them are due too, and one commit can hold both.
            _ if seqs.start + ready < seqs.end => deadline.saturating_add(GROUP_DELAY),
            _ => deadline,
        })
    }

    /// Starts the next sync, or adds the batches that are ready to the next transaction.
    fn start_next(&mut self, synced: Option<Synced>, now: Now) -> Wait {
        let mut in_flight = self.lane.lock();
        let (mut mark, deadline) = (None, self.deadline(&in_flight, now));
        if let Some(Synced { ticket, mark: synced_mark, rejected }) = synced {
            if !in_flight.window.synced(ticket) {
                in_flight.sync = SyncState::Idle;
                self.lane.writer.raise();
                return Wait::Nothing;
            }
            for (seq, count) in rejected {
                if let Some(data) = in_flight.window.get_mut(seq).and_then(|item| item.data.as_mut()) {
                    (data.events, data.rejected) = (data.events - count, data.rejected + count);
                }
            }
            mark = Some(synced_mark);
        } else if let Some(flush) = in_flight.flush.take() {
            (in_flight.sync, self.phase) = (SyncState::Running, Phase::Syncing(flush));
            return Wait::Nothing;
        } else if deadline.is_none_or(|deadline| now.monotonic < deadline) {
            let pool_ends = self.committed_at + POOL_LIFE;
            if now.monotonic >= pool_ends {
                in_flight.memory.empty_pool();
            }
            let next_poll = self.rewinds.as_ref().and_then(RewindPoller::deadline);
            let wait =
                Wait::earliest([in_flight.memory.has_pool().then_some(pool_ends), next_poll, deadline]);
            return if in_flight.is_closed() { Wait::Done } else { wait };
        }
        let batches: Vec<_> = in_flight.window.ready_items().filter_map(|it| it.data.take()).collect();
        let notices = std::mem::take(&mut in_flight.notices);
        drop(in_flight);
        self.stage(batches, notices, mark, now)
    }

    /// Adds the batches' checkpoints and the sink's mark to one transaction. They commit together or not at all,
    /// which is what makes delivery exactly once.
    fn stage(
        &mut self,
        batches: Vec<CommitData>,
        notices: Vec<Notice>,
        mark: Option<Vec<u8>>,
        now: Now,
    ) -> Wait {
        let (batch_count, mut receipts, mut totals) = (batches.len(), Vec::new(), Report::default());
        let cost = batches.iter().fold(Amount::NONE, |sum, data| sum.plus(data.cost));
        let (mut database, mut rule_tally) = (self.database.lock(), RuleTally::default());
        for mut data in batches {
            if let Err(fault) = self.accounting.record(&mut data, &mut database.transaction, &mut totals) {
                self.lane.shared.fail(Error::from_fault(STATE, fault));
                return Wait::Done;
            }
            if let (Some(feeds), Some(summary)) = (&database.feeds, &data.summary) {
                feeds.observe(summary, now.wall);
            }
            receipts.append(&mut data.changes.receipts);
            rule_tally.add(data.rule_tally);
        }
        self.lane.shared.rule_ledger.lock().stage(&rule_tally, &mut database.transaction);
        notices.into_iter().for_each(|notice| database.transaction.notice(notice));
        if let Some(mark) = &mark {
            self.accounting.set_mark(mark, &mut database.transaction);
        }
        let generation = database.generation;
        self.phase =
            Phase::Committing(Commit { generation, batch_count, cost, mark, receipts, totals, rule_tally });
        Wait::Nothing
    }

    fn commit(&mut self, commit: Commit, now: Now) -> Wait {
        let mut database = self.database.lock();
        if let Err(error) = database.commit(commit.generation, now.wall) {
            drop(database);
            let Some(retry_at) = self.retry.failed(&self.lane, STATE, error.into_fault(), now) else {
                return Wait::Done;
            };
            (self.phase, self.retry_at) = (Phase::Committing(commit), retry_at);
            return Wait::Until(retry_at);
        }
        self.lane.shared.ledger.lock().clone_from(database.state.ledger());
        drop(database);
        self.committed_at = now.monotonic;
        self.lane.shared.rule_ledger.lock().committed(&commit.rule_tally);
        self.lane.shared.report().add(&commit.totals);
        self.lane.announce(self.accounting.committed(commit.mark.as_deref()));
        self.lane.shared.admission.committed(commit.cost, &self.lane.shared.ledger, now.monotonic);

        let mut in_flight = self.lane.lock();
        if commit.mark.is_some() {
            (in_flight.mark, in_flight.sync) = (commit.mark, SyncState::Idle);
        }
        in_flight.commit_delay.commit(commit.receipts.len(), now.monotonic);
        in_flight.release(commit.batch_count);
        drop(in_flight);
        self.lane.writer.raise();
        commit.receipts.into_iter().for_each(Receipt::commit);
        self.retry.succeeded(&self.lane, STATE);
        Wait::Nothing
    }
}

impl Work for Committer {
    fn step(&mut self, now: Now) -> Wait {
        // A sync must not wait for the database's lock.
        if !matches!(self.phase, Phase::Syncing(_)) {
            self.rewinds.iter_mut().for_each(|it| it.poll(&self.database, &self.lane, now));
            if !self.lane.shared.is_stopping(now) && now.monotonic < self.retry_at {
                return Wait::Until(self.retry_at);
            }
        }
        match std::mem::replace(&mut self.phase, Phase::Idle) {
            Phase::Idle => self.start_next(None, now),
            Phase::Syncing(flush) => self.sync(flush, now),
            Phase::Synced(synced) => self.start_next(Some(synced), now),
            Phase::Committing(commit) => self.commit(commit, now),
        }
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.lane.close();
        let mut in_flight = self.lane.lock();
        in_flight.state = LaneState::Finished;
        self.lane.on_finish.raise();
        self.lane.shared.on_lane_end.raise();
        in_flight.memory.empty_pool();
        // Dropping a receipt runs its sender's callback, which must not happen under the lock.
        let _failed = in_flight.window.abandon();
        drop(in_flight);
        self.lane.shared.admission.lane_ended(&self.lane.name);
    }
}
