//! Whether the node can be reached, and when it was last read to its end.

use std::io;
use std::time::Duration;

use fishweir_event::source::{Flow, Mode, StopSignal};
use fishweir_event::{Notice, NoticeKind};
use fishweir_offsets::Node;

use super::Tracker;
use crate::volume::Remote;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// A run to the end gives up after this many failures with nothing read in between.
const TRIES_TO_END: u32 = 3;
/// Freshness is committed no more often than this.
const FRESHNESS_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Link {
    pub(super) remote: Option<Remote>,
    pub(super) stop: StopSignal,
    /// Why the node cannot be reached, and when that is tried again.
    outage: Option<(String, Duration)>,
    failures: u32,
    /// What the operator was last told.
    told: Option<String>,
    /// Whether the node's freshness is worth a commit.
    pub(super) has_news: bool,
    next_freshness: Duration,
}

impl Link {
    pub(super) fn new(remote: Option<Remote>, stop: StopSignal) -> Self {
        Self {
            remote,
            stop,
            outage: None,
            failures: 0,
            told: None,
            has_news: false,
            next_freshness: Duration::ZERO,
        }
    }

    /// Notes that the connection has done some good, so that a failure starts a new back-off.
    pub(super) fn note_progress(&mut self) {
        (self.failures, self.has_news) = (0, true);
    }
}

impl Tracker {
    pub(super) fn is_remote(&self) -> bool {
        self.link.remote.is_some()
    }

    /// Connects if need be, and returns whether the node can be used in this turn.
    pub(super) fn reach(&mut self) -> bool {
        let is_due = |(_, at): &(String, Duration)| *at <= self.now.monotonic && !self.has_given_up();
        if !self.link.outage.as_ref().is_none_or(is_due) {
            return false;
        }
        if let Err(error) = self.pool.volume.connect(&self.link.stop) {
            self.note_outage(error.to_string(), error.kind() == io::ErrorKind::PermissionDenied);
            return false;
        }
        if self.link.outage.take().is_some() {
            // Anything may have rotated meanwhile.
            self.schedule.want_full_scan_now();
        }
        true
    }

    /// Whether the connection has failed in this turn.
    pub(super) fn is_cut_off(&self) -> bool {
        self.pool.volume.connection_error().is_some()
    }

    fn has_given_up(&self) -> bool {
        self.mode == Mode::ToEnd && self.link.failures >= TRIES_TO_END
    }

    fn note_outage(&mut self, cause: String, is_refusal: bool) {
        self.pool.let_go_of_paths();
        self.link.failures =
            if is_refusal { self.link.failures.max(TRIES_TO_END + 4) } else { self.link.failures + 1 };
        let delay = FIRST_RETRY.saturating_mul(1 << (self.link.failures - 1).min(16)).min(LONGEST_RETRY);
        self.link.outage = Some((cause.clone(), self.now.monotonic + delay));
        // One lost connection that comes straight back is not worth a word.
        let is_lasting = if self.mode == Mode::ToEnd { self.has_given_up() } else { self.link.failures > 1 };
        if is_lasting && !self.link.stop.is_raised() && self.link.told.as_ref() != Some(&cause) {
            let notice =
                Notice::new(NoticeKind::Failed, &self.node, format!("it cannot be reached: {cause}"));
            self.changes.notices.push(notice);
            self.link.told = Some(cause.clone());
            self.report_node(Some(cause), None);
        }
    }

    /// At the end of a turn, what to do instead of the usual if the node cannot be reached.
    pub(super) fn outage_flow(&mut self, was_reached: bool) -> Option<Flow> {
        if let Some(cause) = self.pool.volume.connection_error().filter(|_| was_reached) {
            self.note_outage(cause, false);
        }
        if let Some((_, at)) = &self.link.outage {
            return Some(if self.has_given_up() {
                Flow::Done
            } else {
                Flow::Idle(at.saturating_sub(self.now.monotonic))
            });
        }
        if self.link.told.take().is_some() {
            self.changes.notices.push(Notice::new(NoticeKind::Note, &self.node, "it can be reached again"));
            self.report_node(None, None);
        }
        None
    }

    /// Commits that the node has been read to its end, if it has.
    pub(super) fn report_freshness(&mut self, is_last: bool) {
        let is_due = is_last || self.now.monotonic >= self.link.next_freshness;
        if self.inputs.iter().all(|input| input.queue.is_empty()) {
            self.link.failures = 0;
            if self.link.has_news && is_due {
                (self.link.has_news, self.link.next_freshness) =
                    (false, self.now.monotonic + FRESHNESS_INTERVAL);
                self.report_node(None, Some(self.now.wall.as_nanos()));
            }
        }
    }

    fn report_node(&mut self, error: Option<String>, synced_ns: Option<i64>) {
        let device = self.link.remote.as_ref().map_or(&*self.node, |remote| &remote.device).to_owned();
        self.changes.node = Some(Node { name: self.node.to_string(), device, error, synced_ns });
    }
}
