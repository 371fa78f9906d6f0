//! Looks for a log that has been rotated to where no pattern leads, and keeps to the trails that it finds.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fishweir_event::StreamId;
use fishweir_seekstate::{Begin, File, LONG_MATCH_BYTES, Name, Record, Stat};

use super::Tracker;
use crate::source::pattern::Cover;
use crate::source::pool::{Lookup, Need, is_missing};
use crate::source::trails::Trail;
use crate::source::walk::Walked;
use crate::volume::{Kind, Volume};

/// The most sub-folders, and the most sibling folders, that are searched.
const MAX_FOLDERS: usize = 128;
/// The same on another machine, where each takes several round trips.
const MAX_REMOTE_FOLDERS: usize = 16;
/// The most files whose bytes are compared with one stream.
const MAX_COMPARED: usize = 256;
/// Some file systems and compressors keep a time only to two seconds.
const ROUNDING_NS: i64 = 2_000_000_000;
/// Folders with these words in their names are searched first.
const OLD_WORDS: [&str; 12] = [
    "old", "older", "olddir", "archiv", "archive", "archived", "rotate", "rotated", "rotation", "backup",
    "bak", "history",
];

#[derive(Default)]
struct Listing {
    /// The likeliest first.
    folders: Vec<OsString>,
    /// By the log that they are, or could be rotations of.
    files: HashMap<Vec<u8>, Vec<OsString>>,
}

/// Many logs can go at once, so a folder is listed once a scan.
#[derive(Default)]
struct Listings {
    by_folder: HashMap<PathBuf, Listing>,
    /// The names of the logs whose files are kept. A folder may have millions of others.
    logs: HashSet<Vec<u8>>,
}

/// What came of looking for one stream.
enum Search {
    Found(Trail),
    /// A file that might be the one could not be read.
    Unsure,
    Over,
}

impl Listings {
    fn of(&mut self, folder: &Path, volume: &mut dyn Volume) -> &Listing {
        self.by_folder.entry(folder.into()).or_insert_with(|| {
            let mut listing = Listing::default();
            for (name, kind) in volume.list(folder).unwrap_or_default() {
                // Anyone can put a file in a folder for temporary ones.
                if kind == Kind::Folder && !name.as_bytes().starts_with(b".") && name != "tmp" {
                    listing.folders.push(name);
                } else if kind == Kind::File && !self.logs.is_empty() {
                    let parsed = Name::new(name.as_bytes());
                    let logs = parsed.logs().chain([name.as_bytes().into()]);
                    for log in logs.filter(|log| self.logs.contains(&**log)) {
                        listing.files.entry(log.into_owned()).or_default().push(name.clone());
                    }
                }
            }
            listing.folders.sort_unstable_by(|a, b| b.cmp(a));
            listing.folders.sort_by_cached_key(|name| !is_for_old_logs(name));
            listing
        })
    }
}

/// Such as `2027-01`, which Log4j and Logback make for each month or day.
fn is_dated(folder: &OsStr) -> bool {
    matches!(folder.as_bytes(), [b'2', b'0', b'0'..=b'9', b'0'..=b'9', rest @ ..]
        if rest.iter().all(|byte| byte.is_ascii_digit() || b"-_.".contains(byte)))
}

fn is_for_old_logs(folder: &OsStr) -> bool {
    let name = folder.to_string_lossy().to_ascii_lowercase();
    let mut words = name.split(|letter: char| !letter.is_ascii_alphabetic());
    let is_old = |word: &str| {
        let mut rests = OLD_WORDS.iter().filter_map(|old| word.strip_prefix(old));
        rests.any(|rest| matches!(rest, "" | "s" | "log" | "logs"))
    };
    is_dated(folder) || words.any(is_old)
}

