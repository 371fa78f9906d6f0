//! What is known of the inputs that feeds come through, and the cause that follows from it.

use std::collections::{HashMap, HashSet};

use crate::cause::IN_TRANSIT_BYTES;
use crate::{Cause, FeedRecord, Kind, Time, Times};

/// A job's run that has gone on for this long, while its feed is late, is given as the cause.
const STALLED_S: u64 = 5;

/// How reading is going, for an input or for a feed's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// The bytes that it knows of and has not read.
    pub unread_bytes: u64,
    /// Unread bytes in an input's files, which may belong to any of its feeds.
    pub shared_unread_bytes: u64,
    /// Whether it cannot be read.
    pub is_unreachable: bool,
    /// Whether a safeguard is holding it.
    pub is_held: bool,
    /// Whether what it reads is not being committed.
    pub is_blocked: bool,
    /// Whether the files, or their folder, have gone.
    pub is_missing: bool,
    /// How its runs are going, if it is a job.
    pub job: Option<JobFacts>,
}

/// How the runs of a job are going.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobFacts {
    /// When the run that is under way began.
    pub running_since: Option<Time>,
    /// Whether the last run that ended had failed.
    pub has_failed: bool,
    /// When the last run that succeeded began.
    pub last_success: Option<Time>,
}

/// What one tenant has seen of each input.
#[derive(Debug, Default)]
pub(crate) struct InputActivity {
    by_input: HashMap<String, Activity>,
    /// Every input that is being read, if the monitor has been told.
    pub(crate) running: Option<HashSet<String>>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Activity {
    newest: Option<Time>,
    filtered_at: Option<Time>,
    /// When it last filtered out lines that could have been those of any feed.
    filtered_unknown_at: Option<Time>,
}

impl InputActivity {
    fn edit(&mut self, input: &str, edit: impl FnOnce(&mut Activity)) {
        match self.by_input.get_mut(input) {
            Some(activity) => edit(activity),
            None => edit(self.by_input.entry(input.to_owned()).or_default()),
        }
    }

    pub(crate) fn observe(&mut self, input: &str, times: &Times) {
        self.edit(input, |activity| activity.newest = activity.newest.max(times.newest_valid));
    }

    pub(crate) fn observe_filtered(&mut self, input: &str, is_feed_known: bool, now: Time) {
        self.edit(input, |activity| {
            activity.filtered_at = Some(now);
            if !is_feed_known {
                activity.filtered_unknown_at = Some(now);
            }
        });
    }

    /// A feed with several inputs does not say which of them its newest event came through.
    pub(crate) fn restore(&mut self, record: &FeedRecord) {
        if let [input] = &*record.history.inputs {
            self.edit(input, |activity| activity.newest = activity.newest.max(record.newest));
        }
    }

    /// The newest event time that has come through `input`.
    pub(crate) fn newest(&self, input: &str) -> Option<Time> {
        self.by_input.get(input)?.newest
    }

    /// Why events of `record` are missing, for a monitor that was `started` then.
    pub(crate) fn cause_of(
        &self,
        record: &FeedRecord,
        facts: &HashMap<String, Facts>,
        started: Time,
        now: Time,
    ) -> Cause {
        let Some(last_arrival) = record.last_arrival else {
            return record.evident_cause(now).unwrap_or(Cause::NeverSeen);
        };
        let inputs = record.history.inputs.iter();
        let facts = inputs.clone().filter_map(|input| facts.get(input));
        let jobs = facts.clone().filter_map(|facts| facts.job);
        let if_any = |holds: fn(&Facts) -> bool, cause| facts.clone().any(holds).then_some(cause);
        let stalled = || {
            let since = jobs.clone().filter_map(|job| job.running_since).min();
            since.filter(|since| now.since_s(*since) >= STALLED_S).map(|since| Cause::JobStalled { since })
        };
        let behind = || {
            let unread_bytes = facts.clone().fold(0, |sum, facts| facts.unread_bytes.saturating_add(sum));
            // Other feeds are explained by their own files, but a file's row does not say which fields it has.
            let may_be_behind = record.key.kind == Kind::Field
                && facts.clone().any(|facts| facts.shared_unread_bytes >= IN_TRANSIT_BYTES);
            (unread_bytes > 0)
                .then_some(Cause::Behind { unread_bytes })
                .or(may_be_behind.then_some(Cause::Unknown))
        };
        let waiting = || {
            let late_since = record.newest.unwrap_or(record.first_seen).plus_s(record.delay_limit_s());
            jobs.clone().any(|job| job.last_success < Some(late_since)).then_some(Cause::JobWaiting)
        };
        let filtered = || {
            let mut activities = inputs.clone().filter_map(|input| self.by_input.get(input));
            activities.find_map(|activity| {
                let is_field = record.key.kind == Kind::Field;
                let at = if is_field { activity.filtered_at } else { activity.filtered_unknown_at };
                at.filter(|at| *at > last_arrival && record.is_lately(*at, now))
                    .map(|_| Cause::PossiblyFiltered)
            })
        };
        let was_stopped = last_arrival < started && now.since_s(started) <= record.delay_limit_s();
        let is_read =
            self.running.as_ref().is_none_or(|running| inputs.clone().any(|it| running.contains(it)));
        if !is_read && !record.history.inputs.is_empty() {
            return Cause::SourceRemoved;
        }
        if_any(|facts| facts.is_unreachable, Cause::Unreachable)
            .or_else(|| if_any(|facts| facts.job.is_some_and(|job| job.has_failed), Cause::JobFailed))
            .or_else(|| if_any(|facts| facts.is_held, Cause::Held))
            .or_else(|| if_any(|facts| facts.is_blocked, Cause::Blocked))
            .or_else(|| record.evident_cause(now))
            .or_else(stalled)
            .or_else(behind)
            .or_else(filtered)
            .or_else(waiting)
            // A feed that was silent before the pipeline stopped is not late because of that.
            .or_else(|| (was_stopped && record.cause != Some(Cause::Silent)).then_some(Cause::Restarted))
            .unwrap_or(Cause::Silent)
    }
}
