//! Where Google Cloud is, and who is asking.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fmt};

use fishweir_event::source::StopSignal;
use fishweir_event::{Fault, FaultKind};
use fishweir_net::{Secret, Tls};
use reqsign_core::{Context, Error, ProvideCredential, StaticEnv};
use reqsign_google::{
    Credential, ServiceAccountTokenCredentialProvider, StaticCredentialProvider,
    VmMetadataCredentialProvider, WellKnownCredentialProvider,
};

use crate::http::{Anonymous, Bearer, Service, pause};
use crate::reqsign::{self, words};

/// For a token that does not say.
const USUAL_LIFE: Duration = Duration::from_hours(1);
const NONE_FOUND: &str = "there is no credentials file, and this machine has no service account";

/// How to reach Google Cloud.
///
/// Without `credentials`, they are Application Default Credentials: the file that
/// `GOOGLE_APPLICATION_CREDENTIALS` names, else gcloud's, else the machine's service account. Those are never
/// sent to an `http://` endpoint, which is taken for an emulator.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Google {
    /// A URL in place of the service's own.
    pub endpoint: Option<String>,
    /// The authorities to trust, in place of the system's.
    pub tls: Option<Tls>,
    /// A JSON file with a service account's key, a user's credentials or a workload identity federation. It is
    /// read again for each new token.
    pub credentials: Option<PathBuf>,
}

/// Leaves out the URL, which may hold a secret.
impl fmt::Debug for Google {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Google").field("credentials", &self.credentials).finish_non_exhaustive()
    }
}

pub(super) fn wrong(setting: &str, message: &str) -> Fault {
    Fault::new(FaultKind::Config, message).at(setting)
}

impl Google {
    /// The service at the endpoint or else at `usual`, whose tokens are for `scope`. Nothing is read or asked yet.
    pub(super) fn service(&self, usual: &str, scope: &'static str) -> Result<Service, Fault> {
        let (url, tls) = (self.endpoint.as_deref().unwrap_or(usual), self.tls.as_ref());
        let at_endpoint = |fault: Fault| fault.at("endpoint");
        let anonymous = Service::new(url, tls, Anonymous).map_err(at_endpoint)?;
        if anonymous.endpoint().tls.is_none() && self.credentials.is_none() {
            return Ok(anonymous);
        }
        let google = self.clone();
        Service::new(url, tls, Bearer::new(move |stop| google.token(scope, stop)))?
            .confidential()
            .map_err(at_endpoint)
    }

    fn token(&self, scope: &str, stop: &StopSignal) -> Result<(Secret, Duration), Fault> {
        let mut envs = reqsign::environment();
        // The library would need an async runtime to run one.
        envs.remove("GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES");
        let env = StaticEnv { home_dir: env::home_dir(), envs };
        let context = reqsign::context(env, self.tls.as_ref(), Anonymous, stop);
        let found = pollster::block_on(find(&context, self.credentials.as_deref(), scope));
        pause(Duration::ZERO, stop)?;
        found.map_err(|error| {
            let kind = if error.is_retryable() { FaultKind::Temporary } else { FaultKind::Fatal };
            Fault::new(kind, words(&error)).at("no Google credentials")
        })
    }
}

/// reqsign's own chain passes over a source that fails, which hides the cause and goes on as the machine.
async fn find(context: &Context, file: Option<&Path>, scope: &str) -> Result<(Secret, Duration), Error> {
    let named = file
        .map(Path::to_owned)
        .or_else(|| context.env_var("GOOGLE_APPLICATION_CREDENTIALS").map(Into::into));
    if let Some(path) = named {
        let at_path = |error: Error| {
            let message = format!("{}: {}", path.display(), words(&error));
            Error::new(error.kind(), message).set_retryable(error.is_retryable())
        };
        return from_file(context, &path, scope).await.map_err(at_path);
    }
    let found = match WellKnownCredentialProvider::new().with_scope(scope).provide_credential(context).await?
    {
        None => {
            let machine =
                VmMetadataCredentialProvider::new().with_scope(scope).provide_credential(context).await;
            machine.map_err(|error| Error::credential_invalid(format!("{NONE_FOUND} ({})", words(&error))))?
        }
        gcloud => gcloud,
    };
    redeem(context, found, scope).await
}

