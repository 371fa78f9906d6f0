//! A `[[source]]` whose URL is an address to listen on.

use std::path::{Path, PathBuf};

use fishweir_receivers::{Limits, Protocol, Receiver, Secret, SecretSource, Tls, Token};
use serde::Deserialize;

use crate::error::Invalid;
use crate::{SourceConfig, address, values};

/// Holds the token of an HTTP receiver that is given no other.
pub(crate) const TOKEN_VARIABLE: &str = "FISHWEIR_TOKEN";

/// A receiver's `token`, or one `[[source.token]]`. The fields are those of [`Token`].
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[serde(expecting = "a table with `env` or `file`; keep the token itself there")]
#[non_exhaustive]
pub struct TokenConfig {
    /// The environment variable that holds the token.
    pub env: Option<String>,
    /// The file that holds the token, in place of `env`.
    pub file: Option<PathBuf>,
    /// See [`Token::name`]. By default it is `default`.
    pub name: Option<String>,
    /// See [`Token::source`].
    pub source: Option<String>,
    /// See [`Token::sourcetype`].
    pub sourcetype: Option<String>,
    /// See [`Token::index`].
    pub index: Option<String>,
    /// See [`Token::indexes`].
    #[serde(deserialize_with = "values::list")]
    pub indexes: Vec<String>,
    /// See [`Token::ack`].
    pub ack: bool,
    /// See [`Token::query_auth`].
    pub query_auth: bool,
    /// See [`Token::disabled`].
    pub disabled: bool,
}

impl TokenConfig {
    fn place(&self) -> Result<SecretSource, Invalid> {
        match (&self.env, &self.file) {
            (Some(name), None) => Ok(SecretSource::Env(name.clone())),
            (None, Some(path)) => Ok(SecretSource::File(path.clone())),
            _ => Err(Invalid::new("give a token one of `env` and `file`")),
        }
    }

    fn with(&self, secret: Secret) -> Token {
        let mut token = Token::new(self.name.as_deref().unwrap_or("default"), secret);
        (token.source, token.sourcetype) = (self.source.clone(), self.sourcetype.clone());
        (token.index, token.indexes) = (self.index.clone(), self.indexes.clone());
        (token.ack, token.query_auth, token.disabled) = (self.ack, self.query_auth, self.disabled);
        token
    }
}

/// What a receiver's URL says.
pub(crate) struct Listen<'a> {
    scheme: String,
    pub(crate) protocol: Protocol,
    has_tls: bool,
    address: &'a str,
}

impl<'a> Listen<'a> {
    /// Gives `None` if the source is not a receiver.
    pub(crate) fn of(source: &'a SourceConfig) -> Option<Self> {
        let url = source.url.as_deref()?;
        let scheme = address::scheme(url)?;
        let (plain, has_tls) = match scheme.strip_suffix("+tls") {
            Some("syslog") => ("syslog+tcp", true),
            Some(plain) => (plain, true),
            None => (&*scheme, false),
        };
        let protocol = Protocol::ALL.iter().copied().find(|protocol| protocol.scheme() == plain)?;
        let address = url.split_once("://")?.1.trim().trim_end_matches('/');
        Some(Self { scheme, protocol, has_tls, address })
    }

