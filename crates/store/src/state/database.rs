//! Creating the database file, and opening connections and transactions on it.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::time::Duration;

use fishweir_event::disk::{self, Disk, LocalDisk};
use rusqlite::{Connection, OpenFlags};

use super::folder::{self, DATABASE};
use super::schema;
use crate::error::{At, StateError, if_exists};

/// The suffixes of a database's files. The last is that of the database itself.
const SUFFIXES: [&str; 3] = ["-shm", "-wal", ""];
/// 3.37.0, the first with strict tables, as SQLite numbers it.
const MIN_SQLITE: i32 = 3_037_000;

/// Call this before using a database. An older SQLite cannot parse the schema, and would report it as damaged.
pub(super) fn check_sqlite() -> Result<(), StateError> {
    if rusqlite::version_number() < MIN_SQLITE {
        return Err(StateError::OldSqlite { found: rusqlite::version().to_owned() });
    }
    Ok(())
}

/// Builds a database under another name, lets `fill` add to it, and renames it into place. A database is
/// therefore either complete or absent, and an empty file means damage.
pub(crate) fn create(
    dir: &Path,
    fill: impl FnOnce(&Connection) -> Result<(), StateError>,
) -> Result<(), StateError> {
    check_sqlite()?;
    let draft = dir.join(format!("{DATABASE}.new"));
    remove(dir, &format!("{DATABASE}.new"), &SUFFIXES)?;
    // SQLite gives its other files the mode of this one.
    let file = folder::private_file(&draft).at(&draft)?;
    let connection = connect(&draft, OpenFlags::SQLITE_OPEN_READ_WRITE).at(dir)?;
    connection.execute_batch("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY").at(dir)?;
    schema::define(&connection, RandomState::new().hash_one(std::process::id())).at(dir)?;
    fill(&connection)?;
    connection.execute_batch("PRAGMA journal_mode = WAL").at(dir)?;
    connection.close().map_err(|(_, error)| error).at(dir)?;
    disk::sync_all(&file).at(&draft)?;
    // Closing any descriptor of a file drops the process's SQLite locks on it.
    drop(file);
    folder::secure_and_sync(dir)?;
    remove(dir, DATABASE, &SUFFIXES[..2])?;
    fs::rename(&draft, dir.join(DATABASE)).at(&draft)?;
    LocalDisk.sync_dir(dir).at(dir)
}

fn remove(dir: &Path, name: &str, suffixes: &[&str]) -> Result<(), StateError> {
    let mut paths = suffixes.iter().map(|suffix| dir.join(format!("{name}{suffix}")));
    paths.try_for_each(|path| if_exists(fs::remove_file(&path)).map(drop).at(&path))
}

pub(crate) fn connect(path: &Path, access: OpenFlags) -> rusqlite::Result<Connection> {
    // A relative path that starts with `file:` would be taken for a URI.
    let path = Path::new(".").join(path);
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    // On macOS a plain fsync leaves data in the drive's cache. This covers checkpoints too, which any
    // connection may run as it closes.
    connection.execute_batch("PRAGMA fullfsync = ON")?;
    Ok(connection)
}

/// Opens the database of `dir`, if this version can read it.
pub(crate) fn open(dir: &Path, access: OpenFlags) -> Result<Connection, StateError> {
    check_sqlite()?;
    let path = dir.join(DATABASE);
    // SQLite would take an empty file for a new database, and delete the log that belongs to it.
    if fs::metadata(&path).at(&path)?.len() == 0 {
        return Err(StateError::damaged(dir, format!("{DATABASE} is empty")));
    }
    schema::check_version(dir, connect(&path, access).at(dir)?)
}

/// Runs `query` in a read transaction, so that all it reads comes from one commit.
pub(crate) fn in_snapshot<T>(
    connection: &Connection,
    query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> rusqlite::Result<T> {
    // A query's callback may run another query, which then shares the transaction.
    if !connection.is_autocommit() {
        return query(connection);
    }
    let snapshot = connection.unchecked_transaction()?;
    let found = query(&snapshot)?;
    snapshot.commit().map(|()| found)
}

/// Runs `change` in a transaction of its own, and returns once that is on disk. It takes no lock on the folder.
pub(crate) fn write_as_operator<T>(
    dir: &Path,
    change: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> Result<T, StateError> {
    let connection = open(dir, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let write = || {
        connection.execute_batch("PRAGMA synchronous = FULL; BEGIN IMMEDIATE")?;
        let result = change(&connection)?;
        connection.execute_batch("COMMIT").map(|()| result)
    };
    write().at(dir)
}

/// Opens a cleanly closed database without making SQLite's shared memory, which a full or read-only disk
/// refuses. It sees no later commit. Gives `None` if the write-ahead log holds any.
pub(crate) fn open_closed(dir: &Path) -> Option<Connection> {
    if fs::metadata(dir.join(format!("{DATABASE}-wal"))).is_ok_and(|log| log.len() > 0) {
        return None;
    }
    let path = dir.join(DATABASE).into_os_string().into_encoded_bytes();
    let uri =
        format!("file:{}?immutable=1", path.iter().map(|byte| format!("%{byte:02x}")).collect::<String>());
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    schema::check_version(dir, Connection::open_with_flags(uri, flags).ok()?).ok()
}
