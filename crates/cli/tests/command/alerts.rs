//! Alerts through kills and reloads, and in Alertmanager's format.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fishweir_test_support::eventually;
use fishweir_test_support::http::{Response, Server};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::feeds::log;
use crate::workdir::Workdir;

/// Only source feeds go red, and at the first check.
const FEEDS: &str = "feeds = { latency = '1d', source_delay = '1h', check_every = '1s' }\n";
const HOOK: &str = "[[feed_hook]]\ncommand = ['tee', '-a', 'alerts']\n";

fn alerts(dir: &Workdir, keys: [&str; 3]) -> Value {
    let text = fs::read_to_string(dir.path("alerts")).unwrap_or_default();
    let alerts = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    alerts.map(|alert| json!(keys.map(|key| &alert[key]))).collect()
}

#[test]
fn an_alert_that_was_waiting_at_a_kill_is_sent_by_the_next_run_and_by_no_later_one() {
    let (dir, is_up) = (Workdir::new(), Arc::new(AtomicBool::new(false)));
    let answers = is_up.clone();
    let server =
        Server::start(move |_| Response::new(if answers.load(Ordering::SeqCst) { 200 } else { 503 }, ""));
    dir.append("c.toml", format!("{FEEDS}[[feed_hook]]\nurl = '{}'\n", server.url));
    log(&dir, "logs/app.log", 2);
    let mut run = dir.start("run logs -c c.toml");
    eventually(|| !server.requests().is_empty());
    run.signal(Signal::KILL);
    run.wait();

    is_up.store(true, Ordering::SeqCst);
    let before = server.requests().len();
    dir.ok("ingest logs -c c.toml");
    let requests = server.requests();
    assert!(requests.len() > before && requests.iter().all(|it| it.body == requests[0].body));
    let alert = requests[0].json();
    assert_eq!([&alert["topic"], &alert["name"], &alert["state"]], ["feed", "main:app", "red"]);
    dir.ok("ingest logs -c c.toml");
    assert_eq!(server.requests().len(), requests.len());
    dir.ok("verify");
}

#[test]
fn a_failed_reload_alerts_until_one_succeeds() {
    let (dir, config) = (Workdir::new(), format!("monitor_feeds = false\n{HOOK}"));
    dir.append("c.toml", &config);
    let run = dir.start("run logs -c c.toml");
    eventually(|| dir.read("stderr").contains("following"));
    let mut wanted = Vec::new();
    for (text, state) in [("nonsense = 1", "red"), (&config, "green")] {
        fs::write(dir.path("c.toml"), text).unwrap();
        run.signal(Signal::HUP);
        wanted.push(json!(["reload", "config", state]));
        eventually(|| alerts(&dir, ["topic", "name", "state"]) == json!(wanted));
    }
    assert!(dir.read("alerts").contains("nonsense"));
}

#[test]
fn a_destination_that_fails_an_ingest_alerts_and_so_does_its_recovery() {
    let dir = Workdir::new();
    dir.append("c.toml", format!("{FEEDS}{HOOK}priority = 'critical'\n"));
    log(&dir, "logs/app.log", 2);
    dir.append("out", "in the way");
    dir.run("ingest logs -c c.toml --to file:out/app.log").exits(2, "File exists");
    fs::remove_file(dir.path("out")).unwrap();
    dir.ok("ingest logs -c c.toml --to file:out/app.log");
    let wanted = json!([["destination", "green", "red"], ["destination", "red", "green"]]);
    assert_eq!(alerts(&dir, ["topic", "from", "state"]), wanted);
}

#[test]
fn alertmanager_is_told_what_fires_by_each_run_and_then_that_it_has_ended() {
    let (dir, server) = (Workdir::new(), Server::start(|_| Response::new(200, "")));
    let hook =
        format!("[[feed_hook]]\nurl = '{}'\nformat = 'alertmanager'\nlabels.instance = 'here'\n", server.url);
    dir.append("c.toml", format!("{FEEDS}{hook}"));
    log(&dir, "logs/app.log", 2);
    dir.ok("ingest logs -c c.toml");
    let first = server.requests()[0].json()[0].clone();
    let labels = json!({
        "alertname": "FishweirFeed", "instance": "here", "tenant": "default", "kind": "source", "name": "main:app",
        "priority": "medium", "severity": "critical",
    });
    assert_eq!((server.requests()[0].path(), &first["labels"]), ("/api/v2/alerts", &labels));

    let before = server.requests().len();
    let _run = dir.start("run logs -c c.toml");
    eventually(|| server.requests().len() > before);
    let last = || server.requests().last().unwrap().json()[0].clone();
    let has_ended = |alert: &Value| {
        alert["endsAt"].as_str().unwrap().parse::<chrono::DateTime<chrono::Utc>>().unwrap()
            <= chrono::Utc::now()
    };
    assert!(last()["startsAt"] == first["startsAt"] && !has_ended(&last()));
    log(&dir, "logs/app.log", 0);
    eventually(|| has_ended(&last()));
    assert_eq!(last()["labels"], labels);
}

#[test]
fn a_hook_that_cannot_work_is_refused_with_its_line() {
    let alertmanager = "url = 'http://127.0.0.1:1'\nformat = 'alertmanager'";
    let cases = [
        ("command = 'true'\nformat = 'alertmanager'".to_owned(), ":3: format: it goes with a URL"),
        ("command = 'true'\nlabels.team = 'a'".to_owned(), "they go with format"),
        ("command = 'true'\nstates = ['purple']".to_owned(), "purple"),
        ("command = 'true'\ntopics = 'disk'".to_owned(), "disk"),
        (format!("{alertmanager}\nstates = 'green'"), ":4: states: only red and orange fire"),
        (format!("{alertmanager}\nlabels.my-team = 'a'"), "is no label"),
        (format!("{alertmanager}\nlabels.name = 'a'"), "fishweir sets"),
    ];
    for (keys, message) in cases {
        let dir = Workdir::new();
        dir.append("c.toml", format!("[[feed_hook]]\n{keys}"));
        dir.run("ingest logs -c c.toml").exits(2, message);
    }
}
