//! Uses a late feed's own files to work out why it is late.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::UNIX_EPOCH;

use fishweir_entities::{Cause, Facts, FeedKey, FeedRow, Kind, Time};
use fishweir_offsets::{Holder, Row};
use rusqlite::Connection;

use crate::state::streams::{LOCAL, OFFSETS, StreamRows};
use crate::{StateError, StateWriter};

/// A file's row and its events may be stamped this far apart, though they come from one read.
const SAME_READ_S: u64 = 1;

/// The committed rows of the files of some late feeds, from which it [explains](Self::explain) each one.
#[derive(Debug, Default)]
pub struct FeedFiles {
    by_feed: HashMap<(Kind, String), Files>,
}

/// The files of one feed. It has neither kind if it never had a file.
#[derive(Debug, Default)]
struct Files {
    unfinished: Vec<Row>,
    last_finished: Option<Box<Row>>,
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
        let late = rows.into_iter().filter(|row| row.wants_file_facts());
        let mut by_feed: HashMap<_, _> =
            late.map(|row| ((row.kind, row.name.to_string()), Files::default())).collect();
        if !by_feed.is_empty() {
            let mut streams = StreamRows::default();
            for found in connection.prepare(OFFSETS)?.query_map([], |row| streams.offsets(row))? {
                let (_, file) = found?;
                let index = if file.index.is_empty() { "main" } else { &file.index };
                for feed in FeedKey::names_of(index, &file.kind, &file.host) {
                    if let Some(files) = by_feed.get_mut(&feed) {
                        files.add(&file);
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
        if row.wants_file_facts() {
            let files = self.by_feed.get(&(row.kind, row.name.to_string()));
            let is_read = is_running && row.cause != Some(Cause::SourceRemoved);
            row.apply_file_facts(files.and_then(|files| files.facts(row.last_arrival, is_read)), is_running);
        }
    }
}

impl Files {
    fn add(&mut self, file: &Row) {
        if !file.status.is_terminal() {
            self.unfinished.push(file.clone());
        } else if self.last_finished.as_ref().is_none_or(|last| last.updated_ns <= file.updated_ns) {
            self.last_finished = Some(Box::new(file.clone()));
        }
    }

    /// What is known of the files together, unless that says nothing.
    fn facts(&self, last_arrival: Option<Time>, is_running: bool) -> Option<Facts> {
        let files = self.unfinished.iter().chain(self.last_finished.as_deref());
        let newest = files.clone().max_by_key(|file| file.updated_ns)?;
        let is_missing = !self.unfinished.is_empty() || has_gone(newest);
        let mut sum = Facts { is_missing, ..Facts::default() };
        for facts in self.unfinished.iter().map(|file| facts_of(file, last_arrival)) {
            sum.unread_bytes = sum.unread_bytes.saturating_add(facts.unread_bytes);
            sum.is_unreachable |= facts.is_unreachable;
            sum.is_held |= facts.is_held;
            sum.is_missing &= facts.is_missing;
        }
        // Only a running pipeline can tell that another machine has nothing new, or that no new file has come.
        let is_current = is_running
            || (files.into_iter().all(|file| local_path(file).is_some()) && !may_have_successor(newest));
        let has_news = sum.unread_bytes > 0 || sum.is_unreachable || sum.is_missing;
        (is_current || has_news).then_some(sum)
    }
}

fn local_path(file: &Row) -> Option<&Path> {
    Some(Path::new(&*file.file)).filter(|path| &*file.node == LOCAL && path.is_absolute())
}

/// Whether a finished file is no longer there. On another machine, a plain file is finished only once it has left
/// the log's name.
fn has_gone(file: &Row) -> bool {
    match local_path(file) {
        Some(path) => fs::metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound),
        None => file.holder == Holder::Plain && Path::new(&*file.file).is_absolute(),
    }
}

/// Whether a name has come or gone in the folder of `file` since it was last read.
fn may_have_successor(file: &Row) -> bool {
    let changed = local_path(file).and_then(|path| fs::metadata(path.parent()?).ok()?.modified().ok());
    let changed_s =
        changed.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).map(|since| since.as_secs());
    let read = Time::from_nanos(file.updated_ns).plus_s(SAME_READ_S);
    changed_s.is_none_or(|changed_s| Time::default().plus_s(changed_s) > read)
}

fn facts_of(file: &Row, last_arrival: Option<Time>) -> Facts {
    let unread_bytes = file.unread_bytes();
    let is_held =
        last_arrival.is_some_and(|last| Time::from_nanos(file.updated_ns) > last.plus_s(SAME_READ_S));
    let mut facts = Facts { unread_bytes, is_unreachable: file.error.is_some(), is_held, ..Facts::default() };
    match local_path(file).map(fs::metadata) {
        Some(Ok(found)) if found.len() > file.size => facts.unread_bytes += found.len() - file.size,
        // The file was truncated or replaced, so all of it is new. An unfinished archive can also be
        // shorter than its offset, but it has unread bytes.
        Some(Ok(found)) if found.len() < file.offset && unread_bytes == 0 => facts.unread_bytes = found.len(),
        None | Some(Ok(_)) => {}
        Some(Err(error)) if error.kind() == ErrorKind::NotFound => facts.is_missing = true,
        Some(Err(_)) => facts.is_unreachable = true,
    }
    facts
}
