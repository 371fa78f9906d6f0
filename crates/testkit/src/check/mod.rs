//! Runs a source or a sink through faults and restarts, and compares what comes out with what should.

mod failure;
mod history;
mod sink;
mod source;
mod trial;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Event, Fault, OwnedEvent, Sink, Source};
use fishweir_rules::EventEditor;

pub use failure::{CheckFailure, FailureKind};

type Closure = dyn Fn(Event<'_>, &mut EventEditor<'_>) + Send + Sync;

/// Runs a source or a sink in a real pipeline through faults, kills and restarts.
///
/// Each *trial* has a new state in memory, and its number is the seed of what happens. It kills or stops several runs
/// partway, with commits failing, and then lets one reach the end.
///
/// ```
/// use fishweir_event::Format;
/// use fishweir_files::FileSink;
/// use fishweir_testkit::Check;
///
/// let dir = tempfile::tempdir()?;
/// let path = |trial: u64| dir.path().join(trial.to_string());
/// Check::new().trials(1..3).sink(
///     |trial| Ok(FileSink::new(path(trial), Format::Raw)),
///     |trial| Ok(std::fs::read_to_string(path(trial))?.lines().map(String::from).collect()),
/// )?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// It cannot cut the power to a real disk, so it does not notice a missing sync. Faults and kills come between calls,
/// and never in the middle of one. The order of events is not checked.
#[derive(Clone)]
#[must_use = "a check does nothing until it is given a sink or a source"]
pub struct Check {
    trials: Range<u64>,
    events: u64,
    allows_repeats: bool,
    stall_timeout: Duration,
    transform: Option<Arc<Closure>>,
}

impl Check {
    /// A check for exactly once, with the trials 1 to 20.
    pub fn new() -> Self {
        let stall_timeout = crate::run::STALL_TIMEOUT;
        Self { trials: 1..21, events: 200, allows_repeats: false, stall_timeout, transform: None }
    }

    /// Runs these trials. They count from 1.
    pub fn trials(self, trials: Range<u64>) -> Self {
        Self { trials, ..self }
    }

    /// Allows repeats. A source must still give a repeated event the id that it had before.
    pub fn at_least_once(self) -> Self {
        Self { allows_repeats: true, ..self }
    }

    /// How many events a sink is sent in each trial: 200 by default.
    pub fn events(self, count: u64) -> Self {
        Self { events: count, ..self }
    }

    /// Changes the events that a sink is sent, to give them the fields or the text that it needs. What is read back must
    /// still be each event's number, so the closure must neither drop nor emit.
    pub fn transform(
        self,
        closure: impl Fn(Event<'_>, &mut EventEditor<'_>) + Send + Sync + 'static,
    ) -> Self {
        Self { transform: Some(Arc::new(closure)), ..self }
    }

    /// How much real time a run may take without reading or delivering an event: a minute by default.
    pub fn stall_timeout(self, timeout: Duration) -> Self {
        Self { stall_timeout: timeout, ..self }
    }

    /// Checks a sink. It is sent events whose texts are `0`, `1`, `2` and so on, and its `open`, `write`, `flush` and sync
    /// are made to fail now and then, before or after they have done their work.
    ///
    /// Both closures get the trial's number, and each trial needs an empty destination of its own. `make` gives a new
    /// sink for each run. `read` gives the text of every event that the destination has, in any order. It is also called
    /// just before each kill, while the sink is alive, to see that nothing committed is still in a buffer.
    ///
    /// # Errors
    ///
    /// What was wrong in the first trial that failed.
    pub fn sink<S: Sink>(
        &self,
        mut make: impl FnMut(u64) -> Result<S, Fault>,
        mut read: impl FnMut(u64) -> Result<Vec<String>, Fault>,
    ) -> Result<(), CheckFailure> {
        if self.events == 0 {
            return Err(CheckFailure::failed("the check", "it has no events to send"));
        }
        let mut make = |trial| Ok(Box::new(make(trial)?) as Box<dyn Sink>);
        self.numbers()?.try_for_each(|number| sink::try_sink(self, number, &mut make, &mut read))
    }

    /// Checks a source. Trial 0 reads it to the end in one run. Each other trial reads it in small turns over many runs,
    /// and must get the same texts, with ids that neither change nor clash.
    ///
    /// `make` gets the trial's number, and gives a new source for each run. Each trial must find the same data, of 2 to
    /// 100,000 events, and the source must end when it is opened with `Mode::ToEnd`.
    ///
    /// Returns the events of trial 0. Only the test knows whether they are the right ones, so it should look.
    ///
    /// # Errors
    ///
    /// What was wrong in the first trial that failed.
    pub fn source<S: Source>(
        &self,
        mut make: impl FnMut(u64) -> Result<S, Fault>,
    ) -> Result<Vec<OwnedEvent>, CheckFailure> {
        let mut make = |trial| Ok(Box::new(make(trial)?) as Box<dyn Source>);
        let mut numbers = self.numbers()?;
        let expected = source::read_undisturbed(self, &mut make)?;
        numbers.try_for_each(|number| source::try_source(self, number, &mut make, &expected))?;
        Ok(expected)
    }

    fn numbers(&self) -> Result<Range<u64>, CheckFailure> {
        if self.trials.is_empty() || self.trials.start == 0 {
            return Err(CheckFailure::failed(
                "the check",
                "it needs at least one trial, and they count from 1",
            ));
        }
        Ok(self.trials.clone())
    }
}

impl Default for Check {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for Check {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Check").field("trials", &self.trials).finish_non_exhaustive()
    }
}
