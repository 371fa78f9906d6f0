//! Grafana Loki as a destination.

use std::collections::BTreeMap;

use fishweir_conditions::Template;
use fishweir_engine::Builder;
use fishweir_event::Format;
use serde::Deserialize;

use super::bulk::BulkServer;
use super::url::OptionType::{Count, Switch, Text};
use super::url::{Location, Options, Syntax, Url};
use crate::destination::{DestinationKind, Target};
use crate::document::Keys;
use crate::error::{Invalid, Result, ensure};

/// Grafana's own pages show URLs that end in this, so it is allowed and ignored.
const USUAL_PATH: [&str; 4] = ["loki", "api", "v1", "push"];

const SYNTAX: Syntax = Syntax {
    form: "loki://[USER@]HOST[:PORT][,HOST[:PORT]][/PREFIX]",
    ports: Some((3100, 443)),
    accepts,
    has_properties: false,
    takes_template: true,
};
const OPTIONS: &Options =
    &[("tenant", Text), ("labels", Text), ("max_streams", Count { max: 1_000_000 }), ("metadata", Switch)];

fn accepts(location: &mut Location) -> bool {
    let start = location.path.len().saturating_sub(USUAL_PATH.len());
    if location.path[start..] == USUAL_PATH {
        location.path.truncate(start);
    }
    // Only the options take templates.
    !location.hosts.is_empty() && !location.path.iter().any(|part| part.contains('{'))
}

pub(crate) struct LokiDestination {
    server: BulkServer,
    labels: Option<BTreeMap<String, Template>>,
}

impl LokiDestination {
    fn url(&self) -> Result<Url> {
        let url = self.server.parse_url(&SYNTAX, OPTIONS)?;
        let is_twice = self.labels.is_some() && url.options.contains_key("labels");
        ensure(!is_twice, "labels", "the URL gives labels too").map(|()| url)
    }

    /// Each label's name and template, unless they are the default. The option lists only values, such as `host,app.name`.
    #[cfg(feature = "loki")]
    fn labels(&self, url: &Url) -> Option<Vec<(String, String)>> {
        let of_value = |name: &str| (name.trim().replace(['.', '-'], "_"), format!("{{{}}}", name.trim()));
        let listed = url.options.get("labels").map(|names| names.split(',').map(of_value).collect());
        listed.or_else(|| {
            Some(self.labels.as_ref()?.iter().map(|(name, it)| (name.clone(), it.to_string())).collect())
        })
    }
}

impl DestinationKind for LokiDestination {
    fn read(keys: &mut Keys<'_>) -> Self {
        Self { server: BulkServer::read(keys), labels: keys.get("labels", Option::deserialize) }
    }

    fn check(&self) -> Result<Target> {
        let Url { mut location, options, .. } = self.url()?;
        location.path.extend(options.get("tenant").map(|tenant| format!("?{tenant}")));
        Ok(Target::Server(location))
    }

    #[cfg(feature = "loki")]
    fn build(&self, builder: Builder, _: Format) -> Result<Builder> {
        use fishweir_connectors::loki::LokiSink;
        let url = self.url()?;
        let (prefix, tenant) = (url.location.path.join("/"), url.options.get("tenant").map(String::as_str));
        let mut sink =
            LokiSink::new(&self.server.http_server(&url)?, &prefix, tenant).map_err(Invalid::new)?;
        if let Some(labels) = self.labels(&url) {
            sink = sink
                .labels(labels.iter().map(|(name, template)| (&**name, &**template)))
                .map_err(Invalid::new)?;
        }
        sink = url.count("max_streams").into_iter().fold(sink, LokiSink::max_streams);
        Ok(builder.sink(url.switch("metadata").into_iter().fold(sink, LokiSink::metadata)))
    }

    #[cfg(not(feature = "loki"))]
    fn build(&self, _: Builder, _: Format) -> Result<Builder> {
        Err(Invalid::missing_feature("loki"))
    }
}
