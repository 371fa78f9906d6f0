//! The four calls that reading a stream takes.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::time::Duration;

use fishweir_event::source::StopSignal;
use fishweir_event::{Fault, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::cursor::Cursor;
use super::plan::{Listed, Survey};
use crate::aws::{Api, Client, Session, error_code};
use crate::http::{Reply, each_page};
use crate::stream::Setback;

const KINESIS: Api = Api { name: "kinesis", variable: "KINESIS", version: "1.1", target: "Kinesis_20131202" };
const TIMEOUT: Duration = Duration::from_mins(1);

/// From seconds since the epoch, which the service gives to the millisecond.
pub(super) fn time(seconds: f64) -> Timestamp {
    Timestamp::from_nanos(((seconds * 1000.0).round() as i64).saturating_mul(1_000_000))
}

fn hash_keys(range: &Value) -> Option<RangeInclusive<u128>> {
    let [first, last] = ["StartingHashKey", "EndingHashKey"].map(|name| range[name].as_str()?.parse().ok());
    Some(first?..=last?)
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Page<'a> {
    #[serde(borrow)]
    pub(super) records: Vec<Record<'a>>,
    /// Absent once a closed shard has been read to its end.
    pub(super) next_shard_iterator: Option<String>,
    pub(super) millis_behind_latest: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Record<'a> {
    #[serde(borrow)]
    pub(super) sequence_number: Cow<'a, str>,
    #[serde(borrow)]
    pub(super) data: Cow<'a, str>,
    #[serde(borrow, default)]
    pub(super) partition_key: Cow<'a, str>,
    pub(super) approximate_arrival_timestamp: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Shards {
    shards: Vec<Shard>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Shard {
    shard_id: String,
    parent_shard_id: Option<String>,
    adjacent_parent_shard_id: Option<String>,
    sequence_number_range: Value,
    #[serde(default)]
    hash_key_range: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Described {
    stream_description_summary: Summary,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Summary {
    retention_period_hours: u32,
    stream_creation_timestamp: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Granted {
    shard_iterator: String,
}

pub(super) struct Stream {
    client: Client,
    /// Or its ARN.
    name: String,
    stop: StopSignal,
}

impl Stream {
    pub(super) fn new(session: &Session, name: &str, stop: &StopSignal) -> Result<Self, Fault> {
        let mut client = session.client(&KINESIS, stop)?;
        client.service = client.service.patience(1, TIMEOUT).leaving_throttling();
        Ok(Self { client, name: name.to_owned(), stop: stop.clone() })
    }

    /// Every call takes an ARN, but one that has a token or an iterator refuses a name.
    fn call(&self, action: &str, mut input: Value) -> Result<Result<Reply, Reply>, Fault> {
        if self.name.starts_with("arn:") {
            input["StreamARN"] = json!(self.name);
        } else if input.get("NextToken").or(input.get("ShardIterator")).is_none() {
            input["StreamName"] = json!(self.name);
        }
        self.client.service.try_send(&self.client.json_request(action, &input), &self.stop)
    }

    fn refused(&self, reply: &Reply) -> Setback {
        Setback::of(&self.client.service, reply)
    }

    /// What is wrong with one shard need not be with the rest.
    fn refused_for_shard(&self, reply: &Reply) -> Setback {
        match error_code(reply).as_str() {
            "InvalidArgumentException" | "ResourceNotFoundException" => {
                self.client.service.refusal(reply).into()
            }
            _ => self.refused(reply),
        }
    }

    pub(super) fn survey(&self) -> Result<Survey, Setback> {
        let described =
            self.call("DescribeStreamSummary", json!({}))?.map_err(|reply| self.refused(&reply))?;
        let summary = described.json::<Described>()?.stream_description_summary;
        let (mut shards, mut refusal) = (Vec::new(), None);
        each_page(|token| {
            let reply =
                self.call("ListShards", token.map_or(json!({}), |token| json!({ "NextToken": token })))?;
            let Ok(reply) = reply.map_err(|reply| refusal = Some(self.refused(&reply))) else {
                return Ok(None);
            };
            let page: Shards = reply.json()?;
            shards.extend(page.shards.into_iter().map(|shard| Listed {
                id: shard.shard_id,
                parents: shard.parent_shard_id.into_iter().chain(shard.adjacent_parent_shard_id).collect(),
                is_closed: shard.sequence_number_range["EndingSequenceNumber"].is_string(),
                hash_keys: hash_keys(&shard.hash_key_range),
            }));
            Ok(page.next_token)
        })?;
        let retention = Duration::from_hours(summary.retention_period_hours.into());
        refusal
            .map_or(Ok(Survey { created: time(summary.stream_creation_timestamp), retention, shards }), Err)
    }

    /// An iterator at `cursor`, or if that has seen no record, at `start` or else the oldest.
    pub(super) fn iterator(
        &self,
        shard: &str,
        cursor: &Cursor,
        start: Option<Timestamp>,
    ) -> Result<String, Setback> {
        let mut input = match (cursor.sequence.as_str(), start) {
            ("", None) => json!({ "ShardIteratorType": "TRIM_HORIZON" }),
            ("", Some(start)) => {
                json!({ "ShardIteratorType": "AT_TIMESTAMP", "Timestamp": start.as_nanos() / 1_000_000_000 })
            }
            (sequence, _) => {
                let kind =
                    if cursor.taken.is_some() { "AT_SEQUENCE_NUMBER" } else { "AFTER_SEQUENCE_NUMBER" };
                json!({ "ShardIteratorType": kind, "StartingSequenceNumber": sequence })
            }
        };
        input["ShardId"] = json!(shard);
        let reply = self.call("GetShardIterator", input)?.map_err(|reply| self.refused_for_shard(&reply))?;
        Ok(reply.json::<Granted>()?.shard_iterator)
    }

    /// A reply that holds a [`Page`], or `None` if `iterator` has expired.
    pub(super) fn records(&self, iterator: &str) -> Result<Option<Reply>, Setback> {
        match self.call("GetRecords", json!({ "ShardIterator": iterator }))? {
            Ok(reply) => Ok(Some(reply)),
            Err(reply) if error_code(&reply) == "ExpiredIteratorException" => Ok(None),
            Err(reply) => Err(self.refused_for_shard(&reply)),
        }
    }
}
