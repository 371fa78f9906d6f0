//! Explains a name that no event has, which is usually a slip.

use std::collections::BTreeSet;
use std::path::Path;

use fishweir_conditions::{Name, Scalar};
use fishweir_event::{Batch, Event, Value};
use fishweir_store::{Filter, Read, StateError, StoreReader};

const SAMPLE_EVENTS: usize = 100_000;
const FIELDS_LISTED: usize = 20;

/// The fields that `event` shares with its run, and those of its own that they do not hide.
pub(crate) fn fields_of<'a>(event: &Event<'a>) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
    let shared =
        event.metadata().fields.iter().map(|(name, value)| (name.as_bytes(), Value::Text(value.as_bytes())));
    let hiding = shared.clone();
    shared.chain(event.fields().filter(move |(name, _)| hiding.clone().all(|(it, _)| it != *name)))
}

/// Says which of the `unseen` fields are not at the start of the store either, and what is.
pub(crate) fn about(mut unseen: Vec<Name>, state_dir: &Path) -> Result<Option<String>, StateError> {
    let mut reader = StoreReader::open(state_dir, Filter::new())?;
    let (mut batch, mut sampled, mut known) = (Batch::new(), 0, BTreeSet::new());
    while !unseen.is_empty() && sampled < SAMPLE_EVENTS && !matches!(reader.read(&mut batch)?, Read::End) {
        unseen.retain(|name| batch.events().all(|event| name.value(&event) == Scalar::Null));
        for (name, _) in batch.events().flat_map(|event| fields_of(&event).collect::<Vec<_>>()) {
            if known.len() < FIELDS_LISTED && !known.contains(name) {
                known.insert(name.to_vec());
            }
        }
        sampled += batch.len();
    }
    if unseen.is_empty() || sampled == 0 {
        return Ok(None);
    }
    let unseen: Vec<_> = unseen.iter().map(Name::as_str).collect();
    let known: Vec<_> = known.iter().map(|name| String::from_utf8_lossy(name)).collect();
    let hint = match known.is_empty() {
        true => "they have no fields, so give the source a parser".to_owned(),
        false => format!("they have {}", known.join(", ")),
    };
    let missing = unseen.join(" or ");
    Ok(Some(format!("no selected event has {missing}, nor do the first {sampled} in the store; {hint}")))
}
