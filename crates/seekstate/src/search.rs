//! Looks near a log for the generation that has left it, where no pattern leads. What is found becomes a
//! [`Shape`].

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::compare::{Comparer, Match};
use crate::name::{folder_of, name_of};
use crate::{Catalog, Contents, File, LONG_MATCH_BYTES, Name, Record, Shape, Stat, StreamId, hash};

/// The most sub-folders, and the most siblings, that are searched: here, and on another machine.
const MAX_FOLDERS: [usize; 2] = [128, 16];
/// The most entries of one folder that are looked at without being named after a log.
const MAX_LOOKS: [usize; 2] = [10_000, 64];
/// The most files whose bytes are compared with one stream.
const MAX_COMPARED: usize = 256;
/// Some file systems and compressors keep a time only to two seconds.
const ROUNDING_NS: i64 = 2_000_000_000;

/// The folders around the logs, for a [search](Catalog::search).
pub trait Folders: Contents {
    /// The names of the sub-folders of `folder`, and of its regular files. Both are empty if it cannot be listed.
    fn list(&mut self, folder: &Path) -> (Vec<OsString>, Vec<OsString>);

    /// What is said of the file or folder at `path`.
    ///
    /// # Errors
    ///
    /// If it cannot be looked at.
    fn stat(&mut self, path: &Path) -> io::Result<Stat>;

    /// Whether scans find a file at `path` without a shape, or must never read one there.
    fn is_covered(&self, path: &Path) -> bool;

    /// Whether the source of `log` leaves out the file or folder at `path`.
    fn is_excluded(&self, log: &File, path: &Path) -> bool;
}

/// A generation that is not where it was.
#[derive(Clone, Debug)]
pub struct Sought {
    /// The live log's path, with what was last said of the generation's file.
    pub log: File,
    /// Its stream. It has none if it was empty when it was last seen.
    pub stream: Option<StreamId>,
    /// The caller's name for whatever covers the log.
    pub pattern: u64,
}

/// What came of looking for one generation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Search {
    /// Its log has a new shape, which the next scan should follow.
    Found {
        /// The file that was taken for it, if only a name and a time speak for that.
        guess: Option<PathBuf>,
        /// The files that fit the shape and are left alone, because they were born while it was being written.
        neighbours: Vec<PathBuf>,
    },
    /// A file that might be the one could not be read.
    Unsure,
    /// No file nearby is the one.
    NotFound,
}

/// The files of one folder that no pattern covers.
#[derive(Default)]
struct Listing {
    /// The latest to have changed first, if there are too many.
    folders: Vec<PathBuf>,
    /// The earliest to have been written first.
    files: Vec<(PathBuf, Stat)>,
    /// Places in `files`: by inode, and by the sought log that a file is named after.
    by_inode: HashMap<u64, usize>,
    by_log: HashMap<Vec<u8>, Vec<usize>>,
    /// The names of sought logs that files here have too.
    own_logs: HashSet<Vec<u8>>,
    is_incomplete: bool,
}

/// Many logs can go at once, so each folder is listed once, and each file opened once to learn its lead.
struct Searcher<'a> {
    catalog: &'a Catalog,
    folders: &'a mut dyn Folders,
    names: HashSet<&'a [u8]>,
    /// No sought generation was last written before this.
    earliest_ns: i64,
    listings: HashMap<(PathBuf, bool), Listing>,
    leads: HashMap<PathBuf, Option<u64>>,
}

/// Whether the file at `path` is beside `log` and named after no log at all, as multilog's rotations are.
fn is_unnamed_beside(log: &Path, path: &Path) -> bool {
    folder_of(path) == folder_of(log) && Name::of(path).is_only_a_time()
}

