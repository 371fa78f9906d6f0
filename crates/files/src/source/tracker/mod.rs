//! Follows the files of one volume: scans, decides, reads, and says what to commit.

mod adopt;
mod link;
mod ownerless;
mod probe;
mod read;
mod rest;
mod rewind;
mod scan;
mod schedule;
mod search;
mod sift;
mod survey;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::source::{Flow, Mode, Start, Turn};
use fishweir_event::{Changes, Fault, FaultKind, Notice, NoticeKind, Now, StreamId};
use fishweir_offsets::FirstSync;
use fishweir_seekstate::{Age, Catalog, Name, Stat};

use super::cursors::{self, Cleared, Restored};
use super::input::Input;
use super::pattern::Pattern;
use super::pool::{Need, Pool};
use super::queue::Place;
use super::stream::{Stream, Unsaved};
use super::walk::Tree;
use crate::volume::{Change, Hints, Volume};
use link::Link;
use ownerless::Ownerless;
pub use probe::Probe;
use schedule::Schedule;
pub use survey::{Outlook, Prospect};

/// A stream with no more than this to read does not wait behind backlogs.
const SMALL_BACKLOG_BYTES: u64 = 1 << 20;
/// How long news of a file waits for the read that would commit it anyway.
const SAVE_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAYED_SAVES_A_TURN: usize = 2000;

/// The default sourcetype of the file at `path`.
fn sourcetype_of(catalog: &Catalog, path: &Path) -> String {
    Name::of(catalog.shapes().rotated_from(path).unwrap_or(path)).sourcetype().into_owned()
}

pub(super) struct Tracker {
    mode: Mode,
    node: Arc<str>,
    /// The sourcetype, index and host of the latest row, for the next to share.
    last_labels: [Arc<str>; 3],
    inputs: Vec<Input>,
    patterns: Vec<Pattern>,
    first_sync: FirstSync,
    own_paths: Vec<PathBuf>,
    catalog: Catalog,
    /// Boxed, because a table keeps up to half of its slots empty.
    streams: HashMap<StreamId, Box<Stream>>,
    ownerless: Ownerless,
    pool: Pool,
    /// The displaced streams in progress, whose files may be reachable through the pool alone.
    detached: BTreeMap<StreamId, Stat>,
    /// The displaced streams that are to be looked for where no pattern leads, by their paths.
    sought: BTreeSet<(Arc<Path>, StreamId)>,
    cleared: Option<Cleared>,
    tree: Tree,
    hints: Hints,
    link: Link,
    schedule: Schedule,
    /// Paths whose families the next scan looks at.
    revisits: Vec<Arc<Path>>,
    /// What the walks have already said, so that each thing is said once.
    said: HashSet<(String, String)>,
    /// What keeps new streams from getting the ids of forgotten ones, and whether that has yet to be saved.
    epoch: (u64, bool),
    /// What this turn has to commit, besides checkpoints.
    changes: Changes,
    save_now: Vec<StreamId>,
    save_soon: Vec<StreamId>,
    save_soon_at: Duration,
    now: Now,
}

