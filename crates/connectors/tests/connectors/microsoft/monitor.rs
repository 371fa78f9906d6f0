use std::collections::BTreeSet;

use chrono::{DurationRound, TimeDelta};
use fishweir_connectors::microsoft::AzureMonitor;
use fishweir_event::NoticeKind;
use serde_json::Value;

use super::*;

const MACHINES: &str = "Microsoft.Compute/virtualMachines";
/// Each resource's group, type and name.
const RESOURCES: [(&str, &str, &str); 4] = [
    ("Web", MACHINES, "vm1"),
    ("Web", "Microsoft.Network/networkWatchers", "watcher"),
    ("Web", MACHINES, "deleted"),
    ("Data", MACHINES, "vm2"),
];
/// Each metric has the value 1 for each of this many disks, in the periods that have a sample.
const DISKS: usize = 12;

#[derive(Default)]
struct Samples {
    times: Vec<DateTime<Utc>>,
    /// A metric that fails within a reply that is a success, and its code.
    failing: Option<(&'static str, &'static str)>,
}

/// `Disk, Used` is hourly and needs its dimension. `M0` to `M20` are more than one request can take.
fn definitions(id: &str) -> Vec<Value> {
    let define = |name: String| {
        let is_disk = name.starts_with("Disk");
        let grains = if is_disk { &["PT1H", "P1D"][..] } else { &["PT1M", "PT5M", "PT1H"] };
        json!({
            "id": format!("{id}/providers/microsoft.insights/metricdefinitions/{name}"),
            "resourceId": id,
            "namespace": MACHINES,
            "name": { "value": name, "localizedValue": name },
            "isDimensionRequired": is_disk,
            "unit": "Percent",
            "primaryAggregationType": if is_disk { "Total" } else { "Average" },
            "supportedAggregationTypes": ["None", "Average", "Maximum", "Total"],
            "metricAvailabilities": grains.iter().map(|it| json!({ "timeGrain": it, "retention": "P93D" })).collect::<Value>(),
            "dimensions": [{ "value": "LUN", "localizedValue": "LUN" }],
        })
    };
    (0..21).map(|number| format!("M{number}")).chain(["Disk, Used".to_owned()]).map(define).collect()
}

fn answer(samples: &mut Samples, request: &Request) -> Response {
    let (path, version) = (request.path(), request.query("api-version").unwrap());
    if path == "/subscriptions/s1/resources" {
        // One a page, with an empty page at the end.
        let page: usize = request.query("$skiptoken").map_or(0, |page| page.parse().unwrap());
        let Some((group, kind, name)) = RESOURCES.get(page) else {
            return Response::json(200, json!({ "value": [] }));
        };
        let id = format!("/subscriptions/s1/resourceGroups/{group}/providers/{kind}/{name}");
        let next = format!("{}{path}?api-version={version}&%24skiptoken={}", request.origin(), page + 1);
        return Response::json(
            200,
            json!({ "value": [{ "id": id, "name": name, "type": kind }], "nextLink": next }),
        );
    }
    let Some((id, operation)) = path.split_once("/providers/Microsoft.Insights/") else {
        return refusal(404, "SubscriptionNotFound", "The subscription could not be found.");
    };
    assert_eq!(version, "2024-02-01");
    if id.ends_with("watcher") {
        let message = "Microsoft.Network/networkWatchers is not a supported platform metric namespace";
        Response::json(400, json!({ "code": "BadRequest", "message": message }))
    } else if id.ends_with("deleted") {
        refusal(404, "ResourceNotFound", "The resource was not found.")
    } else if operation == "metricDefinitions" {
        Response::json(200, json!({ "value": definitions(id) }))
    } else {
        values(samples, request, id)
    }
}

