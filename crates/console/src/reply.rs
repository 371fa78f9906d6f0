//! HTTP responses and errors, and the security headers that every response has.

use std::fmt;

use fishweir_store::{FeedError, JobError, OffsetError, StateError};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Response, StatusCode};
use serde::Serialize;

pub(crate) type Reply = Response<Full<Bytes>>;

const JSON: &str = "application/json";
/// Requiring trusted types while allowing no policy makes the browser refuse to parse any string as HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";
const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(crate) fn content(kind: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    for (name, value) in HEADERS {
        reply.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    reply
}

pub(crate) fn json(value: &impl Serialize) -> Result<Reply, HttpError> {
    Ok(content(JSON, serde_json::to_vec(value).map_err(HttpError::internal)?))
}

/// An error status and its message, which is sent as JSON.
#[derive(Debug)]
pub(crate) struct HttpError {
    status: StatusCode,
    message: String,
}

impl HttpError {
    pub(crate) fn new(status: StatusCode, message: impl fmt::Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub(crate) fn bad_request(message: impl fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn internal(message: impl fmt::Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub(crate) fn into_reply(self) -> Reply {
        let mut reply = content(JSON, serde_json::json!({ "error": self.message }).to_string());
        *reply.status_mut() = self.status;
        if self.status == StatusCode::UNAUTHORIZED {
            reply.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        reply
    }
}

impl From<StateError> for HttpError {
    fn from(error: StateError) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

impl From<OffsetError> for HttpError {
    fn from(error: OffsetError) -> Self {
        match error {
            OffsetError::State(error) => error.into(),
            OffsetError::NodeInUse(_) => Self::new(StatusCode::CONFLICT, error),
            other => Self::new(StatusCode::NOT_FOUND, other),
        }
    }
}

impl From<JobError> for HttpError {
    fn from(error: JobError) -> Self {
        match error {
            JobError::State(error) => error.into(),
            JobError::NotScheduled(_) => Self::new(StatusCode::CONFLICT, error),
            other => Self::new(StatusCode::NOT_FOUND, other),
        }
    }
}

impl From<FeedError> for HttpError {
    fn from(error: FeedError) -> Self {
        match error {
            FeedError::State(error) => error.into(),
            other => Self::new(StatusCode::NOT_FOUND, other),
        }
    }
}
