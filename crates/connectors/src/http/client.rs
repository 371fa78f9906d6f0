//! The HTTP client of the destinations. It sends each request once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fishweir_event::Fault;
use ureq::Agent;
use ureq::http::{HeaderValue, Uri};

use super::{Reply, agent, transport_fault};
use crate::Endpoint;
use crate::fault::{fatal, misconfigured, temporary};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REQUEST_TIMEOUT: Duration = Duration::from_mins(1);

/// Clones share their connections.
#[derive(Clone)]
pub(crate) struct Client {
    agent: Agent,
    origin: String,
    authorization: Option<HeaderValue>,
    /// What is removed from the text of an error.
    secrets: Vec<String>,
    has_worked: Arc<AtomicBool>,
}

impl Client {
    pub(crate) fn new(endpoint: &Endpoint, authorization: Option<String>) -> Result<Self, Fault> {
        let origin = format!("{}://{endpoint}", if endpoint.tls.is_some() { "https" } else { "http" });
        let is_plain_host = !endpoint.host.is_empty() && !endpoint.host.contains(['/', '@', '?', '#']);
        if !is_plain_host || origin.parse::<Uri>().is_err() {
            return Err(misconfigured("the host is neither a name nor an address"));
        }
        let credentials = authorization.as_deref().and_then(|header| header.split_once(' '));
        let secrets = credentials.map(|(_, secret)| secret.to_owned()).into_iter().collect();
        let authorization = authorization.map(HeaderValue::try_from).transpose();
        let mut authorization = authorization.map_err(|_| misconfigured("the credentials cannot be sent"))?;
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        let config = Agent::config_builder().timeout_connect(Some(CONNECT_TIMEOUT));
        let agent = agent(endpoint, config.timeout_global(Some(REQUEST_TIMEOUT)))?;
        Ok(Self { agent, origin, authorization, secrets, has_worked: Arc::default() })
    }

    /// Also keeps `secret` out of errors. That is for one which the header holds only in an encoded form.
    #[cfg(feature = "clickhouse")]
    pub(crate) fn hiding(mut self, secret: Option<&fishweir_net::Secret>) -> Self {
        self.secrets.extend(secret.map(|secret| secret.expose().to_owned()));
        self
    }

    /// The status and the start of the body of `reply`, on one line and without the credentials.
    pub(crate) fn excerpt(&self, reply: &Reply) -> String {
        reply.status_with(&reply.redacted(&self.secrets))
    }

    /// Sends one request, with those of `headers` that have a value. A reply larger than `limit_bytes` is a fault.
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
        let mut response = request.send(body).map_err(transport_fault)?;
        let body =
            response.body_mut().with_config().limit(limit_bytes).read_to_vec().map_err(transport_fault)?;
        Ok(Reply { status: response.status().as_u16(), headers: response.into_parts().0.headers, body })
    }

    /// Records that the server has accepted these settings.
    pub(crate) fn mark_working(&self) {
        self.has_worked.store(true, Ordering::Relaxed);
    }

    /// The fault for a refusal that needs an operator. It is fatal unless the settings have worked before. In
    /// that case something changed at the server, and may be changed back.
    pub(crate) fn refusal(&self, message: String) -> Fault {
        if self.has_worked.load(Ordering::Relaxed) { temporary(message) } else { fatal(message) }
    }
}
