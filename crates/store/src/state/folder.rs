//! The files of a state folder, and its lock.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use fishweir_event::StreamId;
use fishweir_event::disk::{Disk, LocalDisk};

use crate::error::{At, StateError};

pub(crate) const DATABASE: &str = "state.db";
pub(crate) const LOCK: &str = "lock";
pub(crate) const SEGMENTS: &str = "segments";
/// The folder of each routed destination's log starts with this.
pub(crate) const QUEUE_PREFIX: &str = "queue-";

/// The lock is tried more than once. A reader that checks for a running writer holds it for an instant, and a
/// killed writer holds it until its last system call returns.
const LOCK_TRIES: u32 = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(5);

/// The length of the lock file's first line. A line follows for each source that its holder has opened.
const PID_BYTES: u64 = 11;

/// An exclusive `flock`. The kernel releases it when the process ends, however it ends.
#[derive(Debug)]
pub(crate) struct FileLock(File);

impl FileLock {
    /// Takes the lock that gives the right to write the state folder `dir`, creating the folder if need be.
    pub(crate) fn for_folder(dir: &Path) -> Result<Self, StateError> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir).at(dir)?;
        let path = dir.join(LOCK);
        let file = private_file(&path).at(&path)?;
        for _ in 0..LOCK_TRIES {
            match file.try_lock() {
                Ok(()) => {
                    // The sources of the last pipeline go. Cutting it short needs no room on the disk.
                    let _ = file.set_len(PID_BYTES);
                    let lock = Self(file);
                    lock.wake_readers();
                    return Ok(lock);
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(error)) => return Err(error).at(&path),
            }
        }
        let pid = fs::read_to_string(&path).ok().and_then(|text| text.lines().next()?.trim().parse().ok());
        Err(StateError::Locked { dir: dir.to_owned(), pid })
    }

    /// Creates the file at `path` if need be, and blocks until it is locked.
    pub(crate) fn wait_for(path: &Path) -> io::Result<Self> {
        let file = private_file(path)?;
        file.lock().map(|()| Self(file))
    }

    /// Writes the pid, which wakes the readers that watch this file. They cannot watch SQLite's files, whose
    /// writes come before the commit is visible.
    pub(crate) fn wake_readers(&self) {
        // A failure is harmless: readers also poll, and the pid only improves an error message.
        let _ = self.0.write_all_at(format!("{:<10}\n", std::process::id()).as_bytes(), 0);
    }

    /// Tells other processes that `source` runs, for as long as this lock is held.
    pub(crate) fn add_source(&self, source: &str) {
        let (mut file, line) = (&self.0, format!("{}\n", StreamId::from_name(source)));
        // A failure is harmless: the source's node then shows as not checked.
        let _ = file.seek(SeekFrom::End(0)).and_then(|_| file.write_all(line.as_bytes()));
    }
}

/// The sources of the pipeline that has a state folder now.
pub(crate) struct RunningSources(HashSet<String>);

impl RunningSources {
    pub(crate) fn read(dir: &Path) -> Self {
        let path = dir.join(LOCK);
        let text = is_locked(&path).then(|| fs::read_to_string(&path).ok()).flatten().unwrap_or_default();
        Self(text.lines().skip(1).map(str::to_owned).collect())
    }

    pub(crate) fn has(&self, source: &str) -> bool {
        self.0.contains(&StreamId::from_name(source).to_string())
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing is not enough while a child that another thread forked still has the descriptor.
        let _ = self.0.unlock();
    }
}

pub(crate) fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// A safe file name for `name`, which may be a URL or a path. If that differs, a hash keeps it unique.
pub(crate) fn file_name(name: &str) -> String {
    let plain = plain(name);
    if plain == name { plain } else { format!("{plain}-{:08x}", StreamId::from_name(name).0 as u32) }
}

/// The folder of the log of `destination`. The hash keeps names apart even where letter case is ignored.
pub(crate) fn queue_folder(destination: &str) -> String {
    format!("{QUEUE_PREFIX}{}-{:016x}", plain(destination), StreamId::from_name(destination).0)
}

fn plain(name: &str) -> String {
    name.chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '_' }).take(64).collect()
}

pub(crate) fn private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Whether the database exists. It does not until the first start has finished.
pub(crate) fn has_database(dir: &Path) -> Result<bool, StateError> {
    // The database is created before any segment, so checking in this order cannot race with a first start.
    let has_segments = dir.join(SEGMENTS).exists();
    let path = dir.join(DATABASE);
    match path.try_exists().at(&path)? {
        false if has_segments => Err(StateError::damaged(dir, format!("{DATABASE} is missing"))),
        found => Ok(found),
    }
}

/// Makes a new state folder private, and makes it and its entries survive a power cut.
pub(crate) fn secure_and_sync(dir: &Path) -> Result<(), StateError> {
    // Leave the mode of a folder that holds other things, such as a home folder.
    let is_ours = |name: &std::ffi::OsStr| name == LOCK || name.to_string_lossy().starts_with(DATABASE);
    if fs::read_dir(dir).at(dir)?.flatten().all(|entry| is_ours(&entry.file_name())) {
        // A mounted volume may belong to someone else. The files in it are private in any case.
        let _ = fs::set_permissions(dir, fs::Permissions::from_mode(0o700));
    }
    // An earlier start may have created any of the parents and been killed before syncing it. A parent that
    // cannot be opened was not created that way.
    for parent in fs::canonicalize(dir).at(dir)?.ancestors().skip(1) {
        let made_by_us = fs::metadata(parent).is_ok_and(|found| found.permissions().mode() & 0o777 == 0o700);
        match LocalDisk.sync_dir(parent) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            other => other.at(parent)?,
        }
        if !made_by_us {
            break;
        }
    }
    Ok(())
}
