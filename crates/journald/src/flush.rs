//! Recognises the entries that journald has copied from `/run` to `/var`, which it calls a flush. It does no I/O.
//!
//! A copy is in another file, and has another number. It keeps its boot and its monotonic time, and while journald
//! writes to `/run` it writes nowhere else. So an entry in `/var` is a copy of one that was read if it lies within
//! the times that were read from a file in `/run`.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use fishweir_event::Changes;
use fishweir_event::codec::{self, CodecError};
use serde::{Deserialize, Serialize};

use crate::ExportEntry;
use crate::listing::JournalFile;

const VERSION: u8 = 1;
const KEY: &str = "runtime:";

/// What is known of a file in `/run`.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct RuntimeFile {
    /// The name of its folder, which is the same in `/var`. Each namespace has its own, and its own flush.
    journal: String,
    /// The time of its first entry. Finding that in `/var` shows that the file was flushed, and not vacuumed.
    first_time_us: u64,
    is_flushed: bool,
    read: Option<Times>,
}

/// The monotonic times of consecutive entries.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Times {
    boot: u128,
    first_us: u64,
    last_us: u64,
    /// How many entries of the time `last_us` were read, less their copies so far. Lines that a program writes at
    /// once share a time, and only some of them may have been read.
    at_last: u64,
}

#[derive(Default)]
pub(crate) struct RuntimeFiles {
    by_file: HashMap<u128, RuntimeFile>,
    unsaved: BTreeSet<u128>,
}

fn journal_of(path: &Path) -> &str {
    path.parent().and_then(Path::file_name).and_then(|name| name.to_str()).unwrap_or_default()
}

fn boot_and_time(entry: ExportEntry<'_>) -> Option<(u128, u64)> {
    Some((entry.cursor_part(b'b')?, entry.cursor_part(b'm')?.try_into().ok()?))
}

impl RuntimeFiles {
    pub(crate) fn load(cursors: &[(String, Vec<u8>)]) -> Result<Self, CodecError> {
        let mut files = Self::default();
        for (key, value) in cursors {
            if let Some(id) = key.strip_prefix(KEY).and_then(|id| u128::from_str_radix(id, 16).ok()) {
                files.by_file.insert(id, codec::decode_versioned(VERSION, value)?);
            }
        }
        Ok(files)
    }

    pub(crate) fn save(&mut self, changes: &mut Changes) -> Result<(), CodecError> {
        while let Some(id) = self.unsaved.pop_first() {
            let value = self.by_file.get(&id).map(|it| codec::encode_versioned(VERSION, it)).transpose()?;
            changes.cursors.push((format!("{KEY}{id:032x}"), value));
        }
        Ok(())
    }

    /// Takes note of a file in `/run`. If its entries so far are skipped, so will their copies be.
    pub(crate) fn list(&mut self, JournalFile { path, header, .. }: &JournalFile, is_skipped: bool) {
        if header.entries == 0 || self.by_file.contains_key(&header.file_id) {
            return;
        }
        let (boot, last_us) = (header.last_boot_id, header.last_monotonic_us);
        let file = RuntimeFile {
            journal: journal_of(path).to_owned(),
            first_time_us: header.first_time_us,
            is_flushed: false,
            read: is_skipped.then_some(Times { boot, first_us: 0, last_us, at_last: u64::MAX }),
        };
        self.by_file.insert(header.file_id, file);
        self.unsaved.insert(header.file_id);
    }

    pub(crate) fn forget(&mut self, id: u128) {
        self.unsaved.extend(self.by_file.remove(&id).map(|_| id));
    }

    /// Whether the file's copy has been found. It is `None` for a file that was not in `/run`.
    pub(crate) fn is_flushed(&self, id: u128) -> Option<bool> {
        self.by_file.get(&id).map(|file| file.is_flushed)
    }

    /// Takes note of an entry that was read from the file `id` in `/run`. Unless its number `is_next`, journald has
    /// written elsewhere since the entry before it, and the times between the two prove nothing.
    pub(crate) fn add(&mut self, id: u128, entry: ExportEntry<'_>, is_next: bool) {
        let (Some(file), Some((boot, time_us))) = (self.by_file.get_mut(&id), boot_and_time(entry)) else {
            return;
        };
        match file.read.as_mut().filter(|read| is_next && read.boot == boot && read.last_us <= time_us) {
            Some(read) if read.last_us == time_us => read.at_last = read.at_last.saturating_add(1),
            Some(read) => (read.last_us, read.at_last) = (time_us, 1),
            None => file.read = Some(Times { boot, first_us: time_us, last_us: time_us, at_last: 1 }),
        }
        self.unsaved.insert(id);
    }

