//! What one file is to one known stream.

use std::io;

use super::owners::{Owner, is_new_version, is_recorded_file};
use super::relatives::{has_gained_a_number, has_kept_time, may_be_snapshot};
use super::{Resolver, Unowned, family_of};
use crate::compare::Match;
use crate::name::folder_of;
use crate::{File, LONG_MATCH_BYTES, Name, Reason, Record, StreamId, hash};

/// A copy that is shorter than its original counts as still being made for this long after a write.
pub(super) const COPYING_NS: u64 = 5_000_000_000;
/// A copy in an unrelated folder waits this long after a write for its original to be truncated or removed.
/// After that it is more likely another program's log that says the same.
const MOVING_NS: u64 = 60_000_000_000;
/// How far a file's times may be ahead of the scan's, which is taken first and perhaps on another machine.
const SKEW_NS: i64 = 60_000_000_000;

pub(super) enum Kinship {
    None,
    /// The file has to wait for the stream's own.
    Hold(Reason),
    /// Everything before the offset is delivered through the stream.
    Copy(u64, Reason),
    /// The file has all that was read of the stream, which has lost its own.
    Heir,
}

/// With nothing read, the first line has to do for a copy that stops short of the recorded head. It was
/// then finished before the last write that the record knows of.
pub(super) fn is_short_copy(record: &Record, copy: &Record) -> bool {
    record.cursor.offset == record.start
        && !record.is_sealed
        && record.lead == copy.lead
        && record.lead != hash::NO_LEAD
        && record.path != copy.path
        && copy.head_len < record.head_len
        && copy.stat.modified_ns <= record.stat.modified_ns
}

fn shares_long_start(record: &Record, other: &Record) -> bool {
    other.long_hash.is_some()
        && other.long_hash == record.long_hash
        && !record.is_skipped
        && !record.is_sealed
}

