//! Finds the files that the patterns cover.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::{Notice, NoticeKind};
use fishweir_seekstate::{Name, Shapes, Stat};

use crate::source::input::Input;
use crate::source::pattern::{Cover, Part, Pattern, glob_matches};
use crate::source::pool::is_missing;
use crate::volume::{Hints, Kind, Volume};

/// A folder with more entries than this is listed only by full scans, if its changes are all reported.
pub(super) const MAX_RELISTED: usize = 256;

/// A pattern, and the part of it that the entries of some folder are matched against. Past the last
/// part, everything matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    pattern: usize,
    part: usize,
}

#[derive(Default)]
struct Folder {
    by_name: HashMap<Vec<u8>, BTreeSet<Rule>>,
    others: BTreeSet<Rule>,
    /// Whether any log's shapes lead here.
    has_shapes: bool,
    /// How many entries its last listing had.
    entries: usize,
}

/// The names in a folder whose families are to be looked at; `None` is all of them.
type Scope = Option<BTreeSet<Vec<u8>>>;

/// A regular file, under its real path.
pub(super) struct Found {
    pub(super) path: Arc<Path>,
    pub(super) stat: Stat,
    /// Every pattern that covers it, with the one that decides first.
    pub(super) covers: Arc<[(Cover, usize)]>,
}

/// What one walk saw.
#[derive(Default)]
pub(super) struct Walked {
    /// In the order of their paths.
    pub(super) found: Vec<Found>,
    pub(super) notices: Vec<Notice>,
    /// The patterns that matched something, even if it is not read.
    pub(super) matched: BTreeSet<usize>,
    /// The patterns for which a folder could not be listed.
    pub(super) hindered: BTreeSet<usize>,
    /// The links that patterns went through to a file: each one's path, its pattern, and the file's real path.
    pub(super) links: Vec<(PathBuf, usize, PathBuf)>,
    /// How much work it was: 8 for each file looked at and each folder, 1 for each other entry.
    pub(super) work: u32,
}

impl Walked {
    pub(super) fn at(&self, path: &Path) -> Option<&Found> {
        let at = self.found.binary_search_by_key(&path.as_os_str(), |found| found.path.as_os_str());
        at.ok().map(|at| &self.found[at])
    }
}

/// The folders that the patterns reach, by real path, each with the rules that apply in it.
#[derive(Default)]
pub(super) struct Tree {
    folders: BTreeMap<OsString, Folder>,
    pending: BTreeMap<OsString, Scope>,
    /// The patterns that cover each log whose shapes are followed.
    shaped: HashMap<OsString, Vec<usize>>,
    /// Those of the logs that the next walk looks at.
    pending_shaped: HashSet<OsString>,
    /// The inode of each watched folder, and whether its changes are all reported.
    watched: BTreeMap<OsString, (u64, bool)>,
}

/// What a walk needs to know.
pub(super) struct Walker<'a> {
    pub(super) volume: &'a mut dyn Volume,
    pub(super) patterns: &'a [Pattern],
    pub(super) inputs: &'a [Input],
    pub(super) shapes: &'a Shapes,
    /// The real paths of the pipeline's own files and folders.
    pub(super) own_paths: &'a [PathBuf],
    /// Where changes are to be reported, if they are wanted.
    pub(super) hints: Option<&'a Hints>,
}

impl Tree {
    pub(super) fn is_folder(&self, path: &Path) -> bool {
        self.folders.contains_key(path.as_os_str())
    }

    pub(super) fn is_fully_watched(&self) -> bool {
        self.watched.len() >= self.folders.len() && self.watched.values().all(|(_, is_reported)| *is_reported)
    }

    /// Has the next walk look at the family of `path`. Returns false if no pattern reaches its folder.
    pub(super) fn revisit(&mut self, path: &Path) -> bool {
        let folder = path.parent().filter(|folder| self.is_folder(folder));
        folder.map(|folder| self.schedule(folder, path.file_name())).is_some()
    }

