//! A job's history is stored among its cursors, so that it commits with the job's events.

use std::ops::RangeInclusive;

use fishweir_event::{Changes, NoticeKind, Timestamp};

use super::record::{JobCounts, JobRecord, JobRun, Outcome, Trigger, decode, encode};

pub(super) const RECORD: &str = "fishweir/job";
pub(super) const ENTRIES: &str = "fishweir/run/";
pub(super) const RETRYING: &str = "fishweir/retrying";
const MESSAGE_BYTES: usize = 1024;

fn key(number: u64) -> String {
    format!("{ENTRIES}{number:016x}")
}

fn shortened(message: &str) -> Option<String> {
    Some(message[..message.floor_char_boundary(MESSAGE_BYTES)].to_owned())
}

/// Records a job's history, for the source that runs the job. [`Jobs`](crate::Jobs) reads it.
///
/// Call [`begin`](Self::begin), [`count`](Self::count) and [`end`](Self::end) for each run. Nothing is stored
/// until [`save`](Self::save) has added it to a batch's changes and that batch is committed.
#[derive(Debug, Default)]
pub struct JobHistory {
    record: JobRecord,
    /// The newest entry.
    latest: Option<JobRun>,
    /// The run under way has reported a failure.
    has_failed: bool,
    retrying: Option<String>,
    unsaved: Vec<(String, Option<Vec<u8>>)>,
    is_changed: bool,
}

impl JobHistory {
    /// How many entries are kept.
    pub const LENGTH: u64 = 100;

    /// Removes the history's cursors from those that the source was opened with, and continues from them. A
    /// run that was under way is recorded as interrupted.
    pub fn resume(cursors: &mut Vec<(String, Vec<u8>)>, kind: &str, schedule: &str, workers: u32) -> Self {
        let mut history = Self { is_changed: true, ..Self::default() };
        for (key, value) in cursors.extract_if(.., |(key, _)| key == RECORD || key.starts_with(ENTRIES)) {
            if key == RECORD {
                history.record = decode(&value).unwrap_or_default();
            } else {
                history.latest =
                    history.latest.take().into_iter().chain(decode(&value)).max_by_key(|it| it.number);
            }
        }
        let left = cursors.extract_if(.., |(key, _)| key == RETRYING);
        history.unsaved.extend(left.map(|(key, _)| (key, None)));
        history.record =
            JobRecord { kind: kind.into(), schedule: schedule.into(), workers, ..history.record };
        history.change_run(|run| run.outcome = Outcome::Interrupted);
        history
    }

    /// The job's record, including changes that are not yet saved.
    pub fn record(&self) -> &JobRecord {
        &self.record
    }

    fn write(&mut self, entry: JobRun) {
        self.unsaved.push((key(entry.number), Some(encode(&entry))));
        self.latest = self.latest.take().into_iter().chain([entry]).max_by_key(|it| it.number);
        self.is_changed = true;
    }

    fn new_entry(&mut self, trigger: Trigger, outcome: Outcome, started: Timestamp) -> JobRun {
        let number = self.latest.as_ref().map_or(1, |latest| latest.number + 1);
        self.unsaved.extend(number.checked_sub(Self::LENGTH).map(|oldest| (key(oldest), None)));
        JobRun { number, trigger, outcome, started, ended: None, counts: JobCounts::default(), message: None }
    }

    /// Changes the run that is under way, if there is one.
    fn change_run(&mut self, change: impl FnOnce(&mut JobRun)) {
        let Some(run) = self.record.last_run.as_mut().filter(|run| run.outcome == Outcome::Running) else {
            return;
        };
        change(run);
        self.is_changed = true;
        if self.latest.as_ref().is_none_or(|latest| latest.number < run.number + Self::LENGTH) {
            let run = run.clone();
            self.write(run);
        }
    }

    /// Notes that a run has begun.
    pub fn begin(&mut self, trigger: Trigger, now: Timestamp) {
        let run = self.new_entry(trigger, Outcome::Running, now);
        self.record.first_started.get_or_insert(now);
        self.record.runs += 1;
        (self.record.last_run, self.has_failed) = (Some(run.clone()), false);
        self.write(run);
    }

    /// Adds a batch's events, bytes, dead letters and gaps to the run. A notice of a failure fails the run.
    pub fn count(&mut self, events: u64, changes: &Changes) {
        let of_kind = |kind| changes.notices.iter().filter(move |notice| notice.kind == kind);
        let add = |counts: &mut JobCounts| {
            counts.events += events;
            counts.read_bytes += changes.read_bytes;
            counts.dead_lettered += changes.dropped;
            counts.gaps += of_kind(NoticeKind::Lost).count() as u64;
        };
        add(&mut self.record.totals);
        let failure = of_kind(NoticeKind::Failed).next().filter(|_| !self.has_failed);
        self.has_failed |= failure.is_some();
        self.change_run(|run| {
            add(&mut run.counts);
            let gap = of_kind(NoticeKind::Lost).next().filter(|_| run.message.is_none());
            failure.or(gap).inspect(|notice| run.message = shortened(&notice.to_string()));
        });
    }

    /// Notes the last error of a request that the run is trying again, or that there is no such request.
    pub fn set_retrying(&mut self, error: Option<&str>) {
        let error = error.and_then(shortened);
        if error != self.retrying {
            self.unsaved.push((RETRYING.to_owned(), error.as_ref().map(encode)));
            (self.retrying, self.is_changed) = (error, true);
        }
    }

    /// Notes that the run has ended. `is_interrupted` says whether the pipeline stopped it early.
    pub fn end(&mut self, is_interrupted: bool, now: Timestamp) {
        let Some(run) = self.record.last_run.as_ref().filter(|run| run.outcome == Outcome::Running) else {
            return;
        };
        let outcome = if self.has_failed {
            self.record.failures += 1;
            Outcome::Failed
        } else if is_interrupted {
            Outcome::Interrupted
        } else {
            self.record.last_success = Some(run.started);
            Outcome::Succeeded
        };
        self.change_run(|run| (run.outcome, run.ended) = (outcome, Some(now)));
    }

    /// Notes that `count` firings, from the first of `times` to the last, led to no run.
    pub fn skip(&mut self, times: RangeInclusive<Timestamp>, count: u64, reason: &str) {
        let repeated = self
            .latest
            .clone()
            .filter(|it| it.outcome == Outcome::Skipped && it.message == shortened(reason));
        let mut entry =
            repeated.unwrap_or_else(|| self.new_entry(Trigger::Schedule, Outcome::Skipped, *times.start()));
        (entry.ended, entry.message) = (Some(*times.end()), shortened(reason));
        entry.counts.skipped += count;
        self.record.totals.skipped += count;
        self.write(entry);
    }

    /// Makes the next save write the record. Call it after an operator has deleted the job's cursors.
    pub fn mark_unsaved(&mut self) {
        self.is_changed = true;
    }

    /// Adds whatever has changed to `changes`. The two times become those of the [record](JobRecord).
    pub fn save(&mut self, next_run: Option<Timestamp>, decided_until: Timestamp, changes: &mut Changes) {
        if std::mem::take(&mut self.is_changed) || self.record.next_run != next_run {
            (self.record.next_run, self.record.decided_until) = (next_run, Some(decided_until));
            changes.cursors.append(&mut self.unsaved);
            changes.cursors.push((RECORD.to_owned(), Some(encode(&self.record))));
        }
    }
}
