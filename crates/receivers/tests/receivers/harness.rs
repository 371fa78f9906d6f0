//! Runs a receiver, with or without sockets, and sends HTTP requests to it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use fishweir_engine::{Builder, Pipeline, Report};
use fishweir_event::{Batch, Decoding, Event, Timestamp};
use fishweir_receivers::offline::Offline;
use fishweir_receivers::{Protocol, Receiver, Secret, Token};
use fishweir_store::{Filter, StoreReader};
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

/// 2026-03-03T12:00:00Z.
pub(crate) const NOW: Timestamp = Timestamp::from_nanos(1_772_539_200_000_000_000);

pub(crate) fn seeded() -> Config {
    Config { cases: 128, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() }
}

/// A token whose secret is its name.
pub(crate) fn token(name: &str) -> Token {
    Token::new(name, Secret::new(name).unwrap())
}

pub(crate) fn offline(protocol: Protocol, tokens: &[Token], decoding: Decoding) -> Offline {
    Offline::new(protocol, tokens, &Decoding { time_zone: Some("UTC".into()), ..decoding }, NOW).unwrap()
}

pub(crate) fn texts(batch: &Batch) -> Vec<String> {
    batch.events().map(|event| event.text().into_owned()).collect()
}

pub(crate) fn labels(event: Event<'_>) -> String {
    let labels = event.metadata();
    format!("{} {} {} {}", labels.host, labels.source, labels.sourcetype, labels.index)
}

pub(crate) fn fields(event: Event<'_>) -> String {
    let pairs =
        event.fields().map(|(name, value)| format!("{}={}", String::from_utf8_lossy(name), value.text()));
    pairs.collect::<Vec<_>>().join(" ")
}

/// Everything about each event but its id.
pub(crate) fn described(batch: &Batch) -> Vec<String> {
    let describe = |e: Event<'_>| {
        format!("{} | {} | {} | {:?} | {}", e.time(), labels(e), e.text(), e.flags(), fields(e))
    };
    batch.events().map(describe).collect()
}

pub(crate) fn on_loopback(protocol: Protocol) -> Receiver {
    let receiver = Receiver::new(protocol, "127.0.0.1:0").named("in");
    if protocol.needs_token() { receiver.token(token("shop")) } else { receiver }
}

/// A pipeline from one receiver into a store.
pub(crate) struct Server {
    pub(crate) pipeline: Pipeline,
    pub(crate) address: SocketAddr,
    pub(crate) state: TempDir,
}

impl Server {
    pub(crate) fn new(receiver: Receiver) -> Self {
        Self::with(receiver, |builder| builder)
    }

    pub(crate) fn with(receiver: Receiver, more: impl FnOnce(Builder) -> Builder) -> Self {
        let (state, address) = (tempfile::tempdir().unwrap(), receiver.local_address());
        let pipeline = more(Pipeline::builder(state.path()).source(receiver)).spawn().unwrap();
        Self { pipeline, address: address.get().unwrap(), state }
    }

    pub(crate) fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    }

    /// The committed events.
    pub(crate) fn stored(&self) -> Vec<String> {
        stored(&self.state)
    }

    pub(crate) fn stop(self) -> (Report, Vec<String>) {
        (self.pipeline.shutdown().unwrap(), stored(&self.state))
    }
}

fn stored(state: &TempDir) -> Vec<String> {
    let mut reader = StoreReader::open(state, Filter::new()).unwrap();
    let (mut batch, mut all) = (Batch::new(), Vec::new());
    while matches!(reader.read(&mut batch).unwrap(), fishweir_store::Read::Events) {
        all.extend(texts(&batch));
    }
    all
}

pub(crate) fn request_head(path: &str, headers: &str, len: usize) -> String {
    format!(
        "POST {path} HTTP/1.1\r\nHost: test\r\nAuthorization: Splunk shop\r\n{headers}Content-Length: {len}\r\n\r\n"
    )
}

/// Posts `body` to the event route, and returns the response.
pub(crate) fn post(stream: &mut (impl Read + Write), headers: &str, body: &[u8]) -> String {
    stream
        .write_all(&[request_head("/services/collector", headers, body.len()).as_bytes(), body].concat())
        .unwrap();
    read_response(stream)
}

/// Reads one HTTP response, head and body.
pub(crate) fn read_response(stream: &mut impl Read) -> String {
    let (mut stream, mut response) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut response).unwrap() > 2 {}
    let len =
        response.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
    stream.take(len).read_to_string(&mut response).unwrap();
    response
}
