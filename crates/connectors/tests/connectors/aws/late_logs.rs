//! Log events that come too late for the windows, and groups that cannot be searched.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fishweir_connectors::aws::CloudWatchLogs;
use fishweir_connectors::jobs::{Job, Run};
use fishweir_event::{Fault, Timestamp, codec};
use fishweir_test_support::http::{Request, Response, Server};
use serde_json::{Value, json};

use super::{Ingested, aws, ingest, json_error};
use crate::site::Site;

const MINUTE_MS: i64 = 60_000;

struct Event {
    stream: String,
    text: String,
    time_ms: i64,
    came_ms: i64,
    has_expired: bool,
}

#[derive(Default)]
struct Group {
    events: Vec<Event>,
    /// The listing shows nothing that came later.
    listed_until_ms: Option<i64>,
    /// An action, and the error that it gets.
    refusal: Option<(&'static str, &'static str)>,
}

fn now_ms() -> i64 {
    Timestamp::now().as_nanos() / 1_000_000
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
                    self.events.iter().filter(|it| self.listed_until_ms.is_none_or(|ms| it.came_ms <= ms))
                {
                    let last = streams.entry(&event.stream).or_default();
                    *last = (last.0.max(event.time_ms), last.1.max(event.came_ms));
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
                let show = |it: &Event| json!({"logStreamName": it.stream, "eventId": it.text, "message": it.text, "timestamp": it.time_ms, "ingestionTime": it.came_ms});
                paged("events", self.events.iter().filter(is_found).map(show).collect(), &input)
            }
        };
        Response::json(200, body)
    }
}

struct Rig {
    site: Site,
    group: Arc<Mutex<Group>>,
    server: Server,
}

impl Rig {
    /// After a first run, which has found nothing.
    fn new() -> Self {
        let group = Arc::<Mutex<Group>>::default();
        let shared = group.clone();
        let server = Server::start(move |request| shared.lock().unwrap().answer(request));
        let rig = Self { site: Site::new(), group, server };
        assert!(rig.sweep().clean().is_empty());
        rig
    }

    fn group(&self) -> MutexGuard<'_, Group> {
        self.group.lock().unwrap()
    }

    /// Adds an event that is dated so many minutes back, and that came so many back.
    fn put(&self, stream: &str, text: &str, age: i64, came: i64) {
        let (stream, text, now) = (stream.to_owned(), text.to_owned(), now_ms());
        let (time_ms, came_ms) = (now - age * MINUTE_MS, now - came * MINUTE_MS);
        self.group().events.push(Event { stream, text, time_ms, came_ms, has_expired: false });
    }

    fn job(&self, groups: &str) -> CloudWatchLogs {
        let mut job = CloudWatchLogs::new(&aws(&self.server), [groups]).unwrap();
        job.windows.lag = Duration::ZERO;
        job
    }

    fn sweep(&self) -> Ingested {
        let mut job = self.job("app");
        job.sweep_every = Duration::ZERO;
        ingest(&self.site, job)
    }

    fn calls(&self, action: &str) -> usize {
        self.server.requests().iter().filter(|it| it.header("x-amz-target").ends_with(action)).count()
    }
}

#[test]
fn a_sweep_finds_an_old_file_and_events_out_of_order_once_however_late_the_listing_is() {
    let rig = Rig::new();
    rig.put("live", "before the backfill", 200, 200);
    rig.put("live", "on time", 2, 0);
    rig.put("live", "late for its window", 10, 0);
    assert_eq!(rig.sweep().clean(), ["late for its window", "on time"]);

    rig.group().listed_until_ms = Some(now_ms() - MINUTE_MS);
    rig.put("live", "behind an old one", 13 * 24 * 60, 0);
    let mut expected = vec!["behind an old one".to_owned()];
    for number in 100..250 {
        rig.put(&format!("upload{number}"), &number.to_string(), number * 10, 0);
        expected.insert(expected.len() - 1, number.to_string());
    }
    assert!(rig.sweep().clean().is_empty());
    rig.group().listed_until_ms = None;
    let found = rig.sweep();
    assert_eq!((found.clean(), found.said()), (expected.iter().map(String::as_str).collect(), String::new()));
    assert!(rig.sweep().clean().is_empty());
}

