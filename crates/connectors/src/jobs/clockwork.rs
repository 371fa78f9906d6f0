//! Which firings become runs. Pure: the time is an argument.
//!
//! The wall clock says when the schedule fires, and the monotonic one how long ago a run began. So no step of the
//! wall clock can bring runs closer together than the least interval, or hold them up.

use std::ops::RangeInclusive;
use std::time::Duration;

use fishweir_event::{Now, Timestamp};
use fishweir_store::{JobRecord, Outcome, Trigger};

use super::Schedule;

/// A run begins a moment after its firing, which must not make the next firing too early.
const TOLERANCE: Duration = Duration::from_secs(5);
/// The most missed firings that are counted, which bounds the work after a long stop or a step of the clock.
const COUNT_LIMIT: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    Overlap,
    TooSoon,
    Missed,
}

impl Reason {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Overlap => "the last run was still under way",
            Self::TooSoon => "the last run began less than min_interval before",
            Self::Missed => {
                "the pipeline was stopped or held up, or the clock stepped; the next run catches up"
            }
        }
    }
}

/// Firings in a row that lead to no run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Skip {
    pub(super) times: RangeInclusive<Timestamp>,
    pub(super) count: u64,
    pub(super) reason: Reason,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Decision {
    pub(super) skips: Vec<Skip>,
    pub(super) start: Option<Trigger>,
}

pub(super) struct Clockwork {
    schedule: Schedule,
    min_interval: Duration,
    /// Every firing up to this has been run or skipped.
    decided_until: Timestamp,
    /// The first firing after that.
    next_firing: Option<Timestamp>,
    /// On the monotonic clock, when the least interval is over.
    free_at: Duration,
    /// A run is due as soon as it is allowed.
    is_owed: bool,
    is_running: bool,
}

fn after(time: Timestamp, duration: Duration) -> Timestamp {
    Timestamp::from_nanos(
        time.as_nanos().saturating_add(i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)),
    )
}

impl Clockwork {
    /// Goes on from what `record` says of the last run and the last decision.
    pub(super) fn resume(schedule: Schedule, min_interval: Duration, record: &JobRecord, now: Now) -> Self {
        let last = record.last_run.as_ref();
        let left =
            last.map_or(Duration::ZERO, |run| min_interval.saturating_sub(now.wall.since(run.started)));
        let decided_until = record.decided_until.unwrap_or(now.wall);
        Self {
            next_firing: schedule.next_after(decided_until),
            schedule,
            min_interval,
            decided_until,
            free_at: now.monotonic.saturating_add(left),
            is_owed: last.is_none_or(|run| run.outcome != Outcome::Succeeded),
            is_running: false,
        }
    }

    pub(super) fn decided_until(&self) -> Timestamp {
        self.decided_until
    }

    pub(super) fn is_running(&self) -> bool {
        self.is_running
    }

    /// How long it is until a firing would no longer be too soon.
    fn wait(&self, now: Now) -> Duration {
        self.free_at.saturating_sub(now.monotonic).saturating_sub(TOLERANCE.min(self.min_interval / 2))
    }

    /// Decides every firing up to now. A request, which is for when no run is under way, always starts one.
    pub(super) fn tick(&mut self, now: Now, is_requested: bool) -> Decision {
        let mut decision = Decision::default();
        let (earlier, latest) = self.due(now.wall);
        let hindrance = if self.is_running {
            Some(Reason::Overlap)
        } else {
            (!is_requested && !self.wait(now).is_zero()).then_some(Reason::TooSoon)
        };
        decision.skips.extend(earlier);
        match (hindrance, latest) {
            (Some(reason), Some(time)) => decision.skips.push(Skip { times: time..=time, count: 1, reason }),
            (Some(_), None) => {}
            (None, _) if is_requested => decision.start = Some(Trigger::Request),
            (None, Some(_)) => decision.start = Some(Trigger::Schedule),
            (None, None) => decision.start = self.is_owed.then_some(Trigger::Start),
        }
        if decision.start.is_some() {
            (self.is_running, self.is_owed) = (true, false);
            self.free_at = now.monotonic.saturating_add(self.min_interval);
        }
        decision
    }

    /// Takes the firings up to `wall`: all but the latest, which were missed, and the latest.
    fn due(&mut self, wall: Timestamp) -> (Option<Skip>, Option<Timestamp>) {
        let has_stepped_back = wall < std::mem::replace(&mut self.decided_until, wall);
        if has_stepped_back {
            self.next_firing = self.schedule.next_after(wall);
        }
        let (mut missed, mut latest) = (None::<Skip>, None);
        while let Some(firing) = self.next_firing.filter(|firing| *firing <= wall) {
            if let Some(time) = latest.replace(firing) {
                let skip =
                    missed.get_or_insert(Skip { times: time..=time, count: 0, reason: Reason::Missed });
                (skip.times, skip.count) = (*skip.times.start()..=time, skip.count + 1);
            }
            let is_enough = missed.as_ref().is_some_and(|skip| skip.count >= COUNT_LIMIT);
            self.next_firing = self.schedule.next_after(if is_enough { wall } else { firing });
        }
        (missed, latest)
    }

    pub(super) fn end_run(&mut self) {
        self.is_running = false;
    }

    /// When the next run begins, unless one is still under way then.
    pub(super) fn next_run(&self, now: Now) -> Option<Timestamp> {
        let free = after(now.wall, self.wait(now));
        if self.is_owed {
            return Some(free);
        }
        let first = self.next_firing?;
        if first >= free {
            Some(first)
        } else {
            self.schedule.next_after(Timestamp::from_nanos(free.as_nanos() - 1))
        }
    }
}

#[cfg(test)]
#[path = "clockwork_tests.rs"]
mod tests;
