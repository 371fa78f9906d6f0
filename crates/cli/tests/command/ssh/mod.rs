//! Pulling logs from a real `sshd`.
//!
//! These need OpenSSH's client and server, nss_wrapper, logrotate and openssl, so they run only on request:
//! `cargo test -p fishweir-cli --test command -- --ignored`. They fail if one of those is missing.

mod node;
mod sshd;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use fishweir_test_support::eventually;
use rustix::process::Signal;

use crate::workdir::{Output, Running};
use node::{Node, WITH_KEY};
use sshd::tool;

#[test]
#[ignore = "needs sshd"]
fn the_first_sync_skips_archives_without_fetching_them() {
    let mut node = Node::start();
    for _ in 0..2 {
        node.append("app.log", 50_000);
        node.rotate();
    }
    let history = std::mem::take(&mut node.expected);
    node.append("app.log", 10);
    node.ingest("app.log*");
    node.assert_all_stored();
    assert_eq!(node.statuses(), "IN_PROGRESS SKIPPED SKIPPED");
    assert!((1..32_768).contains(&node.sent_bytes()), "{} bytes were sent", node.sent_bytes());

    node.try_ingest("app.log*", "--archives read").exits(0, "");
    node.expected += &history;
    node.assert_all_stored();
}

#[test]
#[ignore = "needs sshd"]
fn logs_that_rotate_while_it_is_down_are_read_oldest_first() {
    let mut node = Node::start();
    node.append("app.log", 5);
    node.rotate();
    node.expected.clear();
    node.append("app.log", 3000);
    node.ingest("app.log");
    for _ in 0..2 {
        for _ in 0..3 {
            node.append("app.log", 700);
            node.rotate();
        }
        node.append("app.log", 10);
        node.ingest("app.log");
        node.assert_all_stored();
    }
    assert_eq!(node.statuses(), "COMPLETE ".repeat(6) + "IN_PROGRESS SKIPPED");
}

#[test]
#[ignore = "needs sshd"]
fn rotation_is_followed_while_it_runs() {
    let mut node = Node::start();
    node.append("app.log", 5);
    let _running = node.follow("app.log", "1m");
    node.dir.wait_stored(&node.expected);
    for _ in 0..6 {
        node.append("app.log", 2000);
        node.rotate();
        node.dir.wait_stored(&node.expected);
    }
    node.append("app.log", 1);
    node.dir.wait_stored(&node.expected);
}

#[test]
#[ignore = "needs sshd"]
fn rotations_that_outpace_the_polls_are_read_oldest_first() {
    let mut node = Node::start();
    node.append("app.log", 5);
    let _running = node.follow("app.log", "1m");
    node.dir.wait_stored(&node.expected);
    for _ in 0..6 {
        node.append("app.log", 2000);
        node.rotate();
        // This spreads the rotations over several polls.
        std::thread::sleep(Duration::from_millis(200));
    }
    node.append("app.log", 1);
    node.dir.wait_stored(&node.expected);
}

#[test]
#[ignore = "needs sshd"]
fn a_connection_cut_in_mid_archive_resumes_from_its_offset() {
    let mut node = Node::start();
    node.append("app.log", 1);
    node.ingest("app.log");
    node.append("app.log", 200_000);
    node.rotate();
    // The first session is cut after 5 MB, and every later one at once.
    node.set_filter("mkdir cut && stdbuf -o0 head -c 5000000");
    node.try_ingest("app.log", "").exits(1, "it cannot be reached");
    let row = &node.dir.json("offsets --json --file app.log.1.gz")[0];
    assert!(row["status"] == "IN_PROGRESS" && row["error"].is_string(), "{row}");
    assert!(row["offset"].as_u64().unwrap() >= 1_000_000, "{row}");

    node.set_filter("cat");
    node.ingest("app.log");
    node.assert_all_stored();
    assert_eq!(node.statuses(), "COMPLETE");
}

#[test]
#[ignore = "needs sshd"]
fn a_link_that_keeps_dropping_fetches_little_twice() {
    let mut node = Node::start();
    node.append("app.log", 200_000);
    node.run_tool("gzip", "logs/app.log");
    node.append("other.log", 200_000);
    // An archive that changed in the last two seconds is checked from its start after each reconnection.
    let earlier = SystemTime::now() - Duration::from_mins(1);
    let mut total_bytes = 0;
    for name in ["logs/app.log.gz", "logs/other.log"] {
        let file = File::open(node.dir.path(name)).unwrap();
        file.set_modified(earlier).unwrap();
        total_bytes += file.metadata().unwrap().len();
    }
    node.set_filter("stdbuf -o0 head -c 3000000");
    node.try_ingest("*", "--archives read").exits(0, "");
    node.assert_all_stored();
    assert!(node.sent_bytes() < 2 * total_bytes, "{} bytes were sent for {total_bytes}", node.sent_bytes());
}

