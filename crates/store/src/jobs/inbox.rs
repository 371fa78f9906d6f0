//! How another process learns that a pipeline has a job, and asks it for a run.
//!
//! It uses two empty files in `jobs/`. The job's source keeps `NAME.lock` locked, and `NAME.run` exists while
//! a request is pending.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::error::{At, StateError};
use crate::state::folder::{FileLock, file_name, is_locked};

const FOLDER: &str = "jobs";

fn path(dir: &Path, job: &str, extension: &str) -> PathBuf {
    dir.join(FOLDER).join(format!("{}.{extension}", file_name(job)))
}

pub(super) fn request_path(dir: &Path, job: &str) -> PathBuf {
    path(dir, job, "run")
}

pub(super) fn is_open(dir: &Path, job: &str) -> bool {
    is_locked(&path(dir, job, "lock"))
}

/// Receives requests to run a job. While it exists, [`Jobs`](crate::Jobs) reports the job as active.
#[derive(Debug)]
pub struct JobInbox {
    _lock: FileLock,
    request: PathBuf,
}

impl JobInbox {
    /// Opens the inbox of `job`, for the pipeline that holds the state folder `dir`.
    ///
    /// # Errors
    ///
    /// If its file cannot be made.
    pub fn open(dir: &Path, job: &str) -> Result<Self, StateError> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir.join(FOLDER)).at(dir)?;
        let path = path(dir, job, "lock");
        // Replace the file, because a reader or an earlier pipeline may still hold the old one's lock.
        let _ = fs::remove_file(&path);
        Ok(Self { _lock: FileLock::wait_for(&path).at(&path)?, request: request_path(dir, job) })
    }

    /// Whether a run has been asked for since the last call.
    pub fn take_request(&self) -> bool {
        fs::remove_file(&self.request).is_ok()
    }
}
