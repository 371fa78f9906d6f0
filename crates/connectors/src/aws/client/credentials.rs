//! Finds credentials, and renews them before they expire.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fishweir_event::source::StopSignal;
use fishweir_event::{Fault, FaultKind};
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential,
    DefaultCredentialProvider, ECSCredentialProvider, IMDSv2CredentialProvider, ProcessCredentialProvider,
    RequestSigner, SharedConfig, StaticCredentialProvider,
};
use reqsign_core::{Context, Error, ProvideCredential, Signer};

use super::context;
use crate::aws::Aws;
use crate::cloud::{Expiring, check_stop, reqsign};

/// Keys with no expiry are looked up again after this long, because their file may have changed.
const DEFAULT_LIFETIME: Duration = Duration::from_mins(20);
/// reqsign refuses to sign with keys that expire within this time.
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

    /// A fault is fatal, unless the credentials' source is unreachable or has supplied credentials before.
    pub(super) fn get(&self, region: &str, stop: &StopSignal) -> Result<Arc<Credential>, Fault> {
        self.current.get(|| {
            let context = context::new(&self.aws, Some(region), stop);
            let found = pollster::block_on(self.find(&context, region));
            check_stop(stop)?;
            let credential = found.map_err(|error| {
                let is_temporary = error.is_retryable() || self.has_worked.load(Ordering::Relaxed);
                let kind = if is_temporary { FaultKind::Temporary } else { FaultKind::Fatal };
                Fault::new(kind, reqsign::error_message(&error)).at("no AWS credentials")
            })?;
            self.has_worked.store(true, Ordering::Relaxed);
            let life = credential.expires_in.map_or(DEFAULT_LIFETIME, |end| {
                reqsign::time_until(end.as_system_time()).saturating_sub(SIGNING_MARGIN)
            });
            Ok((Arc::new(credential), life))
        })
    }

    pub(super) fn forget(&self) {
        self.current.forget();
    }

    async fn find(&self, context: &Context, region: &str) -> Result<Credential, Error> {
        let base = self.base_credential(context).await?;
        let Some(role) = &self.aws.role_arn else { return Ok(base) };
        let keys = StaticCredentialProvider::new(&base.access_key_id, &base.secret_access_key);
        let keys = base.session_token.iter().fold(keys, |keys, token| keys.with_session_token(token));
        let region = self.aws.region.as_deref().unwrap_or(region);
        let signer = Signer::new(context.clone(), keys, RequestSigner::new("sts", region));
        let mut provider = AssumeRoleCredentialProvider::new(role.clone(), signer)
            .with_role_session_name("fishweir".to_owned())
            .with_region(region.to_owned())
            .with_regional_sts_endpoint();
        if let Some(id) = &self.aws.external_id {
            provider = provider.with_external_id(id.clone());
        }
        let failure = format!("{role} cannot be assumed");
        let assumed = provider.provide_credential(context).await;
        assumed
            .map_err(|error| reqsign::error_at(&failure, &error))?
            .ok_or_else(|| Error::credential_invalid(failure))
    }

    /// The credentials before any role is assumed.
    ///
    /// reqsign's default chain skips a source that fails. That hides the cause, and continues as another identity: for
    /// example as the machine, when a pod's token is refused. So the later sources are tried one by one.
    async fn base_credential(&self, context: &Context) -> Result<Credential, Error> {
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
        macro_rules! try_provider {
            ($provider:expr) => {
                if let Some(credential) = $provider.provide_credential(context).await? {
                    return Ok(credential);
                }
            };
        }
        try_provider!(chain.build());
        if let Some(name) = named {
            try_provider!(process);
            let message = format!("the shared files have none for the profile {name}");
            return Err(Error::credential_invalid(message));
        }
        try_provider!(AssumeRoleWithWebIdentityCredentialProvider::new());
        try_provider!(process);
        try_provider!(ECSCredentialProvider::new());
        match IMDSv2CredentialProvider::new().provide_credential(context).await {
            Ok(found) => found.ok_or_else(|| Error::credential_invalid(NONE_FOUND)),
            Err(error) => {
                Err(Error::credential_invalid(format!("{NONE_FOUND} ({})", reqsign::error_message(&error))))
            }
        }
    }
}
