//! The address of a server.

use std::fmt;

use fishweir_net::Tls;

/// A server. It displays as `host:port`.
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
    /// A server without TLS.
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
