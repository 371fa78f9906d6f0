//! Indexer acknowledgement. An id is issued only after its request is committed, so a poll for any issued id
//! can answer true at once. The only state is which ids have not been reported yet.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

/// The most channels that one token may have.
const MAX_CHANNELS: usize = 10_000;
const IDLE_LIMIT: Duration = Duration::from_secs(600);
/// Beyond this many separate runs of unreported ids the oldest are forgotten, and reported as false.
const MAX_RUNS: usize = 64;

/// A channel's GUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ChannelId(u128);

impl ChannelId {
    pub(super) fn read(text: &[u8]) -> Option<Self> {
        let mut digits = text.iter().filter(|&&byte| byte != b'-').map(|&byte| char::from(byte).to_digit(16));
        let id = (0..32).try_fold(0, |id, _| Some(id << 4 | u128::from(digits.next()??)))?;
        digits.next().is_none().then_some(Self(id))
    }
}

#[derive(Default)]
struct Channel {
    next: u64,
    unreported: Vec<Range<u64>>,
    used: Duration,
}

/// One token's channels.
#[derive(Default)]
pub(super) struct Channels {
    all: HashMap<ChannelId, Channel>,
    swept: Duration,
}

impl Channels {
    /// Opens a channel, or keeps it open. Returns false if there are too many.
    pub(super) fn open(&mut self, id: ChannelId, now: Duration) -> bool {
        if now >= self.swept + Duration::from_secs(10) {
            self.all.retain(|_, channel| now < channel.used + IDLE_LIMIT);
            self.swept = now;
        }
        let has_room = self.all.len() < MAX_CHANNELS || self.all.contains_key(&id);
        if has_room {
            self.all.entry(id).or_default().used = now;
        }
        has_room
    }

    pub(super) fn issue(&mut self, id: ChannelId) -> u64 {
        let channel = self.all.entry(id).or_default();
        let ack = channel.next;
        channel.next += 1;
        match channel.unreported.last_mut().filter(|run| run.end == ack) {
            Some(run) => run.end += 1,
            None => channel.unreported.push(ack..ack + 1),
        }
        channel.forget_oldest();
        ack
    }

    /// Whether `ack` was issued and has not been reported before.
    pub(super) fn report(&mut self, id: ChannelId, ack: u64) -> bool {
        let Some(channel) = self.all.get_mut(&id) else { return false };
        let Some(at) = channel.unreported.iter().position(|run| run.contains(&ack)) else { return false };
        let Range { start, end } = channel.unreported[at];
        let rest = [start..ack, ack + 1..end].into_iter().filter(|run| !run.is_empty());
        channel.unreported.splice(at..=at, rest);
        channel.forget_oldest();
        true
    }
}

impl Channel {
    fn forget_oldest(&mut self) {
        self.unreported.drain(..self.unreported.len().saturating_sub(MAX_RUNS));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn channels_are_limited_until_idle_ones_expire() {
        let mut channels = Channels::default();
        assert!((0..MAX_CHANNELS as u128).all(|id| channels.open(ChannelId(id), Duration::ZERO)));
        assert!(!channels.open(ChannelId(u128::MAX), IDLE_LIMIT / 2));
        assert!(channels.open(ChannelId(7), IDLE_LIMIT / 2));
        assert!(channels.open(ChannelId(u128::MAX), IDLE_LIMIT));
        assert_eq!(channels.all.len(), 2);
    }

    #[test]
    fn a_sender_that_never_polls_costs_one_run() {
        let mut channels = Channels::default();
        (0..1000).for_each(|ack| assert_eq!(channels.issue(ChannelId(1)), ack));
        assert_eq!(channels.all[&ChannelId(1)].unreported.len(), 1);
        assert!(channels.report(ChannelId(1), 500) && !channels.report(ChannelId(1), 500));
    }
}
