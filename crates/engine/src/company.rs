//! Whether a small group should wait a moment for the senders that the last commit answered. Pure.
//!
//! A sender that waits for each answer sends again as soon as it has one. Committing at once would split such
//! senders into two parties that take turns, so that each request waits out the other party's commit too.

use std::time::Duration;

/// The longest wait, from the last commit.
const PATIENCE: Duration = Duration::from_millis(1);
/// A group of this size is worth its commit.
const WORTHWHILE_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub(crate) struct Company {
    /// The receipts that are admitted and not committed.
    present: usize,
    /// How many there were at the last commit, and when that was.
    expected: usize,
    committed_at: Duration,
}

impl Company {
    pub(crate) fn admit(&mut self, receipts: usize) {
        self.present += receipts;
    }

    pub(crate) fn commit(&mut self, receipts: usize, now: Duration) {
        if receipts > 0 {
            (self.expected, self.committed_at) = (self.present, now);
            self.present = self.present.saturating_sub(receipts);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.present == 0
    }

    /// Until when a group of `group_bytes` should wait, if it should.
    pub(crate) fn awaited_until(&self, group_bytes: usize, now: Duration) -> Option<Duration> {
        let until = self.committed_at + PATIENCE;
        (self.present < self.expected && group_bytes < WORTHWHILE_BYTES && now < until).then_some(until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_sender_never_waits() {
        let mut company = Company::default();
        company.admit(1);
        company.commit(1, Duration::ZERO);
        company.admit(1);
        assert_eq!(company.awaited_until(100, Duration::ZERO), None);
    }

    #[test]
    fn a_small_group_waits_briefly_for_those_that_were_answered() {
        let mut company = Company::default();
        company.admit(4);
        company.commit(3, Duration::ZERO);
        assert_eq!(company.awaited_until(100, Duration::ZERO), Some(PATIENCE));
        assert_eq!(company.awaited_until(100, PATIENCE), None);
        assert_eq!(company.awaited_until(WORTHWHILE_BYTES, Duration::ZERO), None);
        company.admit(3);
        assert_eq!(company.awaited_until(100, Duration::ZERO), None);
    }
}
