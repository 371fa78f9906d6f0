//! Writes a group to its files, and takes an uncommitted group back.
//!
//! A group is written only once the one before is committed. So a file's write intent, whose range begins with
//! the group, says all that has to be cut.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use fishweir_event::disk::Disk;
use fishweir_event::threads;
use fishweir_event::{Fault, Notice, NoticeKind};
use parking_lot::Mutex;
use rustix::io::Errno;

use super::group::Writes;
use super::journal::Journal;
use super::path::PathTemplate;
use crate::destination::intent::Mark;
use crate::destination::locked_file::{LockedFile, side_file, stored_intent};
use crate::destination::regular::{NO_INTENT, SHARED, fault, sync_folder};
use crate::destination::rolling::split_rolled;

/// Syncs that overlap share the file system's own commits. Each thread has one file open, and perhaps its side file.
const THREADS: usize = 8;
const FILES_PER_THREAD: usize = 16;
/// Another pipeline with the same template holds a file's lock only while it writes and syncs.
const LOCK_TRIES: usize = 20;
const LOCK_DELAY: Duration = Duration::from_millis(5);
/// Values come from events, so the notices about their files need a bound. It is for each hour.
const MAX_NOTICES: usize = 100;

const ADOPTED: &str = "has bytes that something else wrote; they are kept, and output goes on after them";
const DAMAGED: &str = "cannot be read, as happens if the power failed while it was written. Otherwise it is \
                       damaged, and the last events of an interrupted run repeat";

/// The files of one template.
#[derive(Debug)]
pub(super) struct Output {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) path: Arc<PathTemplate>,
    pub(super) journal: Journal,
    /// Other programs' files that the template could name, and that a source of this pipeline reads.
    pub(super) inputs: Mutex<HashSet<String>>,
    pub(super) notices: Mutex<Notices>,
    state_dir: Option<PathBuf>,
    /// Where the state folder is below the root, if it is. It is worked out once both exist.
    state_below_root: OnceLock<Option<PathBuf>>,
}

#[derive(Debug, Default)]
pub(super) struct Notices {
    pub(super) waiting: Vec<Notice>,
    /// The files that have had a notice in this hour.
    pub(super) reported: HashSet<PathBuf>,
}

/// Why a file was not opened.
pub(super) enum Refusal {
    /// Something about this one name, which trying again would not change.
    Blocked(io::Error),
    Failed(io::Error),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        use ErrorKind::*;
        let is_blocked = matches!(
            error.kind(),
            IsADirectory
                | NotADirectory
                | AlreadyExists
                | NotFound
                | InvalidFilename
                | InvalidInput
                | PermissionDenied
                | TooManyLinks
                | ExecutableFileBusy
                | FileTooLarge
        ) || Errno::from_io_error(&error) == Some(Errno::ILSEQ);
        if is_blocked { Self::Blocked(error) } else { Self::Failed(error) }
    }
}

/// Gives an owner the first three bytes that tell a template's files from another pipeline's plain output.
pub(super) fn tagged(owner: u64) -> u64 {
    owner & 0xff_ffff_ffff | u64::from_be_bytes(*b"tpl\0\0\0\0\0")
}

fn blocked<T>(why: &'static str) -> Result<T, Refusal> {
    Err(Refusal::Blocked(io::Error::new(ErrorKind::ResourceBusy, why)))
}

impl Output {
    pub(super) fn new(disk: Arc<dyn Disk>, path: Arc<PathTemplate>, state_dir: Option<&Path>) -> Self {
        let journal_folder = state_dir.unwrap_or(&path.root);
        let journal = Journal::new(disk.clone(), journal_folder.join(format!("files-{}.journal", path.id)));
        let (inputs, notices, state_below_root) = Default::default();
        Self {
            disk,
            path,
            journal,
            inputs,
            notices,
            state_dir: state_dir.map(Path::to_owned),
            state_below_root,
        }
    }

    fn is_in_state_folder(&self, name: &str) -> bool {
        let below_root = self.state_below_root.get_or_init(|| {
            let state_dir = self.state_dir.as_ref()?.canonicalize().ok()?;
            state_dir.strip_prefix(self.path.root.canonicalize().ok()?).ok().map(Path::to_owned)
        });
        below_root.as_ref().is_some_and(|state_dir| Path::new(name).starts_with(state_dir))
    }

