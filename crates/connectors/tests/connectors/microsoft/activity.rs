use chrono::{NaiveDateTime, TimeDelta};
use fishweir_connectors::microsoft::Microsoft365;
use fishweir_event::NoticeKind;
use serde_json::Value;

use super::*;

const KIND: &str = "Audit.Exchange";

#[derive(Default)]
struct Activity {
    is_subscribed: bool,
    /// When each blob became available, and its text unless it has expired.
    blobs: Vec<(DateTime<Utc>, Option<String>)>,
    /// Where links lead, if not to the service.
    origin: Option<String>,
}

fn blob(minutes: u64, ids: &[u32]) -> (DateTime<Utc>, Option<String>) {
    let records: Value =
        ids.iter().map(|id| json!({ "CreationTime": "2026-05-04T03:02:01", "Id": id })).collect();
    (minutes_ago(minutes), Some(format!("{records:#}")))
}

fn answer(activity: &mut Activity, request: &Request) -> Response {
    assert_eq!(request.query("PublisherIdentifier").unwrap(), TENANT);
    let root = format!("/api/v1.0/{TENANT}/activity/feed/");
    let subscription = json!({ "contentType": KIND, "status": "enabled", "webhook": null });
    match (&*request.method, request.path().strip_prefix(&root).unwrap()) {
        ("GET", "subscriptions/list") => {
            Response::json(200, activity.is_subscribed.then_some(subscription).into_iter().collect())
        }
        ("POST", "subscriptions/start") => {
            assert_eq!(
                (request.query("contentType").unwrap(), request.header("content-length")),
                (KIND.into(), "0")
            );
            activity.is_subscribed = true;
            Response::json(200, subscription)
        }
        ("GET", "subscriptions/content") if !activity.is_subscribed => {
            refusal(400, "AF20022", "No subscription found.")
        }
        ("GET", "subscriptions/content") => list(activity, request, &root),
        (_, other) => {
            match &activity.blobs[other.strip_prefix("audit/blob$").unwrap().parse::<usize>().unwrap()].1 {
                Some(text) => Response::new(200, text.clone()),
                None => refusal(400, "AF20051", "The content has expired."),
            }
        }
    }
}

/// One blob a page, after a first page that is empty.
fn list(activity: &Activity, request: &Request, root: &str) -> Response {
    let [start, end] = ["startTime", "endTime"].map(|name| request.query(name).unwrap());
    let [from, to] =
        [&start, &end].map(|it| NaiveDateTime::parse_from_str(it, "%Y-%m-%dT%H:%M:%S").unwrap().and_utc());
    if to - from > TimeDelta::hours(24) || Utc::now() - from > TimeDelta::days(7) {
        return refusal(400, "AF20030", "The times are too far apart, or too long ago.");
    }
    let root = format!("{}{root}", activity.origin.clone().unwrap_or(request.origin()));
    let item = |(id, (created, _)): (usize, &(DateTime<Utc>, _))| {
        let (uri, time) = (format!("{root}audit/blob${id}"), created.format("%FT%T%.3fZ").to_string());
        let item = json!({ "contentType": KIND, "contentId": format!("blob${id}"), "contentUri": uri, "contentCreated": time });
        (from..to).contains(created).then_some(item)
    };
    let items: Vec<_> = activity.blobs.iter().enumerate().filter_map(item).collect();
    let page: usize = request.query("nextPage").map_or(0, |page| page.parse().unwrap());
    let answer = Response::json(200, page.checked_sub(1).map(|at| items[at].clone()).into_iter().collect());
    let next = format!(
        "{root}subscriptions/content?contentType={KIND}&startTime={start}&endTime={end}&nextPage={}",
        page + 1
    );
    if page < items.len() { answer.header(["NextPageUri", "NextPageUrl"][page % 2], next) } else { answer }
}

fn cloud(blobs: impl Into<Vec<(DateTime<Utc>, Option<String>)>>) -> Cloud<Activity> {
    Cloud::new(Activity { blobs: blobs.into(), ..Activity::default() }, answer)
}

fn source(app: &App) -> Scheduled {
    let mut job = Microsoft365::new(app).unwrap();
    job.content_types = vec![KIND.to_owned()];
    (job.windows.backfill, job.windows.slice) = (Duration::from_hours(30 * 24), Duration::from_hours(24));
    Scheduled::new("job", job)
}

fn ids(harness: &JobHarness) -> Vec<u64> {
    harness
        .texts()
        .iter()
        .map(|text| serde_json::from_str::<Value>(text).unwrap()["Id"].as_u64().unwrap())
        .collect()
}

#[test]
fn each_record_comes_once_through_paging_throttling_expiry_repeats_and_late_content() {
    let (harness, cloud) =
        (JobHarness::new(), cloud([blob(9000, &[1, 2]), blob(50, &[3]), blob(40, &[]), blob(30, &[3, 4])]));
    cloud.throttle_and_expire("audit/", refusal(403, "AF429", "Too many requests."));
    assert!(!harness.ingest(source(&cloud.app(SECRET))).has_failures());
    assert_eq!((ids(&harness), cloud.lock().tokens), (vec![1, 2, 3, 4], 2));
    let event = &harness.events()[0];
    assert_eq!(
        json!([event["time"], event["host"], event["source"]]),
        json!(["2026-05-04T03:02:01Z", TENANT, KIND])
    );
    assert!(!harness.texts()[0].contains('\n'));

    cloud.lock().data.blobs.push(blob(180, &[4, 5]));
    let asked = cloud.api.requests().len();
    assert_eq!(harness.ingest(source(&cloud.app(SECRET))).notices, []);
    assert_eq!(ids(&harness), [1, 2, 3, 4, 5]);
    assert_eq!(cloud.api.requests()[asked..].iter().filter(|it| it.target.contains("audit/")).count(), 1);
}