#[test]
#[ignore = "needs sshd"]
fn a_frozen_session_is_unreachable_and_not_quiet_and_then_resumes() {
    let mut node = Node::start();
    node.append("app.log", 100_000);
    // The first session freezes after 2 MB, and every later one at once.
    node.set_filter("mkdir started && stdbuf -o0 head -c 2000000; touch frozen; cat >/dev/null");
    let _running = node.follow("app.log", "3s");
    eventually(|| node.dir.path("frozen").exists() && node.dir.run("status").stdout.contains("no answer"));
    assert!(node.dir.json("offsets --json").iter().all(|row| row["condition"] == "unreachable"));

    node.set_filter("cat");
    node.dir.wait_stored(&node.expected);
    eventually(|| node.dir.read("stderr").contains("can be reached again"));
}

#[test]
#[ignore = "needs sshd"]
fn a_stop_does_not_wait_for_a_frozen_node() {
    let node = Node::start();
    node.set_filter("cat >/dev/null");
    let mut running = node.follow("", "1h");
    eventually(|| node.sent_bytes() > 0);
    running.signal(Signal::TERM);
    assert!(running.wait().success(), "{}", node.dir.read("stderr"));
}

#[test]
#[ignore = "needs sshd"]
fn clearing_a_node_returns_it_to_its_first_sync() {
    let mut node = Node::start();
    node.append("app.log", 5);
    node.ingest("app.log");
    node.rotate();
    node.append("app.log", 5);
    node.ingest("app.log");
    assert_eq!(node.dir.json("offsets --json --status in_progress")[0]["condition"], "not checked");
    let cleared = node.dir.run(&format!("offsets clear --node {} --yes", node.address()));
    cleared.exits(0, "1 live log").exits(0, "): SKIPPED").exits(0, "5 events in");
    assert!(node.dir.ok("status").contains("waiting for ingest"));

    node.ingest("app.log");
    node.expected += &node.dir.read("logs/app.log");
    node.assert_all_stored();
    assert_eq!(node.statuses(), "IN_PROGRESS SKIPPED");
    assert!(!node.dir.ok("status").contains("waiting for ingest"));
}

#[test]
#[ignore = "needs sshd"]
fn a_node_that_is_down_stops_no_other_and_has_its_own_first_sync_later() {
    let mut node = Node::start();
    node.append("app.log", 5);
    // The port refuses connections once its listener is gone, and this connection keeps others from taking it.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let down = listener.local_addr().unwrap();
    let _connection = (TcpStream::connect(down).unwrap(), listener.accept().unwrap());
    drop(listener);
    node.ingest_with_node(&down.to_string(), "device = 'pair'").exits(1, "b: it cannot be reached");
    node.assert_all_stored();

    node.append("app.log", 5);
    node.rotate();
    node.append("app.log", 1);
    node.ingest_with_node(&node.address(), "device = 'pair'").exits(0, "");
    assert_eq!(node.dir.ok("cat --host a"), node.expected);
    assert_eq!(node.dir.ok("cat --host b"), node.dir.read("logs/app.log"));
}

#[test]
#[ignore = "needs sshd"]
fn nodes_whose_logs_have_the_same_path_and_bytes_keep_their_own_offsets() {
    let mut node = Node::start();
    node.append("app.log", 100);
    for _ in 0..2 {
        node.ingest_with_node(&node.address(), "").exits(0, "");
    }
    assert_eq!(node.statuses(), "IN_PROGRESS IN_PROGRESS");
    assert_eq!(node.dir.ok("cat --host a"), node.expected);
    assert_eq!(node.dir.ok("cat --host b"), node.expected);
}

#[test]
#[ignore = "needs sshd"]
fn an_unknown_or_changed_host_key_is_refused_with_the_remedy() {
    let mut node = Node::start();
    let (known_hosts, port) = (node.dir.path("known_hosts"), node.sshd.port);
    node.append("app.log", 1);
    fs::write(&known_hosts, "").unwrap();
    node.try_ingest("app.log", "").exits(1, &format!("ssh-keyscan -p {port} 127.0.0.1 >> known_hosts"));
    fs::write(&known_hosts, format!("[127.0.0.1]:{port} {}", node.dir.read("id.pub"))).unwrap();
    let stderr = node.try_ingest("app.log", "").exits(1, "its host key has changed").stderr;
    assert!(!node.dir.path("sent").exists());

    let remedy = stderr[stderr.find("ssh-keygen -f known_hosts").unwrap()..].lines().next().unwrap();
    Output::of(tool(&node.dir, "sh", "-c").arg(remedy)).exits(0, "");
    node.ingest("app.log");
    node.assert_all_stored();
}

