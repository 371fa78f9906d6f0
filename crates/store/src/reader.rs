//! Reading and following the store, from any process.

use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use fishweir_event::Batch;
use notify::{RecommendedWatcher, RecursiveMode, Watcher};

use crate::state::folder::LOCK;
use crate::{Filter, LogReader, Position, Read, Segments, StateError, StateReader, StoreSink};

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
    /// Unset until the first wait.
    bell: Option<Bell>,
}

#[derive(Debug)]
struct Bell {
    rung: Receiver<()>,
    _watcher: Option<RecommendedWatcher>,
}

impl Bell {
    fn new(dir: &Path) -> Self {
        let (ring, rung) = mpsc::sync_channel(1);
        let watcher = notify::recommended_watcher(move |_| {
            // A full channel means that the bell has rung already.
            let _ = ring.try_send(());
        });
        let watch = |mut watcher: RecommendedWatcher| {
            watcher.watch(&dir.join(LOCK), RecursiveMode::NonRecursive).map(|()| watcher)
        };
        Self { rung, _watcher: watcher.and_then(watch).ok() }
    }

    fn wait(&self, timeout: Duration) {
        if self.rung.recv_timeout(timeout) == Err(mpsc::RecvTimeoutError::Disconnected) {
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
        let log = LogReader::new(Segments::new(state.dir()), filter);
        let mut reader = Self { state, log, bell: None };
        reader.refresh()?;
        Ok(reader)
    }

    fn refresh(&mut self) -> Result<(), StateError> {
        let end = self.state.marks()?.get(StoreSink::NAME).and_then(|mark| Position::from_bytes(mark));
        self.log.set_end(end.unwrap_or_default())
    }

    /// Replaces the contents of `batch` with the next events that pass the filter, or with none.
    ///
    /// # Errors
    ///
    /// If the system refuses a read. Nothing is skipped, and the call can be repeated.
    pub fn read(&mut self, batch: &mut Batch) -> Result<Read, StateError> {
        self.log.read(batch)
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
            self.refresh()?;
            let has_more = self.position().events < self.end().events;
            let left = timeout.saturating_sub(started.elapsed());
            if has_more || left.is_zero() {
                return Ok(has_more);
            }
            match &self.bell {
                Some(bell) => bell.wait(left.min(POLL)),
                // Look again before sleeping: a commit may have come before the watch began.
                None => self.bell = Some(Bell::new(self.state.dir())),
            }
        }
    }

    /// The place after everything read so far.
    pub fn position(&self) -> Position {
        self.log.position()
    }

    /// The committed end, as of the opening or the last wait.
    pub fn end(&self) -> Position {
        self.log.end()
    }

    /// Goes on from a place that [`position`](Self::position) or [`end`](Self::end) gave, in any run.
    pub fn seek(&mut self, position: Position) {
        self.log.seek(position);
    }

    /// The rest of the state.
    pub fn state(&self) -> &StateReader {
        &self.state
    }
}
