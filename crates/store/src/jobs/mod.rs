//! The jobs of a state folder, for an operator.

pub(crate) mod history;
pub(crate) mod inbox;
pub(crate) mod record;

use std::path::Path;

use rusqlite::OptionalExtension;
use serde::Serialize;

use self::history::{ENTRIES, RECORD, RETRYING};
use self::record::{JobRecord, JobRun, Outcome, decode};
use crate::error::At;
use crate::state::cursors::{self, CURSORS};
use crate::state::folder::private_file;
use crate::{StateError, StateReader, StateWriter};

/// The jobs that have used a state folder, from any process, whether or not a pipeline is running.
///
/// Every method fails if the database is damaged or cannot be read, and one that takes a name fails with
/// [`JobError::Unknown`] if there is no such job.
#[derive(Debug)]
pub struct Jobs {
    state: StateReader,
}

/// The status of one job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// Its name.
    pub name: String,
    /// Whether a running pipeline has it. If not, it has no next run, and no run of it is under way.
    pub active: bool,
    /// The last error of a request that the run under way is trying again.
    pub retrying: Option<String>,
    /// What is saved of it.
    #[serde(flatten)]
    pub record: JobRecord,
}

/// Why a job could not be found or asked to run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JobError {
    /// No job of this name has used the state folder.
    #[error("there is no job called {0:?}; `fishweir jobs` lists them")]
    Unknown(String),
    /// No running pipeline has the job on its schedule.
    #[error("no running pipeline follows the schedule of the job {0:?}")]
    NotScheduled(String),
    /// The state could not be used.
    #[error(transparent)]
    State(#[from] StateError),
}

impl JobStatus {
    /// What became of its latest run.
    pub fn outcome(&self) -> Option<Outcome> {
        self.record.last_run.as_ref().map(|run| run.outcome)
    }
}

/// A pipeline that was killed leaves its run recorded as running.
fn mark_interrupted(run: &mut JobRun, is_active: bool) {
    if run.outcome == Outcome::Running && !is_active {
        run.outcome = Outcome::Interrupted;
    }
}

impl StateWriter {
    /// The committed record of the source called `name`, if it is a job.
    pub fn job_record(&self, name: &str) -> Result<Option<JobRecord>, StateError> {
        let select = format!("{CURSORS} WHERE source = ? AND key = ?");
        let read = |row: &rusqlite::Row<'_>| cursors::from_row(row).map(|(.., value)| decode(&value));
        let found = self.read(|it| it.prepare_cached(&select)?.query_row([name, RECORD], read).optional())?;
        Ok(found.flatten())
    }
}

impl Jobs {
    /// Opens the state in `dir`, or fails as [`StateReader::open`] does.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, StateError> {
        StateReader::open(dir).map(|state| Self { state })
    }

    /// Every job, by name.
    pub fn list(&self) -> Result<Vec<JobStatus>, StateError> {
        let names = self.state.sources_with_cursor(RECORD)?;
        names.iter().filter_map(|name| self.find(name).transpose()).collect()
    }

    /// The values of the cursors of `job` whose keys are `prefix` and any hex digits, last key first.
    fn cursors(&self, job: &str, prefix: &str) -> Result<Vec<Vec<u8>>, StateError> {
        let select =
            format!("{CURSORS} WHERE source = ?1 AND key >= ?2 AND key < ?2 || 'g' ORDER BY key DESC");
        let read = |row: &rusqlite::Row<'_>| cursors::from_row(row).map(|(.., value)| value);
        self.state.read(|connection| connection.prepare(&select)?.query_map([job, prefix], read)?.collect())
    }

    fn find(&self, name: &str) -> Result<Option<JobStatus>, StateError> {
        // Check the lock first, so that a run that ends before the record is read does not look interrupted.
        let active = inbox::is_open(self.state.dir(), name);
        let record = self.cursors(name, RECORD)?.last().and_then(|bytes| decode::<JobRecord>(bytes));
        let retrying = self.cursors(name, RETRYING)?.last().and_then(|bytes| decode(bytes));
        Ok(record.map(|mut record| {
            record.last_run.iter_mut().for_each(|run| mark_interrupted(run, active));
            record.next_run.take_if(|_| !active);
            let is_running = record.last_run.as_ref().is_some_and(|run| run.outcome == Outcome::Running);
            JobStatus { name: name.to_owned(), active, retrying: retrying.filter(|_| is_running), record }
        }))
    }

    /// The job called `name`.
    pub fn get(&self, name: &str) -> Result<JobStatus, JobError> {
        self.find(name)?.ok_or_else(|| JobError::Unknown(name.to_owned()))
    }

    /// The last 100 entries of its history, newest first.
    pub fn history(&self, name: &str) -> Result<Vec<JobRun>, JobError> {
        let is_active = self.get(name)?.active;
        let mut runs: Vec<_> =
            self.cursors(name, ENTRIES)?.iter().filter_map(|bytes| decode(bytes)).collect();
        runs.iter_mut().for_each(|run| mark_interrupted(run, is_active));
        Ok(runs)
    }

    /// Asks the running pipeline to run a job now, or after its current run, despite any minimum interval.
    ///
    /// # Errors
    ///
    /// [`JobError::NotScheduled`], if no pipeline is following its schedule.
    pub fn request_run(&self, name: &str) -> Result<(), JobError> {
        if self.get(name)?.record.next_run.is_none() {
            return Err(JobError::NotScheduled(name.to_owned()));
        }
        let path = inbox::request_path(self.state.dir(), name);
        private_file(&path).at(&path)?;
        Ok(())
    }
}
