//! A tenant's periodic work: checks, the health tracker, trackers and the inspector.

use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::sync::Arc;

use crate::health::Health;
use crate::outage::Alerts;
use crate::rhythm::Window;
use crate::tenant::{Slot, Tenant};
use crate::{
    AnomalyKind, Cause, Facts, FeedKey, FeedNotice, Handler, Purpose, Query, Search, State, TenantSettings,
    Time,
};

/// Events are still arriving in the present second, so it is left for the next search to count.
const SETTLE_S: u64 = 1;
/// After a restart, a feed has at most this long to show that it lives before it is announced as late.
const RESTART_GRACE_S: u64 = 3_600;
/// A feed that has had no events for this long has no usual rate.
const IDLE_S: u64 = 4 * 86_400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CheckKind {
    Scheduled,
    /// The health tracker stamps only the feeds whose tier has changed, so that the rest need no saving.
    Forced,
}

#[derive(Debug)]
pub(crate) struct Schedule {
    started: Time,
    checked_at: Time,
    health_at: Time,
    /// When each tracker last searched.
    tracked_at: Vec<Time>,
    /// The end of the arrivals that searches have counted.
    counted_until: Time,
    /// The inspections to make before the next check, and when each may start.
    pub(crate) inspections: VecDeque<(Time, FeedKey)>,
}

impl Schedule {
    /// The first check waits one interval, so that feeds can catch up after a restart before they are judged.
    pub(crate) fn new(settings: &TenantSettings, now: Time) -> Self {
        let trackers = if settings.searches { settings.trackers.len() } else { 0 };
        Self {
            started: now,
            checked_at: now,
            health_at: Time::MIN,
            tracked_at: vec![Time::MIN; trackers],
            counted_until: now.minus_s(SETTLE_S),
            inspections: VecDeque::new(),
        }
    }
}

impl Slot {
    /// Compares the feed's rate with its usual one, and returns whether its anomaly has changed.
    fn watch_volume(&mut self, health: Health, search_interval_s: u64, now: Time) -> bool {
        let record = &mut self.record;
        let (current, may_be_silent) = (record.anomaly(), record.has_chosen_limit());
        let is_watched = record.policy.watches_volume
            && !health.is_late
            && health.state != State::Disabled
            && health.delay_s < IDLE_S;
        let anomaly = match (&mut record.rhythm, record.newest) {
            (Some(rhythm), Some(newest)) if is_watched => {
                let window = self.window.get_or_insert_with(|| Box::new(Window::new(newest, now)));
                let times = (newest, now.minus_s(record.latency_s));
                let anomaly = window.judge(rhythm, current, times, search_interval_s, now);
                // Whoever chose its delay limit has said how long it may have no events at all.
                anomaly.filter(|it| {
                    !(may_be_silent && it.kind == AnomalyKind::Collapse && it.events_per_hour == 0)
                })
            }
            _ => {
                self.window = None;
                None
            }
        };
        if anomaly != current {
            record.edit_findings(|findings| findings.anomaly = anomaly);
        }
        anomaly != current
    }
}

impl Tenant {
    pub(crate) fn check_due(&self, now: Time) -> Time {
        let every = self.settings.check_every.min(self.settings.health_every);
        self.schedule.checked_at.next_due(every.as_secs(), now)
    }

    fn trackers_due(&self, now: Time) -> impl Iterator<Item = Time> {
        let trackers = self.schedule.tracked_at.iter().zip(&self.settings.trackers);
        trackers.map(move |(last, tracker)| last.next_due(tracker.every.as_secs(), now))
    }

    pub(crate) fn track_again(&mut self) {
        self.schedule.tracked_at.fill(Time::MIN);
    }

    pub(crate) fn deadline(&self, now: Time) -> Time {
        let inspection = self.schedule.inspections.front().map(|(start, _)| *start);
        self.trackers_due(now).chain(inspection).fold(self.check_due(now), Time::min)
    }

