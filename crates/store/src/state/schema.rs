//! Making and opening the database.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::Path;
use std::time::Duration;

use fishweir_event::disk::{Disk, LocalDisk};
use rusqlite::{Connection, OpenFlags};

use super::folder::{self, DATABASE};
use crate::error::{At, StateError};

/// The format of the whole state folder, segments included.
const VERSION: u32 = 2;
/// "FWST".
const APPLICATION_ID: u32 = 0x4657_5354;
/// What SQLite adds to a database's name for the files that go with it, and the database itself.
pub(crate) const SUFFIXES: [&str; 3] = ["-shm", "-wal", ""];

/// A stream's id is a hash. Were it the table's key, a commit of many files would touch a page for each; in the
/// order in which they were found, their rows are neighbours.
const TABLES: &str = "
CREATE TABLE store (id INTEGER NOT NULL) STRICT;
CREATE TABLE streams (
    id INTEGER NOT NULL UNIQUE, source TEXT NOT NULL, node TEXT NOT NULL, type TEXT NOT NULL,
    file TEXT NOT NULL, offset INTEGER NOT NULL, size INTEGER NOT NULL, records INTEGER NOT NULL,
    status TEXT NOT NULL, updated_ns INTEGER NOT NULL, error TEXT, event_index TEXT NOT NULL,
    event_host TEXT NOT NULL, holder TEXT NOT NULL, state BLOB NOT NULL, crc INTEGER NOT NULL
) STRICT;
CREATE TABLE cursors (
    source TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, crc INTEGER NOT NULL,
    PRIMARY KEY (source, key)
) STRICT, WITHOUT ROWID;
CREATE TABLE nodes (
    source TEXT PRIMARY KEY, name TEXT NOT NULL, device TEXT NOT NULL, error TEXT, synced_ns INTEGER
) STRICT, WITHOUT ROWID;
CREATE TABLE offset_requests (
    id INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT NOT NULL, stream INTEGER, file TEXT
) STRICT;
CREATE TABLE marks (sink TEXT PRIMARY KEY, mark BLOB NOT NULL, crc INTEGER NOT NULL) STRICT, WITHOUT ROWID;
CREATE TABLE inputs (
    source TEXT NOT NULL, input TEXT NOT NULL, read INTEGER NOT NULL, filtered INTEGER NOT NULL,
    unparsed INTEGER NOT NULL, dropped INTEGER NOT NULL, read_bytes INTEGER NOT NULL,
    lost_bytes INTEGER NOT NULL, PRIMARY KEY (source, input)
) STRICT, WITHOUT ROWID;
CREATE TABLE destinations (
    name TEXT PRIMARY KEY, accepted INTEGER NOT NULL, delivered INTEGER NOT NULL, dropped INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE TABLE notices (
    id INTEGER PRIMARY KEY, time_ns INTEGER NOT NULL, kind TEXT NOT NULL, subject TEXT NOT NULL,
    message TEXT NOT NULL
) STRICT;
CREATE TABLE feeds (
    tenant TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, record BLOB NOT NULL,
    PRIMARY KEY (tenant, kind, name)
) STRICT, WITHOUT ROWID;
CREATE TABLE feed_commands (id INTEGER PRIMARY KEY AUTOINCREMENT, command BLOB NOT NULL) STRICT;
";
/// All that version 2 adds to the database.
const JOURNAL: &str =
    "CREATE TABLE journal (id INTEGER PRIMARY KEY, crc INTEGER NOT NULL, entry BLOB NOT NULL) STRICT";

fn define(connection: &Connection, id: u64) -> rusqlite::Result<()> {
    connection.execute_batch(&format!(
        "BEGIN; {TABLES} {JOURNAL}; INSERT INTO store VALUES ({});
         PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}; COMMIT;",
        id as i64
    ))
}

pub(crate) fn has_journal(connection: &Connection) -> rusqlite::Result<bool> {
    connection.prepare_cached("PRAGMA user_version")?.query_one([], |row| Ok(row.get::<_, u32>(0)? > 1))
}

