//! Finds the few streams that a file could continue or be a copy of.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::owners::is_recorded_file;
use super::{Resolver, Unowned};
use crate::catalog::{Key, MAX_FAMILY};
use crate::name::{TEMPORARY_EXTENSION, folder_of, name_of};
use crate::{File, LONG_MATCH_BYTES, Name, Record, StreamId, hash};

/// The most streams that one file is compared with. More than a few come up only when a log with a
/// fixed header has been rotated many times, and then the latest matter.
const MAX_RELATED: usize = 32;

/// Whether `file` has the time of the file of `record`, and a name that comes from the same log. Renaming,
/// compressing and decompressing all keep the time.
pub(super) fn has_kept_time(record: &Record, file: &File) -> bool {
    let (was, is) = (Name::of(&record.path), Name::of(&file.path));
    record.stat.modified_ns == file.stat.modified_ns
        && (was.is_archive_of(&is) || was.logs().any(|log| is.logs().any(|other| other == log)))
}

/// Whether `file` is such as `app-1.log`, and `record` is of `app.log`.
pub(super) fn has_gained_a_number(record: &Record, file: &File) -> bool {
    Name::of(&file.path).unnumbered().is_some_and(|log| log == name_of(&record.path))
}

/// Whether the candidate is an archive that was made beside the plain file of `record` after its last write,
/// under a name of another family. svlogd and multilog make such archives.
pub(super) fn is_packed_beside(record: &Record, candidate: &Unowned<'_>) -> bool {
    let Unowned { file, record: own, .. } = candidate;
    let is_later =
        file.stat.modified_ns >= record.stat.modified_ns && Name::of(&file.path).origins().next().is_none();
    own.is_archive
        && !record.is_archive
        && folder_of(&record.path) == folder_of(&file.path)
        && (is_later || has_gained_a_time(record, file))
}

/// Whether `file` is such as `@400000006b38f0021a2b3c4d.s`, and `record` is of `current` beside it.
pub(super) fn has_gained_a_time(record: &Record, file: &File) -> bool {
    let was = Name::of(&record.path);
    Name::of(&file.path).has_time()
        && !was.has_time()
        && was.stamps() == 0
        && folder_of(&record.path) == folder_of(&file.path)
}

/// Whether the candidate could be a short copy that someone made of the stream before that was rotated. A
/// long one is known by its bytes alone.
pub(super) fn may_be_snapshot(record: &Record, candidate: &Unowned<'_>) -> bool {
    let Unowned { file, record: own, .. } = candidate;
    !(record.is_skipped || record.is_sealed || own.is_archive)
        && file.stat.size < LONG_MATCH_BYTES
        && Name::of(&file.path).may_be_snapshot_of(&Name::of(&record.path))
        && folder_of(&record.path).starts_with(folder_of(&file.path))
}

