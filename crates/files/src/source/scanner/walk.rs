//! Finds the files that the patterns cover.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::sink::OwnFiles;
use fishweir_event::{Notice, NoticeKind};
use fishweir_seekstate::{KnownLogs, Name, Stat};

use crate::source::input::Input;
use crate::source::pattern::{Coverage, Part, Pattern, glob_matches};
use crate::source::pool::is_missing;
use crate::volume::{Hints, Kind, Volume};

/// A folder with more entries than this is listed only by full scans, if its changes are all reported.
pub(super) const MAX_RELISTED: usize = 256;

/// Whether a walk lists a folder whose changes are all reported.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Listing {
    /// Only if it has no more than [`MAX_RELISTED`] entries.
    IfSmall,
    /// The folder is new to the walk, so no change was reported for the files that were already there.
    Always,
}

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
    /// Whether any log's rotation template matches this folder.
    has_templates: bool,
    /// How many entries its last listing had.
    entries: usize,
}

/// The names in a folder whose families are to be visited. `None` is all of them.
type Names = Option<BTreeSet<Vec<u8>>>;
type Entries = Vec<(OsString, Kind)>;
/// The patterns that cover a file, by index and with how each does. The first one decides.
pub(super) type Covers = [(Coverage, usize)];

/// Whether only a rotation template covers the file.
pub(super) fn is_by_template(covers: &Covers) -> bool {
    covers.first().is_some_and(|(cover, _)| *cover == Coverage::Template)
}

/// A regular file, under its real path.
pub(super) struct Found {
    pub(super) path: Arc<Path>,
    pub(super) stat: Stat,
    pub(super) covers: Arc<Covers>,
}

impl Found {
    pub(super) fn pattern(&self) -> usize {
        self.covers[0].1
    }
}

/// What one scan visits, and what its walks have found.
#[derive(Default)]
pub(super) struct Scan {
    /// Whether it visits every folder, and not only the families of `revisits`.
    pub(super) is_full: bool,
    pub(super) revisits: Vec<Arc<Path>>,
    /// The real paths of the pipeline's own files and folders.
    pub(super) own_paths: Vec<PathBuf>,
    pub(super) own_files: Vec<Arc<dyn OwnFiles>>,
    /// In the order of their paths.
    pub(super) found: Vec<Found>,
    pub(super) notices: Vec<Notice>,
    /// The patterns that matched something, even if it is not read.
    pub(super) matched: BTreeSet<usize>,
    /// The patterns for which a folder could not be listed.
    pub(super) unlistable: BTreeSet<usize>,
    /// The links that patterns went through to a file: each one's path, its pattern, and the file's real path.
    pub(super) links: Vec<(PathBuf, usize, PathBuf)>,
    /// How much work it was: 8 for each file looked at and each folder, 1 for each other entry.
    pub(super) work: u32,
}

impl Scan {
    pub(super) fn at(&self, path: &Path) -> Option<&Found> {
        let at = self.found.binary_search_by_key(&path.as_os_str(), |found| found.path.as_os_str());
        at.ok().map(|at| &self.found[at])
    }
}

/// The folders that the patterns reach, by real path, each with the rules that apply in it.
#[derive(Default)]
pub(super) struct Tree {
    folders: BTreeMap<OsString, Folder>,
    pending: BTreeMap<OsString, Names>,
    /// The patterns that cover each log whose templates are followed.
    templated: HashMap<OsString, Vec<usize>>,
    /// Those of the logs that the next walk looks at.
    pending_templated: HashSet<OsString>,
    /// The inode of each watched folder, and whether its changes are all reported.
    watched: BTreeMap<OsString, (u64, bool)>,
}