impl Resolver<'_> {
    pub(super) fn kinship(&mut self, candidate: &Unowned<'_>, stream: StreamId) -> io::Result<Kinship> {
        let (file, record) = (candidate.file, self.record(stream)?);
        let may_inherit = self.may_inherit(candidate, stream, &record)?;
        if is_recorded_file(&record, file) && record.displaced_ns.is_some() {
            let is_back = may_inherit && self.check(&record, file)?.is_ok();
            return Ok(if is_back { Kinship::Heir } else { Kinship::None });
        }
        let owner = self.owner(stream, file)?;
        let Some(original) = owner.file() else {
            return self.kinship_with_gone(candidate, stream, &record, may_inherit);
        };
        let is_deleted = matches!(owner, Owner::Deleted(_));
        let mut kinship = self.kinship_with_living(candidate, &record, original, is_deleted)?;
        if is_deleted
            && may_inherit
            && matches!(kinship, Kinship::None | Kinship::Copy(..))
            && matches!(self.comparer.against_record(&record, file, true)?, Match::Full)
        {
            // Its writer may not have let go yet, and what it still writes is in no other file.
            if record.path != file.path && record.is_past_first_line() {
                kinship = Kinship::Hold(Reason::CopyInTheMaking(record.path.clone()));
            } else if record.path == file.path
                && self.comparer.shared(original, file, record.cursor.offset / 2 * 2, u64::MAX)?.first_ended
            {
                return Ok(Kinship::Heir);
            }
        }
        // An archive that is still being written has no end yet.
        let end = matches!(kinship, Kinship::Hold(Reason::CopyInTheMaking(_)))
            .then(|| self.comparer.short_end(file, record.start).ok().flatten());
        self.ensure_unmoved(stream, &record, &owner)?;
        if let Some((offset, crc)) = end.flatten()
            && self.catalog.witness(stream, offset, crc)
        {
            self.amended.push(stream);
        }
        Ok(kinship)
    }

    /// Whether a match with everything that was read would make the file the same stream, and not a twin.
    fn may_inherit(
        &mut self,
        candidate: &Unowned<'_>,
        stream: StreamId,
        record: &Record,
    ) -> io::Result<bool> {
        let (file, has_body) = (candidate.file, record.is_past_first_line());
        // A first line alone may be a header. Then the stream is left to a likelier file, if there is one: by
        // a live log to any new rotation, and by a rotation that is shorter than the stream was to a newer.
        let name = Name::of(&file.path);
        let leads = [Some(record.lead), None].into_iter().filter(|_| !has_body);
        let newest = leads.filter_map(|lead| self.newest_rotations.get(&(family_of(file), lead))).max();
        let has_rotated = newest.is_some() && name.origins().next().is_none();
        if record.path != file.path && name.is_rotation_of(&Name::of(&record.path)) {
            let has_rival = newest.is_some_and(|newest| *newest > name.age(0)) && !record.is_archive;
            return Ok(!has_rival
                || is_recorded_file(record, file)
                || self.comparer.reaches(file, record.stat.size)?);
        }
        let is_untouched = record.is_untouched(&file.stat);
        let is_plausible = if record.path == file.path {
            // A file that was seen to be gone and is then made again may well say the same few lines again.
            let was_never_absent = record.displaced_ns.is_none() || self.displaced.contains(&stream);
            let is_shorter = file.stat.size < record.stat.size && !record.was_overwritten();
            (was_never_absent || is_untouched) && (has_body || !(has_rotated || is_shorter))
        } else {
            let is_unpacked = record.is_archive && file.stat.size == record.cursor.offset;
            (has_kept_time(record, file) && (has_body || is_unpacked))
                || (has_gained_a_number(record, file) && (has_body || is_recorded_file(record, file)))
        };
        let is_long = record.cursor.offset - record.start > LONG_MATCH_BYTES && !record.is_skipped;
        let is_back = is_recorded_file(record, file) && (file.stat.born_ns != 0 || is_untouched);
        Ok((is_long || is_plausible || is_back) && !is_new_version(record, file))
    }

    fn kinship_with_living(
        &mut self,
        candidate: &Unowned<'_>,
        record: &Record,
        original: &File,
        is_deleted: bool,
    ) -> io::Result<Kinship> {
        let file = candidate.file;
        if may_be_snapshot(record, candidate) {
            return self.kinship_of_snapshot(file, record, original);
        }
        let (name, other) = (Name::of(&file.path), Name::of(&record.path));
        let age_ns = self.now_ns.abs_diff(file.stat.modified_ns);
        let is_long = shares_long_start(record, &candidate.record);
        let may_be_copy = if other.is_archive_of(&name) && !record.is_skipped && !record.is_sealed {
            // A live log's name is given to the next generation too.
            name.origins().next().is_some() || has_kept_time(record, file)
        } else if record.path == file.path || other.is_rotation_of(&name) {
            // A rewritten file is read whole, and a live log is no copy of its own past.
            return Ok(Kinship::None);
        } else {
            // A copy is renumbered only after its original has gone.
            // Some tools compress `.1` straight into `.2.gz`, though.
            let made_ns = file.stat.modified_ns.max(file.stat.born_ns);
            let may_be_packing = candidate.record.is_archive
                && !record.is_archive
                && file.stat.modified_ns >= original.stat.modified_ns
                && self.now_ns.abs_diff(made_ns) < MOVING_NS;
            let is_named_so = if is_deleted || may_be_packing {
                name.is_rotation_of(&other)
            } else {
                name.is_made_from(&other)
            };
            let is_near = folder_of(&file.path).starts_with(folder_of(&record.path)) || age_ns < MOVING_NS;
            let is_newer = is_deleted || name.is_archive_of(&other) || !self.is_older(file, original);
            (is_named_so && is_near && is_newer)
                || (is_long && file.stat.size < original.stat.size && age_ns < COPYING_NS)
        };
        if may_be_copy && self.comparer.agrees_so_far(file, &candidate.record, original)? {
            return Ok(Kinship::Hold(Reason::CopyInTheMaking(record.path.clone())));
        } else if !is_long || other.is_rotation_of(&name) {
            return Ok(Kinship::None);
        }
        // The long hash may be of bytes that the original no longer has. Half of its length allows for
        // the shared part ending in a long line.
        let least = record.start + LONG_MATCH_BYTES / 2;
        let shared = self.comparer.shared(file, original, record.start, record.cursor.offset.max(least))?;
        Ok(if shared.lines_end <= least {
            Kinship::None
        } else if shared.lines_end > record.cursor.offset {
            // Skipping now would lose these lines if the original went before it was read.
            Kinship::Hold(Reason::OriginalUnread(record.path.clone()))
        } else {
            Kinship::Copy(shared.lines_end, Reason::LongMatch(record.path.clone()))
        })
    }

    /// A short match could be only a header, so every byte of `file` has to be in `original`.
    fn kinship_of_snapshot(&mut self, file: &File, record: &Record, original: &File) -> io::Result<Kinship> {
        let is_contained = match self.comparer.shared(file, original, record.start, LONG_MATCH_BYTES) {
            // The copy may be all that is left of a damaged archive.
            Err(error) if error.kind() == io::ErrorKind::InvalidData => false,
            shared => shared?.first_ended,
        };
        Ok(if !is_contained {
            Kinship::None
        } else if file.stat.size > record.cursor.offset {
            Kinship::Hold(Reason::OriginalUnread(record.path.clone()))
        } else {
            Kinship::Copy(file.stat.size, Reason::EarlierCopy(record.path.clone()))
        })
    }

    fn kinship_with_gone(
        &mut self,
        candidate: &Unowned<'_>,
        stream: StreamId,
        record: &Record,
        may_inherit: bool,
    ) -> io::Result<Kinship> {
        let (file, path) = (candidate.file, record.path.clone());
        let (name, other) = (Name::of(&file.path), Name::of(&record.path));
        let may_be_copy = record.path != file.path && !other.is_rotation_of(&name);
        let is_rotation = may_be_copy && name.is_rotation_of(&other);
        let is_long = may_be_copy && shares_long_start(record, &candidate.record);
        if may_inherit && is_short_copy(record, &candidate.record) {
            return Ok(Kinship::Heir);
        } else if !(may_inherit || is_rotation || is_long) {
            return Ok(Kinship::None);
        }
        let verified = match self.comparer.against_record(record, file, true)? {
            Match::Full if may_inherit => return Ok(Kinship::Heir),
            Match::Full => record.cursor.offset,
            // copytruncate: lines were written, and read, between the copy and the truncate. A short
            // match could be only a header, so then every byte has to be accounted for.
            Match::Shorter { verified, len }
                if is_rotation
                    && self.is_no_later(file, record)
                    && (is_long || verified == len || self.was_read(file, stream, record.start, len)?) =>
            {
                return Ok(Kinship::Copy(len, Reason::EarlierCopy(path)));
            }
            Match::Shorter { verified, .. } | Match::Differs { verified, .. } => verified,
        };
        let is_copy = is_long && verified > record.start + LONG_MATCH_BYTES;
        Ok(if is_copy { Kinship::Copy(verified, Reason::LongMatch(path)) } else { Kinship::None })
    }

    /// Whether `file` was there before `other` was made, and so cannot have been copied from it.
    pub(super) fn is_older(&self, file: &File, other: &File) -> bool {
        let made_ns = if file.stat.born_ns == 0 { file.stat.modified_ns } else { file.stat.born_ns };
        // A birth in the future shows that the clock has gone back, and then times prove nothing.
        (1..=self.now_ns.saturating_add(SKEW_NS)).contains(&other.stat.born_ns)
            && made_ns.min(file.stat.modified_ns) < other.stat.born_ns
    }

    /// Whether `file` was finished by the last write that `record` knows of. If not, it may be a later
    /// generation that says the same again.
    fn is_no_later(&self, file: &File, record: &Record) -> bool {
        // A write in the future shows that the clock has gone back.
        (file.stat.modified_ns..=self.now_ns.saturating_add(SKEW_NS)).contains(&record.stat.modified_ns)
    }

    /// Whether every byte of the short `file`, from `start` to `len`, was read from `stream`.
    fn was_read(&mut self, file: &File, stream: StreamId, start: u64, len: u64) -> io::Result<bool> {
        let Some(crc) = self.catalog.crc_before(stream, len) else { return Ok(false) };
        Ok(self.comparer.short_end(file, start)? == Some((len, crc)))
    }
}
