//! How much of this machine's files is unread. With the pipeline stopped or stuck nothing records that a file
//! has grown or been rotated, so the files themselves are looked at.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;

use fishweir_event::StreamId;
use fishweir_files::SOURCE_PREFIX;
use fishweir_offsets::{Holder, Row, Status};
use rusqlite::{Connection, Result};

use crate::feeds::causes::LOCAL;
use crate::state::tables::{self, STREAMS, StreamRows};

/// A file's times can lag the clock by this much.
const TICK_NS: i64 = 20_000_000;

/// The rows whose files may have changed since they were committed, each with the size that its path has.
#[derive(Default)]
pub(super) struct Changed(HashMap<StreamId, u64>);

impl Changed {
    pub(super) fn look_at(&mut self, stream: StreamId, row: &Row) {
        if (&*row.node, row.status) != (LOCAL, Status::InProgress) {
            return;
        }
        let found = std::fs::metadata(&*row.file).ok().filter(|_| row.holder != Holder::Gone);
        let size = found.as_ref().filter(|_| row.holder != Holder::Archive).map_or(row.size, |it| it.len());
        let changed_ns =
            found.map(|it| it.ctime().saturating_mul(1_000_000_000).saturating_add(it.ctime_nsec()));
        if size != row.size
            || changed_ns.is_none_or(|changed_ns| changed_ns > row.updated_ns.saturating_sub(TICK_NS))
        {
            self.0.insert(stream, size.max(row.size));
        }
    }

    /// The bytes that each of their streams has now, with those of its log's later generations.
    pub(super) fn sizes(mut self, snapshot: &Connection) -> Result<HashMap<StreamId, u64>> {
        if self.0.is_empty() {
            return Ok(self.0);
        }
        let (source, mut streams, mut wanted) =
            (format!("{SOURCE_PREFIX}{LOCAL}"), StreamRows::default(), Vec::new());
        let mut select = snapshot.prepare(&format!("{STREAMS} WHERE source = ?"))?;
        let mut rows = select.query([&source])?;
        while let Some(row) = rows.next()? {
            if self.0.contains_key(&StreamId(row.get::<_, i64>(0)? as u64)) {
                wanted.push(streams.checkpoint(row)?.1);
            }
        }
        let everything = || tables::saved(snapshot, &source).map(|saved| (saved.checkpoints, saved.cursors));
        self.0.extend(fishweir_files::present_sizes(wanted, everything)?);
        Ok(self.0)
    }
}
