//! Counts of what became of every event.

use std::collections::BTreeMap;

/// What one input of a source has read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InputCounts {
    /// Every event read, the filtered and dropped ones included.
    pub read: u64,
    /// Events that a rule removed.
    pub filtered: u64,
    /// Events that the parser could not read. They were passed on as they were.
    pub unparsed: u64,
    /// Events that a safeguard dropped before any destination accepted them.
    pub dropped: u64,
    /// Source bytes read.
    pub read_bytes: u64,
    /// Source bytes that went out of reach unread.
    pub lost_bytes: i64,
}

/// What became of the events meant for one destination.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DestinationCounts {
    /// Events committed for it, whether straight to it or to the queue.
    pub accepted: u64,
    /// Those that it has.
    pub delivered: u64,
    /// Those that it will never get.
    pub dropped: u64,
}

impl DestinationCounts {
    /// Events that wait for it in the store.
    pub fn queued(&self) -> u64 {
        self.accepted.saturating_sub(self.delivered).saturating_sub(self.dropped)
    }
}

/// Counts for each input and each destination.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ledger {
    /// By the source's name, then the input's.
    pub inputs: BTreeMap<(String, String), InputCounts>,
    /// By the destination's name.
    pub destinations: BTreeMap<String, DestinationCounts>,
    /// Each event once, however many destinations it has. It is queued until the last of them has it or
    /// never will. The dropped events are those of the destination that lost the most.
    pub overall: DestinationCounts,
}

/// A [`Ledger`], summed, with each event counted once:
/// `read = delivered + queued + dropped + filtered`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Totals {
    /// Events read.
    pub read: u64,
    /// Events that all their destinations have.
    pub delivered: u64,
    /// Events that wait in the store.
    pub queued: u64,
    /// Events dropped, at a source or for a destination.
    pub dropped: u64,
    /// Events that a rule removed.
    pub filtered: u64,
    /// Events that a parser could not read.
    pub unparsed: u64,
    /// Source bytes read.
    pub read_bytes: u64,
    /// Source bytes that went out of reach unread.
    pub lost_bytes: u64,
}

impl Ledger {
    /// The sums over every input and destination.
    pub fn totals(&self) -> Totals {
        let input = self.inputs.values().fold(InputCounts::default(), |sum, counts| sum.plus(counts));
        let output = self.overall;
        Totals {
            read: input.read,
            delivered: output.delivered,
            queued: output.queued(),
            dropped: input.dropped.saturating_add(output.dropped),
            filtered: input.filtered,
            unparsed: input.unparsed,
            read_bytes: input.read_bytes,
            lost_bytes: u64::try_from(input.lost_bytes).unwrap_or(0),
        }
    }
}

impl InputCounts {
    pub(crate) fn plus(&self, other: &Self) -> Self {
        Self {
            read: self.read.saturating_add(other.read),
            filtered: self.filtered.saturating_add(other.filtered),
            unparsed: self.unparsed.saturating_add(other.unparsed),
            dropped: self.dropped.saturating_add(other.dropped),
            read_bytes: self.read_bytes.saturating_add(other.read_bytes),
            lost_bytes: self.lost_bytes.saturating_add(other.lost_bytes),
        }
    }
}

impl DestinationCounts {
    pub(crate) fn plus(&self, other: &Self) -> Self {
        Self {
            accepted: self.accepted.saturating_add(other.accepted),
            delivered: self.delivered.saturating_add(other.delivered),
            dropped: self.dropped.saturating_add(other.dropped),
        }
    }
}
