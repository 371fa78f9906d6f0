//! Why a feed is late.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How reading is going, for an input or for a feed's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// The bytes that it knows of and has not read.
    pub unread_bytes: u64,
    /// Whether it cannot be read.
    pub is_unreachable: bool,
    /// Whether a safeguard is holding it.
    pub is_held: bool,
}

/// Why a feed is late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// It was declared, and nothing has ever arrived.
    NeverSeen,
    /// Everything available has been read, so the producer has stopped writing.
    Silent,
    /// Its inputs have bytes that are not read yet.
    Behind {
        /// How many.
        unread_bytes: u64,
    },
    /// One of its inputs cannot be read.
    Unreachable,
    /// A safeguard is holding one of its inputs.
    Held,
    /// No pipeline is running, and the feed has no local file that could give a more exact cause.
    Stopped,
}

impl Cause {
    /// Corrects a cause that came from a feed's inputs, using the facts about the feed's own `files`, if it
    /// has any. `is_running` says whether a pipeline is running.
    ///
    /// A feed whose files are fully read is silent, even if other files of the same input are behind. The
    /// exception is when its files are [held](Facts::is_held): reading went on but no event arrived, as when
    /// a safeguard drops them.
    #[must_use]
    pub fn with_file_facts(self, files: Option<Facts>, is_running: bool) -> Self {
        match (self, files) {
            (Self::Unreachable, _) | (_, Some(Facts { is_unreachable: true, .. })) => Self::Unreachable,
            (Self::NeverSeen, None | Some(Facts { unread_bytes: 0, .. })) => self,
            (Self::Held, Some(Facts { unread_bytes: 0, is_held: true, .. })) => self,
            (_, Some(Facts { unread_bytes: 0, .. })) => Self::Silent,
            (Self::Held, _) if is_running => self,
            (_, Some(Facts { unread_bytes, .. })) => Self::Behind { unread_bytes },
            (_, None) if is_running => self,
            (_, None) => Self::Stopped,
        }
    }

    /// The word for it in JSON, such as `never_seen`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NeverSeen => "never_seen",
            Self::Silent => "silent",
            Self::Behind { .. } => "behind",
            Self::Unreachable => "unreachable",
            Self::Held => "held",
            Self::Stopped => "stopped",
        }
    }

    pub(crate) fn of<'a>(inputs: impl Iterator<Item = &'a Facts>) -> Self {
        inputs.fold(Self::Silent, |cause, facts| match cause {
            _ if facts.is_unreachable => Self::Unreachable,
            Self::Unreachable => cause,
            _ if facts.is_held => Self::Held,
            Self::Behind { unread_bytes } => {
                Self::Behind { unread_bytes: unread_bytes.saturating_add(facts.unread_bytes) }
            }
            Self::Silent if facts.unread_bytes > 0 => Self::Behind { unread_bytes: facts.unread_bytes },
            _ => cause,
        })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeverSeen => f.write_str("nothing has ever arrived"),
            Self::Silent => f.write_str("the producer is silent"),
            Self::Behind { unread_bytes } => write!(f, "reading is {unread_bytes} bytes behind"),
            Self::Unreachable => f.write_str("the source is unreachable"),
            Self::Held => f.write_str("a safeguard is holding it"),
            Self::Stopped => f.write_str("no pipeline is running"),
        }
    }
}
