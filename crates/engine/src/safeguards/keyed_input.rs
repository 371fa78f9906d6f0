//! An input whose limit applies to each value of a label or field.
//!
//! If it drops, each batch is trimmed after it is read. If it waits, a source that can hold one stream back does
//! so itself. Any other source is allowed only what its noisiest key is, which loses nothing.

use std::time::Duration;

use fishweir_conditions::{Name, Scalar};
use fishweir_event::source::Allowance;
use fishweir_event::{Batch, KeyLimits, Metadata};
use fishweir_governor::{Action, Amount, KeyedLimit, Rate};
use parking_lot::Mutex;

use super::key::{describe, key_of};
use super::limited_keys::LimitedKeys;
use super::notices::SafeguardNotices;
use super::offers::Offers;
use super::state::FULL;

#[derive(Debug)]
pub(super) struct KeyedInput {
    pub(super) key: Name,
    action: Action,
    /// Notices leave out the key's values.
    is_secret: bool,
    /// It may be locked under admission control's lock, and never the other way round.
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    limit: KeyedLimit,
    limited: LimitedKeys,
    has_announced_overflow: bool,
}

impl KeyedInput {
    pub(super) fn new(key: Name, rate: Rate, action: Action, are_fields_secret: bool) -> Self {
        let limited = LimitedKeys::new(match action {
            Action::Drop => format!("is over its limit of {rate}, dropping the excess"),
            _ => format!("is held to its limit of {rate}"),
        });
        let state = State { limit: KeyedLimit::new(rate), limited, has_announced_overflow: false };
        Self { is_secret: are_fields_secret && !key.is_label(), key, action, state: Mutex::new(state) }
    }

    /// What the whole input may read, or when to ask again.
    pub(super) fn least_allowance(&self, now: Duration) -> Result<Amount, Duration> {
        if self.action == Action::Drop {
            Ok(Amount::UNLIMITED)
        } else {
            self.state.lock().limit.least_allowance(now)
        }
    }

    /// Counts the `offers` of `batch`, and lowers them if the input drops.
    pub(super) fn apply(&self, offers: &mut Offers, batch: &Batch, has_more: bool, now: Duration) {
        let State { limit, limited, .. } = &mut *self.state.lock();
        if self.action == Action::Drop {
            limit.trim(&mut offers.offers, now);
        } else {
            offers.offers.iter().for_each(|offer| limit.spend(offer.key, offer.amount, now));
        }
        for (offer, first, is_lowered) in offers.outcomes() {
            let has_to_wait = self.action == Action::Wait && has_more;
            let waits_until = has_to_wait.then(|| limit.allowance(offer.key, now).err()).flatten();
            if is_lowered || waits_until.is_some() {
                let value = || batch.events().nth(first).map_or(Scalar::Null, |it| self.key.value(&it));
                limited.note(offer.key, || self.describe(&value()), now);
                limited.note_wait(offer.key, waits_until.unwrap_or(now));
            }
        }
    }

    fn describe(&self, value: &Scalar<'_>) -> String {
        if self.is_secret { format!("a value of {}", self.key) } else { describe(&self.key, value) }
    }

    /// Moves what the operator has yet to hear about `input` to `notices`.
    pub(super) fn announce(&self, input: &str, notices: &mut SafeguardNotices) {
        let state = &mut *self.state.lock();
        state.limited.messages.drain(..).for_each(|message| notices.announce(input, message));
        if state.limit.has_overflowed() && !std::mem::replace(&mut state.has_announced_overflow, true) {
            let (most, key) = (KeyedLimit::MAX_KEYS, &self.key);
            let message = format!("over {most} values of {key} are busy at once, so some pass their limit");
            notices.announce(input, message);
        }
    }

    /// Ends the holds that are over, and returns when to call this again.
    pub(super) fn expire(&self, now: Duration) -> Option<Duration> {
        self.state.lock().limited.expire(now)
    }

    pub(super) fn is_holding(&self) -> bool {
        self.state.lock().limited.is_holding()
    }
}

impl KeyLimits for KeyedInput {
    fn allowance(&self, metadata: &Metadata, now: Duration) -> Result<Allowance, Duration> {
        let value = self.key.value_for_labels(metadata).unwrap_or(Scalar::Null);
        let (key, state) = (key_of(&value), &mut *self.state.lock());
        let allowed = state.limit.allowance(key, now);
        let allowed = allowed.inspect_err(|until| {
            state.limited.note(key, || self.describe(&value), now);
            state.limited.note_wait(key, *until);
        })?;
        let Amount { events, bytes } = allowed.least(FULL);
        Ok(Allowance { events: events as usize, bytes: bytes as usize })
    }

    fn record(&self, metadata: &Metadata, events: u64, bytes: u64, now: Duration) {
        let key = key_of(&self.key.value_for_labels(metadata).unwrap_or(Scalar::Null));
        self.state.lock().limit.spend(key, Amount::new(events, bytes), now);
    }
}
