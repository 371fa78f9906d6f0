//! A ClickHouse table, as a destination or as the `[feed_store]`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

#[cfg(feature = "clickhouse")]
use fishweir_connectors::clickhouse::{ClickHouseSearcher, ClickHouseSink, Columns, Table};
use fishweir_engine::Builder;
use fishweir_event::Format;
use serde::Deserialize;

use super::Server;
use super::url::OptionType::{Duration, Fingerprints, Switch, Text};
use super::url::{Options, Syntax, Url};
use crate::destination::{DestinationKind, Target};
use crate::document::{Keys, Value};
use crate::error::{Invalid, Result, ensure};
use crate::schemes;

pub(super) const SYNTAX: Syntax = Syntax {
    form: "clickhouse://[USER@]HOST[:PORT]/[DATABASE/]TABLE",
    ports: Some((8123, 8443)),
    accepts: |it| it.hosts.len() == 1 && (1..=2).contains(&it.path.len()),
    has_properties: false,
    takes_template: false,
};
const OPTIONS: &Options =
    &[("create", Switch), ("linger", Duration), ("ca", Text), ("fingerprint", Fingerprints)];
const FEED_STORE_OPTIONS: &Options = &[("ca", Text), ("fingerprint", Fingerprints)];

pub(crate) struct ClickHouseTable {
    server: Server,
    /// The table's own name for each column that does not have its default name.
    #[cfg_attr(not(feature = "clickhouse"), expect(dead_code, reason = "only the connector reads it"))]
    columns: BTreeMap<String, String>,
}

impl ClickHouseTable {
    fn checked_url(&self, options: &Options) -> Result<Url> {
        #[cfg(feature = "clickhouse")]
        self.columns()?;
        self.server.parse_url(&SYNTAX, options)
    }

    #[cfg(feature = "clickhouse")]
    fn columns(&self) -> Result<Columns> {
        let pairs = self.columns.iter().map(|(part, name)| (part.as_str(), name.as_str()));
        Columns::deserialize(serde::de::value::MapDeserializer::new(pairs))
            .map_err(|it: Invalid| it.key("columns"))
    }

    #[cfg(feature = "clickhouse")]
    fn table(&self, url: &Url) -> Result<Table> {
        let mut path = url.location.path.clone();
        let mut table = Table::new(self.server.endpoint(url), path.pop().unwrap_or_default());
        (table.database, table.user, table.columns) = (path.pop(), url.user.clone(), self.columns()?);
        // A user need not have a password, and the environment's is sent only if the URL names a user.
        let is_in_environment = std::env::var_os(Server::PASSWORD_VARIABLE).is_some_and(|it| !it.is_empty());
        if self.server.password.is_some() || url.password.is_some() || url.user.is_some() && is_in_environment
        {
            table.password = Some(self.server.secret(url.password.as_ref(), Server::PASSWORD_VARIABLE)?);
        }
        Ok(table)
    }
}

impl DestinationKind for ClickHouseTable {
    fn read(keys: &mut Keys<'_>) -> Self {
        Self {
            server: Server::read(keys, Server::SECRET_KEYS),
            columns: keys.get("columns", BTreeMap::deserialize),
        }
    }

    fn check(&self) -> Result<Target> {
        Ok(Target::Server(self.checked_url(OPTIONS)?.location))
    }

    #[cfg(feature = "clickhouse")]
    fn build(&self, builder: Builder, _: Format) -> Result<Builder> {
        let url = self.checked_url(OPTIONS)?;
        let sink = ClickHouseSink::new(self.table(&url)?).map_err(Invalid::new)?;
        let sink = url.switch("create").into_iter().fold(sink, ClickHouseSink::create_table);
        Ok(builder.sink(url.duration("linger").into_iter().fold(sink, ClickHouseSink::linger)))
    }

    #[cfg(not(feature = "clickhouse"))]
    fn build(&self, _: Builder, _: Format) -> Result<Builder> {
        Err(Invalid::missing_feature("clickhouse"))
    }
}

/// `[feed_store]`: a ClickHouse table that the feed monitor searches, whoever fills it.
#[derive(Clone)]
pub struct FeedStoreConfig(Arc<ClickHouseTable>);

impl FeedStoreConfig {
    pub(crate) fn read(table: Value<'_>, folder: &Path) -> Result<Self> {
        let mut keys = Keys::of(table, folder)?;
        let url = keys.require_url()?;
        let is_clickhouse = schemes::name_of(&url).is_some_and(|name| name == "clickhouse://");
        ensure(is_clickhouse, "url", "expected clickhouse://HOST/TABLE")?;
        keys.url = Some(url);
        let server = Server::read(&mut keys, &["password"]);
        let table = ClickHouseTable { server, columns: keys.get("columns", BTreeMap::deserialize) };
        keys.finish().map(|()| Self(Arc::new(table)))
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.0.checked_url(FEED_STORE_OPTIONS).map(drop)
    }

    #[cfg(feature = "clickhouse")]
    pub(crate) fn build(&self, builder: Builder) -> Result<Builder> {
        let table = self.0.table(&self.0.checked_url(FEED_STORE_OPTIONS)?)?;
        Ok(builder.feed_searcher(ClickHouseSearcher::new(table).map_err(Invalid::new)?))
    }

    #[cfg(not(feature = "clickhouse"))]
    pub(crate) fn build(&self, _: Builder) -> Result<Builder> {
        Err(Invalid::missing_feature("clickhouse"))
    }
}

/// Leaves out the URL, which may hold a password.
impl std::fmt::Debug for FeedStoreConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FeedStoreConfig").finish_non_exhaustive()
    }
}
