//! What the workers between some sources and one destination share.

use std::sync::Arc;
use std::time::Duration;

use fishweir_entities::Facts;
use fishweir_event::sink::Syncer;
use fishweir_event::source::RewindRequest;
use fishweir_event::{Batch, Changes, Fault, Notice};
use fishweir_governor::Amount;
use parking_lot::{Mutex, MutexGuard};

use crate::commit_policy::{CommitPolicy, Deadlines};
use crate::company::Company;
use crate::feeds::Seen;
use crate::memory::{Memory, Room, changes_bytes, label_bytes};
use crate::stage::Signal;
use crate::upkeep::WAITING_NOTICES;
use crate::window::{Seq, Ticket, Window};

/// What one turn of a source gave.
pub(crate) struct Parcel {
    /// Absent if there were no events, and while the writer or a consumer has it.
    pub(crate) batch: Option<Batch>,
    /// Present if the intake did the encoding, until it is written.
    pub(crate) encoded: Option<Vec<u8>>,
    /// Absent while the committer has it.
    pub(crate) entry: Option<Entry>,
    intake: usize,
    has_events: bool,
    /// Its charge, apart from the batch and the encoding.
    fixed_bytes: usize,
    /// The charge for its batch's labels, which goes with that for the batch.
    label_bytes: usize,
}

impl Parcel {
    /// The charge for its batch, while it has that.
    pub(crate) fn batch_bytes(&self) -> usize {
        self.batch.as_ref().map_or(0, |batch| batch.memory_bytes() + self.label_bytes)
    }
}

/// What is committed for one parcel.
#[derive(Default)]
pub(crate) struct Entry {
    pub(crate) intake: usize,
    pub(crate) input: usize,
    pub(crate) changes: Changes,
    pub(crate) events: u64,
    /// The events that the sink would not take. They no longer count in `events`.
    pub(crate) rejected: u64,
    /// What the safeguards were charged for it.
    pub(crate) cost: Amount,
    /// The streams that advance here for the first time in this run.
    pub(crate) streams: u64,
    /// The batch, for the feed monitor.
    pub(crate) seen: Option<Seen>,
}

/// A flush that waits for its sync and commit.
pub(crate) struct Flush {
    pub(crate) ticket: Ticket,
    pub(crate) mark: Vec<u8>,
    pub(crate) syncs: Vec<Syncer>,
}

/// What the lane knows of one intake.
#[derive(Default)]
pub(crate) struct Feed {
    /// The name of its source.
    pub(crate) source: String,
    /// What operators have asked of it, until it takes that.
    pub(crate) requests: Vec<RewindRequest>,
    pub(crate) signal: Arc<Signal>,
    /// It has said that more events are ready.
    pub(crate) eager: bool,
    pub(crate) done: bool,
    pub(crate) backlog_bytes: Option<u64>,
    /// How each of its inputs stands, by name, for the feed monitor.
    pub(crate) facts: Vec<(String, Facts)>,
    uncommitted_batches: usize,
    wants_room: bool,
}

pub(crate) struct Flight {
    pub(crate) window: Window<Parcel>,
    pub(crate) memory: Memory,
    pub(crate) feeds: Vec<Feed>,
    pub(crate) company: Company,
    deadlines: Deadlines,
    /// When anything was last admitted, and when events last were.
    admitted_at: Option<Duration>,
    events_admitted_at: Option<Duration>,
    /// The sink's committed mark.
    pub(crate) mark: Option<Vec<u8>>,
    pub(crate) flush: Option<Flush>,
    /// The sink is to be flushed, with or without events.
    pub(crate) wants_flush: bool,
    /// The committer has taken a flush, and has not yet committed it or given it up.
    pub(crate) syncing: bool,
    /// Why the last sync failed, until the writer has heard.
    pub(crate) sync_fault: Option<Fault>,
    /// Notices of the lane's own, to be stored.
    pub(crate) notices: Vec<Notice>,
    pub(crate) read_bytes: u64,
    /// The writer needs more batches to make up a group whose bounds are fixed.
    pub(crate) is_regrouping: bool,
    /// Nothing more is admitted or written.
    pub(crate) closed: bool,
    /// Nothing more is committed.
    pub(crate) finished: bool,
}

pub(crate) struct Lane {
    /// The destination's name.
    pub(crate) name: String,
    flight: Mutex<Flight>,
    pub(crate) writer: Arc<Signal>,
    pub(crate) committer: Arc<Signal>,
    /// Raised when it has finished.
    pub(crate) watcher: Arc<Signal>,
}

