//! ClickHouse and HEC, beside ureq. The bare client is handed the bodies ready made, and compresses them.

use std::io::{self, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Result, anyhow, ensure};
use fishweir::connectors::clickhouse::{ClickHouseSink, Table};
use fishweir::connectors::hec::HecSink;
use fishweir::connectors::{Endpoint, Secret};
use fishweir::{Fault, Sink};

use crate::{Bench, Sample, Stopwatch, requests};

const TABLE: &str = r#"["MergeTree", "MergeTree SETTINGS non_replicated_deduplication_window = 1"]"#;
const COLUMNS: &str = "time received host source sourcetype index message fields stream position flags";

/// Answers as both servers do.
#[derive(Default)]
struct Server {
    received_bytes: AtomicU64,
    /// Set while compressed bodies are to be kept.
    bodies: Mutex<Option<Vec<Vec<u8>>>>,
}

impl Server {
    fn answer(&self, stream: TcpStream) -> Result<()> {
        let (mut stream, mut body) = (BufReader::new(stream), Vec::new());
        loop {
            let reply = if let Some(encoding) = requests::read_request(&mut stream, &mut body)? {
                self.received_bytes.fetch_add(body.len() as u64, Ordering::Relaxed);
                self.with_bodies(|bodies| bodies.iter_mut().for_each(|bodies| bodies.push(body.clone())));
                if encoding == "gzip" { r#"{"code":0}"#.to_owned() } else { String::new() }
            } else {
                match str::from_utf8(&body)? {
                    sql if sql.contains("system.tables") => TABLE.to_owned(),
                    sql if sql.contains("system.columns") => {
                        COLUMNS.split(' ').map(|it| format!("[{it:?}]\n")).collect()
                    }
                    _ => String::new(),
                }
            };
            requests::reply(&mut stream, &reply)?;
        }
    }

    fn with_bodies<T>(&self, change: impl FnOnce(&mut Option<Vec<Vec<u8>>>) -> T) -> T {
        change(&mut self.bodies.lock().unwrap_or_else(|poisoned| poisoned.into_inner()))
    }
}

struct Codec {
    name: &'static str,
    inflate: fn(&[u8]) -> io::Result<Vec<u8>>,
    compress: fn(&[u8]) -> io::Result<Vec<u8>>,
}

const ZSTD: Codec =
    Codec { name: "zstd", inflate: |it| zstd::decode_all(it), compress: |it| zstd::bulk::compress(it, 1) };
const GZIP: Codec = Codec {
    name: "gzip",
    inflate: |body| io::read_to_string(flate2::read::GzDecoder::new(body)).map(String::into_bytes),
    compress: |body| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(body).and_then(|()| encoder.finish())
    },
};

struct Pair<'a> {
    bench: &'a Bench,
    server: Arc<Server>,
    endpoint: Endpoint,
}

impl Pair<'_> {
    /// Returns the bytes sent for each event.
    fn compare<S: Sink>(
        &self,
        case: &str,
        codec: &Codec,
        sink: impl Fn() -> Result<S, Fault>,
    ) -> Result<u64> {
        let Self { bench, server, endpoint } = self;
        let sink = || sink().map_err(|fault| anyhow!("{fault}"));
        server.with_bodies(|bodies| *bodies = Some(Vec::new()));
        bench.queued(sink()?)?;
        let bodies = server.with_bodies(Option::take).unwrap_or_default();
        let sent_bytes = server.received_bytes.swap(0, Ordering::Relaxed);
        let bodies = bodies.iter().map(|body| (codec.inflate)(body)).collect::<io::Result<Vec<_>>>()?;
        let checked = |sample: Sample| {
            let received_bytes = server.received_bytes.swap(0, Ordering::Relaxed);
            ensure!(
                received_bytes.abs_diff(sent_bytes) < sent_bytes / 5,
                "{case}: {received_bytes} bytes came"
            );
            Ok(sample)
        };
        let bare = || {
            let (agent, stopwatch) =
                (ureq::Agent::config_builder().proxy(None).build().new_agent(), Stopwatch::start());
            for body in &bodies {
                let request =
                    agent.post(format!("http://{endpoint}/")).header("content-encoding", codec.name);
                request.send((codec.compress)(body)?)?.body_mut().read_to_vec()?;
            }
            checked(stopwatch.read())
        };
        let (queued, whole) = (|| checked(bench.queued(sink()?)?), || checked(bench.whole(sink()?)?));
        bench.compare(case, &[("bare ureq", &bare), ("from the queue", &queued), ("from files", &whole)])?;
        Ok(sent_bytes / bench.events)
    }
}

/// Returns a line about the sizes sent.
pub(crate) fn measure(bench: &Bench) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let endpoint = Endpoint::new("127.0.0.1", listener.local_addr()?.port());
    let pair = Pair { bench, server: Arc::default(), endpoint: endpoint.clone() };
    let server = pair.server.clone();
    thread::spawn(move || {
        for (stream, server) in listener.incoming().flatten().map(|stream| (stream, server.clone())) {
            thread::spawn(move || server.answer(stream));
        }
    });
    let clickhouse =
        pair.compare("clickhouse", &ZSTD, || ClickHouseSink::new(Table::new(endpoint.clone(), "logs")))?;
    let token = Secret::new("bench")?;
    let hec = pair.compare("hec", &GZIP, || HecSink::new(&endpoint, &token))?;
    Ok(format!("ClickHouse {clickhouse}, HEC {hec}"))
}
