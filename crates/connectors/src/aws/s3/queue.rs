//! Finds new objects from the notifications in an SQS queue.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use fishweir_event::threads;
use fishweir_event::{Fault, FaultKind, Receipt, Timestamp, Verdict};
use fishweir_offsets::Status;
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Uri;
use xxhash_rust::xxh3::xxh3_64;

use super::progress::{self, Progress};
use super::{Object, Reader, notification};
use crate::aws::client::session::is_region;
use crate::aws::client::{Api, Client};
use crate::fault::{misconfigured, temporary};
use crate::jobs::{Output, Run};

const SQS: Api = Api { name: "sqs", variable: "SQS", version: "1.0", target: "AmazonSQS" };
/// The most messages that SQS accepts or returns in one request.
const BATCH_MESSAGES: usize = 10;
/// Any wait makes SQS query all its servers, but after a short one it can still wrongly return nothing.
const WAIT_S: u64 = 1;
/// The longest wait that SQS allows. An empty reply after it confirms that the queue is empty.
const CONFIRMING_WAIT_S: u64 = 20;
/// If the queue never empties, the run ends once this many replies in a row hold nothing from before it began.
const NEW_REPLIES: usize = 10;
const TICK: Duration = Duration::from_millis(100);
/// How long a key is remembered, to recognise a repeated notification. It is SQS's default retention.
const KEY_RETENTION: Duration = Duration::from_hours(4 * 24);
/// SQS's longest retention. It applies after a failed run, which may have left a read key's message in the queue.
const LONGEST_KEY_RETENTION: Duration = Duration::from_hours(14 * 24);

/// A queue's URL.
pub(super) struct Address {
    url: String,
    origin: String,
}

impl Address {
    pub(super) fn new(url: &str) -> Result<Self, Fault> {
        let origin = url.parse().ok().and_then(|uri: Uri| {
            let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
            let host = uri.authority().filter(|host| !host.as_str().contains('@') && uri.path().len() > 1)?;
            Some(format!("{scheme}://{host}"))
        });
        let expected = "expected its URL, such as https://sqs.eu-west-1.amazonaws.com/123456789012/logs";
        let origin = origin.ok_or_else(|| misconfigured(expected).at("queue"))?;
        Ok(Self { url: url.to_owned(), origin })
    }

