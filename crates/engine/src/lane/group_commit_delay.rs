//! Decides whether a small group should wait a moment for the senders that the last commit acknowledged.
//!
//! A sender that waits for each acknowledgement sends again as soon as it has one. Committing at once would
//! split such senders into two sets that alternate, so that each request waits for two commits.

use std::time::Duration;

/// The longest wait, from the last commit.
const LONGEST_WAIT: Duration = Duration::from_millis(1);
/// A group of this size is committed without waiting.
const LARGE_GROUP_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub(crate) struct GroupCommitDelay {
    /// The receipts that are admitted and not committed.
    uncommitted: usize,
    /// How many there were at the last commit, and when that was.
    expected: usize,
    committed_at: Duration,
}

impl GroupCommitDelay {
    pub(crate) fn admit(&mut self, receipts: usize) {
        self.uncommitted += receipts;
    }

    pub(crate) fn commit(&mut self, receipts: usize, now: Duration) {
        if receipts > 0 {
            (self.expected, self.committed_at) = (self.uncommitted, now);
            self.uncommitted = self.uncommitted.saturating_sub(receipts);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.uncommitted == 0
    }

    /// Until when a group of `group_bytes` should wait, if it should.
    pub(crate) fn awaited_until(&self, group_bytes: usize, now: Duration) -> Option<Duration> {
        let until = self.committed_at + LONGEST_WAIT;
        (self.uncommitted < self.expected && group_bytes < LARGE_GROUP_BYTES && now < until).then_some(until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_sender_never_waits() {
        let mut delay = GroupCommitDelay::default();
        delay.admit(1);
        delay.commit(1, Duration::ZERO);
        delay.admit(1);
        assert_eq!(delay.awaited_until(100, Duration::ZERO), None);
    }

    #[test]
    fn a_small_group_waits_briefly_for_the_senders_that_were_acknowledged() {
        let mut delay = GroupCommitDelay::default();
        delay.admit(4);
        delay.commit(3, Duration::ZERO);
        assert_eq!(delay.awaited_until(100, Duration::ZERO), Some(LONGEST_WAIT));
        assert_eq!(delay.awaited_until(100, LONGEST_WAIT), None);
        assert_eq!(delay.awaited_until(LARGE_GROUP_BYTES, Duration::ZERO), None);
        delay.admit(3);
        assert_eq!(delay.awaited_until(100, Duration::ZERO), None);
    }
}
