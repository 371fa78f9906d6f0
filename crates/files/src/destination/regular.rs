//! Writes a regular file exactly once: recovery on opening, flushes, and rolling.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fishweir_event::disk::{Disk, DiskFile};
use fishweir_event::sink::Flushed;
use fishweir_event::{Fault, FaultKind, Notice, NoticeKind, Timestamp};

use super::compress::copy_permissions;
use super::intent::Mark;
use super::locked_file::{LockedFile, side_file};
use super::rolling::{parse_rolled, rolled_path, time_after};

/// A regular file at a path, which follows the path when the file is rotated or replaced.
#[derive(Debug)]
pub(super) struct RegularFile {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) path: PathBuf,
    pub(super) output: Option<LockedFile>,
    /// The mark of the latest flush or opening.
    last_mark: Mark,
    unsynced: Vec<Arc<dyn DiskFile>>,
    /// Whether the file's name may not yet be durable.
    is_name_unsynced: bool,
    /// The notices given since the file was opened. Each is given once, however often another program writes.
    reported: Vec<&'static str>,
    pub(super) notices: Vec<Notice>,
}

const REPLACED: &str = "was rotated, replaced or removed; output goes on in the file that now has this name";
const REWRITTEN: &str = "was truncated or rewritten; output goes on at its end";
pub(super) const SHARED: &str = "has bytes that something else appended; they are kept, and output goes on after them. \
                      If a run was interrupted before they came, its last events repeat";
pub(super) const NO_INTENT: &str = "takes no extended attribute, and no file can be made beside it to record what was \
                         written; after a crash the last events will repeat";

pub(super) fn fault(error: io::Error, path: &Path) -> Fault {
    use ErrorKind::*;
    let kind = match error.kind() {
        IsADirectory | NotADirectory | InvalidFilename | AlreadyExists => FaultKind::Config,
        PermissionDenied | ReadOnlyFilesystem | ResourceBusy | NotFound | FileTooLarge => FaultKind::Fatal,
        _ => FaultKind::Temporary,
    };
    Fault::new(kind, error).at(path.display())
}

/// Syncs a folder on the way to an output. One that we cannot open was not made by us.
pub(super) fn sync_folder(disk: &dyn Disk, dir: &Path) -> io::Result<()> {
    match disk.sync_dir(dir) {
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound) => Ok(()),
        other => other,
    }
}

impl RegularFile {
    pub(super) fn new(disk: Arc<dyn Disk>, path: PathBuf) -> Self {
        let (last_mark, unsynced, reported, notices) = Default::default();
        Self { disk, path, output: None, last_mark, unsynced, is_name_unsynced: false, reported, notices }
    }

    pub(super) fn open(&mut self, mark: Option<Mark>) -> io::Result<()> {
        self.unsynced.clear();
        self.reported.clear();
        let last = mark.unwrap_or_else(Mark::with_new_owner);
        self.last_mark = last;
        // An open file is reused. That keeps its lock, and an intent that a full disk may have failed to store.
        let current = self.output.take().filter(|output| self.size_if_current(output).is_some());
        let output = current.map_or_else(|| self.lock(), Ok)?;
        let output = self.output.insert(output);
        let was_truncated = output.roll_back(&last)?;
        let state = output.state(&last)?;
        let file = output.file.clone();

        let moved = mark.is_some() && state.inode != last.inode;
        if moved {
            self.roll_back_rotated()?;
        }
        let is_known = mark.is_some() && !moved && state.matches_mark;
        self.is_name_unsynced = !is_known || last.size_bytes == 0;
        // The next mark will cover these bytes, and their writer may not have synced them.
        if was_truncated || state.size_bytes > 0 && !(is_known && state.size_bytes == last.size_bytes) {
            self.unsynced.push(file);
        }
        match mark {
            Some(_) if !state.matches_mark => self.report_once(if moved { REPLACED } else { REWRITTEN }),
            Some(_) if state.size_bytes > last.size_bytes => self.report_once(SHARED),
            _ => {}
        }
        Ok(())
    }

    fn lock(&self) -> io::Result<LockedFile> {
        self.path.parent().map(|dir| self.disk.create_dir_all(dir)).transpose()?;
        LockedFile::lock(&self.disk, &self.path, side_file(&self.path))?.ok_or_else(|| {
            let message = "another pipeline is writing this file; give each its own";
            io::Error::new(ErrorKind::ResourceBusy, message)
        })
    }

