//! Where logs are known to rotate to, beyond what their patterns cover.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::codec;
use fishweir_seekstate::{Name, Stat};
use serde::{Deserialize, Serialize};

/// Starts the key of a trail's cursor; its place follows.
const KEY: &str = "trail ";
/// The first byte of that cursor's value.
const FORMAT_VERSION: u8 = 1;

type Cursor = (String, Option<Vec<u8>>);

/// A folder in which one of a log's generations has turned up. Its serde form is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Trail {
    log: OsString,
    folder: OsString,
    /// Set if that generation had a name such as `app-1.log`, to when it was born. A file that was born
    /// before it is no later generation, and may be another program's log.
    numbered_since_ns: Option<i64>,
    /// In the first scan of its folder, rotations that were last written before this are history.
    #[serde(skip)]
    pub(super) history_ns: Option<i64>,
}

impl Trail {
    /// The trail of `log`, whose generation of which `stat` was last said is now at `heir`.
    pub(super) fn new(log: &Path, stat: &Stat, heir: &Path) -> Self {
        Self {
            log: log.into(),
            folder: heir.parent().unwrap_or(heir).into(),
            numbered_since_ns: Name::of(heir).unnumbered().is_some().then_some(stat.born_ns),
            history_ns: Some(stat.modified_ns),
        }
    }

    /// The same, into a folder that holds no history.
    pub(super) fn leading_to(&self, folder: PathBuf) -> Self {
        Self { folder: folder.into(), history_ns: None, ..self.clone() }
    }

    pub(super) fn log(&self) -> &Path {
        Path::new(&self.log)
    }

    pub(super) fn folder(&self) -> &Path {
        Path::new(&self.folder)
    }

    /// Where the log would be if it were in the folder.
    pub(super) fn place(&self) -> PathBuf {
        self.folder().join(self.log().file_name().unwrap_or_default())
    }

    /// Whether the file at `path`, which has a name that the trail covers, can be a generation of the log.
    pub(super) fn admits(&self, path: &Path, stat: &Stat) -> bool {
        Name::of(path).is_rotation_of(&Name::of(self.log()))
            || self.numbered_since_ns.is_some_and(|since_ns| !(1..since_ns).contains(&stat.born_ns))
    }

    fn key(&self) -> String {
        format!("{KEY}{}", self.place().as_os_str().as_bytes().escape_ascii())
    }
}

/// The trails by their [places](Trail::place).
#[derive(Default)]
pub(super) struct Trails(BTreeMap<OsString, Trail>);

impl Trails {
    /// Fails if a later release saved any of the trails among `cursors`.
    pub(super) fn refuse_later(cursors: &[(String, Vec<u8>)]) -> Result<(), codec::CodecError> {
        let mut values = cursors.iter().filter(|(key, _)| key.starts_with(KEY));
        values.try_for_each(|(_, value)| codec::refuse_later(FORMAT_VERSION, value))
    }

    /// A trail that cannot be decoded is left out, and is found again at its log's next rotation.
    pub(super) fn restore(cursors: &[(String, Vec<u8>)]) -> Self {
        let values = cursors.iter().filter(|(key, _)| key.starts_with(KEY));
        let trails = values.filter_map(|(_, value)| codec::decode_versioned(FORMAT_VERSION, value).ok());
        Self(trails.map(|trail: Trail| (trail.place().into(), trail)).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Trail> {
        self.0.values()
    }

    /// Adds `trail`, and returns the cursor that stores it.
    pub(super) fn add(&mut self, trail: Trail) -> Cursor {
        let cursor = (trail.key(), codec::encode_versioned(FORMAT_VERSION, &trail).ok());
        self.0.insert(trail.place().into(), trail);
        cursor
    }

    /// Removes the trails that `is_over`, and returns the cursors that delete them.
    pub(super) fn remove(&mut self, mut is_over: impl FnMut(&Trail) -> bool) -> Vec<Cursor> {
        self.0.extract_if(.., |_, trail| is_over(trail)).map(|(_, trail)| (trail.key(), None)).collect()
    }

    /// The trail that `path` has the folder and a rotation's name of.
    pub(super) fn of(&self, path: &Path) -> Option<&Trail> {
        if self.is_empty() {
            return None;
        }
        let name = Name::of(path);
        let at = |log: &[u8]| self.0.get(path.with_file_name(OsStr::from_bytes(log)).as_os_str());
        let numbered = || at(&name.unnumbered()?).filter(|trail| trail.numbered_since_ns.is_some());
        name.origins().find_map(at).or_else(numbered)
    }

    /// The log that `path` is, or is a rotation of.
    pub(super) fn log_of(&self, path: &Path) -> PathBuf {
        match self.of(path) {
            Some(trail) => trail.log().into(),
            None => path.with_file_name(OsStr::from_bytes(Name::of(path).family())),
        }
    }

    /// The default sourcetype of the file at `path`.
    pub(super) fn sourcetype_of(&self, path: &Path) -> String {
        Name::of(self.of(path).map_or(path, Trail::log)).sourcetype().into_owned()
    }

    /// Notes that what is in each folder has been looked at once.
    pub(super) fn end_history(&mut self) {
        self.0.values_mut().for_each(|trail| trail.history_ns = None);
    }

    /// Adds to `paths` the logs that they are rotations of, and the places that those logs rotate to.
    pub(super) fn widen(&self, paths: &mut Vec<Arc<Path>>) {
        if self.is_empty() {
            return;
        }
        let logs: HashSet<_> =
            paths.iter().flat_map(|path| [self.log_of(path), path.to_path_buf()]).collect();
        for trail in self.iter().filter(|trail| logs.contains(trail.log())) {
            paths.extend([trail.log().into(), trail.place().into()]);
        }
    }
}
