//! The traits of what receives alerts.

use std::time::Duration;

use fishweir_entities::Change;
use fishweir_event::Fault;

use super::Alert;

/// Receives each alert at least once, on a thread of its own. A closure can be one.
///
/// An alert is committed with the change that caused it, and waits in the state folder until the hook has taken
/// it, through restarts and crashes. Up to 10,000 about feeds and 1,000 others can wait; any that the hook will
/// never get are counted in a notice. It never holds up events, and a run that ends waits for it no longer than
/// for a failing sink.
pub trait AlertHook: Send + 'static {
    /// Passes `alert` on. It should return within `time_left`, which is finite once the run is ending.
    ///
    /// # Errors
    ///
    /// After a temporary fault the alert is offered again. Later ones wait behind it for about two minutes. It is
    /// then offered once a minute, until it is a day old or a later one about the same thing has been taken. The
    /// fault's text is shown and stored, so it must hold no secret.
    fn send(&mut self, alert: &Alert, time_left: Duration) -> Result<(), Fault>;

    /// What notices call it.
    fn name(&self) -> &str {
        "alert hook"
    }

    /// What its waiting alerts are saved under: by default its name. Hooks with equal ids are told apart by
    /// their order.
    fn id(&self) -> String {
        self.name().to_owned()
    }
}

impl<F: FnMut(&Alert) -> Result<(), Fault> + Send + 'static> AlertHook for F {
    fn send(&mut self, alert: &Alert, _: Duration) -> Result<(), Fault> {
        self(alert)
    }
}

/// Receives all the alerts that are orange or red, whenever that set changes and otherwise once a minute. This
/// suits a receiver that takes an alert to be over once it stops hearing of it. A closure can be one.
pub trait FiringHook: Send + 'static {
    /// Passes `firing` on, which may be empty. It has the worst 10,000 feeds at most. It should return within
    /// `time_left`, which is finite once the run is ending.
    ///
    /// # Errors
    ///
    /// It is called again after any fault, with what is firing then. The fault's text is shown and stored, so it
    /// must hold no secret.
    fn send(&mut self, firing: &[Alert], time_left: Duration) -> Result<(), Fault>;

    /// What notices call it.
    fn name(&self) -> &str {
        "alert hook"
    }
}

impl<F: FnMut(&[Alert]) -> Result<(), Fault> + Send + 'static> FiringHook for F {
    fn send(&mut self, firing: &[Alert], _: Duration) -> Result<(), Fault> {
        self(firing)
    }
}

/// An [`AlertHook`] that receives only changes of feeds' states. A closure can be one.
pub trait FeedHook: Send + 'static {
    /// Passes `change` on. It should return within `time_left`, which is finite once the run is ending.
    ///
    /// # Errors
    ///
    /// As for [`AlertHook::send`].
    fn send(&mut self, change: &Change, time_left: Duration) -> Result<(), Fault>;

    /// What notices call it, and what its waiting changes are saved under.
    fn name(&self) -> &str {
        "feed hook"
    }
}

impl<F: FnMut(&Change) -> Result<(), Fault> + Send + 'static> FeedHook for F {
    fn send(&mut self, change: &Change, _: Duration) -> Result<(), Fault> {
        self(change)
    }
}

pub(crate) struct FeedsOnly<H>(pub(crate) H);

impl<H: FeedHook> AlertHook for FeedsOnly<H> {
    fn send(&mut self, alert: &Alert, time_left: Duration) -> Result<(), Fault> {
        match alert {
            Alert::Feed(change) => self.0.send(change, time_left),
            Alert::Pipeline(_) => Ok(()),
        }
    }

    fn name(&self) -> &str {
        self.0.name()
    }
}
