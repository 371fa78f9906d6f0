//! The worker that writes to a sink, and decides where one group ends and the next begins.

use std::sync::Arc;
use std::time::Duration;

use fishweir_event::sink::{Flushed, Route, Syncer};
use fishweir_event::source::Mode;
use fishweir_event::{Batch, Fault, FaultKind, Notice, Now, Sink};
use parking_lot::Mutex;

use crate::board::Board;
use crate::bounds::Bounds;
use crate::journal::Journal;
use crate::lane::{Flight, Flush, Lane};
use crate::rejects::Rejects;
use crate::retry::Retry;
use crate::stage::{Wait, Work};
use crate::window::{Seq, Ticket};

/// While batches keep coming, a group is held open until it has this share of the memory limit: one
/// group can then be synced while the next is written and a third is read.
const GROUPS_IN_MEMORY: usize = 3;
/// The longest that a group which is due is held open for batches that are on their way.
pub(crate) const GROUP_DELAY: Duration = Duration::from_millis(25);
/// For this long after a group has filled up, a pause of [`BURST_GAP`] ends the next one. So the end of a
/// burst does not wait out an interval.
const BURST_TIME: Duration = Duration::from_millis(200);
const BURST_GAP: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The sink is to be opened at the committed mark, once this moment has come.
    Closed(Duration),
    /// It is open, but where it stands may not be committed.
    Opened,
    /// Nothing is written until the last flush is committed. That ends an outage if it had events.
    Settling {
        has_events: bool,
    },
    Writing,
}

enum Action {
    Wait(Wait),
    Fail(Fault),
    Open(Option<Vec<u8>>),
    Write(Seq, Batch, Option<Vec<u8>>),
    Flush(Ticket),
    Recovered,
    Housekeeping,
    Finish,
}

/// What has been written since the last flush.
#[derive(Clone, Copy)]
struct Group {
    first: Seq,
    started: Duration,
    last_write: Duration,
    bytes: usize,
    events: u64,
}

impl Group {
    fn is_full(&self, flight: &Flight) -> bool {
        self.bytes >= flight.memory.limit_bytes() / GROUPS_IN_MEMORY
    }
}

pub(crate) struct Writer {
    sink: Box<dyn Sink>,
    lane: Arc<Lane>,
    board: Arc<Board>,
    phase: Phase,
    group: Option<Group>,
    burst_until: Duration,
    /// The sync of a first flush that needed no commit, which runs with the next.
    carried: Option<Syncer>,
    rejects: Rejects,
    retry: Retry,
    bounds: Option<Bounds>,
}

impl Writer {
    pub(crate) fn new(sink: Box<dyn Sink>, rejects: Rejects, lane: &Arc<Lane>, board: &Arc<Board>) -> Self {
        let (lane, board, phase) = (lane.clone(), board.clone(), Phase::Closed(Duration::ZERO));
        Self {
            sink,
            lane,
            board,
            phase,
            group: None,
            burst_until: Duration::ZERO,
            carried: None,
            rejects,
            retry: Retry::default(),
            bounds: None,
        }
    }

    /// Has the bounds of each group committed before its flush, if the sink asks for that.
    pub(crate) fn keeping_bounds_in(mut self, journal: &Arc<Mutex<Journal>>) -> Result<Self, crate::Error> {
        if let Route::FixedGroups { linger } = self.sink.route() {
            self.bounds = Some(Bounds::load(journal, &self.lane.name, linger)?);
        }
        Ok(self)
    }

