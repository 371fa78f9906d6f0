//! The interface between the HTTP server and the protocols that it serves.

use hyper::StatusCode;
use hyper::http::request::Parts;

use super::Collector;

/// How long a sender is asked to wait before it tries again.
pub(crate) const RETRY_AFTER_S: u16 = 1;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    /// With gRPC's type, the status and the body are sent as gRPC has them.
    pub(crate) content_type: &'static str,
    pub(crate) body: Vec<u8>,
    /// The methods that the path takes, if the request asked or used another.
    pub(crate) allow: Option<&'static str>,
    /// The error to report to the operator.
    pub(crate) notice: Option<&'static str>,
}

impl Reply {
    pub(super) fn new(status: StatusCode, body: impl Into<Vec<u8>>) -> Self {
        let content_type = "application/json; charset=UTF-8";
        Self { status, content_type, body: body.into(), allow: None, notice: None }
    }
}

/// Why the server, and not the protocol, refuses a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Busy,
    Stopping,
    TooLarge,
    /// The body was cut off or too slow, or is not the gzip that it claims to be.
    Unreadable,
    UnknownEncoding,
}

/// A request whose body has yet to be read.
pub(crate) struct Request<'a> {
    pub(crate) head: &'a Parts,
    /// The sender's address.
    pub(crate) peer: &'a str,
    /// Why a health check would fail now.
    pub(crate) unhealthy: Option<Refusal>,
    /// Time since an arbitrary start.
    pub(crate) monotonic: std::time::Duration,
}

impl Request<'_> {
    pub(super) fn header(&self, name: &str) -> Option<&[u8]> {
        self.head.headers.get(name).map(|value| value.as_bytes()).filter(|value| !value.is_empty())
    }

    /// The credentials in the `Authorization` header, if it uses `scheme`.
    pub(super) fn credentials(&self, scheme: &str) -> Option<&[u8]> {
        let (given, rest) = self.header("authorization")?.split_at_checked(scheme.len())?;
        (given.eq_ignore_ascii_case(scheme.as_bytes()) && rest.starts_with(b" ")).then(|| rest.trim_ascii())
    }
}

/// An HTTP protocol.
pub(crate) trait Api: Send + Sync {
    /// Returns a decoder for the request's body, or an immediate reply that needs no body.
    fn route(&self, request: &Request<'_>) -> Result<Box<dyn BodyDecoder>, Reply>;

    fn refuse(&self, request: &Request<'_>, refusal: Refusal) -> Reply;

    fn speaks_http2(&self) -> bool {
        false
    }
}

/// Decodes one request's body.
pub(crate) trait BodyDecoder: Send {
    /// Decodes as much more of the whole `body` as suits one batch. Returns whether that was the end.
    fn step(&mut self, body: &[u8], out: &mut Collector) -> bool;

    /// The reply. It is called once everything that was decoded is committed.
    fn reply(self: Box<Self>) -> Reply;

    /// Whether the body can hold events, and so must wait for room.
    fn has_events(&self) -> bool {
        true
    }

    /// Whether the body comes as one gRPC message. [`step`](Self::step) gets it without its framing.
    fn is_grpc(&self) -> bool {
        false
    }
}
