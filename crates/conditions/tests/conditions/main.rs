//! Conditions, names, selectors and templates, through the public interface.
#![allow(clippy::unwrap_used, clippy::panic)]

mod language;
mod mistakes;
mod runs;
mod sqlite;
mod templates;

use std::sync::Arc;

use fishweir_conditions::Condition;
use fishweir_event::{Batch, FieldParser, Metadata, Parser, ParserState, StreamId, Timestamp};

const SECOND: i64 = 1_000_000_000;
/// 2027-01-02T10:00:00Z.
const TIME: Timestamp = Timestamp::from_nanos(1_798_884_000 * SECOND);

fn after(seconds: i64) -> Timestamp {
    Timestamp::from_nanos(TIME.as_nanos() + seconds * SECOND)
}

fn metadata(host: &str, fields: &[(&str, &str)]) -> Metadata {
    let fields = fields.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect();
    Metadata { fields, ..Metadata::new(host, "app.log", "app") }
}

fn parse_json(batch: &mut Batch) {
    FieldParser::new(&Parser::Json).unwrap().parse(&mut ParserState::default(), batch, 0);
}

/// One event from `web1` at [`TIME`], received 90 seconds later, whose run has the field `dc`.
fn event(line: impl AsRef<[u8]>) -> Batch {
    let mut batch = Batch::new();
    batch.set_received(after(90));
    batch.begin_run(StreamId::default(), Arc::new(metadata("web1", &[("dc", "eu")])));
    batch.push(0, TIME, line.as_ref());
    parse_json(&mut batch);
    batch
}

fn condition(text: &str) -> Condition {
    text.parse::<Condition>().unwrap_or_else(|error| panic!("{text}: {error}")).with_now(after(600))
}

/// Selects, and checks that every other way of asking agrees.
fn select(text: &str, batch: &Batch) -> Vec<bool> {
    let (condition, mut selected) = (condition(text), vec![true]);
    condition.select(batch, &mut selected);
    assert_eq!(selected.len(), batch.len());
    let (first, last) = condition.time_range();
    let range = first.unwrap_or(Timestamp::MIN)..=last.unwrap_or(Timestamp::MAX);
    for (event, is_selected) in batch.events().zip(&selected) {
        assert_eq!(condition.matches(&event), *is_selected, "{text}");
        assert_ne!(condition.for_labels(event.metadata()), Some(!is_selected), "{text}");
        assert!(!is_selected || range.contains(&event.time()), "{text}");
    }
    selected
}
