//! How one thread wakes another.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Wakes one worker. It stays raised, so a worker that is busy does not miss it.
#[derive(Debug, Default)]
pub(crate) struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    pub(crate) fn raise(&self) {
        *self.raised.lock() = true;
        self.changed.notify_all();
    }

    pub(crate) fn lower(&self) {
        *self.raised.lock() = false;
    }

    pub(crate) fn is_raised(&self) -> bool {
        *self.raised.lock()
    }

    /// Waits until the signal is raised, and does not lower it.
    pub(crate) fn park(&self, timeout: Duration) {
        self.changed.wait_while_for(&mut self.raised.lock(), |raised| !*raised, timeout);
    }
}
