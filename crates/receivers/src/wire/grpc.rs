//! What gRPC adds to HTTP/2 for a call with one message each way.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use hyper::header::HeaderValue;
use hyper::{HeaderMap, StatusCode};

use super::http::{Refusal, Reply};

pub(crate) const CONTENT_TYPE: &str = "application/grpc";
/// A message begins with a flag that says whether it is compressed, and its length.
pub(crate) const PREFIX_BYTES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    Ok = 0,
    InvalidArgument = 3,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Unavailable = 14,
    Unauthenticated = 16,
}

impl Code {
    /// The code that means what `status` does. Senders retry only `Unavailable`.
    pub(crate) fn of(status: StatusCode) -> Self {
        match status {
            StatusCode::OK => Self::Ok,
            StatusCode::BAD_REQUEST => Self::InvalidArgument,
            StatusCode::UNAUTHORIZED => Self::Unauthenticated,
            StatusCode::FORBIDDEN => Self::PermissionDenied,
            StatusCode::PAYLOAD_TOO_LARGE => Self::ResourceExhausted,
            StatusCode::SERVICE_UNAVAILABLE => Self::Unavailable,
            _ => Self::Unimplemented,
        }
    }
}

/// Whether the message after `prefix` is compressed, and its length.
pub(crate) fn read_prefix([flag, len @ ..]: [u8; PREFIX_BYTES]) -> Result<(bool, usize), Refusal> {
    (flag <= 1).then_some((flag == 1, u32::from_be_bytes(len) as usize)).ok_or(Refusal::Unreadable)
}

/// `message` with its prefix.
pub(crate) fn framed(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// The trailers that end a call. The body of a `reply` that is a failure is a `google.rpc.Status`.
pub(crate) fn trailers(reply: &Reply) -> HeaderMap {
    let (code, mut trailers) = (Code::of(reply.status), HeaderMap::new());
    trailers.insert("grpc-status", (code as u16).into());
    if code != Code::Ok {
        // A notice is printable ASCII, in which only this sign needs an escape.
        let message = reply.notice.unwrap_or_default().replace('%', "%25");
        let details = STANDARD_NO_PAD.encode(&reply.body);
        for (name, text) in [("grpc-message", message), ("grpc-status-details-bin", details)] {
            HeaderValue::try_from(text).into_iter().for_each(|value| _ = trailers.insert(name, value));
        }
    }
    trailers
}
