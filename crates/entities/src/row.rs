//! A feed as it is shown to an operator.

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::{Ack, Cause, FeedKey, Kind, Priority, State, Tier, Time, format_seconds};

/// A feed as of some time. Serialized, its cause is a word in `cause` and a number in `unread_bytes`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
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
    /// Why it is late, unless it is not, or is only known from searches.
    #[serde(flatten, serialize_with = "flat_cause")]
    pub cause: Option<Cause>,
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

    /// Orders by state, then unacknowledged first, priority, delay and name.
    pub fn worst_first(&self, other: &Self) -> Ordering {
        let rank = |row: &Self| Reverse((row.state, row.ack.is_none(), row.priority, row.delay_s));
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
            self.cause.map(|cause| cause.to_string()),
            self.has_future_data.then(|| "it has data from the future".to_owned()),
            self.is_excused.then(|| "in maintenance or outside monitoring hours".to_owned()),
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
