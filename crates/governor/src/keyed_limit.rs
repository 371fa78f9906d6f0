//! A rate limit that applies to each key alone.

use std::collections::HashMap;
use std::time::Duration;

use crate::stream_shares::MAX_STREAMS;
use crate::token_bucket::TokenBucket;
use crate::{Amount, Offer, Rate};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Gives each key, such as the hash of a file's path, a [`Rate`] of its own, with its own burst.
///
/// To make a key wait, ask for its [`allowance`](Self::allowance) and [`spend`](Self::spend) what was read. To drop
/// its excess, [`trim`](Self::trim) each batch. A key takes memory and time only until its burst is renewed.
///
/// ```
/// use std::time::Duration;
/// use fishweir_governor::{Amount, KeyedLimit};
///
/// let (mut limit, now) = (KeyedLimit::new("100/s".parse()?), Duration::ZERO);
/// limit.spend(1, Amount::new(100, 9000), now);
/// assert!(limit.allowance(1, now).is_err());
/// assert_eq!(limit.allowance(2, now).map(|allowed| allowed.events), Ok(100));
/// # Ok::<(), fishweir_governor::SettingError>(())
/// ```
#[derive(Debug)]
pub struct KeyedLimit {
    rate: Rate,
    buckets: HashMap<u64, TokenBucket>,
    /// As empty as the emptiest of `buckets`.
    emptiest: TokenBucket,
    /// The streams that all the buckets tell apart.
    streams: usize,
    next_sweep: Duration,
    has_overflowed: bool,
}

impl KeyedLimit {
    /// The most keys that are tracked. At this many, the half that have used least of their rate are forgotten and
    /// start afresh. So a quiet key never pays for the others, and the noisiest stay limited.
    pub const MAX_KEYS: usize = 10_000;

    /// A limit of `rate` for each key.
    pub fn new(rate: Rate) -> Self {
        let (buckets, emptiest) = (HashMap::new(), TokenBucket::new(rate));
        Self { rate, buckets, emptiest, streams: 0, next_sweep: Duration::ZERO, has_overflowed: false }
    }

    /// The most that `key` may read now.
    ///
    /// # Errors
    ///
    /// When to ask again, if that is nothing.
    pub fn allowance(&self, key: u64, now: Duration) -> Result<Amount, Duration> {
        allowance_of(self.buckets.get(&key).unwrap_or(&TokenBucket::new(self.rate)), now)
    }

    /// The most that may be read now by a reader that cannot tell beforehand whose events it will get.
    ///
    /// # Errors
    ///
    /// When to ask again, if that is nothing.
    pub fn least_allowance(&self, now: Duration) -> Result<Amount, Duration> {
        allowance_of(&self.emptiest, now)
    }

    /// Counts what `key` has read. If that is more than its allowance, it waits longer afterwards.
    pub fn spend(&mut self, key: u64, read: Amount, now: Duration) {
        self.change_bucket(key, now, |bucket| bucket.spend(read, now));
    }

    /// Lowers each offer to what may be kept of it, and counts that. The streams of a key share its rate fairly.
    pub fn trim(&mut self, offers: &mut [Offer], now: Duration) {
        let mut offers: Vec<_> = offers.iter_mut().collect();
        offers.sort_by_key(|offer| offer.key);
        for offers in offers.chunk_by_mut(|a, b| a.key == b.key) {
            let spare_streams = MAX_STREAMS.saturating_sub(self.streams);
            self.change_bucket(offers[0].key, now, |bucket| {
                let max_streams = bucket.streams() + spare_streams;
                bucket.trim(offers, now);
                bucket.spend_offers(offers, max_streams, now);
            });
        }
    }

    /// How many keys are tracked.
    pub fn tracked_keys(&self) -> usize {
        self.buckets.len()
    }

    /// Whether a key that was at its limit has ever been forgotten for want of room.
    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    fn change_bucket(&mut self, key: u64, now: Duration, change: impl FnOnce(&mut TokenBucket)) {
        let is_full = self.buckets.len() >= Self::MAX_KEYS && !self.buckets.contains_key(&key);
        if is_full || now >= self.next_sweep {
            self.sweep(is_full, now);
        }
        let bucket = self.buckets.entry(key).or_insert_with(|| TokenBucket::new(self.rate));
        self.streams -= bucket.streams();
        change(bucket);
        self.streams += bucket.streams();
        self.emptiest.lower_to(bucket);
    }

    /// Forgets the keys whose buckets have filled again, and if it `needs_room`, all but the emptiest half.
    fn sweep(&mut self, needs_room: bool, now: Duration) {
        self.next_sweep = now.saturating_add(SWEEP_INTERVAL);
        self.buckets.retain(|_, bucket| bucket.used(now) > 0.0);
        if needs_room && self.buckets.len() > Self::MAX_KEYS / 2 {
            let mut used: Vec<_> =
                self.buckets.iter().map(|(key, bucket)| (bucket.used(now), *key)).collect();
            used.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
            for bucket in used[Self::MAX_KEYS / 2..].iter().filter_map(|(_, key)| self.buckets.remove(key)) {
                self.has_overflowed |= bucket.allowance(now).is_none();
            }
        } else {
            self.buckets.shrink_to(self.buckets.len() * 2);
        }
        self.streams = self.buckets.values().map(TokenBucket::streams).sum();
    }
}

fn allowance_of(bucket: &TokenBucket, now: Duration) -> Result<Amount, Duration> {
    Some(bucket.allowance(now)).filter(|allowed| !allowed.is_none()).ok_or_else(|| bucket.ready_at())
}
