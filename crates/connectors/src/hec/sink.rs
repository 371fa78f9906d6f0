//! Sends requests in order, one at a time, and isolates the events that the collector will never accept.

use std::sync::Arc;
use std::time::Duration;

use fishweir_event::sink::{Flushed, Route, Setup};
use fishweir_event::{Batch, Fault, FaultKind, Notice, Sink};
use fishweir_net::Secret;
use parking_lot::Mutex;

use super::collector::{Answer, Channel, Collector, Refusal};
use super::envelope::{self, Bodies, REQUEST_BYTES};
use crate::Endpoint;
use crate::fault::fatal;
use crate::http::Client;

const ACK_TIMEOUT: Duration = Duration::from_mins(2);
/// Batches with less text than this share a request.
const SMALL_BYTES: usize = 64 << 10;
/// The limit on events in a request is lifted once it has grown past what any request holds.
const MAX_REQUEST_LIMIT: usize = 1 << 16;

/// Sends events to an HTTP Event Collector, with their metadata and fields, and their id as the field `fishweir_id`.
///
/// If the token has indexer acknowledgement, events count as delivered only once they are acknowledged. An
/// event that the collector refuses is [rejected](FaultKind::Rejected), and those around it go on.
pub struct HecSink {
    name: String,
    collector: Collector,
    requires_ack: bool,
    channel: Channel,
    free_channels: Arc<Mutex<Vec<Channel>>>,
    /// The number of the next event to be written. Rejected events get none.
    next: u64,
    /// The collector has kept the events before this number, so they are skipped if they are written again.
    delivered: u64,
    /// The number at which an event was last rejected. When the batches are written again they may or may not
    /// include that event, which shifts the later numbers.
    rejected: Option<u64>,
    has_acks: bool,
    /// The envelopes of small batches, which wait to share a request.
    waiting: Vec<u8>,
    waiting_events: usize,
    /// After a refusal, the most events in the next request. It doubles with each success.
    request_limit: Option<usize>,
    envelopes: Vec<u8>,
    body: Vec<u8>,
}

impl HecSink {
    /// A sink called `hec://HOST:PORT`.
    ///
    /// # Errors
    ///
    /// [`FaultKind::Config`], if the host, the token or the TLS files cannot be used.
    pub fn new(endpoint: &Endpoint, token: &Secret) -> Result<Self, Fault> {
        let client = Client::new(endpoint, Some(format!("Splunk {}", token.expose())))?;
        Ok(Self {
            name: format!("hec://{endpoint}"),
            collector: Collector { client, gzip: true, ack_timeout: ACK_TIMEOUT },
            requires_ack: false,
            channel: Channel::new(),
            free_channels: Arc::default(),
            next: 0,
            delivered: 0,
            rejected: None,
            has_acks: false,
            waiting: Vec::new(),
            waiting_events: 0,
            request_limit: None,
            envelopes: Vec::new(),
            body: Vec::new(),
        })
    }

    /// Whether requests are compressed, as they are by default.
    #[must_use]
    pub fn gzip(mut self, gzip: bool) -> Self {
        self.collector.gzip = gzip;
        self
    }

    /// Whether a token without indexer acknowledgement is a fault. By default it is not.
    #[must_use]
    pub fn require_ack(self, requires_ack: bool) -> Self {
        Self { requires_ack, ..self }
    }

    /// How long to wait for an acknowledgement before sending again: two minutes by default.
    #[must_use]
    pub fn ack_timeout(mut self, timeout: Duration) -> Self {
        self.collector.ack_timeout = timeout;
        self
    }

    /// Sends a body of `events` events, the first of which has the number `first`. Returns how many were accepted
    /// and, if that is not all, why.
    fn send(&mut self, first: u64, events: usize, body: &[u8]) -> Result<(usize, Option<String>), Fault> {
        let Answer { ack, refusal } = self.collector.send(&mut self.channel, body)?;
        self.has_acks |= ack.is_some();
        let (accepted, cause) = match refusal {
            None if ack.is_none() && self.requires_ack => {
                return Err(fatal("the token has no indexer acknowledgement"));
            }
            None => {
                self.request_limit = self.request_limit.map(|events| events.saturating_mul(2));
                (events, None)
            }
            Some(Refusal { accepted, cause }) => {
                let accepted = accepted.filter(|accepted| *accepted < events);
                let is_confirmable = ack.is_some() || !(self.has_acks || self.requires_ack);
                // An event is rejected only once it has been refused alone.
                let (accepted, request_limit) = match accepted {
                    Some(accepted) if is_confirmable => (accepted, 1),
                    Some(accepted) => (0, accepted),
                    None => (0, events / 2),
                };
                self.request_limit = Some(request_limit.max(1));
                (accepted, Some(cause))
            }
        };
        if !self.has_acks {
            self.delivered = first + accepted as u64;
        }
        Ok((accepted, cause))
    }

