//! Records as events.

use std::collections::BTreeMap;
use std::sync::Arc;

use fishweir_event::source::Allowance;
use fishweir_event::{
    Batch, Decoding, Entry, Fault, FieldEntry, FieldParser, Flags, Json, Metadata, Notice, ParserState,
    Rules, StreamId, TimeFinder, TimeState, Timestamp,
};

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::handover::Parcel;
use super::record::Label;
use super::topic::misconfigured;

/// The recent labels that are kept, so that events which alternate between streams share their metadata.
const CACHED_LABELS: usize = 1024;

/// Gathers one parcel at a time.
pub(super) struct Reader {
    parcel: Parcel,
    records: usize,
    /// For records that fishweir did not make. Its fields go to every event.
    defaults: Arc<Metadata>,
    topic: StreamId,
    cache: Vec<Option<Arc<Metadata>>>,
    rules: Rules,
    parser: Option<FieldParser>,
    finder: TimeFinder,
    times: BTreeMap<i32, TimeState>,
    scratch: Vec<u8>,
}

impl Reader {
    pub(super) fn new(url: &str, defaults: Metadata, decoding: &Decoding) -> Result<Self, Fault> {
        let finder = TimeFinder::new(decoding.time_format.as_deref(), decoding.time_zone.as_deref());
        Ok(Self {
            parcel: Parcel::default(),
            records: 0,
            defaults: Arc::new(defaults),
            topic: StreamId::from_name(url),
            cache: vec![None; CACHED_LABELS],
            rules: Rules::new(&decoding.drop, &decoding.redact).map_err(misconfigured)?,
            parser: decoding.parser.as_ref().map(FieldParser::new).transpose().map_err(misconfigured)?,
            finder: finder.map_err(misconfigured)?,
            times: BTreeMap::new(),
            scratch: Vec::new(),
        })
    }

    pub(super) fn is_full(&self) -> bool {
        self.records >= Allowance::FULL.events || self.parcel.batch.buffer().len() >= Allowance::FULL.bytes
    }

    pub(super) fn note(&mut self, notice: Notice) {
        self.parcel.changes.notices.push(notice);
    }

    /// Makes the parcel, once it is safe, move `partition` on to `offset`.
    pub(super) fn advance(&mut self, partition: i32, offset: i64) {
        match self.parcel.offsets.last_mut() {
            Some(last) if last.0 == partition => last.1 = offset,
            _ => self.parcel.offsets.push((partition, offset)),
        }
    }

    pub(super) fn add(&mut self, record: &BorrowedMessage<'_>, now: Timestamp) {
        self.records += 1;
        self.advance(record.partition(), record.offset() + 1);
        let value = record.payload().unwrap_or_default();
        self.parcel.changes.read_bytes += value.len() as u64;
        if let Some(label) = record.headers().and_then(Label::read) {
            let metadata = self.metadata(label.names);
            self.parcel.batch.begin_run(label.id.stream, metadata);
            if self.push(value, label.time, label.id.position, label.flags) {
                self.push_fields(label.fields);
            }
            return;
        }
        let text = value.strip_suffix(b"\n").map_or(value, |line| line.strip_suffix(b"\r").unwrap_or(line));
        if !text.is_empty() {
            let sent = record.timestamp().to_millis().map(|millis| millis.saturating_mul(1_000_000));
            let sent = sent.map_or(now, Timestamp::from_nanos);
            let time = self.finder.find(self.times.entry(record.partition()).or_default(), text, sent);
            let stream = self.topic.derive(&record.partition().to_le_bytes());
            self.parcel.batch.begin_run(stream, self.defaults.clone());
            self.push(text, time.unwrap_or(sent), record.offset().cast_unsigned(), Flags::NONE);
        }
    }

    /// What has been gathered, if anything has. `spare` gives an empty batch for the next.
    pub(super) fn take(&mut self, spare: impl FnOnce() -> Batch) -> Option<Parcel> {
        if self.parcel.offsets.is_empty() && self.parcel.changes.is_empty() {
            return None;
        }
        if let Some(parser) = &mut self.parser {
            let parsed = parser.parse(&mut ParserState::default(), &mut self.parcel.batch, 0);
            self.parcel.changes.unparsed += parsed.unparsed;
            self.parcel.changes.filtered += parsed.filtered;
        }
        self.records = 0;
        Some(std::mem::replace(&mut self.parcel, Parcel { batch: spare(), ..Parcel::default() }))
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
            Arc::new(Metadata { host, source, sourcetype, index, fields: self.defaults.fields.clone() })
        };
        slot.get_or_insert_with(new).clone()
    }

    /// Adds an event, and returns true, unless a rule drops it.
    fn push(&mut self, text: &[u8], time: Timestamp, position: u64, flags: Flags) -> bool {
        let Parcel { batch, changes, .. } = &mut self.parcel;
        if !self.rules.is_empty() && self.rules.drops(text) {
            changes.filtered += 1;
            return false;
        }
        let span = batch.append(self.rules.redacted(text).unwrap_or(text));
        batch.append(b"\n");
        batch.push_entry(Entry::new(span, time, position, flags));
        true
    }

    fn push_fields(&mut self, object: &[u8]) {
        let Self { parcel: Parcel { batch, .. }, rules, scratch, .. } = self;
        Json::read_object(object, |name, value| {
            let name = batch.append(name.string(scratch).unwrap_or_default());
            let (text, is_json) =
                value.string(scratch).map_or((value.as_bytes(), true), |text| (text, false));
            let redacted = rules.redacted(text);
            let value = batch.append(redacted.unwrap_or(text));
            batch.push_field(FieldEntry { name, value, is_json: is_json && redacted.is_none() });
        });
    }
}
