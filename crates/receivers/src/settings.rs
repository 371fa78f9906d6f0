//! What a receiver speaks, to whom, and within what limits.

use std::time::Duration;

use fishweir_net::Secret;

/// What a [`Receiver`](crate::Receiver) speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// Syslog over TCP, octet-counted or delimited.
    SyslogTcp,
    /// Syslog over UDP, a message to a datagram.
    SyslogUdp,
    /// The HTTP Event Collector. It needs a [`Token`].
    Hec,
    /// The Ingest API's `/events` and `/metrics`. It needs a [`Token`].
    Ingest,
    /// The protocol of Splunk's forwarders. With a [`Token`], forwarders must send it.
    Forwarder,
}

impl Protocol {
    /// Every protocol.
    pub const ALL: &[Self] = &[Self::SyslogTcp, Self::SyslogUdp, Self::Hec, Self::Ingest, Self::Forwarder];

    /// The scheme of its URL, without `+tls`.
    pub fn scheme(self) -> &'static str {
        match self {
            Self::SyslogTcp => "syslog+tcp",
            Self::SyslogUdp => "syslog+udp",
            Self::Hec => "hec",
            Self::Ingest => "ingest",
            Self::Forwarder => "s2s",
        }
    }

    /// Whether it refuses to start without a token.
    pub fn needs_token(self) -> bool {
        matches!(self, Self::Hec | Self::Ingest)
    }
}

/// A token that senders may present, and what goes with it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Token {
    /// What it is called in messages, and in the source of events that name none.
    pub name: String,
    /// The token itself.
    pub secret: Secret,
    /// The source of events that name none.
    pub source: Option<String>,
    /// The sourcetype of events that name none.
    pub sourcetype: Option<String>,
    /// The index of events that name none.
    pub index: Option<String>,
    /// The indexes that events may name, besides `index`. If it is empty they may name any.
    pub indexes: Vec<String>,
    /// Turns on the Event Collector's channels and indexer acknowledgement.
    pub ack: bool,
    /// Lets the Event Collector take it from a URL's query, where proxies may log it.
    pub query_auth: bool,
    /// Makes it known, but refused.
    pub disabled: bool,
}

impl Token {
    /// A token with no defaults, which may write to any index.
    pub fn new(name: impl Into<String>, secret: Secret) -> Self {
        Self {
            name: name.into(),
            secret,
            source: None,
            sourcetype: None,
            index: None,
            indexes: Vec::new(),
            ack: false,
            query_auth: false,
            disabled: false,
        }
    }

    /// The holder of the token `offered`. All are compared, so the time does not tell which one it was.
    pub(crate) fn find<'a, T>(
        holders: &'a [T],
        token: impl Fn(&T) -> &Self,
        offered: &[u8],
    ) -> Option<&'a T> {
        holders
            .iter()
            .fold(None, |found, holder| token(holder).secret.matches(offered).then_some(holder).or(found))
    }

    /// Whether an event may name `index`. Naming none is always allowed.
    pub(crate) fn allows(&self, index: &[u8]) -> bool {
        index.is_empty()
            || self.indexes.is_empty()
            || self.indexes.iter().chain(&self.index).any(|allowed| allowed.as_bytes() == index)
    }

    /// Its host, source, sourcetype and index, each empty if it has none.
    pub(crate) fn defaults(&self) -> [&[u8]; 4] {
        [&None, &self.source, &self.sourcetype, &self.index]
            .map(|name| name.as_deref().unwrap_or_default().as_bytes())
    }
}

/// The limits of one receiver.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The most open connections: 4,096 by default, and never more than three quarters of the process's
    /// limit on descriptors. Further senders wait to be accepted.
    pub max_connections: usize,
    /// The longest request body, before and after it is inflated: 32 MiB by default, and 1 GiB at most.
    pub max_body_bytes: usize,
    /// How long a connection may be silent. By default it is ten minutes, but a day for syslog, whose
    /// senders tend to lose the first message that they write to a closed connection.
    pub idle_timeout: Option<Duration>,
    /// How long a request waits for room in the pipeline before it is refused: 5 s by default.
    pub busy_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_connections: 4096,
            max_body_bytes: 32 << 20,
            idle_timeout: None,
            busy_timeout: Duration::from_secs(5),
        }
    }
}
