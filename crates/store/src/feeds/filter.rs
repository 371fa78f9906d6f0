//! Which feeds an operator wants.

use fishweir_entities::{FeedKey, FeedRow, Kind, Priority, State};

use crate::filter::NamePatterns;

/// Chooses feeds. A feed must meet every kind of condition that is set; by default none is. Several of
/// one kind mean any of them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct FeedFilter {
    names: NamePatterns,
    tenants: NamePatterns,
    kind: Option<Kind>,
    states: Vec<State>,
    priority: Option<Priority>,
}

impl FeedFilter {
    /// A filter that every feed passes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only feeds with this name, or whose name matches it as a glob.
    pub fn name(mut self, name: &str) -> Self {
        self.names.add(name);
        self
    }

    /// Only feeds of the tenant with this name, or of those whose names match it as a glob.
    pub fn tenant(mut self, name: &str) -> Self {
        self.tenants.add(name);
        self
    }

    /// Only feeds of this kind.
    pub fn kind(self, kind: Kind) -> Self {
        Self { kind: Some(kind), ..self }
    }

    /// Only feeds in this state.
    pub fn state(mut self, state: State) -> Self {
        self.states.push(state);
        self
    }

    /// Only feeds of this priority or a higher one.
    pub fn priority(self, lowest: Priority) -> Self {
        Self { priority: Some(lowest), ..self }
    }

    /// Whether `row` passes.
    pub fn admits(&self, row: &FeedRow) -> bool {
        self.admits_key(&row.key())
            && (self.states.is_empty() || self.states.contains(&row.state))
            && Some(row.priority) >= self.priority
    }

    pub(crate) fn admits_key(&self, key: &FeedKey) -> bool {
        self.names.matches(&key.name)
            && self.tenants.matches(&key.tenant)
            && self.kind.is_none_or(|kind| kind == key.kind)
    }
}