    /// Makes one pass over all feeds. It updates their states, runs the health tracker if that is due, and
    /// chooses the next inspections.
    pub(crate) fn check(
        &mut self,
        facts: &HashMap<String, Facts>,
        notices: &mut VecDeque<FeedNotice>,
        kind: CheckKind,
        now: Time,
    ) {
        let runs_health = now >= self.schedule.health_at.next_due(self.settings.health_every.as_secs(), now);
        if runs_health {
            self.schedule.health_at = now;
        }
        self.schedule.checked_at = now;
        let excused: Vec<bool> = self.policies.all.iter().map(|policy| policy.is_excused(now)).collect();
        let max_searches = self.settings.inspector.max_searches as usize;
        let (mut longest_waiting, mut alerts) = (BinaryHeap::new(), Alerts::default());
        let (started, search_interval_s) = (self.schedule.started, self.settings.search_interval_s());
        for (index, slot) in self.slots.iter_mut().enumerate() {
            let is_excused = excused[slot.policy as usize];
            let mut health = slot.record.health(is_excused, now);
            if kind == CheckKind::Scheduled && slot.watch_volume(health, search_interval_s, now) {
                health = slot.edit(index, &mut self.dirty).health(is_excused, now);
            }
            let cause = health.is_failing().then(|| match slot.record.last_arrival {
                Some(_) if self.settings.searches => None,
                _ => Some(self.inputs.cause_of(&slot.record, facts, started, now)),
            });
            let cause = cause.flatten();
            if cause != slot.record.cause && !slot.record.has_ended() {
                slot.edit(index, &mut self.dirty).cause = cause;
            }
            // A limit that was learned from minutes of traffic is shorter than many a restart.
            let is_in_grace = cause == Some(Cause::Restarted)
                && kind == CheckKind::Scheduled
                && !slot.record.has_chosen_limit()
                && now.since_s(started) < RESTART_GRACE_S;
            if slot.record.state != Some(health.state) && !is_in_grace {
                alerts.change(index, slot.edit(index, &mut self.dirty), health, now);
            }
            if slot.record.state == Some(health.state) {
                alerts.note(index, &slot.record, health);
            }
            if runs_health
                && (health.tier != slot.record.tier
                    || (health.tier.is_some() && kind == CheckKind::Scheduled))
            {
                let record = slot.edit(index, &mut self.dirty);
                let before = std::mem::replace(&mut record.tier, health.tier);
                if health.tier.is_some() {
                    record.tracker_health_runtime = Some(now);
                    if before != health.tier {
                        record.history.add_handler_event(Handler::HealthTracker, now);
                    }
                }
            }
            // A feed is inspected only after the health tracker has given it a tier.
            let due = slot.record.inspection_due(slot.record.tier.and(health.tier), now);
            let Some(due) = due.filter(|due| *due <= now) else { continue };
            if longest_waiting.len() < max_searches {
                longest_waiting.push((due, index));
            } else if let Some(mut least) = longest_waiting.peek_mut().filter(|least| due < least.0) {
                *least = (due, index);
            }
        }
        notices.extend(alerts.raise(self, runs_health, now));
        let run_s = u128::from(self.check_due(now).since_s(now));
        let chosen = longest_waiting.into_sorted_vec();
        let spread = chosen.iter().enumerate().map(|(turn, (_, index))| {
            let record = &self.slots[*index].record;
            let wait_s =
                if record.wants_inspection() { 0 } else { run_s * turn as u128 / chosen.len() as u128 };
            (now.plus_s(wait_s as u64), record.key.clone())
        });
        self.schedule.inspections = spread.collect();
    }

    pub(crate) fn next_search(&mut self, now: Time) -> Option<Search> {
        let (purpose, query) = self.next_tracking(now).or_else(|| self.next_inspection(now))?;
        Some(Search { tenant: Arc::clone(&self.name), purpose, query })
    }

    fn next_tracking(&mut self, now: Time) -> Option<(Purpose, Query)> {
        let index = self.trackers_due(now).position(|due| due <= now)?;
        self.schedule.tracked_at[index] = now;
        let tracker = &self.settings.trackers[index];
        let until = now.minus_s(SETTLE_S);
        let query = Query {
            event: now.minus_s(tracker.event_past.as_secs())..=now.plus_s(tracker.event_future.as_secs()),
            arrival: now.minus_s(tracker.arrival_past.as_secs())
                ..=now.plus_s(tracker.arrival_future.as_secs()),
            counted: std::mem::replace(&mut self.schedule.counted_until, until).plus_s(1)..=until,
        };
        Some((Purpose::Tracker(tracker.name.clone()), query))
    }

    fn next_inspection(&mut self, now: Time) -> Option<(Purpose, Query)> {
        while self.schedule.inspections.front()?.0 <= now {
            let (_, feed) = self.schedule.inspections.pop_front()?;
            let Some(index) = self.find(feed.kind, &feed.name) else { continue };
            // It may have caught up, or moved to a slower tier, since it was chosen.
            let record = &self.slots[index].record;
            if record.inspection_due(record.health(false, now).tier, now).is_none_or(|due| due > now) {
                continue;
            }
            let record = self.edit(index);
            record.inspected_at = Some(now);
            if let Some(manual) = &mut record.manual {
                manual.wants_inspection = false;
            }
            let query = record.inspection_query(now);
            return Some((Purpose::Inspection(feed), query));
        }
        None
    }
}
