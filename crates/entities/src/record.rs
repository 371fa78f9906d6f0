use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::health::Health;
use crate::history::History;
use crate::key::bounded;
use crate::outage::Alert;
use crate::parents::{Hosts, Inherited};
use crate::policy::Policy;
use crate::rhythm::{HourlyRates, Rhythm};
use crate::skew::Skew;
use crate::{
    Ack, Action, Anomaly, Cause, Command, FUTURE_TOLERANCE_S, FeedKey, Handler, HandlerEvent, Inspection,
    Kind, Overrides, Query, State, StateChange, Tier, Time, Times,
};

/// For this long after a feed's newest event arrived, older events do not raise its latency.
const FRESH_S: u64 = 600;
const WATCHED_S: u64 = 86_400;
/// How often a busy feed's next weekly pause is looked for.
const PAUSE_STEP_S: i64 = 600;

/// What operators have set. Few feeds have any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OperatorState {
    pub(crate) ack: Option<Ack>,
    pub(crate) overrides: Overrides,
    pub(crate) is_disabled: bool,
    pub(crate) enabled_at: Option<Time>,
    pub(crate) wants_inspection: bool,
}

/// What a healthy feed does not have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub(crate) anomaly: Option<Anomaly>,
    pub(crate) skew: Option<Skew>,
    /// When lines were last filtered out, if none has been kept since.
    pub(crate) filtered_at: Option<Time>,
}

/// All that is saved of one feed, but for its [`HourlyRates`].
///
/// It holds what was observed, and the feed's settings. [`row`](Self::row) derives from them whether the feed
/// is late, disabled or acknowledged, so a clock that is wrong for a while does no lasting harm.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FeedRecord {
    pub(crate) key: FeedKey,
    pub(crate) policy: Arc<Policy>,
    pub(crate) first_seen: Time,
    pub(crate) newest: Option<Time>,
    pub(crate) last_arrival: Option<Time>,
    /// When data from the future last arrived.
    pub(crate) future_arrival: Option<Time>,
    pub(crate) latency_s: u64,
    pub(crate) learned_s: u64,
    pub(crate) events: u64,
    /// As of the last check.
    pub(crate) state: Option<State>,
    pub(crate) cause: Option<Cause>,
    /// As of the health tracker's last run.
    pub(crate) tier: Option<Tier>,
    pub(crate) tracker_runtime: Option<Time>,
    pub(crate) tracker_health_runtime: Option<Time>,
    pub(crate) inspected_at: Option<Time>,
    pub(crate) manual: Option<Box<OperatorState>>,
    /// Boxed, so that a pass over all feeds reads less memory.
    pub(crate) history: Box<History>,
    pub(crate) rhythm: Option<Box<Rhythm>>,
    pub(crate) findings: Option<Box<Findings>>,
    /// The feeds of one outage share it.
    pub(crate) alert: Option<Arc<Alert>>,
    /// Only a source feed has any.
    pub(crate) hosts: Hosts,
    /// Only a host's source has any.
    pub(crate) inherited: Option<Box<Inherited>>,
}

impl FeedRecord {
    /// The version of the binary layout of records and [`Command`]s. Store it with them. Decode a record of
    /// format 1 as a [`FeedRecordV1`](crate::FeedRecordV1). Commands are the same in both.
    pub const FORMAT: u8 = 2;

    pub(crate) fn new(key: FeedKey, policy: Arc<Policy>, now: Time) -> Self {
        Self {
            key,
            policy,
            first_seen: now,
            newest: None,
            last_arrival: None,
            future_arrival: None,
            latency_s: 0,
            learned_s: 0,
            events: 0,
            state: None,
            cause: None,
            tier: None,
            tracker_runtime: None,
            tracker_health_runtime: None,
            inspected_at: None,
            manual: None,
            history: Box::default(),
            rhythm: None,
            findings: None,
            alert: None,
            hosts: Hosts::None,
            inherited: None,
        }
    }

    /// The feed.
    pub fn key(&self) -> &FeedKey {
        &self.key
    }

    /// Its last 16 changes of state, oldest first.
    pub fn changes(&self) -> &[StateChange] {
        &self.history.changes
    }

    /// Its last 16 handler events, oldest first.
    pub fn handler_events(&self) -> &[HandlerEvent] {
        &self.history.handler_events
    }

    /// The result of its last inspection.
    pub fn last_inspection(&self) -> Option<&Inspection> {
        self.history.inspection.as_deref()
    }

    /// The events that arrived in each of the last 24 clock hours, ending with the present one.
    pub fn volume(&self, now: Time) -> [u64; 24] {
        self.history.volume(now)
    }

