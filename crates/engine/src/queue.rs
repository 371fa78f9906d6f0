//! The store as a queue between the sources' lane and the lanes that follow it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use fishweir_event::source::{Flow, Start, Turn};
use fishweir_event::{Changes, Fault, Notice, NoticeKind, Receipt, Source};
use fishweir_store::{
    CommitGroup, Filter, Ledger, LogReader, Position, Read, SavedSource, Segments, StateError, StoreSink,
};
use parking_lot::Mutex;

use crate::Error;
use crate::arrears::Arrears;
use crate::debts::Debts;
use crate::forwarded::Forwarded;
use crate::promises::Promises;

/// The source under whose name the eras and the followers' cursors are saved.
pub(crate) const QUEUE: &str = "fishweir:queue";
const ERAS_KEY: &str = "eras";
const FORWARDED_KEY: &str = "forwarded";
const CURSOR_PREFIX: &str = "cursor:";

struct Shared {
    debts: Debts,
    arrears: Arrears,
    forwarded: Forwarded,
    /// How far each follower has read, committed or not.
    read: BTreeMap<String, Position>,
    /// The queue's policy has dropped every event before this one.
    floor: u64,
    /// A sender waits for the delivery of the events before this.
    awaited: Position,
    /// Followers whose saved cursor lay past the store's end, and must be saved again.
    moved_back: Vec<String>,
    wakers: Vec<Waker>,
    /// Nothing more will be stored in this run.
    has_ended: bool,
}

impl Shared {
    fn next_owed(&self, name: &str) -> Option<Range<Position>> {
        self.debts.owed(name, self.read.get(name).copied().unwrap_or_default()).next()
    }
}

pub(crate) struct Queue {
    shared: Mutex<Shared>,
    pub(crate) segments: Segments,
    /// Two removals must not run side by side.
    sweeping: Mutex<()>,
    pub(crate) promises: Mutex<Promises>,
}

impl Queue {
    /// The queue, from what is `saved` under [`QUEUE`] and from the store's `mark`.
    pub(crate) fn load(
        saved: SavedSource,
        mark: Option<&[u8]>,
        ledger: &Ledger,
        segments: Segments,
    ) -> Result<Self, Error> {
        let (mut debts, mut moved_back, mut forwarded) = (Debts::default(), Vec::new(), Forwarded::default());
        debts.end = mark.and_then(Position::from_bytes).unwrap_or_default();
        for (key, value) in saved.cursors {
            if let (Some(name), Some(cursor)) =
                (key.strip_prefix(CURSOR_PREFIX), Position::from_bytes(&value))
            {
                moved_back.extend((cursor > debts.end).then(|| name.to_owned()));
                debts.cursors.insert(name.to_owned(), cursor.min(debts.end));
            } else if let (FORWARDED_KEY, Ok(saved)) = (&*key, Forwarded::decode(&value)) {
                forwarded = saved;
            } else if key != ERAS_KEY || !debts.decode(&value) {
                let message = format!("a later version wrote the queue's record {key:?}; upgrade fishweir");
                return Err(Error::failure("state", message));
            }
        }
        let (arrears, read) = (Arrears::new(&debts, ledger), debts.cursors.clone());
        let shared = Mutex::new(Shared {
            debts,
            arrears,
            forwarded,
            read,
            floor: 0,
            awaited: Position::default(),
            moved_back,
            wakers: Vec::new(),
            has_ended: false,
        });
        Ok(Self { shared, segments, sweeping: Mutex::default(), promises: Mutex::default() })
    }

    /// Each destination that has events waiting, with their number.
    pub(crate) fn waiting(&self) -> Vec<(String, u64)> {
        self.shared
            .lock()
            .debts
            .waiting()
            .into_iter()
            .map(|(name, events)| (name.to_owned(), events))
            .collect()
    }

    /// Records in `group`, which holds this run's first events, who they are for. Doing it no sooner
    /// spares a run with nothing new a commit.
    pub(crate) fn begin_era(
        &self,
        is_kept: bool,
        followers: &[String],
        group: &mut CommitGroup,
    ) -> Result<(), Fault> {
        let mut shared = self.shared.lock();
        shared.debts.begin_era(is_kept, BTreeSet::from_iter(followers.iter().cloned()));
        let mut changes = Changes::default();
        changes.cursors.push((ERAS_KEY.to_owned(), Some(shared.debts.encode()?)));
        // After a repair the store can be shorter than it was, and new events reuse the lost numbers.
        let end = shared.debts.end.events;
        if shared.forwarded.truncate(end) {
            changes.cursors.push((FORWARDED_KEY.to_owned(), Some(shared.forwarded.encode()?)));
        }
        for name in std::mem::take(&mut shared.moved_back) {
            save_cursor(&mut changes, &name, shared.debts.cursor(&name));
        }
        group.add(QUEUE, QUEUE, 0, &mut changes);
        Ok(())
    }

