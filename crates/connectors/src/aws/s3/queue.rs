//! Finding objects by the notifications in an SQS queue.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use fishweir_event::{Fault, FaultKind, Receipt, Timestamp, Verdict};
use fishweir_offsets::Status;
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Uri;
use xxhash_rust::xxh3::xxh3_64;

use super::progress::{self, Progress};
use super::{Object, Reader, S3, notification};
use crate::aws::session::is_region;
use crate::aws::{Api, Client};
use crate::jobs::{Output, Run};

const SQS: Api = Api { name: "sqs", variable: "SQS", version: "1.0", target: "AmazonSQS" };
/// The most that SQS takes or gives in one request.
const BATCH_MESSAGES: usize = 10;
/// Any wait makes SQS look on all its servers, but after a short one it can still say that there is nothing.
const WAIT_S: u64 = 1;
/// The longest that it allows, which confirms that the queue is empty.
const CONFIRMING_WAIT_S: u64 = 20;
/// A queue that is never empty is left once this many replies in a row hold nothing from before the run.
const NEW_REPLIES: usize = 10;
const TICK: Duration = Duration::from_millis(100);
/// How long a key is remembered, against a second notification. It is how long SQS keeps one by default.
const MEMORY: Duration = Duration::from_hours(4 * 24);
/// The longest that SQS keeps one. After a run that failed, the message of a key that was read may still be there.
const LONGEST_MEMORY: Duration = Duration::from_hours(14 * 24);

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
        let origin = origin.ok_or_else(|| Fault::new(FaultKind::Config, expected).at("queue"))?;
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

/// What the keeper is told, of a message by its receipt handle.
enum News {
    Taken(String),
    Settled(String, Verdict),
    End,
}

struct Queue<'a> {
    client: Client,
    url: &'a str,
    visibility: Duration,
    run: &'a Run,
}

/// Reads what the queue announces, until that is nothing.
pub(super) fn read(job: &S3, address: &Address, reader: &Reader<'_>, run: &Run) -> Result<(), Fault> {
    let place = job.session.place(&SQS, run.stop())?;
    let region = address.region().or(place.region.as_deref()).unwrap_or("us-east-1");
    let client = job.session.client_at(&SQS, place.endpoint.as_ref().unwrap_or(&address.origin), region)?;
    let queue = &Queue { client, url: &address.url, visibility: job.visibility, run };
    let resumed = match run.each(unfinished(run), |object, out| reader.read(&object?, out)) {
        Err(fault) if fault.kind() != FaultKind::Temporary => return Err(fault),
        resumed => resumed,
    };
    let (news, inbox) = mpsc::channel();
    let read = thread::scope(|scope| {
        let keeper = thread::Builder::new()
            .name("sqs keeper".into())
            .spawn_scoped(scope, move || queue.keep(&inbox))?;
        let read = run.each(queue.messages(news.clone()), |taken, out| {
            let (message, receipt) = taken?;
            handle(job, &message, reader, out)?;
            out.raw().1.receipts.push(receipt);
            Ok(())
        });
        let synced = run.task(|out| out.sync());
        let _ = news.send(News::End);
        read.and(synced).and(keeper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let forgotten = forget_older(if read.is_ok() { MEMORY } else { LONGEST_MEMORY }, run);
    read.and(resumed).and(forgotten)
}

/// The objects that were cut short or reset. No message may be on its way for them.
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

fn forget_older(age: Duration, run: &Run) -> Result<(), Fault> {
    run.task(|out| {
        for known in run.streams().into_iter().filter_map(|stream| run.checkpoint(stream)) {
            if run.started().since(Timestamp::from_nanos(known.row.updated_ns)) > age {
                progress::forget(&known, "the queue no longer announces it", out);
                out.checkpoint()?;
            }
        }
        Ok(())
    })
}

fn handle(job: &S3, message: &Message, reader: &Reader<'_>, out: &mut Output<'_>) -> Result<(), Fault> {
    let objects = notification::read(&message.body).ok_or_else(|| {
        let id = &message.message_id;
        Fault::new(
            FaultKind::Temporary,
            format!("the message {id} is no notification of S3, and stays in the queue"),
        )
    })?;
    let wanted = objects.iter().filter(|object| job.wants(object));
    // Each is tried, whatever became of the one before.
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

    /// Each message, with the receipt that has it deleted. If that is dropped, the message comes back in time.
    fn messages(&self, news: Sender<News>) -> impl Iterator<Item = Result<(Message, Receipt), Fault>> + Send {
        let started_ms = self.run.started().as_nanos() / 1_000_000;
        let is_new = move |message: &Message| {
            message
                .attributes
                .get("SentTimestamp")
                .and_then(|ms| ms.parse().ok())
                .is_some_and(|ms: i64| ms > started_ms)
        };
        let (mut ready, mut met, mut new_replies) = (VecDeque::new(), HashSet::new(), 0);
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
                // One that has failed can come back within the long wait, and would keep the run going for ever.
                let is_backlog = |it: &&Message| !is_new(it) && met.insert(xxh3_64(it.message_id.as_bytes()));
                new_replies = match messages.iter().filter(is_backlog).count() {
                    0 if was_empty => NEW_REPLIES,
                    0 => new_replies + 1,
                    _ => 0,
                };
                for message in messages {
                    let (news, handle) = (news.clone(), message.receipt_handle.clone());
                    let _ = news.send(News::Taken(handle.clone()));
                    ready.push_back((
                        message,
                        Receipt::new(move |it| _ = news.send(News::Settled(handle, it))),
                    ));
                }
            }
            ready.pop_front().map(Ok)
        })
    }

    /// Keeps messages hidden until they are settled, and deletes those that were committed. Whatever fails, it
    /// goes on: a message that comes back is recognised.
    fn keep(&self, inbox: &Receiver<News>) -> Result<(), Fault> {
        let (mut hidden, mut done) = (HashMap::new(), Vec::new());
        let (mut result, mut has_ended) = (Ok(()), false);
        while !has_ended && !self.run.stop().is_raised() {
            let next_tick = Instant::now() + TICK;
            while !has_ended && let Some(wait) = next_tick.checked_duration_since(Instant::now()) {
                match inbox.recv_timeout(wait) {
                    Ok(News::Taken(handle)) => drop(hidden.insert(handle, Instant::now())),
                    Ok(News::Settled(handle, verdict)) => {
                        hidden.remove(&handle);
                        done.extend((verdict == Verdict::Committed).then_some(handle));
                    }
                    Ok(News::End) | Err(RecvTimeoutError::Disconnected) => has_ended = true,
                    Err(RecvTimeoutError::Timeout) => {}
                }
            }
            let mut due = Vec::new();
            for (handle, since) in
                hidden.iter_mut().filter(|(_, since)| since.elapsed() > self.visibility / 3)
            {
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
        let reply: Value =
            self.client.json(action, &input, self.run.stop()).map_err(|it| it.at(action))?.json()?;
        // A handle that has lapsed, or a passing fault of SQS, only brings the message back.
        let is_lasting = |failure: &&Value| {
            failure["SenderFault"] == true
                && failure["Code"].as_str().is_some_and(|code| code.contains("Denied"))
        };
        match reply["Failed"].as_array().into_iter().flatten().find(is_lasting) {
            Some(failure) => Err(Fault::new(FaultKind::Temporary, failure["Code"].to_string()).at(action)),
            None => Ok(()),
        }
    }
}
