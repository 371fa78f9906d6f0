//! `[source.azure_monitor]`.

use std::time::Duration;

use serde::Deserialize;
#[cfg(feature = "azure-monitor")]
use {super::CloudKeys, crate::source::SourceSettings, fishweir_engine::Builder};

use super::entra::AppKeys;
use super::{Reads, Service};
use crate::document::Keys;
use crate::error::{Invalid, Result};
use crate::values;

const STATISTICS: [&str; 5] = ["average", "minimum", "maximum", "sum", "count"];

#[derive(Clone, Default, PartialEq, Deserialize)]
pub(crate) struct AzureMonitorConfig {
    #[serde(skip)]
    app: AppKeys,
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

impl Service for AzureMonitorConfig {
    const KEY: &str = "azure_monitor";
    const READS: Reads = Reads::TimeWindows;

    fn read(keys: &mut Keys<'_>) -> Self {
        Self { app: keys.take(), ..keys.take() }
    }

    fn check(&self) -> Result<()> {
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
        self.app.check()
    }

    #[cfg(feature = "azure-monitor")]
    fn build(&self, builder: Builder, cloud: &CloudKeys, settings: &SourceSettings) -> Result<Builder> {
        use fishweir_connectors::microsoft::AzureMonitor;
        let mut job = AzureMonitor::new(&self.app.app(cloud)?).map_err(Invalid::new)?;
        job.subscriptions.clone_from(&self.subscriptions);
        job.resource_groups.clone_from(&self.resource_groups);
        job.resource_types.clone_from(&self.resource_types);
        job.resources.clone_from(&self.resources);
        job.metrics.clone_from(&self.metrics);
        job.statistics.clone_from(&self.statistics);
        (job.period, job.split_dimensions) = (self.period.unwrap_or(job.period), self.split_dimensions);
        cloud.windows.apply(&mut job.windows);
        Ok(builder.source(cloud.job.source(job, settings)?))
    }
}
