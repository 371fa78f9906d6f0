//! What fishweir's tests and benchmarks share.

use std::time::{Duration, Instant};

/// Waits until `holds` does.
///
/// # Panics
///
/// After a minute, which allows for a busy machine.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_mins(1), "the condition never came true");
        std::thread::sleep(Duration::from_millis(2));
    }
}
