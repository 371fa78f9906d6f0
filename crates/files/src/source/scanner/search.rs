//! Has the catalog look for logs that have gone where no pattern leads, and follows the shapes that it learns.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::{NoticeKind, StreamId};
use fishweir_seekstate::{Begin, Contents, File, Folders, Located, Name, Record, Search, Sought, Stat};

use super::Scanner;
use super::walk::{Tree, Walked, is_own};
use crate::source::context::Context;
use crate::source::pattern::{Cover, Pattern};
use crate::source::pool::{Lookup, is_missing};
use crate::volume::{Kind, Volume};

/// Answers a search's requests.
struct Surroundings<'a> {
    files: Lookup<'a>,
    tree: &'a Tree,
    patterns: &'a [Pattern],
    own_paths: &'a [PathBuf],
    /// As [`Walked::work`] counts it.
    work: u32,
}

impl Contents for Surroundings<'_> {
    fn read(&mut self, file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.files.read(file, offset, buffer)
    }

    fn locate(&mut self, stream: StreamId, record: &Record) -> io::Result<Option<Located>> {
        self.files.locate(stream, record)
    }

    fn is_remote(&self) -> bool {
        self.files.is_remote()
    }

    fn is_archive(&mut self, file: &File) -> io::Result<bool> {
        self.files.is_archive(file)
    }

    fn skip_hole(&mut self, file: &File, offset: u64) -> u64 {
        self.files.skip_hole(file, offset)
    }
}

impl Folders for Surroundings<'_> {
    fn list(&mut self, folder: &Path) -> (Vec<OsString>, Vec<OsString>) {
        let (folders, files) = list(&mut *self.files.pool.volume, folder);
        self.work = self.work.saturating_add(8 + 2 * (folders.len() + files.len()) as u32);
        (folders, files)
    }

    fn stat(&mut self, path: &Path) -> io::Result<Stat> {
        self.work = self.work.saturating_add(8);
        self.files.pool.volume.stat(path).map(|(_, stat)| stat)
    }

    fn is_covered(&self, path: &Path) -> bool {
        !self.tree.covers(path, self.patterns, self.files.inputs).is_empty() || is_own(self.own_paths, path)
    }

    fn is_excluded(&self, log: &File, path: &Path) -> bool {
        self.files.inputs.iter().any(|input| input.name == log.source && input.filter.excludes(path))
    }
}

/// The sub-folders of `folder`, and its regular files.
fn list(volume: &mut dyn Volume, folder: &Path) -> (Vec<OsString>, Vec<OsString>) {
    let mut entries = volume.list(folder).unwrap_or_default();
    let folders = entries.extract_if(.., |(_, kind)| *kind == Kind::Folder).map(|(name, _)| name).collect();
    (folders, entries.into_iter().filter(|(_, kind)| *kind == Kind::File).map(|(name, _)| name).collect())
}

/// Names the files that a search for `log` has judged by their names and times alone.
fn report_doubts(cx: &mut Context, log: &Path, guess: Option<PathBuf>, neighbours: Vec<PathBuf>) {
    let log = log.display();
    if let Some(path) = guess {
        let message = format!(
            "it is taken for a rotation of {log}, which was empty, by its name and time alone; exclude it if it \
             is another program's"
        );
        cx.notify(NoticeKind::Note, &path, message);
    }
    for path in neighbours {
        let message = format!(
            "it is named like a rotation of {log}, but was made while that was still being written; name it to \
             read it"
        );
        cx.notify(NoticeKind::Skipped, &path, message);
    }
}

impl Scanner {
    /// Looks for what has left the logs at `revisited`, or any log if that is `None`, and notes where links
    /// lead. Returns the logs that have new shapes.
    pub(super) fn search(
        &mut self,
        cx: &mut Context,
        walked: &Walked,
        revisited: Option<&[Arc<Path>]>,
    ) -> Vec<Arc<Path>> {
        let mut learned = self.note_links(cx, walked);
        let mut sought = self.changed_empty_logs(cx, walked, revisited.is_none());
        if self.schedule.may_search(cx.now.monotonic) {
            let at = |path: &Arc<Path>| {
                let from =
                    self.sought.range((path.clone(), StreamId(0))..=(path.clone(), StreamId(u64::MAX)));
                from.cloned().collect::<Vec<_>>()
            };
            let due: BTreeSet<_> =
                revisited.map_or_else(|| self.sought.clone(), |paths| paths.iter().flat_map(at).collect());
            sought.extend(due.into_iter().filter_map(|(path, id)| self.take_sought(cx, path, id)));
        }
        if sought.is_empty() {
            return learned;
        }
        let own_paths = self.real_own_paths(cx);
        let files = Lookup { pool: &mut cx.pool, inputs: &cx.inputs, now: cx.now.monotonic };
        let mut around = Surroundings {
            files,
            tree: &self.tree,
            patterns: &self.scope.patterns,
            own_paths: &own_paths,
            work: 0,
        };
        let outcomes = cx.catalog.search(&sought, &mut around);
        self.schedule.searched(cx.now.monotonic, around.work);
        for (Sought { log, stream, .. }, outcome) in sought.into_iter().zip(outcomes) {
            match (outcome, stream.and_then(|id| Some((cx.catalog.get(id)?.path().clone(), id)))) {
                (Search::Found { guess, neighbours }, _) => {
                    report_doubts(cx, &log.path, guess, neighbours);
                    learned.push(log.path);
                }
                (Search::Unsure, Some(again)) => _ = self.sought.insert(again),
                (_, None) => self.report_emptied(cx, &log),
                _ => {}
            }
        }
        learned
    }

