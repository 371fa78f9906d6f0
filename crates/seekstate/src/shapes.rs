//! A name's shape is learned: once a log has turned up under another path, that path, with its runs of digits
//! as wildcards, is where its later generations are looked for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::name::{MIN_HEX_DIGITS, date_len, digit_runs, folder_of, form, has_day_or_month, name_of};
use crate::{Name, SKEW_NS, Stat};

/// Stands for a run of digits. No name has this byte.
const WILDCARD: u8 = 0;
/// A log that gains more forgets its oldest.
const MAX_SHAPES: usize = 16;
/// The same for the files of other programs that fit its shapes.
const MAX_NEIGHBOURS: usize = 256;

/// Where one log's generations go, beyond its own family. Its serde form is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// With wildcards. The log's rotation names count there, whatever `name` is.
    folder: OsString,
    /// Another name that counts, with wildcards and without an archive's extension.
    name: Option<Vec<u8>>,
    /// A file with that name which was born before this is another program's.
    born_ns: i64,
    /// Until its folders have been scanned once, files that were last written before this one are history.
    #[serde(skip)]
    history: Option<Stat>,
}

/// What is remembered of a log besides its streams. Its serde form is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Log {
    /// The caller's name for whatever covers the log.
    pattern: u64,
    shapes: Vec<Shape>,
    /// If its path is a link, where that last led and what was said of the file there.
    target: Option<(OsString, Stat)>,
    /// What was said of it, if it was empty when it was last seen.
    empty: Option<Stat>,
    /// The paths and births of files that fit a shape and are other programs'.
    neighbours: Vec<(OsString, i64)>,
}

/// The [`Log`]s that something is remembered of, by path.
#[derive(Debug, Default)]
pub struct Shapes {
    logs: BTreeMap<OsString, Log>,
    /// By a hash of a real folder and of a log's name or a name's form, the logs that may have a shape there.
    index: HashMap<u64, BTreeSet<OsString>>,
    unsaved: BTreeSet<OsString>,
    has_history: Vec<OsString>,
}

/// `name` with wildcards, except in `kept`: the digits in `web1.log.2` that are the log's own tell it from
/// `web2.log`.
fn template(name: &[u8], kept: &[u8]) -> Vec<u8> {
    match memchr::memmem::find(name, kept).filter(|_| kept.iter().any(|byte| !byte.is_ascii_digit())) {
        Some(at) => [&form(&name[..at]), kept, &form(&name[at + kept.len()..])].concat(),
        None => form(name),
    }
}

fn fits(template: &[u8], name: &[u8]) -> bool {
    let Some(at) = memchr::memchr(WILDCARD, template) else { return template == name };
    let Some(rest) = name.strip_prefix(&template[..at]) else { return false };
    let run = |is_digit: fn(&u8) -> bool| rest.iter().take_while(|byte| is_digit(byte)).count();
    let (decimal, hex, date) = (run(u8::is_ascii_digit), run(u8::is_ascii_hexdigit), date_len(rest));
    let is_rest = |len: usize| len > 0 && fits(&template[at + 1..], &rest[len..]);
    (hex >= MIN_HEX_DIGITS && hex > decimal && is_rest(hex))
        || is_rest(decimal)
        || (date > decimal && is_rest(date))
}

/// A small number in the name at `path` may count writers, so files that are older than `last` are left alone.
/// A time counts generations, whatever the clock said at their births.
fn earliest_birth(path: &Path, last: &Stat) -> i64 {
    let name = Name::of(path);
    if name.is_dated() || name.has_time() || has_day_or_month(name.plain()) { 0 } else { last.born_ns }
}

fn index_key(folder: &Path, name: &[u8]) -> u64 {
    xxh3_64_with_seed(name, xxh3_64(folder.as_os_str().as_bytes()))
}

impl Shape {
    /// The shape of `path`, where a generation of `log` has turned up of which `last` was last said.
    pub fn new(log: &Path, last: &Stat, path: &Path) -> Self {
        let (home, name) = (folder_of(log), Name::of(path));
        let shared = home.iter().zip(folder_of(path)).take_while(|(ours, theirs)| ours == theirs).count();
        let mut folder: PathBuf = home.iter().take(shared).collect();
        let parts = folder_of(path).iter().skip(shared);
        folder.extend(parts.map(|part| OsString::from_vec(template(part.as_bytes(), name_of(home)))));
        let is_rotation = name.origins().any(|origin| origin == name_of(log));
        let stem = Name::of(log).sourcetype().into_owned();
        Self {
            folder: folder.into(),
            name: (!is_rotation).then(|| template(name.plain(), stem.as_bytes())),
            born_ns: earliest_birth(path, last),
            history: Some(*last),
        }
    }

