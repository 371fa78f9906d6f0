//! Decides the files that own no stream: each waits, or continues a stream, or is, a copy, a twin or new.

use std::cmp::Reverse;
use std::io;

use super::owners::{Owner, is_new_version, is_recorded_file};
use super::related::has_kept_time;
use super::relation::{Relation, ends_in_head};
use super::{Resolver, Unowned, changed_meanwhile};
use crate::catalog::Key;
use crate::compare::Match;
use crate::name::{folder_of, name_of};
use crate::{Age, Begin, Decision, File, FileVerdict, LONG_MATCH_BYTES, Name, Reason, Record, StreamId};

/// A copy counts as still being made for this long after a write.
const COPYING_NS: u64 = 5_000_000_000;

/// Whether the candidate is a finished rotation with the name and size of `record`, as after a restore from
/// a backup.
fn is_restored(record: &Record, candidate: &Unowned<'_>) -> bool {
    let (file, name) = (candidate.file, Name::of(&record.path));
    (&record.path, record.stat.size, record.is_archive)
        == (&file.path, file.stat.size, candidate.record.is_archive)
        && (record.is_archive || record.cursor.offset == file.stat.size)
        && name.origins().next().is_some()
        && (record.is_past_first_line() || record.is_untouched(&file.stat))
        && !is_new_version(record, file)
}

/// Of two streams that a file continues, the one with the greater claim is its own.
fn claim(record: &Record, candidate: &Unowned<'_>) -> impl Ord + use<> {
    (
        // A first line alone may be a header, so it counts for less than the time that an archive has kept.
        record.is_past_first_line().then_some(record.cursor.offset),
        candidate.record.is_archive && has_kept_time(record, candidate.file),
        record.cursor.offset,
        is_recorded_file(record, candidate.file),
        !ends_in_head(record, &candidate.record),
        record.displaced_ns,
    )
}

impl<'a> Resolver<'a> {
    /// Gives the candidate a displaced stream that it plainly is, and returns whether there was one. That
    /// spares comparing each of a large family with the rest.
    pub(super) fn take_back(&mut self, candidate: &Unowned<'_>) -> bool {
        let (file, lead) = (candidate.file, candidate.record.lead);
        let mut streams = self.latest(Key::DisplacedInode { stat: &file.stat, lead });
        streams.extend(self.latest(Key::DisplacedPath {
            folder: folder_of(&file.path),
            name: name_of(&file.path),
            lead,
        }));
        for stream in streams {
            let Some(record) = self.catalog.get(stream).filter(|it| it.displaced_ns.is_some()).cloned()
            else {
                continue;
            };
            let is_own = if is_recorded_file(&record, file) {
                file.stat.has_exact_birth() && matches!(self.check(&record, file), Ok(Ok(_)))
            } else {
                // A date is given to one generation only, but a number to one after another.
                let is_unique = record.is_untouched(&file.stat) || Name::of(&file.path).is_dated();
                is_restored(&record, candidate)
                    && (is_unique || self.displaced.contains(&stream))
                    && matches!(self.owner(stream, file), Ok(Owner::Gone))
                    && matches!(self.comparer.against_record(&record, file, true), Ok(Match::Full))
            };
            if is_own {
                self.take_over(candidate, stream, record);
                return true;
            }
        }
        false
    }

    pub(super) fn decide_unowned(&mut self, mut unowned: Vec<Unowned<'a>>) {
        let unreadable = self.unreadable.values().flatten().map(|file| (*file, None));
        for (file, lead) in unowned.iter().map(|it| (it.file, Some(it.record.lead))).chain(unreadable) {
            let name = Name::of(&file.path);
            if *self.family_of(file) != *file.path {
                let newest = self.newest_rotations.entry((self.family_of(file), lead)).or_insert(Age::OLDEST);
                *newest = name.age(0).max(newest.clone());
            }
        }
        // An original has to be known before its copy is looked at, and an older generation has first choice.
        unowned.sort_by_cached_key(|Unowned { file, record, .. }| {
            let name = Name::of(&file.path);
            let stamps = name.stamps().max(self.catalog.shapes.rotated_from(&file.path).is_some().into());
            let age = (name.stamps() > 0).then(|| Box::new(name.age(0)));
            (stamps, name.is_backup(), age, record.is_archive, file.stat.born_ns)
        });
        for candidate in unowned {
            let index = candidate.index;
            if let Err(error) = self.admit(candidate) {
                self.fail(index, error);
            }
        }
    }

