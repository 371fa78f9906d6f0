//! Remembers which keys of an input are being limited, and words the notices about them.

use std::collections::BTreeMap;
use std::time::Duration;

/// A key is within its limit again once it has not been limited for this long, so one that flaps is named once.
const CALM: Duration = Duration::from_secs(60);
/// The input shows as held for this long after any of its keys was limited.
const SHOWN_AS_HELD: Duration = Duration::from_secs(5);
/// Senders choose their keys, so the notices are bounded: in each period, and in all.
const NAMED_IN_PERIOD: u32 = 10;
const PERIOD: Duration = Duration::from_secs(60);
const MAX_NAMED: usize = 1000;

#[derive(Debug, Default)]
pub(super) struct LimitedKeys {
    /// What a notice says after it has named a key.
    complaint: String,
    /// The keys that have been announced, with their descriptions and when they were last limited.
    named: BTreeMap<u64, (String, Duration)>,
    held_until: Option<Duration>,
    period_end: Duration,
    named_in_period: u32,
    /// When a key was last limited that could not be named.
    last_unnamed: Option<Duration>,
    pub(super) messages: Vec<String>,
}

impl LimitedKeys {
    pub(super) fn new(complaint: String) -> Self {
        Self { complaint, ..Self::default() }
    }

    /// Records that `key` was held or lost events.
    pub(super) fn note(&mut self, key: u64, describe: impl FnOnce() -> String, now: Duration) {
        self.held_until = self.held_until.max(Some(now + SHOWN_AS_HELD));
        if now >= self.period_end {
            (self.period_end, self.named_in_period) = (now + PERIOD, 0);
        }
        if let Some((_, last)) = self.named.get_mut(&key) {
            *last = now.max(*last);
        } else if self.named_in_period < NAMED_IN_PERIOD && self.named.len() < MAX_NAMED {
            let description = describe();
            self.messages.push(format!("{description} {}", self.complaint));
            self.named.insert(key, (description, now));
            self.named_in_period += 1;
        } else if self.last_unnamed.replace(now).is_none_or(|last| now >= last + CALM) {
            self.messages.push(format!("more keys are over the limit; {NAMED_IN_PERIOD} a minute are named"));
        }
    }

    /// Records that `key`, which has been noted, has to wait `until` then. At a low rate that is longer than [`CALM`].
    pub(super) fn note_wait(&mut self, key: u64, until: Duration) {
        // Leaves room for the periods that are added to it.
        let until = until.min(Duration::MAX / 2);
        self.held_until = self.held_until.max(Some(until));
        self.named.entry(key).and_modify(|(_, last)| *last = until.max(*last));
    }

    /// Announces the keys that have become calm, and returns when to call this again.
    pub(super) fn expire(&mut self, now: Duration) -> Option<Duration> {
        self.held_until.take_if(|until| now >= *until);
        let calm = self.named.extract_if(.., |_, (_, last)| now >= *last + CALM);
        self.messages
            .extend(calm.map(|(_, (description, _))| format!("{description} is within its limit again")));
        self.named.values().map(|(_, last)| *last + CALM).chain(self.held_until).min()
    }

    pub(super) fn is_holding(&self) -> bool {
        self.held_until.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_waits_for_long_is_not_called_calm_meanwhile() {
        let (mut keys, hour) = (LimitedKeys::new("is held".to_owned()), Duration::from_secs(3600));
        keys.note(1, || "key".to_owned(), Duration::ZERO);
        keys.note_wait(1, hour);
        keys.expire(hour / 2);
        assert_eq!((keys.messages.len(), keys.is_holding()), (1, true));
        keys.expire(hour + CALM);
        assert_eq!((keys.messages.len(), keys.is_holding()), (2, false));
    }

    #[test]
    fn each_key_is_named_once_and_many_cannot_flood_the_log() {
        let mut keys = LimitedKeys::new("is over".to_owned());
        for second in 0..90 {
            (0..5000).for_each(|key| keys.note(key, || format!("key {key}"), Duration::from_secs(second)));
        }
        assert_eq!(
            (keys.messages.len(), &*keys.messages[0], &*keys.messages[20]),
            (21, "key 0 is over", "key 19 is over")
        );
        assert!(keys.messages[10].starts_with("more keys"));
        assert_eq!((keys.expire(Duration::from_secs(149)), keys.is_holding()), (None, false));
        assert_eq!((keys.messages.len(), &*keys.messages[21]), (41, "key 0 is within its limit again"));
    }
}
