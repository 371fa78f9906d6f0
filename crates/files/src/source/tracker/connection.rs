//! Whether the node can be reached, and when it was last read to its end.

use std::io;
use std::time::Duration;

use fishweir_event::source::{Flow, Mode, StopSignal};
use fishweir_event::{Notice, NoticeKind};
use fishweir_offsets::Node;

use crate::source::context::Context;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// A run to the end gives up after this many failures with nothing read in between.
const TRIES_TO_END: u32 = 3;
/// Freshness is committed no more often than this.
const FRESHNESS_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Connection {
    pub(super) stop: StopSignal,
    /// Why the node cannot be reached, and when that is tried again.
    outage: Option<(String, Duration)>,
    failures: u32,
    /// The cause of the outage that was last reported.
    reported: Option<String>,
    /// Whether this run has reached the node, and so removed any error that an earlier run left.
    was_ever_reached: bool,
    /// Whether anything was read or synced since the node's freshness was last committed.
    has_changes: bool,
    next_freshness: Duration,
}

impl Connection {
    pub(super) fn new(stop: StopSignal) -> Self {
        Self { stop, ..Self::default() }
    }

    pub(super) fn is_down(&self) -> bool {
        self.outage.is_some()
    }

    /// A read shows that the connection works, so a later failure starts a new back-off.
    pub(super) fn note_turn(&mut self, has_read: bool, has_synced: bool) {
        self.has_changes |= has_read || has_synced;
        self.failures = if has_read { 0 } else { self.failures };
    }

    /// Connects if need be, and returns whether the node can be used in this turn.
    pub(super) fn connect(&mut self, cx: &mut Context) -> bool {
        if self.outage.as_ref().is_some_and(|(_, at)| *at > cx.now.monotonic || self.has_given_up(cx)) {
            return false;
        }
        match cx.pool.volume.connect(&self.stop) {
            Ok(()) => self.outage = None,
            Err(error) => {
                self.note_outage(cx, error.to_string(), error.kind() == io::ErrorKind::PermissionDenied)
            }
        }
        !self.is_down()
    }

    fn has_given_up(&self, cx: &Context) -> bool {
        cx.mode == Mode::ToEnd && self.failures >= TRIES_TO_END
    }

    fn note_outage(&mut self, cx: &mut Context, cause: String, is_refusal: bool) {
        cx.pool.close_all();
        self.failures = if is_refusal { self.failures.max(TRIES_TO_END + 4) } else { self.failures + 1 };
        let delay = FIRST_RETRY.saturating_mul(1 << (self.failures - 1).min(16)).min(LONGEST_RETRY);
        self.outage = Some((cause.clone(), cx.now.monotonic + delay));
        // A connection that drops once and comes straight back is not reported.
        let is_lasting = if cx.mode == Mode::ToEnd { self.has_given_up(cx) } else { self.failures > 1 };
        if is_lasting && !self.stop.is_raised() && self.reported.as_ref() != Some(&cause) {
            let message = format!("it cannot be reached: {cause}");
            cx.changes.notices.push(Notice::new(NoticeKind::Failed, cx.checkpointer.node(), message));
            self.reported = Some(cause.clone());
            report_node(cx, Some(cause), None);
        }
    }

    /// The flow to end a turn with, if the node cannot be reached.
    pub(super) fn outage_flow(&mut self, cx: &mut Context, was_reached: bool) -> Option<Flow> {
        if let Some(cause) = cx.pool.volume.connection_error().filter(|_| was_reached) {
            self.note_outage(cx, cause, false);
        }
        if let Some((_, at)) = &self.outage {
            let retry = Flow::Idle(at.saturating_sub(cx.now.monotonic));
            return Some(if self.has_given_up(cx) { Flow::Done } else { retry });
        }
        if self.reported.take().is_some() {
            let message = "it can be reached again";
            cx.changes.notices.push(Notice::new(NoticeKind::Note, cx.checkpointer.node(), message));
            report_node(cx, None, None);
        } else if !self.was_ever_reached && cx.is_remote() {
            report_node(cx, None, None);
        }
        self.was_ever_reached = true;
        None
    }

    /// Records that the node has been read to its end, and commits that if it is due or the turn `is_last`.
    pub(super) fn note_caught_up(&mut self, cx: &mut Context, is_last: bool) {
        self.failures = 0;
        if self.has_changes && (is_last || cx.now.monotonic >= self.next_freshness) {
            (self.has_changes, self.next_freshness) = (false, cx.now.monotonic + FRESHNESS_INTERVAL);
            report_node(cx, None, Some(cx.now.wall.as_nanos()));
        }
    }
}

fn report_node(cx: &mut Context, error: Option<String>, synced_ns: Option<i64>) {
    let name = cx.checkpointer.node().to_owned();
    let device = cx.remote.as_ref().map_or(&name, |remote| &remote.device).clone();
    cx.changes.node = Some(Node { name, device, error, synced_ns });
}
