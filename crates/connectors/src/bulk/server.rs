//! The settings that destinations over HTTP share.

use fishweir_event::Fault;
use fishweir_net::Secret;

use super::Defaults;
use super::schedule::SMALLEST_LIMIT_BYTES;
use super::senders::Settings;
use crate::Endpoint;
use crate::fault::misconfigured;
use crate::http::{Client, Header};

/// A server that takes events over HTTP: where it is, how to log in, and how to send.
///
/// ```
/// use fishweir_connectors::{Endpoint, HttpServer, Secret};
///
/// let server = HttpServer::new(Endpoint::new("logs1.example.com", 9200))
///     .host(Endpoint::new("logs2.example.com", 9200))
///     .basic_auth("loader", &Secret::new("sesame")?)
///     .concurrency(4);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct HttpServer {
    first: Endpoint,
    others: Vec<Endpoint>,
    headers: Vec<Header>,
    gzip: Option<bool>,
    concurrency: Option<usize>,
    request_bytes: Option<usize>,
}

impl HttpServer {
    /// The most requests that can be in flight.
    pub const MAX_CONCURRENCY: usize = 64;
    /// The sizes at which a request can be full.
    pub const REQUEST_BYTES: std::ops::RangeInclusive<usize> = SMALLEST_LIMIT_BYTES..=16 << 20;

    /// The server at `endpoint`. A sink's name has this host, and none that is added later.
    pub fn new(endpoint: Endpoint) -> Self {
        let (others, headers, gzip, concurrency, request_bytes) = Default::default();
        Self { first: endpoint, others, headers, gzip, concurrency, request_bytes }
    }

    /// Adds a host that takes the same events. Requests go to each in turn, and avoid one for 30 s after it fails.
    #[must_use]
    pub fn host(mut self, endpoint: Endpoint) -> Self {
        self.others.push(endpoint);
        self
    }

    /// Logs in with basic authentication.
    #[must_use]
    pub fn basic_auth(self, user: &str, password: &Secret) -> Self {
        self.with(Header::basic(user, Some(password)))
    }

    /// Sends `Authorization: Bearer TOKEN`.
    #[must_use]
    pub fn bearer_token(self, token: &Secret) -> Self {
        self.with(Header::authorization("Bearer", token))
    }

    /// Sends `Authorization: ApiKey KEY`, as Elasticsearch expects. The key is either encoded, or `ID:KEY`.
    #[must_use]
    pub fn api_key(self, key: &Secret) -> Self {
        self.with(Header::api_key(key))
    }

    /// Adds a header to each request, in place of any that the sink would send under that name.
    #[must_use]
    pub fn header(self, name: &str, value: &str) -> Self {
        self.with(Header::plain(name, value))
    }

    /// Like [`header`](Self::header), and keeps the value out of errors.
    #[must_use]
    pub fn secret_header(self, name: &str, value: &Secret) -> Self {
        self.with(Header::secret(name, value))
    }

    /// Whether requests are compressed with gzip. Each sink has its own default.
    #[must_use]
    pub fn gzip(self, gzip: bool) -> Self {
        Self { gzip: Some(gzip), ..self }
    }

    /// The most requests in flight, which is 8 by default. With 1, events arrive in order.
    #[must_use]
    pub fn concurrency(self, requests: usize) -> Self {
        Self { concurrency: Some(requests), ..self }
    }

    /// The size at which a request is full, before compression: 900 kB by default.
    #[must_use]
    pub fn request_bytes(self, bytes: usize) -> Self {
        Self { request_bytes: Some(bytes), ..self }
    }

    pub(crate) fn with(mut self, header: Header) -> Self {
        self.headers.push(header);
        self
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.first
    }

    pub(super) fn settings(&self, defaults: Defaults) -> Result<Settings, Fault> {
        let concurrency = self.concurrency.unwrap_or(defaults.concurrency);
        let request_bytes = self.request_bytes.unwrap_or(defaults.request_bytes);
        if !(1..=Self::MAX_CONCURRENCY).contains(&concurrency) {
            return Err(misconfigured(format!("the concurrency is from 1 to {}", Self::MAX_CONCURRENCY)));
        } else if !Self::REQUEST_BYTES.contains(&request_bytes) {
            return Err(misconfigured("the request size is from 4 KiB to 16 MiB"));
        }
        let mut clients = vec![Client::new(&self.first, &self.headers)?];
        for endpoint in &self.others {
            clients.push(clients[0].for_host(endpoint)?);
        }
        clients.iter_mut().for_each(|client| client.hide(&defaults.secrets));
        let (gzip, has_chosen_targets) = (self.gzip.unwrap_or(defaults.gzip), defaults.has_chosen_targets);
        Ok(Settings { clients, gzip, concurrency, request_bytes, has_chosen_targets })
    }
}
