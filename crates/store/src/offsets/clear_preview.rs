//! What clearing a node would repeat and what it would skip.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use fishweir_event::{Now, StreamId};
use fishweir_files::{AfterClear, CoveredFile, SOURCE_PREFIX, covered_files};
use fishweir_offsets::{Holder, Row};
use rusqlite::{Connection, Result};
use serde::Serialize;

use crate::state::folder::RunningSources;
use crate::state::nodes;
use crate::state::streams::{self, OFFSETS, StreamRows};

/// What [`Offsets::clear`](crate::Offsets::clear) would do to a node now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ClearPreview {
    /// The rows that would be removed.
    pub offsets: u64,
    /// The bytes that would be read a second time, counted after decompression. With no `plan`, it is the most
    /// that could be.
    pub repeated_bytes: u64,
    /// The events in those bytes.
    pub repeated_events: u64,
    /// The unread bytes of files that are gone, which would count as lost.
    pub lost_bytes: u64,
    /// What would become of the files, by the settings of the last run that read the node. It is `None` if those
    /// are not known, as for a bucket.
    pub plan: Option<ClearPlan>,
}

/// The files of a node, by what a clear does with them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ClearPlan {
    /// Live logs that are read from byte 0.
    pub live_read: FileTotals,
    /// Rotated files that are read from byte 0.
    pub rotated_read: FileTotals,
    /// Files that start at their end. One that is written to before the node is next scanned is read from byte 0.
    pub started_at_end: FileTotals,
    /// Files that become `SKIPPED`.
    pub skipped: FileTotals,
    /// Files that no pattern covers, so that they only lose their rows.
    pub uncovered: FileTotals,
}

/// A number of files, and their size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FileTotals {
    /// How many.
    pub files: u64,
    /// Their bytes, counted after decompression as far as they have been read.
    pub bytes: u64,
}

impl FileTotals {
    fn add(&mut self, bytes: u64) {
        (self.files, self.bytes) = (self.files + 1, self.bytes.saturating_add(bytes));
    }
}

impl ClearPreview {
    pub(super) fn of(snapshot: &Connection, node: &str) -> Result<Self> {
        let mut decoder = StreamRows::default();
        let mut rows: HashMap<StreamId, Row> = snapshot
            .prepare(&format!("{OFFSETS} WHERE node = ?"))?
            .query_map([node], |row| decoder.offsets(row))?
            .collect::<Result<_>>()?;
        let mut preview = Self { offsets: rows.len() as u64, ..Self::default() };
        let gone = rows.extract_if(|_, row| row.holder == Holder::Gone);
        let unread = gone.filter(|(_, row)| !row.status.is_terminal()).map(|(_, row)| row.unread_bytes());
        preview.lost_bytes = unread.fold(0, u64::saturating_add);

        let sources = nodes::sources_of(snapshot, node)?;
        let covered: Option<Vec<_>> = sources.iter().map(|source| covered_by(snapshot, source)).collect();
        let Some(covered) = covered else {
            rows.values().for_each(|row| preview.repeat(row));
            return Ok(preview);
        };
        let mut plan = ClearPlan::default();
        for file in covered.iter().flatten() {
            let row = file.stream.and_then(|stream| rows.remove(&stream));
            let totals = match file.after_clear {
                AfterClear::Read if file.is_rotated => &mut plan.rotated_read,
                AfterClear::Read => &mut plan.live_read,
                AfterClear::StartAtEnd => &mut plan.started_at_end,
                AfterClear::Skip => &mut plan.skipped,
            };
            totals.add(row.as_ref().map_or(0, |row| row.size).max(file.size_bytes));
            row.iter().filter(|_| file.after_clear == AfterClear::Read).for_each(|row| preview.repeat(row));
        }
        // A file that cannot be read has a row with no stream, so that one is known only by its path.
        let paths: HashSet<&Path> = covered.iter().flatten().map(|file| &*file.path).collect();
        let uncovered = rows.values().filter(|row| !paths.contains(Path::new(&*row.file)));
        uncovered.for_each(|row| plan.uncovered.add(row.size));
        Ok(Self { plan: Some(plan), ..preview })
    }

    /// A file that was skipped, or is a copy, has an offset and no events.
    fn repeat(&mut self, row: &Row) {
        if row.records > 0 {
            self.repeated_bytes = self.repeated_bytes.saturating_add(row.offset);
            self.repeated_events = self.repeated_events.saturating_add(row.records);
        }
    }
}

/// Whether a running source covers the file of `row`. One that does not say what it covers is taken to.
pub(super) fn is_covered(snapshot: &Connection, running: &RunningSources, row: &Row) -> Result<bool> {
    let has_file = |files: Vec<CoveredFile>| files.iter().any(|file| *file.path == *Path::new(&*row.file));
    let covers = |source: &String| running.has(source) && covered_by(snapshot, source).is_none_or(has_file);
    Ok(nodes::sources_of(snapshot, &row.node)?.iter().any(covers))
}

/// The files that the patterns of `source` cover, if those are known. A damaged row is no error here, because
/// clearing is the way to remove one.
fn covered_by(snapshot: &Connection, source: &str) -> Option<Vec<CoveredFile>> {
    let saved = source.starts_with(SOURCE_PREFIX).then(|| streams::saved(snapshot, source).ok())??;
    covered_files(saved.checkpoints, &saved.cursors, Now::system())
}