impl Resolver<'_> {
    /// The streams under `key`, or the latest of them. However many files ask, they are sorted once.
    pub(super) fn latest(&mut self, key: Key<'_>) -> Vec<StreamId> {
        let few: Vec<_> = self.catalog.find(key).take(MAX_RELATED + 1).map(|(stream, _)| stream).collect();
        if few.len() <= MAX_RELATED {
            return few;
        }
        let sort = || {
            let lateness = |record: &Record| Reverse((record.displaced_ns, record.stat.modified_ns));
            let most = if matches!(key, Key::Family { .. }) { MAX_FAMILY } else { usize::MAX };
            let all = self.catalog.find(key).take(most);
            let mut all: Vec<_> = all.map(|(id, record)| (lateness(record), id)).collect();
            all.sort_unstable();
            all.into_iter().take(MAX_RELATED).map(|(_, stream)| stream).collect()
        };
        self.latest.entry(key.hash()).or_insert_with(sort).clone()
    }

    /// Whether `file` is a rotation with no live log beside it, and so may be in a folder for old logs.
    fn is_moved(&self, file: &File, name: &Name<'_>) -> bool {
        name.logs().last().is_some_and(|log| {
            let live = file.path.with_file_name(OsStr::from_bytes(&log));
            self.catalog.at(&live).is_none() && !self.paths.contains(live.as_os_str())
        })
    }

    /// The nearest and latest first.
    pub(super) fn related_streams(&mut self, candidate: &Unowned<'_>) -> Vec<StreamId> {
        let Unowned { file, record: own, .. } = candidate;
        let (name, folder, lead) = (Name::of(&file.path), folder_of(&file.path), own.lead);
        // Most live logs start as no other file does.
        let mut alike =
            [lead, hash::NO_LEAD].into_iter().flat_map(|it| [Key::Lead(it), Key::DisplacedLead(it)]);
        let is_unique = lead != hash::NO_LEAD && alike.all(|key| self.catalog.find(key).next().is_none());
        let shaped_log = self.catalog.shapes.rotated_from(&file.path).map(Path::to_owned);
        if is_unique && name.origins().next().is_none() && shaped_log.is_none() {
            return Vec::new();
        }
        let (family, is_moved) = (name.family(), self.is_moved(file, &name));
        let [parked, gzip, zstd] = [
            [family, TEMPORARY_EXTENSION].concat(),
            [name_of(&file.path), b".gz"].concat(),
            [name_of(&file.path), b".zst"].concat(),
        ];
        let logs: Vec<_> = name.logs().collect();
        let mut keys = vec![
            Key::DisplacedInode { stat: &file.stat, lead },
            Key::DisplacedInode { stat: &file.stat, lead: hash::NO_LEAD },
            Key::DisplacedTime { modified_ns: file.stat.modified_ns, lead },
            Key::Temporary { folder, family },
        ];
        keys.extend((name.is_numbered() || name.ends_in_date()).then_some(Key::Family { folder, family }));
        keys.extend((is_moved || name.is_backup()).then_some(Key::Lead(lead)));
        if let Some(log) = &shaped_log {
            let (folder, name) = (folder_of(log), name_of(log));
            keys.extend([Key::Path { folder, name }, Key::DisplacedLead(lead)]);
            keys.extend([lead, hash::NO_LEAD].map(|lead| Key::DisplacedPath { folder, name, lead }));
        }
        if own.is_archive && (name.origins().next().is_none() || name.has_time()) {
            keys.extend([Key::Lead(lead), Key::DisplacedLead(lead), Key::DisplacedLead(hash::NO_LEAD)]);
        }
        keys.extend([&gzip, &zstd].map(|name| Key::Path { folder, name }));
        for name in name.origins().chain(logs.iter().map(|log| &**log)).chain([&*parked]) {
            keys.extend([Key::Path { folder, name }, Key::DisplacedPath { folder, name, lead }]);
            let above = folder.parent().filter(|_| is_moved);
            keys.extend(above.map(|folder| Key::DisplacedPath { folder, name, lead }));
        }
        for family in [family, &parked].into_iter().chain(logs.iter().map(|log| &**log)) {
            keys.extend([
                Key::DisplacedFamily { folder: (!is_moved).then_some(folder), family, lead },
                Key::DisplacedFamily { folder: Some(folder), family, lead: hash::NO_LEAD },
            ]);
        }
        let mut found: Vec<_> = keys.into_iter().flat_map(|key| self.latest(key)).collect();
        // A copy that ends in its first line has no lead to be looked up by.
        let recent = self.catalog.recently_begun().take_while(|_| lead == hash::NO_LEAD);
        found.extend(
            recent
                .filter(|(_, it)| folder_of(&it.path) == folder || shaped_log.as_deref() == Some(&*it.path))
                .map(|(stream, _)| stream),
        );
        found.sort_unstable();
        found.dedup();

        let is_named_after = |record: &Record| {
            let (other, is_beside) = (Name::of(&record.path), folder_of(&record.path) == folder);
            match record.displaced_ns {
                _ if is_recorded_file(record, file) || is_packed_beside(record, candidate) => true,
                _ if shaped_log.as_deref() == Some(&*record.path) => true,
                Some(_) if self.are_shaped_alike(&file.path, &record.path) => true,
                None if may_be_snapshot(record, candidate) => true,
                None if is_beside => name.is_rotation_of(&other) || other.is_archive_of(&name),
                None => name.is_made_from(&other),
                Some(_) => {
                    let is_related = name.is_rotation_of(&other)
                        || has_gained_a_number(record, file)
                        || has_kept_time(record, file);
                    record.path == file.path || (is_related && (is_beside || is_moved))
                }
            }
        };
        // An original may have been truncated, written and copied since its start was read.
        let may_start_alike = |record: &Record| {
            [lead, record.lead].contains(&hash::NO_LEAD)
                || record.lead == lead
                || (record.displaced_ns.is_none()
                    && (folder_of(&record.path) == folder || shaped_log.as_deref() == Some(&*record.path))
                    && name.is_made_from(&Name::of(&record.path)))
        };
        let named = (found.into_iter().filter_map(|stream| Some((stream, self.catalog.get(stream)?))))
            .filter(|(_, record)| may_start_alike(record) && is_named_after(record));
        // Any few copies of one original will do.
        let long =
            own.long_hash.into_iter().flat_map(|it| self.catalog.find(Key::Long(it)).take(MAX_RELATED));
        let mut related: Vec<_> = (named.chain(long))
            .filter(|(_, record)| (record.salt, record.start) == (own.salt, own.start))
            .map(|(stream, record)| {
                let (other, other_folder) = (Name::of(&record.path), folder_of(&record.path));
                let is_nearest = record.path == file.path || name.is_archive_of(&other);
                let is_sibling = record.displaced_ns.is_none() && !name.is_made_from(&other);
                let distance = (!is_nearest, !folder.starts_with(other_folder), is_sibling);
                (distance, !has_kept_time(record, file), record.displaced_ns.map(Reverse), stream)
            })
            .collect();
        related.sort_unstable();
        related.dedup();
        related.into_iter().take(2 * MAX_RELATED).map(|(.., stream)| stream).collect()
    }
}
