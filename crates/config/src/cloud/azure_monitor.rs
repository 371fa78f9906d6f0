//! `[source.azure_monitor]`.

use std::time::Duration;

use fishweir_net::SecretSource;
use serde::Deserialize;

use super::entra::AppKeys;
use super::{Connector, Manner};
use crate::error::Invalid;
use crate::values;

const STATISTICS: [&str; 5] = ["average", "minimum", "maximum", "sum", "count"];

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [source.azure_monitor] table")]
pub(crate) struct Table {
    tenant: String,
    client_id: String,
    client_secret: Option<SecretSource>,
    endpoint: Option<String>,
    login_endpoint: Option<String>,
    #[serde(default, deserialize_with = "values::list")]
    subscriptions: Vec<String>,
    #[serde(default, deserialize_with = "values::list")]
    resource_groups: Vec<String>,
    #[serde(default, deserialize_with = "values::list")]
    resource_types: Vec<String>,
    #[serde(default, deserialize_with = "values::list")]
    resources: Vec<String>,
    #[serde(default, deserialize_with = "values::list")]
    metrics: Vec<String>,
    #[serde(default, deserialize_with = "values::list")]
    statistics: Vec<String>,
    #[serde(default, deserialize_with = "values::duration")]
    period: Option<Duration>,
    #[serde(default)]
    split_dimensions: bool,
}

impl Table {
    fn app_keys(&self) -> AppKeys<'_> {
        let (endpoint, login_endpoint) = (self.endpoint.as_ref(), self.login_endpoint.as_ref());
        let client_secret = self.client_secret.as_ref();
        AppKeys { tenant: &self.tenant, client_id: &self.client_id, client_secret, endpoint, login_endpoint }
    }
}

impl Connector for Table {
    fn key(&self) -> &'static str {
        "azure_monitor"
    }

    fn manner(&self) -> Manner {
        Manner::Windows
    }

    fn check(&self) -> Result<(), Invalid> {
        if self.subscriptions.is_empty() && self.resources.is_empty() {
            return Err(Invalid::new("it needs subscriptions, or resources"));
        }
        if let Some(index) =
            self.resources.iter().position(|id| !id.to_lowercase().starts_with("/subscriptions/"))
        {
            return Err(Invalid::new("a resource's id begins with /subscriptions/").item("resources", index));
        }
        if let Some(index) = self.statistics.iter().position(|it| !STATISTICS.contains(&&*it.to_lowercase()))
        {
            return Err(
                Invalid::new(format!("expected one of {}", STATISTICS.join(", "))).item("statistics", index)
            );
        }
        self.app_keys().check()
    }

    #[cfg(feature = "azure-monitor")]
    fn add_to(
        &self,
        builder: fishweir_engine::Builder,
        source: &crate::SourceConfig,
    ) -> Result<fishweir_engine::Builder, Invalid> {
        use fishweir_connectors::microsoft::AzureMonitor;
        let mut job = AzureMonitor::new(&self.app_keys().app(source)?)
            .map_err(|fault| super::aws::at_key(&fault, &["login_endpoint"]))?;
        job.subscriptions.clone_from(&self.subscriptions);
        job.resource_groups.clone_from(&self.resource_groups);
        job.resource_types.clone_from(&self.resource_types);
        job.resources.clone_from(&self.resources);
        job.metrics.clone_from(&self.metrics);
        job.statistics.clone_from(&self.statistics);
        (job.period, job.split_dimensions) = (self.period.unwrap_or(job.period), self.split_dimensions);
        source.adjust(&mut job.windows);
        Ok(builder.source(source.scheduled(job)?))
    }
}
