//! The one writer of a state database.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_entities::Save;
use fishweir_event::Timestamp;
use fishweir_event::disk::{Disk, FileId, LocalDisk};
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};

use super::commit::{self, Committed};
use super::folder::{self, DATABASE, FileLock};
use super::group::CommitGroup;
use super::journal::{self, Journaling};
use super::ledger::Ledger;
use super::memory::CommitFailure;
use super::streams::{self, SavedSource};
use super::{database, schema};
use crate::error::{At, StateError};

/// The state database, open for writing. There is at most one for a folder, across all processes.
///
/// A pipeline opens its own, so most programs need only a [`StateReader`](crate::StateReader). Every method
/// that reads fails if the database is damaged or cannot be used.
#[derive(Debug)]
pub struct StateWriter {
    dir: PathBuf,
    id: u64,
    committed: Committed,
    journaling: Journaling,
    /// The database and its write-ahead log, each with the id that it had when it was opened.
    files: Vec<(PathBuf, FileId)>,
    shared: Arc<Mutex<SharedConnection>>,
    /// Last, so that it is released only once the database is closed.
    pub(super) lock: Option<FileLock>,
}

#[derive(Debug)]
pub(super) struct SharedConnection {
    pub(super) connection: Connection,
    /// Only a [`MemoryState`](crate::MemoryState) sets this.
    pub(super) next_failure: Option<CommitFailure>,
}

impl StateWriter {
    /// Opens the state in `dir`, making it if there is none.
    ///
    /// # Errors
    ///
    /// If another pipeline has it, a later version wrote it, it is damaged, or it cannot be written.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, StateError> {
        let dir = &std::path::absolute(&dir).at(dir.as_ref())?;
        let lock = FileLock::for_folder(dir)?;
        if !folder::has_database(dir)? {
            database::create(dir, |_| Ok(()))?;
        }
        let connection = database::open(dir, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        // A database that was restored from a backup may be in another journal mode.
        let settings =
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608";
        connection.execute_batch(settings).at(dir)?;
        let state = Self::with_connection(
            dir,
            Arc::new(Mutex::new(SharedConnection { connection, next_failure: None })),
            Some(lock),
        )?;
        let identify = |name: String| {
            let path = dir.join(name);
            LocalDisk.info(&path).at(&path).map(|found| (path, found.id))
        };
        let files = vec![identify(DATABASE.to_owned())?, identify(format!("{DATABASE}-wal"))?];
        Ok(Self { files, ..state })
    }

    pub(super) fn with_connection(
        dir: &Path,
        shared: Arc<Mutex<SharedConnection>>,
        lock: Option<FileLock>,
    ) -> Result<Self, StateError> {
        let id = schema::store_id(&shared.lock().connection).at(dir)?;
        let committed = Committed::load(&shared.lock().connection).at(dir)?;
        Ok(Self {
            dir: dir.to_owned(),
            id,
            committed,
            journaling: Journaling::Off,
            files: Vec::new(),
            shared,
            lock,
        })
    }

    /// The state folder, as an absolute path.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// A random number, chosen when the database was made.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// What the source called `source` had committed.
    pub fn load(&self, source: &str) -> Result<SavedSource, StateError> {
        self.read_current(|snapshot| streams::saved(snapshot, source))
    }

    pub(crate) fn read<T>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StateError> {
        query(&self.shared.lock().connection).at(&self.dir)
    }

    /// Like [`read`](Self::read), for a `query` of streams or feeds.
    pub(crate) fn read_current<T>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StateError> {
        self.read(|connection| database::in_snapshot(connection, journal::with_views(query)))
    }

    /// Lets commits append their rows to the journal, which suits many small commits of a few scattered rows.
    /// Without it, each row is written in place, which suits a run that writes most rows once.
    pub fn enable_journal(&mut self) {
        self.journaling = Journaling::WhenCheaper;
    }

    /// The committed mark of the sink called `sink`.
    pub fn mark(&self, sink: &str) -> Option<&[u8]> {
        self.committed.marks.get(sink).map(Vec::as_slice)
    }

    /// The committed mark of each sink, by name.
    pub fn marks(&self) -> &BTreeMap<String, Vec<u8>> {
        &self.committed.marks
    }

    /// The committed ledger, over every run.
    pub fn ledger(&self) -> &Ledger {
        &self.committed.ledger
    }

    /// Stores `group` in one transaction, and returns once it is on disk. A group that changes nothing
    /// costs nothing. Its notices get the time `now`.
    ///
    /// # Errors
    ///
    /// The group may or may not have been stored, so **do not take the sink back to its old mark**. Either
    /// stop, or call this again with the same group, which may have grown meanwhile. Nothing is then counted
    /// twice.
    pub fn commit(&mut self, group: &CommitGroup, now: Timestamp) -> Result<(), StateError> {
        self.commit_with_feeds(group, [], now)
    }

    /// Like [`commit`](Self::commit), and stores `feeds` in the same transaction. They are borrowed and kept
    /// out of the group, because every feed may change at once and copies would double their memory.
    ///
    /// # Errors
    ///
    /// As for [`commit`](Self::commit). The feeds must be given again too.
    pub fn commit_with_feeds<'a>(
        &mut self,
        group: &CommitGroup,
        feeds: impl IntoIterator<Item = Save<'a>>,
        now: Timestamp,
    ) -> Result<(), StateError> {
        let mut feeds = feeds.into_iter().peekable();
        if feeds.peek().is_none()
            && group.has_only_marks()
            && group.marks.iter().all(|(sink, mark)| self.mark(sink) == Some(mark))
        {
            return Ok(());
        }
        let mut shared = self.shared.lock();
        // A pipeline reads the views only as it starts, so their memory can be freed.
        journal::unload_views(&shared.connection).at(&self.dir)?;
        let failure = shared.next_failure.take();
        if failure != Some(CommitFailure::Before) {
            commit::write(&shared.connection, &self.committed, group, feeds, self.journaling, now)
                .at(&self.dir)?;
        }
        if failure.is_some() {
            return Err(StateError::Database { dir: self.dir.clone(), cause: "simulated failure".into() });
        }
        // Writing and syncing a deleted file succeeds, so check that the paths still lead to these files.
        for (path, id) in &self.files {
            if !LocalDisk.leads_to(path, *id).at(path)? {
                return Err(StateError::Removed { dir: self.dir.clone() });
            }
        }
        self.committed.advance(group);
        if let Some(lock) = &self.lock {
            lock.wake_readers();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use fishweir_event::Changes;

    use super::*;

    #[test]
    fn a_commit_that_found_no_room_succeeds_once_there_is_some() {
        let dir = tempfile::tempdir().unwrap();
        let mut state = StateWriter::open(&dir).unwrap();
        let limit = |state: &StateWriter, pages: u32| {
            state.shared.lock().connection.pragma_update(None, "max_page_count", pages).unwrap();
        };
        let (mut group, mut changes) = (CommitGroup::new(), Changes::default());
        changes.cursors.push(("large".into(), Some(vec![7; 100_000])));
        group.add("api", "api", 3, &mut changes);
        limit(&state, 1);
        assert!(state.commit(&group, Timestamp::default()).unwrap_err().is_temporary());
        assert_eq!(state.load("api").unwrap(), SavedSource::default());
        limit(&state, 1000);
        state.commit(&group, Timestamp::default()).unwrap();
        assert_eq!((state.load("api").unwrap().cursors.len(), state.ledger().totals().read), (1, 3));
    }
}
