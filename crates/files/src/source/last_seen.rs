//! Another machine's files as they were last seen, for a process that has no connection to it.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fishweir_seekstate::{Record, Stat};

use crate::volume::{Handle, Kind, Remote, Volume};

/// A volume whose files can be listed, and not opened.
pub(super) struct LastSeen {
    folders: HashMap<PathBuf, BTreeMap<OsString, (Kind, Stat)>>,
}

impl LastSeen {
    pub(super) fn new<'a>(records: impl Iterator<Item = &'a Record>) -> Self {
        let mut folders = HashMap::<_, BTreeMap<_, _>>::new();
        for record in records {
            let mut entry = (Kind::File, *record.stat());
            for (folder, name) in record.path().ancestors().filter_map(|it| it.parent().zip(it.file_name())) {
                folders.entry(folder.to_owned()).or_default().insert(name.to_owned(), entry);
                entry = (Kind::Folder, Stat::default());
            }
        }
        Self { folders }
    }
}

impl Volume for LastSeen {
    fn node(&self) -> &str {
        ""
    }

    fn host(&self) -> &str {
        ""
    }

    fn remote(&self) -> Option<Remote> {
        Some(Remote { device: String::new(), poll_interval: Duration::ZERO })
    }

    fn list(&mut self, folder: &Path) -> io::Result<Vec<(OsString, Kind)>> {
        let entries = self.folders.get(folder).ok_or(io::ErrorKind::NotFound)?;
        Ok(entries.iter().map(|(name, (kind, _))| (name.clone(), *kind)).collect())
    }

    fn stat(&mut self, path: &Path) -> io::Result<(Kind, Stat)> {
        let Some((folder, name)) = path.parent().zip(path.file_name()) else {
            return Ok((Kind::Folder, Stat::default()));
        };
        Ok(*self.folders.get(folder).and_then(|entries| entries.get(name)).ok_or(io::ErrorKind::NotFound)?)
    }

    fn real_path(&mut self, path: &Path) -> io::Result<PathBuf> {
        self.stat(path).map(|_| path.to_owned())
    }

    fn open(&mut self, _: &Path) -> io::Result<Box<dyn Handle>> {
        Err(io::ErrorKind::NotConnected.into())
    }

    fn max_open(&self) -> usize {
        1
    }
}
