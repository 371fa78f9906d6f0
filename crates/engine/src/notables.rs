//! Which changes of a safeguard are announced. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use fishweir_event::{Notice, NoticeKind};

/// A safeguard that flaps is announced this often in each [`PERIOD`], so that it cannot flood the log.
const STARTS_IN_PERIOD: u32 = 3;
const PERIOD: Duration = Duration::from_secs(60);
/// A hold that lasts this long is announced in any case.
const LASTING: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
struct Episodes {
    period_end: Duration,
    starts: u32,
    is_announced: bool,
    withheld: Option<(Duration, Notice)>,
}

#[derive(Debug, Default)]
pub(crate) struct Notables {
    by_subject: BTreeMap<String, Episodes>,
    ready: Vec<Notice>,
}

impl Notables {
    pub(crate) fn announce(&mut self, subject: &str, message: impl std::fmt::Display) {
        self.ready.push(Notice::new(NoticeKind::Safeguard, subject, message));
    }

    /// A hold on `subject` has begun or ended. An end is announced if its beginning was.
    pub(crate) fn change(
        &mut self,
        subject: &str,
        is_held: bool,
        message: impl std::fmt::Display,
        now: Duration,
    ) {
        let notice = Notice::new(NoticeKind::Safeguard, subject, message);
        let episodes = self.by_subject.entry(subject.to_owned()).or_default();
        if now >= episodes.period_end {
            (episodes.period_end, episodes.starts) = (now + PERIOD, 0);
        }
        episodes.withheld = None;
        if is_held && episodes.starts >= STARTS_IN_PERIOD {
            episodes.withheld = Some((now + LASTING, notice));
        } else if std::mem::replace(&mut episodes.is_announced, is_held) != is_held {
            episodes.starts += u32::from(is_held);
            self.ready.push(notice);
        }
    }

    pub(crate) fn has_news(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(crate) fn next_due(&self) -> Option<Duration> {
        self.by_subject.values().filter_map(|episodes| Some(episodes.withheld.as_ref()?.0)).min()
    }

    pub(crate) fn take(&mut self, now: Duration) -> Vec<Notice> {
        for episodes in self.by_subject.values_mut() {
            if let Some((_, notice)) = episodes.withheld.take_if(|(due, _)| now >= *due) {
                episodes.is_announced = true;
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
        let (mut notables, now) = (Notables::default(), Duration::from_secs(1));
        for turn in 0..1001 {
            notables.change("queue", turn % 2 == 0, if turn % 2 == 0 { "full" } else { "free" }, now);
        }
        let mut messages = |now| notables.take(now).into_iter().map(|it| it.message).collect::<Vec<_>>();
        assert_eq!(messages(now), ["full", "free"].repeat(3));
        assert_eq!(messages(now + LASTING), ["full"]);
    }
}
