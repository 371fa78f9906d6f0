//! Deals requests out among the hosts of one server, and avoids those that have just failed.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::http::Client;

const AVOID_FOR: Duration = Duration::from_secs(30);

pub(super) struct Hosts {
    /// There is at least one.
    pub(super) clients: Vec<Client>,
    /// The host whose turn it is, and when each last failed, unless it has answered since.
    state: Mutex<(usize, Vec<Option<Instant>>)>,
}

impl Hosts {
    pub(super) fn new(clients: Vec<Client>) -> Self {
        Self { state: Mutex::new((0, vec![None; clients.len()])), clients }
    }

    /// The next host in turn that is not avoided, or else the one that failed longest ago.
    pub(super) fn choose(&self, now: Instant) -> usize {
        let (turn, failures) = &mut *self.state.lock();
        let round = (*turn..failures.len()).chain(0..*turn);
        let host = round.min_by_key(|host| failures[*host].filter(|at| now < *at + AVOID_FOR)).unwrap_or(0);
        *turn = (host + 1) % failures.len();
        host
    }

    pub(super) fn record(&self, host: usize, failed_at: Option<Instant>) {
        self.state.lock().1[host] = failed_at;
    }
}
