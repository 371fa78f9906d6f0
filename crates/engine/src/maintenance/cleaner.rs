//! Measures the store, and deletes what retention and the queue's policy say must go.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Now, Timestamp};
use fishweir_governor::{AgeClock, Amount, Disk, Removal, Retention, Segment, drop_oldest};
use fishweir_store::{Extent, Position, Sealer, StateError};

use crate::queue::{Queue, Uses};
use crate::safeguards::Measurement;

/// A file takes whole blocks.
const BLOCK_BYTES: u64 = 4096;
/// Segments are deleted whole, so each spans at most an eighth of a retention's age or size.
pub(crate) const RETENTION_STEPS: u32 = 8;
/// This is under the 90% at which a full store counts as having room again.
const EVICTION_TARGET_PERCENT: u64 = 87;

fn percent(whole: Amount, share: u64) -> Amount {
    let part = |whole: u64| (u128::from(whole) * u128::from(share) / 100) as u64;
    Amount::new(part(whole.events), part(whole.bytes))
}

fn size(extent: &Extent) -> Amount {
    Amount::new(extent.events.end - extent.events.start, extent.size_bytes.next_multiple_of(BLOCK_BYTES))
}

fn since_epoch(time: Timestamp) -> Duration {
    time.since(Timestamp::default())
}

/// The committed segments at one moment.
#[derive(Default)]
pub(crate) struct SegmentList {
    end: Position,
    extents: Vec<Extent>,
}

impl SegmentList {
    pub(crate) fn of(queue: &Queue) -> Result<Self, StateError> {
        let end = queue.committed_end();
        Ok(Self { end, extents: queue.segments.extents(end)? })
    }

    pub(crate) fn stored(&self) -> Amount {
        self.extents.iter().map(size).fold(Amount::NONE, Amount::plus)
    }

    /// The segment that is being written, if it holds anything. It cannot be deleted until it is sealed.
    fn active(&self) -> Option<&Extent> {
        self.extents.last().filter(|extent| extent.events.start == self.end.segment)
    }

    pub(crate) fn measure(
        &self,
        queue: &Queue,
        covers: Amount,
        is_draining: bool,
    ) -> Result<Measurement, StateError> {
        let space = queue.segments.space()?;
        let disk = Disk { total_bytes: space.total_bytes, free_bytes: space.free_bytes };
        Ok(Measurement { disk, stored: self.stored(), covers, is_draining })
    }
}

/// What one pass removed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Removed {
    /// The removed events that the store was keeping as a destination.
    pub(crate) kept: Amount,
    pub(crate) freed_bytes: u64,
    /// Why the active segment should be deleted too, if it should.
    pub(crate) active: Option<Removal>,
}

pub(crate) struct StoreCleaner {
    pub(crate) queue: Arc<Queue>,
    pub(crate) retention: Retention,
    /// Absent if nothing writes the store.
    pub(crate) sealer: Option<Sealer>,
    clock: AgeClock,
    /// The oldest segment that was found not to have expired, and when it was last written.
    oldest_unexpired: Option<(u64, Duration)>,
    /// The active segment, and when it was first seen.
    active_since: Option<(u64, Duration)>,
}

impl StoreCleaner {
    pub(crate) fn new(queue: &Arc<Queue>, retention: Retention, sealer: Option<Sealer>) -> Self {
        // Only the main log keeps events.
        let retention = if queue.owner.is_none() { retention } else { Retention::default() };
        let (clock, oldest_unexpired, active_since) = Default::default();
        Self { queue: queue.clone(), retention, sealer, clock, oldest_unexpired, active_since }
    }

    /// Makes the store start a new segment. Returns false if nothing writes the store.
    pub(crate) fn seal(&self, list: &SegmentList) -> bool {
        self.sealer.as_ref().inspect(|sealer| sealer.seal(list.end.segment)).is_some()
    }

    /// Whether the active segment has been open for its share of the retention's age.
    pub(crate) fn is_roll_due(&mut self, list: &SegmentList, now: Now) -> bool {
        let (Some(max_age), Some(active)) = (self.retention.max_age, list.active()) else { return false };
        self.active_since.take_if(|(segment, _)| *segment != active.events.start);
        let (_, since) = *self.active_since.get_or_insert((active.events.start, now.monotonic));
        now.monotonic - since >= max_age / RETENTION_STEPS
    }

