//! The events that pushers have sent, and that their source has not yet handed to its pipeline.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use fishweir_event::source::Allowance;
use fishweir_event::threads::Owner;
use fishweir_event::{Batch, FieldEntry, Metadata, NoticeKind, Receipt, StreamId, Timestamp};

use super::loops::{self, Waiting};
use super::{NewEvent, PushError};

/// The queue is full once it holds this many batches of [`Allowance::FULL`], or their bytes.
const QUEUE_BATCHES: usize = 4;
/// How many sets of labels are kept, so that events which take turns among a few share their metadata.
const RECENT_LABELS: usize = 16;

#[derive(Default)]
pub(super) struct QueuedBatch {
    pub(super) batch: Batch,
    pub(super) receipts: Vec<Receipt>,
    /// What the labels and the field index of [`NewEvent`]s take, outside the batch's buffer.
    extra_bytes: usize,
}

impl QueuedBatch {
    fn bytes(&self) -> usize {
        self.batch.buffer().len() + self.extra_bytes
    }
}

/// What one call wants to add to the queue.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) events: usize,
    /// Whether it only logs the calling thread's work, which must not come back to that thread by any way.
    pub(super) is_log: bool,
}

#[derive(Default)]
pub(super) struct PushQueue {
    pub(super) batches: VecDeque<QueuedBatch>,
    /// An empty batch that the pipeline gave in exchange for a full one, kept for reuse.
    pub(super) spare: Batch,
    /// The stream and the metadata of events that do not bring their own.
    stream: StreamId,
    metadata: Arc<Metadata>,
    recent_labels: VecDeque<Arc<Metadata>>,
    next_position: u64,
    /// The pipeline that has opened the source, and its waker.
    pub(super) owner: Owner,
    pub(super) waker: Option<Waker>,
    /// The source will be polled after a pause anyway, so only a receipt or a full batch has to wake it.
    pub(super) is_pausing: bool,
    /// No more is taken: the pipeline has stopped, or every pusher is gone.
    pub(super) closed: bool,
    pub(super) turned_away: u64,
    pub(super) dropped: u64,
    /// Each notice is given once. The source hands over those that are new to it.
    pub(super) notices: Vec<(NoticeKind, &'static str)>,
}

impl PushQueue {
    pub(super) fn new(stream: StreamId, metadata: Metadata) -> Self {
        Self { stream, metadata: Arc::new(metadata), ..Self::default() }
    }

    pub(super) fn wake(&mut self) {
        self.is_pausing = false;
        self.waker.iter().for_each(Waker::wake_by_ref);
    }

    pub(super) fn announce_once(&mut self, kind: NoticeKind, message: &'static str) {
        if !self.notices.contains(&(kind, message)) {
            self.notices.push((kind, message));
            self.wake();
        }
    }

    /// Whether the calling thread may add to the queue now.
    pub(super) fn admit(&mut self, request: Request) -> Result<(), PushError> {
        let (caller, owner) = (Owner::current(), self.owner);
        if caller != Owner::NONE
            && owner != Owner::NONE
            && (caller == owner || !loops::feed(caller, owner, request.is_log))
        {
            return Err(self.turn_away(request));
        }
        if self.closed {
            return Err(PushError::Closed);
        }
        let bytes: usize = self.batches.iter().map(QueuedBatch::bytes).sum();
        if self.batches.len() > QUEUE_BATCHES || bytes >= QUEUE_BATCHES * Allowance::FULL.bytes {
            return Err(PushError::Full);
        }
        Ok(())
    }

    /// Lets the calling thread wait for the pipeline while it keeps the result, unless the pipeline waits for it.
    pub(super) fn begin_wait(&mut self, request: Request) -> Result<Option<Waiting>, PushError> {
        match Owner::current() {
            Owner::NONE => Ok(None),
            caller => Waiting::begin(caller, self.owner).map(Some).ok_or_else(|| self.turn_away(request)),
        }
    }

