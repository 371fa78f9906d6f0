//! When to scan. Intervals grow with the work that a scan takes, which keeps its share of a core fixed.

use std::time::Duration;

use fishweir_event::source::Mode;

/// The pause for each unit of [work](super::walk::Scan::work), which takes about a quarter of a microsecond.
/// Polling gets a 6,000th of a core while notifications work and a 20th while they do not. The scans that
/// notifications ask for get a tenth.
const POLL_WATCHED: Duration = Duration::from_micros(1500);
const POLL_UNWATCHED: Duration = Duration::from_micros(5);
const PAUSE: Duration = Duration::from_nanos(2500);
/// Searches that take more work than this get a hundredth of a core.
const FREE_SEARCH_WORK: u32 = 20_000;
const SEARCH_PAUSE: Duration = Duration::from_micros(25);

const MIN_POLL_WATCHED: Duration = Duration::from_secs(1);
const MIN_POLL_UNWATCHED: Duration = Duration::from_millis(250);
const MAX_POLL: Duration = Duration::from_mins(10);
const MIN_PAUSE: Duration = Duration::from_millis(2);
/// While names keep changing the pause doubles up to this, so that one scan takes several.
const BUSY_PAUSE: Duration = Duration::from_millis(16);
const EXPIRY_INTERVAL: Duration = Duration::from_mins(10);

/// A run to the end gives up on files that never hold still after this many scans.
const MAX_SCANS_TO_END: u64 = 200;

#[derive(Default)]
pub(super) struct Schedule {
    is_following: bool,
    /// The interval that a remote volume asks for.
    poll_interval: Option<Duration>,
    /// Whether no scan has been completed yet.
    pub(super) is_first: bool,
    /// How many scans there have been.
    pub(super) scans: u64,
    /// Whether anything was read since the last one.
    pub(super) has_read: bool,
    /// Whether a scan has shown anything new about the node's freshness.
    pub(super) has_synced: bool,
    pub(super) next_full: Option<Duration>,
    earliest_full: Duration,
    earliest_partial: Duration,
    pause: Duration,
    earliest_search: Duration,
    next_expiry: Duration,
}

impl Schedule {
    pub(super) fn new(mode: Mode, poll_interval: Option<Duration>) -> Self {
        let (is_following, next_full) = (mode == Mode::Follow, Some(Duration::ZERO));
        Self { is_following, poll_interval, is_first: true, next_full, pause: MIN_PAUSE, ..Self::default() }
    }

    pub(super) fn want_full_scan(&mut self) {
        self.next_full = Some(self.earliest_full);
    }

    pub(super) fn is_exhausted(&self) -> bool {
        !self.is_following && self.scans >= MAX_SCANS_TO_END
    }

    pub(super) fn next_scan(&self, has_revisits: bool) -> Option<Duration> {
        let partial = has_revisits.then_some(self.earliest_partial);
        partial.into_iter().chain(self.next_full).min().filter(|_| !self.is_exhausted())
    }

    pub(super) fn is_full_scan_due(&self, now: Duration) -> bool {
        self.next_full.is_some_and(|at| at <= now)
    }

    pub(super) fn scanned(&mut self, now: Duration, was_full: bool, work: u32, is_watched: bool) {
        (self.is_first, self.has_read) = (false, false);
        let is_busy = now < self.earliest_partial + BUSY_PAUSE;
        self.pause = if is_busy && self.is_following { (self.pause * 2).min(BUSY_PAUSE) } else { MIN_PAUSE };
        let earliest = now + (PAUSE * work).max(self.pause);
        if !was_full {
            self.earliest_partial = earliest;
            return;
        }
        let (unit, least) =
            if is_watched { (POLL_WATCHED, MIN_POLL_WATCHED) } else { (POLL_UNWATCHED, MIN_POLL_UNWATCHED) };
        self.earliest_full = earliest;
        let interval = (unit * work).clamp(least, MAX_POLL).max(self.poll_interval.unwrap_or_default());
        self.next_full = self.is_following.then(|| now.saturating_add(interval));
    }

    pub(super) fn may_search(&self, now: Duration) -> bool {
        !self.is_following || self.earliest_search <= now
    }

    pub(super) fn searched(&mut self, now: Duration, work: u32) {
        self.earliest_search = now + SEARCH_PAUSE * work.saturating_sub(FREE_SEARCH_WORK);
    }

    /// Whether it is time to forget old records.
    pub(super) fn take_expiry_due(&mut self, now: Duration) -> bool {
        let is_due = self.next_expiry <= now;
        if is_due {
            self.next_expiry = now + EXPIRY_INTERVAL;
        }
        is_due
    }
}
