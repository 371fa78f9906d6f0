//! The one writer of a state database.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_entities::Save;
use fishweir_event::Timestamp;
use fishweir_event::disk::{Disk, FileId, LocalDisk};
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};

use super::folder::{self, DATABASE, Lock};
use super::group::CommitGroup;
use super::ledger::Ledger;
use super::tables::{self, SavedSource, Tally};
use super::{journal, schema};
use crate::error::{At, StateError};

/// The state database, open for writing. There is at most one for a folder, across all processes.
#[derive(Debug)]
pub struct StateWriter {
    dir: PathBuf,
    id: u64,
    tally: Tally,
    may_journal: bool,
    /// The files that hold commits, and which they were when they were opened.
    files: Vec<(PathBuf, FileId)>,
    database: Arc<Mutex<Database>>,
    /// Last, so that it is released only once the database is closed.
    lock: Option<Lock>,
}

#[derive(Debug)]
struct Database {
    connection: Connection,
    next_failure: Option<CommitFailure>,
}

impl StateWriter {
    /// Opens the state in `dir`, making it if there is none.
    ///
    /// # Errors
    ///
    /// If another pipeline has it, a later version wrote it, it is damaged, or it cannot be written.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, StateError> {
        let dir = &std::path::absolute(&dir).at(dir.as_ref())?;
        let lock = Lock::take(dir)?;
        if !folder::has_database(dir)? {
            schema::create(dir, |_| Ok(()))?;
        }
        let connection = schema::open(dir, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        // `fullfsync` matters only on macOS, whose plain fsync leaves data in the drive's cache.
        // A database that was restored from a backup may be in another journal mode.
        let settings = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; \
                        PRAGMA journal_size_limit = 8388608";
        connection.execute_batch(settings).at(dir)?;
        let state =
            Self::over(dir, Arc::new(Mutex::new(Database { connection, next_failure: None })), Some(lock))?;
        let identify = |name: String| {
            let path = dir.join(name);
            LocalDisk.info(&path).at(&path).map(|found| (path, found.id))
        };
        let files = vec![identify(DATABASE.to_owned())?, identify(format!("{DATABASE}-wal"))?];
        Ok(Self { files, ..state })
    }

    fn over(dir: &Path, database: Arc<Mutex<Database>>, lock: Option<Lock>) -> Result<Self, StateError> {
        let id = tables::store_id(&database.lock().connection).at(dir)?;
        let tally = Tally::load(&database.lock().connection).at(dir)?;
        Ok(Self { dir: dir.to_owned(), id, tally, may_journal: false, files: Vec::new(), database, lock })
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
    ///
    /// # Errors
    ///
    /// If the database is damaged or cannot be read.
    pub fn load(&self, source: &str) -> Result<SavedSource, StateError> {
        self.read_current(|snapshot| tables::saved(snapshot, source))
    }

    pub(crate) fn read<T>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StateError> {
        query(&self.database.lock().connection).at(&self.dir)
    }

    /// Like [`read`](Self::read), for a `query` of streams or feeds.
    pub(crate) fn read_current<T>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StateError> {
        self.read(|connection| schema::in_snapshot(connection, journal::with_views(query)))
    }

    /// Prepares for many small commits that each change a few scattered rows. Without this, each row is
    /// written in its place, which suits a run that writes most of them once.
    pub fn enable_journal(&mut self) {
        self.may_journal = true;
    }

    /// The committed mark of the sink called `sink`.
    pub fn mark(&self, sink: &str) -> Option<&[u8]> {
        self.tally.marks.get(sink).map(Vec::as_slice)
    }

    /// The committed ledger, over every run.
    pub fn ledger(&self) -> &Ledger {
        &self.tally.ledger
    }

    /// Stores `group` in one transaction, and returns once it is on disk. A group that changes nothing
    /// costs nothing. Its notices get the time `now`.
    ///
    /// # Errors
    ///
    /// The group may or may not have been stored, so **do not take the sink back to its old mark**. Either
    /// stop, or call this again with the same group, to which more may have been added. Nothing is then
    /// counted twice.
    pub fn commit(&mut self, group: &CommitGroup, now: Timestamp) -> Result<(), StateError> {
        self.commit_with_feeds(group, [], now)
    }

    /// Like [`commit`](Self::commit), and stores `feeds` in the same transaction. They are no part of the
    /// group because every feed may change at once, and copies of them all would double their memory.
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
        let mut database = self.database.lock();
        // A pipeline reads its rows only as it starts.
        journal::unload_views(&database.connection).at(&self.dir)?;
        let failure = database.next_failure.take();
        if failure != Some(CommitFailure::Before) {
            tables::write(&database.connection, &self.tally, group, feeds, self.may_journal, now)
                .at(&self.dir)?;
        }
        if failure.is_some() {
            return Err(StateError::Database { dir: self.dir.clone(), cause: "simulated failure".into() });
        }
        // Writing and syncing a deleted file succeeds.
        for (path, id) in &self.files {
            if !LocalDisk.leads_to(path, *id).at(path)? {
                return Err(StateError::Removed { dir: self.dir.clone() });
            }
        }
        self.tally.advance(group);
        if let Some(lock) = &self.lock {
            lock.ring();
        }
        Ok(())
    }
}

/// For simulations: a database in memory that outlives each [`StateWriter`] opened on it.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct MemoryState(Arc<Mutex<Database>>);

/// Whether a simulated commit fails before or after it takes effect.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitFailure {
    Before,
    After,
}

impl MemoryState {
    pub fn new() -> Result<Self, StateError> {
        let connection = schema::in_memory().at(Path::new(":memory:"))?;
        Ok(Self(Arc::new(Mutex::new(Database { connection, next_failure: None }))))
    }

    /// Opens it as if it were in `dir`, which is not touched.
    pub fn open(&self, dir: impl AsRef<Path>) -> Result<StateWriter, StateError> {
        StateWriter::over(dir.as_ref(), self.0.clone(), None)
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Connection) -> T) -> T {
        read(&self.0.lock().connection)
    }

    pub fn fail_next_commit(&self, failure: Option<CommitFailure>) {
        self.0.lock().next_failure = failure;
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
            state.database.lock().connection.pragma_update(None, "max_page_count", pages).unwrap();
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