impl Tracker {
    pub(super) fn new(
        volume: Box<dyn Volume>,
        inputs: Vec<Input>,
        patterns: Vec<Pattern>,
        start: Start,
        restored: Restored,
    ) -> Self {
        let Restored { first_sync, shapes, epoch, mut cleared, outdated } = restored;
        let (mut changes, mut ownerless) = (Changes::default(), Ownerless::default());
        let mut streams = HashMap::with_capacity(start.checkpoints.len());
        let restore = |checkpoint: fishweir_event::Checkpoint| {
            let (id, file) = (checkpoint.stream, checkpoint.row.file.clone());
            if checkpoint.state.is_empty() {
                ownerless.restore(Path::new(&*file), id);
                return None;
            }
            let restored = Stream::restore(checkpoint).inspect_err(|cause| {
                let message = format!("{cause}; it is read again from its start, which repeats its lines");
                changes.notices.push(Notice::new(NoticeKind::Failed, file, message));
                changes.forgotten.push(id);
            });
            let (stream, record) = restored.ok()?;
            streams.insert(id, Box::new(stream));
            Some((id, record))
        };
        let mut saved = start.checkpoints;
        saved.reverse();
        let mut catalog: Catalog = fishweir_event::pop_shrinking(saved).filter_map(restore).collect();
        changes.forgotten.iter().for_each(|id| catalog.retire(*id));
        changes.cursors = outdated;
        for (file, bytes) in cleared.iter_mut().flat_map(|cleared| cleared.lost.drain(..)) {
            changes.lost_bytes += bytes.cast_signed();
            let message =
                format!("{bytes} bytes were unread when the offsets were cleared, and their file was gone");
            changes.notices.push(Notice::new(NoticeKind::Lost, file, message));
        }
        changes.cursors.extend(cleared.as_ref().map(|it| cursors::cleared(Some(it))));
        *catalog.shapes_mut() = shapes;
        catalog.set_epoch(epoch);
        let remote = volume.remote();
        if remote.is_some() {
            catalog.set_node(volume.node());
        }
        Self {
            mode: start.mode,
            node: volume.node().into(),
            last_labels: Default::default(),
            inputs,
            patterns,
            first_sync,
            own_paths: if remote.is_some() { Vec::new() } else { start.own_paths },
            catalog,
            streams,
            ownerless,
            pool: Pool::new(volume),
            detached: BTreeMap::new(),
            sought: BTreeSet::new(),
            cleared,
            tree: Tree::default(),
            hints: Hints::new(start.waker, start.gather_delay),
            schedule: Schedule::new(start.mode, remote.as_ref().map(|remote| remote.poll_interval)),
            link: Link::new(remote, start.stop),
            revisits: Vec::new(),
            said: HashSet::new(),
            epoch: (epoch, false),
            changes,
            save_now: Vec::new(),
            save_soon: Vec::new(),
            save_soon_at: Duration::ZERO,
            now: Now::default(),
        }
    }

    pub(super) fn backlog_bytes(&self, input: usize) -> Option<u64> {
        self.inputs.get(input).map(|input| input.backlog_bytes)
    }

    pub(super) fn poll(&mut self, mut turn: Turn<'_>) -> Result<Flow, Fault> {
        self.now = turn.now;
        self.catalog.set_uptime(turn.now.monotonic);
        let input = turn.input;
        if input >= self.inputs.len() {
            return Ok(Flow::Done);
        }
        let is_reached = !turn.stopping && self.reach();
        if is_reached {
            self.take_hints();
            self.scan_if_due();
            while let Some(&(_, id)) =
                self.inputs[input].timers.first().filter(|(at, _)| *at <= self.now.monotonic)
            {
                self.enqueue(id);
            }
            self.read_turn(&mut turn);
        }
        let flow = if turn.stopping { Some(Flow::Done) } else { self.outage_flow(is_reached) };
        let flow = flow.unwrap_or_else(|| {
            let flow = self.flow(input);
            self.report_freshness(flow == Flow::Done);
            flow
        });
        let is_last = flow == Flow::Done;
        self.save(input, is_last)?;
        *turn.changes = std::mem::take(&mut self.changes);
        Ok(if is_last && !self.save_soon.is_empty() { Flow::More } else { flow })
    }

    fn take_hints(&mut self) {
        let pending = self.hints.take();
        if pending.has_missed_some {
            self.schedule.want_full_scan();
        }
        for (path, change) in pending.paths {
            let path = Path::new(&path);
            let followed = self.catalog.at(path).map(|(id, _)| (id, self.streams.get(&id)));
            match (change, followed) {
                (Change::Written, Some((id, Some(stream))))
                    if stream.is_in_progress() && stream.input.is_some() =>
                {
                    // A file that is not open cannot be drained if it goes, so its size is recorded.
                    if self.catalog.get(id).is_some_and(|record| !self.pool.is_open(record.stat())) {
                        self.save_size(id);
                    }
                    self.enqueue(id);
                }
                (Change::Written, None) if !self.ownerless.may_become_a_log(path) => {}
                _ if self.tree.is_folder(path) => self.schedule.want_full_scan(),
                _ => self.revisit(path.into()),
            }
        }
    }