    /// Truncates the uncommitted bytes of the mark's file, if it was renamed within its folder. A file that
    /// cannot be found or locked keeps them.
    fn roll_back_rotated(&mut self) -> io::Result<()> {
        let dir = self.path.parent().unwrap_or(&self.path);
        let is_marked = |path: &PathBuf| {
            self.disk.info(path).is_ok_and(|info| info.is_regular && info.id.inode == self.last_mark.inode)
        };
        let path = self.disk.list(dir).into_iter().flatten().map(|name| dir.join(name)).find(is_marked);
        let rotated =
            path.and_then(|path| LockedFile::lock(&self.disk, &path, side_file(&self.path)).ok()?);
        if let Some(mut rotated) = rotated
            && rotated.roll_back(&self.last_mark)?
        {
            self.unsynced.push(rotated.file);
        }
        Ok(())
    }

    /// The file to roll. If the path is a symbolic link, its target is rolled and the link stays.
    pub(super) fn real_path(&self) -> PathBuf {
        let target = self.path.is_symlink().then(|| std::fs::canonicalize(&self.path).ok()).flatten();
        target.unwrap_or_else(|| self.path.clone())
    }

    /// Renames the file, all of which is committed, and begins another.
    pub(super) fn roll(&mut self, now: Timestamp) -> io::Result<()> {
        if self.writable()?.end() == 0 {
            return Ok(());
        }
        let live = self.real_path();
        let dir = live.parent().unwrap_or(&live);
        let earlier =
            self.disk.list(dir)?.into_iter().filter_map(|it| Some(parse_rolled(&live, &dir.join(it))?.0));
        let rolled = rolled_path(&live, time_after(earlier, now));
        // Other programs may have appended unsynced bytes.
        self.unsynced.drain(..).try_for_each(|file| file.sync_data())?;
        self.disk.rename(&live, &rolled)?;
        self.disk.sync_dir(dir)?;
        let mut output = self.lock()?;
        copy_permissions(&rolled, &live);
        output.start_range(&self.last_mark)?;
        self.unsynced.push(output.file.clone());
        (self.output, self.is_name_unsynced) = (Some(output), true);
        Ok(())
    }

    /// The length of `output`, if the path still leads to it.
    fn size_if_current(&self, output: &LockedFile) -> Option<u64> {
        self.disk.info(&self.path).ok().filter(|info| info.id == output.id).map(|info| info.size_bytes)
    }

    /// The file for the next batch. It first checks for a rotation, a truncation or another writer.
    pub(super) fn writable(&mut self) -> io::Result<&mut LockedFile> {
        let mut output = self.output.take().ok_or_else(not_open)?;
        match self.size_if_current(&output) {
            Some(size_bytes) if size_bytes == output.end() => {}
            Some(size_bytes) => {
                self.report_once(if size_bytes < output.end() { REWRITTEN } else { SHARED });
                output.start_range(&self.last_mark)?;
            }
            None => {
                output = self.lock()?;
                output.start_range(&self.last_mark)?;
                self.is_name_unsynced = true;
                self.reported.clear();
                self.report_once(REPLACED);
            }
        }
        if self.unsynced.last().is_none_or(|last| !Arc::ptr_eq(last, &output.file)) {
            self.unsynced.push(output.file.clone());
        }
        Ok(self.output.insert(output))
    }

    pub(super) fn flush(&mut self) -> io::Result<Flushed> {
        let output = self.output.as_mut().ok_or_else(not_open)?;
        let hash = output.hash_before(output.end())?;
        let now = Mark { inode: output.id.inode, size_bytes: output.end(), hash, ..self.last_mark };
        if now != self.last_mark || !self.unsynced.is_empty() {
            self.last_mark = Mark { sequence: now.sequence + 1, ..now };
            output.flushed(&self.last_mark);
        }
        if std::mem::take(&mut output.is_intent_missing) {
            self.report_once(NO_INTENT);
        }
        let mark = self.last_mark.to_bytes().map_err(io::Error::other)?;
        if self.unsynced.is_empty() {
            return Ok(Flushed { mark, sync: None });
        }
        let (files, syncs_folders) =
            (std::mem::take(&mut self.unsynced), std::mem::take(&mut self.is_name_unsynced));
        let (disk, path) = (self.disk.clone(), self.path.clone());
        let sync = move || {
            files.iter().try_for_each(|file| file.sync_data()).map_err(|error| fault(error, &path))?;
            // An earlier run may have made any of these folders and been killed before syncing it.
            for dir in path.ancestors().skip(1).filter(|_| syncs_folders) {
                sync_folder(&*disk, dir).map_err(|error| fault(error, dir))?;
            }
            Ok(())
        };
        Ok(Flushed { mark, sync: Some(Box::new(sync)) })
    }

    fn report_once(&mut self, message: &'static str) {
        if !self.reported.contains(&message) {
            self.reported.push(message);
            self.notices.push(Notice::new(NoticeKind::Note, self.path.display(), message));
        }
    }
}

pub(super) fn not_open() -> io::Error {
    io::Error::other("the output must be opened first")
}
