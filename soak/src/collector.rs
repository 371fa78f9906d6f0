//! The destination that keeps failing: a stand-in for an HTTP Event Collector.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Deserializer, Value};

use crate::stream::Tally;

#[derive(Clone, Copy, Default, PartialEq)]
enum Mood {
    #[default]
    Up,
    /// It answers 503.
    Busy,
    /// It hangs up before it has taken the events.
    Dead,
    /// It takes the events, and hangs up with no answer.
    Mute,
    /// It answers only once it is up again.
    Frozen,
}

pub(crate) struct Collector {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    mood: Mutex<Mood>,
    stays_up: AtomicBool,
    outages: AtomicUsize,
    tally: Mutex<Tally>,
}

impl Collector {
    /// Its threads last as long as the process.
    pub(crate) fn start(seed: u64) -> Result<Self> {
        let (listener, shared) = (TcpListener::bind("127.0.0.1:0")?, Arc::<Shared>::default());
        let collector = Self { address: listener.local_addr()?, shared: shared.clone() };
        let flapper = shared.clone();
        thread::spawn(move || flapper.flap(fastrand::Rng::with_seed(!seed)));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = shared.clone();
                // A client that is killed breaks off its request, which is no fault here.
                thread::spawn(move || shared.serve(stream).ok());
            }
        });
        Ok(collector)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) fn stay_up(&self) {
        self.shared.stays_up.store(true, Ordering::Relaxed);
    }

    pub(crate) fn outages(&self) -> usize {
        self.shared.outages.load(Ordering::Relaxed)
    }

    pub(crate) fn tally(&self) -> MutexGuard<'_, Tally> {
        self.shared.tally.lock()
    }
}

impl Shared {
    fn mood(&self) -> Mood {
        if self.stays_up.load(Ordering::Relaxed) { Mood::Up } else { *self.mood.lock() }
    }

    fn flap(&self, mut random: fastrand::Rng) {
        for outage in [Mood::Busy, Mood::Dead, Mood::Mute, Mood::Frozen].into_iter().cycle() {
            for (mood, longest_ms) in [(Mood::Up, 12_000), (outage, 6000)] {
                *self.mood.lock() = mood;
                self.outages.fetch_add(usize::from(self.mood() != Mood::Up), Ordering::Relaxed);
                thread::sleep(Duration::from_millis(random.u64(1000..longest_ms)));
            }
        }
    }

    fn serve(&self, stream: TcpStream) -> Result<()> {
        let mut stream = BufReader::new(stream);
        while let Some(body) = read_request(&mut stream)? {
            while self.mood() == Mood::Frozen {
                thread::sleep(Duration::from_millis(50));
            }
            let mood = self.mood();
            if matches!(mood, Mood::Up | Mood::Mute) {
                for envelope in Deserializer::from_slice(&body).into_iter::<Value>() {
                    self.tally.lock().add(envelope?["event"].as_str().unwrap_or_default());
                }
            }
            let (status, text) = match mood {
                Mood::Up => ("200 OK", r#"{"text":"Success","code":0}"#),
                Mood::Busy => ("503 Service Unavailable", r#"{"text":"Server is busy","code":9}"#),
                _ => break,
            };
            let answer = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{text}", text.len());
            stream.get_mut().write_all(answer.as_bytes())?;
        }
        Ok(())
    }
}

/// The next request's body, unless the client has gone.
fn read_request(stream: &mut BufReader<TcpStream>) -> Result<Option<Vec<u8>>> {
    let (mut line, mut body) = (String::new(), Vec::new());
    while line != "\r\n" {
        line.clear();
        if stream.read_line(&mut line)? == 0 {
            return Ok(None);
        }
        if let Some(length) = line.to_ascii_lowercase().strip_prefix("content-length:") {
            body.resize(length.trim().parse()?, 0);
        }
    }
    stream.read_exact(&mut body)?;
    Ok(Some(body))
}
