//! The console as a client sees it, over a socket. The pages are tested in `tests/browser`.
#![allow(clippy::unwrap_used, reason = "these are tests")]

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use fishweir_console::{Console, ConsoleError, RunningConsole, Secret};
use fishweir_engine::{Pipeline, Push};
use fishweir_event::{Changes, Checkpoint, Metadata, StreamId, Timestamp};
use fishweir_offsets::{Row, Status};
use fishweir_store::{CommitGroup, JobHistory, JobInbox, StateWriter, Trigger};
use serde_json::{Value, json};
use tempfile::TempDir;

const HOST_HEADER: &str = "Host: localhost";
const POST_HEADERS: &str = "Host: localhost\r\nContent-Type: application/json";

struct Fixture {
    console: RunningConsole,
    dir: TempDir,
}

impl Fixture {
    /// One event of the feed `main:app`, and 60 files on the node `n1`, of which 5 were completed long ago.
    fn new(configure: impl FnOnce(Console) -> Console) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (source, pusher) = Push::new(Metadata::new("web1", "checkout", "app"));
        let pipeline = Pipeline::builder(dir.path()).source(source).spawn().unwrap();
        pusher.send("order placed").unwrap();
        pipeline.shutdown().unwrap();

        let (mut group, mut changes) = (CommitGroup::new(), Changes::default());
        changes.checkpoints.extend((0..60).map(|id| {
            let status = if id < 5 { Status::Complete } else { Status::InProgress };
            let row = Row::new("n1", "app", format!("/logs/{id:02} é.log"), status, 0);
            Checkpoint { stream: StreamId(id), range: 0..0, row, state: Vec::new() }
        }));
        group.add("files@n1", "n1", 0, &mut changes);
        StateWriter::open(&dir).unwrap().commit(&group, Timestamp::now()).unwrap();
        let console = configure(Console::new(&dir).address(([127, 0, 0, 1], 0).into())).spawn().unwrap();
        Self { console, dir }
    }

    /// The status, the head and the body of the answer to `request`, which is a method and a path.
    fn send(&self, request: &str, headers: &str, body: &str) -> (u16, String, String) {
        let (mut stream, mut answer) = (TcpStream::connect(self.console.address()).unwrap(), String::new());
        let framing = format!("Connection: close\r\nContent-Length: {}", body.len());
        let text = format!("{request} HTTP/1.1\r\n{headers}\r\n{framing}\r\n\r\n{body}");
        stream.write_all(text.as_bytes()).unwrap();
        // A refusal may reset the connection, once it has been sent.
        let _ = stream.read_to_string(&mut answer);
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), head.to_owned(), body.to_owned())
    }

    fn status(&self, request: &str, headers: &str) -> u16 {
        self.send(request, headers, "").0
    }

    fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.send(&format!("GET {path}"), HOST_HEADER, "").2).unwrap()
    }

    /// The headers of a change, with the token from the state folder if there is one.
    fn change_headers(&self) -> String {
        let token = std::fs::read_to_string(self.dir.path().join("console-token")).unwrap_or_default();
        format!("{POST_HEADERS}\r\nAuthorization: Bearer {}", token.trim())
    }

    fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        let (status, _, body) = self.send(&format!("POST {path}"), &self.change_headers(), &body.to_string());
        (status, serde_json::from_str(&body).unwrap())
    }
}

#[test]
fn any_address_but_loopback_needs_a_token() {
    let refused = Console::new("state").address(([0, 0, 0, 0], 0).into()).spawn();
    assert!(matches!(refused, Err(ConsoleError::NeedsToken(_))));
}

#[test]
fn with_a_token_only_the_empty_pages_and_the_health_check_are_open() {
    let fixture = Fixture::new(|console| console.token(Secret::new("sesame").unwrap()));
    assert_eq!(
        ["GET /", "GET /app.js", "GET /healthz"].map(|request| fixture.status(request, HOST_HEADER)),
        [200; 3]
    );
    for request in ["GET /metrics", "GET /api/overview", "GET /api/offsets", "GET /api/feeds"] {
        let with = |value| fixture.status(request, &format!("{HOST_HEADER}\r\nAuthorization: {value}"));
        assert_eq!(fixture.status(request, HOST_HEADER), 401);
        assert_eq!(["Bearer sesam", "Basic  sesame", "bearer sesame"].map(with), [401, 401, 200]);
    }
    assert_eq!(fixture.post("/api/offsets/clear", &json!({ "node": "n1" })).0, 401);
}

