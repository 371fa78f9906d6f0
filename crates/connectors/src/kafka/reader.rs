//! Records as events.

use std::collections::BTreeMap;
use std::iter;
use std::sync::Arc;

use fishweir_event::{Json, Metadata, StreamId, TimeState, Timestamp};
use parking_lot::Mutex;
use rdkafka::Message as _;
use rdkafka::message::BorrowedMessage;

use super::record::Label;
use crate::stream::{Gatherer, Message, line};

/// The recent labels that are kept, so that events which alternate between streams share their metadata.
const CACHED_LABELS: usize = 1024;
/// The bits of a position that hold an item's place in its message. The rest hold the offset.
const PLACE_BITS: u32 = 24;

/// For each partition, the offset that may be committed and has not been.
pub(super) type SafeOffsets = Arc<Mutex<BTreeMap<i32, i64>>>;

pub(super) struct Reader {
    pub(super) gatherer: Gatherer,
    /// For each partition in the parcel, the offset that follows it.
    offsets: Vec<(i32, i64)>,
    topic: StreamId,
    splits_records: bool,
    cache: Vec<Option<Arc<Metadata>>>,
    times: BTreeMap<i32, TimeState>,
    scratch: [Vec<u8>; 2],
}

impl Reader {
    pub(super) fn new(url: &str, gatherer: Gatherer, splits_records: bool) -> Self {
        let (offsets, times, scratch) = Default::default();
        Self {
            gatherer,
            offsets,
            topic: StreamId::from_name(url),
            splits_records,
            cache: vec![None; CACHED_LABELS],
            times,
            scratch,
        }
    }

    /// Makes the parcel, once it is safe, move `partition` on to `offset`.
    pub(super) fn advance(&mut self, partition: i32, offset: i64) {
        match self.offsets.last_mut() {
            Some(last) if last.0 == partition => last.1 = offset,
            _ => self.offsets.push((partition, offset)),
        }
    }

    pub(super) fn add(&mut self, record: &BorrowedMessage<'_>, now: Timestamp) {
        self.advance(record.partition(), record.offset() + 1);
        let body = record.payload().unwrap_or_default();
        if let Some(label) = record.headers().and_then(Label::read) {
            let metadata = self.metadata(label.names);
            self.gatherer.changes.read_bytes += body.len() as u64;
            self.gatherer.begin_labelled_run(label.id.stream, metadata);
            if self.gatherer.push(body, label.time, label.id.position, label.flags) {
                self.push_fields(label.fields);
            }
            return;
        }
        let sent = record.timestamp().to_millis().map(|millis| millis.saturating_mul(1_000_000));
        let message = Message {
            stream: self.topic.derive(&record.partition().to_le_bytes()),
            position: record.offset().cast_unsigned(),
            sent: sent.map_or(now, Timestamp::from_nanos),
            body,
        };
        let times = self.times.entry(record.partition()).or_default();
        let Some(items) = self.splits_records.then(|| records(body)).flatten() else {
            self.gatherer.add(message, times, iter::empty());
            return;
        };
        // A stream of their own keeps the items' ids apart from those of whole messages.
        let stream = message.stream.derive(&(message.position >> (u64::BITS - PLACE_BITS)).to_le_bytes());
        let ([text, _], mut wrapping_bytes) = (&mut self.scratch, body.len());
        for (place, item) in (0..).zip(items) {
            wrapping_bytes -= item.len();
            text.clear();
            // In JSON these can only be spacing, and an event is one line.
            text.extend(item.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }));
            let position = message.position << PLACE_BITS | place;
            self.gatherer.add(Message { stream, position, body: text, ..message }, times, iter::empty());
        }
        self.gatherer.changes.read_bytes += wrapping_bytes as u64;
    }

    /// Offers what has been gathered, if anything has. Its offsets go to `safe` when they may be committed.
    pub(super) fn hand_over(&mut self, safe: &SafeOffsets) {
        if !(self.offsets.is_empty() && self.gatherer.changes.is_empty()) {
            let (offsets, safe) = (std::mem::take(&mut self.offsets), safe.clone());
            self.gatherer.hand_over(move || safe.lock().extend(offsets));
        }
    }

    fn metadata(&mut self, names: [&[u8]; 4]) -> Arc<Metadata> {
        let hash = names.iter().fold(StreamId::default(), |hash, name| hash.derive(name));
        let slot = &mut self.cache[hash.0 as usize % CACHED_LABELS];
        slot.take_if(|it| {
            [&it.host, &it.source, &it.sourcetype, &it.index].map(|name| name.as_bytes()) != names
        });
        let new = || {
            let [host, source, sourcetype, index] =
                names.map(|name| String::from_utf8_lossy(name).into_owned());
            Arc::new(Metadata {
                host,
                source,
                sourcetype,
                index,
                fields: self.gatherer.labels.fields.clone(),
            })
        };
        slot.get_or_insert_with(new).clone()
    }

    fn push_fields(&mut self, object: &[u8]) {
        let Self { gatherer, scratch: [names, values], .. } = self;
        Json::read_object(object, |name, value| {
            let (text, is_json) = value.string(values).map_or((value.as_bytes(), true), |text| (text, false));
            gatherer.field(name.string(names).unwrap_or_default(), text, is_json);
        });
    }
}

/// The items of `{"records": [...]}`. An object with any other member gives `None`, since that would be lost.
fn records(body: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut list, mut members, mut items) = (None, 0, Vec::new());
    let rest = Json::read_object(line(body).trim_ascii(), |name, value| {
        members += 1;
        list = (name.as_bytes() == br#""records""#).then_some(value);
    })?;
    let list = list.filter(|_| members == 1 && rest.is_empty())?;
    Json::read_array(list.as_bytes(), |item| items.push(item.as_bytes()))?;
    (items.len() <= 1 << PLACE_BITS).then_some(items)
}
