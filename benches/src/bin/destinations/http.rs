//! ClickHouse and HEC, beside ureq. The bare client is handed the bodies ready made, and compresses them.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, anyhow, ensure};
use fishweir::connectors::clickhouse::{ClickHouseSink, Table};
use fishweir::connectors::hec::HecSink;
use fishweir::connectors::{Endpoint, Secret};
use fishweir::{Fault, Sink};
use fishweir_benches::stopwatch::{Stopwatch, Timing};
use fishweir_test_support::http::{Request, Response, Server};
use parking_lot::Mutex;

use crate::Bench;

const TABLE: &str = r#"["MergeTree", "MergeTree SETTINGS non_replicated_deduplication_window = 1"]"#;
const COLUMNS: &str = "time received host source sourcetype index message fields stream position flags";

/// Stands in for both ClickHouse and HEC.
#[derive(Default)]
struct Destination {
    received_bytes: AtomicU64,
    /// Set while compressed bodies are to be kept.
    bodies: Mutex<Option<Vec<Vec<u8>>>>,
}

impl Destination {
    /// Events come compressed, and ClickHouse's queries do not.
    fn respond(&self, request: &Request) -> Response {
        let encoding = request.header("content-encoding");
        if encoding.is_empty() {
            let body = match String::from_utf8_lossy(&request.body) {
                sql if sql.contains("system.tables") => TABLE.to_owned(),
                sql if sql.contains("system.columns") => {
                    COLUMNS.split(' ').map(|it| format!("[{it:?}]\n")).collect()
                }
                _ => String::new(),
            };
            return Response::new(200, body);
        }
        self.received_bytes.fetch_add(request.body.len() as u64, Ordering::Relaxed);
        if let Some(bodies) = &mut *self.bodies.lock() {
            bodies.push(request.body.clone());
        }
        Response::new(200, if encoding == "gzip" { r#"{"code":0}"# } else { "" })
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

struct Comparison<'a> {
    bench: &'a Bench,
    server: Arc<Destination>,
    endpoint: Endpoint,
}

impl Comparison<'_> {
    /// Returns the bytes sent for each event.
    fn compare<S: Sink>(
        &self,
        case: &str,
        codec: &Codec,
        sink: impl Fn() -> Result<S, Fault>,
    ) -> Result<u64> {
        let Self { bench, server, endpoint } = self;
        let sink = || sink().map_err(|fault| anyhow!("{fault}"));
        *server.bodies.lock() = Some(Vec::new());
        bench.time_from_queue(sink()?)?;
        let bodies = server.bodies.lock().take().unwrap_or_default();
        let sent_bytes = server.received_bytes.swap(0, Ordering::Relaxed);
        let bodies = bodies.iter().map(|body| (codec.inflate)(body)).collect::<io::Result<Vec<_>>>()?;
        let checked = |timing: Timing| {
            let received_bytes = server.received_bytes.swap(0, Ordering::Relaxed);
            ensure!(
                received_bytes.abs_diff(sent_bytes) < sent_bytes / 5,
                "{case}: {received_bytes} bytes came"
            );
            Ok(timing)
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
        let (queued, whole) =
            (|| checked(bench.time_from_queue(sink()?)?), || checked(bench.time_from_files(sink()?)?));
        bench.compare(case, &[("bare ureq", &bare), ("from the queue", &queued), ("from files", &whole)])?;
        Ok(sent_bytes / bench.events)
    }
}

/// Returns a line about the sizes sent.
pub(crate) fn measure(bench: &Bench) -> Result<String> {
    let server = Arc::<Destination>::default();
    let shared = server.clone();
    let port = Server::start_unrecorded(move |request| shared.respond(request)).port;
    let endpoint = Endpoint::new("127.0.0.1", port);
    let comparison = Comparison { bench, server, endpoint: endpoint.clone() };
    let clickhouse = comparison
        .compare("clickhouse", &ZSTD, || ClickHouseSink::new(Table::new(endpoint.clone(), "logs")))?;
    let token = Secret::new("bench")?;
    let hec = comparison.compare("hec", &GZIP, || HecSink::new(&endpoint, &token))?;
    Ok(format!("ClickHouse {clickhouse}, HEC {hec}"))
}
