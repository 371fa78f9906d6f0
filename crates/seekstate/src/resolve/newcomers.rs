//! Decides the files that own no stream: each waits, or is an heir, a copy, a twin or new.

use std::cmp::Reverse;
use std::io;

use super::kinship::{COPYING_NS, Kinship, is_short_copy};
use super::owners::{Owner, is_new_version, is_recorded_file};
use super::relatives::has_kept_time;
use super::{Resolver, Unowned, changed_meanwhile, family_of};
use crate::catalog::Key;
use crate::compare::Match;
use crate::name::{folder_of, name_of};
use crate::{Age, Begin, Decision, File, LONG_MATCH_BYTES, Name, Reason, Record, StreamId, Verdict};

/// Four days: less than the time for which a record outlives its file.
const ERA_NS: i64 = 4 * 86_400 * 1_000_000_000;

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
        !is_short_copy(record, &candidate.record),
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
                self.inherit(candidate, stream, record);
                return true;
            }
        }
        false
    }

    pub(super) fn admit_newcomers(&mut self, mut unowned: Vec<Unowned<'a>>) {
        let unreadable = self.unreadable.values().flatten().map(|file| (*file, None));
        for (file, lead) in unowned.iter().map(|it| (it.file, Some(it.record.lead))).chain(unreadable) {
            let name = Name::of(&file.path);
            if name.origins().next().is_some() {
                let newest = self.newest_rotations.entry((family_of(file), lead)).or_insert(Age::OLDEST);
                *newest = name.age(0).max(newest.clone());
            }
        }
        // An original has to be known before its copy is looked at, and an older generation has first choice.
        unowned.sort_by_cached_key(|Unowned { file, record, .. }| {
            let name = Name::of(&file.path);
            let age = (name.stamps() > 0).then(|| Box::new(name.age(0)));
            (name.stamps(), name.is_backup(), age, record.is_archive, file.stat.born_ns)
        });
        for candidate in unowned {
            let index = candidate.index;
            if let Err(error) = self.admit(candidate) {
                self.fail(index, error);
            }
        }
    }

    fn admit(&mut self, candidate: Unowned<'a>) -> io::Result<()> {
        let (mut hold, mut heirs, mut copies) = (None, Vec::new(), Vec::new());
        for stream in self.relatives(&candidate) {
            match self.kinship(&candidate, stream)? {
                Kinship::Hold(reason) => hold = hold.or(Some(reason)),
                Kinship::Heir => heirs.push((stream, self.record(stream)?)),
                Kinship::Copy(offset, reason) => copies.push((offset, reason)),
                Kinship::None => {}
            }
        }
        let copy = copies.into_iter().min_by_key(|(offset, _)| Reverse(*offset));
        let heir = (heirs.into_iter().min_by_key(|(_, record)| Reverse(claim(record, &candidate))))
            .filter(|(_, record)| copy.as_ref().is_none_or(|(offset, _)| *offset <= record.cursor.offset));
        let proven = heir.as_ref().map(|(_, record)| record);
        let hold = match hold
            .filter(|_| proven.is_none_or(|it| it.cursor.offset - it.start <= LONG_MATCH_BYTES))
        {
            None => self.wait_for_the_unseen(&candidate, proven.is_some_and(Record::is_past_first_line))?,
            hold => hold,
        };
        match (hold, heir) {
            (Some(reason), _) => self.pass(candidate.index, Verdict::Hold, reason),
            (None, Some((stream, record))) if self.is_last_resort(&candidate, stream, &record) => {
                self.pass(candidate.index, Verdict::Hold, Reason::OriginalUnread(record.path));
            }
            (None, Some((stream, record))) => self.inherit(&candidate, stream, record),
            (None, None) => self.begin(candidate, copy)?,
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
        } else if self.unreadable.is_empty() || name.origins().next().is_none() {
            return Ok(None);
        } else if !is_proven && self.rotating.contains(&family_of(file)) {
            return Err(changed_meanwhile());
        }
        let is_fresh = self.now_ns.abs_diff(file.stat.modified_ns) < COPYING_NS;
        let is_original = |original: &&File| {
            let other = Name::of(&original.path);
            let fits = !self.is_older(file, original) && (file.stat.size <= original.stat.size || is_fresh);
            name.is_archive_of(&other)
                || (fits && !is_proven && !candidate.record.is_archive && name.is_rotation_of(&other))
        };
        let failed = self.unreadable.get(&family_of(file));
        let Some(original) = failed.and_then(|failed| failed.iter().copied().find(is_original)) else {
            return Ok(None);
        };
        // An archive of it has to wait with it.
        self.unreadable.entry(family_of(file)).or_default().push(file);
        Ok(Some(Reason::OriginalUnread(original.path.clone())))
    }

    /// Whether the log of the rotation `file` was empty in this scan and no longer is. With no birth time,
    /// `file` may by now be a copy of those new lines, under the name and inode of the one that was found.
    fn has_log_filled(&mut self, file: &File) -> io::Result<bool> {
        if file.stat.inode == 0 || file.stat.has_exact_birth() || !Name::of(&file.path).is_numbered() {
            return Ok(false);
        }
        let Some(log) = self.empty_logs.get(&family_of(file)) else { return Ok(false) };
        let record = Record::new(log, 0, &[], false, self.now_ns);
        Ok(self.comparer.contents.locate(self.catalog.origin, &record)?.is_some_and(|it| it.stat.size > 0))
    }

    fn inherit(&mut self, candidate: &Unowned<'_>, stream: StreamId, record: Record) {
        // The recorded head can cover unread bytes that a copy lacks.
        if candidate.record.head_len < record.head_len && !record.is_sealed {
            let head = (candidate.record.head_len, candidate.record.head_hash);
            self.catalog.update(stream, |record| (record.head_len, record.head_hash) = head);
        }
        self.assign(candidate.index, stream, candidate.record.is_archive, Reason::Continues(record.path));
    }

    /// Starts a new stream, after the bytes of which the file is a `copy`.
    fn begin(&mut self, candidate: Unowned<'a>, copy: Option<(u64, Reason)>) -> io::Result<()> {
        let Unowned { index, file, mut record } = candidate;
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
        self.comparer.begin_at(&mut record, file, offset)?;

        let disowned = self.disowned.remove(&index);
        let id = id_for(&record, disowned.as_ref().map_or(self.catalog.origin, |(stream, _)| *stream));
        let (verdict, reason) = match (copy, disowned) {
            (Some((_, reason)), _) => (Verdict::Copy, reason),
            (None, Some((_, reason))) => (Verdict::Changed, reason),
            (None, None) => self.twin_or_new(&record),
        };
        let offset = record.cursor.offset;
        let stream = self.catalog.add(id, record);
        self.owners.insert(stream, Owner::Scanned(file));
        self.decisions[index] = Some(Decision { verdict, reason, stream: Some(stream), offset });
        Ok(())
    }

    fn twin_or_new(&self, record: &Record) -> (Verdict, Reason) {
        let mut alike = self.catalog.find(Key::Lead(record.lead)).take(8);
        match alike.find(|(_, other)| (other.head(), other.salt) == (record.head(), record.salt)) {
            Some((_, twin)) => (Verdict::Twin, Reason::ShortMatch(twin.path.clone())),
            None => (Verdict::New, Reason::UnknownHead),
        }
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
