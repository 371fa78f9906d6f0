//! The files of a state folder, and its lock.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use fishweir_event::StreamId;
use fishweir_event::disk::{Disk, LocalDisk};

use crate::error::{At, StateError};

pub(crate) const DATABASE: &str = "state.db";
pub(crate) const LOCK: &str = "lock";
pub(crate) const SEGMENTS: &str = "segments";

/// A reader that asks whether a writer is running holds the lock for an instant, and a killed writer
/// holds it until its last system call returns.
const LOCK_TRIES: u32 = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(5);

/// The right to write a state folder. The kernel releases it when the process ends, however it ends.
#[derive(Debug)]
pub(crate) struct Lock(File);

impl Lock {
    /// Takes the lock, making the folder if need be.
    pub(crate) fn take(dir: &Path) -> Result<Self, StateError> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir).at(dir)?;
        let path = dir.join(LOCK);
        let file = private_file(&path).at(&path)?;
        for _ in 0..LOCK_TRIES {
            match file.try_lock() {
                Ok(()) => {
                    let lock = Self(file);
                    lock.ring();
                    return Ok(lock);
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(error)) => return Err(error).at(&path),
            }
        }
        let pid = fs::read_to_string(&path).ok().and_then(|text| text.trim().parse().ok());
        Err(StateError::Locked { dir: dir.to_owned(), pid })
    }

    /// Writes the pid, which wakes the readers that watch this file. SQLite's own writes cannot do that:
    /// they come before the commit is visible.
    pub(crate) fn ring(&self) {
        // Readers also poll, and the pid only improves a message.
        let _ = self.0.write_all_at(format!("{:<10}\n", std::process::id()).as_bytes(), 0);
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that another thread forked still has the descriptor.
        let _ = self.0.unlock();
    }
}

pub(crate) fn is_locked(dir: &Path) -> bool {
    File::open(dir.join(LOCK))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// A name may be a URL or a path, so its file has only its plain characters, and a hash to tell it apart.
pub(crate) fn file_name(name: &str) -> String {
    let plain = name.chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '_' });
    let plain: String = plain.take(64).collect();
    if plain == name { plain } else { format!("{plain}-{:08x}", StreamId::from_name(name).0 as u32) }
}

pub(crate) fn private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Whether the database is there. It is not before the first start has finished.
pub(crate) fn has_database(dir: &Path) -> Result<bool, StateError> {
    // The database is made before any segment, so look in the other order.
    let has_segments = dir.join(SEGMENTS).exists();
    let path = dir.join(DATABASE);
    match path.try_exists().at(&path)? {
        false if has_segments => Err(StateError::damaged(dir, format!("{DATABASE} is missing"))),
        found => Ok(found),
    }
}

/// Makes a new state folder private, and makes it and its entries survive a power cut.
pub(crate) fn establish(dir: &Path) -> Result<(), StateError> {
    // A folder that holds other things, such as a home folder, is not ours to close.
    let is_ours = |name: &std::ffi::OsStr| name == LOCK || name.to_string_lossy().starts_with(DATABASE);
    if fs::read_dir(dir).at(dir)?.flatten().all(|entry| is_ours(&entry.file_name())) {
        // A mounted volume may belong to someone else. The files in it are private in any case.
        let _ = fs::set_permissions(dir, fs::Permissions::from_mode(0o700));
    }
    // An earlier start may have made any of these and been killed. One that we cannot open is not one.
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
