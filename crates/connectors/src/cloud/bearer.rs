//! OAuth 2 bearer tokens.

use std::time::Duration;

use fishweir_event::Fault;
use fishweir_event::source::StopSignal;
use fishweir_net::Secret;

use super::{Expiring, Request, Signer};

type Fetch = dyn Fn(&StopSignal) -> Result<(Secret, Duration), Fault> + Send + Sync;

/// Sends `Authorization: Bearer`, and fetches a new token when the last one expires.
pub(crate) struct Bearer {
    fetch: Box<Fetch>,
    token: Expiring<Secret>,
}

impl Bearer {
    /// The lifetime of a token that does not state one.
    pub(crate) const DEFAULT_LIFETIME: Duration = Duration::from_hours(1);

    /// `fetch` returns a token and its lifetime.
    pub(crate) fn new(
        fetch: impl Fn(&StopSignal) -> Result<(Secret, Duration), Fault> + Send + Sync + 'static,
    ) -> Self {
        Self { fetch: Box::new(fetch), token: Expiring::default() }
    }
}

impl Signer for Bearer {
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