#[test]
fn a_restart_in_mid_run_neither_loses_nor_repeats() {
    let (harness, cloud) = (JobHarness::new(), cloud([blob(9000, &[1]), blob(5000, &[2]), blob(10, &[3])]));
    cloud.restart_in_mid_run(&harness, "audit/", || source(&cloud.app(SECRET)));
    assert_eq!(ids(&harness), [1, 2, 3]);
}

#[test]
fn a_failure_within_a_window_keeps_the_content_that_was_read() {
    let (harness, cloud) = (JobHarness::new(), cloud([blob(5000, &[1]), blob(5000, &[2])]));
    cloud.intercept("audit/", |count| count == 2, refusal(400, "AF20052", "Invalid."));
    assert_eq!([(); 2].map(|()| harness.ingest(source(&cloud.app(SECRET))).events), [1, 1]);
    assert_eq!((ids(&harness), harness.outcomes()), (vec![1, 2], vec![Outcome::Failed, Outcome::Succeeded]));
}

#[test]
fn expired_content_is_a_gap_and_malformed_content_is_delivered_whole() {
    let blobs =
        [(minutes_ago(30), None), (minutes_ago(20), Some("[{\"Id\": 1}, {".to_owned())), blob(10, &[2])];
    let (harness, cloud) = (JobHarness::new(), cloud(blobs));
    let report = harness.ingest(source(&cloud.app(SECRET)));
    assert_eq!([NoticeKind::Lost, NoticeKind::Failed].map(|kind| report.notice_count(kind)), [1, 1]);
    assert_eq!((report.events, &*harness.texts()[0]), (2, "[{\"Id\": 1}, {"));
    assert_eq!(harness.ingest(source(&cloud.app(SECRET))).notices, []);
}

#[test]
fn a_link_to_another_host_is_not_followed() {
    let (other, cloud) = (Server::script([Response::new(200, "[]")]), cloud([blob(10, &[1])]));
    cloud.lock().data.origin = Some(other.url.clone());
    let report = JobHarness::new().ingest(source(&cloud.app(SECRET)));
    assert!(report.notices.last().unwrap().message.contains("credentials go to no other host"));
    assert!(other.requests().is_empty());
}

#[test]
fn a_wrong_secret_gives_one_error() {
    cloud([]).assert_one_error_for_a_wrong_secret(source);
}

#[test]
fn content_that_keeps_failing_holds_back_no_other_and_is_read_once_it_can_be() {
    let (harness, cloud) = (JobHarness::new(), cloud([blob(9000, &[1]), blob(9000, &[2]), blob(10, &[3])]));
    let ingest = || harness.ingest(source(&cloud.app(SECRET)));
    cloud.intercept("blob$0", |_| true, refusal(400, "AF20052", "Invalid."));
    assert_eq!([(); 2].map(|()| ingest().notice_count(NoticeKind::Failed)), [1, 1]);
    assert_eq!(ids(&harness), [2, 3]);
    cloud.lock().interceptor = Box::new(|_| None);
    assert_eq!([(); 2].map(|()| ingest().notices), [[], []]);
    assert_eq!(ids(&harness), [1, 2, 3]);
}

#[test]
fn only_so_much_content_is_postponed_and_none_is_lost_when_all_of_it_fails() {
    let (harness, cloud) =
        (JobHarness::new(), cloud((0..25).map(|id| blob(5000, &[id])).collect::<Vec<_>>()));
    cloud.intercept("audit/", |_| true, refusal(400, "AF20052", "Invalid."));
    assert!(harness.ingest(source(&cloud.app(SECRET))).has_failures());
    assert_eq!(cloud.api.requests().iter().filter(|it| it.target.contains("audit/")).count(), 21);
    cloud.lock().interceptor = Box::new(|_| None);
    assert_eq!((harness.ingest(source(&cloud.app(SECRET))).notices, ids(&harness).len()), (vec![], 25));
}

#[test]
fn neither_the_secret_nor_a_token_is_sent_to_another_machine_in_the_clear() {
    let (good, plain) = (cloud([]).app(SECRET), "http://other.invalid".to_owned());
    let (mut login, mut service) = (good.clone(), good);
    (login.login_endpoint, service.endpoint) = (plain.clone(), Some(plain));
    for (app, setting) in [(login, "login_endpoint"), (service, "endpoint")] {
        let fault = Microsoft365::new(&app).map(drop).unwrap_err();
        assert_eq!(fault.to_string(), format!("{setting}: credentials are sent only over https"));
    }
}

#[test]
fn a_throttled_start_is_not_repeated_within_the_interval_and_the_type_is_read_once_it_is_enabled() {
    for status in [403, 429] {
        let (harness, cloud) = (JobHarness::new(), cloud([blob(10, &[1])]));
        let ingest = || harness.ingest(source(&cloud.app(SECRET)));
        cloud.intercept(
            "/start",
            |_| true,
            refusal(status, "429", "Too many frequent subscription start requests."),
        );
        for _ in 0..2 {
            assert!(ingest().notices.last().unwrap().message.contains("only every 15 minutes"));
        }
        assert_eq!(cloud.api.requests().iter().filter(|it| it.method == "POST").count(), 1);
        cloud.lock().data.is_subscribed = true;
        assert_eq!((ingest().notices, ids(&harness)), (vec![], vec![1]));
    }
}
