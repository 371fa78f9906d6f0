//! One scan: what is there now, what has gone, and what the catalog is asked about.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::source::Mode;
use fishweir_event::{Notice, NoticeKind, StreamId, Timestamp};
use fishweir_seekstate::{Decision, Name, Record, RecordRetention, Resolution};

use super::Scanner;
use super::sift::family_of;
use super::walk::{Found, MAX_RELISTED, Walked, Walker};
use crate::source::context::Context;
use crate::source::cursors;
use crate::source::pool::Lookup;
use crate::source::stream::Unsaved;

/// Deciding takes more memory for each file than following it does.
const DECIDED_AT_ONCE: usize = 1024;

impl Scanner {
    /// Returns whether a scan was due.
    pub(in crate::source) fn scan_if_due(&mut self, cx: &mut Context) -> bool {
        let now = cx.now.monotonic;
        if self.next_retry(cx).is_some() {
            let due = self.ownerless.due(now);
            self.revisits.extend(due);
        }
        let is_due = self.schedule.next_scan(!self.revisits.is_empty()).is_some_and(|at| at <= now);
        if is_due {
            self.scan_and_search(cx, self.schedule.is_full_scan_due(now), None);
        }
        is_due
    }

    /// Nothing is read between a scan and that of the shapes it leads to, so earlier generations come first.
    /// Returns the decision for the file at the real path `probed`, if a scan comes by it.
    pub(in crate::source) fn scan_and_search(
        &mut self,
        cx: &mut Context,
        is_full: bool,
        probed: Option<&Path>,
    ) -> Option<Decision> {
        let (mut decision, mut learned) = self.scan(cx, is_full, &[], probed);
        if !learned.is_empty() {
            self.revisits.extend(learned.iter().cloned());
            let later;
            (later, learned) = self.scan(cx, false, &learned, probed.filter(|_| decision.is_none()));
            decision = decision.or(later);
            cx.catalog.shapes_mut().end_history();
        }
        if !learned.is_empty() {
            self.schedule.want_full_scan();
        }
        decision
    }

    /// In a run to the end with nothing left to read, whether another scan could still find work.
    pub(in crate::source) fn has_last_scan(&mut self, cx: &mut Context) -> bool {
        if std::mem::take(&mut self.schedule.has_read) {
            self.revisits.extend(self.ownerless.waiting());
        }
        self.next_scan(cx).is_some()
    }

    /// `learned` are logs with new shapes. It also returns those that have gained one in this scan.
    fn scan(
        &mut self,
        cx: &mut Context,
        is_full: bool,
        learned: &[Arc<Path>],
        probed: Option<&Path>,
    ) -> (Option<Decision>, Vec<Arc<Path>>) {
        self.schedule.scans += 1;
        let mut revisits = std::mem::take(&mut self.revisits);
        let shaped = self.shaped_logs(cx, &revisits);
        self.follow_shapes(cx, &shaped, false);
        self.follow_shapes(cx, learned, true);
        revisits.extend(shaped);
        self.ownerless.widen(&mut revisits);
        if cx.is_remote() {
            cx.pool.let_go_of_paths();
        }
        let mut walked = self.walk(cx, is_full, &revisits);
        let logs = self.note_rotations(cx, &walked);
        if !logs.is_empty() {
            // A copy has to be decided together with its log.
            logs.iter().for_each(|log| _ = self.tree.revisit(log));
            let own_paths = self.real_own_paths(cx);
            self.walk_tree(cx, false, &own_paths, &mut walked);
            revisits.extend(logs);
        }
        if cx.is_cut_off() {
            return (None, Vec::new());
        }
        self.report_walk(cx, &walked, is_full);
        self.look_again_at_empty_logs(cx, &mut walked.found);
        let mut offered = self.sift(cx, &walked.found, &revisits, probed);
        let (mut displaced, mut wanted) = (Vec::new(), None);
        let mut decide = |scanner: &mut Self, cx: &mut Context, offered: &[&Found], missing: &[StreamId]| {
            let resolution = scanner.decide(cx, offered, missing, &walked.found);
            let mut decisions = offered.iter().zip(resolution.decisions);
            let decision = probed.and_then(|path| decisions.find(|(found, _)| *found.path == *path));
            wanted = decision.map(|(_, decision)| decision).or(wanted.take());
            displaced.extend(resolution.displaced);
        };
        if offered.len() > DECIDED_AT_ONCE {
            self.take_unrelated(cx, &mut offered)
                .chunks(DECIDED_AT_ONCE)
                .for_each(|some| decide(self, cx, some, &[]));
        }
        let missing = self.find_missing(cx, &walked.found, is_full, &revisits, &offered);
        decide(self, cx, &offered, &missing);
        displaced.retain(|id| cx.catalog.get(*id).is_some_and(|record| record.displaced_ns().is_some()));
        displaced.iter().for_each(|id| self.note_displaced(cx, *id));
        if cx.is_cut_off() {
            return (wanted, Vec::new());
        }
        self.schedule.has_synced |= cx.is_remote();
        // A stream whose file could not be read in this run has no input yet.
        let is_unfollowed = |id| cx.streams.get(id).is_some_and(|s| s.is_in_progress() && s.input.is_none());
        if self.schedule.is_first || displaced.iter().any(is_unfollowed) {
            self.resume_displaced(cx, &walked.found);
        }
        revisits.extend(displaced.iter().filter_map(|id| Some(cx.catalog.get(*id)?.path().clone())));
        let learned = self.search(cx, &walked, (!is_full).then_some(&revisits));
        if self.schedule.is_first {
            self.open_live_files(cx, &walked.found);
        }
        if is_full {
            self.finish_first_syncs(cx, &walked);
            self.sweep(cx);
        }
        self.schedule.scanned(cx.now.monotonic, is_full, walked.work, self.tree.is_fully_watched());
        (wanted, learned)
    }