    pub(super) fn region(&self) -> Option<&str> {
        let mut labels =
            self.origin.split(['/', '.']).skip_while(|label| !["sqs", "sqs-fips"].contains(label));
        labels.nth(1).filter(|region| is_region(region) && self.origin.contains(".amazonaws."))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Message {
    message_id: String,
    receipt_handle: String,
    #[serde(default)]
    body: String,
    #[serde(default)]
    attributes: HashMap<String, String>,
}

#[derive(Deserialize)]
struct Received {
    #[serde(rename = "Messages", default)]
    messages: Option<Vec<Message>>,
}

/// What the thread that hides and deletes messages is told. Each string is a message's receipt handle.
enum AckEvent {
    Received(String),
    Resolved(String, Verdict),
    End,
}

struct Queue<'a> {
    client: Client,
    url: &'a str,
    visibility: Duration,
    run: &'a Run,
}

/// Reads the objects that the queue announces, until it is empty.
pub(super) fn read(address: &Address, reader: &Reader<'_>) -> Result<(), Fault> {
    let Reader { job, run, .. } = reader;
    let location = job.session.locate(&SQS, run.stop())?;
    let region = address.region().or(location.region.as_deref()).unwrap_or("us-east-1");
    let client =
        job.session.client_at(&SQS, location.endpoint.as_ref().unwrap_or(&address.origin), region)?;
    let queue = &Queue { client, url: &address.url, visibility: job.visibility, run };
    let resumed = match run.each(unfinished(run), |object, out| reader.read(&object?, out)) {
        Err(fault) if fault.kind() != FaultKind::Temporary => return Err(fault),
        resumed => resumed,
    };
    let (ack_events, inbox) = mpsc::channel();
    let read = thread::scope(|scope| {
        let acker = threads::spawn_scoped(scope, "sqs acks", move || queue.hide_and_delete(&inbox))?;
        let read = run.each(queue.messages(ack_events.clone()), |taken, out| {
            let (message, receipt) = taken?;
            handle(&message, reader, out)?;
            out.raw().1.receipts.push(receipt);
            Ok(())
        });
        let synced = run.task(|out| out.sync());
        let _ = ack_events.send(AckEvent::End);
        read.and(synced).and(acker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let retention = if read.is_ok() { KEY_RETENTION } else { LONGEST_KEY_RETENTION };
    let known = run.streams().into_iter().filter_map(|stream| run.checkpoint(stream));
    let old = known.filter(|it| run.started().since(Timestamp::from_nanos(it.row.updated_ns)) > retention);
    read.and(resumed).and(progress::forget_all(old, "the queue no longer announces it", run))
}

/// The objects whose reading was interrupted or reset. The queue may hold no message for them.
fn unfinished(run: &Run) -> Vec<Result<Object, Fault>> {
    let rows = run.streams().into_iter().filter_map(|stream| Some(run.checkpoint(stream)?.row));
    let rows = rows.filter(|row| {
        row.status == Status::Cleared || (row.status == Status::InProgress && row.error.is_none())
    });
    rows.map(|row| {
        let saved = Progress::of(run, &row.file)?.saved;
        let (bucket, key) = row.file.trim_start_matches("s3://").split_once('/').unwrap_or_default();
        let (bucket, key) = (bucket.to_owned(), key.to_owned());
        let etag = (row.status != Status::Cleared).then_some(saved.etag);
        Ok(Object { bucket, key, etag, version: saved.version, ..Object::default() })
    })
    .collect()
}

fn handle(message: &Message, reader: &Reader<'_>, out: &mut Output<'_>) -> Result<(), Fault> {
    let objects = notification::read(&message.body).ok_or_else(|| {
        let id = &message.message_id;
        temporary(format!("the message {id} is no notification of S3, and stays in the queue"))
    })?;
    let wanted = objects.iter().filter(|object| reader.job.wants(object));
    // Each object is tried, even if an earlier one failed.
    wanted.map(|object| reader.read(object, out)).fold(Ok(()), Result::and)
}

impl Queue<'_> {
    fn receive(&self, wait_s: u64) -> Result<Vec<Message>, Fault> {
        let input = json!({
            "QueueUrl": self.url,
            "MaxNumberOfMessages": BATCH_MESSAGES,
            "WaitTimeSeconds": wait_s,
            "VisibilityTimeout": self.visibility.as_secs(),
            "MessageSystemAttributeNames": ["SentTimestamp"],
        });
        let received: Received = self.client.json("ReceiveMessage", &input, self.run.stop())?.json()?;
        Ok(received.messages.unwrap_or_default())
    }

    /// Each message, with a receipt that deletes it once it is committed. If the receipt is dropped, the message
    /// becomes visible again after its timeout.
    fn messages(
        &self,
        acks: Sender<AckEvent>,
    ) -> impl Iterator<Item = Result<(Message, Receipt), Fault>> + Send {
        let started_ms = self.run.started().as_nanos() / 1_000_000;
        let is_new = move |message: &Message| {
            let sent_ms = message.attributes.get("SentTimestamp").and_then(|ms| ms.parse().ok());
            sent_ms.is_some_and(|ms: i64| ms > started_ms)
        };
        let (mut ready, mut seen, mut new_replies) = (VecDeque::new(), HashSet::new(), 0);
        std::iter::from_fn(move || {
            if ready.is_empty() && new_replies < NEW_REPLIES {
                let mut received = self.receive(WAIT_S);
                let was_empty = received.as_ref().is_ok_and(Vec::is_empty);
                if was_empty {
                    received = self.receive(CONFIRMING_WAIT_S);
                }
                let messages = match received {
                    Ok(messages) => messages,
                    Err(fault) => {
                        new_replies = NEW_REPLIES;
                        return Some(Err(fault.at(self.url)));
                    }
                };
                // Each counts only once, or a failed message that returns within the long wait would never let the run
                // end.
                let is_backlog =
                    |it: &&Message| !is_new(it) && seen.insert(xxh3_64(it.message_id.as_bytes()));
                new_replies = match messages.iter().filter(is_backlog).count() {
                    0 if was_empty => NEW_REPLIES,
                    0 => new_replies + 1,
                    _ => 0,
                };
                for message in messages {
                    let (acks, handle) = (acks.clone(), message.receipt_handle.clone());
                    let _ = acks.send(AckEvent::Received(handle.clone()));
                    let receipt = Receipt::new(move |it| _ = acks.send(AckEvent::Resolved(handle, it)));
                    ready.push_back((message, receipt));
                }
            }
            ready.pop_front().map(Ok)
        })
    }

    /// Keeps messages hidden until their commit succeeds or fails, and deletes those that were committed. It
    /// carries on after a failure, because a message that comes back is recognised.
    fn hide_and_delete(&self, inbox: &Receiver<AckEvent>) -> Result<(), Fault> {
        let (mut hidden, mut done) = (HashMap::new(), Vec::new());
        let (mut result, mut has_ended) = (Ok(()), false);
        while !has_ended && !self.run.stop().is_raised() {
            let next_tick = Instant::now() + TICK;
            while !has_ended && let Some(wait) = next_tick.checked_duration_since(Instant::now()) {
                match inbox.recv_timeout(wait) {
                    Ok(AckEvent::Received(handle)) => drop(hidden.insert(handle, Instant::now())),
                    Ok(AckEvent::Resolved(handle, verdict)) => {
                        hidden.remove(&handle);
                        done.extend((verdict == Verdict::Committed).then_some(handle));
                    }
                    Ok(AckEvent::End) | Err(RecvTimeoutError::Disconnected) => has_ended = true,
                    Err(RecvTimeoutError::Timeout) => {}
                }
            }
            let (mut due, interval) = (Vec::new(), self.visibility / 3);
            for (handle, since) in hidden.iter_mut().filter(|(_, since)| since.elapsed() > interval) {
                *since = Instant::now();
                due.push(handle.clone());
            }
            for handles in due.chunks(BATCH_MESSAGES) {
                let entry = json!({"VisibilityTimeout": self.visibility.as_secs()});
                result = result.and(self.batch("ChangeMessageVisibilityBatch", handles, &entry));
            }
            for handles in std::mem::take(&mut done).chunks(BATCH_MESSAGES) {
                result = result.and(self.batch("DeleteMessageBatch", handles, &json!({})));
            }
        }
        result
    }

    fn batch(&self, action: &str, handles: &[String], entry: &Value) -> Result<(), Fault> {
        let entry = |(id, handle): (usize, &String)| {
            let mut entry = entry.clone();
            (entry["Id"], entry["ReceiptHandle"]) = (id.to_string().into(), handle.as_str().into());
            entry
        };
        let entries: Value = handles.iter().enumerate().map(entry).collect();
        let input = json!({"QueueUrl": self.url, "Entries": entries});
        let reply = self.client.json(action, &input, self.run.stop());
        let reply: Value = reply.map_err(|error| Fault::from(error).at(action))?.json()?;
        // An expired handle or a temporary failure only brings the message back, so only a denial is reported.
        let is_denial = |failure: &&Value| {
            failure["SenderFault"] == true
                && failure["Code"].as_str().is_some_and(|code| code.contains("Denied"))
        };
        match reply["Failed"].as_array().into_iter().flatten().find(is_denial) {
            Some(failure) => Err(temporary(failure["Code"].to_string()).at(action)),
            None => Ok(()),
        }
    }
}
