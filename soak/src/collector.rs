//! The destination that keeps failing: a stand-in for an HTTP Event Collector.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use fishweir_test_support::http::{Request, Response, Server};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Deserializer, Value};

use crate::stream::Tally;

#[derive(Clone, Copy, Default, PartialEq)]
enum Health {
    #[default]
    Up,
    /// It answers 503.
    Busy,
    /// It hangs up before it has taken the events.
    Down,
    /// It takes the events, and hangs up with no answer.
    LosingReplies,
    /// It answers only once it is up again.
    Frozen,
}

#[derive(Default)]
pub(crate) struct Collector {
    health: Mutex<Health>,
    stays_up: AtomicBool,
    outages: AtomicUsize,
    tally: Mutex<Tally>,
}

impl Collector {
    /// Returns the collector and its port. Its threads last as long as the process.
    pub(crate) fn start(seed: u64) -> (Arc<Self>, u16) {
        let collector = Arc::<Self>::default();
        let (failing, serving) = (collector.clone(), collector.clone());
        thread::spawn(move || failing.cycle_outages(fastrand::Rng::with_seed(!seed)));
        (collector, Server::start_unrecorded(move |request| serving.respond(request)).port)
    }

    pub(crate) fn stay_up(&self) {
        self.stays_up.store(true, Ordering::Relaxed);
    }

    pub(crate) fn outages(&self) -> usize {
        self.outages.load(Ordering::Relaxed)
    }

    pub(crate) fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock()
    }

    fn health(&self) -> Health {
        if self.stays_up.load(Ordering::Relaxed) { Health::Up } else { *self.health.lock() }
    }

    fn cycle_outages(&self, mut random: fastrand::Rng) {
        for outage in [Health::Busy, Health::Down, Health::LosingReplies, Health::Frozen].into_iter().cycle()
        {
            for (health, longest_ms) in [(Health::Up, 12_000), (outage, 6000)] {
                *self.health.lock() = health;
                self.outages.fetch_add(usize::from(self.health() != Health::Up), Ordering::Relaxed);
                thread::sleep(Duration::from_millis(random.u64(1000..longest_ms)));
            }
        }
    }

    fn respond(&self, request: &Request) -> Response {
        while self.health() == Health::Frozen {
            thread::sleep(Duration::from_millis(50));
        }
        let health = self.health();
        if matches!(health, Health::Up | Health::LosingReplies) {
            for envelope in Deserializer::from_slice(&request.body).into_iter::<Value>() {
                let Ok(envelope) = envelope else { return Response::hang_up() };
                self.tally().add(envelope["event"].as_str().unwrap_or_default());
            }
        }
        match health {
            Health::Up => Response::new(200, r#"{"text":"Success","code":0}"#),
            Health::Busy => Response::new(503, r#"{"text":"Server is busy","code":9}"#),
            _ => Response::hang_up(),
        }
    }
}
