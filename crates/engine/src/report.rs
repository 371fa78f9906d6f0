use std::collections::BTreeMap;
use std::time::Duration;

use fishweir_event::{Notice, NoticeKind};
use fishweir_store::Ledger;

use crate::health::Health;
use crate::rule_ledger::RuleStatus;
use crate::safeguards::SafeguardStatus;

/// The most notices of one kind that a report keeps, so that many notes cannot hide one loss.
const KEPT_NOTICES: u64 = 100;

/// What one run has committed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The files, or other streams, from which something was read.
    pub files: u64,
    /// The events that were read, whatever became of them.
    pub read: u64,
    /// Those that were delivered or stored.
    pub events: u64,
    /// The source bytes that were read.
    pub bytes: u64,
    /// The events that a rule or a transform removed.
    pub filtered: u64,
    /// The events that no destination's route took.
    pub unrouted: u64,
    /// The events that a safeguard dropped, that were damaged in the store, that a destination rejected, or at
    /// which a closure panicked.
    pub dropped: u64,
    /// The events that a parser could not read, and that were delivered as they were.
    pub unparsed: u64,
    /// Bytes that went out of reach unread. Negative if bytes that an earlier run lost turned up.
    pub lost_bytes: i64,
    /// The events that wait in the store for a destination, from this run or an earlier one.
    pub queued: u64,
    /// How long it has run.
    pub elapsed: Duration,
    /// The first 100 notices of each kind, oldest first.
    pub notices: Vec<Notice>,
    /// Whether a destination's reader went away, as after `| head`.
    pub output_closed: bool,
    /// Whether it was told to stop.
    pub stopped: bool,
    counts: BTreeMap<NoticeKind, u64>,
}

impl Report {
    /// The number of notices of `kind`, kept or not.
    pub fn notice_count(&self, kind: NoticeKind) -> u64 {
        self.counts.get(&kind).copied().unwrap_or(0)
    }

    /// Whether something could not be read or delivered, or was lost. `ingest` then exits 1.
    pub fn has_failures(&self) -> bool {
        self.notice_count(NoticeKind::Failed) + self.notice_count(NoticeKind::Lost) > 0
    }

    /// Adds the counts from `files` to `lost_bytes` of `other` to these, as for a total over several runs. The
    /// other fields stay as they are.
    pub fn add(&mut self, other: &Self) {
        self.files += other.files;
        self.read += other.read;
        self.events += other.events;
        self.bytes += other.bytes;
        self.filtered += other.filtered;
        self.unrouted += other.unrouted;
        self.dropped += other.dropped;
        self.unparsed += other.unparsed;
        self.lost_bytes += other.lost_bytes;
    }

    pub(crate) fn record(&mut self, notice: &Notice) {
        let count = self.counts.entry(notice.kind).or_default();
        *count += 1;
        if *count <= KEPT_NOTICES {
            self.notices.push(notice.clone());
        }
    }
}

/// Where a running pipeline stands.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PipelineStatus {
    /// What this run has committed.
    pub committed: Report,
    /// The committed counts of each input and destination, over every run.
    pub ledger: Ledger,
    /// The committed counts of each rule and transform, in order, over every run.
    pub rules: Vec<RuleStatus>,
    /// The source bytes that this run has read, committed or not.
    pub read_bytes: u64,
    /// The bytes that the sources know of and have not read, if any source can tell.
    pub backlog_bytes: Option<u64>,
    /// The memory held by batches, in use or pooled.
    pub memory_bytes: usize,
    /// The state of each safeguard.
    pub safeguards: SafeguardStatus,
    /// The state of each destination, with the error of any that is down.
    pub health: Health,
}
