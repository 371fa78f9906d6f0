//! Where AWS is, and who is asking.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use fishweir_event::source::StopSignal;
use fishweir_event::{Fault, FaultKind};
use fishweir_net::{Secret, Tls};
use reqsign_aws_v4::{IMDSv2RegionProvider, SharedConfig};

use super::credentials::Credentials;
use super::{Api, Client, platform};
use crate::http::{Anonymous, Service};

/// How to reach AWS. What is not set is found as AWS's own tools find it.
///
/// Without `keys` or a `profile`, credentials come from the first of these that has any: the environment,
/// the shared files, a web identity token, the container's role and the instance's role.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Aws {
    /// By default `AWS_REGION`, the profile's or the instance's.
    pub region: Option<String>,
    /// A URL in place of the service's own. By default `AWS_ENDPOINT_URL_<SERVICE>`, `AWS_ENDPOINT_URL` or the
    /// profile's.
    pub endpoint: Option<String>,
    /// Where roles are assumed. By default `AWS_ENDPOINT_URL_STS`, `AWS_ENDPOINT_URL` or, unless `endpoint` is
    /// set, AWS's own STS.
    pub sts_endpoint: Option<String>,
    /// The authorities to trust, in place of the system's.
    pub tls: Option<Tls>,
    /// The keys to sign with.
    pub keys: Option<Keys>,
    /// The profile of the shared files to take credentials from, and from nowhere else.
    pub profile: Option<String>,
    /// A role to assume with those credentials.
    pub role_arn: Option<String>,
    /// What the role's trust policy asks for.
    pub external_id: Option<String>,
    /// Stands in for the process's `AWS_` variables and its `HOME`.
    pub environment: Option<HashMap<String, String>>,
}

/// Leaves out the URLs and the environment, which may hold secrets.
impl fmt::Debug for Aws {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Aws").field("region", &self.region).finish_non_exhaustive()
    }
}

/// An access key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Keys {
    /// Its id.
    pub access_key_id: String,
    /// Its secret.
    pub secret_access_key: Secret,
    /// The token that goes with a temporary key.
    pub session_token: Option<Secret>,
}

impl Keys {
    /// A key with no session token.
    pub fn new(access_key_id: impl Into<String>, secret_access_key: Secret) -> Self {
        Self { access_key_id: access_key_id.into(), secret_access_key, session_token: None }
    }
}

/// A region becomes part of a host's name.
pub(super) fn is_region(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

pub(super) fn domain(region: &str) -> &'static str {
    match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    }
}

/// The host of `api` for `region`, and the region to sign for. IAM has one for each partition.
fn home<'a>(api: &Api, region: &'a str) -> (String, &'a str) {
    let region = match api.name {
        "iam" if region.starts_with("us-gov-") => {
            return ("iam.us-gov.amazonaws.com".to_owned(), "us-gov-west-1");
        }
        "iam" if region.starts_with("cn-") => "cn-north-1",
        "iam" if !region.starts_with("eusc-") => return ("iam.amazonaws.com".to_owned(), "us-east-1"),
        _ => region,
    };
    (format!("{}.{region}.{}", api.name, domain(region)), region)
}

/// A region, and the URL that stands in for a service's own.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) region: Option<String>,
    pub(super) endpoint: Option<String>,
}

/// One identity, whose credentials all its clients share.
pub(crate) struct Session {
    credentials: Arc<Credentials>,
    region: OnceLock<String>,
}

impl Session {
    /// Checks the settings. Nothing is read or asked yet.
    pub(crate) fn new(aws: &Aws) -> Result<Self, Fault> {
        let wrong = |setting, message: &str| Err(Fault::new(FaultKind::Config, message).at(setting));
        if aws.region.as_deref().is_some_and(|region| !is_region(region)) {
            return wrong("region", "expected a name such as eu-west-1");
        } else if aws.keys.is_some() && aws.profile.is_some() {
            return wrong("profile", "give keys or a profile, not both");
        } else if aws.external_id.is_some() && aws.role_arn.is_none() {
            return wrong("external_id", "it needs a role_arn");
        } else if aws
            .role_arn
            .as_deref()
            .is_some_and(|arn| !arn.starts_with("arn:") || !arn.contains(":role/"))
        {
            return wrong("role_arn", "expected arn:aws:iam::ACCOUNT:role/NAME");
        }
        for (setting, url) in [("endpoint", &aws.endpoint), ("sts_endpoint", &aws.sts_endpoint)] {
            if let Some(url) = url {
                Service::new(url, aws.tls.as_ref(), Anonymous).map_err(|fault| fault.at(setting))?;
            }
        }
        Ok(Self { credentials: Arc::new(Credentials::new(aws.clone())), region: OnceLock::new() })
    }

    /// It may read the shared files, and ask the instance for its region.
    pub(super) fn place(&self, api: &Api, stop: &StopSignal) -> Result<Place, Fault> {
        let aws = &self.credentials.aws;
        let context = platform::context(aws, None, stop);
        let shared = aws.profile.iter().fold(SharedConfig::new(), SharedConfig::with_profile);
        let profile = pollster::block_on(shared.load(&context)).map_err(|error| {
            Fault::new(FaultKind::Fatal, platform::words(&error)).at("the shared AWS configuration")
        })?;
        let endpoint = aws.endpoint.clone();
        let endpoint = endpoint.or_else(|| context.env_var(&format!("AWS_ENDPOINT_URL_{}", api.variable)));
        let of_instance = || pollster::block_on(IMDSv2RegionProvider::new().resolve_region(&context)).ok()?;
        let endpoint = endpoint.or_else(|| profile.endpoint_url().map(str::to_owned));
        let region = profile.region().or(self.region.get().map(String::as_str)).map(str::to_owned);
        // A server that stands in for AWS is in no instance's region.
        let region = region.or_else(|| endpoint.is_none().then(of_instance)?);
        if let Some(region) = &region {
            if !is_region(region) {
                return Err(Fault::new(FaultKind::Config, format!("{region:?} is not the name of a region")));
            }
            self.region.get_or_init(|| region.clone());
        }
        Ok(Place { region, endpoint })
    }

    /// A client of `api` in the session's region. It may ask the instance for that, so a worker calls it.
    pub(crate) fn client(&self, api: &'static Api, stop: &StopSignal) -> Result<Client, Fault> {
        self.client_in(api, None, stop)
    }

    pub(super) fn client_in(
        &self,
        api: &'static Api,
        region: Option<&str>,
        stop: &StopSignal,
    ) -> Result<Client, Fault> {
        let place = self.place(api, stop)?;
        let region = region.or(place.region.as_deref());
        let region = region
            .ok_or_else(|| Fault::new(FaultKind::Config, "it needs a region: set region, or AWS_REGION"))?;
        let (host, region) = home(api, region);
        self.client_at(api, &place.endpoint.unwrap_or_else(|| format!("https://{host}")), region)
    }

    pub(super) fn client_at(&self, api: &'static Api, url: &str, region: &str) -> Result<Client, Fault> {
        Client::new(api, url, region, &self.credentials)
    }
}
