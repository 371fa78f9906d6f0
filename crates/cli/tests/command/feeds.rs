//! `fishweir feeds`, its settings and its hooks.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use chrono::{TimeDelta, Utc};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::site::{Ran, Site, eventually};

/// Appends a line of 27 bytes.
fn log(site: &Site, file: &str, hours_ago: i64) {
    site.append(file, format!("{} hello\n", (Utc::now() - TimeDelta::hours(hours_ago)).format("%FT%TZ")));
}

/// The values of `keys` for each source feed, worst first.
fn sources(site: &Site, keys: &str) -> Value {
    let values = |row: Value| keys.split(' ').map(|key| row[key].clone()).collect::<Value>();
    site.json("feeds --kind source --json").into_iter().map(values).collect()
}

#[test]
fn each_feed_has_the_cause_that_its_own_files_give_with_nothing_running() {
    let site = Site::new();
    site.append("c.toml", "[[source]]\npaths = 'logs'\n[[source]]\npaths = 'other'\nindex = 'other'\n");
    for (file, hours) in
        [("logs/busy.log", 5), ("logs/quiet.log", 4), ("other/busy.log", 3), ("logs/nfs/far.log", 2)]
    {
        log(&site, file, hours);
    }
    site.ok("ingest -c c.toml");
    log(&site, "logs/busy.log", 0);
    fs::rename(site.path("logs/nfs"), site.path("unmounted")).unwrap();
    let causes = json!([
        ["main:busy", "behind", 27],
        ["main:quiet", "silent", null],
        ["other:busy", "silent", null],
        ["main:far", "unreachable", null],
    ]);
    assert_eq!(sources(&site, "name cause unread_bytes"), causes);
    assert!(site.ok("feeds --name *:busy").contains("reading is 27 bytes behind"));
    assert!(site.ok("feeds inspect main:quiet").contains("found none"));
    let shown = site.ok("feeds show main:quiet");
    assert!(shown.contains("operator") && shown.contains("found none"), "{shown}");
}

#[test]
fn a_feed_whose_events_wait_or_are_dropped_is_held_and_its_idle_neighbour_is_silent() {
    for when_full in ["wait", "drop_newest"] {
        let site = Site::new();
        let queue = format!("queue = {{ limit = '2 events', when_full = '{when_full}' }}\n");
        site.append("c.toml", queue + "feeds.check_every = '1s'\n");
        ["logs/app.log", "logs/idle.log"].iter().for_each(|file| log(&site, file, 2));
        site.ok("ingest logs -c c.toml");
        let _run = site.start("run logs -c c.toml");
        eventually(|| {
            log(&site, "logs/app.log", 0);
            let [app, idle] =
                ["app", "idle"].map(|name| site.json(&format!("feeds show main:{name} --json")));
            app[0]["cause"] == "held" && idle[0]["cause"] == "silent"
        });
    }
}

#[test]
fn check_exits_as_a_nagios_plugin_does() {
    let site = Site::new();
    let check = |code, text: &str| {
        let out = site.run("feeds --check").ends(code, "").out;
        assert!(out.starts_with(text) && out.matches('|').count() <= 1, "{out}");
    };
    check(3, "FEEDS UNKNOWN");
    site.run("feeds --only purple --check").ends(3, "purple");
    log(&site, "logs/a|b.log", 2);
    log(&site, "logs/fresh.log", 0);
    site.ok("ingest logs");
    check(2, "FEEDS CRITICAL - 1 red");
    site.ok("feeds set main:a* --delay 3h");
    site.ok("feeds set main:a* --priority high");
    check(1, "FEEDS WARNING");
    site.ok("feeds ack * --for 1h --note known");
    check(0, "FEEDS OK");
    site.ok("feeds unack *");
    site.ok("feeds reset *");
    check(2, "FEEDS CRITICAL");
    site.run("feeds ack fresh").ends(2, "did you mean \"main:fresh\"?");
}

