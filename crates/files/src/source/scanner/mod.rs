//! Finds the files, has the catalog decide what each is, and tells the reader which streams to look at.

mod adopt;
mod ownerless;
mod scan;
mod schedule;
mod search;
mod sift;
mod walk;

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::StreamId;
use fishweir_event::source::Mode;
use fishweir_offsets::FirstSync;

use super::context::Context;
use super::cursors::Cleared;
use super::pattern::Pattern;
use super::stream::Unsaved;
use crate::volume::{FileChange, Hints};
pub(super) use ownerless::Ownerless;
pub(super) use schedule::Schedule;
use walk::Tree;

/// What there is to scan, as a run finds it.
pub(super) struct Scope {
    pub(super) patterns: Vec<Pattern>,
    pub(super) first_sync: FirstSync,
    pub(super) cleared: Option<Cleared>,
    /// The pipeline's own files and folders.
    pub(super) own_paths: Vec<PathBuf>,
}

/// Why the reader should look at a stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum News {
    /// A scan has found its file, or found it gone.
    Scanned,
    /// Its file has been written to since the catalog last looked.
    Written,
}

pub(super) struct Scanner {
    pub(super) scope: Scope,
    pub(super) hints: Hints,
    pub(super) schedule: Schedule,
    pub(super) ownerless: Ownerless,
    tree: Tree,
    /// Paths whose families the next scan looks at.
    revisits: Vec<Arc<Path>>,
    /// The displaced streams that are to be looked for where no pattern leads, by their paths.
    sought: BTreeSet<(Arc<Path>, StreamId)>,
    /// What the walks have already said, so that each thing is said once.
    said: HashSet<(String, String)>,
    news: Vec<(StreamId, News)>,
}

impl Scanner {
    pub(super) fn new(scope: Scope, hints: Hints, schedule: Schedule, ownerless: Ownerless) -> Self {
        let (tree, revisits, sought, said, news) = Default::default();
        Self { scope, hints, schedule, ownerless, tree, revisits, sought, said, news }
    }

    pub(super) fn take_news(&mut self) -> Vec<(StreamId, News)> {
        std::mem::take(&mut self.news)
    }

    /// When there is next something to scan.
    pub(super) fn next_scan(&self, cx: &Context) -> Option<Duration> {
        self.schedule.next_scan(!self.revisits.is_empty()).into_iter().chain(self.next_retry(cx)).min()
    }

    /// Whether the displaced stream `id`, which was at `path`, is still to be searched for.
    pub(super) fn is_sought(&self, path: &Path, id: StreamId) -> bool {
        self.sought.contains(&(path.into(), id))
    }

    pub(super) fn take_hints(&mut self, cx: &mut Context) {
        let pending = self.hints.take();
        if pending.has_missed_some {
            self.schedule.want_full_scan();
        }
        for (path, change) in pending.paths {
            let path = Path::new(&path);
            let followed = cx.catalog.at(path).map(|(id, _)| (id, cx.streams.get(&id)));
            match (change, followed) {
                (FileChange::Written, Some((id, Some(stream))))
                    if stream.is_in_progress() && stream.input.is_some() =>
                {
                    // A file that is not open cannot be drained if it goes, so its size is recorded.
                    if cx.catalog.get(id).is_some_and(|record| !cx.pool.is_open(record.stat())) {
                        self.save_size(cx, id);
                    }
                    self.news.push((id, News::Written));
                }
                (FileChange::Written, None) if !self.ownerless.may_become_a_log(path) => {}
                _ if self.tree.is_folder(path) => self.schedule.want_full_scan(),
                _ => self.revisit(path.into()),
            }
        }
    }

    /// Has the next scan look at the family of `path`.
    pub(super) fn revisit(&mut self, path: Arc<Path>) {
        self.revisits.push(path);
    }

    fn save_size(&mut self, cx: &mut Context, id: StreamId) {
        let Some(record) = cx.catalog.get(id).filter(|record| !record.is_archive()) else { return };
        if let (Some(size), Some(stream)) = (cx.pool.confirmed_size(record), cx.streams.get_mut(&id)) {
            stream.saved.known_bytes = stream.saved.known_bytes.max(size);
            stream.row.size = stream.row.size.max(size);
            cx.touch(id, Unsaved::Soon);
        }
    }

    /// A run to the end waits only for the files that are about to be decided.
    fn next_retry(&self, cx: &Context) -> Option<Duration> {
        let waits =
            cx.mode == Mode::Follow || (self.ownerless.has_unfinished() && !self.schedule.is_exhausted());
        self.ownerless.next_retry().filter(|_| waits)
    }
}
