//! Reads the streams that have something to give, in a fair order, and ends those that are finished.

mod archive_check;
mod archive_turns;
mod by_key;
mod end_of_file;
mod nul_tail;
mod queue;
mod read;
mod split_line;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::StreamId;
use fishweir_event::source::Mode;
use fishweir_seekstate::{Age, Name, Stat};

use super::context::Context;
use super::pool::{FileKey, Priority, key};
use super::scanner::{Scanner, Update};
use archive_check::ArchiveCheck;
use nul_tail::NulTail;
use queue::{Queue, QueueKey};

/// A stream with no more than this to read does not wait behind backlogs.
const SMALL_BACKLOG_BYTES: u64 = 1 << 20;

/// When a stream is next read.
#[derive(Default, PartialEq)]
enum Scheduled {
    /// Not until its file changes.
    #[default]
    No,
    Queued(Arc<QueueKey>),
    /// At this monotonic time.
    At(Duration),
}

/// The reader's own state for one stream.
#[derive(Default)]
pub(super) struct ReadState {
    scheduled: Scheduled,
    /// Whether this run has reported that it cannot be read.
    has_reported_error: bool,
    nul_tail: Option<Box<NulTail>>,
    /// It is kept here, so that closing the archive does not start its check again.
    check: Option<Box<ArchiveCheck>>,
    /// The end of its last line, if that has no newline and redactions apply.
    unfinished_line: Option<Box<[u8]>>,
}

impl ReadState {
    pub(super) fn is_scheduled(&self) -> bool {
        self.scheduled != Scheduled::No
    }

    /// Makes the reader ignore the stream's entry in its queue or its timers.
    pub(super) fn unschedule(&mut self) {
        self.scheduled = Scheduled::No;
    }

    /// The size of its file at the last read, if that ended in NULs.
    pub(super) fn preallocated_size(&self) -> Option<u64> {
        self.nul_tail.as_ref().map(|tail| tail.stat.size)
    }
}

/// The work that waits for one input's turns. An entry is valid only while its stream is [`Scheduled`] so.
#[derive(Default)]
struct Work {
    queue: Queue,
    /// The streams to look at again, by monotonic time.
    timers: BTreeSet<(Duration, StreamId)>,
}

/// What the reader has done since it was last asked.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) has_read: bool,
    /// Whether an input that had nothing to read now has.
    pub(super) has_new_work: bool,
    /// The paths that no longer lead to what they did.
    pub(super) revisits: Vec<Arc<Path>>,
}

pub(super) struct Reader {
    /// By input.
    work: Vec<Work>,
    /// By file, the displaced streams in progress. Only their open descriptors may still lead to them.
    displaced: HashMap<FileKey, StreamId>,
    /// The archives that take turns under a rate limit.
    archives_in_turn: Vec<StreamId>,
    progress: Progress,
}

impl Reader {
    pub(super) fn new(inputs: usize) -> Self {
        let work = (0..inputs).map(|_| Work::default()).collect();
        Self { work, displaced: HashMap::new(), archives_in_turn: Vec::new(), progress: Progress::default() }
    }

    pub(super) fn take_progress(&mut self) -> Progress {
        std::mem::take(&mut self.progress)
    }

    pub(super) fn has_work(&self, input: usize) -> bool {
        self.work[input].queue.has_ready()
    }

    /// Whether `input` has something to read, even if a limit holds it.
    pub(super) fn has_queued(&self, input: usize) -> bool {
        !self.work[input].queue.is_empty()
    }

    /// When `input` next has a stream to look at, if it has none now.
    pub(super) fn next_timer(&self, input: usize) -> Option<Duration> {
        let Work { queue, timers } = &self.work[input];
        timers.first().map(|(at, _)| *at).into_iter().chain(queue.next_release()).min()
    }

    /// Queues `id` if there is anything to read or to finish.
    pub(super) fn schedule(&mut self, cx: &mut Context, scanner: &Scanner, id: StreamId, update: Update) {
        let (Some(stream), Some(record)) = (cx.streams.get(&id), cx.catalog.get(id)) else { return };
        let (stat, has_unread) = (*record.stat(), record.cursor().offset < record.stat().size);
        let may_have_more =
            update == Update::Written || has_unread || record.is_archive() || stream.row.error.is_some();
        if record.is_displaced() {
            self.displaced.extend(stream.is_in_progress().then_some((key(&stat), id)));
            self.enqueue(cx, id);
        } else if !stream.is_in_progress() {
            cx.pool.close(&stat);
        } else if may_have_more || scanner.is_rotated(cx, id) {
            self.enqueue(cx, id);
        } else {
            self.dequeue(cx, id);
            leave_idle(cx, &stat);
        }
    }

    /// The stream that `input` reads next, which stays queued.
    fn next(&mut self, cx: &Context, input: usize) -> Option<StreamId> {
        let queue = &mut self.work[input].queue;
        loop {
            let position = queue.next()?;
            let stream = cx.streams.get(&position.stream).filter(|stream| stream.input == Some(input));
            let scheduled = stream.map(|stream| &stream.read.scheduled);
            if matches!(scheduled, Some(Scheduled::Queued(own)) if *own == position) {
                return Some(position.stream);
            }
            queue.remove(&position);
        }
    }

