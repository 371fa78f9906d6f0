//! Which stream is read next.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::StreamId;
use fishweir_seekstate::Age;

/// A stream's position in a [`Queue`]. The order of the fields is the order of reading.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueKey {
    pub(super) family: u64,
    pub(super) age: Age,
    pub(super) stream: StreamId,
}

/// The streams that have something to read. A family's generations go oldest first. Families with a
/// little to read take turns with those that have a lot, so a backlog never holds up a fresh line.
#[derive(Default)]
pub(super) struct Queue {
    keys: BTreeSet<Arc<QueueKey>>,
    /// The families that are in `small`, `large` or `held`.
    families: HashSet<u64>,
    small: VecDeque<u64>,
    large: VecDeque<u64>,
    /// The families that a limit holds, by the monotonic time of their release.
    held: BTreeMap<Duration, Vec<u64>>,
    is_turn_of_small: bool,
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Whether a stream may be read now.
    pub(super) fn has_ready(&self) -> bool {
        !(self.keys.is_empty() || (self.small.is_empty() && self.large.is_empty()))
    }

    /// Takes the family that is next out of line until `until`. All of it waits, so its generations stay in order.
    pub(super) fn hold(&mut self, until: Duration) {
        let family = self.line().pop_front();
        self.held.entry(until).or_default().extend(family);
    }

    pub(super) fn next_release(&self) -> Option<Duration> {
        self.held.keys().next().copied()
    }

    /// Sends the families that were held until `now` to the back of the large ones.
    pub(super) fn release(&mut self, now: Duration) {
        while let Some(due) = self.held.first_entry().filter(|held| *held.key() <= now) {
            self.large.extend(due.remove());
        }
    }

    pub(super) fn push(&mut self, key: Arc<QueueKey>, is_small: bool) {
        if self.families.insert(key.family) {
            if is_small { &mut self.small } else { &mut self.large }.push_back(key.family);
        }
        self.keys.insert(key);
    }

    /// Takes a stream out. Its family keeps its place in line until [`next`](Self::next) reaches it.
    pub(super) fn remove(&mut self, key: &QueueKey) {
        self.keys.remove(key);
    }

    /// Alternates which of `small` and `large` goes first.
    pub(super) fn begin_turn(&mut self) {
        self.is_turn_of_small = !self.is_turn_of_small;
    }

    /// The stream to read, which stays queued until it is removed.
    pub(super) fn next(&mut self) -> Option<Arc<QueueKey>> {
        loop {
            let family = *self.line().front()?;
            let first = QueueKey { family, age: Age::OLDEST, stream: StreamId(0) };
            let next = self.keys.range::<QueueKey, _>(&first..).next();
            if let Some(key) = next.filter(|key| key.family == family) {
                return Some(key.clone());
            }
            self.families.remove(&family);
            self.line().pop_front();
        }
    }

    /// Sends the family that was just read, and has more, to the back of the large ones.
    pub(super) fn rotate(&mut self) {
        if let Some(family) = self.line().pop_front() {
            self.large.push_back(family);
        }
    }

    /// Whether the family that was just read came from the line of small ones.
    pub(super) fn is_reading_small(&self) -> bool {
        !self.small.is_empty() && (self.is_turn_of_small || self.large.is_empty())
    }

    fn line(&mut self) -> &mut VecDeque<u64> {
        if self.is_reading_small() { &mut self.small } else { &mut self.large }
    }
}
