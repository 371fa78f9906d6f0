//! The three calls that reading log groups takes. Times are in milliseconds since the epoch.

use std::borrow::Cow;
use std::ops::Range;

use fishweir_event::Fault;
use fishweir_event::source::StopSignal;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::aws::{Api, Client, Session, error_code};
use crate::http::{Reply, each_page};

const LOGS: Api = Api { name: "logs", variable: "CLOUDWATCH_LOGS", version: "1.1", target: "Logs_20140328" };

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Group {
    pub(super) log_group_name: String,
    pub(super) retention_in_days: Option<u32>,
    log_group_class: Option<String>,
}

/// It has neither time until it has an event, and both can be an hour old.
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

fn is_denial(reply: &Reply) -> bool {
    error_code(reply).starts_with("AccessDenied")
}

impl<'a> Logs<'a> {
    pub(super) fn new(
        session: &Session,
        filter_pattern: Option<&'a str>,
        stop: &'a StopSignal,
    ) -> Result<Self, Fault> {
        let filter_pattern = filter_pattern.filter(|it| !it.is_empty());
        Ok(Self { client: session.client(&LOGS, stop)?, filter_pattern, stop })
    }

    /// Gives each page to `take`, while that wants more. The inner error is a reply that refused.
    fn pages(
        &self,
        action: &str,
        mut input: Value,
        mut take: impl FnMut(Page<'_>) -> Result<bool, Fault>,
    ) -> Result<Result<(), Reply>, Fault> {
        let mut refusal = Ok(());
        each_page(|token| {
            token.inspect(|&token| input["nextToken"] = token.into());
            let reply = self.client.service.try_send(&self.client.json_request(action, &input), self.stop)?;
            let Ok(reply) = reply.map_err(|reply| refusal = Err(reply)) else { return Ok(None) };
            let mut page: Page<'_> = reply.json()?;
            let next = page.next_token.take();
            Ok(take(page)?.then_some(next).flatten())
        })?;
        Ok(refusal)
    }

    fn refusal(&self, reply: &Reply) -> Fault {
        self.client.service.refusal(reply)
    }

    /// Gives `take` the groups whose names begin with `prefix`, while it wants more.
    pub(super) fn groups(&self, prefix: &str, mut take: impl FnMut(Vec<Group>) -> bool) -> Result<(), Fault> {
        let input = if prefix.is_empty() { json!({}) } else { json!({"logGroupNamePrefix": prefix}) };
        self.pages("DescribeLogGroups", input, |page| Ok(take(page.log_groups)))?
            .map_err(|it| self.refusal(&it))
    }

    /// Some classes, such as Infrequent Access, cannot be searched. AWS adds classes, so the service is asked.
    pub(super) fn why_unsearchable(&self, group: &Group) -> Result<Option<String>, Fault> {
        let Some(class) = group.log_group_class.as_ref().filter(|class| *class != "STANDARD") else {
            return Ok(None);
        };
        let input = json!({"logGroupName": group.log_group_name, "startTime": 0, "endTime": 1});
        match self.pages("FilterLogEvents", input, |_| Ok(false))? {
            Ok(()) => Ok(None),
            Err(reply) if is_denial(&reply) => Err(self.refusal(&reply)),
            Err(reply) => Ok(Some(format!("its class {class} cannot be read ({})", self.refusal(&reply)))),
        }
    }

    /// Gives `take` the streams of `group`, those with the latest events first, while it wants more. The inner error
    /// is the want of a permission.
    pub(super) fn streams(
        &self,
        group: &str,
        mut take: impl FnMut(Vec<Stream>) -> Result<bool, Fault>,
    ) -> Result<Result<(), Fault>, Fault> {
        let input = json!({"logGroupName": group, "orderBy": "LastEventTime", "descending": true});
        match self.pages("DescribeLogStreams", input, |page| take(page.log_streams))? {
            Err(reply) if !is_denial(&reply) => Err(self.refusal(&reply)),
            listed => Ok(listed.map_err(|reply| self.refusal(&reply))),
        }
    }

    /// Gives `take` each page of the events in `span`. The service says that it takes the end in, and has been seen
    /// to leave it out.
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
        let searched = self.pages("FilterLogEvents", input, |page| take(&page.events).map(|()| true))?;
        searched.map_err(|reply| self.refusal(&reply))
    }
}
