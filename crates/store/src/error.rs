use std::io;
use std::path::{Path, PathBuf};

use fishweir_event::{Fault, FaultKind};
use rusqlite::ErrorCode;

/// Why a state folder could not be opened, read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// No pipeline has used the folder.
    #[error("{}: there is no fishweir state here; name the folder that the pipeline uses", dir.display())]
    Missing {
        /// The state folder.
        dir: PathBuf,
    },
    /// Another pipeline is using the folder.
    #[error(
        "{}: this state folder is locked by another pipeline{}; stop that one, or use another folder",
        dir.display(),
        pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default()
    )]
    Locked {
        /// The state folder.
        dir: PathBuf,
        /// The process that holds it, if known.
        pid: Option<u32>,
    },
    /// The folder or its database was deleted, moved or replaced while a pipeline was using it.
    #[error(
        "{}: the state was deleted, moved or replaced while it was in use, so nothing more can be kept; \
         put it back if you can, and start again",
        dir.display()
    )]
    Removed {
        /// The state folder.
        dir: PathBuf,
    },
    /// A later version of fishweir wrote the folder.
    #[error(
        "{}: this state has format {found}, and this fishweir reads format {supported}; upgrade fishweir",
        dir.display()
    )]
    Newer {
        /// The state folder.
        dir: PathBuf,
        /// Its format.
        found: u32,
        /// The format that this version reads.
        supported: u32,
    },
    /// The program was built without the feature `bundled-sqlite`, and the system's SQLite is too old.
    #[error(
        "this system has SQLite {found}, and fishweir needs 3.37.0 or later; upgrade it, or build with \
         fishweir's feature `bundled-sqlite`"
    )]
    OldSqlite {
        /// Its version.
        found: String,
    },
    /// The database cannot be trusted until [`repair`](crate::repair()) has replaced it.
    #[error(
        "{dir}: the state database is damaged ({cause}). `fishweir repair --state {dir}` keeps the damaged \
         copy and every stored event, and saves the records that can still be read. Files whose record is \
         gone are then read again from the start, so their events repeat",
        dir = dir.display()
    )]
    Damaged {
        /// The state folder.
        dir: PathBuf,
        /// What is wrong.
        cause: String,
    },
    /// The database could not be used for now, as on a full disk.
    #[error("{}: state database: {cause}", dir.display())]
    Database {
        /// The state folder.
        dir: PathBuf,
        /// What SQLite said.
        cause: String,
    },
    /// A file or folder could not be used.
    #[error("{}: {cause}", path.display())]
    Io {
        /// Its path.
        path: PathBuf,
        /// What the system reported.
        cause: io::Error,
    },
}

impl StateError {
    /// Whether the same call may work later, as once a full disk has room again.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::Database { .. } | Self::Io { .. })
    }

    /// The same error as a fault, which is temporary only if this [is](Self::is_temporary).
    pub fn into_fault(self) -> Fault {
        Fault::new(if self.is_temporary() { FaultKind::Temporary } else { FaultKind::Fatal }, self)
    }

    pub(crate) fn damaged(dir: &Path, cause: impl ToString) -> Self {
        Self::Damaged { dir: dir.to_owned(), cause: cause.to_string() }
    }
}

/// Turns the error for a missing file or folder into `None`.
pub(crate) fn if_exists<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result
        .map(Some)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

/// Adds the path to an I/O or SQLite error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, StateError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, StateError> {
        self.map_err(|cause| StateError::Io { path: path.to_owned(), cause })
    }
}

impl<T> At<T> for rusqlite::Result<T> {
    fn at(self, dir: &Path) -> Result<T, StateError> {
        self.map_err(|error| match error.sqlite_error_code() {
            // The SQL statements never vary, so one that does not fit the schema or a row means damage.
            None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => {
                match error {
                    rusqlite::Error::FromSqlConversionFailure(_, _, cause) => StateError::damaged(dir, cause),
                    other => StateError::damaged(dir, other),
                }
            }
            Some(_) => StateError::Database { dir: dir.to_owned(), cause: error.to_string() },
        })
    }
}
