//! `[source.aws_kinesis]`.

use serde::Deserialize;
#[cfg(feature = "aws-kinesis")]
use {
    super::Context,
    crate::error::{Invalid, Result},
    fishweir_connectors::aws::{Aws, Kinesis},
    fishweir_engine::Builder,
};

use super::aws::AwsKeys;
use super::stream::Start;
use super::{Reads, Service};

#[derive(Clone, Default, PartialEq, Deserialize)]
pub(crate) struct KinesisConfig {
    stream: String,
    #[serde(default)]
    start: Start,
    readers: Option<usize>,
    #[serde(default)]
    hash_range_filter: bool,
}

impl Service for KinesisConfig {
    const KEY: &str = "aws_kinesis";
    const READS: Reads = Reads::Stream;
    type Login = AwsKeys;

    #[cfg(feature = "aws-kinesis")]
    fn check(&self, login: &AwsKeys) -> Result<()> {
        login.try_connector(|aws| self.connector(aws))
    }

    #[cfg(feature = "aws-kinesis")]
    fn build(&self, builder: Builder, cloud: &Context<'_, AwsKeys>) -> Result<Builder> {
        let source = cloud.connector(|aws| self.connector(aws))?;
        Ok(builder.source(cloud.settings.configure_stream(source)))
    }
}

#[cfg(feature = "aws-kinesis")]
impl KinesisConfig {
    fn connector(&self, aws: &Aws) -> Result<fishweir_connectors::StreamSource> {
        let mut stream = Kinesis::new(aws, self.stream.trim());
        stream.starts_at_latest = self.start == Start::Latest;
        stream.filters_hash_range = self.hash_range_filter;
        // Trying it before `readers` is set tells which key a fault is about.
        let source = stream.source().map_err(|it| Invalid::naming("stream", it))?;
        let Some(readers) = self.readers else { return Ok(source) };
        stream.readers = readers;
        stream.source().map_err(|it| Invalid::naming("readers", it))
    }
}
