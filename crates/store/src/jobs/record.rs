//! A job's record and the entries of its history. The order of their fields is the stored format, and the
//! fields' names are the keys in JSON.

use fishweir_event::{Timestamp, codec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};

const VERSION: u8 = 1;

/// Why a job was run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Trigger {
    /// Its schedule fired.
    Schedule,
    /// The pipeline started, and the job had never run or its last run had not succeeded.
    Start,
    /// An operator asked a running pipeline.
    Request,
    /// The pipeline runs each job once, and ends.
    Once,
}

/// What became of a firing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// The run is under way.
    Running,
    /// The run read all that there was.
    Succeeded,
    /// Something could not be read or delivered.
    Failed,
    /// The pipeline stopped first.
    Interrupted,
    /// There was no run.
    Skipped,
}

impl Trigger {
    /// The word that is shown, such as `schedule`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Schedule => "schedule",
            Self::Start => "start",
            Self::Request => "request",
            Self::Once => "once",
        }
    }
}

impl Outcome {
    /// The word that is shown, such as `failed`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Interrupted => "interrupted",
            Self::Skipped => "skipped",
        }
    }
}

/// One entry of a job's history: a run, or some firings in a row that were skipped for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobRun {
    /// Counts up from 1.
    pub number: u64,
    /// Why it was due.
    pub trigger: Trigger,
    /// What became of it.
    pub outcome: Outcome,
    /// When the run began, or the first of the firings.
    #[serde(serialize_with = "time")]
    pub started: Timestamp,
    /// When the run ended, if that is known, or the last of the firings.
    #[serde(serialize_with = "optional_time")]
    pub ended: Option<Timestamp>,
    /// Its counts.
    pub counts: JobCounts,
    /// The run's first error, else its first gap, or why the firings were skipped.
    pub message: Option<String>,
}

/// The counts of one entry of a job's history, or of the whole history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobCounts {
    /// Events that were handed to the pipeline.
    pub events: u64,
    /// Source bytes that were read.
    pub read_bytes: u64,
    /// Records that were over the size limit.
    pub dead_lettered: u64,
    /// Reports of records that became unavailable before they were read.
    pub gaps: u64,
    /// Firings that led to no run.
    pub skipped: u64,
}

/// What is saved of a job, over all its runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobRecord {
    /// What it reads, such as `aws_s3`.
    pub kind: String,
    /// When it fires, as that was written.
    pub schedule: String,
    /// How many of its tasks are done at once.
    pub workers: u32,
    /// When it next runs, while a pipeline follows its schedule.
    #[serde(serialize_with = "optional_time")]
    pub next_run: Option<Timestamp>,
    /// The firings up to this time have been run or skipped.
    #[serde(serialize_with = "optional_time")]
    pub decided_until: Option<Timestamp>,
    /// When its first run began.
    #[serde(serialize_with = "optional_time")]
    pub first_started: Option<Timestamp>,
    /// When the last run that succeeded began.
    #[serde(serialize_with = "optional_time")]
    pub last_success: Option<Timestamp>,
    /// Its latest run.
    pub last_run: Option<JobRun>,
    /// The runs that have begun.
    pub runs: u64,
    /// The runs that have failed.
    pub failures: u64,
    /// The counts of its whole history.
    pub totals: JobCounts,
}

/// Writes RFC 3339 in JSON, and nanoseconds in bincode.
fn time<S: Serializer>(time: &Timestamp, to: S) -> Result<S::Ok, S::Error> {
    if to.is_human_readable() { to.collect_str(time) } else { time.serialize(to) }
}

pub(crate) fn optional_time<S: Serializer>(time: &Option<Timestamp>, to: S) -> Result<S::Ok, S::Error> {
    if to.is_human_readable() { time.map(|time| time.to_string()).serialize(to) } else { time.serialize(to) }
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    // Numbers and strings always encode.
    codec::encode_versioned(VERSION, value).unwrap_or_default()
}

/// Returns `None` for what a later version wrote. The history is only displayed, so that stops no job.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    codec::decode_versioned(VERSION, bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_stable() {
        let at = Timestamp::from_nanos;
        let counts = JobCounts { events: 4, read_bytes: 5, dead_lettered: 6, gaps: 7, skipped: 8 };
        let (trigger, outcome, message) = (Trigger::Request, Outcome::Interrupted, Some("m".to_owned()));
        let run =
            JobRun { number: 9, trigger, outcome, started: at(10), ended: Some(at(11)), counts, message };
        let record = JobRecord {
            kind: "k".into(),
            schedule: "s".into(),
            workers: 3,
            next_run: Some(at(12)),
            decided_until: Some(at(13)),
            first_started: Some(at(14)),
            last_success: None,
            last_run: Some(run.clone()),
            runs: 15,
            failures: 16,
            totals: counts,
        };
        let entry = [9, 2, 3, 20, 1, 22, 4, 5, 6, 7, 8, 1, 1, b'm'];
        let golden =
            [&[1, 1, b'k', 1, b's', 3, 1, 24, 1, 26, 1, 28, 0, 1], &entry[..], &[15, 16, 4, 5, 6, 7, 8]]
                .concat();
        assert_eq!((encode(&record), decode(&golden)), (golden.clone(), Some(record)));
        assert_eq!(encode(&run), [&[1], &entry[..]].concat());
        assert_eq!(decode::<JobRecord>(&[&[2], &golden[1..]].concat()), None);

        let triggers = [Trigger::Schedule, Trigger::Start, Trigger::Request, Trigger::Once];
        let outcomes =
            [Outcome::Running, Outcome::Succeeded, Outcome::Failed, Outcome::Interrupted, Outcome::Skipped];
        assert_eq!(encode(&(triggers, outcomes)), [1, 0, 1, 2, 3, 0, 1, 2, 3, 4]);
    }
}
