//! Picks out the files of a scan that need deciding, and says where each would start if it were new.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::{StreamId, Timestamp};
use fishweir_offsets::Status;
use fishweir_seekstate::{Begin, File, Name};

use super::walk::Found;
use super::{News, Scanner};
use crate::source::Archives;
use crate::source::context::Context;
use crate::source::pattern::Cover;

/// How a scan came by a file.
#[derive(Clone)]
pub(super) struct Origin {
    /// Every pattern that covers it.
    pub(super) covers: Arc<[(Cover, usize)]>,
    pub(super) pattern: usize,
    pub(super) input: usize,
    /// Why it is skipped, if it is new and [`Begin::Skip`] applies.
    pub(super) skip_reason: &'static str,
}

impl Origin {
    /// Whether only a shape leads to it, which makes it a rotation.
    pub(super) fn is_shaped(&self) -> bool {
        self.covers.first().is_some_and(|(cover, _)| *cover == Cover::Shape)
    }
}

/// A folder and the name of a family in it.
type Family = (PathBuf, Vec<u8>);

pub(super) fn family_of(path: &Path) -> Family {
    (path.parent().unwrap_or(path).into(), Name::of(path).family().into())
}

/// The stream that is being followed in `found`, and whether it has grown, if that is open and has not shrunk.
fn open_log(cx: &Context, found: &Found) -> Option<(StreamId, bool)> {
    let (id, record) = cx.catalog.at(&found.path)?;
    let (stream, was) = (cx.streams.get(&id)?, record.stat());
    let is_followed = stream.is_in_progress() && stream.input.is_some() && !stream.is_suspect;
    let is_open = was.is_same_file(&found.stat) && cx.pool.is_vouched_for(was);
    (is_followed && is_open && found.stat.size >= was.size).then_some((id, found.stat.size > was.size))
}

