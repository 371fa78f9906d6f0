//! A destination that is down and a reload that fails, wherever an operator would look for them.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fishweir_test_support::eventually;
use fishweir_test_support::http::{Response, Server};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::console::get;
use crate::workdir::{Workdir, lines};

const TOKEN: &str = "open-sesame";
const VERSION: &str = env!("CARGO_PKG_VERSION");

fn body(dir: &Workdir, path: &str) -> String {
    let answer = get(dir, path, "Host: localhost");
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    assert!(head.contains(" 200 "), "{answer}");
    body.to_owned()
}

fn api(dir: &Workdir, path: &str) -> Value {
    serde_json::from_str(&body(dir, path)).unwrap()
}

fn status(dir: &Workdir) -> Value {
    dir.json("status --json").remove(0)
}

#[test]
fn a_destination_that_is_down_stays_in_view_among_many_notices_until_it_recovers() {
    let is_up = Arc::new(AtomicBool::new(false));
    let server = Server::start({
        let is_up = is_up.clone();
        move |request| match is_up.load(Ordering::SeqCst) {
            true => Response::json(200, json!({ "code": 0 })),
            false => Response::new(503, format!("no \"room\" for {}", request.header("authorization"))),
        }
    });
    let (dir, name) = (Workdir::new(), format!("hec://127.0.0.1:{}", server.port));
    dir.append("token", TOKEN);
    let destination = format!("destination = {{ url = '{name}', token = {{ file = 'token' }} }}\n");
    dir.append("c.toml", destination + "source = { paths = 'logs' }\nfeeds.check_every = '1s'\n");
    dir.append("logs/app.log", lines(0..3));
    let _running = dir.start("run --config c.toml --console 0");
    eventually(|| {
        dir.read("stderr").contains("following") && status(&dir)["destinations"][0]["state"] == "down"
    });
    let failure = status(&dir)["destinations"][0]["failure"].clone();
    let error = r#"HTTP 503: no "room" for Splunk [secret]"#;
    assert_eq!(failure["error"], error);

    // Each of these logs is a feed that is late at once, and gets a notice.
    for length in 1..=80 {
        dir.append(format!("logs/{}.log", "x".repeat(length)), "2001-01-01T00:00:00Z hello\n");
    }
    eventually(|| !api(&dir, "/api/overview")["notables"].to_string().contains("HTTP 503"));

    let overview = api(&dir, "/api/overview");
    for view in [&overview, &status(&dir)] {
        let destination = &view["destinations"][0];
        assert_eq!([&destination["state"], &destination["failure"]], [&json!("down"), &failure]);
        assert_eq!(view["version"], VERSION);
    }
    let (text, metrics, health) = (dir.ok("status"), body(&dir, "/metrics"), api(&dir, "/healthz"));
    assert!(
        text.lines().any(|it| it.starts_with("down") && it.contains(&name) && it.ends_with(error)),
        "{text}"
    );
    for start in [
        format!(r#"fishweir_destination_state{{destination="{name}",state="down"}} 1"#),
        format!(r#"fishweir_destination_down_since_timestamp_seconds{{destination="{name}"}} "#),
        format!(r#"fishweir_destination_error_info{{destination="{name}",error={error:?}}} 1"#),
        format!(r#"fishweir_build_info{{version="{VERSION}"}} 1"#),
    ] {
        assert!(metrics.lines().any(|line| line.starts_with(&start)), "{start}\n{metrics}");
    }
    let expected = json!({
        "status": "degraded",
        "running": true,
        "version": VERSION,
        "destinations_down": 1,
        "down_since": failure["since"],
        "reload_failed": false,
    });
    assert_eq!(health, expected);
    assert!(![text, metrics, dir.ok("notables"), dir.read("stderr")].concat().contains(TOKEN));

    is_up.store(true, Ordering::SeqCst);
    eventually(|| status(&dir)["destinations"][0]["state"] == "up");
    assert_eq!(api(&dir, "/healthz")["status"], "ok");
    assert!(!body(&dir, "/metrics").contains("HTTP 503"));
}

#[test]
fn a_failed_reload_shows_until_one_succeeds_and_quotes_no_secret() {
    let (dir, good) = (Workdir::new(), "source = { paths = 'logs' }\n");
    let refusing = Server::script([Response::new(403, "bad token")]);
    let url = format!("hec://127.0.0.1:{}", refusing.port);
    dir.append("c.toml", good);
    dir.append("token", TOKEN);
    let running = dir.start("run --config c.toml --console 0");
    eventually(|| dir.read("stderr").contains("following"));
    let reload = |config: &str| {
        fs::write(dir.path("c.toml"), config).unwrap();
        running.signal(Signal::HUP);
    };
    let error = || status(&dir)["reload_failure"]["error"].as_str().unwrap_or_default().to_owned();

    reload(&format!("{good}[[destination]]\ntoken = {TOKEN}\n"));
    eventually(|| error().contains("c.toml:3"));
    assert!(!error().contains(TOKEN) && dir.ok("status").contains("not reloaded"));
    assert_eq!(api(&dir, "/api/overview")["reload_failure"], status(&dir)["reload_failure"]);
    assert_eq!(api(&dir, "/healthz")["reload_failed"], true);
    assert!(body(&dir, "/metrics").contains("\nfishweir_reload_failed 1\n"));

    reload(good);
    eventually(|| dir.read("stderr").contains("fishweir: reloaded") && error().is_empty());

    // This one starts, and is rolled back at its first delivery.
    reload(&format!("{good}destination = {{ url = '{url}', token = {{ file = 'token' }} }}\n"));
    eventually(|| dir.read("stderr").matches("fishweir: reloaded").count() == 2);
    dir.append("logs/app.log", lines(0..1));
    eventually(|| error().contains("bad token"));
}
