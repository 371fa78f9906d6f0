//! `[source.microsoft_365]`.

use serde::Deserialize;
#[cfg(feature = "microsoft-365")]
use {
    super::Context,
    crate::error::{Invalid, Result},
    fishweir_engine::Builder,
};

use super::entra::AppKeys;
use super::{Reads, Service};
use crate::values;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Microsoft365Config {
    #[serde(deserialize_with = "values::list")]
    content_types: Vec<String>,
    publisher_id: Option<String>,
}

impl Microsoft365Config {
    /// The content types as the service spells them, without duplicates.
    #[cfg(feature = "microsoft-365")]
    fn content_types(&self) -> Result<std::collections::BTreeSet<String>> {
        let known = fishweir_connectors::microsoft::Microsoft365::CONTENT_TYPES;
        let spell = |(index, given): (usize, &String)| {
            let found = known.iter().find(|kind| kind.eq_ignore_ascii_case(given.trim()));
            let unknown =
                || Invalid::new(format!("expected one of {}", known.join(", "))).item("content_types", index);
            found.map(|&kind| kind.to_owned()).ok_or_else(unknown)
        };
        self.content_types.iter().enumerate().map(spell).collect()
    }
}

impl Service for Microsoft365Config {
    const KEY: &str = "microsoft_365";
    const READS: Reads = Reads::TimeWindows;
    type Login = AppKeys;

    #[cfg(feature = "microsoft-365")]
    fn check(&self, _: &AppKeys) -> Result<()> {
        self.content_types().map(drop)
    }

    #[cfg(feature = "microsoft-365")]
    fn build(&self, builder: Builder, cloud: &Context<'_, AppKeys>) -> Result<Builder> {
        use fishweir_connectors::microsoft::Microsoft365;
        let mut job = Microsoft365::new(&cloud.app()?).map_err(Invalid::new)?;
        if !self.content_types.is_empty() {
            job.content_types = self.content_types()?.into_iter().collect();
        }
        self.publisher_id.iter().for_each(|id| job.publisher_id.clone_from(id));
        cloud.keys.windows.apply(&mut job.windows);
        Ok(builder.source(cloud.scheduled(job)?))
    }
}
