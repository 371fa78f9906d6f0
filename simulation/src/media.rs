//! What a disk has in its cache, and what it would still have after a power cut.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::env::Env;
use crate::scenario::STATE;

#[derive(Clone, Debug, Default)]
pub(crate) struct Contents {
    pub(crate) bytes: Vec<u8>,
    pub(crate) label: Option<Vec<u8>>,
}

#[derive(Debug)]
pub(crate) enum Change {
    Label(Vec<u8>),
    Length(usize),
    Bytes { offset: usize, bytes: Vec<u8> },
}

impl Contents {
    fn apply(&mut self, change: &Change) {
        match change {
            Change::Label(label) => self.label = Some(label.clone()),
            Change::Length(len) => self.bytes.resize(*len, 0),
            Change::Bytes { offset, bytes } => {
                let room = self.bytes.get_mut(*offset..).unwrap_or_default();
                let len = room.len().min(bytes.len());
                room[..len].copy_from_slice(&bytes[..len]);
            }
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct File {
    pub(crate) cached: Contents,
    durable: Contents,
    unsynced: Vec<Change>,
    pub(crate) is_changed_since_boot: bool,
}

impl File {
    pub(crate) fn change(&mut self, change: Change) {
        self.is_changed_since_boot |= !matches!(change, Change::Label(_));
        self.cached.apply(&change);
        self.unsynced.push(change);
    }

    pub(crate) fn write(&mut self, offset: usize, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        if offset + bytes.len() > self.cached.bytes.len() {
            self.change(Change::Length(offset + bytes.len()));
        }
        self.change(Change::Bytes { offset, bytes: bytes.to_vec() });
    }

    pub(crate) fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| self.durable.apply(&change));
    }

    /// Marks the dirty pages clean without writing them, as Linux does. They may stay readable.
    pub(crate) fn drop_dirty_pages(&mut self, env: &mut Env) {
        self.unsynced.retain(|change| !matches!(change, Change::Bytes { .. }));
        if env.rng.bool() {
            self.cached = self.durable.clone();
            self.unsynced.iter().for_each(|change| self.cached.apply(change));
        }
    }

    /// Labels and lengths survive in order, up to some point. Any piece of any write may survive.
    fn lose_power(&mut self, env: &mut Env) {
        let journalled = env.rng.usize(..=self.unsynced.len());
        for (index, change) in self.unsynced.drain(..).enumerate() {
            let len = self.durable.bytes.len();
            let survivor = match change {
                Change::Bytes { offset, bytes } if env.rng.bool() => {
                    let end = env.rng.usize(..=bytes.len());
                    let start = env.rng.usize(..=end) * env.rng.usize(..2);
                    Change::Bytes { offset: offset + start, bytes: bytes[start..end].to_vec() }
                }
                Change::Bytes { .. } => change,
                Change::Length(to) if index == journalled && to > len => {
                    Change::Length(env.rng.usize(len..to))
                }
                _ if index < journalled => change,
                _ => continue,
            };
            self.durable.apply(&survivor);
        }
        (self.cached, self.is_changed_since_boot) = (self.durable.clone(), false);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    Folder,
    File(usize),
}

type Names = BTreeMap<PathBuf, Entry>;

/// A creation, a removal or a rename within one folder.
#[derive(Debug)]
struct NameChange {
    entry: Entry,
    from: Option<PathBuf>,
    to: Option<PathBuf>,
}

impl NameChange {
    fn apply(&self, names: &mut Names) {
        if let Some(from) = &self.from {
            if names.get(from) != Some(&self.entry) {
                return;
            }
            names.remove(from);
        }
        names.extend(self.to.clone().map(|to| (to, self.entry)));
    }

    fn is_in(&self, folder: &Path) -> bool {
        self.from.iter().chain(&self.to).any(|path| path.parent() == Some(folder))
    }
}

/// The files and names of the simulated disk, each both as cached and as durable.
#[derive(Debug)]
pub(crate) struct Media {
    pub(crate) files: Vec<File>,
    pub(crate) names: Names,
    durable_names: Names,
    unsynced: Vec<NameChange>,
    /// What can still be written, if the disk is nearly full.
    pub(crate) room_bytes: Option<usize>,
    /// What the latest call renamed, if it was a rename.
    pub(crate) just_renamed: Option<PathBuf>,
    /// How many of the next calls are protected from faults and crashes.
    pub(crate) protected_calls: u8,
}

impl Media {
    /// Starts with the state folder already durable, because creating the database syncs it.
    pub(crate) fn new() -> Self {
        let names = Names::from(["/", STATE].map(|folder| (folder.into(), Entry::Folder)));
        let (files, unsynced, durable_names) = (Vec::new(), Vec::new(), names.clone());
        Self {
            files,
            names,
            durable_names,
            unsynced,
            room_bytes: None,
            just_renamed: None,
            protected_calls: 0,
        }
    }

    pub(crate) fn change_name(&mut self, entry: Entry, from: Option<&Path>, to: Option<&Path>) {
        let change = NameChange { entry, from: from.map(Path::to_owned), to: to.map(Path::to_owned) };
        change.apply(&mut self.names);
        self.unsynced.push(change);
    }

    pub(crate) fn sync_folder(&mut self, folder: &Path) {
        let synced = self.unsynced.extract_if(.., |change| change.is_in(folder));
        synced.for_each(|change| change.apply(&mut self.durable_names));
    }

    pub(crate) fn bytes(&self, path: &Path) -> &[u8] {
        match self.names.get(path) {
            Some(Entry::File(file)) => &self.files[*file].cached.bytes,
            _ => &[],
        }
    }

    /// Each unsynced change of a name survives or is lost, independently of the others.
    pub(crate) fn lose_power(&mut self, env: &mut Env) {
        for change in self.unsynced.drain(..) {
            if env.rng.bool() {
                change.apply(&mut self.durable_names);
            } else {
                env.trace("disk", format_args!("forgets {change:?}"));
            }
        }
        self.names = self.durable_names.clone();
        self.names.retain(|path, _| path.ancestors().all(|folder| self.durable_names.contains_key(folder)));
        self.durable_names = self.names.clone();
        self.files.iter_mut().for_each(|file| file.lose_power(env));
    }
}
