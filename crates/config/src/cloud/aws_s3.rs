//! `[source.aws_s3]`.

use std::time::Duration;

use serde::Deserialize;
#[cfg(feature = "aws-s3")]
use {
    super::Context,
    crate::error::{Invalid, Result, ensure},
    fishweir_connectors::aws::{Aws, S3},
    fishweir_engine::Builder,
};

use super::aws::AwsKeys;
use super::{Reads, Service};
use crate::destination::OwnObjects;
use crate::document::Keys;
use crate::source::files::FilterKeys;
use crate::values;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct S3Config {
    bucket: Option<String>,
    prefix: Option<String>,
    queue: Option<String>,
    #[serde(skip)]
    filter: FilterKeys,
    #[serde(deserialize_with = "values::duration")]
    visibility_timeout: Option<Duration>,
    split_records: Option<bool>,
    #[serde(skip)]
    own_objects: Vec<OwnObjects>,
}

impl Service for S3Config {
    const KEY: &str = "aws_s3";
    const READS: Reads = Reads::Objects;
    type Login = AwsKeys;

    fn read(keys: &mut Keys<'_>) -> Self {
        Self { filter: keys.take(), ..keys.take() }
    }

    fn exclude_own_objects(&mut self, login: &AwsKeys, objects: OwnObjects) {
        // Two servers can each have a bucket of one name.
        let [read, written] =
            [&login.endpoint, &objects.endpoint].map(|it| it.as_deref().map(|it| it.trim_end_matches('/')));
        if read == written {
            self.own_objects.push(objects);
        }
    }

    #[cfg(feature = "aws-s3")]
    fn check(&self, login: &AwsKeys) -> Result<()> {
        login.try_connector(|aws| self.connector(aws))
    }

    #[cfg(feature = "aws-s3")]
    fn build(&self, builder: Builder, cloud: &Context<'_, AwsKeys>) -> Result<Builder> {
        let job = cloud.connector(|aws| self.connector(aws))?;
        Ok(builder.source(cloud.scheduled(job)?))
    }
}

#[cfg(feature = "aws-s3")]
impl S3Config {
    fn connector(&self, aws: &Aws) -> Result<S3> {
        let Self { bucket, queue, prefix, visibility_timeout, .. } = self;
        let FilterKeys { include, exclude, ignore_older } = &self.filter;
        let mut job = match (bucket, queue) {
            (None, None) => {
                return Err(Invalid::new("it needs a bucket to list, or a queue of notifications"));
            }
            (Some(_), Some(_)) => return Err(Invalid::new("give a bucket or a queue, not both").key("queue")),
            (Some(bucket), None) => {
                let prefix = prefix.as_deref().unwrap_or_default();
                ensure(visibility_timeout.is_none(), "visibility_timeout", "it is only for a queue")?;
                ensure(!prefix.ends_with('*'), "prefix", "it is plain text; globs go in include")?;
                S3::listing(aws, bucket, prefix).map_err(|it| Invalid::naming("bucket", it))?
            }
            (None, Some(queue)) => {
                ensure(prefix.is_none(), "prefix", "it is only for a bucket; use include")?;
                ensure(ignore_older.is_none(), "ignore_older", "it is only for a bucket")?;
                let allowed = Duration::from_secs(1)..=Duration::from_hours(12);
                let is_allowed = visibility_timeout.is_none_or(|timeout| allowed.contains(&timeout));
                ensure(is_allowed, "visibility_timeout", "it is from 1s to 12h")?;
                S3::notified(aws, queue).map_err(|it| Invalid::naming("queue", it))?
            }
        };
        job = ignore_older.iter().copied().fold(job, S3::ignore_older);
        job = self.visibility_timeout.into_iter().fold(job, S3::visibility_timeout);
        job = self.split_records.into_iter().fold(job, S3::split_records);
        job = self.own_objects.iter().fold(job, |job, own| job.skip_written(&own.bucket, &own.prefix));
        job.filter(include, exclude).map_err(Invalid::new)
    }
}
