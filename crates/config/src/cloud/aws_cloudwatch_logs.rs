//! `[source.aws_cloudwatch_logs]`.

use std::time::Duration;

use serde::Deserialize;
#[cfg(feature = "aws-cloudwatch-logs")]
use {
    super::CloudKeys,
    crate::error::Invalid,
    crate::source::SourceSettings,
    fishweir_connectors::aws::{Aws, CloudWatchLogs},
    fishweir_engine::Builder,
};

use super::aws::AwsKeys;
use super::{Reads, Service};
use crate::document::Keys;
use crate::error::Result;
use crate::values;

#[derive(Clone, Default, PartialEq, Deserialize)]
pub(crate) struct CloudWatchLogsConfig {
    #[serde(skip)]
    aws: AwsKeys,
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

    fn read(keys: &mut Keys<'_>) -> Self {
        Self { aws: keys.take(), ..keys.take() }
    }

    fn check(&self) -> Result<()> {
        #[cfg(feature = "aws-cloudwatch-logs")]
        self.aws.try_connector(|aws| self.connector(aws))?;
        self.aws.check()
    }

    #[cfg(feature = "aws-cloudwatch-logs")]
    fn build(&self, builder: Builder, cloud: &CloudKeys, settings: &SourceSettings) -> Result<Builder> {
        let mut job = self.aws.connector(cloud, |aws| self.connector(aws))?;
        cloud.windows.apply(&mut job.windows);
        Ok(builder.source(cloud.job.source(job, settings)?))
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
