//! How another process learns that a pipeline has a job, and asks it for a run.
//!
//! Both are empty files in `jobs/`: one that the job's source keeps locked, and one that is there while a request
//! waits.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::error::{At, StateError};
use crate::state::folder::{file_name, private_file};

const FOLDER: &str = "jobs";

fn path(dir: &Path, job: &str, extension: &str) -> PathBuf {
    dir.join(FOLDER).join(format!("{}.{extension}", file_name(job)))
}

pub(super) fn request_path(dir: &Path, job: &str) -> PathBuf {
    path(dir, job, "run")
}

pub(super) fn is_open(dir: &Path, job: &str) -> bool {
    File::open(path(dir, job, "lock"))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Shows that a pipeline has a job, until it is dropped, and takes requests to run it.
#[derive(Debug)]
pub struct JobInbox {
    lock: File,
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
        // A new file is free of readers, and of any source that an earlier pipeline has yet to drop.
        let _ = fs::remove_file(&path);
        let lock = private_file(&path).at(&path)?;
        lock.lock().at(&path)?;
        Ok(Self { lock, request: request_path(dir, job) })
    }

    /// Whether a run has been asked for since the last call.
    pub fn take_request(&self) -> bool {
        fs::remove_file(&self.request).is_ok()
    }
}

impl Drop for JobInbox {
    fn drop(&mut self) {
        // Closing is not enough while a child that another thread forked still has the descriptor.
        let _ = self.lock.unlock();
    }
}
