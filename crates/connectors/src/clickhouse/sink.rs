//! Sends each group of batches as one insert, with a deduplication token that makes a retry harmless.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fishweir_event::sink::{Encoder, Flushed, Route, Setup};
use fishweir_event::{Batch, Fault, FaultKind, Notice, Sink, codec};
use xxhash_rust::xxh3::xxh3_64;

use super::block::Blocks;
use super::session::{Inserts, Session};
use super::table::quoted;
use super::{Table, schema};
use crate::fault::misconfigured;

const MARK_VERSION: u8 = 1;
/// Each insert makes a part, and ClickHouse asks for no more than about one a second unless they are large.
const LINGER: Duration = Duration::from_secs(1);

/// Inserts events into a table. If the table deduplicates, no fault or crash repeats a row.
///
/// When it is opened it checks the table's columns, and gives a notice if the table does not deduplicate. A
/// row that the table refuses for its values is [rejected](FaultKind::Rejected).
pub struct ClickHouseSink {
    name: String,
    table: Table,
    session: Session,
    inserts: Arc<Inserts>,
    create_table: bool,
    linger: Duration,
    /// Whether the table's schema has been checked. An insert that fails, other than for its rows, clears it.
    is_checked: Arc<AtomicBool>,
    last_notice: Option<Notice>,
    store_id: u64,
    /// Random, and new whenever the count of events starts again, as it does after a repair.
    series: u64,
    /// How many events of this series came before the open group.
    sent: u64,
    blocks: Blocks,
    scratch: Vec<u8>,
    group: Vec<u8>,
    group_events: u64,
}

impl ClickHouseSink {
    /// A sink called `clickhouse://HOST:PORT/DATABASE/TABLE`.
    ///
    /// # Errors
    ///
    /// [`FaultKind::Config`], if the host or the TLS files cannot be used, or no column takes the message.
    pub fn new(table: Table) -> Result<Self, Fault> {
        if table.columns.message.is_empty() && table.columns.fields.is_empty() {
            return Err(misconfigured("the columns must take the message or the fields"));
        }
        let (mut blocks, mut empty_block) = (Blocks::new(&table.columns)?, Vec::new());
        blocks.encode(&Batch::new(), &mut empty_block)?;
        let columns: Vec<_> = table.columns.present().map(|(_, name)| quoted(name)).collect();
        let sql = format!("INSERT INTO {} ({}) FORMAT Native", table.sql(), columns.join(", "));
        Ok(Self {
            name: table.url(),
            session: Session::new(&table)?,
            inserts: Arc::new(Inserts { sql, empty_block, diagnosis: Default::default() }),
            blocks,
            table,
            create_table: false,
            linger: LINGER,
            is_checked: Arc::default(),
            last_notice: None,
            store_id: 0,
            series: 0,
            sent: 0,
            scratch: Vec::new(),
            group: Vec::new(),
            group_events: 0,
        })
    }

    /// Whether to make the default table if there is none of that name. By default it does not.
    #[must_use]
    pub fn create_table(self, create_table: bool) -> Self {
        Self { create_table, ..self }
    }

    /// How long an insert that is not full waits for more events: one second by default.
    #[must_use]
    pub fn linger(self, linger: Duration) -> Self {
        Self { linger, ..self }
    }

    /// The server drops an insert whose token it has seen, whatever the rows are. The token includes the rows'
    /// hash so that new rows are never dropped, even after the state folder was copied or restored.
    fn token(&self) -> String {
        let Self { store_id, series, sent, .. } = self;
        let (end, hash) = (sent + self.group_events, xxh3_64(&self.group));
        format!("fishweir-{store_id:016x}-{series:016x}-{sent}-{end}-{hash:016x}")
    }
}

/// The series, and the events sent in it.
fn read_mark(mark: &[u8]) -> Option<(u64, u64)> {
    codec::decode_versioned(MARK_VERSION, mark).ok()
}

impl Sink for ClickHouseSink {
    fn name(&self) -> &str {
        &self.name
    }

    fn route(&self) -> Route {
        Route::FixedGroups { linger: self.linger }
    }

    fn set_up(&mut self, setup: &mut Setup) {
        self.store_id = setup.store_id;
        let columns = self.table.columns.clone();
        setup.encode_with(move || Some(Box::new(Blocks::new(&columns).ok()?)));
    }

    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        codec::refuse_later(MARK_VERSION, mark.unwrap_or_default()).map_err(codec::CodecError::into_fault)?;
        (self.series, self.sent) = mark.and_then(read_mark).unwrap_or_else(|| (fastrand::u64(..), 0));
        (self.group, self.group_events) = (Vec::new(), 0);
        if self.is_checked.load(Ordering::Relaxed) {
            return Ok(Vec::new());
        }
        let notice = schema::check(&self.session, &self.table, self.create_table)?;
        self.session.0.mark_working();
        self.is_checked.store(true, Ordering::Relaxed);
        let is_new = std::mem::replace(&mut self.last_notice, notice.clone()) != notice;
        Ok(notice.filter(|_| is_new).into_iter().collect())
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        let mut encoded = std::mem::take(&mut self.scratch);
        self.blocks.encode(batch, &mut encoded)?;
        self.write_encoded(batch, &encoded)?;
        self.scratch = encoded;
        Ok(())
    }

    fn write_encoded(&mut self, batch: &Batch, encoded: &[u8]) -> Result<(), Fault> {
        self.group.extend_from_slice(encoded);
        self.group_events += batch.len() as u64;
        Ok(())
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        let (token, rows) = (self.token(), std::mem::take(&mut self.group_events));
        self.sent += rows;
        let mark = codec::encode_versioned(MARK_VERSION, &(self.series, self.sent))?;
        if self.group.is_empty() {
            return Ok(Flushed { mark, sync: None });
        }
        let (session, inserts, is_checked) =
            (self.session.clone(), self.inserts.clone(), self.is_checked.clone());
        let blocks = std::mem::take(&mut self.group);
        let sync = move || {
            let check_again =
                |fault: &Fault| is_checked.store(fault.kind() == FaultKind::Rejected, Ordering::Relaxed);
            session.insert(&inserts, &token, rows, &blocks).inspect_err(check_again)
        };
        Ok(Flushed { mark, sync: Some(Box::new(sync)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Endpoint;

    #[test]
    fn the_mark_and_the_token_are_stable() {
        let mut sink = ClickHouseSink::new(Table::new(Endpoint::new("127.0.0.1", 8123), "logs")).unwrap();
        let golden = [1, 7, 251, 44, 1];
        (sink.store_id, (sink.series, sink.sent)) = (10, read_mark(&golden).unwrap());
        assert_eq!(sink.flush().unwrap().mark, golden);
        assert!(sink.open(Some(&[2, 7])).unwrap_err().to_string().contains("later version"));
        assert_eq!(sink.token(), "fishweir-000000000000000a-0000000000000007-300-300-2d06800538d394c2");
    }
}