    fn admit(&mut self, candidate: Unowned<'a>) -> io::Result<()> {
        let (mut hold, mut continued, mut copies) = (None, Vec::new(), Vec::new());
        let related = self.related_streams(&candidate);
        if let Some(reason) = self.hold_unfinished_copy(&candidate, &related)? {
            self.pass(candidate.index, FileVerdict::Hold, reason);
            return Ok(());
        }
        for stream in related {
            match self.relation(&candidate, stream)? {
                Relation::Hold(reason) => hold = hold.or(Some(reason)),
                Relation::Successor => continued.push((stream, self.record(stream)?)),
                Relation::Copy(offset, reason) => copies.push((offset, reason)),
                Relation::Unrelated => {}
            }
        }
        let copy = copies.into_iter().min_by_key(|(offset, _)| Reverse(*offset));
        let predecessor = (continued
            .into_iter()
            .min_by_key(|(_, record)| Reverse(claim(record, &candidate))))
        .filter(|(_, record)| copy.as_ref().is_none_or(|(offset, _)| *offset <= record.cursor.offset));
        let proven = predecessor.as_ref().map(|(_, record)| record);
        let hold = match hold
            .filter(|_| proven.is_none_or(|it| it.cursor.offset - it.start <= LONG_MATCH_BYTES))
        {
            None => self.wait_for_the_unseen(&candidate, proven.is_some_and(Record::is_past_first_line))?,
            hold => hold,
        };
        match (hold, predecessor) {
            (Some(reason), _) => self.pass(candidate.index, FileVerdict::Hold, reason),
            (None, Some((stream, record))) if self.is_last_resort(&candidate, stream, &record) => {
                self.pass(candidate.index, FileVerdict::Hold, Reason::OriginalUnread(record.path));
            }
            (None, Some((stream, record))) => self.take_over(&candidate, stream, record),
            (None, None) => match self.hold_behind_older_generation(candidate.file) {
                Some(reason) => self.pass(candidate.index, FileVerdict::Hold, reason),
                None => self.begin(candidate, copy)?,
            },
        }
        Ok(())
    }

    /// Whether the candidate may be only someone's backup of a live log that has just gone. It then waits
    /// for the next scan, so that the rotation, which can have more, is looked for first.
    fn is_last_resort(&self, candidate: &Unowned<'_>, stream: StreamId, record: &Record) -> bool {
        Name::of(&candidate.file.path).is_backup()
            && !candidate.record.is_archive
            && self.displaced.contains(&stream)
            && Name::of(&record.path).origins().next().is_none()
            && !is_recorded_file(record, candidate.file)
    }

    /// Holds a rotation that may have the bytes of a file which this scan could not read. One that
    /// `is_proven` to continue a stream waits only for the file that it was compressed from.
    fn wait_for_the_unseen(
        &mut self,
        candidate: &Unowned<'a>,
        is_proven: bool,
    ) -> io::Result<Option<Reason>> {
        let (file, name) = (candidate.file, Name::of(&candidate.file.path));
        if !is_proven && self.has_log_filled(file)? {
            return Err(changed_meanwhile());
        } else if self.unreadable.is_empty() || *self.family_of(file) == *file.path {
            return Ok(None);
        } else if !is_proven && self.rotating.contains(&self.family_of(file)) {
            return Err(changed_meanwhile());
        }
        let is_fresh = self.now_ns.abs_diff(file.stat.modified_ns) < COPYING_NS;
        let is_original = |original: &&File| {
            let other = Name::of(&original.path);
            let fits = !self.is_older(file, original) && (file.stat.size <= original.stat.size || is_fresh);
            name.is_archive_of(&other)
                || (fits && !is_proven && !candidate.record.is_archive && name.is_rotation_of(&other))
        };
        let failed = self.unreadable.get(&self.family_of(file));
        let Some(original) = failed.and_then(|failed| failed.iter().copied().find(is_original)) else {
            return Ok(None);
        };
        // An archive of it has to wait with it.
        self.unreadable.entry(self.family_of(file)).or_default().push(file);
        Ok(Some(Reason::OriginalUnread(original.path.clone())))
    }

