//! When each of a source's inputs is next polled.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;
use std::time::Duration;

use fishweir_event::source::Flow;
use fishweir_event::{Fault, FaultKind, Now};

use super::Lane;
use super::memory::Room;
use super::retry::Retry;
use crate::signal::Signal;

/// While there is no room for its events, an input is polled this often with no allowance. It can then still
/// notice that a file has rotated.
const EMPTY_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The waker that a source is given. Its flag tells the source's wake from one that only says there is room.
#[derive(Default)]
pub(super) struct SourceWaker {
    pub(super) is_woken: AtomicBool,
    pub(super) signal: Arc<Signal>,
}

impl Wake for SourceWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, Ordering::SeqCst);
        self.signal.raise();
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum InputState {
    /// It is polled when it is due.
    #[default]
    Idle,
    /// Its last poll had no allowance, so it may not have looked. It is polled as soon as there is room.
    Unchecked,
    /// It has said that it has more. It is polled as soon as there is room.
    HasMore,
    Done,
}

#[derive(Default)]
pub(super) struct Input {
    pub(super) name: String,
    pub(super) state: InputState,
    /// When it is polled, with or without room.
    pub(super) due: Duration,
    /// Its number in admission control. The queue's reader has none.
    pub(super) admission_id: Option<usize>,
    /// The safeguards have refused it until then, or until they wake their waiters.
    pub(super) held_until: Option<Duration>,
    pub(super) retry: Retry,
    /// Its last poll ended in a fault.
    pub(super) has_fault: bool,
    /// It has said in this run that it has nothing more.
    pub(super) has_caught_up: bool,
    pub(super) backlog_bytes: Option<u64>,
}

impl Input {
    pub(super) fn is_live(&self) -> bool {
        self.state != InputState::Done
    }

    pub(super) fn wants_room(&self) -> bool {
        matches!(self.state, InputState::Unchecked | InputState::HasMore) && self.held_until.is_none()
    }

    /// Decides when it is polled again, after a poll that had `room` and ended in `outcome`.
    pub(super) fn schedule(
        &mut self,
        lane: &Lane,
        outcome: Result<Flow, Fault>,
        now: Now,
        room: Room,
        stopping: bool,
    ) {
        let after = |delay| now.monotonic.saturating_add(delay);
        self.has_fault = outcome.as_ref().is_err_and(|fault| fault.kind() != FaultKind::Closed)
            || (stopping && self.has_fault);
        self.has_caught_up |= !matches!(outcome, Ok(Flow::More) | Err(_));
        (self.state, self.due) = match outcome {
            Ok(Flow::More) => (InputState::HasMore, after(EMPTY_POLL_INTERVAL)),
            Ok(Flow::Idle(delay)) if !stopping && room == Room::Events => (InputState::Idle, after(delay)),
            Ok(Flow::Idle(delay)) if !stopping => (InputState::Unchecked, after(delay)),
            Err(fault) if fault.kind() != FaultKind::Closed => {
                let retry_at = self.retry.failed(lane, &self.name, fault, now);
                retry_at.map_or((InputState::Done, self.due), |at| (InputState::Idle, at))
            }
            _ => (InputState::Done, self.due),
        };
    }
}
