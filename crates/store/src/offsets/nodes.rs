//! The machines that hold logs: whether they can be reached, and how far behind reading is.

use std::collections::{BTreeMap, HashMap};

use fishweir_event::Timestamp;
use fishweir_files::SOURCE_PREFIX;
use fishweir_offsets::{Node, Status};
use rusqlite::{Connection, Result};
use serde::Serialize;

use super::backlog::ChangedFiles;
use crate::jobs::record::optional_time;
use crate::state::folder::RunningSources;
use crate::state::nodes;
use crate::state::streams::{LOCAL, OFFSETS, StreamRows};

/// The status of one node. Its serde form is what `fishweir status --json` prints.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its name.
    pub name: String,
    /// The device that it is part of.
    pub device: String,
    /// Whether a running pipeline has a source for it. If not, the rest is as the last run left it.
    pub checked: bool,
    /// Whether it is checked, and the last attempt reached it. A job's node is not while the job fails.
    pub reachable: bool,
    /// Why the last attempt failed.
    pub error: Option<String>,
    /// When all its files were last read to their end. `None` means that it is waiting for ingest.
    #[serde(serialize_with = "optional_time")]
    pub synced: Option<Timestamp>,
    /// The oldest `synced` of its device's nodes. `None` while any of them is waiting for ingest.
    #[serde(serialize_with = "optional_time")]
    pub device_synced: Option<Timestamp>,
    /// The seconds since `synced`, or 0 for this machine while a pipeline runs and has nothing left to read.
    pub lag_s: Option<u64>,
    /// The number of its rows.
    pub files: u64,
    /// How many of its unfinished files have an error.
    pub failing_files: u64,
    /// The bytes that its unfinished files are known to have, and that are not yet read.
    pub unread_bytes: u64,
}

/// Which nodes a running pipeline reads.
pub(super) struct CheckedNodes {
    running: RunningSources,
    /// Whether each node that has reported is checked.
    reported: HashMap<String, bool>,
}

impl CheckedNodes {
    pub(super) fn read(snapshot: &Connection, running: RunningSources) -> Result<Self> {
        let mut reported = HashMap::new();
        for (node, source) in nodes::sources(snapshot)? {
            *reported.entry(node).or_default() |= running.has(&source);
        }
        Ok(Self { running, reported })
    }

    pub(super) fn has(&self, node: &str) -> bool {
        // Until it reports, a node is known by the usual name of its source. A job's node has the job's name.
        self.running.has(&format!("{SOURCE_PREFIX}{node}"))
            || self.reported.get(node).copied().unwrap_or_else(|| self.running.has(node))
    }
}

/// Every node that has reported or has a row, by device and then name.
pub(super) fn statuses(
    snapshot: &Connection,
    now: Timestamp,
    running: RunningSources,
) -> Result<Vec<NodeStatus>> {
    let checked = CheckedNodes::read(snapshot, running)?;
    let status = |Node { name, device, error, synced_ns }| {
        let synced = synced_ns.map(Timestamp::from_nanos);
        let lag_s = synced.map(|synced| now.since(synced).as_secs());
        let checked = checked.has(&name);
        let reachable = checked && error.is_none();
        NodeStatus { name, device, checked, reachable, error, synced, lag_s, ..NodeStatus::default() }
    };
    let mut nodes: BTreeMap<_, _> =
        nodes::read(snapshot)?.into_iter().map(|node| (node.name.clone(), status(node))).collect();

    let (mut select, mut streams) = (snapshot.prepare(OFFSETS)?, StreamRows::default());
    let (mut rows, mut changed, mut local_sizes) =
        (select.query([])?, ChangedFiles::default(), HashMap::new());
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
            node.unread_bytes = node.unread_bytes.saturating_add(row.unread_bytes());
            node.failing_files += u64::from(row.error.is_some());
            changed.check(stream, &row);
            local_sizes.extend((*row.node == *LOCAL).then_some((stream, row.size)));
        }
    }
    for (stream, size) in changed.sizes(snapshot)? {
        if let (Some(local), Some(committed)) = (nodes.get_mut(LOCAL), local_sizes.get(&stream)) {
            local.unread_bytes = local.unread_bytes.saturating_add(size).saturating_sub(*committed);
        }
    }
    // An idle pipeline commits nothing, so `synced` grows old. With nothing unread, there is no lag.
    if let Some(local) = nodes.get_mut(LOCAL).filter(|local| local.checked && local.unread_bytes == 0) {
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