    /// Lets the followers read up to `mark`, which is committed. If a sender `awaits_delivery`, they commit
    /// all that is stored at once.
    pub(crate) fn stored(&self, mark: Option<&[u8]>, awaits_delivery: bool) {
        let mut shared = self.shared.lock();
        shared.debts.end = mark.and_then(Position::from_bytes).unwrap_or(shared.debts.end);
        if awaits_delivery {
            shared.awaited = shared.debts.end;
        }
        shared.wakers.iter().for_each(Waker::wake_by_ref);
    }

    /// The store's committed end.
    pub(crate) fn committed_end(&self) -> Position {
        self.shared.lock().debts.end
    }

    /// Keeps `receipts` until each of `followers` has everything that is stored now.
    pub(crate) fn promise(&self, receipts: Vec<Receipt>, followers: &[String]) {
        let shared = self.shared.lock();
        let owed = |name: &String| shared.debts.owed(name, shared.debts.cursor(name)).last();
        let waits = followers.iter().filter_map(|name| Some((name.clone(), owed(name)?.end.events)));
        // The lock is kept, so that no delivery goes unheard in between.
        let settled = self.promises.lock().add(receipts, waits.collect());
        drop(shared);
        settled.tell();
    }

    /// Lets the followers end once they have caught up.
    pub(crate) fn end(&self) {
        let mut shared = self.shared.lock();
        shared.has_ended = true;
        shared.wakers.iter().for_each(Waker::wake_by_ref);
    }

    /// Hears that the follower `name` has committed `cursor`.
    pub(crate) fn delivered(&self, name: &str, cursor: Position) -> Option<Notice> {
        let before = self.shared.lock().debts.cursors.insert(name.to_owned(), cursor).unwrap_or_default();
        let settled = self.promises.lock().delivered(name, cursor.events);
        settled.tell();
        if before.segment == cursor.segment { None } else { self.sweep() }
    }

    /// Whether any of `events` is kept, and whether any is still owed to a destination.
    pub(crate) fn claims(&self, events: &Range<u64>) -> (bool, bool) {
        let debts = &self.shared.lock().debts;
        (debts.keeps_any(events), debts.pending(&debts.cursors, events.clone()) > 0)
    }

    /// Whether a destination other than the store has been given all of `events`.
    pub(crate) fn has_forwarded(&self, events: &Range<u64>) -> bool {
        self.shared.lock().forwarded.has_all(events)
    }

    /// Adds to `group` the events that the queue's policy has dropped, and returns their number.
    pub(crate) fn book_drops(&self, group: &mut CommitGroup) -> u64 {
        self.shared.lock().arrears.book(group)
    }

    /// Records in `group` that a destination, or its dead-letter file, has `events`.
    pub(crate) fn note_forwarded(&self, events: Range<u64>, group: &mut CommitGroup) -> Result<(), Fault> {
        let mut shared = self.shared.lock();
        if shared.debts.keeps_any(&events) {
            shared.forwarded.add(events);
            let mut changes = Changes::default();
            changes.cursors.push((FORWARDED_KEY.to_owned(), Some(shared.forwarded.encode()?)));
            group.add(QUEUE, QUEUE, 0, &mut changes);
        }
        Ok(())
    }

    /// As [`Arrears::advance`].
    pub(crate) fn advance(
        &self,
        name: &str,
        cursor: Position,
        counts: (u64, u64),
        group: &mut CommitGroup,
    ) -> u64 {
        let Shared { debts, arrears, .. } = &mut *self.shared.lock();
        arrears.advance(debts, name, cursor, counts, group).0
    }

    /// Records in `group` that `name` will never get what waits for it. Returns the number of those events
    /// that did not count as dropped before.
    pub(crate) fn forget(&self, name: &str, group: &mut CommitGroup) -> u64 {
        let Shared { debts, arrears, .. } = &mut *self.shared.lock();
        let (waiting, end) = (debts.waiting().get(name).copied().unwrap_or(0), debts.end);
        let (_, dropped) = arrears.advance(debts, name, end, (0, waiting), group);
        let mut changes = Changes::default();
        save_cursor(&mut changes, name, end);
        group.add(QUEUE, QUEUE, 0, &mut changes);
        debts.cursors.insert(name.to_owned(), end);
        dropped
    }

    /// Deletes the segments that hold `events`, which are in order.
    pub(crate) fn remove(&self, events: &[Range<u64>]) -> Result<(), StateError> {
        let (_alone, end) = (self.sweeping.lock(), self.committed_end());
        let mut runs = events.chunk_by(|before, after| before.end == after.start);
        runs.try_for_each(|run| self.segments.remove(run[0].start..run[run.len() - 1].end, end).map(drop))
    }

