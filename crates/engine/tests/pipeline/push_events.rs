//! Structured events that the embedder builds.

use std::collections::BTreeMap;
use std::path::Path;

use fishweir_engine::{NewEvent, Pipeline, PushError};
use fishweir_event::{Batch, Format, Timestamp};
use fishweir_store::{Filter, Read, StoreReader};
use serde::Serialize;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::push::push;

/// The committed events, as JSON output has them.
pub(crate) fn stored_json(dir: impl AsRef<Path>) -> Vec<Value> {
    let (mut reader, mut batch) = (StoreReader::open(dir, Filter::new()).unwrap(), Batch::new());
    let mut out = Vec::new();
    while reader.read(&mut batch).unwrap() == Read::Events {
        Format::Json.write(&batch, &mut Vec::new(), &mut out).unwrap();
    }
    serde_json::Deserializer::from_slice(&out).into_iter().map(Result::unwrap).collect()
}

#[test]
fn an_event_keeps_its_time_labels_and_typed_fields() {
    #[derive(Serialize)]
    struct Order {
        id: u64,
        #[serde(rename = "a \"note\"")]
        note: &'static str,
        items: Vec<Option<bool>>,
    }
    let (dir, (source, pusher)) = (tempdir().unwrap(), push());
    let event = NewEvent::new("placed")
        .time(Timestamp::from_nanos(0))
        .host("h")
        .source("s")
        .sourcetype("t")
        .index("i");
    let event = event.field("id", "replaced").unwrap().field("zip", "01").unwrap().field("sum", 1.5).unwrap();
    let event = event.fields(Order { id: u64::MAX, note: "é\n\\", items: vec![Some(true), None] }).unwrap();
    pusher.send_event(&event).unwrap();
    pusher.send("plain").unwrap();
    pusher.try_send_event(&NewEvent::new("").index("i")).unwrap();
    pusher.send_event(&event).unwrap();
    drop(pusher);
    Pipeline::builder(dir.path()).source(source).run_to_end().unwrap();

    let events = stored_json(&dir);
    let labels = |event: &Value| {
        ["host", "source", "sourcetype", "index"].map(|it| event[it].as_str().unwrap()).join(" ")
    };
    assert_eq!(
        events.iter().map(labels).collect::<Vec<_>>(),
        ["h s t i", "web1 orders app main", "web1 orders app i", "h s t i"]
    );
    let fields =
        json!({"zip": "01", "sum": 1.5, "id": u64::MAX, "a \"note\"": "é\n\\", "items": [true, null]});
    assert_eq!(
        [&events[0]["fields"], &events[2]["fields"], &events[3]["fields"]],
        [&fields, &Value::Null, &fields]
    );
    let is_at_epoch = |event: &Value| event["time"].as_str().unwrap().starts_with("1970-01-01T00:00:00");
    assert_eq!(events.iter().map(is_at_epoch).collect::<Vec<_>>(), [true, false, false, true]);
    assert_ne!(events[0]["id"], events[3]["id"]);
}

#[test]
fn what_cannot_be_a_field_is_refused_by_name() {
    let new = || NewEvent::new("text");
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    let many = |count| (0..count).map(|number| (number, 1)).collect::<BTreeMap<u32, u32>>();
    assert!(new().field("deep", nested(99)).is_ok() && new().fields(many(4096)).is_ok());
    for (result, start) in [
        (new().field("map", BTreeMap::from([((1, 2), 3)])), "the field \"map\": key must be a string"),
        (new().field("deep", nested(100)), "the field \"deep\": it is nested 100 deep"),
        (new().fields(7_u8), "the fields of u8: it is not a struct or a map"),
        (new().fields(many(4096)).unwrap().field("more", 1), "the field \"more\": the event would have more"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn labels_are_limited_and_count_against_the_queue() {
    let (_source, pusher) = push();
    assert_eq!(pusher.send_event(&NewEvent::new("").host("h".repeat(4097))), Err(PushError::LabelTooLong));
    let send = |number| pusher.try_send_event(&NewEvent::new("").host(format!("{number:4096}"))).err();
    assert_eq!((0..600).find_map(send), Some(PushError::Full));
}
