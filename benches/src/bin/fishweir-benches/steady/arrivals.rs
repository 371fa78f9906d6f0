//! Notes when each line reaches its destination.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fishweir_test_support::http::{Request, Response, Server};
use flate2::read::MultiGzDecoder;
use parking_lot::Mutex;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

/// Once this is dropped, its reading threads end after their next read.
#[derive(Default)]
pub(super) struct Arrivals(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    /// When each line arrived, by the line's hash.
    times: HashMap<u64, Instant>,
    lines: usize,
    requests: u64,
}

impl Seen {
    fn add(&mut self, line: &[u8]) {
        self.times.insert(xxh3_64(line), Instant::now());
        self.lines += 1;
    }
}

impl Arrivals {
    pub(super) fn in_output(output: impl Read + Send + 'static) -> Self {
        let arrivals = Self::default();
        let (shared, mut output, mut line) =
            (Arc::downgrade(&arrivals.0), BufReader::new(output), Vec::new());
        thread::spawn(move || {
            while let (Ok(_), Some(seen)) = (output.read_until(b'\n', &mut line), shared.upgrade()) {
                if line.pop_if(|last| *last == b'\n').is_some() {
                    seen.lock().add(&line);
                    line.clear();
                } else {
                    sleep(Duration::from_millis(2));
                }
            }
        });
        arrivals
    }

    /// Starts an HTTP Event Collector, and also returns its address.
    pub(super) fn at_collector() -> (Self, SocketAddr) {
        let arrivals = Self::default();
        let shared = Arc::downgrade(&arrivals.0);
        let server = Server::start_unrecorded(move |request| match collect(request, &shared) {
            Ok(()) => Response::new(200, r#"{"text":"Success","code":0}"#),
            Err(_) => Response::hang_up(),
        });
        (arrivals, ([127, 0, 0, 1], server.port).into())
    }

    pub(super) fn count(&self) -> usize {
        self.0.lock().lines
    }

    pub(super) fn requests(&self) -> u64 {
        self.0.lock().requests
    }

    pub(super) fn of(&self, hash: u64) -> Option<Instant> {
        self.0.lock().times.get(&hash).copied()
    }
}

fn collect(request: &Request, shared: &Weak<Mutex<Seen>>) -> Result<()> {
    let text = match request.header("content-encoding") {
        "" => String::from_utf8(request.body.clone())?,
        _ => std::io::read_to_string(MultiGzDecoder::new(&request.body[..]))?,
    };
    let seen = shared.upgrade().context("the trial is over")?;
    seen.lock().requests += 1;
    for envelope in serde_json::Deserializer::from_str(&text).into_iter::<Value>() {
        let event = &envelope?["event"];
        // Fluent Bit sends an object.
        let line = event.as_str().or(event["message"].as_str()).context("an envelope has no event")?;
        seen.lock().add(line.as_bytes());
    }
    Ok(())
}
