//! Listing, clearing and resetting offsets, whether or not a pipeline runs.

mod backlog;
pub(crate) mod listing;
pub(crate) mod nodes;
pub(crate) mod query;
mod rewind;

use std::path::Path;

use fishweir_event::{StreamId, Timestamp};
use fishweir_offsets::{Holder, Row, Status};

use self::listing::{Offset, OffsetPage};
use self::nodes::NodeStatus;
use self::query::OffsetQuery;
use crate::state::database;
use crate::{StateError, StateReader};

/// The most names that an error lists.
const LISTED_NAMES: usize = 10;

/// Why offsets were not cleared or reset. Nothing has changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OffsetError {
    /// There is no such node.
    #[error("there is no node {node:?}; {}", choices(known))]
    UnknownNode {
        /// The name that was given.
        node: String,
        /// The nodes that there are.
        known: Vec<String>,
    },
    /// No row has that file.
    #[error("{0}: it has no offset; `fishweir offsets` lists the files that have")]
    UnknownFile(String),
    /// Only files that are gone had that name.
    #[error("{0}: the file that was read under this name is gone, so it cannot be read again")]
    Gone(String),
    /// Several nodes have a file of that name.
    #[error("{file}: several nodes have it, so name one; {}", choices(nodes))]
    Ambiguous {
        /// The path that was given.
        file: String,
        /// The nodes that have it.
        nodes: Vec<String>,
    },
    /// The state could not be read or written.
    #[error(transparent)]
    State(#[from] StateError),
}

fn choices(nodes: &[String]) -> String {
    match nodes.len() {
        0 => "nothing has been read yet".to_owned(),
        1..=LISTED_NAMES => format!("the nodes are {}", nodes.join(", ")),
        all => format!("the nodes are {} and {} more", nodes[..LISTED_NAMES].join(", "), all - LISTED_NAMES),
    }
}

/// The offsets of a state folder, from any process or thread, whether or not a pipeline runs.
///
/// A change is on disk when its method returns, and is visible at once. A running pipeline acts on it within
/// a second. Otherwise the next pipeline does. A batch that was in progress cannot undo it. Every method
/// fails if the state cannot be used, and with an [`OffsetError`] if its arguments name no single node or
/// file.
///
/// ```
/// use fishweir_offsets::Status;
/// use fishweir_store::{OffsetQuery, Offsets};
///
/// # let dir = tempfile::tempdir()?;
/// # fishweir_store::StateWriter::open(&dir)?;
/// let offsets = Offsets::open(&dir)?;
/// let mut query = OffsetQuery::default();
/// (query.file, query.status) = ("access.log".into(), Some(Status::Skipped));
/// for skipped in offsets.list(&query)?.rows {
///     offsets.reset(skipped.stream)?;
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Offsets {
    state: StateReader,
}

impl Offsets {
    /// Opens the offsets of the state folder `dir`, or fails as [`StateReader::open`] does.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, StateError> {
        Ok(Self { state: StateReader::open(dir)? })
    }

    /// The rows that `query` asks for. Time grows with the number of all rows, and memory with `skip` and
    /// `limit`.
    pub fn list(&self, query: &OffsetQuery) -> Result<OffsetPage, StateError> {
        let (now, is_running) = (Timestamp::now(), self.is_running());
        self.state.read_current(|connection| listing::list(connection, query, now, is_running))
    }

    /// Every node, by device and then name.
    pub fn nodes(&self) -> Result<Vec<NodeStatus>, StateError> {
        self.state.read_current(|connection| nodes::statuses(connection, Timestamp::now(), self.is_running()))
    }

    /// The node called `name`.
    pub fn node(&self, name: &str) -> Result<NodeStatus, OffsetError> {
        let nodes = self.nodes()?;
        nodes.iter().find(|node| node.name == name).cloned().ok_or_else(|| OffsetError::UnknownNode {
            node: name.to_owned(),
            known: nodes.into_iter().map(|node| node.name).collect(),
        })
    }

    /// The row of the file that is now at the path `file`, on `node` or on the only node that has one.
    pub fn find(&self, file: &str, node: Option<&str>) -> Result<Offset, OffsetError> {
        let mut rows = self.list(&OffsetQuery { file: file.to_owned(), ..OffsetQuery::default() })?.rows;
        rows.retain(|it| *it.row.file == *file && node.is_none_or(|node| *it.row.node == *node));
        if rows.is_empty() {
            node.map(|node| self.node(node)).transpose()?;
            return Err(OffsetError::UnknownFile(file.to_owned()));
        }
        rows.retain(|it| it.row.holder != Holder::Gone);
        let mut nodes: Vec<_> = rows.iter().map(|it| it.row.node.to_string()).collect();
        nodes.dedup();
        if nodes.len() > 1 {
            return Err(OffsetError::Ambiguous { file: file.to_owned(), nodes });
        }
        // A file that is unreadable for now has a second row, for its error. Prefer the row with progress.
        let best = rows.into_iter().max_by_key(|it| it.row.offset > 0 || it.row.status != Status::InProgress);
        best.ok_or_else(|| OffsetError::Gone(file.to_owned()))
    }

    /// Removes every offset of `node`, and returns how many there were. The node goes back to its first
    /// sync: its rotated files are `SKIPPED` again, and its live logs are read from their start, so **their
    /// events repeat**. A rotation with unread lines is read too. Its device is waiting for ingest until it has
    /// been read again.
    pub fn clear(&self, node: &str) -> Result<u64, OffsetError> {
        self.node(node)?;
        Ok(database::write_as_operator(self.state.dir(), |connection| rewind::clear(connection, node))?)
    }

    /// Marks the file of `stream` as `CLEARED`, and returns its row. The file is read again from its start,
    /// even if it was skipped, so **its events repeat**. It fails if the file is gone.
    pub fn reset(&self, stream: StreamId) -> Result<Row, OffsetError> {
        let now = Timestamp::now();
        let row = database::write_as_operator(self.state.dir(), |connection| {
            rewind::reset(connection, stream, now)
        });
        match row? {
            None => Err(OffsetError::UnknownFile(format!("stream {stream}"))),
            Some(row) if row.holder == Holder::Gone => Err(OffsetError::Gone(row.file.to_string())),
            Some(row) => Ok(row),
        }
    }

    /// Whether a pipeline has the state open now.
    pub fn is_running(&self) -> bool {
        self.state.is_running()
    }
}
