//! What a hook is told, and which alerts it wants.

use std::fmt;

use fishweir_entities::{Change, Priority, State, Time};
use serde::{Deserialize, Serialize};

/// What an alert is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Topic {
    /// A feed's state.
    Feed,
    /// A destination that has been down for 30 seconds, or has failed for good.
    Destination,
    /// The store, or a destination's transfer cache, which has been full for 30 seconds.
    Queue,
    /// Bytes that an input lost, or events that `drop_oldest` took from a destination's queue. It is over after
    /// 10 minutes with no more.
    Loss,
    /// A reload that failed.
    Reload,
}

impl Topic {
    /// The word that is shown and typed, such as `destination`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Feed => "feed",
            Self::Destination => "destination",
            Self::Queue => "queue",
            Self::Loss => "loss",
            Self::Reload => "reload",
        }
    }
}

/// A change of state in a feed, or in the pipeline itself. It displays as a sentence, with names escaped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Alert {
    /// A feed's state changed.
    Feed(Box<Change>),
    /// A problem of the pipeline began or ended.
    Pipeline(Problem),
}

/// A problem of the pipeline itself. It is red while it lasts, and then green.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// When its state changed.
    pub at: Time,
    /// What sort of problem it is. It is never [`Topic::Feed`].
    pub kind: Topic,
    /// What has it: a destination, an input, `store` or `config`.
    pub name: String,
    /// Its state before.
    pub from: State,
    /// Its state.
    pub state: State,
    /// High for a reload, and otherwise critical.
    pub priority: Priority,
    /// What is wrong, or that it no longer is.
    pub message: String,
}

impl Alert {
    /// What it is about.
    pub fn topic(&self) -> Topic {
        match self {
            Self::Feed(_) => Topic::Feed,
            Self::Pipeline(problem) => problem.kind,
        }
    }

    /// When the state changed.
    pub fn at(&self) -> Time {
        match self {
            Self::Feed(change) => change.at,
            Self::Pipeline(problem) => problem.at,
        }
    }

    /// The state that it reports.
    pub fn state(&self) -> State {
        match self {
            Self::Feed(change) => change.row.state,
            Self::Pipeline(problem) => problem.state,
        }
    }

    /// The state before, unless it is about a new feed.
    pub fn previous_state(&self) -> Option<State> {
        match self {
            Self::Feed(change) => change.from,
            Self::Pipeline(problem) => Some(problem.from),
        }
    }

    /// How much it matters.
    pub fn priority(&self) -> Priority {
        match self {
            Self::Feed(change) => change.row.priority,
            Self::Pipeline(problem) => problem.priority,
        }
    }

    pub(super) fn has_same_subject(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Feed(a), Self::Feed(b)) => a.row.key() == b.row.key(),
            (Self::Pipeline(a), Self::Pipeline(b)) => (a.kind, &a.name) == (b.kind, &b.name),
            _ => false,
        }
    }
}

impl fmt::Display for Alert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Feed(change) => change.fmt(f),
            Self::Pipeline(Problem { kind, name, state, message, .. }) => {
                let message = message.replace(char::is_control, " ");
                write!(f, "{} {name:?} is {state}: {message}", kind.as_str())
            }
        }
    }
}

/// Chooses alerts. One must meet every kind of condition that is set; by default none is. Several of one kind
/// mean any of them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AlertFilter {
    topics: Vec<Topic>,
    states: Vec<State>,
    priority: Option<Priority>,
}

impl AlertFilter {
    /// A filter that every alert passes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only alerts about this.
    pub fn topic(mut self, topic: Topic) -> Self {
        self.topics.push(topic);
        self
    }

    /// Only changes into or out of this state, so that whoever hears of a fault also hears of its end.
    pub fn state(mut self, state: State) -> Self {
        self.states.push(state);
        self
    }

    /// Only alerts of this priority or a higher one.
    pub fn priority(self, lowest: Priority) -> Self {
        Self { priority: Some(lowest), ..self }
    }

    pub(super) fn admits_topic(&self, topic: Topic) -> bool {
        self.topics.is_empty() || self.topics.contains(&topic)
    }

    pub(super) fn admits_problems(&self) -> bool {
        self.topics.is_empty() || self.topics.iter().any(|topic| *topic != Topic::Feed)
    }

    pub(super) fn admits_change(&self, alert: &Alert) -> bool {
        self.admits_firing(alert) || alert.previous_state().is_some_and(|state| self.admits(alert, state))
    }

    pub(super) fn admits_firing(&self, alert: &Alert) -> bool {
        self.admits(alert, alert.state())
    }

    fn admits(&self, alert: &Alert, state: State) -> bool {
        self.admits_topic(alert.topic())
            && (self.states.is_empty() || self.states.contains(&state))
            && Some(alert.priority()) >= self.priority
    }
}
