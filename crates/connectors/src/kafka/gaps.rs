//! Tracks one partition's next offset, and finds records that retention removed unread. It does no I/O.

use std::ops::Range;

#[derive(Debug, Default)]
pub(super) struct Progress {
    /// The offset that should come next, if that is known.
    next: Option<i64>,
    /// Offsets that were skipped. These are not always losses, because transactions and compaction leave holes too.
    holes: Vec<Range<i64>>,
    /// The partition's end when it was assigned.
    end: Option<i64>,
    pub(super) has_reached_end: bool,
}

impl Progress {
    /// A partition that holds the offsets `held`, and for which the group has `committed`. Also returns the
    /// offsets that retention has removed since that commit.
    pub(super) fn resume(committed: Option<i64>, held: Range<i64>) -> (Self, Option<Range<i64>>) {
        let next = committed.map_or(held.start, |committed| committed.max(held.start));
        let lost = committed.map(|committed| committed..held.start).filter(|lost| !lost.is_empty());
        // Only equality means the end, because from an offset past the end, reading starts again at the beginning.
        let has_reached_end = next == held.end;
        (Self { next: Some(next), holes: Vec::new(), end: Some(held.end), has_reached_end }, lost)
    }

    /// Records that `offset` was read. If the partition went backwards, returns the offset that was expected.
    #[inline]
    pub(super) fn saw(&mut self, offset: i64) -> Option<i64> {
        self.has_reached_end |= self.end.is_some_and(|end| offset + 1 >= end);
        let expected = self.next.replace(offset + 1)?;
        if expected < offset {
            self.holes.push(expected..offset);
        }
        (offset < expected).then_some(expected)
    }

    pub(super) fn has_holes(&self) -> bool {
        !self.holes.is_empty()
    }

    /// Clears the holes, and returns the parts that lie before `first_held`, which retention must have removed.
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
        assert!(!progress.has_reached_end && !progress.has_holes());
        assert_eq!((progress.saw(39), progress.has_reached_end, progress.saw(0)), (None, true, Some(40)));
    }

    #[test]
    fn a_new_group_has_lost_nothing() {
        assert_eq!(Progress::resume(None, 10..40).1, None);
        assert!(Progress::resume(None, 7..7).0.has_reached_end);
        assert!(!Progress::resume(Some(9), 0..7).0.has_reached_end);
    }
}