    pub(super) fn report(&self, path: &Path, message: impl std::fmt::Display) {
        let mut notices = self.notices.lock();
        if notices.reported.len() < MAX_NOTICES && notices.reported.insert(path.to_owned()) {
            notices.waiting.push(Notice::new(NoticeKind::Note, path.display(), message));
        }
    }

    /// Appends to each file and syncs it, and tells `written` its name and length. `last` is the committed mark.
    pub(super) fn write(
        &self,
        writes: &Writes,
        last: &Mark,
        written: impl Fn(&str, u64) + Sync,
    ) -> Result<(), Fault> {
        let names = writes.iter().map(|(name, _)| name.clone()).collect();
        self.journal.record(names).map_err(|error| fault(error, &self.journal.path))?;
        let folders = Mutex::new(BTreeSet::new());
        for_each(writes, |(name, bytes)| {
            let (name, mut file) = self.open_or_overflow(name)?;
            let path = self.path.root.join(&name);
            let is_ours = file.is_written_by(last.owner);
            file.continue_range(last).map_err(|error| fault(error, &path))?;
            if !is_ours && file.end() > 0 {
                self.report(&path, ADOPTED);
            }
            if !is_ours || file.end() == 0 {
                folders.lock().extend(path.ancestors().skip(1).map(Path::to_owned));
            }
            file.write_all(bytes)
                .and_then(|()| file.file.sync_data())
                .map_err(|error| fault(error, &path))?;
            if file.is_intent_missing {
                self.report(&path, NO_INTENT);
            }
            written(&name, file.end());
            Ok(())
        })?;
        self.sync_folders(folders.into_inner())
    }

    pub(super) fn sync_folders(&self, folders: BTreeSet<PathBuf>) -> Result<(), Fault> {
        for_each(&Vec::from_iter(folders), |dir| sync_folder(&*self.disk, dir).map_err(|it| fault(it, dir)))
    }

    /// Opens the file `name`, or the overflow file that stands in for it, and says which.
    fn open_or_overflow(&self, name: &str) -> Result<(String, LockedFile), Fault> {
        let path = self.path.root.join(name);
        let why = match self.open_unless_input(name) {
            Ok(file) => return Ok((name.to_owned(), file)),
            Err(Refusal::Failed(error)) => return Err(fault(error, &path)),
            Err(Refusal::Blocked(why)) => why,
        };
        let overflow = self.path.overflow_for(name);
        let overflow_path = self.path.root.join(&overflow);
        // No value decides whether this can be made, so a failure is the destination's.
        let file = self
            .open(&overflow)
            .map_err(|(Refusal::Blocked(error) | Refusal::Failed(error))| fault(error, &overflow_path))?;
        self.report(
            &path,
            format_args!("cannot be written: {why}. Its events go to {}", overflow_path.display()),
        );
        Ok((overflow, file))
    }

    fn open_unless_input(&self, name: &str) -> Result<LockedFile, Refusal> {
        if self.is_input(name) { blocked("it is another program's log") } else { self.open(name) }
    }

    /// Whether a source reads the file `name`. Queued events can come before a source has found its files again,
    /// so an overflow file from an earlier run counts too.
    pub(super) fn is_input(&self, name: &str) -> bool {
        let path = self.path.root.join(name);
        let is_reserved = self.inputs.lock().contains(name);
        is_reserved
            || self.disk.info(&self.path.root.join(self.path.overflow_for(name))).is_ok()
                && self.disk.info(&path).is_ok_and(|info| info.is_regular)
                && !self.has_intent(name)
    }

    /// Whether any template's destination, in any state folder, was the last to write the file `name`.
    pub(super) fn has_intent(&self, name: &str) -> bool {
        stored_intent(&*self.disk, &self.path.root.join(name)).is_some_and(|it| it.owner == tagged(it.owner))
    }

    /// Whether the file `name` was made for a write that has not begun.
    pub(super) fn is_new(&self, name: &str) -> bool {
        (self.journal.contains(name) || self.path.is_overflow(name))
            && self.disk.info(&self.path.root.join(name)).is_ok_and(|info| info.size_bytes == 0)
            && !self.is_input(name)
    }

