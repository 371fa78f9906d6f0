//! The keys with which a Microsoft source signs in.

use fishweir_net::SecretSource;
use serde::Deserialize;

use super::not_empty;
use crate::error::Result;

#[derive(Clone, Default, PartialEq, Deserialize)]
pub(super) struct AppKeys {
    tenant: String,
    client_id: String,
    client_secret: Option<SecretSource>,
    endpoint: Option<String>,
    login_endpoint: Option<String>,
}

impl AppKeys {
    pub(super) fn check(&self) -> Result<()> {
        not_empty("tenant", &self.tenant)?;
        not_empty("client_id", &self.client_id)
    }

    #[cfg(any(feature = "azure-monitor", feature = "microsoft-365"))]
    pub(super) fn app(&self, cloud: &super::CloudKeys) -> Result<fishweir_connectors::microsoft::App> {
        let default = SecretSource::Env("AZURE_CLIENT_SECRET".to_owned());
        let secret = cloud.secret("client_secret", self.client_secret.as_ref().unwrap_or(&default))?;
        let mut app =
            fishweir_connectors::microsoft::App::new(self.tenant.trim(), self.client_id.trim(), secret);
        self.login_endpoint.iter().for_each(|url| app.login_endpoint.clone_from(url));
        (app.endpoint, app.tls) = (self.endpoint.clone(), cloud.tls.clone());
        Ok(app)
    }
}
