//! Queries and inserts, and what their errors mean for the pipeline.

use base64::prelude::{BASE64_STANDARD, Engine};
use fishweir_event::{Fault, FaultKind};

use super::Table;
use crate::http::{Client, Reply};

const REPLY_LIMIT_BYTES: u64 = 256 << 20;

/// The error codes that blame a row's values, with their names.
const BAD_ROW: [(u32, &str); 12] = [
    (6, "CANNOT_PARSE_TEXT"),
    (38, "CANNOT_PARSE_DATE"),
    (41, "CANNOT_PARSE_DATETIME"),
    (72, "CANNOT_PARSE_NUMBER"),
    (131, "TOO_LARGE_STRING_SIZE"),
    (321, "VALUE_IS_OUT_OF_RANGE_OF_DATA_TYPE"),
    (376, "CANNOT_PARSE_UUID"),
    (395, "FUNCTION_THROW_IF_VALUE_IS_NON_ZERO"),
    (469, "VIOLATED_CONSTRAINT"),
    (675, "CANNOT_PARSE_IPV4"),
    (676, "CANNOT_PARSE_IPV6"),
    (691, "UNKNOWN_ELEMENT_OF_ENUM"),
];

#[derive(Clone)]
pub(super) struct Session(pub(super) Client);

impl Session {
    pub(super) fn new(table: &Table) -> Result<Self, Fault> {
        let basic = || {
            let password = table.password.as_ref().map_or("", |password| password.expose());
            let pair = format!("{}:{password}", table.user.as_deref().unwrap_or("default"));
            format!("Basic {}", BASE64_STANDARD.encode(pair))
        };
        let authorization = (table.user.is_some() || table.password.is_some()).then(basic);
        Client::new(&table.endpoint, authorization).map(Self)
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

    /// Inserts `blocks`, unless the table remembers `token`.
    pub(super) fn insert(&self, sql: &str, token: &str, blocks: &[u8]) -> Result<(), Fault> {
        let query = [
            ("query", sql),
            ("insert_deduplication_token", token),
            ("insert_deduplicate", "1"),
            // The reply must mean that the rows are in the table.
            ("async_insert", "0"),
            ("insert_distributed_sync", "1"),
            // Old logs can span any number of partitions.
            ("max_partitions_per_insert_block", "0"),
        ];
        let reply = self.post(&query, (Some("zstd"), blocks))?;
        if is_done(&reply) {
            return Ok(());
        }
        // The server's own message quotes the row.
        let cause = match BAD_ROW.iter().find(|(code, _)| Some(*code) == error_code(&reply)) {
            Some((code, name)) => format!("error {code}, {name}"),
            None if reply.status == 413 => "HTTP 413: it is too large".to_owned(),
            None => return Err(self.fault(&reply)),
        };
        Err(Fault::new(FaultKind::Rejected, cause))
    }

    fn post(&self, query: &[(&str, &str)], (encoding, body): (Option<&str>, &[u8])) -> Result<Reply, Fault> {
        // Without it, an error can come after a status of 200.
        let query = [query, &[("wait_end_of_query", "1")]].concat();
        self.0.post("/", &query, &[("content-encoding", encoding)], body, REPLY_LIMIT_BYTES)
    }

    fn fault(&self, reply: &Reply) -> Fault {
        match reply.status {
            200 if error_code(reply).is_none() => {
                self.0.refusal("the reply is not one of ClickHouse's".into())
            }
            408 | 429 | 500.. | 200 => Fault::new(FaultKind::Temporary, reply.excerpt()),
            _ => self.0.refusal(reply.excerpt()),
        }
    }
}

fn is_done(reply: &Reply) -> bool {
    reply.status == 200 && reply.body.is_empty()
}

/// The number in `Code: 469. DB::Exception: ...`.
fn error_code(reply: &Reply) -> Option<u32> {
    let digits = reply.body.strip_prefix(b"Code: ")?.split(|byte| !byte.is_ascii_digit()).next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}
