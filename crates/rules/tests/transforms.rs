//! Closures as rules.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use fishweir_event::{Batch, Event, FieldParser, Metadata, Parser, ParserState, StreamId, Timestamp, Value};
use fishweir_rules::{EventEditor, RuleCounts, Transform};

/// Lines of JSON, at the positions from `first` on.
fn batch_of(first: u64, lines: &[&str]) -> Batch {
    let mut metadata = Metadata::new("web1", "app.log", "app");
    metadata.fields.push(("dc".into(), "east".into()));
    let mut batch = Batch::new();
    batch.begin_run(StreamId(1), Arc::new(metadata));
    (first..).zip(lines).for_each(|(at, line)| batch.push(at, Timestamp::from_nanos(5), line.as_bytes()));
    FieldParser::new(&Parser::Json).unwrap().parse(&mut ParserState::default(), &mut batch, 0);
    batch
}

/// Returns matched, dropped, unconverted and emitted.
fn apply(
    name: &str,
    batch: &mut Batch,
    closure: impl Fn(Event<'_>, &mut EventEditor<'_>) + Send + Sync + 'static,
) -> [u64; 4] {
    let mut counts = RuleCounts::default();
    Transform::new(name, closure).apply(batch, &mut counts, |_, reason| Err(reason)).unwrap();
    [counts.matched, counts.dropped, counts.unconverted, counts.emitted]
}

fn texts(batch: &Batch) -> Vec<String> {
    batch.events().map(|event| event.text().into()).collect()
}

fn split(event: Event<'_>, editor: &mut EventEditor<'_>) {
    event.text().split_inclusive(';').for_each(|part| _ = editor.emit(part));
}

