//! The `handler_events` table, a log across feeds that is bounded by age and by number.

use fishweir_entities::{FeedKey, Save, Time};
use rusqlite::{Connection, Result, Row, params};

use super::feeds;
use super::group::CommitGroup;
use super::row::{invalid, text};
use crate::feeds::findings::sees_every_event;
use crate::{HandlerFinding, HandlerQuery, StateError, StateWriter};

const MAX_EVENTS: usize = 200_000;
/// The most feeds that one commit lists as taken up, so that discovering many is not slowed.
const MAX_TAKEN_UP: usize = 1_000;

/// A record that is saved twice in one second offers its event twice, and the index keeps the first. An operator
/// can do several things in a second, and each is added once, as its command is deleted.
const TABLE: &str = "
CREATE TABLE handler_events (
    id INTEGER PRIMARY KEY, time_s INTEGER NOT NULL, tenant TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,
    handler TEXT NOT NULL, found TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX handler_events_once ON handler_events (time_s, tenant, kind, name, handler)
    WHERE handler != 'operator';
";

impl StateWriter {
    /// Whether there are handler events for [`CommitGroup::expire_handler_events`] to delete.
    pub fn has_handler_events_before(&self, time: Time) -> Result<bool, StateError> {
        let select = "SELECT 1 FROM handler_events WHERE time_s < ?";
        self.read(|connection| {
            Ok(exists(connection)? && connection.prepare(select)?.exists([time.as_secs()])?)
        })
    }
}

fn exists(connection: &Connection) -> Result<bool> {
    connection.prepare_cached("SELECT 1 FROM sqlite_schema WHERE name = 'handler_events'")?.exists([])
}

/// Call it before the commands of `group` are deleted.
pub(super) fn write(connection: &Connection, group: &CommitGroup, saves: &[Save<'_>]) -> Result<()> {
    if let Some(time) = group.handler_events_expire_before
        && exists(connection)?
    {
        connection.execute("DELETE FROM handler_events WHERE time_s < ?", [time.as_secs()])?;
    }
    let (since, mut taken_up) = (group.handler_events_since.unwrap_or(Time::MAX), 0);
    let records =
        saves.iter().filter_map(|save| if let Save::Put(record) = save { Some(*record) } else { None });
    let found = records.flat_map(|record| HandlerFinding::of_record(record, since)).filter(|finding| {
        taken_up += usize::from(sees_every_event(finding.handler));
        taken_up <= MAX_TAKEN_UP || !sees_every_event(finding.handler)
    });
    let commands =
        group.taken_feed_commands.iter().filter_map(|id| feeds::command(connection, *id).transpose());
    let commands = commands.map(|command| command.map(HandlerFinding::of_command));
    append(connection, found.take(MAX_EVENTS).map(Ok).chain(commands))
}

pub(crate) fn append(
    connection: &Connection,
    findings: impl Iterator<Item = Result<HandlerFinding>>,
) -> Result<()> {
    let mut findings = findings.peekable();
    if findings.peek().is_none() {
        return Ok(());
    }
    if !exists(connection)? {
        connection.execute_batch(TABLE)?;
    }
    let mut insert =
        connection.prepare_cached("INSERT OR IGNORE INTO handler_events VALUES (NULL,?,?,?,?,?,?)")?;
    for finding in findings {
        let HandlerFinding { at, feed: FeedKey { tenant, kind, name }, handler, found } = finding?;
        insert.execute(params![at.as_secs(), tenant, kind.as_str(), name, handler.as_str(), found])?;
    }
    let delete = "DELETE FROM handler_events WHERE id <= (SELECT max(id) FROM handler_events) - ?";
    connection.prepare_cached(delete)?.execute([MAX_EVENTS as i64]).map(drop)
}

/// The events that `query` asks for, newest first.
pub(crate) fn read(connection: &Connection, query: &HandlerQuery) -> Result<Vec<HandlerFinding>> {
    if !exists(connection)? {
        return Ok(Vec::new());
    }
    let mut select = connection.prepare("SELECT * FROM handler_events ORDER BY time_s DESC, id DESC")?;
    let wanted =
        select.query_map([], from_row)?.filter(|row| row.as_ref().map_or(true, |it| query.admits(it)));
    wanted.take(query.limit.unwrap_or(usize::MAX)).collect()
}

fn from_row(row: &Row<'_>) -> Result<HandlerFinding> {
    let damaged = |error| invalid(format!("handler events: {error}"));
    let feed =
        FeedKey { tenant: row.get(2)?, kind: text(row, 3)?.parse().map_err(damaged)?, name: row.get(4)? };
    let handler = text(row, 5)?.parse().map_err(damaged)?;
    Ok(HandlerFinding { at: Time::from_secs(row.get(1)?), feed, handler, found: row.get(6)? })
}