    fn decide(&mut self, flight: &mut Flight, now: Now) -> Action {
        if flight.closed {
            return Action::Wait(Wait::Done);
        }
        if let Some(fault) = flight.sync_fault.take() {
            return Action::Fail(fault);
        }
        let stop_deadline = self.board.stop_deadline(now);
        let is_late = stop_deadline.is_some_and(|deadline| now.monotonic >= deadline);
        let has_work = flight.window.waiting() > 0 && !is_late;
        let has_ended = !has_work && (is_late || flight.has_input_ended());
        let wait = |deadline| Action::Wait(Wait::earliest([deadline, stop_deadline.filter(|_| !is_late)]));
        let end = if stop_deadline.is_some() { Action::Wait(Wait::Done) } else { Action::Finish };
        let housekeeping_due = self.sink.housekeeping().and_then(|it| it.next_due());
        match self.phase {
            // The mark can still move while a commit is under way.
            Phase::Closed(_) | Phase::Settling { .. } if !flight.is_settled() => wait(None),
            // On the way out it gets one more try, at once.
            Phase::Closed(retry_at) if now.monotonic < retry_at && stop_deadline.is_none() => {
                wait(Some(retry_at))
            }
            Phase::Closed(_) => Action::Open(flight.mark.clone()),
            Phase::Settling { has_events } => {
                self.phase = Phase::Writing;
                if has_events { Action::Recovered } else { Action::Wait(Wait::Nothing) }
            }
            Phase::Opened if has_ended && housekeeping_due.is_none() => end,
            // When following, doing it now spares the first event the wait.
            Phase::Opened
                if has_work
                    || has_ended
                    || flight.wants_flush
                    || self.board.settings.mode == Mode::Follow =>
            {
                Action::Flush(flight.window.ticket())
            }
            Phase::Opened => wait(None),
            Phase::Writing => {
                if flight.is_settled() && std::mem::take(&mut flight.wants_flush) {
                    return Action::Flush(flight.window.ticket());
                }
                let awaited_until = self
                    .group
                    .filter(|_| !has_ended && stop_deadline.is_none())
                    .and_then(|group| flight.company.awaited_until(group.bytes, now.monotonic));
                let expects_more = has_work || (!is_late && flight.expects_more()) || awaited_until.is_some();
                let mut closes_at = self.group.map(|group| self.closes_at(group, flight, expects_more, now));
                let housekeeping_in = housekeeping_due.map(|at| at.since(now.wall));
                if housekeeping_in == Some(Duration::ZERO) {
                    return match self.group {
                        _ if !flight.is_settled() => wait(None),
                        Some(_) => Action::Flush(flight.window.ticket()),
                        None => Action::Housekeeping,
                    };
                }
                let is_complete = self.completes_fixed_group(flight, has_work);
                if is_complete == Some(false) {
                    if is_late {
                        return Action::Wait(Wait::Done);
                    }
                    closes_at = None;
                }
                let ends = |group| self.ends_group(group, flight, expects_more, now);
                if self.group.is_some_and(|group| is_complete.unwrap_or_else(|| ends(group))) {
                    return Action::Flush(flight.window.ticket());
                }
                if has_work
                    && (flight.is_settled() || !self.writes_lone_batches())
                    && let Some((seq, parcel)) = flight.window.offer()
                    && let Some(batch) = parcel.batch.take()
                {
                    return Action::Write(seq, batch, parcel.encoded.take());
                }
                if has_ended && self.group.is_none() && flight.is_settled() {
                    return end;
                }
                // The wall clock may be set meanwhile.
                let rests_at = housekeeping_in.map(|delay| now.monotonic + delay.min(Duration::from_mins(1)));
                wait(
                    closes_at
                        .filter(|_| flight.is_settled())
                        .into_iter()
                        .chain(rests_at)
                        .chain(awaited_until)
                        .min(),
                )
            }
        }
    }

    /// A careful write sends its batch at once, so that batch must be a whole fixed group.
    fn writes_lone_batches(&self) -> bool {
        self.bounds.is_some() && self.rejects.is_careful()
    }

    fn fix_bounds(&mut self, events: u64, now: Now) -> Result<(), Fault> {
        let Some(bounds) = &mut self.bounds else { return Ok(()) };
        let start = self.lane.lock().mark.clone().unwrap_or_default();
        bounds.fix(start, events, now)
    }

