//! A job from a config file, against a service that has one more record at each run.

use std::sync::atomic::{AtomicU32, Ordering};

use fishweir_test_support::http::{Response, Server};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::site::{Site, eventually};

fn site(secret: &str) -> Site {
    let runs = AtomicU32::new(0);
    let server = Server::start(move |request| match request.path().rsplit('/').next().unwrap() {
        "token" if request.form("client_secret").unwrap() == "sesame" => {
            Response::json(200, json!({ "access_token": "t" }))
        }
        "token" => Response::json(401, json!({ "error": "invalid_client" })),
        "list" => {
            runs.fetch_add(1, Ordering::SeqCst);
            Response::json(200, json!([{ "contentType": "DLP.All", "status": "enabled" }]))
        }
        "content" => {
            let id = runs.load(Ordering::SeqCst).to_string();
            let uri = format!("{}/{id}", request.origin());
            Response::json(200, json!([{ "contentId": id, "contentUri": uri, "contentCreated": "" }]))
        }
        id => Response::new(200, format!("[{id}]")),
    });
    let site = Site::new();
    site.append("logs/app.log", "line\n");
    site.append("secret", secret);
    let config = format!(
        "[[source]]\npaths = 'logs'\n[[source]]\nname = 'audit'\nschedule = '0 0 29 2 *'\nbackfill = '10m'\n\
         [source.microsoft_365]\ntenant = 't'\nclient_id = 'c'\nclient_secret = {{ file = 'secret' }}\n\
         content_types = 'dlp.all'\nendpoint = '{0}'\nlogin_endpoint = '{0}'\n",
        server.url
    );
    site.append("f.toml", config);
    site
}

fn history(site: &Site) -> Value {
    site.json("jobs history audit --json").iter().map(|run| json!([run["trigger"], run["outcome"]])).collect()
}

#[test]
fn a_job_is_run_by_name_with_or_without_a_pipeline_and_by_ingest() {
    let site = site("sesame\r\n");
    assert!(site.ok("jobs -c f.toml").contains("never"));
    site.run("jobs run audit").ends(2, "give a --config");
    site.ok("jobs run audit -c f.toml");
    assert_eq!(site.ok("cat"), "1\n");
    site.run("ingest -c f.toml").ends(0, "Read 2 events");

    let mut run = site.start("run -c f.toml");
    eventually(|| {
        site.json("jobs --json")[0]["next_run"].as_str().is_some_and(|it| it.ends_with("-02-29T00:00:00Z"))
    });
    site.run("jobs run other").ends(2, "there is no job called \"other\"");
    site.run("jobs run audit").ends(0, "audit: succeeded, with 1 event");
    run.signal(Signal::TERM);
    assert_eq!(run.wait().code(), Some(0));
    assert_eq!(
        history(&site),
        json!([["once", "succeeded"], ["once", "succeeded"], ["request", "succeeded"]])
    );
    assert!(
        site.ok("jobs --check").contains("not scheduled")
            && site.ok("jobs history audit").contains("request")
    );
}

#[test]
fn a_failing_job_shows_in_status_and_exit_codes_and_stops_nothing_else() {
    let site = site("hunter2");
    let said =
        site.run("ingest -c f.toml").ends(1, "the credentials were refused: HTTP 401: invalid_client").err;
    assert!(said.matches("refused").count() == 1 && !said.contains("hunter2"), "{said}");
    assert_eq!(site.ok("cat"), "line\n");
    site.run("jobs --check").ends(1, "");
    assert!(
        site.ok("status").contains("failed") && site.json("status --json")[0]["jobs"][0]["failures"] == 1
    );

    let _run = site.start("run -c f.toml");
    eventually(|| site.json("jobs --json")[0]["next_run"].is_string());
    site.run("jobs run audit").ends(1, "audit: failed");
}
