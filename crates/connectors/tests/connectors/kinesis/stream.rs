//! A Kinesis stream, written from the service's model.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fishweir_event::Timestamp;
use fishweir_test_support::http::{Request, Response, Server};
use serde_json::{Value, json};

pub(super) fn now_s() -> f64 {
    (Timestamp::now().as_nanos() / 1_000_000) as f64 / 1000.0
}

#[derive(Default)]
pub(super) struct Shard {
    pub(super) parents: Vec<usize>,
    /// When each record arrived, and its data.
    pub(super) records: Vec<(f64, Vec<u8>)>,
    pub(super) has_expired: bool,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) shards: Vec<Shard>,
    pub(super) retention_hours: u32,
    /// The next calls for records from the first shard get these errors, or with an empty one, no records.
    pub(super) failures: VecDeque<&'static str>,
    pub(super) refusal: Option<&'static str>,
}

pub(super) struct Stream {
    pub(super) server: Server,
    state: Arc<Mutex<State>>,
}

/// A sequence number of 129 digits, the longest that Kinesis allows.
fn sequence(index: usize) -> String {
    format!("4{index:0128}")
}

fn error(code: &str) -> Response {
    Response::json(400, json!({ "__type": code, "message": "refused" }))
}

impl State {
    pub(super) fn put(&mut self, shard: usize, data: impl IntoIterator<Item: Into<Vec<u8>>>) {
        self.shards[shard].records.extend(data.into_iter().map(|data| (now_s() - 10.0, data.into())));
    }

    fn is_closed(&self, shard: usize) -> bool {
        self.shards.iter().any(|child| child.parents.contains(&shard))
    }

    fn answer(&mut self, request: &Request) -> Response {
        let input = request.json();
        let number = |text: &str| text.trim_start_matches("shardId-").parse::<usize>().unwrap();
        let output = match request.header("x-amz-target").trim_start_matches("Kinesis_20131202.") {
            _ if self.refusal.is_some() => return error(self.refusal.unwrap()),
            "DescribeStreamSummary" => json!({ "StreamDescriptionSummary": {
                "RetentionPeriodHours": self.retention_hours, "StreamCreationTimestamp": 1.7e9,
            }}),
            "ListShards" if input.get("StreamName").and(input.get("NextToken")).is_some() => {
                return error("InvalidArgumentException");
            }
            "ListShards" => self.list(input["NextToken"].as_str().map_or(0, number)),
            "GetShardIterator" => {
                let shard = number(input["ShardId"].as_str().unwrap());
                let given = || number(&input["StartingSequenceNumber"].as_str().unwrap()[1..]);
                let next = match input["ShardIteratorType"].as_str().unwrap() {
                    "TRIM_HORIZON" => 0,
                    "AT_SEQUENCE_NUMBER" => given(),
                    "AFTER_SEQUENCE_NUMBER" => given() + 1,
                    _ => self.shards[shard]
                        .records
                        .partition_point(|it| it.0 < input["Timestamp"].as_f64().unwrap()),
                };
                json!({ "ShardIterator": format!("{shard}/{next}") })
            }
            _ => {
                let (shard, next) = input["ShardIterator"].as_str().unwrap().split_once('/').unwrap();
                match (shard == "0").then(|| self.failures.pop_front()).flatten() {
                    Some("") => {
                        json!({ "Records": [], "NextShardIterator": input["ShardIterator"], "MillisBehindLatest": 60_000 })
                    }
                    Some(code) => return error(code),
                    None => self.page(number(shard), number(next)),
                }
            }
        };
        Response::json(200, output)
    }

    /// Children come first, three to a page.
    fn list(&self, first: usize) -> Value {
        let id = |shard: Option<&usize>| shard.map(|shard| format!("shardId-{shard:012}"));
        let listed = self.shards.iter().enumerate().rev().filter(|(_, shard)| !shard.has_expired);
        let page = listed.clone().skip(first).take(3).map(|(at, shard)| {
            json!({
                "ShardId": id(Some(&at)),
                "ParentShardId": id(shard.parents.first()),
                "AdjacentParentShardId": id(shard.parents.get(1)),
                "HashKeyRange": { "StartingHashKey": (at as u128 % 2 * (1 << 127)).to_string(), "EndingHashKey": (u128::MAX >> (1 - at % 2)).to_string() },
                "SequenceNumberRange": { "EndingSequenceNumber": self.is_closed(at).then(|| sequence(999)) },
            })
        });
        let next = (first + 3 < listed.count()).then(|| (first + 3).to_string());
        json!({ "Shards": page.collect::<Value>(), "NextToken": next })
    }

    fn page(&self, shard: usize, first: usize) -> Value {
        let all = &self.shards[shard].records;
        let end = all.len().min(first + 2);
        let records = (first..end).map(|at| {
            json!({
                "SequenceNumber": sequence(at),
                "ApproximateArrivalTimestamp": all[at].0,
                "Data": STANDARD.encode(&all[at].1),
                "PartitionKey": "outer",
            })
        });
        let next = (end < all.len() || !self.is_closed(shard)).then(|| format!("{shard}/{end}"));
        json!({ "Records": records.collect::<Value>(), "NextShardIterator": next, "MillisBehindLatest": 0 })
    }
}

impl Stream {
    /// Each shard is given by its parents.
    pub(super) fn new(shards: &[&[usize]]) -> Self {
        let shards =
            shards.iter().map(|parents| Shard { parents: parents.to_vec(), ..Shard::default() }).collect();
        let state = Arc::new(Mutex::new(State { shards, retention_hours: 24, ..State::default() }));
        let served = state.clone();
        Self { server: Server::start(move |request| served.lock().unwrap().answer(request)), state }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(super) fn calls(&self, action: &str) -> Vec<Value> {
        let requests = self.server.requests();
        requests.iter().filter(|it| it.header("x-amz-target").ends_with(action)).map(Request::json).collect()
    }
}