    /// If the open group may have been sent before, whether it has all that it had then.
    fn completes_fixed_group(&self, flight: &mut Flight, has_work: bool) -> Option<bool> {
        let fixed = self.bounds.as_ref().filter(|_| flight.is_settled());
        let fixed = fixed.and_then(|bounds| bounds.after(flight.mark.as_deref()));
        // Damage to the store can leave it short for good.
        let can_grow = has_work || flight.feeds.iter().any(|feed| feed.eager);
        let is_complete = fixed.zip(self.group).map(|(events, group)| group.events >= events || !can_grow);
        flight.is_regrouping = is_complete == Some(false);
        if flight.is_regrouping {
            flight.offer_room();
        }
        is_complete
    }

    /// When `group` is flushed, unless it fills up first.
    fn closes_at(&self, group: Group, flight: &Flight, expects_more: bool, now: Now) -> Duration {
        if let Some(bounds) = &self.bounds {
            let since = if expects_more { Some(group.started) } else { bounds.fixed_at };
            return since.map_or(Duration::ZERO, |since| since.saturating_add(bounds.linger));
        }
        let deadline = match flight.commit_deadline(group.first) {
            _ if self.board.stop_deadline(now).is_some() => Duration::ZERO,
            deadline if group.started < self.burst_until => deadline.min(group.last_write + BURST_GAP),
            deadline => deadline,
        };
        if expects_more { deadline.max(group.started + GROUP_DELAY) } else { deadline }
    }

    fn ends_group(&self, group: Group, flight: &Flight, expects_more: bool, now: Now) -> bool {
        let is_due = now.monotonic >= self.closes_at(group, flight, expects_more, now);
        if self.bounds.is_some() {
            let is_stuck = flight.has_input_ended() || flight.feeds.iter().any(|feed| feed.eager);
            return flight.is_settled()
                && (!expects_more && (is_stuck || self.board.stop_deadline(now).is_some())
                    || group.bytes >= flight.memory.limit_bytes() / 2
                    || is_due);
        }
        if !flight.is_settled() {
            // A sink that buffers must not sit on a lone event for as long as a commit takes.
            let is_quiet = !expects_more && !flight.feeds.iter().any(|feed| feed.eager);
            return is_due && is_quiet && flight.flush.is_none() && flight.company.is_empty();
        }
        // After a fault the first group is one batch, so that a sink which fails often still gets on.
        is_due || self.retry.is_failing() || group.is_full(flight)
    }

    fn open(&mut self, mark: Option<&[u8]>) -> Result<(), Fault> {
        let notices = self.sink.open(mark)?;
        self.announce(notices);
        (self.phase, self.rejects.mark) = (Phase::Opened, mark.map(<[u8]>::to_vec));
        Ok(())
    }

    fn announce_housekeeping(&mut self) {
        let notices = self.sink.housekeeping().map(|it| it.take_notices());
        self.announce(notices.unwrap_or_default());
    }

    fn announce(&self, notices: Vec<Notice>) {
        notices.iter().for_each(|notice| self.board.publish(notice));
        self.lane.store_notices(notices);
    }

