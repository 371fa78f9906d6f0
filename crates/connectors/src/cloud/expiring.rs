//! A cache for credentials that expire.

use std::time::{Duration, Instant};

use fishweir_event::Fault;
use parking_lot::Mutex;

/// Credentials are renewed this long before they expire, or half-way through a shorter lifetime.
const MARGIN: Duration = Duration::from_mins(5);

/// A value that is fetched when it is first needed, and again shortly before it expires.
pub(crate) struct Expiring<T>(Mutex<Option<(T, Instant, Duration)>>);

impl<T> Default for Expiring<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> Expiring<T> {
    /// `fetch` returns a new value and its lifetime. Other threads wait for it, and do not fetch their own.
    pub(crate) fn get(&self, fetch: impl FnOnce() -> Result<(T, Duration), Fault>) -> Result<T, Fault> {
        let mut cached = self.0.lock();
        if let Some((value, since, lifetime)) = &*cached
            && since.elapsed() < *lifetime
        {
            return Ok(value.clone());
        }
        let since = Instant::now();
        let (value, lifetime) = fetch()?;
        *cached = Some((value.clone(), since, lifetime - MARGIN.min(lifetime / 2)));
        Ok(value)
    }

    pub(crate) fn forget(&self) {
        *self.0.lock() = None;
    }
}