    fn queue_due(&mut self, cx: &mut Context, input: usize) {
        self.work[input].queue.release(cx.now.monotonic);
        while self.next_timer(input).is_some_and(|at| at <= cx.now.monotonic)
            && let Some((at, id)) = self.work[input].timers.pop_first()
        {
            if cx.streams.get(&id).is_some_and(|stream| stream.read.scheduled == Scheduled::At(at)) {
                self.enqueue(cx, id);
            }
        }
    }

    /// Queues `id` to be read, or moves it to where it now belongs in the queue.
    fn enqueue(&mut self, cx: &mut Context, id: StreamId) {
        self.dequeue(cx, id);
        let (Some(stream), Some(record)) = (cx.streams.get_mut(&id), cx.catalog.get(id)) else { return };
        let Some(input) = stream.input.filter(|_| stream.is_in_progress()) else { return };
        let (path, is_displaced) = (record.path(), record.is_displaced());
        let log = cx.catalog.logs().find(path, 0).map_or(&**path, |(log, _)| log);
        let folder = log.parent().unwrap_or(log).as_os_str().as_encoded_bytes();
        let position = Arc::new(QueueKey {
            stream: id,
            family: StreamId::default().derive(folder).derive(Name::of(log).family()).0,
            age: if is_displaced { Age::OLDEST } else { record.name().age(record.stat().modified_ns) },
        });
        // A run to the end reads one family after another, as `cat` would.
        let is_small = cx.mode == Mode::Follow && stream.row.unread_bytes() <= SMALL_BACKLOG_BYTES;
        let queue = &mut self.work[input].queue;
        let was_empty = !queue.has_ready();
        queue.push(position.clone(), is_small);
        stream.read.scheduled = Scheduled::Queued(position);
        let priority = if is_displaced { Priority::Displaced } else { Priority::Unread };
        cx.pool.set_priority(record.stat(), priority);
        self.progress.has_new_work |= was_empty && self.has_work(input);
    }

    /// Takes `id` out of its input's queue and timers.
    fn dequeue(&mut self, cx: &mut Context, id: StreamId) {
        let Some(stream) = cx.streams.get_mut(&id) else { return };
        let Some(work) = stream.input.map(|input| &mut self.work[input]) else { return };
        match std::mem::take(&mut stream.read.scheduled) {
            Scheduled::No => {}
            Scheduled::Queued(position) => work.queue.remove(&position),
            Scheduled::At(at) => _ = work.timers.remove(&(at, id)),
        }
    }

    /// Has `id` read again after `delay`, and not before, unless its file changes.
    fn wake_after(&mut self, cx: &mut Context, id: StreamId, delay: Duration) {
        self.dequeue(cx, id);
        if let Some(stream) = cx.streams.get_mut(&id)
            && let Some(input) = stream.input
        {
            let at = cx.now.monotonic.saturating_add(delay);
            stream.read.scheduled = Scheduled::At(at);
            self.work[input].timers.insert((at, id));
        }
    }

    /// Closes the files that no stream in progress is in, such as one whose stream has gone to a copy.
    pub(super) fn close_unused(&mut self, cx: &mut Context) {
        let is_in_progress = |id| cx.streams.get(&id).is_some_and(|stream| stream.is_in_progress());
        cx.pool.close_unwanted(|stat| {
            let is_there = |id: &StreamId| {
                let record = cx.catalog.get(*id).filter(|record| record.is_displaced());
                is_in_progress(*id) && record.is_some_and(|record| record.stat().is_same_file(stat))
            };
            if self.displaced.get(&key(stat)).is_some_and(is_there) {
                return true;
            }
            self.displaced.remove(&key(stat));
            cx.catalog.in_file(stat).is_some_and(|(id, _)| is_in_progress(id))
        });
    }

    /// Closes the file of `id` if no input follows it any more.
    pub(super) fn close_if_unfollowed(&mut self, cx: &mut Context, id: StreamId) {
        let Some((_, record)) = cx.get(id).filter(|(stream, _)| stream.input.is_none()) else { return };
        let (stat, is_displaced) = (*record.stat(), record.is_displaced());
        self.release_descriptor(id, &stat);
        if !is_displaced || cx.catalog.in_file(&stat).is_none() {
            cx.pool.close(&stat);
        }
    }

    /// Records that `id` no longer needs the open file with `stat`. Returns whether it did until now.
    fn release_descriptor(&mut self, id: StreamId, stat: &Stat) -> bool {
        self.displaced.get(&key(stat)) == Some(&id) && self.displaced.remove(&key(stat)).is_some()
    }
}

/// Keeps a file with nothing to read open only while following.
fn leave_idle(cx: &mut Context, stat: &Stat) {
    match cx.mode {
        Mode::Follow => cx.pool.set_priority(stat, Priority::Idle),
        Mode::ToEnd => cx.pool.close(stat),
    }
}
