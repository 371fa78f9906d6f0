//! The way forward from a damaged database.

use std::fmt;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use fishweir_entities::{FeedRecord, Save};
use fishweir_event::disk::{Disk, LocalDisk};
use fishweir_event::{Notice, NoticeKind, Timestamp};
use rusqlite::{Connection, OpenFlags, Row};

use crate::error::At;
use crate::log::recovery::Recovery;
use crate::state::folder::{DATABASE, Lock};
use crate::state::tables::{self, CURSORS, STREAMS, StreamRows, Tally};
use crate::state::{feed_tables, journal, schema};
use crate::verify::check_database;
use crate::{CommitGroup, Report, Segments, StateError, StateReader, StoreSink};

/// What [`repair`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repair {
    /// The folder that holds the damaged database.
    pub kept: PathBuf,
    /// The records of streams that were saved. Any other file is read again from its start.
    pub streams: u64,
    /// The events that had been written to the store, whose segments are all kept.
    pub events: u64,
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the damaged database is kept in {}. The new one has the records of {} and the store's {}. \
             Files with no record are read again from the start, so their events repeat. \
             Rotated files with no record may be listed as SKIPPED; name them to read them",
            self.kept.display(),
            crate::verify::count(self.streams, "file"),
            crate::verify::count(self.events, "event")
        )
    }
}

/// Replaces a damaged database with a new one, and returns `None` if it is sound.
///
/// The damaged copy is kept. The new database gets each record that still passes its checksum, and every
/// segment is adopted. Marks are not carried over, so no destination is cut. A source whose records are
/// gone starts afresh: its events repeat, and its first sync happens again. If this is interrupted it can be
/// run again.
///
/// # Errors
///
/// If there is no state, a pipeline has it, a later version wrote it, or the disk refuses.
pub fn repair(state_dir: impl AsRef<Path>) -> Result<Option<Repair>, StateError> {
    let dir = &std::path::absolute(&state_dir).at(state_dir.as_ref())?;
    if let Err(missing @ StateError::Missing { .. }) = StateReader::open(dir) {
        return Err(missing);
    }
    let _lock = Lock::take(dir)?;
    match check_database(dir, &mut Report::default()) {
        Err(StateError::Damaged { .. }) => {}
        other => return other.map(|_| None),
    }
    let kept = keep_copy(dir)?;
    let (mut group, mut feeds) = (CommitGroup::new(), Vec::new());
    // Closing this connection would move the write-ahead log into the damaged file, were it not read-only.
    let damaged = schema::connect(&dir.join(DATABASE), OpenFlags::SQLITE_OPEN_READ_ONLY).ok();
    damaged.iter().for_each(|damaged| salvage(damaged, &mut group, &mut feeds));
    let end = Recovery::decide(&Segments::new(dir), None)?.end;
    group.set_mark(StoreSink::NAME, end.to_bytes());
    let mut repair = Repair { kept, streams: 0, events: end.events };
    let fill = |new: &Connection| {
        tables::write(new, &Tally::default(), &group, feeds.iter().map(Save::Put), false, Timestamp::now())?;
        damaged.map_or(Ok(()), |damaged| journal::salvage(&damaged, new))?;
        repair.streams =
            new.query_one("SELECT count(*) FROM streams", [], |row| row.get::<_, u32>(0))?.into();
        let mut last = CommitGroup::new();
        last.notice(Notice::new(NoticeKind::Note, dir.display(), &repair));
        tables::write(new, &Tally::load(new)?, &last, [].into_iter(), false, Timestamp::now())
    };
    schema::create(dir, |new| fill(new).at(dir))?;
    Ok(Some(repair))
}

fn keep_copy(dir: &Path) -> Result<PathBuf, StateError> {
    let kept = (1..).map(|number| dir.join(format!("damaged-{number}"))).find(|path| !path.exists());
    let kept = kept.unwrap_or_default();
    fs::create_dir(&kept).at(&kept)?;
    for name in [DATABASE.to_owned(), format!("{DATABASE}-wal")] {
        let copy = kept.join(&name);
        match fs::copy(dir.join(name), &copy) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            other => other.and_then(|_| fs::File::open(&copy)?.sync_all()).at(&copy)?,
        }
    }
    LocalDisk.sync_dir(&kept).at(&kept)?;
    Ok(kept)
}

fn salvage(damaged: &Connection, group: &mut CommitGroup, feeds: &mut Vec<FeedRecord>) {
    // With this, SQLite reads what there is of a file that was cut short.
    let _ = damaged.execute_batch("PRAGMA writable_schema = ON");
    let (select, mut streams) = (STREAMS.replace("current_streams", "streams"), StreamRows::default());
    // A scan stops at the first bad page, so come at it from both ends.
    for order in ["ASC", "DESC"] {
        scan(damaged, &format!("{select} ORDER BY rowid {order}"), |row| {
            if let Ok((source, checkpoint)) = streams.checkpoint(row) {
                group.streams.insert(checkpoint.stream.0 as i64, Some((source.into(), checkpoint)));
            }
        });
    }
    scan(damaged, CURSORS, |row| {
        if let Ok((source, key, value)) = tables::cursor(row) {
            group.cursors.insert((source.into(), key), Some(value));
        }
    });
    scan(damaged, "SELECT record FROM feeds", |row| feeds.extend(feed_tables::value(row)));
    group.counts = tables::ledger(damaged).unwrap_or_default();
    group.notices.extend(tables::notices(damaged, usize::MAX).into_iter().flatten().map(|old| old.notice));
}

fn scan(damaged: &Connection, query: &str, mut each: impl FnMut(&Row<'_>)) -> Option<()> {
    let mut select = damaged.prepare(query).ok()?;
    let mut rows = select.query([]).ok()?;
    loop {
        each(rows.next().ok()??);
    }
}
