//! The operator's transactions that clear a node's offsets or reset a file's. Each leaves a request for the
//! source, as [`offset_requests`](crate::state::offset_requests) explains.

use fishweir_event::{StreamId, Timestamp};
use fishweir_files::{SOURCE_PREFIX, cursors_after_clear};
use fishweir_offsets::{Holder, Row};
use rusqlite::{Connection, Result, params};

use crate::state::journal::{self, RowWriter};
use crate::state::streams::{self, STREAMS, StreamRows};
use crate::state::{cursors, nodes};

/// Deletes what the sources of `node` have saved, and returns how many rows that was.
pub(super) fn clear(connection: &Connection, node: &str) -> Result<u64> {
    RowWriter::in_place(connection)?;
    journal::load_views(connection)?;
    let mut rows = 0;
    for source in &nodes::sources_of(connection, node)? {
        // A damaged row must not stop this, because clearing is the way to remove one.
        let saved =
            source.starts_with(SOURCE_PREFIX).then(|| streams::saved(connection, source).unwrap_or_default());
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
            cursors::put(connection, source, &key, &value)?;
        }
    }
    Ok(rows)
}

/// Clears `node`, and takes it off the list of nodes. The few cursors that a clear leaves stay, so that if the
/// node comes back its events get new ids.
pub(super) fn forget(connection: &Connection, node: &str) -> Result<u64> {
    let rows = clear(connection, node)?;
    connection.execute("DELETE FROM nodes WHERE name = ?", [node]).map(|_| rows)
}

/// Marks `stream` as cleared, unless its file is gone. Returns its row, if it has one.
pub(super) fn reset(connection: &Connection, stream: StreamId, now: Timestamp) -> Result<Option<Row>> {
    let mut table = RowWriter::in_place(connection)?;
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
    streams::put(&mut table, &source, &checkpoint)?;
    connection.execute("DELETE FROM offset_requests WHERE stream = ?", [id])?;
    let insert = "INSERT INTO offset_requests (source, stream, file) VALUES (?,?,?)";
    connection.execute(insert, params![source, id, checkpoint.row.file])?;
    Ok(Some(checkpoint.row))
}
