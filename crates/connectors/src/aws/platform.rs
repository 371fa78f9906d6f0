//! The surroundings that reqsign is given for AWS.

use std::{env, fmt};

use bytes::Bytes;
use fishweir_event::Fault;
use fishweir_event::source::StopSignal;
use reqsign_core::{Context, HttpSend, StaticEnv};
use ureq::http;

use super::{Aws, client};
use crate::http::{Dialect, Judgement, Reply, Request};
use crate::reqsign;
pub(super) use crate::reqsign::{sha256_hex, signing_context, words};

/// The surroundings in which `aws` finds its credentials. `region` is for STS, if nothing else names one.
pub(super) fn context(aws: &Aws, region: Option<&str>, stop: &StopSignal) -> Context {
    let mut envs = aws.environment.clone().unwrap_or_else(reqsign::environment);
    envs.retain(|_, value| !value.is_empty());
    let home_dir = if aws.environment.is_some() { envs.get("HOME").map(Into::into) } else { env::home_dir() };
    let given = [
        ("AWS_REGION", aws.region.as_deref().or(region)),
        ("AWS_ENDPOINT_URL_STS", aws.sts_endpoint.as_deref().or(aws.endpoint.as_deref())),
        ("AWS_STS_REGIONAL_ENDPOINTS", region.map(|_| "regional")),
    ];
    envs.extend(given.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))));
    let sts = envs.get("AWS_ENDPOINT_URL_STS").or(envs.get("AWS_ENDPOINT_URL")).cloned();
    let context = reqsign::context(StaticEnv { home_dir, envs }, aws.tls.as_ref(), Errors, stop);
    sts.into_iter().fold(context, |inner, endpoint| inner.clone().with_http_send(OwnSts { inner, endpoint }))
}

/// Sends what is meant for STS to the endpoint that was set, which reqsign does not do for a profile's role.
struct OwnSts {
    inner: Context,
    endpoint: String,
}

/// Leaves out the environment.
impl fmt::Debug for OwnSts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OwnSts")
    }
}

impl HttpSend for OwnSts {
    async fn http_send(
        &self,
        mut request: http::Request<Bytes>,
    ) -> reqsign_core::Result<http::Response<Bytes>> {
        let uri = request.uri_mut();
        if uri.host().is_some_and(|host| host.starts_with("sts."))
            && !uri.to_string().starts_with(&self.endpoint)
        {
            let target = uri.path_and_query().map_or("/", |target| target.as_str());
            *uri = format!("{}{target}", self.endpoint.trim_end_matches('/')).parse()?;
        }
        self.inner.http_send(request).await
    }
}

#[derive(Clone, Copy)]
struct Errors;

impl Dialect for Errors {
    fn sign(&self, _: &mut Request, _: &StopSignal) -> Result<(), Fault> {
        Ok(())
    }

    fn judge(&self, reply: &Reply) -> Judgement {
        client::judge(reply)
    }

    fn describe(&self, reply: &Reply) -> Option<String> {
        client::describe(reply)
    }
}
