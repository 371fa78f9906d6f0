//! Measures how much of this machine's files is unread. While the pipeline is stopped or stuck, nothing
//! records that a file has grown or been rotated, so this looks at the files themselves.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;

use fishweir_event::StreamId;
use fishweir_files::SOURCE_PREFIX;
use fishweir_offsets::{Holder, Row, Status};
use rusqlite::{Connection, Result};

use crate::state::streams::{self, LOCAL, STREAMS, StreamRows};

/// A file's times can lag the clock by this much.
const TIMESTAMP_LAG_NS: i64 = 20_000_000;

/// The streams whose files may have changed since the last commit, each with the current size at its path.
#[derive(Default)]
pub(super) struct ChangedFiles(HashMap<StreamId, u64>);

impl ChangedFiles {
    pub(super) fn check(&mut self, stream: StreamId, row: &Row) {
        if (&*row.node, row.status) != (LOCAL, Status::InProgress) {
            return;
        }
        let found = std::fs::metadata(&*row.file).ok().filter(|_| row.holder != Holder::Gone);
        let size = found.as_ref().filter(|_| row.holder != Holder::Archive).map_or(row.size, |it| it.len());
        let changed_ns =
            found.map(|it| it.ctime().saturating_mul(1_000_000_000).saturating_add(it.ctime_nsec()));
        if size != row.size
            || changed_ns
                .is_none_or(|changed_ns| changed_ns > row.updated_ns.saturating_sub(TIMESTAMP_LAG_NS))
        {
            self.0.insert(stream, size.max(row.size));
        }
    }

    /// The current size of each of these streams, including the later generations of its log.
    pub(super) fn sizes(mut self, snapshot: &Connection) -> Result<HashMap<StreamId, u64>> {
        if self.0.is_empty() {
            return Ok(self.0);
        }
        // A program can keep several sources of this machine's files apart.
        let (mut decoder, mut by_source) = (StreamRows::default(), HashMap::<String, Vec<_>>::new());
        let mut select = snapshot.prepare(&format!("{STREAMS} WHERE node = ?"))?;
        let mut rows = select.query([LOCAL])?;
        while let Some(row) = rows.next()? {
            if self.0.contains_key(&StreamId(row.get::<_, i64>(0)? as u64)) {
                let (source, checkpoint) = decoder.checkpoint(row)?;
                by_source.entry(source.to_owned()).or_default().push(checkpoint);
            }
        }
        for (source, wanted) in by_source.into_iter().filter(|(source, _)| source.starts_with(SOURCE_PREFIX))
        {
            let everything =
                || streams::saved(snapshot, &source).map(|saved| (saved.checkpoints, saved.cursors));
            self.0.extend(fishweir_files::present_sizes(wanted, everything)?);
        }
        Ok(self.0)
    }
}
