//! Finds Google credentials, and exchanges them for bearer tokens.

use std::env;
use std::path::Path;
use std::time::Duration;

use fishweir_event::source::StopSignal;
use fishweir_event::{Fault, FaultKind};
use fishweir_net::Secret;
use reqsign_core::{Context, Error, ProvideCredential, StaticEnv};
use reqsign_google::{
    Credential, ServiceAccountTokenCredentialProvider, StaticCredentialProvider,
    VmMetadataCredentialProvider, WellKnownCredentialProvider,
};

use super::Google;
use crate::cloud::reqsign::{self, error_message};
use crate::cloud::{Anonymous, Bearer, ErrorFormat, Service, check_stop};

const NONE_FOUND: &str = "there is no credentials file, and this machine has no service account";

impl Google {
    /// The service at the configured endpoint or else at `default_url`, with tokens for `scope`. No file is read
    /// and no request is sent yet.
    pub(super) fn service(&self, default_url: &str, scope: &'static str) -> Result<Service, Fault> {
        let (url, tls) = (self.endpoint.as_deref().unwrap_or(default_url), self.tls.as_ref());
        let at_endpoint = |fault: Fault| fault.at("endpoint");
        let anonymous = Service::new(url, tls, Anonymous).map_err(at_endpoint)?;
        if anonymous.endpoint.tls.is_none() && self.credentials.is_none() {
            return Ok(anonymous);
        }
        let google = self.clone();
        Service::new(url, tls, Bearer::new(move |stop| google.token(scope, stop)))?
            .require_tls()
            .map_err(at_endpoint)
    }

    fn token(&self, scope: &str, stop: &StopSignal) -> Result<(Secret, Duration), Fault> {
        let mut envs = reqsign::environment();
        // reqsign would need an async runtime to run an executable.
        envs.remove("GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES");
        let env = StaticEnv { home_dir: env::home_dir(), envs };
        let context = reqsign::context(env, self.tls.as_ref(), ErrorFormat::JSON, stop);
        let found = pollster::block_on(find(&context, self.credentials.as_deref(), scope));
        check_stop(stop)?;
        found.map_err(|error| {
            let kind = if error.is_retryable() { FaultKind::Temporary } else { FaultKind::Fatal };
            Fault::new(kind, error_message(&error)).at("no Google credentials")
        })
    }
}

/// reqsign's default chain is not used. It skips a source that fails, which hides the cause and continues as the
/// machine's service account.
async fn find(context: &Context, file: Option<&Path>, scope: &str) -> Result<(Secret, Duration), Error> {
    let from_env = || context.env_var("GOOGLE_APPLICATION_CREDENTIALS").map(Into::into);
    if let Some(path) = file.map(Path::to_owned).or_else(from_env) {
        return from_file(context, &path, scope)
            .await
            .map_err(|error| reqsign::error_at(path.display(), &error));
    }
    let mut found = WellKnownCredentialProvider::new().with_scope(scope).provide_credential(context).await?;
    if found.is_none() {
        let machine = VmMetadataCredentialProvider::new().with_scope(scope);
        let none_found =
            |error| Error::credential_invalid(format!("{NONE_FOUND} ({})", error_message(&error)));
        found = machine.provide_credential(context).await.map_err(none_found)?;
    }
    exchange_for_token(context, found, scope).await
}

async fn from_file(context: &Context, path: &Path, scope: &str) -> Result<(Secret, Duration), Error> {
    let text = std::fs::read_to_string(path).map_err(|error| Error::config_invalid(error.to_string()))?;
    let provider = StaticCredentialProvider::new(text.trim_start_matches('\u{feff}')).with_scope(scope);
    exchange_for_token(context, provider.provide_credential(context).await?, scope).await
}

/// A service account's key is exchanged for a token at the URL in its file. Other credentials are already tokens.
async fn exchange_for_token(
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
    let lifetime = token.expires_at().map(|end| reqsign::time_until(end.as_system_time()));
    Ok((secret, lifetime.unwrap_or(Bearer::DEFAULT_LIFETIME)))
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use reqsign_core::HttpSend;
    use ureq::http;

    use super::*;

    /// Replaces the network, and grants a token whose text is the host that was asked.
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
            let base =
                [("GCE_METADATA_HOST", "127.0.0.1"), ("CLOUDSDK_CONFIG", folder.path().to_str().unwrap())];
            let envs = base.iter().chain(more).map(|&(name, value)| (name.to_owned(), value.to_owned()));
            let env = StaticEnv { home_dir: None, envs: envs.collect() };
            let context = reqsign::context(env, None, ErrorFormat::JSON, &StopSignal::default());
            let found = pollster::block_on(find(&context.with_http_send(Granter), None, "scope"));
            found.map_or_else(|error| error_message(&error), |(token, _)| token.expose().to_owned())
        };
        assert_eq!(token(&[]), "127.0.0.1");
        let user = r#"{"type":"authorized_user","client_id":"a","client_secret":"b","refresh_token":"c"}"#;
        std::fs::write(folder.path().join("application_default_credentials.json"), user).unwrap();
        assert_eq!(token(&[]), "oauth2.googleapis.com");
        let failure = token(&[("GOOGLE_APPLICATION_CREDENTIALS", "absent.json")]);
        assert!(failure.starts_with("absent.json: No such file"));
    }

    #[test]
    fn credentials_are_not_sent_to_another_machine_in_the_clear() {
        let endpoint = Some("http://emulator.invalid:8085".to_owned());
        let google = Google { endpoint, tls: None, credentials: Some("key.json".into()) };
        let fault = google.service("", "scope").map(drop).unwrap_err();
        assert_eq!(fault.to_string(), "endpoint: credentials are sent only over https");
    }
}