    /// Deletes the segments that are delivered or expired, and takes them out of `list`.
    pub(crate) fn apply_retention(
        &mut self,
        list: &mut SegmentList,
        now: Now,
    ) -> Result<Removed, StateError> {
        let clock_now = self.clock.read(now.monotonic, since_epoch(now.wall));
        let mut segments = self.describe(list);
        if let Some(max_age) = self.retention.max_age {
            let is_expired = |written| clock_now.saturating_sub(written) > max_age;
            // Finding a segment's age means reading through it, so stop at the first that has not expired.
            for (segment, extent) in
                segments.iter_mut().zip(&list.extents).filter(|it| it.0.is_kept && !it.0.is_pending)
            {
                let known = self.oldest_unexpired.filter(|(first, _)| *first == extent.events.start);
                if known.is_some_and(|(_, written)| !is_expired(written)) {
                    break;
                }
                let Some(written) = self.queue.segments.last_received(extent)? else { continue };
                segment.written = since_epoch(written);
                if !is_expired(segment.written) {
                    self.oldest_unexpired = Some((extent.events.start, segment.written));
                    break;
                }
            }
        }
        let (mut removed, mut deleted) = (Removed::default(), Vec::new());
        for (index, reason) in self.retention.removals(&segments, clock_now) {
            let extent = &list.extents[index];
            if Some(extent) == list.active() {
                removed.active = Some(reason);
                continue;
            }
            deleted.push(extent.events.clone());
            removed.freed_bytes += extent.size_bytes;
            if reason != Removal::Delivered {
                removed.kept = removed.kept.plus(Amount::new(size(extent).events, extent.size_bytes));
            }
        }
        self.remove(list, &deleted).map(|()| removed)
    }

    /// While the store is near its `capacity`, deletes the oldest segments that another destination has.
    /// Keeping copies then never stops the forwarding. The store's other logs hold `beside`.
    pub(crate) fn evict_forwarded(
        &self,
        list: &mut SegmentList,
        beside: Amount,
        capacity: Amount,
    ) -> Result<Removed, StateError> {
        let mut excess = list.stored().plus(beside).minus(percent(capacity, EVICTION_TARGET_PERCENT));
        let (mut removed, mut deleted) = (Removed::default(), Vec::new());
        for extent in &list.extents {
            if excess == Amount::NONE {
                break;
            }
            let uses = self.queue.uses(&extent.events);
            if !uses.is_forwarded || uses.is_pending {
                continue;
            } else if Some(extent) == list.active() {
                removed.active = Some(Removal::Delivered);
                break;
            }
            deleted.push(extent.events.clone());
            (excess, removed.kept) = (excess.minus(size(extent)), removed.kept.plus(size(extent)));
        }
        self.remove(list, &deleted).map(|()| removed)
    }

    /// Whether kept events that no other destination has, or will get, take over `share` percent of `capacity`.
    pub(crate) fn only_copies_exceed(&self, list: &SegmentList, capacity: Amount, share: u64) -> bool {
        let exceeds = |stored: Amount| stored.minus(percent(capacity, share)) != Amount::NONE;
        let is_only_copy = |extent: &&Extent| {
            let uses = self.queue.uses(&extent.events);
            uses.is_kept && !uses.is_pending && !uses.is_forwarded
        };
        exceeds(list.stored())
            && exceeds(list.extents.iter().filter(is_only_copy).map(size).fold(Amount::NONE, Amount::plus))
    }

    fn remove(&self, list: &mut SegmentList, deleted: &[Range<u64>]) -> Result<(), StateError> {
        self.queue.remove(deleted)?;
        list.extents
            .retain(|extent| deleted.binary_search_by_key(&extent.events.start, |it| it.start).is_err());
        Ok(())
    }

    /// Deletes the oldest segments, delivered or not, to free `excess`. Returns false if the active segment has
    /// to go too, and is being sealed for that.
    pub(crate) fn evict(&self, list: &mut SegmentList, excess: Amount) -> Result<bool, StateError> {
        let sealed = list.extents.len() - usize::from(list.active().is_some());
        let enough = drop_oldest(&self.describe(list)[..sealed], excess);
        let deleted = list.extents.drain(..enough.unwrap_or(sealed)).map(|extent| extent.events);
        deleted.reduce(|all, next| all.start..next.end).map_or(Ok(()), |events| self.queue.evict(events))?;
        Ok(enough.is_some() || !self.seal(list))
    }

    fn describe(&self, list: &SegmentList) -> Vec<Segment> {
        let describe = |extent: &Extent| {
            let Uses { is_kept, is_pending, .. } = self.queue.uses(&extent.events);
            Segment { size: size(extent), written: Duration::MAX, is_kept, is_pending }
        };
        list.extents.iter().map(describe).collect()
    }
}