    /// Whether a file of which `stat` is said was rotated before the generation that showed this shape, and
    /// is seen for the first time.
    pub fn is_history(&self, stat: &Stat) -> bool {
        let is_same_file = |last: &Stat| last.inode != 0 && last.is_same_file(stat);
        self.history.is_some_and(|last| stat.modified_ns < last.modified_ns && !is_same_file(&last))
    }

    /// Whether the file at `path` fits only by a small number, and was born before `ended_ns`, while the
    /// generation that showed this shape was still being written. It cannot be a later one.
    pub(crate) fn is_neighbour(&self, path: &Path, born_ns: i64, ended_ns: i64) -> bool {
        self.is_numbered()
            && (self.born_ns..ended_ns).contains(&born_ns)
            && self.name.as_ref().is_some_and(|template| fits(template, name_of(path)))
            && fits(self.folder.as_bytes(), folder_of(path).as_os_str().as_bytes())
    }

    fn is_numbered(&self) -> bool {
        self.name.is_some() && self.born_ns != 0
    }

    fn covers(&self, log: &Path, path: &Path, born_ns: i64) -> bool {
        let name = Name::of(path);
        let is_named = |template: &Vec<u8>| {
            // A folder that is renamed whole has the log's rotations in it too.
            [name.plain()].into_iter().chain(name.origins()).any(|name| fits(template, name))
                && !(1..self.born_ns).contains(&born_ns)
        };
        path != log
            && fits(self.folder.as_bytes(), folder_of(path).as_os_str().as_bytes())
            && (name.origins().any(|origin| origin == name_of(log))
                || self.name.as_ref().is_some_and(is_named))
    }

    /// The folders that it fits. `list` gives the names of a folder's sub-folders.
    fn folders(&self, list: &mut dyn FnMut(&Path) -> Vec<OsString>) -> Vec<PathBuf> {
        let mut folders = vec![PathBuf::new()];
        for part in Path::new(&self.folder) {
            if !part.as_bytes().contains(&WILDCARD) {
                folders.iter_mut().for_each(|folder| folder.push(part));
                continue;
            }
            let within = |folder: PathBuf| {
                let names = list(&folder).into_iter().filter(|name| fits(part.as_bytes(), name.as_bytes()));
                names.map(move |name| folder.join(name))
            };
            folders = folders.into_iter().flat_map(within).collect();
        }
        folders
    }
}

impl Log {
    /// The caller's name for whatever covered the log when it was last noted.
    pub fn pattern(&self) -> u64 {
        self.pattern
    }

    /// What was said of it, if it was empty when it was last seen.
    pub fn empty(&self) -> Option<&Stat> {
        self.empty.as_ref()
    }

    /// The folders of its shapes, with their wildcards.
    pub(crate) fn folders(&self) -> impl Iterator<Item = &Path> {
        self.shapes.iter().map(|shape| Path::new(&shape.folder))
    }

    /// Where its link last led, if that has another form than `target`. No shape then covers what lay between.
    pub fn target_unlike(&self, target: &Path) -> Option<&Path> {
        let (former, _) = self.target.as_ref()?;
        (form(former.as_bytes()) != form(target.as_os_str().as_bytes())).then_some(Path::new(former))
    }

    /// Whether its generations are known to go beyond its family.
    pub fn has_shapes(&self) -> bool {
        !self.shapes.is_empty()
    }
}

impl Shapes {
    /// What is remembered of the log at `path`.
    pub fn get(&self, path: &Path) -> Option<&Log> {
        self.logs.get(path.as_os_str())
    }

