//! Amazon CloudWatch Logs.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use fishweir_event::{Fault, FaultKind, Metadata, Timestamp};
use serde::Deserialize;
use serde_json::json;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Api, Aws, Client, Session};
use crate::http::each_page;
use crate::jobs::{Job, Output, Run, Window, Windows};

const LOGS: Api = Api { name: "logs", variable: "CLOUDWATCH_LOGS", version: "1.1", target: "Logs_20140328" };
const MILLISECOND_NS: i64 = 1_000_000;

/// A job that reads log groups by the times of their events.
#[non_exhaustive]
pub struct CloudWatchLogs {
    session: Session,
    groups: Vec<String>,
    /// Only streams whose names begin with this are read.
    pub stream_prefix: Option<String>,
    /// Only events that match this, in CloudWatch's own syntax, are read.
    pub filter_pattern: Option<String>,
    /// How time is read. By default it lags by a minute. The retention is each group's own.
    pub windows: Windows,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    log_group_name: String,
    retention_in_days: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogEvent<'a> {
    #[serde(borrow)]
    event_id: Cow<'a, str>,
    #[serde(borrow, default)]
    log_stream_name: Cow<'a, str>,
    #[serde(borrow, default)]
    message: Cow<'a, str>,
    timestamp: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Page<'a> {
    log_groups: Vec<Group>,
    #[serde(borrow)]
    events: Vec<LogEvent<'a>>,
    next_token: Option<String>,
}

impl CloudWatchLogs {
    /// Reads `groups`. One that ends in `*` stands for all whose names begin so, whenever they are made.
    ///
    /// # Errors
    ///
    /// If a setting is not valid. The message begins with its name.
    pub fn new(aws: &Aws, groups: impl IntoIterator<Item: Into<String>>) -> Result<Self, Fault> {
        let groups: Vec<String> = groups.into_iter().map(Into::into).collect();
        let is_bad = |group: &String| {
            group.is_empty() || group.strip_suffix('*').unwrap_or(group).contains(['*', ':'])
        };
        if groups.is_empty() || groups.iter().any(is_bad) {
            let expected = "groups: expected names, each of which may end in *, such as /aws/lambda/*";
            return Err(Fault::new(FaultKind::Config, expected));
        }
        let windows =
            Windows { lag: Duration::from_mins(1), slice: Duration::from_mins(30), ..Windows::default() };
        Ok(Self { session: Session::new(aws)?, groups, stream_prefix: None, filter_pattern: None, windows })
    }

    /// Each group with its retention in days, or with nothing if it was named and is not there.
    fn list(&self, client: &Client, run: &Run) -> Result<BTreeMap<String, Option<Option<u32>>>, Fault> {
        let mut found = BTreeMap::new();
        for given in &self.groups {
            let (prefix, is_name) = (given.trim_end_matches('*'), !given.ends_with('*'));
            let mut input = if prefix.is_empty() { json!({}) } else { json!({"logGroupNamePrefix": prefix}) };
            if is_name {
                found.entry(given.clone()).or_default();
            }
            each_page(|token| {
                token.inspect(|&token| input["nextToken"] = token.into());
                let reply = client.json("DescribeLogGroups", &input, run.stop())?;
                let page: Page<'_> = reply.json()?;
                let wanted = page.log_groups.into_iter().filter(|it| !is_name || it.log_group_name == *given);
                found.extend(wanted.map(|it| (it.log_group_name, Some(it.retention_in_days))));
                Ok(page.next_token.filter(|_| !is_name || found.get(given) == Some(&None)))
            })?;
        }
        Ok(found)
    }

    fn fetch(
        &self,
        client: &Client,
        group: &str,
        window: &mut Window,
        out: &mut Output<'_>,
    ) -> Result<(), Fault> {
        let span = [window.start(), window.inclusive_end(Duration::from_millis(1))];
        let [start, end] = span.map(|time| time.as_nanos() / MILLISECOND_NS);
        let mut input = json!({"logGroupName": group, "startTime": start, "endTime": end});
        for (name, value) in
            [("logStreamNamePrefix", &self.stream_prefix), ("filterPattern", &self.filter_pattern)]
        {
            value.as_deref().filter(|it| !it.is_empty()).inspect(|&value| input[name] = value.into());
        }
        each_page(|token| {
            token.inspect(|&token| input["nextToken"] = token.into());
            let reply = client.json("FilterLogEvents", &input, out.run().stop())?;
            let page: Page<'_> = reply.json()?;
            for event in &page.events {
                let time = Timestamp::from_nanos(event.timestamp.saturating_mul(MILLISECOND_NS));
                let id =
                    xxh3_64_with_seed(event.event_id.as_bytes(), xxh3_64(event.log_stream_name.as_bytes()));
                let text = event.message.trim_end_matches(['\r', '\n']);
                if !text.is_empty() && window.is_new(time, &id.to_le_bytes()) {
                    out.push(id, time, text.as_bytes());
                    out.push_field("log_stream", &event.log_stream_name);
                }
            }
            window.checkpoint(out)?;
            Ok(page.next_token)
        })
    }
}

impl Job for CloudWatchLogs {
    fn run(&self, run: &Run) -> Result<(), Fault> {
        let client = self.session.client(&LOGS, run.stop())?;
        run.each(self.list(&client, run)?, |(group, found), out| {
            let missing =
                || Fault::new(FaultKind::Temporary, format!("{} has no log group {group}", client.region));
            let retention = found.ok_or_else(missing)?.map(|days| Duration::from_hours(24 * u64::from(days)));
            out.begin(Metadata::new(&client.region, &group, "aws:cloudwatchlogs"));
            Windows { retention, ..self.windows.clone() }
                .read(&group, out, |window, out| self.fetch(&client, &group, window, out))
                .map_err(|fault| fault.at(&group))
        })?;
        self.windows.forget_stale(run)
    }

    fn kind(&self) -> &str {
        "aws_cloudwatch_logs"
    }
}
