//! A parser never changes an event's text, and its fields always make valid JSON.

#![no_main]

use std::cell::RefCell;

use fishweir_event::{Batch, FieldParser, Format, Parser, ParserState, Timestamp};
use libfuzzer_sys::fuzz_target;
use serde_json::Value;

thread_local! {
    static PARSERS: RefCell<[FieldParser; 10]> = RefCell::new(
        [
            Parser::Json,
            Parser::Logfmt,
            Parser::Combined,
            Parser::W3c,
            Parser::CsvColumns(vec!["a".into(), "b".into()]),
            Parser::Syslog,
            Parser::Cef,
            Parser::Leef,
            Parser::Columns(vec!["a".into(), "b".into(), "c".into()]),
            Parser::Regex(r"(?<level>\w+): (?<what>.*?)(?<code>\d+)?$".into()),
        ]
        .map(|parser| FieldParser::new(&parser).unwrap()),
    );
}

fuzz_target!(|data: &[u8]| {
    let [choice, text @ ..] = data else { return };
    let lines: Vec<_> = text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).collect();
    let mut batch = Batch::new();
    (0..).zip(&lines).for_each(|(position, line)| batch.push(position, Timestamp::default(), line));
    PARSERS.with_borrow_mut(|parsers| {
        parsers[usize::from(*choice) % parsers.len()].parse(&mut ParserState::default(), &mut batch, 0)
    });
    assert!(batch.events().all(|event| event.bytes() == lines[event.id().position as usize]));

    let mut json = Vec::new();
    Format::Json.write(&batch, &mut Vec::new(), &mut json).unwrap();
    let json = String::from_utf8(json).unwrap();
    assert_eq!(json.lines().count(), batch.len());
    for (line, event) in json.lines().zip(batch.events()) {
        match serde_json::from_str::<Value>(line) {
            Ok(object) => assert_eq!(object["message"], *event.text()),
            // These are limits of `Value`, in nested JSON that is passed on as it came.
            Err(error) => {
                let limits = ["recursion limit", "out of range", "surrogate", "end of hex escape"];
                assert!(limits.iter().any(|limit| error.to_string().contains(limit)), "{error}: {line}");
            }
        }
    }
});
