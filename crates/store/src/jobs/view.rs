//! The jobs of a state folder, for an operator.

use std::path::Path;

use serde::Serialize;

use super::history::{ENTRIES, RECORD};
use super::inbox;
use super::record::{JobRecord, JobRun, Outcome, decode};
use crate::error::At;
use crate::state::folder::private_file;
use crate::state::tables::{self, CURSORS};
use crate::{StateError, StateReader};

/// The jobs that have used a state folder, from any process, whether or not a pipeline is running.
///
/// Every method fails if the database is damaged or cannot be read.
#[derive(Debug)]
pub struct Jobs {
    state: StateReader,
}

/// Where one job stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// Its name.
    pub name: String,
    /// Whether a running pipeline has it. If not, it has no next run, and no run of it is under way.
    pub active: bool,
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
    /// No pipeline is there to run it.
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

/// A pipeline that was killed could not say so.
fn correct(run: &mut JobRun, is_active: bool) {
    if run.outcome == Outcome::Running && !is_active {
        run.outcome = Outcome::Interrupted;
    }
}

impl Jobs {
    /// Opens the state in `dir`.
    ///
    /// # Errors
    ///
    /// As for [`StateReader::open`].
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, StateError> {
        StateReader::open(dir).map(|state| Self { state })
    }

    /// Every job, by name.
    pub fn list(&self) -> Result<Vec<JobStatus>, StateError> {
        // It hops from source to source, since one may have millions of cursors.
        let sources = "WITH RECURSIVE each(name) AS (SELECT min(source) FROM cursors UNION ALL
            SELECT (SELECT min(source) FROM cursors WHERE source > name) FROM each WHERE name IS NOT NULL)";
        let select = format!("{sources} {CURSORS} WHERE source IN each AND key = ? ORDER BY source");
        let read = |row: &rusqlite::Row<'_>| tables::cursor(row).map(|(name, ..)| name.to_owned());
        let names: Vec<_> =
            self.state.read(|it| it.prepare(&select)?.query_map([RECORD], read)?.collect())?;
        names.iter().filter_map(|name| self.find(name).transpose()).collect()
    }

    /// The values of the cursors of `job` whose keys begin with `prefix`, last first.
    fn cursors(&self, job: &str, prefix: &str) -> Result<Vec<Vec<u8>>, StateError> {
        let select =
            format!("{CURSORS} WHERE source = ?1 AND key >= ?2 AND key < ?2 || 'g' ORDER BY key DESC");
        let read = |row: &rusqlite::Row<'_>| tables::cursor(row).map(|(.., value)| value);
        self.state.read(|connection| connection.prepare(&select)?.query_map([job, prefix], read)?.collect())
    }

    fn find(&self, name: &str) -> Result<Option<JobStatus>, StateError> {
        // In this order, a run that ends in between is not taken for an interrupted one.
        let active = inbox::is_open(self.state.dir(), name);
        let record = self.cursors(name, RECORD)?.last().and_then(|bytes| decode::<JobRecord>(bytes));
        Ok(record.map(|mut record| {
            record.last_run.iter_mut().for_each(|run| correct(run, active));
            record.next_run.take_if(|_| !active);
            JobStatus { name: name.to_owned(), active, record }
        }))
    }

    /// The job called `name`.
    ///
    /// # Errors
    ///
    /// [`JobError::Unknown`], if there is none.
    pub fn get(&self, name: &str) -> Result<JobStatus, JobError> {
        self.find(name)?.ok_or_else(|| JobError::Unknown(name.to_owned()))
    }

    /// The last 100 entries of its history, newest first.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get).
    pub fn history(&self, name: &str) -> Result<Vec<JobRun>, JobError> {
        let is_active = self.get(name)?.active;
        let mut runs: Vec<_> =
            self.cursors(name, ENTRIES)?.iter().filter_map(|bytes| decode(bytes)).collect();
        runs.iter_mut().for_each(|run| correct(run, is_active));
        Ok(runs)
    }

    /// Asks the running pipeline to run a job now, or once its present run ends, whatever its least interval.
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
