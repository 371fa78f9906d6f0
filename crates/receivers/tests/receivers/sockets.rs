//! Whole receivers, on loopback.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use fishweir_engine::{ErrorKind, Pipeline};
use fishweir_net::rustls::{ClientConnection, RootCertStore, StreamOwned};
use fishweir_receivers::{Limits, Protocol, Receiver, Tls};
use fishweir_test_support::eventually;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::harness::{Server, on_loopback, post, read_response, request_head, token};
use crate::s2s::{CHUNK, acks, channel, handshake, record};

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_request_is_answered_only_once_its_events_can_be_read_from_the_store() {
    let server = Server::new(on_loopback(Protocol::Hec));
    let mut stream = server.connect();
    for count in 1..=5 {
        assert!(post(&mut stream, "", br#"{"event":"a"}"#).ends_with(r#"{"text":"Success","code":0}"#));
        assert_eq!(server.stored().len(), count);
    }
    let large = format!(r#"{{"event":"{}"}}"#, "x".repeat(100)).repeat(20_000);
    assert!(post(&mut stream, "", large.as_bytes()).starts_with("HTTP/1.1 200"));
    assert_eq!(server.stored().len(), 20_005);
}

#[test]
fn bodies_are_inflated_and_held_to_the_limit_before_and_after() {
    let mut limits = Limits::default();
    limits.max_body_bytes = 100_000;
    let server = Server::new(on_loopback(Protocol::Hec).limits(limits));
    let status = |encoding, body: &[u8]| {
        post(&mut server.connect(), &format!("Content-Encoding: {encoding}\r\n"), body)[9..12].to_owned()
    };
    let members = [gzip(br#"{"event":"a"}{"ev"#), gzip(br#"ent":"b"}"#)].concat();
    assert_eq!(status("GZIP", &members), "200");
    assert_eq!(status("gzip", &members[..members.len() - 3]), "400");
    assert_eq!(status("gzip", &gzip(&vec![b' '; 5_000_000])), "413");
    assert_eq!(status("identity", &vec![b' '; 100_001]), "413");
    assert_eq!(status("br", b"x"), "415");
    assert_eq!(server.stop().1, ["a", "b"]);
}

#[test]
fn a_stalled_or_broken_sender_holds_up_no_other() {
    let server = Server::new(on_loopback(Protocol::Hec));
    let (mut stalled, mut broken) = (server.connect(), server.connect());
    write!(stalled, r#"{}{{"event":"#, request_head("/services/collector", "", 16)).unwrap();
    broken.write_all(b"\x16\x03\x01 not HTTP\r\n\r\n").unwrap();
    assert!(post(&mut server.connect(), "", br#"{"event":"quick"}"#).starts_with("HTTP/1.1 200"));
    stalled.write_all(br#""slow"}"#).unwrap();
    assert!(read_response(&mut stalled).starts_with("HTTP/1.1 200"));
    assert_eq!(server.stop().1, ["quick", "slow"]);
}

#[test]
fn shutdown_stores_what_was_sent_even_by_senders_that_were_not_yet_accepted() {
    let mut limits = Limits::default();
    limits.max_connections = 2;
    let server = Server::new(on_loopback(Protocol::SyslogTcp).limits(limits));
    let senders = [(); 5].map(|()| server.connect());
    senders
        .iter()
        .enumerate()
        .for_each(|(n, mut sender)| write!(sender, "<1>whole {n}\n<1>half {n}").unwrap());
    eventually(|| server.stored().len() >= 2);
    assert_eq!(server.stored().len(), 2, "the others wait to be accepted");
    assert_eq!(server.stop().1.len(), 10);
}

#[test]
fn a_silent_connection_is_closed_and_its_unfinished_message_is_kept() {
    let mut limits = Limits::default();
    limits.idle_timeout = Some(Duration::from_secs(1));
    let server = Server::new(on_loopback(Protocol::SyslogTcp).limits(limits));
    let mut sender = server.connect();
    sender.write_all(b"<1>half").unwrap();
    assert_eq!(sender.read(&mut [0]).unwrap(), 0);
    assert_eq!(server.stop().1, ["<1>half"]);
}

#[test]
fn each_datagram_is_one_event() {
    let server = Server::new(on_loopback(Protocol::SyslogUdp));
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let long = "x".repeat(9000);
    ["<1>two\nlines\n", "", &long]
        .iter()
        .for_each(|text| _ = socket.send_to(text.as_bytes(), server.address).unwrap());
    assert_eq!(server.stop().1, ["<1>two\nlines", &long]);
}

#[test]
fn a_forwarder_is_acknowledged_once_its_lines_can_be_read_from_the_store() {
    let server = Server::new(on_loopback(Protocol::Forwarder));
    let (mut sender, mut reply) = (server.connect(), Vec::new());
    sender
        .write_all(&[handshake(), channel(1, "/a", &[]), record(1, CHUNK, 2, &[], "one\n")].concat())
        .unwrap();
    while !reply.ends_with(&[0xfb, 2]) {
        assert_eq!((&sender).take(1).read_to_end(&mut reply).unwrap(), 1);
    }
    assert_eq!(server.stored(), ["one"]);
    sender.write_all(&[record(1, CHUNK, 3, &[], "two"), vec![0x01]].concat()).unwrap();
    sender.read_to_end(&mut reply).unwrap();
    assert_eq!(acks(&reply), [2, 3]);
    let (report, stored) = server.stop();
    assert_eq!(stored, ["one", "two"]);
    assert!(
        report
            .notices
            .iter()
            .any(|notice| notice.message.contains("127.0.0.1: a record is of an unknown kind"))
    );
}

#[test]
fn tls_with_a_ca_admits_only_clients_with_a_trusted_certificate() {
    let dir = tempfile::tempdir().unwrap();
    let [server_cert, client, untrusted] = ["server", "client", "untrusted"].map(|name| {
        let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        fs::write(dir.path().join(name), made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
        Some(dir.path().join(name))
    });
    let server = Server::new(on_loopback(Protocol::SyslogTcp).tls(Tls {
        cert: server_cert.clone(),
        key: None,
        ca: client.clone(),
        ..Tls::default()
    }));
    for (cert, text) in [(None, "<1>anonymous\n"), (untrusted, "<1>untrusted\n"), (client, "<1>known\n")] {
        let config = Tls { cert, key: None, ca: server_cert.clone(), ..Tls::default() }
            .client(RootCertStore::empty)
            .unwrap();
        let session = ClientConnection::new(Arc::new(config), "server".try_into().unwrap()).unwrap();
        let mut stream = StreamOwned::new(session, server.connect());
        let _ =
            (stream.write_all(text.as_bytes()), stream.sock.shutdown(Shutdown::Write), stream.read(&mut [0]));
    }
    server.connect().write_all(b"<1>plain\n").unwrap();
    assert_eq!(server.stop().1, ["<1>known"]);
}

#[test]
fn it_refuses_to_start_when_it_would_be_open_to_all_or_could_never_end() {
    let state = tempfile::tempdir().unwrap();
    let builder = |receiver| Pipeline::builder(state.path()).source(receiver);
    let open = builder(Receiver::new(Protocol::Ingest, "127.0.0.1:0")).spawn().err().unwrap();
    assert!(open.kind() == ErrorKind::Config && open.to_string().contains("needs a token"), "{open}");
    assert_eq!(builder(on_loopback(Protocol::SyslogTcp)).run_to_end().unwrap_err().kind(), ErrorKind::Config);

    let server = Server::new(on_loopback(Protocol::SyslogTcp));
    let taken =
        builder(Receiver::new(Protocol::SyslogTcp, server.address.to_string())).spawn().err().unwrap();
    assert!(taken.to_string().contains("cannot listen"), "{taken}");
    let address = server.address;
    server.stop();
    assert!(TcpStream::connect(address).is_err());
}

#[test]
fn no_token_reaches_debug_output_or_a_notice() {
    let mut secret = token("open-sesame");
    secret.name = "door".into();
    let receiver = on_loopback(Protocol::Hec).token(secret);
    assert!(!format!("{receiver:?}").contains("sesame"));
    let server = Server::new(receiver);
    let mut stream = server.connect();
    stream.write_all(request_head("/services/collector?token=open-sesame", "", 0).as_bytes()).unwrap();
    assert!(!read_response(&mut stream).contains("sesame"));
    let notices = format!("{:?}", server.stop().0.notices);
    assert!(notices.contains("Query string authorization") && !notices.contains("sesame"), "{notices}");
}

#[test]
fn a_sender_that_has_only_the_cbc_suite_of_rfc_5425_gets_a_specific_notice() {
    let (dir, made) = (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed([]).unwrap());
    fs::write(dir.path().join("pair"), made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
    let tls = Tls { cert: Some(dir.path().join("pair")), ..Tls::default() };
    // The hello has no extensions, as old senders write it, or lists the signature algorithms.
    for extensions in [&[][..], &[0, 8, 0, 13, 0, 4, 0, 2, 4, 1]] {
        let server = Server::new(on_loopback(Protocol::SyslogTcp).tls(tls.clone()));
        let hello = [&[3, 3][..], &[7; 32], &[0, 0, 2, 0, 0x2f, 1, 0], extensions].concat();
        let (length, mut stream) = (hello.len() as u8, server.connect());
        stream.write_all(&[&[22, 3, 1, 0, length + 4, 1, 0, 0, length][..], &hello].concat()).unwrap();
        stream.read_to_end(&mut Vec::new()).unwrap();
        let notices = format!("{:?}", server.stop().0.notices);
        assert!(notices.contains("TLS_RSA_WITH_AES_128_CBC_SHA is not offered"), "{notices}");
    }
}