/// What a walk needs to know.
pub(super) struct Walker<'a> {
    pub(super) volume: &'a mut dyn Volume,
    pub(super) patterns: &'a [Pattern],
    pub(super) inputs: &'a [Input],
    pub(super) logs: &'a KnownLogs,
    pub(super) scan: &'a mut Scan,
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

    /// Has the next walk visit the family of `path`, if a pattern reaches its folder.
    pub(super) fn revisit(&mut self, path: &Path) {
        if let Some(folder) = path.parent().filter(|folder| self.is_folder(folder)) {
            self.schedule(folder, path.file_name());
        }
    }

    /// Forgets the rules, which know patterns by their indexes, until the next [`restart`](Self::restart).
    pub(super) fn clear_rules(&mut self) {
        self.folders.clear();
        self.pending.clear();
        self.templated.clear();
    }

    /// Has the next walk look at everything, from the patterns' roots.
    pub(super) fn restart(&mut self, walker: &mut Walker<'_>) {
        self.clear_rules();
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
                walker.scan.matched.insert(index);
            }
            let target = root.join(pattern.path.iter().skip(part).collect::<PathBuf>());
            if literals == pattern.parts.len() && part < literals && target != pattern.path {
                walker.scan.links.push((pattern.path.clone(), index, target));
            }
            if !is_own(&walker.scan.own_paths, &root) {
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

    /// Makes `patterns` cover the files in `folders` that match a template of `log`, from the next walk on.
    pub(super) fn add_templates(
        &mut self,
        log: &Path,
        patterns: Vec<usize>,
        folders: &[PathBuf],
        how: Listing,
    ) {
        for path in folders {
            let folder = self.folders.entry(path.into()).or_default();
            folder.entries = if how == Listing::Always { 0 } else { folder.entries };
            folder.has_templates = true;
            self.pending.entry(path.into()).or_insert(Some(BTreeSet::new()));
        }
        self.templated.insert(log.into(), patterns);
        self.pending_templated.insert(log.into());
    }

    /// The patterns that cover a file at the real path `path` without a template, with the one that decides first.
    pub(super) fn covers(&self, path: &Path, patterns: &[Pattern], inputs: &[Input]) -> Box<Covers> {
        let (folder, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default().as_bytes());
        let covers = self.matches(folder, name, patterns).into_iter().filter(|(_, rule)| {
            let pattern = &patterns[rule.pattern];
            rule.part == pattern.parts.len() && inputs[pattern.input].filter.coverage(folder, name).is_some()
        });
        let mut covers: Box<_> = covers.map(|(cover, rule)| (cover, rule.pattern)).collect();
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

    /// Visits the pending folders, and those that are found in them.
    pub(super) fn walk(&mut self, walker: &mut Walker<'_>) {
        while let Some((folder, scope)) = self.pending.pop_first() {
            self.visit(Path::new(&folder), &scope, walker);
        }
        self.pending_templated.clear();
        if !walker.scan.found.iter().map(|found| found.path.as_os_str()).is_sorted() {
            walker.scan.found.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        }
        // A folder that gains a rule is visited again, with all its rules.
        walker.scan.found.dedup_by(|later, earlier| {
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

    fn visit(&mut self, folder: &Path, scope: &Names, walker: &mut Walker<'_>) {
        // Watching comes first, so that no change falls between the listing and the watch.
        if let Some(hints) = walker.hints
            && let Ok((_, stat)) = walker.volume.stat(folder)
        {
            let identity = stat.inode ^ stat.born_ns.cast_unsigned();
            if self.watched.get(folder.as_os_str()).is_none_or(|(known, _)| *known != identity) {
                self.watched.insert(folder.into(), (identity, walker.volume.watch(folder, hints)));
            }
        }
        let mut entries = self.entries(folder, scope, walker);
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        if self.folders.get(folder.as_os_str()).is_some_and(|rules| !rules.others.is_empty()) {
            walker.scan.found.reserve(entries.len());
        }
        let has_templates = self.folders.get(folder.as_os_str()).is_some_and(|it| it.has_templates);
        for (name, kind) in entries {
            let mut matches = self.matches(folder, name.as_bytes(), walker.patterns);
            if has_templates
                && kind == Kind::File
                && let Some((log, _)) = walker.logs.find(&folder.join(&name), 0)
            {
                let rule = |&pattern: &usize| Rule { pattern, part: walker.patterns[pattern].parts.len() };
                let patterns = self.templated.get(log.as_os_str()).into_iter().flatten();
                matches.extend(patterns.map(|it| (Coverage::Template, rule(it))));
            }
            if !matches.is_empty() {
                self.visit_entry(folder.join(name), kind, &matches, walker);
            }
        }
    }

    /// The entries of `folder` that are in `scope`.
    fn entries(&mut self, folder: &Path, scope: &Names, walker: &mut Walker<'_>) -> Entries {
        let is_reported = self.watched.get(folder.as_os_str()).is_some_and(|(_, is_reported)| *is_reported);
        let is_large = self.folders.get(folder.as_os_str()).is_some_and(|it| it.entries > MAX_RELISTED);
        if let Some(names) = scope.as_ref().filter(|_| is_reported && is_large) {
            // Any other member of these families that has changed is reported too.
            let mut all = names.clone();
            names.iter().for_each(|name| all.extend(Name::new(name).earlier_names().map(Vec::from)));
            walker.scan.work = walker.scan.work.saturating_add(8 * all.len() as u32);
            return walker.entries_named(folder, all.iter());
        }
        let listed = walker.volume.list(folder);
        let mut entries = listed.unwrap_or_else(|error| self.entries_without_listing(folder, &error, walker));
        walker.scan.work = walker.scan.work.saturating_add(8 + entries.len() as u32);
        let Some(rules) = self.folders.get_mut(folder.as_os_str()) else { return entries };
        rules.entries = entries.len();
        if let Some(names) = scope {
            let families: BTreeSet<Vec<u8>> =
                names.iter().map(|name| Name::new(name).family().into()).collect();
            let is_templated = |name: &OsStr| {
                let found = walker.logs.find(&folder.join(name), 0);
                found.is_some_and(|(log, _)| self.pending_templated.contains(log.as_os_str()))
            };
            entries.retain(|(name, _)| {
                families.contains(Name::new(name.as_bytes()).family())
                    || (rules.has_templates && is_templated(name))
            });
        }
        entries
    }

    /// A folder that cannot be listed may still let its files be opened by name.
    fn entries_without_listing(&self, path: &Path, error: &io::Error, walker: &mut Walker<'_>) -> Entries {
        let Some(folder) = self.folders.get(path.as_os_str()).filter(|_| !is_missing(error)) else {
            return Vec::new();
        };
        let entries = walker.entries_named(path, folder.by_name.keys());
        let is_enough = folder.others.is_empty() && entries.len() == folder.by_name.len();
        let kind = if is_enough { NoticeKind::Note } else { NoticeKind::Failed };
        walker.scan.notices.push(Notice::new(
            kind,
            path.display(),
            format!("cannot list the folder: {error}"),
        ));
        let rules = folder.others.iter().chain(folder.by_name.values().flatten());
        walker.scan.unlistable.extend(rules.map(|rule| rule.pattern));
        entries
    }

    /// The rules that match `name`, each moved on to its next part.
    fn matches(&self, folder: &Path, name: &[u8], patterns: &[Pattern]) -> Vec<(Coverage, Rule)> {
        let Some(folder) = self.folders.get(folder.as_os_str()) else { return Vec::new() };
        let next = |rule: &Rule| Rule { part: rule.part + 1, ..*rule };
        let mut matches = Vec::new();
        if !folder.by_name.is_empty() {
            let parsed = Name::new(name);
            let earlier_names = parsed.earlier_names().map(|origin| (Coverage::Family, origin));
            for (cover, name) in earlier_names.chain([(Coverage::Named, name)]) {
                let rules = folder.by_name.get(name).into_iter().flatten();
                matches.extend(rules.map(|rule| (cover, next(rule))));
            }
        }
        matches.extend(folder.others.iter().filter_map(|rule| {
            match patterns[rule.pattern].parts.get(rule.part) {
                Some(Part::Glob(glob)) => {
                    Some((Coverage::by(name, |name| glob_matches(glob, name))?, next(rule)))
                }
                Some(Part::AnyDepth) if name.starts_with(b".") => None,
                _ => Some((Coverage::Named, *rule)),
            }
        }));
        matches
    }

    fn visit_entry(
        &mut self,
        path: PathBuf,
        kind: Kind,
        matches: &[(Coverage, Rule)],
        walker: &mut Walker<'_>,
    ) {
        let (patterns, inputs) = (walker.patterns, walker.inputs);
        let filter = |rule: &Rule| &inputs[patterns[rule.pattern].input].filter;
        let (folder, name) =
            (path.parent().unwrap_or(&path), path.file_name().unwrap_or_default().as_bytes());
        let is_last = |rule: &Rule| rule.part == patterns[rule.pattern].parts.len();
        let ends = || matches.iter().filter(|(_, rule)| is_last(rule));
        walker.scan.matched.extend(ends().map(|(_, rule)| rule.pattern));
        let mut covers: Vec<_> = ends()
            .filter_map(|&(cover, ref rule)| match cover {
                Coverage::Template => (!filter(rule).excludes(&path)).then_some((cover, rule.pattern)),
                _ => Some((filter(rule).coverage(folder, name)?.max(cover), rule.pattern)),
            })
            .collect();
        covers.sort_unstable();
        let mut report = |kind, why: &str| {
            if !covers.is_empty() {
                walker.scan.notices.push(Notice::new(kind, path.display(), why));
            }
        };

        let target = (kind == Kind::Link).then(|| {
            let real = walker.volume.real_path(&path)?;
            walker.volume.stat(&real).map(|(kind, _)| (real, kind))
        });
        // An entry that the user named and that cannot be read is an error. Any other is only skipped.
        let is_named = |volume: &mut dyn Volume| {
            let mut is_folder = |parent| volume.real_path(parent).is_ok_and(|real| real == folder);
            let mut named = covers.iter().map(|(_, pattern)| &patterns[*pattern].path);
            named.any(|it| it.file_name() == path.file_name() && it.parent().is_some_and(&mut is_folder))
        };
        let (real, target_kind) = match &target {
            None => (&path, kind),
            Some(Ok((real, kind))) => (real, *kind),
            // `/dev/stdin` and a shell's `<(...)` are such links. A source that follows waits for a target.
            Some(Err(error)) if walker.hints.is_none() && is_named(walker.volume) => {
                let why = format!("the link leads to no file: {error}. For a pipe, use - and standard input");
                return report(NoticeKind::Failed, &why);
            }
            Some(Err(error)) => {
                return report(NoticeKind::Skipped, &format!("the link leads nowhere: {error}"));
            }
        };
        match target_kind {
            _ if is_own(&walker.scan.own_paths, real) => {
                report(NoticeKind::Skipped, "it is written by this pipeline")
            }
            // A template can have thousands of files, so they get no notice.
            Kind::File
                if !covers.is_empty() && walker.scan.own_files.iter().any(|own| own.contains(real)) => {}
            Kind::Folder if folder.starts_with(real) => report(NoticeKind::Skipped, "the link is a loop"),
            Kind::Folder => {
                let named = matches.iter().filter(|(cover, _)| *cover == Coverage::Named);
                for (_, rule) in named.filter(|(_, rule)| !filter(rule).excludes(&path)) {
                    self.add(real, *rule, patterns);
                }
            }
            Kind::File if kind == Kind::Link => {
                covers.iter().for_each(|(_, pattern)| self.add_file(real, *pattern, patterns));
                let link = covers.first().map(|(_, pattern)| (path.clone(), *pattern, real.clone()));
                walker.scan.links.extend(link);
            }
            Kind::File if covers.is_empty() => {}
            Kind::File => match walker.volume.stat(&path) {
                // With its birth time known, it no longer matches the template, so it is another program's.
                Ok((_, it)) if is_by_template(&covers) && walker.logs.find(&path, it.born_ns).is_none() => {}
                Ok((Kind::File, stat)) => {
                    walker.scan.own_files.iter().for_each(|own| own.reserve_for_reading(&path));
                    walker.scan.work = walker.scan.work.saturating_add(7);
                    let last =
                        walker.scan.found.last().map(|last| &last.covers).filter(|last| ***last == *covers);
                    let covers = last.cloned().unwrap_or_else(|| covers.as_slice().into());
                    walker.scan.found.push(Found { path: path.into(), stat, covers });
                }
                Err(error) if !is_missing(&error) => report(NoticeKind::Failed, &error.to_string()),
                _ => {}
            },
            _ if is_named(walker.volume) => {
                report(NoticeKind::Failed, "it is not a regular file; pipe it to standard input instead");
            }
            _ => report(NoticeKind::Skipped, "it is not a regular file"),
        }
    }
}

impl Walker<'_> {
    /// The entries of `folder` that exist under one of `names`, found without listing it.
    fn entries_named<'n>(&mut self, folder: &Path, names: impl Iterator<Item = &'n Vec<u8>>) -> Entries {
        let names = names.map(|name| OsStr::from_bytes(name));
        names.filter_map(|name| Some((name.into(), self.volume.stat(&folder.join(name)).ok()?.0))).collect()
    }

    fn real_folder(&mut self, path: &Path) -> Option<PathBuf> {
        // Most patterns name a file, and this is the cheaper way to learn that.
        self.volume.stat(path).ok().filter(|(kind, _)| *kind != Kind::File)?;
        let real = self.volume.real_path(path).ok()?;
        (self.volume.stat(&real).ok()?.0 == Kind::Folder).then_some(real)
    }
}

/// Whether `path` is one of the pipeline's `own_paths`, is under one, or is a rotation of one.
pub(super) fn is_own(own_paths: &[PathBuf], path: &Path) -> bool {
    let bytes = path.as_os_str().as_bytes();
    own_paths.iter().any(|own| {
        let is_beside = || own.parent() == path.parent() && Name::of(path).is_rotation_of(&Name::of(own));
        let shares_folder =
            own.parent().is_some_and(|folder| bytes.starts_with(folder.as_os_str().as_bytes()));
        #[cfg(feature = "destinations")]
        let is_beside = || is_beside() || crate::destination::parse_rolled(own, path).is_some();
        shares_folder && (path.starts_with(own) || is_beside())
    })
}
