//! The `tracing` layer, under subscribers that are not global.

use std::fmt;

use crossbeam_channel::unbounded;
use fishweir_engine::{Pipeline, PushLayer, Pusher};
use fishweir_event::{NoticeKind, sink};
use serde_json::{Value, json};
use tempfile::tempdir;
use tracing::dispatcher::with_default;
use tracing::{Dispatch, Level, error, field, info, info_span, warn};
use tracing_subscriber::prelude::*;

use crate::fakes::{numbers, upto};
use crate::push::{fill, push};
use crate::push_events::stored_json;
use crate::queued::stored;

fn dispatch(layer: PushLayer) -> Dispatch {
    Dispatch::new(tracing_subscriber::registry().with(layer))
}

/// The text and the fields of each event that `log` makes.
fn logged(log: impl FnOnce()) -> Vec<Value> {
    let (dir, (source, pusher)) = (tempdir().unwrap(), push());
    with_default(&dispatch(PushLayer::new(pusher)), log);
    Pipeline::builder(dir.path()).source(source).spawn().unwrap().shutdown().unwrap();
    stored_json(&dir).iter().map(|event| json!([event["message"], event["fields"]])).collect()
}

#[test]
fn fields_keep_their_types() {
    #[derive(Debug, thiserror::Error)]
    #[error("no receipt")]
    struct Outer(#[source] fmt::Error);
    let events = logged(|| {
        let error: &(dyn std::error::Error + 'static) = &Outer(fmt::Error);
        warn!(target: "shop", i = -1, u = 2_u128, f = 0.5, nan = f64::NAN, b = true, s = "7\"", d = ?[1], error, "a {}", 1);
        info!(target: "shop", level = 3, span = "mine");
    });
    let first = json!({"level": "WARN", "target": "shop", "i": -1, "u": 2, "f": 0.5, "nan": "NaN", "b": true, "s": "7\"",
        "d": "[1]", "error": format!("no receipt: {}", fmt::Error)});
    let second = json!({"level": "INFO", "target": "shop", "_level": 3, "_span": "mine"});
    assert_eq!(events, [json!(["a 1", first]), json!(["", second])]);
}

#[test]
fn an_event_wins_over_its_spans_and_an_inner_span_over_an_outer() {
    let events = logged(|| {
        let outer = info_span!("request", a = 1, b = 1, c = 1, late = field::Empty).entered();
        let inner = info_span!("query", b = 2, c = 2).entered();
        outer.record("late", "first").record("late", "second");
        info!(target: "t", c = 3, "inside");
        drop(inner);
        info!(target: "t", parent: None, "apart");
    });
    let inside =
        json!({"level": "INFO", "target": "t", "span": "query", "a": 1, "b": 2, "c": 3, "late": "second"});
    assert_eq!(events, [json!(["inside", inside]), json!(["apart", {"level": "INFO", "target": "t"}])]);
}

#[test]
fn a_value_that_fails_to_format_keeps_what_it_wrote() {
    let broken = Formatted(|f| f.write_str("half").and(Err(fmt::Error)));
    assert_eq!(logged(|| info!(value = ?broken, "text"))[0][1]["value"], "half");
}

struct Formatted(fn(&mut fmt::Formatter<'_>) -> fmt::Result);

impl fmt::Debug for Formatted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0(f)
    }
}

#[test]
fn by_default_logging_waits_for_room_and_a_flush_level_waits_for_the_commit() {
    let (dir, (source, pusher)) = (tempdir().unwrap(), push());
    let pipeline = Pipeline::builder(dir.path()).source(source).memory_limit_bytes(1).spawn().unwrap();
    with_default(&dispatch(PushLayer::new(pusher.clone()).flush_at(Level::WARN)), || {
        (0..200).for_each(|number| info!("{number:60000}"));
        error!("200");
    });
    assert_eq!((pipeline.status().committed.events, pusher.dropped()), (201, 0));
    assert_eq!(stored(&dir), upto(201));
}

#[test]
fn what_is_dropped_is_counted_and_announced() {
    for kind in [NoticeKind::Lost, NoticeKind::Safeguard] {
        let (dir, (source, pusher)) = (tempdir().unwrap(), push());
        let layer = PushLayer::new(pusher.clone());
        // Even a layer that would wait cannot do so before the start.
        let layer =
            if kind == NoticeKind::Lost { layer.flush_at(Level::INFO) } else { layer.drop_when_full() };
        let (count, dispatch) = (fill(&pusher), dispatch(layer));
        with_default(&dispatch, || (0..3).for_each(|_| info!("no room")));
        let report = Pipeline::builder(dir.path()).source(source).spawn().unwrap().shutdown().unwrap();
        assert_eq!((report.events, report.dropped, report.notice_count(kind)), (count, 3, 1));
        with_default(&dispatch, || info!("too late"));
        assert_eq!(pusher.dropped(), 4);
    }
}

#[test]
fn a_running_pipeline_that_is_stuck_does_not_hold_up_a_layer_that_drops() {
    let (dir, (source, pusher), (release, released)) = (tempdir().unwrap(), push(), unbounded::<()>());
    let builder = Pipeline::builder(dir.path()).source(source).edit(move |_| {
        let _ = released.recv();
        fishweir_event::Edit::Keep
    });
    let pipeline = builder.spawn().unwrap();
    let dispatch = dispatch(PushLayer::new(pusher.clone()).drop_when_full());
    with_default(&dispatch, || (0..100).for_each(|number| info!("{number:60000}")));
    drop(release);
    let report = pipeline.shutdown().unwrap();
    assert!(report.dropped > 0);
    assert_eq!((report.events + report.dropped, report.dropped), (100, pusher.dropped()));
}

#[test]
fn another_pipelines_logs_are_taken_unless_this_one_feeds_it() {
    let (dirs, (logs, to_logs), (copies, to_copies)) = ([(); 3].map(|()| tempdir().unwrap()), push(), push());
    let (sender, written) = unbounded();
    let logging_sink = |pusher: &Pusher| {
        let (dispatch, sender) = (dispatch(PushLayer::new(pusher.clone())), sender.clone());
        sink::from_fn(move |_| {
            with_default(&dispatch, || info!("a request"));
            Ok(sender.send(())?)
        })
    };
    let copies =
        Pipeline::builder(dirs[0].path()).source(copies).sink(logging_sink(&to_logs)).spawn().unwrap();
    let forward = sink::from_fn(move |batch| Ok(to_copies.send_batch(batch, None)?));
    let logs = Pipeline::builder(dirs[1].path()).source(logs).sink(forward).spawn().unwrap();
    Pipeline::builder(dirs[2].path()).source(numbers(1)).sink(logging_sink(&to_logs)).run_to_end().unwrap();
    assert_eq!(written.iter().take(2).count(), 2);
    assert_eq!(
        (logs.shutdown().unwrap().events, copies.wait().unwrap().events, to_logs.turned_away()),
        (1, 1, 1)
    );
}
