//! Whether the node can be reached, and when it was last read to its end.

use std::io;
use std::time::Duration;

use fishweir_event::source::{Flow, Mode, StopSignal};
use fishweir_event::{Notice, NoticeKind};
use fishweir_offsets::Node;

use super::Tracker;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// A run to the end gives up after this many failures with nothing read in between.
const TRIES_TO_END: u32 = 3;
/// Freshness is committed no more often than this.
const FRESHNESS_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Link {
    pub(super) stop: StopSignal,
    /// Why the node cannot be reached, and when that is tried again.
    outage: Option<(String, Duration)>,
    failures: u32,
    /// What the operator was last told.
    told: Option<String>,
    /// Whether the node's freshness is worth a commit.
    has_news: bool,
    next_freshness: Duration,
}

impl Link {
    pub(super) fn new(stop: StopSignal) -> Self {
        Self { stop, outage: None, failures: 0, told: None, has_news: false, next_freshness: Duration::ZERO }
    }

    /// After a read the connection has done some good, so a failure starts a new back-off.
    pub(super) fn note_turn(&mut self, has_read: bool, has_synced: bool) {
        self.has_news |= has_read || has_synced;
        self.failures = if has_read { 0 } else { self.failures };
    }
}

impl Tracker {
    /// Connects if need be, and returns whether the node can be used in this turn.
    pub(super) fn reach(&mut self) -> bool {
        let is_due = |(_, at): &(String, Duration)| *at <= self.cx.now.monotonic && !self.has_given_up();
        if !self.link.outage.as_ref().is_none_or(is_due) {
            return false;
        }
        if let Err(error) = self.cx.pool.volume.connect(&self.link.stop) {
            self.note_outage(error.to_string(), error.kind() == io::ErrorKind::PermissionDenied);
            return false;
        }
        if self.link.outage.take().is_some() {
            // Anything may have rotated meanwhile.
            self.scanner.schedule.want_full_scan_now();
        }
        true
    }

    fn has_given_up(&self) -> bool {
        self.cx.mode == Mode::ToEnd && self.link.failures >= TRIES_TO_END
    }

    fn note_outage(&mut self, cause: String, is_refusal: bool) {
        self.cx.pool.let_go_of_paths();
        self.link.failures =
            if is_refusal { self.link.failures.max(TRIES_TO_END + 4) } else { self.link.failures + 1 };
        let delay = FIRST_RETRY.saturating_mul(1 << (self.link.failures - 1).min(16)).min(LONGEST_RETRY);
        self.link.outage = Some((cause.clone(), self.cx.now.monotonic + delay));
        // One lost connection that comes straight back is not worth a word.
        let is_lasting =
            if self.cx.mode == Mode::ToEnd { self.has_given_up() } else { self.link.failures > 1 };
        if is_lasting && !self.link.stop.is_raised() && self.link.told.as_ref() != Some(&cause) {
            let notice = Notice::new(
                NoticeKind::Failed,
                self.cx.checkpointer.node(),
                format!("it cannot be reached: {cause}"),
            );
            self.cx.checkpointer.changes.notices.push(notice);
            self.link.told = Some(cause.clone());
            self.report_node(Some(cause), None);
        }
    }

    /// At the end of a turn, what to do instead of the usual if the node cannot be reached.
    pub(super) fn outage_flow(&mut self, was_reached: bool) -> Option<Flow> {
        if let Some(cause) = self.cx.pool.volume.connection_error().filter(|_| was_reached) {
            self.note_outage(cause, false);
        }
        if let Some((_, at)) = &self.link.outage {
            return Some(if self.has_given_up() {
                Flow::Done
            } else {
                Flow::Idle(at.saturating_sub(self.cx.now.monotonic))
            });
        }
        if self.link.told.take().is_some() {
            self.cx.checkpointer.changes.notices.push(Notice::new(
                NoticeKind::Note,
                self.cx.checkpointer.node(),
                "it can be reached again",
            ));
            self.report_node(None, None);
        }
        None
    }

    /// Commits that the node has been read to its end, if it has.
    pub(super) fn report_freshness(&mut self, is_last: bool) {
        let is_due = is_last || self.cx.now.monotonic >= self.link.next_freshness;
        if !(0..self.cx.inputs.len()).any(|input| self.reader.has_work(input)) {
            self.link.failures = 0;
            if self.link.has_news && is_due {
                (self.link.has_news, self.link.next_freshness) =
                    (false, self.cx.now.monotonic + FRESHNESS_INTERVAL);
                self.report_node(None, Some(self.cx.now.wall.as_nanos()));
            }
        }
    }

    fn report_node(&mut self, error: Option<String>, synced_ns: Option<i64>) {
        let device =
            self.cx.remote.as_ref().map_or(self.cx.checkpointer.node(), |remote| &remote.device).to_owned();
        self.cx.checkpointer.changes.node =
            Some(Node { name: self.cx.checkpointer.node().to_string(), device, error, synced_ns });
    }
}
