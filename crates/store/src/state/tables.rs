//! Rows to values and back.
//!
//! SQLite checks the shape of its pages but not what they hold, so each row that decides where reading
//! resumes or what is cut carries a checksum.

use std::collections::BTreeMap;
use std::sync::Arc;

use crc_fast::crc32_iscsi;
use fishweir_entities::Save;
use fishweir_event::{Checkpoint, Notice, NoticeKind, StreamId, Timestamp};
use fishweir_offsets::{Holder, Row};
use rusqlite::types::Type;
use rusqlite::{Connection, Error, Result, Transaction, TransactionBehavior, params};

use super::group::CommitGroup;
use super::journal::{Rows, Table};
use super::ledger::{DestinationCounts, InputCounts, Ledger};
use super::value::Value::{Blob, Integer, Null, Text};
use super::{feed_tables, schema};
use crate::offsets::nodes;
use crate::offsets::requests::Fence;

/// The number of notices that are kept.
pub const NOTICE_HISTORY: usize = 10_000;
/// How many of them may be about feeds, which must not push out the rest.
const FEED_NOTICE_HISTORY: i64 = 1_000;
/// The most that is stored of a notice's subject, and of its message.
const NOTICE_TEXT_BYTES: usize = 4096;
const NOTICE_KINDS: [NoticeKind; 6] = [
    NoticeKind::Feed,
    NoticeKind::Note,
    NoticeKind::Skipped,
    NoticeKind::Safeguard,
    NoticeKind::Failed,
    NoticeKind::Lost,
];

/// The row of `destinations` that holds [`Ledger::overall`].
const OVERALL: &str = "";

/// These two need [`load_views`](super::journal::load_views).
pub(crate) const STREAMS: &str = "SELECT id, node, type, file, offset, size, records, status, updated_ns, \
                                  error, event_index, event_host, holder, source, state, crc FROM current_streams";
/// The first columns of [`STREAMS`], so that a sort does not carry each stream's state.
pub(crate) const OFFSETS: &str = "SELECT id, node, type, file, offset, size, records, status, updated_ns, \
                                  error, event_index, event_host, holder FROM current_streams";
pub(crate) const CURSORS: &str = "SELECT source, key, value, crc FROM cursors";

/// What a source had committed: the parts of its [`Start`](fishweir_event::source::Start).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SavedSource {
    /// The last checkpoint of each stream, with an empty range at its offset.
    pub checkpoints: Vec<Checkpoint>,
    /// Its cursors, by key.
    pub cursors: Vec<(String, Vec<u8>)>,
}

/// A notice from the history.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredNotice {
    /// Counts up from 1.
    pub id: u64,
    /// When it was committed.
    pub time: Timestamp,
    /// What it said.
    pub notice: Notice,
}

/// What the writer keeps in memory. Counts are written as totals and notices under fixed ids, so writing
/// a group twice does what writing it once does.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    pub(crate) ledger: Ledger,
    pub(crate) marks: BTreeMap<String, Vec<u8>>,
    last_notice: i64,
}

impl Tally {
    pub(crate) fn load(connection: &Connection) -> Result<Self> {
        let last_notice =
            connection.query_one("SELECT coalesce(max(id), 0) FROM notices", [], |row| row.get(0))?;
        Ok(Self { ledger: ledger(connection)?, marks: marks(connection)?, last_notice })
    }

    /// Takes in a group that has been committed.
    pub(crate) fn advance(&mut self, group: &CommitGroup) {
        for (key, counts) in &group.counts.inputs {
            let sum = self.ledger.inputs.entry(key.clone()).or_default();
            *sum = sum.plus(counts);
        }
        for (name, counts) in &group.counts.destinations {
            let sum = self.ledger.destinations.entry(name.clone()).or_default();
            *sum = sum.plus(counts);
        }
        self.ledger.overall = self.ledger.overall.plus(&group.counts.overall);
        self.marks.extend(group.marks.clone());
        self.last_notice += group.notices.len() as i64;
    }
}

fn checksum(parts: &[&[u8]]) -> u32 {
    parts.iter().fold(0, |sum: u32, part| sum.rotate_left(7) ^ crc32_iscsi(part))
}

fn stream_checksum(source: &str, checkpoint: &Checkpoint) -> u32 {
    let numbers = [checkpoint.stream.0.to_le_bytes(), checkpoint.row.offset.to_le_bytes()];
    let status = checkpoint.row.status.as_str();
    checksum(&[source.as_bytes(), numbers.as_flattened(), status.as_bytes(), &checkpoint.state])
}

