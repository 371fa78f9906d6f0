//! Measures the store, and deletes what retention and the queue's policy say must go.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::{Now, Timestamp};
use fishweir_governor::{AgeClock, Amount, Disk, Removal, Retention, Segment, drop_oldest};
use fishweir_store::{Extent, Position, Sealer, StateError};

use crate::queue::Queue;
use crate::space::Measurement;

/// A file takes whole blocks.
const BLOCK_BYTES: u64 = 4096;
/// Segments go whole, so each spans no more than this share of a retention's age or size.
pub(crate) const RETENTION_STEPS: u32 = 8;
/// Under the 90% at which a full store counts as having room again.
const MAKE_WAY_PERCENT: u64 = 87;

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
pub(crate) struct Survey {
    end: Position,
    extents: Vec<Extent>,
}

impl Survey {
    pub(crate) fn of(queue: &Queue) -> Result<Self, StateError> {
        let end = queue.committed_end();
        Ok(Self { end, extents: queue.segments.extents(end)? })
    }

    pub(crate) fn stored(&self) -> Amount {
        self.extents.iter().map(size).fold(Amount::NONE, Amount::plus)
    }

    /// The segment that is being written, if it holds anything. It cannot go until it is sealed.
    fn tail(&self) -> Option<&Extent> {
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

/// What one round removed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cleared {
    /// The events that the store was keeping.
    pub(crate) expired: Amount,
    pub(crate) freed_bytes: u64,
    /// Why the segment that is being written should go too.
    pub(crate) tail: Option<Removal>,
}

pub(crate) struct Custodian {
    pub(crate) queue: Arc<Queue>,
    pub(crate) retention: Retention,
    /// Absent if nothing writes the store.
    pub(crate) sealer: Option<Sealer>,
    clock: AgeClock,
    /// The oldest segment that was found to be young, and when it had last been written.
    young: Option<(u64, Duration)>,
    /// The segment that is being written, and when it was first seen.
    tail_since: Option<(u64, Duration)>,
}

impl Custodian {
    pub(crate) fn new(queue: &Arc<Queue>, retention: Retention, sealer: Option<Sealer>) -> Self {
        Self {
            queue: queue.clone(),
            retention,
            sealer,
            clock: AgeClock::default(),
            young: None,
            tail_since: None,
        }
    }

    /// Has the store go on in a new segment. Returns false if nothing can do that.
    pub(crate) fn seal(&self, survey: &Survey) -> bool {
        self.sealer.as_ref().inspect(|sealer| sealer.seal(survey.end.segment)).is_some()
    }

    /// Whether the segment that is being written has been open for its share of the longest age.
    pub(crate) fn is_tail_ripe(&mut self, survey: &Survey, now: Now) -> bool {
        let (Some(max_age), Some(tail)) = (self.retention.max_age, survey.tail()) else { return false };
        self.tail_since.take_if(|(segment, _)| *segment != tail.events.start);
        let (_, since) = *self.tail_since.get_or_insert((tail.events.start, now.monotonic));
        now.monotonic - since >= max_age / RETENTION_STEPS
    }

    /// Deletes the segments that are delivered or expired, and takes them out of `survey`.
    pub(crate) fn clear(&mut self, survey: &mut Survey, now: Now) -> Result<Cleared, StateError> {
        let today = self.clock.read(now.monotonic, since_epoch(now.wall));
        let mut segments = self.describe(survey);
        if let Some(max_age) = self.retention.max_age {
            let is_old = |written| today.saturating_sub(written) > max_age;
            // Dating a segment takes a walk through it, so stop at the first young one.
            for (segment, extent) in
                segments.iter_mut().zip(&survey.extents).filter(|it| it.0.is_kept && !it.0.is_pending)
            {
                if self.young.is_some_and(|(first, written)| first == extent.events.start && !is_old(written))
                {
                    break;
                }
                let Some(written) = self.queue.segments.last_received(extent)? else { continue };
                segment.written = since_epoch(written);
                if !is_old(segment.written) {
                    self.young = Some((extent.events.start, segment.written));
                    break;
                }
            }
        }
        let (mut cleared, mut gone) = (Cleared::default(), Vec::new());
        for (index, reason) in self.retention.removals(&segments, today) {
            let extent = &survey.extents[index];
            if Some(extent) == survey.tail() {
                cleared.tail = Some(reason);
                continue;
            }
            gone.push(extent.events.clone());
            cleared.freed_bytes += extent.size_bytes;
            if reason != Removal::Delivered {
                cleared.expired = cleared.expired.plus(Amount::new(size(extent).events, extent.size_bytes));
            }
        }
        self.remove(survey, &gone).map(|()| cleared)
    }

    /// Deletes the oldest segments that another destination has, for as long as the store is near its
    /// `capacity`, so that keeping copies never stops the forwarding.
    pub(crate) fn make_way(&self, survey: &mut Survey, capacity: Amount) -> Result<Cleared, StateError> {
        let mut excess = survey.stored().minus(percent(capacity, MAKE_WAY_PERCENT));
        let (mut cleared, mut gone) = (Cleared::default(), Vec::new());
        for extent in &survey.extents {
            if excess == Amount::NONE {
                break;
            } else if !self.queue.has_forwarded(&extent.events) || self.queue.claims(&extent.events).1 {
                continue;
            } else if Some(extent) == survey.tail() {
                cleared.tail = Some(Removal::Delivered);
                break;
            }
            gone.push(extent.events.clone());
            (excess, cleared.expired) = (excess.minus(size(extent)), cleared.expired.plus(size(extent)));
        }
        self.remove(survey, &gone).map(|()| cleared)
    }

    /// Whether events that only the store has, and that will stay, take so many percent of its `capacity`.
    pub(crate) fn only_copies_exceed(&self, survey: &Survey, capacity: Amount, share: u64) -> bool {
        let exceeds = |stored: Amount| stored.minus(percent(capacity, share)) != Amount::NONE;
        let is_only_copy = |extent: &&Extent| {
            self.queue.claims(&extent.events) == (true, false) && !self.queue.has_forwarded(&extent.events)
        };
        exceeds(survey.stored())
            && exceeds(survey.extents.iter().filter(is_only_copy).map(size).fold(Amount::NONE, Amount::plus))
    }

    fn remove(&self, survey: &mut Survey, gone: &[Range<u64>]) -> Result<(), StateError> {
        self.queue.remove(gone)?;
        survey
            .extents
            .retain(|extent| gone.binary_search_by_key(&extent.events.start, |it| it.start).is_err());
        Ok(())
    }

    /// Drops the oldest segments, delivered or not, to free `excess`. Returns false if that takes the
    /// segment that is being written, which is then sealed.
    pub(crate) fn evict(&self, survey: &mut Survey, excess: Amount) -> Result<bool, StateError> {
        let sealed = survey.extents.len() - usize::from(survey.tail().is_some());
        let enough = drop_oldest(&self.describe(survey)[..sealed], excess);
        let gone = survey.extents.drain(..enough.unwrap_or(sealed)).map(|extent| extent.events);
        gone.reduce(|all, next| all.start..next.end).map_or(Ok(()), |events| self.queue.evict(events))?;
        Ok(enough.is_some() || !self.seal(survey))
    }

    fn describe(&self, survey: &Survey) -> Vec<Segment> {
        let describe = |extent: &Extent| {
            let (is_kept, is_pending) = self.queue.claims(&extent.events);
            Segment { size: size(extent), written: Duration::MAX, is_kept, is_pending }
        };
        survey.extents.iter().map(describe).collect()
    }
}
