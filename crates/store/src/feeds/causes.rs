//! Uses a late feed's own files to work out why it is late.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use fishweir_entities::{Facts, FeedKey, FeedRow, Kind, Time};
use fishweir_offsets::Row;
use rusqlite::Connection;

use crate::state::streams::{LOCAL, OFFSETS, StreamRows};
use crate::{StateError, StateWriter};

/// A file's row and its events may be stamped this far apart, though they come from one read.
const SAME_READ_S: u64 = 1;

/// The committed rows of the files of some late feeds, from which it [explains](Self::explain) each one.
#[derive(Debug, Default)]
pub struct FeedFiles {
    /// Each feed's unfinished files, or `None` for a feed that never had a file.
    by_feed: HashMap<(Kind, String), Option<Vec<Row>>>,
}

impl StateWriter {
    /// Loads the files of the late feeds among `rows`.
    pub fn feed_files<'a>(
        &self,
        rows: impl IntoIterator<Item = &'a FeedRow>,
    ) -> Result<FeedFiles, StateError> {
        self.read_current(|connection| FeedFiles::load(connection, rows))
    }
}

impl FeedFiles {
    pub(crate) fn load<'a>(
        connection: &Connection,
        rows: impl IntoIterator<Item = &'a FeedRow>,
    ) -> rusqlite::Result<Self> {
        let late = rows.into_iter().filter(|row| row.cause.is_some());
        let mut by_feed: HashMap<_, Option<Vec<_>>> =
            late.map(|row| ((row.kind, row.name.to_string()), None)).collect();
        if !by_feed.is_empty() {
            let mut streams = StreamRows::default();
            for found in connection.prepare(OFFSETS)?.query_map([], |row| streams.offsets(row))? {
                let (_, file) = found?;
                let index = if file.index.is_empty() { "main" } else { &file.index };
                for feed in FeedKey::names_of(index, &file.kind, &file.host) {
                    if let Some(files) = by_feed.get_mut(&feed) {
                        let unfinished = (!file.status.is_terminal()).then(|| file.clone());
                        files.get_or_insert_default().extend(unfinished);
                    }
                }
            }
        }
        Ok(Self { by_feed })
    }

    /// Corrects the cause in `row` from the feed's own files. It reads the current size of each local file,
    /// so the cause is right even when nothing is being committed. `is_running` says whether a pipeline has
    /// the state open.
    pub fn explain(&self, row: &mut FeedRow, is_running: bool) {
        let Some(cause) = row.cause else { return };
        let files = self.by_feed.get(&(row.kind, row.name.to_string())).and_then(Option::as_ref);
        let sum = |sum: Facts, file| {
            let facts = facts_of(file, row.last_arrival);
            Facts {
                unread_bytes: sum.unread_bytes.saturating_add(facts.unread_bytes),
                is_unreachable: sum.is_unreachable || facts.is_unreachable,
                is_held: sum.is_held || facts.is_held,
            }
        };
        let facts = files.map(|files| files.iter().fold(Facts::default(), sum));
        // Only a running pipeline can tell that another machine has nothing new.
        let is_current = is_running || files.into_iter().flatten().all(|file| &*file.node == LOCAL);
        let facts = facts.filter(|facts| is_current || *facts != Facts::default());
        row.cause = Some(cause.with_file_facts(facts, is_running));
    }
}

fn facts_of(file: &Row, last_arrival: Option<Time>) -> Facts {
    let unread_bytes = file.unread_bytes();
    let is_held =
        last_arrival.is_some_and(|last| Time::from_nanos(file.updated_ns) > last.plus_s(SAME_READ_S));
    let mut facts = Facts { unread_bytes, is_unreachable: file.error.is_some(), is_held };
    let path = Path::new(&*file.file);
    if &*file.node == LOCAL && path.is_absolute() {
        match fs::metadata(path) {
            Ok(found) if found.len() > file.size => facts.unread_bytes += found.len() - file.size,
            // The file was truncated or replaced, so all of it is new. An unfinished archive can also be
            // shorter than its offset, but it has unread bytes.
            Ok(found) if found.len() < file.offset && unread_bytes == 0 => facts.unread_bytes = found.len(),
            Ok(_) => {}
            // A missing file may only have been rotated, but a missing folder is a fault.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                facts.is_unreachable |= path.parent().is_some_and(|folder| !folder.exists());
            }
            Err(_) => facts.is_unreachable = true,
        }
    }
    facts
}