    /// What to search for, if the displaced stream `id` is worth a search now.
    fn take_sought(&mut self, cx: &mut Context, path: Arc<Path>, id: StreamId) -> Option<Sought> {
        self.sought.remove(&(path.clone(), id));
        let (stream, record) = (cx.streams.get(&id)?, cx.catalog.get(id)?);
        let is_live = !stream.saved.was_renamed && !stream.is_shaped && !Name::of(&path).is_rotated(|| false);
        let may_have_more =
            stream.is_in_progress() && (is_live || stream.is_shaped || stream.row.unread_bytes() > 0);
        let input = &cx.inputs[stream.input.filter(|_| may_have_more && record.displaced_ns().is_some())?];
        let log = if is_live { path.clone() } else { cx.catalog.shapes().log_of(&path).into() };
        // Its descriptor gives all that it has, and with no new log there is no later generation.
        if cx.pool.is_vouched_for(record.stat()) && cx.pool.stat_file(&log).is_ok_and(|it| it.is_none()) {
            self.sought.insert((path, id));
            return None;
        }
        let (source, settings) = (input.name.clone(), input.identity.clone());
        let log = File { path: log, stat: *record.stat(), source, settings, begin: Begin::Start };
        Some(Sought { log, stream: Some(id), pattern: stream.saved.pattern })
    }

    /// Follows the shapes that the names of new files in sub-folders show, and returns their logs.
    pub(super) fn note_rotations(&mut self, cx: &mut Context, walked: &Walked) -> Vec<Arc<Path>> {
        let (mut logs, mut known) = (Vec::new(), HashMap::new());
        let new: Vec<_> = walked.found.iter().filter(|found| cx.catalog.at(&found.path).is_none()).collect();
        for found in new {
            let mut pattern_of = |log: &Path| {
                let covers = self.tree.covers(log, &self.scope.patterns, &cx.inputs);
                let (_, pattern) = covers.first().filter(|(cover, _)| *cover == Cover::Named)?;
                let is_there = || cx.pool.stat_file(log).is_ok_and(|stat| stat.is_some());
                known
                    .entry(log.to_owned())
                    .or_insert_with(is_there)
                    .then_some(self.scope.patterns[*pattern].id)
            };
            logs.extend(cx.catalog.shapes_mut().note_rotation(&found.path, &mut pattern_of).map(Arc::from));
        }
        self.follow_shapes(cx, &logs, true);
        logs
    }

    fn note_links(&mut self, cx: &mut Context, walked: &Walked) -> Vec<Arc<Path>> {
        let mut learned = Vec::new();
        for (link, pattern, target) in &walked.links {
            let former = cx.catalog.shapes().get(link).and_then(|log| log.target_unlike(target));
            if let Some(former) = former.filter(|_| self.schedule.is_first && walked.at(target).is_some()) {
                let message = format!(
                    "it led to {} and now leads to {}; any files that it led to in between are missed, unless you \
                     add a pattern for them",
                    former.display(),
                    target.display()
                );
                cx.notify(NoticeKind::Note, link, message);
            }
            let shapes = cx.catalog.shapes_mut();
            if walked
                .at(target)
                .is_some_and(|it| shapes.note_link(link, self.scope.patterns[*pattern].id, target, it.stat))
            {
                learned.push(link.as_path().into());
            }
        }
        learned
    }

