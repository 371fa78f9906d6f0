//! Reading and following the store, from any process.

use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use fishweir_event::Batch;
use notify::{RecommendedWatcher, RecursiveMode, Watcher};

use crate::log::tail::Tail;
use crate::state::folder::LOCK;
use crate::{Filter, LogReader, Order, Position, Read, Segments, StateError, StateReader};

/// Notifications can be missed, as over a network file system, so they only speed up polling.
const POLL: Duration = Duration::from_millis(250);

/// Reads the committed events of a state folder, in the order in which they were stored.
///
/// ```
/// use fishweir_event::Batch;
/// use fishweir_store::{Filter, Read, StoreReader};
///
/// # let dir = tempfile::tempdir()?;
/// # fishweir_store::StateWriter::open(&dir)?;
/// let mut reader = StoreReader::open(&dir, Filter::new().host("web*").grep(" 50[0-9] ")?)?;
/// let mut batch = Batch::new();
/// loop {
///     match reader.read(&mut batch)? {
///         Read::Events => batch.events().for_each(|event| println!("{}", event.text())),
///         Read::Damage(damage) => eprintln!("{damage}"),
///         Read::End => break,
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct StoreReader {
    state: StateReader,
    log: LogReader,
    /// What is read before `log`.
    tail: Option<Tail>,
    /// Unset until the first wait.
    watch: Option<CommitWatch>,
}

/// Wakes a reader after each commit, by watching the lock file, which the writer then rewrites.
#[derive(Debug)]
struct CommitWatch {
    commits: Receiver<()>,
    _watcher: Option<RecommendedWatcher>,
}

impl CommitWatch {
    fn new(dir: &Path) -> Self {
        let (sender, commits) = mpsc::sync_channel(1);
        // If the channel is full, a wake-up is already pending.
        let watcher = notify::recommended_watcher(move |_| _ = sender.try_send(()));
        let watch = |mut watcher: RecommendedWatcher| {
            watcher.watch(&dir.join(LOCK), RecursiveMode::NonRecursive).map(|()| watcher)
        };
        Self { commits, _watcher: watcher.and_then(watch).ok() }
    }

    fn wait(&self, timeout: Duration) {
        if self.commits.recv_timeout(timeout) == Err(mpsc::RecvTimeoutError::Disconnected) {
            std::thread::sleep(timeout);
        }
    }
}

impl StoreReader {
    /// A reader at the start of the store. It reads what is committed now, and more after each
    /// [`wait`](Self::wait).
    ///
    /// # Errors
    ///
    /// As for [`StateReader::open`].
    pub fn open(state_dir: impl AsRef<Path>, filter: Filter) -> Result<Self, StateError> {
        let state = StateReader::open(state_dir)?;
        let mut log = LogReader::new(Segments::new(state.dir()), filter);
        log.set_end(state.log_end()?)?;
        Ok(Self { state, log, tail: None, watch: None })
    }

    /// Replaces the contents of `batch` with the next events that pass the filter, or with none.
    ///
    /// # Errors
    ///
    /// If the system refuses a read. Nothing is skipped, and the call can be repeated.
    pub fn read(&mut self, batch: &mut Batch) -> Result<Read, StateError> {
        if let Some(tail) = &mut self.tail {
            match tail.read(batch)? {
                Read::End => self.tail = None,
                read => return Ok(read),
            }
        }
        self.log.read(batch)
    }

    /// Skips all but the last `count` events, in `order`, of those that pass the filter up to the
    /// [`end`](Self::end). They are then read as they were stored, and after them whatever a [`wait`](Self::wait) finds.
    ///
    /// It reads backwards, and no further than it must. [`Order::Time`] reads every frame's header, and takes 16
    /// bytes of memory for each of the `count` events.
    ///
    /// # Errors
    ///
    /// If the system refuses a read. The reader is then as it was.
    pub fn seek_last(&mut self, count: usize, order: Order) -> Result<(), StateError> {
        let segments = Segments::new(self.state.dir());
        let mut log = LogReader::new(segments.clone(), self.log.filter().clone());
        log.set_end(self.end())?;
        self.tail = Some(Tail::find(&segments, log, count, order)?);
        self.log.seek(self.end());
        Ok(())
    }

    /// Sleeps until there are committed events to read, and says whether that came before `timeout`. The
    /// filter may still pass none of them.
    ///
    /// # Errors
    ///
    /// If the state can no longer be read.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool, StateError> {
        let started = Instant::now();
        loop {
            self.log.set_end(self.state.log_end()?)?;
            let has_more = self.position().events < self.end().events;
            let left = timeout.saturating_sub(started.elapsed());
            if has_more || left.is_zero() {
                return Ok(has_more);
            }
            match &self.watch {
                Some(watch) => watch.wait(left.min(POLL)),
                // Look again before sleeping: a commit may have come before the watch began.
                None => self.watch = Some(CommitWatch::new(self.state.dir())),
            }
        }
    }

    /// The position after everything read so far.
    pub fn position(&self) -> Position {
        self.tail.as_ref().map_or(self.log.position(), Tail::position)
    }

    /// The committed end, as of the opening or the last wait.
    pub fn end(&self) -> Position {
        self.log.end()
    }

    /// Continues from what [`position`](Self::position) or [`end`](Self::end) returned, in any run.
    pub fn seek(&mut self, position: Position) {
        self.tail = None;
        self.log.seek(position);
    }

    /// The rest of the state.
    pub fn state(&self) -> &StateReader {
        &self.state
    }
}
