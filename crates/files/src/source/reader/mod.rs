//! Reads the streams that have something to give, in a fair order, and ends those that are finished.

mod cut_line;
mod queue;
mod read;
mod rest;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::StreamId;
use fishweir_event::source::Mode;
use fishweir_seekstate::{Age, Name, Stat};

use super::context::Context;
use super::pool::{Key, Need, key};
use super::scanner::{News, Scanner};
pub(super) use queue::Place;
use queue::Queue;

/// A stream with no more than this to read does not wait behind backlogs.
const SMALL_BACKLOG_BYTES: u64 = 1 << 20;

/// The work that waits for one input's turns. An entry counts only while its stream agrees with it.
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
    /// By file, the displaced streams in progress, which may be reachable through the pool alone.
    detached: HashMap<Key, StreamId>,
    progress: Progress,
}

impl Reader {
    pub(super) fn new(inputs: usize) -> Self {
        let work = (0..inputs).map(|_| Work::default()).collect();
        Self { work, detached: HashMap::new(), progress: Progress::default() }
    }

    pub(super) fn take_progress(&mut self) -> Progress {
        std::mem::take(&mut self.progress)
    }

    pub(super) fn has_work(&self, input: usize) -> bool {
        !self.work[input].queue.is_empty()
    }

    /// When `input` next has a stream to look at, if it has none now.
    pub(super) fn next_timer(&self, input: usize) -> Option<Duration> {
        self.work[input].timers.first().map(|(at, _)| *at)
    }

    /// Queues `id` if there is anything to read or to finish.
    pub(super) fn take_up(&mut self, cx: &mut Context, scanner: &Scanner, id: StreamId, news: News) {
        let (Some(stream), Some(record)) = (cx.streams.get(&id), cx.catalog.get(id)) else { return };
        let (stat, has_unread) = (*record.stat(), record.cursor().offset < record.stat().size);
        let may_have_more =
            news == News::Written || has_unread || record.is_archive() || stream.row.error.is_some();
        if record.displaced_ns().is_some() {
            self.detached.extend(stream.is_in_progress().then_some((key(&stat), id)));
            self.enqueue(cx, id);
        } else if !stream.is_in_progress() {
            cx.pool.close(&stat);
        } else if may_have_more || self.is_rotated(cx, scanner, id) {
            self.enqueue(cx, id);
        } else {
            self.dequeue(cx, id);
            self.let_rest(cx, &stat);
        }
    }

    /// The stream that `input` reads next, which stays queued.
    fn next(&mut self, cx: &Context, input: usize) -> Option<StreamId> {
        let queue = &mut self.work[input].queue;
        loop {
            let place = queue.next()?;
            let stream = cx.streams.get(&place.stream).filter(|stream| stream.input == Some(input));
            if stream.is_some_and(|stream| stream.place.as_ref() == Some(&place)) {
                return Some(place.stream);
            }
            queue.remove(&place);
        }
    }

    fn queue_due(&mut self, cx: &mut Context, input: usize) {
        while self.next_timer(input).is_some_and(|at| at <= cx.now.monotonic)
            && let Some((at, id)) = self.work[input].timers.pop_first()
        {
            if cx.streams.get(&id).is_some_and(|stream| stream.timer == Some(at)) {
                self.enqueue(cx, id);
            }
        }
    }

    /// Queues `id` to be read, or moves it to where it now belongs in the queue.
    fn enqueue(&mut self, cx: &mut Context, id: StreamId) {
        self.dequeue(cx, id);
        let (Some(stream), Some(record)) = (cx.streams.get_mut(&id), cx.catalog.get(id)) else { return };
        let Some(input) = stream.input.filter(|_| stream.is_in_progress()) else { return };
        let (path, is_displaced) = (record.path(), record.displaced_ns().is_some());
        let name = Name::of(path);
        let log = cx.catalog.shapes().find(path, 0).map_or(&**path, |(log, _)| log);
        let folder = log.parent().unwrap_or(log).as_os_str().as_encoded_bytes();
        let place = Arc::new(Place {
            stream: id,
            family: StreamId::default().derive(folder).derive(Name::of(log).family()).0,
            age: if is_displaced { Age::OLDEST } else { name.age(record.stat().modified_ns) },
        });
        // A run to the end reads one family after another, as `cat` would.
        let is_small = cx.mode == Mode::Follow && stream.row.unread_bytes() <= SMALL_BACKLOG_BYTES;
        let queue = &mut self.work[input].queue;
        let was_empty = queue.is_empty();
        queue.push(place.clone(), is_small);
        stream.place = Some(place);
        cx.pool.set_need(record.stat(), if is_displaced { Need::Sole } else { Need::Unread });
        self.progress.has_new_work |= was_empty;
    }

    /// Takes `id` out of its input's queue and timers.
    fn dequeue(&mut self, cx: &mut Context, id: StreamId) {
        let Some(stream) = cx.streams.get_mut(&id) else { return };
        let Some(input) = stream.input.map(|input| &mut self.work[input]) else { return };
        if let Some(place) = stream.place.take() {
            input.queue.remove(&place);
        }
        if let Some(at) = stream.timer.take() {
            input.timers.remove(&(at, id));
        }
    }

    /// Has `id` read again after `delay`, and not before, unless its file changes.
    fn wake_after(&mut self, cx: &mut Context, id: StreamId, delay: Duration) {
        self.dequeue(cx, id);
        if let Some(stream) = cx.streams.get_mut(&id)
            && let Some(input) = stream.input
        {
            let at = cx.now.monotonic.saturating_add(delay);
            stream.timer = Some(at);
            self.work[input].timers.insert((at, id));
        }
    }

    /// Closes the files that no stream in progress is in, such as one whose stream has gone to a copy.
    pub(super) fn close_unused(&mut self, cx: &mut Context) {
        let is_in_progress = |id| cx.streams.get(&id).is_some_and(|stream| stream.is_in_progress());
        cx.pool.close_unwanted(|stat| {
            let is_there = |id: &StreamId| {
                let record = cx.catalog.get(*id).filter(|record| record.displaced_ns().is_some());
                is_in_progress(*id) && record.is_some_and(|record| record.stat().is_same_file(stat))
            };
            if self.detached.get(&key(stat)).is_some_and(is_there) {
                return true;
            }
            self.detached.remove(&key(stat));
            cx.catalog.in_file(stat).is_some_and(|(id, _)| is_in_progress(id))
        });
    }

    /// Notes that `id` no longer needs the file of which `stat` is said. Returns whether it did.
    fn let_go(&mut self, id: StreamId, stat: &Stat) -> bool {
        self.detached.get(&key(stat)) == Some(&id) && self.detached.remove(&key(stat)).is_some()
    }
}
