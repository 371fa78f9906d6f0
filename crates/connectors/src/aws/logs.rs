//! Amazon CloudWatch Logs.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fishweir_event::{Fault, FaultKind, Metadata, Timestamp, codec};
use serde::Deserialize;
use serde_json::{Value, json};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Api, Aws, Client, Session};
use crate::http::each_page;
use crate::jobs::{Job, Output, Run, Window, Windows};

const LOGS: Api = Api { name: "logs", variable: "CLOUDWATCH_LOGS", version: "1.1", target: "Logs_20140328" };
const MILLISECOND_NS: i64 = 1_000_000;
const VERSION: u8 = 1;
/// Before a group's name, the key of the time at which its last window was asked for.
const ASKED: &str = "asked/";
/// A stream with an event that came this late may be catching up, with older events behind that.
const LATE_MS: i64 = 5 * 60_000;
/// The service takes no event that is older.
const OLDEST_MS: i64 = 14 * 86_400_000;
const STREAMS_IN_A_REQUEST: usize = 100;

/// A job that reads log groups by the times of their events. It looks further back in a stream that is seen to be
/// catching up.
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
    #[serde(default)]
    ingestion_time: i64,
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

    /// Outputs each event that `input` finds, if `is_due` says so. That is also given the event's time and id.
    fn search(
        &self,
        client: &Client,
        mut input: Value,
        window: &mut Window,
        out: &mut Output<'_>,
        mut is_due: impl FnMut(&mut Window, &LogEvent<'_>, Timestamp, &[u8]) -> bool,
    ) -> Result<(), Fault> {
        self.filter_pattern
            .as_deref()
            .filter(|it| !it.is_empty())
            .inspect(|&it| input["filterPattern"] = it.into());
        each_page(|token| {
            token.inspect(|&token| input["nextToken"] = token.into());
            let reply = client.json("FilterLogEvents", &input, out.run().stop())?;
            let page: Page<'_> = reply.json()?;
            for event in &page.events {
                let time = Timestamp::from_nanos(event.timestamp.saturating_mul(MILLISECOND_NS));
                let id =
                    xxh3_64_with_seed(event.event_id.as_bytes(), xxh3_64(event.log_stream_name.as_bytes()));
                let text = event.message.trim_end_matches(['\r', '\n']);
                if !text.is_empty() && is_due(window, event, time, &id.to_le_bytes()) {
                    out.push(id, time, text.as_bytes());
                    out.push_field("log_stream", &event.log_stream_name);
                }
            }
            window.checkpoint(out)?;
            Ok(page.next_token)
        })
    }

    fn fetch(
        &self,
        client: &Client,
        group: &str,
        window: &mut Window,
        out: &mut Output<'_>,
    ) -> Result<(), Fault> {
        let (key, now_ms) = (format!("{ASKED}{group}"), millis(Timestamp::now()));
        let asked = out.run().cursor(&key).map(|saved| codec::decode_versioned(VERSION, &saved));
        let asked_ms = asked.transpose().map_err(codec::CodecError::into_fault)?.unwrap_or(i64::MAX);
        // The service says that it takes the end in, and has been seen to leave it out.
        let mut input = span(group, millis(window.start()), millis(window.end()));
        self.stream_prefix
            .as_deref()
            .filter(|it| !it.is_empty())
            .inspect(|&it| input["logStreamNamePrefix"] = it.into());
        let mut behind = BTreeSet::new();
        self.search(client, input, window, out, |window, event, time, id| {
            let is_late = event.ingestion_time > asked_ms.max(event.timestamp.saturating_add(LATE_MS));
            if is_late && !behind.contains(&*event.log_stream_name) {
                behind.insert(event.log_stream_name.to_string());
            }
            // The next look back would take one that has come during this search, so it is remembered for longer.
            if event.ingestion_time > now_ms && (window.start()..window.end()).contains(&time) {
                return window.is_unseen(time, id);
            }
            window.is_new(time, id)
        })?;
        for streams in Vec::from_iter(behind).chunks(STREAMS_IN_A_REQUEST) {
            self.look_back(client, group, streams.iter().cloned().collect(), asked_ms, window, out)?;
        }
        out.set_cursor(key, codec::encode_versioned(VERSION, &now_ms)?);
        Ok(())
    }

    /// Outputs the events of `streams` that lie before the window and came after `asked_ms`, which no earlier
    /// window can have had. It goes back in doubling steps, until each stream has shown one that came before.
    fn look_back(
        &self,
        client: &Client,
        group: &str,
        mut streams: BTreeSet<String>,
        asked_ms: i64,
        window: &mut Window,
        out: &mut Output<'_>,
    ) -> Result<(), Fault> {
        let (mut end_ms, mut step_ms) = (millis(window.start()), LATE_MS);
        let oldest_ms = asked_ms.saturating_sub(OLDEST_MS).max(0);
        while !streams.is_empty() && end_ms > oldest_ms {
            let start_ms = (end_ms - step_ms).max(oldest_ms);
            let mut input = span(group, start_ms, end_ms);
            input["logStreamNames"] = json!(streams);
            self.search(client, input, window, out, |window, event, time, id| {
                if event.ingestion_time <= asked_ms {
                    streams.remove(&*event.log_stream_name);
                }
                event.ingestion_time > asked_ms && window.is_unseen(time, id)
            })?;
            (end_ms, step_ms) = (start_ms, step_ms * 2);
        }
        Ok(())
    }
}

fn millis(time: Timestamp) -> i64 {
    time.as_nanos() / MILLISECOND_NS
}

fn span(group: &str, start_ms: i64, end_ms: i64) -> Value {
    json!({"logGroupName": group, "startTime": start_ms, "endTime": end_ms})
}

impl Job for CloudWatchLogs {
    fn run(&self, run: &Run) -> Result<(), Fault> {
        let client = self.session.client(&LOGS, run.stop())?;
        let groups = self.list(&client, run)?;
        run.task(|out| {
            let gone =
                run.cursors(ASKED).into_iter().filter(|(key, _)| !groups.contains_key(&key[ASKED.len()..]));
            gone.for_each(|(key, _)| out.remove_cursor(key));
            Ok(())
        })?;
        run.each(groups, |(group, found), out| {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_stable() {
        let saved = codec::encode_versioned(VERSION, &millis(Timestamp::from_nanos(3_000_000))).unwrap();
        assert_eq!((ASKED, &saved[..]), ("asked/", &[1, 6][..]));
    }
}