/// Whether `file`, given that it has all that was read of `record`, could be nothing but that stream.
fn is_credible(record: &Record, log: &Path, file: &File, is_archive: bool) -> bool {
    let (was, is) = (&record.stat, &file.stat);
    let is_same_file = was.inode != 0 && was.is_same_file(is);
    // A first line alone may be a header, which every log of its kind has.
    let (has_body, is_long) = (record.is_past_first_line(), record.cursor.offset >= LONG_MATCH_BYTES);
    let (name, is_below) = (Name::of(&file.path), file.path.starts_with(folder_of(log)));
    if is_same_file && is.born_ns != 0 {
        return true;
    } else if is.modified_ns < was.modified_ns.saturating_sub(ROUNDING_NS) {
        return false;
    }
    // Few bytes take no time to copy, so a file that was there well before they were written is another log.
    let was_there = !is_long && (1..was.modified_ns.saturating_sub(ROUNDING_NS)).contains(&is.born_ns);
    if name.is_rotation_of(&Name::of(log)) || is_unnamed_beside(log, &file.path) {
        return (!was_there || is.born_ns == was.born_ns) && (has_body || is_same_file || is_below);
    }
    // Any other name could be another writer's. That writes no archive, and truncates no log of ours.
    let is_later = !(1..was.modified_ns).contains(&is.born_ns);
    let is_numbered = name.unnumbered().is_some_and(|it| it == name_of(log));
    let is_rotated =
        is_long || is_archive || (record.was_overwritten() && name_of(&file.path) != name_of(log));
    (is_same_file && (has_body || is_numbered))
        || (has_body && is_later && (is_rotated || (is_numbered && was.inode == 0)))
}

impl Catalog {
    /// Looks for each of `sought` in its log's folder, that folder's sub-folders, and its siblings.
    pub fn search(&mut self, sought: &[Sought], folders: &mut dyn Folders) -> Vec<Search> {
        let earliest_ns = sought.iter().map(|it| it.log.stat.modified_ns).min().unwrap_or(0);
        let mut searcher = Searcher {
            catalog: self,
            folders,
            names: sought.iter().map(|it| name_of(&it.log.path)).collect(),
            earliest_ns: earliest_ns.saturating_sub(ROUNDING_NS),
            listings: HashMap::new(),
            leads: HashMap::new(),
        };
        let found: Vec<_> = sought.iter().map(|sought| searcher.find(sought)).collect();
        let listings = searcher.listings;
        let generations: HashSet<_> = found.iter().flatten().map(|file| &*file.path).collect();
        let mut others: Vec<_> = listings.values().flat_map(|listing| &listing.files).collect();
        others.retain(|(path, _)| !generations.contains(&**path));
        others.sort_unstable_by_key(|(path, _)| path);
        // Whatever was written since a log's earliest known generation is not history, even if it was missed.
        let mut earliest: HashMap<_, _> =
            sought.iter().map(|it| (it.log.path.to_path_buf(), i64::MAX)).collect();
        let any_found = found.iter().any(Result::is_ok);
        for (_, record) in self.iter().take_while(|_| any_found).filter(|(_, record)| !record.is_skipped) {
            if let Some(earliest_ns) = earliest.get_mut(&self.shapes.log_of(&record.path)) {
                *earliest_ns = record.stat.modified_ns.min(*earliest_ns);
            }
        }
        let learn = |(Sought { log, stream, pattern }, found): (&Sought, &Result<File, Search>)| {
            let File { path, stat, .. } = match found {
                Ok(file) => file,
                Err(outcome) => return outcome.clone(),
            };
            let modified_ns = earliest.get(&*log.path).map_or(i64::MAX, |ns| *ns).min(log.stat.modified_ns);
            let shape = Shape::new(&log.path, &Stat { modified_ns, ..log.stat }, path);
            // A copy that was given a time of its own does not say when the generation ended.
            let is_same_file = log.stat.is_same_file(stat);
            let ended = if is_same_file || stat.modified_ns < stat.born_ns { stat } else { &log.stat };
            let was_neighbour = self.shapes.remove_neighbour(&log.path, *pattern, path);
            let mut neighbours = Vec::new();
            if self.shapes.learn(&log.path, *pattern, shape.clone()) {
                for (other, Stat { born_ns, .. }) in &others {
                    if shape.is_neighbour(other, *born_ns, ended.modified_ns) {
                        self.shapes.add_neighbour(&log.path, *pattern, other, *born_ns);
                        neighbours.push(other.clone());
                    }
                }
            } else if !was_neighbour {
                return Search::NotFound;
            }
            Search::Found {
                guess: (stream.is_none() && !is_same_file).then(|| path.to_path_buf()),
                neighbours,
            }
        };
        sought.iter().zip(&found).map(learn).collect()
    }
}

