//! Rolled files, and the settings of destinations on other machines.

use std::fs;

use fishweir_test_support::eventually;
use rustix::process::Signal;

use crate::workdir::{Running, Workdir, lines};

const ROLLING: &str = "[[source]]\npaths = 'logs'\n\
                       [[destination]]\nurl = 'file:logs/out-2027-01-02'\nroll_size = '100KB'\ncompress = 'zstd'\n";

#[test]
fn rolled_files_hold_each_line_once_through_kills_and_are_never_read_as_input() {
    let dir = Workdir::new();
    dir.append("rolling.toml", ROLLING);
    let outputs = || {
        let paths = fs::read_dir(dir.path("logs")).unwrap().map(|entry| entry.unwrap().path());
        paths
            .filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with("out"))
            .collect::<Vec<_>>()
    };
    for round in 0..4 {
        let before = outputs().len();
        dir.append("logs/app.log", lines(round * 25_000..(round + 1) * 25_000));
        let running = Running(dir.command("run -q --config rolling.toml").spawn().unwrap());
        eventually(|| outputs().len() > before.max(1));
        running.signal(Signal::KILL);
    }
    dir.ok("ingest --config rolling.toml");

    let mut rolled = outputs();
    rolled.sort();
    let live = fs::read(rolled.remove(0)).unwrap();
    let inflate = |path| zstd::decode_all(fs::File::open(path).unwrap()).unwrap();
    assert!(
        rolled.len() > 4
            && [rolled.iter().flat_map(inflate).collect(), live].concat() == lines(0..100_000).as_bytes()
    );
}

#[test]
fn a_setting_of_another_kind_of_destination_is_refused_with_its_line() {
    for (table, message) in [
        ("url = '-'\nroll_size = '1MB'", "bad.toml:3: roll_size: it is only for file:PATH"),
        ("url = 'file:out'\ncompress = 'gzip'", "bad.toml:3: compress: only rolled files"),
        (
            "url = 'hec://127.0.0.1'\ncolumns = { time = 'at' }",
            "bad.toml:3: columns: it is only for clickhouse://",
        ),
        ("url = 'hec://127.0.0.1'\ntoken = 'sesame'", "bad.toml:3: token: write { env"),
        (
            "url = 'http://127.0.0.1/in#concurrency=99'",
            "bad.toml:2: url: the option concurrency is a number from 1 to 64",
        ),
        ("url = 'http://127.0.0.1'\ntls = { ca = 'ca.pem' }", "bad.toml:2: url: write https://"),
        ("url = 'http://ann:sesame@127.0.0.1#token_env=T'", "bad.toml:2: url: give only one of"),
        ("url = 'http://127.0.0.1/sesame/%Y'", "bad.toml:2: url: a time code is outside braces"),
        ("url = 'opensearch://ann:sesame@127.0.0.1'", "bad.toml:2: url: expected elasticsearch://"),
        ("url = 'loki://127.0.0.1/{sesame}'", "bad.toml:2: url: expected loki://"),
        ("url = 'loki://127.0.0.1'\nlabels = { app = '{app' }", "bad.toml:3: app: this { is not closed"),
        ("url = 'syslog+tcp://ann:sesame@127.0.0.1'", "bad.toml:2: url: syslog has no user"),
        ("url = 'syslog+udp+tls://127.0.0.1'", "bad.toml:2: url: there is no TLS over UDP"),
        (
            "url = 'syslog+udp://127.0.0.1?facility=sesame'",
            "bad.toml:2: url: the option facility: a facility is",
        ),
        ("url = 'syslog+tls://127.0.0.1?structured_data=sesame'", "an enterprise number"),
        ("url = 's3://ann:sesame/x@logs'", "bad.toml:2: url: it takes no keys"),
        ("url = 's3://127.0.0.1:9000/logs'", "bad.toml:2: url: expected s3://BUCKET"),
        ("url = 's3://logs'\nroll_every = '1d'", "bad.toml:3: roll_every: it is from 1s to 1h"),
        ("url = 'clickhouse://ann:sesame@127.0.0.1'", "bad.toml:2: url: expected clickhouse://"),
    ] {
        let dir = Workdir::new();
        dir.append("bad.toml", format!("[[destination]]\n{table}\n"));
        assert!(!dir.run("ingest logs --config bad.toml").exits(2, message).stderr.contains("sesame"));
    }
}

#[test]
#[cfg(not(feature = "kafka"))]
fn a_system_that_is_not_built_in_names_its_feature() {
    let dir = Workdir::new();
    for args in ["ingest logs --to kafka://127.0.0.1/logs", "ingest eventhubs://logs"] {
        dir.run(args).exits(2, "--features kafka");
    }
    assert!(!dir.path("state").exists());
}

