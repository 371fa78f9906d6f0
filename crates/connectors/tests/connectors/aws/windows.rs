//! CloudWatch's metrics and logs.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fishweir_connectors::aws::{CloudWatchLogs, CloudWatchMetrics};
use fishweir_connectors::jobs::Scheduled;
use fishweir_event::Timestamp;
use fishweir_test_support::http::{Response, Server};
use serde_json::{Value, json};

use super::{aws, ingest, json_error, now_ms};
use crate::fixture::Fixture;
use crate::jobs::JobHarness;

const DAY: Duration = Duration::from_hours(24);

/// Records by their times, and what goes wrong next on a page after the first.
#[derive(Default)]
struct Account {
    records: Vec<(i64, String)>,
    failures: Vec<Response>,
}

/// Two of `items` to a page, after an empty one.
fn page(items: &[Value], token: &Value) -> (Vec<Value>, Option<String>) {
    let Some(at) = token.as_str().map(|token| token.parse().unwrap()) else {
        return (Vec::new(), Some("0".into()));
    };
    (items.iter().skip(at).take(2).cloned().collect(), (at + 2 < items.len()).then(|| (at + 2).to_string()))
}

fn serve() -> (Fixture, Arc<Mutex<Account>>, Server) {
    let account = Arc::<Mutex<Account>>::default();
    let shared = account.clone();
    let server = Server::start(move |request| {
        let (input, account) = (request.json(), &mut *shared.lock().unwrap());
        if (input["nextToken"] == "2" || input["NextToken"] == "2")
            && let Some(failure) = account.failures.pop()
        {
            return failure;
        }
        account.records.sort();
        let number = |name: &str| input[name].as_i64().unwrap();
        let body = match request.header("x-amz-target").split_once('.').unwrap().1 {
            "DescribeLogGroups" => {
                let prefix = input["logGroupNamePrefix"].as_str().unwrap();
                let names = ["app", "app-old"].into_iter().filter(|name| name.starts_with(prefix));
                let groups: Vec<_> =
                    names.map(|name| json!({"logGroupName": name, "retentionInDays": 1})).collect();
                let (groups, next) = page(&groups, &input["nextToken"]);
                json!({"logGroups": groups, "nextToken": next})
            }
            "FilterLogEvents" => {
                let span = number("startTime")..=number("endTime");
                let event = |(ms, text): &(i64, String)| json!({"timestamp": ms, "message": format!("{text}\n"), "eventId": text, "logStreamName": "web1"});
                let events: Vec<_> =
                    account.records.iter().filter(|it| span.contains(&it.0)).map(event).collect();
                let (events, next) = page(&events, &input["nextToken"]);
                json!({"events": events, "nextToken": next})
            }
            "DescribeLogStreams" => json!({}),
            "ListMetrics" => {
                let names = (0..101).map(|at| format!("M{at}"));
                let metric = |name| json!({"Namespace": "App", "MetricName": name, "Dimensions": [{"Name": "Host", "Value": "a"}]});
                match input["NextToken"].is_null() {
                    true => json!({"Metrics": [], "NextToken": "all"}),
                    false => json!({"Metrics": names.map(metric).collect::<Value>()}),
                }
            }
            _ => {
                let (span, queries) =
                    (number("StartTime")..number("EndTime"), input["MetricDataQueries"].as_array().unwrap());
                assert!(queries.len() <= 500 && span.start % 60 == 0 && span.end % 60 == 0);
                let mut points = Vec::new();
                for query in queries.iter().filter(|query| query["MetricStat"]["Stat"] == "SampleCount") {
                    for (ms, name) in account.records.iter().filter(|it| span.contains(&(it.0 / 1000))) {
                        if query["MetricStat"]["Metric"]["MetricName"] == **name {
                            let second = (ms / 1000) as f64;
                            points.push(json!({"Id": query["Id"], "StatusCode": "Complete", "Timestamps": [second], "Values": [1.5]}));
                        }
                    }
                }
                let (points, next) = page(&points, &input["NextToken"]);
                json!({"MetricDataResults": points, "NextToken": next})
            }
        };
        Response::json(200, body)
    });
    (Fixture::new(), account, server)
}

fn logs(server: &Server, groups: &[&str], lag: Duration) -> CloudWatchLogs {
    let mut job = CloudWatchLogs::new(&aws(server), groups.iter().copied()).unwrap();
    job.windows.lag = lag;
    job
}

