//! A lane's uncommitted batches, and the rest of the state that its workers share under one lock.

use std::sync::Arc;
use std::time::Duration;

use fishweir_entities::Facts;
use fishweir_event::sink::Syncer;
use fishweir_event::source::RewindRequest;
use fishweir_event::{Batch, Changes, Fault, Notice};
use fishweir_governor::Amount;

use super::commit_policy::{CommitPolicy, Deadlines};
use super::encodings::Encodings;
use super::group_commit_delay::GroupCommitDelay;
use super::memory::{Memory, Room, changes_bytes, label_bytes};
use super::reject_log::RejectLog;
use super::window::{CommitWindow, FlushTicket, Seq};
use crate::batch_summary::BatchSummary;
use crate::routes::Routed;
use crate::rule_ledger::RuleTally;
use crate::signal::Signal;

/// What one poll of a source gave.
#[derive(Default)]
pub(crate) struct PendingBatch {
    /// Absent if there were no events, and while the writer or a consumer has it.
    pub(crate) batch: Option<Batch>,
    /// What the intake has encoded, until it is written.
    pub(crate) encoded: Encodings,
    /// Absent while the committer has it.
    pub(crate) data: Option<CommitData>,
    intake: usize,
    has_events: bool,
    /// The memory charged for it, apart from the batch and the encoding.
    fixed_bytes: usize,
    /// The memory charged for the batch's labels. It is refunded together with the batch.
    label_bytes: usize,
}

impl PendingBatch {
    /// The memory charged for the batch, while the batch is here.
    pub(crate) fn batch_bytes(&self) -> usize {
        self.batch.as_ref().map_or(0, |batch| batch.memory_bytes() + self.label_bytes)
    }
}

/// What is committed for one poll.
#[derive(Default)]
pub(crate) struct CommitData {
    pub(crate) intake: usize,
    pub(crate) input: usize,
    pub(crate) changes: Changes,
    pub(crate) events: u64,
    /// The events that the sink would not take. They no longer count in `events`.
    pub(crate) rejected: u64,
    pub(crate) routed: Routed,
    /// What the safeguards were charged for it.
    pub(crate) cost: Amount,
    /// How many streams advance here for the first time in this run.
    pub(crate) streams: u64,
    /// Present if the feed monitor is on.
    pub(crate) summary: Option<BatchSummary>,
    pub(crate) rule_tally: RuleTally,
}

/// A flush that waits for its sync and commit.
pub(crate) struct Flush {
    pub(crate) ticket: FlushTicket,
    pub(crate) mark: Vec<u8>,
    pub(crate) syncs: Vec<Syncer>,
    pub(crate) reject_log: Arc<RejectLog>,
}

/// What the lane knows of one intake.
#[derive(Default)]
pub(crate) struct IntakeStatus {
    pub(crate) source: String,
    pub(crate) inputs: Vec<String>,
    /// Operators' rewind requests that the intake has not yet taken.
    pub(crate) requests: Vec<RewindRequest>,
    pub(crate) signal: Arc<Signal>,
    pub(crate) activity: Activity,
    /// All that its inputs had at the start has been admitted. An intake is also idle before its first poll and
    /// after a fault, and a stop ends it anywhere.
    pub(super) has_caught_up: bool,
    pub(crate) backlog_bytes: Option<u64>,
    /// The state of each input, for the feed monitor.
    pub(crate) facts: Vec<Facts>,
    pub(super) uncommitted_batches: usize,
    pub(super) wants_room: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Activity {
    #[default]
    Idle,
    /// The intake will read more as soon as there is room.
    Busy,
    Ended,
}

/// Where the committer is with the last flush that it took.
#[derive(Default)]
pub(crate) enum SyncState {
    #[default]
    Idle,
    /// It has not yet committed the flush or given it up.
    Running,
    /// The sync failed, and the writer has not yet seen why.
    Failed(Fault),
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LaneState {
    #[default]
    Open,
    /// Nothing more is admitted or written.
    Closed,
    /// Nothing more is committed either.
    Finished,
}

#[derive(Default)]
pub(crate) struct InFlight {
    pub(crate) state: LaneState,
    pub(crate) window: CommitWindow<PendingBatch>,
    pub(crate) memory: Memory,
    pub(crate) intakes: Vec<IntakeStatus>,
    pub(crate) commit_delay: GroupCommitDelay,
    deadlines: Deadlines,
    /// When anything was last admitted, and when events last were.
    admitted_at: Option<Duration>,
    events_admitted_at: Option<Duration>,
    /// The sink's committed mark.
    pub(crate) mark: Option<Vec<u8>>,
    pub(crate) flush: Option<Flush>,
    /// The sink is to be flushed, with or without events.
    pub(crate) wants_flush: bool,
    pub(crate) sync: SyncState,
    /// The lane's own notices, which wait for the next commit.
    pub(crate) notices: Vec<Notice>,
    pub(crate) read_bytes: u64,
    /// The writer needs more batches to rebuild a group whose bounds are already committed.
    pub(crate) is_regrouping: bool,
}

impl InFlight {
    pub(super) fn new(mark: Option<Vec<u8>>, limit_bytes: usize) -> Self {
        Self { mark, memory: Memory::new(limit_bytes), ..Self::default() }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.state != LaneState::Open
    }