    /// Opens and locks the file `name`, which it makes if that is missing.
    pub(super) fn open(&self, name: &str) -> Result<LockedFile, Refusal> {
        let path = self.path.root.join(name);
        if path.ancestors().take(name.split('/').count()).any(Path::is_symlink) {
            return blocked("a symbolic link would lead out of the folder");
        }
        if self.is_in_state_folder(name) {
            return blocked("it is in the state folder");
        }
        match self.disk.info(&path) {
            Ok(info) if info.is_regular => {}
            Ok(_) => return blocked("it is a folder, a pipe or a device"),
            Err(_) => self.disk.create_dir_all(path.parent().unwrap_or(&path))?,
        }
        for _ in 0..LOCK_TRIES {
            match LockedFile::lock(&self.disk, &path, side_file(&path))? {
                Some(file) => return Ok(file),
                None => thread::sleep(LOCK_DELAY),
            }
        }
        blocked("another destination is writing it")
    }

    /// Cuts what was written after `mark`. It syncs what it finds, because the journal will next be overwritten,
    /// and an earlier run may have been killed before its own syncs.
    pub(super) fn roll_back(&self, mark: &Mark) -> Result<(), Fault> {
        let Some(names) = self.journal.load().map_err(|error| fault(error, &self.journal.path))? else {
            self.report(&self.journal.path, DAMAGED);
            return Ok(());
        };
        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        for name in names.into_iter().flat_map(|name| [self.path.overflow_for(&name), name]) {
            let (folder, file) = name.split_at(name.rfind('/').map_or(0, |slash| slash + 1));
            by_folder.entry(folder.to_owned()).or_default().push(file.to_owned());
        }
        let (mut found, mut folders) = (BTreeSet::new(), BTreeSet::new());
        for (folder, files) in by_folder {
            let listed = self.list(&folder)?;
            for file in &files {
                // Another program may have rotated it since, which adds to its name.
                let family = listed.range::<String, _>(file..).take_while(|it| it.starts_with(file));
                let family = family.filter(|it| split_rolled(it.as_bytes()).is_none());
                found.extend(family.map(|it| format!("{folder}{it}")));
            }
            if !listed.is_empty() {
                folders.extend(self.path.root.join(&folder).ancestors().map(Path::to_owned));
            }
        }
        for_each(&Vec::from_iter(found), |name| match self.roll_back_file(name, mark) {
            Err(Refusal::Failed(error)) => Err(fault(error, &self.path.root.join(name))),
            Ok(()) | Err(Refusal::Blocked(_)) => Ok(()),
        })?;
        self.sync_folders(folders)
    }

    fn roll_back_file(&self, name: &str, mark: &Mark) -> Result<(), Refusal> {
        let mut file = self.open(name)?;
        if !file.is_written_by(mark.owner) {
            if !self.is_new(name) {
                return Ok(());
            }
            // Without an intent, a source would take it for another program's once it has left the journal.
            file.start_range(mark)?;
            file.store_intent()?;
        }
        let was_interrupted = file.has_bytes_after(mark)?;
        if !file.roll_back(mark)? && was_interrupted {
            self.report(&self.path.root.join(name), SHARED);
        }
        Ok(file.file.sync_data()?)
    }

    /// The entries of a folder below the root. One that is missing or is no folder has none.
    pub(super) fn list(&self, folder: &str) -> Result<BTreeSet<String>, Fault> {
        let dir = self.path.root.join(folder);
        match self.disk.list(&dir).map_err(Refusal::from) {
            Ok(names) => Ok(names.into_iter().filter_map(|name| name.into_string().ok()).collect()),
            Err(Refusal::Blocked(_)) => Ok(BTreeSet::new()),
            Err(Refusal::Failed(error)) => Err(fault(error, &dir)),
        }
    }
}

/// Calls `work` with each item, on several threads if there are many, until one fails.
fn for_each<T: Sync>(items: &[T], work: impl Fn(&T) -> Result<(), Fault> + Sync) -> Result<(), Fault> {
    let (next, failure) = (AtomicUsize::new(0), OnceLock::new());
    let take_items = || {
        while let (None, Some(item)) = (failure.get(), items.get(next.fetch_add(1, Ordering::Relaxed))) {
            work(item).unwrap_or_else(|fault| drop(failure.set(fault)));
        }
    };
    thread::scope(|scope| {
        for _ in 1..THREADS.min(items.len() / FILES_PER_THREAD) {
            // If no thread can be started, this one does the work.
            let _ = threads::spawn_scoped(scope, "file-writer", take_items);
        }
        take_items();
    });
    failure.into_inner().map_or(Ok(()), Err)
}