pub(crate) fn invalid(what: String) -> Error {
    Error::FromSqlConversionFailure(0, Type::Blob, what.into())
}

fn unsigned(row: &rusqlite::Row<'_>, column: usize) -> Result<u64> {
    row.get::<_, i64>(column).map(|value| value as u64)
}

fn text<'a>(row: &'a rusqlite::Row<'_>, column: usize) -> Result<&'a str> {
    Ok(row.get_ref(column)?.as_str()?)
}

fn holder(name: &str) -> Result<Holder> {
    let found = Holder::ALL.into_iter().find(|holder| holder.as_str() == name);
    found.ok_or_else(|| invalid(format!("{name:?} is no kind of file")))
}

/// Reads rows of [`STREAMS`], sharing the names that neighbours have in common.
#[derive(Default)]
pub(crate) struct StreamRows {
    node: Arc<str>,
    kind: Arc<str>,
    index: Arc<str>,
    host: Arc<str>,
}

impl StreamRows {
    pub(crate) fn offsets(&mut self, row: &rusqlite::Row<'_>) -> Result<(StreamId, Row)> {
        let share = |last: &mut Arc<str>, name: &str| {
            if **last != *name {
                *last = name.into();
            }
            last.clone()
        };
        let offsets = Row {
            node: share(&mut self.node, text(row, 1)?),
            kind: share(&mut self.kind, text(row, 2)?),
            index: share(&mut self.index, text(row, 10)?),
            host: share(&mut self.host, text(row, 11)?),
            file: text(row, 3)?.into(),
            holder: holder(text(row, 12)?)?,
            offset: unsigned(row, 4)?,
            size: unsigned(row, 5)?,
            records: unsigned(row, 6)?,
            status: text(row, 7)?.parse().map_err(|error| invalid(format!("{error}")))?,
            updated_ns: row.get(8)?,
            error: row.get(9)?,
        };
        Ok((StreamId(unsigned(row, 0)?), offsets))
    }

    /// The checkpoint, and the name of its source.
    pub(crate) fn checkpoint<'a>(&mut self, row: &'a rusqlite::Row<'_>) -> Result<(&'a str, Checkpoint)> {
        let (stream, offsets) = self.offsets(row)?;
        let (source, range) = (text(row, 13)?, offsets.offset..offsets.offset);
        let checkpoint = Checkpoint { stream, range, row: offsets, state: row.get(14)? };
        if stream_checksum(source, &checkpoint) != row.get::<_, u32>(15)? {
            return Err(invalid(format!("the record of {:?} fails its checksum", checkpoint.row.file)));
        }
        Ok((source, checkpoint))
    }
}

/// Reads a row of [`CURSORS`]: the source, the key and the value.
pub(crate) fn cursor<'a>(row: &'a rusqlite::Row<'_>) -> Result<(&'a str, String, Vec<u8>)> {
    let (source, key, value) = (text(row, 0)?, text(row, 1)?, row.get::<_, Vec<u8>>(2)?);
    if checksum(&[source.as_bytes(), key.as_bytes(), &value]) != row.get::<_, u32>(3)? {
        return Err(invalid(format!("the cursor {key:?} of {source:?} fails its checksum")));
    }
    Ok((source, key.to_owned(), value))
}

pub(crate) fn saved(snapshot: &Connection, source: &str) -> Result<SavedSource> {
    // Counting reads the index of ids, so that damage there shows now and not at some later commit.
    snapshot.query_one("SELECT count(*) FROM streams", [], |_| Ok(()))?;
    let mut streams = StreamRows::default();
    let checkpoints = snapshot
        .prepare(&format!("{STREAMS} WHERE source = ?"))?
        .query_map([source], |row| Ok(streams.checkpoint(row)?.1))?
        .collect::<Result<_>>()?;
    Ok(SavedSource { checkpoints, ..saved_cursors(snapshot, source)? })
}

pub(crate) fn saved_cursors(connection: &Connection, source: &str) -> Result<SavedSource> {
    let cursors = connection
        .prepare(&format!("{CURSORS} WHERE source = ?"))?
        .query_map([source], |row| cursor(row).map(|(_, key, value)| (key, value)))?
        .collect::<Result<_>>()?;
    Ok(SavedSource { checkpoints: Vec::new(), cursors })
}

