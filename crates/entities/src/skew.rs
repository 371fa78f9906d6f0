//! Notices that a feed's events keep arriving with times that are not current.

use serde::{Deserialize, Serialize};

use crate::{Time, Times};

/// Events that are dated within this of their arrival are current.
const CURRENT_S: u64 = 240;
/// Nearly all zones differ by a multiple of this.
const ZONE_STEP_S: i64 = 1_800;
const MAX_ZONE_S: u64 = 26 * 3_600;
/// How far from a zone's offset the time to arrive, and a drifting clock, may take an event.
const TOLERANCE_S: u64 = 120;
/// One old line proves nothing. So many later arrivals must agree with it.
const MIN_REPEATS: u8 = 2;
/// Reading an old file takes a moment. Old events that arrive for longer than this are still being sent.
const LASTING_S: u64 = 60;

/// A series of arrivals, none of which was current.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Skew {
    since: Time,
    /// How far ahead of their arrival the last events were dated, if that was the offset of a zone.
    offset_s: Option<i64>,
    /// In how many different seconds in a row it was.
    repeats: u8,
}

impl Skew {
    /// What `skew` becomes when events arrive. The first that a feed has begin no series, so that a feed that is
    /// read once from an old file has none to save.
    pub(crate) fn after(skew: Option<Self>, times: &Times, last_arrival: Option<Time>) -> Option<Self> {
        let ahead_s = times.newest.as_secs().saturating_sub(times.arrival.as_secs());
        if ahead_s.unsigned_abs() <= CURRENT_S {
            return None;
        } else if last_arrival? == times.arrival {
            return skew;
        }
        let nearest_s =
            ahead_s.saturating_add(ZONE_STEP_S / 2).div_euclid(ZONE_STEP_S).saturating_mul(ZONE_STEP_S);
        let is_zone = (3_600..=MAX_ZONE_S).contains(&nearest_s.unsigned_abs());
        let offset_s = (is_zone && nearest_s.abs_diff(ahead_s) <= TOLERANCE_S).then_some(nearest_s);
        let repeats = skew.filter(|skew| skew.offset_s == offset_s).map_or(0, |skew| skew.repeats);
        let since = skew.map_or(times.arrival, |skew| skew.since);
        Some(Self { since, offset_s, repeats: repeats.saturating_add(1) })
    }

    pub(crate) fn zone_offset_s(self) -> Option<i64> {
        self.offset_s.filter(|_| self.repeats >= MIN_REPEATS)
    }

    pub(crate) fn has_lasted(self, last_arrival: Time) -> bool {
        last_arrival.since_s(self.since) >= LASTING_S
    }
}
