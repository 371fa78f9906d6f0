//! Every queue of a state folder: the main log, and the log of each destination that has had a route.

use std::collections::BTreeMap;
use std::sync::Arc;

use fishweir_event::Fault;
use fishweir_store::{CommitGroup, DestinationCounts, Ledger, Position, SavedSource, Segments, StoreSink};
use parking_lot::Mutex;

use super::overlaps::{LogNumber, LogSet, Overlaps, Passed, Settled};
use super::{OWN_CURSOR_PREFIX, Queue, later_version, save};
use crate::error::Error;

const OVERLAPS_KEY: &str = "routes";

pub(crate) struct Queues {
    /// The main one is the first.
    all: Vec<Arc<Queue>>,
    overlaps: Mutex<Overlaps>,
}

impl Queues {
    /// Restores the queues from what is `saved` under [`QUEUE`](super::QUEUE), and from the sinks' `marks`.
    /// `segments` is the main log.
    pub(crate) fn load(
        mut saved: SavedSource,
        marks: &BTreeMap<String, Vec<u8>>,
        ledger: &Ledger,
        segments: Segments,
    ) -> Result<Self, Error> {
        let (mut overlaps, mut cursors) = (Overlaps::default(), BTreeMap::new());
        for (key, value) in std::mem::take(&mut saved.cursors) {
            if key == OVERLAPS_KEY {
                overlaps = Overlaps::decode(&value).map_err(|_| later_version(&key))?;
            } else if let Some(name) = key.strip_prefix(OWN_CURSOR_PREFIX) {
                cursors.insert(
                    name.to_owned(),
                    Position::from_bytes(&value).ok_or_else(|| later_version(&key))?,
                );
            } else {
                saved.cursors.push((key, value));
            }
        }
        let mut ends: BTreeMap<_, _> =
            cursors.keys().map(|name| (name.as_str(), Position::default())).collect();
        ends.extend(Segments::routed_ends(marks));
        // The main log's queue is given the part of the ledger that is about it.
        let only_queued = |accepted| DestinationCounts { accepted, ..DestinationCounts::default() };
        let (mut in_main, mut all) = (ledger.clone(), Vec::new());
        in_main.overall = only_queued(overlaps.restore_main(ledger.overall.queued()));
        for (name, end) in ends {
            let (number, queued) = overlaps.log_of(name);
            if let Some(counts) = in_main.destinations.get_mut(name) {
                *counts = only_queued(counts.queued().saturating_sub(queued));
            }
            let mut own = Ledger::default();
            own.overall = only_queued(queued);
            own.destinations.insert(name.to_owned(), own.overall);
            let cursor = cursors.get(name).copied().unwrap_or_default();
            all.push(Arc::new(Queue::of_destination(name, number, cursor..end, &own, &segments)));
        }
        let mark = marks.get(StoreSink::NAME).map(Vec::as_slice);
        all.insert(0, Arc::new(Queue::load(saved, mark, &in_main, segments)?));
        Ok(Self { all, overlaps: Mutex::new(overlaps) })
    }

    pub(crate) fn all(&self) -> &[Arc<Queue>] {
        &self.all
    }

    /// The store's log, which is also the queue of the destinations that have no log of their own.
    pub(crate) fn main(&self) -> &Arc<Queue> {
        &self.all[0]
    }

    /// The log that holds only the events of `destination`, if there is one.
    pub(crate) fn own(&self, destination: &str) -> Option<&Arc<Queue>> {
        self.all.iter().find(|queue| queue.owner.as_deref() == Some(destination))
    }

    /// Like [`own`](Self::own), and starts an empty log if need be.
    pub(crate) fn own_or_new(&mut self, destination: &str) -> Arc<Queue> {
        self.own(destination).cloned().unwrap_or_else(|| {
            let (number, _) = self.overlaps.get_mut().log_of(destination);
            let (empty, main) = (Position::default()..Position::default(), &self.main().segments);
            let queue = Arc::new(Queue::of_destination(destination, number, empty, &Ledger::default(), main));
            self.all.push(queue.clone());
            queue
        })
    }

    /// Each destination that has events waiting, with their number.
    pub(crate) fn waiting(&self) -> Vec<(String, u64)> {
        let mut waiting = BTreeMap::new();
        for (name, events) in self.all.iter().flat_map(|queue| queue.waiting()) {
            *waiting.entry(name).or_default() += events;
        }
        waiting.into_iter().collect()
    }

    /// Whether any committed event waits for `destination`.
    pub(crate) fn has_waiting(&self, destination: &str) -> bool {
        self.all.iter().any(|queue| {
            let pending = &queue.state.lock().pending;
            pending.ranges_for(destination, pending.cursor(destination)).next().is_some()
        })
    }

    /// Records in `group` that a batch has queued `copies` in some logs, which share its events as `sets` says.
    pub(crate) fn record_queued(
        &self,
        copies: &[(LogNumber, u64)],
        sets: &[LogSet],
        group: &mut CommitGroup,
    ) -> Result<(), Fault> {
        self.change_overlaps(group, |overlaps| overlaps.add(copies, sets))
    }

    /// Adds to `group` the events that the queue's policy has dropped, and returns their number.
    pub(crate) fn record_evictions(&self, group: &mut CommitGroup) -> Result<u64, Fault> {
        let record = |queue: &Arc<Queue>| {
            let copies = Settled { delivered: 0, dropped: queue.record_evictions(group) };
            self.settle(queue, Passed { skipped: 0, copies }, group)
        };
        self.all.iter().map(record).sum()
    }

    /// Adds to `group` that `name` has reached `cursor` in `queue`, and got the first of `counts` but missed the
    /// second. Returns what that adds to the dropped events in the totals.
    pub(crate) fn advance(
        &self,
        queue: &Queue,
        name: &str,
        cursor: Position,
        counts: (u64, u64),
        group: &mut CommitGroup,
    ) -> Result<u64, Fault> {
        let evicted = self.record_evictions(group)?;
        let (passed, _) = queue.advance(name, cursor, counts, group);
        Ok(evicted + self.settle(queue, passed, group)?)
    }

    /// Records in `group` that `name` will never get the events that wait for it. Returns how many of them did
    /// not count as dropped before.
    pub(crate) fn forget(&self, name: &str, group: &mut CommitGroup) -> Result<u64, Fault> {
        let mut all_dropped = 0;
        for queue in [self.main()].into_iter().chain(self.own(name)) {
            for (passed, dropped) in queue.forget(name, group) {
                self.settle(queue, passed, group)?;
                all_dropped += dropped;
            }
        }
        Ok(all_dropped)
    }

    /// Adds to the totals the events whose last copy is among those `passed`, and returns how many are dropped.
    fn settle(&self, queue: &Queue, passed: Passed, group: &mut CommitGroup) -> Result<u64, Fault> {
        if passed.copies == Settled::default() {
            return Ok(0);
        }
        let Settled { delivered, dropped } =
            self.change_overlaps(group, |it| it.settle(queue.number, passed))?;
        group.count_overall(DestinationCounts { accepted: 0, delivered, dropped });
        Ok(dropped)
    }

    fn change_overlaps<T>(
        &self,
        group: &mut CommitGroup,
        change: impl FnOnce(&mut Overlaps) -> T,
    ) -> Result<T, Fault> {
        let mut overlaps = self.overlaps.lock();
        let was_in_use = overlaps.is_in_use();
        let result = change(&mut overlaps);
        if was_in_use || overlaps.is_in_use() {
            save(group, OVERLAPS_KEY, overlaps.encode()?);
        }
        Ok(result)
    }
}