impl Searcher<'_> {
    fn find(&mut self, sought: &Sought) -> Result<File, Search> {
        let (mut candidates, is_incomplete) = self.candidates(&sought.log);
        let mut outcome = if is_incomplete { Search::Unsure } else { Search::NotFound };
        let was = &sought.log.stat;
        let is_same_file = |is: &Stat| was.inode != 0 && was.is_same_file(is);
        candidates.sort_by_key(|it| (!is_same_file(&it.stat), it.stat.modified_ns.abs_diff(was.modified_ns)));
        for file in candidates.iter().take(MAX_COMPARED) {
            let is_found = match sought.stream.and_then(|stream| self.catalog.get(stream)) {
                Some(record) => self.continues(record, &sought.log.path, file),
                None => Ok(self.follows_empty(&sought.log, file)),
            };
            match is_found {
                Ok(true) => return Ok(file.clone()),
                Ok(false) => {}
                Err(_) => outcome = Search::Unsure,
            }
        }
        Err(outcome)
    }

    fn continues(&mut self, record: &Record, log: &Path, file: &File) -> io::Result<bool> {
        let is_other =
            |lead: &Option<u64>| lead.is_none_or(|it| it != record.lead && record.lead != hash::NO_LEAD);
        if !is_credible(record, log, file, true) || self.leads.get(&*file.path).is_some_and(is_other) {
            return Ok(false);
        }
        let mut comparer = Comparer::new(self.folders);
        let own = comparer.identify(file, 0)?.ok().map(|(own, _)| own);
        self.leads.insert(file.path.to_path_buf(), own.as_ref().map(|own| own.lead));
        Ok(own.is_some_and(|own| is_credible(record, log, file, own.is_archive))
            && matches!(
                comparer.against_record(
                    record,
                    file,
                    !record.stat.is_same_file(&file.stat) || record.stat.inode == 0
                )?,
                Match::Full
            ))
    }

    /// An empty log has no bytes to search by. What it became is its very file, or one that was written since
    /// the last look at the log and is named after no other log.
    fn follows_empty(&mut self, log: &File, file: &File) -> bool {
        let (name, now) = (Name::of(&file.path), self.folders.stat(&log.path).ok());
        let is_in_place = now.is_some_and(|now| now.inode != 0 && now.is_same_file(&log.stat));
        let written_ns = file.stat.modified_ns.max(file.stat.born_ns);
        if log.stat.born_ns != 0 && log.stat.is_same_file(&file.stat) {
            true
        } else if written_ns <= log.stat.modified_ns {
            false
        } else if name.is_rotation_of(&Name::of(&log.path)) {
            // A log that stays in place is truncated after it is copied. Only compression comes later.
            let is_exact = is_in_place && file.stat.has_exact_birth() && !name.is_archive();
            let slack_ns = if is_exact { 0 } else { ROUNDING_NS };
            now.is_none_or(|now| written_ns <= now.modified_ns.saturating_add(slack_ns))
        } else {
            !is_in_place && is_unnamed_beside(&log.path, &file.path)
        }
    }

    /// The files near `log` that it could have become, and whether any could not be looked at.
    fn candidates(&mut self, log: &File) -> (Vec<File>, bool) {
        let (home, name) = (folder_of(&log.path), name_of(&log.path));
        let mut near = vec![home.to_owned()];
        for parent in home.ancestors().take(2) {
            near.extend(
                self.listing(parent, parent != home).folders.iter().filter(|it| *it != home).cloned(),
            );
        }
        let (mut candidates, mut is_incomplete) = (Vec::new(), false);
        for folder in &near {
            let twin = folder.join(OsStr::from_bytes(name));
            if folder != home && (self.folders.is_excluded(log, folder) || self.folders.is_covered(&twin)) {
                continue;
            }
            let listing = self.listing(folder, false);
            is_incomplete |= listing.is_incomplete;
            let mut places: Vec<_> = listing.by_log.get(name).cloned().unwrap_or_default();
            if folder != home && listing.own_logs.contains(name) {
                // The rotations there are that log's.
                places.retain(|at| listing.files[*at].0 == twin);
            } else {
                let earliest_ns = log.stat.modified_ns.saturating_sub(ROUNDING_NS);
                let first = listing.files.partition_point(|(_, stat)| stat.modified_ns < earliest_ns);
                places.extend((first..listing.files.len()).take(MAX_COMPARED));
            }
            places.extend(listing.by_inode.get(&log.stat.inode));
            places.sort_unstable();
            places.dedup();
            let files = places.into_iter().map(|at| &listing.files[at]);
            candidates.extend(files.map(|(path, stat)| File {
                path: (**path).into(),
                stat: *stat,
                ..log.clone()
            }));
        }
        candidates.retain(|it| {
            !self.folders.is_excluded(log, &it.path)
                && self.catalog.shapes.find(&it.path, it.stat.born_ns).is_none()
        });
        (candidates, is_incomplete)
    }

    /// With `folders_only`, it has no files.
    fn listing(&mut self, folder: &Path, folders_only: bool) -> &Listing {
        let key = (folder.to_owned(), folders_only);
        if !self.listings.contains_key(&key) {
            let listing = self.list(folder, folders_only);
            self.listings.insert(key.clone(), listing);
        }
        self.listings.entry(key).or_default()
    }

    fn list(&mut self, folder: &Path, folders_only: bool) -> Listing {
        let place = usize::from(self.folders.is_remote());
        let (mut folders, mut names) = self.folders.list(folder);
        // Anyone can put a file in a folder for temporary ones.
        folders.retain(|name| !name.as_bytes().starts_with(b".") && name != "tmp");
        folders.sort_unstable_by(|a, b| b.cmp(a));
        let folders = folders.iter().take(MAX_LOOKS[place]).map(|name| folder.join(name)).collect();
        let mut listing = Listing { folders, ..Listing::default() };
        let mut last_change_ns =
            |path: &Path| self.folders.stat(path).map_or(0, |it| it.modified_ns.max(it.changed_ns));
        if listing.folders.len() > MAX_FOLDERS[place] {
            listing.folders.sort_by_cached_key(|path| Reverse(last_change_ns(path)));
            listing.folders.truncate(MAX_FOLDERS[place]);
        }
        if folders_only || names.is_empty() {
            return listing;
        }
        // A folder that has gained no file can only have had one overwritten, which has a rotation's name.
        let has_gained = !(1..self.earliest_ns).contains(&last_change_ns(folder));
        let (mut looks, mut files) = (if has_gained { MAX_LOOKS[place] } else { 0 }, Vec::new());
        names.sort_unstable_by(|a, b| b.cmp(a));
        for name in &names {
            let parsed = Name::new(name.as_bytes());
            let logs =
                parsed.logs().chain([name.as_bytes().into()]).filter(|log| self.names.contains(&**log));
            let logs: Vec<_> = logs.map(|log| log.into_owned()).collect();
            listing.own_logs.extend(logs.iter().filter(|log| *log == name.as_bytes()).cloned());
            let path = folder.join(name);
            if (logs.is_empty() && (looks == 0 || name.as_bytes().starts_with(b".")))
                || self.folders.is_covered(&path)
            {
                continue;
            }
            looks -= usize::from(logs.is_empty());
            match self.folders.stat(&path) {
                Ok(stat) => files.push((path, stat, logs)),
                Err(_) => listing.is_incomplete |= !logs.is_empty(),
            }
        }
        files.sort_by_key(|(_, stat, _)| stat.modified_ns);
        for (at, (path, stat, logs)) in files.into_iter().enumerate() {
            listing.by_inode.extend((stat.inode != 0).then_some((stat.inode, at)));
            logs.into_iter().for_each(|log| listing.by_log.entry(log).or_default().push(at));
            listing.files.push((path, stat));
        }
        listing
    }
}
