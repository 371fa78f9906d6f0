//! Drives the file source on the caller's thread, for a caller that saves the position itself.

mod cursor;
mod wakeup;

use std::ops::Deref;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{fmt, io};

use fishweir_event::source::{Allowance, Flow, Mode, Start, Turn};
use fishweir_event::{Batch, Changes, Fault, FaultKind, Notice, Now, Source};

use super::{Files, Paths};
use crate::volume::Hints;
pub use cursor::Cursor;
use wakeup::Wakeup;

/// What a batch with a limit on its events reads for each. The rest would be read again for the next batch.
const READ_BYTES_PER_EVENT: usize = 512;

/// Reads [`Files`] a batch at a time, with no state folder, database or thread.
///
/// Each batch comes with the [`Cursor`] that follows it. Save the two in one transaction, and start the next tail from
/// the saved cursor. Each line is then stored once, through crashes and through rotations while it was stopped.
///
/// ```
/// use fishweir_files::{Cursor, Files, Tail};
///
/// # let logs = tempfile::tempdir()?;
/// # let log = logs.path().join("app.log");
/// let (mut lines, mut saved) = (Vec::new(), Cursor::default());
/// for text in ["started\n", "started\nstopping\n"] {
///     std::fs::write(&log, text)?;
///     let mut tail = Tail::to_end(Files::new(&log), saved.clone())?;
///     while let Some(batch) = tail.recv()? {
///         batch.notices().iter().for_each(|notice| eprintln!("{notice}"));
///         lines.extend(batch.events().map(|event| event.text().into_owned()));
///         saved = batch.cursor().clone();
///     }
/// }
/// assert_eq!(lines, ["started", "stopping"]);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// Asking for a batch moves past the last one. If that could not be saved, try it again first, or start a new tail from
/// the saved cursor. Files are looked at only inside these calls, and each may block on the disk.
pub struct Tail {
    files: Files,
    cursor: Cursor,
    hints: Hints,
    wakeup: Arc<Wakeup>,
    allowance: Allowance,
    /// What each input said last.
    flows: Vec<Flow>,
    next_input: usize,
    /// A turn has failed, so the cursor may lack some of what the source has done.
    has_failed: bool,
    batch: Batch,
    notices: Vec<Notice>,
    changed_keys: Vec<i64>,
}

/// Some events, and the position after them. It dereferences to its [`Batch`].
///
/// Save it even if it has no events, because a cursor also changes when a file is found or renamed.
#[derive(Clone, Copy, Debug)]
pub struct TailBatch<'a> {
    events: &'a Batch,
    notices: &'a [Notice],
    cursor: &'a Cursor,
    changed_keys: &'a [i64],
}

impl<'a> TailBatch<'a> {
    /// The position after this batch.
    pub fn cursor(&self) -> &'a Cursor {
        self.cursor
    }

    /// The [entries](Cursor::entries) that this batch has changed, each key once. `None` deletes the key. Saving these
    /// for every batch, in order, costs the same however many files there are.
    pub fn cursor_changes(&self) -> impl ExactSizeIterator<Item = (i64, Option<&'a [u8]>)> + use<'a> {
        let cursor = self.cursor;
        self.changed_keys.iter().map(move |key| (*key, cursor.get(*key)))
    }

    /// What an operator should hear of: files that cannot be read or were skipped, and bytes that were lost. They are
    /// reported nowhere else.
    pub fn notices(&self) -> &'a [Notice] {
        self.notices
    }
}

impl Deref for TailBatch<'_> {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        self.events
    }
}

fn to_io_error(fault: Fault) -> io::Error {
    let is_setting = fault.kind() == FaultKind::Config;
    io::Error::new(
        if is_setting { io::ErrorKind::InvalidInput } else { io::ErrorKind::Other },
        fault.into_cause(),
    )
}

impl Tail {
    /// Follows `files` from `cursor` on, for ever. It has found the files when it returns, so with
    /// [`start_at_end`](Files::start_at_end) it gives every line that is written after this call.
    ///
    /// # Errors
    ///
    /// If a setting is wrong, or the cursor is from a later release or from another machine's files. A file that is
    /// missing or unreadable is only a [notice](TailBatch::notices).
    pub fn follow(files: Files, cursor: Cursor) -> io::Result<Self> {
        Self::open(files, cursor, Mode::Follow)
    }

    /// As [`follow`](Self::follow), but it ends once it has read what is there now.
    ///
    /// # Errors
    ///
    /// As for `follow`.
    pub fn to_end(files: Files, cursor: Cursor) -> io::Result<Self> {
        Self::open(files, cursor, Mode::ToEnd)
    }

