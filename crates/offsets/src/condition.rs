use std::time::Duration;

use crate::{Holder, Row, Status};

/// A file that waits its turn behind others for a few minutes has not stalled.
const STALL_AFTER: Duration = Duration::from_mins(6);

/// What is happening to a file that is `IN_PROGRESS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// All of it has been read, and more may come.
    CaughtUp,
    /// It has unread bytes, and has advanced lately.
    Reading,
    /// A plain file that has an error, or has unread bytes and is not advancing.
    Stalled,
    /// An archive that failed or was interrupted. It resumes from its offset.
    AwaitingRetry,
    /// All of it has been read but a last line, which its writer may yet finish.
    AwaitingNewline,
    /// Its node cannot be reached, so it may have grown.
    Unreachable,
    /// All that was seen of it has been read, but it is on another machine that nothing checks now.
    Unchecked,
}

impl Condition {
    /// The condition of `row`, if it is in progress. `is_running` says whether anything is reading.
    pub fn of(row: &Row, now_ns: i64, is_running: bool) -> Option<Self> {
        let idle = Duration::from_nanos(u64::try_from(now_ns.saturating_sub(row.updated_ns)).unwrap_or(0));
        let is_moving = is_running && row.error.is_none() && idle < STALL_AFTER;
        (row.status == Status::InProgress).then_some(match row.holder {
            Holder::Archive if is_moving => Self::Reading,
            Holder::Archive => Self::AwaitingRetry,
            _ if row.unread_bytes() == 0 && row.error.is_none() => Self::CaughtUp,
            Holder::Unterminated if row.error.is_none() => Self::AwaitingNewline,
            _ if is_moving => Self::Reading,
            _ => Self::Stalled,
        })
    }

    /// The name that is shown, such as `caught up`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::CaughtUp => "caught up",
            Self::Reading => "reading",
            Self::Stalled => "stalled",
            Self::AwaitingRetry => "awaiting retry",
            Self::AwaitingNewline => "awaiting newline",
            Self::Unreachable => "unreachable",
            Self::Unchecked => "not checked",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_live_file_is_told_from_an_archive_that_awaits_a_retry() {
        let hour_ns = 3_600_000_000_000;
        let live = Row { size: 10, ..Row::new("local", "app", "app.log", Status::InProgress, 0) };
        let archive = Row { holder: Holder::Archive, ..live.clone() };
        let failed = |row: &Row| Row { error: Some("denied".into()), ..row.clone() };
        for (row, stuck) in [(&live, Condition::Stalled), (&archive, Condition::AwaitingRetry)] {
            assert_eq!(Condition::of(row, 1, true), Some(Condition::Reading));
            assert_eq!(Condition::of(row, hour_ns, true), Some(stuck));
            assert_eq!(Condition::of(row, 1, false), Some(stuck));
            assert_eq!(Condition::of(&failed(row), 1, true), Some(stuck));
        }
        let quiet = Row { offset: 10, ..live.clone() };
        assert_eq!(Condition::of(&quiet, hour_ns, false), Some(Condition::CaughtUp));
        assert_eq!(Condition::of(&Row { status: Status::Skipped, ..live }, hour_ns, true), None);
    }
}
