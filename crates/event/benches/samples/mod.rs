//! Batches of varied lines for the benchmarks of parsing and output.

use std::sync::Arc;

use fishweir_event::{Batch, Metadata, StreamId, Timestamp};

const PATHS: [&str; 4] = ["/", "/api/v2/orders", "/static/js/vendor.bundle.min.js", "/search?q=tent&page=2"];
const AGENTS: [&str; 3] = [
    "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0 Safari/537.36",
    "curl/8.5.0",
];

/// Half a MiB of lines in the given style, a thousand to the second.
pub(crate) fn batch(style: &str) -> Batch {
    let mut random = fastrand::Rng::with_seed(1);
    let mut batch = Batch::new();
    batch.begin_run(StreamId(7), Arc::new(Metadata::new("web1", "/var/log/nginx/access.log", "access")));
    while batch.buffer().len() < 512 << 10 {
        let ip = format!("10.{}.{}.{}", random.u8(..), random.u8(..), random.u8(..));
        let path = format!("{}/{}", PATHS[random.usize(..PATHS.len())], random.u32(..) >> random.u8(..32));
        let (agent, size, id) = (AGENTS[random.usize(..AGENTS.len())], random.u16(..), random.u64(..));
        let line = match style {
            "json" => {
                let note = ["", r#","user":{"id":7,"roles":["admin"]}"#, r#","error":"no \"key\"\n""#, ""];
                let note = note[random.usize(..note.len())];
                format!(
                    r#"{{"time":"2027-01-02T03:04:05Z","level":"info","ip":"{ip}","path":"{path}","bytes":{size},"agent":"{agent}"{note}}}"#
                )
            }
            "logfmt" => format!(
                r#"time=2027-01-02T03:04:05Z level=info ip={ip} path={path} bytes={size} trace={id:x} agent="{agent}""#
            ),
            "columns" => {
                format!("2027-01-02 03:04:05 {ip} GET {path} - 200 {size} {}", agent.replace(' ', "+"))
            }
            _ => format!(
                r#"{ip} - - [02/Jan/2027:03:04:05 +0000] "GET {path} HTTP/1.1" 200 {size} "https://example.com/{id:x}" "{agent}""#
            ),
        };
        let time = Timestamp::from_nanos((1_798_859_045 + batch.len() as i64 / 1000) * 1_000_000_000);
        batch.push(batch.buffer().len() as u64 + 100_000_000, time, line.as_bytes());
    }
    batch
}
