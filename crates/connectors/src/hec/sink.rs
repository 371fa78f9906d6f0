//! The sink's settings.

use std::time::Duration;

use fishweir_event::Fault;
use fishweir_net::Secret;

use super::collector::Collector;
use super::envelope::Envelopes;
use crate::bulk::{BulkSink, Defaults};
use crate::http::Header;
use crate::{Endpoint, HttpServer};

/// Sends events to an HTTP Event Collector, with their metadata and fields, and their id as the field `fishweir_id`.
///
/// If the token has indexer acknowledgement, events count as delivered only once they are acknowledged. An
/// event that the collector refuses is [rejected](fishweir_event::FaultKind::Rejected), and those around it go on.
pub struct HecSink(BulkSink<Envelopes, Collector>);

crate::bulk::delegate_sink!(HecSink);

impl HecSink {
    /// A sink called `hec://HOST:PORT`.
    ///
    /// # Errors
    ///
    /// [`FaultKind::Config`](fishweir_event::FaultKind::Config), if the host, the token or the TLS files cannot be used.
    pub fn new(endpoint: &Endpoint, token: &Secret) -> Result<Self, Fault> {
        Self::with_server(&HttpServer::new(endpoint.clone()), token)
    }

    /// Like [`new`](Self::new), with more hosts, headers or requests in flight. By default there is one at a time,
    /// because another fishweir keeps events in the order of their arrival.
    ///
    /// # Errors
    ///
    /// As for `new`.
    pub fn with_server(server: &HttpServer, token: &Secret) -> Result<Self, Fault> {
        let server = server.clone().with(Header::authorization("Splunk", token));
        let (name, defaults) =
            (format!("hec://{}", server.endpoint()), Defaults { concurrency: 1, ..Defaults::default() });
        BulkSink::new(name, &server, defaults, Envelopes, Collector::default()).map(Self)
    }

    /// Whether requests are compressed, as they are by default.
    #[must_use]
    pub fn gzip(mut self, gzip: bool) -> Self {
        self.0.settings.gzip = gzip;
        self
    }

    /// Whether a token without indexer acknowledgement is a fault. By default it is not.
    #[must_use]
    pub fn require_ack(mut self, requires_ack: bool) -> Self {
        self.0.configure(|collector| collector.requires_ack = requires_ack);
        self
    }

    /// How long to wait for an acknowledgement before sending again: two minutes by default.
    #[must_use]
    pub fn ack_timeout(mut self, timeout: Duration) -> Self {
        self.0.configure(|collector| collector.ack_timeout = timeout);
        self
    }
}
