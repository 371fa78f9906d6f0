//! When a stream's seek pointers were reached, and why its file was read again.
//!
//! A record already keeps earlier seek pointers with their hashes, as anchors, and every commit writes it whole. So
//! this adds only their times, in about a byte each.

use std::fmt;

use fishweir_event::Timestamp;
use fishweir_seekstate::{Anchor, Reason, Record};
use serde::{Deserialize, Serialize};

const MAX_REREADS: usize = 4;
const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// Seconds since the Unix epoch, or 0 if the time is not known.
type Seconds = u32;

/// One seek pointer that a file has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SeekPoint {
    /// When it was reached, to the second, unless release 0.1 reached it.
    pub time: Option<Timestamp>,
    /// The seek pointer.
    pub offset: u64,
    /// The seek hash and the running CRC, unless the file was about to be read from its start.
    pub anchor: Option<Anchor>,
    /// Why the pointer went back to here, if it did.
    pub reread: Option<RereadReason>,
}

/// Why a file was read again from its start. Its serde form is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum RereadReason {
    /// It was cut short.
    Truncated,
    /// Bytes that had been read were changed.
    Rewritten,
    /// It was modified, and its check method then reads it whole.
    CheckMethod,
    /// Its salt was changed.
    Salt,
    /// An operator reset its offset.
    Reset,
    /// An operator cleared its node, which deleted its earlier history.
    NodeCleared,
}

impl RereadReason {
    /// The reason for a file that was overwritten. One that was empty for a while comes back as unknown.
    pub(super) fn of(reason: &Reason) -> Self {
        match reason {
            Reason::HeadDiffers | Reason::SeekHashDiffers => Self::Rewritten,
            Reason::CheckMethod => Self::CheckMethod,
            Reason::SaltDiffers => Self::Salt,
            _ => Self::Truncated,
        }
    }
}

