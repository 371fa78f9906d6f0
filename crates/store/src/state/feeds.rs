//! The `feeds` table of saved records, and the `feed_commands` table of commands not yet applied.

use std::path::Path;

use fishweir_entities::{Command, FeedKey, FeedRecord, Save};
use fishweir_event::codec;
use rusqlite::{Connection, Error, OptionalExtension, Result, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::database;
use super::journal::{RowWriter, Table};
use super::row::invalid;
use super::value::Value::{Blob, Text};
use crate::{StateError, StateWriter};

const RECORDS: &str = "SELECT record FROM current_feeds";

impl StateWriter {
    /// The saved record of every feed.
    pub fn feeds(&self) -> Result<Vec<FeedRecord>, StateError> {
        self.read_current(records)
    }

    /// The pending commands with an id over `after`, oldest first. Ids start at 1 and are never reused.
    pub fn feed_commands(&self, after: i64) -> Result<Vec<(i64, Command)>, StateError> {
        self.read(|connection| commands(connection, after))
    }
}

/// Decodes the first column.
pub(crate) fn decode<T: DeserializeOwned>(row: &Row<'_>) -> Result<T> {
    codec::decode_versioned(FeedRecord::FORMAT, row.get_ref(0)?.as_blob()?)
        .map_err(|cause| invalid(format!("feeds: {cause}")))
}

pub(crate) fn records(connection: &Connection) -> Result<Vec<FeedRecord>> {
    let mut records = Vec::new();
    for record in connection.prepare(RECORDS)?.query_map([], decode)? {
        let mut record: FeedRecord = record?;
        records.last().into_iter().for_each(|before| record.share_settings(before));
        records.push(record);
    }
    Ok(records)
}

pub(crate) fn record(connection: &Connection, key: &FeedKey) -> Result<Option<FeedRecord>> {
    let mut select =
        connection.prepare_cached("SELECT record FROM current_feeds WHERE (tenant, kind, name) = (?,?,?)")?;
    select.query_row(params![key.tenant, key.kind.as_str(), key.name], decode).optional()
}

pub(crate) fn commands(connection: &Connection, after: i64) -> Result<Vec<(i64, Command)>> {
    let mut select =
        connection.prepare_cached("SELECT command, id FROM feed_commands WHERE id > ? ORDER BY id")?;
    select.query_map([after], |row| Ok((row.get(1)?, decode(row)?)))?.collect()
}

pub(crate) fn check(connection: &Connection) -> Result<()> {
    commands(connection, 0)?;
    connection.prepare(RECORDS)?.query_map([], decode::<FeedRecord>)?.try_for_each(|record| record.map(drop))
}

/// Adds all the commands or none. It needs no lock on the folder, because a pipeline never adds any.
pub(crate) fn submit(dir: &Path, commands: &[Command]) -> Result<(), StateError> {
    database::write_as_operator(dir, |connection| {
        let mut insert = connection.prepare("INSERT INTO feed_commands (command) VALUES (?)")?;
        for command in commands {
            insert.execute([encode(command)?])?;
        }
        Ok(())
    })
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    codec::encode_versioned(FeedRecord::FORMAT, value)
        .map_err(|error| Error::ToSqlConversionFailure(error.into()))
}

pub(crate) fn write(rows: &mut RowWriter<'_>, saves: &[Save<'_>]) -> Result<()> {
    saves.iter().try_for_each(|save| match save {
        Save::Put(record) => {
            let FeedKey { tenant, kind, name } = record.key();
            rows.write(Table::Feeds, &[Text(tenant), Text(kind.as_str()), Text(name), Blob(&encode(record)?)])
        }
        Save::Delete(FeedKey { tenant, kind, name }) => {
            rows.write(Table::Feeds, &[Text(tenant), Text(kind.as_str()), Text(name)])
        }
    })
}

pub(crate) fn remove_commands(connection: &Connection, ids: &[i64]) -> Result<()> {
    for id in ids {
        connection.prepare_cached("DELETE FROM feed_commands WHERE id = ?")?.execute([id])?;
    }
    Ok(())
}
