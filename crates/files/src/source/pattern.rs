//! What a user's paths, globs, includes and excludes match.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fishweir_seekstate::{Name, StreamId};
use globset::{GlobBuilder, GlobMatcher, GlobSet, GlobSetBuilder};

use super::Archives;
use crate::volume::Volume;

/// A file, a folder or a glob, split at its slashes.
pub(super) struct Pattern {
    /// As it was given, but absolute.
    pub(super) path: PathBuf,
    /// Stays the same from run to run.
    pub(super) id: u64,
    pub(super) input: usize,
    pub(super) archives: Archives,
    /// The name of its first-sync marker.
    pub(super) key: String,
    /// Whether it has had its first sync.
    pub(super) is_synced: bool,
    /// Whether this run has yet to scan it. Anything may have happened to its files since they were last read.
    pub(super) is_new: bool,
    pub(super) parts: Vec<Part>,
}

/// What the saved state knows a pattern by.
pub(super) struct PatternKey {
    /// The name of its first-sync marker.
    pub(super) name: String,
    pub(super) id: u64,
}

impl PatternKey {
    /// `path` is absolute.
    pub(super) fn new(path: &Path, archives: Archives) -> Self {
        // Asking for history later is a first sync of its own.
        let prefix = if archives == Archives::Read { "with archives " } else { "" };
        let name = format!("{prefix}{}", path.components().collect::<PathBuf>().display());
        Self { id: StreamId::from_name(&name).0, name }
    }
}

pub(super) enum Part {
    Literal(OsString),
    Glob(Box<GlobMatcher>),
    /// `**`
    AnyDepth,
}

impl Pattern {
    /// The error names `path`.
    pub(super) fn on_volume(
        path: &Path,
        input: usize,
        archives: Archives,
        volume: &mut dyn Volume,
    ) -> Result<Self, String> {
        let pattern = if volume.remote().is_some() && path.is_relative() {
            Err("a remote path must be absolute".to_owned())
        } else {
            Self::new(path, input, archives, |path| volume.stat(path).is_ok())
        };
        pattern.map_err(|cause| format!("{path:?}: {cause}"))
    }

    /// `exists` says whether a path exists as it is typed, in which case its `[` and `*` are plain text.
    pub(super) fn new(
        path: &Path,
        input: usize,
        archives: Archives,
        mut exists: impl FnMut(&Path) -> bool,
    ) -> Result<Self, String> {
        let path: PathBuf =
            std::path::absolute(path).map_err(|error| error.to_string())?.components().collect();
        let (mut so_far, mut parts) = (PathBuf::new(), Vec::new());
        for name in &path {
            so_far.push(name);
            let glob = name.to_str().filter(|text| text.contains(['*', '?', '[', '{']) && !exists(&so_far));
            parts.push(match glob {
                None => Part::Literal(name.to_owned()),
                Some("**") => Part::AnyDepth,
                Some(text) => Part::Glob(Box::new(compile(text)?.compile_matcher())),
            });
        }
        parts.pop_if(|last| matches!(last, Part::AnyDepth));
        let PatternKey { name: key, id } = PatternKey::new(&path, archives);
        Ok(Self { id, path, input, archives, key, is_synced: false, is_new: true, parts })
    }

    /// How many parts come before the first glob.
    pub(super) fn literal_parts(&self) -> usize {
        self.parts.iter().take_while(|part| matches!(part, Part::Literal(_))).count()
    }
}

/// As in a shell, only a glob that starts with a dot matches a name that does. A glob also matches its own text,
/// because a path such as `job[1].log` is taken for one until it exists.
pub(super) fn glob_matches(glob: &GlobMatcher, name: &[u8]) -> bool {
    let text = glob.glob().glob().as_bytes();
    name == text
        || (!name.starts_with(b".") || text.starts_with(b".")) && glob.is_match(OsStr::from_bytes(name))
}

fn compile(text: &str) -> Result<globset::Glob, String> {
    GlobBuilder::new(text).literal_separator(true).build().map_err(|error| error.kind().to_string())
}

/// How a pattern covers a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Coverage {
    /// It matches the file's own name.
    Named,
    /// It matches the name of the log that the file is a rotation of.
    Family,
    /// It matches a log that has a rotation template which matches the file.
    Template,
}

impl Coverage {
    pub(super) fn by(name: &[u8], mut matches: impl FnMut(&[u8]) -> bool) -> Option<Self> {
        if matches(name) {
            Some(Self::Named)
        } else {
            Name::new(name).earlier_names().any(matches).then_some(Self::Family)
        }
    }
}

/// A source's includes and excludes. One without a slash matches a name, and one with a slash the end
/// of a path, or all of it if it starts with one.
#[derive(Clone, Debug)]
pub struct PathFilter {
    include: GlobSet,
    exclude: GlobSet,
}

impl PathFilter {
    /// With no `include`, everything is included.
    ///
    /// # Errors
    ///
    /// A message that names the glob that is not valid.
    pub fn new(include: &[String], exclude: &[String]) -> Result<Self, String> {
        let set = |setting: &str, globs: &[String]| {
            let mut set = GlobSetBuilder::new();
            for text in globs {
                let anchor = if text.starts_with('/') { "" } else { "**/" };
                let glob = compile(&format!("{anchor}{}", text.trim_end_matches('/')));
                set.add(glob.map_err(|cause| format!("{setting} {text:?}: {cause}"))?);
            }
            set.build().map_err(|error| format!("{setting}: {error}"))
        };
        Ok(Self { include: set("include", include)?, exclude: set("exclude", exclude)? })
    }

    /// Whether the file at the absolute `path` is included, and neither it nor a folder above it is excluded.
    pub fn passes(&self, path: &Path) -> bool {
        let (folder, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default());
        self.coverage(folder, name.as_bytes()).is_some() && !folder.ancestors().any(|it| self.excludes(it))
    }

    pub(super) fn excludes(&self, path: &Path) -> bool {
        self.exclude.is_match(path)
    }

    /// How the filter covers the file `name` in `folder`, if it does. A rotation is treated as its log is.
    pub(super) fn coverage(&self, folder: &Path, name: &[u8]) -> Option<Coverage> {
        let by =
            |set: &GlobSet| Coverage::by(name, |name| set.is_match(folder.join(OsStr::from_bytes(name))));
        if !self.exclude.is_empty() && by(&self.exclude).is_some() {
            return None;
        }
        if self.include.is_empty() { Some(Coverage::Named) } else { by(&self.include) }
    }
}
