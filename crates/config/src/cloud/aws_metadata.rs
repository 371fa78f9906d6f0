//! `[source.aws_metadata]`.

#[cfg(feature = "aws-metadata")]
use fishweir_connectors::aws::{Aws, Inventory};
use fishweir_event::Fault;

use super::aws;
use crate::{SourceConfig, values};

aws::table!("a [source.aws_metadata] table", {
    #[serde(default, deserialize_with = "values::list")]
    resources: Vec<String>,
    #[serde(default, deserialize_with = "values::list")]
    regions: Vec<String>,
});
aws::job!("aws_metadata", "aws-metadata", Snapshots, ["resources", "regions"]);

#[cfg(feature = "aws-metadata")]
impl Table {
    fn job(&self, aws: &Aws, _: &SourceConfig) -> Result<Inventory, Fault> {
        Inventory::new(aws)?.resources(&self.resources)?.regions(&self.regions)
    }
}
