//! `[source.aws_cloudwatch_logs]`.

use std::time::Duration;

use serde::Deserialize;
#[cfg(feature = "aws-cloudwatch-logs")]
use {
    super::Context,
    crate::error::{Invalid, Result},
    fishweir_connectors::aws::{Aws, CloudWatchLogs},
    fishweir_engine::Builder,
};

use super::aws::AwsKeys;
use super::{Reads, Service};
use crate::values;

#[derive(Clone, Default, PartialEq, Deserialize)]
pub(crate) struct CloudWatchLogsConfig {
    #[serde(deserialize_with = "values::list")]
    groups: Vec<String>,
    stream_prefix: Option<String>,
    filter_pattern: Option<String>,
    #[serde(default, deserialize_with = "values::duration")]
    sweep_every: Option<Duration>,
}

impl Service for CloudWatchLogsConfig {
    const KEY: &str = "aws_cloudwatch_logs";
    const READS: Reads = Reads::TimeWindows;
    type Login = AwsKeys;

    #[cfg(feature = "aws-cloudwatch-logs")]
    fn check(&self, login: &AwsKeys) -> Result<()> {
        login.try_connector(|aws| self.connector(aws))
    }

    #[cfg(feature = "aws-cloudwatch-logs")]
    fn build(&self, builder: Builder, cloud: &Context<'_, AwsKeys>) -> Result<Builder> {
        let mut job = cloud.connector(|aws| self.connector(aws))?;
        cloud.keys.windows.apply(&mut job.windows);
        Ok(builder.source(cloud.scheduled(job)?))
    }
}

#[cfg(feature = "aws-cloudwatch-logs")]
impl CloudWatchLogsConfig {
    fn connector(&self, aws: &Aws) -> Result<CloudWatchLogs> {
        let mut job = CloudWatchLogs::new(aws, &self.groups).map_err(|it| Invalid::naming("groups", it))?;
        (job.stream_prefix, job.filter_pattern) = (self.stream_prefix.clone(), self.filter_pattern.clone());
        job.sweep_every = self.sweep_every.unwrap_or(job.sweep_every);
        Ok(job)
    }
}
