//! One trial: runs that are cut short, and then runs that reach the end.

use std::sync::Arc;
use std::time::Duration;

use fishweir_engine::{Builder, Error};
use fishweir_event::source::Mode;
use fishweir_store::CommitFailure;
use parking_lot::Mutex;

use super::history::History;
use super::{Check, CheckFailure};
use crate::{ManualClock, TestRun, TestState};

/// The message of each fault that the check itself makes.
pub(super) const INJECTED: &str = "a fault that the check made";
const INTERRUPTED_RUNS: u64 = 8;
/// On the manual clock. It is long enough that only what fails every time gives up.
const GIVE_UP_AFTER: Duration = Duration::from_mins(10);

/// What a trial shares with the wrappers of its source and its sink.
pub(super) struct Shared {
    pub(super) random: fastrand::Rng,
    pub(super) has_faults: bool,
    /// The most events in a batch.
    pub(super) batch_events: usize,
    /// How many events have passed through what is checked, with repeats.
    pub(super) passed: u64,
    /// What a wrapper has seen go wrong.
    pub(super) failure: Option<CheckFailure>,
    pub(super) history: History,
}

impl Shared {
    /// Whether to make a fault now, which happens once in `odds` times.
    pub(super) fn injects(&mut self, odds: u32) -> bool {
        self.has_faults && self.random.u32(..odds) == 0
    }
}

/// The source or the sink that is checked, with what it needs around it.
pub(super) trait Subject {
    /// Adds a new source and a new sink.
    fn add_to(&mut self, builder: Builder) -> Result<Builder, CheckFailure>;

    /// Looks at what a run has left, before its source and its sink are dropped.
    fn inspect(&mut self, run: &TestRun) -> Result<(), CheckFailure>;
}

pub(super) struct Trial<'a> {
    check: &'a Check,
    pub(super) shared: Arc<Mutex<Shared>>,
    state: TestState,
    clock: ManualClock,
}

impl<'a> Trial<'a> {
    /// Gives `act` a new trial, and adds the trial's number and history to a failure.
    pub(super) fn with<T>(
        check: &'a Check,
        number: u64,
        act: impl FnOnce(&Self) -> Result<T, CheckFailure>,
    ) -> Result<T, CheckFailure> {
        let shared = Arc::new(Mutex::new(Shared {
            random: fastrand::Rng::with_seed(number),
            has_faults: false,
            batch_events: usize::MAX,
            passed: 0,
            failure: None,
            history: History::default(),
        }));
        let state = TestState::new().map_err(|error| CheckFailure::failed("making a state", error));
        let trial =
            state.map(|state| Self { check, shared: shared.clone(), state, clock: ManualClock::new() });
        trial.and_then(|trial| act(&trial)).map_err(|mut failure| {
            (failure.trial, failure.history) = (number, shared.lock().history.take_lines());
            failure
        })
    }

    /// Takes `subject` through about `events` events, in runs of which most are cut short.
    pub(super) fn run_through_faults(
        &self,
        subject: &mut dyn Subject,
        events: u64,
    ) -> Result<(), CheckFailure> {
        for _ in 0..INTERRUPTED_RUNS {
            self.run_partway(subject, events)?;
        }
        self.run_to_end(subject)?;
        // A run that finds nothing new must change nothing.
        self.run_to_end(subject)
    }

    pub(super) fn run_to_end(&self, subject: &mut dyn Subject) -> Result<(), CheckFailure> {
        let mut run = self.start(subject, self.state.builder())?;
        self.drive(&mut run, |_| false)?;
        run.result().map_err(run_failed)?;
        subject.inspect(&run)
    }

    fn run_partway(&self, subject: &mut dyn Subject, events: u64) -> Result<(), CheckFailure> {
        let mut random = self.shared.lock().random.fork();
        // These decide how many batches a commit takes, and how far reading gets ahead of it.
        let builder = (self.state.builder())
            .commit_interval([Duration::ZERO, Duration::from_millis(100)][random.usize(..2)])
            .memory_limit_bytes([1, 30_000, 1 << 20][random.usize(..3)]);
        let mut run = self.start(subject, builder)?;
        let goal = {
            let shared = &mut *self.shared.lock();
            (shared.has_faults, shared.batch_events) =
                (true, random.usize(1..=(events as usize / 20).max(2)));
            shared.passed + random.u64(..=events / 4).saturating_sub(events / 20)
        };
        let mut steps_after_goal = random.u32(..16);
        self.drive(&mut run, |shared| {
            let failure = [CommitFailure::Before, CommitFailure::After][random.usize(..2)];
            self.state.database.fail_next_commit(shared.injects(20).then_some(failure));
            self.clock.skip(Duration::from_millis(random.u64(..20)));
            let is_over = shared.passed >= goal && steps_after_goal == 0;
            steps_after_goal = steps_after_goal.saturating_sub(u32::from(shared.passed >= goal));
            is_over
        })?;
        self.shared.lock().has_faults = false;
        self.state.database.fail_next_commit(None);
        if !run.has_ended() {
            let is_kill = random.u32(..4) > 0;
            self.shared.lock().history.note(if is_kill { "killed" } else { "told to stop" }.to_owned());
            if !is_kill {
                run.stop();
                self.drive(&mut run, |_| false)?;
            }
        }
        match run.result() {
            // A run that is stopping does not wait out the faults that were made for it.
            Err(error) if error.subject() != "state" && !error.to_string().contains(INJECTED) => {
                Err(run_failed(error))
            }
            _ => subject.inspect(&run),
        }
    }

    fn start(&self, subject: &mut dyn Subject, builder: Builder) -> Result<TestRun, CheckFailure> {
        self.shared.lock().history.note("a run starts".to_owned());
        let builder = subject.add_to(builder.without_feeds().give_up_after(GIVE_UP_AFTER))?;
        let mut run = self.clock.start(builder, Mode::ToEnd).map_err(run_failed)?;
        (run.order, run.stall_timeout) = (self.shared.lock().random.fork(), self.check.stall_timeout);
        Ok(run)
    }

    /// Steps `run` until it ends or `is_over` says so.
    fn drive(
        &self,
        run: &mut TestRun,
        mut is_over: impl FnMut(&mut Shared) -> bool,
    ) -> Result<(), CheckFailure> {
        let mut progress = run.progress();
        while !run.has_ended() && !is_over(&mut self.shared.lock()) {
            run.step_or_wait(&mut progress).map_err(run_failed)?;
            self.shared.lock().failure.take().map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}

fn run_failed(error: Error) -> CheckFailure {
    CheckFailure::failed("a run", error)
}
