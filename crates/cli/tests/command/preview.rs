//! Routes in a config, and what `check` and `preview` say of them.

use std::fs::File;
use std::net::TcpListener;

use fishweir_config::Config;
use serde_json::{Value, json};

use crate::workdir::{Output, Workdir, lines};

const SOURCES: &str = "\
[[source]]\nname = 'app'\npaths = ['logs/app.log']\nparser = 'logfmt'\n\
[[source]]\nname = 'web'\npaths = ['logs/web.log']\nparser = 'logfmt'\n";

fn site(rest: &str) -> Workdir {
    let dir = Workdir::new();
    dir.append("logs/app.log", "level=ERROR n=1\nlevel=DEBUG n=2\nlevel=INFO n=3\n");
    dir.append("logs/web.log", "status=503 n=4\nstatus=200 n=5\n");
    dir.append("f.toml", format!("{SOURCES}{rest}"));
    dir
}

#[test]
fn each_destination_gets_what_its_route_takes() {
    let dir = site(
        "[[destination]]\nurl = 'file:errors.log'\nsources = 'app'\nwhere = \"level = 'ERROR'\"\n\
         [[destination]]\nurl = 'store'\nsources = ['web']\n\
         [[destination]]\nurl = 'file:rest.log'\notherwise = true\n",
    );
    let checked =
        dir.run("check -c f.toml").exits(0, "errors.log gets the events of app where level = 'ERROR'");
    assert!(!checked.stderr.contains("nowhere"), "{}", checked.stderr);
    dir.ok("ingest -c f.toml");
    assert_eq!(dir.read("errors.log"), "level=ERROR n=1\n");
    assert_eq!(dir.ok("cat"), dir.read("logs/web.log"));
    assert_eq!(dir.read("rest.log"), "level=DEBUG n=2\nlevel=INFO n=3\n");
}

#[test]
fn leaving_a_source_out_gives_its_routes_and_rules_to_no_other() {
    let dir = site(
        "[[rule]]\nsources = ['web']\ndrop = true\n\
         [[destination]]\nurl = 'file:web.log'\nsources = ['web']\n\
         [[destination]]\nurl = 'store'\notherwise = true\n",
    );
    let mut config = Config::load(dir.path("f.toml")).unwrap();
    config.retain_sources(|source| source.name() == Some("app"));
    config.builder(dir.path("state")).unwrap().run_to_end().unwrap();
    assert_eq!(dir.ok("cat"), dir.read("logs/app.log"));
}

#[test]
fn a_mistake_in_a_route_is_refused_with_its_line_and_a_hint() {
    for (keys, message) in [
        ("where = 'status >= '", "column 10 of the condition; "),
        ("sources = []", "f.toml:11: sources: the list is empty"),
        ("where = 500", "f.toml:11: where: "),
        ("sources = ['app', 'wbe']", "f.toml:11: sources: no [[source]] has the name `wbe`; use app or web"),
        (
            "where = 'n = 1'\notherwise = true",
            "f.toml:12: otherwise: it takes what the other destinations leave",
        ),
    ] {
        let dir = site(&format!("[[destination]]\nurl = 'store'\n{keys}\n"));
        dir.run("ingest -c f.toml").exits(2, message).exits(2, "f.toml:1");
        assert!(!dir.path("state").exists());
    }
}

#[test]
fn check_lists_the_rules_and_names_the_sources_whose_events_may_go_nowhere() {
    let dir = site(
        "[[rule]]\nsources = ['web']\nwhere = 'status = 200'\nsample = 10\n\
         [[destination]]\nurl = 'file:web.log'\nsources = ['web']\n\
         [[destination]]\nurl = 'store'\nwhere = 'n = 1'\n",
    );
    let checked = dir.run("check -c f.toml").exits(0, "warning: events of app may go nowhere");
    checked.exits(0, "Rule 1, on the events of web where status = 200: sample");
    assert!(!dir.run("check -c f.toml --to -").stderr.contains("nowhere"));
}

