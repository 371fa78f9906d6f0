//! The blocking HTTP client of every connector that speaks HTTP.
//!
//! A destination sends with [`Client`], since its pipeline does the retrying. A source asks a `Service`.
#![cfg_attr(
    not(all(
        feature = "aws-kinesis",
        feature = "aws-s3",
        feature = "azure-monitor",
        feature = "clickhouse",
        feature = "google-pubsub",
        feature = "hec",
        feature = "microsoft-365"
    )),
    allow(dead_code, unused_imports, reason = "each connector uses a part, and any may be built alone")
)]

#[cfg(feature = "jobs")]
mod paging;
#[cfg(feature = "jobs")]
mod request;
#[cfg(feature = "jobs")]
mod service;
#[cfg(test)]
#[cfg(feature = "jobs")]
mod tests;
mod tls;
#[cfg(feature = "jobs")]
mod token;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fishweir_event::{Fault, FaultKind};
use fishweir_net::Tls;
use fishweir_net::rustls;
use ureq::config::ConfigBuilder;
use ureq::http::{HeaderMap, HeaderValue, Uri};
use ureq::typestate::AgentScope;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{ConnectProxyConnector, Connector, TcpConnector};
use ureq::{Agent, Proxy};

#[cfg(feature = "jobs")]
pub(crate) use {
    paging::each_page,
    request::{Request, encode},
    service::{Anonymous, Dialect, Judgement, Service, backoff, pause, stopped},
    token::{Bearer, Expiring, TokenEndpoint},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REQUEST_TIMEOUT: Duration = Duration::from_mins(1);
/// Below the time after which ClickHouse and Splunk close a connection that is not in use.
const IDLE_LIMIT: Duration = Duration::from_millis(2500);
const EXCERPT_CHARS: usize = 300;

/// An HTTP server. It displays as `host:port`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// Its name or its address. An IPv6 address needs no brackets.
    pub host: String,
    /// Its port.
    pub port: u16,
    /// Turns on TLS. With neither a `ca` nor fingerprints, the system's authorities are trusted.
    pub tls: Option<Tls>,
}

impl Endpoint {
    /// A server that is spoken to without TLS.
    pub fn new(host: impl Into<String>, port: u16) -> Self {
        Self { host: host.into(), port, tls: None }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
}

impl Reply {
    /// The header `name`, in any letter case.
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body as JSON. The fault never quotes it.
    pub(crate) fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T, Fault> {
        serde_json::from_slice(&self.body).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            let message =
                format!("the reply is not the JSON that was expected, at line {line}, column {column}");
            Fault::new(FaultKind::Temporary, message)
        })
    }

    /// The status and the start of the body, on one line.
    pub(crate) fn excerpt(&self) -> String {
        let text = String::from_utf8_lossy(&self.body);
        let line = text.trim().chars().take_while(|letter| !letter.is_control()).take(EXCERPT_CHARS);
        format!("HTTP {}: {}", self.status, line.collect::<String>())
    }
}

/// Clones share their connections.
#[derive(Clone)]
pub(crate) struct Client {
    agent: Agent,
    origin: String,
    authorization: Option<HeaderValue>,
    has_worked: Arc<AtomicBool>,
}

fn misconfigured(cause: impl fmt::Display) -> Fault {
    Fault::new(FaultKind::Config, cause.to_string())
}

impl Client {
    pub(crate) fn new(endpoint: &Endpoint, authorization: Option<String>) -> Result<Self, Fault> {
        let origin = format!("{}://{endpoint}", if endpoint.tls.is_some() { "https" } else { "http" });
        let is_plain_host = !endpoint.host.is_empty() && !endpoint.host.contains(['/', '@', '?', '#']);
        if !is_plain_host || origin.parse::<Uri>().is_err() {
            return Err(misconfigured("the host is neither a name nor an address"));
        }
        let authorization = authorization.map(HeaderValue::try_from).transpose();
        let mut authorization = authorization.map_err(|_| misconfigured("the credentials cannot be sent"))?;
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        let config = Agent::config_builder().timeout_connect(Some(CONNECT_TIMEOUT));
        let agent = agent(endpoint, config.timeout_global(Some(REQUEST_TIMEOUT)))?;
        Ok(Self { agent, origin, authorization, has_worked: Arc::default() })
    }

    /// Sends one request, with those of `headers` that have a value. A reply past `limit_bytes` is a fault.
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
        if let Some(authorization) = &self.authorization {
            request = request.header("authorization", authorization);
        }
        for (name, value) in headers.iter().filter_map(|&(name, value)| Some((name, value?))) {
            request = request.header(name, value);
        }
        let mut response = request.send(body).map_err(unreachable)?;
        let body = response.body_mut().with_config().limit(limit_bytes).read_to_vec().map_err(unreachable)?;
        Ok(Reply { status: response.status().as_u16(), headers: response.into_parts().0.headers, body })
    }

    /// Notes that the settings have been shown to be right.
    pub(crate) fn worked(&self) {
        self.has_worked.store(true, Ordering::Relaxed);
    }

    /// The fault for a refusal that a person must mend. Under settings that have worked, the change was at
    /// the server, and may be undone there.
    pub(crate) fn refusal(&self, message: String) -> Fault {
        let has_worked = self.has_worked.load(Ordering::Relaxed);
        Fault::new(if has_worked { FaultKind::Temporary } else { FaultKind::Fatal }, message)
    }
}

/// Whether `host` is this machine, or the service that tells a cloud machine about itself. No proxy can stand
/// in for either.
fn is_local(host: &str) -> bool {
    match host.parse() {
        Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_link_local(),
        Ok(IpAddr::V6(address)) => address.is_loopback() || address.segments()[..2] == [0xfd00, 0xec2],
        Err(_) => ["localhost", "metadata.google.internal"].contains(&host),
    }
}

fn agent(endpoint: &Endpoint, config: ConfigBuilder<AgentScope>) -> Result<Agent, Fault> {
    let config = config
        .http_status_as_error(false)
        // Following one would send events or credentials somewhere that nobody named, or turn a POST into a GET.
        .max_redirects(0)
        .proxy(Proxy::try_from_env().filter(|_| !is_local(&endpoint.host)))
        .user_agent(concat!("fishweir/", env!("CARGO_PKG_VERSION")))
        .max_idle_age(IDLE_LIMIT);
    let tcp = ().chain(ConnectProxyConnector::default()).chain(TcpConnector::default());
    Ok(Agent::with_parts(
        config.build(),
        tcp.chain(tls::TlsConnector::new(endpoint)?),
        DefaultResolver::default(),
    ))
}

/// `?` would take a broken pipe for a reader that has gone for good.
fn unreachable(error: ureq::Error) -> Fault {
    let cause = match error {
        ureq::Error::Io(error) => match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::Other(refusal)) => {
                return Fault::new(FaultKind::Temporary, refusal.to_string());
            }
            _ => error.to_string(),
        },
        other => other.to_string(),
    };
    Fault::new(FaultKind::Temporary, format!("no answer: {cause}"))
}