#[test]
fn every_change_needs_the_token_in_the_state_folder_and_one_that_others_could_read_is_replaced() {
    let fixture = Fixture::new(|console| console);
    let wrong = format!("{POST_HEADERS}\r\nAuthorization: Bearer {}", "0".repeat(64));
    for path in ["offsets/clear", "offsets/reset", "nodes/forget", "feed/ack", "feed/unack", "jobs/run"] {
        let with = |headers| fixture.status(&format!("POST /api/{path}"), headers);
        assert_eq!([POST_HEADERS, &wrong, &fixture.change_headers()].map(with), [401, 401, 400], "{path}");
    }
    let (link, file) = (fixture.console.link().unwrap(), fixture.dir.path().join("console-token"));
    std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o644)).unwrap();
    assert_eq!(fixture.post("/api/nodes/forget", &json!({ "node": "n1" })).0, 401);
    assert_ne!(fixture.console.link().unwrap(), link);
    assert_eq!(fixture.post("/api/nodes/forget", &json!({ "node": "n1" })).1["removed"], 60);
    assert_eq!(fixture.get("/api/overview")["nodes"], json!([]));
}

#[test]
fn a_node_is_chosen_by_its_whole_name_and_is_up_only_while_it_is_checked() {
    let fixture = Fixture::new(|console| console);
    let matched = |query| fixture.get(&format!("/api/offsets?window=all&{query}"))["matched"].clone();
    assert_eq!(["device=n", "node=n", "node=n1", "id=5,6,ff"].map(matched), [60, 0, 60, 2]);
    let is_up = || fixture.send("GET /metrics", HOST_HEADER, "").2.contains("fishweir_node_up{");
    let state = StateWriter::open(&fixture.dir).unwrap();
    assert!(!is_up());
    state.resume("files@n1").unwrap();
    assert!(is_up());
    assert_eq!(fixture.post("/api/nodes/forget", &json!({ "node": "n1" })).0, 409);
    drop(state);
    let _next = StateWriter::open(&fixture.dir).unwrap();
    assert!(!is_up());
}

