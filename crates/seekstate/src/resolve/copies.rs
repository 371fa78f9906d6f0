//! A file that repeats what was read is held until it differs, passes the old seek pointer, or rests.
//!
//! Mirrors and compressors write a log's bytes a second time: under a scratch name, or over the log itself.
//! Until they have finished, the file looks like a new log that starts as an old one did.

use std::io;
use std::time::Duration;

use super::owners::Owner;
use super::{Resolver, Unowned};
use crate::catalog::Key;
use crate::compare::Match;
use crate::name::{folder_of, name_of};
use crate::{Begin, CheckMethod, File, LONG_MATCH_BYTES, Name, Reason, Record, StreamId, WINDOW_BYTES};

/// A file that has not changed for this long has rested.
const REST: Duration = Duration::from_secs(3);
/// The same for a scratch file, or a long one that its writer still has open: a network may have stalled.
const LONG_REST: Duration = Duration::from_secs(20);
/// A short file that goes on repeating for longer than this is a log that says the same again.
pub(super) const MAX_SHORT_HOLD: Duration = Duration::from_secs(10);
/// Any few of the long streams that start alike will do.
const MAX_LONG_ORIGINALS: usize = 8;

/// Whether `file` is hidden, and named after the log of `record`, as rsync's `.app.log.x7Qa2B` is, and its
/// `.~tmp~/app.log` with `--delay-updates`.
fn is_scratch_for(record: &Record, file: &File) -> bool {
    let stem = Name::of(&record.path).sourcetype().into_owned();
    let name = name_of(&file.path);
    let is_staged = is_in_hidden_folder(file) && folder_of(folder_of(&file.path)) == folder_of(&record.path);
    name.strip_prefix(b".")
        .or(is_staged.then_some(name))
        .is_some_and(|name| name.starts_with(stem.as_bytes()))
}

fn is_in_hidden_folder(file: &File) -> bool {
    name_of(folder_of(&file.path)).starts_with(b".")
}

/// Whether `file` is hidden and ends in the six letters that `mkstemp` chooses.
fn has_temporary_name(file: &File) -> bool {
    let name = name_of(&file.path).split_last_chunk::<6>();
    matches!(name, Some(([b'.', _, .., b'.'], letters)) if letters.iter().all(u8::is_ascii_alphanumeric))
}

/// The names that `name` extends, as `app.log.1f3a.partial` extends `app.log`.
fn extended_names(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memrchr_iter(b'.', name).take(2).map(|dot| &name[..dot])
}