    /// Checks all that needs neither the environment nor another file.
    pub(crate) fn check(&self, source: &SourceConfig) -> Result<(), Invalid> {
        let is_host = |host: &str| !host.is_empty() && !host.contains(['@', '/', '?', '#', ' ']);
        if !self
            .address
            .rsplit_once(':')
            .is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok())
        {
            let scheme = &self.scheme;
            let cause =
                format!("expected {scheme}://HOST:PORT and no more; the host 0.0.0.0 means every interface");
            return Err(Invalid::new(cause).key("url"));
        }
        let has_certificate = source.tls.as_ref().is_some_and(|tls| tls.cert.is_some());
        if self.has_tls && self.protocol == Protocol::SyslogUdp {
            return Err(Invalid::new("TLS needs TCP: use syslog+tls://").key("url"));
        } else if self.has_tls && !has_certificate {
            return Err(Invalid::new("+tls needs a certificate: set tls.cert, or --tls-cert").key("url"));
        } else if source.tls.is_some() && !self.has_tls {
            return Err(Invalid::new("add +tls to the URL's scheme, to turn TLS on").key("tls"));
        }
        for (index, token) in source.tokens.iter().enumerate() {
            token.place().map_err(|invalid| invalid.item("token", index))?;
            if self.protocol != Protocol::Hec && (token.ack || token.query_auth) {
                return Err(Invalid::new("ack and query_auth are only for hec://").item("token", index));
            }
        }
        Ok(())
    }

    /// Whether both would need one socket.
    pub(crate) fn clashes(&self, other: &Self) -> bool {
        let is_udp = |listen: &Self| listen.protocol == Protocol::SyslogUdp;
        self.address == other.address && is_udp(self) == is_udp(other) && !self.address.ends_with(":0")
    }

    /// Reads the tokens and the TLS files, and returns what they held beside the receiver.
    pub(crate) fn receiver(&self, source: &SourceConfig) -> Result<(Receiver, Vec<Vec<u8>>), Invalid> {
        let mut secrets = Vec::new();
        let url = format!("{}://{}", self.scheme, self.address);
        let here = |cause: String| Invalid::new(format!("{url}: {cause}"));
        let mut receiver =
            Receiver::new(self.protocol, self.address).named(source.name.as_ref().unwrap_or(&url));
        for token in &source.tokens {
            let secret = token.place()?.read().map_err(|error| here(format!("no token: {error}")))?;
            secrets.push(secret.expose().into());
            receiver = receiver.token(token.with(secret));
        }
        if self.protocol.needs_token() && source.tokens.is_empty() {
            let secret = SecretSource::Env(TOKEN_VARIABLE.to_owned()).read();
            let secret = secret.map_err(|error| here(format!("it needs a token, and {error}")))?;
            receiver = receiver.token(TokenConfig::default().with(secret));
        }
        let mut limits = Limits::default();
        limits.max_connections = source.max_connections.unwrap_or(limits.max_connections);
        limits.max_body_bytes = source.max_body_size.map_or(limits.max_body_bytes, crate::source::size);
        limits.busy_timeout = source.busy_timeout.unwrap_or(limits.busy_timeout);
        limits.idle_timeout = source.idle_timeout;
        receiver = source.tls.clone().into_iter().fold(receiver, Receiver::tls);
        receiver = receiver.limits(limits).labels(source.labels()).decoding(source.decoding());
        receiver.validate().map_err(|fault| here(fault.to_string()))?;
        let files = source.tls.iter().flat_map(|Tls { cert, key, ca, .. }| [cert, key, ca]).flatten();
        secrets.extend(files.map(|path| std::fs::read(path).unwrap_or_default()));
        Ok((receiver, secrets))
    }
}

impl SourceConfig {
    /// Whether it listens for senders, and so has no end.
    pub fn is_receiver(&self) -> bool {
        Listen::of(self).is_some()
    }

    /// Whether it listens with TLS.
    pub fn is_tls_receiver(&self) -> bool {
        Listen::of(self).is_some_and(|listen| listen.has_tls)
    }
}

pub(crate) fn refuse_set(cause: &str, keys: &[(&'static str, bool)]) -> Result<(), Invalid> {
    keys.iter().find(|(_, is_set)| *is_set).map_or(Ok(()), |(key, _)| Err(Invalid::new(cause).key(key)))
}

pub(crate) fn resolve(source: &mut SourceConfig, folder: &Path) {
    let tls = source.tls.iter_mut().flat_map(|Tls { cert, key, ca, .. }| [cert, key, ca]);
    for path in tls.chain(source.tokens.iter_mut().map(|token| &mut token.file)).flatten() {
        *path = values::resolve(folder, path);
    }
}
