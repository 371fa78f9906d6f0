//! The surroundings that reqsign is given for AWS.

use std::env;

use fishweir_event::Fault;
use fishweir_event::source::StopSignal;
use reqsign_core::{Context, StaticEnv};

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
    reqsign::context(StaticEnv { home_dir, envs }, aws.tls.as_ref(), Errors, stop)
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
