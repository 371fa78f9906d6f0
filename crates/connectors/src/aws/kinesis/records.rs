//! Records as events, and the cursors that commit with them.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fishweir_event::{Fault, FaultKind, Flags, Metadata, NoticeKind, StreamId, Timestamp};
use flate2::bufread::MultiGzDecoder;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use super::api::{Record, time};
use super::plan::Shard;
use super::{Kinesis, aggregate, cursor};
use crate::http::stopped;
use crate::stream::{Gatherer, Handover, Message, inflate, line};

const GZIP_MARK: [u8; 3] = [0x1f, 0x8b, 8];

/// What a subscription filter of CloudWatch Logs sends.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Logs<'a> {
    message_type: String,
    owner: String,
    log_group: String,
    log_stream: String,
    #[serde(borrow)]
    log_events: Vec<LogEvent<'a>>,
}

#[derive(Deserialize)]
struct LogEvent<'a> {
    timestamp: i64,
    #[serde(borrow)]
    message: Cow<'a, str>,
}

/// One reader's means.
pub(super) struct Unpacker {
    pub(super) gatherer: Gatherer,
    handover: Arc<Handover>,
    stream: StreamId,
    data: Vec<u8>,
    plain: Vec<u8>,
    has_met_damage: bool,
    filters_hash_range: bool,
}

/// The events of one record.
struct Events {
    stream: StreamId,
    first_position: u64,
    arrived: Timestamp,
    /// How many have been met, and how many of them an earlier run took.
    count: u32,
    taken: u32,
}

impl Unpacker {
    pub(super) fn new(settings: &Kinesis, gatherer: Gatherer, handover: Arc<Handover>) -> Self {
        let (data, plain, has_met_damage) = Default::default();
        let (stream, filters_hash_range) =
            (StreamId::from_name(&settings.stream), settings.filters_hash_range);
        Self { gatherer, handover, stream, data, plain, has_met_damage, filters_hash_range }
    }

    /// Hands over what has been gathered, with the cursor that accounts for it.
    pub(super) fn save(&mut self, shard: &mut Shard) -> Result<(), Fault> {
        self.gatherer.changes.cursors.push((shard.key.clone(), Some(cursor::encode(&shard.cursor)?)));
        self.gatherer.hand_over(|| {});
        shard.saved_at = Some(Instant::now());
        Ok(())
    }

    /// Gathers `records`, and moves the cursor past them. It waits for room as parcels fill.
    pub(super) fn unpack(&mut self, records: &[Record<'_>], shard: &mut Shard) -> Result<(), Fault> {
        let (mut data, stream) = (std::mem::take(&mut self.data), self.stream.derive(shard.key.as_bytes()));
        for record in records {
            let Some(taken) = shard.cursor.taken_of(&record.sequence_number) else { continue };
            data.clear();
            let decoded = STANDARD.decode_vec(&*record.data, &mut data);
            decoded.map_err(|_| Fault::new(FaultKind::Temporary, "a record's data is not in base64"))?;
            let arrived = time(record.approximate_arrival_timestamp);
            shard.cursor.sequence.clear();
            shard.cursor.sequence.push_str(&record.sequence_number);
            shard.cursor.read_until = shard.cursor.read_until.max(Some(arrived));
            // An id has no room for a sequence number. Its hash need only differ from those of the same second.
            let mut events = Events {
                stream: stream.derive(&(arrived.as_nanos() / 1_000_000_000).to_le_bytes()),
                first_position: xxh3_64(record.sequence_number.as_bytes()),
                arrived,
                count: 0,
                taken,
            };
            match aggregate::records(&data) {
                Some(inner) => inner.iter().try_for_each(|it| self.inner(it, &mut events, shard))?,
                None => self.payload((record.partition_key.as_bytes(), &data), &mut events, shard)?,
            }
            shard.cursor.taken = None;
        }
        self.data = data;
        Ok(())
    }

    /// The position of the record's next event, unless that has been taken already.
    fn next(&mut self, events: &mut Events, shard: &mut Shard) -> Result<Option<u64>, Fault> {
        let index = events.count;
        events.count += 1;
        if index >= events.taken && self.gatherer.is_full() {
            shard.cursor.taken = Some(index);
            self.save(shard)?;
            if !self.handover.wait_for_room(Duration::MAX) {
                return Err(stopped());
            }
        }
        Ok((index >= events.taken).then(|| events.first_position.wrapping_add(index.into())))
    }

    /// The producer sends a record again if it lands outside its shard. It judges each by itself, so the rest of
    /// the aggregate is kept.
    fn inner(
        &mut self,
        record: &aggregate::Inner<'_>,
        events: &mut Events,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        let range = shard.hash_keys.as_ref().filter(|_| self.filters_hash_range);
        if range.is_none_or(|range| record.hash_key().is_none_or(|key| range.contains(&key))) {
            return self.payload((record.partition_key, record.data), events, shard);
        }
        if self.next(events, shard)?.is_some() {
            self.gatherer.changes.read_bytes += record.data.len() as u64;
            self.gatherer.changes.filtered += 1;
        }
        Ok(())
    }

    fn payload(
        &mut self,
        (key, data): (&[u8], &[u8]),
        events: &mut Events,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        let mut plain = std::mem::take(&mut self.plain);
        let is_inflated = data.starts_with(&GZIP_MARK) && self.inflate(data, &mut plain, shard);
        match is_inflated.then(|| serde_json::from_slice(&plain)) {
            Some(Ok(logs)) => self.logs(logs, events, shard)?,
            _ => {
                if let Some(position) = self.next(events, shard)? {
                    let body = if is_inflated { &plain } else { data };
                    let message = Message { stream: events.stream, position, sent: events.arrived, body };
                    let key = (!line(body).is_empty()).then_some((&b"partition_key"[..], key));
                    self.gatherer.add(message, &mut shard.times, key.into_iter());
                }
            }
        }
        self.plain = plain;
        Ok(())
    }

    fn inflate(&mut self, data: &[u8], plain: &mut Vec<u8>, shard: &Shard) -> bool {
        let Err(error) = inflate(MultiGzDecoder::new(data), plain) else { return true };
        *plain = Vec::new();
        if !std::mem::replace(&mut self.has_met_damage, true) {
            let (sequence, id) = (&shard.cursor.sequence, &shard.id);
            let message =
                format!("record {sequence} of {id} cannot be decompressed, so it is kept as it is: {error}");
            self.gatherer.note(NoticeKind::Note, message);
        }
        false
    }

    fn logs(&mut self, logs: Logs<'_>, events: &mut Events, shard: &mut Shard) -> Result<(), Fault> {
        // The service sends one to find out whether it may write to the stream.
        if logs.message_type == "CONTROL_MESSAGE" {
            return Ok(());
        }
        let labels = Arc::new(Metadata { source: logs.log_group, ..Metadata::clone(&self.gatherer.labels) });
        for LogEvent { timestamp, message } in logs.log_events {
            let (Some(position), text @ [_, ..]) = (self.next(events, shard)?, line(message.as_bytes()))
            else {
                continue;
            };
            self.gatherer.changes.read_bytes += message.len() as u64;
            self.gatherer.begin_labelled_run(events.stream, labels.clone());
            let time = Timestamp::from_nanos(timestamp.saturating_mul(1_000_000));
            if self.gatherer.push(text, time, position, Flags::NONE) {
                self.gatherer.field(b"log_stream", logs.log_stream.as_bytes(), false);
                self.gatherer.field(b"account_id", logs.owner.as_bytes(), false);
            }
        }
        Ok(())
    }
}
