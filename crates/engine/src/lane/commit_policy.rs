//! Decides when a batch has to be committed.
//!
//! A commit costs two syncs however little it holds, so batches that nobody waits for share one.

use std::collections::VecDeque;
use std::time::Duration;

use fishweir_event::Changes;

use super::window::Seq;

/// The longest wait for events that a crash would lose, or that their destination gets only at a commit.
/// It leaves room for the commit itself within 200 ms.
const SHORT_INTERVAL: Duration = Duration::from_millis(190);
/// The longest that a source lets events collect before it reads them.
const LONGEST_GATHER_DELAY: Duration = Duration::from_millis(200);
/// A source reads this many times in each interval, or more.
const READS_PER_INTERVAL: u32 = 5;

/// Gives each batch of one source its deadline.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CommitPolicy {
    /// The longest time from an event's arrival at its source to its commit.
    interval: Duration,
}

impl CommitPolicy {
    /// `can_wait` says that a crash loses none of its events, and that the destination has them once written.
    pub(crate) fn new(commit_interval: Duration, can_wait: bool) -> Self {
        Self { interval: if can_wait { commit_interval } else { commit_interval.min(SHORT_INTERVAL) } }
    }

    /// The policy for a batch that has `changes`. It is `None` if the batch must be committed at once.
    pub(crate) fn for_changes(self, changes: &Changes) -> Option<Self> {
        match changes {
            _ if !changes.rewound.is_empty() => None,
            _ if changes.receipts.is_empty() && !changes.awaits_delivery => Some(self),
            _ => changes.receipts_can_wait.then(|| Self::new(self.interval, false)),
        }
    }

    pub(crate) fn gather_delay(self) -> Duration {
        (self.interval / READS_PER_INTERVAL).min(LONGEST_GATHER_DELAY)
    }

    /// The deadline of a batch that is read `now`. `previous` is when the one before it was.
    pub(crate) fn deadline(self, previous: Option<Duration>, now: Duration) -> Duration {
        // Its events may already have waited at the source.
        let wait = self.interval - self.gather_delay();
        if previous.is_none_or(|previous| now.saturating_sub(previous) >= wait) {
            return now;
        }
        // The margin lets a read that is due at the same moment join this commit, and not the next.
        now.saturating_add(wait).saturating_add(self.gather_delay() / 40)
    }
}

/// The deadlines of a lane's uncommitted batches. Batches commit in order, so each is due as soon as any
/// later one is.
#[derive(Debug, Default)]
pub(crate) struct Deadlines {
    /// Both the sequence numbers and the deadlines rise.
    queue: VecDeque<(Seq, Duration)>,
}

impl Deadlines {
    pub(crate) fn push(&mut self, seq: Seq, deadline: Duration) {
        while self.queue.back().is_some_and(|(_, earlier)| *earlier >= deadline) {
            self.queue.pop_back();
        }
        self.queue.push_back((seq, deadline));
    }

    /// When the batch at `seq` is due.
    pub(crate) fn of(&self, seq: Seq) -> Option<Duration> {
        self.queue.get(self.first_from(seq)).map(|(_, deadline)| *deadline)
    }

    pub(crate) fn remove_before(&mut self, seq: Seq) {
        self.queue.drain(..self.first_from(seq));
    }

    fn first_from(&self, seq: Seq) -> usize {
        self.queue.partition_point(|(queued, _)| *queued < seq)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    #[test]
    fn a_batch_is_due_at_once_after_a_quiet_spell_and_otherwise_within_the_interval() {
        let policy = CommitPolicy::new(ms(1000), true);
        assert_eq!(policy.deadline(None, ms(5000)), ms(5000));
        assert_eq!(policy.deadline(Some(ms(4000)), ms(5000)), ms(5000));
        assert_eq!(policy.deadline(Some(ms(4800)), ms(5000)), ms(5805));
    }

    #[test]
    fn events_that_cannot_be_read_again_wait_under_200_ms_in_all() {
        let policy = CommitPolicy::new(Duration::MAX, false);
        assert!(policy.gather_delay() + policy.deadline(Some(ms(0)), ms(0)) < ms(200));
    }

    #[test]
    fn an_interval_of_zero_never_waits() {
        let policy = CommitPolicy::new(Duration::ZERO, true);
        assert_eq!((policy.gather_delay(), policy.deadline(Some(ms(7)), ms(7))), (Duration::ZERO, ms(7)));
    }

    #[test]
    fn an_urgent_batch_brings_forward_those_before_it_and_not_those_after() {
        let mut deadlines = Deadlines::default();
        (0..).zip([900, 950, 10, 990]).for_each(|(seq, deadline)| deadlines.push(seq, ms(deadline)));
        assert_eq!(
            [0, 2, 3, 4].map(|seq| deadlines.of(seq)),
            [Some(ms(10)), Some(ms(10)), Some(ms(990)), None]
        );
        deadlines.remove_before(3);
        assert_eq!(deadlines.of(0), Some(ms(990)));
    }
}
