//! A pipeline whose workers take turns on the test's thread.

use std::fmt;
use std::time::{Duration, Instant};

use fishweir_engine::simulation::{Assembly, PipelineHandle, Wait, Worker};
use fishweir_engine::{Builder, Error, PipelineStatus, Report};
use fishweir_event::source::Mode;
use fishweir_event::threads::Owner;

use crate::ManualClock;

/// How long a run may deliver nothing, on the system's clock, before it counts as stuck.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_mins(1);
/// A run that has waited this long on its own clock may be waiting for a thread of its source, which needs real time.
const LONG_WAIT: Duration = Duration::from_mins(10);
const PAUSE: Duration = Duration::from_millis(1);

/// A pipeline on a [`ManualClock`]. It works only inside the methods of this value, on the thread that calls them.
///
/// So that thread must not wait for it, as `Pusher::flush` does. Dropping it is a [kill](Self::kill).
#[must_use = "a run does nothing until it is advanced or finished"]
pub struct TestRun {
    workers: Vec<(Worker, Wait)>,
    handle: PipelineHandle,
    clock: ManualClock,
    owner: Owner,
    started: Duration,
    /// Picks among the workers that are ready.
    pub(crate) order: fastrand::Rng,
    pub(crate) stall_timeout: Duration,
}

/// When a run last made progress, on both clocks.
pub(crate) struct Progress {
    events: u64,
    at: (Instant, Duration),
}

impl TestRun {
    pub(crate) fn new(builder: Builder, mode: Mode, clock: ManualClock) -> Result<Self, Error> {
        let owner = Owner::unique();
        let _entered = owner.enter();
        let Assembly { workers, handle } = Assembly::open(builder, mode)?;
        let workers = workers.into_iter().map(|worker| (worker, Wait::Nothing)).collect();
        let (started, order) = (clock.now().monotonic, fastrand::Rng::with_seed(0));
        Ok(Self { workers, handle, clock, owner, started, order, stall_timeout: STALL_TIMEOUT })
    }

    /// Does all the work that is due now. It does not return while a source keeps giving events.
    pub fn settle(&mut self) {
        while self.step() {}
    }

    /// Lets `time` pass, and does each piece of work at the moment when it is due.
    pub fn advance(&mut self, time: Duration) {
        let end = self.clock.now().monotonic.saturating_add(time);
        while let Some(moment) = self.next_due().filter(|moment| *moment <= end) {
            self.clock.move_to(moment);
            self.settle();
        }
        self.clock.move_to(end);
    }

    /// Where the pipeline stands.
    pub fn status(&self) -> PipelineStatus {
        let mut status = self.handle.status();
        status.committed.elapsed = self.elapsed();
        status
    }

    /// Lets time pass until every source has ended and its events are delivered.
    ///
    /// # Errors
    ///
    /// As for `Pipeline::wait`. Also if it goes on for a minute of real time without reading or delivering an event, as a
    /// pipeline that follows does.
    pub fn finish(mut self) -> Result<Report, Error> {
        let mut progress = self.progress();
        while !self.has_ended() {
            self.step_or_wait(&mut progress)?;
        }
        self.result()
    }

    /// Commits what has been read, and ends.
    ///
    /// # Errors
    ///
    /// As for [`finish`](Self::finish).
    pub fn shutdown(self) -> Result<Report, Error> {
        self.stop();
        self.finish()
    }

    /// Ends it between two calls to its sources and sinks, with no further commit. They are dropped, which a real kill
    /// would not do.
    pub fn kill(self) {}

    pub(crate) fn stop(&self) {
        self.handle.stopper().stop();
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.workers.is_empty()
    }

    pub(crate) fn result(&self) -> Result<Report, Error> {
        self.handle.conclude(self.elapsed())
    }

    pub(crate) fn progress(&self) -> Progress {
        let totals = self.handle.status().ledger.totals();
        Progress { events: totals.read + totals.delivered, at: (Instant::now(), self.clock.now().monotonic) }
    }

    /// Does one piece of work, or else moves the clock to the next one.
    pub(crate) fn step_or_wait(&mut self, last: &mut Progress) -> Result<(), Error> {
        let (has_stepped, current) = (self.step(), self.progress());
        let waited = current.at.1 - last.at.1;
        if current.events != last.events {
            *last = current;
        } else if last.at.0.elapsed() > self.stall_timeout && !self.has_ended() {
            return Err(self.handle.stalled(self.stall_timeout));
        }
        if !has_stepped {
            let next = self.next_due();
            if next.is_none() || waited > LONG_WAIT {
                std::thread::sleep(PAUSE);
            }
            self.clock.move_to(next.unwrap_or_default());
        }
        Ok(())
    }

    fn elapsed(&self) -> Duration {
        self.clock.now().monotonic - self.started
    }

    fn next_due(&self) -> Option<Duration> {
        self.workers.iter().filter_map(|(worker, wait)| worker.due_at(*wait)).min()
    }

    /// Steps one of the workers that are ready, and says whether there was one.
    fn step(&mut self) -> bool {
        let now = self.clock.now();
        let is_ready =
            |(worker, wait): &(Worker, Wait)| worker.due_at(*wait).is_some_and(|at| at <= now.monotonic);
        let ready: Vec<_> = (0..self.workers.len()).filter(|index| is_ready(&self.workers[*index])).collect();
        let Some(index) = self.order.choice(ready) else { return false };
        let _entered = self.owner.enter();
        let (worker, wait) = &mut self.workers[index];
        *wait = worker.step(now);
        if *wait == Wait::Done {
            self.workers.remove(index);
        }
        true
    }
}

impl fmt::Debug for TestRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestRun").field("elapsed", &self.elapsed()).finish_non_exhaustive()
    }
}
