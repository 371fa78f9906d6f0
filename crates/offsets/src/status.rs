use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Where a file stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    /// Being read. A live log rests here, and an unfinished archive resumes from its offset.
    InProgress,
    /// Finished, and read as far as it ever can be. If that is not its end, its error says why. Terminal.
    Complete,
    /// Left unread on purpose. Terminal.
    Skipped,
    /// An operator asked for it to be read again. Its offset is 0.
    Cleared,
}

impl Status {
    /// Every status.
    pub const ALL: [Self; 4] = [Self::InProgress, Self::Complete, Self::Skipped, Self::Cleared];

    /// Whether no [`Step`](crate::Step) leads out of this status.
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Complete | Self::Skipped)
    }

    /// The name that is stored and shown, such as `IN_PROGRESS`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InProgress => "IN_PROGRESS",
            Self::Complete => "COMPLETE",
            Self::Skipped => "SKIPPED",
            Self::Cleared => "CLEARED",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A text that names no [`Status`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a status: use IN_PROGRESS, COMPLETE, SKIPPED or CLEARED")]
pub struct UnknownStatus(String);

impl FromStr for Status {
    type Err = UnknownStatus;

    fn from_str(text: &str) -> Result<Self, UnknownStatus> {
        let found = Self::ALL.into_iter().find(|status| status.as_str().eq_ignore_ascii_case(text));
        found.ok_or_else(|| UnknownStatus(text.to_owned()))
    }
}
