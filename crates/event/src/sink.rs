//! Where events go.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::{Batch, Event, Fault, Notice, ThreadPool, Timestamp};

/// Takes batches, in order.
///
/// A pipeline calls [`open`](Self::open), then [`write`](Self::write) for each batch, and
/// [`flush`](Self::flush) before each commit. After any temporary fault it waits, calls `open` again
/// with the last committed mark, and writes every uncommitted batch again. So a sink gets each event at
/// least once, and exactly once if `open` takes it back to the mark.
pub trait Sink: Send + 'static {
    /// Takes one batch, which is never empty.
    ///
    /// # Errors
    ///
    /// The [`FaultKind`](crate::FaultKind) decides what happens next. Nothing is lost in any case.
    fn write(&mut self, batch: &Batch) -> Result<(), Fault>;

    /// The name under which its mark and ledger are saved. It must be the same in every run, and hold
    /// no secret.
    fn name(&self) -> &str {
        "sink"
    }

    /// Undoes whatever was written after the committed `mark`, which is `None` before the first commit. The
    /// pipeline then flushes, and commits the mark if it is new, before it writes anything, so that there is
    /// always a mark to go back to. By default it does nothing.
    ///
    /// # Errors
    ///
    /// As for [`write`](Self::write).
    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        let _ = mark;
        Ok(Vec::new())
    }

    /// Sends on everything written so far, and returns how to make it durable. By default, a write that has
    /// returned counts as durable.
    ///
    /// # Errors
    ///
    /// As for [`write`](Self::write).
    fn flush(&mut self) -> Result<Flushed, Fault> {
        Ok(Flushed::default())
    }

    /// The file or topic that it would write `event` to, if a template names that. It is for previews, so it must
    /// work before [`open`](Self::open), with no I/O. By default there is none.
    fn target_of(&self, event: &Event<'_>) -> Option<String> {
        let _ = event;
        None
    }

    /// How events must reach the sink. By default, [`Route::Shortest`].
    fn route(&self) -> Route {
        Route::Shortest
    }

    /// Gives the pipeline the sink's output paths and encoder. It is called once, before the first
    /// [`open`](Self::open). By default it does nothing.
    fn set_up(&mut self, setup: &mut Setup) {
        let _ = setup;
    }

    /// Like [`write`](Self::write), given what the encoder of [`Setup::encode_with`] made of the batch.
    ///
    /// # Errors
    ///
    /// As for `write`.
    fn write_encoded(&mut self, batch: &Batch, encoded: &[u8]) -> Result<(), Fault> {
        let _ = encoded;
        self.write(batch)
    }

    /// The sink's work between commits, such as rolling a file. By default it has none.
    fn housekeeping(&mut self) -> Option<&mut dyn Housekeeping> {
        None
    }
}

/// What a pipeline and a sink tell each other in [`Sink::set_up`].
#[derive(Default)]
#[non_exhaustive]
pub struct Setup {
    /// The random id of the pipeline's state folder.
    pub store_id: u64,
    /// The pipeline's state folder, where a sink may keep a small file of its own.
    pub state_dir: Option<PathBuf>,
    /// The sink's share of the pipeline's memory limit. A sink that keeps its output until the commit should keep
    /// no more than this.
    pub memory_limit_bytes: Option<usize>,
    /// The sink adds the files and folders that it writes, so that no source reads them.
    pub output_paths: Vec<PathBuf>,
    /// The same, for files whose paths cannot be listed beforehand.
    pub output_files: Vec<Arc<dyn OwnFiles>>,
    /// The sink sets this if [`Sink::open`] takes it back to its mark, and it writes to the file system of
    /// `state_dir`, so that it is never slower than a queue there. Beside other destinations, it is then written on
    /// the thread that they share, and has its events queued only after a fault.
    pub can_skip_queue: bool,
    make_encoder: Option<MakeEncoder>,
}

/// Tells a sink's files from other programs' logs in the same folders. The paths are absolute, with no symbolic links.
pub trait OwnFiles: Debug + Send + Sync {
    /// Whether the sink wrote the file, so that no source may read it.
    fn contains(&self, real_path: &Path) -> bool;

    /// Says that a source reads this file of another program's, so that the sink must not write to it.
    fn reserve_for_reading(&self, real_path: &Path);
}

type MakeEncoder = Box<dyn Fn() -> Option<Box<dyn Encoder>>>;

impl Setup {
    /// Calls [`Sink::set_up`], and returns what the sink has filled in.
    pub fn of(sink: &mut (impl Sink + ?Sized), store_id: u64) -> Self {
        let mut setup = Self { store_id, ..Self::default() };
        sink.set_up(&mut setup);
        setup
    }

