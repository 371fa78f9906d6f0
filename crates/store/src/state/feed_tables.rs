//! The saved records of feeds, and the commands that wait for a pipeline to take them.

use std::path::Path;

use fishweir_entities::{Command, FeedKey, FeedRecord, Save};
use fishweir_event::codec;
use rusqlite::types::Type;
use rusqlite::{Connection, Error, OptionalExtension, Result, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::journal::{Rows, Table};
use super::schema;
use super::value::Value::{Blob, Text};
use crate::{CommitGroup, StateError, StateWriter};

const RECORDS: &str = "SELECT record FROM current_feeds";

impl CommitGroup {
    /// Removes a command that [`StateWriter::feed_commands`] gave. Commit its effect with the same group.
    pub fn take_feed_command(&mut self, id: i64) {
        self.taken_feed_commands.push(id);
    }
}

impl StateWriter {
    /// The saved record of every feed.
    ///
    /// # Errors
    ///
    /// If the database is damaged or cannot be read.
    pub fn feeds(&self) -> Result<Vec<FeedRecord>, StateError> {
        self.read_current(records)
    }

    /// The commands that wait and have an id over `after`, oldest first, with their ids. Ids start at 1
    /// and are never reused.
    ///
    /// # Errors
    ///
    /// If the database is damaged or cannot be read.
    pub fn feed_commands(&self, after: i64) -> Result<Vec<(i64, Command)>, StateError> {
        self.read(|connection| commands(connection, after))
    }
}

/// Decodes the first column.
pub(crate) fn value<T: DeserializeOwned>(row: &Row<'_>) -> Result<T> {
    codec::decode_versioned(FeedRecord::FORMAT, row.get_ref(0)?.as_blob()?)
        .map_err(|cause| Error::FromSqlConversionFailure(0, Type::Blob, format!("feeds: {cause}").into()))
}

pub(crate) fn records(connection: &Connection) -> Result<Vec<FeedRecord>> {
    let mut records = Vec::new();
    for record in connection.prepare(RECORDS)?.query_map([], value)? {
        let mut record: FeedRecord = record?;
        records.last().into_iter().for_each(|before| record.share_settings(before));
        records.push(record);
    }
    Ok(records)
}

pub(crate) fn record(connection: &Connection, key: &FeedKey) -> Result<Option<FeedRecord>> {
    let mut select =
        connection.prepare_cached("SELECT record FROM current_feeds WHERE (tenant, kind, name) = (?,?,?)")?;
    select.query_one(params![key.tenant, key.kind.as_str(), key.name], value).optional()
}

pub(crate) fn commands(connection: &Connection, after: i64) -> Result<Vec<(i64, Command)>> {
    let mut select =
        connection.prepare_cached("SELECT command, id FROM feed_commands WHERE id > ? ORDER BY id")?;
    select.query_map([after], |row| Ok((row.get(1)?, value(row)?)))?.collect()
}

pub(crate) fn check(connection: &Connection) -> Result<()> {
    commands(connection, 0)?;
    connection.prepare(RECORDS)?.query_map([], value::<FeedRecord>)?.try_for_each(|record| record.map(drop))
}

/// Adds commands, all or none. It needs no lock on the folder: only this adds rows to their table.
pub(crate) fn submit(dir: &Path, commands: &[Command]) -> Result<(), StateError> {
    schema::as_operator(dir, |connection| {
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

pub(crate) fn write(rows: &mut Rows<'_>, saves: &[Save<'_>]) -> Result<()> {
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
