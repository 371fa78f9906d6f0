//! Requests to a collector, and what its replies mean.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fishweir_event::Fault;
use serde::Deserialize;

use super::channels::{Channel, Channels};
use crate::bulk::{Answer, Exchange, Protocol, Request, Sorted};
use crate::fault::fatal;

const ACK_TIMEOUT: Duration = Duration::from_mins(2);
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

pub(super) struct Collector {
    pub(super) requires_ack: bool,
    pub(super) ack_timeout: Duration,
    has_acks: AtomicBool,
    channels: Channels,
}

impl Default for Collector {
    fn default() -> Self {
        let (requires_ack, has_acks, channels) = Default::default();
        Self { requires_ack, ack_timeout: ACK_TIMEOUT, has_acks, channels }
    }
}

impl Collector {
    fn send_on(
        &self,
        channel: &mut Channel,
        count: usize,
        exchange: &mut Exchange<'_>,
    ) -> Result<Answer, Fault> {
        std::mem::swap(exchange.cookies, &mut channel.cookies);
        let reply = exchange.post(&format!("/services/collector/event?channel={}", channel.id), &[]);
        std::mem::swap(exchange.cookies, &mut channel.cookies);
        let status = reply.as_ref().ok().and_then(|reply| serde_json::from_slice::<Status>(&reply.body).ok());
        let ack = status.as_ref().and_then(|status| status.ack);
        channel.record(ack, status.is_some());
        let (reply, has_acks) = (reply?, self.has_acks.fetch_or(ack.is_some(), Ordering::Relaxed));
        match (reply.status, status) {
            (200, Some(status)) if ACCEPTED.contains(&status.code) => match ack {
                None if self.requires_ack => Err(fatal("the token has no indexer acknowledgement")),
                _ => Ok(Answer::Accepted),
            },
            (200, _) => Err(exchange.client.refusal("the reply is not one of an event collector's".into())),
            (400, Some(Status { code, invalid_event, .. })) => {
                let Some((_, cause)) = BAD_EVENT.iter().find(|it| it.0 == code) else {
                    return exchange.failure(&reply);
                };
                exchange.client.mark_working();
                // For this one code, Splunk counts from 1.
                let at = invalid_event.map(|at| at.saturating_sub(usize::from(code == INCORRECT_INDEX)));
                let is_confirmable = ack.is_some() || !(has_acks || self.requires_ack);
                Ok(match at.filter(|at| *at < count && count > 1) {
                    Some(at) => Answer::Sorted(around(at, count, is_confirmable)),
                    None => Answer::Refused(format!("code {code}: {cause}")),
                })
            }
            _ => exchange.failure(&reply),
        }
    }
}

/// What to send again after the event `at` was refused. A request is not atomic, so the events before it are kept.
///
/// An event is rejected only once it has been refused alone. Those after it go in requests that double in size, so
/// that many bad events do not each have all the rest sent again.
fn around(at: usize, count: usize, is_confirmable: bool) -> Sorted {
    let mut again = Vec::from_iter((!is_confirmable).then(|| Vec::from_iter(0..at)));
    let (mut start, mut size) = (at, 1);
    while start < count {
        again.push((start..count.min(start + size)).collect());
        (start, size) = (start + size, size * 2);
    }
    Sorted { again, ..Sorted::default() }
}

impl Protocol for Collector {
    fn send(&self, request: &Request, exchange: &mut Exchange<'_>) -> Result<Answer, Fault> {
        self.channels.with(exchange.client, |channel| self.send_on(channel, request.len(), exchange))
    }

    fn confirm(&self) -> Result<(), Fault> {
        if self.has_acks.load(Ordering::Relaxed) { self.channels.confirm(self.ack_timeout) } else { Ok(()) }
    }
}
