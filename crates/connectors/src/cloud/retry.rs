//! How long to wait before a retry, and waiting in a way that a stop can interrupt.

use std::thread;
use std::time::{Duration, Instant};

use fishweir_event::Fault;
use fishweir_event::source::StopSignal;

use crate::fault::stopped;

const FIRST_DELAY: Duration = Duration::from_millis(200);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// The wait after `failures` in a row. It doubles up to 30 s, and up to half is taken off at random so that
/// workers do not retry together.
pub(crate) fn backoff(failures: u32) -> Duration {
    let full = FIRST_DELAY.saturating_mul(1 << failures.saturating_sub(1).min(16)).min(LONGEST_DELAY);
    full.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// Sleeps, or fails with [`stopped`] as soon as `stop` is raised.
pub(crate) fn pause(duration: Duration, stop: &StopSignal) -> Result<(), Fault> {
    let started = Instant::now();
    while !stop.is_raised() {
        match duration.saturating_sub(started.elapsed()) {
            Duration::ZERO => return Ok(()),
            left => thread::sleep(left.min(STOP_CHECK_INTERVAL)),
        }
    }
    Err(stopped())
}

/// Fails with [`stopped`] if `stop` is raised.
pub(crate) fn check_stop(stop: &StopSignal) -> Result<(), Fault> {
    if stop.is_raised() { Err(stopped()) } else { Ok(()) }
}