/// The specification does not say whether the end of a time span is included. Here it is.
fn values(samples: &Samples, request: &Request, id: &str) -> Response {
    let [timespan, interval, names, aggregation] =
        ["timespan", "interval", "metricnames", "aggregation"].map(|name| request.query(name).unwrap());
    let (start, end) = timespan.split_once('/').unwrap();
    let [start, end] = [start, end].map(|time| time.parse::<DateTime<Utc>>().unwrap());
    let grain = TimeDelta::minutes(if interval == "PT1H" { 60 } else { interval[2..3].parse().unwrap() });
    let (is_split, is_disk) =
        (request.query("$filter").is_some_and(|it| it == "LUN eq '*'"), names.contains("Disk"));
    if names.split(',').count() > 20
        || (is_disk && !(is_split && interval == "PT1H" && names.contains("Disk%2 Used")))
    {
        return refusal(400, "BadRequest", "The metrics cannot be read like this.");
    }
    let point = |time: DateTime<Utc>| {
        let mut point = json!({ "timeStamp": time.format("%FT%TZ").to_string() });
        if samples.times.iter().any(|sample| (time..time + grain).contains(sample)) {
            aggregation
                .split(',')
                .for_each(|word| point[word] = json!(if is_split { 1.0 } else { DISKS as f64 }));
        }
        point
    };
    let times = std::iter::successors(Some(start.duration_trunc(grain).unwrap()), |time| Some(*time + grain));
    let data: Value = times.take_while(|time| *time <= end).map(point).collect();
    let series = |lun: usize| {
        let dimension =
            json!({ "name": { "value": "lun", "localizedValue": "lun" }, "value": lun.to_string() });
        json!({ "metadatavalues": is_split.then_some(dimension).into_iter().collect::<Value>(), "data": data })
    };
    let count =
        if is_split { DISKS.min(request.query("top").map_or(10, |top| top.parse().unwrap())) } else { 1 };
    let metric = |name: &str| {
        let (name, code) =
            (name.replace("%2", ","), samples.failing.filter(|it| it.0 == name).map(|it| it.1));
        json!({
            "id": format!("{id}/providers/Microsoft.Insights/metrics/{name}"),
            "type": "Microsoft.Insights/metrics",
            "name": { "value": name, "localizedValue": name },
            "unit": "Percent",
            "errorCode": code.unwrap_or("Success"),
            "timeseries": (0..count).filter(|_| code.is_none()).map(series).collect::<Value>(),
        })
    };
    let value: Value = names.split(',').map(metric).collect();
    Response::json(
        200,
        json!({ "cost": 59, "timespan": timespan, "interval": interval, "namespace": MACHINES, "value": value }),
    )
}

fn cloud(minutes: &[u64]) -> Cloud<Samples> {
    Cloud::new(Samples { times: minutes.iter().copied().map(minutes_ago).collect(), failing: None }, answer)
}

fn source(app: &App, configure: impl FnOnce(&mut AzureMonitor)) -> Scheduled {
    let mut job = AzureMonitor::new(app).unwrap();
    (job.subscriptions, job.windows.backfill) = (vec!["s1".to_owned()], Duration::from_hours(4));
    configure(&mut job);
    Scheduled::new("job", job)
}

fn one_metric(job: &mut AzureMonitor) {
    (job.resource_groups, job.metrics) = (vec!["web".to_owned()], vec!["m3".to_owned()]);
}

/// Asserts that no point is repeated, and returns how many there are.
fn points(harness: &JobHarness) -> usize {
    let ids: BTreeSet<_> = harness.events().iter().map(|event| event["id"].to_string()).collect();
    assert_eq!(ids.len(), harness.events().len());
    ids.len()
}

#[test]
fn each_point_comes_once_through_paging_throttling_expiry_and_late_samples() {
    // The first lies at the end of the first window.
    let (harness, cloud) = (JobHarness::new(), cloud(&[185, 9]));
    cloud.throttle_and_expire("/metrics?", refusal(429, "TooManyRequests", "").header("retry-after", 1));
    let source =
        || source(&cloud.app(SECRET), |job| job.metrics = (0..21).map(|it| format!("M{it}")).collect());
    assert_eq!(harness.ingest(source()).notices, []);
    assert_eq!((points(&harness), cloud.lock().tokens), (2 * 21 * 2, 2));
    cloud.lock().data.times.push(minutes_ago(12));
    assert_eq!(harness.ingest(source()).notices, []);
    assert_eq!(points(&harness), 2 * 21 * 3);
}