    fn turn_away(&mut self, request: Request) -> PushError {
        if request.events > 0 {
            self.turned_away += request.events as u64;
            let message =
                "turns away what the pipeline's own work logs or pushes, which would go round in a loop";
            self.announce_once(NoticeKind::Skipped, message);
        }
        PushError::Loop
    }

    pub(super) fn push_text(&mut self, text: &[u8]) {
        let metadata = self.metadata.clone();
        self.push_next(metadata, Timestamp::now(), text);
    }

    pub(super) fn push_event(&mut self, event: &NewEvent) {
        let (metadata, label_bytes) = self.metadata_of(event);
        let queued = self.push_next(metadata, event.time.unwrap_or_else(Timestamp::now), &event.text);
        event.fields.add_to_last_event(&mut queued.batch);
        queued.extra_bytes += label_bytes + event.fields.len() * size_of::<FieldEntry>();
    }

    pub(super) fn push_batch(&mut self, batch: &Batch, receipt: Option<Receipt>) {
        for (run, entries) in batch.runs() {
            let mut run_in = None;
            for entry in entries {
                self.tail();
                let batches = self.batches.len();
                let to = &mut self.batches[batches - 1].batch;
                if run_in.replace(batches) != Some(batches) {
                    to.begin_run(run.stream, run.metadata.clone());
                }
                to.push_copy(batch, entry);
            }
        }
        if let Some(receipt) = receipt {
            self.tail().receipts.push(receipt);
            if self.is_pausing {
                self.wake();
            }
        }
    }

    /// Adds the next event of the queue's own stream, and returns the batch that has it.
    fn push_next(&mut self, metadata: Arc<Metadata>, time: Timestamp, text: &[u8]) -> &mut QueuedBatch {
        let (stream, position) = (self.stream, self.next_position);
        self.next_position += 1;
        let queued = self.tail();
        queued.batch.begin_run(stream, metadata);
        queued.batch.push(position, time, text);
        queued
    }

    /// The metadata for `event`, and the memory that was newly taken for it.
    fn metadata_of(&mut self, event: &NewEvent) -> (Arc<Metadata>, usize) {
        fn labels(metadata: &Metadata) -> [&str; 4] {
            [&metadata.host, &metadata.source, &metadata.sourcetype, &metadata.index].map(String::as_str)
        }
        if event.labels.iter().all(Option::is_none) {
            return (self.metadata.clone(), 0);
        }
        let defaults = labels(&self.metadata);
        let wanted: [&str; 4] = std::array::from_fn(|at| event.labels[at].as_deref().unwrap_or(defaults[at]));
        if let Some(known) = self.recent_labels.iter().find(|known| labels(known) == wanted) {
            return (known.clone(), 0);
        }
        let fields = self.metadata.fields.clone();
        let field_bytes = fields.iter().map(|(name, value)| name.len() + value.len());
        let bytes = size_of::<Metadata>() + field_bytes.chain(wanted.map(str::len)).sum::<usize>();
        let [host, source, sourcetype, index] = wanted.map(str::to_owned);
        let metadata = Arc::new(Metadata { host, source, sourcetype, index, fields });
        self.recent_labels.truncate(RECENT_LABELS - 1);
        self.recent_labels.push_front(metadata.clone());
        (metadata, bytes)
    }

    /// The batch that the next event goes into.
    fn tail(&mut self) -> &mut QueuedBatch {
        let has_room = |queued: &QueuedBatch| {
            queued.batch.len().max(queued.receipts.len()) < Allowance::FULL.events
                && queued.bytes() < Allowance::FULL.bytes
        };
        if !self.batches.back().is_some_and(has_room) {
            let must_wake = if self.is_pausing { !self.batches.is_empty() } else { self.batches.is_empty() };
            if must_wake {
                self.wake();
            }
            let batch = std::mem::take(&mut self.spare);
            self.batches.push_back(QueuedBatch { batch, ..QueuedBatch::default() });
        }
        let last = self.batches.len() - 1;
        &mut self.batches[last]
    }
}