async fn from_file(context: &Context, path: &Path, scope: &str) -> Result<(Secret, Duration), Error> {
    let text = std::fs::read_to_string(path).map_err(|error| Error::config_invalid(error.to_string()))?;
    let provider = StaticCredentialProvider::new(text.trim_start_matches('\u{feff}')).with_scope(scope);
    redeem(context, provider.provide_credential(context).await?, scope).await
}

/// A service account's key is exchanged for a token where its file says. Anything else has become one already.
async fn redeem(
    context: &Context,
    mut found: Option<Credential>,
    scope: &str,
) -> Result<(Secret, Duration), Error> {
    if let Some(account) = found.as_ref().and_then(Credential::service_account).cloned() {
        let provider = ServiceAccountTokenCredentialProvider::new(account.clone()).with_scope(scope);
        let provider =
            account.token_uri().into_iter().try_fold(provider, |it, uri| it.with_token_uri(uri))?;
        found = provider.provide_credential(context).await?;
    }
    let token =
        found.as_ref().and_then(Credential::token).ok_or_else(|| Error::credential_invalid(NONE_FOUND))?;
    let secret =
        Secret::new(token.access_token()).map_err(|error| Error::credential_invalid(error.to_string()))?;
    let left = |end: SystemTime| end.duration_since(SystemTime::now()).unwrap_or_default();
    Ok((secret, token.expires_at().map_or(USUAL_LIFE, |end| left(end.as_system_time()))))
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use reqsign_core::HttpSend;
    use ureq::http;

    use super::*;

    /// Stands in for the network, and grants a token that names the host which was asked.
    #[derive(Debug)]
    struct Granter;

    impl HttpSend for Granter {
        async fn http_send(
            &self,
            request: http::Request<Bytes>,
        ) -> reqsign_core::Result<http::Response<Bytes>> {
            let grant = serde_json::json!({ "access_token": request.uri().host(), "expires_in": 600, "token_type": "Bearer" });
            Ok(http::Response::builder()
                .header("metadata-flavor", "Google")
                .body(grant.to_string().into())?)
        }
    }

    #[test]
    fn the_first_source_that_is_there_is_used_and_its_failure_is_not_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        let token = |more: &[(&str, &str)]| {
            let usual =
                [("GCE_METADATA_HOST", "127.0.0.1"), ("CLOUDSDK_CONFIG", folder.path().to_str().unwrap())];
            let envs =
                usual.iter().chain(more).map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
            let context =
                reqsign::context(StaticEnv { home_dir: None, envs }, None, Anonymous, &StopSignal::default());
            let found = pollster::block_on(find(&context.with_http_send(Granter), None, "scope"));
            found.map_or_else(|error| words(&error), |(token, _)| token.expose().to_owned())
        };
        assert_eq!(token(&[]), "127.0.0.1");
        let user = r#"{"type":"authorized_user","client_id":"a","client_secret":"b","refresh_token":"c"}"#;
        std::fs::write(folder.path().join("application_default_credentials.json"), user).unwrap();
        assert_eq!(token(&[]), "oauth2.googleapis.com");
        assert!(
            token(&[("GOOGLE_APPLICATION_CREDENTIALS", "absent.json")])
                .starts_with("absent.json: No such file")
        );
    }

    #[test]
    fn credentials_are_not_sent_to_another_machine_in_the_clear() {
        let endpoint = Some("http://emulator.invalid:8085".to_owned());
        let google = Google { endpoint, tls: None, credentials: Some("key.json".into()) };
        let fault = google.service("", "scope").map(drop).unwrap_err();
        assert_eq!(fault.to_string(), "endpoint: credentials are sent only over https");
    }
}
