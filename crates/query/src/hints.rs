//! Explains a name that no event has, which is usually a slip.

use std::collections::BTreeSet;
use std::path::Path;

use fishweir_conditions::{Name, Scalar};
use fishweir_event::{Batch, Event, Value};
use fishweir_store::{Filter, Read, StateError, StoreReader};

const SAMPLE_EVENTS: usize = 100_000;
const FIELDS_LISTED: usize = 20;

/// The fields that `event` shares with its run, and those of its own that they do not hide.
pub(crate) fn fields_of<'a>(event: Event<'a>) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
    let shared =
        event.metadata().fields.iter().map(|(name, value)| (name.as_bytes(), Value::Text(value.as_bytes())));
    let hiding = shared.clone();
    shared.chain(event.fields().filter(move |(name, _)| hiding.clone().all(|(it, _)| it != *name)))
}

/// The fields that a query or a condition names, and that no event has had so far.
#[derive(Clone, Debug, Default)]
pub struct UnseenFields(Vec<Name>);

impl UnseenFields {
    /// Starts with those of `names` that are fields.
    pub fn new<'a>(names: impl IntoIterator<Item = &'a Name>) -> Self {
        let mut fields: Vec<_> = names.into_iter().filter(|name| name.field().is_some()).cloned().collect();
        fields.sort_by(|left, right| left.as_str().cmp(right.as_str()));
        fields.dedup();
        Self(fields)
    }

    /// Forgets the fields that any event of `batch` has.
    pub fn observe(&mut self, batch: &Batch) {
        self.0.retain(|name| batch.events().all(|event| name.value(&event) == Scalar::Null));
    }

    /// A message that says which of them the first 100,000 events in the store lack too, and what those have.
    ///
    /// # Errors
    ///
    /// If the store cannot be read.
    pub fn hint(mut self, state_dir: &Path) -> Result<Option<String>, StateError> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let mut reader = StoreReader::open(state_dir, Filter::new())?;
        let (mut batch, mut sampled, mut known) = (Batch::new(), 0, BTreeSet::new());
        while !self.0.is_empty() && sampled < SAMPLE_EVENTS && !matches!(reader.read(&mut batch)?, Read::End)
        {
            self.observe(&batch);
            for (name, _) in batch.events().flat_map(fields_of) {
                if known.len() < FIELDS_LISTED && !known.contains(name) {
                    known.insert(name.to_vec());
                }
            }
            sampled += batch.len();
        }
        if self.0.is_empty() || sampled == 0 {
            return Ok(None);
        }
        let unseen: Vec<_> = self.0.iter().map(Name::as_str).collect();
        let known: Vec<_> = known.iter().map(|name| String::from_utf8_lossy(name)).collect();
        let hint = match known.is_empty() {
            true => "they have no fields, so give the source a parser".to_owned(),
            false => format!("they have {}", known.join(", ")),
        };
        let missing = unseen.join(" or ");
        Ok(Some(format!(
            "no selected event has {missing}, nor do the first {sampled} in the store; {hint}. Text goes in 'quotes'"
        )))
    }
}
