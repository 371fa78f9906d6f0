//! What a service's threads and the pipeline share: parcels on their way in, and verdicts on their way back.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fishweir_event::source::{Flow, Mode, StopSignal, Turn};
use fishweir_event::{Batch, Changes, Fault, FaultKind, Receipt, Verdict};
use parking_lot::{Condvar, Mutex};

/// The parcels that wait for the pipeline.
const READY_LIMIT: usize = 4;
/// The text that cannot be acknowledged yet. A rebalance or a crash repeats no more than about this.
const UNSAFE_LIMIT_BYTES: usize = 64 << 20;
/// The least that a parcel counts for, which bounds their number.
const PARCEL_BYTES: usize = 1024;
/// A source that is stopping is polled without a pause.
const STOPPING_WAIT: Duration = Duration::from_millis(10);
/// Within the time that a pipeline gives its sources to stop.
const STOP_TIMEOUT: Duration = Duration::from_millis(2500);
/// After this, threads that a silent server holds are left behind.
const LEAVE_AFTER: Duration = Duration::from_millis(3200);

#[derive(Default)]
pub(crate) struct Desk {
    ready: VecDeque<(Batch, Changes)>,
    spare: Vec<Batch>,
    /// In the parcels that have had no verdict.
    unsafe_bytes: usize,
    /// A parcel has failed, so nothing later may be acknowledged.
    is_broken: bool,
    /// Why each part of the source is not being read, for now.
    troubles: BTreeMap<String, String>,
    stopping_since: Option<Instant>,
    /// A run to the end has read all that it should.
    is_complete: bool,
    /// The settings have been shown to be right.
    has_worked: bool,
    /// The first fault that ended a thread.
    failure: Option<Fault>,
    has_ended: bool,
}

impl Desk {
    pub(crate) fn has_room(&self) -> bool {
        self.ready.len() < READY_LIMIT && self.unsafe_bytes < UNSAFE_LIMIT_BYTES
    }

    /// Whether every parcel has had its verdict.
    pub(crate) fn is_settled(&self) -> bool {
        self.unsafe_bytes == 0
    }

    /// Whether reading must end.
    pub(crate) fn is_over(&self) -> bool {
        self.is_stopping() || self.is_complete || self.is_broken || self.failure.is_some() || self.has_ended
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping_since.is_some()
    }
}

pub(crate) struct Handover {
    desk: Mutex<Desk>,
    changed: Condvar,
    waker: Waker,
    mode: Mode,
    /// Raised once reading is over.
    pub(crate) over: StopSignal,
}

impl Handover {
    pub(super) fn new(waker: Waker, mode: Mode) -> Self {
        Self { desk: Mutex::default(), changed: Condvar::new(), waker, mode, over: StopSignal::default() }
    }

    /// Makes a change that another thread may be waiting for.
    fn change<T>(&self, change: impl FnOnce(&mut Desk) -> T) -> T {
        let mut desk = self.desk.lock();
        let result = change(&mut desk);
        if desk.is_over() {
            self.over.raise();
        }
        self.changed.notify_all();
        result
    }

    /// Makes a change that the pipeline should look at.
    fn announce(&self, change: impl FnOnce(&mut Desk)) {
        self.change(change);
        self.waker.wake_by_ref();
    }

    pub(crate) fn is(&self, holds: impl Fn(&Desk) -> bool) -> bool {
        holds(&self.desk.lock())
    }

    /// Says whether `holds` came true within `timeout`.
    pub(crate) fn wait_until(&self, timeout: Duration, holds: impl Fn(&Desk) -> bool) -> bool {
        let mut desk = self.desk.lock();
        self.changed.wait_while_for(&mut desk, |desk| !holds(desk), timeout);
        holds(&desk)
    }

    /// Says whether reading may go on, having waited for room for up to `timeout`.
    pub(crate) fn wait_for_room(&self, timeout: Duration) -> bool {
        self.wait_until(timeout, |desk| desk.has_room() || desk.is_over()) && !self.is(Desk::is_over)
    }

    /// Waits for every verdict for up to `timeout`, or for a moment once the pipeline is stopping.
    pub(crate) fn settle(&self, timeout: Duration) {
        self.wait_until(timeout, |desk| desk.is_settled() || desk.is_stopping());
        self.wait_until(STOP_TIMEOUT, Desk::is_settled);
    }

    /// Says why `part` of the source cannot be read for now, or that it can be again.
    pub(crate) fn set_trouble(&self, part: &str, trouble: Option<String>) {
        if self.desk.lock().troubles.get(part) != trouble.as_ref() {
            self.announce(|desk| {
                match trouble {
                    Some(trouble) => desk.troubles.insert(part.to_owned(), trouble),
                    None => desk.troubles.remove(part),
                };
            });
        }
    }

