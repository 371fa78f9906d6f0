//! What AWS's error replies mean.

use super::xml;
use crate::cloud::{ErrorFormat, Reply, ReplyKind};

pub(super) const FORMAT: ErrorFormat = ErrorFormat { classify, describe };

/// Error codes, without the suffix `Exception` that some services add.
const THROTTLED: [&str; 13] = [
    "BandwidthLimitExceeded",
    "EC2Throttled",
    "KMSThrottling",
    "KmsThrottled",
    "LimitExceeded",
    "PriorRequestNotComplete",
    "ProvisionedThroughputExceeded",
    "RequestLimitExceeded",
    "RequestThrottled",
    "SlowDown",
    "Throttled",
    "Throttling",
    "TooManyRequests",
];
/// An unknown key may have been rotated, so it is treated like an expired one and looked up again.
const BAD_CREDENTIALS: [&str; 11] = [
    "AuthFailure",
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidSecurity",
    "InvalidSignature",
    "InvalidToken",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
    "UnrecognizedClient",
];

/// The code and the message of a failure, in the JSON or the XML protocols.
fn error(reply: &Reply) -> (String, String) {
    let body = reply.json().ok().or_else(|| xml::to_json(&reply.body, &[]).ok()).unwrap_or_default();
    let error = ["/Errors/Error", "/Error"].iter().find_map(|path| body.pointer(path)).unwrap_or(&body);
    let text = |names: [&str; 2]| names.iter().find_map(|name| error[*name].as_str());
    let code = text(["__type", "Code"]).or(reply.header("x-amzn-errortype")).unwrap_or_default();
    // The longest form is `namespace#Code:URL`.
    let code = code.split(':').next().and_then(|code| code.rsplit('#').next()).unwrap_or_default();
    (code.to_owned(), text(["message", "Message"]).unwrap_or_default().to_owned())
}

/// The code of a failure, such as `ExpiredIteratorException`. It is empty if the reply has none.
pub(crate) fn error_code(reply: &Reply) -> String {
    error(reply).0
}

fn classify(reply: &Reply) -> ReplyKind {
    let by_status = ReplyKind::by_status(reply);
    if by_status == ReplyKind::Success {
        return by_status;
    }
    match error_code(reply).trim_end_matches("Exception") {
        code if THROTTLED.contains(&code) => ReplyKind::Throttled,
        code if BAD_CREDENTIALS.contains(&code) => ReplyKind::Expired,
        "RequestTimeTooSkewed" => ReplyKind::Denied,
        "RequestTimeout" | "ServiceUnavailable" => ReplyKind::Unavailable,
        _ => by_status,
    }
}

fn describe(reply: &Reply) -> Vec<String> {
    <[String; 2]>::from(error(reply)).into_iter().filter(|text| !text.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_understood_in_each_protocol() {
        let ec2 = "<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>";
        let query = "<ErrorResponse><Error><Code>Throttling</Code></Error></ErrorResponse>";
        for (status, body, reply_kind) in [
            (400, r#"{"__type":"com.amazonaws.logs#ThrottlingException"}"#, ReplyKind::Throttled),
            (400, r#"{"__type":"ExpiredTokenException","message":"old"}"#, ReplyKind::Expired),
            (400, r#"{"__type":"ExpiredIteratorException"}"#, ReplyKind::Refused),
            (400, query, ReplyKind::Throttled),
            (503, ec2, ReplyKind::Throttled),
            (503, "<Error><Code>SlowDown</Code></Error>", ReplyKind::Throttled),
            (403, "<Error><Code>AccessDenied</Code></Error>", ReplyKind::Refused),
            (502, "<html>", ReplyKind::Unavailable),
        ] {
            let reply = Reply { status, headers: ureq::http::HeaderMap::new(), body: body.into() };
            assert_eq!(classify(&reply), reply_kind, "{body}");
        }
    }
}
