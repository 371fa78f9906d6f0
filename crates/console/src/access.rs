//! Who may use the console.
//!
//! Any web page can send requests to loopback. Checking `Host` stops DNS rebinding, and checking `Origin`
//! stops other cross-site requests. The token is never a cookie, so a browser never adds it by itself.

use std::net::IpAddr;

use fishweir_net::Secret;
use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};

use crate::reply::HttpError;

pub(crate) struct AccessControl {
    token: Option<Secret>,
    hosts: Vec<String>,
}

impl AccessControl {
    pub(crate) fn new(token: Option<Secret>, mut hosts: Vec<String>) -> Self {
        hosts.push("localhost".to_owned());
        hosts.extend(token.as_ref().and_then(|_| gethostname::gethostname().into_string().ok()));
        Self { token, hosts }
    }

    /// Refuses a request whose `Host` or `Origin` is another site.
    pub(crate) fn check_site(&self, headers: &HeaderMap) -> Result<(), HttpError> {
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let Some(host) = host.filter(|host| self.is_allowed_host(host.host())) else {
            let message = "this console does not answer under that host name; use its IP address, or add the \
                           name to `hosts` under [console]";
            return Err(HttpError::new(StatusCode::FORBIDDEN, message));
        };
        let is_same = |origin: &[u8]| {
            let site = origin.strip_prefix(b"http://").or_else(|| origin.strip_prefix(b"https://"));
            site.is_some_and(|site| site.eq_ignore_ascii_case(host.as_str().as_bytes()))
        };
        if headers.get_all(ORIGIN).iter().all(|origin| is_same(origin.as_bytes())) {
            Ok(())
        } else {
            Err(HttpError::new(StatusCode::FORBIDDEN, "requests from other sites' pages are refused"))
        }
    }

    fn is_allowed_host(&self, name: &str) -> bool {
        // An IP address is always safe, because DNS rebinding needs a name.
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self.hosts.iter().any(|ours| ours.eq_ignore_ascii_case(name))
    }

    pub(crate) fn check_token(&self, headers: &HeaderMap) -> Result<(), HttpError> {
        let Some(token) = &self.token else { return Ok(()) };
        let header = headers.get(AUTHORIZATION).map(|value| value.as_bytes());
        match header.and_then(|value| value.split_at_checked("Bearer ".len())) {
            Some((scheme, offered)) if scheme.eq_ignore_ascii_case(b"Bearer ") && token.matches(offered) => {
                Ok(())
            }
            _ => Err(HttpError::new(
                StatusCode::UNAUTHORIZED,
                "send the token as `Authorization: Bearer TOKEN`",
            )),
        }
    }
}