    /// Its own settings.
    pub fn overrides(&self) -> Overrides {
        self.manual.as_ref().map(|manual| manual.overrides).unwrap_or_default()
    }

    /// Gives a decoded record the rates that were [saved](crate::Save::PutRates) for it. Without them, a monitor
    /// learns the feed's volume afresh. A row does not depend on them.
    pub fn restore_rates(&mut self, rates: HourlyRates) {
        if let Some(rhythm) = &mut self.rhythm {
            rhythm.counts.past = rates;
        }
    }

    pub(crate) fn unsaved_rates(&self) -> Option<&HourlyRates> {
        self.rhythm.as_ref().filter(|rhythm| rhythm.counts.is_unsaved).map(|rhythm| &rhythm.counts.past)
    }

    pub(crate) fn set_rates_unsaved(&mut self, is_unsaved: bool) {
        self.rhythm.iter_mut().for_each(|rhythm| rhythm.counts.is_unsaved = is_unsaved);
    }

    /// Shares the memory of any settings that are equal to those of `other`. The record's value does not
    /// change. Each decoded record has its own copy, so call this with the previous one when loading many.
    pub fn share_settings(&mut self, other: &Self) {
        if self.policy == other.policy {
            self.policy = Arc::clone(&other.policy);
        }
        if self.history.inputs == other.history.inputs {
            self.history.inputs = Arc::clone(&other.history.inputs);
        }
        if self.alert == other.alert {
            self.alert.clone_from(&other.alert);
        }
        if self.hosts == other.hosts {
            self.hosts = other.hosts.clone();
        }
        if self.key.tenant == other.key.tenant {
            self.key.tenant = Arc::clone(&other.key.tenant);
        }
    }

    /// Applies a command to this record alone, to show the effect of a command that no monitor has applied
    /// yet. It returns false for [`Action::Forget`], and the caller should then discard the record.
    pub fn apply(&mut self, command: &Command) -> bool {
        let manual = self.manual.get_or_insert_default();
        match &command.action {
            Action::Ack(ack) => {
                manual.ack = Some(Ack { until: ack.until, note: bounded(&ack.note).to_owned() })
            }
            Action::Unack => manual.ack = None,
            Action::Disable => manual.is_disabled = true,
            Action::Enable => (manual.is_disabled, manual.enabled_at) = (false, Some(command.at)),
            Action::Inspect => manual.wants_inspection = true,
            Action::Set(new) => {
                let own = &mut manual.overrides;
                own.delay_s = new.delay_s.or(own.delay_s);
                own.latency_s = new.latency_s.or(own.latency_s);
                own.priority = new.priority.or(own.priority);
            }
            Action::Reset => manual.overrides = Overrides::default(),
            Action::Forget => return false,
            Action::Inspected(inspection) => {
                manual.wants_inspection = false;
                self.inspected_at = Some(inspection.at);
                if let Some(newest) = inspection.found {
                    self.newest = self.valid_newest(inspection.at).max(Some(newest));
                    self.last_arrival = self.last_arrival.max(Some(newest.min(inspection.at)));
                }
                self.history.inspection = Some(Box::new(inspection.clone()));
            }
        }
        self.history.add_handler_event(Handler::Operator, command.at);
        true
    }

    /// What an inspection at `now` asks for: events newer than its newest.
    pub fn inspection_query(&self, now: Time) -> Query {
        let unknown = now.minus_s(self.policy.disable_after_s);
        let from = self.valid_newest(now).map_or(unknown, |newest| newest.plus_s(1));
        Query {
            event: from..=now.plus_s(FUTURE_TOLERANCE_S),
            arrival: from.minus_s(FUTURE_TOLERANCE_S)..=now.plus_s(FUTURE_TOLERANCE_S),
            // What it finds has been counted at commit, or may be by a tracker.
            counted: now.plus_s(1)..=now,
        }
    }

    /// Whether an operator has asked for an inspection that has not begun.
    pub fn wants_inspection(&self) -> bool {
        self.manual.as_ref().is_some_and(|manual| manual.wants_inspection)
    }

    /// The newest event time, unless that is now in the future because the clock has been set back.
    pub(crate) fn valid_newest(&self, now: Time) -> Option<Time> {
        self.newest.filter(|newest| newest.since_s(now) <= FUTURE_TOLERANCE_S)
    }

    /// Changes its findings, and frees them if none is left.
    pub(crate) fn edit_findings(&mut self, edit: impl FnOnce(&mut Findings)) {
        let mut findings = self.findings.as_deref().cloned().unwrap_or_default();
        edit(&mut findings);
        match &mut self.findings {
            _ if findings == Findings::default() => self.findings = None,
            Some(boxed) => **boxed = findings,
            None => self.findings = Some(Box::new(findings)),
        }
    }

