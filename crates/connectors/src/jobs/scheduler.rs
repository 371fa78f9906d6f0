//! Decides which firings of a schedule start a run. It does no I/O, and the time is an argument.
//!
//! The wall clock says when the schedule fires, and the monotonic clock says how long ago a run began. So a jump
//! of the wall clock can neither bring runs closer together than `min_interval` nor delay them.

use std::ops::RangeInclusive;
use std::time::Duration;

use fishweir_event::{Now, Timestamp};
use fishweir_store::{JobRecord, Outcome, Trigger};

use super::Schedule;

/// A run may start up to this long before `min_interval` is over. Each run begins a moment after its firing, so
/// without this the next firing would be too soon.
const TOLERANCE: Duration = Duration::from_secs(5);
/// The most missed firings that are counted. This bounds the work after a long stop or a jump of the clock.
const COUNT_LIMIT: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SkipReason {
    Overlap,
    TooSoon,
    Missed,
}

impl SkipReason {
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

/// Consecutive firings that start no run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Skip {
    pub(super) times: RangeInclusive<Timestamp>,
    pub(super) count: u64,
    pub(super) reason: SkipReason,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Decision {
    pub(super) skips: Vec<Skip>,
    pub(super) start: Option<Trigger>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RunState {
    /// The next run waits for a firing.
    Idle,
    /// The job has never run, or its last run did not succeed, so it runs as soon as `min_interval` allows.
    Overdue,
    Running,
}

pub(super) struct Scheduler {
    schedule: Schedule,
    min_interval: Duration,
    /// Every firing up to this has been run or skipped.
    decided_until: Timestamp,
    /// The first firing after that.
    next_firing: Option<Timestamp>,
    /// When `min_interval` is over, on the monotonic clock.
    free_at: Duration,
    state: RunState,
}

fn after(time: Timestamp, duration: Duration) -> Timestamp {
    let nanos = i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX);
    Timestamp::from_nanos(time.as_nanos().saturating_add(nanos))
}

impl Scheduler {
    /// Resumes from the last run and the last decision in `record`.
    pub(super) fn resume(schedule: Schedule, min_interval: Duration, record: &JobRecord, now: Now) -> Self {
        let last = record.last_run.as_ref();
        let left =
            last.map_or(Duration::ZERO, |run| min_interval.saturating_sub(now.wall.since(run.started)));
        let decided_until = record.decided_until.unwrap_or(now.wall);
        let has_succeeded = last.is_some_and(|run| run.outcome == Outcome::Succeeded);
        Self {
            next_firing: schedule.next_after(decided_until),
            schedule,
            min_interval,
            decided_until,
            free_at: now.monotonic.saturating_add(left),
            state: if has_succeeded { RunState::Idle } else { RunState::Overdue },
        }
    }

    pub(super) fn decided_until(&self) -> Timestamp {
        self.decided_until
    }

    pub(super) fn is_running(&self) -> bool {
        self.state == RunState::Running
    }

    /// How long it is until a firing would no longer be too soon.
    fn wait(&self, now: Now) -> Duration {
        self.free_at.saturating_sub(now.monotonic).saturating_sub(TOLERANCE.min(self.min_interval / 2))
    }

    /// Decides every firing up to now. `is_requested` asks for a run regardless of the schedule and
    /// `min_interval`, and may be set only while no run is under way.
    pub(super) fn tick(&mut self, now: Now, is_requested: bool) -> Decision {
        let mut decision = Decision::default();
        let (earlier, latest) = self.due(now.wall);
        let skip_reason = if self.is_running() {
            Some(SkipReason::Overlap)
        } else {
            (!is_requested && !self.wait(now).is_zero()).then_some(SkipReason::TooSoon)
        };
        decision.skips.extend(earlier);
        match (skip_reason, latest) {
            (Some(reason), Some(time)) => decision.skips.push(Skip { times: time..=time, count: 1, reason }),
            (Some(_), None) => {}
            (None, _) if is_requested => decision.start = Some(Trigger::Request),
            (None, Some(_)) => decision.start = Some(Trigger::Schedule),
            (None, None) => decision.start = (self.state == RunState::Overdue).then_some(Trigger::Start),
        }
        if decision.start.is_some() {
            self.state = RunState::Running;
            self.free_at = now.monotonic.saturating_add(self.min_interval);
        }
        decision
    }

    /// Consumes the firings up to `wall`. Returns the earlier ones, which were missed, and the latest.
    fn due(&mut self, wall: Timestamp) -> (Option<Skip>, Option<Timestamp>) {
        let has_stepped_back = wall < std::mem::replace(&mut self.decided_until, wall);
        if has_stepped_back {
            self.next_firing = self.schedule.next_after(wall);
        }
        let (mut missed, mut latest) = (None::<Skip>, None);
        while let Some(firing) = self.next_firing.filter(|firing| *firing <= wall) {
            if let Some(time) = latest.replace(firing) {
                let skip =
                    missed.get_or_insert(Skip { times: time..=time, count: 0, reason: SkipReason::Missed });
                (skip.times, skip.count) = (*skip.times.start()..=time, skip.count + 1);
            }
            let is_enough = missed.as_ref().is_some_and(|skip| skip.count >= COUNT_LIMIT);
            self.next_firing = self.schedule.next_after(if is_enough { wall } else { firing });
        }
        (missed, latest)
    }

    pub(super) fn end_run(&mut self) {
        if self.is_running() {
            self.state = RunState::Idle;
        }
    }

    /// When the next run begins, unless one is still under way then.
    pub(super) fn next_run(&self, now: Now) -> Option<Timestamp> {
        let free = after(now.wall, self.wait(now));
        if self.state == RunState::Overdue {
            return Some(free);
        }
        let first = self.next_firing?;
        if first >= free {
            return Some(first);
        }
        self.schedule.next_after(Timestamp::from_nanos(free.as_nanos() - 1))
    }
}

#[cfg(test)]
mod tests;
