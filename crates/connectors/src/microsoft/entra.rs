//! Signs in to Microsoft Entra ID with a client secret.

use std::time::Duration;

use fishweir_event::Fault;
use fishweir_event::source::StopSignal;
use fishweir_net::{Secret, Tls};
use serde_json::Value;

use super::replies::error_code;
use crate::cloud::{Anonymous, Bearer, Reply, ReplyKind, Request, Service, encode};
use crate::fault::fatal;

/// An application that is registered in Microsoft Entra ID, and has a client secret.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct App {
    /// The id of its directory.
    pub tenant: String,
    /// Its application id.
    pub client_id: String,
    /// The secret's value, not its id. It goes only to `login_endpoint`.
    pub client_secret: Secret,
    /// Where it signs in: `https://login.microsoftonline.com` by default.
    pub login_endpoint: String,
    /// The service's URL, outside the public cloud. Tokens are requested for it, and are sent only to it.
    pub endpoint: Option<String>,
    /// The TLS settings for both endpoints. Without a `ca`, the system's authorities are trusted.
    pub tls: Option<Tls>,
}

impl App {
    /// An application in the public cloud.
    pub fn new(tenant: impl Into<String>, client_id: impl Into<String>, client_secret: Secret) -> Self {
        let (tenant, client_id) = (tenant.into(), client_id.into());
        let login_endpoint = "https://login.microsoftonline.com".to_owned();
        Self { tenant, client_id, client_secret, login_endpoint, endpoint: None, tls: None }
    }

    /// The service at the configured endpoint or else at `default_url`. A fault begins with the name of a setting.
    pub(super) fn service(&self, default_url: &str) -> Result<Service, Fault> {
        let url = self.endpoint.as_deref().unwrap_or(default_url).trim_end_matches('/');
        let mut login = Service::new(&self.login_endpoint, self.tls.as_ref(), Anonymous)
            .and_then(Service::require_tls)
            .map_err(|fault| fault.at("login_endpoint"))?;
        login.errors.classify = classify_login;
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", &self.client_id),
            ("client_secret", self.client_secret.expose()),
            ("scope", &format!("{url}/.default")),
        ];
        let mut request = Request::post_form(&format!("/{}/oauth2/v2.0/token", encode(&self.tenant)), form);
        request.secrets.push(self.client_secret.clone());
        let bearer = Bearer::new(move |stop| fetch_token(&login, &request, stop));
        let service = Service::new(url, self.tls.as_ref(), bearer).and_then(Service::require_tls);
        let mut service = service.map_err(|fault| fault.at("endpoint"))?;
        service.errors.classify = classify;
        Ok(service)
    }
}

/// The login request itself holds the credentials, so any refusal means that they are wrong.
fn classify_login(reply: &Reply) -> ReplyKind {
    match ReplyKind::by_status(reply) {
        ReplyKind::Expired | ReplyKind::Refused => ReplyKind::Denied,
        other => other,
    }
}

/// Returns a token and its lifetime.
fn fetch_token(login: &Service, request: &Request, stop: &StopSignal) -> Result<(Secret, Duration), Fault> {
    let grant: Value = login.send(request, stop)?.json().unwrap_or_default();
    let token = grant["access_token"].as_str().and_then(|token| Secret::new(token).ok());
    let token = token.ok_or_else(|| fatal("the reply has no access token").at(&login.endpoint))?;
    let seconds = grant["expires_in"].as_u64().or_else(|| grant["expires_in"].as_str()?.parse().ok());
    Ok((token, seconds.map_or(Bearer::DEFAULT_LIFETIME, Duration::from_secs)))
}

/// Microsoft 365 documents its error codes, but not the HTTP statuses that they come with.
fn classify(reply: &Reply) -> ReplyKind {
    match ReplyKind::by_status(reply) {
        ReplyKind::Success => ReplyKind::Success,
        by_status => match error_code(reply).as_str() {
            "AF429" | "429" => ReplyKind::Throttled,
            "AF50000" => ReplyKind::Unavailable,
            "AF10001" => ReplyKind::Expired,
            _ => by_status,
        },
    }
}
