use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use fishweir_event::{Batch, Event, Metadata, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::expression::Context;
use crate::filter::{self, Filter};
use crate::{ConditionError, Name, parse};

/// An SQL `WHERE` expression, compiled to pick events. An event matches if it is true, and not if it is false
/// or unknown.
///
/// `now()` is the moment at which the condition was parsed, unless it is [set](Self::with_now) or the condition
/// is in a [`Selector`](crate::Selector). Give each busy thread a clone, so that they do not share the caches of
/// regular expressions. It displays as it was written, so its display may hold a secret. `Debug` does not.
///
/// Parsing runs on a short-lived thread, whose stack is large enough for any text. The parser, `sqlparser`, writes
/// what it reads to the `log` crate at the debug level, so keep that target out of logs that others see.
#[derive(Clone)]
pub struct Condition {
    text: Arc<str>,
    filter: Filter,
    now: Timestamp,
}

impl Condition {
    /// Whether `event` matches.
    pub fn matches(&self, event: &Event<'_>) -> bool {
        self.matches_at(event, self.now)
    }

    /// Replaces the contents of `selected` with whether each event of `batch` matches. What depends only on a
    /// run's metadata is worked out once for the run.
    pub fn select(&self, batch: &Batch, selected: &mut Vec<bool>) {
        self.select_at(batch, selected, Some(self.now));
    }

    /// Whether the events that have `metadata` match, if that alone decides it.
    pub fn for_labels(&self, metadata: &Metadata) -> Option<bool> {
        self.filter.plan(metadata, None)
    }

    /// Inclusive bounds that the `time` of every match is within. The first may be later than the second, if
    /// nothing can match.
    pub fn time_range(&self) -> (Option<Timestamp>, Option<Timestamp>) {
        let (first, last) = self.filter.time_bounds(self.now);
        let bound = |nanos, extreme| Some(Timestamp::from_nanos(nanos)).filter(|time| *time != extreme);
        (bound(first, Timestamp::MIN), bound(last, Timestamp::MAX))
    }

    /// The same condition, with `now` as the value of `now()`.
    #[must_use]
    pub fn with_now(self, now: Timestamp) -> Self {
        Self { now, ..self }
    }

    /// The names that it reads, sorted, and each once.
    pub fn names(&self) -> Vec<&Name> {
        let mut names = Vec::new();
        self.filter.add_names(&mut names);
        names.sort_unstable_by_key(|name| name.as_str());
        names.dedup();
        names
    }

    pub(crate) fn matches_at(&self, event: &Event<'_>, now: Timestamp) -> bool {
        self.filter.holds(&Context { event: Some(*event), metadata: None, now })
    }

    /// With no `now`, each event's time of receipt is used.
    pub(crate) fn select_at(&self, batch: &Batch, selected: &mut Vec<bool>, now: Option<Timestamp>) {
        selected.clear();
        selected.reserve(batch.len());
        let (mut steps, mut planned_for, mut result) = (Vec::new(), None, None);
        let (mut events, mut passed) = (batch.events(), 0);
        for (run, entries) in batch.runs() {
            if !planned_for.is_some_and(|metadata| Arc::ptr_eq(metadata, &run.metadata)) {
                steps.clear();
                (planned_for, result) =
                    (Some(&run.metadata), self.filter.plan(&run.metadata, Some(&mut steps)));
            }
            if let Some(result) = result {
                selected.resize(selected.len() + entries.len(), result);
                passed += entries.len();
                continue;
            }
            let now = now.unwrap_or(batch.received_of(run));
            for event in events.by_ref().skip(std::mem::take(&mut passed)).take(entries.len()) {
                selected.push(filter::run(&steps, &Context { event: Some(event), metadata: None, now }));
            }
        }
    }
}

impl FromStr for Condition {
    type Err = ConditionError;

    fn from_str(text: &str) -> Result<Self, ConditionError> {
        Ok(Self { filter: parse::parse(text)?, text: text.into(), now: Timestamp::now() })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.names().into_iter().map(Name::as_str).collect();
        f.debug_struct("Condition").field("names", &names).finish_non_exhaustive()
    }
}

/// Conditions are equal if they were written alike.
impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Condition {}

impl Serialize for Condition {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Condition {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
