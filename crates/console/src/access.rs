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
use crate::token::TokenFile;

pub(crate) struct AccessControl {
    /// The token that it was given, which reading needs too.
    token: Option<Secret>,
    token_file: TokenFile,
    hosts: Vec<String>,
}

impl AccessControl {
    pub(crate) fn new(token: Option<Secret>, token_file: TokenFile, mut hosts: Vec<String>) -> Self {
        hosts.push("localhost".to_owned());
        hosts.extend(token.as_ref().and_then(|_| gethostname::gethostname().into_string().ok()));
        Self { token, token_file, hosts }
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

    /// Refuses a request without the token that the console was given, if it was given one.
    pub(crate) fn check_token(&self, headers: &HeaderMap) -> Result<(), HttpError> {
        if self.token.as_ref().is_none_or(|token| has_token(headers, token)) {
            return Ok(());
        }
        Err(HttpError::new(StatusCode::UNAUTHORIZED, "send the token as `Authorization: Bearer TOKEN`"))
    }

    /// Refuses a change without a token: the one that the console was given, or else the one in the state
    /// folder. It may block.
    pub(crate) fn check_change(&self, headers: &HeaderMap) -> Result<(), HttpError> {
        if self.token.clone().or_else(|| self.token_file.read()).is_some_and(|it| has_token(headers, &it)) {
            return Ok(());
        }
        let message = "a change needs the token in the state folder's `console-token`; send it as \
                       `Authorization: Bearer TOKEN`";
        Err(HttpError::new(StatusCode::UNAUTHORIZED, message))
    }
}

fn has_token(headers: &HeaderMap, token: &Secret) -> bool {
    let header = headers.get(AUTHORIZATION).map(|value| value.as_bytes());
    header
        .and_then(|value| value.split_at_checked("Bearer ".len()))
        .is_some_and(|(scheme, offered)| scheme.eq_ignore_ascii_case(b"Bearer ") && token.matches(offered))
}
