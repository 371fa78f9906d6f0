//! A ClickHouse table, from its settings.

use fishweir_connectors::clickhouse::{ClickHouseSearcher, ClickHouseSink, Columns, Table};
use serde::Deserialize;
use serde::de::value::{Error, MapDeserializer};

use super::{PASSWORD_VARIABLE, Remote};
use crate::error::Invalid;

impl Remote<'_> {
    pub(super) fn columns(&self) -> Result<Columns, Invalid> {
        let pairs =
            self.keys.columns.into_iter().flatten().map(|(part, name)| (part.as_str(), name.as_str()));
        Columns::deserialize(MapDeserializer::<_, Error>::new(pairs))
            .map_err(|it| Invalid::new(it).key("columns"))
    }

    fn table(&self) -> Result<Table, Invalid> {
        let Self { url, keys } = self;
        let mut path = url.place.path.clone();
        let mut table = Table::new(self.endpoint(), path.pop().unwrap_or_default());
        (table.database, table.user, table.columns) = (path.pop(), url.user.clone(), self.columns()?);
        // A user need not have a password, and the environment's goes only where the URL names a user.
        let is_inherited =
            url.user.is_some() && std::env::var_os(PASSWORD_VARIABLE).is_some_and(|it| !it.is_empty());
        if keys.secret.is_some() || url.password.is_some() || is_inherited {
            table.password = Some(self.secret(url.password.as_ref(), PASSWORD_VARIABLE)?);
        }
        Ok(table)
    }

    pub(super) fn clickhouse_sink(&self) -> Result<ClickHouseSink, Invalid> {
        let sink = ClickHouseSink::new(self.table()?).map_err(Invalid::new)?;
        let sink = self.url.switch("create")?.into_iter().fold(sink, ClickHouseSink::create_table);
        Ok(self.url.duration("linger")?.into_iter().fold(sink, ClickHouseSink::linger))
    }

    pub(super) fn clickhouse_searcher(&self) -> Result<ClickHouseSearcher, Invalid> {
        ClickHouseSearcher::new(self.table()?).map_err(Invalid::new)
    }
}