    /// Has the catalog decide the `offered` files, of `all` that were found, and acts on that.
    fn decide(
        &mut self,
        cx: &mut Context,
        offered: &[&Found],
        missing: &[StreamId],
        all: &[Found],
    ) -> Resolution {
        let is_synced = self.synced_patterns();
        let (files, origins): (Vec<_>, Vec<_>) =
            offered.iter().map(|found| self.describe(cx, found, &is_synced, all)).unzip();
        let mut lookup = Lookup { pool: &mut cx.pool, inputs: &cx.inputs, now: cx.now.monotonic };
        let resolution = cx.catalog.resolve(&files, missing, &mut lookup, cx.now.wall.as_nanos());
        for ((file, origin), decision) in files.iter().zip(origins).zip(&resolution.decisions) {
            self.adopt(cx, file, &origin, decision);
        }
        resolution.amended.iter().for_each(|id| cx.touch(*id, Unsaved::Now));
        resolution
    }

    /// Has the tree look at what is waiting, or with `restarts` at everything.
    fn walk_tree(&mut self, cx: &mut Context, restarts: bool, own_paths: &[PathBuf], walked: &mut Walked) {
        let (volume, hints) = (&mut *cx.pool.volume, (cx.mode == Mode::Follow).then_some(&self.hints));
        let (patterns, inputs, shapes) = (&self.scope.patterns, &cx.inputs, cx.catalog.shapes());
        let mut walker = Walker { volume, patterns, inputs, shapes, own_paths, hints };
        if restarts {
            self.tree.restart(&mut walker, walked);
        }
        self.tree.walk(&mut walker, walked);
    }

    pub(super) fn real_own_paths(&mut self, cx: &mut Context) -> Vec<PathBuf> {
        let volume = &mut *cx.pool.volume;
        // An output file may not be there yet, or any more.
        let mut real = |path: &Path| {
            volume
                .real_path(path)
                .ok()
                .or_else(|| Some(volume.real_path(path.parent()?).ok()?.join(path.file_name()?)))
        };
        self.scope.own_paths.iter().filter_map(|path| real(path)).collect()
    }

