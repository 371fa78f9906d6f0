//! Owned events, and reading fields into a type.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use fishweir_event::{
    Batch, Checkpoint, FieldParser, Flags, Format, Metadata, OwnedEvent, Parser, ParserState, StreamId,
    Timestamp, codec,
};
use fishweir_offsets::{FirstSync, Holder, Row, Status};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

fn batch_of(parser: &Parser, line: &[u8]) -> Batch {
    let mut metadata = Metadata::new("web1", "app.log", "app");
    metadata.fields.push(("dc".into(), "east".into()));
    let mut batch = Batch::new();
    batch.set_received(Timestamp::from_nanos(2_000_000_000));
    batch.begin_run(StreamId(0xab), Arc::new(metadata));
    batch.push(7, Timestamp::from_nanos(1_000_000_001), line);
    FieldParser::new(parser).unwrap().parse(&mut ParserState::default(), &mut batch, 0);
    batch
}

fn event(parser: &Parser, line: impl AsRef<[u8]>) -> OwnedEvent {
    batch_of(parser, line.as_ref()).events().next().unwrap().into()
}

fn error_of<T: DeserializeOwned + std::fmt::Debug>(json: &str) -> String {
    event(&Parser::Json, json).deserialize::<T>().unwrap_err().to_string()
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Info,
    Error { code: u8 },
}

#[derive(Debug, PartialEq, Deserialize)]
struct Request<'a> {
    client: IpAddr,
    status: u16,
    took: f64,
    cached: bool,
    level: Level,
    user: Option<u32>,
    dc: &'a str,
}

