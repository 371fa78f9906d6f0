//! Measures the backlog of logs that have rotated since they were last read.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use fishweir_event::{Now, StreamId};

use super::Tracker;

/// The most of an archive that is decompressed to measure it. The rest is estimated from the ratio so far.
const MAX_MEASURED_BYTES: u64 = 256 << 20;

impl Tracker {
    /// The sizes of the `rotated` streams, each given with the path where it was, and with one pattern for
    /// each path. The first of a log's streams also gets the unread bytes of its new generations.
    pub(in crate::source) fn measure(
        mut self,
        rotated: &[(StreamId, Arc<Path>)],
        now: Now,
    ) -> HashMap<StreamId, u64> {
        self.cx.now = now;
        self.cx.catalog.remove_salts();
        let known: HashSet<_> = self.cx.streams.keys().copied().collect();
        let mut firsts = HashMap::new();
        for ((id, path), pattern) in rotated.iter().zip(self.scanner.skip_first_syncs()) {
            self.cx.streams.entry(*id).and_modify(|stream| stream.saved.pattern = pattern);
            firsts.entry(self.cx.catalog.logs().log_of(path)).or_insert(*id);
        }
        self.scanner.scan_and_search(&mut self.cx, true);
        let mut sizes = HashMap::new();
        for (id, record) in self.cx.catalog.iter() {
            let Some(stream) = self.cx.streams.get(&id).filter(|it| it.is_followed()) else { continue };
            let archive =
                record.is_archive().then(|| self.cx.pool.open(record.path(), record.stat()).ok()).flatten();
            let size = archive.map_or(stream.row.size, |it| it.measure(MAX_MEASURED_BYTES));
            if known.contains(&id) {
                *sizes.entry(id).or_default() += size;
            } else if let Some(first) = firsts.get(&self.cx.catalog.logs().log_of(record.path())) {
                *sizes.entry(*first).or_default() += size.saturating_sub(stream.row.offset);
            }
        }
        sizes
    }
}
