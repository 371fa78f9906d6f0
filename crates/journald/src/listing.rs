//! Finds the journal files, and reads their headers.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::header::Header;

const PERSISTENT_FOLDER: &str = "/var/log/journal";
const RUNTIME_FOLDER: &str = "/run/log/journal";
/// journald keeps 100 by default.
const MAX_FILES: usize = 20_000;
const GROUP: &str = "systemd-journal";

#[derive(Clone, Debug)]
pub(crate) struct JournalFile {
    pub(crate) path: PathBuf,
    pub(crate) header: Header,
    /// It is in `/run`, from where journald may copy its entries to `/var`.
    pub(crate) is_runtime: bool,
}

#[derive(Default)]
pub(crate) struct Listing {
    /// By file id. Of several copies, this has the one that goes furthest.
    pub(crate) files: HashMap<u128, JournalFile>,
    /// The files and folders that could not be read.
    pub(crate) errors: Vec<(PathBuf, io::Error)>,
}

/// The headers that can no longer change, by path, inode and modification time.
type ArchivedHeaders = HashMap<(PathBuf, u64, SystemTime), Header>;

pub(crate) struct Lister {
    folders: Vec<PathBuf>,
    /// For the system's journal, what the names of its subfolders begin with. A namespace adds a suffix.
    machine_id: Option<String>,
    archived: ArchivedHeaders,
}

impl Lister {
    /// With no `folder`, it lists the system's journal.
    pub(crate) fn new(folder: Option<&Path>) -> Self {
        let (folders, machine_id) = match folder {
            Some(folder) => (vec![folder.to_owned()], None),
            None => {
                let id = fs::read_to_string("/etc/machine-id").unwrap_or_default();
                // The last is listed first. A listing with copies in `/var` then has all their originals, or none.
                (vec![RUNTIME_FOLDER.into(), PERSISTENT_FOLDER.into()], Some(id.trim().to_owned()))
            }
        };
        Self { folders, machine_id, archived: HashMap::new() }
    }

    /// Adds the files in the folders, and in those one level down, to `listing`.
    pub(crate) fn list(&mut self, listing: &mut Listing) {
        listing.errors.clear();
        let (mut archived, mut count) = (HashMap::new(), 0);
        let mut folders: Vec<_> = self.folders.iter().map(|folder| (folder.clone(), true)).collect();
        while let Some((folder, is_top)) = folders.pop() {
            let outcome = fs::read_dir(&folder).and_then(|mut entries| {
                entries.try_for_each(|entry| {
                    let (entry, prefix) = (entry?, self.machine_id.as_deref().unwrap_or_default());
                    let (name, path) = (entry.file_name(), entry.path());
                    let name = name.as_encoded_bytes();
                    if name.ends_with(b".journal") || name.ends_with(b".journal~") {
                        count += 1;
                        if count > MAX_FILES {
                            return Err(io::Error::other(format!("only {MAX_FILES} journal files are read")));
                        }
                        if let Err(error) = self.add(&path, listing, &mut archived)
                            && error.kind() != io::ErrorKind::NotFound
                        {
                            listing.errors.push((path, error));
                        }
                    } else if is_top
                        && name.starts_with(prefix.as_bytes())
                        && name != b"lost+found"
                        && path.is_dir()
                    {
                        folders.push((path, false));
                    }
                    Ok(())
                })
            });
            let may_be_missing = !is_top || self.machine_id.is_some();
            let error = outcome.err().filter(|it| !(may_be_missing && it.kind() == io::ErrorKind::NotFound));
            listing.errors.extend(error.map(|error| (folder, error)));
        }
        self.archived = archived;
        if self.machine_id.is_some() && listing.files.is_empty() && listing.errors.is_empty() {
            let cause = format!(
                "it has no journal of this machine, and nor has {RUNTIME_FOLDER}; for another's, name the folder"
            );
            listing.errors.push((PERSISTENT_FOLDER.into(), io::Error::other(cause)));
        }
    }

