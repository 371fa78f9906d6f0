//! The common form of a metric, whichever protocol it came by.

use std::borrow::Cow;
use std::collections::BTreeMap;

use fishweir_event::{Json, Timestamp, Value};

use super::Collector;

/// The most that one record may expand to, since each of its measurements repeats the shared dimensions.
pub(super) const EXPANSION_BYTES: usize = 8 << 20;
/// What a measurement and a dimension take in a batch beyond their own text.
const MEASUREMENT_BYTES: usize = 160;
const DIMENSION_BYTES: usize = 32;

pub(super) type Text<'a> = Cow<'a, [u8]>;
pub(super) type Dimensions<'a> = BTreeMap<Text<'a>, Text<'a>>;

/// Measurements that share everything but a name and a value.
#[derive(Clone, Default)]
pub(super) struct Metrics<'a> {
    /// Each value is a JSON number.
    pub(super) measurements: Vec<(Text<'a>, Text<'a>)>,
    /// Empty for a gauge.
    pub(super) kind: Text<'a>,
    pub(super) unit: Text<'a>,
    pub(super) dimensions: Dimensions<'a>,
}

impl<'a> Metrics<'a> {
    /// Reads Splunk's two forms: `metric_name` with `_value`, and `metric_name:NAME` for each measurement.
    /// Gives `None` if there is no measurement. Whatever else there is becomes a dimension.
    pub(super) fn from_fields(fields: impl Iterator<Item = (Text<'a>, Text<'a>)>) -> Option<Self> {
        let mut metrics = Self::default();
        for (name, value) in fields {
            match name.strip_prefix(b"metric_name:").filter(|name| !name.is_empty() && is_number(&value)) {
                Some(name) => metrics.measurements.push((name.to_vec().into(), value)),
                None => _ = metrics.dimensions.insert(name, value),
            }
        }
        let dimensions = &mut metrics.dimensions;
        if dimensions.get(&b"_value"[..]).is_some_and(|value| is_number(value))
            && let Some(name) = dimensions.remove(&b"metric_name"[..])
        {
            metrics.measurements.push((name, dimensions.remove(&b"_value"[..])?));
        }
        metrics.kind = dimensions.remove(&b"metric_type"[..]).unwrap_or_default();
        (!metrics.measurements.is_empty()).then_some(metrics)
    }

    /// About what [`add_to`](Self::add_to) adds to a batch.
    pub(super) fn size_bytes(&self) -> usize {
        let dimensions =
            self.dimensions.iter().map(|(name, value)| name.len() + value.len() + DIMENSION_BYTES);
        let shared = dimensions.sum::<usize>() + self.kind.len() + self.unit.len() + MEASUREMENT_BYTES;
        self.measurements.iter().map(|(name, value)| 2 * (name.len() + value.len() + shared)).sum()
    }

    /// Adds an event for each measurement: a JSON object, with the same facts as fields.
    pub(super) fn add_to(&self, out: &mut Collector, time: Timestamp) {
        let kind: &[u8] = if self.kind.is_empty() { b"g" } else { &self.kind };
        let mut shared = br#","type":"#.to_vec();
        quote(kind, &mut shared);
        if !self.unit.is_empty() {
            shared.extend_from_slice(br#","unit":"#);
            quote(&self.unit, &mut shared);
        }
        shared.extend_from_slice(br#","dimensions":{"#);
        for (name, value) in &self.dimensions {
            quote(name, &mut shared);
            shared.push(b':');
            quote(value, &mut shared);
            shared.push(b',');
        }
        shared.pop_if(|last| *last == b',');
        let mut text = Vec::with_capacity(shared.len() + MEASUREMENT_BYTES);
        for (name, value) in &self.measurements {
            text.clear();
            text.extend_from_slice(br#"{"name":"#);
            quote(name, &mut text);
            for piece in [br#","value":"#, &value[..], &shared, b"}}"] {
                text.extend_from_slice(piece);
            }
            let Some(added) = out.event(&text, time) else { continue };
            for (name, value) in self.dimensions.iter().filter(|_| !added.is_redacted) {
                out.field(name, Value::Text(value));
            }
            out.field(b"metric_name", Value::Text(name));
            out.field(b"_value", Value::Json(value));
        }
    }
}

/// A string's text, or any other value as it was written.
pub(super) fn text_of(value: Json<'_>) -> Text<'_> {
    match value.as_bytes() {
        [b'"', inside @ .., b'"'] if !inside.contains(&b'\\') => inside.into(),
        written => value.string(&mut Vec::new()).map_or(written.into(), |text| text.to_vec().into()),
    }
}

pub(super) fn is_number(text: &[u8]) -> bool {
    matches!(text, [b'-' | b'0'..=b'9', ..]) && Json::read(text).is_some_and(|(_, rest)| rest.is_empty())
}

/// Appends `text` as a JSON string.
pub(super) fn quote(text: &[u8], out: &mut Vec<u8>) {
    // Writing a string to memory cannot fail.
    let _ = serde_json::to_writer(out, &String::from_utf8_lossy(text));
}
