//! The `nodes` table, which has a row for each source that reads a machine's files.

use fishweir_offsets::Node;
use rusqlite::{Connection, Result, params};

use super::group::CommitGroup;
use super::offset_requests::Fence;

pub(crate) fn write(connection: &Connection, group: &CommitGroup, fence: &Fence) -> Result<()> {
    for (source, node) in group.nodes.iter().filter(|(source, _)| !fence.covers_source(source)) {
        let Node { name, device, error, synced_ns } = node;
        // A source that has just started does not know when an earlier run last caught up, so keep that time.
        let upsert = "INSERT INTO nodes VALUES (?,?,?,?,?) ON CONFLICT DO UPDATE SET name = excluded.name, \
                      device = excluded.device, error = excluded.error, \
                      synced_ns = coalesce(excluded.synced_ns, synced_ns)";
        connection.prepare_cached(upsert)?.execute(params![source, name, device, error, synced_ns])?;
    }
    Ok(())
}

/// The name of each node that has reported, with that of a source which reads it. It may have several.
pub(crate) fn sources(connection: &Connection) -> Result<Vec<(String, String)>> {
    let read = |row: &rusqlite::Row<'_>| Ok((row.get(0)?, row.get(1)?));
    connection.prepare_cached("SELECT name, source FROM nodes")?.query_map([], read)?.collect()
}

/// The sources that have a row or a report of `node`. It needs [`load_views`](super::journal::load_views).
pub(crate) fn sources_of(connection: &Connection, node: &str) -> Result<Vec<String>> {
    let select =
        "SELECT source FROM current_streams WHERE node = ?1 UNION SELECT source FROM nodes WHERE name = ?1";
    connection.prepare(select)?.query_map([node], |row| row.get(0))?.collect()
}

pub(crate) fn read(connection: &Connection) -> Result<Vec<Node>> {
    let read = |row: &rusqlite::Row<'_>| {
        Ok(Node { name: row.get(0)?, device: row.get(1)?, error: row.get(2)?, synced_ns: row.get(3)? })
    };
    let select = "SELECT name, device, error, synced_ns FROM nodes";
    connection.prepare_cached(select)?.query_map([], read)?.collect()
}
