//! Queries and inserts, and what their errors mean for the pipeline.

use std::time::Instant;

use fishweir_event::{Fault, FaultKind};
use parking_lot::Mutex;

use super::Table;
use super::diagnosis::{BLAME_ROWS_AFTER, Cause, Diagnosis, Refused};
use crate::fault::temporary;
use crate::http::{Client, Header, Reply};

const REPLY_LIMIT_BYTES: u64 = 256 << 20;

/// What stays the same from one insert to the next.
pub(super) struct Inserts {
    pub(super) sql: String,
    /// A block with every column and no row.
    pub(super) empty_block: Vec<u8>,
    pub(super) diagnosis: Mutex<Diagnosis>,
}

#[derive(Clone)]
pub(super) struct Session(pub(super) Client);

impl Session {
    pub(super) fn new(table: &Table) -> Result<Self, Fault> {
        let (user, password) = (table.user.as_deref(), table.password.as_ref());
        let login = (user.is_some() || password.is_some())
            .then(|| Header::basic(user.unwrap_or("default"), password));
        Client::new(&table.endpoint, login.as_slice()).map(Self)
    }

    /// Runs a statement that gives no rows.
    pub(super) fn execute(&self, sql: &str) -> Result<(), Fault> {
        let reply = self.post(&[], (None, sql.as_bytes()))?;
        if is_done(&reply) { Ok(()) } else { Err(self.fault(&reply)) }
    }

    /// Runs a query of `N` columns, and gives each value as text. It changes no setting, so a read-only
    /// user may run it.
    pub(super) fn select<const N: usize>(
        &self,
        sql: &str,
        parameters: &[(String, String)],
    ) -> Result<Vec<[String; N]>, Fault> {
        // The server reads a parameter as it reads a cell of tab-separated text.
        let escaped = |value: &str| value.replace('\\', r"\\").replace('\t', r"\t").replace('\n', r"\n");
        let owned: Vec<_> =
            parameters.iter().map(|(name, it)| (format!("param_{name}"), escaped(it))).collect();
        let query: Vec<_> = owned.iter().map(|(name, value)| (&**name, &**value)).collect();
        let reply =
            self.post(&query, (None, format!("{sql} FORMAT JSONCompactStringsEachRow").as_bytes()))?;
        let row = |line| serde_json::from_str::<Vec<String>>(line).ok()?.try_into().ok();
        let text = String::from_utf8_lossy(&reply.body);
        let rows = text.lines().map(row).collect::<Option<_>>();
        rows.filter(|_| reply.status == 200).ok_or_else(|| self.fault(&reply))
    }

    /// The year and the month of the server's release, if it gives them.
    pub(super) fn version(&self) -> Result<Option<(u32, u32)>, Fault> {
        // With no format named, since an old server lacks the usual one.
        let reply = self.post(&[], (None, b"SELECT version()"))?;
        if reply.status != 200 {
            return Err(self.fault(&reply));
        }
        let text = String::from_utf8_lossy(&reply.body);
        let mut numbers = text.trim().split('.').map(|number| number.parse().ok());
        Ok(numbers.next().flatten().zip(numbers.next().flatten()))
    }

    /// Inserts `blocks`, which hold `rows`, unless the table remembers `token`.
    pub(super) fn insert(
        &self,
        inserts: &Inserts,
        token: &str,
        rows: u64,
        blocks: &[u8],
    ) -> Result<(), Fault> {
        let reply = self.send(&inserts.sql, token, blocks)?;
        let code = match error_code(&reply) {
            Some(code) => code,
            None if is_done(&reply) => {
                inserts.diagnosis.lock().passed(token);
                return Ok(());
            }
            None if reply.status == 413 => {
                return Err(Fault::new(FaultKind::Rejected, "HTTP 413: it is too large"));
            }
            None => return Err(self.fault(&reply)),
        };
        // If an empty insert fails too, the table is at fault. That error is the one to report, because it cannot
        // quote a row.
        let control = self.send(&inserts.sql, "fishweir-empty", &inserts.empty_block)?;
        if !is_done(&control) {
            return Err(self.fault(&control));
        }
        let message = &String::from_utf8_lossy(&reply.body);
        let error =
            error_name(message).map_or(format!("error {code}"), |name| format!("error {code}, {name}"));
        Err(match inserts.diagnosis.lock().failed(&Refused { code, message, token, rows }, Instant::now()) {
            Cause::Rows => Fault::new(FaultKind::Rejected, error),
            Cause::Server => temporary(error),
            Cause::Unknown => {
                let minutes = BLAME_ROWS_AFTER.as_secs() / 60;
                let advice =
                    format!("a pipeline that keeps running looks for a bad row within {minutes} minutes");
                temporary(format!("{error} ({advice})"))
            }
        })
    }

    fn send(&self, sql: &str, token: &str, blocks: &[u8]) -> Result<Reply, Fault> {
        let query = [
            ("query", sql),
            ("insert_deduplication_token", token),
            ("insert_deduplicate", "1"),
            ("deduplicate_blocks_in_dependent_materialized_views", "1"),
            // The reply must mean that the rows are in the table.
            ("async_insert", "0"),
            ("insert_distributed_sync", "1"),
            // Old logs can span any number of partitions.
            ("max_partitions_per_insert_block", "0"),
        ];
        self.post(&query, (Some("zstd"), blocks))
    }

    fn post(&self, query: &[(&str, &str)], (encoding, body): (Option<&str>, &[u8])) -> Result<Reply, Fault> {
        // Without this setting, an error can follow a status of 200.
        let query = [query, &[("wait_end_of_query", "1")]].concat();
        self.0.post("/", &query, &[("content-encoding", encoding)], body, REPLY_LIMIT_BYTES)
    }

    fn fault(&self, reply: &Reply) -> Fault {
        match reply.status {
            200 if error_code(reply).is_none() => {
                self.0.refusal("the reply is not one of ClickHouse's".into())
            }
            200 => temporary(self.0.excerpt(reply)),
            _ => self.0.fault(reply),
        }
    }
}

fn is_done(reply: &Reply) -> bool {
    reply.status == 200 && reply.body.is_empty()
}

/// The error code from the header, or else from a body such as `Code: 469. DB::Exception: ...`.
fn error_code(reply: &Reply) -> Option<u32> {
    let in_body = || {
        let digits = reply.body.strip_prefix(b"Code: ")?.split(|byte| !byte.is_ascii_digit()).next()?;
        str::from_utf8(digits).ok()
    };
    reply.header("x-clickhouse-exception-code").or_else(in_body)?.parse().ok()
}

/// The name in `... (VIOLATED_CONSTRAINT) (version 26.3.1)`. Anything before it can be a row's text.
fn error_name(text: &str) -> Option<&str> {
    let text = text.rsplit_once(" (version ").map_or(text.trim_end(), |(text, _)| text);
    let (_, name) = text.strip_suffix(')')?.rsplit_once(". (")?;
    let is_name = name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
    is_name.then_some(name)
}