    /// Notes which logs are empty, and returns those that were, and may have had lines since that this scan has
    /// not found. A log's first lines come soon after it does, so only a full scan starts to remember one.
    fn changed_empty_logs(&mut self, cx: &mut Context, walked: &Walked, is_full: bool) -> Vec<Sought> {
        let (shapes, is_first) = (cx.catalog.shapes(), self.schedule.is_first);
        let gone = shapes.iter().take_while(|_| is_first).filter(|(path, _)| walked.at(path).is_none());
        let gone = gone.filter_map(|(path, log)| {
            let pattern = self.scope.patterns.iter().position(|it| it.id == log.pattern())?;
            Some((Arc::<Path>::from(path), pattern, Some(*log.empty()?), None))
        });
        let found = walked.found.iter().filter_map(|found| {
            let was = shapes.get(&found.path).and_then(|log| log.empty().copied());
            let is_empty_log =
                || is_full && found.stat.size == 0 && *shapes.log_of(&found.path) == *found.path;
            let is_news = was.map_or_else(is_empty_log, |was| was != found.stat);
            is_news.then(|| (found.path.clone(), found.covers[0].1, was, Some(found.stat)))
        });
        let changed: Vec<_> = gone.chain(found).collect();
        let mut rotated_ns = HashMap::new();
        let was_any_empty = changed.iter().any(|(.., was, _)| was.is_some());
        for found in walked.found.iter().take_while(|_| was_any_empty) {
            let log = shapes.log_of(&found.path);
            if *log != *found.path {
                let latest_ns = rotated_ns.entry(log).or_insert(i64::MIN);
                *latest_ns = found.stat.modified_ns.max(found.stat.born_ns).max(*latest_ns);
            }
        }
        let mut sought = Vec::new();
        for (path, pattern, was, is) in changed {
            let pattern = &self.scope.patterns[pattern];
            cx.catalog.shapes_mut().note_empty(&path, pattern.id, is.filter(|is| is.size == 0));
            // While it is followed, a line is read before a truncation can take it.
            let has_changed = |was: &Stat| {
                is.is_none_or(|is| !is.is_same_file(was) || (is_first && is.modified_ns != was.modified_ns))
            };
            let is_explained = |was: &Stat| rotated_ns.get(&*path).is_some_and(|ns| *ns > was.modified_ns);
            if let Some(stat) = was.filter(|was| has_changed(was) && !is_explained(was)) {
                let input = &cx.inputs[pattern.input];
                let (source, settings) = (input.name.clone(), input.identity.clone());
                let log = File { path, stat, source, settings, begin: Begin::Start };
                sought.push(Sought { log, stream: None, pattern: pattern.id });
            }
        }
        sought
    }

    /// Says so if `log`, which was empty, has been rotated to somewhere that could not be found.
    fn report_emptied(&mut self, cx: &mut Context, log: &File) {
        let is_rotated_here = cx.catalog.in_file(&log.stat).is_some_and(|(_, it)| *it.path() != log.path);
        let what = match cx.pool.stat_file(&log.path) {
            Ok(Some(stat)) if (stat.inode, stat.born_ns) != (log.stat.inode, log.stat.born_ns) => "replaced",
            Ok(Some(stat)) if stat.size == 0 => "emptied again",
            _ => return,
        };
        let message = format!(
            "it was empty and has been {what}, and no rotation of it was found in its folder, below it or beside \
             it; any lines that it had meanwhile are missed, unless you add a pattern for where they went"
        );
        if !is_rotated_here {
            cx.notify(NoticeKind::Note, &log.path, message);
        }
    }

    /// Has the next walk follow the shapes of each of `logs` that a pattern covers.
    pub(super) fn follow_shapes(&mut self, cx: &mut Context, logs: &[Arc<Path>], is_new: bool) {
        let mut listings = HashMap::new();
        for path in logs {
            let Some(log) = cx.catalog.shapes().get(path).filter(|log| log.has_shapes()) else { continue };
            let covers = self.tree.covers(path, &self.scope.patterns, &cx.inputs);
            let named = covers.iter().filter(|(cover, _)| *cover == Cover::Named);
            let mut patterns: Vec<_> = named.map(|(_, pattern)| *pattern).collect();
            if patterns.is_empty() && !self.tree.is_folder(path.parent().unwrap_or(path)) {
                // Its folder is gone, or is a link.
                patterns.extend(self.scope.patterns.iter().position(|pattern| pattern.id == log.pattern()));
            }
            if !patterns.is_empty() {
                let volume = &mut *cx.pool.volume;
                let mut list = |folder: &Path| {
                    listings.entry(folder.to_owned()).or_insert_with(|| list(volume, folder).0).clone()
                };
                let folders = cx.catalog.shapes_mut().folders(path, &mut list);
                self.tree.add_shapes(path, patterns, &folders, is_new);
            }
        }
    }

    /// The logs with shapes that `paths` are, or are generations of.
    pub(super) fn shaped_logs(&self, cx: &Context, paths: &[Arc<Path>]) -> Vec<Arc<Path>> {
        let shapes = cx.catalog.shapes();
        let logs = paths.iter().take_while(|_| shapes.iter().next().is_some()).flat_map(|path| {
            [
                Some(path.to_path_buf()),
                Some(shapes.log_of(path)),
                shapes.find(path, 0).map(|(log, _)| log.into()),
            ]
        });
        let logs: BTreeSet<_> =
            logs.flatten().filter(|log| shapes.get(log).is_some_and(|it| it.has_shapes())).collect();
        logs.into_iter().map(Arc::from).collect()
    }

    /// Forgets what is remembered of logs that are gone, once no stream of theirs is.
    pub(super) fn sweep_shapes(&mut self, cx: &mut Context) {
        let shapes = cx.catalog.shapes();
        let is_gone = |path: &&Path| cx.pool.volume.stat(path).is_err_and(|error| is_missing(&error));
        let mut gone: HashSet<_> =
            shapes.iter().map(|(path, _)| path).filter(is_gone).map(PathBuf::from).collect();
        for (_, record) in cx.catalog.iter() {
            if gone.is_empty() {
                return;
            }
            let log = shapes
                .find(record.path(), 0)
                .map_or_else(|| shapes.log_of(record.path()), |(log, _)| log.into());
            gone.remove(&log);
        }
        gone.iter().for_each(|path| cx.catalog.shapes_mut().forget(path));
    }
}