/// Whether `file` could only be the stream of `record`, given that it has the stream's bytes.
fn is_credible(record: &Record, log: &Path, file: &File) -> bool {
    let (was, is) = (record.stat(), &file.stat);
    let is_same_file = was.inode != 0 && was.is_same_file(is);
    let is_as_late = is.modified_ns >= was.modified_ns.saturating_sub(ROUNDING_NS);
    // A first line alone may be a header, which every log of its kind has.
    let has_body = record.is_past_first_line();
    let (home, folder) = (log.parent().unwrap_or(log), file.path.parent().unwrap_or(log));
    // Few bytes could be a header of several lines. They take no time to copy, so a file that was there
    // well before they were written is another log.
    let is_elder = record.cursor().offset < LONG_MATCH_BYTES
        && (1..was.modified_ns.saturating_sub(ROUNDING_NS)).contains(&is.born_ns)
        && is.born_ns != was.born_ns;
    if is_same_file && is.born_ns != 0 {
        true
    } else if is_elder {
        false
    } else if Name::of(&file.path).is_rotation_of(&Name::of(log)) {
        let is_near = folder.starts_with(home) || folder.file_name().is_some_and(is_for_old_logs);
        is_as_late && (has_body || is_same_file || is_near)
    } else {
        // It has the name of another writer's log. Only one that was made after the last write is not.
        let is_later = !(1..was.modified_ns).contains(&is.born_ns);
        // Within a folder a log is renamed, or else copied and truncated. One that was deleted is neither.
        let was_deleted = folder == home && was.inode != 0 && !record.was_overwritten();
        let is_long = record.cursor().offset >= LONG_MATCH_BYTES;
        is_as_late && (is_same_file || (has_body && is_later && (is_long || !was_deleted)))
    }
}

impl Tracker {
    /// Looks for the streams that have lost their files. Returns whether that has given a new trail, which
    /// the next scan takes up.
    pub(super) fn search_for_displaced(&mut self) -> bool {
        let (mut listings, mut has_found) = (Listings::default(), false);
        for record in self.sought.iter().filter_map(|id| self.catalog.get(*id)) {
            let logs = [record.path(), &*self.trails.log_of(record.path())]
                .map(|log: &Path| log.file_name().map(|name| name.as_bytes().to_vec()));
            listings.logs.extend(logs.into_iter().flatten());
        }
        for id in std::mem::take(&mut self.sought) {
            match self.search(id, &mut listings) {
                Search::Found(trail) => {
                    self.take_trail(trail);
                    has_found = true;
                }
                Search::Unsure => drop(self.sought.insert(id)),
                Search::Over => {}
            }
        }
        if has_found {
            self.add_trails_to_tree();
        }
        has_found
    }

    /// An empty log has no bytes to search by, and may be empty at every run. So rotations with its name in
    /// a sub-folder for old logs are taken for its own. Returns whether that has given a new trail.
    pub(super) fn search_for_empty(&mut self) -> bool {
        // A search by content knows better which generations are history.
        if !self.sought.is_empty() {
            return false;
        }
        let followed: HashSet<_> = self.trails.iter().map(Trail::log).collect();
        let logs: Vec<_> = self.ownerless.empty_logs().filter(|(log, _)| !followed.contains(log)).collect();
        let names = logs.iter().filter_map(|(log, _)| Some(log.file_name()?.as_bytes().to_vec()));
        let (mut listings, mut found) =
            (Listings { logs: names.collect(), ..Listings::default() }, Vec::new());
        let most = self.most_folders();
        for (log, stat) in logs {
            let (Some(home), Some(name)) = (log.parent(), log.file_name()) else { continue };
            let pattern_for = |path: &Path| self.tree.pattern_for(path, &self.patterns, &self.inputs);
            let Some(pattern) = pattern_for(log) else { continue };
            let filter = &self.inputs[self.patterns[pattern].input].filter;
            let folders = listings.of(home, &mut *self.pool.volume).folders.iter();
            let folders = folders.take_while(|folder| is_for_old_logs(folder)).take(most);
            let folders: Vec<_> = folders.map(|folder| home.join(folder)).collect();
            let rotation = folders.iter().find_map(|folder| {
                if filter.excludes(folder) || pattern_for(&folder.join(name)).is_some() {
                    return None;
                }
                let names = listings.of(folder, &mut *self.pool.volume).files.get(name.as_bytes())?;
                let mut paths = names.iter().map(|other| folder.join(other));
                let path = paths.find(|path| Name::of(path).is_rotation_of(&Name::of(log)))?;
                let is_another_logs = names.iter().any(|other| other == name);
                (!is_another_logs && !filter.excludes(&path) && pattern_for(&path).is_none()).then_some(path)
            });
            // The last rotation can have been written in the very tick that emptied the log.
            let stat = Stat { modified_ns: stat.modified_ns.saturating_add(1), ..*stat };
            found.extend(rotation.map(|rotation| Trail::new(log, &stat, &rotation)));
        }
        if found.is_empty() {
            return false;
        }
        found.into_iter().for_each(|trail| self.take_trail(trail));
        self.add_trails_to_tree();
        true
    }

