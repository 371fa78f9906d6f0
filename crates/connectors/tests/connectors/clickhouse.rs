//! Deduplication tokens and refusals. `scripts/test-services` tries the SQL and the blocks on a real server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use fishweir_connectors::clickhouse::{ClickHouseSink, Table};
use fishweir_connectors::{Endpoint, Secret};
use fishweir_event::{Batch, NoticeKind};
use fishweir_test_support::http::Response;

use crate::fixture::{Fixture, batch, serve};

const DEDUPLICATING: &str = "MergeTree ORDER BY time SETTINGS non_replicated_deduplication_window = 100";

/// The inflated body of each insert that was kept, by its token.
type Inserts = Arc<Mutex<HashMap<String, Vec<u8>>>>;

/// `answer` is given the number of each insert and its body, and says whether it is kept and what is replied.
fn table(definition: &'static str, answer: fn(usize, &[u8]) -> (bool, Response)) -> (Endpoint, Inserts) {
    let (inserts, mut count) = (Inserts::default(), 0);
    let kept = inserts.clone();
    let endpoint = serve(move |request| {
        assert_eq!(request.header("authorization"), "Basic YW5uOnNlc2FtZQ==");
        if let Some(token) = request.query("insert_deduplication_token") {
            let body = zstd::decode_all(&request.body[..]).unwrap();
            count += 1;
            let (is_kept, reply) = answer(count, &body);
            if is_kept {
                assert_eq!(*kept.lock().unwrap().entry(token).or_insert(body.clone()), body);
            }
            return reply;
        }
        let columns = "time received host source sourcetype index message fields stream position flags";
        let sql = str::from_utf8(&request.body).unwrap();
        Response::new(
            200,
            match sql {
                _ if sql.contains("dependencies_table") => String::new(),
                _ if sql.contains("system.tables") => format!(r#"["MergeTree", "{definition}"]"#),
                _ if sql.contains("system.columns") => {
                    columns.split(' ').map(|it| format!("[\"{it}\"]\n")).collect()
                }
                _ => r#"["0"]"#.to_owned(),
            },
        )
    });
    (endpoint, inserts)
}

fn sink_to(endpoint: &Endpoint) -> ClickHouseSink {
    let mut table = Table::new(endpoint.clone(), "logs");
    (table.user, table.password) = (Some("ann".into()), Secret::new("sesame").ok());
    ClickHouseSink::new(table).unwrap()
}

fn done() -> Response {
    Response::new(200, "")
}

fn batches(count: u64) -> Vec<Batch> {
    (0..count).map(|at| batch(at * 4, (at * 4..at * 4 + 4).map(|it| format!("<event {it}>")))).collect()
}

/// How often the table has each of the first `events` events.
fn copies(inserts: &Inserts, events: u64) -> Vec<usize> {
    let all: String = inserts.lock().unwrap().values().map(|body| String::from_utf8_lossy(body)).collect();
    (0..events).map(|it| all.matches(&format!("<event {it}>")).count()).collect()
}

#[test]
fn an_insert_whose_reply_is_lost_is_sent_again_with_the_same_token() {
    let (endpoint, inserts) =
        table(DEDUPLICATING, |count, _| (true, if count % 2 == 0 { done() } else { Response::hang_up() }));
    let report = Fixture::new().send(&batches(20), sink_to(&endpoint)).unwrap();
    assert_eq!(copies(&inserts, 80), [1; 80]);
    assert!(!report.has_failures());
}

#[test]
fn the_same_events_sent_from_another_state_are_not_dropped() {
    let (endpoint, inserts) = table(DEDUPLICATING, |_, _| (true, done()));
    for _ in 0..2 {
        Fixture::new().send(&batches(1), sink_to(&endpoint)).unwrap();
    }
    assert_eq!(copies(&inserts, 4), [2; 4]);
}

fn refusal(code: u32, words: &str, name: &str) -> (bool, Response) {
    let message = format!("Code: {code}. DB::Exception: {words}. ({name}) (version 25.8.1 (official build))");
    (false, Response::new(500, message))
}

fn has(body: &[u8], text: &str) -> bool {
    String::from_utf8_lossy(body).contains(text)
}

#[test]
fn a_row_that_keeps_failing_is_dead_lettered_and_never_quoted_whatever_its_code() {
    fn answer<const CODE: u32>(_: usize, body: &[u8]) -> (bool, Response) {
        let words = "'<event 5>. (SECRET)' is bad: while executing 'FUNCTION f(message)'";
        if has(body, "<event 5>") { refusal(CODE, words, "ITS_NAME") } else { (true, done()) }
    }
    for answer in [answer::<469>, answer::<117>, answer::<36>, answer::<4000>] {
        let ((endpoint, inserts), fixture) = (table(DEDUPLICATING, answer), Fixture::new());
        let report = fixture.send(&batches(2), sink_to(&endpoint)).unwrap();
        assert_eq!(
            (copies(&inserts, 8), fixture.dead_letters()),
            (vec![1, 1, 1, 1, 1, 0, 1, 1], vec!["<event 5>".into()])
        );
        let notices = format!("{:?}", report.notices);
        assert!(
            notices.contains(", ITS_NAME") && !notices.contains("<event") && !notices.contains("SECRET"),
            "{notices}"
        );
    }
}

#[test]
fn trouble_of_the_server_or_of_the_whole_table_costs_no_row() {
    let full_disk: fn(usize, &[u8]) -> _ = |count, body| match count < 8 && has(body, "<event") {
        true => refusal(243, "Cannot reserve", "NOT_ENOUGH_SPACE"),
        false => (true, done()),
    };
    let wrong_type: fn(usize, &[u8]) -> _ = |count, _| {
        if count < 9 { refusal(70, "Cannot convert", "CANNOT_CONVERT_TYPE") } else { (true, done()) }
    };
    let unknown_code: fn(usize, &[u8]) -> _ = |count, body| match count < 12 && has(body, "<event") {
        true => refusal(94, "Cannot fsync", "CANNOT_FSYNC"),
        false => (true, done()),
    };
    for answer in [full_disk, wrong_type, unknown_code] {
        let (endpoint, inserts) = table(DEDUPLICATING, answer);
        Fixture::new().send(&batches(1), sink_to(&endpoint)).unwrap();
        assert_eq!(copies(&inserts, 4), [1; 4]);
        assert_eq!(inserts.lock().unwrap().values().filter(|body| has(body, "<event")).count(), 1);
    }
}

#[test]
fn a_server_that_is_too_old_for_the_table_is_refused_by_its_version() {
    for (version, has_table, words) in [
        ("21.8.15.7", true, "fishweir needs ClickHouse 22.2 or later, and the server is 21.8"),
        ("22.12.1.1", false, "the default table needs ClickHouse 23.3"),
        ("23.2.1.1", true, "the column `message`, whose type is not String, needs ClickHouse 23.3"),
    ] {
        let endpoint = serve(move |request| {
            let reply = match &request.body {
                sql if has(sql, "version()") => version,
                sql if has(sql, "system.tables") && has_table => r#"["MergeTree", ""]"#,
                sql if has(sql, "name, type") => r#"["message", "Nullable(String)"]"#,
                sql if has(sql, "system.columns") => r#"["message"]"#,
                _ => "",
            };
            Response::new(200, reply)
        });
        let absent = "time received host source sourcetype index fields stream position flags".split(' ');
        let mut table = Table::new(endpoint, "logs");
        table.columns = serde_json::from_value(absent.map(|part| (part, "")).collect()).unwrap();
        let error = Fixture::new().send(&batches(1), ClickHouseSink::new(table).unwrap().create_table(true));
        assert!(error.unwrap_err().to_string().contains(words), "{words}");
    }
}

#[test]
fn a_table_that_does_not_deduplicate_is_reported() {
    let (endpoint, _) =
        table("MergeTree ORDER BY time SETTINGS index_granularity = 8192", |_, _| (true, done()));
    let notices = Fixture::new().send(&batches(1), sink_to(&endpoint)).unwrap().notices;
    assert!(
        matches!(&notices[..], [it] if it.kind == NoticeKind::Note && it.message.contains("does not deduplicate"))
    );
}
