//! The sources in AWS, against services that follow its models and fail on request.

mod bucket;
mod credentials;
mod destination;
mod late_logs;
mod metadata;
mod objects;
mod queue;
mod windows;

use std::collections::HashMap;

use fishweir_connectors::Secret;
use fishweir_connectors::aws::{Aws, Keys};
use fishweir_connectors::jobs::{Job, Scheduled};
use fishweir_engine::Report;
use fishweir_event::{EventId, Metadata, Timestamp};
use fishweir_test_support::http::{Response, Server};
use fishweir_testkit::Collector;

use crate::fixture::Fixture;

/// Settings that reach only `server`, and ignore this machine's own AWS settings.
fn without_keys(server: &Server, variables: &[(&str, &str)]) -> Aws {
    let mut environment = HashMap::from([("AWS_EC2_METADATA_DISABLED".to_owned(), "true".to_owned())]);
    environment.extend(variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
    let mut aws = Aws::default();
    (aws.region, aws.endpoint) = (Some("eu-west-1".to_owned()), Some(server.url.clone()));
    (aws.sts_endpoint, aws.environment) = (Some(server.url.clone()), Some(environment));
    aws
}

fn aws(server: &Server) -> Aws {
    let mut aws = without_keys(server, &[]);
    aws.keys = Some(Keys::new("dummy", Secret::new("sesame").unwrap()));
    aws
}

fn now_ms() -> i64 {
    Timestamp::now().as_nanos() / 1_000_000
}

fn xml_error(status: u16, code: &str) -> Response {
    Response::new(status, format!("<Error><Code>{code}</Code><Message>as asked</Message></Error>"))
}

fn json_error(code: &str) -> Response {
    Response::json(400, serde_json::json!({"__type": format!("com.amazonaws#{code}"), "message": "as asked"}))
}

#[derive(Debug)]
struct Delivered {
    id: EventId,
    time: Timestamp,
    text: String,
    labels: Metadata,
    log_stream: Option<String>,
}

struct Ingested {
    events: Vec<Delivered>,
    report: Report,
}

impl Ingested {
    /// In order of their text, since workers finish in any order.
    fn texts(&self) -> Vec<&str> {
        let mut texts: Vec<_> = self.events.iter().map(|event| event.text.as_str()).collect();
        texts.sort_unstable();
        texts
    }

    /// The texts of a run in which nothing failed.
    #[track_caller]
    fn clean_texts(&self) -> Vec<&str> {
        assert!(!self.report.has_failures(), "{}", self.notices());
        self.texts()
    }

    fn notices(&self) -> String {
        self.report.notices.iter().map(|notice| format!("{}: {notice}\n", notice.kind.as_str())).collect()
    }

    #[track_caller]
    fn assert_one_error(&self, words: &str) {
        let notices = self.notices();
        assert!(notices.matches("error: ").count() == 1 && notices.contains(words), "{notices}");
    }
}

/// Runs `job` once in a new pipeline, as after a restart.
fn ingest(fixture: &Fixture, job: impl Job) -> Ingested {
    ingest_source(fixture, Scheduled::new("job", job))
}

fn ingest_source(fixture: &Fixture, source: Scheduled) -> Ingested {
    let collector = Collector::new();
    let report = fixture.builder().source(source).sink(collector.clone()).run_to_end().unwrap();
    let events = collector.events().into_iter().map(|event| Delivered {
        id: event.id(),
        time: event.time(),
        text: event.text().into_owned(),
        labels: event.metadata().clone(),
        log_stream: event.field("log_stream").map(|value| value.text().into_owned()),
    });
    Ingested { events: events.collect(), report }
}
