//! Which table, and what its columns are called.

use fishweir_net::Secret;
use serde::Deserialize;

use crate::Endpoint;

/// A table, and how to reach it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Table {
    /// The server's HTTP interface, which is usually on port 8123, or on 8443 with TLS.
    pub endpoint: Endpoint,
    /// By default, the user called `default`.
    pub user: Option<String>,
    /// By default, none.
    pub password: Option<Secret>,
    /// By default, the user's own.
    pub database: Option<String>,
    /// The table's name, which may hold any character.
    pub name: String,
    /// What its columns are called.
    pub columns: Columns,
}

/// The column for each part of an event. By default it has the part's name, and an empty name means that the
/// table has none.
///
/// For searches, `host`, `sourcetype` and `index` can also be a key of a map, as in `labels['host']`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Columns {
    /// When the event happened: a `DateTime` or a `DateTime64`.
    pub time: String,
    /// When it was read. Without it, a search takes each event to have arrived when it happened.
    pub received: String,
    /// Without it, searches find no host feeds.
    pub host: String,
    /// Where the event was read.
    pub source: String,
    /// Without it, a search uses the table's name.
    pub sourcetype: String,
    /// Without it, a search uses `main`.
    pub index: String,
    /// The event's bytes.
    pub message: String,
    /// A `Map(String, String)`.
    pub fields: String,
    /// The first half of the event's id, a `UInt64`.
    pub stream: String,
    /// The second half, a `UInt64`.
    pub position: String,
    /// The bits of [`Flags`](fishweir_event::Flags), a `UInt8`.
    pub flags: String,
}

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Time,
    Received,
    Host,
    Source,
    Sourcetype,
    Index,
    Message,
    Fields,
    Stream,
    Position,
    Flags,
}

impl Default for Columns {
    fn default() -> Self {
        Self {
            time: "time".into(),
            received: "received".into(),
            host: "host".into(),
            source: "source".into(),
            sourcetype: "sourcetype".into(),
            index: "index".into(),
            message: "message".into(),
            fields: "fields".into(),
            stream: "stream".into(),
            position: "position".into(),
            flags: "flags".into(),
        }
    }
}

impl Columns {
    /// Those that the table has.
    pub(super) fn present(&self) -> impl Iterator<Item = (Part, &str)> {
        let all = [
            (Part::Time, &self.time),
            (Part::Received, &self.received),
            (Part::Host, &self.host),
            (Part::Source, &self.source),
            (Part::Sourcetype, &self.sourcetype),
            (Part::Index, &self.index),
            (Part::Message, &self.message),
            (Part::Fields, &self.fields),
            (Part::Stream, &self.stream),
            (Part::Position, &self.position),
            (Part::Flags, &self.flags),
        ];
        all.into_iter().filter(|(_, name)| !name.is_empty()).map(|(part, name)| (part, name.as_str()))
    }
}

impl Part {
    /// The type that it is sent as. The server converts that to the column's own.
    pub(super) fn sent_type(self) -> &'static str {
        match self {
            Self::Time | Self::Received => "DateTime64(9, 'UTC')",
            Self::Host | Self::Source | Self::Sourcetype | Self::Index => "LowCardinality(String)",
            Self::Message => "String",
            Self::Fields => "Map(String, String)",
            Self::Stream | Self::Position => "UInt64",
            Self::Flags => "UInt8",
        }
    }
}

impl Table {
    /// The table `name` of the default user's database, with the default columns.
    pub fn new(endpoint: Endpoint, name: impl Into<String>) -> Self {
        let (user, password, database, columns) = Default::default();
        Self { endpoint, user, password, database, name: name.into(), columns }
    }

    /// Its address, with no credentials.
    pub(super) fn url(&self) -> String {
        let database = self.database.as_ref().map(|name| format!("{name}/")).unwrap_or_default();
        format!("clickhouse://{}/{database}{}", self.endpoint, self.name)
    }

    /// Its name in a query.
    pub(super) fn sql(&self) -> String {
        self.database.as_ref().map(|name| quoted(name) + ".").unwrap_or_default() + &quoted(&self.name)
    }
}

/// `name` as an identifier, whatever it holds.
pub(super) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('\\', r"\\").replace('`', r"\`"))
}