    fn save_size(&mut self, id: StreamId) {
        let Some(record) = self.catalog.get(id).filter(|record| !record.is_archive()) else { return };
        if let (Some(size), Some(stream)) = (self.pool.confirmed_size(record), self.streams.get_mut(&id)) {
            stream.saved.known_bytes = stream.saved.known_bytes.max(size);
            stream.row.size = stream.row.size.max(size);
            self.touch(id, Unsaved::Soon);
        }
    }

    /// Has the next scan look at the family of `path`.
    fn revisit(&mut self, path: Arc<Path>) {
        self.revisits.push(path);
    }

    fn flow(&mut self, input: usize) -> Flow {
        if !self.inputs[input].queue.is_empty() {
            return Flow::More;
        }
        let is_drained = self.inputs.iter().all(|input| input.queue.is_empty() && input.timers.is_empty());
        if self.mode == Mode::ToEnd && is_drained && !self.has_last_scan() && self.next_retry().is_none() {
            // The other inputs have to be told that they are done too.
            if self.inputs.len() > 1 {
                self.hints.wake();
            }
            return Flow::Done;
        }
        let deadlines = [
            self.inputs[input].timers.first().map(|(at, _)| *at),
            self.schedule.next_scan(!self.revisits.is_empty()),
            self.next_retry(),
            (!self.save_soon.is_empty()).then_some(self.save_soon_at),
        ];
        let next = deadlines.into_iter().flatten().min();
        Flow::Idle(next.map_or(SAVE_DELAY, |at| at.saturating_sub(self.now.monotonic)))
    }

    /// A run to the end waits only for the files that are about to be decided.
    fn next_retry(&self) -> Option<Duration> {
        let waits =
            self.mode == Mode::Follow || (self.ownerless.has_unfinished() && !self.schedule.is_exhausted());
        self.ownerless.next_retry().filter(|_| waits)
    }

    /// Queues `id` to be read, or moves it to where it now belongs in the queue.
    fn enqueue(&mut self, id: StreamId) {
        self.dequeue(id);
        let (Some(stream), Some(record)) = (self.streams.get_mut(&id), self.catalog.get(id)) else { return };
        let Some(input) = stream.input.filter(|_| stream.is_in_progress()) else { return };
        let (path, is_displaced) = (record.path(), record.displaced_ns().is_some());
        let name = Name::of(path);
        let log = self.catalog.shapes().find(path, 0).map_or(&**path, |(log, _)| log);
        let folder = log.parent().unwrap_or(log).as_os_str().as_encoded_bytes();
        let place = Arc::new(Place {
            stream: id,
            family: StreamId::default().derive(folder).derive(Name::of(log).family()).0,
            age: if is_displaced { Age::OLDEST } else { name.age(record.stat().modified_ns) },
        });
        // A run to the end reads one family after another, as `cat` would.
        let is_small = self.mode == Mode::Follow && stream.row.unread_bytes() <= SMALL_BACKLOG_BYTES;
        let queue = &mut self.inputs[input].queue;
        let was_empty = queue.is_empty();
        queue.push(place.clone(), is_small);
        stream.place = Some(place);
        self.pool.set_need(record.stat(), if is_displaced { Need::Sole } else { Need::Unread });
        if was_empty && self.inputs.len() > 1 {
            self.hints.wake();
        }
    }

