//! What the workers of a pipeline have in common, and the loop that a thread runs over one.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use fishweir_event::Now;
use parking_lot::{Condvar, Mutex};

use crate::Error;
use crate::board::Board;

/// What a worker waits for after a step. Its signal always ends the wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Nothing: it has more to do.
    Nothing,
    /// This moment on the monotonic clock.
    Until(Duration),
    /// Only its signal.
    Signal,
    /// It has finished, and must be dropped.
    Done,
}

impl Wait {
    /// The earliest of the deadlines that there are.
    pub(crate) fn earliest(deadlines: impl IntoIterator<Item = Option<Duration>>) -> Self {
        deadlines.into_iter().flatten().min().map_or(Self::Signal, Self::Until)
    }
}

/// One part of a pipeline. It reads no clock and never waits for another worker. Dropping it tells the
/// others that it has ended, so that they also end if it panics.
pub(crate) trait Work: Send {
    fn step(&mut self, now: Now) -> Wait;
}

/// Wakes one worker. A wake that comes while the worker is working is kept for its next wait.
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

    /// Lowers it, and says whether it was raised.
    pub(crate) fn take(&self) -> bool {
        std::mem::take(&mut *self.raised.lock())
    }

    /// Waits until it is raised, and leaves it so.
    pub(crate) fn park(&self, timeout: Duration) {
        self.changed.wait_while_for(&mut self.raised.lock(), |raised| !*raised, timeout);
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.raise();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.raise();
    }
}

/// An intake, a writer, a committer or the keeper, for a thread or a simulation to drive.
pub struct Worker {
    role: &'static str,
    subject: String,
    work: Option<Box<dyn Work>>,
    signal: Arc<Signal>,
    board: Arc<Board>,
}

impl Worker {
    pub(crate) fn new(
        role: &'static str,
        subject: &str,
        work: impl Work + 'static,
        signal: &Arc<Signal>,
        board: &Arc<Board>,
    ) -> Self {
        board.wake_on_stop(signal);
        let (signal, board) = (signal.clone(), board.clone());
        Self { role, subject: subject.to_owned(), work: Some(Box::new(work)), signal, board }
    }

    /// `intake`, `writer`, `committer`, `keeper`, `feeds` or `hook`.
    pub fn role(&self) -> &'static str {
        self.role
    }

    /// Whether it has been signalled since its last step began.
    pub fn is_signalled(&self) -> bool {
        *self.signal.raised.lock()
    }

    /// Does one piece of work. A panic becomes the pipeline's error, and ends the worker.
    pub fn step(&mut self, now: Now) -> Wait {
        self.signal.take();
        let wait = self.guard(|work| work.as_mut().map_or(Wait::Done, |work| work.step(now)));
        if wait == Wait::Done {
            self.guard(|work| work.take().map_or(Wait::Done, |_dropped| Wait::Done));
        }
        wait
    }

    fn guard(&mut self, act: impl FnOnce(&mut Option<Box<dyn Work>>) -> Wait) -> Wait {
        catch_unwind(AssertUnwindSafe(|| act(&mut self.work))).unwrap_or_else(|payload| {
            self.board.fail(panicked(&self.subject, &*payload));
            Wait::Done
        })
    }

    /// Steps and parks on the system's clock until it is done.
    pub(crate) fn run(mut self) {
        loop {
            match self.step(Now::system()) {
                Wait::Nothing => {}
                Wait::Until(moment) => self.signal.park(moment.saturating_sub(Now::system().monotonic)),
                Wait::Signal => self.signal.park(Duration::MAX),
                Wait::Done => return,
            }
        }
    }
}

pub(crate) fn panicked(subject: &str, payload: &(dyn Any + Send)) -> Error {
    let message = payload.downcast_ref::<String>().map(String::as_str);
    let message = message.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::failure(subject, format!("panicked: {message}"))
}