    fn send_envelopes(&mut self, first: u64, events: usize) -> Result<(usize, Option<String>), Fault> {
        let mut body = std::mem::take(&mut self.body);
        body.clear();
        envelope::append_body(&self.envelopes, self.collector.gzip, &mut body)?;
        let outcome = self.send(first, events, &body);
        self.body = body;
        outcome
    }

    /// A refusal becomes a fault of the given kind, because the batches are no longer here and must be written again.
    fn send_waiting(&mut self, kind: FaultKind) -> Result<(), Fault> {
        let events = std::mem::take(&mut self.waiting_events);
        if events == 0 {
            return Ok(());
        }
        std::mem::swap(&mut self.envelopes, &mut self.waiting);
        self.waiting.clear();
        let (_, cause) = self.send_envelopes(self.next - events as u64, events)?;
        cause.map_or(Ok(()), |cause| Err(Fault::new(kind, format!("an event was refused ({cause})"))))
    }

    /// Sends the events of `batch` from the index `at` on.
    fn send_from(&mut self, batch: &Batch, mut at: usize) -> Result<(), Fault> {
        while at < batch.len() {
            self.envelopes.clear();
            let mut events = batch.events().skip(at).take(self.request_limit.unwrap_or(usize::MAX));
            let events = envelope::append(&mut events, &mut self.envelopes);
            let (accepted, cause) = self.send_envelopes(self.next, events)?;
            (at, self.next) = (at + accepted, self.next + accepted as u64);
            if let Some(cause) = cause.filter(|_| events == 1) {
                self.rejected = Some(self.next);
                return Err(Fault::rejected_at(at, cause));
            }
        }
        Ok(())
    }
}

impl Sink for HecSink {
    fn name(&self) -> &str {
        &self.name
    }

    fn route(&self) -> Route {
        Route::Queued
    }

    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        self.next = mark.and_then(|mark| mark.try_into().ok()).map_or(0, u64::from_le_bytes);
        if self.rejected.take().is_some_and(|at| at >= self.next) {
            self.delivered = 0;
        }
        self.channel = Channel::new();
        self.waiting.clear();
        self.waiting_events = 0;
        Ok(Vec::new())
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        let is_small =
            batch.buffer().len() < SMALL_BYTES && self.request_limit.is_none() && self.delivered <= self.next;
        if is_small {
            self.envelopes.clear();
            let events = envelope::append(&mut batch.events(), &mut self.envelopes);
            if events == batch.len() && self.waiting.len() + self.envelopes.len() <= REQUEST_BYTES {
                self.waiting.append(&mut self.envelopes);
                self.waiting_events += events;
                self.next += events as u64;
                return Ok(());
            }
        }
        self.send_waiting(FaultKind::Temporary)?;
        let skipped = self.delivered.saturating_sub(self.next).min(batch.len() as u64);
        self.next += skipped;
        self.send_from(batch, skipped as usize)
    }

    fn set_up(&mut self, setup: &mut Setup) {
        let gzip = self.collector.gzip;
        setup.encode_with(move || Some(Box::new(Bodies::new(gzip))));
    }

    fn write_encoded(&mut self, batch: &Batch, encoded: &[u8]) -> Result<(), Fault> {
        if self.request_limit.is_some() || self.delivered > self.next {
            return self.write(batch);
        }
        self.send_waiting(FaultKind::Temporary)?;
        let mut at = 0;
        for (events, body) in Bodies::split(encoded) {
            let (accepted, cause) = self.send(self.next, events, body)?;
            (at, self.next) = (at + accepted, self.next + accepted as u64);
            if cause.is_some() {
                break;
            }
        }
        self.send_from(batch, at)
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        self.send_waiting(FaultKind::Rejected)?;
        self.request_limit = self.request_limit.filter(|events| *events < MAX_REQUEST_LIMIT);
        let mark = self.next.to_le_bytes().to_vec();
        if self.channel.awaited.is_empty() {
            return Ok(Flushed { mark, sync: None });
        }
        let free = self.free_channels.lock().pop().unwrap_or_else(Channel::new);
        let mut channel = std::mem::replace(&mut self.channel, free);
        let (collector, free_channels) = (self.collector.clone(), self.free_channels.clone());
        let sync = move || collector.confirm(&mut channel).map(|()| free_channels.lock().push(channel));
        Ok(Flushed { mark, sync: Some(Box::new(sync)) })
    }
}