    /// Stores `trail`, and has the next scan look at its log.
    fn take_trail(&mut self, trail: Trail) {
        self.revisit(trail.log().into());
        self.changes.cursors.push(self.trails.add(trail));
    }

    fn most_folders(&self) -> usize {
        if self.is_remote() { MAX_REMOTE_FOLDERS } else { MAX_FOLDERS }
    }

    fn search(&mut self, id: StreamId, listings: &mut Listings) -> Search {
        let (Some(stream), Some(record)) = (self.streams.get(&id), self.catalog.get(id)) else {
            return Search::Over;
        };
        let is_live = !stream.saved.was_renamed && !Name::of(record.path()).is_rotated(|| false);
        let may_have_more = stream.is_in_progress() && (is_live || stream.row.unread_bytes() > 0);
        let Some(input) = stream.input.filter(|_| may_have_more && record.displaced_ns().is_some()) else {
            return Search::Over;
        };
        let log = if is_live { record.path().to_path_buf() } else { self.trails.log_of(record.path()) };
        if self.tree.pattern_for(&log, &self.patterns, &self.inputs).is_none() {
            return Search::Over;
        }
        // Its descriptor gives all that it had, and with no new log there is no later generation.
        if self.pool.locate(record).is_ok_and(|found| found.is_some_and(|found| found.is_deleted))
            && self.pool.stat_file(&log).is_ok_and(|stat| stat.is_none())
        {
            return Search::Over;
        }
        let (record, mut outcome, mut files) = (record.clone(), Search::Over, Vec::new());
        for path in self.candidates(&log, input, listings) {
            let Ok(Some(stat)) = self.pool.stat_file(&path) else {
                outcome = Search::Unsure;
                continue;
            };
            if path.file_name() == log.file_name() {
                // If it was moved under its own name, that says nothing of where the next will go.
                if stat.born_ns != 0
                    && stat.is_same_file(record.stat())
                    && self.pool.open(&path, &stat).is_ok()
                {
                    self.pool.vouch_for(&stat);
                    self.pool.set_need(&stat, Need::Sole);
                    self.detached.insert(id, stat);
                    return Search::Over;
                }
            } else if !self.trails.of(&path).is_some_and(|trail| trail.admits(&path, &stat)) {
                let (source, settings) =
                    (self.inputs[input].name.clone(), self.inputs[input].identity.clone());
                files.push(File { path: path.into(), stat, source, settings, begin: Begin::Start });
            }
        }
        files.retain(|file| is_credible(&record, &log, file));
        files.sort_by_key(|file| file.stat.modified_ns.abs_diff(record.stat().modified_ns));
        for file in files.iter().take(MAX_COMPARED) {
            let was_open = self.pool.is_open(&file.stat);
            match self.catalog.is_in(
                id,
                file,
                &mut Lookup { pool: &mut self.pool, inputs: &self.inputs, now: self.now.monotonic },
            ) {
                Ok(true) => return Search::Found(Trail::new(&log, record.stat(), &file.path)),
                Ok(false) => {}
                Err(_) => outcome = Search::Unsure,
            }
            if !was_open {
                self.pool.close(&file.stat);
            }
        }
        outcome
    }

