//! Answers a query in one pass over the rows.
//!
//! An index for each column would slow every commit. One pass that keeps only the top rows so far is fast
//! enough, and counts the matches as it goes.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use fishweir_event::{StreamId, Timestamp};
use fishweir_offsets::{Condition, Holder, Row, Status};
use memchr::memmem::Finder;
use rusqlite::{Connection, Result};
use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::backlog::ChangedFiles;
use super::nodes::CheckedNodes;
use super::query::{OffsetColumn, OffsetQuery};
use crate::state::folder::RunningSources;
use crate::state::nodes;
use crate::state::streams::{LOCAL, OFFSETS, StreamRows};

/// One file's row and its derived figures. Its serde form is what `fishweir offsets --json` prints.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Offset {
    /// The stream.
    pub stream: StreamId,
    /// The device that its node is part of.
    pub device: Arc<str>,
    /// What is committed.
    pub row: Row,
    /// The bytes that are not yet read. On this machine they are counted as the files are now, and
    /// include the later generations of its log that have no row yet.
    pub unread_bytes: u64,
    /// What is happening to it, if it is in progress.
    pub condition: Option<Condition>,
}

/// The answer to an [`OffsetQuery`].
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct OffsetPage {
    /// The rows that were asked for.
    pub rows: Vec<Offset>,
    /// How many rows meet the conditions, before `skip` and `limit`.
    pub matched: u64,
    /// How many more rows would match if there were no window.
    pub outside_window: u64,
    /// How many rows there are.
    pub total: u64,
    /// Every type of log that has a row.
    pub types: BTreeSet<String>,
    /// Every node that has reported.
    pub nodes: BTreeSet<String>,
}

impl Serialize for Offset {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (row, mut fields) = (&self.row, serializer.serialize_struct("Offset", 14)?);
        fields.serialize_field("node", &row.node)?;
        fields.serialize_field("type", &row.kind)?;
        fields.serialize_field("file", &row.file)?;
        fields.serialize_field("offset", &row.offset)?;
        fields.serialize_field("size", &row.size)?;
        fields.serialize_field("records", &row.records)?;
        fields.serialize_field("status", &row.status)?;
        fields.serialize_field("updated", &Timestamp::from_nanos(row.updated_ns).to_string())?;
        fields.serialize_field("error", &row.error)?;
        fields.serialize_field("device", &self.device)?;
        fields.serialize_field("unread_bytes", &self.unread_bytes)?;
        fields.serialize_field("condition", &self.condition.map(Condition::as_str))?;
        fields.serialize_field("holder", row.holder.as_str())?;
        fields.serialize_field("id", &self.stream.to_string())?;
        fields.end()
    }
}

/// What a row is sorted by, borrowed from the database or from an [`Offset`].
struct SortKey<'a> {
    device: &'a [u8],
    node: &'a [u8],
    kind: &'a [u8],
    file: &'a [u8],
    status: &'a [u8],
    offset: u64,
    records: u64,
    updated_ns: i64,
    stream: u64,
}

impl<'a> SortKey<'a> {
    fn of(Offset { stream, device, row, .. }: &'a Offset) -> Self {
        Self {
            device: device.as_bytes(),
            node: row.node.as_bytes(),
            kind: row.kind.as_bytes(),
            file: row.file.as_bytes(),
            status: row.status.as_str().as_bytes(),
            offset: row.offset,
            records: row.records,
            updated_ns: row.updated_ns,
            stream: stream.0,
        }
    }

    fn order(&self, other: &Self, query: &OffsetQuery) -> Ordering {
        let first = match query.sort {
            OffsetColumn::Device => (self.device, self.node).cmp(&(other.device, other.node)),
            OffsetColumn::Type => self.kind.cmp(other.kind),
            OffsetColumn::File => Ordering::Equal,
            OffsetColumn::Offset => self.offset.cmp(&other.offset),
            OffsetColumn::Records => self.records.cmp(&other.records),
            OffsetColumn::Status => self.status.cmp(other.status),
            OffsetColumn::Updated => self.updated_ns.cmp(&other.updated_ns),
        };
        let rest = |key: &Self| (key.file, key.node, key.updated_ns, key.stream);
        let order = first.then_with(|| rest(self).cmp(&rest(other)));
        if query.is_descending { order.reverse() } else { order }
    }
}

/// A case-insensitive substring search.
struct Substring {
    finder: Finder<'static>,
    lowered: Vec<u8>,
}

impl Substring {
    fn new(text: &str) -> Self {
        Self { finder: Finder::new(&text.trim().to_lowercase()).into_owned(), lowered: Vec::new() }
    }

    fn is_in(&mut self, text: &[u8]) -> bool {
        if self.finder.needle().is_empty() {
            return true;
        }
        if text.is_ascii() {
            self.lowered.clear();
            self.lowered.extend(text.iter().map(u8::to_ascii_lowercase));
        } else {
            self.lowered = String::from_utf8_lossy(text).to_lowercase().into_bytes();
        }
        self.finder.find(&self.lowered).is_some()
    }
}

/// The first `wanted` rows in the query's order, of those pushed so far.
struct TopRows<'a> {
    query: &'a OffsetQuery,
    wanted: usize,
    rows: Vec<Offset>,
    /// Whether `rows[wanted - 1]` is in its sorted position, so that a row that follows it can be skipped.
    has_cutoff: bool,
}