    /// Moves the costly part of writing to whichever thread is free. Each such thread calls for an encoder of its
    /// own, and the sink gets the result in [`Sink::write_encoded`].
    pub fn encode_with(&mut self, make: impl Fn() -> Option<Box<dyn Encoder>> + 'static) {
        self.make_encoder = Some(Box::new(make));
    }

    /// A new encoder, if the sink has one.
    pub fn encoder(&self) -> Option<Box<dyn Encoder>> {
        self.make_encoder.as_ref()?()
    }
}

/// Work that a sink can safely do only while everything written is committed, such as renaming its output.
pub trait Housekeeping {
    /// When it next wants to [`run`](Self::run), which may be in the past. It is asked often, so it must be cheap.
    /// While that moment is past, the sink is given no batch, and is flushed as soon as the last flush is committed.
    fn next_due(&self) -> Option<Timestamp>;

    /// Does the work. The pipeline then flushes the sink, and commits the mark if that is new, before it writes
    /// anything.
    ///
    /// # Errors
    ///
    /// As for [`Sink::write`].
    fn run(&mut self, now: Timestamp) -> Result<(), Fault>;

    /// Waits for work in the background, once the input has ended and everything is committed. A pipeline that
    /// is told to stop does not call it.
    fn finish(&mut self) {}

    /// Notices for the operator since the last call, such as that the output was rotated. The pipeline asks
    /// after each [`Sink::flush`]. By default there are none.
    fn take_notices(&mut self) -> Vec<Notice> {
        Vec::new()
    }
}

/// How events must reach a sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// Straight from the sources, if they can read their events again, and this sink is the only destination
    /// or [can skip its queue](Setup::can_skip_queue).
    Shortest,
    /// Always through the store, so that reading goes on while the sink is unreachable.
    Queued,
    /// Through the store, in groups whose bounds are committed before they are flushed. After a fault or a
    /// crash the sink is opened at the same mark, given the same batches, and flushed after the same batch.
    /// So it can send each group as a request that the server deduplicates if it comes twice.
    ///
    /// The sink is flushed only once the previous flush is committed. Its mark must change with each group.
    FixedGroups {
        /// The least time between two groups that are not full.
        linger: Duration,
    },
    /// Like `FixedGroups`, for a sink that keeps its own copy of a group, which may then be larger than the pipeline's
    /// memory. The sink ends a full group by making its [`Housekeeping`] due.
    ///
    /// The pipeline frees each batch once it is written, and so cannot write it again before a restart. After a
    /// temporary fault in a flush or its sync, `flush` is called again with nothing in between. A write that fails,
    /// other than by rejecting events, ends the destination.
    BufferedGroups {
        /// How long after its first event a group ends if it is not full. It ends sooner if the pipeline does, or if
        /// the queue runs short of room.
        linger: Duration,
    },
}

/// Turns a batch into the bytes that a sink writes.
pub trait Encoder: Send {
    /// Replaces the contents of `out` with the encoding of `batch`.
    ///
    /// # Errors
    ///
    /// The batch is then given to [`Sink::write`], which reports the fault.
    fn encode(&mut self, batch: &Batch, out: &mut Vec<u8>) -> Result<(), Fault>;

    /// Like [`encode`](Self::encode), and may share the work among `threads`. By default it does not.
    ///
    /// # Errors
    ///
    /// As for `encode`.
    fn encode_on(&mut self, threads: &ThreadPool, batch: &Batch, out: &mut Vec<u8>) -> Result<(), Fault> {
        let _ = threads;
        self.encode(batch, out)
    }
}

/// Waits until what was flushed is durable.
pub type Syncer = Box<dyn FnOnce() -> Result<(), Fault> + Send>;

/// The result of [`Sink::flush`].
#[derive(Default)]
pub struct Flushed {
    /// Describes the sink's end, such as a file's length. It is committed with the sources' cursors.
    pub mark: Vec<u8>,
    /// Runs on another thread before the commit, while later batches are written. If it fails it is
    /// not tried again: the sink is opened at the last mark. [`Fault::rejected_in_sync`] is the exception.
    ///
    /// It starts only once the events of every earlier flush are committed, unless the sink has rejected a
    /// flush or a sync.
    pub sync: Option<Syncer>,
}

/// A sink that calls `write` with each batch. Once that returns `Ok`, the batch counts as delivered.
pub fn from_fn<F>(write: F) -> impl Sink
where
    F: FnMut(&Batch) -> Result<(), Fault> + Send + 'static,
{
    FromFn(write)
}

struct FromFn<F>(F);

impl<F: FnMut(&Batch) -> Result<(), Fault> + Send + 'static> Sink for FromFn<F> {
    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        (self.0)(batch)
    }
}