impl Scanner {
    /// Follows the files that need no second look, and returns the others.
    pub(super) fn sift<'a>(
        &mut self,
        cx: &mut Context,
        found: &'a [Found],
        revisits: &[Arc<Path>],
        probed: Option<&Path>,
    ) -> Vec<&'a Found> {
        let is_synced = self.synced_patterns();
        if cx.is_remote() {
            self.doubt_rotated_families(cx, found);
        }
        let (mut offered, mut settled, mut taken) = (Vec::new(), Vec::new(), HashSet::new());
        let all = found;
        for found in all {
            let (file, origin) = self.describe(cx, found, &is_synced, all);
            let mut known = cx.catalog.at(&file.path).map(|(id, record)| (id, record.is_current(&file)));
            // What was skipped as history is read after all once a new pattern asks for it by name.
            let is_asked_for = found.covers.iter().any(|&(cover, index)| {
                !is_synced[index]
                    && (cover == Cover::Named || self.scope.patterns[index].archives == Archives::Read)
            });
            let is_skipped = |(id, _): &mut (StreamId, bool)| {
                cx.streams.get(id).is_some_and(|s| s.row.status == Status::Skipped)
            };
            if is_asked_for
                && file.begin == Begin::Start
                && let Some((id, _)) = known.take_if(is_skipped)
            {
                cx.catalog.retire(id);
                cx.forget(id);
            }
            match known {
                _ if probed == Some(&file.path) => offered.push(found),
                Some((id, true)) => self.follow_unchanged(cx, id, &origin),
                Some((id, false)) if self.is_growing_archive(cx, id, &file) => {
                    self.news.push((id, News::Written))
                }
                _ if self.is_second_name(cx, &file) => {}
                _ if file.stat.inode != 0 && !taken.insert((file.stat.device, file.stat.inode)) => {}
                _ if self.ownerless.is_settled(&file, false, cx.now.monotonic) => settled.push((file, found)),
                _ => offered.push(found),
            }
        }
        // Deciding a file reads it from its start. An open log that has only grown is checked by its next read,
        // as it is between scans, unless another file might be its copy.
        if revisits.is_empty() && probed.is_none() && offered.iter().all(|it| open_log(cx, it).is_some()) {
            offered.retain(|found| {
                let Some((id, true)) = open_log(cx, found) else { return true };
                self.follow_unchanged(cx, id, &self.describe(cx, found, &is_synced, all).1);
                self.news.push((id, News::Written));
                false
            });
        }
        if !settled.is_empty() {
            let changed = offered.iter().map(|found| &found.path).chain(revisits);
            let changed: HashSet<_> = changed.map(|path| cx.catalog.shapes().log_of(path)).collect();
            let now = cx.now.monotonic;
            settled.retain(|(file, _)| {
                !self.ownerless.is_settled(
                    file,
                    changed.contains(&cx.catalog.shapes().log_of(&file.path)),
                    now,
                )
            });
            offered.extend(settled.into_iter().map(|(_, found)| found));
        }
        offered
    }

    /// Whether each pattern has had its first sync.
    pub(super) fn synced_patterns(&self) -> Vec<bool> {
        self.scope.patterns.iter().map(|pattern| self.scope.first_sync.is_done(&pattern.key)).collect()
    }

    /// Takes out of `offered` the live logs that are unknown and have no rotation among them, oldest first.
    /// Each can be decided without the others.
    pub(super) fn take_unrelated<'a>(&self, cx: &Context, offered: &mut Vec<&'a Found>) -> Vec<&'a Found> {
        let mut rotated = HashSet::new();
        for found in offered.iter() {
            rotated.extend(Name::of(&found.path).logs().map(Cow::into_owned));
        }
        let is_unrelated = |found: &mut &Found| {
            let name = Name::of(&found.path);
            let is_known =
                |log: Vec<u8>| cx.catalog.at(&found.path.with_file_name(OsStr::from_bytes(&log))).is_some();
            name.origins().next().is_none()
                && found.covers[0].0 != Cover::Shape
                && !rotated.contains(name.family())
                && !name.unnumbered().is_some_and(is_known)
                && cx.catalog.at(&found.path).is_none()
                && cx.catalog.in_file(&found.stat).is_none()
        };
        let mut unrelated: Vec<_> = offered.extract_if(.., is_unrelated).collect();
        unrelated.sort_by_key(|found| found.stat.born_ns);
        unrelated
    }

    pub(super) fn describe(
        &self,
        cx: &Context,
        found: &Found,
        is_synced: &[bool],
        all: &[Found],
    ) -> (File, Origin) {
        let (cover, pattern) = found.covers[0];
        let index = self.scope.patterns[pattern].input;
        let input = &cx.inputs[index];
        let is_first_sync = !found.covers.iter().any(|&(_, pattern)| is_synced[pattern]);
        let age = cx.now.wall.since(Timestamp::from_nanos(found.stat.modified_ns));
        let (begin, skip_reason) = match cover {
            _ if self.was_unread_when_cleared(cx, found) => (Begin::Start, ""),
            _ if input.ignore_older.is_some_and(|limit| age > limit) => {
                (Begin::Skip, "it is older than ignore_older")
            }
            _ if is_first_sync && self.is_history(cx, found, all) => {
                match self.scope.patterns[pattern].archives {
                    Archives::Skip => {
                        (Begin::Skip, "it was rotated before the first sync; archives = \"read\" reads it")
                    }
                    _ => (Begin::Skip, "it was rotated before the first sync; name it to read it"),
                }
            }
            Cover::Shape if self.is_before_shape(cx, found) => (
                Begin::Skip,
                "it was rotated before fishweir found where its log rotates to; name it to read it",
            ),
            Cover::Named if is_first_sync && input.starts_at_end => {
                (Begin::End, "the source starts at the end")
            }
            _ => (Begin::Start, ""),
        };
        let (source, settings) = (input.name.clone(), input.identity.clone());
        let file = File { path: found.path.clone(), stat: found.stat, source, settings, begin };
        (file, Origin { covers: found.covers.clone(), pattern, input: index, skip_reason })
    }

    /// Whether `found`, of `all` that were, is a rotation that its pattern's first sync passes over.
    fn is_history(&self, cx: &Context, found: &Found, all: &[Found]) -> bool {
        let (cover, pattern) = (found.covers[0].0, &self.scope.patterns[found.covers[0].1]);
        let name = Name::of(&found.path);
        let live = || found.path.with_file_name(OsStr::from_bytes(name.family()));
        let has_live_log =
            || all.binary_search_by_key(&live().as_os_str(), |other| other.path.as_os_str()).is_ok();
        let is_skipped = match (pattern.archives, cover) {
            (Archives::Read, _) | (Archives::Matching, Cover::Named) => false,
            (_, Cover::Member | Cover::Shape) => true,
            (Archives::Skip, Cover::Named) => name.is_rotated(has_live_log) && *pattern.path != *found.path,
        };
        // If another pattern has been following its family, it has rotated since.
        let follower =
            || cx.catalog.at(&live()).and_then(|(id, _)| cx.streams.get(&id)).map(|s| s.saved.pattern);
        is_skipped
            && self.scope.first_sync.status_of_member(&pattern.key) == Status::Skipped
            && follower().is_none_or(|follower| follower == pattern.id)
    }

    /// Whether `found` is older than the generation that has just shown where its log rotates to.
    fn is_before_shape(&self, cx: &Context, found: &Found) -> bool {
        let shape = cx.catalog.shapes().find(&found.path, found.stat.born_ns);
        self.scope.patterns[found.covers[0].1].archives != Archives::Read
            && shape.is_some_and(|(_, shape)| shape.is_history(&found.stat))
    }

    /// Whether `found` may have lines that were unread when the offsets were cleared.
    fn was_unread_when_cleared(&self, cx: &Context, found: &Found) -> bool {
        self.scope.cleared.as_ref().is_some_and(|cleared| {
            let since_ns = cleared.unread_since_ns.get(cx.catalog.shapes().log_of(&found.path).as_os_str());
            since_ns.is_some_and(|since_ns| found.stat.modified_ns >= *since_ns)
        })
    }

    /// With no inodes and times in whole seconds, one generation can take another's name and look just like
    /// it. So when anything but a live log's growth is seen in a family, all its members are looked at.
    fn doubt_rotated_families(&mut self, cx: &mut Context, found: &[Found]) {
        let has_rotated = |found: &&Found| match cx.catalog.at(&found.path) {
            Some((_, record)) => *record.stat() != found.stat && Name::of(&found.path).is_rotated(|| false),
            None => !self.ownerless.is_as_before(&found.path, &found.stat),
        };
        let families: HashSet<_> =
            found.iter().filter(has_rotated).map(|found| family_of(&found.path)).collect();
        let members = families.iter().flat_map(|(folder, family)| cx.catalog.in_family(folder, family));
        // A date in a name is never given to another generation.
        let numbered = members.filter(|(_, record)| Name::of(record.path()).is_numbered());
        for id in numbered.map(|(id, _)| id).collect::<Vec<_>>() {
            cx.catalog.doubt(id);
        }
    }

    /// Whether `file` is a hard link to a file that is followed under another name.
    fn is_second_name(&mut self, cx: &mut Context, file: &File) -> bool {
        cx.catalog.in_file(&file.stat).is_some_and(|(id, record)| {
            let is_followed =
                || self.schedule.is_first || cx.streams.get(&id).is_some_and(|s| s.input.is_some());
            let is_reached = || record.path().parent().is_some_and(|folder| self.tree.is_folder(folder));
            record.path() != &file.path
                && is_followed()
                && is_reached()
                && cx
                    .pool
                    .stat_file(record.path())
                    .is_ok_and(|stat| stat.is_some_and(|s| s.is_same_file(&file.stat)))
        })
    }

    /// Checking a growing archive from its start at every scan would take quadratic time.
    fn is_growing_archive(&mut self, cx: &mut Context, id: StreamId, file: &File) -> bool {
        cx.streams.get(&id).is_some_and(|stream| stream.is_in_progress() && !stream.is_suspect)
            && cx
                .catalog
                .get(id)
                .is_some_and(|r| r.stat().is_same_file(&file.stat) && r.stat().size < file.stat.size)
            && cx.pool.get(&file.stat).is_some_and(|content| content.can_go_on())
    }
}
