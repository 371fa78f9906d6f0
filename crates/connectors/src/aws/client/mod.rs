//! The signed HTTP client that the AWS sources share.

mod context;
mod credentials;
pub(super) mod errors;
pub(super) mod session;
mod signing;
pub(super) mod xml;

use crate::cloud::Service;
#[cfg(aws_json)]
use crate::cloud::{Reply, Request, RequestError};
pub(super) use session::Session;

#[cfg(any(feature = "aws-metadata", feature = "aws-s3"))]
pub(super) const S3_API: Api = Api { name: "s3", variable: "S3", version: "2006-03-01", target: "" };

/// One of AWS's services, as its service model describes it.
#[derive(Debug)]
pub(crate) struct Api {
    /// The prefix of its host names, and its name in a signature.
    pub(crate) name: &'static str,
    /// The suffix of its `AWS_ENDPOINT_URL_` variable.
    pub(crate) variable: &'static str,
    /// `1.0` or `1.1` for the JSON protocol, and the API's date for the Query protocol.
    pub(crate) version: &'static str,
    /// What comes before an action in `X-Amz-Target`. Only the JSON protocol has one.
    #[cfg_attr(not(aws_json), expect(dead_code, reason = "only the JSON protocol reads it"))]
    pub(crate) target: &'static str,
}

/// One service in one region. Clones share their connections.
#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) api: &'static Api,
    #[cfg_attr(feature = "aws-kinesis", allow(dead_code, reason = "Kinesis alone never reads it"))]
    pub(crate) region: String,
    pub(crate) service: Service,
}

#[cfg(aws_json)]
impl Client {
    /// Calls an action of the JSON protocol.
    pub(crate) fn json(
        &self,
        action: &str,
        input: &serde_json::Value,
        stop: &fishweir_event::source::StopSignal,
    ) -> Result<Reply, RequestError> {
        let Api { version, target, .. } = self.api;
        let request = Request::post("/", &format!("application/x-amz-json-{version}"), input.to_string());
        self.service.send(&request.header("x-amz-target", format_args!("{target}.{action}")), stop)
    }
}