    /// The room that `intake` has. If that is not room for events, it is signalled once there may be.
    pub(crate) fn ask_room(&mut self, intake: usize) -> Room {
        let room = self.room_of(&self.intakes[intake]);
        self.intakes[intake].wants_room = room != Room::Events;
        room
    }

    fn room_of(&self, status: &IntakeStatus) -> Room {
        match self.memory.room() {
            // The group must be rebuilt even past the limit, which may have been higher when it was sent.
            _ if self.is_regrouping && self.window.waiting() == 0 => Room::Events,
            // A source with no batch in flight may add one, so that a flood cannot keep a quiet source out.
            Room::ChangesOnly if status.uncommitted_batches == 0 && self.intakes.len() > 1 => Room::Events,
            room => room,
        }
    }

    /// Whether an intake can add another batch without waiting for a commit.
    pub(crate) fn expects_more(&self) -> bool {
        self.intakes.iter().any(|it| it.activity == Activity::Busy && self.room_of(it) == Room::Events)
    }

    pub(crate) fn has_busy_intake(&self) -> bool {
        self.intakes.iter().any(|status| status.activity == Activity::Busy)
    }

    pub(crate) fn has_input_ended(&self) -> bool {
        self.intakes.iter().all(|status| status.activity == Activity::Ended)
    }

    /// Whether no flush waits for its sync or its commit.
    pub(crate) fn is_sync_idle(&self) -> bool {
        self.flush.is_none() && !matches!(self.sync, SyncState::Running)
    }

    /// When the batch at `seq` must be committed. That is at once if sources wait for memory, or have ended.
    pub(crate) fn commit_deadline(&self, seq: Seq) -> Duration {
        let is_needed = self.is_closed() || self.has_input_ended() || self.memory.room() != Room::Events;
        self.deadlines.of(seq).filter(|_| !is_needed).unwrap_or_default()
    }

    /// For how long the oldest batch has been due to be committed.
    pub(crate) fn overdue(&self, now: Duration) -> Duration {
        self.deadlines.of(self.window.seqs().start).map_or(Duration::ZERO, |due| now.saturating_sub(due))
    }

    /// Adds what was read `now`. With no `policy`, it is to be committed at once.
    pub(crate) fn admit(
        &mut self,
        batch: Option<Batch>,
        encoded: Encodings,
        data: CommitData,
        policy: Option<CommitPolicy>,
        now: Duration,
    ) {
        let (intake, has_events) = (data.intake, batch.is_some());
        // Changes without events, such as a file's new size, must not end a quiet spell. The line that follows
        // them is still committed at once.
        let previous = self.admitted_at.replace(now);
        let previous = if has_events { self.events_admitted_at.replace(now) } else { previous };
        let deadline = policy.map_or(now, |policy| policy.deadline(previous, now));
        self.deadlines.push(self.window.seqs().end, deadline);
        // The slot counts twice, because the window's capacity grows by doubling.
        let fixed_bytes = 2 * size_of::<PendingBatch>()
            + changes_bytes(&data.changes)
            + data.routed.memory_bytes()
            + data.rule_tally.memory_bytes()
            + data.summary.as_ref().map_or(0, BatchSummary::memory_bytes);
        self.memory.charge_encoded(encoded.memory_bytes());
        self.commit_delay.admit(data.changes.receipts.len());
        self.read_bytes += data.changes.read_bytes;
        self.intakes[intake].uncommitted_batches += usize::from(has_events);
        let label_bytes = batch.as_ref().map_or(0, label_bytes);
        let item =
            PendingBatch { batch, encoded, data: Some(data), intake, has_events, fixed_bytes, label_bytes };
        self.memory.charge(fixed_bytes + item.batch_bytes());
        self.window.admit(item, has_events);
    }

    /// Frees the events at `seq` before their commit, because the sink has a copy.
    pub(crate) fn release_events(&mut self, seq: Seq) {
        let Some(item) = self.window.get_mut(seq) else { return };
        self.memory.refund(item.batch_bytes());
        if let Some(batch) = item.batch.take() {
            self.memory.pool_batch(batch);
        }
        self.offer_room();
    }

    /// Frees the first `count` batches, which have been committed.
    pub(crate) fn release(&mut self, count: usize) {
        for item in self.window.commit(count) {
            self.intakes[item.intake].uncommitted_batches -= usize::from(item.has_events);
            self.memory.refund(item.fixed_bytes + item.batch_bytes());
            if let Some(batch) = item.batch {
                self.memory.pool_batch(batch);
            }
        }
        self.deadlines.remove_before(self.window.seqs().start);
        self.offer_room();
    }

    /// Signals the intakes that were refused room, if there is some now.
    pub(crate) fn offer_room(&self) {
        let served = self.intakes.iter().filter(|it| it.wants_room && self.room_of(it) != Room::None);
        served.for_each(|status| status.signal.raise());
    }
}
