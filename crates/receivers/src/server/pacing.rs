//! Lets a trickle of messages collect in the kernel, so that one wake-up reads many.
//!
//! Tokio wakes for every packet, even for a connection whose task sleeps. So the whole thread pauses, just
//! before it would wait for packets.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fishweir_event::{Now, Pacer};
use parking_lot::Mutex;

/// Half of what a new TCP connection's receive buffer holds.
const FULL_READ_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Pacing {
    /// The bytes read since the last pause.
    read_bytes: AtomicUsize,
    pacer: Mutex<Pacer>,
}

impl Pacing {
    /// Until this is called there are no pauses.
    pub(super) fn allow(&self, longest_pause: Duration) {
        *self.pacer.lock() = Pacer::new(longest_pause, FULL_READ_BYTES);
    }

    pub(super) fn count(&self, read_bytes: usize) {
        self.read_bytes.fetch_add(read_bytes, Ordering::Relaxed);
    }

    pub(super) fn pause(&self) {
        if let read_bytes @ 1.. = self.read_bytes.swap(0, Ordering::Relaxed) {
            let pause = self.pacer.lock().pause_after(read_bytes, Now::system().monotonic);
            std::thread::sleep(pause);
        }
    }
}
