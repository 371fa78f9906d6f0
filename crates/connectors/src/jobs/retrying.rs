//! Tells a job's runner which of its requests are being tried again.
//!
//! Requests are sent many calls below the run, also by libraries that fetch credentials. So the run is found
//! through the thread, and not passed down.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

thread_local! {
    /// Those of the run that this thread works for, if it works for one.
    static CURRENT: RefCell<Option<Retries>> = const { RefCell::new(None) };
}

/// The last error of each request that is being retried, by its thread.
#[derive(Clone, Default)]
pub(crate) struct Retries(Arc<Mutex<Vec<(ThreadId, String)>>>);

impl Retries {
    /// Has the retries of this thread reported here, for as long as it lives.
    pub(crate) fn collect_from_this_thread(&self) {
        CURRENT.set(Some(self.clone()));
    }

    /// The last error of the request that has been failing for longest.
    pub(super) fn oldest(&self) -> Option<String> {
        self.0.lock().first().map(|(_, error)| error.clone())
    }
}

/// One request. It counts as being retried from its first [`failed`](Self::failed) until this is dropped.
#[derive(Default)]
#[cfg_attr(not(cloud_source), allow(dead_code, reason = "only the cloud sources' client retries"))]
pub(crate) struct Retrying(Option<Retries>);

#[cfg_attr(not(cloud_source), allow(dead_code, reason = "only the cloud sources' client retries"))]
impl Retrying {
    pub(crate) fn failed(&mut self, error: String) {
        self.0 = CURRENT.with_borrow(Clone::clone);
        let Some(retries) = &self.0 else { return };
        let (mut all, thread) = (retries.0.lock(), thread::current().id());
        match all.iter_mut().find(|(id, _)| *id == thread) {
            Some((_, last)) => *last = error,
            None => all.push((thread, error)),
        }
    }
}

impl Drop for Retrying {
    fn drop(&mut self) {
        if let Some(retries) = &self.0 {
            retries.0.lock().retain(|(id, _)| *id != thread::current().id());
        }
    }
}