    /// Has the next walk look at everything, from the patterns' roots.
    pub(super) fn restart(&mut self, walker: &mut Walker<'_>, walked: &mut Walked) {
        self.folders.clear();
        self.pending.clear();
        self.shaped.clear();
        // A shell can expand one glob into thousands of patterns with one parent.
        let mut real_folders: HashMap<PathBuf, Option<PathBuf>> = HashMap::new();
        for (index, pattern) in walker.patterns.iter().enumerate() {
            let literals = pattern.literal_parts();
            let root = (1..=literals).rev().find_map(|part| {
                let path: PathBuf = pattern.path.iter().take(part).collect();
                let real = real_folders.entry(path).or_insert_with_key(|path| walker.real_folder(path));
                Some((real.clone()?, part))
            });
            let Some((root, part)) = root else { continue };
            if part == pattern.parts.len() {
                walked.matched.insert(index);
            }
            let target = root.join(pattern.path.iter().skip(part).collect::<PathBuf>());
            if literals == pattern.parts.len() && part < literals && target != pattern.path {
                walked.links.push((pattern.path.clone(), index, target));
            }
            if !walker.is_own(&root) {
                self.add(&root, Rule { pattern: index, part }, walker.patterns);
            }
        }
    }

    /// Makes `pattern` cover the file at the real path `path`, and its rotations.
    pub(super) fn add_file(&mut self, path: &Path, pattern: usize, patterns: &[Pattern]) {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return };
        let rule = Rule { pattern, part: patterns[pattern].parts.len() - 1 };
        let rules =
            self.folders.entry(folder.into()).or_default().by_name.entry(name.as_bytes().into()).or_default();
        if rules.insert(rule) {
            self.schedule(folder, Some(name));
        }
    }

    /// Makes `patterns` cover the files in `folders` that have a shape of `log`, and has the next walk look.
    pub(super) fn add_shapes(&mut self, log: &Path, patterns: Vec<usize>, folders: &[PathBuf], is_new: bool) {
        for path in folders {
            let folder = self.folders.entry(path.into()).or_default();
            // No change was reported for what is there already.
            folder.entries = if is_new { 0 } else { folder.entries };
            folder.has_shapes = true;
            self.pending.entry(path.into()).or_insert(Some(BTreeSet::new()));
        }
        self.shaped.insert(log.into(), patterns);
        self.pending_shaped.insert(log.into());
    }

    /// The patterns that cover a file at the real path `path` without a shape, with the one that decides first.
    pub(super) fn covers(&self, path: &Path, patterns: &[Pattern], inputs: &[Input]) -> Vec<(Cover, usize)> {
        let (folder, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default().as_bytes());
        let covers = self.matches(folder, name, patterns).into_iter().filter(|(_, rule)| {
            let pattern = &patterns[rule.pattern];
            rule.part == pattern.parts.len() && inputs[pattern.input].filter.admits(folder, name).is_some()
        });
        let mut covers: Vec<_> = covers.map(|(cover, rule)| (cover, rule.pattern)).collect();
        covers.sort_unstable();
        covers
    }

    fn add(&mut self, path: &Path, rule: Rule, patterns: &[Pattern]) {
        let part = patterns[rule.pattern].parts.get(rule.part);
        let folder = self.folders.entry(path.into()).or_default();
        let rules = match part {
            Some(Part::Literal(name)) => folder.by_name.entry(name.as_bytes().into()).or_default(),
            _ => &mut folder.others,
        };
        if rules.insert(rule) {
            self.schedule(path, None);
            if matches!(part, Some(Part::AnyDepth)) {
                self.add(path, Rule { part: rule.part + 1, ..rule }, patterns);
            }
        }
    }

    fn schedule(&mut self, folder: &Path, name: Option<&OsStr>) {
        match (self.pending.entry(folder.into()).or_insert(Some(BTreeSet::new())), name) {
            (Some(names), Some(name)) => drop(names.insert(name.as_bytes().into())),
            (scope, _) => *scope = None,
        }
    }

    /// Looks at whatever is waiting, and at the folders that turn up.
    pub(super) fn walk(&mut self, walker: &mut Walker<'_>, walked: &mut Walked) {
        while let Some((folder, scope)) = self.pending.pop_first() {
            self.visit(Path::new(&folder), &scope, walker, walked);
        }
        self.pending_shaped.clear();
        if !walked.found.iter().map(|found| found.path.as_os_str()).is_sorted() {
            walked.found.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        }
        // A folder that gains a rule is visited again, with all its rules.
        walked.found.dedup_by(|later, earlier| {
            let is_same = later.path.as_os_str() == earlier.path.as_os_str();
            if is_same {
                std::mem::swap(later, earlier);
            }
            is_same
        });
    }

    /// Stops watching the folders that no pattern reaches any more.
    pub(super) fn prune(&mut self, volume: &mut dyn Volume) {
        for (folder, _) in self.watched.extract_if(.., |folder, _| !self.folders.contains_key(folder)) {
            volume.unwatch(Path::new(&folder));
        }
    }

    fn visit(&mut self, folder: &Path, scope: &Scope, walker: &mut Walker<'_>, walked: &mut Walked) {
        // Watching comes first, so that no change falls between the listing and the watch.
        if let Some(hints) = walker.hints
            && let Ok((_, stat)) = walker.volume.stat(folder)
        {
            let identity = stat.inode ^ stat.born_ns.cast_unsigned();
            if self.watched.get(folder.as_os_str()).is_none_or(|(known, _)| *known != identity) {
                self.watched.insert(folder.into(), (identity, walker.volume.watch(folder, hints)));
            }
        }
        let mut entries = self.entries(folder, scope, walker, walked);
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        if self.folders.get(folder.as_os_str()).is_some_and(|rules| !rules.others.is_empty()) {
            walked.found.reserve(entries.len());
        }
        let has_shapes = self.folders.get(folder.as_os_str()).is_some_and(|it| it.has_shapes);
        for (name, kind) in entries {
            let mut matches = self.matches(folder, name.as_bytes(), walker.patterns);
            if has_shapes
                && kind == Kind::File
                && let Some((log, _)) = walker.shapes.find(&folder.join(&name), 0)
            {
                let rule = |&pattern: &usize| Rule { pattern, part: walker.patterns[pattern].parts.len() };
                matches.extend(
                    self.shaped.get(log.as_os_str()).into_iter().flatten().map(|it| (Cover::Shape, rule(it))),
                );
            }
            if !matches.is_empty() {
                self.take(folder.join(name), kind, &matches, walker, walked);
            }
        }
    }

    /// The entries of `folder` that are in `scope`.
    fn entries(
        &mut self,
        folder: &Path,
        scope: &Scope,
        walker: &mut Walker<'_>,
        walked: &mut Walked,
    ) -> Vec<(OsString, Kind)> {
        let is_reported = self.watched.get(folder.as_os_str()).is_some_and(|(_, is_reported)| *is_reported);
        let is_large = self.folders.get(folder.as_os_str()).is_some_and(|it| it.entries > MAX_RELISTED);
        if let Some(names) = scope.as_ref().filter(|_| is_reported && is_large) {
            // Any other member of these families that has changed is reported too.
            let mut all = names.clone();
            names.iter().for_each(|name| all.extend(Name::new(name).origins().map(Vec::from)));
            walked.work = walked.work.saturating_add(8 * all.len() as u32);
            let names = all.iter().map(|name| OsStr::from_bytes(name));
            return names
                .filter_map(|name| Some((name.into(), walker.volume.stat(&folder.join(name)).ok()?.0)))
                .collect();
        }
        let mut entries =
            walker.volume.list(folder).unwrap_or_else(|error| self.guess(folder, &error, walker, walked));
        walked.work = walked.work.saturating_add(8 + entries.len() as u32);
        let Some(rules) = self.folders.get_mut(folder.as_os_str()) else { return entries };
        rules.entries = entries.len();
        if let Some(names) = scope {
            let families: BTreeSet<Vec<u8>> =
                names.iter().map(|name| Name::new(name).family().into()).collect();
            let is_shaped = |name: &OsStr| {
                let found = walker.shapes.find(&folder.join(name), 0);
                found.is_some_and(|(log, _)| self.pending_shaped.contains(log.as_os_str()))
            };
            entries.retain(|(name, _)| {
                families.contains(Name::new(name.as_bytes()).family())
                    || (rules.has_shapes && is_shaped(name))
            });
        }
        entries
    }

    /// A folder that cannot be listed may still let its files be opened by name.
    fn guess(
        &self,
        path: &Path,
        error: &io::Error,
        walker: &mut Walker<'_>,
        walked: &mut Walked,
    ) -> Vec<(OsString, Kind)> {
        let Some(folder) = self.folders.get(path.as_os_str()).filter(|_| !is_missing(error)) else {
            return Vec::new();
        };
        let named = folder.by_name.keys().map(|name| OsStr::from_bytes(name));
        let entries: Vec<_> = named
            .filter_map(|name| Some((name.into(), walker.volume.stat(&path.join(name)).ok()?.0)))
            .collect();
        let is_enough = folder.others.is_empty() && entries.len() == folder.by_name.len();
        let kind = if is_enough { NoticeKind::Note } else { NoticeKind::Failed };
        walked.notices.push(Notice::new(kind, path.display(), format!("cannot list the folder: {error}")));
        walked
            .hindered
            .extend(folder.others.iter().chain(folder.by_name.values().flatten()).map(|rule| rule.pattern));
        entries
    }

    /// The rules that match `name`, each moved on to its next part.
    fn matches(&self, folder: &Path, name: &[u8], patterns: &[Pattern]) -> Vec<(Cover, Rule)> {
        let Some(folder) = self.folders.get(folder.as_os_str()) else { return Vec::new() };
        let next = |rule: &Rule| Rule { part: rule.part + 1, ..*rule };
        let mut matches = Vec::new();
        if !folder.by_name.is_empty() {
            let parsed = Name::new(name);
            for (cover, name) in
                parsed.origins().map(|origin| (Cover::Member, origin)).chain([(Cover::Named, name)])
            {
                matches
                    .extend(folder.by_name.get(name).into_iter().flatten().map(|rule| (cover, next(rule))));
            }
        }
        matches.extend(folder.others.iter().filter_map(|rule| {
            match patterns[rule.pattern].parts.get(rule.part) {
                Some(Part::Glob(glob)) => {
                    Some((Cover::by(name, |name| glob_matches(glob, name))?, next(rule)))
                }
                Some(Part::AnyDepth) if name.starts_with(b".") => None,
                _ => Some((Cover::Named, *rule)),
            }
        }));
        matches
    }

    fn take(
        &mut self,
        path: PathBuf,
        kind: Kind,
        matches: &[(Cover, Rule)],
        walker: &mut Walker<'_>,
        walked: &mut Walked,
    ) {
        let (patterns, inputs) = (walker.patterns, walker.inputs);
        let filter = |rule: &Rule| &inputs[patterns[rule.pattern].input].filter;
        let (folder, name) =
            (path.parent().unwrap_or(&path), path.file_name().unwrap_or_default().as_bytes());
        let is_last = |rule: &Rule| rule.part == patterns[rule.pattern].parts.len();
        let ends = || matches.iter().filter(|(_, rule)| is_last(rule));
        walked.matched.extend(ends().map(|(_, rule)| rule.pattern));
        let mut covers: Vec<_> = ends()
            .filter_map(|&(cover, ref rule)| match cover {
                Cover::Shape => (!filter(rule).excludes(&path)).then_some((cover, rule.pattern)),
                _ => Some((filter(rule).admits(folder, name)?.max(cover), rule.pattern)),
            })
            .collect();
        covers.sort_unstable();
        let mut pass_over = |kind, why: String| {
            if !covers.is_empty() {
                walked.notices.push(Notice::new(kind, path.display(), why));
            }
        };

        let target = (kind == Kind::Link).then(|| {
            let real = walker.volume.real_path(&path)?;
            walker.volume.stat(&real).map(|(kind, _)| (real, kind))
        });
        let is_named = |volume: &mut dyn Volume| {
            let mut named = covers.iter().map(|(_, pattern)| &patterns[*pattern].path);
            named.any(|named| {
                named.file_name() == path.file_name()
                    && named
                        .parent()
                        .is_some_and(|parent| volume.real_path(parent).is_ok_and(|real| real == folder))
            })
        };
        let (real, target_kind) = match &target {
            None => (&path, kind),
            Some(Ok((real, kind))) => (real, *kind),
            // Such are `/dev/stdin` and a shell's `<(...)`. A source that follows can wait for a target.
            Some(Err(error)) if walker.hints.is_none() && is_named(walker.volume) => {
                let why = format!("the link leads to no file: {error}. For a pipe, use - and standard input");
                return pass_over(NoticeKind::Failed, why);
            }
            Some(Err(error)) => {
                return pass_over(NoticeKind::Skipped, format!("the link leads nowhere: {error}"));
            }
        };
        match target_kind {
            _ if walker.is_own(real) => {
                pass_over(NoticeKind::Skipped, "it is written by this pipeline".into())
            }
            Kind::Folder if folder.starts_with(real) => {
                pass_over(NoticeKind::Skipped, "the link is a loop".into())
            }
            Kind::Folder => {
                for (_, rule) in matches
                    .iter()
                    .filter(|(cover, rule)| *cover == Cover::Named && !filter(rule).excludes(&path))
                {
                    self.add(real, *rule, patterns);
                }
            }
            Kind::File if kind == Kind::Link => {
                covers.iter().for_each(|(_, pattern)| self.add_file(real, *pattern, patterns));
                walked
                    .links
                    .extend(covers.first().map(|(_, pattern)| (path.clone(), *pattern, real.clone())));
            }
            Kind::File if covers.is_empty() => {}
            Kind::File => match walker.volume.stat(&path) {
                // It was there before the log's first generation of that name, so it is another program's.
                Ok((_, stat))
                    if covers[0].0 == Cover::Shape && walker.shapes.find(&path, stat.born_ns).is_none() => {}
                Ok((Kind::File, stat)) => {
                    walked.work = walked.work.saturating_add(7);
                    let last = walked.found.last().map(|last| &last.covers).filter(|last| ***last == *covers);
                    let covers = last.cloned().unwrap_or_else(|| covers.as_slice().into());
                    walked.found.push(Found { path: path.into(), stat, covers });
                }
                Err(error) if !is_missing(&error) => pass_over(NoticeKind::Failed, error.to_string()),
                _ => {}
            },
            _ if is_named(walker.volume) => {
                pass_over(
                    NoticeKind::Failed,
                    "it is not a regular file; pipe it to standard input instead".into(),
                );
            }
            _ => pass_over(NoticeKind::Skipped, "it is not a regular file".into()),
        }
    }
}

impl Walker<'_> {
    fn real_folder(&mut self, path: &Path) -> Option<PathBuf> {
        // Most patterns name a file, and this is the cheaper way to learn that.
        self.volume.stat(path).ok().filter(|(kind, _)| *kind != Kind::File)?;
        let real = self.volume.real_path(path).ok()?;
        (self.volume.stat(&real).ok()?.0 == Kind::Folder).then_some(real)
    }

    fn is_own(&self, path: &Path) -> bool {
        is_own(self.own_paths, path)
    }
}

/// Whether `path` is one of the pipeline's `own_paths`, is under one, or is a rotation of one.
pub(super) fn is_own(own_paths: &[PathBuf], path: &Path) -> bool {
    let bytes = path.as_os_str().as_bytes();
    own_paths.iter().any(|own| {
        let is_beside = || own.parent() == path.parent() && Name::of(path).is_rotation_of(&Name::of(own));
        let shares_folder =
            own.parent().is_some_and(|folder| bytes.starts_with(folder.as_os_str().as_bytes()));
        shares_folder
            && (path.starts_with(own) || is_beside() || crate::destination::parse_rolled(own, path).is_some())
    })
}