    fn add(&self, path: &Path, listing: &mut Listing, archived: &mut ArchivedHeaders) -> io::Result<()> {
        let facts = fs::metadata(path)?;
        let key = (path.to_owned(), facts.ino(), facts.modified()?);
        let header = match self.archived.get(&key) {
            Some(header) => Some(*header),
            // Opening a FIFO would block.
            None if !facts.is_file() => None,
            None => open(path)?.map(|(_, header)| header),
        };
        let Some(header) = header else { return Ok(()) };
        if listing.files.get(&header.file_id).is_none_or(|other| other.header.entries <= header.entries) {
            let is_runtime = self.machine_id.is_some() && path.starts_with(RUNTIME_FOLDER);
            listing.files.insert(header.file_id, JournalFile { path: path.to_owned(), header, is_runtime });
        }
        archived.extend(header.is_archived.then_some((key, header)));
        Ok(())
    }
}

/// Returns `None` if there is no journal file at `path` just now.
pub(crate) fn open(path: &Path) -> io::Result<Option<(File, Header)>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        outcome => outcome?,
    };
    Ok(Header::read(&file, path)?.map(|header| (file, header)))
}

/// Says why `path` cannot be read, and for a missing permission, which group has it.
pub(crate) fn explain(path: &Path, error: &io::Error) -> String {
    if error.kind() != io::ErrorKind::PermissionDenied {
        return error.to_string();
    }
    match group_of(path).filter(|group| group != GROUP && group != "root") {
        Some(group) => format!("permission denied: run as a member of its group, {group}, or of {GROUP}"),
        None => format!("permission denied: run as a member of the group {GROUP}"),
    }
}

fn group_of(path: &Path) -> Option<String> {
    let (id, groups) = (fs::metadata(path).ok()?.gid().to_string(), fs::read_to_string("/etc/group").ok()?);
    let line = groups.lines().find(|line| line.split(':').nth(2) == Some(&id))?;
    line.split(':').next().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(path: &Path, file_id: u8, entries: u8) {
        let mut bytes = b"LPKSHHRH".to_vec();
        bytes.resize(208, 0);
        (bytes[39], bytes[152]) = (file_id, entries);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    fn listed(lister: &mut Lister) -> (Vec<(u128, u64)>, usize) {
        let mut listing = Listing::default();
        lister.list(&mut listing);
        let mut files: Vec<_> = listing.files.iter().map(|(id, file)| (*id, file.header.entries)).collect();
        files.sort_unstable();
        (files, listing.errors.len())
    }

    #[test]
    fn a_folder_gives_each_journal_once_and_names_those_that_are_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let files = [("a.journal", 1, 5), ("old/a.journal", 1, 3), ("m/b@1.journal~", 2, 1), ("c.log", 3, 1)];
        files.into_iter().for_each(|(name, id, entries)| write(&folder.path().join(name), id, entries));
        fs::write(folder.path().join("new.journal"), "").unwrap();
        fs::write(folder.path().join("text.journal"), [b'x'; 300]).unwrap();
        assert_eq!(listed(&mut Lister::new(Some(folder.path()))), (vec![(1, 5), (2, 1)], 1));
        assert_eq!(listed(&mut Lister::new(Some(&folder.path().join("missing")))), (vec![], 1));
    }

    #[test]
    fn the_system_journal_is_that_of_this_machine_and_its_namespaces() {
        let folder = tempfile::tempdir().unwrap();
        let folders = vec![folder.path().join("var"), folder.path().join("run")];
        let mut lister = Lister { folders, machine_id: Some("abc".into()), archived: HashMap::new() };
        assert_eq!(listed(&mut lister), (vec![], 1));
        for (id, name) in (1..).zip(["abc", "abc.shop", "remote"]) {
            write(&folder.path().join(format!("var/{name}/system.journal")), id, 1);
        }
        assert_eq!(listed(&mut lister), (vec![(1, 1), (2, 1)], 0));
    }
}
