//! `[source.azure_monitor]`.

use std::time::Duration;

use serde::Deserialize;
#[cfg(feature = "azure-monitor")]
use {super::Context, fishweir_engine::Builder};

use super::entra::AppKeys;
use super::{Reads, Service};
use crate::error::{Invalid, Result, check_each};
use crate::values;

const STATISTICS: [&str; 5] = ["average", "minimum", "maximum", "sum", "count"];

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct AzureMonitorConfig {
    #[serde(deserialize_with = "values::list")]
    subscriptions: Vec<String>,
    #[serde(deserialize_with = "values::list")]
    resource_groups: Vec<String>,
    #[serde(deserialize_with = "values::list")]
    resource_types: Vec<String>,
    #[serde(deserialize_with = "values::list")]
    resources: Vec<String>,
    #[serde(deserialize_with = "values::list")]
    metrics: Vec<String>,
    #[serde(deserialize_with = "values::list")]
    statistics: Vec<String>,
    #[serde(deserialize_with = "values::duration")]
    period: Option<Duration>,
    split_dimensions: bool,
}

impl Service for AzureMonitorConfig {
    const KEY: &str = "azure_monitor";
    const READS: Reads = Reads::TimeWindows;
    type Login = AppKeys;

    fn check(&self, _: &AppKeys) -> Result<()> {
        if self.subscriptions.is_empty() && self.resources.is_empty() {
            return Err(Invalid::new("it needs subscriptions, or resources"));
        }
        check_each("resources", &self.resources, |id, _| {
            let is_id = id.to_lowercase().starts_with("/subscriptions/");
            is_id.then_some(()).ok_or_else(|| Invalid::new("a resource's id begins with /subscriptions/"))
        })?;
        check_each("statistics", &self.statistics, |name, _| {
            let is_known = STATISTICS.contains(&&*name.to_lowercase());
            is_known
                .then_some(())
                .ok_or_else(|| Invalid::new(format!("expected one of {}", STATISTICS.join(", "))))
        })
    }

    #[cfg(feature = "azure-monitor")]
    fn build(&self, builder: Builder, cloud: &Context<'_, AppKeys>) -> Result<Builder> {
        use fishweir_connectors::microsoft::AzureMonitor;
        let mut job = AzureMonitor::new(&cloud.app()?).map_err(Invalid::new)?;
        job.subscriptions.clone_from(&self.subscriptions);
        job.resource_groups.clone_from(&self.resource_groups);
        job.resource_types.clone_from(&self.resource_types);
        job.resources.clone_from(&self.resources);
        job.metrics.clone_from(&self.metrics);
        job.statistics.clone_from(&self.statistics);
        (job.period, job.split_dimensions) = (self.period.unwrap_or(job.period), self.split_dimensions);
        cloud.keys.windows.apply(&mut job.windows);
        Ok(builder.source(cloud.scheduled(job)?))
    }
}
