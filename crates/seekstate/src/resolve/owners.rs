//! Confirms which streams are still in the files that held them.

use std::io;

use super::related::{has_gained_a_number, has_gained_a_time};
use super::{Resolver, changed_meanwhile};
use crate::catalog::Key;
use crate::compare::Match;
use crate::record::OVERWRITTEN;
use crate::{
    CheckMethod, Decision, File, FileVerdict, LONG_MATCH_BYTES, Name, Reason, Record, StreamId, hash,
};

/// Up to this length, checking everything costs about as much as opening the file.
const SMALL_BYTES: u64 = 256 << 10;

/// What has become of a stream's file.
#[derive(Clone)]
pub(super) enum Owner<'a> {
    Scanned(&'a File),
    /// Still there, but not in the scan.
    Unscanned(Box<File>),
    /// Deleted, but still open, and so perhaps still being written.
    Deleted(Box<File>),
    /// Gone, or no longer holding the stream.
    Gone,
}

impl Owner<'_> {
    pub(super) fn file(&self) -> Option<&File> {
        match self {
            Self::Scanned(file) => Some(file),
            Self::Unscanned(file) | Self::Deleted(file) => Some(file),
            Self::Gone => None,
        }
    }
}

/// Whether `file` is the very file that `record` describes, perhaps renamed.
pub(super) fn is_recorded_file(record: &Record, file: &File) -> bool {
    let (was, is) = (&record.stat, &file.stat);
    if record.path == file.path {
        // Device numbers change with reboots and remounts.
        return (was.inode, was.born_ns) == (is.inode, is.born_ns);
    }
    // Without a birth time, the inode may have been reused by a file with the same header.
    let is_vouched_for = is.born_ns != 0
        || record.is_untouched(is)
        || record.cursor.offset - record.start > LONG_MATCH_BYTES
        || Name::of(&file.path).is_rotation_of(&Name::of(&record.path))
        || has_gained_a_number(record, file)
        || has_gained_a_time(record, file);
    is.inode != 0 && was.is_same_file(is) && is_vouched_for
}

/// Whether `file` could be a later rotation, with the inode and the header of the one that `record` describes.
fn may_be_a_successor(record: &Record, file: &File) -> bool {
    !file.stat.has_exact_birth()
        && file.stat.size != record.stat.size
        && record.cursor.offset - record.start <= LONG_MATCH_BYTES
        // An unread stream would lose a contest to any header, so a mere rename starts none.
        && (record.cursor.offset > record.start || record.path == file.path)
        && Name::of(&file.path).is_rotated(|| true)
}

/// Whether the check method takes `file` for a new version of `record`, whatever its bytes are.
pub(super) fn is_new_version(record: &Record, file: &File) -> bool {
    match file.settings.check {
        CheckMethod::Endpoint => false,
        CheckMethod::Entire => record.stat.size != file.stat.size,
        CheckMethod::Modtime => !record.is_untouched(&file.stat),
    }
}

impl<'a> Resolver<'a> {
    pub(super) fn confirm_owners(&mut self, missing: &[StreamId]) {
        let mut vacated = missing.to_vec();
        let mut unsure = Vec::new();
        for (index, file) in self.files.iter().enumerate() {
            let at_path = self.catalog.at(&file.path);
            // A crash between two commits can leave more than one there.
            let here =
                self.catalog.find(Key::path(&file.path)).filter(|(_, record)| record.path == file.path);
            vacated.extend(here.map(|(stream, _)| stream));
            let found = (at_path.into_iter().chain(self.catalog.find(Key::Inode(&file.stat))))
                .find(|(id, record)| is_recorded_file(record, file) && !self.owners.contains_key(id));
            let Some((stream, record)) = found else { continue };
            let (record, is_archive) = (record.clone(), record.is_archive);
            match self.check(&record, file) {
                // It can still claim the stream, but so can a longer match.
                Ok(Ok(_)) if may_be_a_successor(&record, file) => {
                    self.contested.push((index, stream));
                    vacated.push(stream);
                }
                Ok(Ok(reason)) => {
                    self.assign(index, stream, is_archive, reason);
                    let is_short = record.cursor.offset - record.start <= LONG_MATCH_BYTES && !is_archive;
                    let is_in_doubt = record.is_restored && is_short && !record.is_untouched(&file.stat);
                    if is_in_doubt && record.path == file.path {
                        self.barely_read.push((index, stream, record));
                    }
                }
                // The record stays until then, so that a later run knows to wait too.
                Ok(Err(_)) if record.path == file.path && self.holds_half_overwritten(index, &record) => {
                    unsure.push(stream);
                }
                Ok(Err(reason)) => {
                    self.disown(stream);
                    self.disowned.insert(index, reason);
                    vacated.push(stream);
                }
                Err(error) => {
                    // One that has left its path must be found there no more, whatever became of it.
                    unsure.extend((record.path == file.path).then_some(stream));
                    self.fail(index, error);
                }
            }
        }
        unsure.sort_unstable();
        for stream in vacated {
            if !matches!(self.owners.get(&stream), Some(Owner::Scanned(_)))
                && unsure.binary_search(&stream).is_err()
            {
                self.displace(stream);
            }
        }
    }

    fn holds_half_overwritten(&mut self, index: usize, record: &Record) -> bool {
        let reason = self.hold_half_overwritten(record, &self.files[index]);
        reason.map(|reason| self.pass(index, FileVerdict::Hold, reason)).is_some()
    }

