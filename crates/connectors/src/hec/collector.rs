//! Requests to a collector, and what its replies mean.

use std::collections::{BTreeMap, HashMap};
use std::thread;
use std::time::{Duration, Instant};

use fishweir_event::Fault;
use serde::Deserialize;

use crate::fault::temporary;
use crate::http::{Client, Reply};

const REPLY_LIMIT_BYTES: u64 = 1 << 20;
/// Load balancers set only a few cookies. Any beyond this many are ignored.
const COOKIE_LIMIT: usize = 32;
const FIRST_POLL_DELAY: Duration = Duration::from_millis(5);
const LONGEST_POLL_DELAY: Duration = Duration::from_secs(1);

/// The codes for success, and for success with a warning that a queue is filling.
const ACCEPTED: [u32; 3] = [0, 24, 25];
const INCORRECT_INDEX: u32 = 7;
/// The codes that mean that one event is invalid, with the reason.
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

/// The result of a request that the collector processed.
pub(super) struct Answer {
    pub(super) ack: Option<u64>,
    pub(super) refusal: Option<Refusal>,
}

/// An event was refused. A request is not atomic, so the events before it are kept.
pub(super) struct Refusal {
    /// How many events were kept, if the collector says.
    pub(super) accepted: Option<usize>,
    pub(super) cause: String,
}

/// The acknowledgements that one group of requests waits for.
///
/// A collector that restarts numbers its acknowledgements from 0 again. So a channel serves one group at a time,
/// or a new request's acknowledgement could be taken for that of a lost one.
pub(super) struct Channel {
    id: String,
    pub(super) awaited: Vec<u64>,
    /// Only the collector that issued an id can acknowledge it, and a load balancer finds that one by these cookies.
    cookies: BTreeMap<String, String>,
}

impl Channel {
    pub(super) fn new() -> Self {
        let hex = format!("{:032x}", fastrand::u128(..));
        let id = format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]);
        Self { id, awaited: Vec::new(), cookies: BTreeMap::new() }
    }

    /// Attributes are ignored, because a channel talks to one server under one path. Expiry is ignored too,
    /// because a load balancer treats an expired cookie like a missing one.
    fn keep_cookies(&mut self, reply: &Reply) {
        let pairs = reply.headers.get_all("set-cookie").into_iter();
        for (name, value) in pairs.filter_map(|it| it.to_str().ok()?.split(';').next()?.split_once('=')) {
            let (name, value) = (name.trim(), value.trim());
            if self.cookies.remove(name).is_some() || self.cookies.len() < COOKIE_LIMIT {
                self.cookies.extend((!value.is_empty()).then(|| (name.to_owned(), value.to_owned())));
            }
        }
    }

    fn cookie_header(&self) -> Option<String> {
        let pairs: Vec<_> = self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        (!pairs.is_empty()).then(|| pairs.join("; "))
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
        let reply = self.post("/services/collector/event", channel, self.gzip.then_some("gzip"), body)?;
        let status = serde_json::from_slice::<Status>(&reply.body).ok();
        let ack = status.as_ref().and_then(|status| status.ack);
        let refusal = match (reply.status, status) {
            (200, Some(status)) if ACCEPTED.contains(&status.code) => None,
            (413, _) => Some(Refusal { accepted: None, cause: "HTTP 413: it is too large".to_owned() }),
            (400, Some(Status { code, invalid_event, .. })) => {
                let (_, cause) =
                    BAD_EVENT.iter().find(|it| it.0 == code).ok_or_else(|| self.fault(&reply))?;
                // For this one code, Splunk counts from 1.
                let accepted =
                    invalid_event.map(|at| at.saturating_sub(usize::from(code == INCORRECT_INDEX)));
                Some(Refusal { accepted, cause: format!("code {code}: {cause}") })
            }
            _ => return Err(self.fault(&reply)),
        };
        self.client.mark_working();
        if ack.is_some() && ack <= channel.awaited.last().copied() {
            return Err(temporary("the collector restarted before it acknowledged"));
        }
        channel.awaited.extend(ack);
        if channel.awaited.is_empty() {
            // No acknowledgement is pending, so the load balancer may send the next request anywhere.
            channel.cookies.clear();
        }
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
            let reply = self.post("/services/collector/ack", channel, None, body.as_bytes())?;
            let Acks { acks } = serde_json::from_slice(&reply.body).map_err(|_| self.fault(&reply))?;
            channel.awaited.retain(|id| acks.get(id) != Some(&true));
            if channel.awaited.is_empty() {
                return Ok(());
            } else if started.elapsed() >= self.ack_timeout {
                let message = format!(
                    "no acknowledgement came within {:?}; any load balancer must keep sessions sticky",
                    self.ack_timeout
                );
                return Err(temporary(message));
            }
            thread::sleep(delay);
            delay = LONGEST_POLL_DELAY.min(delay * 2);
        }
    }

    fn post(
        &self,
        path: &str,
        channel: &mut Channel,
        encoding: Option<&str>,
        body: &[u8],
    ) -> Result<Reply, Fault> {
        let cookies = channel.cookie_header();
        let headers = [("content-encoding", encoding), ("cookie", cookies.as_deref())];
        let reply = self.client.post(path, &[("channel", &channel.id)], &headers, body, REPLY_LIMIT_BYTES)?;
        channel.keep_cookies(&reply);
        Ok(reply)
    }

    fn fault(&self, reply: &Reply) -> Fault {
        match reply.status {
            200 => self.client.refusal("the reply is not one of an event collector's".to_owned()),
            408 | 409 | 429 | 500.. => temporary(self.client.excerpt(reply)),
            _ => self.client.refusal(self.client.excerpt(reply)),
        }
    }
}