#[test]
fn a_late_event_that_a_window_delivered_is_not_delivered_again_once_the_windows_have_passed_it() {
    let rig = Rig::new();
    rig.put("live", "late", 10, 0);
    for expected in [&["late"][..], &[], &[]] {
        let mut job = rig.job("app");
        (job.windows.overlap, job.sweep_every) = (Duration::from_mins(7), Duration::ZERO);
        assert_eq!(ingest(&rig.site, job).clean(), expected);
    }
}

#[test]
fn streams_are_listed_once_an_hour_and_only_as_far_as_one_can_have_new_events() {
    let rig = Rig::new();
    (0..200).for_each(|number| rig.put(&format!("idle{number}"), "old", 30 * 24 * 60, 30 * 24 * 60));
    for _ in 0..3 {
        assert!(ingest(&rig.site, rig.job("app")).clean().is_empty());
    }
    assert_eq!(rig.calls("DescribeLogStreams"), 1);
}

#[test]
fn a_long_stream_is_searched_until_what_it_took_in_is_met_and_the_rest_is_a_note() {
    let rig = Rig::new();
    (0..21_000).for_each(|number| rig.put("long", &format!("old {number}"), 100, 100));
    rig.put("long", "deep", 2000, 0);
    let found = rig.sweep();
    assert_eq!(found.clean(), ["deep"]);
    assert!(found.said().contains("such as long is not searched to its end"), "{}", found.said());
}

#[test]
fn events_that_came_and_are_gone_are_one_gap() {
    let rig = Rig::new();
    rig.put("upload", "gone", 600, 0);
    rig.group().events[0].has_expired = true;
    assert!(rig.sweep().said().contains("lost: job: app: the stream upload took events in at"));
    assert_eq!(rig.sweep().said(), "");
}

#[test]
fn a_sweep_that_fails_is_made_again_and_one_that_is_forbidden_is_a_note() {
    let rig = Rig::new();
    rig.put("upload", "late", 600, 0);
    rig.group().refusal = Some(("DescribeLogStreams", "InvalidParameterException"));
    ingest(&rig.site, rig.job("app")).has_failed_once("InvalidParameterException");
    rig.group().refusal = None;
    assert_eq!(ingest(&rig.site, rig.job("app")).clean(), ["late"]);

    rig.group().refusal = Some(("DescribeLogStreams", "AccessDeniedException"));
    rig.put("live", "new", 1, 0);
    let denied = rig.sweep();
    assert!(denied.clean() == ["new"] && denied.said().contains("without logs:DescribeLogStreams"));
}

/// Leaves the cursors as 0.1.0 would have, with its last run so many minutes ago, or counts the late ids' pages.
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
    let (rig, pages) = (Rig::new(), Arc::new(Mutex::new(9)));
    ingest(&rig.site, Cursors(Some(300), pages.clone()));
    rig.put("upload", "delivered then", 700, 310);
    rig.put("upload", "came since", 600, 290);
    assert_eq!(rig.sweep().clean(), ["came since"]);
    ingest(&rig.site, Cursors(None, pages.clone()));
    assert_eq!((rig.sweep().clean().len(), *pages.lock().unwrap()), (0, 0));
}

#[test]
fn a_group_of_a_class_that_cannot_be_searched_is_skipped_unless_it_is_named() {
    let rig = Rig::new();
    rig.put("live", "new", 1, 0);
    let all = ingest(&rig.site, rig.job("app*"));
    assert_eq!(all.clean(), ["new"]);
    assert!(all.said().contains("app-cold: it is skipped: its class INFREQUENT_ACCESS"), "{}", all.said());
    ingest(&rig.site, rig.job("app-cold")).has_failed_once("INFREQUENT_ACCESS cannot be read");
}
