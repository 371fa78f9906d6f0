//! How long files have been held back as possible copies. This is never stored.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::File;

/// A held file that has not changed for this long is assumed to be gone.
const MAX_UNCHANGED: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    /// The size and modification time that the file was last seen with.
    seen: (u64, i64),
    /// When it was first held, and when it was last seen to have changed.
    pub(crate) since: Duration,
    pub(crate) changed: Duration,
    /// The size that it keeps while it is being overwritten in place.
    pub(crate) overwritten_size: Option<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct HoldTimers(HashMap<Arc<Path>, Hold>);

impl HoldTimers {
    pub(crate) fn get(&self, path: &Path) -> Option<&Hold> {
        self.0.get(path)
    }

    /// Starts or updates the timer of `file` at the monotonic time `now`.
    pub(crate) fn note(&mut self, file: &File, now: Duration) -> &mut Hold {
        let seen = file.stat.size_and_time();
        let first = Hold { seen, since: now, changed: now, overwritten_size: None };
        let hold = self.0.entry(file.path.clone()).or_insert(first);
        if seen.0 < hold.seen.0 {
            // The copy has begun again.
            *hold = first;
        } else if seen != hold.seen {
            (hold.seen, hold.changed) = (seen, now);
        }
        hold
    }

    /// Forgets the files that have been `decided`, and those that have gone.
    pub(crate) fn end<'a>(&mut self, decided: impl Iterator<Item = &'a Path>, now: Duration) {
        self.0.retain(|_, hold| now.saturating_sub(hold.changed) < MAX_UNCHANGED);
        if !self.0.is_empty() {
            decided.for_each(|path| _ = self.0.remove(path));
        }
    }
}