    /// Whether `entry`, of the file at `path` in `/var`, has been read from `/run`. Ask once for each entry.
    pub(crate) fn is_copy(&mut self, path: &Path, entry: ExportEntry<'_>) -> bool {
        if self.by_file.is_empty() {
            return false;
        }
        let Some((boot, time_us)) = boot_and_time(entry) else { return false };
        let (journal, wall_us, mut is_copy) = (journal_of(path), entry.cursor_part(b't'), false);
        for (id, file) in self.by_file.iter_mut().filter(|(_, file)| file.journal == journal) {
            if !file.is_flushed && wall_us == Some(file.first_time_us.into()) {
                file.is_flushed = true;
                self.unsaved.insert(*id);
            }
            let Some(read) = file.read.as_mut().filter(|read| !is_copy && read.boot == boot) else {
                continue;
            };
            is_copy = (read.first_us..read.last_us).contains(&time_us);
            if time_us == read.last_us && read.at_last > 0 {
                (read.at_last, is_copy) = (read.at_last - 1, true);
                self.unsaved.insert(*id);
            }
        }
        is_copy
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::export::tests::with_entry;
    use crate::header::Header;

    fn at<T>(boot: u8, time_us: u64, with: impl FnOnce(ExportEntry<'_>) -> T) -> T {
        let cursor = format!("s=1;i=1;b={boot:x};m={time_us:x};t={:x};x=1", 1000 + time_us);
        with_entry(&[("__CURSOR", cursor.as_bytes())], with)
    }

    /// A file that begins at the time 10, of which these entries were read before a restart.
    fn after_reading(entries: &[(u64, bool)]) -> RuntimeFiles {
        let (mut files, mut changes) = (RuntimeFiles::default(), Changes::default());
        let header = Header { file_id: 7, entries: 9, first_time_us: 1010, ..Header::default() };
        files.list(&JournalFile { path: "/run/m/system.journal".into(), header, is_runtime: true }, false);
        entries.iter().for_each(|&(time_us, is_next)| at(1, time_us, |entry| files.add(7, entry, is_next)));
        files.save(&mut changes).unwrap();
        let saved: Vec<_> = changes.cursors.into_iter().map(|(key, value)| (key, value.unwrap())).collect();
        RuntimeFiles::load(&saved).unwrap()
    }

    fn is_copy(files: &mut RuntimeFiles, journal: &str, boot: u8, time_us: u64) -> bool {
        at(boot, time_us, |entry| files.is_copy(format!("/var/{journal}/system.journal").as_ref(), entry))
    }

    #[test]
    fn only_as_many_entries_are_copies_as_were_read() {
        let mut files = after_reading(&[(10, false), (11, true), (12, true), (12, true)]);
        assert!(!is_copy(&mut files, "m.shop", 1, 10) && !is_copy(&mut files, "m", 2, 11));
        assert_eq!(files.is_flushed(7), Some(false));
        let copies = [9, 10, 11, 12, 12, 12, 13].map(|time_us| is_copy(&mut files, "m", 1, time_us));
        assert_eq!(copies, [false, true, true, true, true, false, false]);
        assert_eq!(files.is_flushed(7), Some(true));
    }

    #[test]
    fn what_journald_wrote_to_var_between_two_entries_is_no_copy() {
        let mut files = after_reading(&[(10, false), (20, false)]);
        assert_eq!([15, 20].map(|time_us| is_copy(&mut files, "m", 1, time_us)), [false, true]);
    }

    #[test]
    fn a_file_of_version_1_is_read() {
        let saved = b"\x01\x01m\x05\x01\x01\x02\x03\x04\x06";
        let files = RuntimeFiles::load(&[("runtime:ff".to_owned(), saved.to_vec())]).unwrap();
        let read = Some(Times { boot: 2, first_us: 3, last_us: 4, at_last: 6 });
        assert_eq!(
            files.by_file[&255],
            RuntimeFile { journal: "m".into(), first_time_us: 5, is_flushed: true, read }
        );
    }
}