/// Raises the folder to this version. Every commit calls it, so a folder changes version with the first that
/// could hold something an earlier release cannot read, and opening one needs no room on the disk.
pub(crate) fn upgrade(transaction: &Connection) -> rusqlite::Result<()> {
    if has_journal(transaction)? {
        return Ok(());
    }
    transaction.execute_batch(&format!("{JOURNAL}; PRAGMA user_version = {VERSION}"))
}

pub(crate) fn in_memory() -> rusqlite::Result<Connection> {
    let connection = Connection::open_in_memory()?;
    define(&connection, 0)?;
    Ok(connection)
}

/// Builds a database under another name, lets `fill` add to it, and renames it into place. So a
/// database is either whole or absent, and an empty file is damage and not a first start.
pub(crate) fn create(
    dir: &Path,
    fill: impl FnOnce(&Connection) -> Result<(), StateError>,
) -> Result<(), StateError> {
    let draft = dir.join(format!("{DATABASE}.new"));
    remove(dir, &format!("{DATABASE}.new"), &SUFFIXES)?;
    // SQLite gives its other files the mode of this one.
    let file = folder::private_file(&draft).at(&draft)?;
    let connection = connect(&draft, OpenFlags::SQLITE_OPEN_READ_WRITE).at(dir)?;
    connection.execute_batch("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY").at(dir)?;
    define(&connection, RandomState::new().hash_one(std::process::id())).at(dir)?;
    fill(&connection)?;
    connection.execute_batch("PRAGMA journal_mode = WAL").at(dir)?;
    connection.close().map_err(|(_, error)| error).at(dir)?;
    file.sync_all().at(&draft)?;
    // Closing any descriptor of a file drops the process's SQLite locks on it.
    drop(file);
    folder::establish(dir)?;
    remove(dir, DATABASE, &SUFFIXES[..2])?;
    fs::rename(&draft, dir.join(DATABASE)).at(&draft)?;
    LocalDisk.sync_dir(dir).at(dir)
}

fn remove(dir: &Path, name: &str, suffixes: &[&str]) -> Result<(), StateError> {
    suffixes.iter().map(|suffix| dir.join(format!("{name}{suffix}"))).try_for_each(|path| {
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.at(&path),
        }
    })
}

pub(crate) fn connect(path: &Path, access: OpenFlags) -> rusqlite::Result<Connection> {
    // A relative path that starts with `file:` would be taken for a URI.
    let path = Path::new(".").join(path);
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    Ok(connection)
}

/// Opens the database of `dir`, if this version can read it.
pub(crate) fn open(dir: &Path, access: OpenFlags) -> Result<Connection, StateError> {
    let path = dir.join(DATABASE);
    // SQLite would take an empty file for a new database, and delete the log that belongs to it.
    if fs::metadata(&path).at(&path)?.len() == 0 {
        return Err(StateError::damaged(dir, format!("{DATABASE} is empty")));
    }
    checked(dir, connect(&path, access).at(dir)?)
}

/// Has all that `query` reads come from one commit.
pub(crate) fn in_snapshot<T>(
    connection: &Connection,
    query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> rusqlite::Result<T> {
    // A query's callback may ask another.
    if !connection.is_autocommit() {
        return query(connection);
    }
    let snapshot = connection.unchecked_transaction()?;
    let found = query(&snapshot)?;
    snapshot.commit().map(|()| found)
}

/// Runs `change` in a transaction of its own, and returns once that is on disk. It takes no lock on the folder.
pub(crate) fn as_operator<T>(
    dir: &Path,
    change: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> Result<T, StateError> {
    let connection = open(dir, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let write = || {
        connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; BEGIN IMMEDIATE")?;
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
    checked(dir, Connection::open_with_flags(uri, flags).ok()?).ok()
}

fn checked(dir: &Path, connection: Connection) -> Result<Connection, StateError> {
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0)).at(dir);
    match (pragma("application_id")?, pragma("user_version")?) {
        (APPLICATION_ID, 1..=VERSION) => Ok(connection),
        (APPLICATION_ID, found) if found > VERSION => {
            Err(StateError::Newer { dir: dir.to_owned(), found, supported: VERSION })
        }
        _ => Err(StateError::damaged(dir, format!("{DATABASE} is not a fishweir database"))),
    }
}
