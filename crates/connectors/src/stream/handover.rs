//! The state that a service's threads share with the pipeline: batches going in, and commit results coming back.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use fishweir_event::source::{Flow, Mode, StopSignal, Turn};
use fishweir_event::threads;
use fishweir_event::{Batch, Changes, Fault, FaultKind, Receipt, Verdict};
use parking_lot::{Condvar, Mutex};

use crate::fault::{fatal, temporary};

/// The most batches that may wait for the pipeline.
const READY_LIMIT: usize = 4;
/// The most text that may be uncommitted. A rebalance or a crash repeats no more than about this.
const UNCOMMITTED_LIMIT_BYTES: usize = 64 << 20;
/// A smaller batch counts as this size, which bounds the number of batches.
const MIN_BATCH_BYTES: usize = 1024;
/// The pipeline polls a stopping source in a loop, so each poll waits this long to avoid spinning.
const STOPPING_WAIT: Duration = Duration::from_millis(10);
/// After a stop, threads that are stuck on a silent server are abandoned after this long.
const ABANDON_AFTER: Duration = Duration::from_millis(3200);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    #[default]
    Reading,
    /// The threads must stop reading, and may still acknowledge what is committed.
    Finishing,
    /// The threads have ended, or have been abandoned.
    Ended,
}

#[derive(Default)]
struct State {
    phase: Phase,
    ready: VecDeque<(Batch, Changes)>,
    spare: Vec<Batch>,
    /// The size of the batches whose commit has neither succeeded nor failed yet.
    uncommitted_bytes: usize,
    /// A batch was not committed, so nothing later may be acknowledged.
    has_failed_commit: bool,
    /// The current error of each part of the source, such as a partition, that cannot be read.
    errors: BTreeMap<String, String>,
    stopping_since: Option<Instant>,
    /// The service has accepted these settings at least once.
    #[cfg(any(feature = "aws-kinesis", feature = "google-pubsub", feature = "pulsar"))]
    has_worked: bool,
    /// The first fault that ended a thread.
    failure: Option<Fault>,
}

impl State {
    fn has_room(&self) -> bool {
        self.ready.len() < READY_LIMIT && self.uncommitted_bytes < UNCOMMITTED_LIMIT_BYTES
    }

    fn should_stop(&self) -> bool {
        self.phase != Phase::Reading
    }

    fn finish_reading(&mut self) {
        self.phase = self.phase.max(Phase::Finishing);
    }
}

pub(crate) struct Handover {
    state: Mutex<State>,
    changed: Condvar,
    waker: Waker,
    mode: Mode,
    /// Raised once the threads must stop reading.
    pub(crate) stop_signal: StopSignal,
}

impl Handover {
    pub(super) fn new(waker: Waker, mode: Mode) -> Self {
        let (state, changed, stop_signal) = Default::default();
        Self { state, changed, waker, mode, stop_signal }
    }