    /// Deletes `events`, which are the oldest, and writes them off for those who have not read them.
    pub(crate) fn evict(&self, events: Range<u64>) -> Result<(), StateError> {
        self.remove(std::slice::from_ref(&events))?;
        let Shared { debts, arrears, read, floor, wakers, .. } = &mut *self.shared.lock();
        arrears.write_off(debts, read, events.start.max(*floor)..events.end);
        *floor = events.end.max(*floor);
        wakers.iter().for_each(Waker::wake_by_ref);
        Ok(())
    }

    /// Writes off what the queue's policy deleted in an earlier run, and still counts as queued. If the
    /// store cannot be listed, those events are counted when their destination passes them.
    pub(crate) fn write_off_evicted(&self) {
        let Shared { debts, arrears, floor, .. } = &mut *self.shared.lock();
        if let Ok(first) = self.segments.first_kept(debts.end) {
            arrears.write_off_before(debts, first);
            *floor = first;
        }
    }

    /// Deletes the segments that nobody needs. If it cannot, it says why, and the next sweep tries again.
    pub(crate) fn sweep(&self) -> Option<Notice> {
        let _alone = self.sweeping.lock();
        let (settled, end) = {
            let shared = self.shared.lock();
            (shared.debts.settled(), shared.debts.end)
        };
        let error = settled.into_iter().find_map(|events| self.segments.remove(events, end).err())?;
        Some(Notice::new(
            NoticeKind::Note,
            StoreSink::NAME,
            format!("delivered events stay for now: {error}"),
        ))
    }
}

fn save_cursor(changes: &mut Changes, name: &str, cursor: Position) {
    changes.cursors.push((format!("{CURSOR_PREFIX}{name}"), Some(cursor.to_bytes())));
}

/// The source of a lane that follows the store. Its one cursor is a [`Position`], and the events that it
/// could not read are its [`Changes::dropped`].
pub(crate) struct Follower {
    destination: String,
    queue: Arc<Queue>,
    reader: LogReader,
    /// What it read before this is committed without waiting for the interval.
    hurried: Position,
}

impl Follower {
    pub(crate) fn new(destination: &str, queue: &Arc<Queue>) -> Self {
        let reader = LogReader::new(queue.segments.clone(), Filter::new());
        Self {
            destination: destination.to_owned(),
            queue: queue.clone(),
            reader,
            hurried: Position::default(),
        }
    }
}

impl Source for Follower {
    fn name(&self) -> &str {
        QUEUE
    }

    fn inputs(&self) -> Vec<String> {
        vec![format!("the queue for {}", self.destination)]
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        self.queue.shared.lock().wakers.push(start.waker);
        Ok(())
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        let shared = self.queue.shared.lock();
        let (owed, has_ended) = (shared.next_owed(&self.destination), shared.has_ended);
        let (floor, end) = (Position::start_of(shared.floor), shared.debts.end);
        // A sender can begin to wait for events that have been read already. Its own may all have been filtered.
        if let Some(&read) = shared.read.get(&self.destination)
            && owed.is_none()
            && self.hurried.max(shared.debts.cursor(&self.destination)) < read.min(shared.awaited)
        {
            (self.hurried, turn.changes.awaits_delivery) = (read, true);
            save_cursor(turn.changes, &self.destination, read);
        }
        drop(shared);
        // Seeking to another segment closes this one, whose space cannot come back while it is open.
        let Some(owed) = owed else {
            self.reader.seek(end);
            return Ok(if has_ended { Flow::Done } else { Flow::Idle(Duration::MAX) });
        };
        let is_dropped = owed.start.events < floor.events;
        self.reader.seek(if is_dropped { floor.min(owed.end) } else { owed.start });
        if turn.allowance.is_none() {
            return Ok(Flow::More);
        }
        let read = match is_dropped {
            true => Ok(Read::End),
            false => self.reader.set_end(owed.end).and_then(|()| self.reader.read(turn.batch)),
        };
        let mut shared = self.queue.shared.lock();
        if !is_dropped && owed.start.events < shared.floor {
            // They were counted as dropped while they were being read.
            turn.batch.clear();
            return Ok(Flow::More);
        }
        match &read {
            Ok(Read::Damage(damage)) => turn.changes.notices.push(damage.notice()),
            Ok(Read::Events | Read::End) => {}
            Err(_) => turn.batch.clear(),
        }
        let cursor = self.reader.position();
        if cursor != owed.start {
            turn.changes.dropped =
                (cursor.events - owed.start.events).saturating_sub(turn.batch.len() as u64);
            if owed.start < shared.awaited {
                (self.hurried, turn.changes.awaits_delivery) = (cursor, true);
            }
            save_cursor(turn.changes, &self.destination, cursor);
            shared.read.insert(self.destination.clone(), cursor);
        }
        let _ = read.map_err(StateError::into_fault)?;
        let has_more = has_ended || shared.next_owed(&self.destination).is_some();
        Ok(if has_more { Flow::More } else { Flow::Idle(Duration::MAX) })
    }
}
