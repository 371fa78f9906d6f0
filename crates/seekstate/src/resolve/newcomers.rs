//! Decides the files that continue no stream: each is a copy, a twin or new.

use std::io;

use super::owners::Owner;
use super::{Resolver, Unowned, changed_meanwhile};
use crate::catalog::Key;
use crate::compare::Match;
use crate::name::folder_of;
use crate::{Begin, Decision, File, LONG_MATCH_BYTES, Name, Reason, Record, StreamId, Verdict};

/// A copy that is shorter than its original counts as still being made for this long after a write.
const COPYING_NS: u64 = 5_000_000_000;
/// A copy in an unrelated folder waits this long after a write for its original to be truncated or removed.
/// After that it is more likely another program's log that says the same.
const MOVING_NS: u64 = 60_000_000_000;
/// How far a file's times may be ahead of the scan's, which is taken first and perhaps on another machine.
const SKEW_NS: i64 = 60_000_000_000;
/// Four days: less than the time for which a record outlives its file.
const ERA_NS: i64 = 4 * 86_400 * 1_000_000_000;

/// What a file is to one known stream.
enum Kinship {
    None,
    Hold(Reason),
    /// Everything before the offset is delivered through that stream.
    Copy(u64, Reason),
}

impl Resolver<'_> {
    pub(super) fn admit_newcomers(&mut self, mut unowned: Vec<Unowned>) {
        unowned.retain(|candidate| self.decisions[candidate.index].is_none());
        // An original has to be known before its copy is looked at.
        unowned.sort_by_cached_key(|candidate| {
            let file = &self.files[candidate.index];
            (Name::of(&file.path).origins().count(), candidate.record.is_archive, file.stat.born_ns)
        });
        for candidate in unowned {
            let index = candidate.index;
            if let Err(error) = self.admit(candidate) {
                self.fail(index, error);
            }
        }
    }

    fn admit(&mut self, mut candidate: Unowned) -> io::Result<()> {
        let (index, file) = (candidate.index, &self.files[candidate.index]);
        // It may hold the bytes of the file that went, which only the next scan can show.
        let name = Name::of(&file.path);
        if name.origins().next().is_some()
            && self.rotating.contains(&(folder_of(&file.path).as_os_str(), name.family().to_vec()))
        {
            return Err(changed_meanwhile());
        }
        if let Some(original) = self.unreadable_original(&candidate) {
            self.pass(index, Verdict::Hold, Reason::OriginalUnread(original.path.clone()));
            // An archive of it has to wait with it.
            let family = (folder_of(&file.path).as_os_str(), name.family().to_vec());
            self.unreadable.entry(family).or_default().push(file);
            return Ok(());
        }
        let mut copy: Option<(u64, Reason)> = None;
        for stream in self.relatives(&candidate) {
            match self.kinship(&candidate, stream)? {
                Kinship::Hold(reason) => {
                    self.pass(index, Verdict::Hold, reason);
                    return Ok(());
                }
                Kinship::Copy(offset, reason)
                    if copy.as_ref().is_none_or(|(longest, _)| offset > *longest) =>
                {
                    copy = Some((offset, reason));
                }
                Kinship::Copy(..) | Kinship::None => {}
            }
        }

        let record = &mut candidate.record;
        let mut offset = copy.as_ref().map_or(0, |(offset, _)| *offset);
        match file.begin {
            Begin::Start => {}
            _ if record.is_archive => (record.is_sealed, offset) = (true, 0),
            _ => offset = offset.max(self.comparer.last_line_end(file)?),
        }
        record.is_skipped = file.begin == Begin::Skip;
        record.is_spent = matches!(copy, Some((len, Reason::EarlierCopy(_))) if len == offset)
            && record.long_hash.is_none()
            && !record.is_sealed;
        self.comparer.begin_at(record, file, offset)?;

        let disowned = self.disowned.remove(&index);
        let id = id_for(record, disowned.as_ref().map_or(self.catalog.origin, |(stream, _)| *stream));
        let (verdict, reason) = match (copy, disowned) {
            (Some((_, reason)), _) => (Verdict::Copy, reason),
            (None, Some((_, reason))) => (Verdict::Changed, reason),
            (None, None) => self.twin_or_new(record),
        };
        let offset = record.cursor.offset;
        let stream = self.catalog.add(id, candidate.record);
        self.owners.insert(stream, Owner::Alive(file.clone()));
        self.decisions[index] = Some(Decision { verdict, reason, stream: Some(stream), offset });
        Ok(())
    }

    /// A file of this scan that could not be read, and of which the candidate may be a copy in the making.
    fn unreadable_original(&self, candidate: &Unowned) -> Option<&File> {
        let file = &self.files[candidate.index];
        let name = Name::of(&file.path);
        let failed = self.unreadable.get(&(folder_of(&file.path).as_os_str(), name.family().to_vec()))?;
        failed.iter().copied().find(|original| {
            let original_name = Name::of(&original.path);
            let could_be_copy = !self.is_older(file, original) && file.stat.size <= original.stat.size;
            name.is_archive_of(&original_name)
                || (could_be_copy && !candidate.record.is_archive && name.is_rotation_of(&original_name))
        })
    }

    /// Whether `file` was there before `other` was made, and so cannot have been copied from it.
    pub(super) fn is_older(&self, file: &File, other: &File) -> bool {
        let made_ns = if file.stat.born_ns == 0 { file.stat.modified_ns } else { file.stat.born_ns };
        // A birth in the future shows that the clock has gone back, and then times prove nothing.
        (1..=self.now_ns.saturating_add(SKEW_NS)).contains(&other.stat.born_ns)
            && made_ns.min(file.stat.modified_ns) < other.stat.born_ns
    }

    fn twin_or_new(&self, record: &Record) -> (Verdict, Reason) {
        let mut alike = self.catalog.find(Key::Lead(record.lead)).take(8);
        match alike.find(|(_, other)| (other.head(), other.salt) == (record.head(), record.salt)) {
            Some((_, twin)) => (Verdict::Twin, Reason::ShortMatch(twin.path.clone())),
            None => (Verdict::New, Reason::UnknownHead),
        }
    }

    fn kinship(&mut self, candidate: &Unowned, stream: StreamId) -> io::Result<Kinship> {
        let file = &self.files[candidate.index];
        let record = self.record(stream)?;
        let (name, other_name) = (Name::of(&file.path), Name::of(&record.path));
        // A rewritten file is read whole, and a live log is no copy of its own past.
        if record.path == file.path || other_name.is_rotation_of(&name) {
            return Ok(Kinship::None);
        }
        let is_rotation = name.is_rotation_of(&other_name);
        let is_long = candidate.record.long_hash.is_some()
            && candidate.record.long_hash == record.long_hash
            && !record.is_skipped
            && !record.is_sealed;
        match self.owner(stream, file)? {
            Owner::Alive(original) | Owner::Deleted(original) => {
                let could_be_copy = name.is_archive_of(&other_name) || !self.is_older(file, &original);
                let is_related = folder_of(&file.path).starts_with(folder_of(&record.path))
                    || self.now_ns.abs_diff(file.stat.modified_ns) < MOVING_NS;
                let is_being_made = file.stat.size < original.stat.size
                    && self.now_ns.abs_diff(file.stat.modified_ns) < COPYING_NS;
                if ((is_rotation && could_be_copy && is_related) || (is_long && is_being_made))
                    && self.comparer.agrees_so_far(file, candidate.head(), &original)?
                {
                    // An archive that is still being written has no end yet.
                    if let Ok(Some((end, _))) = self.comparer.short_end(file, record.start)
                        && self.catalog.witness(stream, end)
                    {
                        self.amended.push(stream);
                    }
                    return Ok(Kinship::Hold(Reason::CopyInTheMaking(record.path)));
                }
                let kinship =
                    if is_long { self.copy_of_live(file, &record, &original)? } else { Kinship::None };
                self.ensure_intact(&record, &original).map(|()| kinship)
            }
            Owner::Gone if is_rotation || is_long => {
                self.copy_of_gone(candidate, stream, is_rotation, is_long)
            }
            Owner::Gone => Ok(Kinship::None),
        }
    }

    /// Fails if `original` has been truncated just now, which would hide its likeness to a copy.
    pub(super) fn ensure_intact(&mut self, record: &Record, original: &File) -> io::Result<()> {
        let is_intact = record.is_archive
            || matches!(self.comparer.against_record(record, original, false)?, Match::Full);
        if is_intact { Ok(()) } else { Err(changed_meanwhile()) }
    }

    fn copy_of_live(&mut self, file: &File, record: &Record, original: &File) -> io::Result<Kinship> {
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

    /// Whether all of the candidate was read from a stream that got further than `claimant`, and has lost
    /// its file too. A candidate of just the size that `claimant` had is left to it.
    pub(super) fn is_early_copy_of_another(
        &mut self,
        candidate: &Unowned,
        claimant: &Record,
    ) -> io::Result<bool> {
        let file = &self.files[candidate.index];
        for stream in self.relatives(candidate) {
            let record = self.record(stream)?;
            if record.cursor.offset > claimant.cursor.offset
                && Name::of(&file.path).is_rotation_of(&Name::of(&record.path))
                && matches!(self.owner(stream, file)?, Owner::Gone)
                && let Kinship::Copy(len, _) = self.copy_of_gone(candidate, stream, true, false)?
                && len > claimant.cursor.offset
                && len != claimant.stat.size
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn copy_of_gone(
        &mut self,
        candidate: &Unowned,
        stream: StreamId,
        is_rotation: bool,
        is_long: bool,
    ) -> io::Result<Kinship> {
        let (file, record) = (&self.files[candidate.index], &self.record(stream)?);
        let verified = match self.comparer.against_record(record, file, true)? {
            // copytruncate: lines were written, and read, between the copy and the truncate. A short
            // match could be only a header, so then every byte has to be accounted for.
            Match::Shorter { verified, len }
                if is_rotation
                    && self.is_no_later(file, record)
                    && (is_long || verified == len || self.was_read(file, stream, record.start, len)?) =>
            {
                return Ok(Kinship::Copy(len, Reason::EarlierCopy(record.path.clone())));
            }
            Match::Shorter { verified, .. } | Match::Differs { verified, .. } => verified,
            Match::Full => record.cursor.offset,
        };
        let is_copy = is_long && verified > record.start + LONG_MATCH_BYTES;
        Ok(if is_copy {
            Kinship::Copy(verified, Reason::LongMatch(record.path.clone()))
        } else {
            Kinship::None
        })
    }
}

/// An id from what stays the same if the file is renamed or grows before its first commit.
fn id_for(record: &Record, predecessor: StreamId) -> StreamId {
    let Record { stat, lead, salt, start, .. } = *record;
    // A log that is truncated again and again would come back to an id whose record has expired.
    let era = (stat.modified_ns / ERA_NS).cast_unsigned();
    let numbers = [stat.inode, stat.born_ns.cast_unsigned(), lead, salt, start, era].map(u64::to_le_bytes);
    let id = predecessor.derive(numbers.as_flattened());
    if stat.born_ns == 0 { id.derive(record.path.as_os_str().as_encoded_bytes()) } else { id }
}