    /// Every log that something is remembered of, in the order of their paths.
    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Log)> {
        self.logs.iter().map(|(path, log)| (Path::new(path), log))
    }

    /// Takes up what [`take_unsaved`](Self::take_unsaved) gave in an earlier run.
    pub fn restore(&mut self, path: &Path, log: Log) {
        self.logs.insert(path.into(), log);
    }

    /// The logs that have changed since the last call, each with what is to be saved of it, if anything.
    pub fn take_unsaved(&mut self) -> impl Iterator<Item = (PathBuf, Option<&Log>)> {
        std::mem::take(&mut self.unsaved).into_iter().map(|path| (path.clone().into(), self.logs.get(&path)))
    }

    fn change<T>(&mut self, path: &Path, pattern: u64, change: impl FnOnce(&mut Log) -> T) -> T {
        let log = self.logs.entry(path.into()).or_default();
        log.pattern = pattern;
        let result = change(log);
        if *log == (Log { pattern, ..Log::default() }) {
            self.logs.remove(path.as_os_str());
        }
        self.unsaved.insert(path.into());
        result
    }

    /// Adds `shape` to the log at `path`, which `pattern` covers. Returns false if it had that already.
    pub fn learn(&mut self, path: &Path, pattern: u64, shape: Shape) -> bool {
        let is_same = |known: &Shape| (&known.folder, &known.name) == (&shape.folder, &shape.name);
        if self.get(path).is_some_and(|log| log.shapes.iter().any(is_same)) {
            return false;
        }
        self.has_history.push(path.into());
        self.change(path, pattern, |log| {
            log.shapes.drain(..log.shapes.len().saturating_sub(MAX_SHAPES - 1));
            log.shapes.push(shape);
        });
        true
    }

    /// Keeps the shapes of `log` from covering the file at `path` that was born at `born_ns`.
    pub(crate) fn add_neighbour(&mut self, log: &Path, pattern: u64, path: &Path, born_ns: i64) {
        self.change(log, pattern, |log| {
            log.neighbours.drain(..log.neighbours.len().saturating_sub(MAX_NEIGHBOURS - 1));
            log.neighbours.push((path.into(), born_ns));
        });
    }

    /// Notes that the file at `path` is a generation of `log`, and returns whether it was taken for a neighbour.
    pub(crate) fn remove_neighbour(&mut self, log: &Path, pattern: u64, path: &Path) -> bool {
        self.change(log, pattern, |log| log.neighbours.extract_if(.., |(other, _)| other == path).count() > 0)
    }

    /// Notes that the link at `path` leads to `target`, and returns whether that has given a new shape. A link
    /// that moves between two names of one form may have led to others of that form in between.
    pub fn note_link(&mut self, path: &Path, pattern: u64, target: &Path, stat: Stat) -> bool {
        let former = self.get(path).and_then(|log| log.target.clone());
        if former.as_ref().is_some_and(|(former, _)| former == target) {
            return false;
        }
        self.change(path, pattern, |log| log.target = Some((target.into(), stat)));
        let Some((former, last)) =
            former.filter(|(former, _)| form(former.as_bytes()) == form(target.as_os_str().as_bytes()))
        else {
            return false;
        };
        // Only the parts that have changed are known to.
        let part = |(was, is): (&OsStr, &OsStr)| {
            let same = was.as_bytes().iter().zip(is.as_bytes()).take_while(|(was, is)| was == is).count();
            let same =
                digit_runs(was.as_bytes()).find(|run| run.contains(&same)).map_or(same, |run| run.start);
            let kept = if was == is && !was.as_bytes().iter().all(u8::is_ascii_digit) {
                same
            } else {
                // `web1-2027-01-31.log` goes on to February.
                was.as_bytes()[..same]
                    .iter()
                    .rposition(|byte| byte.is_ascii_alphabetic() && !byte.is_ascii_hexdigit())
                    .and_then(|at| {
                        Some(
                            at + was.as_bytes()[at..same]
                                .iter()
                                .position(|it| !it.is_ascii_alphanumeric())?,
                        )
                    })
                    .unwrap_or(0)
            };
            OsString::from_vec([&is.as_bytes()[..kept], &form(&is.as_bytes()[kept..])].concat())
        };
        let template: PathBuf = Path::new(&former).iter().zip(target).map(part).collect();
        let shape = Shape {
            folder: folder_of(&template).into(),
            name: Some(name_of(&template).into()),
            born_ns: earliest_birth(target, &last),
            history: Some(last),
        };
        self.learn(path, pattern, shape)
    }

    /// Takes the file at `path` for a rotation of a log in the folder above, if it is named after that and after
    /// none beside it. `pattern_of` says what covers the log at a path, if there is one. Returns that log.
    pub fn note_rotation(
        &mut self,
        path: &Path,
        pattern_of: &mut dyn FnMut(&Path) -> Option<u64>,
    ) -> Option<PathBuf> {
        let name = Name::of(path);
        let family =
            (name.stamps() > 0 && self.find(path, 0).is_none()).then(|| OsStr::from_bytes(name.family()))?;
        let log = folder_of(path).parent()?.join(family);
        let pattern = pattern_of(&log).filter(|_| pattern_of(&path.with_file_name(family)).is_none())?;
        let shape = Shape { folder: folder_of(path).into(), name: None, born_ns: 0, history: None };
        self.learn(&log, pattern, shape).then_some(log)
    }

    /// Notes that the log at `path` is empty, with what is said of it, or that it no longer is.
    pub fn note_empty(&mut self, path: &Path, pattern: u64, stat: Option<Stat>) {
        if self.get(path).and_then(Log::empty) != stat.as_ref() {
            self.change(path, pattern, |log| log.empty = stat);
        }
    }

    /// Forgets the log at `path`.
    pub fn forget(&mut self, path: &Path) {
        self.change(path, 0, |log| *log = Log::default());
    }

    /// Notes that the folders of every shape have been scanned, so that no file is history from now on.
    pub fn end_history(&mut self) {
        for path in std::mem::take(&mut self.has_history) {
            let shapes = self.logs.get_mut(&path).into_iter().flat_map(|log| &mut log.shapes);
            shapes.for_each(|shape| shape.history = None);
        }
    }

    /// Stops going by births that are yet to come at `now_ns`: the clock has gone back, and later generations
    /// would look older than those.
    pub fn note_time(&mut self, now_ns: i64) {
        for (path, log) in &mut self.logs {
            let target = log.target.iter_mut().map(|(_, stat)| &mut stat.born_ns);
            for born_ns in log.shapes.iter_mut().map(|shape| &mut shape.born_ns).chain(target) {
                if *born_ns > now_ns.saturating_add(SKEW_NS) {
                    *born_ns = 0;
                    self.unsaved.insert(path.clone());
                }
            }
        }
    }

    /// Forgets the folders that [`folders`](Self::folders) has found.
    pub fn forget_folders(&mut self) {
        self.index.clear();
    }

    /// The folders that generations of the log at `path` can be in, where [`find`](Self::find) looks from now
    /// on. `list` gives the names of a folder's sub-folders.
    pub fn folders(&mut self, path: &Path, list: &mut dyn FnMut(&Path) -> Vec<OsString>) -> Vec<PathBuf> {
        let mut all = Vec::new();
        for shape in self.logs.get(path.as_os_str()).into_iter().flat_map(|log| &log.shapes) {
            let example = shape.name.iter().flatten().map(|&byte| if byte == WILDCARD { b'0' } else { byte });
            let keys = [name_of(path).to_vec(), form(&example.collect::<Vec<_>>())];
            for folder in shape.folders(list) {
                for key in &keys {
                    self.index.entry(index_key(&folder, key)).or_default().insert(path.into());
                }
                all.push(folder);
            }
        }
        all
    }

    /// The log and the shape that cover the file at `path`, which was born at `born_ns` if that is not 0.
    pub fn find(&self, path: &Path, born_ns: i64) -> Option<(&Path, &Shape)> {
        if self.index.is_empty() {
            return None;
        }
        let (folder, name) = (folder_of(path), Name::of(path));
        let names = [name.plain()].into_iter().chain(name.origins());
        let keys = names.flat_map(|name| [index_key(folder, name), index_key(folder, &form(name))]);
        keys.filter_map(|key| self.index.get(&key)).flatten().find_map(|log| {
            let Log { shapes, neighbours, .. } = self.logs.get(log)?;
            // A neighbour stays one when it is rotated itself.
            let is_neighbour = |(other, other_ns): &(OsString, i64)| {
                *other_ns == born_ns && path.as_os_str().as_bytes().starts_with(other.as_bytes())
            };
            let shape = shapes.iter().find(|shape| shape.covers(Path::new(log), path, born_ns))?;
            (!neighbours.iter().any(is_neighbour)).then_some((Path::new(log), shape))
        })
    }

    /// The log that the file at `path` is taken for a generation of, if that rests on a small number in its
    /// name, which could count writers just as well.
    pub fn numbered_from(&self, path: &Path, born_ns: i64) -> Option<&Path> {
        let (log, shape) = self.find(path, born_ns)?;
        (shape.is_numbered() && !Name::of(path).is_rotation_of(&Name::of(log))).then_some(log)
    }

    /// The log that the file at `path` is a rotation of by a shape. A link's targets are logs of their own.
    pub fn rotated_from(&self, path: &Path) -> Option<&Path> {
        let (log, _) = self.find(path, 0)?;
        self.get(log).is_some_and(|log| log.target.is_none()).then_some(log)
    }

    /// The live log that the file at `path` is, or is a rotation of.
    pub fn log_of(&self, path: &Path) -> PathBuf {
        let in_family = || path.with_file_name(OsStr::from_bytes(Name::of(path).family()));
        self.rotated_from(path).map_or_else(in_family, PathBuf::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(shapes: &mut Shapes, log: &str, path: &str) -> bool {
        let path = Path::new(path);
        let below = |folder: &Path| path.strip_prefix(folder).ok()?.iter().next().map(OsString::from);
        shapes.folders(Path::new(log), &mut |folder| below(folder).into_iter().collect());
        shapes.find(path, 0).is_some()
    }

    #[test]
    fn a_shape_covers_later_generations_and_no_other_log() {
        for [log, seen, later, other] in [
            ["/l/web1.log", "/l/old/web1.log.1", "/l/old/web1.log.2.gz", "/l/old/web2.log.1"],
            ["/l/current", "/l/@400000006b38f0021a2b3c4d.s", "/l/@400000006c0000ffffffffff.s", "/l/lock"],
            ["/v/web1/app.log", "/v/web1.1/app.log", "/v/web1.22/app.log.3", "/v/web2.1/app.log"],
            ["/v/l/app.log", "/v/l-Monday/app.log", "/v/l-Friday/app.log", "/v/l-monitor/app.log"],
            ["/l/web1.log", "/l/web1-1.log", "/l/web1-10.log.gz", "/l/web2-1.log"],
            ["/l/web1.log", "/l/20270101-web1.log", "/l/20280203-web1.log", "/l/20270101-web2.log"],
            ["/l/a.log", "/l/2027-01/a-2027-01-09.log.gz", "/l/2028-12/a-2028-12-01.log", "/l/x/a.log.1"],
        ] {
            let mut shapes = Shapes::default();
            shapes.learn(Path::new(log), 0, Shape::new(Path::new(log), &Stat::default(), Path::new(seen)));
            let covered = [seen, later, other, log].map(|path| covers(&mut shapes, log, path));
            assert_eq!(covered, [true, true, false, false], "{seen}");
        }
    }

    #[test]
    fn a_link_that_moves_on_covers_the_targets_in_between() {
        for [first, last, between, other] in [
            [
                "/d/web1-2027-01-30.log",
                "/d/web1-2027-02-01.log",
                "/d/web1-2027-01-31.log",
                "/d/web2-2027-01-31.log",
            ],
            [
                "/d/h1/2027/01/30/a.log",
                "/d/h1/2027/02/01/a.log",
                "/d/h1/2027/01/31/a.log",
                "/d/h2/2027/01/31/a.log",
            ],
            ["/d/web1-Tue.log", "/d/web1-Thu.log", "/d/web1-Wed.log", "/d/web2-Wed.log"],
            ["/d/a.30Jan2027", "/d/a.02Feb2027", "/d/a.31Jan2027", "/d/a.31Janet2027"],
            ["/d/part7.log", "/d/part9.log", "/d/part8.log", "/d/other8.log"],
        ] {
            let mut shapes = Shapes::default();
            let mut note =
                |target| shapes.note_link(Path::new("/l/now"), 0, Path::new(target), Stat::default());
            assert_eq!([note(first), note(first), note(last)], [false, false, true]);
            assert_eq!(
                [between, other].map(|path| covers(&mut shapes, "/l/now", path)),
                [true, false],
                "{first}"
            );
        }
    }
}