pub(crate) fn store_id(connection: &Connection) -> Result<u64> {
    connection.query_one("SELECT id FROM store", [], |row| unsigned(row, 0))
}

pub(crate) fn marks(connection: &Connection) -> Result<BTreeMap<String, Vec<u8>>> {
    let read = |row: &rusqlite::Row<'_>| {
        let (sink, mark): (String, Vec<u8>) = (row.get(0)?, row.get(1)?);
        if checksum(&[sink.as_bytes(), &mark]) != row.get::<_, u32>(2)? {
            return Err(invalid(format!("the mark of {sink:?} fails its checksum")));
        }
        Ok((sink, mark))
    };
    connection.prepare_cached("SELECT sink, mark, crc FROM marks")?.query_map([], read)?.collect()
}

pub(crate) fn ledger(snapshot: &Connection) -> Result<Ledger> {
    let input = |row: &rusqlite::Row<'_>| {
        let counts = InputCounts {
            read: unsigned(row, 2)?,
            filtered: unsigned(row, 3)?,
            unparsed: unsigned(row, 4)?,
            dropped: unsigned(row, 5)?,
            read_bytes: unsigned(row, 6)?,
            lost_bytes: row.get(7)?,
        };
        Ok(((row.get(0)?, row.get(1)?), counts))
    };
    let destination = |row: &rusqlite::Row<'_>| {
        let (accepted, delivered, dropped) = (unsigned(row, 1)?, unsigned(row, 2)?, unsigned(row, 3)?);
        Ok((row.get(0)?, DestinationCounts { accepted, delivered, dropped }))
    };
    let inputs = snapshot.prepare("SELECT * FROM inputs")?.query_map([], input)?.collect::<Result<_>>()?;
    let mut destinations: BTreeMap<String, _> =
        snapshot.prepare("SELECT * FROM destinations")?.query_map([], destination)?.collect::<Result<_>>()?;
    let overall = destinations.remove(OVERALL).unwrap_or_default();
    Ok(Ledger { inputs, destinations, overall })
}

pub(crate) fn notices(connection: &Connection, limit: usize) -> Result<Vec<StoredNotice>> {
    let read = |row: &rusqlite::Row<'_>| {
        let name = text(row, 2)?;
        let kind = NOTICE_KINDS.into_iter().find(|kind| kind.as_str() == name).unwrap_or(NoticeKind::Note);
        let notice = Notice { kind, subject: row.get(3)?, message: row.get(4)? };
        Ok(StoredNotice { id: unsigned(row, 0)?, time: Timestamp::from_nanos(row.get(1)?), notice })
    };
    connection
        .prepare("SELECT * FROM (SELECT * FROM notices ORDER BY id DESC LIMIT ?) ORDER BY id")?
        .query_map([limit.min(NOTICE_HISTORY) as i64], read)?
        .collect()
}

/// Writes `group` and `feeds` on top of `tally` in one transaction. If it `may_journal`, their rows can go to the
/// journal.
pub(crate) fn write<'a>(
    connection: &Connection,
    tally: &Tally,
    group: &CommitGroup,
    feeds: impl Iterator<Item = Save<'a>>,
    may_journal: bool,
    now: Timestamp,
) -> Result<()> {
    // An operator may be adding a command, and only a transaction that starts as a writer waits for that.
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    schema::upgrade(connection)?;
    let feeds: Vec<_> = feeds.collect();
    let count = feeds.len() + group.streams.len();
    let mut rows = if may_journal || count == 0 {
        Rows::cheapest(connection, count)?
    } else {
        Rows::in_place(connection)?
    };
    feed_tables::write(&mut rows, &feeds)?;
    feed_tables::remove_commands(connection, &group.taken_feed_commands)?;
    let fence = Fence::raise(connection, group)?;
    write_streams(&mut rows, group, &fence)?;
    rows.finish()?;
    nodes::write(connection, group, &fence)?;
    for ((source, key), value) in group.cursors.iter().filter(|((source, _), _)| !fence.covers_source(source))
    {
        match value {
            Some(value) => write_cursor(connection, source, key, value)?,
            None => connection
                .prepare_cached("DELETE FROM cursors WHERE source = ? AND key = ?")?
                .execute(params![source, key])?,
        };
    }
    for (sink, mark) in &group.marks {
        let mut replace = connection.prepare_cached("REPLACE INTO marks VALUES (?,?,?)")?;
        replace.execute(params![sink, mark, checksum(&[sink.as_bytes(), mark])])?;
    }
    write_counts(connection, &tally.ledger, &group.counts)?;
    write_notices(connection, tally.last_notice, &group.notices, now)?;
    transaction.commit()
}

