//! Finding credentials, and renewing them before they expire.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use fishweir_event::source::StopSignal;
use fishweir_event::{Fault, FaultKind};
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential,
    DefaultCredentialProvider, ECSCredentialProvider, IMDSv2CredentialProvider, ProcessCredentialProvider,
    RequestSigner, SharedConfig, StaticCredentialProvider,
};
use reqsign_core::{Context, Error, ProvideCredential, Signer};

use super::{Aws, platform};
use crate::http::{Expiring, pause};

/// Keys that do not say when they end are looked up again after this, since their file may have changed.
const USUAL_LIFE: Duration = Duration::from_mins(20);
/// reqsign refuses to sign with keys that have less left.
const SIGNING_MARGIN: Duration = Duration::from_secs(10);
const NONE_FOUND: &str = "there are none in the settings, the environment or the shared files, and no role of \
                          a container or an instance";

pub(super) struct Credentials {
    pub(super) aws: Aws,
    current: Expiring<Arc<Credential>>,
    has_worked: AtomicBool,
}

impl Credentials {
    pub(super) fn new(aws: Aws) -> Self {
        Self { aws, current: Expiring::default(), has_worked: AtomicBool::new(false) }
    }

    /// The fault is fatal unless the source of the credentials is out of reach, or has given some before.
    pub(super) fn get(&self, region: &str, stop: &StopSignal) -> Result<Arc<Credential>, Fault> {
        self.current.get(|| {
            let context = platform::context(&self.aws, Some(region), stop);
            let found = pollster::block_on(self.find(&context, region));
            pause(Duration::ZERO, stop)?;
            let credential = found.map_err(|error| {
                let may_pass = error.is_retryable() || self.has_worked.load(Ordering::Relaxed);
                let kind = if may_pass { FaultKind::Temporary } else { FaultKind::Fatal };
                Fault::new(kind, platform::words(&error)).at("no AWS credentials")
            })?;
            self.has_worked.store(true, Ordering::Relaxed);
            let left = |end: SystemTime| end.duration_since(SystemTime::now()).unwrap_or_default();
            let life = credential
                .expires_in
                .map_or(USUAL_LIFE, |end| left(end.as_system_time()).saturating_sub(SIGNING_MARGIN));
            Ok((Arc::new(credential), life))
        })
    }

    pub(super) fn forget(&self) {
        self.current.forget();
    }

    async fn find(&self, context: &Context, region: &str) -> Result<Credential, Error> {
        let own = self.own(context).await?;
        let Some(role) = &self.aws.role_arn else { return Ok(own) };
        let keys = StaticCredentialProvider::new(&own.access_key_id, &own.secret_access_key);
        let keys = own.session_token.iter().fold(keys, |keys, token| keys.with_session_token(token));
        let region = self.aws.region.as_deref().unwrap_or(region);
        let signer = Signer::new(context.clone(), keys, RequestSigner::new("sts", region));
        let mut provider = AssumeRoleCredentialProvider::new(role.clone(), signer)
            .with_role_session_name("fishweir".to_owned())
            .with_region(region.to_owned())
            .with_regional_sts_endpoint();
        provider = self
            .aws
            .external_id
            .iter()
            .cloned()
            .fold(provider, AssumeRoleCredentialProvider::with_external_id);
        let assumed = provider.provide_credential(context).await.map_err(|error| {
            let message = format!("{role} cannot be assumed: {}", platform::words(&error));
            Error::new(error.kind(), message).set_retryable(error.is_retryable())
        })?;
        assumed.ok_or_else(|| Error::credential_invalid(format!("{role} cannot be assumed")))
    }

    /// reqsign's own chain passes over a source that fails. That hides the cause, and goes on as someone else:
    /// as the machine, when a pod's token is refused. So the later sources are asked one by one.
    async fn own(&self, context: &Context) -> Result<Credential, Error> {
        if let Some(keys) = &self.aws.keys {
            return Ok(Credential {
                access_key_id: keys.access_key_id.clone(),
                secret_access_key: keys.secret_access_key.expose().to_owned(),
                session_token: keys.session_token.as_ref().map(|token| token.expose().to_owned()),
                expires_in: None,
            });
        }
        let named = self.aws.profile.as_ref();
        let profile =
            named.into_iter().fold(SharedConfig::new(), SharedConfig::with_profile).load(context).await?;
        let (mut chain, mut process) =
            (DefaultCredentialProvider::builder(), ProcessCredentialProvider::new());
        if profile.get("role_arn").is_none() {
            chain = chain.no_web_identity().no_process().no_ecs().no_imds();
        }
        if named.is_some() && profile.get("credential_source") != Some("Environment") {
            chain = chain.no_env();
        }
        if let Some(name) = named {
            (chain, process) = (chain.with_profile(name), process.with_profile(name));
        }
        macro_rules! ask {
            ($provider:expr) => {
                if let Some(credential) = $provider.provide_credential(context).await? {
                    return Ok(credential);
                }
            };
        }
        ask!(chain.build());
        if let Some(name) = named {
            ask!(process);
            return Err(Error::credential_invalid(format!(
                "the shared files have none for the profile {name}"
            )));
        }
        ask!(AssumeRoleWithWebIdentityCredentialProvider::new());
        ask!(process);
        ask!(ECSCredentialProvider::new());
        match IMDSv2CredentialProvider::new().provide_credential(context).await {
            Ok(found) => found.ok_or_else(|| Error::credential_invalid(NONE_FOUND)),
            Err(error) => {
                Err(Error::credential_invalid(format!("{NONE_FOUND} ({})", platform::words(&error))))
            }
        }
    }
}
