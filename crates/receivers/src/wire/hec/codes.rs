//! Splunk's status codes and their texts.

use hyper::StatusCode;

use crate::wire::http::Reply;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Code {
    number: u16,
    status: StatusCode,
    text: &'static str,
}

const fn code(number: u16, status: StatusCode, text: &'static str) -> Code {
    Code { number, status, text }
}

const fn bad(number: u16, text: &'static str) -> Code {
    code(number, StatusCode::BAD_REQUEST, text)
}

impl Code {
    pub(super) const SUCCESS: Self = code(0, StatusCode::OK, "Success");
    pub(super) const TOKEN_DISABLED: Self = code(1, StatusCode::FORBIDDEN, "Token disabled");
    pub(super) const TOKEN_REQUIRED: Self = code(2, StatusCode::UNAUTHORIZED, "Token is required");
    pub(super) const INVALID_AUTHORIZATION: Self = code(3, StatusCode::UNAUTHORIZED, "Invalid authorization");
    pub(super) const INVALID_TOKEN: Self = code(4, StatusCode::FORBIDDEN, "Invalid token");
    pub(super) const NO_DATA: Self = bad(5, "No data");
    pub(super) const INVALID_FORMAT: Self = bad(6, "Invalid data format");
    pub(super) const UNKNOWN_ENCODING: Self =
        Self { status: StatusCode::UNSUPPORTED_MEDIA_TYPE, ..Self::INVALID_FORMAT };
    pub(super) const LONG_LABEL: Self =
        bad(6, "Invalid data format: host, source, sourcetype or index is over 4096 bytes");
    pub(super) const INCORRECT_INDEX: Self = bad(7, "Incorrect index");
    pub(super) const BUSY: Self = code(9, StatusCode::SERVICE_UNAVAILABLE, "Server is busy");
    pub(super) const CHANNEL_MISSING: Self = bad(10, "Data channel is missing");
    pub(super) const INVALID_CHANNEL: Self = bad(11, "Invalid data channel");
    pub(super) const EVENT_REQUIRED: Self = bad(12, "Event field is required");
    pub(super) const EVENT_BLANK: Self = bad(13, "Event field cannot be blank");
    pub(super) const ACK_DISABLED: Self = bad(14, "ACK is disabled");
    pub(super) const BAD_FIELDS: Self = bad(15, "Error in handling indexed fields");
    pub(super) const QUERY_AUTH_OFF: Self = bad(16, "Query string authorization is not enabled");
    pub(super) const HEALTHY: Self = code(17, StatusCode::OK, "HEC is healthy");
    pub(super) const QUEUES_FULL: Self =
        code(18, StatusCode::SERVICE_UNAVAILABLE, "HEC is unhealthy, queues are full");
    pub(super) const HEALTH_INVALID_TOKEN: Self = bad(21, "Invalid token");
    pub(super) const HEALTH_TOKEN_DISABLED: Self = bad(22, "Token disabled");
    pub(super) const STOPPING: Self = code(23, StatusCode::SERVICE_UNAVAILABLE, "Server is shutting down");
    pub(super) const CHANNELS_FULL: Self = code(
        27,
        StatusCode::TOO_MANY_REQUESTS,
        "HEC ACK channel is at capacity and cannot process any more requests",
    );
    pub(super) const NOT_FOUND: Self =
        code(404, StatusCode::NOT_FOUND, "The requested URL was not found on this server.");
    pub(super) const WRONG_METHOD: Self = Self { status: StatusCode::METHOD_NOT_ALLOWED, ..Self::NOT_FOUND };
    pub(super) const TOO_LARGE: Self = code(413, StatusCode::PAYLOAD_TOO_LARGE, "Content is too large");

    /// The reply, with `extra` as one more member of its JSON.
    pub(super) fn reply_with(self, extra: Option<(&str, u64)>) -> Reply {
        let Self { number, status, text } = self;
        let extra = extra.map(|(name, value)| format!(r#","{name}":{value}"#)).unwrap_or_default();
        // An empty body is how some senders check that the collector is there.
        let notice = (!status.is_success() && self != Self::NO_DATA).then_some(text);
        Reply { notice, ..Reply::new(status, format!(r#"{{"text":"{text}","code":{number}{extra}}}"#)) }
    }
}

impl From<Code> for Reply {
    fn from(code: Code) -> Self {
        code.reply_with(None)
    }
}