#[test]
fn feeds_and_commands_survive_kills_and_restarts() {
    let site = Site::new();
    ["logs/a.log", "logs/b.log", "logs/c.log"].iter().for_each(|file| log(&site, file, 30));
    let mut run = site.start("run logs");
    eventually(|| site.run("feeds --kind source --json").out.lines().count() == 3);
    assert!(site.ok("feeds inspect main:a").contains("found none"));
    site.ok("feeds ack main:a --note known");
    site.ok("feeds disable main:b");
    run.signal(Signal::KILL);
    run.wait();
    site.ok("feeds forget main:c");
    let wanted = json!([["main:a", "red", "7d", 1], ["main:b", "disabled", null, 1]]);
    for _ in 0..2 {
        assert_eq!(sources(&site, "name state tier events"), wanted);
        let shown = &site.json("feeds show main:a --json")[0];
        assert!(shown["ack"]["note"] == "known" && shown["last_inspection"].is_object(), "{shown}");
        site.ok("ingest logs");
    }
    site.ok("feeds enable main:b");
    assert_eq!(sources(&site, "name state"), json!([["main:b", "red"], ["main:a", "red"]]));
    site.ok("verify");
}

#[test]
fn tenants_rules_and_declared_feeds_come_from_the_config() {
    let site = Site::new();
    let config = "[[source]]\npaths = 'logs'\n\
        [[feeds]]\nname = 'web'\nfilter.sources = ['*:web']\ndeclared_sources = ['edge:web']\n\
        [[feeds]]\nname = 'all'\nlatency = '1 Day'\n\
        maintenance = [{ from = 2001-01-01T00:00:00Z, until = '2001-01-02T00:00:00+01:00' }]\n\
        [[feeds.rule]]\nname = '*:WEB'\ndelay = '3H'\npriority = 'High'\n";
    site.append("c.toml", config);
    log(&site, "logs/web.log", 2);
    site.ok("ingest -c c.toml");
    let wanted =
        json!([["web", "main:web", "red"], ["all", "main:web", "green"], ["web", "edge:web", "green"]]);
    assert_eq!(sources(&site, "tenant name state"), wanted);
    site.run("feeds disable main:web").ends(2, "--tenant");
    assert_eq!(site.json("feeds disable main:web --tenant web --json")[0]["state"], "disabled");
    site.append("c.toml", "latency = '5M'\n");
    site.run("ingest -c c.toml").ends(2, "c.toml:15: latency: `M` could be minutes or months");
}

#[test]
fn a_command_gets_the_change_as_json_and_one_that_hangs_is_killed() {
    let site = Site::new();
    let hooks = "feeds.latency = '1d'\n[[feed_hook]]\ncommand = ['tee', 'heard; $(x)']\n[[feed_hook]]\ncommand = ['sleep', '99']\ntimeout = '50ms'";
    site.append("c.toml", hooks);
    log(&site, "logs/$(x) <!here>.log", 2);
    let ran = site.run("ingest logs -c c.toml --to -").ends(0, "was killed");
    assert_eq!(ran.out.lines().count(), 1, "a hook's output is not mixed with events");
    let heard: Value = serde_json::from_str(&site.read("heard; $(x)")).unwrap();
    assert_eq!([&heard["name"], &heard["state"]], ["main:$(x) <!here>", "red"]);
    assert!(!heard["text"].as_str().unwrap().contains('<'));
}

#[test]
fn a_webhook_is_tried_again_and_its_secrets_are_never_shown() {
    let (site, listener) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}/s3cret?key=s3cret", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        ["503 Busy", "404 Not Found"].map(|status| {
            let (mut stream, mut request) = (BufReader::new(listener.accept().unwrap().0), String::new());
            while !request.ends_with("}\n") && stream.read_line(&mut request).unwrap() > 0 {}
            write!(stream.get_mut(), "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
                .unwrap();
            request
        })
    });
    site.append("c.toml", "feeds.latency = '1d'\n[[feed_hook]]\nurl.env = 'HOOK'\ntoken.file = 'token'\n");
    log(&site, "logs/app.log", 2);
    site.run("ingest logs -c c.toml").ends(2, "HOOK is not set");
    site.append("token", "s3cret\n");
    let ran = Ran::of(site.command("ingest logs -c c.toml").env("HOOK", url));
    assert!(!ran.ends(0, "1 change of state was not passed on: it answered 404").err.contains("s3cret"));
    let [first, second] = server.join().unwrap();
    assert!(
        first == second && first.contains("Bearer s3cret") && first.contains(r#""name":"main:app""#),
        "{first}"
    );
}