    /// Takes `id` out of its input's queue and timers.
    fn dequeue(&mut self, id: StreamId) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let Some(input) = stream.input.map(|input| &mut self.inputs[input]) else { return };
        if let Some(place) = stream.place.take() {
            input.queue.remove(&place);
        }
        if let Some(at) = stream.timer.take() {
            input.timers.remove(&(at, id));
        }
    }

    /// Has `id` read again after `delay`, and not before, unless its file changes.
    fn wake_after(&mut self, id: StreamId, delay: Duration) {
        self.dequeue(id);
        if let Some(stream) = self.streams.get_mut(&id)
            && let Some(input) = stream.input
        {
            let at = self.now.monotonic.saturating_add(delay);
            stream.timer = Some(at);
            self.inputs[input].timers.insert((at, id));
        }
    }

    /// Notes that the row or record of `id` has changed.
    fn touch(&mut self, id: StreamId, how_soon: Unsaved) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        if let Some(input) = stream.input.map(|input| &mut self.inputs[input]) {
            let unread_bytes = if stream.is_in_progress() { stream.row.unread_bytes() } else { 0 };
            input.backlog_bytes = (input.backlog_bytes - stream.backlog_bytes).saturating_add(unread_bytes);
            stream.backlog_bytes = unread_bytes;
        }
        if how_soon > stream.unsaved {
            stream.unsaved = how_soon;
            if how_soon == Unsaved::Soon && self.save_soon.is_empty() {
                self.save_soon_at = self.now.monotonic + SAVE_DELAY;
            }
            if how_soon == Unsaved::Now { &mut self.save_now } else { &mut self.save_soon }.push(id);
        }
    }

    /// Makes `input` the one that follows `id`.
    fn assign(&mut self, id: StreamId, input: Option<usize>) {
        if self.streams.get(&id).is_some_and(|stream| stream.input != input) {
            self.dequeue(id);
            let Some(stream) = self.streams.get_mut(&id) else { return };
            if let Some(former) = std::mem::replace(&mut stream.input, input) {
                self.inputs[former].backlog_bytes -= std::mem::take(&mut stream.backlog_bytes);
            }
            stream.metadata = None;
            self.touch(id, Unsaved::No);
        }
    }

    fn forget(&mut self, id: StreamId) -> Option<Box<Stream>> {
        self.assign(id, None);
        self.catalog.remove(id);
        self.epoch = (self.epoch.0.wrapping_add(1), true);
        self.catalog.set_epoch(self.epoch.0);
        self.changes.forgotten.push(id);
        self.streams.remove(&id)
    }

    fn notify(&mut self, kind: NoticeKind, path: &Path, message: impl std::fmt::Display) {
        self.changes.notices.push(Notice::new(kind, path.display(), message));
    }

    /// Adds the checkpoints that are due to the turn's changes.
    fn save(&mut self, input: usize, is_last: bool) -> Result<(), Fault> {
        if std::mem::take(&mut self.epoch.1) {
            self.changes.cursors.push(cursors::epoch(self.epoch.0));
        }
        let logs = self.catalog.shapes_mut().take_unsaved();
        self.changes.cursors.extend(logs.map(|(path, log)| cursors::log(&path, log)));
        let mut due = std::mem::take(&mut self.save_now);
        if is_last || self.now.monotonic >= self.save_soon_at {
            let mut taken = 0;
            while taken < MAX_DELAYED_SAVES_A_TURN
                && let Some(id) = self.save_soon.pop()
            {
                taken +=
                    usize::from(self.streams.get(&id).is_some_and(|stream| stream.unsaved != Unsaved::No));
                due.push(id);
            }
        }
        for id in due {
            let (Some(stream), Some(record)) = (self.streams.get_mut(&id), self.catalog.get(id)) else {
                continue;
            };
            if stream.unsaved == Unsaved::No {
                continue;
            }
            if stream.input == Some(input) {
                let counted =
                    std::mem::replace(&mut stream.saved.counted_lost_bytes, stream.saved.lost_bytes);
                self.changes.lost_bytes += stream.saved.lost_bytes.wrapping_sub(counted).cast_signed();
            }
            let checkpoint =
                stream.checkpoint(id, record).map_err(|error| Fault::new(FaultKind::Fatal, error))?;
            self.changes.checkpoints.push(checkpoint);
        }
        Ok(())
    }
}
