//! Keeps a log's generations in order while it rotates.
//!
//! A scan in the middle of a rotation can miss a generation, or be unable to decide it yet. So no other is begun
//! until a scan has found them all in place.

use std::time::Duration;

use fishweir_event::StreamId;

use super::Scanner;
use crate::source::context::Context;

/// A log that never holds still is read in any order after this long.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// A notification can bring the next scan forward.
const POLL: Duration = Duration::from_millis(100);

impl Scanner {
    /// Records which logs the scan that has just ended leaves to another.
    pub(super) fn note_rotating(&mut self, cx: &Context) {
        let logs = cx.catalog.logs();
        let unfinished = self.unassigned.unfinished().filter(|path| logs.is_rotation(path));
        let rotating = self.revisits.iter().map(|path| &**path).chain(unfinished).map(|path| {
            let log = logs.log_of(path);
            let since = self.rotating.get(&log).copied();
            (log, since.unwrap_or(cx.now.monotonic))
        });
        self.rotating = rotating.collect();
    }

    /// When to ask again, if `id` is not to be begun yet because an earlier generation may still turn up.
    pub(in crate::source) fn wait_for_earlier(&self, cx: &Context, id: StreamId) -> Option<Duration> {
        let (record, now) = (cx.catalog.get(id).filter(|_| !self.rotating.is_empty())?, cx.now.monotonic);
        // A displaced stream is the earliest, and may not be readable for long.
        if record.cursor().offset > record.start() || record.is_displaced() {
            return None;
        }
        let since = self.rotating.get(&cx.catalog.logs().log_of(record.path()))?;
        self.next_scan(cx).filter(|_| now < *since + MAX_WAIT).map(|scan| scan.min(now + POLL))
    }
}