impl fmt::Display for RereadReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Truncated => "it was truncated",
            Self::Rewritten => "bytes that had been read were changed",
            Self::CheckMethod => "it was modified, and the check method then reads it whole",
            Self::Salt => "its salt was changed",
            Self::Reset => "its offset was reset",
            Self::NodeCleared => "its node was cleared",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Reread {
    at: Seconds,
    reason: RereadReason,
    /// The last seek pointer before it.
    from: Option<(Anchor, Seconds)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct History {
    /// The seek pointer as it was last noted.
    offset: u64,
    reached_at: Seconds,
    /// Another stream has taken over its file, and its re-reads.
    is_replaced: bool,
    /// Most files are read once, and have none.
    earlier: Option<Box<Earlier>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Earlier {
    /// In order. An offset was reached at the time of the first entry that is not below it.
    reached: Vec<(u64, Seconds)>,
    /// Oldest first.
    rereads: Vec<Reread>,
}

/// The stored form of a [`History`].
#[derive(Default, Serialize, Deserialize)]
pub(super) struct StoredHistory {
    reached_at: Seconds,
    /// For each anchor, newest first, how long before the next one it was reached. Zeros at the end are left out.
    gaps_s: Vec<Seconds>,
    rereads: Vec<Reread>,
    is_replaced: bool,
}

fn seconds(time: Timestamp) -> Seconds {
    (time.as_nanos() / NANOS_PER_SECOND).try_into().unwrap_or(0)
}

fn timestamp(seconds: Seconds) -> Option<Timestamp> {
    (seconds > 0).then(|| Timestamp::from_nanos(i64::from(seconds) * NANOS_PER_SECOND))
}

impl History {
    pub(super) fn restore(stored: StoredHistory, record: &Record) -> Self {
        let StoredHistory { reached_at, gaps_s, rereads, is_replaced } = stored;
        let (mut reached, mut at) = (Vec::with_capacity(gaps_s.len()), reached_at);
        for (anchor, gap_s) in record.anchors().iter().rev().zip(gaps_s) {
            at = at.wrapping_sub(gap_s);
            reached.insert(0, (anchor.offset, at));
        }
        let earlier = Some(Earlier { reached, rereads }).filter(|it| *it != Earlier::default()).map(Box::new);
        Self { offset: record.cursor().offset, reached_at, is_replaced, earlier }
    }

    pub(super) fn stored(&self, record: &Record) -> StoredHistory {
        let mut next = self.reached_at;
        let times = record.anchors().iter().rev().map(|anchor| self.time_of(anchor.offset));
        // The difference wraps, so that a clock which was set back loses nothing.
        let mut gaps_s: Vec<_> = times.map(|at| std::mem::replace(&mut next, at).wrapping_sub(at)).collect();
        while gaps_s.pop_if(|gap_s| *gap_s == 0).is_some() {}
        let Self { reached_at, is_replaced, .. } = *self;
        StoredHistory { reached_at, gaps_s, rereads: self.rereads().to_vec(), is_replaced }
    }

    /// Notes that the seek pointer of `record` is where it is `now`.
    pub(super) fn note(&mut self, record: &Record, now: Timestamp) {
        let (offset, now) = (record.cursor().offset, seconds(now));
        if offset == self.offset {
            return;
        }
        if self.offset > record.start() && self.reached_at != now {
            let reached = &mut self.earlier.get_or_insert_default().reached;
            reached.push((self.offset, self.reached_at));
            // An entry is needed only while it dates one of the anchors, which are thinned out.
            let mut anchors = record.anchors().iter().peekable();
            reached.retain(|(end, _)| {
                std::iter::from_fn(|| anchors.next_if(|it| it.offset <= *end)).count() > 0
            });
        }
        (self.offset, self.reached_at) = (offset, now);
    }

    /// The history of a file that is read from its start because its node was cleared.
    pub(super) fn after_clear(now: Timestamp) -> Self {
        Self::of_rereads(vec![Reread { at: seconds(now), reason: RereadReason::NodeCleared, from: None }])
    }

    /// Ends this history at `cursor`, and returns that of the stream which reads its file again.
    pub(super) fn reread(&mut self, cursor: Anchor, reason: RereadReason, now: Timestamp) -> Self {
        self.is_replaced = true;
        let earlier = self.rereads();
        let kept = earlier[earlier.len().saturating_sub(MAX_REREADS - 1)..].iter().copied();
        let from = (cursor.offset > 0).then_some((cursor, self.reached_at));
        Self::of_rereads(kept.chain([Reread { at: seconds(now), reason, from }]).collect())
    }

    pub(super) fn is_replaced(&self) -> bool {
        self.is_replaced
    }

    /// The seek pointers, newest first.
    pub(super) fn points(&self, record: &Record) -> Vec<SeekPoint> {
        let point = |(anchor, at): (Anchor, Seconds)| SeekPoint {
            time: timestamp(at),
            offset: anchor.offset,
            anchor: Some(anchor),
            reread: None,
        };
        let cursor = record.cursor();
        let anchors = record.anchors().iter().rev().copied().filter(|anchor| anchor.offset != cursor.offset);
        let own = [cursor].into_iter().chain(anchors).filter(|anchor| anchor.offset > 0);
        let mut points: Vec<_> = own.map(|anchor| point((anchor, self.time_of(anchor.offset)))).collect();
        for Reread { at, reason, from } in self.rereads().iter().rev() {
            points.push(SeekPoint { time: timestamp(*at), offset: 0, anchor: None, reread: Some(*reason) });
            points.extend(from.map(point));
        }
        points
    }

    fn of_rereads(rereads: Vec<Reread>) -> Self {
        Self { earlier: Some(Box::new(Earlier { reached: Vec::new(), rereads })), ..Self::default() }
    }

    fn rereads(&self) -> &[Reread] {
        self.earlier.as_ref().map_or(&[], |earlier| &earlier.rereads)
    }

    fn time_of(&self, offset: u64) -> Seconds {
        let mut reached = self.earlier.iter().flat_map(|earlier| &earlier.reached);
        reached.find(|(end, _)| *end >= offset).map_or(self.reached_at, |(_, at)| *at)
    }
}
