//! The raw and JSON formats.
#![allow(clippy::unwrap_used)]

use std::io::{self, Write};
use std::sync::Arc;

use fishweir_event::{Batch, Entry, Event, FieldEntry, Flags, Format, Metadata, StreamId, Timestamp};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

/// Records each write.
struct Writes(Vec<Vec<u8>>);

impl Write for Writes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.push(bytes.to_vec());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn writes(format: Format, batch: &Batch) -> Vec<Vec<u8>> {
    let mut out = Writes(Vec::new());
    let size = format.write(batch, &mut b"left over".to_vec(), &mut out).unwrap();
    assert_eq!(size as usize, out.0.concat().len());
    out.0
}

fn push(batch: &mut Batch, text: &[u8], ending: &[u8], time: i64, flags: Flags) {
    let span = batch.append(text);
    batch.append(ending);
    batch.push_entry(Entry::new(span, Timestamp::from_nanos(time), span.start.into(), flags));
}

fn push_field(batch: &mut Batch, name: &[u8], value: &[u8], is_json: bool) {
    let (name, value) = (batch.append(name), batch.append(value));
    batch.push_field(FieldEntry { name, value, is_json });
}

#[test]
fn a_format_is_named_in_any_letter_case() {
    assert_eq!("JSON".parse(), Ok(Format::Json));
    assert_eq!(serde_json::from_str::<Format>(r#""Raw""#).unwrap(), Format::default());
    assert_eq!(json!(Format::Json), "json");
    assert_eq!("csv".parse::<Format>().unwrap_err().to_string(), r#"unknown format "csv": use raw or json"#);
}

#[test]
fn raw_output_takes_few_writes_whatever_the_line_ending() {
    for (ending, count) in [(&b"\n"[..], 1), (b"\r\n", 2)] {
        let mut batch = Batch::new();
        (0..5000).for_each(|_| push(&mut batch, &[b'x'; 99], ending, 0, Flags::NONE));
        assert_eq!(writes(Format::Raw, &batch).len(), count);
    }
}

#[test]
fn json_lines_have_their_documented_form() {
    let mut batch = Batch::new();
    batch.set_received(Timestamp::from_nanos(1_798_859_045_500_000_000));
    batch.begin_run(StreamId(255), Arc::new(Metadata::new("web1", "/logs/a.log", "a")));
    push(&mut batch, b"say \"caf\xe9\"", b"\n", 1_798_859_045_000_000_000, Flags::NONE);
    push(&mut batch, b"x", b"", -1, Flags::SPLIT | Flags::UNTERMINATED);
    push_field(&mut batch, b"n", b"[1,\r\n2]", true);
    let shared = r#""received":"2027-01-02T03:04:05.500Z","host":"web1","source":"/logs/a.log","sourcetype":"a","index":"main""#;
    let wanted = format!(
        r#"{{"time":"2027-01-02T03:04:05Z",{shared},"message":"say \"caf�\"","id":"00000000000000ff-0"}}
{{"time":"1969-12-31T23:59:59.999999999Z",{shared},"message":"x","fields":{{"n":[1,  2]}},"id":"00000000000000ff-11","flags":["split","unterminated"]}}
"#
    );
    assert_eq!(String::from_utf8(writes(Format::Json, &batch).concat()).unwrap(), wanted);
}

#[test]
fn json_values_are_copied_but_for_line_breaks_wherever_they_lie_in_the_buffer() {
    for (padding, space) in (0..70).flat_map(|padding| [(padding, " "), (padding, "\n")]) {
        let value = format!(r#"{{"é":"\"{}",{space}"n":1}}"#, "x".repeat(padding));
        let mut batch = Batch::new();
        push(&mut batch, b"", b"", 0, Flags::NONE);
        push_field(&mut batch, b"v", value.as_bytes(), true);
        batch.append(&vec![b'"'; padding]);
        let line = String::from_utf8(writes(Format::Json, &batch).concat()).unwrap();
        assert!(line.contains(&format!(r#""fields":{{"v":{}}},"id""#, value.replace('\n', " "))), "{line}");
    }
}

fn line_by_serde_json(event: Event<'_>) -> String {
    let metadata = event.metadata();
    let own: Vec<_> =
        event.fields().map(|(name, value)| (String::from_utf8_lossy(name), value.text())).collect();
    let mut fields: Vec<(&str, &str)> = Vec::new();
    for (name, value) in &metadata.fields {
        if fields.iter().all(|(other, _)| other != name) {
            fields.push((name, value));
        }
    }
    for (at, (name, value)) in own.iter().enumerate() {
        if fields.iter().all(|(other, _)| other != name)
            && own[at + 1..].iter().all(|(other, _)| other != name)
        {
            fields.push((name, value));
        }
    }
    let object = |members: Vec<(&str, String)>| {
        let members: Vec<_> = members.iter().map(|(key, value)| format!("{}:{value}", json!(key))).collect();
        format!("{{{}}}", members.join(","))
    };
    let text = |text: &str| json!(text).to_string();
    let mut members = vec![
        ("time", text(&event.time().to_string())),
        ("received", text(&event.received().to_string())),
        ("host", text(&metadata.host)),
        ("source", text(&metadata.source)),
        ("sourcetype", text(&metadata.sourcetype)),
        ("index", text(&metadata.index)),
        ("message", text(&event.text())),
    ];
    if !fields.is_empty() {
        members
            .push(("fields", object(fields.into_iter().map(|(name, value)| (name, text(value))).collect())));
    }
    members.push(("id", text(&event.id().to_string())));
    object(members) + "\n"
}

fn any_batch() -> impl Strategy<Value = Batch> {
    let bytes = |pattern| prop::string::bytes_regex(pattern).unwrap();
    let text = prop_oneof![
        3 => bytes(r#"[\x00-\x7fé😀"\\]{0,150}"#).boxed(),
        6 => bytes(r#"[ -~]{0,40}["\\]{0,70}[a "é😀\\]{0,60}\x1f?"#).boxed(),
        1 => vec(any::<u8>(), 0..20).boxed(),
        1 => bytes(r#"[a"]{0,70}(?-u:\xc3)a?"#).boxed(),
    ];
    let time = prop_oneof![
        any::<i64>(),
        (-99_000..99_000_i64, 0..10_u32).prop_map(|(count, unit)| count * 10_i64.pow(unit))
    ];
    let field =
        (bytes(r#"(n{14,16}|n{28,30})?[ab"]?|(?-u:[\xfe\xff])"#), bytes(r#"[x\né]{0,3}|[x"]{28,36}"#));
    let event = (text, prop::sample::select(&["\n", "\r\n", ""][..]), time, vec(field, 0..4));
    let run = (any::<u64>(), r#"[h"\\]{0,3}"#, vec(("[ac]", r#"[s"]?"#), 0..3), vec(event, 0..6));
    vec(run, 0..4).prop_map(|runs| {
        let mut batch = Batch::new();
        for (stream, name, fields, events) in runs {
            batch.begin_run(
                StreamId(stream),
                Arc::new(Metadata { fields, ..Metadata::new(&name, &name, "t") }),
            );
            for (text, ending, time, fields) in events {
                push(&mut batch, &text, ending.as_bytes(), time, Flags::NONE);
                fields.iter().for_each(|(name, value)| push_field(&mut batch, name, value, false));
            }
        }
        batch
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn json_lines_are_what_serde_json_would_write(batches in vec(any_batch(), 1..3)) {
        let (mut encoder, mut encoded) = (Format::Json.encoder().unwrap(), Vec::new());
        for batch in batches {
            encoder.encode(&batch, &mut encoded).unwrap();
            prop_assert_eq!(str::from_utf8(&encoded).unwrap(), batch.events().map(line_by_serde_json).collect::<String>());
            prop_assert_eq!(&writes(Format::Json, &batch).concat(), &encoded);
        }
    }

    #[test]
    fn raw_output_is_each_event_and_a_newline(
        lines in vec((prop_oneof![0..4_usize, 30_000..90_000_usize], prop::sample::select(&["\n", "\n", "\r\n", "\n\n", "x", ""][..])), 0..12),
    ) {
        let (mut batch, mut wanted) = (Batch::new(), Vec::new());
        for (letter, (len, ending)) in (b'a'..).zip(lines) {
            push(&mut batch, &vec![letter; len], ending.as_bytes(), 0, Flags::NONE);
            wanted.extend_from_slice(&vec![letter; len]);
            wanted.push(b'\n');
        }
        prop_assert!(writes(Format::Raw, &batch).concat() == wanted);
    }
}
