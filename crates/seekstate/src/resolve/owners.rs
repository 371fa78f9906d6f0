//! Confirms which streams are still in the files that held them.

use std::collections::HashMap;
use std::io;

use super::heirs::{MAX_CANDIDATES, is_past_first_line};
use super::{Resolver, Unowned};
use crate::catalog::Key;
use crate::compare::Match;
use crate::name::folder_of;
use crate::record::OVERWRITTEN;
use crate::{CheckMethod, Decision, File, LONG_MATCH_BYTES, Name, Reason, Record, StreamId};

/// Up to this length, checking everything costs about as much as opening the file.
const SMALL_BYTES: u64 = 256 << 10;

/// What has become of a stream's file.
#[derive(Clone)]
pub(super) enum Owner {
    Alive(File),
    /// Deleted, but still open, and so perhaps still being written.
    Deleted(File),
    /// Gone, or no longer holding the stream.
    Gone,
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
        || (was.size, was.modified_ns) == (is.size, is.modified_ns)
        || record.cursor.offset - record.start > LONG_MATCH_BYTES
        || Name::of(&file.path).is_rotation_of(&Name::of(&record.path));
    is.inode != 0 && was.is_same_file(is) && is_vouched_for
}

/// Whether `file` could be a later rotation, with the inode and the header of the one that `record` describes.
fn may_be_a_successor(record: &Record, file: &File) -> bool {
    let has_exact_birth = file.stat.born_ns % 1_000_000_000 != 0;
    !has_exact_birth
        && file.stat.size != record.stat.size
        && (1..=LONG_MATCH_BYTES).contains(&(record.cursor.offset - record.start))
        && Name::of(&file.path).is_rotated(|| true)
}

/// Whether the check method takes `file` for a new version of `record`, whatever its bytes are.
pub(super) fn is_new_version(record: &Record, file: &File) -> bool {
    match file.settings.check {
        CheckMethod::Endpoint => false,
        CheckMethod::Entire => record.stat.size != file.stat.size,
        CheckMethod::Modtime => {
            (record.stat.size, record.stat.modified_ns) != (file.stat.size, file.stat.modified_ns)
        }
    }
}