#[test]
#[ignore = "needs sshd"]
fn an_agent_a_passphrase_and_a_password_each_log_in() {
    const REFUSED: &str = "the login was refused";
    // Other users of this machine can reach the port, so the password must not be one that they can know.
    let password = format!("pa ss$1 {:x}", fastrand::u128(..));
    let mut node = Node::with_password(Some(&password));
    let socket = node.dir.path("agent");
    let _agent = Running(tool(&node.dir, "ssh-agent", "-D -a agent").stdout(Stdio::null()).spawn().unwrap());
    eventually(|| Output::of(tool(&node.dir, "ssh-add", "id").env("SSH_AUTH_SOCK", &socket)).code == Some(0));
    Output::of(tool(&node.dir, "ssh-keygen", "-q -p -f id -N").arg("open sesame")).exits(0, "");

    let mut logged = String::new();
    let mut check =
        |command: &mut Command, code, message| logged += &Output::of(command).exits(code, message).stderr;
    node.append("app.log", 1);
    check(&mut node.ingest_command("app.log", WITH_KEY), 1, REFUSED);
    check(node.ingest_command("app.log", WITH_KEY).env("FISHWEIR_SSH_PASSWORD", "open sesame"), 0, "");
    node.append("app.log", 1);
    check(node.ingest_command("app.log", "").env("SSH_AUTH_SOCK", &socket), 0, "");
    node.append("app.log", 1);
    check(node.ingest_command("app.log", "").env("FISHWEIR_SSH_PASSWORD", "hunter2"), 1, REFUSED);
    check(node.ingest_command("app.log", "").env("FISHWEIR_SSH_PASSWORD", &password), 0, "");
    node.assert_all_stored();

    logged += &node.dir.read("sshd.log");
    for entry in fs::read_dir(node.dir.path("state")).unwrap().map(Result::unwrap) {
        if entry.path().is_file() {
            logged += &String::from_utf8_lossy(&fs::read(entry.path()).unwrap());
        }
    }
    assert!(["hunter2", "sesame", &password].iter().all(|secret| !logged.contains(secret)));
}

#[test]
#[ignore = "needs sshd"]
fn remote_file_names_never_reach_a_shell() {
    let mut node = Node::start();
    node.append("$(touch pwned); `a` \"b\".log", 2);
    node.append(OsStr::from_bytes(b"line\nbreak \xff.log"), 2);
    node.ingest("*.log");
    node.ingest("*.log");
    node.assert_all_stored();
    assert_eq!(Output::of(&mut tool(&node.dir, "find", ". -name pwned")).exits(0, "").stdout, "");
}

#[test]
#[ignore = "needs sshd"]
fn the_objectscale_preset_reads_both_layouts() {
    const LOG: &str = r#"1.0
#Fields: date time x-request-id s-ip c-ip
2026-05-06T07:08:09,250 r1 192.0.2.1:9020 198.51.100.2:4000 alice PUT ns1 photos a.jpg - HTTP/1.1 200 9 77 - 8
2026-05-06 07:08:10,500 r2 192.0.2.1:9021 198.51.100.2:4001 bob curl%2F8 GET ns1 photos a.jpg - HTTP/1.1 404 3 - 0 2 "x"
"#;
    let node = Node::start();
    node.dir.append("logs/dataheadsvc-access.log", LOG);
    node.try_ingest("dataheadsvc-access.log", "--preset objectscale").exits(0, "");
    let events = node.dir.json("cat --format json");
    let times: Vec<_> = events.iter().map(|event| &event["time"]).collect();
    assert_eq!(times, ["2026-05-06T07:08:09.250Z", "2026-05-06T07:08:10.500Z"]);
    let (first, second) = (&events[0]["fields"], &events[1]["fields"]);
    assert_eq!(["user", "method", "bytes_in"].map(|key| &first[key]), ["alice", "PUT", "77"]);
    assert_eq!(["agent", "method", "status"].map(|key| &second[key]), ["curl%2F8", "GET", "404"]);
    assert!(second["extra"].is_string(), "{second}");
}
