//! Who may use the console.
//!
//! Any page in a browser can send requests to loopback. Checking `Host` stops one that has pointed its own
//! name there, and checking `Origin` stops the rest. The token is never a cookie, so no browser adds it unasked.

use std::net::IpAddr;

use fishweir_net::Secret;
use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};

use crate::reply::Refusal;

pub(crate) struct Guard {
    token: Option<Secret>,
    hosts: Vec<String>,
}

impl Guard {
    pub(crate) fn new(token: Option<Secret>, mut hosts: Vec<String>) -> Self {
        hosts.push("localhost".to_owned());
        hosts.extend(token.as_ref().and_then(|_| gethostname::gethostname().into_string().ok()));
        Self { token, hosts }
    }

    /// Refuses a request that was made for another site, or by one.
    pub(crate) fn check_site(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let Some(host) = host.filter(|host| self.is_ours(host.host())) else {
            let message = "this console does not answer under that host name; use its IP address, or add the \
                           name to `hosts` under [console]";
            return Err(Refusal::new(StatusCode::FORBIDDEN, message));
        };
        let is_same = |origin: &[u8]| {
            let site = origin.strip_prefix(b"http://").or_else(|| origin.strip_prefix(b"https://"));
            site.is_some_and(|site| site.eq_ignore_ascii_case(host.as_str().as_bytes()))
        };
        if headers.get_all(ORIGIN).iter().all(|origin| is_same(origin.as_bytes())) {
            Ok(())
        } else {
            Err(Refusal::new(StatusCode::FORBIDDEN, "requests from other sites' pages are refused"))
        }
    }

    fn is_ours(&self, name: &str) -> bool {
        // No other site can be served from an address that leads here.
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self.hosts.iter().any(|ours| ours.eq_ignore_ascii_case(name))
    }

    pub(crate) fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let Some(token) = &self.token else { return Ok(()) };
        match headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked("Bearer ".len()))
        {
            Some((scheme, offered)) if scheme.eq_ignore_ascii_case(b"Bearer ") && token.matches(offered) => {
                Ok(())
            }
            _ => {
                Err(Refusal::new(StatusCode::UNAUTHORIZED, "send the token as `Authorization: Bearer TOKEN`"))
            }
        }
    }
}
