//! A data record, in a form that is common to every version of the protocol.

use std::collections::BTreeMap;

use fishweir_event::{Timestamp, Value};

use crate::wire::labels::RawLabels;
use crate::wire::metric::{EXPANSION_BYTES, Metrics, Text, quote};
use crate::wire::{Collector, Violation};

pub(super) const MAX_FIELDS: usize = 16_384;
pub(super) const PREFIXES: [&[u8]; 3] = [b"host::", b"source::", b"sourcetype::"];

#[derive(Default)]
pub(super) struct Record<'a> {
    pub(super) channel: u64,
    /// Which file of the channel it comes from, if it comes from one.
    pub(super) stream: Option<u64>,
    /// Zero is never acknowledged.
    pub(super) id: u64,
    pub(super) time: Option<Timestamp>,
    pub(super) nanos: i64,
    pub(super) names: RawLabels<'a>,
    pub(super) fields: Vec<(Text<'a>, Text<'a>)>,
    pub(super) raw: &'a [u8],
    /// Whether the record is one whole event, and not a chunk of a stream.
    pub(super) is_whole: bool,
    /// Whether the record's source has nothing more for now.
    pub(super) is_done: bool,
    pub(super) is_metric: bool,
}

impl<'a> Record<'a> {
    /// Applies a key that names the host, source, sourcetype or index. Returns whether it is one.
    pub(super) fn relabel(&mut self, key: &[u8], value: &'a [u8]) -> bool {
        let slot = match key {
            b"MetaData:Host" => 0,
            b"MetaData:Source" => 1,
            b"MetaData:Sourcetype" => 2,
            b"_MetaData:Index" => 3,
            _ => return false,
        };
        self.names[slot] = PREFIXES.get(slot).and_then(|prefix| value.strip_prefix(*prefix)).unwrap_or(value);
        true
    }

    /// Whether it is a heartbeat, or the forwarder's description of itself.
    pub(super) fn is_control(&self) -> bool {
        self.id == 0 && matches!(self.names[2], b"fwd-hb" | b"fwdinfo")
    }

    pub(super) fn time_or(&self, now: Timestamp) -> Timestamp {
        self.time.map_or(now, |time| Timestamp::from_nanos(time.as_nanos().saturating_add(self.nanos)))
    }

    /// Adds it as one event, or as the metrics that it holds.
    pub(super) fn add_whole(&self, out: &mut Collector) -> Result<(), Violation> {
        let time = self.time.is_none().then(|| out.find_time(self.raw)).flatten();
        let time = time.unwrap_or(self.time_or(out.now()));
        if self.is_metric
            && let Some(metrics) = Metrics::from_fields(self.fields.iter().cloned())
        {
            if metrics.size_bytes() > EXPANSION_BYTES {
                return Err(Violation("a record's metrics, each with its dimensions, exceed 8 MiB"));
            }
            metrics.add_to(out, time);
        } else if !(self.raw.is_empty() && self.fields.is_empty())
            // A forwarder's fields are mostly extracted from the text, so they may hold what was redacted.
            && out.event(self.raw, time).is_some_and(|added| !added.is_redacted)
        {
            self.each_field(|name, value| out.field(name, value));
        }
        Ok(())
    }

    /// Gives `take` each field once. The values of a repeated name become a JSON array.
    pub(super) fn each_field(&self, mut take: impl FnMut(&[u8], Value<'_>)) {
        let mut by_name = BTreeMap::<&[u8], Vec<&[u8]>>::new();
        self.fields.iter().for_each(|(name, value)| by_name.entry(name).or_default().push(value));
        for (name, values) in by_name {
            if let [value] = values[..] {
                take(name, Value::Text(value));
                continue;
            }
            let mut json = Vec::new();
            for value in values {
                json.push(if json.is_empty() { b'[' } else { b',' });
                quote(value, &mut json);
            }
            json.push(b']');
            take(name, Value::Json(&json));
        }
    }
}