pub(crate) fn write_cursor(connection: &Connection, source: &str, key: &str, value: &[u8]) -> Result<usize> {
    let crc = checksum(&[source.as_bytes(), key.as_bytes(), value]);
    connection
        .prepare_cached("REPLACE INTO cursors VALUES (?,?,?,?)")?
        .execute(params![source, key, value, crc])
}

fn write_streams(rows: &mut Rows<'_>, group: &CommitGroup, fence: &Fence) -> Result<()> {
    for (id, entry) in group.streams.iter().filter(|(id, entry)| !fence.covers_stream(**id, entry.as_ref())) {
        match entry {
            Some((source, checkpoint)) => write_stream(rows, source, checkpoint)?,
            None => rows.write(Table::Streams, &[Integer(*id)])?,
        };
    }
    Ok(())
}

pub(crate) fn write_stream(rows: &mut Rows<'_>, source: &str, checkpoint: &Checkpoint) -> Result<()> {
    let Checkpoint { stream, row, state, .. } = checkpoint;
    let values = [
        Integer(stream.0 as i64),
        Text(source),
        Text(&row.node),
        Text(&row.kind),
        Text(&row.file),
        Integer(row.offset as i64),
        Integer(row.size as i64),
        Integer(row.records as i64),
        Text(row.status.as_str()),
        Integer(row.updated_ns),
        row.error.as_deref().map_or(Null, Text),
        Text(&row.index),
        Text(&row.host),
        Text(row.holder.as_str()),
        Blob(state),
        Integer(stream_checksum(source, checkpoint).into()),
    ];
    rows.write(Table::Streams, &values)
}

fn write_counts(connection: &Connection, before: &Ledger, added: &Ledger) -> Result<()> {
    for (key, counts) in &added.inputs {
        let sum = before.inputs.get(key).map_or(*counts, |before| before.plus(counts));
        connection.prepare_cached("REPLACE INTO inputs VALUES (?,?,?,?,?,?,?,?)")?.execute(params![
            key.0,
            key.1,
            sum.read as i64,
            sum.filtered as i64,
            sum.unparsed as i64,
            sum.dropped as i64,
            sum.read_bytes as i64,
            sum.lost_bytes,
        ])?;
    }
    let destinations = added.destinations.iter().map(|(name, counts)| {
        (name.as_str(), before.destinations.get(name).map_or(*counts, |before| before.plus(counts)))
    });
    let overall = (added.overall != DestinationCounts::default())
        .then(|| (OVERALL, before.overall.plus(&added.overall)));
    for (name, sum) in destinations.chain(overall) {
        let mut replace = connection.prepare_cached("REPLACE INTO destinations VALUES (?,?,?,?)")?;
        replace.execute(params![name, sum.accepted as i64, sum.delivered as i64, sum.dropped as i64])?;
    }
    Ok(())
}

fn write_notices(connection: &Connection, last: i64, notices: &[Notice], now: Timestamp) -> Result<()> {
    fn shorten(text: &str) -> &str {
        &text[..text.floor_char_boundary(NOTICE_TEXT_BYTES)]
    }
    if notices.is_empty() {
        return Ok(());
    }
    let expired = last + notices.len() as i64 - NOTICE_HISTORY as i64;
    let mut replace = connection.prepare_cached("REPLACE INTO notices VALUES (?,?,?,?,?)")?;
    for (id, notice) in (last + 1..).zip(notices).filter(|(id, _)| *id > expired) {
        let kind = notice.kind.as_str();
        replace.execute(params![
            id,
            now.as_nanos(),
            kind,
            shorten(&notice.subject),
            shorten(&notice.message)
        ])?;
    }
    for (which, kept) in [("kind = 'feed'", FEED_NOTICE_HISTORY), ("true", NOTICE_HISTORY as i64)] {
        let newest_expired =
            format!("SELECT id FROM notices WHERE {which} ORDER BY id DESC LIMIT 1 OFFSET ?");
        let delete = format!("DELETE FROM notices WHERE {which} AND id <= ({newest_expired})");
        connection.prepare_cached(&delete)?.execute([kept])?;
    }
    Ok(())
}
