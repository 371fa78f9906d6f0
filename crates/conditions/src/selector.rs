use fishweir_event::{Batch, Event};

use crate::Condition;

/// Picks events by the input that read them and by a condition, for a rule or a route. The default takes
/// everything.
///
/// Here `now()` is the moment at which the event was received. So it moves on while a pipeline runs, and an event
/// gets the same answer however long it was queued.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    /// The names of the inputs to take events from. If there are none, every input counts.
    pub sources: Vec<String>,
    /// What an event has to match.
    pub condition: Option<Condition>,
}

impl Selector {
    /// Replaces the contents of `selected` with whether each event of `batch`, which `input` read, is taken.
    pub fn select(&self, input: &str, batch: &Batch, selected: &mut Vec<bool>) {
        match (self.takes_input(input), &self.condition) {
            (true, Some(condition)) => condition.select_at(batch, selected, None),
            (is_taken, _) => {
                selected.clear();
                selected.resize(batch.len(), is_taken);
            }
        }
    }

    /// Whether `event`, which `input` read, is taken.
    pub fn matches(&self, input: &str, event: &Event<'_>) -> bool {
        self.takes_input(input)
            && self.condition.as_ref().is_none_or(|condition| condition.matches_at(event, event.received()))
    }

    /// Whether any event of `input` can be taken.
    pub fn takes_input(&self, input: &str) -> bool {
        self.sources.is_empty() || self.sources.iter().any(|source| source == input)
    }

    /// Whether it has neither sources nor a condition.
    pub fn takes_everything(&self) -> bool {
        self.sources.is_empty() && self.condition.is_none()
    }
}

impl From<Condition> for Selector {
    fn from(condition: Condition) -> Self {
        Self { sources: Vec::new(), condition: Some(condition) }
    }
}
