//! A header that a destination sends with every request.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use fishweir_event::Fault;
use fishweir_net::Secret;
use ureq::http::{HeaderName, HeaderValue};

use crate::fault::misconfigured;

/// These describe the body as it is sent, which only the client knows.
const RESERVED: [&str; 3] = ["content-encoding", "content-length", "transfer-encoding"];

#[derive(Clone)]
pub(crate) struct Header {
    name: String,
    value: String,
    /// What a server might repeat of it in an error, and must not be shown.
    pub(super) secrets: Vec<String>,
}

impl Header {
    pub(crate) fn basic(user: &str, password: Option<&Secret>) -> Self {
        let password = password.map(|password| password.expose().to_owned());
        Self::encoded("Basic", &format!("{user}:{}", password.as_deref().unwrap_or_default()), password)
    }

    fn encoded(scheme: &str, credentials: &str, secret: Option<String>) -> Self {
        let encoded = BASE64_STANDARD.encode(credentials);
        let value = format!("{scheme} {encoded}");
        Self {
            name: "authorization".to_owned(),
            value,
            secrets: [encoded].into_iter().chain(secret).collect(),
        }
    }

    pub(super) fn parse(&self) -> Result<(HeaderName, HeaderValue), Fault> {
        // A name that is not valid may be a whole header, with its secret.
        let name = HeaderName::try_from(self.name.trim())
            .map_err(|_| misconfigured("a header's name has a character that it may not have"))?;
        if RESERVED.contains(&name.as_str()) {
            return Err(misconfigured(format!("the header {name} is set by fishweir alone")));
        }
        let mut value = HeaderValue::try_from(self.value.trim())
            .map_err(|_| misconfigured(format!("the header {name} has a control character")))?;
        value.set_sensitive(!self.secrets.is_empty());
        Ok((name, value))
    }
}

#[cfg(feature = "bulk")]
impl Header {
    pub(crate) fn plain(name: &str, value: &str) -> Self {
        Self { name: name.to_owned(), value: value.to_owned(), secrets: Vec::new() }
    }

    /// A value such as `Bearer TOKEN` is also hidden without its first word.
    pub(crate) fn secret(name: &str, value: &Secret) -> Self {
        let value = value.expose();
        let secrets = [value].into_iter().chain(value.split_once(' ').map(|(_, credentials)| credentials));
        Self { secrets: secrets.map(str::to_owned).collect(), ..Self::plain(name, value) }
    }

    pub(crate) fn authorization(scheme: &str, token: &Secret) -> Self {
        let value = format!("{scheme} {}", token.expose());
        Self { secrets: vec![token.expose().to_owned()], ..Self::plain("authorization", &value) }
    }

    pub(crate) fn api_key(key: &Secret) -> Self {
        match key.expose().split_once(':') {
            Some((_, secret)) => Self::encoded("ApiKey", key.expose(), Some(secret.to_owned())),
            None => Self::authorization("ApiKey", key),
        }
    }
}

impl fmt::Debug for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Header").field("name", &self.name).finish_non_exhaustive()
    }
}
