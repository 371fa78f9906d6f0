//! `[source.aws_metadata]`.

use serde::Deserialize;
#[cfg(feature = "aws-metadata")]
use {
    super::CloudKeys,
    crate::error::Invalid,
    crate::source::SourceSettings,
    fishweir_connectors::aws::{Aws, Inventory},
    fishweir_engine::Builder,
};

use super::aws::AwsKeys;
use super::{Reads, Service};
use crate::document::Keys;
use crate::error::Result;
use crate::values;

#[derive(Clone, Default, PartialEq, Deserialize)]
pub(crate) struct InventoryConfig {
    #[serde(skip)]
    aws: AwsKeys,
    #[serde(default, deserialize_with = "values::list")]
    resources: Vec<String>,
    #[serde(default, deserialize_with = "values::list")]
    regions: Vec<String>,
}

impl Service for InventoryConfig {
    const KEY: &str = "aws_metadata";
    const READS: Reads = Reads::Snapshots;

    fn read(keys: &mut Keys<'_>) -> Self {
        Self { aws: keys.take(), ..keys.take() }
    }

    fn check(&self) -> Result<()> {
        #[cfg(feature = "aws-metadata")]
        self.aws.try_connector(|aws| self.connector(aws))?;
        self.aws.check()
    }

    #[cfg(feature = "aws-metadata")]
    fn build(&self, builder: Builder, cloud: &CloudKeys, settings: &SourceSettings) -> Result<Builder> {
        let job = self.aws.connector(cloud, |aws| self.connector(aws))?;
        Ok(builder.source(cloud.job.source(job, settings)?))
    }
}

#[cfg(feature = "aws-metadata")]
impl InventoryConfig {
    fn connector(&self, aws: &Aws) -> Result<Inventory> {
        let job = Inventory::new(aws).map_err(Invalid::new)?;
        let job = job.resources(&self.resources).map_err(|it| Invalid::naming("resources", it))?;
        job.regions(&self.regions).map_err(|it| Invalid::naming("regions", it))
    }
}
