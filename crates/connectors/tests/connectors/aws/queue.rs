use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fishweir_connectors::aws::S3;
use fishweir_connectors::jobs::{Job, Run, Scheduled};
use fishweir_event::{Fault, FaultKind, sink};
use fishweir_test_support::http::{Response, Server};
use serde_json::{Value, json};

use super::bucket::{Bucket, encoded, etag, gzip, offsets, rows};
use super::{aws, ingest, json_error, xml_error};
use crate::fixture::Fixture;

#[derive(Default)]
struct Queue {
    /// Each receipt handle and body.
    waiting: VecDeque<(String, String)>,
    deleted: Vec<String>,
    extended: Vec<String>,
    is_throttled: bool,
    /// Only a long poll finds anything, and one message at a time.
    needs_long_poll: bool,
}

struct Harness {
    fixture: Fixture,
    bucket: Bucket,
    queue: Arc<Mutex<Queue>>,
    server: Server,
}

fn created(key: &str, bytes: &str) -> Value {
    let object = json!({"key": encoded(key), "eTag": etag(bytes.as_bytes()), "size": bytes.len()});
    json!({"Records": [{"eventName": "ObjectCreated:Put", "s3": {"bucket": {"name": "logs"}, "object": object}}]})
}

impl Harness {
    /// The object `denied` is refused, and `slow` is held back until a message has been extended.
    fn new() -> Self {
        let (bucket, queue) = (Bucket::default(), Arc::<Mutex<Queue>>::default());
        let (objects, shared) = (bucket.clone(), queue.clone());
        let server = Server::start(move |request| {
            while request.path() == "/logs/slow" && shared.lock().unwrap().extended.is_empty() {
                std::thread::sleep(Duration::from_millis(10));
            }
            let handles = || {
                let entries = request.json()["Entries"].as_array().unwrap().clone();
                entries.into_iter().map(|entry| entry["ReceiptHandle"].as_str().unwrap().to_owned())
            };
            let queue = &mut *shared.lock().unwrap();
            match request.header("x-amz-target").trim_start_matches("AmazonSQS.") {
                "" if request.path() == "/logs/denied" => return xml_error(403, "AccessDenied"),
                "" => return objects.answer(request),
                _ if std::mem::take(&mut queue.is_throttled) => return json_error("RequestThrottled"),
                "DeleteMessageBatch" => queue.deleted.extend(handles()),
                "ChangeMessageVisibilityBatch" => queue.extended.extend(handles()),
                _ if queue.waiting.is_empty()
                    || queue.needs_long_poll && request.json()["WaitTimeSeconds"] != 20 => {}
                _ => {
                    let message =
                        |(handle, body)| json!({"MessageId": handle, "ReceiptHandle": handle, "Body": body});
                    let messages: Value = queue
                        .waiting
                        .drain(..queue.waiting.len().min(if queue.needs_long_poll { 1 } else { 10 }))
                        .map(message)
                        .collect();
                    return Response::json(200, json!({"Messages": messages}));
                }
            }
            Response::json(200, json!({}))
        });
        Self { fixture: Fixture::new(), bucket, queue, server }
    }

    fn send(&self, handle: &str, body: &Value) {
        self.queue.lock().unwrap().waiting.push_back((handle.to_owned(), body.to_string()));
    }

    /// Makes an object whose text is its key, and announces it with that as the handle.
    fn put(&self, key: &str) {
        self.bucket.put(key, key);
        self.send(key, &created(key, key));
    }

    /// Makes a version of `app.log`, announces it, and gives what a run then delivers.
    fn read_version(&self, version: usize, bytes: Vec<u8>) -> String {
        let mut message = created("app.log", "");
        message["Records"][0]["s3"]["object"] = json!({"key": "app.log", "eTag": etag(&bytes), "size": bytes.len(), "versionId": version.to_string()});
        self.bucket.put_version("app.log", version, bytes);
        self.send("version", &message);
        let texts = ingest(&self.fixture, self.job()).clean_texts().join(" ");
        assert_eq!(self.deleted(), ["version"]);
        texts
    }

    fn job(&self) -> S3 {
        S3::notified(&aws(&self.server), &format!("{}/123456789012/logs", self.server.url)).unwrap()
    }

    fn deleted(&self) -> Vec<String> {
        let mut deleted = std::mem::take(&mut self.queue.lock().unwrap().deleted);
        deleted.sort();
        deleted
    }
}

#[test]
fn an_object_is_read_once_however_often_and_by_whatever_route_it_is_announced() {
    let (harness, key) = (Harness::new(), "a b+c.log");
    harness.queue.lock().unwrap().is_throttled = true;
    harness.put(key);
    harness.send("sns", &json!({"Type": "Notification", "Message": created(key, key).to_string()}));
    harness.send("test", &json!({"Event": "s3:TestEvent"}));
    harness.send("trail", &json!({"s3Bucket": "logs", "s3ObjectKey": [key]}));
    let detail = json!({"bucket": {"name": "logs"}, "object": {"key": key}});
    harness.send("bridge", &json!({"source": "aws.s3", "detail-type": "Object Created", "detail": detail}));
    assert_eq!(ingest(&harness.fixture, harness.job()).clean_texts(), [key]);
    assert_eq!(harness.deleted(), [key, "bridge", "sns", "test", "trail"]);

    harness.bucket.put(key, "new");
    harness.send("new", &created(key, "new"));
    assert_eq!(ingest(&harness.fixture, harness.job()).clean_texts(), ["new"]);
    harness.send("old", &created(key, key));
    let third = ingest(&harness.fixture, harness.job());
    assert_eq!(
        (third.events.len(), third.notices(), harness.deleted()),
        (0, String::new(), vec!["new".into(), "old".into()])
    );
}