    fn walk(&mut self, cx: &mut Context, is_full: bool, revisits: &[Arc<Path>]) -> Walked {
        let own_paths = self.real_own_paths(cx);
        let mut walked = Walked::default();
        if !is_full {
            for path in revisits {
                self.tree.revisit(path);
            }
            self.walk_tree(cx, false, &own_paths, &mut walked);
            return walked;
        }
        self.walk_tree(cx, true, &own_paths, &mut walked);
        let shaped = cx.catalog.shapes().iter().filter(|(_, log)| log.has_shapes());
        let shaped: Vec<_> = shaped.map(|(path, _)| path.into()).collect();
        cx.catalog.shapes_mut().note_time(cx.now.wall.as_nanos());
        cx.catalog.shapes_mut().forget_folders();
        self.follow_shapes(cx, &shaped, true);
        self.walk_tree(cx, false, &own_paths, &mut walked);

        // A link that is pointed elsewhere leaves a file that no pattern leads to, and it must be drained.
        let found: HashSet<&OsStr> = walked.found.iter().map(|found| found.path.as_os_str()).collect();
        let patterns: HashMap<_, _> =
            self.scope.patterns.iter().enumerate().map(|(index, pattern)| (pattern.id, index)).collect();
        for (id, record) in cx.catalog.iter().filter(|(_, record)| record.displaced_ns().is_none()) {
            let Some(stream) = cx.streams.get_mut(&id) else { continue };
            let pattern =
                patterns.get(&stream.saved.pattern).filter(|_| !found.contains(record.path().as_os_str()));
            stream.is_left_behind = pattern.is_some();
            if let Some(&pattern) = pattern.filter(|_| stream.is_in_progress()) {
                self.tree.add_file(record.path(), pattern, &self.scope.patterns);
            }
        }
        self.walk_tree(cx, false, &own_paths, &mut walked);
        self.tree.prune(&mut *cx.pool.volume);
        walked
    }

    /// A log can be written and copied between the look at it and the look at its copy, which would then
    /// seem to have no original.
    fn look_again_at_empty_logs(&mut self, cx: &mut Context, found: &mut [Found]) {
        if found.iter().all(|found| found.stat.size > 0) {
            return;
        }
        let shapes = cx.catalog.shapes();
        let is_rotation = |found: &Found| *shapes.log_of(&found.path) != *found.path;
        let is_new_rotation = |found: &&Found| {
            cx.catalog.at(&found.path).is_none_or(|(_, record)| *record.stat() != found.stat)
                && is_rotation(found)
        };
        let families: HashSet<_> =
            found.iter().filter(is_new_rotation).map(|found| shapes.log_of(&found.path)).collect();
        let empty = found.iter_mut().filter(|found| found.stat.size == 0 && !is_rotation(found));
        for found in empty.filter(|found| families.contains(&*found.path)) {
            found.stat = cx.pool.stat_file(&found.path).ok().flatten().unwrap_or(found.stat);
        }
    }

    fn report_walk(&mut self, cx: &mut Context, walked: &Walked, is_full: bool) {
        let mut notices = walked.notices.clone();
        let unmatched = |index: &usize| !walked.matched.contains(index) && !walked.hindered.contains(index);
        for index in (0..self.scope.patterns.len()).filter(unmatched).filter(|_| self.schedule.is_first) {
            let pattern = &self.scope.patterns[index];
            let is_glob = pattern.literal_parts() < pattern.parts.len();
            let what = if is_glob { "no file matches" } else { "no such file or folder" };
            notices.push(match cx.mode {
                Mode::ToEnd => Notice::new(NoticeKind::Failed, pattern.path.display(), what),
                Mode::Follow => {
                    Notice::new(NoticeKind::Note, pattern.path.display(), format!("{what} yet; waiting"))
                }
            });
        }
        let before = if is_full { std::mem::take(&mut self.said) } else { HashSet::new() };
        for notice in notices {
            let key = (notice.subject.clone(), notice.message.clone());
            if !before.contains(&key) & self.said.insert(key) {
                cx.checkpointer.changes.notices.push(notice);
            }
        }
    }

