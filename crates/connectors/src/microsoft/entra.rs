//! Signing in to Microsoft Entra ID, and what Microsoft's services have in common.

use chrono::{DateTime, NaiveDateTime};
use fishweir_event::source::StopSignal;
use fishweir_event::{Fault, Timestamp};
use fishweir_net::{Secret, Tls};
use serde_json::Value;

use crate::http::{Bearer, Dialect, Judgement, Reply, Request, Service, TokenEndpoint, encode};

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
    /// The service, if it is not that of the public cloud. Tokens are asked for it, and go only to it.
    pub endpoint: Option<String>,
    /// The files for both endpoints. Without a `ca`, the system's authorities are trusted.
    pub tls: Option<Tls>,
}

impl App {
    /// An application in the public cloud.
    pub fn new(tenant: impl Into<String>, client_id: impl Into<String>, client_secret: Secret) -> Self {
        let (tenant, client_id) = (tenant.into(), client_id.into());
        let login_endpoint = "https://login.microsoftonline.com".to_owned();
        Self { tenant, client_id, client_secret, login_endpoint, endpoint: None, tls: None }
    }

    /// The service at its `endpoint`, or else at `usual`. A fault begins with the name of a setting.
    pub(super) fn service(&self, usual: &str) -> Result<Service, Fault> {
        let url = self.endpoint.as_deref().unwrap_or(usual).trim_end_matches('/');
        let login = TokenEndpoint::new(&self.login_endpoint, self.tls.as_ref())
            .map_err(|fault| fault.at("login_endpoint"))?;
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", &self.client_id),
            ("client_secret", self.client_secret.expose()),
            ("scope", &format!("{url}/.default")),
        ];
        let request = Request::post(format!("/{}/oauth2/v2.0/token", encode(&self.tenant)));
        let request = request.form(form).holding(&self.client_secret);
        let dialect = Microsoft(Bearer::new(move |stop| login.fetch(&request, stop)));
        Service::new(url, self.tls.as_ref(), dialect)
            .and_then(Service::confidential)
            .map_err(|fault| fault.at("endpoint"))
    }
}

struct Microsoft(Bearer);

impl Dialect for Microsoft {
    fn sign(&self, request: &mut Request, stop: &StopSignal) -> Result<(), Fault> {
        self.0.sign(request, stop)
    }

    fn expire(&self) {
        self.0.expire();
    }

    /// Microsoft 365 documents its codes, and not the statuses that they come with.
    fn judge(&self, reply: &Reply) -> Judgement {
        match Judgement::of_status(reply.status) {
            Judgement::Success => Judgement::Success,
            by_status => match error_code(reply).as_str() {
                "AF429" | "429" => Judgement::Throttled,
                "AF50000" => Judgement::Unavailable,
                "AF10001" => Judgement::Expired,
                _ => by_status,
            },
        }
    }
}

/// Empty if there is none.
pub(super) fn error_code(reply: &Reply) -> String {
    let body: Value = reply.json().unwrap_or_default();
    body["error"]["code"].as_str().or(body["code"].as_str()).unwrap_or_default().to_owned()
}

/// An ISO 8601 time, which is in UTC if it names no zone.
pub(super) fn read_time(text: &str) -> Option<Timestamp> {
    let zoned = DateTime::parse_from_rfc3339(text).map(|time| time.to_utc());
    zoned.or_else(|_| text.parse().map(|time: NaiveDateTime| time.and_utc())).ok().map(Timestamp::from)
}
