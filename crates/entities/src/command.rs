//! Operators' commands, as values that can be stored until a monitor applies them.

use serde::{Deserialize, Serialize};

use crate::{FeedKey, Inspection, Priority, Time};

/// An operator's request. Applying it twice in a row is the same as once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// The feed.
    pub feed: FeedKey,
    /// When it was given.
    pub at: Time,
    /// What to do.
    pub action: Action,
}

/// What an operator can do to a feed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// Acknowledges the feed. Its state does not change, but is marked as known.
    Ack(Ack),
    /// Withdraws the acknowledgement.
    Unack,
    /// Stops monitoring it until it is enabled. New data does not undo this.
    Disable,
    /// Monitors it again, and restarts the time after which silence disables it.
    Enable,
    /// Asks for an inspection of it at once.
    Inspect,
    /// Sets these overrides. Those that are `None` stay as they were.
    Set(Overrides),
    /// Removes its overrides.
    Reset,
    /// Removes it and its history. New data, or the next start if it is declared, brings it back.
    Forget,
    /// Records the result of an inspection that the operator's process made because no monitor was running.
    Inspected(Inspection),
}

/// An acknowledgement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ack {
    /// The first moment at which it no longer holds.
    pub until: Time,
    /// The operator's note, of which 512 bytes are kept.
    pub note: String,
}

impl Ack {
    /// The longest that an operator may ask for: a year.
    pub const LONGEST_S: u64 = 366 * 86_400;
}

/// One feed's own settings, which take precedence over every rule and over the learned limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overrides {
    /// The delay limit.
    pub delay_s: Option<u64>,
    /// The latency limit.
    pub latency_s: Option<u64>,
    /// The priority.
    pub priority: Option<Priority>,
}

/// A command for a feed that is not monitored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no {0}")]
pub struct UnknownFeed(pub FeedKey);
