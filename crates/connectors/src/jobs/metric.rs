//! The format of a metric event, which is the same for every service.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::OnceLock;
use std::time::Duration;

use fishweir_event::Timestamp;
use serde::Serialize;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

/// What a metric's value stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MetricKind {
    /// A level, or a statistic of one period.
    #[default]
    Gauge,
    /// The change over one period.
    Delta,
    /// The total since some start.
    Cumulative,
}

#[derive(Clone, Debug, Default, Serialize)]
struct Series {
    namespace: String,
    name: String,
    kind: MetricKind,
    #[serde(skip_serializing_if = "String::is_empty")]
    statistic: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    unit: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    period_s: Option<u64>,
    dimensions: BTreeMap<String, String>,
}

/// One series of points. [`Output::push_metric`](super::Output::push_metric) makes each an event whose text is
///
/// ```json
/// {"time":"2027-01-02T10:15:00Z","value":12.5,"namespace":"AWS/EC2","name":"CPUUtilization","kind":"gauge",
///  "statistic":"average","unit":"Percent","period_s":60,"dimensions":{"InstanceId":"i-0abc"}}
/// ```
///
/// `statistic`, `unit` and `period_s` are left out when they are not set.
#[derive(Clone, Debug)]
pub struct Metric {
    series: Series,
    /// The JSON that all its points share, and its id.
    encoded: OnceLock<(Vec<u8>, [u8; 8])>,
}

impl Metric {
    /// A gauge with no dimensions.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        let series = Series { namespace: namespace.into(), name: name.into(), ..Series::default() };
        Self { series, encoded: OnceLock::new() }
    }

    fn with(mut self, change: impl FnOnce(&mut Series)) -> Self {
        change(&mut self.series);
        Self { encoded: OnceLock::new(), ..self }
    }

    /// Sets what its values stand for.
    #[must_use]
    pub fn kind(self, kind: MetricKind) -> Self {
        self.with(|series| series.kind = kind)
    }

    /// Sets how a period's samples became one value: `average`, `sum`, `minimum`, `maximum`, `count`, or a
    /// percentile such as `p99`.
    #[must_use]
    pub fn statistic(self, statistic: impl Into<String>) -> Self {
        self.with(|series| series.statistic = statistic.into())
    }

    /// Sets its unit, as its service spells it.
    #[must_use]
    pub fn unit(self, unit: impl Into<String>) -> Self {
        self.with(|series| series.unit = unit.into())
    }

    /// Sets the time that one point covers.
    #[must_use]
    pub fn period(self, period: Duration) -> Self {
        self.with(|series| series.period_s = Some(period.as_secs()))
    }

    /// Adds a dimension, in place of any of that name.
    #[must_use]
    pub fn dimension(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.with(|series| _ = series.dimensions.insert(name.into(), value.into()))
    }

    /// A hash of its namespace, name, statistic and dimensions, for [`Window::is_new`](super::Window::is_new).
    pub fn id(&self) -> [u8; 8] {
        self.encoded().1
    }

    fn encoded(&self) -> &(Vec<u8>, [u8; 8]) {
        // Strings and numbers always serialize.
        self.encoded.get_or_init(|| {
            let Series { namespace, name, statistic, dimensions, .. } = &self.series;
            let identity = serde_json::to_vec(&(namespace, name, statistic, dimensions)).unwrap_or_default();
            (serde_json::to_vec(&self.series).unwrap_or_default(), xxh3_64(&identity).to_le_bytes())
        })
    }

    pub(super) fn write(&self, time: Timestamp, value: &Value, text: &mut Vec<u8>) {
        text.clear();
        // Writing to memory cannot fail.
        let _ = write!(text, r#"{{"time":"{time}","value":{value},"#);
        text.extend_from_slice(self.encoded().0.get(1..).unwrap_or_default());
    }
}