#[test]
fn a_closure_sets_fields_labels_time_and_text_and_leaves_other_events_alone() {
    let mut batch = batch_of(0, &["{}", r#"{"n":1}"#, "{}"]);
    let counts = apply("t", &mut batch, |event, editor| {
        let Some(n) = event.field("n") else { return };
        editor.set_field("n", [1, 2]).set_field("was", n.text()).set_field("dc", "a \"b\"\n");
        editor.set_host("h").set_source("s").set_sourcetype("t").set_index("i");
        editor.set_time(Timestamp::from_nanos(9)).set_text("new");
    });
    assert_eq!((counts, texts(&batch)), ([1, 0, 0, 0], ["{}", "new", "{}"].map(String::from).into()));
    let [first, changed, last] = batch.events().collect::<Vec<_>>()[..] else { panic!() };
    let fields = ["n", "was", "dc"].map(|name| changed.field(name).unwrap());
    assert_eq!(fields, [Value::Json(b"[1,2]"), Value::Text(b"1"), Value::Text(b"a \"b\"\n")]);
    assert_eq!(changed.metadata(), &Metadata { index: "i".into(), ..Metadata::new("h", "s", "t") });
    assert_eq!((changed.time().as_nanos(), changed.id().to_string()), (9, "0000000000000001-1".into()));
    assert_eq!((first.metadata(), last.field("dc")), (last.metadata(), Some(Value::Text(b"east"))));
}

#[test]
fn a_removed_value_leaves_the_text_and_the_buffer() {
    let mut batch = batch_of(0, &[r#"{"user":{"pw":"hunter2"},"host":"hunter3","a`b":"hunter4","n":1}"#]);
    apply("t", &mut batch, |_, editor| {
        editor.remove_field("user.pw").remove_field("host").remove_field("a`b").remove_field("");
    });
    assert_eq!(texts(&batch), [r#"{"user":{},"n":1}"#]);
    assert!(!String::from_utf8_lossy(batch.buffer()).contains("hunter"));

    let mut batch = batch_of(0, &[r#"{"pw":"hunter2"}"#]);
    apply("t", &mut batch, |event, editor| {
        editor.remove_field("pw").set_text(format!("seen {}", event.text()));
    });
    assert_eq!(texts(&batch), ["seen {}"]);
}

#[test]
fn values_that_do_not_fit_are_left_out_and_counted() {
    let mut batch = batch_of(0, &[r#"{"n":1}"#]);
    let counts = apply("t", &mut batch, |_, editor| {
        let deep = (0..200).fold(serde_json::json!(1), |inner, _| serde_json::json!([inner]));
        editor.set_field("n", BTreeMap::from([((1, 2), 3)])).set_field("n", deep);
        editor.set_host("").set_index(&"x".repeat(5000));
    });
    let event = batch.events().next().unwrap();
    assert_eq!(
        (counts, event.field("n"), &*event.metadata().host),
        ([1, 0, 4, 0], Some(Value::Json(b"1")), "web1")
    );
}

#[test]
fn emitted_events_follow_their_origin_and_have_its_changed_labels_and_their_own_fields() {
    let mut batch = batch_of(0, &["keep", r#"{"n":1}"#, "keep"]);
    let counts = apply("t", &mut batch, |event, editor| {
        if event.field("n").is_some() {
            let mut first = editor.emit("first");
            first.emit("second").set_host("other");
            first.set_field("part", 1);
            editor.emit("never").drop_event();
            editor.set_index("parts").drop_event();
        }
    });
    let describe = |it: Event<'_>| {
        format!("{} {} {} {}", it.text(), it.metadata().host, it.metadata().index, it.fields().count())
    };
    let expected = ["keep web1 main 0", "first web1 parts 1", "second other parts 0", "keep web1 main 0"];
    assert_eq!(batch.events().map(describe).collect::<Vec<_>>(), expected);
    assert_eq!((counts, batch.events().last().unwrap().id().stream), ([1, 2, 0, 3], StreamId(1)));
}

#[test]
fn ids_are_unique_through_several_transforms_and_do_not_depend_on_the_batches() {
    let lines = ["a;b;c", "d", "e;f", "a;b;c"];
    let ids = |size: usize| {
        let mut ids = Vec::new();
        for (first, lines) in (0..).step_by(size).zip(lines.chunks(size)) {
            let mut batch = batch_of(first, lines);
            apply("one", &mut batch, split);
            apply("two", &mut batch, split);
            ids.extend(batch.events().map(|event| event.id().to_string()));
        }
        ids
    };
    assert_eq!((ids(1), ids(3)), (ids(4), ids(4)));
    assert_eq!((ids(4).len(), ids(4).iter().collect::<HashSet<_>>().len()), (31, 31));
    // Destinations keep these ids, so a later release must derive the same.
    assert_eq!(ids(4)[1], "64c7d67602dfc1a4-0");
}

#[test]
fn a_panic_undoes_what_was_asked_for_that_event() {
    let mut transform = Transform::new("t", |event, editor| {
        editor.set_text("changed").emit("more");
        assert!(event.bytes() != b"bad", "no good");
    });
    let (mut batch, mut counts) = (batch_of(0, &["a", "bad", "b"]), RuleCounts::default());
    let error = transform.apply(&mut batch, &mut counts, |_, reason| Err(reason)).unwrap_err();
    assert_eq!((&*error, counts), ("the transform \"t\" panicked: no good", RuleCounts::default()));
    assert_eq!(texts(&batch), ["a", "bad", "b"]);

    let mut taken = Vec::new();
    let take = |event: Event<'_>, _| {
        taken.push(event.text().into_owned());
        Ok::<_, ()>(())
    };
    transform.apply(&mut batch, &mut counts, take).unwrap();
    assert_eq!(texts(&batch), ["changed", "more", "changed", "more"]);
    assert_eq!((taken, counts.matched, counts.dropped, counts.emitted), (vec!["bad".into()], 2, 0, 2));
}

#[test]
fn a_batch_that_would_pass_its_size_limit_is_refused() {
    // Zeroed pages that are never read take no memory.
    let mut transform = Transform::new("t", |_, editor| _ = editor.emit(vec![0; 1 << 30]).set_field("n", 1));
    let error = transform.apply(&mut batch_of(0, &["a"]), &mut RuleCounts::default(), |_, why| Err(why));
    assert_eq!(error.unwrap_err(), "the transform \"t\" made its batch larger than 1 GiB");
}
