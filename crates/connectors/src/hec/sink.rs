//! Sends requests in order, one at a time, and finds the events that the collector will never take.

use std::sync::Arc;
use std::time::Duration;

use fishweir_event::sink::{Flushed, Route, Setup};
use fishweir_event::{Batch, Fault, FaultKind, Notice, Sink};
use fishweir_net::Secret;
use parking_lot::Mutex;

use super::collector::{Answer, Channel, Collector, Refusal};
use super::envelope::{self, Bodies, REQUEST_BYTES};
use crate::Endpoint;
use crate::http::Client;

const ACK_TIMEOUT: Duration = Duration::from_mins(2);
/// Batches with less text than this share a request.
const SMALL_BYTES: usize = 64 << 10;
/// Caution ends once it has grown to more than any request holds.
const CAUTION_ENDS_EVENTS: usize = 1 << 16;

/// Sends events to an HTTP Event Collector, with their metadata and fields, and their id as the field
/// `fishweir_id`.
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
    /// Events before this one are with the collector for good, and are passed over if they are written again.
    safe: u64,
    /// Where the last event was rejected. A rewrite may or may not have it, which shifts the later numbers.
    rejected: Option<u64>,
    has_acks: bool,
    /// The envelopes of small batches.
    waiting: Vec<u8>,
    waiting_events: usize,
    /// After a refusal, the most events in the next request. It doubles with each success.
    caution: Option<usize>,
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
            safe: 0,
            rejected: None,
            has_acks: false,
            waiting: Vec::new(),
            waiting_events: 0,
            caution: None,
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

    /// Sends a body of `events` events, the first of which has the number `first`. Says how many of them
    /// were taken, and why if that is not all.
    fn send(&mut self, first: u64, events: usize, body: &[u8]) -> Result<(usize, Option<String>), Fault> {
        let Answer { ack, refusal } = self.collector.send(&mut self.channel, body)?;
        self.has_acks |= ack.is_some();
        let (taken, cause) = match refusal {
            None if ack.is_none() && self.requires_ack => {
                return Err(Fault::new(FaultKind::Fatal, "the token has no indexer acknowledgement"));
            }
            None => {
                self.caution = self.caution.map(|events| events.saturating_mul(2));
                (events, None)
            }
            Some(Refusal { taken, cause }) => {
                let taken = taken.filter(|taken| *taken < events);
                let is_confirmable = ack.is_some() || !(self.has_acks || self.requires_ack);
                // An event is rejected only once it has been refused alone.
                let (taken, caution) = match taken {
                    Some(taken) if is_confirmable => (taken, 1),
                    Some(taken) => (0, taken),
                    None => (0, events / 2),
                };
                self.caution = Some(caution.max(1));
                (taken, Some(cause))
            }
        };
        if !self.has_acks {
            self.safe = first + taken as u64;
        }
        Ok((taken, cause))
    }

    fn send_envelopes(&mut self, first: u64, events: usize) -> Result<(usize, Option<String>), Fault> {
        let mut body = std::mem::take(&mut self.body);
        body.clear();
        envelope::seal(&self.envelopes, self.collector.gzip, &mut body)?;
        let outcome = self.send(first, events, &body);
        self.body = body;
        outcome
    }

    /// A refusal is a fault of the given kind: the batches are gone, and must be written again.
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

    /// Sends the events of `batch` from the one at `at`.
    fn send_from(&mut self, batch: &Batch, mut at: usize) -> Result<(), Fault> {
        while at < batch.len() {
            self.envelopes.clear();
            let mut events = batch.events().skip(at).take(self.caution.unwrap_or(usize::MAX));
            let events = envelope::append(&mut events, &mut self.envelopes);
            let (taken, cause) = self.send_envelopes(self.next, events)?;
            (at, self.next) = (at + taken, self.next + taken as u64);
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
            self.safe = 0;
        }
        self.channel = Channel::new();
        self.waiting.clear();
        self.waiting_events = 0;
        Ok(Vec::new())
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        let is_small = batch.buffer().len() < SMALL_BYTES && self.caution.is_none() && self.safe <= self.next;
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
        let passed = self.safe.saturating_sub(self.next).min(batch.len() as u64);
        self.next += passed;
        self.send_from(batch, passed as usize)
    }

    fn set_up(&mut self, setup: &mut Setup) {
        let gzip = self.collector.gzip;
        setup.encode_with(move || Some(Box::new(Bodies::new(gzip))));
    }

    fn write_encoded(&mut self, batch: &Batch, encoded: &[u8]) -> Result<(), Fault> {
        if self.caution.is_some() || self.safe > self.next {
            return self.write(batch);
        }
        self.send_waiting(FaultKind::Temporary)?;
        let mut at = 0;
        for (events, body) in Bodies::split(encoded) {
            let (taken, cause) = self.send(self.next, events, body)?;
            (at, self.next) = (at + taken, self.next + taken as u64);
            if cause.is_some() {
                break;
            }
        }
        self.send_from(batch, at)
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        self.send_waiting(FaultKind::Rejected)?;
        self.caution = self.caution.filter(|events| *events < CAUTION_ENDS_EVENTS);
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