impl Resolver<'_> {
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
            let Some((stream, record)) = found else {
                self.replaced.extend(at_path.map(|(stream, _)| (index, stream)));
                continue;
            };
            let (record, is_archive) = (record.clone(), record.is_archive);
            match self.check(&record, file) {
                // It can still claim the stream, but so can a longer match.
                Ok(Ok(_)) if may_be_a_successor(&record, file) => {
                    self.contested.push((index, stream));
                    vacated.push(stream);
                }
                Ok(Ok(reason)) => self.assign(index, stream, is_archive, reason),
                Ok(Err(reason)) => {
                    self.disown(stream);
                    self.disowned.insert(index, (stream, reason));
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
            if !matches!(self.owners.get(&stream), Some(Owner::Alive(_)))
                && unsure.binary_search(&stream).is_err()
            {
                self.displace(stream);
            }
        }
    }

    /// Looks again at the numbered rotations that a new one could have been made from. The scan may have seen
    /// one before it was compressed and renumbered, or may have failed to read what has taken its place.
    pub(super) fn look_for_shifted(&mut self, unowned: &[Unowned]) {
        let mut unconfirmed: HashMap<_, Vec<StreamId>> = HashMap::new();
        for candidate in unowned {
            let file = &self.files[candidate.index];
            let (name, folder, lead) = (Name::of(&file.path), folder_of(&file.path), candidate.record.lead);
            // A family that is known to be rotating waits for the next scan anyway.
            if !name.is_numbered() || self.rotating.contains(&(folder.as_os_str(), name.family().to_vec())) {
                continue;
            }
            let streams = unconfirmed.entry((folder, name.family().to_vec(), lead)).or_insert_with(|| {
                let mut alike: Vec<_> = (self.catalog.in_family(folder, name.family()))
                    .filter(|(id, record)| record.lead == lead && !self.owners.contains_key(id))
                    .filter(|(_, record)| Name::of(&record.path).is_numbered())
                    .map(|(id, record)| (Name::of(&record.path).age(0), id))
                    .collect();
                alike.sort_unstable();
                alike.into_iter().rev().take(MAX_CANDIDATES).map(|(_, id)| id).collect()
            });
            if let Err(error) = streams.iter().try_for_each(|stream| self.displace_if_shifted(*stream, file))
            {
                self.fail(candidate.index, error);
            }
        }
    }

    /// Fails if there is no telling whether `stream` has left its file, and `rotation` holds what was read of it.
    fn displace_if_shifted(&mut self, stream: StreamId, rotation: &File) -> io::Result<()> {
        let record = self.record(stream)?;
        if !Name::of(&rotation.path).is_rotation_of(&Name::of(&record.path)) {
            return Ok(());
        }
        match self.owner(stream, rotation) {
            Ok(Owner::Alive(_)) => {}
            Ok(Owner::Deleted(_) | Owner::Gone) => self.displace(stream),
            Err(error) => {
                if is_past_first_line(&record)
                    && matches!(self.comparer.against_record(&record, rotation, true)?, Match::Full)
                {
                    return Err(error);
                }
            }
        }
        Ok(())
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

    /// Leaves each contested stream where it was if its file could not be read to the end of the contest.
    pub(super) fn restore_undecided(&mut self) {
        for (index, stream) in std::mem::take(&mut self.contested) {
            if self.is_unreadable(index) && self.displaced.remove(&stream) {
                let path = &self.files[index].path;
                self.catalog
                    .update(stream, |record| (record.displaced_ns, record.path) = (None, path.clone()));
            }
        }
    }

    fn is_unreadable(&self, index: usize) -> bool {
        matches!(self.decisions[index], Some(Decision { reason: Reason::Unreadable(_), .. }))
    }

    /// Cuts the tie to each lost stream whose inode the candidate has reused, so that none reads on in it.
    pub(super) fn disown_former_tenants(&mut self, candidate: &Unowned) {
        let file = &self.files[candidate.index];
        let tenants =
            self.catalog.find(Key::DisplacedInode { stat: &file.stat, lead: candidate.record.lead });
        let is_unsure = self.is_unreadable(candidate.index);
        let former: Vec<_> = tenants.filter(|_| !is_unsure).map(|(stream, _)| stream).collect();
        former.into_iter().for_each(|stream| self.disown(stream));
    }

    fn displace(&mut self, stream: StreamId) {
        let now_ns = self.now_ns;
        if self.catalog.get(stream).is_some_and(|record| record.displaced_ns.is_none()) {
            self.catalog.update(stream, |record| record.displaced_ns = Some(now_ns));
            self.displaced.insert(stream);
        }
    }

    /// What has become of the file of `stream`, which is looked for if it was not in the scan. `like`
    /// lends its settings to that file.
    pub(super) fn owner(&mut self, stream: StreamId, like: &File) -> io::Result<Owner> {
        if let Some(owner) = self.owners.get(&stream) {
            return Ok(owner.clone());
        }
        let record = self.record(stream)?;
        let mut owner = Owner::Gone;
        if let Some(found) = self.comparer.contents.locate(stream, &record)? {
            let file = File { path: record.path.clone(), stat: found.stat, ..like.clone() };
            let has_other_salt = record.salt != file.settings.salt_for(&file.path);
            // An open file is found by its inode, which a new live log may have reused.
            let name = Name::of(&record.path);
            let live = self.scanned.get(&(folder_of(&record.path).as_os_str(), name.family()));
            let is_reused = live.is_some_and(|live| {
                live.stat.inode != 0 && live.stat.is_same_file(&file.stat) && !is_recorded_file(&record, live)
            });
            if is_recorded_file(&record, &file) && !is_reused {
                if has_other_salt || self.check(&record, &file)?.is_ok() {
                    owner = if found.is_deleted { Owner::Deleted(file) } else { Owner::Alive(file) };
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
}
