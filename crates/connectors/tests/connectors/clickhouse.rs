//! The tokens. What the server makes of the SQL and the blocks is for the services tests.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use fishweir_connectors::clickhouse::{ClickHouseSink, Table};
use fishweir_connectors::{Endpoint, Secret};
use fishweir_event::{Batch, NoticeKind};

use crate::server::{Reply, serve};
use crate::site::{Site, batch};

const DEDUPLICATING: &str = "MergeTree ORDER BY time SETTINGS non_replicated_deduplication_window = 100";

/// The inflated body of each insert that was kept, by its token.
type Inserts = Arc<Mutex<HashMap<String, Vec<u8>>>>;

/// `answer` is given the number of each insert and its body, and says whether it is kept and what is replied.
fn table(definition: &'static str, answer: fn(usize, &[u8]) -> (bool, Reply)) -> (Endpoint, Inserts) {
    let (inserts, mut count) = (Inserts::default(), 0);
    let kept = inserts.clone();
    let endpoint = serve(move |request| {
        assert_eq!(request.headers["authorization"], "Basic YW5uOnNlc2FtZQ==");
        if let Some(token) = request.parameter("insert_deduplication_token") {
            let body = zstd::decode_all(&request.body[..]).unwrap();
            count += 1;
            let (is_kept, reply) = answer(count, &body);
            if is_kept {
                assert_eq!(*kept.lock().unwrap().entry(token.to_owned()).or_insert(body.clone()), body);
            }
            return reply;
        }
        let columns = "time received host source sourcetype index message fields stream position flags";
        let sql = String::from_utf8(request.body).unwrap();
        Some((
            200,
            match sql {
                _ if sql.contains("system.tables") => format!(r#"["MergeTree", "{definition}"]"#),
                _ if sql.contains("system.columns") => {
                    columns.split(' ').map(|it| format!("[\"{it}\"]\n")).collect()
                }
                _ => r#"["0"]"#.to_owned(),
            },
        ))
    });
    (endpoint, inserts)
}

fn sink_to(endpoint: &Endpoint) -> ClickHouseSink {
    let mut table = Table::new(endpoint.clone(), "logs");
    (table.user, table.password) = (Some("ann".into()), Secret::new("sesame").ok());
    ClickHouseSink::new(table).unwrap()
}

fn done() -> Reply {
    Some((200, String::new()))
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
    let (endpoint, inserts) = table(DEDUPLICATING, |count, _| (true, done().filter(|_| count % 2 == 0)));
    let report = Site::new().send(&batches(20), sink_to(&endpoint)).unwrap();
    assert_eq!(copies(&inserts, 80), [1; 80]);
    assert!(!report.has_failures());
}

#[test]
fn the_same_events_sent_from_another_state_are_not_dropped() {
    let (endpoint, inserts) = table(DEDUPLICATING, |_, _| (true, done()));
    for _ in 0..2 {
        Site::new().send(&batches(1), sink_to(&endpoint)).unwrap();
    }
    assert_eq!(copies(&inserts, 4), [2; 4]);
}

#[test]
fn a_row_that_breaks_a_constraint_is_set_aside_and_never_quoted() {
    let (endpoint, inserts) =
        table(DEDUPLICATING, |_, body| match String::from_utf8_lossy(body).contains("<event 5>") {
            true => (false, Some((500, "Code: 469. DB::Exception: Column values: '<event 5>'".to_owned()))),
            false => (true, done()),
        });
    let site = Site::new();
    let report = site.send(&batches(2), sink_to(&endpoint)).unwrap();
    assert_eq!(
        (copies(&inserts, 8), site.dead_letters()),
        (vec![1, 1, 1, 1, 1, 0, 1, 1], vec!["<event 5>".into()])
    );
    let said = format!("{:?}", report.notices);
    assert!(said.contains("VIOLATED_CONSTRAINT") && !said.contains("<event"), "{said}");
}

#[test]
fn a_table_that_does_not_deduplicate_is_reported() {
    let (endpoint, _) =
        table("MergeTree ORDER BY time SETTINGS index_granularity = 8192", |_, _| (true, done()));
    let notices = Site::new().send(&batches(1), sink_to(&endpoint)).unwrap().notices;
    assert!(
        matches!(&notices[..], [it] if it.kind == NoticeKind::Note && it.message.contains("does not deduplicate"))
    );
}
