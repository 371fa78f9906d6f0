//! The state of one partition, which outlives the sessions that read it.

use std::collections::VecDeque;
use std::sync::Arc;

use fishweir_event::{NoticeKind, StreamId, TimeState};
use parking_lot::Mutex;
use pulsar::message::proto::{CommandMessage, MessageIdData};

use super::entry::{Origin, Unpacker};
use super::frame::Payload;
use crate::stream::BatchBuilder;
use crate::stream::decompress::MESSAGE_LIMIT_BYTES;

/// The most chunked messages that may be incomplete at once. Together they must fit in the size limit of one.
const PARTIAL_MESSAGE_LIMIT: usize = 1000;

/// The id of an entry. An entry is a message, a batch or a chunk, and is acknowledged as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EntryId {
    pub(super) ledger: i64,
    /// -1 lies before a ledger's first entry.
    pub(super) entry: i64,
    partition: Option<i32>,
}

impl EntryId {
    pub(super) fn of(id: &MessageIdData) -> Self {
        Self { ledger: id.ledger_id.cast_signed(), entry: id.entry_id.cast_signed(), partition: id.partition }
    }

    pub(super) fn id(self) -> MessageIdData {
        let (ledger_id, entry_id) = (self.ledger.cast_unsigned(), self.entry.cast_unsigned());
        MessageIdData { ledger_id, entry_id, partition: self.partition, ..MessageIdData::default() }
    }

    fn reaches(self, end: Self) -> bool {
        (self.ledger, self.entry) >= (end.ledger, end.entry)
    }
}

/// The chunks of one message that have arrived so far.
#[derive(Default)]
struct PartialMessage {
    uuid: String,
    next_chunk: i32,
    entry_ids: Vec<EntryId>,
    data: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Reading,
    /// A run to the end has read its last entry, and has yet to send its last acknowledgements.
    AtEnd,
    /// Its session has closed cleanly, so it is not read again.
    Finished,
}

#[derive(Default)]
pub(super) struct Partition {
    pub(super) topic: String,
    pub(super) starts_at_latest: bool,
    pub(super) used_permits: u32,
    /// Where a run to the end stops.
    pub(super) end: Option<EntryId>,
    pub(super) phase: Phase,
    stream: StreamId,
    times: TimeState,
    partial_messages: VecDeque<PartialMessage>,
    /// The entries in the batch that is being built.
    batched: Vec<EntryId>,
    /// The entries that may be acknowledged. Each batch whose commit is pending holds a reference to this.
    committed: Arc<Mutex<Vec<EntryId>>>,
    unreadable: u64,
}

impl Partition {
    pub(super) fn new(topic: String, brokers: &str, starts_at_latest: bool) -> Self {
        let stream = StreamId::from_name(brokers).derive(topic.as_bytes());
        Self { topic, starts_at_latest, stream, ..Self::default() }
    }

    /// Resets it for a new consumer, which has no permits and is sent every unacknowledged entry.
    pub(super) fn begin(&mut self, permits: u32) {
        self.used_permits = permits;
        self.partial_messages.clear();
    }

    /// The last entry is at `last`, and the subscription has acknowledged everything up to `done`.
    pub(super) fn end_at(&mut self, last: EntryId, done: Option<EntryId>) {
        self.end = Some(last);
        let is_at_end = last.entry < 0 || done.is_some_and(|done| done.reaches(last));
        self.phase = if is_at_end { Phase::AtEnd } else { Phase::Reading };
    }

    pub(super) fn is_drained(&self) -> bool {
        Arc::strong_count(&self.committed) == 1
    }

    /// A callback that marks the batched entries as committed, or `None` if there are none.
    pub(super) fn receipt(&mut self) -> Option<impl FnOnce() + Send + use<>> {
        (!self.batched.is_empty()).then(|| {
            let (entry_ids, committed) = (std::mem::take(&mut self.batched), self.committed.clone());
            move || committed.lock().extend(entry_ids)
        })
    }

