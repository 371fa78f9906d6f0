//! Indexer acknowledgement: which requests wait for it, and asking for it.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use fishweir_event::Fault;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::fault::temporary;
use crate::http::{Client, Cookies};

const REPLY_LIMIT_BYTES: u64 = 1 << 20;
const FIRST_POLL_DELAY: Duration = Duration::from_millis(5);
const LONGEST_POLL_DELAY: Duration = Duration::from_secs(1);
/// After a request got no reply the collector has probably restarted, and will never acknowledge those before it.
const TIMEOUT_IN_DOUBT: Duration = Duration::from_secs(3);

/// A series of requests to one collector.
///
/// A collector that restarts numbers its acknowledgements from 0 again. So a channel has one request in flight, and
/// none while it is asked about, or a new request's acknowledgement could be taken for that of a lost one.
pub(super) struct Channel {
    pub(super) id: String,
    client: Client,
    /// Only the collector that issued an id can acknowledge it, and a load balancer finds that one by these cookies.
    pub(super) cookies: Cookies,
    awaited: Vec<u64>,
    /// The collector has restarted, and may have lost what is awaited.
    is_broken: bool,
    /// A request got no reply, which could hide a restart. It sends no more until it is confirmed.
    is_in_doubt: bool,
}

impl Channel {
    fn new(client: &Client) -> Self {
        let hex = format!("{:032x}", fastrand::u128(..));
        let id = format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]);
        let (cookies, awaited, is_broken, is_in_doubt) = Default::default();
        Self { id, client: client.clone(), cookies, awaited, is_broken, is_in_doubt }
    }

    pub(super) fn record(&mut self, ack: Option<u64>, is_answered: bool) {
        self.is_broken |= ack.is_some() && ack <= self.awaited.last().copied();
        self.awaited.extend(ack);
        self.is_in_doubt = !is_answered && !self.awaited.is_empty();
        if self.awaited.is_empty() {
            // No acknowledgement is pending, so the load balancer may send the next request anywhere.
            self.cookies.clear();
        }
    }

    /// Waits until every request is acknowledged.
    fn confirm(&mut self, started: Instant, timeout: Duration) -> Result<(), Fault> {
        #[derive(Deserialize)]
        struct Acks {
            acks: HashMap<u64, bool>,
        }
        if self.is_broken {
            return Err(temporary("the collector restarted before it acknowledged"));
        }
        let mut delay = FIRST_POLL_DELAY;
        loop {
            let (body, cookies) =
                (serde_json::json!({ "acks": self.awaited }).to_string(), self.cookies.header());
            let (query, headers) = ([("channel", &*self.id)], [("cookie", cookies.as_deref())]);
            let reply = self.client.post(
                "/services/collector/ack",
                &query,
                &headers,
                body.as_bytes(),
                REPLY_LIMIT_BYTES,
            )?;
            self.cookies.keep(&reply);
            let Acks { acks } = serde_json::from_slice(&reply.body).map_err(|_| self.client.fault(&reply))?;
            self.awaited.retain(|id| acks.get(id) != Some(&true));
            if self.awaited.is_empty() {
                return Ok(());
            } else if started.elapsed() >= timeout {
                let advice = "any load balancer must keep sessions sticky";
                return Err(temporary(format!("no acknowledgement came within {timeout:?}; {advice}")));
            }
            thread::sleep(delay);
            delay = LONGEST_POLL_DELAY.min(delay * 2);
        }
    }
}

/// Channels are used again, because a collector keeps memory for each that it has seen.
pub(super) struct Channels {
    /// A slot is locked while its channel has a request in flight.
    slots: Vec<Mutex<Vec<Channel>>>,
    confirmed: Mutex<Vec<Channel>>,
}

impl Default for Channels {
    fn default() -> Self {
        let slots = (0..crate::HttpServer::MAX_CONCURRENCY).map(|_| Mutex::default()).collect();
        Self { slots, confirmed: Mutex::default() }
    }
}

impl Channels {
    /// Calls `send` with a channel to the host of `client` that nothing else is using.
    pub(super) fn with<T>(&self, client: &Client, send: impl FnOnce(&mut Channel) -> T) -> T {
        let mut slot = self.slots.iter().find_map(Mutex::try_lock).unwrap_or_else(|| self.slots[0].lock());
        let take = |channels: &mut Vec<Channel>| {
            let is_usable = |it: &Channel| !it.is_in_doubt && it.client.origin() == client.origin();
            let at = channels.iter().position(is_usable);
            at.map(|at| channels.swap_remove(at))
        };
        let channel = take(&mut slot).or_else(|| take(&mut self.confirmed.lock()));
        let mut channel = channel.unwrap_or_else(|| Channel::new(client));
        let result = send(&mut channel);
        slot.push(channel);
        result
    }

    /// Waits until every request that has been answered is acknowledged. After a fault none is awaited any more.
    pub(super) fn confirm(&self, timeout: Duration) -> Result<(), Fault> {
        let (started, mut waiting) = (Instant::now(), Vec::new());
        for slot in &self.slots {
            waiting.extend(slot.lock().extract_if(.., |channel| !channel.awaited.is_empty()));
        }
        let is_in_doubt = waiting.iter().any(|channel| channel.is_in_doubt);
        let timeout = if is_in_doubt { timeout.min(TIMEOUT_IN_DOUBT) } else { timeout };
        waiting.sort_by_key(|channel| !channel.is_broken);
        for mut channel in waiting {
            channel.confirm(started, timeout)?;
            self.confirmed.lock().push(Channel { is_in_doubt: false, ..channel });
        }
        Ok(())
    }
}
