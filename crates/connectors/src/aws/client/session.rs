//! Finds each service's region and endpoint, and makes clients that share one set of credentials.

use std::sync::{Arc, OnceLock};

use fishweir_event::Fault;
use fishweir_event::source::StopSignal;
use reqsign_aws_v4::{IMDSv2RegionProvider, SharedConfig};

use super::credentials::Credentials;
use super::signing::Signing;
use super::{Api, Client, context, errors};
use crate::aws::Aws;
use crate::cloud::{Anonymous, Service, reqsign};
use crate::fault::{fatal, misconfigured};

/// Whether `text` can be a region's name, which becomes part of a host name.
pub(crate) fn is_region(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

pub(crate) fn domain(region: &str) -> &'static str {
    match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    }
}

/// A service's region, and the URL that replaces its default one.
pub(crate) struct Location {
    pub(crate) region: Option<String>,
    pub(crate) endpoint: Option<String>,
}

/// One identity, whose credentials all its clients share.
#[derive(Clone)]
pub(crate) struct Session {
    credentials: Arc<Credentials>,
    region: Arc<OnceLock<String>>,
}

impl Session {
    /// Checks the settings. No file is read and no request is sent yet.
    pub(crate) fn new(aws: &Aws) -> Result<Self, Fault> {
        let wrong = |setting, message: &str| Err(misconfigured(message).at(setting));
        let is_role = |arn: &String| arn.starts_with("arn:") && arn.contains(":role/");
        if aws.region.as_deref().is_some_and(|region| !is_region(region)) {
            return wrong("region", "expected a name such as eu-west-1");
        } else if aws.keys.is_some() && aws.profile.is_some() {
            return wrong("profile", "give keys or a profile, not both");
        } else if aws.external_id.is_some() && aws.role_arn.is_none() {
            return wrong("external_id", "it needs a role_arn");
        } else if !aws.role_arn.as_ref().is_none_or(is_role) {
            return wrong("role_arn", "expected arn:aws:iam::ACCOUNT:role/NAME");
        }
        for (setting, url) in [("endpoint", &aws.endpoint), ("sts_endpoint", &aws.sts_endpoint)] {
            if let Some(url) = url {
                Service::new(url, aws.tls.as_ref(), Anonymous).map_err(|fault| fault.at(setting))?;
            }
        }
        Ok(Self { credentials: Arc::new(Credentials::new(aws.clone())), region: Arc::default() })
    }

    /// This may read the shared files, and ask the instance metadata service for the region.
    pub(crate) fn locate(&self, api: &Api, stop: &StopSignal) -> Result<Location, Fault> {
        let aws = &self.credentials.aws;
        let context = context::new(aws, None, stop);
        let shared = aws.profile.iter().fold(SharedConfig::new(), SharedConfig::with_profile);
        let profile = pollster::block_on(shared.load(&context))
            .map_err(|error| fatal(reqsign::error_message(&error)).at("the shared AWS configuration"))?;
        let endpoint = aws.endpoint.clone();
        let endpoint = endpoint.or_else(|| context.env_var(&format!("AWS_ENDPOINT_URL_{}", api.variable)));
        let of_instance = || pollster::block_on(IMDSv2RegionProvider::new().resolve_region(&context)).ok()?;
        let endpoint = endpoint.or_else(|| profile.endpoint_url().map(str::to_owned));
        let region = profile.region().or(self.region.get().map(String::as_str)).map(str::to_owned);
        // The instance's region says nothing about a custom endpoint.
        let region = region.or_else(|| endpoint.is_none().then(of_instance)?);
        if let Some(region) = &region {
            if !is_region(region) {
                return Err(misconfigured(format!("{region:?} is not the name of a region")));
            }
            self.region.get_or_init(|| region.clone());
        }
        Ok(Location { region, endpoint })
    }

    pub(crate) fn client_at(&self, api: &'static Api, url: &str, region: &str) -> Result<Client, Fault> {
        let signing = Signing::new(api.name, region, self.credentials.clone());
        let mut service = Service::new(url, self.credentials.aws.tls.as_ref(), signing)?;
        service.errors = errors::FORMAT;
        Ok(Client { api, region: region.to_owned(), service })
    }
}

/// S3 is left out, because its hosts come from buckets and queues.
#[cfg(aws_regional)]
impl Session {
    /// A client of `api` in `region`, or else in the session's. It may block, as [`locate`](Self::locate) does.
    pub(crate) fn client(
        &self,
        api: &'static Api,
        region: Option<&str>,
        stop: &StopSignal,
    ) -> Result<Client, Fault> {
        let location = self.locate(api, stop)?;
        let region = region.or(location.region.as_deref());
        let region = region.ok_or_else(|| misconfigured("it needs a region: set region, or AWS_REGION"))?;
        let (host, region) = Self::host(api, region);
        self.client_at(api, &location.endpoint.unwrap_or_else(|| format!("https://{host}")), region)
    }

    /// The host of `api` for `region`, and the region to sign for. IAM has one host for each partition.
    fn host<'a>(api: &Api, region: &'a str) -> (String, &'a str) {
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
}
