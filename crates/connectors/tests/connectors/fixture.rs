//! A state folder, and events to send from it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fishweir_connectors::Endpoint;
use fishweir_engine::{Builder, Error, Pipeline, Push, Report};
use fishweir_event::{Batch, Event, FieldEntry, Metadata, Sink, StreamId, Timestamp};
use fishweir_test_support::http::{Request, Response, Server};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct Fixture(pub(crate) TempDir);

/// The events `texts`, at the positions from `first`.
pub(crate) fn batch(first: u64, texts: impl IntoIterator<Item: AsRef<[u8]>>) -> Batch {
    let mut batch = Batch::new();
    batch.begin_run(StreamId(0xab), Arc::new(Metadata::new("web1", "/var/log/app.log", "app")));
    for (position, text) in (first..).zip(texts) {
        batch.push(position, Timestamp::from_nanos(1_700_000_000_012_345_600), text.as_ref());
    }
    batch
}

pub(crate) fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

/// `count` batches of `each` events, whose texts are their numbers.
pub(crate) fn numbered(count: u64, each: u64) -> Vec<Batch> {
    (0..count).map(|at| batch(at * each, (at * each..(at + 1) * each).map(|it| it.to_string()))).collect()
}

/// One event with awkward text, and fields of each kind.
pub(crate) fn awkward() -> Batch {
    let mut batch = batch(7, ["a \"line\"\n\twith caf\u{e9}"]);
    for (name, value, is_json) in
        [("user", "ann", false), ("status", "200", true), ("tags", r#"{"a":1}"#, true)]
    {
        let (name, value) = (batch.append(name.as_bytes()), batch.append(value.as_bytes()));
        batch.push_field(FieldEntry { name, value, is_json });
    }
    batch
}

/// All of an event but its id and when it was received.
pub(crate) fn describe(event: Event<'_>) -> String {
    let Metadata { host, source, sourcetype, index, .. } = event.metadata();
    let fields = ["user", "status", "tags"].map(|name| event.field(name).map(|value| value.text()));
    format!("{} {host} {source} {sourcetype} {index} {fields:?} {}", event.time(), event.text())
}

/// Starts a destination's server, which answers one request at a time.
pub(crate) fn serve(respond: impl FnMut(&Request) -> Response + Send + 'static) -> Endpoint {
    let respond = Mutex::new(respond);
    Endpoint::new("127.0.0.1", Server::start(move |request| respond.lock().unwrap()(request)).port)
}

impl Fixture {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn builder(&self) -> Builder {
        Pipeline::builder(self.0.path().join("state")).without_feeds().give_up_after(Duration::from_mins(1))
    }

    /// Stores each of `batches` as a frame of its own, and delivers them.
    pub(crate) fn send(&self, batches: &[Batch], sink: impl Sink) -> Result<Report, Error> {
        let (source, pusher) = Push::new(Metadata::default());
        let pipeline = self.builder().source(source).sink(sink).spawn_to_end()?;
        for batch in batches {
            pusher.send_batch(batch, None).unwrap();
            pusher.flush().unwrap();
        }
        drop(pusher);
        pipeline.wait()
    }

    /// The reasons in the dead-letter files.
    pub(crate) fn reasons(&self) -> Vec<String> {
        self.in_dead_letters("rejected")
    }

    /// The text of each event in a dead-letter file.
    pub(crate) fn dead_letters(&self) -> Vec<String> {
        self.in_dead_letters("message")
    }

    fn in_dead_letters(&self, key: &str) -> Vec<String> {
        let files = std::fs::read_dir(self.0.path().join("state/dead-letters")).unwrap();
        let text: String = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
        let value = |line| serde_json::from_str::<Value>(line).unwrap()[key].as_str().unwrap().to_owned();
        text.lines().map(value).collect()
    }
}
