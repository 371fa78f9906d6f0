//! Signed requests in AWS's JSON and Query protocols, and what their errors mean.

use std::sync::Arc;

use fishweir_event::source::StopSignal;
use fishweir_event::{Fault, FaultKind};
use fishweir_net::Secret;
use reqsign_aws_v4::{Credential, RequestSigner};
use reqsign_core::{Context, SignRequest};
use serde_json::Value;
use ureq::http;

use super::credentials::Credentials;
use super::{platform, xml};
use crate::http::{Dialect, Judgement, Reply, Request, Service};

/// Without the `Exception` that some services add.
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
/// A key that is unknown may have been rotated, so it too is looked up once more.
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

/// One of AWS's services, as its model describes it.
#[derive(Debug)]
pub(crate) struct Api {
    /// What its hosts begin with, and what it is signed as.
    pub(crate) name: &'static str,
    /// The end of its `AWS_ENDPOINT_URL_` variable.
    pub(crate) variable: &'static str,
    /// `1.0` or `1.1` for the JSON protocol, and the API's date for the Query protocol.
    pub(crate) version: &'static str,
    /// What comes before an action in `X-Amz-Target`. Only the JSON protocol has one.
    pub(crate) target: &'static str,
}

/// One service in one region. Clones share their connections.
#[derive(Clone)]
pub(crate) struct Client {
    api: &'static Api,
    pub(crate) region: String,
    pub(crate) service: Service,
}

impl Client {
    pub(super) fn new(
        api: &'static Api,
        url: &str,
        region: &str,
        credentials: &Arc<Credentials>,
    ) -> Result<Self, Fault> {
        let signing = Signing {
            signer: RequestSigner::new(api.name, region),
            context: platform::signing_context(),
            region: region.to_owned(),
            credentials: credentials.clone(),
        };
        let service = Service::new(url, credentials.aws.tls.as_ref(), signing)?;
        Ok(Self { api, region: region.to_owned(), service })
    }

    /// The request for an action of the JSON protocol, for a caller that acts on an [`error_code`].
    pub(crate) fn json_request(&self, action: &str, input: &Value) -> Request {
        Request::post("/")
            .header("x-amz-target", format_args!("{}.{action}", self.api.target))
            .body(&format!("application/x-amz-json-{}", self.api.version), input.to_string())
    }

    /// Does an action of the JSON protocol. Its faults are those of [`Service::send`].
    pub(crate) fn json(&self, action: &str, input: &Value, stop: &StopSignal) -> Result<Reply, Fault> {
        self.service.send(&self.json_request(action, input), stop)
    }

    /// The request for an action of the Query protocol, whose reply is XML.
    pub(super) fn query_request(&self, action: &str, input: &[(&str, &str)]) -> Request {
        let call = [("Action", action), ("Version", self.api.version)];
        Request::post("/").form(call.into_iter().chain(input.iter().copied()))
    }
}

struct Signing {
    signer: RequestSigner,
    context: Context,
    region: String,
    credentials: Arc<Credentials>,
}

impl Signing {
    fn signed(
        &self,
        request: &Request,
        credential: &Credential,
    ) -> reqsign_core::Result<Vec<(String, String)>> {
        let head = http::Request::builder().method(request.method).uri(&request.url);
        let head = request.headers.iter().fold(head, |head, (name, value)| head.header(name, value));
        let head = head.header("x-amz-content-sha256", platform::sha256_hex(&request.body)?);
        let mut head = head.body(())?.into_parts().0;
        pollster::block_on(self.signer.sign_request(&self.context, &mut head, Some(credential), None))?;
        head.headers.iter().map(|(name, value)| Ok((name.to_string(), value.to_str()?.to_owned()))).collect()
    }
}

impl Dialect for Signing {
    fn sign(&self, request: &mut Request, stop: &StopSignal) -> Result<(), Fault> {
        let credential = self.credentials.get(&self.region, stop)?;
        request.headers = self.signed(request, &credential).map_err(|error| {
            Fault::new(FaultKind::Temporary, platform::words(&error)).at("the request cannot be signed")
        })?;
        // A refusal of the signature quotes the request's headers.
        request.secrets.extend(credential.session_token.iter().filter_map(|token| Secret::new(token).ok()));
        Ok(())
    }

    fn expire(&self) {
        self.credentials.forget();
    }

    fn judge(&self, reply: &Reply) -> Judgement {
        judge(reply)
    }

    fn describe(&self, reply: &Reply) -> Option<String> {
        describe(reply)
    }
}

/// The code and the message of a failure, in any of the protocols.
fn error(reply: &Reply) -> (String, String) {
    let body = reply.json().ok().or_else(|| xml::to_json(&reply.body, &[]).ok()).unwrap_or_default();
    let error = ["/Errors/Error", "/Error"].iter().find_map(|place| body.pointer(place)).unwrap_or(&body);
    let text = |names: [&str; 2]| names.iter().find_map(|name| error[*name].as_str());
    let code = text(["__type", "Code"]).or(reply.header("x-amzn-errortype")).unwrap_or_default();
    // It can be as long as `namespace#Code:URL`.
    let code = code.split(':').next().and_then(|code| code.rsplit('#').next()).unwrap_or_default();
    (code.to_owned(), text(["message", "Message"]).unwrap_or_default().to_owned())
}

/// The code of a failure, such as `ExpiredIteratorException`. It is empty if the reply has none.
pub(crate) fn error_code(reply: &Reply) -> String {
    error(reply).0
}

pub(super) fn judge(reply: &Reply) -> Judgement {
    let by_status = Judgement::of_status(reply.status);
    if by_status == Judgement::Success {
        return by_status;
    }
    match error_code(reply).trim_end_matches("Exception") {
        code if THROTTLED.contains(&code) => Judgement::Throttled,
        code if BAD_CREDENTIALS.contains(&code) => Judgement::Expired,
        "RequestTimeTooSkewed" => Judgement::Denied,
        "RequestTimeout" | "ServiceUnavailable" => Judgement::Unavailable,
        _ => by_status,
    }
}

pub(super) fn describe(reply: &Reply) -> Option<String> {
    let (code, message) = error(reply);
    let words: Vec<_> = [code, message].into_iter().filter(|text| !text.is_empty()).collect();
    (!words.is_empty()).then(|| words.join(": "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_understood_in_each_protocol() {
        let ec2 = "<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>";
        for (status, body, judgement) in [
            (400, r#"{"__type":"com.amazonaws.logs#ThrottlingException"}"#, Judgement::Throttled),
            (400, r#"{"__type":"ExpiredTokenException","message":"old"}"#, Judgement::Expired),
            (400, r#"{"__type":"ExpiredIteratorException"}"#, Judgement::Refused),
            (
                400,
                "<ErrorResponse><Error><Code>Throttling</Code></Error></ErrorResponse>",
                Judgement::Throttled,
            ),
            (503, ec2, Judgement::Throttled),
            (503, "<Error><Code>SlowDown</Code></Error>", Judgement::Throttled),
            (403, "<Error><Code>AccessDenied</Code></Error>", Judgement::Refused),
            (502, "<html>", Judgement::Unavailable),
        ] {
            let reply = Reply { status, headers: http::HeaderMap::new(), body: body.into() };
            assert_eq!(judge(&reply), judgement, "{body}");
        }
    }
}
