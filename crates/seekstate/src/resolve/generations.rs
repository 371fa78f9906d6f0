//! Two generations of a log are two streams, whatever they say.
//!
//! A log that repeats one line all day has the same bytes in each generation. Only the order in which its
//! files were written tells them from copies.

use std::io;
use std::path::Path;

use super::Resolver;
use crate::name::folder_of;
use crate::{File, Name, Record, SKEW_NS, Stat};

/// The most of an archive that is decompressed only to learn its length.
const MAX_MEASURED_BYTES: u64 = 64 << 20;

/// Whether two files are generations of one log in this order. A copy is written after its original, whichever
/// name it gets, so the names and the times have to agree.
fn are_in_order((earlier, was): (&Name<'_>, &Stat), (later, is): (&Name<'_>, &Stat)) -> bool {
    // A copy that keeps its original's time is born after that.
    let is_original = |name: &Name<'_>, stat: &Stat| {
        !name.is_archive() && stat.has_exact_birth() && stat.born_ns <= stat.modified_ns
    };
    let is_born_later = was.born_ns < is.born_ns && is_original(earlier, was) && is_original(later, is);
    (was.modified_ns < is.modified_ns || (was.modified_ns == is.modified_ns && is_born_later))
        && earlier.precedes(later)
}

/// Whether `file` is a generation that came after that of `record`.
pub(super) fn is_later_generation(record: &Record, file: &File) -> bool {
    let (was, is) = (Name::of(&record.path), Name::of(&file.path));
    folder_of(&record.path).starts_with(folder_of(&file.path))
        && are_in_order((&was, &record.stat), (&is, &file.stat))
}

impl Resolver<'_> {
    /// Whether the stream of `record` is in a rotation of `file`. A log is no copy of its own past.
    pub(super) fn is_own_past(&self, record: &Record, file: &File) -> bool {
        Name::of(&record.path).is_rotation_of(&Name::of(&file.path))
            || self.is_shaped_after(&record.path, &file.path)
    }

    /// Whether `path` has a shape that the log at `log` is known to rotate to.
    pub(super) fn is_shaped_after(&self, path: &Path, log: &Path) -> bool {
        self.catalog.shapes.rotated_from(path) == Some(log)
    }

    /// Whether both paths have shapes of one log.
    pub(super) fn are_shaped_alike(&self, path: &Path, other: &Path) -> bool {
        self.catalog.shapes.rotated_from(path).is_some_and(|log| self.is_shaped_after(other, log))
    }

    /// Whether `file` is a generation that came before the one in `other`.
    pub(super) fn is_earlier_generation(&self, file: &File, other: &File) -> bool {
        let (is, theirs) = (Name::of(&file.path), Name::of(&other.path));
        if self.is_shaped_after(&file.path, &other.path) {
            return self.is_older(file, other);
        } else if theirs.stamps() == 0 && is.is_made_from(&theirs) {
            return is.stamps() > 0 && !is.is_backup() && self.is_older(file, other);
        }
        folder_of(&file.path) == folder_of(&other.path)
            && are_in_order((&is, &file.stat), (&theirs, &other.stat))
    }

    /// Whether `log` was written after its rotation `file` was made, and is no longer than that. It has
    /// then been truncated since, and has said the same again.
    pub(super) fn was_refilled(&mut self, log: &File, file: &File, is_archive: bool) -> io::Result<bool> {
        let (name, other) = (Name::of(&file.path), Name::of(&log.path));
        let is_rotation = name.stamps() > other.stamps() && !name.is_backup() && name.is_made_from(&other);
        // A write sets a file's time just before its size.
        let was_written_later = file.stat.modified_ns < log.stat.modified_ns
            && log.stat.modified_ns <= self.now_ns.saturating_add(SKEW_NS)
            && log.stat.is_settled(self.now_ns);
        Ok(match is_archive {
            _ if !(is_rotation && was_written_later) => false,
            false => log.stat.size <= file.stat.size,
            true => log.stat.size <= MAX_MEASURED_BYTES && self.comparer.reaches(file, log.stat.size)?,
        })
    }

    /// Whether `file` was there before `other` was made, and so cannot have been copied from it.
    pub(super) fn is_older(&self, file: &File, other: &File) -> bool {
        let made_ns = if file.stat.born_ns == 0 { file.stat.modified_ns } else { file.stat.born_ns };
        // A birth in the future shows that the clock has gone back, and then times prove nothing.
        (1..=self.now_ns.saturating_add(SKEW_NS)).contains(&other.stat.born_ns)
            && made_ns.min(file.stat.modified_ns) < other.stat.born_ns
    }

    /// Whether the rotation `file` is older than the plain file of `record`, and so is no copy of that.
    pub(super) fn was_there_before(&self, file: &File, record: &Record) -> bool {
        let original = File { stat: record.stat, ..file.clone() };
        let is_exact = file.stat.has_exact_birth() && record.stat.has_exact_birth();
        // A mirror's copy is born after its last write, and says nothing of when its log was.
        let is_original = record.stat.born_ns <= record.stat.modified_ns;
        is_exact
            && is_original
            && !record.is_archive
            && !Name::of(&file.path).is_backup()
            && self.is_older(file, &original)
    }

    /// Whether `file` was finished by the last write that `record` knows of. If not, it may be a later
    /// generation that says the same again.
    pub(super) fn is_no_later(&self, file: &File, record: &Record) -> bool {
        // A write in the future shows that the clock has gone back.
        (file.stat.modified_ns..=self.now_ns.saturating_add(SKEW_NS)).contains(&record.stat.modified_ns)
    }
}
