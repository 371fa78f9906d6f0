//! What a receiver speaks, and within what limits.

use std::time::Duration;

/// What a [`Receiver`](crate::Receiver) speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// Syslog over TCP, octet-counted or delimited.
    SyslogTcp,
    /// Syslog over UDP, a message to a datagram.
    SyslogUdp,
    /// The HTTP Event Collector. It needs a [`Token`](crate::Token).
    Hec,
    /// The Ingest API's `/events` and `/metrics`. It needs a [`Token`](crate::Token).
    Ingest,
    /// The protocol of Splunk's forwarders. With a [`Token`](crate::Token), forwarders must send it.
    Forwarder,
    /// OpenTelemetry's logs, over HTTP and gRPC on one port. It needs a [`Token`](crate::Token).
    Otlp,
    /// Fluentd's forward protocol. A [`Token`](crate::Token) is a shared key, and turns the handshake on.
    Fluent,
}

impl Protocol {
    /// Every protocol.
    pub const ALL: &[Self] = &[
        Self::SyslogTcp,
        Self::SyslogUdp,
        Self::Hec,
        Self::Ingest,
        Self::Forwarder,
        Self::Otlp,
        Self::Fluent,
    ];

    /// The scheme of its URL, without `+tls`.
    pub fn scheme(self) -> &'static str {
        match self {
            Self::SyslogTcp => "syslog+tcp",
            Self::SyslogUdp => "syslog+udp",
            Self::Hec => "hec",
            Self::Ingest => "ingest",
            Self::Forwarder => "s2s",
            Self::Otlp => "otlp",
            Self::Fluent => "fluent",
        }
    }

    /// Whether it refuses to start without a token.
    pub fn needs_token(self) -> bool {
        matches!(self, Self::Hec | Self::Ingest | Self::Otlp)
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
