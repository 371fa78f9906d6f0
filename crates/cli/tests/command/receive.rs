//! Sources that listen.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use fishweir_test_support::eventually;
use rustix::process::Signal;

use crate::workdir::{Output, Workdir};

#[test]
fn a_configured_collector_applies_its_token_labels_and_rules() {
    let (dir, address) = (Workdir::new(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    dir.append("etc/token", "open-sesame\r\n");
    let settings = "token = { file = 'token', index = 'sales' }\nsourcetype = 'orders'\nfields = { team = 'web' }\n\
                    drop = '^ping'\nredact = ['\\d{4}']";
    dir.append("etc/fishweir.toml", format!("[[source]]\nurl = 'HEC://{address}/'\n{settings}\n"));
    let mut running = dir.start("run --config etc/fishweir.toml");
    eventually(|| TcpStream::connect(address).is_ok());

    let (mut sender, mut answer, body) =
        (TcpStream::connect(address).unwrap(), String::new(), "ping\ncard 1234");
    let head = "POST /services/collector/raw HTTP/1.0\r\nAuthorization: Splunk open-sesame\r\n";
    write!(sender, "{head}Content-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    sender.read_to_string(&mut answer).unwrap();
    assert!(answer.ends_with(r#""code":0}"#), "{answer}");
    running.signal(Signal::TERM);
    assert!(running.wait().success());

    let [event] = &dir.json("cat --format json")[..] else { unreachable!("one event is kept") };
    let seen = [&event["message"], &event["index"], &event["sourcetype"], &event["fields"]["team"]];
    assert_eq!(seen, ["card [REDACTED]", "sales", "orders", "web"]);
}

#[test]
fn a_misconfigured_receiver_says_why_and_prints_no_secret() {
    let dir = Workdir::new();
    let source = |name, more| dir.append(name, format!("[[source]]\nurl = 'hec://127.0.0.1:0'\n{more}\n"));
    source("inline.toml", "token = 'open-sesame'");
    source("plain.toml", "tls = { cert = 'cert.pem' }");
    source("files.toml", "start_at_end = true");
    let cases = [
        ("run hec://127.0.0.1:0", "FISHWEIR_TOKEN is not set"),
        ("ingest syslog+tcp://127.0.0.1:0", "use `fishweir run`"),
        ("run hec://open-sesame@127.0.0.1:0", "expected hec://HOST:PORT"),
        ("run syslog+tls://127.0.0.1:0", "needs a certificate"),
        ("run syslog+tcp://127.0.0.1:0 --tls-cert cert.pem", "add +tls"),
        ("run s2s+tls://127.0.0.1:0 --tls-cert cert.pem", "tls.cert: cert.pem"),
        // Sources ignore the flags that do not apply to them, so only the missing file is wrong.
        (
            "run logs syslog+udp://127.0.0.1:0 s2s+tls://127.0.0.1:0 --tls-cert cert.pem --start-at-end",
            "tls.cert: cert.pem",
        ),
        ("run --config inline.toml", "keep the token itself there"),
        ("run --config plain.toml", "plain.toml:3: tls: add +tls"),
        ("run --config files.toml", "start_at_end: it does not apply"),
    ];
    for (args, message) in cases {
        let output = Output::of(dir.command(args).env_remove("FISHWEIR_TOKEN")).exits(2, message);
        assert!(!output.stderr.contains("sesame"), "{}", output.stderr);
    }
    assert!(!dir.path("state").exists());
}

#[test]
fn a_receiver_reports_a_zone_that_it_had_to_guess() {
    let (dir, address) = (Workdir::new(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let _running = dir.start(&format!("run syslog+tcp://{address}"));
    eventually(|| {
        let line = b"<189>117: Dec 30 10:15:02 CST: %LINK-5-CHANGED\n";
        TcpStream::connect(address).and_then(|mut sender| sender.write_all(line)).is_ok()
            && dir.read("stderr").contains("several meanings")
    });
}