#[test]
fn log_events_come_once_through_throttling_expiry_a_failed_run_and_late_arrivals() {
    let ((fixture, account, server), now) = (serve(), now_ms());
    let texts = ["a", "b", "c", "d", "e"];
    *account.lock().unwrap() = Account {
        records: texts.map(|text| (now - 120_000, text.to_owned())).into(),
        failures: ["InvalidParameterException", "ExpiredTokenException", "ThrottlingException"]
            .map(json_error)
            .into(),
    };
    let job = || logs(&server, &["app"], Duration::ZERO);
    let first = ingest(&fixture, job());
    first.assert_one_error("InvalidParameterException");
    assert_eq!(first.texts(), ["a", "b"]);
    let event = &first.events[0];
    assert_eq!(
        (event.time.as_nanos() / 1_000_000, event.log_stream.as_deref()),
        (now - 120_000, Some("web1"))
    );
    assert_eq!(ingest(&fixture, job()).clean_texts(), ["c", "d", "e"]);
    account.lock().unwrap().records.push((now - 600_000, "late".to_owned()));
    assert_eq!(ingest(&fixture, job()).clean_texts(), ["late"]);
}

#[test]
fn windows_of_logs_meet_with_no_gap_or_repeat_whether_or_not_the_end_is_inclusive() {
    for beyond_ms in [0, 1] {
        let server = Server::start(move |request| {
            let [start, end] =
                ["startTime", "endTime"].map(|name| request.json()[name].as_i64().unwrap_or(0));
            let event = |ms: i64| json!({"timestamp": ms, "message": "text", "eventId": ms.to_string()});
            let events: Value = (start..end + beyond_ms).map(event).collect();
            Response::json(200, json!({"logGroups": [{"logGroupName": "app"}], "events": events}))
        });
        let mut job = logs(&server, &["app"], Duration::ZERO);
        (job.windows.backfill, job.windows.slice) = (Duration::from_secs(3), Duration::from_secs(1));
        assert_eq!(ingest(&Fixture::new(), job).clean_texts().len(), 3000);
    }
}

#[test]
fn a_missing_group_stops_no_other_and_time_past_the_retention_is_a_gap() {
    let (fixture, account, server) = serve();
    account.lock().unwrap().records.push((now_ms() - 60_000, "new".to_owned()));
    let first = ingest(&fixture, logs(&server, &["app*", "typo"], Duration::ZERO));
    first.assert_one_error("eu-west-1 has no log group typo");
    assert_eq!(
        first.events.iter().map(|it| &*it.labels.source).collect::<HashSet<_>>(),
        ["app", "app-old"].into()
    );

    // A position can be no older than the retention when it is saved, so this shortens that afterwards.
    let (fixture, groups) = (Fixture::new(), json!({"logGroups": [{"logGroupName": "app"}]}));
    ingest(&fixture, logs(&Server::script([Response::json(200, groups)]), &["app"], 3 * DAY)).clean_texts();
    let second = ingest(&fixture, logs(&server, &["app"], Duration::ZERO));
    assert!(
        second.texts() == ["new"] && second.notices().contains("no longer keeps it"),
        "{}",
        second.notices()
    );
}

fn metrics(server: &Server, lag: Duration) -> CloudWatchMetrics {
    let mut job =
        CloudWatchMetrics::new(&aws(server), ["App"]).unwrap().period(Duration::from_mins(1)).unwrap();
    job.windows.lag = lag;
    job
}

#[test]
fn points_come_once_through_throttling_a_failure_inside_a_success_and_late_arrivals() {
    let ((fixture, account, server), minute) = (serve(), now_ms() / 60_000 * 60_000);
    let failure =
        Response::json(200, json!({"MetricDataResults": [{"Id": "m0", "StatusCode": "InternalError"}]}));
    *account.lock().unwrap() = Account {
        records: ["M0", "M1", "M2", "M99"].map(|name| (minute - 120_000, name.to_owned())).into(),
        failures: vec![failure, json_error("Throttling")],
    };
    let first = ingest(&fixture, metrics(&server, Duration::ZERO));
    first.assert_one_error("failed to give 1 series");
    let time = Timestamp::from_nanos((minute - 120_000) * 1_000_000).to_string();
    let point = json!({
        "time": time, "value": 1.5, "namespace": "App", "name": "M0", "kind": "gauge", "statistic": "count",
        "period_s": 60, "dimensions": {"Host": "a"},
    });
    assert_eq!((first.events.len(), serde_json::from_str::<Value>(first.texts()[0]).unwrap()), (3, point));

    account.lock().unwrap().records.push((minute - 600_000, "M7".to_owned()));
    let second = ingest(&fixture, metrics(&server, Duration::ZERO));
    let name = |text: &&str| serde_json::from_str::<Value>(text).unwrap()["name"].clone();
    assert_eq!(second.clean_texts().iter().map(name).collect::<Vec<_>>(), ["M7", "M2"]);
    assert!(ingest(&fixture, metrics(&server, Duration::ZERO)).clean_texts().is_empty());
}

