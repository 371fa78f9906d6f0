//! Any text is a condition, a template or an error, and every way of asking a condition gives the same answer.
//!
//! The input is the text, then optionally a NUL and lines of JSON for it to run over.

#![no_main]

use std::sync::Arc;

use fishweir_conditions::{Condition, Name, Template};
use fishweir_event::{Batch, FieldParser, Metadata, Parser, ParserState, StreamId, Timestamp};
use libfuzzer_sys::fuzz_target;

const SAMPLE: &[u8] = br#"{"a":1,"b":"2","c":{"d":[1.5,"\u00e9",null],"e.f":true},"ip":"10.0.0.1"}"#;

fuzz_target!(|data: &[u8]| {
    let mut halves = data.splitn(2, |byte| *byte == 0);
    let Some(Ok(text)) = halves.next().map(str::from_utf8) else { return };
    let mut batch = Batch::new();
    let lines = halves.next().unwrap_or_default().split(|byte| *byte == b'\n');
    for (position, line) in (0..).zip(lines.chain([SAMPLE])) {
        let mut metadata = Metadata::new(["a", "b"][position as usize % 2], "fuzz", "json");
        metadata.fields.extend((position % 3 == 0).then(|| ("b".to_owned(), "3".to_owned())));
        batch.begin_run(StreamId::default(), Arc::new(metadata));
        batch.push(position, Timestamp::from_nanos(position as i64 * 1_000_000_000), line);
    }
    FieldParser::new(&Parser::Json).unwrap().parse(&mut ParserState::default(), &mut batch, 0);

    match text.parse::<Condition>() {
        Ok(condition) => check(&condition, &batch),
        Err(error) => {
            assert_ne!(error.cause(), "the parser failed");
            let line = text.split('\n').nth(error.line() - 1).unwrap();
            assert!(error.column() <= line.chars().count() + 1, "{error}");
        }
    }
    if let Ok(template) = text.parse::<Template>() {
        for event in batch.events() {
            let mut out = Vec::new();
            template.render(&event, &mut out, |value, out| value.write(out));
            assert!(
                out.starts_with(template.prefix().as_bytes()) && out.ends_with(template.suffix().as_bytes())
            );
        }
    }
    if let Ok(name) = text.parse::<Name>() {
        assert_eq!(name.to_string().parse().as_ref(), Ok(&name));
        batch.events().for_each(|event| drop(name.value(&event)));
    }
});

fn check(condition: &Condition, batch: &Batch) {
    let mut selected = Vec::new();
    condition.select(batch, &mut selected);
    assert_eq!(selected.len(), batch.len());
    let (first, last) = condition.time_range();
    let range = first.unwrap_or(Timestamp::MIN)..=last.unwrap_or(Timestamp::MAX);
    for (event, is_selected) in batch.events().zip(selected) {
        assert_eq!(condition.matches(&event), is_selected);
        assert_ne!(condition.for_labels(event.metadata()), Some(!is_selected));
        assert!(!is_selected || range.contains(&event.time()));
    }
}
