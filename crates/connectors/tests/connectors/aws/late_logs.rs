//! Log events that come too late for the windows, and groups that cannot be searched.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fishweir_connectors::aws::CloudWatchLogs;
use fishweir_connectors::jobs::{Job, Run};
use fishweir_event::{Fault, codec};
use fishweir_test_support::http::{Request, Response, Server};
use serde_json::{Value, json};

use super::{Ingested, aws, ingest, json_error, now_ms};
use crate::fixture::Fixture;

const MINUTE_MS: i64 = 60_000;

struct Event {
    stream: String,
    text: String,
    time_ms: i64,
    ingested_ms: i64,
    has_expired: bool,
}

#[derive(Default)]
struct Group {
    events: Vec<Event>,
    /// The listing leaves out events that were ingested after this.
    listed_until_ms: Option<i64>,
    /// An action, and the error that it gets.
    refusal: Option<(&'static str, &'static str)>,
}

fn paged(name: &str, items: Vec<Value>, input: &Value) -> Value {
    let at = input["nextToken"].as_str().map_or(0, |token| token.parse().unwrap());
    let size = if name == "events" && items.len() > 1000 { 10_000 } else { 50 };
    let next = (at + size < items.len()).then(|| (at + size).to_string());
    json!({name: items.into_iter().skip(at).take(size).collect::<Value>(), "nextToken": next})
}

impl Group {
    fn answer(&self, request: &Request) -> Response {
        let (input, action) = (request.json(), request.header("x-amz-target").split_once('.').unwrap().1);
        let body = match (action, self.refusal) {
            (_, Some((refused, code))) if refused == action => return json_error(code),
            _ if input["logGroupName"] == "app-cold" => return json_error("InvalidOperationException"),
            ("DescribeLogGroups", _) => json!({"logGroups": [
                {"logGroupName": "app", "logGroupClass": "STANDARD"},
                {"logGroupName": "app-cold", "logGroupClass": "INFREQUENT_ACCESS"},
            ]}),
            ("DescribeLogStreams", _) => {
                assert!(input["orderBy"] == "LastEventTime" && input["logStreamNamePrefix"].is_null());
                let mut streams = BTreeMap::<_, (i64, i64)>::new();
                for event in
                    self.events.iter().filter(|it| self.listed_until_ms.is_none_or(|ms| it.ingested_ms <= ms))
                {
                    let last = streams.entry(&event.stream).or_default();
                    *last = (last.0.max(event.time_ms), last.1.max(event.ingested_ms));
                }
                let mut streams = Vec::from_iter(streams);
                streams.sort_by_key(|(_, last)| -last.0);
                let show = |(name, last): (_, (_, _))| json!({"logStreamName": name, "lastEventTimestamp": last.0, "lastIngestionTime": last.1});
                paged("logStreams", streams.into_iter().map(show).collect(), &input)
            }
            _ => {
                let span = input["startTime"].as_i64().unwrap()..=input["endTime"].as_i64().unwrap();
                let names = input["logStreamNames"].as_array();
                assert!(names.is_none_or(|names| (1..=100).contains(&names.len())));
                let is_found = |it: &&Event| {
                    span.contains(&it.time_ms)
                        && !it.has_expired
                        && names.is_none_or(|names| names.iter().any(|name| *name == it.stream))
                };
                let show = |it: &Event| json!({"logStreamName": it.stream, "eventId": it.text, "message": it.text, "timestamp": it.time_ms, "ingestionTime": it.ingested_ms});
                paged("events", self.events.iter().filter(is_found).map(show).collect(), &input)
            }
        };
        Response::json(200, body)
    }
}

struct Harness {
    fixture: Fixture,
    group: Arc<Mutex<Group>>,
    server: Server,
}

impl Harness {
    /// Starts with a first run, which finds nothing.
    fn new() -> Self {
        let group = Arc::<Mutex<Group>>::default();
        let shared = group.clone();
        let server = Server::start(move |request| shared.lock().unwrap().answer(request));
        let harness = Self { fixture: Fixture::new(), group, server };
        assert!(harness.sweep().clean_texts().is_empty());
        harness
    }

    fn group(&self) -> MutexGuard<'_, Group> {
        self.group.lock().unwrap()
    }

    /// Adds an event that is dated `age` minutes ago, and was ingested `ingested_age` minutes ago.
    fn put(&self, stream: &str, text: &str, age: i64, ingested_age: i64) {
        let (stream, text, now) = (stream.to_owned(), text.to_owned(), now_ms());
        let (time_ms, ingested_ms) = (now - age * MINUTE_MS, now - ingested_age * MINUTE_MS);
        self.group().events.push(Event { stream, text, time_ms, ingested_ms, has_expired: false });
    }

    fn job(&self, groups: &str) -> CloudWatchLogs {
        let mut job = CloudWatchLogs::new(&aws(&self.server), [groups]).unwrap();
        job.windows.lag = Duration::ZERO;
        job
    }

    fn sweep(&self) -> Ingested {
        let mut job = self.job("app");
        job.sweep_every = Duration::ZERO;
        ingest(&self.fixture, job)
    }

    fn calls(&self, action: &str) -> usize {
        self.server.requests().iter().filter(|it| it.header("x-amz-target").ends_with(action)).count()
    }
}

