//! Amazon Kinesis Data Streams as a source.

mod aggregate;
mod api;
mod cursor;
mod plan;
mod records;
mod work;

use std::sync::Arc;

use fishweir_event::{Fault, FaultKind, Metadata};

use super::{Aws, Session};
use crate::{CommitAfter, StreamSource};

/// A Kinesis data stream. One source reads all its shards, and keeps its place in the pipeline's state.
///
/// ```
/// use fishweir_connectors::aws::{Aws, Kinesis};
/// use fishweir_event::Source;
///
/// let mut stream = Kinesis::new(&Aws::default(), "logs");
/// stream.starts_at_latest = true;
/// assert_eq!(stream.source()?.name(), "kinesis://logs");
/// # Ok::<(), fishweir_event::Fault>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Kinesis {
    /// Where it is, and who is asking.
    pub aws: Aws,
    /// Its name, or its ARN, which also gives the region.
    pub stream: String,
    /// Whether the first run passes over what the stream holds. By default it does not.
    pub starts_at_latest: bool,
    /// How many shards are asked at once: from 1 to 64, and 8 by default.
    pub readers: usize,
    /// Whether to drop each record of an aggregate whose hash key is outside its shard. The Kinesis Producer
    /// Library sends such a record again, and other aggregators do not. By default it is kept.
    pub filters_hash_range: bool,
}

impl Kinesis {
    /// The stream with this name or ARN.
    pub fn new(aws: &Aws, stream: impl Into<String>) -> Self {
        Self {
            aws: aws.clone(),
            stream: stream.into(),
            starts_at_latest: false,
            readers: 8,
            filters_hash_range: false,
        }
    }

    /// A source called `kinesis://NAME`, which reads a shard only after its parents.
    ///
    /// Aggregated records, gzip and CloudWatch Logs payloads are taken apart. Time that the stream no longer
    /// keeps, and that was not read, is reported as lost. A run to the end reads what was there when it began.
    ///
    /// # Errors
    ///
    /// [`FaultKind::Config`], if a setting cannot be used. The message begins with the setting's name.
    pub fn source(&self) -> Result<StreamSource, Fault> {
        let wrong = |setting, message: &str| Err(Fault::new(FaultKind::Config, message).at(setting));
        let mut settings = self.clone();
        let name = match self.stream.split(':').collect::<Vec<_>>()[..] {
            ["arn", _, "kinesis", region, _, resource] => {
                settings.aws.region.get_or_insert_with(|| region.to_owned());
                resource.strip_prefix("stream/").unwrap_or_default()
            }
            _ => &self.stream,
        };
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
        {
            return wrong("stream", "expected a stream's name or ARN");
        } else if !(1..=64).contains(&self.readers) {
            return wrong("readers", "it is from 1 to 64");
        }
        let session = Arc::new(Session::new(&settings.aws)?);
        let labels = Metadata::new("", format!("kinesis:{name}"), name);
        let source = StreamSource::new(format!("kinesis://{name}"), labels, move |link, start| {
            let work = work::Work::new(settings.clone(), session.clone(), link, start)?;
            Ok(move || work.run())
        });
        // The service is told nothing, so there is nothing to hold back.
        Ok(source.commit_after(CommitAfter::Store))
    }
}
