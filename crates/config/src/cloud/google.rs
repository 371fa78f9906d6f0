//! `[source.google_pubsub]` and `[source.google_monitoring]`.

use std::path::PathBuf;
use std::time::Duration;

#[cfg(feature = "google")]
use fishweir_connectors::google;
use fishweir_engine::Builder;
use serde::Deserialize;

use super::aws::at_key;
use super::stream::CommitAfter;
use super::{Connector, Manner, require};
use crate::error::Invalid;
use crate::{SourceConfig, values};

#[cfg(feature = "google")]
fn access(endpoint: Option<&String>, credentials: Option<&PathBuf>, source: &SourceConfig) -> google::Google {
    let mut google = google::Google::default();
    (google.endpoint, google.tls) = (endpoint.cloned(), source.tls.clone());
    google.credentials = credentials.map(|path| source.path(path));
    google
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [source.google_pubsub] table")]
pub(crate) struct PubSubTable {
    project: Option<String>,
    subscription: String,
    credentials: Option<PathBuf>,
    endpoint: Option<String>,
    pulls: Option<usize>,
    #[serde(default)]
    commit_after: CommitAfter,
    #[serde(default, deserialize_with = "values::duration")]
    lull: Option<Duration>,
}

impl PubSubTable {
    fn full_name(&self) -> Result<String, Invalid> {
        match (self.project.as_deref().map(str::trim), self.subscription.trim()) {
            (_, full) if full.starts_with("projects/") => Ok(full.to_owned()),
            (Some(project), name) => Ok(format!("projects/{project}/subscriptions/{name}")),
            (None, _) => {
                Err(Invalid::new("set project, or write projects/PROJECT/subscriptions/NAME")
                    .key("subscription"))
            }
        }
    }
}

impl Connector for PubSubTable {
    fn key(&self) -> &'static str {
        "google_pubsub"
    }

    fn manner(&self) -> Manner {
        Manner::Stream
    }

    fn check(&self) -> Result<(), Invalid> {
        require(&[("subscription", &self.subscription)])?;
        self.full_name().map(drop)
    }

    #[cfg(feature = "google-pubsub")]
    fn add_to(&self, builder: Builder, source: &SourceConfig) -> Result<Builder, Invalid> {
        let google = access(self.endpoint.as_ref(), self.credentials.as_ref(), source);
        let mut subscription = google::PubSub::new(google, self.full_name()?);
        subscription.pulls = self.pulls.unwrap_or(subscription.pulls);
        subscription.lull = self.lull.unwrap_or(subscription.lull);
        let stream = subscription.source().map_err(|fault| at_key(&fault, &["subscription", "pulls"]))?;
        Ok(builder.source(source.streamed(stream).commit_after(self.commit_after.into())))
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [source.google_monitoring] table")]
pub(crate) struct MonitoringTable {
    project: String,
    #[serde(deserialize_with = "values::list")]
    metrics: Vec<String>,
    filter: Option<String>,
    credentials: Option<PathBuf>,
    endpoint: Option<String>,
}

impl Connector for MonitoringTable {
    fn key(&self) -> &'static str {
        "google_monitoring"
    }

    fn manner(&self) -> Manner {
        Manner::Windows
    }

    fn check(&self) -> Result<(), Invalid> {
        require(&[("project", &self.project), ("metrics", &self.metrics.concat())])
    }

    #[cfg(feature = "google-monitoring")]
    fn add_to(&self, builder: Builder, source: &SourceConfig) -> Result<Builder, Invalid> {
        let google = access(self.endpoint.as_ref(), self.credentials.as_ref(), source);
        let job =
            google::Monitoring::new(&google, self.project.trim(), self.metrics.iter().map(|it| it.trim()));
        let mut job = job.map_err(|fault| at_key(&fault, &["project", "metrics"]))?;
        job.filter.clone_from(&self.filter);
        source.adjust(&mut job.windows);
        Ok(builder.source(source.scheduled(job)?))
    }
}