    pub(crate) fn anomaly(&self) -> Option<Anomaly> {
        self.findings.as_ref()?.anomaly
    }

    /// Records a change of state, and returns the state before.
    pub(crate) fn set_state(&mut self, health: Health, now: Time) -> Option<State> {
        let from = self.state.replace(health.state);
        self.history.add_change(StateChange { at: now, from, to: health.state, delay_s: health.delay_s });
        from
    }

    pub(crate) fn observe(&mut self, times: &Times, handler: Handler, now: Time) {
        self.resume();
        let is_search = handler != Handler::Commit;
        let valid = times.newest_valid.filter(|valid| valid.since_s(now) <= FUTURE_TOLERANCE_S);
        if valid != Some(times.newest) {
            self.future_arrival = Some(times.arrival);
        }
        let before = self.valid_newest(now);
        let has_fresher = before.is_some_and(|before| now.since_s(before.plus_s(self.latency_s)) < FRESH_S);
        let skew = self.findings.as_ref().and_then(|findings| findings.skew);
        let is_straggler = before.is_some_and(|before| times.newest < before) && (has_fresher || is_search);
        let new_skew = if is_straggler { skew } else { Skew::after(skew, times, self.last_arrival) };
        if self.findings.is_some() || new_skew.is_some() {
            self.edit_findings(|findings| (findings.skew, findings.filtered_at) = (new_skew, None));
        }
        if let Some(valid) = valid {
            // The inspector looks so seldom that it sees gaps where there were none.
            if let Some(before) = before.filter(|_| handler != Handler::Inspector) {
                self.learn(times, (before, valid), is_search, now);
            }
            // Older events must not raise the latency while fresher ones are arriving. Otherwise a feed with
            // one prompt and one slow sender would flap, and a feed with several files would have the latency
            // of whichever was read last.
            let latency_s = times.arrival.since_s(valid);
            self.latency_s = match before {
                Some(before) if before >= valid && is_search => self.latency_s,
                Some(before) if before > valid && has_fresher => self.latency_s.min(latency_s),
                _ => latency_s,
            };
            self.newest = before.max(Some(valid));
        }
        self.last_arrival =
            self.last_arrival.filter(|last| is_search && *last <= now).max(Some(times.arrival));
        if times.count > 0 {
            self.events = self.events.saturating_add(times.count);
            self.history.count(times.count, times.arrival);
        }
        if handler != Handler::Inspector {
            self.tracker_runtime = Some(now);
            self.history.add_handler_event(handler, now);
        }
        // A new green feed needs no notice. Setting its state now avoids a second save at the next check.
        if self.state.is_none()
            && let health @ Health { state: State::Green, .. } = self.health(false, now)
        {
            self.set_state(health, now);
        }
    }

    /// Learns from events up to `valid`, when the newest so far is from `before`.
    fn learn(&mut self, times: &Times, (before, valid): (Time, Time), is_search: bool, now: Time) {
        let is_newer = valid > before;
        if is_newer && self.rhythm.is_none() {
            self.rhythm = Some(Box::new(Rhythm::new(before)));
        }
        let Some(rhythm) = &mut self.rhythm else { return };
        rhythm.count(times.count, times.oldest, valid, now);
        // A host's files are read one after another, so the gaps in its backlog are only those of the first.
        let is_mixed = self.key.kind == Kind::Host && valid < self.first_seen;
        if !is_newer || is_mixed {
            return;
        }
        let gap_s = if is_search {
            // Searches overlap, which hides where a gap ended. The delay grew until this search.
            now.since_s(before.plus_s(self.latency_s))
        } else {
            // Events that come in batches keep a feed waiting for longer than their own times show.
            times.oldest.since_s(before).max(times.arrival.since_s(before.plus_s(self.latency_s)))
        };
        // A weekend is allowed for when it comes, and must not lengthen the limit for the rest of the week.
        let was_expected = gap_s > self.learned_s && rhythm.pause_ends.is_some_and(|end| valid <= end);
        let has_changed = !was_expected && self.history.gaps.add(gap_s, valid);
        if has_changed {
            // One or two gaps in an old file are no rhythm. They count once the feed has been watched for a day.
            let is_usable = self.history.gaps.is_known() || now.since_s(self.first_seen) >= WATCHED_S;
            self.learned_s = if is_usable { self.history.gaps.limit_s() } else { 0 };
        }
        if has_changed || valid.as_secs() / PAUSE_STEP_S != before.as_secs() / PAUSE_STEP_S {
            rhythm.look_for_pause(valid, self.learned_s);
        }
    }
}
