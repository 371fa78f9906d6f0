//! `[source.aws_cloudwatch_metrics]`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
#[cfg(feature = "aws-cloudwatch-metrics")]
use {
    super::Context,
    crate::error::{Invalid, Result},
    fishweir_connectors::aws::{Aws, CloudWatchMetrics},
    fishweir_engine::Builder,
};

use super::aws::AwsKeys;
use super::{Reads, Service};
use crate::values;

#[derive(Clone, Default, PartialEq, Deserialize)]
pub(crate) struct CloudWatchMetricsConfig {
    #[serde(deserialize_with = "values::list")]
    namespaces: Vec<String>,
    #[serde(default, deserialize_with = "values::list")]
    metrics: Vec<String>,
    #[serde(default, deserialize_with = "values::text_table")]
    dimensions: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "values::list")]
    statistics: Vec<String>,
    #[serde(default, deserialize_with = "values::duration")]
    period: Option<Duration>,
}

impl Service for CloudWatchMetricsConfig {
    const KEY: &str = "aws_cloudwatch_metrics";
    const READS: Reads = Reads::TimeWindows;
    type Login = AwsKeys;

    #[cfg(feature = "aws-cloudwatch-metrics")]
    fn check(&self, login: &AwsKeys) -> Result<()> {
        login.try_connector(|aws| self.connector(aws))
    }

    #[cfg(feature = "aws-cloudwatch-metrics")]
    fn build(&self, builder: Builder, cloud: &Context<'_, AwsKeys>) -> Result<Builder> {
        let mut job = cloud.connector(|aws| self.connector(aws))?;
        cloud.keys.windows.apply(&mut job.windows);
        Ok(builder.source(cloud.scheduled(job)?))
    }
}

#[cfg(feature = "aws-cloudwatch-metrics")]
impl CloudWatchMetricsConfig {
    fn connector(&self, aws: &Aws) -> Result<CloudWatchMetrics> {
        let at = |key| move |fault| Invalid::naming(key, fault);
        let mut job = CloudWatchMetrics::new(aws, &self.namespaces).map_err(at("namespaces"))?;
        job = self.period.into_iter().try_fold(job, CloudWatchMetrics::period).map_err(at("period"))?;
        if !self.statistics.is_empty() {
            job = job.statistics(&self.statistics).map_err(at("statistics"))?;
        }
        (job.metrics, job.dimensions) = (self.metrics.clone(), self.dimensions.clone().into_iter().collect());
        Ok(job)
    }
}