    /// Whether the file that held `record` still does, with the reason either way.
    pub(crate) fn check(&mut self, record: &Record, file: &File) -> io::Result<Result<Reason, Reason>> {
        let (was, is) = (&record.stat, &file.stat);
        if record.is_current(file) {
            return Ok(Ok(Reason::SameStat));
        }
        if is.size < was.size {
            return Ok(Err(Reason::Shorter));
        }
        if is_new_version(record, file) {
            return Ok(Err(Reason::CheckMethod));
        }
        let is_rewritten = is.size == was.size && is.modified_ns != was.modified_ns;
        let is_small = !record.is_archive && record.cursor.offset - record.start <= SMALL_BYTES;
        let whole = is_rewritten || is_small || file.settings.check == CheckMethod::Entire;
        Ok(match self.comparer.against_record(record, file, whole)? {
            Match::Full => Ok(if whole { Reason::PrefixMatches } else { Reason::EndpointsMatch }),
            Match::Shorter { .. } => Err(Reason::Shorter),
            Match::Differs { reason, .. } => Err(reason),
        })
    }

    /// Cuts the tie between `stream` and a file that no longer holds it. If that file comes to hold the
    /// same bytes again, they were written again.
    fn disown(&mut self, stream: StreamId) {
        self.catalog.update(stream, |record| record.stat.inode = OVERWRITTEN);
        self.amended.push(stream);
        self.owners.insert(stream, Owner::Gone);
    }

    /// Leaves each contested stream where it was if the contest could not be read to its end.
    pub(super) fn restore_undecided(&mut self) {
        for (index, stream) in std::mem::take(&mut self.contested) {
            if self.is_undecided(index) && self.displaced.remove(&stream) {
                let path = &self.files[index].path;
                self.catalog
                    .update(stream, |record| (record.displaced_ns, record.path) = (None, path.clone()));
            }
        }
    }

    fn is_undecided(&self, index: usize) -> bool {
        matches!(
            self.decisions[index],
            Some(Decision {
                reason: Reason::Unreadable(_) | Reason::OriginalUnread(_) | Reason::Unfinished(_),
                ..
            })
        )
    }

    /// Cuts the tie to each lost stream whose inode the file at `index` has reused, so that none reads on
    /// in it.
    pub(super) fn disown_reused_inode(&mut self, index: usize, lead: u64) {
        let stat = &self.files[index].stat;
        let earlier = [lead, hash::NO_LEAD]
            .into_iter()
            .flat_map(|lead| self.catalog.find(Key::DisplacedInode { stat, lead }));
        let former: Vec<_> =
            earlier.filter(|_| !self.is_undecided(index)).map(|(stream, _)| stream).collect();
        former.into_iter().for_each(|stream| self.disown(stream));
    }

    fn displace(&mut self, stream: StreamId) {
        let now_ns = self.now_ns;
        if self.catalog.get(stream).is_some_and(|record| record.displaced_ns.is_none()) {
            self.catalog.update(stream, |record| record.displaced_ns = Some(now_ns));
            self.displaced.insert(stream);
            self.latest.clear();
        }
    }

    /// What has become of the file of `stream`, which is looked for if it was not in the scan. `like`
    /// lends its settings to that file.
    pub(super) fn owner(&mut self, stream: StreamId, like: &File) -> io::Result<Owner<'a>> {
        if let Some(owner) = self.owners.get(&stream) {
            return Ok(owner.clone());
        }
        let record = self.record(stream)?;
        let mut owner = Owner::Gone;
        if let Some(found) = self.comparer.contents.locate(stream, &record)? {
            // The path has been given to yet another file since the scan, with the inode that the stream's had.
            let is_stale = record.path == like.path
                && found.stat.inode != like.stat.inode
                && found.stat.inode == record.stat.inode;
            if is_stale && !self.comparer.contents.is_open(&record) {
                return Err(changed_meanwhile());
            }
            let file = File { path: record.path.clone(), stat: found.stat, ..like.clone() };
            let has_other_salt = record.salt != file.settings.salt_for(&file.path);
            // An open file is found by its inode, which a file of the scan may have reused. If the stream is
            // displaced, that file has to win it like any other.
            let holder = self.inodes.get(&(file.stat.device, file.stat.inode));
            let is_reused =
                holder.is_some_and(|it| record.displaced_ns.is_some() || !is_recorded_file(&record, it));
            if is_recorded_file(&record, &file) && !is_reused {
                if has_other_salt || self.check(&record, &file)?.is_ok() {
                    owner = if found.is_deleted { Owner::Deleted } else { Owner::Unscanned }(Box::new(file));
                } else {
                    self.disown(stream);
                }
            }
        }
        if matches!(owner, Owner::Gone) {
            self.displace(stream);
        }
        self.owners.insert(stream, owner.clone());
        Ok(owner)
    }

    /// Fails if `stream` has left its `owner` since that was looked at. Its bytes may then be in the very
    /// file that it was compared with.
    pub(super) fn ensure_unmoved(
        &mut self,
        stream: StreamId,
        record: &Record,
        owner: &Owner<'_>,
    ) -> io::Result<()> {
        let Some(file) = owner.file().filter(|_| !matches!(owner, Owner::Deleted(_))) else { return Ok(()) };
        // Each look at another machine is a round trip, so its quiet rotations are taken on trust.
        if self.comparer.contents.is_remote()
            && record.is_settled
            && Name::of(&file.path).is_rotated(|| false)
        {
            return Ok(());
        }
        let found = self.comparer.contents.locate(stream, record)?;
        let is_unmoved = match found.filter(|it| !it.is_deleted && it.stat.inode == file.stat.inode) {
            None => false,
            Some(found) if record.is_archive || (record.is_settled && found.stat == record.stat) => true,
            Some(found) => {
                found.stat.size >= file.stat.size
                    && matches!(self.comparer.against_record(record, file, false)?, Match::Full)
            }
        };
        if is_unmoved { Ok(()) } else { Err(changed_meanwhile()) }
    }
}
