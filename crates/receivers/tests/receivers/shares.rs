//! A quiet sender beside one that floods a receiver with a rate limit.

use std::io::Write;
use std::net::UdpSocket;
use std::thread;
use std::time::Duration;

use fishweir_governor::{Action, CollectorSettings};
use fishweir_receivers::Protocol;
use fishweir_test_support::eventually;

use crate::harness::{Server, on_loopback, post, request_head};

/// At this limit, what the noisy sender has queued would take hours.
fn limited(protocol: Protocol, action: Action) -> Server {
    let limit = CollectorSettings { limit: Some("20kB/s".parse().unwrap()), action: Some(action) };
    Server::with(on_loopback(protocol), |builder| builder.limit("in", limit))
}

fn message(host: &str, number: usize, padding: usize) -> String {
    format!("<1>Mar  3 10:15:02 {host} app: {number}{}", " x".repeat(padding / 2))
}

fn quiet_messages() -> Vec<String> {
    (0..100).map(|number| message("quiet", number, 0)).collect()
}

#[track_caller]
fn await_quiet(server: &Server) {
    eventually(|| server.stored().into_iter().filter(|line| line.contains("quiet")).eq(quiet_messages()));
}

#[test]
fn a_quiet_connection_neither_waits_behind_a_flood_nor_loses_to_it() {
    for action in [Action::Wait, Action::Drop] {
        let server = limited(Protocol::SyslogTcp, action);
        let (mut noisy, flood) = (server.connect(), (message("noisy", 0, 1000) + "\n").repeat(1000));
        noisy.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
        let _ = (0..20).try_for_each(|_| noisy.write_all(flood.as_bytes()));
        let mut quiet = server.connect();
        quiet_messages().iter().for_each(|line| writeln!(quiet, "{line}").unwrap());
        await_quiet(&server);
    }
}

#[test]
fn only_the_noisy_host_loses_datagrams() {
    for action in [Action::Wait, Action::Drop] {
        let server = limited(Protocol::SyslogUdp, action);
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let send = |text: String| socket.send_to(text.as_bytes(), server.address).unwrap();
        eventually(|| {
            for _ in 0..100 {
                send(message("noisy", 0, 20_000));
                thread::sleep(Duration::from_millis(1));
            }
            server.pipeline.status().committed.notices.iter().any(|notice| {
                notice.message.contains("busiest hosts") || notice.message.contains("dropping the excess")
            })
        });
        // Once this is through, the kernel's buffer is empty.
        eventually(|| {
            send(message("probe", 0, 0)) > 0 && server.stored().iter().any(|line| line.contains("probe"))
        });
        quiet_messages().into_iter().for_each(|line| _ = send(line));
        await_quiet(&server);
    }
}

#[test]
fn a_quiet_request_is_answered_while_a_large_one_is_still_being_taken() {
    let server = limited(Protocol::Hec, Action::Wait);
    let flood = format!(r#"{{"host":"noisy","event":"{}"}}"#, "x".repeat(1000)).repeat(9000);
    let mut noisy = server.connect();
    noisy.write_all((request_head("/services/collector", "", flood.len()) + &flood).as_bytes()).unwrap();
    eventually(|| !server.stored().is_empty());
    let quiet: String = quiet_messages().iter().map(|line| format!(r#"{{"event":"{line}"}}"#)).collect();
    assert!(post(&mut server.connect(), "", quiet.as_bytes()).starts_with("HTTP/1.1 200"));
    await_quiet(&server);
}
