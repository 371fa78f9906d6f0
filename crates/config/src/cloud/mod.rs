//! Cloud sources. Each is a table within its `[[source]]`, and has a file here.
//!
//! Every build reads and checks every table, so that one which needs a missing feature can say so.
#![cfg_attr(
    not(all(feature = "cloud", feature = "pulsar")),
    allow(unused, reason = "a table's keys are used only with its feature")
)]

mod aws;
pub(crate) mod aws_cloudwatch_logs;
pub(crate) mod aws_cloudwatch_metrics;
pub(crate) mod aws_kinesis;
pub(crate) mod aws_metadata;
pub(crate) mod aws_s3;
pub(crate) mod azure_monitor;
mod entra;
pub(crate) mod google;
mod job;
pub(crate) mod microsoft_365;
pub(crate) mod pulsar;
mod stream;

use std::path::{Path, PathBuf};

use fishweir_engine::Builder;
use fishweir_event::Metadata;
use fishweir_net::{Secret, SecretSource};

use crate::error::Invalid;
use crate::receiver::refuse_set;
use crate::{SourceConfig, values};

/// How a connector reads, which decides the keys of its `[[source]]` that apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Manner {
    /// A job that reads records by time, and so takes `lag`, `overlap`, `recheck` and `backfill`.
    Windows,
    /// A job that reads whatever there is.
    Snapshots,
    /// A job that reads files, and so takes the keys that frame them and find their times.
    Objects,
    /// No job: it reads all the time, and finds times in the text.
    #[allow(dead_code, reason = "a build may lack the connectors that read so")]
    Stream,
}

/// One connector's table. Errors name keys within it.
pub(crate) trait Connector {
    /// The table's key. With dashes for its underscores, it is also the cargo feature.
    fn key(&self) -> &'static str;

    fn manner(&self) -> Manner;

    /// Checks what needs neither the environment nor another file.
    fn check(&self) -> Result<(), Invalid>;

    /// Adds the source. A connector defines this only under its feature.
    fn add_to(&self, _builder: Builder, _source: &SourceConfig) -> Result<Builder, Invalid> {
        let feature = self.key().replace('_', "-");
        Err(Invalid::new(format!(
            "this build of fishweir lacks the cargo feature `{feature}`: build it with `--features {feature}`"
        )))
    }
}

fn table<T: Connector>(table: &Option<T>) -> Option<&dyn Connector> {
    table.as_ref().map(|table| table as _)
}

/// Refuses the first of `values` that is empty.
fn require(values: &[(&'static str, &str)]) -> Result<(), Invalid> {
    let empty = values.iter().find(|(_, value)| value.trim().is_empty());
    empty.map_or(Ok(()), |(key, _)| Err(Invalid::new("it is empty").key(key)))
}

impl SourceConfig {
    fn cloud_tables(&self) -> impl Iterator<Item = &dyn Connector> {
        #[rustfmt::skip]
        let tables = [
            table(&self.aws_cloudwatch_logs),
            table(&self.aws_cloudwatch_metrics),
            table(&self.aws_metadata),
            table(&self.aws_s3),
            table(&self.azure_monitor),
            table(&self.aws_kinesis),
            table(&self.google_monitoring),
            table(&self.google_pubsub),
            table(&self.microsoft_365),
            table(&self.pulsar),
        ];
        tables.into_iter().flatten()
    }

    pub(crate) fn cloud(&self) -> Option<&dyn Connector> {
        self.cloud_tables().next()
    }

    /// Checks that a cloud source names nothing else to read.
    pub(crate) fn check_cloud_place(&self) -> Result<(), Invalid> {
        let Some(table) = self.cloud() else { return Ok(()) };
        if let Some(second) = self.cloud_tables().nth(1) {
            return Err(Invalid::new("a source reads one service: give this a [[source]] of its own")
                .key(second.key()));
        }
        let cause = &format!("it does not apply to {}", table.key());
        refuse_set(cause, &[("paths", !self.paths.is_empty()), ("url", self.url.is_some())])
    }

    pub(crate) fn check_cloud(&self) -> Result<(), Invalid> {
        let Some(table) = self.cloud() else { return Ok(()) };
        if table.manner() != Manner::Stream {
            self.check_job()?;
        }
        table.check().map_err(|invalid| invalid.key(table.key()))
    }

    pub(crate) fn add_cloud(&self, builder: Builder) -> Result<Builder, Invalid> {
        let Some(table) = self.cloud() else { return Ok(builder) };
        table.add_to(builder, self).map_err(|invalid| invalid.key(table.key()))
    }

    /// `path`, as seen from the config file.
    fn path(&self, path: &Path) -> PathBuf {
        values::resolve(&self.folder, path)
    }

    /// Reads the secret of the setting `key`.
    fn secret(&self, key: &'static str, source: &SecretSource) -> Result<Secret, Invalid> {
        values::read_secret(&self.folder, source).map_err(|error| Invalid::new(error).key(key))
    }
}