#[test]
fn every_parser_gives_the_same_value() {
    let names = ["client", "status", "took", "cached", "level", "user"].map(String::from);
    let regex = r"(?<client>\S+) (?<status>\d+) (?<took>\S+) (?<cached>\w+) (?<level>\w+)";
    for (parser, line) in [
        (Parser::Json, r#"{"client":"::1","status":503,"took":2,"cached":true,"level":"info","user":null}"#),
        (
            Parser::Json,
            r#"{"client":"::1","status":1,"status":"503","took":"2e0","cached":1,"level":"info"}"#,
        ),
        (Parser::Logfmt, "client=::1 status=503 took=2.0 cached=true level=info dc=hidden other=1"),
        (Parser::CsvColumns(names.into()), "::1, 503 ,2,YES,info,"),
        (Parser::Regex(regex.into()), "::1 503 2 on info"),
    ] {
        let client = "::1".parse().unwrap();
        let expected = Request {
            client,
            status: 503,
            took: 2.0,
            cached: true,
            level: Level::Info,
            user: None,
            dc: "east",
        };
        assert_eq!(event(&parser, line).deserialize(), Ok(expected), "{line}");
    }
}

#[derive(Debug, PartialEq, Deserialize)]
struct Order {
    id: String,
    items: Vec<Item>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Item {
    price: i8,
    level: Option<Level>,
    pair: Option<(String, u128)>,
}

#[test]
fn nested_json_is_read_from_a_json_field_or_from_text() {
    let items = r#"[{"price":"-3","level":{"error":{"code":4}},"pair":["a\n",18446744073709551616]}]"#;
    let item = Item { price: -3, level: Some(Level::Error { code: 4 }), pair: Some(("a\n".into(), 1 << 64)) };
    let expected = Ok(Order { id: "12".into(), items: vec![item] });
    assert_eq!(event(&Parser::Json, format!(r#"{{"id":12,"items":{items}}}"#)).deserialize(), expected);
    assert_eq!(
        event(&Parser::Json, json!({ "id": "12", "items": items }).to_string()).deserialize(),
        expected
    );

    let mut all = json!({ "a": [1, -1, 0.5, "1", null, { "b": false }] });
    let read: Value = event(&Parser::Json, all.to_string()).deserialize().unwrap();
    all["dc"] = "east".into();
    assert_eq!(read, all);
}

#[test]
fn an_error_names_the_field_and_never_its_value() {
    for (item, expected) in [
        (r#"{}"#, "price`: it is missing"),
        (r#"{"price":"hunter2"}"#, "price`: expected i8, but found text that does not fit"),
        (r#"{"price":128}"#, "price`: expected i8, but found an integer that does not fit"),
        (r#"{"price":1.5}"#, "price`: expected i8, but found a number"),
        (r#"{"price":true}"#, "price`: expected i8, but found a boolean"),
        (r#"{"price":1,"level":"hunter2"}"#, r#"level`: expected one of ["info", "error"]"#),
        (r#"{"price":1,"pair":["a",1,2]}"#, "pair`: invalid length 3, expected fewer elements"),
        (r#"{"x\n":1}"#, r#"x\n`: it is not among the expected fields ["price", "level", "pair"]"#),
    ] {
        let error = error_of::<Order>(&format!(r#"{{"id":"1","items":[{{"price":1}},{item}]}}"#));
        assert_eq!(error, format!("field `items.1.{expected}"));
    }
    assert_eq!(
        error_of::<Order>("not JSON"),
        "field `id`: it is missing; the parser could not read the event"
    );

    let mut batch = Batch::new();
    batch.push(0, Timestamp::now(), br#"{"id": 1}"#);
    let error = batch.events().next().unwrap().deserialize::<Order>().unwrap_err();
    assert!(error.to_string().ends_with("its source may need a parser"), "{error}");
    assert_eq!(error_of::<u8>("{}"), "expected u8, but found an object");
    assert!(error_of::<BTreeMap<String, f64>>(r#"{"a":"NaN"}"#).starts_with("field `a`: expected f64"));
}

#[test]
fn the_last_of_many_fields_with_one_name_counts() {
    let line: String = (0..4000).map(|number| format!("k{}={number} ", number % 2000)).collect();
    let read: BTreeMap<String, String> = event(&Parser::Logfmt, line).deserialize().unwrap();
    assert_eq!((read.len(), &*read["k5"]), (2001, "2005"));
}

#[test]
fn an_owned_event_is_serialised_as_json_output_is_and_read_from_it() {
    let mut batch = batch_of(&Parser::Json, br#"{"n":1,"user":{"tags":["a"]},"say":"\"hi\""}"#);
    batch.entries_mut(0)[0].flags = Flags::UNTERMINATED | Flags::COMPLETED;
    let (owned, mut line) = (batch.events().next().unwrap().to_owned_event(), Vec::new());
    Format::Json.write(&batch, &mut Vec::new(), &mut line).unwrap();
    drop(batch);
    let owned = std::thread::spawn(|| owned).join().unwrap();
    assert_eq!(serde_json::from_slice::<OwnedEvent>(&line).unwrap(), owned);

    let mut output: Value = serde_json::from_slice(&line).unwrap();
    output["received"] = "1970-01-01T00:00:02Z".into();
    assert_eq!(serde_json::to_value(&owned).unwrap(), output);
    for (key, expected) in [("time", "`time` is not an RFC 3339 time"), ("id", "an id is like")] {
        let mut broken = output.clone();
        broken[key] = "soon".into();
        assert!(serde_json::from_value::<OwnedEvent>(broken).unwrap_err().to_string().starts_with(expected));
    }
}

#[test]
fn an_owned_event_comes_back_whole_from_text_and_binary_formats() {
    for line in [&b"a=1 b=\"x y\""[..], b"\xff\xfe", b""] {
        let owned = event(&Parser::Logfmt, line);
        assert_eq!(serde_json::from_value::<OwnedEvent>(json!(owned)).unwrap(), owned);
        let binary: OwnedEvent = codec::decode(&codec::encode(&owned).unwrap()).unwrap();
        assert_eq!((&binary, binary.metadata(), binary.bytes()), (&owned, owned.metadata(), line));
    }
    assert_ne!(event(&Parser::Logfmt, "a=1"), event(&Parser::Json, "a=1"));
}

#[test]
fn the_binary_form_is_stable_and_its_json_is_checked() {
    let golden = b"\0\xab\x07\xfc\x02\x94\x35\x77\xfc\0\x28\x6b\xee\x04web1\x07app.log\x03app\x04main\x01\x02dc\x04east\
                   \x07{\"a\":1}\x01\x01a\x011\x01\0";
    assert_eq!(codec::encode(&event(&Parser::Json, r#"{"a":1}"#)).unwrap(), golden);
    let mut broken = *golden;
    broken[golden.len() - 3] = b'}';
    assert!(codec::decode::<OwnedEvent>(&broken).unwrap_err().to_string().contains("not valid JSON"));
}

#[test]
fn what_a_source_commits_can_be_serialised() {
    let row = Row { holder: Holder::Archive, ..Row::new("local", "app", "a.gz", Status::Skipped, 5) };
    let mut first_sync = FirstSync::default();
    ["b.log", "a.log"].into_iter().for_each(|pattern| first_sync.finish(pattern));
    let saved = (Checkpoint { stream: StreamId(1), range: 2..3, row, state: vec![4] }, first_sync);
    let json = json!(saved);
    assert_eq!(
        (&json[0]["row"]["holder"], &json[1]),
        (&json!("archive"), &json!({ "done": ["a.log", "b.log"] }))
    );
    assert_eq!(serde_json::from_value::<(Checkpoint, FirstSync)>(json).unwrap(), saved);
    assert_eq!(codec::decode::<(Checkpoint, FirstSync)>(&codec::encode(&saved).unwrap()).unwrap(), saved);
}
