//! Changes the patterns of a source while it runs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{fmt, io};

use parking_lot::{Mutex, MutexGuard};

use super::Archives;
use super::pattern::Pattern;
use super::tracker::Tracker;

/// Adds and removes the patterns of a [`Files`](super::Files), before or while a pipeline or a
/// [`Tail`](super::Tail) reads it. It comes from [`Files::paths`](super::Files::paths), and any thread may use a clone.
///
/// A change has taken effect when its method returns. For that, each waits for the current read and then scans every
/// pattern on the caller's thread, so add many with one [`add_all`](Self::add_all).
///
/// The list is not saved. After a restart, add each pattern again, and it resumes where it was.
///
/// ```
/// use fishweir_files::{Cursor, Files, Tail};
///
/// # let logs = tempfile::tempdir()?;
/// # let log = logs.path().join("job.log");
/// let files = Files::default();
/// let paths = files.paths();
/// let mut tail = Tail::follow(files, Cursor::default())?;
///
/// std::fs::write(&log, "started\n")?;
/// paths.add(&log)?;
/// assert_eq!(tail.recv()?.unwrap().events().next().unwrap().text(), "started");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Paths(Arc<Mutex<List>>);

/// It is locked before its tracker, and for as long as that is used.
#[derive(Default)]
pub(super) struct List {
    pub(super) patterns: Vec<PathBuf>,
    /// Once the source has been opened, its tracker and the input that this list belongs to.
    opened: Option<(Weak<Mutex<Tracker>>, usize)>,
}

impl List {
    /// Sends later changes to `tracker`.
    pub(super) fn attach(&mut self, tracker: &Arc<Mutex<Tracker>>, input: usize) {
        // The working folder may change later.
        self.patterns = self.patterns.iter().map(|pattern| absolute(pattern)).collect();
        self.opened = Some((Arc::downgrade(tracker), input));
    }

    /// Calls `change` with the tracker and the input, or returns `None` if the source has not been opened.
    fn change<T>(&self, change: impl FnOnce(&mut Tracker, usize) -> T) -> io::Result<Option<T>> {
        let Some((tracker, input)) = &self.opened else { return Ok(None) };
        let ended = || io::Error::other("the files are no longer being read");
        let tracker = tracker.upgrade().ok_or_else(ended)?;
        let mut tracker = tracker.lock();
        if tracker.has_ended() { Err(ended()) } else { Ok(Some(change(&mut tracker, *input))) }
    }

    /// Takes `pattern` off the list, and returns whether it was there.
    fn take(&mut self, pattern: &Path) -> bool {
        self.patterns.extract_if(.., |known| absolute(known) == pattern).count() > 0
    }
}

/// A path that cannot be made absolute is refused when it is compiled.
fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

impl Paths {
    pub(super) fn lock(&self) -> MutexGuard<'_, List> {
        self.0.lock()
    }

    /// Starts to read a file, a folder or a glob, which need not exist yet. Adding one that is on the list does nothing.
    ///
    /// A pattern that the saved state does not know has its first sync now. So with
    /// [`start_at_end`](super::Files::start_at_end), it gives exactly the lines that are written after this call, or
    /// after the source's first scan if that has yet to be opened or to reach its machine. A known pattern resumes.
    ///
    /// # Errors
    ///
    /// [`io::ErrorKind::InvalidInput`] if the pattern is not valid, and another kind if the source has ended.
    pub fn add(&self, pattern: impl Into<PathBuf>) -> io::Result<()> {
        self.add_all([pattern])
    }

    /// As [`add`](Self::add), with one scan for all of `patterns`.
    ///
    /// # Errors
    ///
    /// As for `add`. None is then added.
    pub fn add_all(&self, patterns: impl IntoIterator<Item = impl Into<PathBuf>>) -> io::Result<()> {
        let mut added: Vec<PathBuf> = patterns.into_iter().map(Into::into).collect();
        let mut list = self.lock();
        let mut known: HashSet<_> = list.patterns.iter().map(|pattern| absolute(pattern)).collect();
        added.retain(|pattern| known.insert(absolute(pattern)));
        let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidInput, cause);
        if let Some(outcome) = list.change(|tracker, input| tracker.add_patterns(input, &added))? {
            outcome.map_err(invalid)?;
            list.patterns.extend(added.iter().map(|pattern| absolute(pattern)));
        } else {
            for path in &added {
                let checked = Pattern::new(path, 0, Archives::default(), Path::exists);
                checked.map_err(|cause| invalid(format!("{path:?}: {cause}")))?;
            }
            list.patterns.extend(added);
        }
        Ok(())
    }

    /// Stops reading the files that only `pattern` covers, and closes them. Returns whether it was on the list.
    ///
    /// Their offsets are kept, so adding it again delivers what was written meanwhile, as a restart does. Lines that
    /// a pipeline has already read are still delivered.
    ///
    /// # Errors
    ///
    /// If the source has ended.
    pub fn remove(&self, pattern: impl AsRef<Path>) -> io::Result<bool> {
        let (pattern, mut list) = (absolute(pattern.as_ref()), self.lock());
        list.change(|tracker, input| tracker.remove_pattern(input, &pattern))?;
        Ok(list.take(&pattern))
    }

    /// Removes `pattern` if it is on the list, and deletes what is saved about it and about the files that only it
    /// covered. Adding it again is a first sync: the files are read from their starts, or with `start_at_end` from
    /// their ends.
    ///
    /// # Errors
    ///
    /// If the source has not been opened yet, or has ended.
    pub fn forget(&self, pattern: impl AsRef<Path>) -> io::Result<()> {
        let (pattern, mut list) = (absolute(pattern.as_ref()), self.lock());
        list.change(|tracker, input| tracker.forget_pattern(input, &pattern))?.ok_or_else(|| {
            io::Error::other("the files have not been opened, so nothing can be forgotten yet")
        })?;
        list.take(&pattern);
        Ok(())
    }

    /// The patterns as absolute paths, in the order in which they were added.
    pub fn list(&self) -> Vec<PathBuf> {
        self.lock().patterns.iter().map(|pattern| absolute(pattern)).collect()
    }
}

impl fmt::Debug for Paths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Paths").field(&self.list()).finish()
    }
}
