//! Which stored segments to delete.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Amount, Bytes, SettingError};

/// One file of the queue. Lists of segments are oldest first, and leave out the one being written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    /// What it holds.
    pub size: Amount,
    /// The wall-clock time of the last write to it, since the Unix epoch. It is not an event's time.
    pub written: Duration,
    /// Whether it was written while the store was itself a destination.
    pub is_kept: bool,
    /// Whether some destination has yet to get its events.
    pub is_pending: bool,
}

/// Why a segment is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Removal {
    /// It was stored only to queue for destinations, and they all have it.
    Delivered,
    /// It is older than [`Retention::max_age`].
    Age,
    /// It is the oldest, and there is more than [`Retention::max_size`].
    Size,
}

/// How long kept events stay. By default, until the user removes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// The longest time since a segment was written.
    #[serde(with = "humantime_serde")]
    pub max_age: Option<Duration>,
    /// The most space for kept segments.
    pub max_size: Option<Bytes>,
}

impl Retention {
    /// Checks that these are usable as a pipeline's settings. A one-off prune may use zero.
    ///
    /// # Errors
    ///
    /// If either is zero, which is more often meant as "no limit" than as "keep nothing".
    pub fn validate(&self) -> Result<(), SettingError> {
        SettingError::unless(
            self.max_age != Some(Duration::ZERO) && self.max_size != Some(Bytes(0)),
            "a retention of 0 would delete everything: leave max_age and max_size out for no limit",
        )
    }

    /// The indexes in `segments` of those to delete, in order. A pending segment is never among them. `now`
    /// is the wall clock, best taken from an [`AgeClock`].
    pub fn removals(&self, segments: &[Segment], now: Duration) -> Vec<(usize, Removal)> {
        let kept = segments.iter().filter(|segment| segment.is_kept);
        let mut kept_bytes = kept.fold(Amount::NONE, |sum, segment| sum.plus(segment.size)).bytes;
        let mut removals = Vec::new();
        for (index, segment) in segments.iter().enumerate().filter(|(_, segment)| !segment.is_pending) {
            let reason = if !segment.is_kept {
                Removal::Delivered
            } else if self.max_age.is_some_and(|max_age| now.saturating_sub(segment.written) > max_age) {
                Removal::Age
            } else if self.max_size.is_some_and(|max_size| kept_bytes > max_size.0) {
                Removal::Size
            } else {
                continue;
            };
            if segment.is_kept {
                kept_bytes = kept_bytes.saturating_sub(segment.size.bytes);
            }
            removals.push((index, reason));
        }
        removals
    }
}

/// How many of the first `segments` must be deleted to free `excess`. The events of pending ones count as
/// dropped. `None` means that all of them are not enough: close the segment being written, and ask again with
/// it in the list.
pub fn drop_oldest(segments: &[Segment], mut excess: Amount) -> Option<usize> {
    let mut count = 0;
    while excess != Amount::NONE {
        excess = excess.minus(segments.get(count)?.size);
        count += 1;
    }
    Some(count)
}

/// A wall clock that keeps segments from expiring early when the system's clock steps.
///
/// It follows a step back at once, because segments are then stamped with the earlier time. After a step
/// forward it catches up by running only 1% fast. Its first reading is trusted.
#[derive(Clone, Copy, Debug, Default)]
pub struct AgeClock {
    /// The monotonic time of the last reading, and the reading.
    last: Option<(Duration, Duration)>,
}

impl AgeClock {
    /// The time to measure ages from. Call it at the start and whenever a segment is stamped, too.
    pub fn read(&mut self, monotonic: Duration, wall: Duration) -> Duration {
        let reading = self.last.map_or(wall, |(then, reading)| {
            let elapsed = monotonic.saturating_sub(then);
            wall.min(reading.saturating_add(elapsed).saturating_add(elapsed / 100))
        });
        self.last = Some((monotonic, reading));
        reading
    }
}
