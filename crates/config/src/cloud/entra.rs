//! The keys with which a Microsoft source signs in.

use fishweir_net::SecretSource;

use super::require;
use crate::error::Invalid;

const SECRET_VARIABLE: &str = "AZURE_CLIENT_SECRET";

pub(super) struct AppKeys<'a> {
    pub(super) tenant: &'a str,
    pub(super) client_id: &'a str,
    pub(super) client_secret: Option<&'a SecretSource>,
    pub(super) endpoint: Option<&'a String>,
    pub(super) login_endpoint: Option<&'a String>,
}

impl AppKeys<'_> {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        require(&[("tenant", self.tenant), ("client_id", self.client_id)])
    }

    #[cfg(any(feature = "azure-monitor", feature = "microsoft-365"))]
    pub(super) fn app(
        &self,
        source: &crate::SourceConfig,
    ) -> Result<fishweir_connectors::microsoft::App, Invalid> {
        let usual = SecretSource::Env(SECRET_VARIABLE.to_owned());
        let secret = source.secret("client_secret", self.client_secret.unwrap_or(&usual))?;
        let mut app =
            fishweir_connectors::microsoft::App::new(self.tenant.trim(), self.client_id.trim(), secret);
        self.login_endpoint.inspect(|url| app.login_endpoint.clone_from(url));
        (app.endpoint, app.tls) = (self.endpoint.cloned(), source.tls.clone());
        Ok(app)
    }
}
