//! `[source.microsoft_365]`.

use fishweir_net::SecretSource;
use serde::Deserialize;

use super::entra::AppKeys;
use super::{Connector, Manner};
use crate::error::Invalid;
use crate::values;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [source.microsoft_365] table")]
pub(crate) struct Table {
    tenant: String,
    client_id: String,
    client_secret: Option<SecretSource>,
    endpoint: Option<String>,
    login_endpoint: Option<String>,
    #[serde(default, deserialize_with = "values::list")]
    content_types: Vec<String>,
    publisher_id: Option<String>,
}

impl Table {
    fn app_keys(&self) -> AppKeys<'_> {
        let (endpoint, login_endpoint) = (self.endpoint.as_ref(), self.login_endpoint.as_ref());
        let client_secret = self.client_secret.as_ref();
        AppKeys { tenant: &self.tenant, client_id: &self.client_id, client_secret, endpoint, login_endpoint }
    }

    /// As the service spells them, and each once.
    #[cfg(feature = "microsoft-365")]
    fn content_types(&self) -> Result<std::collections::BTreeSet<String>, Invalid> {
        let known = fishweir_connectors::microsoft::Microsoft365::CONTENT_TYPES;
        let spell = |(index, given): (usize, &String)| {
            let found = known.iter().find(|kind| kind.eq_ignore_ascii_case(given.trim()));
            let unknown =
                || Invalid::new(format!("expected one of {}", known.join(", "))).item("content_types", index);
            found.map(|&kind| kind.to_owned()).ok_or_else(unknown)
        };
        self.content_types.iter().enumerate().map(spell).collect()
    }
}

impl Connector for Table {
    fn key(&self) -> &'static str {
        "microsoft_365"
    }

    fn manner(&self) -> Manner {
        Manner::Windows
    }

    fn check(&self) -> Result<(), Invalid> {
        #[cfg(feature = "microsoft-365")]
        self.content_types()?;
        self.app_keys().check()
    }

    #[cfg(feature = "microsoft-365")]
    fn add_to(
        &self,
        builder: fishweir_engine::Builder,
        source: &crate::SourceConfig,
    ) -> Result<fishweir_engine::Builder, Invalid> {
        use fishweir_connectors::microsoft::Microsoft365;
        let mut job = Microsoft365::new(&self.app_keys().app(source)?)
            .map_err(|fault| super::aws::at_key(&fault, &["login_endpoint"]))?;
        if !self.content_types.is_empty() {
            job.content_types = self.content_types()?.into_iter().collect();
        }
        self.publisher_id.iter().for_each(|id| job.publisher_id.clone_from(id));
        source.adjust(&mut job.windows);
        Ok(builder.source(source.scheduled(job)?))
    }
}
