//! Notes when each line reaches its destination.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use flate2::read::MultiGzDecoder;
use parking_lot::Mutex;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::http;

/// Its threads end at the next thing that they read once it is dropped.
#[derive(Default)]
pub(super) struct Arrivals(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    /// By the line's hash.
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

    /// Answers as an HTTP Event Collector.
    pub(super) fn at_collector(listener: TcpListener) -> Self {
        let arrivals = Self::default();
        let shared = Arc::downgrade(&arrivals.0);
        thread::spawn(move || {
            for (stream, shared) in listener.incoming().flatten().map(|stream| (stream, shared.clone())) {
                thread::spawn(move || collect(stream, &shared));
            }
        });
        arrivals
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

fn collect(stream: TcpStream, shared: &Weak<Mutex<Seen>>) -> Result<()> {
    let (mut stream, mut body) = (BufReader::new(stream), Vec::new());
    loop {
        let text = match http::read_request(&mut stream, &mut body)? {
            Some(_) => std::io::read_to_string(MultiGzDecoder::new(&body[..]))?,
            None => String::from_utf8(body.clone())?,
        };
        let seen = shared.upgrade().context("the trial is over")?;
        seen.lock().requests += 1;
        for envelope in serde_json::Deserializer::from_str(&text).into_iter::<Value>() {
            let event = &envelope?["event"];
            // Fluent Bit sends an object.
            let line = event.as_str().or(event["message"].as_str()).context("an envelope has no event")?;
            seen.lock().add(line.as_bytes());
        }
        http::reply(&mut stream, r#"{"text":"Success","code":0}"#)?;
    }
}
