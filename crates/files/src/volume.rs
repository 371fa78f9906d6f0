//! The file system that logs are read from.
//!
//! [`Local`] and `Ssh` implement [`Volume`]. To read logs from anything else that has files and
//! folders, implement it and pass that to [`Files::on_volume`](crate::Files::on_volume).

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use fishweir_event::source::StopSignal;
use fishweir_seekstate::{Located, Stat};
use parking_lot::Mutex;

pub use crate::local::Local;

/// Past this many changed paths, looking at everything is cheaper than remembering them.
const MAX_HINTS: usize = 50_000;

/// A place that holds logs: this machine, another one, or a simulation.
pub trait Volume: Send {
    /// The name under which offsets are kept and shown.
    fn node(&self) -> &str;

    /// The default host of its events.
    fn host(&self) -> &str;

    /// `Some` if it is another machine, which by default it is not. Reads are then costly, so fewer bytes are
    /// compared. A remote file is known only by its path, so none stays open from one scan to the next.
    fn remote(&self) -> Option<Remote> {
        None
    }

    /// Checks its settings, without using them.
    ///
    /// # Errors
    ///
    /// A message that names the setting.
    fn validate(&self) -> Result<(), String> {
        Ok(())
    }

    /// Connects, unless it is connected. This comes before each turn's other calls.
    ///
    /// # Errors
    ///
    /// [`io::ErrorKind::PermissionDenied`] if trying again soon is pointless.
    fn connect(&mut self, stop: &StopSignal) -> io::Result<()> {
        let _ = stop;
        Ok(())
    }

    /// Why the connection has failed, if it has. Errors since then say nothing about any file.
    fn connection_error(&self) -> Option<String> {
        None
    }

    /// The entries of `folder`, in any order, with links left as links.
    ///
    /// # Errors
    ///
    /// If it cannot be listed.
    fn list(&mut self, folder: &Path) -> io::Result<Vec<(OsString, Kind)>>;

    /// The type and metadata of what is at `path`, without following a link there.
    ///
    /// # Errors
    ///
    /// If nothing is there, or it cannot be accessed.
    fn stat(&mut self, path: &Path) -> io::Result<(Kind, Stat)>;

    /// `path` with every link followed.
    ///
    /// # Errors
    ///
    /// If it leads nowhere.
    fn real_path(&mut self, path: &Path) -> io::Result<PathBuf>;

    /// Opens a file for reading. It must not wait, even if a pipe has just taken the file's place.
    ///
    /// # Errors
    ///
    /// If it cannot be opened.
    fn open(&mut self, path: &Path) -> io::Result<Box<dyn Handle>>;

    /// How many files may be open at once.
    fn max_open(&self) -> usize;

    /// The device and inode of each file that is known to be open for writing. By default none is.
    fn being_written(&mut self) -> HashSet<(u64, u64)> {
        HashSet::new()
    }

    /// Reports changes in `folder` to `hints` from now on. Returns false, as it does by default, if
    /// some may go unreported, and the folder is then polled more often.
    fn watch(&mut self, folder: &Path, hints: &Hints) -> bool {
        let _ = (folder, hints);
        false
    }

    /// Stops reporting changes in `folder`.
    fn unwatch(&mut self, folder: &Path) {
        let _ = folder;
    }
}

/// The settings of a [`Volume`] on another machine.
#[derive(Clone, Debug)]
pub struct Remote {
    /// The device that it is one node of.
    pub device: String,
    /// How often its files are looked at while following.
    pub poll_interval: Duration,
}

/// An open file. It stays with its file through renames and deletion.
pub trait Handle: Send {
    /// Reads from `offset` on, and returns how many bytes: 0 only at the end.
    ///
    /// # Errors
    ///
    /// If it cannot be read.
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// Its current metadata.
    ///
    /// # Errors
    ///
    /// If that cannot be had.
    fn stat(&mut self) -> io::Result<Located>;

    /// Whether [`Volume::being_written`] would list it if it had a writer. By default it would not.
    fn shows_writers(&self) -> bool {
        false
    }

    /// A second handle, with which another thread can decompress ahead. By default there is none.
    fn try_clone(&self) -> Option<Box<dyn Handle>> {
        None
    }

    /// The first offset from `offset` on that is not known to be in a hole. By default none is known.
    fn skip_hole(&mut self, offset: u64) -> u64 {
        offset
    }
}

/// The type of a folder's entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A symbolic link.
    Link,
    /// A pipe, a socket or a device.
    Special,
}

/// What happened to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileChange {
    /// Its bytes changed.
    Written,
    /// It was made, renamed or removed, or its permissions changed.
    Replaced,
}

/// Where a [`Volume`] reports changes. They only speed up polling, which finds whatever they miss.
#[derive(Clone)]
pub struct Hints {
    pending: Arc<Mutex<Pending>>,
    waker: Waker,
    gather_delay: Duration,
    /// `Some` if no thread may be started. [`Local`] then leaves its notifications here, to be collected.
    pub(crate) notifications: Option<Arc<OnceLock<Arc<dyn Notifications>>>>,
}

/// Reports of changes that wait in the kernel.
pub(crate) trait Notifications: Send + Sync {
    /// One of these can be read while any are waiting.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// Passes those that are waiting to `hints`.
    fn report(&self, hints: &Hints);
}

#[derive(Default)]
pub(crate) struct Pending {
    pub(crate) paths: BTreeMap<OsString, FileChange>,
    pub(crate) has_overflowed: bool,
}

impl Hints {
    pub(crate) fn new(waker: Waker, gather_delay: Duration) -> Self {
        Self { pending: Arc::default(), waker, gather_delay, notifications: None }
    }

    /// Hints that arrive only through [`collect`](Self::collect).
    pub(crate) fn without_thread(waker: Waker) -> Self {
        Self { notifications: Some(Arc::default()), ..Self::new(waker, Duration::ZERO) }
    }

    /// Takes in the notifications that no thread reads.
    pub(crate) fn collect(&self) {
        self.notifications.iter().filter_map(|it| it.get()).for_each(|it| it.report(self));
    }

    /// One of these can be read while there is something to [`collect`](Self::collect).
    pub(crate) fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.notifications.as_ref().and_then(|it| it.get()).map_or_else(Vec::new, |it| it.descriptors())
    }

    /// How long reports of writes may be held back under a steady load.
    pub fn gather_delay(&self) -> Duration {
        self.gather_delay
    }

    /// Reports a change to `path`.
    pub fn report(&self, path: PathBuf, change: FileChange) {
        self.report_all([(path, change)]);
    }

    /// Reports several changes, which one turn then takes together.
    pub fn report_all(&self, changes: impl IntoIterator<Item = (PathBuf, FileChange)>) {
        let mut pending = self.pending.lock();
        let was_empty = pending.paths.is_empty();
        for (path, change) in changes {
            if pending.paths.len() < MAX_HINTS {
                let known = pending.paths.entry(path.into()).or_insert(change);
                *known = change.max(*known);
            } else {
                pending.has_overflowed = true;
            }
        }
        let is_first = was_empty && !pending.paths.is_empty();
        drop(pending);
        if is_first {
            self.wake();
        }
    }

    /// Reports that changes have gone unreported.
    pub fn report_overflow(&self) {
        self.pending.lock().has_overflowed = true;
        self.wake();
    }

    pub(crate) fn take(&self) -> Pending {
        std::mem::take(&mut self.pending.lock())
    }

    pub(crate) fn wake(&self) {
        self.waker.wake_by_ref();
    }
}