#[test]
fn a_metric_gets_the_period_statistics_and_dimensions_that_it_has() {
    let (harness, cloud) = (JobHarness::new(), cloud(&[150]));
    harness.ingest(source(&cloud.app(SECRET), |job| {
        one_metric(job);
        job.metrics.push("Disk, Used".to_owned());
        (job.period, job.statistics) = (Duration::from_mins(2), ["sum", "count"].map(str::to_owned).into());
    }));
    assert_eq!(points(&harness), DISKS + 1);
    let all: Vec<Value> = harness.texts().iter().map(|text| serde_json::from_str(text).unwrap()).collect();
    let id = "/subscriptions/s1/resourcegroups/web/providers/microsoft.compute/virtualmachines/vm1";
    let time = cloud.lock().data.times[0]
        .duration_trunc(TimeDelta::minutes(5))
        .unwrap()
        .format("%FT%TZ")
        .to_string();
    let whole = json!({
        "time": time, "value": 12.0, "namespace": MACHINES, "name": "M3", "kind": "gauge", "statistic": "sum",
        "unit": "Percent", "period_s": 300, "dimensions": { "resource_id": id },
    });
    assert!(all.contains(&whole), "{all:?}");
    assert!(all.iter().any(|it| it["dimensions"]["lun"] == "11" && it["period_s"] == 3600));
    assert_eq!(json!([harness.events()[0]["host"], harness.events()[0]["source"]]), json!(["vm1", id]));
}

#[test]
fn a_restart_in_mid_run_neither_loses_nor_repeats() {
    let (harness, cloud) = (JobHarness::new(), cloud(&[220, 150, 10]));
    cloud.restart_in_mid_run(&harness, "/metrics?", || source(&cloud.app(SECRET), one_metric));
    assert_eq!(points(&harness), 3);
}

#[test]
fn a_metric_that_fails_within_a_good_reply_is_asked_for_again_unless_it_is_invalid() {
    for (code, expected) in [("InternalServerError", [2, 4]), ("InvalidSamplingType", [2, 2])] {
        let (harness, cloud) = (JobHarness::new(), cloud(&[220]));
        cloud.lock().data.failing = Some(("M1", code));
        let source =
            || source(&cloud.app(SECRET), |job| job.metrics = vec!["M1".to_owned(), "M2".to_owned()]);
        assert!(harness.ingest(source()).notices[0].message.contains(code));
        let first = points(&harness);
        cloud.lock().data.failing = None;
        assert_eq!(harness.ingest(source()).notices, []);
        assert_eq!([first, points(&harness)], expected);
    }
}

#[test]
fn a_name_that_matches_nothing_is_an_error_and_keeps_nothing_else_from_being_read() {
    let cloud = cloud(&[10]);
    let ingest = |mistake: fn(&mut AzureMonitor)| {
        let report = JobHarness::new().ingest(source(&cloud.app(SECRET), |job| {
            one_metric(job);
            mistake(job);
        }));
        (report.events, report.notices[0].message.clone())
    };
    let subscription = ingest(|job| job.subscriptions.insert(0, "s2".to_owned()));
    assert!(subscription.0 == 1 && subscription.1.starts_with("subscription s2: "), "{subscription:?}");
    let resource = ingest(|job| job.resources.push("/subscriptions/s1/deleted".to_owned()));
    assert!(resource.0 == 1 && resource.1.contains("ResourceNotFound"), "{resource:?}");
    assert!(ingest(|job| job.metrics = vec!["M99".to_owned()]).1.contains("check the names"));
}

#[test]
fn a_wrong_secret_gives_one_error() {
    cloud(&[]).assert_one_error_for_a_wrong_secret(|app| source(app, |_| {}));
}

#[test]
fn a_metric_that_gets_its_request_refused_holds_back_no_other() {
    let (harness, cloud) = (JobHarness::new(), cloud(&[220, 10]));
    let source = || {
        source(&cloud.app(SECRET), |job| {
            one_metric(job);
            job.metrics = (0..7).map(|it| format!("M{it}")).collect();
        })
    };
    let unknown = refusal(400, "BadRequest", "Failed to find metric configuration for provider");
    cloud.intercept("/metrics?", |_| true, unknown.clone());
    assert_eq!(harness.ingest(source()).notice_count(NoticeKind::Lost), 0);
    cloud.intercept("M5", |_| true, unknown);
    let notices = harness.ingest(source()).notices;
    assert!(
        notices[0].kind == NoticeKind::Lost && notices[0].message.contains("refused for M5"),
        "{notices:?}"
    );
    assert_eq!((points(&harness), harness.outcomes()), (6 * 2, vec![Outcome::Failed, Outcome::Succeeded]));
}
