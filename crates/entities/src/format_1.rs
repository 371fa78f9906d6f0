//! Records as fishweir 0.1.0 saved them.

use std::sync::Arc;

use serde::Deserialize;

use crate::history::History;
use crate::policy::{Learning, Policy};
use crate::record::OperatorState;
use crate::{Cause, FeedKey, FeedRecord, Hours, Maintenance, Priority, State, Tier, Time};

/// A saved record of [format](FeedRecord::FORMAT) 1. It converts to a [`FeedRecord`], and loses nothing.
#[derive(Debug, Deserialize)]
pub struct FeedRecordV1 {
    key: FeedKey,
    policy: PolicyV1,
    first_seen: Time,
    newest: Option<Time>,
    last_arrival: Option<Time>,
    future_arrival: Option<Time>,
    latency_s: u64,
    learned_s: u64,
    events: u64,
    state: Option<State>,
    cause: Option<Cause>,
    tier: Option<Tier>,
    tracker_runtime: Option<Time>,
    tracker_health_runtime: Option<Time>,
    inspected_at: Option<Time>,
    manual: Option<Box<OperatorState>>,
    history: Box<History>,
}

#[derive(Debug, Deserialize)]
struct PolicyV1 {
    delay_s: u64,
    latency_s: u64,
    disable_after_s: u64,
    priority: Priority,
    learn: bool,
    hours: Option<Hours>,
    maintenance: Vec<Maintenance>,
    coverage_s: Vec<(u64, u64)>,
    tier_ends_s: [u64; 2],
    inspect_every_s: [u64; 3],
}

impl From<PolicyV1> for Policy {
    fn from(old: PolicyV1) -> Self {
        Self {
            delay_s: old.delay_s,
            latency_s: old.latency_s,
            disable_after_s: old.disable_after_s,
            priority: old.priority,
            learning: if old.learn { Learning::Raises } else { Learning::Off },
            watches_volume: false,
            hours: old.hours,
            maintenance: old.maintenance,
            coverage_s: old.coverage_s,
            tier_ends_s: old.tier_ends_s,
            inspect_every_s: old.inspect_every_s,
        }
    }
}

impl From<FeedRecordV1> for FeedRecord {
    fn from(old: FeedRecordV1) -> Self {
        Self {
            newest: old.newest,
            last_arrival: old.last_arrival,
            future_arrival: old.future_arrival,
            latency_s: old.latency_s,
            learned_s: old.learned_s,
            events: old.events,
            state: old.state,
            cause: old.cause,
            tier: old.tier,
            tracker_runtime: old.tracker_runtime,
            tracker_health_runtime: old.tracker_health_runtime,
            inspected_at: old.inspected_at,
            manual: old.manual,
            history: old.history,
            ..Self::new(old.key, Arc::new(old.policy.into()), old.first_seen)
        }
    }
}
