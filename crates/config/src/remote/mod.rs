//! Destinations, sources and feed stores on other machines.
#![cfg_attr(
    not(all(feature = "clickhouse", feature = "hec", feature = "kafka")),
    allow(unused, reason = "every URL is read, so that one which needs a missing feature can say so")
)]

#[cfg(feature = "clickhouse")]
mod clickhouse;
#[cfg(feature = "kafka")]
mod kafka;
mod url;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fishweir_engine::Builder;
use fishweir_event::Format;
use fishweir_net::{Secret, SecretSource, Tls};
use serde::Deserialize;

use crate::error::Invalid;
use crate::receiver::refuse_set;
use crate::{SourceConfig, values};
use url::Url;
pub(crate) use url::{Place, Role, System};

/// `[feed_store]`: a table that the feed monitor searches, whoever fills it.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [feed_store] table")]
#[non_exhaustive]
pub struct FeedStoreConfig {
    /// `clickhouse://...`, as for a destination.
    pub url: String,
    /// Where the user's password is kept.
    pub password: Option<SecretSource>,
    /// The files for a scheme that ends in `+tls`.
    pub tls: Option<Tls>,
    /// The table's own name for each column that it calls otherwise.
    #[serde(default)]
    pub columns: BTreeMap<String, String>,
    #[serde(skip)]
    pub(crate) folder: PathBuf,
}

/// Leaves out the URL, which may hold a password.
impl std::fmt::Debug for FeedStoreConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FeedStoreConfig").field("columns", &self.columns).finish_non_exhaustive()
    }
}

impl FeedStoreConfig {
    pub(crate) fn remote(&self) -> Result<Remote<'_>, Invalid> {
        let (secret, tls, columns) = (self.password.as_ref(), self.tls.as_ref(), Some(&self.columns));
        let remote =
            Remote::of(&self.url, Role::FeedStore, Keys { secret, tls, columns, folder: &self.folder });
        remote.unwrap_or_else(|| Err(Invalid::new("expected clickhouse://HOST/TABLE").key("url")))
    }
}

impl SourceConfig {
    /// Gives `None` if it does not read a topic.
    pub(crate) fn remote(&self) -> Option<Result<Remote<'_>, Invalid>> {
        let keys = Keys {
            secret: self.password.as_ref(),
            tls: self.tls.as_ref(),
            columns: None,
            folder: &self.folder,
        };
        Remote::of(self.url.as_ref()?, Role::Source, keys)
    }
}

/// The settings that stand beside a URL.
pub(crate) struct Keys<'a> {
    pub(crate) secret: Option<&'a SecretSource>,
    pub(crate) tls: Option<&'a Tls>,
    pub(crate) columns: Option<&'a BTreeMap<String, String>>,
    /// What relative paths start from.
    pub(crate) folder: &'a Path,
}

/// Settings that have passed every check which needs neither the environment nor another file.
pub(crate) struct Remote<'a> {
    url: Url,
    keys: Keys<'a>,
}

impl<'a> Remote<'a> {
    /// Gives `None` if `url` names no system that can have this role.
    pub(crate) fn of(url: &str, role: Role, keys: Keys<'a>) -> Option<Result<Self, Invalid>> {
        let url = Url::parse(url, role)?.map_err(|invalid| invalid.key("url"));
        Some(url.and_then(|url| Self { url, keys }.checked()))
    }

    fn checked(self) -> Result<Self, Invalid> {
        let Self { url, keys } = &self;
        if !url.has_tls
            && (keys.tls.is_some() || ["ca", "fingerprint"].iter().any(|it| url.options.contains_key(*it)))
        {
            return Err(Invalid::new("add +tls to the URL's scheme, to turn TLS on").key("url"));
        }
        let has_columns = keys.columns.is_some_and(|columns| !columns.is_empty());
        refuse_set(
            "it is only for clickhouse://",
            &[("columns", has_columns && url.place.system != System::ClickHouse)],
        )?;
        #[cfg(feature = "clickhouse")]
        self.columns()?;
        Ok(self)
    }

