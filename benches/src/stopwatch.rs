//! Wall time, and the CPU time of this process or its children.

use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// How long some work took.
#[derive(Clone, Copy)]
pub struct Timing {
    /// Seconds on the clock.
    pub wall_s: f64,
    /// Seconds of user and system time, on all threads.
    pub cpu_s: f64,
}

/// The timing with the median wall time. Panics if there is none.
pub fn median(mut timings: Vec<Timing>) -> Timing {
    timings.sort_by(|a, b| a.wall_s.total_cmp(&b.wall_s));
    timings[timings.len() / 2]
}

/// Measures a [`Timing`].
pub struct Stopwatch(Instant, f64, UsageWho);

fn cpu_s(who: UsageWho) -> f64 {
    let usage = getrusage(who);
    usage.map_or(f64::NAN, |it| (it.user_time() + it.system_time()).num_microseconds() as f64 / 1e6)
}

impl Stopwatch {
    /// Starts from now.
    pub fn start() -> Self {
        Self::of(UsageWho::RUSAGE_SELF)
    }

    /// Starts from now, and counts the CPU time of the child processes that have been waited for.
    pub fn of_children() -> Self {
        Self::of(UsageWho::RUSAGE_CHILDREN)
    }

    fn of(who: UsageWho) -> Self {
        Self(Instant::now(), cpu_s(who), who)
    }

    /// The time since the start.
    pub fn read(&self) -> Timing {
        Timing { wall_s: self.0.elapsed().as_secs_f64(), cpu_s: cpu_s(self.2) - self.1 }
    }
}