#[test]
fn a_sweep_finds_an_old_file_and_events_out_of_order_once_however_late_the_listing_is() {
    let harness = Harness::new();
    harness.put("live", "before the backfill", 200, 200);
    harness.put("live", "on time", 2, 0);
    harness.put("live", "late for its window", 10, 0);
    assert_eq!(harness.sweep().clean_texts(), ["late for its window", "on time"]);

    harness.group().listed_until_ms = Some(now_ms() - MINUTE_MS);
    harness.put("live", "behind an old one", 13 * 24 * 60, 0);
    let mut expected = vec!["behind an old one".to_owned()];
    for number in 100..250 {
        harness.put(&format!("upload{number}"), &number.to_string(), number * 10, 0);
        expected.insert(expected.len() - 1, number.to_string());
    }
    assert!(harness.sweep().clean_texts().is_empty());
    harness.group().listed_until_ms = None;
    let found = harness.sweep();
    assert_eq!(
        (found.clean_texts(), found.notices()),
        (expected.iter().map(String::as_str).collect(), String::new())
    );
    assert!(harness.sweep().clean_texts().is_empty());
}

#[test]
fn a_late_event_that_a_window_delivered_is_not_delivered_again_once_the_windows_have_passed_it() {
    let harness = Harness::new();
    harness.put("live", "late", 10, 0);
    for expected in [&["late"][..], &[], &[]] {
        let mut job = harness.job("app");
        (job.windows.overlap, job.sweep_every) = (Duration::from_mins(7), Duration::ZERO);
        assert_eq!(ingest(&harness.fixture, job).clean_texts(), expected);
    }
}

#[test]
fn streams_are_listed_once_an_hour_and_only_as_far_as_one_can_have_new_events() {
    let harness = Harness::new();
    (0..200).for_each(|number| harness.put(&format!("idle{number}"), "old", 30 * 24 * 60, 30 * 24 * 60));
    for _ in 0..3 {
        assert!(ingest(&harness.fixture, harness.job("app")).clean_texts().is_empty());
    }
    assert_eq!(harness.calls("DescribeLogStreams"), 1);
}

#[test]
fn a_long_stream_is_searched_until_what_it_took_in_is_met_and_the_rest_is_a_note() {
    let harness = Harness::new();
    (0..21_000).for_each(|number| harness.put("long", &format!("old {number}"), 100, 100));
    harness.put("long", "deep", 2000, 0);
    let found = harness.sweep();
    assert_eq!(found.clean_texts(), ["deep"]);
    assert!(found.notices().contains("such as long is not searched to its end"), "{}", found.notices());
}

#[test]
fn events_that_came_and_are_gone_are_one_gap() {
    let harness = Harness::new();
    harness.put("upload", "gone", 600, 0);
    harness.group().events[0].has_expired = true;
    assert!(harness.sweep().notices().contains("lost: job: app: the stream upload took events in at"));
    assert_eq!(harness.sweep().notices(), "");
}

#[test]
fn a_sweep_that_fails_is_made_again_and_one_that_is_forbidden_is_a_note() {
    let harness = Harness::new();
    harness.put("upload", "late", 600, 0);
    harness.group().refusal = Some(("DescribeLogStreams", "InvalidParameterException"));
    ingest(&harness.fixture, harness.job("app")).assert_one_error("InvalidParameterException");
    harness.group().refusal = None;
    assert_eq!(ingest(&harness.fixture, harness.job("app")).clean_texts(), ["late"]);

    harness.group().refusal = Some(("DescribeLogStreams", "AccessDeniedException"));
    harness.put("live", "new", 1, 0);
    let denied = harness.sweep();
    assert!(denied.clean_texts() == ["new"] && denied.notices().contains("without logs:DescribeLogStreams"));
}

/// Counts the saved pages of late ids. Given an age in minutes, it also leaves the cursors as a run of 0.1.0
/// at that time would have.
struct Cursors(Option<i64>, Arc<Mutex<usize>>);

impl Job for Cursors {
    fn run(&self, run: &Run) -> Result<(), Fault> {
        *self.1.lock().unwrap() = run.cursors("seen/8/late:app/").len();
        run.task(|out| {
            if let Some(age) = self.0 {
                out.remove_cursor("swept/app");
                out.set_cursor("asked/app", codec::encode_versioned(1, &(now_ms() - age * MINUTE_MS))?);
            }
            Ok(())
        })
    }
}

#[test]
fn the_state_of_a_release_without_sweeps_goes_on_from_its_last_run_and_ids_are_forgotten_past_the_horizon() {
    let (harness, pages) = (Harness::new(), Arc::new(Mutex::new(9)));
    ingest(&harness.fixture, Cursors(Some(300), pages.clone()));
    harness.put("upload", "delivered then", 700, 310);
    harness.put("upload", "came since", 600, 290);
    assert_eq!(harness.sweep().clean_texts(), ["came since"]);
    ingest(&harness.fixture, Cursors(None, pages.clone()));
    assert_eq!((harness.sweep().clean_texts().len(), *pages.lock().unwrap()), (0, 0));
}

#[test]
fn a_group_of_a_class_that_cannot_be_searched_is_skipped_unless_it_is_named() {
    let harness = Harness::new();
    harness.put("live", "new", 1, 0);
    let all = ingest(&harness.fixture, harness.job("app*"));
    assert_eq!(all.clean_texts(), ["new"]);
    assert!(
        all.notices().contains("app-cold: it is skipped: its class INFREQUENT_ACCESS"),
        "{}",
        all.notices()
    );
    ingest(&harness.fixture, harness.job("app-cold")).assert_one_error("INFREQUENT_ACCESS cannot be read");
}
