//! An OTLP receiver on loopback, over HTTP/1.1 and gRPC.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use fishweir_receivers::{Limits, Protocol};
use fishweir_test_support::eventually;
use hyper::body::Bytes;

use crate::backpressure::gated;
use crate::harness::{Server, on_loopback, read_response};
use crate::otlp::{raw_request, record, request};
use crate::sockets::gzip;

const EXPORT: &str = "/opentelemetry.proto.collector.logs.v1.LogsService/Export";

fn framed(flag: u8, message: &[u8]) -> Vec<u8> {
    [&[flag][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// Makes the calls at once on one connection, each with its body in two frames. Returns their codes and replies.
#[tokio::main(flavor = "current_thread")]
async fn calls(
    to: SocketAddr,
    path: &str,
    headers: &[(&str, &str)],
    bodies: &[Vec<u8>],
) -> Vec<(u8, Vec<u8>)> {
    let stream = tokio::net::TcpStream::connect(to).await.unwrap();
    let (mut client, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let (mut responses, mut answers) = (Vec::new(), Vec::new());
    for body in bodies {
        let head =
            hyper::Request::post(format!("http://{to}{path}")).header("content-type", "application/grpc");
        let head = headers.iter().fold(head, |head, (name, value)| head.header(*name, *value));
        client = client.ready().await.unwrap();
        let (response, mut sender) = client.send_request(head.body(()).unwrap(), false).unwrap();
        let (first, rest) = body.split_at(body.len().min(3));
        sender.send_data(Bytes::copy_from_slice(first), false).unwrap();
        sender.send_data(Bytes::copy_from_slice(rest), true).unwrap();
        responses.push(response);
    }
    for response in responses {
        let (head, mut body) = response.await.unwrap().into_parts();
        assert_eq!(
            (head.status.as_u16(), head.headers["content-type"].as_bytes()),
            (200, &b"application/grpc"[..])
        );
        let mut reply = Vec::new();
        while let Some(data) = body.data().await {
            reply.extend(data.unwrap());
        }
        let trailers = body.trailers().await.unwrap().unwrap_or(head.headers);
        answers.push((trailers["grpc-status"].to_str().unwrap().parse().unwrap(), reply));
    }
    answers
}

fn code(server: &Server, encoding: &str, body: Vec<u8>) -> u8 {
    let headers = [("authorization", "Bearer shop"), ("grpc-encoding", encoding)];
    calls(server.address, EXPORT, &headers, &[body])[0].0
}

fn post(server: &Server, headers: &str, body: &[u8]) -> String {
    let head = format!(
        "POST /v1/logs HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer shop\r\n{headers}\
         Content-Type: application/x-protobuf\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    let mut stream = server.connect();
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    read_response(&mut stream)
}

#[test]
fn one_port_takes_http_and_grpc_and_answers_once_the_records_are_stored() {
    let server = Server::new(on_loopback(Protocol::Otlp));
    let response = post(&server, "Content-Encoding: gzip\r\n", &gzip(&request(vec![record("http")])));
    assert!(
        response.starts_with("HTTP/1.1 200") && response.contains("content-type: application/x-protobuf\r\n")
    );
    assert_eq!(server.stored(), ["http"]);
    let bodies = vec![framed(0, &request(vec![record(&"x".repeat(200)); 1000])); 20];
    let answers = calls(server.address, EXPORT, &[("authorization", "Bearer shop")], &bodies);
    assert_eq!(answers, vec![(0, framed(0, b"")); 20]);
    assert_eq!(server.stored().len(), 20_001);
}

#[test]
fn a_grpc_message_is_inflated_held_to_the_limit_and_checked_against_its_prefix() {
    let mut limits = Limits::default();
    limits.max_body_bytes = 100_000;
    let server = Server::new(on_loopback(Protocol::Otlp).limits(limits));
    let (small, large) = (request(vec![record("a")]), request(vec![record(&"x".repeat(100_000))]));
    let whole = framed(0, &small);
    let cases = [
        ("gzip", framed(1, &gzip(&small)), 0),
        ("zstd", whole.clone(), 0),
        ("gzip", framed(0, b""), 0),
        ("zstd", framed(1, &small), 12),
        ("gzip", framed(1, &small), 3),
        ("gzip", framed(1, &gzip(&large)), 8),
        ("identity", framed(0, &large), 8),
        ("identity", framed(2, &small), 3),
        ("identity", whole[..whole.len() - 1].to_vec(), 3),
        ("identity", whole.repeat(2), 3),
        ("identity", vec![0; 4], 3),
    ];
    for (number, (encoding, body, wanted)) in cases.into_iter().enumerate() {
        assert_eq!(code(&server, encoding, body), wanted, "case {number}");
    }
    let bodies = [whole];
    assert_eq!(calls(server.address, EXPORT, &[], &bodies), [(16, Vec::new())]);
    assert_eq!(calls(server.address, &EXPORT.replace("Logs", "Trace"), &[], &bodies), [(12, Vec::new())]);
    assert_eq!(server.stop().1, ["a", "a"]);
}

#[test]
fn pressure_gives_the_status_that_senders_retry_and_stores_nothing() {
    let mut limits = Limits::default();
    limits.busy_timeout = Duration::from_secs(1);
    let (server, gate) = gated(on_loopback(Protocol::Otlp).limits(limits));
    thread::scope(|scope| {
        let taken = scope.spawn(|| code(&server, "identity", framed(0, &request(vec![record("taken")]))));
        eventually(|| gate.is_reached.load(SeqCst));
        let refused = request(vec![record("refused")]);
        let response = post(&server, "", &refused);
        assert!(
            response.starts_with("HTTP/1.1 503") && response.contains("retry-after: 1\r\n"),
            "{response}"
        );
        assert_eq!(code(&server, "identity", framed(0, &refused)), 14);
        gate.is_open.store(true, SeqCst);
        assert_eq!(taken.join().unwrap(), 0);
    });
    assert_eq!(server.stop().1, ["taken"]);
}

#[test]
fn a_rejected_record_is_in_the_ledger() {
    let server = Server::new(on_loopback(Protocol::Otlp));
    assert_eq!(code(&server, "identity", framed(0, &raw_request(&[b"", b"\xff"]))), 0);
    assert_eq!(code(&server, "identity", framed(0, &raw_request(&[b"\xff"]))), 0);
    eventually(|| {
        let totals = server.pipeline.status().ledger.totals();
        (totals.read, totals.delivered, totals.dropped) == (3, 1, 2)
    });
}

#[test]
fn a_connection_that_never_says_which_http_it_speaks_is_closed() {
    let mut limits = Limits::default();
    limits.idle_timeout = Some(Duration::from_secs(1));
    let server = Server::new(on_loopback(Protocol::Otlp).limits(limits));
    assert_eq!(server.connect().read(&mut [0]).unwrap(), 0);
}
