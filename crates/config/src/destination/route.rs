//! The keys that say which events a destination gets.

use fishweir_conditions::{Condition, Selector};
use fishweir_engine::Builder;
use serde::Deserialize;

use crate::document::Keys;
use crate::error::{Result, ensure};
use crate::{SourceConfig, source};

/// Which events a destination gets. The default is every event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouteConfig {
    /// Only the events that meet this. Its key is `where`.
    pub condition: Option<Condition>,
    /// Only the events of the sources with these names, if there are any.
    pub sources: Vec<String>,
    /// Only the events that no destination with a condition or sources takes.
    pub otherwise: bool,
}

impl RouteConfig {
    pub(super) fn read(keys: &mut Keys<'_>) -> Self {
        Self {
            condition: keys.get("where", Option::deserialize),
            sources: keys.get("sources", source::read_names),
            otherwise: keys.get("otherwise", bool::deserialize),
        }
    }

    /// Whether it has a condition or sources.
    pub fn selects(&self) -> bool {
        self.condition.is_some() || !self.sources.is_empty()
    }

    /// Whether each event of `source` is sure to reach some destination, if one has this route.
    pub(crate) fn covers(&self, source: &SourceConfig) -> bool {
        let is_named = |name: &String| source.name() == Some(name);
        self.condition.is_none() && (self.sources.is_empty() || self.sources.iter().any(is_named))
    }

    pub(super) fn check(&self, sources: &[SourceConfig]) -> Result<()> {
        ensure(
            !(self.otherwise && self.selects()),
            "otherwise",
            "it takes what the other destinations leave, so it cannot go with `where` or `sources`; remove it or them",
        )?;
        source::input_names(sources, &self.sources).map(drop)
    }

    pub(super) fn build(
        &self,
        builder: Builder,
        destination: &str,
        sources: &[SourceConfig],
    ) -> Result<Builder> {
        let sources = source::input_names(sources, &self.sources)?;
        Ok(match self {
            Self { otherwise: true, .. } => builder.route_otherwise(destination),
            _ if self.selects() => {
                builder.route(destination, Selector { sources, condition: self.condition.clone() })
            }
            _ => builder,
        })
    }
}