    fn open(mut files: Files, cursor: Cursor, mode: Mode) -> io::Result<Self> {
        let wakeup = Arc::new(Wakeup::new()?);
        let hints = Hints::without_thread(Waker::from(wakeup.clone()));
        let mut start = Start::new(mode, Waker::noop().clone());
        cursor.restore(&mut start)?;
        if let Some(node) = files.volume.as_ref().map(|volume| volume.node())
            && let Some(other) = start.checkpoints.iter().find(|it| *it.row.node != *node)
        {
            let message = format!("the cursor is for the files of {}, not of {node}", other.row.node);
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        files.start_containers(&start);
        let opened = files.run(|files, patterns| {
            let mut tracker = files.tracker_for(patterns, start)?.without_threads(hints.clone());
            tracker.scan_now();
            Ok(tracker)
        });
        opened.map_err(to_io_error)?;
        Ok(Self {
            flows: vec![Flow::More; files.inputs().len()],
            files,
            cursor,
            hints,
            wakeup,
            allowance: Allowance::FULL,
            next_input: 0,
            has_failed: false,
            batch: Batch::new(),
            notices: Vec::new(),
            changed_keys: Vec::new(),
        })
    }

    /// Makes batches smaller: about `events` at most, and at least one. By default one has up to 16,384 events, or
    /// about 512 KiB.
    #[must_use]
    pub fn max_events(mut self, events: usize) -> Self {
        let events = events.clamp(1, Allowance::FULL.events);
        self.allowance =
            Allowance { events, bytes: (events * READ_BYTES_PER_EVENT).min(Allowance::FULL.bytes) };
        self
    }

    /// Waits for the next batch. Only a tail that reads [to the end](Self::to_end) gives `None`, once it has.
    ///
    /// # Errors
    ///
    /// If the tail itself fails, which ends it. A fault of one file is a [notice](TailBatch::notices) instead.
    pub fn recv(&mut self) -> io::Result<Option<TailBatch<'_>>> {
        self.recv_timeout(Duration::MAX)
    }

    /// The next batch, or `None` if none is ready.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    pub fn try_recv(&mut self) -> io::Result<Option<TailBatch<'_>>> {
        self.recv_timeout(Duration::ZERO)
    }

    /// The next batch, or `None` if there is none within `timeout`. The timeout ends waiting, and not reading.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    pub fn recv_timeout(&mut self, timeout: Duration) -> io::Result<Option<TailBatch<'_>>> {
        if self.has_failed {
            return Err(io::Error::other("the tail has failed; start another from the saved cursor"));
        }
        let has_batch = self.fill(timeout).inspect_err(|_| self.has_failed = true)?;
        let Self { batch, notices, cursor, changed_keys, .. } = self;
        Ok(has_batch.then_some(TailBatch { events: batch, notices, cursor, changed_keys }))
    }

    /// The position after the last batch, or the one that it started from.
    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    /// Whether it has read [to the end](Self::to_end).
    pub fn has_ended(&self) -> bool {
        self.flows.iter().all(|flow| *flow == Flow::Done)
    }

    /// The bytes that it knows of and has not read.
    pub fn backlog_bytes(&self) -> u64 {
        (0..self.flows.len()).filter_map(|input| self.files.backlog_bytes(input)).sum()
    }

    /// Adds and removes patterns, as [`Files::paths`] does. A change wakes a tail that waits.
    pub fn paths(&self) -> Paths {
        self.files.paths()
    }

    /// Takes turns until one gives something, and returns whether one did.
    fn fill(&mut self, timeout: Duration) -> io::Result<bool> {
        let started = Instant::now();
        loop {
            self.hints.collect();
            self.wakeup.reset()?;
            for _ in 0..self.flows.len() {
                if self.take_turn()? {
                    return Ok(true);
                }
            }
            let delays = self.flows.iter().filter_map(|flow| match flow {
                Flow::Idle(delay) => Some(*delay),
                _ => None,
            });
            let left = timeout.saturating_sub(started.elapsed());
            match delays.min() {
                _ if self.flows.contains(&Flow::More) => {}
                Some(delay) if !left.is_zero() => {
                    self.wakeup.wait(&self.hints.descriptors(), delay.min(left))?
                }
                _ => return Ok(false),
            }
        }
    }

    /// Polls the next input, and returns whether there is anything to hand over.
    fn take_turn(&mut self) -> io::Result<bool> {
        let input = self.next_input;
        self.next_input = (input + 1) % self.flows.len();
        if self.flows[input] == Flow::Done {
            return Ok(false);
        }
        let (now, mut changes) = (Now::system(), Changes::default());
        self.batch.clear();
        self.batch.set_received(now.wall);
        let mut turn = Turn::new(now, &mut self.batch, &mut changes);
        (turn.input, turn.allowance) = (input, self.allowance);
        self.flows[input] = self.files.poll(turn).map_err(to_io_error)?;
        self.changed_keys = self.cursor.apply(&mut changes)?;
        self.notices = changes.notices;
        Ok(!(self.batch.is_empty() && self.changed_keys.is_empty() && self.notices.is_empty()))
    }
}

impl fmt::Debug for Tail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tail").field("paths", &self.paths()).finish_non_exhaustive()
    }
}