    fn write(&mut self, seq: Seq, mut batch: Batch, encoded: Option<Vec<u8>>, now: Now) -> Result<(), Fault> {
        let offered = batch.len();
        let fixed = if self.writes_lone_batches() { self.fix_bounds(offered as u64, now) } else { Ok(()) };
        let is_stopping = || self.board.stop_deadline(now).is_some();
        let result = fixed
            .and_then(|()| self.rejects.write(&mut *self.sink, &mut batch, encoded.as_deref(), is_stopping));
        let rejected = (offered - batch.len()) as u64;
        let notice = self.rejects.notice(&self.lane.name, Some(now.monotonic));
        self.announce(notice.into_iter().collect());
        let group = self.group.get_or_insert(Group {
            first: seq,
            started: now.monotonic,
            last_write: now.monotonic,
            bytes: 0,
            events: 0,
        });
        group.events += offered as u64;
        group.last_write = now.monotonic;
        let mut flight = self.lane.lock();
        if let Some(parcel) = flight.window.get_mut(seq) {
            parcel.batch = Some(batch);
            group.bytes += parcel.batch_bytes();
            if let Some(entry) = &mut parcel.entry {
                (entry.events, entry.rejected) = (entry.events - rejected, entry.rejected + rejected);
            }
        }
        if group.is_full(&flight) {
            self.burst_until = now.monotonic + BURST_TIME;
        }
        // Writing again is rare enough to be worth encoding again.
        if let Some(encoded) = encoded {
            flight.memory.release_encoded(encoded);
            flight.offer_room();
        }
        result
    }

    fn flush(&mut self, ticket: Ticket, now: Now) -> Result<(), Fault> {
        if let Some(group) = self.group {
            self.fix_bounds(group.events, now)?;
        }
        let Flushed { mark, sync } = self.sink.flush()?;
        self.announce_housekeeping();
        let has_events = self.group.take().is_some();
        let mut flight = self.lane.lock();
        if !has_events && flight.mark.as_ref() == Some(&mark) {
            (self.phase, self.carried) = (Phase::Writing, sync);
            return Ok(());
        }
        if !has_events || self.retry.is_failing() {
            self.phase = Phase::Settling { has_events };
        }
        // Nothing that follows a failed sync can be trusted.
        if flight.sync_fault.is_none() {
            let syncs = self.carried.take().into_iter().chain(sync).collect();
            flight.flush = Some(Flush { ticket, mark, syncs });
        }
        drop(flight);
        self.lane.committer.raise();
        Ok(())
    }

    fn recover(&mut self, mut fault: Fault, now: Now) -> Wait {
        if fault.kind() == FaultKind::Closed {
            self.board.report().output_closed = true;
            return Wait::Done;
        }
        if fault.kind() == FaultKind::Rejected {
            self.rejects.take_care();
            fault = Fault::new(FaultKind::Temporary, fault.into_cause());
        }
        let answer = self.retry.failed(&self.board, &self.lane.name, fault, now);
        self.lane.store_notices(answer.notice);
        let Some(retry_at) = answer.retry_at else { return Wait::Done };
        (self.phase, self.group, self.carried) = (Phase::Closed(retry_at), None, None);
        let mut flight = self.lane.lock();
        flight.window.rewind();
        let _void = flight.flush.take();
        drop(flight);
        Wait::Nothing
    }
}

impl Work for Writer {
    fn step(&mut self, now: Now) -> Wait {
        let lane = self.lane.clone();
        let action = self.decide(&mut lane.lock(), now);
        let result = match action {
            Action::Wait(wait) => return wait,
            Action::Fail(fault) => Err(fault),
            Action::Open(mark) => self.open(mark.as_deref()),
            Action::Write(seq, batch, encoded) => self.write(seq, batch, encoded, now),
            Action::Flush(ticket) => self.flush(ticket, now),
            Action::Housekeeping => {
                let result = self.sink.housekeeping().map_or(Ok(()), |it| it.run(now.wall));
                result.map(|()| self.phase = Phase::Opened)
            }
            Action::Finish => {
                self.sink.housekeeping().into_iter().for_each(|it| it.finish());
                self.announce_housekeeping();
                return Wait::Done;
            }
            Action::Recovered => {
                lane.store_notices(self.retry.succeeded(&self.board, &lane.name));
                Ok(())
            }
        };
        result.map_or_else(|fault| self.recover(fault, now), |()| Wait::Nothing)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let notice = self.rejects.notice(&self.lane.name, None);
        self.announce(notice.into_iter().collect());
        self.lane.close();
    }
}
