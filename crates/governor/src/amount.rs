use serde::{Deserialize, Serialize};

/// Some events and their size. As an allowance, whichever runs out first applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    /// The number of events.
    pub events: u64,
    /// Their size.
    pub bytes: u64,
}

impl Amount {
    /// Nothing.
    pub const NONE: Self = Self::new(0, 0);
    /// No limit.
    pub const UNLIMITED: Self = Self::new(u64::MAX, u64::MAX);

    /// An amount of `events` events, whose total size is `bytes`.
    pub const fn new(events: u64, bytes: u64) -> Self {
        Self { events, bytes }
    }

    /// Whether, as an allowance, it admits no event.
    pub fn is_none(self) -> bool {
        self.events == 0 || self.bytes == 0
    }

    /// The smaller count and the smaller size, which is what both allowances admit.
    #[must_use]
    pub fn least(self, other: Self) -> Self {
        Self::new(self.events.min(other.events), self.bytes.min(other.bytes))
    }

    /// The sum, which stops at `u64::MAX`.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self::new(self.events.saturating_add(other.events), self.bytes.saturating_add(other.bytes))
    }

    /// The difference, which stops at zero.
    #[must_use]
    pub fn minus(self, other: Self) -> Self {
        Self::new(self.events.saturating_sub(other.events), self.bytes.saturating_sub(other.bytes))
    }

    /// How many of these events fit in `room`, if all are of the mean size.
    pub(crate) fn events_within(self, room: Self) -> u64 {
        let by_size =
            if self.bytes <= room.bytes { self.events } else { scale(self.events, room.bytes, self.bytes) };
        by_size.min(room.events)
    }

    /// The first `events` of these, if all are of the mean size.
    pub(crate) fn first(self, events: u64) -> Self {
        if events >= self.events { self } else { Self::new(events, scale(self.bytes, events, self.events)) }
    }
}

/// `value * part / whole` without overflow, for `part <= whole` and `whole > 0`.
pub(crate) fn scale(value: u64, part: u64, whole: u64) -> u64 {
    (u128::from(value) * u128::from(part) / u128::from(whole)) as u64
}
