//! Decides which changes of a safeguard are announced.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use fishweir_event::{Notice, NoticeKind};

/// A safeguard that flaps is announced this often in each [`PERIOD`], so that it cannot flood the log.
const STARTS_IN_PERIOD: u32 = 3;
const PERIOD: Duration = Duration::from_secs(60);
/// A hold that lasts this long is always announced.
const LONG_HOLD: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
struct History {
    period_end: Duration,
    starts: u32,
    is_announced: bool,
    delayed: Option<(Duration, Notice)>,
}

#[derive(Debug, Default)]
pub(crate) struct SafeguardNotices {
    by_subject: BTreeMap<String, History>,
    ready: Vec<Notice>,
}

impl SafeguardNotices {
    pub(crate) fn announce(&mut self, subject: &str, message: impl Display) {
        self.ready.push(Notice::new(NoticeKind::Safeguard, subject, message));
    }

    /// Records that a hold on `subject` has begun or ended. An end is announced only if its beginning was.
    pub(crate) fn change(&mut self, subject: &str, is_held: bool, message: impl Display, now: Duration) {
        let notice = Notice::new(NoticeKind::Safeguard, subject, message);
        let history = self.by_subject.entry(subject.to_owned()).or_default();
        if now >= history.period_end {
            (history.period_end, history.starts) = (now + PERIOD, 0);
        }
        history.delayed = None;
        if is_held && history.starts >= STARTS_IN_PERIOD {
            history.delayed = Some((now + LONG_HOLD, notice));
        } else if std::mem::replace(&mut history.is_announced, is_held) != is_held {
            history.starts += u32::from(is_held);
            self.ready.push(notice);
        }
    }

    pub(crate) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(crate) fn next_due(&self) -> Option<Duration> {
        self.by_subject.values().filter_map(|history| Some(history.delayed.as_ref()?.0)).min()
    }

    pub(crate) fn take(&mut self, now: Duration) -> Vec<Notice> {
        for history in self.by_subject.values_mut() {
            if let Some((_, notice)) = history.delayed.take_if(|(due, _)| now >= *due) {
                history.is_announced = true;
                self.ready.push(notice);
            }
        }
        std::mem::take(&mut self.ready)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flapping_is_damped_but_a_hold_that_lasts_is_announced() {
        let (mut notices, now) = (SafeguardNotices::default(), Duration::from_secs(1));
        for turn in 0..1001 {
            notices.change("queue", turn % 2 == 0, if turn % 2 == 0 { "full" } else { "free" }, now);
        }
        let mut messages = |now| notices.take(now).into_iter().map(|it| it.message).collect::<Vec<_>>();
        assert_eq!(messages(now), ["full", "free"].repeat(3));
        assert_eq!(messages(now + LONG_HOLD), ["full"]);
    }
}
