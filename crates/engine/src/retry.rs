//! What to do after a fault: when to try again, when to say so, and when to give up.

use std::time::Duration;

use fishweir_event::source::Mode;
use fishweir_event::{Fault, FaultKind, Notice, NoticeKind, Now};

use crate::Error;
use crate::board::Board;

const FIRST_DELAY: Duration = Duration::from_millis(10);
const LONGEST_DELAY: Duration = Duration::from_secs(5);
/// The least time between two notices of failure, so that a flapping sink cannot flood the log.
const NOTICE_INTERVAL: Duration = Duration::from_secs(300);

/// The recent faults of one source, sink or database.
#[derive(Debug, Default)]
pub(crate) struct Retry {
    failing_since: Option<Duration>,
    delay: Duration,
    announced_at: Option<Duration>,
    recovery_awaited: bool,
}

/// The answer to one fault.
pub(crate) struct Answer {
    /// When to try again, if ever.
    pub(crate) retry_at: Option<Duration>,
    /// What was published, for the caller to have stored.
    pub(crate) notice: Option<Notice>,
}

impl Retry {
    pub(crate) fn is_failing(&self) -> bool {
        self.failing_since.is_some()
    }

    /// Decides on `fault`, and tells the board whatever the operator should know.
    pub(crate) fn failed(&mut self, board: &Board, subject: &str, fault: Fault, now: Now) -> Answer {
        let last = |notice| Answer { retry_at: None, notice: Some(notice) };
        if fault.kind() != FaultKind::Temporary {
            return last(board.fail(Error::from_fault(subject, fault)));
        }
        if board.stop_deadline(now).is_some() {
            let message = format!("{fault}; stopping, and what is not committed is left for the next run");
            let notice = Notice::new(NoticeKind::Failed, subject, message);
            board.publish(&notice);
            return last(notice);
        }
        let now = now.monotonic;
        let since = *self.failing_since.get_or_insert(now);
        self.delay = (self.delay * 2).clamp(FIRST_DELAY, LONGEST_DELAY);
        let (mut retry_at, mut kind) = (now + self.delay, NoticeKind::Failed);
        if board.settings.mode == Mode::ToEnd {
            let patience = board.settings.give_up_after;
            let limit = since.saturating_add(patience);
            if now >= limit {
                let message = format!("{fault}; gave up after {patience:?}, and the next run resumes here");
                return last(board.fail(Error::failure(subject, message)));
            }
            // Such a run either gets past the fault, and has not failed, or ends in an error.
            (retry_at, kind) = (retry_at.min(limit), NoticeKind::Note);
        }
        let is_due = self.announced_at.is_none_or(|then| now >= then + NOTICE_INTERVAL);
        let notice = is_due.then(|| Notice::new(kind, subject, format!("{fault}; trying again")));
        if let Some(notice) = &notice {
            (self.announced_at, self.recovery_awaited) = (Some(now), true);
            board.publish(notice);
        }
        Answer { retry_at: Some(retry_at), notice }
    }

    /// Ends a run of faults. Returns the notice that was published, if their start had one.
    pub(crate) fn succeeded(&mut self, board: &Board, subject: &str) -> Option<Notice> {
        (self.failing_since, self.delay) = (None, Duration::ZERO);
        let notice = std::mem::take(&mut self.recovery_awaited)
            .then(|| Notice::new(NoticeKind::Note, subject, "working again"))?;
        board.publish(&notice);
        Some(notice)
    }
}
