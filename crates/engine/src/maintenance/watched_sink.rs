//! A sink that shows its [`Watchdog`] which of its calls are under way, whichever worker makes them.

use std::sync::Arc;

use fishweir_event::sink::{Flushed, Housekeeping, Route, Setup, Syncer};
use fishweir_event::{Batch, Event, Fault, Notice, Sink, Timestamp};
use parking_lot::Mutex;

use super::Watchdog;
use crate::signal::Signal;

/// The calls of one sink that may block. They are numbered, so that none has to read the clock.
#[derive(Default)]
pub(super) struct Calls(Mutex<CallState>);

#[derive(Default)]
struct CallState {
    begun: u64,
    /// Oldest first. A sync runs beside the next writes.
    under_way: Vec<u64>,
    /// The next call takes it, and raises it.
    to_wake: Option<Arc<Signal>>,
}

/// Dropping it ends the call, as a panic also does.
struct Call<'a>(&'a Calls, u64);

impl Calls {
    fn begin(&self) -> Call<'_> {
        let state = &mut *self.0.lock();
        state.begun += 1;
        state.under_way.push(state.begun);
        state.to_wake.take().inspect(|signal| signal.raise());
        Call(self, state.begun)
    }

    pub(super) fn oldest(&self) -> Option<u64> {
        self.0.lock().under_way.first().copied()
    }

    /// Says whether the next call will raise `signal`. If `may_ask` and no call is under way, it will.
    pub(super) fn wake_at_next(&self, signal: &Arc<Signal>, may_ask: bool) -> bool {
        let mut state = self.0.lock();
        if state.under_way.is_empty() && (may_ask || state.begun == 0) {
            state.to_wake = Some(signal.clone());
        }
        state.to_wake.is_some()
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.0.0.lock().under_way.retain(|number| *number != self.1);
    }
}

struct WatchedSink {
    sink: Box<dyn Sink>,
    calls: Arc<Calls>,
    next_due: Option<Timestamp>,
}

/// Returns what to use in place of `sink`, and the watchdog of the destination `name`.
pub(crate) fn watch(name: &str, sink: Box<dyn Sink>) -> (Box<dyn Sink>, Watchdog) {
    let calls = Arc::<Calls>::default();
    (Box::new(WatchedSink { sink, calls: calls.clone(), next_due: None }), Watchdog::new(name, calls))
}

#[warn(clippy::missing_trait_methods)]
impl Sink for WatchedSink {
    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        let _call = self.calls.begin();
        self.sink.write(batch)
    }

    fn write_encoded(&mut self, batch: &Batch, encoded: &[u8]) -> Result<(), Fault> {
        let _call = self.calls.begin();
        self.sink.write_encoded(batch, encoded)
    }

    fn open(&mut self, mark: Option<&[u8]>) -> Result<Vec<Notice>, Fault> {
        let _call = self.calls.begin();
        self.sink.open(mark)
    }

    fn flush(&mut self) -> Result<Flushed, Fault> {
        let _call = self.calls.begin();
        let Flushed { mark, sync } = self.sink.flush()?;
        let watched = |sync: Syncer| -> Syncer {
            let calls = self.calls.clone();
            Box::new(move || {
                let _call = calls.begin();
                sync()
            })
        };
        Ok(Flushed { mark, sync: sync.map(watched) })
    }

    fn name(&self) -> &str {
        self.sink.name()
    }

    fn target_of(&self, event: &Event<'_>) -> Option<String> {
        self.sink.target_of(event)
    }

    fn route(&self) -> Route {
        self.sink.route()
    }

    fn set_up(&mut self, setup: &mut Setup) {
        self.sink.set_up(setup);
    }

    fn housekeeping(&mut self) -> Option<&mut dyn Housekeeping> {
        self.next_due = self.sink.housekeeping()?.next_due();
        Some(self)
    }
}

#[warn(clippy::missing_trait_methods)]
impl Housekeeping for WatchedSink {
    fn next_due(&self) -> Option<Timestamp> {
        self.next_due
    }

    fn run(&mut self, now: Timestamp) -> Result<(), Fault> {
        let _call = self.calls.begin();
        self.sink.housekeeping().map_or(Ok(()), |work| work.run(now))
    }

    /// It is not watched, because compressing may take minutes, and no event waits for that.
    fn finish(&mut self) {
        self.sink.housekeeping().into_iter().for_each(|work| work.finish());
    }

    fn take_notices(&mut self) -> Vec<Notice> {
        self.sink.housekeeping().map(|work| work.take_notices()).unwrap_or_default()
    }
}
