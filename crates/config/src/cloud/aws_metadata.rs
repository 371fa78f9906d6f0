//! `[source.aws_metadata]`.

use serde::Deserialize;
#[cfg(feature = "aws-metadata")]
use {
    super::Context,
    crate::error::{Invalid, Result},
    fishweir_connectors::aws::{Aws, Inventory},
    fishweir_engine::Builder,
};

use super::aws::AwsKeys;
use super::{Reads, Service};
use crate::values;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct InventoryConfig {
    #[serde(deserialize_with = "values::list")]
    resources: Vec<String>,
    #[serde(deserialize_with = "values::list")]
    regions: Vec<String>,
}

impl Service for InventoryConfig {
    const KEY: &str = "aws_metadata";
    const READS: Reads = Reads::Snapshots;
    type Login = AwsKeys;

    #[cfg(feature = "aws-metadata")]
    fn check(&self, login: &AwsKeys) -> Result<()> {
        login.try_connector(|aws| self.connector(aws))
    }

    #[cfg(feature = "aws-metadata")]
    fn build(&self, builder: Builder, cloud: &Context<'_, AwsKeys>) -> Result<Builder> {
        let job = cloud.connector(|aws| self.connector(aws))?;
        Ok(builder.source(cloud.scheduled(job)?))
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