impl TopRows<'_> {
    fn would_take(&self, key: &SortKey<'_>) -> bool {
        !self.has_cutoff || key.order(&SortKey::of(&self.rows[self.wanted - 1]), self.query).is_lt()
    }

    fn push(&mut self, row: Offset) {
        self.rows.push(row);
        if self.rows.len() >= self.wanted.saturating_mul(2) {
            self.rows.select_nth_unstable_by(self.wanted - 1, |a, b| {
                SortKey::of(a).order(&SortKey::of(b), self.query)
            });
            self.rows.truncate(self.wanted);
            self.has_cutoff = true;
        }
    }

    fn finish(mut self) -> Vec<Offset> {
        self.rows.sort_unstable_by(|a, b| SortKey::of(a).order(&SortKey::of(b), self.query));
        self.rows.drain(..self.query.skip.min(self.rows.len()));
        self.rows.truncate(self.query.limit.unwrap_or(usize::MAX));
        self.rows
    }
}

pub(super) fn list(
    snapshot: &Connection,
    query: &OffsetQuery,
    now: Timestamp,
    running: RunningSources,
) -> Result<OffsetPage> {
    let (nodes, checked) = (nodes::read(snapshot)?, CheckedNodes::read(snapshot, running)?);
    let devices: HashMap<_, _> =
        nodes.iter().map(|node| (node.name.as_bytes(), node.device.as_str())).collect();
    let (mut device, mut file) = (Substring::new(&query.device), Substring::new(&query.file));
    let window_ns = query.window.and_then(|window| i64::try_from(window.as_nanos()).ok());
    let oldest_ns = window_ns.map_or(i64::MIN, |window_ns| now.as_nanos().saturating_sub(window_ns));
    let wanted = query.limit.map_or(usize::MAX, |limit| limit.saturating_add(query.skip).max(1));
    let mut top = TopRows { query, wanted, rows: Vec::new(), has_cutoff: false };
    let (mut page, mut streams) = (OffsetPage::default(), StreamRows::default());

    let mut select = snapshot.prepare_cached(OFFSETS)?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let bytes = |column: usize| Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_bytes()?);
        let number = |column: usize, is_needed| if is_needed { row.get::<_, i64>(column) } else { Ok(0) };
        let (node, kind) = (bytes(1)?, row.get_ref(2)?.as_str()?);
        page.total += 1;
        if !page.types.contains(kind) {
            page.types.insert(kind.to_owned());
        }
        let key = SortKey {
            device: devices.get(node).map_or(node, |name| name.as_bytes()),
            node,
            kind: kind.as_bytes(),
            file: bytes(3)?,
            status: bytes(7)?,
            offset: number(4, query.sort == OffsetColumn::Offset)? as u64,
            records: number(6, query.sort == OffsetColumn::Records)? as u64,
            updated_ns: row.get(8)?,
            stream: row.get::<_, i64>(0)? as u64,
        };
        let is_match = query.kind.as_ref().is_none_or(|wanted| wanted == kind)
            && query.status.is_none_or(|wanted| wanted.as_str().as_bytes() == key.status)
            && query.node.as_ref().is_none_or(|wanted| wanted.as_bytes() == node)
            && (device.is_in(key.node) || device.is_in(key.device))
            && query.streams.as_ref().is_none_or(|wanted| wanted.contains(&StreamId(key.stream)))
            && file.is_in(key.file);
        let is_old = key.updated_ns < oldest_ns && key.status == Status::Complete.as_str().as_bytes();
        page.outside_window += u64::from(is_match && is_old);
        page.matched += u64::from(is_match && !is_old);
        if is_match && !is_old && top.would_take(&key) {
            let (stream, row) = streams.offsets(row)?;
            let device = devices.get(node).map_or_else(|| row.node.clone(), |name| (*name).into());
            top.push(Offset { stream, device, row, unread_bytes: 0, condition: None });
        }
    }
    page.rows = top.finish();
    let mut changed = ChangedFiles::default();
    page.rows.iter().for_each(|offset| changed.check(offset.stream, &offset.row));
    let sizes = changed.sizes(snapshot)?;
    let down: BTreeSet<_> = nodes.iter().filter(|it| it.error.is_some()).map(|it| it.name.as_str()).collect();
    for offset in &mut page.rows {
        let (is_checked, is_down) = (checked.has(&offset.row.node), down.contains(&*offset.row.node));
        offset.derive_figures(sizes.get(&offset.stream).copied(), now, is_checked && !is_down);
        // Only this machine's files are measured now. Another's may have grown since they were last seen.
        match offset.condition {
            Some(Condition::CaughtUp | Condition::AwaitingNewline) if &*offset.row.node == LOCAL => {}
            Some(Condition::CaughtUp | Condition::AwaitingNewline) if !is_checked => {
                offset.condition = Some(Condition::Unchecked);
            }
            Some(_) if is_checked && is_down => offset.condition = Some(Condition::Unreachable),
            _ => {}
        }
    }
    page.nodes = nodes.into_iter().map(|node| node.name).collect();
    Ok(page)
}

impl Offset {
    /// Sets the unread bytes and the condition. `size` is the file's current size, if that was measured.
    fn derive_figures(&mut self, size: Option<u64>, now: Timestamp, is_running: bool) {
        let mut row = Row { size: size.unwrap_or(self.row.size), ..self.row.clone() };
        if row.holder == Holder::Unterminated && row.size != self.row.size {
            row.holder = Holder::Plain;
        }
        self.unread_bytes = row.unread_bytes();
        self.condition = Condition::of(&row, now.as_nanos(), is_running);
    }
}
