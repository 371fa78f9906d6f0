//! Why a feed is late.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Facts, Time};

/// A file that is being written always has a few bytes that are not read yet.
pub(crate) const IN_TRANSIT_BYTES: u64 = 64 << 10;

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
    /// No pipeline is running, so nothing is known of the producer.
    Stopped,
    /// The pipeline was stopped, and has not run for long enough since to tell more.
    Restarted,
    /// Its files have gone, or their folder has.
    Missing,
    /// The last run of its job failed.
    JobFailed,
    /// Its job is in a run that has not ended.
    JobStalled {
        /// When the run began.
        since: Time,
    },
    /// No run of its job has succeeded since the feed became late.
    JobWaiting,
    /// The destination is down or slow, so what is read is not committed.
    Blocked,
    /// Its lines are read, and rules remove them all.
    Filtered,
    /// Rules remove lines of its input, and it cannot be told whether its own are among them.
    PossiblyFiltered,
    /// Its events arrive, but are dated as if in another time zone.
    TimeZone,
    /// Its events arrive, but are too old, or from the future.
    Lagging,
    /// No fault is known, and nor is it known that the producer has stopped.
    Unknown,
    /// The running pipeline has none of the inputs that it came through.
    SourceRemoved,
    /// It is not late, but disabled: its producers have ended, as pods do.
    Ended,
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
        let unread_bytes = files.map(|files| files.unread_bytes);
        let was_read_on = files.is_some_and(|files| files.is_held);
        match (self, unread_bytes) {
            _ if files.is_some_and(|files| files.is_unreachable) => Self::Unreachable,
            (Self::Unreachable | Self::JobFailed, _) => self,
            (_, Some(unread_bytes @ 1..)) if !is_running => Self::Behind { unread_bytes },
            (Self::TimeZone | Self::Filtered | Self::Lagging, None | Some(..IN_TRANSIT_BYTES))
                if is_running =>
            {
                self
            }
            _ if files.is_some_and(|files| files.is_missing) => Self::Missing,
            (Self::NeverSeen, None | Some(0)) | (Self::Silent, Some(0)) => self,
            (Self::Held, Some(0)) if was_read_on => self,
            _ if !is_running => Self::Stopped,
            (Self::JobStalled { .. } | Self::JobWaiting, _) | (_, None) => self,
            (Self::Held | Self::Blocked | Self::SourceRemoved, Some(1..)) => self,
            (Self::Unknown | Self::PossiblyFiltered, Some(0)) if was_read_on => self,
            (_, Some(0)) => Self::Silent,
            (_, Some(unread_bytes)) => Self::Behind { unread_bytes },
        }
    }

    /// Whether something keeps its events from being read, which would also explain a collapse of its volume.
    pub(crate) fn is_fault(self) -> bool {
        use Cause::{Behind, Blocked, Filtered, Held, JobFailed, JobStalled, Missing, Stopped, Unreachable};
        match self {
            Behind { unread_bytes } => unread_bytes >= IN_TRANSIT_BYTES,
            Unreachable | Held | Blocked | Filtered | JobFailed | JobStalled { .. } | Missing | Stopped => {
                true
            }
            Self::SourceRemoved => true,
            _ => false,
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
            Self::Restarted => "restarted",
            Self::Missing => "missing",
            Self::JobFailed => "job_failed",
            Self::JobStalled { .. } => "job_stalled",
            Self::JobWaiting => "job_waiting",
            Self::Blocked => "blocked",
            Self::Filtered => "filtered",
            Self::PossiblyFiltered => "possibly_filtered",
            Self::TimeZone => "time_zone",
            Self::Lagging => "lagging",
            Self::Unknown => "unknown",
            Self::SourceRemoved => "source_removed",
            Self::Ended => "ended",
        }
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
            Self::Restarted => f.write_str("the pipeline was stopped, and nothing has come since it started"),
            Self::Missing => f.write_str("its files or their folder have gone"),
            Self::JobFailed => f.write_str("its job failed; `fishweir jobs` has the error"),
            Self::JobStalled { since } => write!(f, "its job has been in one run since {since}"),
            Self::JobWaiting => f.write_str("no run of its job has succeeded since it became late"),
            Self::Blocked => f.write_str("the destination is down or slow"),
            Self::Filtered => f.write_str("its lines are read, and all are filtered out"),
            Self::PossiblyFiltered => {
                f.write_str("rules are dropping lines of its input, which may be its own")
            }
            Self::TimeZone => f.write_str("its events are dated in the wrong time zone"),
            Self::Lagging => f.write_str("its events arrive, but their times are not current"),
            Self::Unknown => f.write_str("the cause is not known"),
            Self::SourceRemoved => f.write_str("the source that it came through was removed or renamed"),
            Self::Ended => f.write_str("its producers have ended"),
        }
    }
}
