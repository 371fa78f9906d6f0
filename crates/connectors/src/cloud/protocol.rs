//! What differs between vendors: how a request is signed, and what a reply means.

use fishweir_event::Fault;
use fishweir_event::source::StopSignal;

use super::{Reply, Request};

/// What a reply means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReplyKind {
    Success,
    /// Too many requests: wait, and ask again.
    Throttled,
    /// The service is failing: wait, and retry a few times.
    Unavailable,
    /// The credentials may have expired: renew them, and retry once. If it happens again, they are wrong.
    Expired,
    /// The credentials are wrong, so every other request would fail too. The fault is fatal.
    #[cfg_attr(not(any(aws_source, feature = "microsoft")), expect(dead_code, reason = "unused by Google"))]
    Denied,
    /// This request will not work, though others may.
    Refused,
}

impl ReplyKind {
    pub(crate) fn by_status(reply: &Reply) -> Self {
        match reply.status {
            200..300 => Self::Success,
            401 => Self::Expired,
            429 => Self::Throttled,
            408 | 500 | 502..=504 => Self::Unavailable,
            _ => Self::Refused,
        }
    }
}

/// Adds credentials to requests.
pub(crate) trait Signer: Send + Sync + 'static {
    /// Signs one attempt, and adds the secrets that it uses to [`Request::secrets`]. A fault is not retried.
    fn sign(&self, request: &mut Request, stop: &StopSignal) -> Result<(), Fault>;

    /// Drops cached credentials that the service has reported as expired.
    fn expire(&self) {}
}

/// Sends no credentials.
pub(crate) struct Anonymous;

impl Signer for Anonymous {
    fn sign(&self, _: &mut Request, _: &StopSignal) -> Result<(), Fault> {
        Ok(())
    }
}

/// How to read a vendor's error replies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ErrorFormat {
    /// A successful reply that is streamed has no body yet.
    pub(crate) classify: fn(&Reply) -> ReplyKind,
    /// The error's code and message, as far as the reply has them.
    pub(crate) describe: fn(&Reply) -> Vec<String>,
}

impl ErrorFormat {
    /// Goes by the HTTP status, and finds the code and message where JSON APIs usually put them.
    pub(crate) const JSON: Self = Self { classify: ReplyKind::by_status, describe: describe_json };
}

fn describe_json(reply: &Reply) -> Vec<String> {
    let body: serde_json::Value = reply.json().unwrap_or_default();
    let paths =
        ["/error", "/error/code", "/error/status", "/error/message", "/error_description", "/message"];
    paths.iter().filter_map(|path| Some(body.pointer(path)?.as_str()?.to_owned())).collect()
}
