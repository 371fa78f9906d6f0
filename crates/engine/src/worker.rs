//! A worker does one job of a pipeline in small steps, so that a thread or a simulation can drive it.

use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Now, catch_panic};

use crate::error::Error;
use crate::health::Outage;
use crate::safeguards::ThreadTime;
use crate::shared::SharedState;
use crate::signal::Signal;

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
    /// Waits for the earliest of `deadlines`, or only for the signal if there is none.
    pub(crate) fn earliest(deadlines: impl IntoIterator<Item = Option<Duration>>) -> Self {
        deadlines.into_iter().flatten().min().map_or(Self::Signal, Self::Until)
    }
}

/// The logic of one worker. It reads no clock and never waits for another worker. It tells the others that it
/// has ended when it is dropped, so that they also end if it panics.
pub(crate) trait Work: Send {
    fn step(&mut self, now: Now) -> Wait;
}

/// One worker of a pipeline, for a thread or a simulation to drive.
pub struct Worker {
    role: &'static str,
    subject: String,
    work: Option<Box<dyn Work>>,
    signal: Arc<Signal>,
    shared: Arc<SharedState>,
}

impl Worker {
    pub(crate) fn new(
        role: &'static str,
        subject: &str,
        work: impl Work + 'static,
        signal: &Arc<Signal>,
        shared: &Arc<SharedState>,
    ) -> Self {
        shared.wake_on_stop(signal);
        let (signal, shared) = (signal.clone(), shared.clone());
        Self { role, subject: subject.to_owned(), work: Some(Box::new(work)), signal, shared }
    }

    /// `intake`, `writer`, `committer`, `maintenance`, `feeds`, `alerts` or `hook`.
    pub fn role(&self) -> &'static str {
        self.role
    }

    /// Whether it has been signalled since its last step began.
    pub fn is_signalled(&self) -> bool {
        self.signal.is_raised()
    }

    /// When it next has a reason to run, if its last step returned `wait`. It may never have, unless it is signalled.
    pub fn due_at(&self, wait: Wait) -> Option<Duration> {
        match wait {
            Wait::Done => None,
            Wait::Until(moment) if !self.is_signalled() => Some(moment).filter(|it| *it < Duration::MAX),
            Wait::Signal if !self.is_signalled() => None,
            _ => Some(Duration::ZERO),
        }
    }

    /// Does one piece of work. A panic becomes the pipeline's error, and ends the worker.
    pub fn step(&mut self, now: Now) -> Wait {
        self.signal.lower();
        let wait = self.catch_panic(now, |work| work.as_mut().map_or(Wait::Done, |work| work.step(now)));
        if wait == Wait::Done {
            self.catch_panic(now, |work| work.take().map_or(Wait::Done, |_dropped| Wait::Done));
        }
        wait
    }

    fn catch_panic(&mut self, now: Now, act: impl FnOnce(&mut Option<Box<dyn Work>>) -> Wait) -> Wait {
        catch_panic(|| act(&mut self.work)).unwrap_or_else(|message| {
            let error = Error::failure(&self.subject, message);
            // These two run a sink's code, and their lane ends with them.
            if matches!(self.role, "writer" | "committer") {
                let outage = Outage::retrying(error.cause(), true, now.wall).given_up();
                self.shared.destination_failed(&self.subject, outage);
            }
            self.shared.fail(error);
            Wait::Done
        })
    }

    /// Steps and parks on the system's clock until it is done.
    pub(crate) fn run(mut self) {
        let mut time = ThreadTime::default();
        loop {
            let now = Now::system();
            self.shared.worker_time.iter().for_each(|sum| time.report(sum, now.monotonic));
            match self.step(now) {
                Wait::Nothing => {}
                Wait::Until(moment) => self.signal.park(moment.saturating_sub(Now::system().monotonic)),
                Wait::Signal => self.signal.park(Duration::MAX),
                Wait::Done => return,
            }
        }
    }
}
