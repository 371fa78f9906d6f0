//! Amazon CloudWatch metrics.

use std::collections::BTreeSet;
use std::time::Duration;

use fishweir_event::{Fault, Metadata, NoticeKind, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Aws;
use super::client::{Api, Client, Session};
use crate::cloud::each_page;
use crate::fault::{misconfigured, temporary};
use crate::jobs::{Job, Metric, Output, Run, Window, Windows};

const CLOUDWATCH: Api = Api {
    name: "monitoring",
    variable: "CLOUDWATCH",
    version: "1.0",
    target: "GraniteServiceVersion20100801",
};
/// Each statistic's name in a metric event, and in CloudWatch.
const STATISTICS: [(&str, &str); 5] = [
    ("average", "Average"),
    ("minimum", "Minimum"),
    ("maximum", "Maximum"),
    ("sum", "Sum"),
    ("count", "SampleCount"),
];
/// The most series in one request.
const QUERY_LIMIT: usize = 500;
/// A reader that is less than this far behind lists only the metrics with points in the last three hours, which
/// avoids paying for the others.
const RECENT: Duration = Duration::from_hours(2);
/// CloudWatch does not list a metric that has had no point for longer than this.
const LISTING_RETENTION: Duration = Duration::from_hours(14 * 24);
const SECOND_NS: i64 = 1_000_000_000;

/// A job that reads every metric of some namespaces, as an event for each statistic of each period.
#[non_exhaustive]
pub struct CloudWatchMetrics {
    session: Session,
    namespaces: BTreeSet<String>,
    statistics: BTreeSet<(String, String)>,
    period: Duration,
    /// The names of the metrics to read. By default, all.
    pub metrics: Vec<String>,
    /// The dimensions that a metric must have, each with its value, or with `*` for any.
    pub dimensions: Vec<(String, String)>,
    /// How time is read. By default it lags by ten minutes and overlaps by twenty, since a new metric can take
    /// fifteen to be listed. The step and the retention follow from the period.
    pub windows: Windows,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Dimension {
    name: String,
    value: String,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedMetric {
    namespace: String,
    metric_name: String,
    #[serde(default)]
    dimensions: Vec<Dimension>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Page {
    metrics: Vec<ListedMetric>,
    metric_data_results: Vec<Points>,
    next_token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Points {
    id: String,
    status_code: String,
    timestamps: Vec<f64>,
    values: Vec<Value>,
}

/// Our name and CloudWatch's for a statistic, which may be given by either.
fn statistic(given: &str) -> Result<(String, String), Fault> {
    let given = given.trim().to_ascii_lowercase();
    let known =
        STATISTICS.iter().find(|(ours, theirs)| *ours == given || theirs.eq_ignore_ascii_case(&given));
    let rank = given.strip_prefix('p').and_then(|rank| rank.parse().ok());
    match known {
        Some(&(ours, theirs)) => Ok((ours.to_owned(), theirs.to_owned())),
        None if rank.is_some_and(|rank: f64| (0.0..=100.0).contains(&rank)) => Ok((given.clone(), given)),
        None => {
            let expected = "use average, minimum, maximum, sum, count, or a percentile such as p99";
            Err(misconfigured(format!("statistics: {given:?} is unknown: {expected}")))
        }
    }
}

impl CloudWatchMetrics {
    /// Reads the average, minimum, maximum, sum and count of each five minutes.
    ///
    /// # Errors
    ///
    /// If a setting is not valid. The message begins with its name.
    pub fn new(aws: &Aws, namespaces: impl IntoIterator<Item: Into<String>>) -> Result<Self, Fault> {
        let namespaces: BTreeSet<String> = namespaces.into_iter().map(Into::into).collect();
        if namespaces.is_empty() || namespaces.contains("") {
            return Err(misconfigured("namespaces: it needs some, such as AWS/EC2"));
        }
        let (lag, overlap) = (Duration::from_mins(10), Duration::from_mins(20));
        Ok(Self {
            session: Session::new(aws)?,
            namespaces,
            statistics: STATISTICS.map(|(ours, theirs)| (ours.to_owned(), theirs.to_owned())).into(),
            period: Duration::from_mins(5),
            metrics: Vec::new(),
            dimensions: Vec::new(),
            // AWS charges for each request, whatever its span, so a recheck is made in one.
            windows: Windows { lag, overlap, slice: Duration::from_hours(5), ..Windows::for_metrics() },
        })
    }

    /// Sets the statistics: `average`, `minimum`, `maximum`, `sum`, `count`, and percentiles such as `p99`.
    ///
    /// # Errors
    ///
    /// If one is unknown, or there are none or over 500.
    pub fn statistics(self, statistics: &[impl AsRef<str>]) -> Result<Self, Fault> {
        if !(1..=QUERY_LIMIT).contains(&statistics.len()) {
            return Err(misconfigured("statistics: give from 1 to 500"));
        }
        let statistics = statistics.iter().map(|it| statistic(it.as_ref())).collect::<Result<_, _>>()?;
        Ok(Self { statistics, ..self })
    }

    /// Sets the time that one point covers.
    ///
    /// # Errors
    ///
    /// Unless it is a whole number of minutes, up to a day.
    pub fn period(self, period: Duration) -> Result<Self, Fault> {
        if !(1..=24 * 60).map(Duration::from_mins).any(|allowed| allowed == period) {
            return Err(misconfigured("period: it is a whole number of minutes, up to a day"));
        }
        Ok(Self { period, ..self })
    }

    fn list(
        &self,
        client: &Client,
        namespace: &str,
        is_recent: bool,
        run: &Run,
    ) -> Result<Vec<ListedMetric>, Fault> {
        let mut input = json!({"Namespace": namespace});
        if is_recent {
            input["RecentlyActive"] = "PT3H".into();
        }
        let filter = |(name, value): &(String, String)| match value.as_str() {
            "*" => json!({"Name": name}),
            _ => json!({"Name": name, "Value": value}),
        };
        if !self.dimensions.is_empty() {
            input["Dimensions"] = self.dimensions.iter().map(filter).collect();
        }
        let mut listed = BTreeSet::new();
        each_page(|token| {
            token.inspect(|&token| input["NextToken"] = token.into());
            let page: Page = client.json("ListMetrics", &input, run.stop())?.json()?;
            let is_wanted =
                |it: &ListedMetric| self.metrics.is_empty() || self.metrics.contains(&it.metric_name);
            listed.extend(page.metrics.into_iter().filter(is_wanted));
            Ok(page.next_token)
        })?;
        Ok(listed.into_iter().collect())
    }

    /// Fetches as many metrics as fit in one request. Returns how many series are incomplete.
    fn fetch(
        &self,
        client: &Client,
        listed: &[ListedMetric],
        window: &mut Window,
        out: &mut Output<'_>,
    ) -> Result<usize, Fault> {
        let (mut series, mut queries) = (Vec::new(), Vec::new());
        for it in listed {
            let metric = Metric::new(&it.namespace, &it.metric_name).period(self.period);
            let metric =
                it.dimensions.iter().fold(metric, |metric, it| metric.dimension(&it.name, &it.value));
            for (ours, theirs) in &self.statistics {
                let stat = json!({"Metric": it, "Period": self.period.as_secs(), "Stat": theirs});
                queries.push(json!({"Id": format!("m{}", series.len()), "MetricStat": stat}));
                series.push(metric.clone().statistic(ours));
            }
        }
        let [start, end] = [window.start(), window.end()].map(|time| time.as_nanos() / SECOND_NS);
        let mut input = json!({"MetricDataQueries": queries, "StartTime": start, "EndTime": end, "ScanBy": "TimestampAscending"});
        let (mut failed, mut forbidden) = (BTreeSet::new(), BTreeSet::new());
        each_page(|token| {
            token.inspect(|&token| input["NextToken"] = token.into());
            let page: Page = client.json("GetMetricData", &input, out.run().stop())?.json()?;
            for points in page.metric_data_results {
                let metric = points.id.strip_prefix('m').and_then(|at| series.get(at.parse::<usize>().ok()?));
                let Some(metric) = metric else { continue };
                for (second, value) in points.timestamps.into_iter().zip(points.values) {
                    let time = Timestamp::from_nanos((second as i64).saturating_mul(SECOND_NS));
                    if window.is_new(time, &metric.id()) {
                        out.push_metric(metric, time, value);
                    }
                }
                // These failures come in a successful reply.
                match points.status_code.as_str() {
                    "InternalError" => drop(failed.insert(points.id)),
                    "PartialData" if page.next_token.is_none() => drop(failed.insert(points.id)),
                    "Forbidden" => drop(forbidden.insert(points.id)),
                    _ => {}
                }
            }
            window.checkpoint(out)?;
            Ok(page.next_token)
        })?;
        // Retrying until the permission is granted would hold back the namespace's other metrics.
        if let Some(first) = listed.first().filter(|_| !forbidden.is_empty()) {
            let (count, start, end) = (forbidden.len(), window.start(), window.end());
            let message = format!("reading {count} series from {start} to {end} is forbidden");
            out.gap(&first.namespace, message);
        }
        Ok(failed.len())
    }

    fn read(
        &self,
        client: &Client,
        windows: &Windows,
        namespace: &str,
        out: &mut Output<'_>,
    ) -> Result<(), Fault> {
        out.begin(Metadata::new(&client.region, namespace, "aws:cloudwatch"));
        let mut known = None;
        windows.read(namespace, out, |window, out| {
            let (run, age) = (out.run(), out.run().started().since(window.first_unread()));
            if known.is_none() && age > LISTING_RETENTION {
                let message =
                    "it is over two weeks behind, and metrics that have been silent so long are not listed";
                out.notice(NoticeKind::Note, namespace, message);
            }
            let listed = match &known {
                Some(listed) => listed,
                None => known.insert(self.list(client, namespace, age < RECENT, run)?),
            };
            let mut incomplete = 0;
            for some in listed.chunks(QUERY_LIMIT / self.statistics.len()) {
                incomplete += self.fetch(client, some, window, out)?;
            }
            if incomplete > 0 {
                return Err(temporary(format!(
                    "CloudWatch failed to give {incomplete} series; they are asked for again"
                )));
            }
            Ok(())
        })
    }
}

impl Job for CloudWatchMetrics {
    fn run(&self, run: &Run) -> Result<(), Fault> {
        let client = self.session.client(&CLOUDWATCH, None, run.stop())?;
        let days = match self.period.as_secs() {
            seconds if seconds.is_multiple_of(3600) => 455,
            seconds if seconds.is_multiple_of(300) => 63,
            _ => 15,
        };
        // An hour is taken off, because a request that begins even a moment before the retention gets no points at all.
        let retention = Some(Duration::from_hours(days * 24 - 1));
        let windows = Windows { step: self.period, retention, ..self.windows.clone() };
        run.each(&self.namespaces, |it, out| {
            self.read(&client, &windows, it, out).map_err(|fault| fault.at(it))
        })?;
        windows.forget_stale(run)
    }

    fn kind(&self) -> &str {
        "aws_cloudwatch_metrics"
    }
}
