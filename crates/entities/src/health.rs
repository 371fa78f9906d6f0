//! A feed's health at a given time, from its record alone.

use std::cmp::{Ordering, Reverse};
use std::fmt;
use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Ack, FeedKey, FeedRecord, Kind, Priority, State, Tier, Time};

/// How long a feed stays flagged after data from the future arrived.
const FUTURE_FLAG_S: u64 = 3_600;

/// What is known about an input, or about some files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// The bytes that it knows of and has not read.
    pub unread_bytes: u64,
    /// Whether it cannot be read.
    pub is_unreachable: bool,
    /// Whether a safeguard is holding it.
    pub is_held: bool,
}

/// Why a feed is late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// It was declared, and nothing has ever arrived.
    NeverSeen,
    /// All there is has been read.
    Silent,
    /// Its inputs have bytes that are not read yet.
    Behind {
        /// How many.
        unread_bytes: u64,
    },
    /// One of its inputs cannot be read.
    Unreachable,
    /// A safeguard is holding one of its inputs.
    Held,
    /// No pipeline is running, and it has no local file that could say more.
    Stopped,
}

impl Cause {
    /// This cause, which the feed's inputs gave, made exact by the facts about its own `files`, if it has
    /// any. A feed whose files have all been read is silent, however its neighbours stand, unless they are
    /// [held](Facts::is_held): they were read on and nothing arrived, as when a safeguard drops events.
    #[must_use]
    #[doc(hidden)]
    pub fn with_file_facts(self, files: Option<Facts>, is_running: bool) -> Self {
        match (self, files) {
            (Self::Unreachable, _) | (_, Some(Facts { is_unreachable: true, .. })) => Self::Unreachable,
            (Self::NeverSeen, None | Some(Facts { unread_bytes: 0, .. })) => self,
            (Self::Held, Some(Facts { unread_bytes: 0, is_held: true, .. })) => self,
            (_, Some(Facts { unread_bytes: 0, .. })) => Self::Silent,
            (Self::Held, _) if is_running => self,
            (_, Some(Facts { unread_bytes, .. })) => Self::Behind { unread_bytes },
            (_, None) if is_running => self,
            (_, None) => Self::Stopped,
        }
    }

    /// The word for it in JSON, such as `never_seen`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NeverSeen => "never_seen",
            Self::Silent => "silent",
            Self::Behind { .. } => "behind",
            Self::Unreachable => "unreachable",
            Self::Held => "held",
            Self::Stopped => "stopped",
        }
    }

    pub(crate) fn of<'a>(inputs: impl Iterator<Item = &'a Facts>) -> Self {
        inputs.fold(Self::Silent, |cause, facts| match cause {
            _ if facts.is_unreachable => Self::Unreachable,
            Self::Unreachable => cause,
            _ if facts.is_held => Self::Held,
            Self::Behind { unread_bytes } => {
                Self::Behind { unread_bytes: unread_bytes.saturating_add(facts.unread_bytes) }
            }
            Self::Silent if facts.unread_bytes > 0 => Self::Behind { unread_bytes: facts.unread_bytes },
            _ => cause,
        })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeverSeen => f.write_str("nothing has ever arrived"),
            Self::Silent => f.write_str("the producer is silent"),
            Self::Behind { unread_bytes } => write!(f, "reading is {unread_bytes} bytes behind"),
            Self::Unreachable => f.write_str("the source is unreachable"),
            Self::Held => f.write_str("a safeguard is holding it"),
            Self::Stopped => f.write_str("no pipeline is running"),
        }
    }
}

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
    /// When it is next due for inspection, as its tier stands.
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
        (rank(self), &self.tenant, self.kind, &self.name).cmp(&(
            rank(other),
            &other.tenant,
            other.kind,
            &other.name,
        ))
    }
}

/// The verdict on some feeds. As a number it is the exit status of a Nagios plugin.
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
    /// The verdict on `rows`.
    pub fn of<'a>(rows: impl IntoIterator<Item = &'a FeedRow>) -> Self {
        let verdicts = rows.into_iter().map(|row| match (row.state, &row.ack) {
            (State::Red, None) => Self::Critical,
            (State::Orange, None) => Self::Warning,
            _ => Self::Ok,
        });
        verdicts.max().unwrap_or(Self::Unknown)
    }
}

/// The part of a row that every check needs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Health {
    pub(crate) state: State,
    pub(crate) delay_s: u64,
    pub(crate) tier: Option<Tier>,
    pub(crate) is_late: bool,
}

