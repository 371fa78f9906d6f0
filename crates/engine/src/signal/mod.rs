//! How one thread wakes another, or a task.

#[cfg(feature = "async")]
mod waiter;

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[cfg(feature = "async")]
pub(crate) use waiter::Waiter;

/// Wakes one worker. It stays raised, so a worker that is busy does not miss it.
#[derive(Debug, Default)]
pub(crate) struct Signal {
    raised: Mutex<bool>,
    changed: Condvar,
    #[cfg(feature = "async")]
    tasks: event_listener::Event,
}

impl Signal {
    pub(crate) fn raise(&self) {
        *self.raised.lock() = true;
        self.changed.notify_all();
        #[cfg(feature = "async")]
        self.tasks.notify(usize::MAX);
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
