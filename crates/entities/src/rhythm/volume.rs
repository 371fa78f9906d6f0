//! Compares a feed's present rate with what is usual for the hour.

use serde::{Deserialize, Serialize};

use super::{HOUR_S, Rhythm, day_of, hour_of};
use crate::history::pushed;
use crate::{AnomalyKind, Time};

/// Two windows in a row must agree, so a change is flagged after 6 to 9 minutes, and a short dip or burst is not.
const WINDOW_S: u64 = 180;
/// A window stays open until it expects this many events, for up to an hour. With fewer, chance explains a collapse.
const MIN_EXPECTED: f64 = 16.0;
/// Fewer events than this in 3 minutes are never a flood.
const MIN_FLOOD: f64 = 1_000.0;
/// How far a rate must always fall or rise, in doublings: to 45%, or tenfold.
const MIN_SWING: Swing = [1.15, 3.32];
/// A feed is no longer flagged once it is this far, in doublings, back within that.
const HYSTERESIS: f64 = 0.3;
/// Nothing is flagged until the feed's own swings have been watched for this many windows.
const MIN_WINDOWS: u8 = 20;
const SWING_DAYS: usize = 14;
/// The wildest day in so many is taken for an incident, and not for a habit.
const DAYS_PER_INCIDENT: usize = 4;
const STEPS_PER_DOUBLING: f64 = 16.0;

/// A rate far from what is usual for the hour of the day and week. The figures are from when it was flagged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Anomaly {
    /// Which way.
    pub kind: AnomalyKind,
    /// The rate.
    pub events_per_hour: u64,
    /// The lowest usual rate for a collapse, and the highest for a flood.
    pub usual_per_hour: u64,
}

impl std::fmt::Display for Anomaly {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { kind, events_per_hour, usual_per_hour } = self;
        let verb = if *kind == AnomalyKind::Collapse { "collapsed" } else { "flooded" };
        write!(f, "volume {verb} to {events_per_hour} events an hour, from a usual {usual_per_hour}")
    }
}

/// How far below and above the usual range a rate is, in doublings, by [`AnomalyKind`].
type Swing = [f64; 2];

/// How far the rate has strayed on each of the last days. A feed that often strays must go further to be flagged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Swings {
    windows: u8,
    by_day: Box<[(u16, [u8; 2])]>,
}

impl Swings {
    fn add(&mut self, mut swing: Swing, limits: Swing, now: Time) {
        // With no day to set aside, one outage would otherwise hide every later one.
        if self.by_day.len() < DAYS_PER_INCIDENT {
            swing = [swing[0].min(limits[0]), swing[1].min(limits[1])];
        }
        self.windows = self.windows.saturating_add(1);
        let (day, steps) = (day_of(now) as u16, swing.map(|it| (it * STEPS_PER_DOUBLING) as u8));
        match self.by_day.last_mut().filter(|last| last.0 == day) {
            Some((_, most)) => *most = [most[0].max(steps[0]), most[1].max(steps[1])],
            None => self.by_day = pushed(&self.by_day, (day, steps), SWING_DAYS),
        }
    }

    /// The swing at which the feed is flagged.
    fn limit(&self, kind: AnomalyKind, now: Time) -> f64 {
        // Today's swings may be the beginning of the very change that is being looked for.
        let counts = |day: u16| self.by_day.len() < 3 || day != day_of(now) as u16;
        let mut steps: Vec<_> =
            self.by_day.iter().filter(|it| counts(it.0)).map(|it| it.1[kind as usize]).collect();
        steps.sort_unstable();
        let incidents = (steps.len() / DAYS_PER_INCIDENT).min(2);
        let usual = steps.iter().rev().nth(incidents).map_or(0.0, |it| f64::from(*it) / STEPS_PER_DOUBLING);
        match kind {
            AnomalyKind::Collapse => MIN_SWING[0].max(1.6 * usual + 0.45),
            AnomalyKind::Flood => MIN_SWING[1].max(1.5 * usual + 1.5),
        }
    }
}

