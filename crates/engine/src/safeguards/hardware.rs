//! Measures the hardware, from which the default EPS threshold is worked out.

use std::time::Instant;

use fishweir_event::{Batch, Chunk, DecodeState, Decoder, Decoding, End, Timestamp};
use fishweir_governor::Hardware;

const TRIAL_LINES: usize = 4096;
const TRIALS: usize = 5;

/// Finds the cores and the memory. The calibration of `cached` is kept if they have not changed.
pub(crate) fn describe(cached: Hardware) -> Hardware {
    let cores = std::thread::available_parallelism().map_or(0, |cores| cores.get() as u32);
    let number = |path, skipped| {
        std::fs::read_to_string(path).ok()?.split_whitespace().nth(skipped)?.parse::<u64>().ok()
    };
    let (installed, allowed) = (number("/proc/meminfo", 1), number("/sys/fs/cgroup/memory.max", 0));
    let memory_bytes = installed.map(|kib| kib << 10).into_iter().chain(allowed).min().unwrap_or(0);
    let is_same = (cached.cores, cached.memory_bytes) == (cores, memory_bytes);
    Hardware { cores, memory_bytes, calibration_eps: if is_same { cached.calibration_eps } else { 0 } }
}

/// How many events one core frames in a second: the best of a few trials of about a millisecond.
pub(crate) fn calibrate() -> u64 {
    let Ok(mut decoder) = Decoder::new(&Decoding::default()) else { return 0 };
    let (text, mut batch) = ("a short line with no time in it\n".repeat(TRIAL_LINES), Batch::new());
    let trial = |_| {
        batch.clear();
        let span = batch.append(text.as_bytes());
        let chunk = Chunk {
            span,
            position: 0,
            end: End::More,
            max_events: usize::MAX,
            modified: Timestamp::default(),
        };
        let started = Instant::now();
        decoder.decode(&mut DecodeState::default(), &mut batch, chunk);
        (batch.len() as f64 / started.elapsed().as_secs_f64().max(1e-6)) as u64
    };
    (0..TRIALS).map(trial).max().unwrap_or(0)
}
