//! A state database in memory. It is hidden because only fishweir's own simulations and tests use it.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::Connection;

use super::writer::{SharedConnection, StateWriter};
use super::{database, schema};
use crate::error::{At, StateError};

/// For simulations: a database in memory that outlives each [`StateWriter`] opened on it.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct MemoryState(Arc<Mutex<SharedConnection>>);

/// Whether a simulated commit fails before or after it takes effect.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitFailure {
    Before,
    After,
}

impl MemoryState {
    pub fn new() -> Result<Self, StateError> {
        database::check_sqlite()?;
        let path = Path::new(":memory:");
        let connection = Connection::open_in_memory().at(path)?;
        schema::define(&connection, 0).at(path)?;
        Ok(Self(Arc::new(Mutex::new(SharedConnection { connection, next_failure: None }))))
    }

    /// Opens it as if it were in `dir`, which is not touched.
    pub fn open(&self, dir: impl AsRef<Path>) -> Result<StateWriter, StateError> {
        StateWriter::with_connection(dir.as_ref(), self.0.clone(), None)
    }

    pub fn fail_next_commit(&self, failure: Option<CommitFailure>) {
        self.0.lock().next_failure = failure;
    }
}
