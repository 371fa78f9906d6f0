//! Where one partition stands, through every session that reads it.

use std::collections::VecDeque;
use std::sync::Arc;

use fishweir_event::{NoticeKind, StreamId, TimeState};
use parking_lot::Mutex;
use pulsar::message::proto::{CommandMessage, MessageIdData};

use super::entry::{Origin, Unpacker};
use super::frame::Payload;
use crate::stream::{Gatherer, MESSAGE_LIMIT_BYTES};

/// The messages whose chunks may be gathered at once. Together they are within the limit of one.
const UNFINISHED_LIMIT: usize = 1000;

/// Where an entry is. An entry is a message, a batch or a chunk, and is acknowledged whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) ledger: i64,
    /// -1 lies before a ledger's first entry.
    pub(super) entry: i64,
    partition: Option<i32>,
}

impl Place {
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

/// The chunks so far of one message.
#[derive(Default)]
struct Unfinished {
    uuid: String,
    next_chunk: i32,
    places: Vec<Place>,
    data: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Partition {
    pub(super) topic: String,
    pub(super) starts_at_latest: bool,
    pub(super) used_permits: u32,
    /// Where a run to the end stops.
    pub(super) end: Option<Place>,
    pub(super) has_met_end: bool,
    pub(super) is_finished: bool,
    stream: StreamId,
    times: TimeState,
    unfinished: VecDeque<Unfinished>,
    /// In the parcel that is being gathered.
    gathered: Vec<Place>,
    /// Each parcel that has had no verdict holds a reference to this.
    safe: Arc<Mutex<Vec<Place>>>,
    unreadable: u64,
}

impl Partition {
    pub(super) fn new(topic: String, brokers: &str, starts_at_latest: bool) -> Self {
        let stream = StreamId::from_name(brokers).derive(topic.as_bytes());
        Self { topic, starts_at_latest, stream, ..Self::default() }
    }

    /// A new consumer has no permits, and is sent all that is unacknowledged.
    pub(super) fn begin(&mut self, permits: u32) {
        self.used_permits = permits;
        self.unfinished.clear();
    }

    /// The last entry is at `last`, and the subscription has acknowledged everything up to `done`.
    pub(super) fn end_at(&mut self, last: Place, done: Option<Place>) {
        self.end = Some(last);
        self.has_met_end = last.entry < 0 || done.is_some_and(|done| done.reaches(last));
    }

    pub(super) fn is_settled(&self) -> bool {
        Arc::strong_count(&self.safe) == 1
    }

    /// What lets the entries that have been gathered be acknowledged, if there are any.
    pub(super) fn receipt(&mut self) -> Option<impl FnOnce() + Send + use<>> {
        (!self.gathered.is_empty()).then(|| {
            let (places, safe) = (std::mem::take(&mut self.gathered), self.safe.clone());
            move || safe.lock().extend(places)
        })
    }

    pub(super) fn take_safe(&self) -> Vec<Place> {
        std::mem::take(&mut self.safe.lock())
    }

    pub(super) fn take(
        &mut self,
        message: &CommandMessage,
        payload: Option<Payload>,
        unpacker: &mut Unpacker,
        gatherer: &mut Gatherer,
    ) {
        let (place, mut earlier) = (Place::of(&message.message_id), Vec::new());
        let count = payload.as_ref().map_or(1, |payload| payload.metadata.num_messages_in_batch().max(1));
        self.used_permits = self.used_permits.saturating_add(count.cast_unsigned());
        if self.has_met_end {
            return;
        }
        self.has_met_end = self.end.is_some_and(|end| place.reaches(end));
        let Some(Payload { metadata, mut data }) = payload else {
            return self.leave(place, "it is damaged", gatherer);
        };
        if metadata.num_chunks_from_msg() > 1 {
            let joined = self.join(
                metadata.uuid(),
                (metadata.chunk_id(), metadata.num_chunks_from_msg()),
                place,
                &data,
            );
            match joined {
                Ok(Some(whole)) => (earlier, data) = (whole.places, whole.data.into()),
                Ok(None) => return,
                Err(cause) => return self.leave(place, cause, gatherer),
            }
        }
        let origin = Origin { topic: self.stream, place, unacknowledged: &message.ack_set };
        match unpacker.unpack(origin, &metadata, &data, &mut self.times, gatherer) {
            Ok(()) => self.gathered.extend(earlier.into_iter().chain([place])),
            Err(cause) => self.leave(place, &cause.to_string(), gatherer),
        }
    }

    /// Gives the message at its last chunk, with the places of the others.
    fn join(
        &mut self,
        uuid: &str,
        (chunk, chunks): (i32, i32),
        place: Place,
        data: &[u8],
    ) -> Result<Option<Unfinished>, &'static str> {
        let known = self.unfinished.iter().position(|it| it.uuid == uuid);
        let known = known.and_then(|at| self.unfinished.remove(at));
        let mut message =
            known.unwrap_or_else(|| Unfinished { uuid: uuid.to_owned(), ..Unfinished::default() });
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
        message.places.push(place);
        self.unfinished.push_back(message);
        // The one that has waited longest is likeliest to have lost its producer. It stays in the backlog.
        while self.unfinished.len() > UNFINISHED_LIMIT
            || self.unfinished.iter().map(|it| it.data.len()).sum::<usize>() > MESSAGE_LIMIT_BYTES
        {
            self.unfinished.pop_front();
        }
        Ok(None)
    }

    /// Reports the first entry that cannot be read, and the tenth, the hundredth and so on.
    fn leave(&mut self, Place { ledger, entry, .. }: Place, cause: &str, gatherer: &mut Gatherer) {
        self.unreadable += 1;
        let Self { topic, unreadable, .. } = self;
        if *unreadable == 10u64.pow(unreadable.ilog10()) {
            let message = format!(
                "message {ledger}:{entry} of {topic} cannot be read, and stays in the backlog ({unreadable} so far): {cause}"
            );
            gatherer.note(NoticeKind::Failed, message);
        }
    }
}
