//! `[source.aws_cloudwatch_metrics]`.

use std::collections::BTreeMap;
use std::time::Duration;

#[cfg(feature = "aws-cloudwatch-metrics")]
use fishweir_connectors::aws::{Aws, CloudWatchMetrics};
use fishweir_event::Fault;

use super::aws;
use crate::{SourceConfig, values};

aws::table!("a [source.aws_cloudwatch_metrics] table", {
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
});
aws::job!(
    "aws_cloudwatch_metrics",
    "aws-cloudwatch-metrics",
    Windows,
    ["namespaces", "statistics", "period"]
);

#[cfg(feature = "aws-cloudwatch-metrics")]
impl Table {
    fn job(&self, aws: &Aws, source: &SourceConfig) -> Result<CloudWatchMetrics, Fault> {
        let mut job = CloudWatchMetrics::new(aws, &self.namespaces)?;
        job = self.period.into_iter().try_fold(job, CloudWatchMetrics::period)?;
        if !self.statistics.is_empty() {
            job = job.statistics(&self.statistics)?;
        }
        (job.metrics, job.dimensions) = (self.metrics.clone(), self.dimensions.clone().into_iter().collect());
        source.adjust(&mut job.windows);
        Ok(job)
    }
}
