//! Credentials that expire, and OAuth 2 bearer tokens.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fishweir_event::source::StopSignal;
use fishweir_event::{Fault, FaultKind};
use fishweir_net::{Secret, Tls};
use parking_lot::Mutex;
use serde_json::Value;

use super::{Dialect, Judgement, Reply, Request, Service};

/// Credentials are renewed this long before their end, or half-way through a shorter life.
const MARGIN: Duration = Duration::from_mins(5);
/// For a token that does not say.
const USUAL_LIFE: Duration = Duration::from_hours(1);

/// A value that is fetched when it is first needed, and again shortly before it expires.
pub(crate) struct Expiring<T>(Mutex<Option<(T, Instant, Duration)>>);

impl<T> Default for Expiring<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> Expiring<T> {
    /// `fetch` gives a new value and how long it lasts. Other threads wait for it, and do not fetch their own.
    pub(crate) fn get(&self, fetch: impl FnOnce() -> Result<(T, Duration), Fault>) -> Result<T, Fault> {
        let mut kept = self.0.lock();
        if let Some((value, ..)) = kept.as_ref().filter(|(_, since, life)| since.elapsed() < *life) {
            return Ok(value.clone());
        }
        let since = Instant::now();
        let (value, life) = fetch()?;
        *kept = Some((value.clone(), since, life - MARGIN.min(life / 2)));
        Ok(value)
    }

    pub(crate) fn forget(&self) {
        *self.0.lock() = None;
    }
}

type Fetch = dyn Fn(&StopSignal) -> Result<(Secret, Duration), Fault> + Send + Sync;

/// Sends `Authorization: Bearer`. Clones share their token.
#[derive(Clone)]
pub(crate) struct Bearer {
    fetch: Arc<Fetch>,
    token: Arc<Expiring<Secret>>,
}

impl Bearer {
    /// `fetch` gives a token and its life, as [`TokenEndpoint::fetch`] does.
    pub(crate) fn new(
        fetch: impl Fn(&StopSignal) -> Result<(Secret, Duration), Fault> + Send + Sync + 'static,
    ) -> Self {
        Self { fetch: Arc::new(fetch), token: Arc::default() }
    }
}

impl Dialect for Bearer {
    fn sign(&self, request: &mut Request, stop: &StopSignal) -> Result<(), Fault> {
        let token = self.token.get(|| (self.fetch)(stop))?;
        request.headers.push(("authorization".to_owned(), format!("Bearer {}", token.expose())));
        request.secrets.push(token);
        Ok(())
    }

    fn expire(&self) {
        self.token.forget();
    }
}

/// Where OAuth 2 tokens come from.
#[derive(Clone)]
pub(crate) struct TokenEndpoint(pub(crate) Service);

/// The request itself holds the credentials, so any refusal is of them.
struct Grants;

impl Dialect for Grants {
    fn sign(&self, _: &mut Request, _: &StopSignal) -> Result<(), Fault> {
        Ok(())
    }

    fn judge(&self, reply: &Reply) -> Judgement {
        match Judgement::of_status(reply.status) {
            Judgement::Expired | Judgement::Refused => Judgement::Denied,
            other => other,
        }
    }
}

impl TokenEndpoint {
    pub(crate) fn new(url: &str, tls: Option<&Tls>) -> Result<Self, Fault> {
        Service::new(url, tls, Grants)?.confidential().map(Self)
    }

    /// The token that `request` is granted, and its life. A refusal is fatal.
    pub(crate) fn fetch(&self, request: &Request, stop: &StopSignal) -> Result<(Secret, Duration), Fault> {
        let grant: Value = self.0.send(request, stop)?.json().unwrap_or_default();
        let token = grant["access_token"].as_str().and_then(|token| Secret::new(token).ok());
        let token = token.ok_or_else(|| {
            Fault::new(FaultKind::Fatal, "the reply has no access token").at(self.0.endpoint())
        })?;
        let life = &grant["expires_in"];
        let life = life.as_u64().or_else(|| life.as_str()?.parse().ok());
        Ok((token, life.map_or(USUAL_LIFE, Duration::from_secs)))
    }
}
