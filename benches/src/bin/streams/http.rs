//! Kinesis and Pub/Sub, beside ureq with serde_json and base64. The bare client signs nothing.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fishweir::connectors::Secret;
use fishweir::connectors::aws::{Aws, Keys, Kinesis};
use fishweir::connectors::google::{Google, PubSub};
use fishweir_benches::stopwatch::Stopwatch;
use fishweir_test_support::http::{Response, Server};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::Agent;

use crate::{Bench, Case, LINES};

const SUBSCRIPTION: &str = "projects/bench/subscriptions/logs";
const MESSAGES_IN_A_PULL: usize = 1000;

fn ok(body: Value) -> Response {
    Response::json(200, body)
}

/// Runs `read` on each of `threads` until it gives no messages, and adds them up.
fn read_in_parallel(threads: usize, read: impl Fn(&Agent) -> Result<usize> + Sync) -> Result<usize> {
    let agent =
        Agent::from(Agent::config_builder().proxy(None).max_idle_connections_per_host(threads).build());
    let drain = || {
        std::iter::repeat_with(|| read(&agent)).take_while(|it| !matches!(it, Ok(0))).sum::<Result<usize>>()
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(drain)).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("a reader panicked"))?).sum()
    })
}

fn decode<'a>(all: impl Iterator<Item = &'a str>) -> Result<usize> {
    let mut data = Vec::new();
    all.map(|encoded| {
        data.clear();
        STANDARD.decode_vec(encoded, black_box(&mut data))?;
        Ok(1)
    })
    .sum()
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(borrow, rename = "Records")]
    records: Vec<Record<'a>>,
}

#[derive(Deserialize)]
struct Record<'a> {
    #[serde(alias = "Data")]
    data: &'a str,
}

/// Each shard is closed and holds one full reply, so that its limit of 2 MiB a second is not what is measured.
pub(crate) fn kinesis(bench: &Bench) -> Result<()> {
    let (shards, now_s) = (bench.events / LINES, chrono::Utc::now().timestamp() as f64);
    let records = bench.lines.iter().enumerate().map(|(at, line)| {
        json!({
            "SequenceNumber": format!("496{at:053}"),
            "ApproximateArrivalTimestamp": now_s - 60.0 + at as f64 / 1000.0,
            "Data": STANDARD.encode(line),
            "PartitionKey": format!("web{}", at % 50),
        })
    });
    let page = ok(json!({ "Records": records.collect::<Value>(), "MillisBehindLatest": 0 }));
    let range = json!({ "EndingSequenceNumber": "5" });
    let shard = |at: usize| json!({ "ShardId": format!("shardId-{at:012}"), "SequenceNumberRange": range });
    let listing = ok(json!({ "Shards": (0..shards).map(shard).collect::<Value>() }));
    let rest = ok(json!({
        "StreamDescriptionSummary": { "RetentionPeriodHours": 24, "StreamCreationTimestamp": 1.7e9 },
        "ShardIterator": "start",
    }));
    let Server { url, .. } = Server::start_unrecorded(move |request| match request.header("x-amz-target") {
        "Kinesis_20131202.GetRecords" => page.clone(),
        "Kinesis_20131202.ListShards" => listing.clone(),
        _ => rest.clone(),
    });
    let mut aws = Aws::default();
    (aws.region, aws.endpoint) = (Some("us-east-1".into()), Some(url.clone()));
    aws.keys = Some(Keys::new("dummy", Secret::new("dummy")?));
    aws.environment = Some([("AWS_EC2_METADATA_DISABLED".into(), "true".into())].into());
    let stream = Kinesis::new(&aws, "logs");
    let bare = || {
        let begun = AtomicUsize::new(0);
        read_in_parallel(stream.readers, |agent| {
            if begun.fetch_add(1, Ordering::Relaxed) >= shards {
                return Ok(0);
            }
            let call =
                |action| agent.post(&url).header("x-amz-target", action).send("{}")?.body_mut().read_to_vec();
            call("Kinesis_20131202.GetShardIterator")?;
            let reply = call("Kinesis_20131202.GetRecords")?;
            decode(serde_json::from_slice::<Page<'_>>(&reply)?.records.iter().map(|record| record.data))
        })
    };
    bench.compare(&Case {
        name: "kinesis",
        library: "bare ureq",
        reports: None,
        bare: &bare,
        source: &|| stream.source(),
    })
}

#[derive(Deserialize)]
struct Pulled<'a> {
    #[serde(borrow, default, rename = "receivedMessages")]
    received: Vec<Received<'a>>,
}

#[derive(Deserialize)]
struct Received<'a> {
    #[serde(rename = "ackId")]
    ack_id: &'a str,
    message: Record<'a>,
}

pub(crate) fn pubsub(bench: &Bench) -> Result<()> {
    let reply = |lines: &[String]| {
        let received = lines.iter().enumerate().map(|(at, line)| {
            let id = (10_000_000_000_000_000 + at).to_string();
            let message = json!({ "data": STANDARD.encode(line), "messageId": id, "publishTime": "2026-01-02T03:04:05.678Z" });
            json!({ "ackId": format!("{at:A>180}"), "message": message })
        });
        ok(json!({ "receivedMessages": received.collect::<Value>() }))
    };
    let (replies, events): (Vec<_>, _) =
        (bench.lines.chunks(MESSAGES_IN_A_PULL).map(reply).collect(), bench.events);
    // The messages that are left to send and to be acknowledged, and the time since the first.
    let (progress, (report, reports)) = (Arc::new(Mutex::new((0, 0, None))), mpsc::channel());
    let refill = || *progress.lock() = (events, events, None);
    let served = progress.clone();
    let Server { url, .. } = Server::start_unrecorded(move |request| {
        // Each id takes 180 bytes, two quotes and a comma.
        let acknowledged =
            if request.path().ends_with(":acknowledge") { request.body.len() / 183 } else { 0 };
        let (unsent, unacknowledged, stopwatch) = &mut *served.lock();
        if request.path().ends_with(":pull") && *unsent > 0 {
            stopwatch.get_or_insert_with(Stopwatch::start);
            *unsent -= MESSAGES_IN_A_PULL;
            return replies[*unsent / MESSAGES_IN_A_PULL % replies.len()].clone();
        }
        *unacknowledged -= acknowledged;
        let _ = stopwatch.take_if(|_| *unacknowledged == 0).map(|stopwatch| report.send(stopwatch.read()));
        Response::new(200, "{}")
    });
    let mut google = Google::default();
    google.endpoint = Some(url.clone());
    let mut subscription = PubSub::new(google, SUBSCRIPTION);
    subscription.lull = Duration::from_millis(500);
    let bare = || {
        refill();
        read_in_parallel(subscription.pulls, |agent| {
            let call = |method, body: Vec<u8>| {
                agent.post(format!("{url}/v1/{SUBSCRIPTION}:{method}")).send(body)?.body_mut().read_to_vec()
            };
            let reply = call("pull", json!({ "maxMessages": MESSAGES_IN_A_PULL }).to_string().into())?;
            let Pulled { received } = serde_json::from_slice(&reply)?;
            let ids = serde_json::to_string(&received.iter().map(|it| it.ack_id).collect::<Vec<_>>())?;
            let count = decode(received.iter().map(|it| it.message.data))?;
            call("acknowledge", format!(r#"{{"ackIds":{ids}}}"#).into())?;
            Ok(count)
        })
    };
    let source = || {
        refill();
        subscription.source()
    };
    bench.compare(&Case {
        name: "pubsub",
        library: "bare ureq",
        reports: Some(reports),
        bare: &bare,
        source: &source,
    })
}