impl FeedRecord {
    /// The feed as of `now`.
    pub fn row(&self, now: Time) -> FeedRow {
        let Health { state, delay_s, tier, is_late } = self.health(self.policy.excuses(now), now);
        let overrides = self.overrides();
        let ack = self.manual.as_ref().and_then(|manual| manual.ack.as_ref());
        FeedRow {
            tenant: Arc::clone(&self.key.tenant),
            kind: self.key.kind,
            name: Arc::clone(&self.key.name),
            state,
            delay_s,
            latency_s: self.latency_s,
            tier,
            last_event: self.newest,
            last_arrival: self.last_arrival,
            events: self.events,
            priority: overrides.priority.unwrap_or(self.policy.priority),
            delay_limit_s: self.delay_limit_s(),
            is_learned: overrides.delay_s.is_none() && self.delay_limit_s() > self.policy.delay_s,
            latency_limit_s: self.latency_limit_s(),
            has_future_data: self.has_future_data(now),
            is_excused: is_late && state == State::Orange,
            cause: is_late.then(|| self.cause.or_else(|| self.presumed_cause())).flatten(),
            ack: ack.filter(|ack| now < ack.until).cloned(),
            tracker_runtime: self.tracker_runtime,
            tracker_health_runtime: self.tracker_health_runtime,
            next_inspection: self.inspection_due(tier, now).map(|due| due.max(now)),
        }
    }

    #[inline]
    pub(crate) fn health(&self, is_excused: bool, now: Time) -> Health {
        let policy = &*self.policy;
        let delay_s = now.since_s(self.newest.unwrap_or(self.first_seen));
        let manual = self.manual.as_deref();
        let silent_s =
            manual.and_then(|manual| manual.enabled_at).map_or(delay_s, |at| delay_s.min(now.since_s(at)));
        if silent_s >= policy.disable_after_s || manual.is_some_and(|manual| manual.is_disabled) {
            return Health { state: State::Disabled, delay_s, tier: None, is_late: false };
        }
        let is_late = delay_s > self.delay_limit_s();
        let state = match is_late {
            true if !is_excused => State::Red,
            false if self.latency_s <= self.latency_limit_s() && !self.has_future_data(now) => State::Green,
            _ => State::Orange,
        };
        let unseen_s = now.since_s(self.last_arrival.unwrap_or(self.first_seen));
        let is_covered =
            policy.coverage_s.iter().any(|&(event_s, arrival_s)| delay_s <= event_s && unseen_s <= arrival_s);
        let tier = match policy.tier_ends_s {
            _ if is_covered => None,
            [first_s, _] if delay_s < first_s => Some(Tier::Day),
            [_, second_s] if delay_s < second_s => Some(Tier::Week),
            _ => Some(Tier::UntilDisabled),
        };
        Health { state, delay_s, tier, is_late }
    }

    /// When it is or was due in `tier`. The longer it has waited, the earlier.
    #[inline]
    pub(crate) fn inspection_due(&self, tier: Option<Tier>, now: Time) -> Option<Time> {
        if self.wants_inspection() {
            return Some(Time::MIN);
        }
        let every_s = Some(self.policy.inspect_every_s[tier? as usize]).filter(|every_s| *every_s > 0)?;
        Some(match self.inspected_at {
            // After the clock has gone back it counts as long overdue, or a busy inspector would never get to it.
            Some(last) if last.since_s(now) <= every_s => last.plus_s(every_s),
            _ => self.tracker_runtime.unwrap_or(self.first_seen).min(now.minus_s(every_s)),
        })
    }

    /// For a feed that has become late since the last check.
    fn presumed_cause(&self) -> Option<Cause> {
        match self.last_arrival {
            None => Some(Cause::NeverSeen),
            Some(_) => (!self.history.inputs.is_empty()).then_some(Cause::Silent),
        }
    }

    fn delay_limit_s(&self) -> u64 {
        let learned_s = if self.policy.learn { self.learned_s } else { 0 };
        self.overrides().delay_s.unwrap_or(self.policy.delay_s.max(learned_s))
    }

    fn latency_limit_s(&self) -> u64 {
        self.overrides().latency_s.unwrap_or(self.policy.latency_s)
    }

    fn has_future_data(&self, now: Time) -> bool {
        self.future_arrival.is_some_and(|at| at.as_secs().abs_diff(now.as_secs()) < FUTURE_FLAG_S)
            || self.believable_newest(now) != self.newest
    }
}