    /// The files near `log` that could be named after it, and that no pattern covers.
    fn candidates(&mut self, log: &Path, input: usize, listings: &mut Listings) -> Vec<PathBuf> {
        let (Some(home), Some(name)) = (log.parent(), log.file_name()) else { return Vec::new() };
        let most = self.most_folders();
        let (filter, mut folders) = (&self.inputs[input].filter, vec![home.to_owned()]);
        for parent in home.ancestors().take(2) {
            let listing = listings.of(parent, &mut *self.pool.volume);
            let near = listing.folders.iter().take(most).map(|name| parent.join(name));
            folders.extend(near.filter(|folder| folder != home && !filter.excludes(folder)));
        }
        let is_covered = |path: &Path| self.tree.pattern_for(path, &self.patterns, &self.inputs).is_some();
        let mut candidates = Vec::new();
        for folder in folders.iter().filter(|folder| *folder == home || !is_covered(&folder.join(name))) {
            let listing = listings.of(folder, &mut *self.pool.volume);
            let names = listing.files.get(name.as_bytes()).map_or(&[][..], Vec::as_slice);
            if folder != home && names.iter().any(|other| other == name) {
                // The rotations there are that log's.
                candidates.push(folder.join(name));
            } else {
                let paths = names.iter().filter(|other| *other != name).map(|other| folder.join(other));
                candidates.extend(paths.filter(|path| !is_covered(path) && !filter.excludes(path)));
            }
        }
        candidates.sort_unstable();
        candidates
    }

    /// Has the next walk follow each trail whose log a pattern covers. One that leads to a folder with a
    /// date for a name also leads to those with later dates.
    pub(super) fn add_trails_to_tree(&mut self) {
        let mut latest = BTreeMap::new();
        for trail in self.trails.iter().filter(|trail| trail.log().parent() != Some(trail.folder())) {
            if let (Some(parent), Some(name)) = (trail.folder().parent(), trail.folder().file_name())
                && is_dated(name)
            {
                latest.insert((parent, trail.log()), (name, trail));
            }
        }
        let (mut listings, mut later) = (Listings::default(), Vec::new());
        for ((parent, _), (name, trail)) in latest {
            let folders = listings.of(parent, &mut *self.pool.volume).folders.iter();
            let folders = folders.filter(|other| is_dated(other) && other.as_os_str() > name);
            later.extend(folders.map(|other| trail.leading_to(parent.join(other))));
        }
        self.changes.cursors.extend(later.into_iter().map(|trail| self.trails.add(trail)));
        for trail in self.trails.iter() {
            if let Some(pattern) = self.tree.pattern_for(trail.log(), &self.patterns, &self.inputs) {
                self.tree.add_trail(&trail.place(), pattern, &self.patterns);
            }
        }
    }

    /// Drops the files that only a trail leads to, and that cannot be its log's.
    pub(super) fn keep_to_trails(&self, walked: &mut Walked) {
        walked.found.retain(|found| {
            found.covers[0].0 != Cover::Trail
                || self.trails.of(&found.path).is_some_and(|trail| trail.admits(&found.path, &found.stat))
        });
    }

    /// Forgets the trails whose folders are gone, and those of logs that are long gone.
    pub(super) fn sweep_trails(&mut self) {
        if self.trails.is_empty() {
            return;
        }
        let logs: HashSet<_> =
            self.catalog.iter().map(|(_, record)| self.trails.log_of(record.path())).collect();
        let mut is_gone = |path: &Path| self.pool.volume.stat(path).is_err_and(|error| is_missing(&error));
        let cursors = self
            .trails
            .remove(|trail| is_gone(trail.folder()) || (!logs.contains(trail.log()) && is_gone(trail.log())));
        self.changes.cursors.extend(cursors);
    }
}
