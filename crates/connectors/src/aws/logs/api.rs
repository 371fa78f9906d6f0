//! The three API calls that reading log groups needs. Times are in milliseconds since the epoch.

use std::borrow::Cow;
use std::ops::Range;

use fishweir_event::Fault;
use fishweir_event::source::StopSignal;
use serde::Deserialize;
use serde_json::{Value, json};

use super::CloudWatchLogs;
use crate::aws::client::errors::error_code;
use crate::aws::client::{Api, Client};
use crate::cloud::{RequestError, each_page};

const LOGS: Api = Api { name: "logs", variable: "CLOUDWATCH_LOGS", version: "1.1", target: "Logs_20140328" };

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Group {
    pub(super) log_group_name: String,
    pub(super) retention_in_days: Option<u32>,
    log_group_class: Option<String>,
}

/// A log stream. Both times are absent until it has an event, and both can be an hour out of date.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Stream {
    pub(super) log_stream_name: String,
    pub(super) last_event_timestamp: Option<i64>,
    pub(super) last_ingestion_time: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LogEvent<'a> {
    #[serde(borrow)]
    pub(super) event_id: Cow<'a, str>,
    #[serde(borrow, default)]
    pub(super) log_stream_name: Cow<'a, str>,
    #[serde(borrow, default)]
    pub(super) message: Cow<'a, str>,
    pub(super) timestamp: i64,
    #[serde(default)]
    pub(super) ingestion_time: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Page<'a> {
    log_groups: Vec<Group>,
    log_streams: Vec<Stream>,
    #[serde(borrow)]
    events: Vec<LogEvent<'a>>,
    next_token: Option<String>,
}

/// The streams that a search covers.
pub(super) enum Streams<'a> {
    WithPrefix(&'a str),
    /// Up to 100.
    Named(Vec<String>),
}

pub(super) struct Logs<'a> {
    pub(super) client: Client,
    pub(super) filter_pattern: Option<&'a str>,
    stop: &'a StopSignal,
}

fn is_denial(error: &RequestError) -> bool {
    error.reply().is_some_and(|reply| error_code(reply).starts_with("AccessDenied"))
}

impl<'a> Logs<'a> {
    pub(super) fn new(job: &'a CloudWatchLogs, stop: &'a StopSignal) -> Result<Self, Fault> {
        let filter_pattern = job.filter_pattern.as_deref().filter(|it| !it.is_empty());
        Ok(Self { client: job.session.client(&LOGS, None, stop)?, filter_pattern, stop })
    }

    /// Passes each page to `take`, until that returns false.
    fn pages(
        &self,
        action: &str,
        mut input: Value,
        mut take: impl FnMut(Page<'_>) -> Result<bool, Fault>,
    ) -> Result<(), RequestError> {
        each_page(|token| {
            token.inspect(|&token| input["nextToken"] = token.into());
            let reply = self.client.json(action, &input, self.stop)?;
            let mut page: Page<'_> = reply.json()?;
            let next = page.next_token.take();
            Ok(take(page)?.then_some(next).flatten())
        })
    }

    /// Passes the groups whose names begin with `prefix` to `take`, until that returns false.
    pub(super) fn groups(&self, prefix: &str, mut take: impl FnMut(Vec<Group>) -> bool) -> Result<(), Fault> {
        let input = if prefix.is_empty() { json!({}) } else { json!({"logGroupNamePrefix": prefix}) };
        Ok(self.pages("DescribeLogGroups", input, |page| Ok(take(page.log_groups)))?)
    }

    /// Some classes of group, such as Infrequent Access, cannot be searched. AWS keeps adding classes, so this
    /// tries a search instead of keeping a list.
    pub(super) fn why_unsearchable(&self, group: &Group) -> Result<Option<String>, Fault> {
        let Some(class) = group.log_group_class.as_ref().filter(|class| *class != "STANDARD") else {
            return Ok(None);
        };
        let input = json!({"logGroupName": group.log_group_name, "startTime": 0, "endTime": 1});
        match self.pages("FilterLogEvents", input, |_| Ok(false)) {
            Ok(()) => Ok(None),
            Err(error) if is_denial(&error) => Err(error.into()),
            Err(RequestError::Refused(fault, _)) => {
                Ok(Some(format!("its class {class} cannot be read ({fault})")))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Passes the streams of `group` to `take`, those with the latest events first, until that returns false. The
    /// inner error is a missing permission.
    pub(super) fn streams(
        &self,
        group: &str,
        mut take: impl FnMut(Vec<Stream>) -> Result<bool, Fault>,
    ) -> Result<Result<(), Fault>, Fault> {
        let input = json!({"logGroupName": group, "orderBy": "LastEventTime", "descending": true});
        match self.pages("DescribeLogStreams", input, |page| take(page.log_streams)) {
            Err(error) if !is_denial(&error) => Err(error.into()),
            listed => Ok(listed.map_err(Fault::from)),
        }
    }

    /// Passes each page of the events in `span` to `take`. AWS documents the end as inclusive, but it has been
    /// seen to be exclusive.
    pub(super) fn search(
        &self,
        group: &str,
        streams: Streams<'_>,
        span: Range<i64>,
        mut take: impl FnMut(&[LogEvent<'_>]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut input = json!({"logGroupName": group, "startTime": span.start, "endTime": span.end});
        self.filter_pattern.inspect(|&it| input["filterPattern"] = it.into());
        match streams {
            Streams::WithPrefix("") => {}
            Streams::WithPrefix(prefix) => input["logStreamNamePrefix"] = prefix.into(),
            Streams::Named(names) => input["logStreamNames"] = names.into(),
        }
        Ok(self.pages("FilterLogEvents", input, |page| take(&page.events).map(|()| true))?)
    }
}
