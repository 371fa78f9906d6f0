//! Which stream is read next.

use std::collections::{BTreeSet, HashMap, VecDeque};

use fishweir_event::StreamId;
use fishweir_seekstate::Age;

/// Where a stream stands in a [`Queue`].
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub(super) family: u64,
    pub(super) age: Age,
}

/// The streams that have something to read. A family's generations go oldest first. Families with a
/// little to read take turns with those that have a lot, so a backlog never holds up a fresh line.
#[derive(Default)]
pub(super) struct Queue {
    families: HashMap<u64, BTreeSet<(Age, StreamId)>>,
    small: VecDeque<u64>,
    large: VecDeque<u64>,
    is_turn_of_small: bool,
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.families.is_empty()
    }

    pub(super) fn push(&mut self, stream: StreamId, place: Place, is_small: bool) {
        let line = if is_small { &mut self.small } else { &mut self.large };
        let members = self.families.entry(place.family).or_insert_with(|| {
            line.push_back(place.family);
            BTreeSet::new()
        });
        members.insert((place.age, stream));
    }

    /// Takes `stream` out. Its family keeps its place in line until [`next`](Self::next) reaches it.
    pub(super) fn remove(&mut self, stream: StreamId, place: Place) {
        if let Some(members) = self.families.get_mut(&place.family) {
            members.remove(&(place.age, stream));
        }
    }

    /// Lets the other line go first.
    pub(super) fn begin_turn(&mut self) {
        self.is_turn_of_small = !self.is_turn_of_small;
    }

    /// The stream to read, which stays queued until it is removed.
    pub(super) fn next(&mut self) -> Option<StreamId> {
        loop {
            let family = *self.line().front()?;
            if let Some((_, stream)) = self.families.get(&family).and_then(BTreeSet::first) {
                return Some(*stream);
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