    /// Says that `part` is being read, and so that the settings are right.
    pub(crate) fn worked(&self, part: &str) {
        self.desk.lock().has_worked = true;
        self.set_trouble(part, None);
    }

    /// Shows `fault` as the trouble of `part`, or returns it if a person must mend it. Under settings that have
    /// worked, the change was at the server, and may be undone there.
    pub(crate) fn bear(&self, part: &str, fault: Fault) -> Result<(), Fault> {
        if fault.kind() != FaultKind::Temporary && !self.is(|desk| desk.has_worked || desk.is_over()) {
            return Err(fault);
        }
        self.set_trouble(part, (!self.is(Desk::is_over)).then(|| fault.to_string()));
        Ok(())
    }

    /// Ends a run to the end, which has read all that it should.
    pub(crate) fn complete(&self) {
        self.change(|desk| desk.is_complete = true);
    }

    /// Starts a thread. If its work fails, reading is over, and the source ends with that fault.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce() -> Result<(), Fault> + Send + 'static,
    ) -> Result<JoinHandle<()>, Fault> {
        let handover = self.clone();
        Ok(thread::Builder::new().name(name.to_owned()).spawn(move || handover.attempt(work))?)
    }

    pub(crate) fn attempt(&self, work: impl FnOnce() -> Result<(), Fault>) {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        if let Err(fault) = outcome.unwrap_or_else(|_| Err(Fault::new(FaultKind::Fatal, "a reader panicked")))
        {
            // No thread is left to try again.
            let kind = if fault.kind() == FaultKind::Config { FaultKind::Config } else { FaultKind::Fatal };
            self.change(|desk| _ = desk.failure.get_or_insert(Fault::new(kind, fault.into_cause())));
        }
    }

    pub(super) fn end(&self) {
        self.announce(|desk| desk.has_ended = true);
    }

    pub(super) fn stop(&self) {
        self.change(|desk| _ = desk.stopping_since.get_or_insert_with(Instant::now));
    }

    /// Offers a parcel to the pipeline, and leaves `batch` empty. `on_safe` must not block.
    pub(super) fn offer(
        self: &Arc<Self>,
        batch: &mut Batch,
        mut changes: Changes,
        on_safe: impl FnOnce() + Send + 'static,
    ) {
        // The desk holds the receipt until the pipeline takes it.
        let (bytes, handover) = (batch.buffer().len().max(PARCEL_BYTES), Arc::downgrade(self));
        changes.receipts.push(Receipt::new(move |verdict| {
            let Some(handover) = handover.upgrade() else { return };
            let is_broken = handover.change(|desk| {
                desk.is_broken |= verdict == Verdict::Failed;
                desk.is_broken
            });
            // Whoever waits for the desk to be settled must then find this done.
            if !is_broken {
                on_safe();
            }
            handover.change(|desk| desk.unsafe_bytes -= bytes);
        }));
        self.announce(|desk| {
            desk.unsafe_bytes += bytes;
            let spare = desk.spare.pop().unwrap_or_default();
            desk.ready.push_back((std::mem::replace(batch, spare), changes));
        });
    }

    /// Gives the pipeline the next parcel.
    pub(super) fn poll(&self, turn: Turn<'_>, awaits_delivery: bool) -> Result<Flow, Fault> {
        if turn.stopping {
            self.stop();
            self.wait_until(STOPPING_WAIT, |desk| desk.has_ended || !desk.ready.is_empty());
        }
        self.change(|desk| {
            if !turn.allowance.is_none()
                && let Some((mut batch, changes)) = desk.ready.pop_front()
            {
                batch.set_received(turn.batch.received());
                let empty = std::mem::replace(turn.batch, batch);
                desk.spare.extend((desk.spare.len() < READY_LIMIT).then_some(empty));
                *turn.changes = changes;
                turn.changes.awaits_delivery = awaits_delivery;
                // A run to the end waits for its last verdict.
                turn.changes.receipts_can_wait = self.mode == Mode::Follow;
            }
            desk.has_ended |= desk.stopping_since.is_some_and(|since| since.elapsed() >= LEAVE_AFTER);
            if desk.has_ended && desk.ready.is_empty() {
                return match desk.failure.take() {
                    Some(failure) => Err(failure),
                    None if desk.is_broken && !turn.stopping => Err(Fault::new(
                        FaultKind::Fatal,
                        "a destination has ended, so nothing more can be acknowledged",
                    )),
                    None => Ok(Flow::Done),
                };
            }
            match desk.troubles.values().next() {
                _ if turn.stopping || !desk.ready.is_empty() => Ok(Flow::More),
                Some(trouble) => Err(Fault::new(FaultKind::Temporary, trouble.clone())),
                None => Ok(Flow::Idle(Duration::MAX)),
            }
        })
    }
}
