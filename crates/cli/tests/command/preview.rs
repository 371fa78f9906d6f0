//! Routes in a config, and what `check` and `preview` say of them.

use std::fs::File;
use std::net::TcpListener;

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
fn a_mistake_in_a_route_is_refused_with_its_line_and_a_hint() {
    for (keys, message) in [
        ("where = 'status >= '", "column 10 of the condition; "),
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
