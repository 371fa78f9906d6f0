//! How a source wakes its intake.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;

use crate::stage::Signal;

/// Behind the source's waker. It tells that wake from one that only says there is room.
#[derive(Default)]
pub(crate) struct Bell {
    pub(crate) rung: AtomicBool,
    pub(crate) signal: Arc<Signal>,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.rung.store(true, Ordering::SeqCst);
        self.signal.raise();
    }
}
