//! A feed's health at a given time, from its record alone.

use std::sync::Arc;

use crate::policy::Learning;
use crate::{AnomalyKind, Cause, FeedRecord, FeedRow, Kind, Priority, State, Tier, Time};

/// How long a feed stays flagged after data from the future arrived.
const FUTURE_FLAG_S: u64 = 3_600;
/// What arrives within this time of a feed's discovery was already there.
const BACKLOG_S: u64 = 60;
/// Filtered lines are noted only this often.
pub(crate) const LATELY_SLACK_S: u64 = 60;

/// The part of a row that the monitor computes for every feed at every check.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Health {
    pub(crate) state: State,
    pub(crate) delay_s: u64,
    pub(crate) tier: Option<Tier>,
    pub(crate) is_late: bool,
    /// Unless it is late, which says more.
    pub(crate) anomaly: Option<AnomalyKind>,
}

impl Health {
    /// Whether events are missing, so that it is red unless it is excused.
    pub(crate) fn is_failing(self) -> bool {
        self.is_late || self.anomaly == Some(AnomalyKind::Collapse)
    }
}

impl FeedRecord {
    /// The feed as of `now`.
    pub fn row(&self, now: Time) -> FeedRow {
        let health = self.health(self.policy.is_excused(now), now);
        let Health { state, delay_s, tier, is_late, anomaly } = health;
        let own_ack = self.manual.as_ref().and_then(|manual| manual.ack.as_ref());
        let acks = [own_ack, self.inherited.as_ref().and_then(|inherited| inherited.ack.as_ref())];
        let learned_s = self.learned_limit_s();
        let cause = match is_late {
            true => self.cause.or_else(|| self.presumed_cause(now)),
            false if self.has_ended() => self.cause,
            false => self.cause.filter(|cause| health.is_failing() && cause.is_fault()),
        };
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
            priority: self.priority(),
            delay_limit_s: self.delay_limit_s(),
            is_learned: learned_s.is_some(),
            latency_limit_s: self.latency_limit_s(),
            has_future_data: self.has_future_data(now),
            is_excused: health.is_failing() && state == State::Orange,
            cause,
            anomaly: anomaly.and(self.anomaly()),
            zone_offset_s: self.zone_offset_s(),
            part_of: self.part_of().filter(|_| state > State::Green),
            ack: acks.into_iter().flatten().find(|ack| now < ack.until).cloned(),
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
        let is_disabled = manual.is_some_and(|manual| manual.is_disabled)
            || self.inherited.as_ref().is_some_and(|inherited| inherited.is_disabled);
        if silent_s >= policy.disable_after_s || is_disabled || self.has_ended() {
            return Health { state: State::Disabled, delay_s, tier: None, is_late: false, anomaly: None };
        }
        let is_late = delay_s > self.delay_limit_s();
        let anomaly =
            self.anomaly().map(|anomaly| anomaly.kind).filter(|_| !is_late && policy.watches_volume);
        let is_prompt = self.latency_s <= self.latency_limit_s() || self.has_only_backlog();
        let is_timely = is_prompt && !self.has_future_data(now);
        let state = match (is_late, anomaly) {
            (true, _) | (_, Some(AnomalyKind::Collapse)) if !is_excused => State::Red,
            (false, None) if is_timely && !self.has_unaccepted_zone() => State::Green,
            _ => State::Orange,
        };
        let unseen_s = now.since_s(self.last_arrival.unwrap_or(self.first_seen));
        let is_covered =
            policy.coverage_s.iter().any(|&(event_s, arrival_s)| delay_s <= event_s && unseen_s <= arrival_s);
        let tier = match policy.tier_ends_s {
            // Searches are for whole sources and hosts.
            _ if is_covered || !matches!(self.key.kind, Kind::Source | Kind::Host) => None,
            [first_s, _] if delay_s < first_s => Some(Tier::Day),
            [_, second_s] if delay_s < second_s => Some(Tier::Week),
            _ => Some(Tier::UntilDisabled),
        };
        Health { state, delay_s, tier, is_late, anomaly }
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
    fn presumed_cause(&self, now: Time) -> Option<Cause> {
        self.evident_cause(now).or(match self.last_arrival {
            None => Some(Cause::NeverSeen),
            Some(_) => (!self.history.inputs.is_empty()).then_some(Cause::Unknown),
        })
    }

    /// The cause, if lines have lately been read that did not make the feed current.
    pub(crate) fn evident_cause(&self, now: Time) -> Option<Cause> {
        let findings = self.findings.as_ref()?;
        if findings.filtered_at.is_some_and(|at| self.is_lately(at, now)) {
            return Some(Cause::Filtered);
        }
        let last_arrival = self.last_arrival.filter(|at| self.is_lately(*at, now))?;
        match self.zone_offset_s() {
            Some(_) => Some(Cause::TimeZone),
            None => findings.skew?.has_lasted(last_arrival).then_some(Cause::Lagging),
        }
    }

    /// Whether an event at `time` would have kept it from being late.
    pub(crate) fn is_lately(&self, time: Time, now: Time) -> bool {
        now.since_s(time) <= self.delay_limit_s().saturating_add(LATELY_SLACK_S)
    }

    pub(crate) fn priority(&self) -> Priority {
        let inherited = self.inherited.as_ref().and_then(|inherited| inherited.priority);
        self.overrides().priority.or(inherited).unwrap_or(self.policy.priority)
    }

    #[inline]
    pub(crate) fn delay_limit_s(&self) -> u64 {
        self.overrides().delay_s.or_else(|| self.learned_limit_s()).unwrap_or_else(|| self.fixed_limit_s())
    }

    /// Whether someone has said how long it may be silent.
    pub(crate) fn has_chosen_limit(&self) -> bool {
        self.overrides().delay_s.or(self.inherited_delay_s()).is_some()
            || !matches!(self.policy.learning, Learning::DownTo(_))
    }

    fn inherited_delay_s(&self) -> Option<u64> {
        self.inherited.as_ref()?.delay_s
    }

    fn fixed_limit_s(&self) -> u64 {
        self.policy.delay_s.max(self.inherited_delay_s().unwrap_or(0))
    }

    /// The limit that its rhythm gives, if that is the one in force.
    #[inline]
    fn learned_limit_s(&self) -> Option<u64> {
        if self.learned_s == 0 || self.policy.learning == Learning::Off || self.overrides().delay_s.is_some()
        {
            return None;
        }
        let pause_ends = self.rhythm.as_ref().and_then(|rhythm| rhythm.pause_ends);
        let pause_s = pause_ends.zip(self.newest).map_or(0, |(end, newest)| end.since_s(newest));
        // Its delay is never less than its latency.
        let learned_s =
            self.learned_s.max(pause_s).saturating_add(self.latency_s.min(self.latency_limit_s()));
        match self.policy.learning {
            Learning::DownTo(least_s) if self.history.gaps.is_known() => {
                Some(learned_s.max(least_s).max(self.inherited_delay_s().unwrap_or(0)))
            }
            _ => (self.learned_s.max(pause_s) > self.fixed_limit_s()).then_some(learned_s),
        }
    }

    /// Whether all it has is what a rarely written file held when it was found. That was old, and not slow to arrive.
    fn has_only_backlog(&self) -> bool {
        self.last_arrival.is_some_and(|last| last.since_s(self.first_seen) < BACKLOG_S)
            && self.learned_limit_s().is_some()
    }

    fn zone_offset_s(&self) -> Option<i64> {
        self.findings.as_ref()?.skew?.zone_offset_s()
    }

    /// A feed that is a zone behind is flagged from the limit on, because the default limit is one zone exactly.
    fn has_unaccepted_zone(&self) -> bool {
        self.zone_offset_s().is_some_and(|offset_s| offset_s.unsigned_abs() >= self.latency_limit_s())
    }

    fn latency_limit_s(&self) -> u64 {
        let inherited_s = self.inherited.as_ref().and_then(|inherited| inherited.latency_s);
        self.overrides().latency_s.or(inherited_s).unwrap_or(self.policy.latency_s)
    }

    fn has_future_data(&self, now: Time) -> bool {
        self.future_arrival.is_some_and(|at| at.as_secs().abs_diff(now.as_secs()) < FUTURE_FLAG_S)
            || self.valid_newest(now) != self.newest
    }
}
