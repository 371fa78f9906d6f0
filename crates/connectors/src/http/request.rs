//! One request to a service, kept so that it can be signed and sent again.

use std::fmt::Display;

use fishweir_net::Secret;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// `text` as one segment of a path, or one name or value of a query: all but RFC 3986's unreserved characters
/// are escaped.
pub(crate) fn encode(text: &str) -> impl Display {
    utf8_percent_encode(text, RESERVED)
}

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) method: &'static str,
    /// An escaped path and query, which follow the service's own path. Or a whole URL that a reply gave, which
    /// is refused unless it is the service's. A [`Dialect`](super::Dialect) always sees a whole URL.
    pub(crate) url: String,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body: Vec<u8>,
    /// What must be struck from an error, should the service echo it.
    pub(crate) secrets: Vec<Secret>,
}

impl Request {
    pub(crate) fn new(method: &'static str, url: impl Into<String>) -> Self {
        Self { method, url: url.into(), headers: Vec::new(), body: Vec::new(), secrets: Vec::new() }
    }

    pub(crate) fn get(url: impl Into<String>) -> Self {
        Self::new("GET", url)
    }

    pub(crate) fn post(url: impl Into<String>) -> Self {
        Self::new("POST", url)
    }

    /// Adds a parameter, and escapes it.
    pub(crate) fn query(mut self, name: &str, value: impl Display) -> Self {
        let joint = if self.url.contains('?') { '&' } else { '?' };
        self.url += &format!("{joint}{}={}", encode(name), encode(&value.to_string()));
        self
    }

    pub(crate) fn header(mut self, name: &str, value: impl Display) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    pub(crate) fn body(self, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }.header("content-type", content_type)
    }

    pub(crate) fn json(self, body: &serde_json::Value) -> Self {
        self.body("application/json", body.to_string())
    }

    pub(crate) fn form<'a>(self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let pair = |(name, value)| format!("{}={}", encode(name), encode(value));
        let pairs: Vec<_> = pairs.into_iter().map(pair).collect();
        self.body("application/x-www-form-urlencoded", pairs.join("&"))
    }

    /// Says that the request holds `secret`.
    pub(crate) fn holding(mut self, secret: &Secret) -> Self {
        self.secrets.push(secret.clone());
        self
    }
}
