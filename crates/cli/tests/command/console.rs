//! Starting and stopping the console. Its own crate tests what it serves.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;

use fishweir_test_support::eventually;
use rustix::process::Signal;

use crate::workdir::{Output, Workdir, lines};

fn offsets(dir: &Workdir, headers: &str) -> String {
    get(dir, "/api/offsets", headers)
}

/// Waits for the console to say where it is, and returns its answer to a request for `path`.
pub(crate) fn get(dir: &Workdir, path: &str, headers: &str) -> String {
    let address =
        || Some(dir.read("stderr").split_once("console is at http://")?.1.split_once("/\n")?.0.to_owned());
    eventually(|| address().is_some());
    let (mut stream, mut answer) = (TcpStream::connect(address().unwrap()).unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn it_is_served_beside_a_pipeline_or_alone_until_a_signal() {
    let dir = Workdir::new();
    dir.append("logs/app.log", lines(0..2));
    dir.run("console 0").exits(1, "no fishweir state");
    for args in ["run logs --console 0", "console localhost:0"] {
        let mut running = dir.start(args);
        eventually(|| offsets(&dir, "Host: localhost").contains("app.log"));
        running.signal(Signal::TERM);
        assert!(running.wait().success());
    }
}

#[test]
fn the_config_gives_its_address_token_and_host_names() {
    let dir = Workdir::new();
    dir.append("etc/token", "sesame\r\n");
    dir.append(
        "etc/f.toml",
        "[console]\naddress = ':0'\ntoken = { file = 'token' }\nhosts = 'logs.example'\n",
    );
    let _running = dir.start("run logs --config etc/f.toml");
    assert!(offsets(&dir, "Host: logs.example").contains(" 401 "));
    assert!(offsets(&dir, "Host: logs.example\r\nAuthorization: Bearer sesame").contains(" 200 "));
}

#[test]
fn nothing_is_read_if_it_cannot_start() {
    let dir = Workdir::new();
    dir.append("logs/app.log", lines(0..2));
    dir.run("run logs --console 0.0.0.0:0").exits(2, "needs a token: set FISHWEIR_CONSOLE_TOKEN");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    dir.run(&format!("run logs --console {}", taken.local_addr().unwrap())).exits(1, "cannot listen");
    assert!(!dir.path("state").exists());
}

#[test]
fn its_token_is_private_outlives_a_restart_and_never_reaches_a_log() {
    let dir = Workdir::new();
    dir.append("logs/app.log", lines(0..2));
    let running = dir.start("run logs --console 0");
    eventually(|| dir.read("stderr").contains("--link"));
    let token = dir.read("state/console-token").trim().to_owned();
    assert_eq!(dir.path("state/console-token").metadata().unwrap().mode() & 0o777, 0o600);
    dir.wait_stored(&lines(0..2));
    let shown = [dir.ok("status --json"), dir.ok("notables"), get(&dir, "/api/overview", "Host: localhost")];
    assert!(!(shown.concat() + &dir.read("stderr")).contains(&token));

    drop(running);
    let _running = dir.start("console 0");
    eventually(|| dir.read("stderr").contains("--link"));
    assert_eq!(dir.ok("console 9000 --link"), format!("http://127.0.0.1:9000/#token={token}\n"));
    Output::of(dir.command("console --link").env("FISHWEIR_CONSOLE_TOKEN", "sesame")).exits(2, "of your own");
}
