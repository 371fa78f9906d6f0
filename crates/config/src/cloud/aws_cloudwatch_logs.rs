//! `[source.aws_cloudwatch_logs]`.

use std::time::Duration;

#[cfg(feature = "aws-cloudwatch-logs")]
use fishweir_connectors::aws::{Aws, CloudWatchLogs};
use fishweir_event::Fault;

use super::aws;
use crate::{SourceConfig, values};

aws::table!("a [source.aws_cloudwatch_logs] table", {
    #[serde(deserialize_with = "values::list")]
    groups: Vec<String>,
    stream_prefix: Option<String>,
    filter_pattern: Option<String>,
    #[serde(default, deserialize_with = "values::duration")]
    sweep_every: Option<Duration>,
});
aws::job!("aws_cloudwatch_logs", "aws-cloudwatch-logs", Windows, ["groups"]);

#[cfg(feature = "aws-cloudwatch-logs")]
impl Table {
    fn job(&self, aws: &Aws, source: &SourceConfig) -> Result<CloudWatchLogs, Fault> {
        let mut job = CloudWatchLogs::new(aws, &self.groups)?;
        (job.stream_prefix, job.filter_pattern) = (self.stream_prefix.clone(), self.filter_pattern.clone());
        job.sweep_every = self.sweep_every.unwrap_or(job.sweep_every);
        source.adjust(&mut job.windows);
        Ok(job)
    }
}
