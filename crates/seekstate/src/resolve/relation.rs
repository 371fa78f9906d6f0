//! What one file is to one known stream.

use std::io;

use super::copies::MAX_SHORT_HOLD;
use super::generations::is_later_generation;
use super::owners::{Owner, is_new_version, is_recorded_file};
use super::related::{
    has_gained_a_number, has_gained_a_time, has_kept_time, is_packed_beside, may_be_snapshot,
};
use super::{Resolver, Unowned};
use crate::compare::Match;
use crate::name::folder_of;
use crate::{File, LONG_MATCH_BYTES, Name, Reason, Record, StreamId, hash};

/// A copy in an unrelated folder waits this long after a write for its original to be truncated or removed.
/// After that it is more likely another program's log that says the same.
const MOVING_NS: u64 = 60_000_000_000;
/// How soon a truncated log has to have its bytes back for a copy over it to be the likelier cause.
const AT_ONCE_NS: u64 = 1_000_000_000;

pub(super) enum Relation {
    Unrelated,
    /// The file has to wait for the stream's own.
    Hold(Reason),
    /// Everything before the offset is delivered through the stream.
    Copy(u64, Reason),
    /// The file has all that was read of the stream, which has lost its own.
    Successor,
}

/// With nothing read, the first line has to do for a copy that stops short of the recorded head. It was
/// then finished before the last write that the record knows of.
pub(super) fn ends_in_head(record: &Record, copy: &Record) -> bool {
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
    pub(super) fn relation(&mut self, candidate: &Unowned<'_>, stream: StreamId) -> io::Result<Relation> {
        let (file, record) = (candidate.file, self.record(stream)?);
        let may_continue = self.may_continue(candidate, stream, &record)?;
        if is_recorded_file(&record, file) && record.displaced_ns.is_some() {
            let is_back = may_continue && self.check(&record, file)?.is_ok();
            return Ok(if is_back { Relation::Successor } else { Relation::Unrelated });
        }
        if is_later_generation(&record, file) && !is_recorded_file(&record, file) {
            return Ok(Relation::Unrelated);
        }
        let owner = self.owner(stream, file)?;
        let Some(original) = owner.file() else {
            return self.relation_to_gone(candidate, stream, &record, may_continue);
        };
        let is_deleted = matches!(owner, Owner::Deleted(_));
        let mut relation = self.relation_to_present(candidate, &record, original, is_deleted)?;
        if is_deleted
            && may_continue
            && matches!(relation, Relation::Unrelated | Relation::Copy(..))
            && matches!(self.comparer.against_record(&record, file, true)?, Match::Full)
        {
            // Its writer may not have let go yet, and what it still writes is in no other file.
            if record.path != file.path
                && (record.is_past_first_line() || self.comparer.agrees_so_far(original, &record, file)?)
            {
                relation = Relation::Hold(Reason::CopyInTheMaking(record.path.clone()));
            } else if record.path == file.path
                && self.comparer.shared(original, file, record.cursor.offset / 2 * 2, u64::MAX)?.first_ended
            {
                return Ok(Relation::Successor);
            }
        }
        // An archive that is still being written has no end yet.
        let end = matches!(relation, Relation::Hold(Reason::CopyInTheMaking(_)))
            .then(|| self.comparer.short_end(file, record.start).ok().flatten());
        self.ensure_unmoved(stream, &record, &owner)?;
        if let Some((offset, crc)) = end.flatten()
            && self.catalog.note_copy_end(stream, offset, crc)
        {
            self.amended.push(stream);
        }
        Ok(relation)
    }

    /// Whether rotation could have turned the file of `record` into `file`, by their paths.
    pub(super) fn is_rotation(&self, file: &File, record: &Record) -> bool {
        Name::of(&file.path).is_rotation_of(&Name::of(&record.path))
            || self.is_shaped_after(&file.path, &record.path)
    }

    /// Whether a match with everything that was read would make the file the same stream, and not a twin.
    fn may_continue(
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
        let newest = leads.filter_map(|lead| self.newest_rotations.get(&(self.family_of(file), lead))).max();
        let has_rotated = newest.is_some() && name.origins().next().is_none();
        if record.path != file.path && self.is_rotation(file, record) {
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
            // A copy over a log empties it first, and soon has all of it again, mostly with more.
            let absent_ns = record.displaced_ns.map_or(0, |since_ns| self.now_ns.abs_diff(since_ns));
            let has_more = file.stat.size > record.cursor.offset;
            // The head can vouch for more than was read.
            let is_known = has_body || u64::from(record.head_len) > record.cursor.offset - record.start;
            let is_copied_over =
                is_known && absent_ns < if has_more { MAX_SHORT_HOLD.as_nanos() as u64 } else { AT_ONCE_NS };
            (was_never_absent || is_untouched || is_copied_over) && (has_body || !(has_rotated || is_shorter))
        } else {
            let is_unpacked = record.is_archive && file.stat.size == record.cursor.offset;
            (has_kept_time(record, file) && (has_body || is_unpacked))
                || is_packed_beside(record, candidate)
                || (has_gained_a_time(record, file) && is_recorded_file(record, file))
                || (has_body
                    && self.are_shaped_alike(&file.path, &record.path)
                    && record.stat.modified_ns <= file.stat.modified_ns)
                || (has_gained_a_number(record, file) && (has_body || is_recorded_file(record, file)))
        };
        let is_long = record.cursor.offset - record.start > LONG_MATCH_BYTES && !record.is_skipped;
        let is_back = is_recorded_file(record, file) && (file.stat.born_ns != 0 || is_untouched);
        Ok((is_long || is_plausible || is_back) && !is_new_version(record, file))
    }

    fn relation_to_present(
        &mut self,
        candidate: &Unowned<'_>,
        record: &Record,
        original: &File,
        is_deleted: bool,
    ) -> io::Result<Relation> {
        let file = candidate.file;
        if may_be_snapshot(record, candidate) {
            return self.relation_of_snapshot(file, record, original);
        }
        let (name, other) = (Name::of(&file.path), Name::of(&record.path));
        let age_ns = self.now_ns.abs_diff(file.stat.modified_ns);
        let is_long = shares_long_start(record, &candidate.record);
        let is_other_generation = record.is_archive == candidate.record.is_archive
            && self.are_shaped_alike(&file.path, &record.path);
        let may_be_copy = if other.is_archive_of(&name) && !record.is_skipped && !record.is_sealed {
            // A live log's name is given to the next generation too.
            name.origins().next().is_some() || has_kept_time(record, file)
        } else if record.path == file.path || self.is_own_past(record, file) {
            // A rewritten file is read whole.
            return Ok(Relation::Unrelated);
        } else {
            // A copy is renumbered only after its original has gone.
            // Some tools compress `.1` straight into `.2.gz`, though.
            let made_ns = file.stat.modified_ns.max(file.stat.born_ns);
            let may_be_packing = candidate.record.is_archive
                && !record.is_archive
                && file.stat.modified_ns >= original.stat.modified_ns
                && self.now_ns.abs_diff(made_ns) < MOVING_NS;
            let is_named_so = self.is_shaped_after(&file.path, &record.path)
                || if is_deleted || may_be_packing {
                    name.is_rotation_of(&other)
                } else {
                    name.is_made_from(&other)
                };
            let is_near = folder_of(&file.path).starts_with(folder_of(&record.path)) || age_ns < MOVING_NS;
            let is_newer = is_deleted || name.is_archive_of(&other) || !self.is_older(file, original);
            is_named_so && is_near && is_newer
        };
        if (may_be_copy || is_long)
            && !is_deleted
            && self.was_refilled(original, file, candidate.record.is_archive)?
        {
            return Ok(Relation::Unrelated);
        } else if may_be_copy && self.comparer.agrees_so_far(file, &candidate.record, original)? {
            return Ok(Relation::Hold(Reason::CopyInTheMaking(record.path.clone())));
        } else if !is_long
            || is_other_generation
            || self.is_own_past(record, file)
            || self.is_earlier_generation(file, original)
        {
            return Ok(Relation::Unrelated);
        }
        // The long hash may be of bytes that the original no longer has. Half of its length allows for
        // the shared part ending in a long line.
        let least = record.start + LONG_MATCH_BYTES / 2;
        let shared = self.comparer.shared(file, original, record.start, record.cursor.offset.max(least))?;
        Ok(if shared.lines_end <= least {
            Relation::Unrelated
        } else if shared.lines_end > record.cursor.offset {
            // Skipping now would lose these lines if the original went before it was read.
            Relation::Hold(Reason::OriginalUnread(record.path.clone()))
        } else {
            Relation::Copy(shared.lines_end, Reason::LongMatch(record.path.clone()))
        })
    }

    /// A short match could be only a header, so every byte of `file` has to be in `original`.
    fn relation_of_snapshot(
        &mut self,
        file: &File,
        record: &Record,
        original: &File,
    ) -> io::Result<Relation> {
        let is_contained = match self.comparer.shared(file, original, record.start, LONG_MATCH_BYTES) {
            // The copy may be all that is left of a damaged archive.
            Err(error) if error.kind() == io::ErrorKind::InvalidData => false,
            shared => shared?.first_ended,
        };
        Ok(if !is_contained {
            Relation::Unrelated
        } else if file.stat.size > record.cursor.offset {
            Relation::Hold(Reason::OriginalUnread(record.path.clone()))
        } else {
            Relation::Copy(file.stat.size, Reason::EarlierCopy(record.path.clone()))
        })
    }

    fn relation_to_gone(
        &mut self,
        candidate: &Unowned<'_>,
        stream: StreamId,
        record: &Record,
        may_continue: bool,
    ) -> io::Result<Relation> {
        let (file, path) = (candidate.file, record.path.clone());
        let may_be_copy = record.path != file.path && !self.is_own_past(record, file);
        let is_rotation = may_be_copy && self.is_rotation(file, record);
        let is_long = may_be_copy && shares_long_start(record, &candidate.record);
        if may_continue && ends_in_head(record, &candidate.record) {
            return Ok(Relation::Successor);
        } else if !(may_continue || is_rotation || is_long) {
            return Ok(Relation::Unrelated);
        }
        let verified = match self.comparer.against_record(record, file, true)? {
            Match::Full if may_continue => return Ok(Relation::Successor),
            _ if is_rotation && self.was_there_before(file, record) => return Ok(Relation::Unrelated),
            Match::Full => record.cursor.offset,
            // copytruncate: lines were written, and read, between the copy and the truncate. A short
            // match could be only a header, so then every byte has to be accounted for.
            Match::Shorter { verified, len }
                if is_rotation
                    && self.is_no_later(file, record)
                    && (is_long || verified == len || self.was_read(file, stream, record.start, len)?) =>
            {
                return Ok(Relation::Copy(len, Reason::EarlierCopy(path)));
            }
            Match::Shorter { verified, .. } | Match::Differs { verified, .. } => verified,
        };
        let is_copy = is_long && verified > record.start + LONG_MATCH_BYTES;
        Ok(if is_copy { Relation::Copy(verified, Reason::LongMatch(path)) } else { Relation::Unrelated })
    }

    /// Whether every byte of the short `file`, from `start` to `len`, was read from `stream`.
    fn was_read(&mut self, file: &File, stream: StreamId, start: u64, len: u64) -> io::Result<bool> {
        let Some(crc) = self.catalog.crc_before(stream, len) else { return Ok(false) };
        Ok(self.comparer.short_end(file, start)? == Some((len, crc)))
    }
}
