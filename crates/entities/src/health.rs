//! A feed's health at a given time, from its record alone.

use std::sync::Arc;

use crate::{Cause, FeedRecord, FeedRow, State, Tier, Time};

/// How long a feed stays flagged after data from the future arrived.
const FUTURE_FLAG_S: u64 = 3_600;

/// The part of a row that the monitor computes for every feed at every check.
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
        let Health { state, delay_s, tier, is_late } = self.health(self.policy.is_excused(now), now);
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

    /// When its inspection is or was due in `tier`. The inspector takes the earliest first.
    #[inline]
    pub(crate) fn inspection_due(&self, tier: Option<Tier>, now: Time) -> Option<Time> {
        if self.wants_inspection() {
            return Some(Time::MIN);
        }
        let every_s = Some(self.policy.inspect_every_s[tier? as usize]).filter(|every_s| *every_s > 0)?;
        Some(match self.inspected_at {
            // If the clock has gone back past the last inspection, the feed counts as long overdue. Otherwise
            // a busy inspector would never reach it.
            Some(last) if last.since_s(now) <= every_s => last.plus_s(every_s),
            _ => self.tracker_runtime.unwrap_or(self.first_seen).min(now.minus_s(every_s)),
        })
    }

    /// The cause to show for a feed that has become late since the last check.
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
            || self.valid_newest(now) != self.newest
    }
}