    /// The streams that should have turned up and whose paths no longer lead to their files.
    fn find_missing(
        &mut self,
        cx: &mut Context,
        found: &[Found],
        is_full: bool,
        revisits: &[Arc<Path>],
        offered: &[&Found],
    ) -> Vec<StreamId> {
        // A file that is renamed during the walk is found twice and offered once, so the catalog would not
        // hear that it has taken another's place.
        let is_offered: HashSet<&OsStr> = offered.iter().map(|found| found.path.as_os_str()).collect();
        let found: HashMap<_, _> = found.iter().map(|found| (found.path.as_os_str(), &found.stat)).collect();
        let is_accounted_for = |record: &Record| {
            let path = record.path().as_os_str();
            found.get(path).is_some_and(|stat| stat.is_same_file(record.stat()) || is_offered.contains(path))
        };
        let paths = || revisits.iter().chain(offered.iter().map(|found| &found.path));
        let mut expected = BTreeMap::new();
        let mut families = HashSet::new();
        for path in paths() {
            expected.extend(cx.catalog.at(path));
            let (folder, name) = (path.parent().unwrap_or(path), Name::of(path));
            if families.insert((folder.as_os_str(), name.family().to_vec())) {
                expected.extend(cx.catalog.in_family(folder, name.family()).take(MAX_RELISTED));
            }
        }
        if is_full {
            let is_ours = |id| cx.streams.get(&id).is_some_and(|s| s.input.is_some() || s.is_left_behind);
            let placed = cx.catalog.iter().filter(|(_, record)| record.displaced_ns().is_none());
            expected.extend(placed.filter(|(id, record)| !is_accounted_for(record) && is_ours(*id)));
        }
        let mut missing = Vec::new();
        for (id, record) in expected.into_iter().filter(|(_, record)| !is_accounted_for(record)) {
            if cx.pool.stat_file(record.path()).is_ok_and(|stat| {
                stat.is_none_or(|s| !s.is_same_file(record.stat()) || s.size < record.stat().size)
            }) {
                missing.push(id);
            }
        }

        let looked_for =
            self.ownerless.paths().take_while(|_| is_full).chain(revisits.iter().map(|it| &**it));
        let absent = looked_for.filter(|path| !found.contains_key(path.as_os_str()));
        for path in absent.map(Path::to_owned).collect::<Vec<_>>() {
            self.release(cx, &path);
        }
        missing
    }

    fn finish_first_syncs(&mut self, cx: &mut Context, walked: &Walked) {
        for (index, pattern) in self.scope.patterns.iter().enumerate() {
            let key = &pattern.key;
            // A folder that could not be listed may hold history; but files that were found are followed.
            let is_blind = walked.hindered.contains(&index) && !walked.matched.contains(&index);
            if !self.scope.first_sync.is_done(key) && !is_blind {
                cx.checkpointer.changes.cursors.push(cursors::first_sync(key));
                self.scope.first_sync.finish(key);
                self.schedule.has_synced = true;
            }
        }
        if self.scope.patterns.iter().all(|it| self.scope.first_sync.is_done(&it.key))
            && self.scope.cleared.take().is_some()
        {
            cx.checkpointer.changes.cursors.push(cursors::cleared(None));
        }
    }

    /// Forgets the records of files that have been gone for long enough.
    fn sweep(&mut self, cx: &mut Context) {
        if !self.schedule.take_sweep(cx.now.monotonic) {
            return;
        }
        let (retention, now) = (RecordRetention::default(), cx.now.wall);
        let mut lookup = Lookup { pool: &mut cx.pool, inputs: &cx.inputs, now: cx.now.monotonic };
        let mut expired = cx.catalog.expire(retention, &mut lookup, now.as_nanos());

        // No pattern of this run covers these, so all that can be told is that their families are gone.
        let mut folders: HashMap<PathBuf, Option<HashSet<Vec<u8>>>> = HashMap::new();
        for (id, record) in cx.catalog.iter().filter(|(_, record)| record.displaced_ns().is_none()) {
            let age = |ns| now.since(Timestamp::from_nanos(ns));
            if cx
                .streams
                .get(&id)
                .is_some_and(|s| s.input.is_none() && age(s.row.updated_ns) > retention.max_age)
            {
                let (folder, family) = family_of(record.path());
                let families = folders.entry(folder).or_insert_with_key(|folder| {
                    let entries = cx.pool.volume.list(folder).ok()?;
                    Some(entries.iter().map(|(name, _)| Name::new(name.as_bytes()).family().into()).collect())
                });
                expired.extend(
                    families.as_ref().is_some_and(|families| !families.contains(&family)).then_some(id),
                );
            }
        }
        expired.sort_unstable();
        for id in expired {
            cx.forget(id);
        }
        self.sweep_shapes(cx);
    }
}
