//! Clearing and resetting offsets, so that no commit that was under way can undo it.
//!
//! The operator's transaction changes the rows and leaves a request. Until the source has acknowledged the
//! request, whatever it commits for those rows dates from before, and is left out.

use std::collections::HashSet;
use std::sync::Arc;

use fishweir_event::source::{Rewind, RewindRequest};
use fishweir_event::{Checkpoint, StreamId, Timestamp};
use fishweir_files::{SOURCE_PREFIX, cursors_after_clear};
use fishweir_offsets::{Holder, Row};
use rusqlite::{Connection, Result, Transaction, TransactionBehavior, params};

use crate::state::journal::{self, Rows};
use crate::state::tables::{self, STREAMS, StreamRows};
use crate::{CommitGroup, SavedSource, StateError, StateWriter};

impl StateWriter {
    /// Like [`load`](Self::load), for a source that is about to be opened with the result. That answers
    /// every request that waits for it.
    ///
    /// # Errors
    ///
    /// If the database is damaged or cannot be used.
    pub fn resume(&self, source: &str) -> Result<SavedSource, StateError> {
        self.read(|connection| {
            let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
            transaction.execute("DELETE FROM offset_requests WHERE source = ?", [source])?;
            journal::load_views(&transaction)?;
            let saved = tables::saved(&transaction, source)?;
            transaction.commit().map(|()| saved)
        })
    }

    /// The requests that wait and have an id over `after`, oldest first, each with the name of its source.
    /// Ids start at 1 and are never reused.
    ///
    /// # Errors
    ///
    /// If the database is damaged or cannot be read.
    pub fn offset_requests(&self, after: u64) -> Result<Vec<(String, RewindRequest)>, StateError> {
        self.read(|connection| waiting(connection, after))
    }
}

fn waiting(connection: &Connection, after: u64) -> Result<Vec<(String, RewindRequest)>> {
    let read = |row: &rusqlite::Row<'_>| {
        let rewind = match row.get::<_, Option<i64>>(2)? {
            Some(stream) => Rewind::Stream { stream: StreamId(stream as u64), file: row.get(3)? },
            None => Rewind::Everything,
        };
        Ok((row.get(1)?, RewindRequest { id: row.get::<_, i64>(0)? as u64, rewind }))
    };
    let select = "SELECT id, source, stream, file FROM offset_requests WHERE id > ? ORDER BY id";
    connection.prepare_cached(select)?.query_map([after as i64], read)?.collect()
}

impl CommitGroup {
    /// Notes that `source` has carried out `request`, and drops what it had said before of what that covers.
    pub(crate) fn acknowledge(&mut self, source: &str, request: RewindRequest) {
        match request.rewind {
            Rewind::Stream { stream, .. } => drop(self.streams.swap_remove(&(stream.0 as i64))),
            Rewind::Everything => {
                self.streams.retain(|_, entry| entry.as_ref().is_none_or(|(owner, _)| **owner != *source));
                self.cursors.retain(|(owner, _), _| **owner != *source);
                self.nodes.remove(source);
            }
        }
        self.acknowledged.push(request.id);
    }
}

/// What a commit must leave as the operator left it.
#[derive(Default)]
pub(crate) struct Fence {
    sources: HashSet<String>,
    streams: HashSet<i64>,
}

impl Fence {
    /// Removes the requests that `group` acknowledges, and covers the rest. Call it inside the commit.
    pub(crate) fn raise(connection: &Connection, group: &CommitGroup) -> Result<Self> {
        for id in &group.acknowledged {
            connection.prepare_cached("DELETE FROM offset_requests WHERE id = ?")?.execute([*id as i64])?;
        }
        let mut fence = Self::default();
        for (source, request) in waiting(connection, 0)? {
            match request.rewind {
                Rewind::Stream { stream, .. } => fence.streams.insert(stream.0 as i64),
                Rewind::Everything => fence.sources.insert(source),
            };
        }
        Ok(fence)
    }

    pub(crate) fn covers_source(&self, source: &str) -> bool {
        self.sources.contains(source)
    }

    pub(crate) fn covers_stream(&self, id: i64, entry: Option<&(Arc<str>, Checkpoint)>) -> bool {
        self.streams.contains(&id) || entry.is_some_and(|(source, _)| self.covers_source(source))
    }
}

/// Deletes what the sources of `node` have saved, and returns how many rows that was.
pub(super) fn clear(connection: &Connection, node: &str) -> Result<u64> {
    Rows::in_place(connection)?;
    journal::load_views(connection)?;
    let sources = "SELECT source FROM streams WHERE node = ?1 UNION SELECT source FROM nodes WHERE name = ?1";
    let sources: Vec<String> =
        connection.prepare(sources)?.query_map([node], |row| row.get(0))?.collect::<Result<_>>()?;
    let mut rows = 0;
    for source in &sources {
        // A damaged row is no reason to refuse: clearing is how it goes.
        let saved =
            source.starts_with(SOURCE_PREFIX).then(|| tables::saved(connection, source).unwrap_or_default());
        rows += connection.execute("DELETE FROM streams WHERE source = ?", [source])? as u64;
        for statement in [
            "DELETE FROM cursors WHERE source = ?",
            "UPDATE nodes SET synced_ns = NULL WHERE source = ?",
            "DELETE FROM offset_requests WHERE source = ?",
            "INSERT INTO offset_requests (source) VALUES (?)",
        ] {
            connection.execute(statement, [source])?;
        }
        let now_ns = Timestamp::now().as_nanos();
        for (key, value) in
            saved.into_iter().flat_map(|it| cursors_after_clear(it.checkpoints, &it.cursors, now_ns))
        {
            tables::write_cursor(connection, source, &key, &value)?;
        }
    }
    Ok(rows)
}

/// Marks `stream` as cleared unless its file is gone, and returns its row if there is one.
pub(super) fn reset(connection: &Connection, stream: StreamId, now: Timestamp) -> Result<Option<Row>> {
    let mut table = Rows::in_place(connection)?;
    journal::load_views(connection)?;
    let (id, mut select) = (stream.0 as i64, connection.prepare(&format!("{STREAMS} WHERE id = ?"))?);
    let mut rows = select.query([id])?;
    let Some(row) = rows.next()? else { return Ok(None) };
    let (source, mut checkpoint) = StreamRows::default().checkpoint(row)?;
    let source = source.to_owned();
    drop(rows);
    if checkpoint.row.holder == Holder::Gone {
        return Ok(Some(checkpoint.row));
    }
    checkpoint.row.clear(now.as_nanos());
    tables::write_stream(&mut table, &source, &checkpoint)?;
    connection.execute("DELETE FROM offset_requests WHERE stream = ?", [id])?;
    let insert = "INSERT INTO offset_requests (source, stream, file) VALUES (?,?,?)";
    connection.execute(insert, params![source, id, checkpoint.row.file])?;
    Ok(Some(checkpoint.row))
}