#[test]
fn versions_of_a_growing_object_repeat_nothing_when_they_are_announced_out_of_order() {
    for is_packed in [false, true] {
        let harness = Harness::new();
        let read = |version, text: &str| {
            harness.read_version(version, if is_packed { gzip(text) } else { text.into() })
        };
        assert_eq!([read(2, "a\nb\n"), read(1, "a\n"), read(3, "a\nb\nc\n")], ["a b", "", "c"]);
    }
}

#[test]
fn a_shorter_version_is_read_if_it_has_other_lines_or_is_newer_or_cannot_be_compared() {
    for (version, line, has_expired) in [(1, "x", false), (3, "a", false), (1, "a", true)] {
        let harness = Harness::new();
        assert_eq!(harness.read_version(2, "a\nb\n".into()), "a b");
        if has_expired {
            harness.bucket.delete("app.log?2");
        }
        assert_eq!(harness.read_version(version, format!("{line}\n").into()), line);
    }
}

#[test]
fn a_message_stays_in_the_queue_unless_its_objects_are_read_or_gone_for_good() {
    let harness = Harness::new();
    harness.put("denied");
    harness.send("other", &json!({"hello": 1}));
    harness.send("gone", &created("gone", "gone"));
    harness.put("good");
    let ingested = ingest(&harness.fixture, harness.job());
    assert_eq!(ingested.texts(), ["good"]);
    ingested.assert_one_error("2 tasks failed");
    assert!(ingested.notices().contains("s3://logs/gone: it was deleted"), "{}", ingested.notices());
    assert_eq!(harness.deleted(), ["gone", "good"]);
}

#[test]
fn a_message_is_not_deleted_when_its_events_could_not_be_committed() {
    let harness = Harness::new();
    harness.put("app.log");
    let broken = sink::from_fn(|_| Err(Fault::new(FaultKind::Fatal, "broken")));
    assert!(
        harness
            .fixture
            .builder()
            .source(Scheduled::new("job", harness.job()))
            .sink(broken)
            .run_to_end()
            .is_err()
    );
    assert!(harness.deleted().is_empty());
    harness.send("again", &created("app.log", "app.log"));
    assert_eq!(ingest(&harness.fixture, harness.job()).clean_texts(), ["app.log"]);
    assert_eq!(harness.deleted(), ["again"]);
}

#[test]
fn a_message_is_kept_hidden_while_its_object_is_read() {
    let harness = Harness::new();
    harness.put("slow");
    assert_eq!(
        ingest(&harness.fixture, harness.job().visibility_timeout(Duration::from_secs(1))).clean_texts(),
        ["slow"]
    );
    assert_eq!(harness.queue.lock().unwrap().extended[0], "slow");
    assert_eq!(harness.deleted(), ["slow"]);
}

#[test]
fn a_reset_object_needs_no_new_message() {
    let harness = Harness::new();
    harness.put("app.log");
    ingest(&harness.fixture, harness.job());
    offsets(&harness.fixture)
        .reset(offsets(&harness.fixture).find("s3://logs/app.log", None).unwrap().stream)
        .unwrap();
    assert_eq!(ingest(&harness.fixture, harness.job()).clean_texts(), ["app.log"]);
}

/// Makes every row older by some days.
struct Ageing(i64);

impl Job for Ageing {
    fn run(&self, run: &Run) -> Result<(), Fault> {
        run.task(|out| {
            for mut checkpoint in run.streams().into_iter().filter_map(|stream| run.checkpoint(stream)) {
                checkpoint.row.updated_ns -= self.0 * 86_400 * 1_000_000_000;
                out.raw().1.checkpoints.push(checkpoint);
            }
            Ok(())
        })
    }
}

#[test]
fn keys_are_forgotten_in_the_end_though_a_message_fails_every_run() {
    let harness = Harness::new();
    harness.put("app.log");
    ingest(&harness.fixture, harness.job());
    for remembered in [1, 0] {
        ingest(&harness.fixture, Ageing(8));
        harness.send("other", &json!({"hello": 1}));
        ingest(&harness.fixture, harness.job()).assert_one_error("no notification");
        assert_eq!(rows(&harness.fixture).len(), remembered);
    }
}

#[test]
fn an_empty_reply_ends_the_run_only_after_a_long_poll_or_once_that_brings_a_message_back() {
    let harness = Harness::new();
    harness.queue.lock().unwrap().needs_long_poll = true;
    ["a", "b"].into_iter().for_each(|key| harness.put(key));
    assert_eq!(ingest(&harness.fixture, harness.job()).clean_texts(), ["a", "b"]);
    (0..9).for_each(|_| harness.put("denied"));
    ingest(&harness.fixture, harness.job()).assert_one_error("2 tasks failed");
}
