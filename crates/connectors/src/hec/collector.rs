//! Requests to a collector, and what its replies mean.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use fishweir_event::{Fault, FaultKind};
use serde::Deserialize;

use crate::http::{Client, Reply};

const REPLY_LIMIT_BYTES: u64 = 1 << 20;
const FIRST_POLL_DELAY: Duration = Duration::from_millis(5);
const LONGEST_POLL_DELAY: Duration = Duration::from_secs(1);

/// Success, and success with a warning that a queue is filling.
const TAKEN: [u32; 3] = [0, 24, 25];
const INCORRECT_INDEX: u32 = 7;
/// The codes that blame an event, with what they say of it.
const BAD_EVENT: [(u32, &str); 5] = [
    (6, "invalid data format"),
    (INCORRECT_INDEX, "the token may not write to its index"),
    (12, "it has no event field"),
    (13, "it is blank"),
    (15, "its fields cannot be indexed"),
];

#[derive(Deserialize)]
struct Status {
    code: u32,
    #[serde(rename = "invalid-event-number")]
    invalid_event: Option<usize>,
    #[serde(rename = "ackId", alias = "ackID")]
    ack: Option<u64>,
}

/// What became of a request that the collector looked at.
pub(super) struct Answer {
    pub(super) ack: Option<u64>,
    pub(super) refusal: Option<Refusal>,
}

/// A request is not atomic: the events before the bad one are kept.
pub(super) struct Refusal {
    /// How many those are, if the collector says.
    pub(super) taken: Option<usize>,
    pub(super) cause: String,
}

/// The acknowledgements that one group of requests waits for.
///
/// A collector that restarts counts from 0 again. So a channel serves one group at a time, lest a new request
/// answer for a lost one.
pub(super) struct Channel {
    id: String,
    pub(super) awaited: Vec<u64>,
}

impl Channel {
    pub(super) fn new() -> Self {
        let hex = format!("{:032x}", fastrand::u128(..));
        let id = format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]);
        Self { id, awaited: Vec::new() }
    }
}

#[derive(Clone)]
pub(super) struct Collector {
    pub(super) client: Client,
    pub(super) gzip: bool,
    pub(super) ack_timeout: Duration,
}

impl Collector {
    pub(super) fn send(&self, channel: &mut Channel, body: &[u8]) -> Result<Answer, Fault> {
        let reply = self.post("/services/collector/event", channel, (self.gzip.then_some("gzip"), body))?;
        let status = serde_json::from_slice::<Status>(&reply.body).ok();
        let ack = status.as_ref().and_then(|status| status.ack);
        let refusal = match (reply.status, status) {
            (200, Some(status)) if TAKEN.contains(&status.code) => None,
            (413, _) => Some(Refusal { taken: None, cause: "HTTP 413: it is too large".to_owned() }),
            (400, Some(Status { code, invalid_event, .. })) => {
                let (_, cause) =
                    BAD_EVENT.iter().find(|it| it.0 == code).ok_or_else(|| self.fault(&reply))?;
                // For this one code, Splunk counts from 1.
                let taken = invalid_event.map(|at| at.saturating_sub(usize::from(code == INCORRECT_INDEX)));
                Some(Refusal { taken, cause: format!("code {code}: {cause}") })
            }
            _ => return Err(self.fault(&reply)),
        };
        self.client.worked();
        if ack.is_some() && ack <= channel.awaited.last().copied() {
            return Err(Fault::new(FaultKind::Temporary, "the collector restarted before it acknowledged"));
        }
        channel.awaited.extend(ack);
        Ok(Answer { ack, refusal })
    }

    /// Waits until every request on `channel` is acknowledged.
    pub(super) fn confirm(&self, channel: &mut Channel) -> Result<(), Fault> {
        #[derive(Deserialize)]
        struct Acks {
            acks: HashMap<u64, bool>,
        }
        let (started, mut delay) = (Instant::now(), FIRST_POLL_DELAY);
        loop {
            let body = serde_json::json!({ "acks": channel.awaited }).to_string();
            let reply = self.post("/services/collector/ack", channel, (None, body.as_bytes()))?;
            let Acks { acks } = serde_json::from_slice(&reply.body).map_err(|_| self.fault(&reply))?;
            channel.awaited.retain(|id| acks.get(id) != Some(&true));
            if channel.awaited.is_empty() {
                return Ok(());
            } else if started.elapsed() >= self.ack_timeout {
                let message = format!("no acknowledgement came within {:?}", self.ack_timeout);
                return Err(Fault::new(FaultKind::Temporary, message));
            }
            thread::sleep(delay);
            delay = LONGEST_POLL_DELAY.min(delay * 2);
        }
    }

    fn post(&self, path: &str, channel: &Channel, body: (Option<&str>, &[u8])) -> Result<Reply, Fault> {
        self.client.post(path, &[("channel", &channel.id)], body, REPLY_LIMIT_BYTES)
    }

    fn fault(&self, reply: &Reply) -> Fault {
        match reply.status {
            200 => self.client.refusal("the reply is not one of an event collector's".to_owned()),
            408 | 409 | 429 | 500.. => Fault::new(FaultKind::Temporary, reply.excerpt()),
            _ => self.client.refusal(reply.excerpt()),
        }
    }
}
