//! A feed as it is shown to an operator.

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

use crate::{
    Ack, Anomaly, AnomalyKind, Cause, Facts, FeedKey, Kind, Priority, State, Tier, Time, format_seconds,
};

/// A feed as of some time. Serialized, its cause is a word in `cause` and a number in `unread_bytes`.
/// Deserialized, it has no cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FeedRow {
    /// Its tenant.
    pub tenant: Arc<str>,
    /// Its kind.
    pub kind: Kind,
    /// Its name.
    pub name: Arc<str>,
    /// Its state.
    pub state: State,
    /// The time since its newest event or, if it has none, since it became known.
    pub delay_s: u64,
    /// The time that the newest of its last events took to arrive.
    pub latency_s: u64,
    /// Its tier, unless a tracker covers it or it is disabled.
    pub tier: Option<Tier>,
    /// Its newest event time.
    pub last_event: Option<Time>,
    /// When its last event arrived.
    pub last_arrival: Option<Time>,
    /// How many events have been counted.
    pub events: u64,
    /// Its priority.
    pub priority: Priority,
    /// The delay limit in force.
    pub delay_limit_s: u64,
    /// Whether that limit was learned.
    pub is_learned: bool,
    /// The latency limit in force.
    pub latency_limit_s: u64,
    /// Whether data from the future arrived in the last hour.
    pub has_future_data: bool,
    /// Whether it would be red, but for monitoring hours or maintenance.
    pub is_excused: bool,
    /// Why it is late, unless it is only known from searches. After a collapse, the fault in reading it, if any.
    #[serde(flatten, serialize_with = "flat_cause", skip_deserializing)]
    pub cause: Option<Cause>,
    /// Its unusual volume, as of the last check.
    pub anomaly: Option<Anomaly>,
    /// How far ahead of their arrival its events are dated, if that is steadily the difference between two time
    /// zones. It is negative if they are behind.
    pub zone_offset_s: Option<i64>,
    /// The feed whose alert stands for this one too, because both are in the same outage.
    pub part_of: Option<FeedKey>,
    /// The acknowledgement, while it holds.
    pub ack: Option<Ack>,
    /// When a tracker or a commit last saw it.
    pub tracker_runtime: Option<Time>,
    /// When the health tracker last found it untracked.
    pub tracker_health_runtime: Option<Time>,
    /// When it is next due for inspection, if it stays in its tier.
    pub next_inspection: Option<Time>,
}

fn flat_cause<S: Serializer>(cause: &Option<Cause>, serializer: S) -> Result<S::Ok, S::Error> {
    let unread_bytes = match cause {
        Some(Cause::Behind { unread_bytes }) => Some(unread_bytes),
        _ => None,
    };
    let mut keys = serializer.serialize_map(Some(2))?;
    keys.serialize_entry("cause", &cause.map(Cause::as_str))?;
    keys.serialize_entry("unread_bytes", &unread_bytes)?;
    keys.end()
}

impl FeedRow {
    /// The feed.
    pub fn key(&self) -> FeedKey {
        FeedKey { tenant: Arc::clone(&self.tenant), kind: self.kind, name: Arc::clone(&self.name) }
    }

    /// Whether its files could say why events are missing.
    pub fn wants_file_facts(&self) -> bool {
        self.cause.is_some_and(|cause| cause != Cause::Ended) || self.has_collapsed()
    }

    /// Corrects its cause, as [`Cause::with_file_facts`] does.
    pub fn apply_file_facts(&mut self, files: Option<Facts>, is_running: bool) {
        if self.wants_file_facts() {
            let cause = self.cause.unwrap_or(Cause::Unknown).with_file_facts(files, is_running);
            self.cause = Some(cause).filter(|cause| cause.is_fault() || !self.has_collapsed());
        }
    }

    fn has_collapsed(&self) -> bool {
        self.anomaly.is_some_and(|anomaly| anomaly.kind == AnomalyKind::Collapse)
    }

    /// Why it is orange or red, in one word: its cause, or else `collapse`, `flood`, `late`, `time_zone`,
    /// `future_data` or `latency`.
    pub fn reason(&self) -> Option<&'static str> {
        let otherwise = match self.anomaly {
            Some(anomaly) => anomaly.kind.as_str(),
            None if self.delay_s > self.delay_limit_s => "late",
            None if self.zone_offset_s.is_some() => Cause::TimeZone.as_str(),
            None if self.has_future_data => "future_data",
            None => "latency",
        };
        (self.state > State::Green).then(|| self.cause.map_or(otherwise, Cause::as_str))
    }

    /// Orders by state, then unacknowledged first, priority, an outage's lead first, delay and name.
    pub fn worst_first(&self, other: &Self) -> Ordering {
        let rank = |row: &Self| {
            Reverse((row.state, row.ack.is_none(), row.priority, row.part_of.is_none(), row.delay_s))
        };
        let by_name = || (&self.tenant, self.kind, &self.name).cmp(&(&other.tenant, other.kind, &other.name));
        rank(self).cmp(&rank(other)).then_with(by_name)
    }

    /// Its state in words, such as `red: delay 5h; the producer is silent`.
    pub fn news(&self) -> String {
        let mut parts = vec![format!("{}: delay {}", self.state, format_seconds(self.delay_s))];
        parts.extend(self.remarks());
        parts.join("; ")
    }

    /// Details besides its state and delay, such as the cause.
    pub fn remarks(&self) -> Vec<String> {
        let is_slow = self.state == State::Orange && self.latency_s > self.latency_limit_s;
        let remarks = [
            is_slow.then(|| format!("latency {}", format_seconds(self.latency_s))),
            self.anomaly.map(|anomaly| anomaly.to_string()),
            self.cause.filter(|cause| *cause != Cause::TimeZone).map(|cause| cause.to_string()),
            self.zone_offset_s.filter(|_| self.state > State::Green).map(|offset_s| {
                let side = if offset_s < 0 { "behind" } else { "ahead" };
                let offset = format_seconds(offset_s.unsigned_abs());
                format!("its events arrive dated {offset} {side}: check its source's time_zone")
            }),
            self.has_future_data.then(|| "it has data from the future".to_owned()),
            self.is_excused.then(|| "in maintenance or outside monitoring hours".to_owned()),
            self.part_of.as_ref().map(|lead| format!("alerted with {} {:?}", lead.kind, lead.name)),
            self.ack.as_ref().map(|ack| format!("acknowledged until {}", ack.until)),
        ];
        remarks.into_iter().flatten().collect()
    }
}

/// The overall result of checking some feeds. As a number it is the exit status of a Nagios plugin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    /// All are green, disabled or acknowledged.
    Ok = 0,
    /// The worst is orange.
    Warning = 1,
    /// One is red.
    Critical = 2,
    /// There are none.
    Unknown = 3,
}

impl Check {
    /// The result for `rows`.
    pub fn of<'a>(rows: impl IntoIterator<Item = &'a FeedRow>) -> Self {
        let results = rows.into_iter().map(|row| match (row.state, &row.ack) {
            (State::Red, None) => Self::Critical,
            (State::Orange, None) => Self::Warning,
            _ => Self::Ok,
        });
        results.max().unwrap_or(Self::Unknown)
    }
}
