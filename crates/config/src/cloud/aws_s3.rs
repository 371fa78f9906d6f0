//! `[source.aws_s3]`.

use std::time::Duration;

#[cfg(feature = "aws-s3")]
use fishweir_connectors::aws::{Aws, S3};
use fishweir_event::{Fault, FaultKind};

use super::aws;
use crate::{SourceConfig, values};

aws::table!("a [source.aws_s3] table", {
    bucket: Option<String>,
    prefix: Option<String>,
    queue: Option<String>,
    #[serde(default, deserialize_with = "values::list")]
    include: Vec<String>,
    #[serde(default, deserialize_with = "values::list")]
    exclude: Vec<String>,
    #[serde(default, deserialize_with = "values::duration")]
    ignore_older: Option<Duration>,
    #[serde(default, deserialize_with = "values::duration")]
    visibility_timeout: Option<Duration>,
    split_records: Option<bool>,
});
aws::job!("aws_s3", "aws-s3", Objects, ["bucket", "prefix", "queue", "ignore_older", "visibility_timeout"]);

#[cfg(feature = "aws-s3")]
impl Table {
    fn job(&self, aws: &Aws, _: &SourceConfig) -> Result<S3, Fault> {
        let wrong = |message: &str| Err(Fault::new(FaultKind::Config, message));
        let allowed = Duration::from_secs(1)..=Duration::from_hours(12);
        let mut job = match (&self.bucket, &self.queue) {
            (None, None) => return wrong("it needs a bucket to list, or a queue of notifications"),
            (Some(_), Some(_)) => return wrong("queue: give a bucket or a queue, not both"),
            (None, _) if self.prefix.is_some() => {
                return wrong("prefix: it is only for a bucket; use include");
            }
            (None, _) if self.ignore_older.is_some() => {
                return wrong("ignore_older: it is only for a bucket");
            }
            (_, None) if self.visibility_timeout.is_some() => {
                return wrong("visibility_timeout: it is only for a queue");
            }
            _ if self.visibility_timeout.is_some_and(|timeout| !allowed.contains(&timeout)) => {
                return wrong("visibility_timeout: it is from 1s to 12h");
            }
            _ if self.prefix.as_ref().is_some_and(|prefix| prefix.ends_with('*')) => {
                return wrong("prefix: it is plain text; globs go in include");
            }
            (Some(bucket), None) => S3::listing(aws, bucket, self.prefix.as_deref().unwrap_or_default())?,
            (None, Some(queue)) => S3::notified(aws, queue)?,
        };
        job = self.ignore_older.into_iter().fold(job, S3::ignore_older);
        job = self.visibility_timeout.into_iter().fold(job, S3::visibility_timeout);
        self.split_records.into_iter().fold(job, S3::split_records).filter(&self.include, &self.exclude)
    }
}
