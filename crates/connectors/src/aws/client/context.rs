//! The context in which reqsign looks for AWS credentials: the environment, and where STS is.

use std::{env, fmt};

use bytes::Bytes;
use fishweir_event::source::StopSignal;
use reqsign_core::{Context, Error, HttpSend, StaticEnv};
use ureq::http;

use super::errors;
use crate::aws::Aws;
use crate::cloud::reqsign;

/// `region` is used for STS if `aws` names none.
pub(super) fn new(aws: &Aws, region: Option<&str>, stop: &StopSignal) -> Context {
    let mut envs = aws.environment.clone().unwrap_or_else(reqsign::environment);
    envs.retain(|_, value| !value.is_empty());
    let home_dir = if aws.environment.is_some() { envs.get("HOME").map(Into::into) } else { env::home_dir() };
    let given = [
        ("AWS_REGION", aws.region.as_deref().or(region)),
        ("AWS_ENDPOINT_URL_STS", aws.sts_endpoint.as_deref()),
        ("AWS_STS_REGIONAL_ENDPOINTS", region.map(|_| "regional")),
    ];
    envs.extend(given.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))));
    let sts = envs.get("AWS_ENDPOINT_URL_STS").or(envs.get("AWS_ENDPOINT_URL")).cloned();
    let context = reqsign::context(StaticEnv { home_dir, envs }, aws.tls.as_ref(), errors::FORMAT, stop);
    with_sts(context, sts, aws)
}

fn with_sts(inner: Context, endpoint: Option<String>, aws: &Aws) -> Context {
    match endpoint.is_some() || aws.endpoint.is_some() {
        true => inner.clone().with_http_send(StsRedirect { inner, endpoint }),
        false => inner,
    }
}

/// Sends STS requests to the configured endpoint, which reqsign does not do for a profile's role.
struct StsRedirect {
    inner: Context,
    /// `None` if only the service's endpoint is set, and then nothing is sent. That endpoint may belong to a
    /// third party, who could use the request to assume the role, and AWS's own STS may be just as wrong.
    endpoint: Option<String>,
}

/// Leaves out the environment.
impl fmt::Debug for StsRedirect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StsRedirect")
    }
}

impl HttpSend for StsRedirect {
    async fn http_send(
        &self,
        mut request: http::Request<Bytes>,
    ) -> reqsign_core::Result<http::Response<Bytes>> {
        let uri = request.uri_mut();
        if uri.host().is_some_and(|host| host.starts_with("sts.")) {
            let unknown = "endpoint is set, so set sts_endpoint to say where roles are assumed";
            let endpoint = self.endpoint.as_deref().ok_or_else(|| Error::config_invalid(unknown))?;
            if !uri.to_string().starts_with(endpoint) {
                let target = uri.path_and_query().map_or("/", |target| target.as_str());
                *uri = format!("{}{target}", endpoint.trim_end_matches('/')).parse()?;
            }
        }
        self.inner.http_send(request).await
    }
}

#[cfg(test)]
mod tests {
    use reqsign_aws_v4::AssumeRoleWithWebIdentityCredentialProvider;
    use reqsign_core::ProvideCredential;

    use super::*;

    /// Fails the test if any request is sent.
    #[derive(Debug)]
    struct NoNetwork;

    impl HttpSend for NoNetwork {
        async fn http_send(
            &self,
            request: http::Request<Bytes>,
        ) -> reqsign_core::Result<http::Response<Bytes>> {
            panic!("a request went to {:?}", request.uri().host())
        }
    }

    #[test]
    fn a_web_identity_goes_nowhere_if_only_the_endpoint_of_the_service_is_set() {
        let token = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&token, "jwt").unwrap();
        let variables = [
            ("AWS_WEB_IDENTITY_TOKEN_FILE", token.path().to_str().unwrap()),
            ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/reader"),
        ];
        let environment = Some(variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
        let aws = Aws { endpoint: Some("http://127.0.0.1:9".to_owned()), environment, ..Aws::default() };
        let offline = new(&aws, Some("eu-west-1"), &StopSignal::default()).with_http_send(NoNetwork);
        let (context, provider) =
            (with_sts(offline, None, &aws), AssumeRoleWithWebIdentityCredentialProvider::new());
        let error = pollster::block_on(provider.provide_credential(&context)).unwrap_err();
        assert!(reqsign::error_message(&error).contains("set sts_endpoint"), "{error}");
    }
}
