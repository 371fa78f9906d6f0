//! The random generator, the virtual clock and the trace, which every part of a run shares.

use std::fmt::{self, Write};
use std::time::Duration;

use fastrand::Rng;
use fishweir_event::{Now, Timestamp};

/// 2027-01-02T00:00:00Z
const EPOCH_NS: i64 = 1_798_848_000_000_000_000;

#[derive(Debug)]
pub(crate) struct Env {
    pub(crate) rng: Rng,
    pub(crate) monotonic: Duration,
    /// How far the wall clock has been stepped in all.
    pub(crate) stepped_ns: i64,
    pub(crate) trace: Option<String>,
}

impl Env {
    pub(crate) fn new(seed: u64, is_traced: bool) -> Self {
        let trace = is_traced.then(String::new);
        Self { rng: Rng::with_seed(seed), monotonic: Duration::ZERO, stepped_ns: 0, trace }
    }

    /// True once in `odds` times, and never if that is 0.
    pub(crate) fn one_in(&mut self, odds: u32) -> bool {
        odds > 0 && self.rng.u32(..odds) == 0
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    pub(crate) fn now(&self) -> Now {
        let wall = Timestamp::from_nanos(EPOCH_NS + self.monotonic.as_nanos() as i64 + self.stepped_ns);
        Now { monotonic: self.monotonic, wall }
    }

    pub(crate) fn trace(&mut self, who: &str, what: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            let _ = writeln!(trace, "{:11.6} {who:7} {what}", self.monotonic.as_secs_f64());
        }
    }
}
