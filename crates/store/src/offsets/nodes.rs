//! The machines that hold logs: whether they can be reached, and how far behind reading is.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use fishweir_event::Timestamp;
use fishweir_offsets::{Node, Status};
use rusqlite::{Connection, Result, params};
use serde::{Serialize, Serializer};

use super::backlog::Changed;
use super::requests::Fence;
use crate::CommitGroup;
use crate::feeds::causes::LOCAL;
use crate::state::tables::{OFFSETS, StreamRows};

/// How one node stands. Its serde form is what `fishweir status --json` prints.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its name.
    pub name: String,
    /// The device that it is part of.
    pub device: String,
    /// Whether its last attempt reached it.
    pub reachable: bool,
    /// Why not.
    pub error: Option<String>,
    /// When everything that it had was last read. `None` means waiting for ingest.
    #[serde(serialize_with = "optional_time")]
    pub synced: Option<Timestamp>,
    /// The oldest `synced` of its device's nodes. `None` while any of them is waiting for ingest.
    #[serde(serialize_with = "optional_time")]
    pub device_synced: Option<Timestamp>,
    /// The seconds since `synced`, or 0 for this machine while a pipeline runs and has nothing left to read.
    pub lag_s: Option<u64>,
    /// The number of its rows.
    pub files: u64,
    /// The bytes that its unfinished files are known to have, and that are not yet read.
    pub unread_bytes: u64,
}

fn optional_time<S: Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.to_string()).serialize(serializer)
}

pub(crate) fn write(connection: &Connection, group: &CommitGroup, fence: &Fence) -> Result<()> {
    for (source, node) in group.nodes.iter().filter(|(source, _)| !fence.covers_source(source)) {
        let Node { name, device, error, synced_ns } = node;
        // A source that has just started does not know when an earlier run last caught up.
        let upsert = "INSERT INTO nodes VALUES (?,?,?,?,?) ON CONFLICT DO UPDATE SET name = excluded.name, \
                      device = excluded.device, error = excluded.error, \
                      synced_ns = coalesce(excluded.synced_ns, synced_ns)";
        connection.prepare_cached(upsert)?.execute(params![source, name, device, error, synced_ns])?;
    }
    Ok(())
}

pub(crate) fn saved(connection: &Connection) -> Result<Vec<Node>> {
    let read = |row: &rusqlite::Row<'_>| {
        Ok(Node { name: row.get(0)?, device: row.get(1)?, error: row.get(2)?, synced_ns: row.get(3)? })
    };
    let select = "SELECT name, device, error, synced_ns FROM nodes";
    connection.prepare_cached(select)?.query_map([], read)?.collect()
}

/// Every node that has reported or has a row, by device and then name.
pub(super) fn statuses(snapshot: &Connection, now: Timestamp, is_running: bool) -> Result<Vec<NodeStatus>> {
    let status = |Node { name, device, error, synced_ns }| {
        let synced = synced_ns.map(Timestamp::from_nanos);
        let lag_s = synced.map(|synced| now.since(synced)).as_ref().map(Duration::as_secs);
        NodeStatus { name, device, reachable: error.is_none(), error, synced, lag_s, ..NodeStatus::default() }
    };
    let mut nodes: BTreeMap<_, _> =
        saved(snapshot)?.into_iter().map(|node| (node.name.clone(), status(node))).collect();

    let (mut select, mut streams) = (snapshot.prepare(OFFSETS)?, StreamRows::default());
    let (mut rows, mut changed, mut local_sizes) = (select.query([])?, Changed::default(), HashMap::new());
    while let Some(row) = rows.next()? {
        let (name, state) = (row.get_ref(1)?.as_str()?, row.get_ref(7)?.as_str()?);
        let node = match nodes.get_mut(name) {
            Some(node) => node,
            None => {
                let node = Node { name: name.into(), device: name.into(), error: None, synced_ns: None };
                nodes.entry(name.into()).or_insert(status(node))
            }
        };
        node.files += 1;
        if !state.parse().is_ok_and(Status::is_terminal) {
            let (stream, row) = streams.offsets(row)?;
            let read_bytes = if row.status == Status::Cleared { 0 } else { row.offset };
            node.unread_bytes = node.unread_bytes.saturating_add(row.size.saturating_sub(read_bytes));
            changed.look_at(stream, &row);
            local_sizes.extend((*row.node == *LOCAL).then_some((stream, row.size)));
        }
    }
    for (stream, size) in changed.sizes(snapshot)? {
        if let (Some(local), Some(committed)) = (nodes.get_mut(LOCAL), local_sizes.get(&stream)) {
            local.unread_bytes = local.unread_bytes.saturating_add(size).saturating_sub(*committed);
        }
    }
    // An idle pipeline commits nothing for this machine, but its files can be seen to have no more.
    if let Some(local) = nodes.get_mut(LOCAL).filter(|local| is_running && local.unread_bytes == 0) {
        local.lag_s = local.lag_s.map(|_| 0);
    }

    let mut devices = HashMap::new();
    for node in nodes.values() {
        let oldest = devices.entry(node.device.clone()).or_insert(node.synced);
        *oldest = node.synced.min(*oldest);
    }
    let with_device = |node: NodeStatus| NodeStatus { device_synced: devices[&node.device], ..node };
    let mut nodes: Vec<_> = nodes.into_values().map(with_device).collect();
    nodes.sort_by(|a, b| a.device.cmp(&b.device));
    Ok(nodes)
}