/// The events that have arrived in the last minutes. It is not saved, so the time between two runs is no collapse.
#[derive(Debug)]
pub(crate) struct Window {
    pub(crate) events: u64,
    began: Time,
    /// The feed's newest event time when it began.
    newest: Time,
    /// The hour for which `usual_per_hour` was worked out.
    hour: Option<i64>,
    usual_per_hour: Option<[f64; 2]>,
    previous: Option<Swing>,
}

impl Window {
    pub(crate) fn new(newest: Time, now: Time) -> Self {
        Self { events: 0, began: now, newest, hour: None, usual_per_hour: None, previous: None }
    }

    /// Ends the window if it is long enough, and begins another. Returns the feed's anomaly from now on, which
    /// until now was `current`. `event_time` is the time of the events that should be arriving now, and `min_s`
    /// is how long the monitor can go without hearing of any.
    pub(crate) fn judge(
        &mut self,
        rhythm: &mut Rhythm,
        current: Option<Anomaly>,
        (newest, event_time): (Time, Time),
        min_s: u64,
        now: Time,
    ) -> Option<Anomaly> {
        let (elapsed_s, hour) = (now.since_s(self.began), hour_of(event_time));
        if now < self.began {
            *self = Self::new(newest, now);
        }
        if elapsed_s < WINDOW_S.max(min_s) {
            return current;
        }
        if self.hour.replace(hour) != Some(hour) {
            let usual = rhythm.counts.usual_low(hour).zip(rhythm.counts.usual_high(hour));
            self.usual_per_hour = usual.map(Into::into);
        }
        let (events, hours) = (self.events as f64, elapsed_s as f64 / HOUR_S as f64);
        let expected = self.usual_per_hour.map(|[low, _]| low * hours);
        if expected.is_some_and(|it| it < MIN_EXPECTED) && events < MIN_FLOOD && elapsed_s < HOUR_S {
            return current;
        }
        // A feed that is catching up brings the events of a longer time.
        let covered_hours = hours.max(newest.since_s(self.newest) as f64 / HOUR_S as f64);
        (self.events, self.began, self.newest) = (0, now, newest);
        let usual = self.usual_per_hour?;
        let rates = [events / hours, events / covered_hours];
        let quiet_per_hour = MIN_FLOOD * (HOUR_S / WINDOW_S) as f64 / MIN_SWING[1].exp2();
        let dip = (usual[0] * hours / events.max(0.5)).log2();
        let can_dip = usual[0] * hours >= MIN_EXPECTED;
        let swing = [if can_dip { dip } else { 0.0 }, (rates[1] / usual[1].max(quiet_per_hour)).log2()];
        let Some(previous) = self.previous.replace(swing) else { return current };
        if let Some(anomaly) = current {
            let side = anomaly.kind as usize;
            // A feed that died in its busy hours has not recovered merely because its quiet hours have come.
            let is_dead = anomaly.kind == AnomalyKind::Collapse && events == 0.0;
            return current
                .filter(|_| is_dead || swing[side].max(previous[side]) > MIN_SWING[side] - HYSTERESIS);
        }
        let limits = [AnomalyKind::Collapse, AnomalyKind::Flood].map(|kind| rhythm.swings.limit(kind, now));
        let sustained = [swing[0].min(previous[0]), swing[1].min(previous[1])];
        let has_watched = rhythm.swings.windows >= MIN_WINDOWS;
        rhythm.swings.add(sustained, limits, now);
        let is_beyond =
            |kind: &&AnomalyKind| has_watched && sustained[**kind as usize] > limits[**kind as usize];
        AnomalyKind::ALL.iter().find(is_beyond).map(|&kind| Anomaly {
            kind,
            events_per_hour: rates[kind as usize].round() as u64,
            usual_per_hour: usual[kind as usize].round() as u64,
        })
    }
}
