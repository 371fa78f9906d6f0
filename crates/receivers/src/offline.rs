//! The decoders without their sockets, for tests, fuzzing and benchmarks.

use std::sync::Arc;

use fishweir_event::{Batch, Decoding, DecodingError, Metadata, StreamId, Timestamp};

use crate::wire::fluent::FluentSession;
use crate::wire::hec::Hec;
use crate::wire::http::{Api, Request};
use crate::wire::ingest::Ingest;
use crate::wire::otlp::Otlp;
use crate::wire::s2s::ForwarderSession;
use crate::wire::syslog::{self, Origin, SyslogSession};
use crate::wire::{Collector, Flush, Replies, Session};
use crate::{Protocol, Token};

const ORIGIN: Origin<'_> = Origin { peer: "192.0.2.1", source: "offline" };

/// A receiver with no socket, whose input is passed in by the caller.
pub struct Offline {
    protocol: Protocol,
    tokens: Arc<[Token]>,
    api: Box<dyn Api>,
    collector: Collector,
    now: Timestamp,
}

/// The result of decoding some input.
#[derive(Debug, Default)]
pub struct Outcome {
    /// The events.
    pub batch: Batch,
    /// How many a rule dropped.
    pub filtered: u64,
    /// What the sender would be sent, once the events are stored.
    pub reply: Vec<u8>,
    /// The HTTP status.
    pub status: u16,
    /// Why the connection would be closed.
    pub violation: Option<&'static str>,
}

impl Offline {
    /// A receiver whose clock stands at `now`.
    ///
    /// # Errors
    ///
    /// If a setting of `decoding` is invalid.
    pub fn new(
        protocol: Protocol,
        tokens: &[Token],
        decoding: &Decoding,
        now: Timestamp,
    ) -> Result<Self, DecodingError> {
        let api: Box<dyn Api> = match protocol {
            Protocol::Ingest => Box::new(Ingest::new(tokens)),
            Protocol::Otlp => Box::new(Otlp::new(tokens)),
            _ => Box::new(Hec::new(tokens)),
        };
        let mut collector = Collector::new(decoding, &Metadata::default(), StreamId::default())?;
        collector.set_now(now);
        Ok(Self { protocol, tokens: tokens.into(), api, collector, now })
    }

    /// Decodes one connection's reads, or datagrams. If `ends`, the sender then closes.
    pub fn stream<'a>(&mut self, reads: impl IntoIterator<Item = &'a [u8]>, ends: bool) -> Outcome {
        let (mut outcome, mut replies) = (Outcome::default(), Replies::default());
        let mut session: Box<dyn Session> = match self.protocol {
            Protocol::Forwarder => Box::new(ForwarderSession::new(ORIGIN.peer, self.tokens.clone())),
            Protocol::Fluent => Box::new(FluentSession::new(ORIGIN.peer, self.tokens.clone(), [0; 16])),
            _ => Box::new(SyslogSession::new(ORIGIN)),
        };
        for mut read in reads {
            if self.protocol == Protocol::SyslogUdp {
                syslog::add_datagram(std::mem::take(&mut read), ORIGIN, &mut self.collector);
            }
            while outcome.violation.is_none() && (!read.is_empty() || session.has_backlog()) {
                let received = session.receive(std::mem::take(&mut read), &mut self.collector, &mut replies);
                outcome.violation = received.err().map(|violation| violation.0);
                self.collect(&mut outcome);
            }
        }
        if ends {
            session.flush(Flush::End, &mut self.collector, &mut replies);
        }
        self.collect(&mut outcome);
        Outcome { reply: [replies.immediate, replies.after_commit].concat(), ..outcome }
    }

    /// Answers one request. One whose head is not HTTP gets a bare 400.
    pub fn request(&mut self, method: &str, target: &str, headers: &[(&str, &str)], body: &[u8]) -> Outcome {
        let request = hyper::Request::builder().method(method).uri(target);
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).body(());
        let mut outcome = Outcome { status: 400, ..Outcome::default() };
        let Ok((head, ())) = request.map(hyper::Request::into_parts) else { return outcome };
        let request =
            Request { head: &head, peer: ORIGIN.peer, unhealthy: None, monotonic: Default::default() };
        let reply = self.api.route(&request).map(|mut decoder| {
            let mut is_last = false;
            while !is_last {
                is_last = decoder.step(body, &mut self.collector);
                self.collect(&mut outcome);
            }
            decoder.reply()
        });
        let (Ok(reply) | Err(reply)) = reply;
        Outcome { status: reply.status.as_u16(), reply: reply.body, ..outcome }
    }

    fn collect(&mut self, outcome: &mut Outcome) {
        let collected = self.collector.take(Batch::new);
        self.collector.set_now(self.now);
        outcome.batch.extend(&collected.batch);
        outcome.filtered += collected.filtered;
    }
}
