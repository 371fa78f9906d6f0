//! Wall time, and this process's CPU time.

use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) wall_s: f64,
    pub(crate) cpu_s: f64,
}

pub(crate) struct Stopwatch(Instant, f64);

fn cpu_s() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_SELF);
    usage.map_or(f64::NAN, |it| (it.user_time() + it.system_time()).num_microseconds() as f64 / 1e6)
}

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self(Instant::now(), cpu_s())
    }

    pub(crate) fn read(&self) -> Sample {
        Sample { wall_s: self.0.elapsed().as_secs_f64(), cpu_s: cpu_s() - self.1 }
    }
}