#[test]
fn a_restart_between_two_pages_of_points_neither_loses_nor_repeats() {
    let ((_, account, server), harness, minute) = (serve(), JobHarness::new(), now_ms() / 60_000 * 60_000);
    let points = [(50, "M0"), (30, "M1"), (30, "M2"), (30, "M3"), (30, "M4"), (5, "M5")];
    *account.lock().unwrap() = Account {
        records: points.map(|(age, name)| (minute - age * 60_000, name.to_owned())).into(),
        failures: vec![json_error("Throttling").header("retry-after", 600)],
    };
    let source = || {
        let mut job = metrics(&server, Duration::ZERO);
        job.windows.slice = Duration::from_mins(15);
        Scheduled::new("job", job)
    };
    let before = harness.restart_in_mid_run(source, || account.lock().unwrap().failures.is_empty(), || ());
    let name = |text: &String| serde_json::from_str::<Value>(text).unwrap()["name"].take();
    let mut names: Vec<_> = harness.texts().iter().map(name).collect();
    names.sort_by_key(Value::to_string);
    assert_eq!(names, points.map(|(_, name)| name));
    assert!(before < points.len());
}

#[test]
fn time_that_cloudwatch_keeps_only_at_a_longer_period_is_a_gap() {
    let (fixture, server) = (Fixture::new(), Server::script([Response::json(200, json!({}))]));
    ingest(&fixture, metrics(&server, 20 * DAY).period(Duration::from_hours(1)).unwrap()).clean_texts();
    let mut job = metrics(&server, Duration::ZERO);
    job.windows.slice = 5 * DAY;
    let notices = ingest(&fixture, job).notices();
    assert!(notices.contains("no longer keeps it") && notices.contains("over two weeks behind"), "{notices}");
    assert!(server.requests().iter().all(|request| request.json()["RecentlyActive"].is_null()));
}

#[test]
fn the_backlog_of_a_writer_that_catches_up_comes_once_though_it_is_hours_old_and_a_run_fails() {
    // Each event's age in minutes, and when it came.
    let (events, is_failing) = (Arc::<Mutex<Vec<(i64, i64)>>>::default(), Arc::new(Mutex::new(false)));
    let (stored, fails, now) = (events.clone(), is_failing.clone(), now_ms());
    let server = Server::start(move |request| {
        let [start, end] = ["startTime", "endTime"].map(|name| request.json()[name].as_i64().unwrap_or(now));
        if *fails.lock().unwrap() && start < now - 100 * 60_000 {
            return json_error("InvalidParameterException");
        }
        let event = |&(age, ingested_age): &(i64, i64)| {
            let (ms, text) = (now - age * 60_000, format!("{age:03}"));
            (start..=end).contains(&ms).then(|| json!({"timestamp": ms, "ingestionTime": ingested_age, "message": text, "eventId": text, "logStreamName": "web1"}))
        };
        let events: Value = stored.lock().unwrap().iter().filter_map(event).collect();
        Response::json(200, json!({"logGroups": [{"logGroupName": "app"}], "events": events}))
    });
    let fixture = Fixture::new();
    let run = || {
        let mut job = logs(&server, &["app"], Duration::ZERO);
        job.windows.backfill = Duration::from_hours(6);
        ingest(&fixture, job)
    };
    events.lock().unwrap().push((300, now - 300 * 60_000));
    assert_eq!(run().clean_texts(), ["300"]);
    events.lock().unwrap().extend([290, 120, 30, 10].map(|age| (age, now_ms() + 1)));
    *is_failing.lock().unwrap() = true;
    assert_eq!(run().texts(), ["010", "030"]);
    *is_failing.lock().unwrap() = false;
    let asked = server.requests().len();
    assert_eq!(run().clean_texts(), ["120", "290"]);
    assert!(run().clean_texts().is_empty());
    assert!(server.requests().len() - asked <= 2 * 2 + 6 + 1);
}

#[test]
fn a_point_that_comes_hours_late_is_found_in_the_next_hour_with_no_more_requests() {
    let ((fixture, account, server), minute) = (serve(), now_ms() / 60_000 * 60_000);
    account.lock().unwrap().records.push((minute - 100 * 60_000, "M0".to_owned()));
    assert_eq!(ingest(&fixture, metrics(&server, Duration::from_hours(1))).clean_texts().len(), 1);
    account.lock().unwrap().records.push((minute - 110 * 60_000, "M1".to_owned()));
    let asked = server.requests().len();
    let second = ingest(&fixture, metrics(&server, Duration::ZERO));
    assert!(matches!(second.clean_texts()[..], [text] if text.contains(r#""M1""#)));
    assert_eq!(server.requests().len(), 2 * asked);
}