    /// Whether the log of the rotation `file` was empty in this scan and no longer is. With no birth time,
    /// `file` may by now be a copy of those new lines, under the name and inode of the one that was found.
    fn has_log_filled(&mut self, file: &File) -> io::Result<bool> {
        if file.stat.inode == 0 || file.stat.has_exact_birth() || !Name::of(&file.path).is_numbered() {
            return Ok(false);
        }
        let Some(log) = self.empty_logs.get(&self.family_of(file)) else { return Ok(false) };
        let record = Record::new(log, 0, &[], false, self.now_ns);
        Ok(self.comparer.contents.locate(self.catalog.origin, &record)?.is_some_and(|it| it.stat.size > 0))
    }

    pub(super) fn take_over(&mut self, candidate: &Unowned<'_>, stream: StreamId, record: Record) {
        // The recorded head can cover unread bytes that a copy lacks.
        if candidate.record.head_len < record.head_len && !record.is_sealed {
            let head = (candidate.record.head_len, candidate.record.head_hash);
            self.catalog.update(stream, |record| (record.head_len, record.head_hash) = head);
        }
        self.assign(candidate.index, stream, candidate.record.is_archive, Reason::Continues(record.path));
    }

    /// Starts a new stream, after the bytes of which the file is a `copy`.
    fn begin(&mut self, candidate: Unowned<'a>, copy: Option<(u64, Reason)>) -> io::Result<()> {
        let (id, is_undecodable) = (self.first_id(&candidate), candidate.record.is_sealed);
        let Unowned { index, file, mut record, .. } = candidate;
        let mut offset = copy.as_ref().map_or(0, |(offset, _)| *offset);
        match file.begin {
            Begin::Start => {}
            _ if record.is_archive => (record.is_sealed, offset) = (true, 0),
            _ => offset = offset.max(self.comparer.last_line_end(file)?),
        }
        record.is_skipped = file.begin == Begin::Skip;
        record.is_short_copy = matches!(copy, Some((len, Reason::EarlierCopy(_))) if len == offset)
            && record.long_hash.is_none()
            && !record.is_sealed;
        self.comparer.begin_at(&mut record, file, offset)?;

        let (verdict, reason) = match (copy, self.disowned.remove(&index)) {
            _ if is_undecodable && self.has_unread_lines(file) => (FileVerdict::New, Reason::Undecodable),
            _ if is_undecodable => (FileVerdict::New, Reason::NotText),
            (Some((_, reason)), _) => (FileVerdict::Copy, reason),
            (None, Some(reason)) => (FileVerdict::Changed, reason),
            (None, None) => self.twin_or_new(&record),
        };
        self.begun.push((id, index));
        let offset = record.cursor.offset;
        let stream = self.catalog.add(id, record);
        self.owners.insert(stream, Owner::Scanned(file));
        self.decisions[index] = Some(Decision { verdict, reason, stream: Some(stream), offset });
        Ok(())
    }

    /// Whether `file`, which cannot be read, is a rotation of a log that is followed, and was made of no
    /// file that is known. Compressors keep a file's time.
    fn has_unread_lines(&self, file: &File) -> bool {
        let (folder, name) = (folder_of(&file.path), Name::of(&file.path));
        let family = || {
            let placed = self.catalog.find(Key::Family { folder, family: name.family() });
            placed.chain(self.catalog.find(Key::DisplacedName { folder, family: name.family() }))
        };
        let has_log =
            self.empty_logs.contains_key(&self.family_of(file)) || family().any(|(_, it)| !it.is_sealed);
        let was_read = |it: &Record| {
            it.stat.modified_ns == file.stat.modified_ns && it.cursor.offset >= it.stat.size && !it.is_archive
        };
        file.begin == Begin::Start && has_log && !family().any(|(_, record)| was_read(record))
    }

    fn twin_or_new(&self, record: &Record) -> (FileVerdict, Reason) {
        let mut alike = self.catalog.find(Key::Lead(record.lead)).take(8);
        match alike.find(|(_, other)| (other.head(), other.salt) == (record.head(), record.salt)) {
            Some((_, twin)) => (FileVerdict::Twin, Reason::ShortMatch(twin.path.clone())),
            None => (FileVerdict::New, Reason::UnknownHead),
        }
    }
}
