//! Where one partition stands, and which of its records went out of reach unread. Pure.

use std::ops::Range;

#[derive(Debug, Default)]
pub(super) struct Progress {
    /// The offset that should come next, if that is known.
    next: Option<i64>,
    /// Offsets that did not come. Transactions and compaction leave such holes too, and lose nothing.
    holes: Vec<Range<i64>>,
    /// The partition's end when it was assigned.
    end: Option<i64>,
    pub(super) has_met_end: bool,
}

impl Progress {
    /// A partition that holds the offsets `held`, where the group has `committed`. Also gives the offsets that
    /// retention has taken since.
    pub(super) fn resume(committed: Option<i64>, held: Range<i64>) -> (Self, Option<Range<i64>>) {
        let next = committed.map_or(held.start, |committed| committed.max(held.start));
        let lost = committed.map(|committed| committed..held.start).filter(|lost| !lost.is_empty());
        // From an offset past the end, reading starts again at the beginning.
        (
            Self { next: Some(next), holes: Vec::new(), end: Some(held.end), has_met_end: next == held.end },
            lost,
        )
    }

    /// Hears of a record. If that lies before the last, gives the offset that was expected.
    #[inline]
    pub(super) fn saw(&mut self, offset: i64) -> Option<i64> {
        self.has_met_end |= self.end.is_some_and(|end| offset + 1 >= end);
        let expected = self.next.replace(offset + 1)?;
        if expected < offset {
            self.holes.push(expected..offset);
        }
        (offset < expected).then_some(expected)
    }

    pub(super) fn has_holes(&self) -> bool {
        !self.holes.is_empty()
    }

    /// Forgets the holes, and gives those that retention explains, now that it has reached `first_held`.
    pub(super) fn take_lost(&mut self, first_held: i64) -> impl Iterator<Item = Range<i64>> {
        self.holes
            .drain(..)
            .map(move |hole| hole.start..hole.end.min(first_held))
            .filter(|lost| !lost.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_hole_below_the_first_held_offset_is_a_loss() {
        let (mut progress, lost) = Progress::resume(Some(3), 10..40);
        assert_eq!(lost, Some(3..10));
        assert_eq!([10, 25, 27].map(|offset| progress.saw(offset)), [None; 3]);
        assert_eq!(progress.take_lost(20).map(|it| (it.start, it.end)).collect::<Vec<_>>(), [(11, 20)]);
        assert!(!progress.has_met_end && !progress.has_holes());
        assert_eq!((progress.saw(39), progress.has_met_end, progress.saw(0)), (None, true, Some(40)));
    }

    #[test]
    fn a_new_group_has_lost_nothing() {
        assert_eq!(Progress::resume(None, 10..40).1, None);
        assert!(Progress::resume(None, 7..7).0.has_met_end && !Progress::resume(Some(9), 0..7).0.has_met_end);
    }
}
