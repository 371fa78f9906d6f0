//! Hands each stream that has lost its file to the file that continues it.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io;
use std::path::Path;

use super::owners::{Owner, is_new_version, is_recorded_file};
use super::{Resolver, Unowned};
use crate::catalog::Key;
use crate::compare::Match;
use crate::name::{TEMPORARY_EXTENSION, folder_of, name_of};
use crate::{File, LONG_MATCH_BYTES, Name, Reason, Record, StreamId, Verdict, hash};

/// The most streams that one file is compared with. More than a few come up only when a log with a
/// fixed header has been rotated away many times, and then the latest matter.
pub(super) const MAX_CANDIDATES: usize = 32;

/// With nothing read, the first line has to do for a copy that stops short of the recorded head. It was
/// then finished before the last write that the record knows of.
fn is_short_copy(record: &Record, copy: &Record) -> bool {
    record.cursor.offset == record.start
        && !record.is_sealed
        && record.lead == copy.lead
        && record.lead != hash::NO_LEAD
        && record.path != copy.path
        && copy.head_len < record.head_len
        && copy.stat.modified_ns <= record.stat.modified_ns
}

pub(super) fn is_past_first_line(record: &Record) -> bool {
    !record.anchors.is_empty() || record.crc_from > record.start
}

impl Resolver<'_> {
    pub(super) fn find_heirs(&mut self, unowned: &[Unowned]) {
        unowned.iter().for_each(|candidate| self.restore_in_place(candidate));
        let mut claims = Vec::new();
        for candidate in unowned.iter().filter(|candidate| self.decisions[candidate.index].is_none()) {
            let file = &self.files[candidate.index];
            for stream in self.relatives(candidate) {
                let Some(record) =
                    self.catalog.get(stream).filter(|record| self.may_inherit(file, stream, record))
                else {
                    continue;
                };
                // The longest match first. Among equals the file itself, then the oldest generation.
                // A first line alone may be a header, so it counts for less than the time that an archive
                // has kept from the file it was made of.
                let is_packed_from = candidate.record.is_archive
                    && record.stat.modified_ns == file.stat.modified_ns
                    && Name::of(&record.path).origins().next().is_some();
                let rank = (
                    Reverse(is_past_first_line(record).then_some(record.cursor.offset)),
                    !is_packed_from,
                    Reverse(record.cursor.offset),
                    !is_recorded_file(record, file),
                    is_short_copy(record, &candidate.record),
                    Name::of(&file.path).age(0),
                    candidate.record.is_archive,
                    Reverse(record.displaced_ns),
                );
                claims.push((rank, stream, candidate));
            }
        }
        claims.sort_by(|a, b| a.0.cmp(&b.0));
        let mut promised = HashSet::new();
        for (_, stream, candidate) in claims {
            if self.decisions[candidate.index].is_none() && !promised.contains(&stream) {
                match self.try_to_inherit(candidate, stream) {
                    Ok(false) => {}
                    Ok(true) => drop(promised.insert(stream)),
                    Err(error) => self.fail(candidate.index, error),
                }
            }
        }
    }

    /// Gives a rotation the stream that was read to its end under its name, if it has just those bytes, as
    /// after a restore from a backup. A large family with one header has too many relatives to try.
    fn restore_in_place(&mut self, candidate: &Unowned) {
        let (index, file) = (candidate.index, &self.files[candidate.index]);
        let Some(&stream) = self.replaced.get(&index).filter(|id| self.displaced.contains(id)) else {
            return;
        };
        let Ok(record) = self.record(stream) else { return };
        let is_same_end = match record.is_archive {
            true => record.stat.modified_ns == file.stat.modified_ns,
            false => record.cursor.offset == file.stat.size,
        };
        if is_same_end
            && (record.stat.size, record.is_archive) == (file.stat.size, candidate.record.is_archive)
            && Name::of(&file.path).origins().next().is_some()
            && !is_new_version(&record, file)
            && matches!(self.owner(stream, file), Ok(Owner::Gone))
            && matches!(self.comparer.against_record(&record, file, true), Ok(Match::Full))
        {
            self.assign(index, stream, record.is_archive, Reason::Continues(record.path));
        }
    }

    /// The streams that the file could continue or be a copy of, latest first.
    pub(super) fn relatives(&self, candidate: &Unowned) -> Vec<StreamId> {
        let (file, head) = (&self.files[candidate.index], candidate.head());
        let (name, folder, lead) = (Name::of(&file.path), folder_of(&file.path), head.lead);
        // A rotated file with no live log beside it may have been moved to a folder for old logs.
        let is_moved = name.origins().next().is_some()
            && self.catalog.find(Key::Path { folder, name: name.family() }).next().is_none()
            && !self.scanned.contains_key(&(folder.as_os_str(), name.family()));
        let parked = [name.family(), TEMPORARY_EXTENSION].concat();
        let keys = [
            Key::Path { folder, name: &parked },
            Key::DisplacedFamily { folder: (!is_moved).then_some(folder), family: &parked, lead },
            Key::DisplacedInode { stat: &file.stat, lead },
            Key::Temporary { folder, family: name.family() },
        ];
        let displaced = name.families().flat_map(|family| {
            [
                Key::DisplacedFamily { folder: (!is_moved).then_some(folder), family, lead },
                Key::DisplacedFamily { folder: Some(folder), family, lead: hash::NO_LEAD },
            ]
        });
        let by_name =
            keys.into_iter().chain(displaced).chain(name.origins().map(|name| Key::Path { folder, name }));
        let elsewhere = (self.catalog.find(Key::Lead(lead)).take(if is_moved { MAX_CANDIDATES } else { 0 }))
            .filter(|(_, record)| {
                folder_of(&record.path) != folder && name.is_made_from(&Name::of(&record.path))
            });
        // A copy that ends in its first line has no lead to be looked up by.
        let recent = (self.catalog.recently_begun().take_while(|_| lead == hash::NO_LEAD))
            .filter(|(_, record)| folder_of(&record.path) == folder && record.path != file.path);
        let named = by_name.flat_map(|key| self.catalog.find(key)).chain(elsewhere).chain(recent).filter(
            |(_, record)| {
                record.path == file.path
                    || is_recorded_file(record, file)
                    || name.is_rotation_of(&Name::of(&record.path))
            },
        );
        // Any few copies of one original will do.
        let long = head
            .long_hash
            .into_iter()
            .flat_map(|hash| self.catalog.find(Key::Long(hash)).take(MAX_CANDIDATES));
        let mut found: Vec<_> = named
            .chain(long)
            .filter(|(_, record)| (record.salt, record.start) == (candidate.record.salt, head.start))
            .map(|(stream, record)| {
                let was_here = self.replaced.get(&candidate.index) == Some(&stream);
                (!was_here, folder_of(&record.path) != folder, record.displaced_ns.map(Reverse), stream)
            })
            .collect();
        found.sort_unstable();
        found.dedup();
        found.into_iter().take(MAX_CANDIDATES).map(|(.., stream)| stream).collect()
    }

    /// Whether a match with everything that was read would make `file` the same stream, and not a twin.
    fn may_inherit(&self, file: &File, stream: StreamId, record: &Record) -> bool {
        if record.path != file.path && Name::of(&file.path).is_rotation_of(&Name::of(&record.path)) {
            return true;
        }
        let is_untouched =
            (record.stat.size, record.stat.modified_ns) == (file.stat.size, file.stat.modified_ns);
        // A file that was seen to be gone and is then made again may well say the same few lines again.
        let was_never_absent = record.displaced_ns.is_none() || self.displaced.contains(&stream);
        let is_long = record.cursor.offset - record.start > LONG_MATCH_BYTES && !record.is_skipped;
        // With nothing read, a shorter file in its place is more likely the next generation, with one header.
        let is_next = record.cursor.offset == record.start
            && file.stat.size < record.stat.size
            && !record.was_overwritten();
        let is_in_place = record.path == file.path && (was_never_absent || is_untouched) && !is_next;
        let is_back = is_recorded_file(record, file) && (file.stat.born_ns != 0 || is_untouched);
        (is_long || is_in_place || is_back) && !is_new_version(record, file)
    }

    /// A file that is still there, and of which the candidate is so far a copy. If there is one, what the
    /// candidate shares with `stream` is only a header.
    fn original_of(&mut self, candidate: &Unowned, stream: StreamId) -> io::Result<Option<File>> {
        let file = &self.files[candidate.index];
        let (name, folder) = (Name::of(&file.path), folder_of(&file.path));
        let is_source = |path: &Path| match candidate.record.is_archive {
            _ if folder_of(path) != folder => false,
            true => name.is_archive_of(&Name::of(path)),
            false => name.origins().any(|origin| origin == name_of(path)),
        };
        let scanned = name.origins().filter_map(|origin| self.scanned.get(&(folder.as_os_str(), origin)));
        let mut originals: Vec<(File, Option<Record>)> =
            scanned.filter(|other| is_source(&other.path)).map(|&other| (other.clone(), None)).collect();
        for other in self.relatives(candidate).into_iter().filter(|other| *other != stream) {
            let record = self.record(other)?;
            if is_source(&record.path)
                && let Owner::Alive(original) = self.owner(other, file)?
            {
                originals.push((original, Some(record)));
            }
        }
        for (original, record) in originals {
            if !candidate.record.is_archive && self.is_older(file, &original) {
                continue;
            }
            if self.comparer.agrees_so_far(file, candidate.head(), &original)? {
                return Ok(Some(original));
            }
            if let Some(record) = record {
                self.ensure_intact(&record, &original)?;
            }
        }
        Ok(None)
    }

    /// Returns whether the stream is now spoken for.
    fn try_to_inherit(&mut self, candidate: &Unowned, stream: StreamId) -> io::Result<bool> {
        let (index, file) = (candidate.index, &self.files[candidate.index]);
        let record = self.record(stream)?;
        let is_unclaimed = record.displaced_ns.is_some() || !self.owners.contains_key(&stream);
        let is_back = is_recorded_file(&record, file) && is_unclaimed;
        let owner = if is_back { Owner::Gone } else { self.owner(stream, file)? };
        let is_verified = match owner {
            Owner::Alive(_) => false,
            _ if is_back => self.check(&record, file)?.is_ok(),
            Owner::Gone if is_short_copy(&record, &candidate.record) => true,
            _ => matches!(self.comparer.against_record(&record, file, true)?, Match::Full),
        };
        if !is_verified {
            return Ok(false);
        }
        if record.cursor.offset - record.start <= LONG_MATCH_BYTES
            && (candidate.record.is_archive || file.stat.size > record.cursor.offset)
            && let Some(original) = self.original_of(candidate, stream)?
        {
            self.pass(index, Verdict::Hold, Reason::CopyInTheMaking(original.path));
            return Ok(false);
        }
        let is_weak = !is_back && !is_past_first_line(&record) && record.path != file.path;
        if is_weak && self.is_early_copy_of_another(candidate, &record)? {
            return Ok(false);
        }
        if let Owner::Deleted(deleted) = owner {
            if record.path != file.path {
                // Its writer may not have let go yet, and what it still writes is in no other file.
                self.pass(index, Verdict::Hold, Reason::CopyInTheMaking(record.path));
                return Ok(true);
            }
            if !self.comparer.shared(&deleted, file, record.cursor.offset / 2 * 2, u64::MAX)?.first_ended {
                return Ok(false);
            }
        }
        // The recorded head can cover unread bytes that a copy lacks.
        if candidate.record.head_len < record.head_len && !record.is_sealed {
            let head = (candidate.record.head_len, candidate.record.head_hash);
            self.catalog.update(stream, |record| (record.head_len, record.head_hash) = head);
        }
        self.assign(index, stream, candidate.record.is_archive, Reason::Continues(record.path));
        Ok(true)
    }
}
