//! The HTTP client of the destinations. It sends each request once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fishweir_event::Fault;
use ureq::Agent;
use ureq::http::{HeaderMap, Uri};

use super::{Header, Reply, agent, transport_fault};
use crate::Endpoint;
use crate::fault::{fatal, misconfigured, temporary};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REQUEST_TIMEOUT: Duration = Duration::from_mins(1);
/// One for each request that can be in flight.
const IDLE_CONNECTIONS: usize = 64;

/// Clones share their connections.
#[derive(Clone)]
pub(crate) struct Client {
    agent: Agent,
    origin: String,
    headers: HeaderMap,
    /// What is removed from the text of an error.
    secrets: Vec<String>,
    has_worked: Arc<AtomicBool>,
}

fn connect_to(endpoint: &Endpoint) -> Result<(Agent, String), Fault> {
    let origin = format!("{}://{endpoint}", if endpoint.tls.is_some() { "https" } else { "http" });
    let is_plain_host = !endpoint.host.is_empty() && !endpoint.host.contains(['/', '@', '?', '#']);
    if !is_plain_host || origin.parse::<Uri>().is_err() {
        return Err(misconfigured("the host is neither a name nor an address"));
    }
    let config = Agent::config_builder()
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(Some(REQUEST_TIMEOUT))
        .max_idle_connections(IDLE_CONNECTIONS)
        .max_idle_connections_per_host(IDLE_CONNECTIONS);
    Ok((agent(endpoint, config)?, origin))
}

impl Client {
    /// It sends `own_headers` with every request.
    pub(crate) fn new(endpoint: &Endpoint, own_headers: &[Header]) -> Result<Self, Fault> {
        let ((agent, origin), mut headers) = (connect_to(endpoint)?, HeaderMap::new());
        for header in own_headers {
            let (name, value) = header.parse()?;
            if headers.try_insert(&name, value).map_err(misconfigured)?.is_some() {
                return Err(misconfigured(format!("the header {name} is given twice")));
            }
        }
        let mut client = Self { agent, origin, headers, secrets: Vec::new(), has_worked: Arc::default() };
        own_headers.iter().for_each(|header| client.hide(&header.secrets));
        Ok(client)
    }

    /// The same client, for another host of the same server.
    #[cfg(feature = "bulk")]
    pub(crate) fn for_host(&self, endpoint: &Endpoint) -> Result<Self, Fault> {
        connect_to(endpoint).map(|(agent, origin)| Self { agent, origin, ..self.clone() })
    }

    /// The scheme, the host and the port.
    #[cfg(feature = "hec")]
    pub(crate) fn origin(&self) -> &str {
        &self.origin
    }

    /// Keeps `secrets` out of errors.
    pub(crate) fn hide(&mut self, secrets: &[String]) {
        self.secrets.extend(secrets.iter().filter(|secret| !secret.is_empty()).cloned());
    }

    /// The status and the start of the body of `reply`, on one line and without the credentials.
    pub(crate) fn excerpt(&self, reply: &Reply) -> String {
        reply.status_with(&reply.redacted(&self.secrets))
    }

    /// Sends one request, with those of `headers` that have a value and that the client has none of its own for.
    /// A reply larger than `limit_bytes` is a fault.
    pub(crate) fn post(
        &self,
        path: &str,
        query: &[(&str, &str)],
        headers: &[(&str, Option<&str>)],
        body: &[u8],
        limit_bytes: u64,
    ) -> Result<Reply, Fault> {
        let mut request =
            self.agent.post(format!("{}{path}", self.origin)).query_pairs(query.iter().copied());
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        for (name, value) in headers.iter().filter_map(|&(name, value)| Some((name, value?))) {
            if !self.headers.contains_key(name) {
                request = request.header(name, value);
            }
        }
        let mut response = request.send(body).map_err(transport_fault)?;
        let body =
            response.body_mut().with_config().limit(limit_bytes).read_to_vec().map_err(transport_fault)?;
        Ok(Reply { status: response.status().as_u16(), headers: response.into_parts().0.headers, body })
    }

    /// Records that the server has accepted these settings.
    pub(crate) fn mark_working(&self) {
        self.has_worked.store(true, Ordering::Relaxed);
    }

    pub(crate) fn has_worked(&self) -> bool {
        self.has_worked.load(Ordering::Relaxed)
    }

    /// The fault for a refusal that needs an operator. It is fatal unless the settings have worked before. In
    /// that case something changed at the server, and may be changed back.
    pub(crate) fn refusal(&self, message: String) -> Fault {
        if self.has_worked() { temporary(message) } else { fatal(message) }
    }

    /// The fault for a reply whose status is all that is understood of it.
    pub(crate) fn fault(&self, reply: &Reply) -> Fault {
        match reply.status {
            408 | 409 | 423 | 425 | 429 | 500.. => temporary(self.excerpt(reply)),
            _ => self.refusal(self.excerpt(reply)),
        }
    }
}