#[test]
fn other_sites_can_neither_read_nor_change_anything() {
    let fixture = Fixture::new(|console| console.host("logs.example"));
    let under = |host| fixture.status("GET /api/offsets", &format!("Host: {host}"));
    assert_eq!(["127.0.0.1:80", "[::1]:80", "LOCALHOST:80", "logs.example"].map(under), [200; 4]);
    assert_eq!(["evil.example", "localhost.evil.example", "127.0.0.1.evil.example", ""].map(under), [403; 4]);

    let clear = |headers: &str| fixture.send("POST /api/offsets/clear", headers, r#"{"node":"n1"}"#).0;
    let headers = fixture.change_headers();
    for origin in ["http://evil.example", "null", "http://localhost:81", "http://localhost.evil.example"] {
        assert_eq!(clear(&format!("{headers}\r\nOrigin: {origin}")), 403, "{origin}");
    }
    assert_eq!(clear(&headers.replace("application/json", "text/plain")), 415);
    assert_eq!(fixture.status("GET /api/offsets/clear?node=n1", HOST_HEADER), 405);
    assert_eq!(fixture.get("/api/offsets")["total"], 60);
    assert_eq!(clear(&format!("{headers}\r\nOrigin: http://localhost")), 200);
    assert!(fixture.send("GET /", HOST_HEADER, "").1.contains("content-security-policy: default-src 'none'"));
}

#[test]
fn offsets_come_fifty_at_a_time_within_the_window() {
    let fixture = Fixture::new(|console| console);
    let page = fixture.get("/api/offsets");
    assert_eq!([&page["matched"], &page["outside_window"], &page["total"]], [55, 5, 60]);
    assert_eq!((page["rows"].as_array().unwrap().len(), &page["types"]), (50, &json!(["app"])));
    let last = fixture.get("/api/offsets?window=all&sort=file&reverse=true&skip=59&status=");
    assert_eq!(last["rows"][0]["file"], "/logs/00 é.log");
    assert_eq!(fixture.get("/api/offsets?file=7+%C3%89")["matched"], 6);

    let id = &last["rows"][0]["id"];
    assert_eq!(fixture.post("/api/offsets/reset", &json!({ "id": id })).1["status"], "CLEARED");
    assert_eq!(fixture.post("/api/offsets/clear", &json!({ "node": "n1" })).1["removed"], 60);
    assert_eq!(fixture.post("/api/offsets/reset", &json!({ "id": id })).0, 404);
}

#[test]
fn a_bad_request_is_told_what_is_wrong() {
    let fixture = Fixture::new(|console| console);
    for (path, cause) in [
        ("/api/offsets?sort=colour", "sort: \"colour\" is not a column"),
        ("/api/offsets?window=soon", "window: expected"),
        ("/api/offsets?limit=10001", "limit: the most is 10000"),
        ("/api/offsets?skip=-1", "skip: "),
        ("/api/offsets?flie=x", "\"flie\" is no parameter"),
        ("/api/feeds?state=blue", "state: "),
        ("/api/feed?kind=host&name=none", "there is no host feed"),
    ] {
        assert!(fixture.get(path)["error"].as_str().unwrap().starts_with(cause), "{}", fixture.get(path));
    }
    assert_eq!(fixture.get(&format!("/api/offsets?skip={}", usize::MAX))["rows"], json!([]));
    assert_eq!(fixture.post("/api/offsets/clear", &json!({ "node": "n1", "file": "x" })).0, 400);
    assert_eq!(fixture.post("/api/offsets/clear", &json!({ "node": "x".repeat(64 << 10) })).0, 413);
}

#[test]
fn a_feed_is_listed_with_its_volume_and_can_be_acknowledged() {
    let fixture = Fixture::new(|console| console);
    let volume = fixture.get("/api/feeds?name=APP")["rows"][0]["volume"].clone();
    assert_eq!(volume.as_array().unwrap().iter().filter_map(Value::as_u64).sum::<u64>(), 1);
    let feed = json!({ "kind": "source", "name": "main:app" });
    assert_eq!(fixture.post("/api/feed/ack", &json!({ "feed": feed, "for_s": u64::MAX })).0, 400);
    fixture.post("/api/feed/ack", &json!({ "feed": feed, "for_s": 3600, "note": "known" }));
    assert_eq!(fixture.get("/api/feed?kind=source&name=main:app")["ack"]["note"], "known");
    assert_eq!(fixture.post("/api/feed/unack", &json!({ "feed": feed })).1["ack"], Value::Null);
}

#[test]
fn the_overview_the_metrics_and_the_health_check_agree() {
    let fixture = Fixture::new(|console| console);
    let overview = fixture.get("/api/overview");
    assert_eq!(
        [&overview["ledger"]["delivered"], &overview["queue"]["events"], &overview["nodes"][0]["files"]],
        [1, 1, 60]
    );
    let metrics = fixture.send("GET /metrics", HOST_HEADER, "").2;
    for line in
        ["fishweir_running 0", "fishweir_queue_events 1", r#"fishweir_node_files{device="n1",node="n1"} 60"#]
    {
        assert!(metrics.lines().any(|found| found == line), "{metrics}");
    }
    let health = fixture.get("/healthz");
    assert_eq!([&health["status"], &health["running"]], [&json!("ok"), &json!(false)]);
}

#[test]
fn the_alert_rules_name_only_metrics_that_exist() {
    let metrics = Fixture::new(|console| console).send("GET /metrics", HOST_HEADER, "").2;
    let rules = include_str!("../prometheus/alerts.yml");
    let words = rules.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let names: Vec<_> = words.filter(|word| word.starts_with("fishweir_")).collect();
    assert!(names.contains(&"fishweir_destination_error_info"));
    for name in names {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "{name}");
    }
    let series = r#"fishweir_governor_state{state="limiting"}"#;
    assert!(rules.contains(series) && metrics.contains(series));
}

#[test]
fn a_full_store_is_unhealthy() {
    let fixture = Fixture::new(|console| console);
    let (source, _pusher) = Push::new(Metadata::new("web1", "checkout", "app"));
    let queue = serde_json::from_value(json!({ "limit": "1 events" })).unwrap();
    Pipeline::builder(fixture.dir.path()).source(source).queue(queue).spawn().unwrap().shutdown().unwrap();
    assert_eq!(fixture.status("GET /healthz", HOST_HEADER), 503);
}

#[test]
fn a_missing_state_is_unhealthy() {
    let dir = tempfile::tempdir().unwrap();
    let console = Console::new(&dir).address(([127, 0, 0, 1], 0).into()).spawn().unwrap();
    let fixture = Fixture { console, dir };
    assert_eq!(fixture.status("GET /healthz", HOST_HEADER), 503);
    assert!(fixture.get("/api/overview")["error"].as_str().unwrap().contains("no fishweir state"));
}

#[test]
fn a_job_is_listed_and_can_be_run_only_while_a_pipeline_has_it() {
    let fixture = Fixture::new(|console| console);
    let (mut history, now) = (JobHistory::resume(&mut Vec::new(), "test", "hourly", 2), Timestamp::default());
    let (mut group, mut changes) = (CommitGroup::new(), Changes::default());
    history.begin(Trigger::Start, now);
    history.save(Some(Timestamp::from_nanos(3_600_000_000_000)), now, &mut changes);
    group.add("my/audit", "my/audit", 0, &mut changes);
    StateWriter::open(&fixture.dir).unwrap().commit(&group, now).unwrap();

    let (request, job) =
        (json!({ "name": "my/audit" }), || fixture.get("/api/jobs?name=AUD")["rows"][0].clone());
    assert_eq!((&job()["next_run"], &job()["last_run"]["outcome"]), (&Value::Null, &json!("interrupted")));
    assert_eq!(fixture.post("/api/jobs/run", &request).0, 409);
    assert_eq!(fixture.post("/api/jobs/run", &json!({ "name": "other" })).0, 404);

    let inbox = JobInbox::open(fixture.dir.path(), "my/audit").unwrap();
    assert_eq!(job()["next_run"], "1970-01-01T01:00:00Z");
    assert_eq!(fixture.get("/api/job?name=my%2Faudit")["history"][0]["outcome"], "running");
    assert!(
        fixture
            .send("GET /metrics", HOST_HEADER, "")
            .2
            .contains("fishweir_job_running{source=\"my/audit\"} 1")
    );
    assert_eq!(fixture.post("/api/jobs/run", &request).0, 200);
    assert_eq!([inbox.take_request(), inbox.take_request()], [true, false]);
}