#[test]
fn a_preview_shows_what_a_run_then_does_and_creates_nothing() {
    let dir = site(
        "[[rule]]\nsources = ['app']\nset = { index = 'shop' }\n\
         [[rule]]\nwhere = \"level = 'DEBUG'\"\ndrop = true\n\
         [[destination]]\nurl = 'file:out/{index}/{n}.json'\nformat = 'json'\nwhere = 'n != 5'\n",
    );
    let rows = dir.json("preview -c f.toml --json");
    let brief = |row: &Value| json!([row["from"], row["rules"], row["outcome"], row["dropped_by"]]);
    assert_eq!(
        Value::from_iter(rows.iter().map(brief)),
        json!([
            ["app", [1], "delivered", null],
            ["app", [1, 2], "dropped", 2],
            ["app", [1], "delivered", null],
            ["web", [], "delivered", null],
            ["web", [], "unrouted", null]
        ])
    );
    let shown = dir.ok("preview -c f.toml -n 2");
    for part in ["index=\"shop\"", "n=\"1\"", "out/shop/1.json", "by rule 2", "no destination takes it"] {
        assert!(shown.contains(part) && !shown.contains("n=3"), "{part}: {shown}");
    }
    assert!(!dir.path("state").exists() && !dir.path("out").exists());

    dir.ok("ingest -c f.toml");
    for row in rows.iter().filter(|row| row["outcome"] == "delivered") {
        let event: Value =
            serde_json::from_str(&dir.read(row["destinations"][0]["target"].as_str().unwrap())).unwrap();
        for key in ["id", "host", "source", "index", "message", "fields"] {
            assert_eq!(event[key], row[key]);
        }
    }
}

#[test]
fn an_empty_source_does_not_hide_the_others() {
    let dir = site("");
    dir.append("f.toml", "[[source]]\nname = 'idle'\npaths = ['logs/idle.log']\n");
    dir.append("logs/idle.log", "");
    let output = dir.run("preview -c f.toml -n 1 --json").exits(0, "idle: it has no events");
    assert_eq!(output.stdout.lines().count(), 2);
}

#[test]
fn a_preview_reads_from_the_start_beside_a_running_pipeline() {
    let dir = Workdir::new();
    dir.append("logs/app.log", lines(0..50));
    let _running = dir.start("run logs");
    dir.wait_stored(&lines(0..50));
    let rows = dir.json("preview logs --start-at-end --drop request=0 -n 2 --json");
    let messages: String = rows.iter().map(|row| format!("{}\n", row["message"].as_str().unwrap())).collect();
    assert_eq!(messages, lines(1..3));
    dir.run("preview absent.log").exits(1, "absent.log");
}

#[test]
fn a_receiver_is_left_alone_and_takes_sample_lines() {
    let (dir, taken) = (Workdir::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap();
    dir.append("f.toml", format!("[[source]]\nname = 'fw'\nurl = 'syslog+tcp://{address}'\nindex = 'net'\n"));
    dir.append("sample", "<34>1 2027-01-02T03:04:05Z asa1 su - - - denied \u{9b}\r\n");
    dir.run("preview -c f.toml")
        .exits(0, "fw: not read, because listening would take events from its senders");
    dir.run("preview -c f.toml --as wf").exits(2, "there are: fw");
    let output = Output::of(
        dir.command("preview -c f.toml --as fw --json").stdin(File::open(dir.path("sample")).unwrap()),
    );
    assert!(!output.stdout.contains('\u{9b}'));
    let row: Value = serde_json::from_str(&output.exits(0, "").stdout).unwrap();
    assert_eq!(
        json!([
            row["host"],
            row["source"],
            row["index"],
            row["fields"]["app"],
            row["destinations"][0]["name"]
        ]),
        json!(["asa1", format!("tcp:{}", address.port()), "net", "su", "store"])
    );
}

#[test]
fn a_preview_removes_what_a_run_removes() {
    let dir = Workdir::new();
    dir.append("a.log", "from ann@web1 to ann\n");
    let parser = "{ regex = 'from (?<address>(?<user>[a-z]+)@[^ ]+)' }";
    dir.append(
        "f.toml",
        format!("[[source]]\npaths = 'a.log'\nparser = {parser}\n[[rule]]\nremove = 'user'\n"),
    );
    dir.ok("ingest -c f.toml");
    for command in ["preview -c f.toml --json", "cat --format json"] {
        let event: Value = serde_json::from_str(&dir.ok(command)).unwrap();
        assert_eq!(
            [&event["message"], &event["fields"]["address"]],
            ["from @web1 to ann", "@web1"],
            "{command}"
        );
    }
}