    /// Makes a change that another thread may be waiting for.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        if state.should_stop() {
            self.stop_signal.raise();
        }
        self.changed.notify_all();
        result
    }

    /// Makes a change, and wakes the pipeline to look at it.
    fn change_and_wake(&self, change: impl FnOnce(&mut State)) {
        self.change(change);
        self.waker.wake_by_ref();
    }

    pub(crate) fn should_stop(&self) -> bool {
        self.state.lock().should_stop()
    }

    /// Returns whether `holds` became true within `timeout`.
    fn wait_until(&self, timeout: Duration, holds: impl Fn(&State) -> bool) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !holds(state), timeout);
        holds(&state)
    }

    /// Waits up to `timeout` for room, and returns whether reading may go on.
    pub(crate) fn wait_for_room(&self, timeout: Duration) -> bool {
        self.wait_until(timeout, |state| state.has_room() || state.should_stop()) && !self.should_stop()
    }

    /// Waits up to `timeout` for the result of every commit. Once the pipeline is stopping, it waits only briefly.
    #[cfg(any(feature = "google-pubsub", feature = "kafka", feature = "pulsar"))]
    pub(crate) fn wait_for_commits(&self, timeout: Duration) {
        /// Shorter than the time that a pipeline gives its sources to stop.
        const STOP_TIMEOUT: Duration = Duration::from_millis(2500);
        self.wait_until(timeout, |state| state.uncommitted_bytes == 0 || state.stopping_since.is_some());
        self.wait_until(STOP_TIMEOUT, |state| state.uncommitted_bytes == 0);
    }

    /// Sets or clears the error that keeps `part` of the source from being read.
    pub(crate) fn set_error(&self, part: &str, error: Option<String>) {
        if self.state.lock().errors.get(part) != error.as_ref() {
            self.change_and_wake(|state| match error {
                Some(error) => _ = state.errors.insert(part.to_owned(), error),
                None => _ = state.errors.remove(part),
            });
        }
    }

    /// Ends a run to the end, which has read all that it should.
    #[cfg(any(feature = "aws-kinesis", feature = "google-pubsub"))]
    pub(crate) fn complete(&self) {
        self.change(State::finish_reading);
    }

    /// Runs `work`. If it fails or panics, reading stops, and the source ends with that fault.
    pub(crate) fn run_guarded(&self, work: impl FnOnce() -> Result<(), Fault>) {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        if let Err(fault) = outcome.unwrap_or_else(|_| Err(fatal("a reader panicked"))) {
            // The fault cannot be temporary, because no thread is left to retry.
            let kind = if fault.kind() == FaultKind::Config { FaultKind::Config } else { FaultKind::Fatal };
            self.change(|state| {
                state.failure.get_or_insert(Fault::new(kind, fault.into_cause()));
                state.finish_reading();
            });
        }
    }

    pub(super) fn end(&self) {
        self.change_and_wake(|state| state.phase = Phase::Ended);
    }

    pub(super) fn stop(&self) {
        self.change(|state| {
            state.stopping_since.get_or_insert_with(Instant::now);
            state.finish_reading();
        });
    }

    /// Queues `batch` for the pipeline, and leaves it empty. `on_commit` must not block.
    pub(super) fn offer(
        self: &Arc<Self>,
        batch: &mut Batch,
        mut changes: Changes,
        on_commit: impl FnOnce() + Send + 'static,
    ) {
        // The reference is weak because the state owns this receipt until the pipeline takes it.
        let (bytes, handover) = (batch.buffer().len().max(MIN_BATCH_BYTES), Arc::downgrade(self));
        changes.receipts.push(Receipt::new(move |verdict| {
            let Some(handover) = handover.upgrade() else { return };
            let has_failed_commit = handover.change(|state| {
                if verdict == Verdict::Failed {
                    state.has_failed_commit = true;
                    state.finish_reading();
                }
                state.has_failed_commit
            });
            // This comes before the count is lowered, so that `wait_for_commits` returns only after it.
            if !has_failed_commit {
                on_commit();
            }
            handover.change(|state| state.uncommitted_bytes -= bytes);
        }));
        self.change_and_wake(|state| {
            state.uncommitted_bytes += bytes;
            let spare = state.spare.pop().unwrap_or_default();
            state.ready.push_back((std::mem::replace(batch, spare), changes));
        });
    }

    /// Gives the pipeline the next batch.
    pub(super) fn poll(&self, turn: Turn<'_>, awaits_delivery: bool) -> Result<Flow, Fault> {
        if turn.stopping {
            self.stop();
            self.wait_until(STOPPING_WAIT, |state| state.phase == Phase::Ended || !state.ready.is_empty());
        }
        self.change(|state| {
            if !turn.allowance.is_none()
                && let Some((mut batch, changes)) = state.ready.pop_front()
            {
                batch.set_received(turn.batch.received());
                let empty = std::mem::replace(turn.batch, batch);
                state.spare.extend((state.spare.len() < READY_LIMIT).then_some(empty));
                *turn.changes = changes;
                turn.changes.awaits_delivery = awaits_delivery;
                // A run to the end waits for its last commit, so that must not be delayed.
                turn.changes.receipts_can_wait = self.mode == Mode::Follow;
            }
            if state.stopping_since.is_some_and(|since| since.elapsed() >= ABANDON_AFTER) {
                state.phase = Phase::Ended;
            }
            if state.phase == Phase::Ended && state.ready.is_empty() {
                return match state.failure.take() {
                    Some(failure) => Err(failure),
                    None if state.has_failed_commit && !turn.stopping => {
                        Err(fatal("a destination has ended, so nothing more can be acknowledged"))
                    }
                    None => Ok(Flow::Done),
                };
            }
            match state.errors.values().next() {
                _ if turn.stopping || !state.ready.is_empty() => Ok(Flow::More),
                Some(error) => Err(temporary(error.clone())),
                None => Ok(Flow::Idle(Duration::MAX)),
            }
        })
    }
}

/// For the services whose threads and retries fishweir runs. librdkafka has its own.
#[cfg(any(feature = "aws-kinesis", feature = "google-pubsub", feature = "pulsar"))]
impl Handover {
    /// Sleeps for `timeout`, and returns true as soon as reading must stop.
    pub(crate) fn wait_for_stop(&self, timeout: Duration) -> bool {
        self.wait_until(timeout, State::should_stop)
    }

    /// Records that `part` is being read, which shows that the settings are right.
    pub(crate) fn mark_working(&self, part: &str) {
        self.state.lock().has_worked = true;
        self.set_error(part, None);
    }

    /// Sets `fault` as the error of `part`, or returns it if it needs an operator. If the settings have worked
    /// before, no fault is returned: something changed at the server, and may be changed back.
    pub(crate) fn report_or_fail(&self, part: &str, fault: Fault) -> Result<(), Fault> {
        let is_retried = |state: &State| state.has_worked || state.should_stop();
        if fault.kind() != FaultKind::Temporary && !is_retried(&self.state.lock()) {
            return Err(fault);
        }
        self.set_error(part, (!self.should_stop()).then(|| fault.to_string()));
        Ok(())
    }

    /// Starts a thread that runs `work` as [`run_guarded`](Self::run_guarded) does.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce() -> Result<(), Fault> + Send + 'static,
    ) -> Result<std::thread::JoinHandle<()>, Fault> {
        let handover = self.clone();
        Ok(threads::spawn(name, move || handover.run_guarded(work))?)
    }
}