#[test]
#[cfg(feature = "http")]
fn http_takes_a_route_a_template_and_headers_from_the_config_and_a_token_from_the_command_line() {
    use fishweir_test_support::http::{Response, Server};
    let (dir, server) = (Workdir::new(), Server::script([Response::new(200, "")]));
    dir.append("logs/app.log", "one\ntwo\n");
    dir.append("conf/key", "sesame\r\n");
    let url = format!("{}/in/{{sourcetype}}?to=a@b#array", server.url);
    let headers = "{ X-Key = { file = 'key' }, X-Team = 'shop' }";
    dir.append(
        "conf/http.toml",
        format!("[[destination]]\nurl = '{url}'\nwhere = \"message = 'two'\"\nheaders = {headers}\n"),
    );
    dir.ok("ingest logs --config conf/http.toml");
    let mut second = dir.command(&format!("ingest -q logs --state other --to {}#token_env=KEY", server.url));
    assert!(second.env("KEY", "simsim").status().unwrap().success());

    let [first, second] = &server.requests()[..] else { panic!("expected two requests") };
    assert_eq!(
        [&*first.target, first.header("x-key"), first.header("x-team")],
        ["/in/app?to=a@b", "sesame", "shop"]
    );
    assert_eq!((first.json()[0]["message"].as_str(), first.json().get(1)), (Some("two"), None));
    assert_eq!(
        (second.header("authorization"), second.body.split(|it| *it == b'\n').count()),
        ("Bearer simsim", 3)
    );
}

#[test]
#[cfg(all(feature = "elasticsearch", feature = "loki"))]
fn elasticsearch_and_loki_take_routes_templates_and_secrets() {
    use fishweir_test_support::http::{Response, Server};
    let search = Server::script([Response::new(200, r#"{"items":[{"create":{"status":201}}]}"#)]);
    let (dir, loki) = (Workdir::new(), Server::script([Response::new(204, "")]));
    dir.append("logs/app.log", "one\ntwo\n");
    dir.append("key", "sesame\n");
    let (to_search, to_loki) = (format!("127.0.0.1:{}", search.port), format!("127.0.0.1:{}", loki.port));
    dir.append(
        "both.toml",
        format!(
            "[[destination]]\nurl = 'elasticsearch://{to_search}/es/logs-{{sourcetype}}?gzip=false'\n\
             api_key = {{ file = 'key' }}\nwhere = \"message = 'one'\"\n\
             [[destination]]\nurl = 'loki://ann@{to_loki}/loki/api/v1/push?tenant=t-{{index}}'\n\
             password = {{ file = 'key' }}\nlabels = {{ job = 'x{{message}}' }}\notherwise = true\n"
        ),
    );
    dir.ok("ingest logs --config both.toml");
    dir.ok(&format!("ingest logs --state other --to loki://{to_loki}?labels=index,a.b"));

    let has = |body: &[u8], text| String::from_utf8_lossy(body).contains(text);
    let ([bulk], [first, second]) = (&search.requests()[..], &loki.requests()[..]) else {
        panic!("expected three requests")
    };
    assert_eq!((bulk.path(), bulk.header("authorization")), ("/es/_bulk", "ApiKey sesame"));
    assert!(has(&bulk.body, r#"{"_index":"logs-app","#) && has(&bulk.body, r#""message":"one""#));
    let sent = [first.path(), first.header("x-scope-orgid"), first.header("authorization")];
    assert_eq!(sent, ["/loki/api/v1/push", "t-main", "Basic YW5uOnNlc2FtZQ=="]);
    // Snappy leaves the start of a body as it is.
    assert!(has(&first.body, r#"{job="xtwo"}"#) && has(&second.body, r#"{index="main"}"#));
}

#[test]
fn an_unknown_scheme_gets_a_list_of_what_this_build_has_and_no_feature() {
    let dir = Workdir::new();
    let source = dir.run("ingest gopher://127.0.0.1").exits(2, "gopher:// is not a source").stderr;
    let destination =
        dir.run("ingest logs --to s2s://127.0.0.1").exits(2, "s2s:// is not a destination").stderr;
    for message in [&source, &destination] {
        assert!(
            message.contains("kafka://") == cfg!(feature = "kafka") && !message.contains("feature"),
            "{message}"
        );
    }
    assert!(source.contains("hec://") && destination.contains("loki://") == cfg!(feature = "loki"));
}