impl Resolver<'_> {
    /// Why the candidate has to wait, if it may be an unfinished copy of one of its `related` streams or of
    /// another.
    pub(super) fn hold_unfinished_copy(
        &mut self,
        candidate: &Unowned<'_>,
        related: &[StreamId],
    ) -> io::Result<Option<Reason>> {
        let Unowned { file, record: own, .. } = candidate;
        let (name, folder) = (name_of(&file.path), folder_of(&file.path));
        let is_hidden = name.starts_with(b".") || is_in_hidden_folder(file);
        let has_rested = !is_hidden && self.idle_by_wall_clock(file) >= LONG_REST;
        if has_rested || file.begin != Begin::Start || file.settings.check != CheckMethod::Endpoint {
            return Ok(None);
        }
        let overwritten_size = self.catalog.holds.get(&file.path).and_then(|hold| hold.overwritten_size);
        if own.is_sealed || overwritten_size == Some(file.stat.size) {
            return Ok(self.wait_for_rest(file, false, Duration::MAX));
        }
        let mut originals = related.to_vec();
        let long = self.catalog.find(Key::LongHead(own.head_hash)).take(MAX_LONG_ORIGINALS);
        originals.extend(long.map(|(stream, _)| stream));
        for name in extended_names(name) {
            originals.extend(self.latest(Key::Path { folder, name }));
        }
        if is_hidden {
            originals.extend(
                [Key::Lead(own.lead), Key::DisplacedLead(own.lead)].map(|it| self.latest(it)).concat(),
            );
        }
        originals.sort_unstable();
        originals.dedup();
        for stream in originals {
            if let Some(reason) = self.hold_for(candidate, stream)? {
                return Ok(Some(reason));
            }
        }
        // Its events would have a name for their source that it is about to lose.
        Ok(has_temporary_name(file).then(|| self.wait_for_rest(file, false, MAX_SHORT_HOLD)).flatten())
    }

    fn hold_for(&mut self, candidate: &Unowned<'_>, stream: StreamId) -> io::Result<Option<Reason>> {
        let (Unowned { file, record: own, .. }, record) = (candidate, self.record(stream)?);
        let is_alike = (record.lead, record.salt, record.start) == (own.lead, own.salt, own.start);
        if !is_alike || record.is_skipped || record.is_sealed || self.is_own_past(&record, file) {
            return Ok(None);
        }
        let (is_in_place, is_scratch) = (record.path == file.path, is_scratch_for(&record, file));
        let is_rotation = self.is_rotation(file, &record);
        let is_named_after = is_scratch
            || is_rotation
            || extended_names(name_of(&file.path)).any(|name| name == name_of(&record.path));
        let is_packed =
            own.is_archive && !record.is_archive && own.stat.modified_ns >= record.stat.modified_ns;
        if !(is_in_place || is_named_after || is_packed || record.long_hash.is_some()) {
            return Ok(None);
        }
        let owner = self.owner(stream, file)?;
        let is_repeating = match owner.file().filter(|_| !(is_in_place && matches!(owner, Owner::Deleted(_))))
        {
            // One that is a mere start of its log is held for as long as the log is there.
            Some(original) if is_rotation && file.stat.size <= original.stat.size => false,
            Some(original) if self.comparer.agrees_so_far(file, own, original)? => {
                if is_scratch {
                    return Ok(Some(Reason::CopyInTheMaking(record.path)));
                }
                is_named_after || is_packed || file.stat.size < original.stat.size
            }
            // The log is about to be replaced by this later version of it.
            Some(original) => {
                (is_scratch || (is_named_after && record.is_past_first_line()))
                    && self.comparer.agrees_so_far(original, &record, file)?
            }
            // A rotation has the bytes that the log had, or the file was finished before they were.
            None if is_in_place
                && self.newest_rotations.contains_key(&(self.family_of(file), Some(own.lead))) =>
            {
                false
            }
            None if is_rotation
                && self.is_no_later(file, &record)
                && file.stat.modified_ns != record.stat.modified_ns =>
            {
                false
            }
            None => match self.comparer.against_anchors(&record, file) {
                Ok(Match::Shorter { .. }) => true,
                Ok(Match::Full) => {
                    is_scratch || (!own.is_archive && !record.is_archive && file.stat.size < record.stat.size)
                }
                Ok(Match::Differs { .. }) => false,
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => true,
                Err(error) if error.kind() == io::ErrorKind::InvalidData => false,
                Err(error) => return Err(error),
            },
        };
        let is_bounded = own.long_hash.is_none() && !is_scratch && !is_rotation;
        let most = if is_bounded { MAX_SHORT_HOLD } else { Duration::MAX };
        Ok(is_repeating.then(|| self.wait_for_rest(file, is_scratch, most)).flatten())
    }

    /// Why `file` has to wait, if it no longer holds the stream of `record` but still ends as that did. A
    /// file that is overwritten from its start, as by `rsync --inplace`, is two logs' bytes until that is done.
    pub(super) fn hold_half_overwritten(&mut self, record: &Record, file: &File) -> Option<Reason> {
        if file.settings.check != CheckMethod::Endpoint
            || file.stat.size < record.stat.size
            || self.idle_by_wall_clock(file) >= LONG_REST
        {
            return None;
        }
        let has_old_end = file.stat.size == record.stat.size
            || (!record.is_archive
                && record.cursor.offset - record.start > WINDOW_BYTES as u64
                && !record.is_short_copy
                && matches!(self.comparer.window_matches(record, file, record.cursor), Ok(Some(true))));
        let reason = has_old_end.then(|| self.wait_for_rest(file, false, Duration::MAX))??;
        self.catalog.holds.note(file, self.uptime).overwritten_size = Some(file.stat.size);
        Some(reason)
    }

    /// Why the new generation `file` has to wait, if an older one of its log is held as half overwritten. Over
    /// SSH a rotation that takes the name of another of the same size looks like that, and is still read first.
    pub(super) fn hold_behind_older_generation(&mut self, file: &File) -> Option<Reason> {
        let is_older = |held: &&File| {
            self.catalog.holds.get(&held.path).is_some_and(|hold| hold.overwritten_size.is_some())
                && Name::of(&held.path).age(0) < Name::of(&file.path).age(0)
        };
        let older = self.unreadable.get(&self.family_of(file))?.iter().copied().find(is_older)?;
        self.wait_for_rest(older, false, MAX_SHORT_HOLD)
    }

    /// Another machine's clock says nothing of how long ago that was here.
    fn idle_by_wall_clock(&self, file: &File) -> Duration {
        let idle_ns = u64::try_from(self.now_ns.saturating_sub(file.stat.modified_ns)).unwrap_or(0);
        Duration::from_nanos(if self.comparer.contents.is_remote() { 0 } else { idle_ns })
    }

    /// Holds `file` until it has rested, and for no longer than `most` in all.
    fn wait_for_rest(&mut self, file: &File, is_scratch: bool, most: Duration) -> Option<Reason> {
        let hold = *self.catalog.holds.note(file, self.uptime);
        let idle = self.uptime.saturating_sub(hold.changed).max(self.idle_by_wall_clock(file));
        let may_be_stalled = is_scratch
            || (idle >= REST
                && file.stat.size >= LONG_MATCH_BYTES
                && self.comparer.contents.has_writer(file));
        let rest = if may_be_stalled { LONG_REST } else { REST };
        let left = rest.saturating_sub(idle).min(most.saturating_sub(self.uptime.saturating_sub(hold.since)));
        (!left.is_zero()).then_some(Reason::Unfinished(left))
    }
}
