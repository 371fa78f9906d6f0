//! Tracks which stored events another destination has, so that the store does not hold their only copy.

use std::ops::Range;

use fishweir_event::codec::{self, CodecError};

const VERSION: u8 = 1;
/// Past this the oldest ranges are forgotten. That is safe: their events are then not evicted.
const MAX_RANGES: usize = 256;

/// Ranges of event numbers. They are in order, and do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Forwarded(Vec<Range<u64>>);

impl Forwarded {
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, CodecError> {
        codec::decode_versioned(VERSION, bytes).map(Self)
    }

    pub(crate) fn encode(&self) -> Result<Vec<u8>, CodecError> {
        codec::encode_versioned(VERSION, &self.0)
    }

    pub(crate) fn add(&mut self, events: Range<u64>) {
        self.0.insert(self.0.partition_point(|range| range.start < events.start), events);
        self.0.dedup_by(|range, before| {
            let touches = range.start <= before.end;
            if touches {
                before.end = before.end.max(range.end);
            }
            touches
        });
        self.0.drain(..self.0.len().saturating_sub(MAX_RANGES));
    }

    /// Forgets the events from `end` on, and says whether there were any.
    pub(crate) fn truncate(&mut self, end: u64) -> bool {
        let had_any = self.0.last().is_some_and(|last| last.end > end);
        self.0.retain(|range| range.start < end);
        self.0.iter_mut().for_each(|range| range.end = range.end.min(end));
        had_any
    }

    pub(crate) fn has_all(&self, events: &Range<u64>) -> bool {
        self.0.iter().any(|range| range.start <= events.start && events.end <= range.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_join_and_their_stored_form_is_stable() {
        let mut forwarded = Forwarded::default();
        [20..30, 0..5, 22..25, 5..9, 30..40].into_iter().for_each(|events| forwarded.add(events));
        assert!(forwarded.truncate(35) && !forwarded.truncate(35));
        assert_eq!(
            [0..9, 8..21, 20..35, 20..36].map(|it| forwarded.has_all(&it)),
            [true, false, true, false]
        );
        assert_eq!(forwarded.encode().unwrap(), [1, 2, 0, 9, 20, 35]);
        assert_eq!(Forwarded::decode(&[1, 2, 0, 9, 20, 35]).unwrap(), forwarded);
    }
}
