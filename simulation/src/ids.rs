//! Every id that the file source has given, whether or not its event was then committed.

use std::collections::BTreeMap;

use fishweir_event::{Event, EventId};

use crate::generation::{Generation, generation_of, without_first_half};

#[derive(Default)]
pub(crate) struct Ids {
    /// The generation of each id's event.
    generations: BTreeMap<EventId, usize>,
    /// The ids that were given to lines of two generations, with these.
    reused: Vec<(EventId, [usize; 2])>,
}

impl Ids {
    pub(crate) fn note(&mut self, event: Event<'_>, generations: &[Generation]) {
        let Some(generation) = generation_of(without_first_half(event.bytes(), generations)) else { return };
        let first = *self.generations.entry(event.id()).or_insert(generation);
        if first != generation {
            self.reused.push((event.id(), [first, generation]));
        }
    }

    /// An id that names two events. With `is_allowed`, generations that start alike may share ids.
    pub(crate) fn find_reused(&self, generations: &[Generation], is_allowed: bool) -> Option<EventId> {
        let has_bare_start = generations.iter().any(Generation::has_bare_start);
        let is_alike =
            |pair: &[usize; 2]| has_bare_start || pair.iter().all(|it| generations[*it].header_bytes > 0);
        self.reused.iter().find(|(_, pair)| !(is_allowed && is_alike(pair))).map(|(id, _)| *id)
    }
}
