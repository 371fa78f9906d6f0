//! What to do after a fault: when to try again, when to say so, and when to give up.

use std::time::Duration;

use fishweir_event::source::Mode;
use fishweir_event::{Fault, FaultKind, Notice, NoticeKind, Now};

use super::Lane;
use crate::error::Error;
use crate::health::Outage;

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
    is_announced: bool,
}

impl Retry {
    pub(crate) fn is_failing(&self) -> bool {
        self.failing_since.is_some()
    }

    /// Reports `fault` as far as the operator should know of it. Returns when to try again, if ever.
    pub(crate) fn failed(&mut self, lane: &Lane, subject: &str, fault: Fault, now: Now) -> Option<Duration> {
        if fault.kind() != FaultKind::Temporary {
            lane.fail(Error::from_fault(subject, fault));
            return None;
        }
        if lane.shared.is_stopping(now) {
            let message = format!("{fault}; stopping, and what is not committed is left for the next run");
            lane.announce([Notice::new(NoticeKind::Failed, subject, message)]);
            return None;
        }
        let now = now.monotonic;
        let since = *self.failing_since.get_or_insert(now);
        self.delay = (self.delay * 2).clamp(FIRST_DELAY, LONGEST_DELAY);
        let (mut retry_at, mut kind) = (now + self.delay, NoticeKind::Failed);
        if lane.shared.settings.mode == Mode::ToEnd {
            let give_up_after = lane.shared.settings.give_up_after;
            let limit = since.saturating_add(give_up_after);
            if now >= limit {
                let message =
                    format!("{fault}; gave up after {give_up_after:?}, and the next run resumes here");
                lane.fail(Error::failure(subject, message));
                return None;
            }
            // A note is enough: such a run either gets past the fault, or ends in an error.
            (retry_at, kind) = (retry_at.min(limit), NoticeKind::Note);
        }
        if self.announced_at.is_none_or(|then| now >= then + NOTICE_INTERVAL) {
            (self.announced_at, self.is_announced) = (Some(now), true);
            lane.announce([Notice::new(kind, subject, format!("{fault}; trying again"))]);
        }
        Some(retry_at)
    }

    /// Like [`failed`](Self::failed), for the lane's sink, whose destination is down from now on.
    pub(crate) fn sink_failed(&mut self, lane: &Lane, fault: Fault, now: Now) -> Option<Duration> {
        // A sink that rejects an event is working. It is only opened again, to look for that event.
        if fault.kind() == FaultKind::Rejected {
            return self.failed(lane, &lane.name, Fault::new(FaultKind::Temporary, fault.into_cause()), now);
        }
        let outage = Outage::retrying(&fault, lane.has_undelivered_events(), now.wall);
        let is_retried = fault.kind() == FaultKind::Temporary;
        lane.shared.destination_failed(&lane.name, if is_retried { outage } else { outage.given_up() });
        self.failed(lane, &lane.name, fault, now)
    }

    /// Ends a series of faults, and announces that if their start was announced.
    pub(crate) fn succeeded(&mut self, lane: &Lane, subject: &str) {
        (self.failing_since, self.delay) = (None, Duration::ZERO);
        if std::mem::take(&mut self.is_announced) {
            lane.announce([Notice::new(NoticeKind::Note, subject, "working again")]);
        }
    }
}
