//! `[source.aws_kinesis]`.

#[cfg(feature = "aws-kinesis")]
use fishweir_connectors::{StreamSource, aws::Aws, aws::Kinesis};

use super::stream::Start;
use super::{Connector, Manner, aws};
use crate::error::Invalid;

aws::table!("a [source.aws_kinesis] table", {
    stream: String,
    #[serde(default)]
    start: Start,
    readers: Option<usize>,
    #[serde(default)]
    hash_range_filter: bool,
});

#[cfg(feature = "aws-kinesis")]
impl Table {
    fn source(&self, aws: Aws) -> Result<StreamSource, Invalid> {
        let mut stream = Kinesis::new(&aws, self.stream.trim());
        stream.starts_at_latest = self.start == Start::Latest;
        stream.readers = self.readers.unwrap_or(stream.readers);
        stream.filters_hash_range = self.hash_range_filter;
        stream.source().map_err(|fault| aws::at_key(&fault, &["stream", "readers"]))
    }
}

impl Connector for Table {
    fn key(&self) -> &'static str {
        "aws_kinesis"
    }

    fn manner(&self) -> Manner {
        Manner::Stream
    }

    fn check(&self) -> Result<(), Invalid> {
        #[cfg(feature = "aws-kinesis")]
        self.source(self.access().unsigned())?;
        self.access().check()
    }

    #[cfg(feature = "aws-kinesis")]
    fn add_to(
        &self,
        builder: fishweir_engine::Builder,
        source: &crate::SourceConfig,
    ) -> Result<fishweir_engine::Builder, Invalid> {
        Ok(builder.source(source.streamed(self.source(self.access().aws(source)?)?)))
    }
}