    pub(super) fn take_committed(&self) -> Vec<EntryId> {
        std::mem::take(&mut self.committed.lock())
    }

    pub(super) fn take(
        &mut self,
        message: &CommandMessage,
        payload: Option<Payload>,
        unpacker: &mut Unpacker,
        builder: &mut BatchBuilder,
    ) {
        let (entry_id, mut earlier) = (EntryId::of(&message.message_id), Vec::new());
        let count = payload.as_ref().map_or(1, |payload| payload.metadata.num_messages_in_batch().max(1));
        self.used_permits = self.used_permits.saturating_add(count.cast_unsigned());
        if self.phase != Phase::Reading {
            return;
        }
        if self.end.is_some_and(|end| entry_id.reaches(end)) {
            self.phase = Phase::AtEnd;
        }
        let Some(Payload { metadata, mut data }) = payload else {
            return self.report_unreadable(entry_id, "it is damaged", builder);
        };
        if metadata.num_chunks_from_msg() > 1 {
            let chunk = (metadata.chunk_id(), metadata.num_chunks_from_msg());
            match self.join(metadata.uuid(), chunk, entry_id, &data) {
                Ok(Some(whole)) => (earlier, data) = (whole.entry_ids, whole.data.into()),
                Ok(None) => return,
                Err(cause) => return self.report_unreadable(entry_id, cause, builder),
            }
        }
        let origin = Origin { topic: self.stream, entry_id, unacknowledged: &message.ack_set };
        match unpacker.unpack(origin, &metadata, &data, &mut self.times, builder) {
            Ok(()) => self.batched.extend(earlier.into_iter().chain([entry_id])),
            Err(cause) => self.report_unreadable(entry_id, &cause.to_string(), builder),
        }
    }

    /// Adds a chunk. At the last one, returns the whole message with the ids of the earlier chunks.
    fn join(
        &mut self,
        uuid: &str,
        (chunk, chunks): (i32, i32),
        entry_id: EntryId,
        data: &[u8],
    ) -> Result<Option<PartialMessage>, &'static str> {
        let known = self.partial_messages.iter().position(|it| it.uuid == uuid);
        let known = known.and_then(|at| self.partial_messages.remove(at));
        let mut message =
            known.unwrap_or_else(|| PartialMessage { uuid: uuid.to_owned(), ..PartialMessage::default() });
        if chunk > message.next_chunk {
            return Err("an earlier chunk of it did not come, or was given up for want of room");
        }
        // A producer that reconnects sends chunks again.
        if chunk == message.next_chunk {
            message.data.extend_from_slice(data);
            message.next_chunk += 1;
        }
        if message.next_chunk >= chunks {
            return Ok(Some(message));
        }
        message.entry_ids.push(entry_id);
        self.partial_messages.push_back(message);
        // The oldest is dropped, because it is the likeliest to have lost its producer. It stays in the backlog.
        while self.partial_messages.len() > PARTIAL_MESSAGE_LIMIT
            || self.partial_messages.iter().map(|it| it.data.len()).sum::<usize>() > MESSAGE_LIMIT_BYTES
        {
            self.partial_messages.pop_front();
        }
        Ok(None)
    }

    /// Reports the first entry that cannot be read, and the tenth, the hundredth and so on.
    fn report_unreadable(&mut self, id: EntryId, cause: &str, builder: &mut BatchBuilder) {
        self.unreadable += 1;
        let (Self { topic, unreadable, .. }, EntryId { ledger, entry, .. }) = (self, id);
        if *unreadable == 10u64.pow(unreadable.ilog10()) {
            let message = format!(
                "message {ledger}:{entry} of {topic} cannot be read, and stays in the backlog ({unreadable} so far): {cause}"
            );
            builder.note(NoticeKind::Failed, message);
        }
    }
}