    pub(crate) fn place(&self) -> &Place {
        &self.url.place
    }

    fn not_built(&self) -> Invalid {
        let feature = self.url.place.system.missing_feature().unwrap_or_default();
        Invalid::new(format!(
            "this build of fishweir lacks the cargo feature `{feature}`: build it with `--features {feature}`"
        ))
        .key("url")
    }

    /// The password, token or connection string: the one that is set, else the URL's, else the environment's.
    fn secret(&self, in_url: Option<&String>, variable: &str) -> Result<Secret, Invalid> {
        let secret = match (self.keys.secret, in_url) {
            (Some(source), _) => values::read_secret(self.keys.folder, source),
            (None, Some(text)) => Secret::new(text),
            (None, None) => SecretSource::Env(variable.to_owned()).read(),
        };
        secret.map_err(|error| Invalid::new(format!("the server needs a secret, and {error}")))
    }

    fn tls(&self) -> Option<Tls> {
        let Tls { cert, key, ca, fingerprints, .. } = self.keys.tls.cloned().unwrap_or_default();
        let ca = self.url.options.get("ca").map(PathBuf::from).or(ca);
        let [cert, key, ca] = [cert, key, ca].map(|path| Some(values::resolve(self.keys.folder, &path?)));
        let fingerprints = self.url.fingerprints().ok().flatten().unwrap_or(fingerprints);
        self.url.has_tls.then_some(Tls { cert, key, ca, fingerprints })
    }

    #[cfg(any(feature = "clickhouse", feature = "hec"))]
    fn endpoint(&self) -> fishweir_connectors::Endpoint {
        let (host, port) = self.url.place.servers.first().cloned().unwrap_or_default();
        fishweir_connectors::Endpoint { host, port, tls: self.tls() }
    }

    #[cfg(feature = "hec")]
    fn hec_sink(&self) -> Result<fishweir_connectors::hec::HecSink, Invalid> {
        use fishweir_connectors::hec::HecSink;
        let Self { url, .. } = self;
        let token =
            self.secret(url.password.as_ref().or(url.user.as_ref()), crate::receiver::TOKEN_VARIABLE)?;
        let mut sink = HecSink::new(&self.endpoint(), &token).map_err(Invalid::new)?;
        sink = url.switch("gzip")?.into_iter().fold(sink, HecSink::gzip);
        sink = url.switch("ack")?.into_iter().fold(sink, HecSink::require_ack);
        Ok(url.duration("ack_timeout")?.into_iter().fold(sink, HecSink::ack_timeout))
    }

    pub(crate) fn add_sink(&self, builder: Builder, format: Format) -> Result<Builder, Invalid> {
        match self.url.place.system {
            #[cfg(feature = "clickhouse")]
            System::ClickHouse => Ok(builder.sink(self.clickhouse_sink()?)),
            #[cfg(feature = "hec")]
            System::Hec => Ok(builder.sink(self.hec_sink()?)),
            #[cfg(feature = "kafka")]
            System::Kafka | System::EventHubs => Ok(builder.sink(self.kafka_sink()?.format(format))),
            #[allow(unreachable_patterns, reason = "a build may have every feature")]
            _ => Err(self.not_built()),
        }
    }

    pub(crate) fn add_source(&self, builder: Builder, source: &SourceConfig) -> Result<Builder, Invalid> {
        match self.url.place.system {
            #[cfg(feature = "kafka")]
            System::Kafka | System::EventHubs => Ok(builder.source(self.kafka_source(source)?)),
            _ => Err(self.not_built()),
        }
    }

    pub(crate) fn add_searcher(&self, builder: Builder) -> Result<Builder, Invalid> {
        match self.url.place.system {
            #[cfg(feature = "clickhouse")]
            System::ClickHouse => Ok(builder.feed_searcher(self.clickhouse_searcher()?)),
            _ => Err(self.not_built()),
        }
    }
}

/// Holds the password of a user who is given no other.
const PASSWORD_VARIABLE: &str = "FISHWEIR_PASSWORD";
