//! Listing, clearing and resetting offsets, whether or not a pipeline runs.

mod backlog;
pub(crate) mod clear_preview;
pub(crate) mod listing;
pub(crate) mod nodes;
pub(crate) mod query;
mod rewind;

use std::path::Path;

use fishweir_event::{StreamId, Timestamp};
use fishweir_offsets::{Holder, Row, Status};

use self::clear_preview::ClearPreview;
use self::listing::{Offset, OffsetPage};
use self::nodes::NodeStatus;
use self::query::OffsetQuery;
use crate::state::database;
use crate::state::folder::RunningSources;
use crate::{JobError, Jobs, Outcome, StateError, StateReader};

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
    /// A running pipeline still reads the node.
    #[error("the running pipeline reads the node {0:?}; remove it from the config first")]
    NodeInUse(String),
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
        let (now, running) = (Timestamp::now(), RunningSources::read(self.state.dir()));
        self.state.read_current(|connection| listing::list(connection, query, now, running))
    }

    /// Every node, by device and then name.
    pub fn nodes(&self) -> Result<Vec<NodeStatus>, StateError> {
        let (now, running) = (Timestamp::now(), RunningSources::read(self.state.dir()));
        let mut nodes = self.state.read_current(|connection| nodes::statuses(connection, now, running))?;
        // A job reports its node, such as a bucket, only after a run that succeeds.
        let jobs = Jobs::open(self.state.dir())?;
        for node in nodes.iter_mut().filter(|node| node.reachable) {
            let history = match jobs.history(&node.name) {
                Err(JobError::State(error)) => return Err(error),
                found => found.unwrap_or_default(),
            };
            let ended =
                history.iter().find(|run| matches!(run.outcome, Outcome::Succeeded | Outcome::Failed));
            node.reachable = ended.is_none_or(|run| run.outcome == Outcome::Succeeded);
        }
        Ok(nodes)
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

    /// The row of `stream`.
    pub fn get(&self, stream: StreamId) -> Result<Offset, OffsetError> {
        let query = OffsetQuery { streams: Some([stream].into()), ..OffsetQuery::default() };
        self.list(&query)?.rows.pop().ok_or_else(|| OffsetError::UnknownFile(format!("stream {stream}")))
    }

    /// Whether a source of a running pipeline covers the file of `row`, and so would act on its
    /// [`reset`](Self::reset). On this machine it lists the folders that the source's patterns reach.
    pub fn is_covered(&self, row: &Row) -> Result<bool, StateError> {
        let running = RunningSources::read(self.state.dir());
        self.state.read_current(|connection| clear_preview::is_covered(connection, &running, row))
    }

    /// What a [`clear`](Self::clear) of `node` would do now. It changes nothing. On this machine it lists the
    /// folders that the source's patterns reach.
    pub fn preview_clear(&self, node: &str) -> Result<ClearPreview, OffsetError> {
        self.node(node)?;
        Ok(self.state.read_current(|connection| ClearPreview::of(connection, node))?)
    }

    /// Removes every offset of `node`, and returns how many there were. The node goes back to its first
    /// sync, so **events repeat**: [`preview_clear`](Self::preview_clear) says which. A file with unread lines is
    /// read whole. Its device is waiting for ingest until it has been read again.
    pub fn clear(&self, node: &str) -> Result<u64, OffsetError> {
        self.node(node)?;
        Ok(database::write_as_operator(self.state.dir(), |connection| rewind::clear(connection, node))?)
    }

    /// Removes a node that is no longer read, with its offsets, and returns how many those were. If it is ever
    /// read again, that is as after a [`clear`](Self::clear). It fails while a running pipeline reads the node.
    pub fn forget(&self, node: &str) -> Result<u64, OffsetError> {
        if self.node(node)?.checked {
            return Err(OffsetError::NodeInUse(node.to_owned()));
        }
        Ok(database::write_as_operator(self.state.dir(), |connection| rewind::forget(connection, node))?)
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
