//! What the governor reports.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Amount;

/// The governor's state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// The last window was under the threshold.
    #[default]
    Normal,
    /// The threshold has been reached, and nothing is held back yet.
    Watching,
    /// Intake is held to the threshold.
    Limiting,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Normal => "normal",
            Self::Watching => "watching",
            Self::Limiting => "limiting",
        })
    }
}

/// A change of [`State`]. It displays as a sentence for the operator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transition {
    /// The end of the window that caused it.
    pub at: Duration,
    /// The state before.
    pub from: State,
    /// The state after.
    pub to: State,
    /// That window's load, in events a second.
    pub eps: u64,
    /// The threshold.
    pub eps_threshold: u64,
    /// The collector that offered most in that window, if any offered something.
    pub busiest: Option<String>,
}

impl fmt::Display for Transition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match (self.from, self.to) {
            (_, State::Watching) => "EPS threshold reached, watching",
            (_, State::Limiting) => "EPS threshold exceeded, limiting intake",
            (State::Limiting, State::Normal) => "load has fallen, no longer limiting intake",
            (_, State::Normal) => "load has fallen, no longer watching",
        };
        write!(f, "{what}: {} events/s against a threshold of {}", self.eps, self.eps_threshold)?;
        match &self.busiest {
            Some(name) if self.to != State::Normal => write!(f, ", most from {name:?}"),
            _ => Ok(()),
        }
    }
}

/// The rates of one finished window, to the nearest whole number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Window {
    /// Events admitted a second.
    pub eps: u64,
    /// Bytes admitted a second.
    pub bytes_per_s: u64,
    /// Events dropped a second.
    pub dropped_eps: u64,
}

/// One collector's figures.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CollectorStatus {
    /// Its name.
    pub name: String,
    /// The total that has been admitted from it.
    pub admitted: Amount,
    /// The total of its events that have been dropped.
    pub dropped_events: u64,
    /// Whether a limit is making it wait or lose events.
    pub is_held: bool,
    /// Its last 60 windows, oldest first.
    pub history: Vec<Window>,
}

/// The use of the processors, in thousandths of a core.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CpuStatus {
    /// What a lasting flood is held to.
    pub share_millicores: u32,
    /// What was in use during the last window, or zero if that had no events.
    pub used_millicores: u32,
}

/// The governor's figures.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GovernorStatus {
    /// Its state.
    pub state: State,
    /// The threshold in force, unless it is off, or automatic and not yet measured.
    pub eps_threshold: Option<u64>,
    /// The processor time behind the threshold, if that is automatic.
    pub cpu: Option<CpuStatus>,
    /// The length of a window.
    pub window: Duration,
    /// How many windows in a row have exceeded the threshold, while it is watching.
    pub windows_over: u32,
    /// The totals of the last 60 windows, oldest first.
    pub history: Vec<Window>,
    /// Each collector, in the order they were added.
    pub collectors: Vec<CollectorStatus>,
}