impl Lane {
    pub(crate) fn new(name: &str, mark: Option<Vec<u8>>, limit_bytes: usize) -> Self {
        let flight = Flight {
            window: Window::new(),
            memory: Memory::new(limit_bytes),
            feeds: Vec::new(),
            company: Company::default(),
            deadlines: Deadlines::default(),
            admitted_at: None,
            events_admitted_at: None,
            mark,
            flush: None,
            wants_flush: false,
            syncing: false,
            sync_fault: None,
            notices: Vec::new(),
            read_bytes: 0,
            is_regrouping: false,
            closed: false,
            finished: false,
        };
        let (writer, committer, watcher) = Default::default();
        Self { name: name.to_owned(), flight: Mutex::new(flight), writer, committer, watcher }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Flight> {
        self.flight.lock()
    }

    /// Ends reading and writing. What has been flushed or acknowledged is still committed.
    pub(crate) fn close(&self) {
        let mut flight = self.lock();
        flight.closed = true;
        flight.feeds.iter().for_each(|feed| feed.signal.raise());
        self.writer.raise();
        self.committer.raise();
    }

    pub(crate) fn ask_for_flush(&self) {
        self.lock().wants_flush = true;
        self.writer.raise();
    }

    /// Has notices that were already published stored with the next commit.
    pub(crate) fn store_notices(&self, notices: impl IntoIterator<Item = Notice>) {
        for notice in notices {
            let mut flight = self.lock();
            if flight.notices.len() < WAITING_NOTICES {
                flight.notices.push(notice);
                self.committer.raise();
            }
        }
    }
}

impl Flight {
    /// The room that `intake` has. If that is not room for events, it is signalled once there may be.
    pub(crate) fn ask_room(&mut self, intake: usize) -> Room {
        let room = self.room_of(&self.feeds[intake]);
        self.feeds[intake].wants_room = room != Room::Events;
        room
    }

    fn room_of(&self, feed: &Feed) -> Room {
        match self.memory.room() {
            // The group was in memory once, though perhaps under a higher limit.
            _ if self.is_regrouping && self.window.waiting() == 0 => Room::Events,
            // A flood must not keep a quiet source out.
            Room::Upkeep if feed.uncommitted_batches == 0 && self.feeds.len() > 1 => Room::Events,
            room => room,
        }
    }

    /// Whether another batch is on its way with no help from a commit.
    pub(crate) fn expects_more(&self) -> bool {
        self.feeds.iter().any(|feed| feed.eager && self.room_of(feed) == Room::Events)
    }

    pub(crate) fn has_input_ended(&self) -> bool {
        self.feeds.iter().all(|feed| feed.done)
    }

    /// Whether no flush waits for its sync or its commit.
    pub(crate) fn is_settled(&self) -> bool {
        self.flush.is_none() && !self.syncing
    }

    /// When the parcel at `seq` must be committed. That is now if sources wait for its memory, or have ended.
    pub(crate) fn commit_deadline(&self, seq: Seq) -> Duration {
        let is_needed = self.closed || self.has_input_ended() || self.memory.room() != Room::Events;
        self.deadlines.of(seq).filter(|_| !is_needed).unwrap_or_default()
    }

    /// Adds a parcel that was read `now`. With no `policy`, it is to be committed at once.
    pub(crate) fn admit(
        &mut self,
        batch: Option<Batch>,
        encoded: Option<Vec<u8>>,
        entry: Entry,
        policy: Option<CommitPolicy>,
        now: Duration,
    ) {
        let (intake, has_events) = (entry.intake, batch.is_some());
        // News of a file, such as its size, does not end a quiet spell for the line that follows it.
        let previous = self.admitted_at.replace(now);
        let previous = if has_events { self.events_admitted_at.replace(now) } else { previous };
        let deadline = policy.map_or(now, |policy| policy.deadline(previous, now));
        self.deadlines.push(self.window.places().end, deadline);
        // The window's slots grow by doubling.
        let fixed_bytes = 2 * size_of::<Parcel>()
            + changes_bytes(&entry.changes)
            + entry.seen.as_ref().map_or(0, Seen::memory_bytes);
        encoded.iter().for_each(|encoded| self.memory.charge_encoded(encoded));
        self.company.admit(entry.changes.receipts.len());
        self.read_bytes += entry.changes.read_bytes;
        self.feeds[intake].uncommitted_batches += usize::from(has_events);
        let label_bytes = batch.as_ref().map_or(0, label_bytes);
        let parcel =
            Parcel { batch, encoded, entry: Some(entry), intake, has_events, fixed_bytes, label_bytes };
        self.memory.charge(fixed_bytes + parcel.batch_bytes());
        self.window.admit(parcel, has_events);
    }

    /// Frees the first `count` parcels, which have been committed.
    pub(crate) fn release(&mut self, count: usize) {
        for parcel in self.window.commit(count) {
            self.feeds[parcel.intake].uncommitted_batches -= usize::from(parcel.has_events);
            self.memory.refund(parcel.fixed_bytes + parcel.batch_bytes());
            if let Some(batch) = parcel.batch {
                self.memory.pool_batch(batch);
            }
        }
        self.deadlines.remove_before(self.window.places().start);
        self.offer_room();
    }

    /// Signals the intakes that asked for room in vain.
    pub(crate) fn offer_room(&self) {
        let served = self.feeds.iter().filter(|feed| feed.wants_room && self.room_of(feed) != Room::None);
        served.for_each(|feed| feed.signal.raise());
    }
}
