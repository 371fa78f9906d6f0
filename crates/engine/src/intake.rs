//! The worker that polls one source.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Duration;

use fishweir_entities::Facts;
use fishweir_event::sink::Encoder;
use fishweir_event::source::{Flow, Mode, Rewind, RewindRequest, Start, Turn};
use fishweir_event::{Batch, Changes, Fault, FaultKind, Notice, NoticeKind, Now, Source};
use fishweir_governor::Amount;

use crate::Error;
use crate::bell::Bell;
use crate::board::Board;
use crate::commit_policy::CommitPolicy;
use crate::feeds::{Seen, input_key};
use crate::gate::{Grant, Request};
use crate::lane::{Entry, Feed, Lane};
use crate::memory::{Room, is_small, shrunk};
use crate::ranges::Ranges;
use crate::retry::Retry;
use crate::space;
use crate::stage::{Wait, Work};
use crate::upkeep::Upkeep;

/// How often an input that has events ready gets a turn while there is no room for them.
const UPKEEP_INTERVAL: Duration = Duration::from_millis(200);

/// Changes a batch in place. It may remove events.
pub(crate) type Editor = Arc<dyn Fn(&mut Batch) + Send + Sync>;

#[derive(Default)]
struct Input {
    name: String,
    /// When it gets a turn, with or without room.
    due: Duration,
    /// It gets a turn as soon as there is room.
    wants_room: bool,
    /// Its number at the gate, unless it follows the store.
    pass: Option<usize>,
    /// The gate has refused it until then, or until its next opening.
    held_until: Option<Duration>,
    has_more: bool,
    done: bool,
    retry: Retry,
    /// Its last turn ended in a fault.
    has_failed: bool,
    backlog_bytes: Option<u64>,
}

pub(crate) struct Intake {
    source: Box<dyn Source>,
    index: usize,
    lane: Arc<Lane>,
    board: Arc<Board>,
    pub(crate) bell: Arc<Bell>,
    pub(crate) editor: Option<Editor>,
    pub(crate) encoder: Option<Box<dyn Encoder>>,
    /// Its source ends by itself, once the sources' lane has stopped and it has caught up.
    follows_store: bool,
    commit_policy: CommitPolicy,
    /// The gate's openings, as last seen.
    openings: u64,
    /// Since when a safeguard has refused every input for good.
    halted_since: Option<Duration>,
    /// It has given up on that, and takes only what the source could not read again.
    has_given_up: bool,
    /// Events were dropped at the stop. A later receipt could cover some of them.
    has_discarded: bool,
    pub(crate) watches_feeds: bool,
    /// The source has said that the machine it reads from cannot be reached.
    is_node_down: bool,
    inputs: Vec<Input>,
    /// Where the round goes on. Turns for upkeep do not move it, so they cost no input its place.
    next_input: usize,
    ranges: Ranges,
    upkeep: Upkeep,
    batch: Batch,
}

impl Intake {
    /// Opens `source` with what `start` makes of a waker, and adds it to `lane`.
    pub(crate) fn open(
        mut source: Box<dyn Source>,
        lane: &Arc<Lane>,
        board: &Arc<Board>,
        follows_store: bool,
        commit_policy: CommitPolicy,
        start: impl FnOnce(Waker) -> Result<Start, Error>,
    ) -> Result<Self, Error> {
        let bell = Arc::new(Bell::default());
        let start = start(Waker::from(bell.clone()))?;
        let ranges = Ranges::new(&start.checkpoints);
        source.open(start).map_err(|fault| Error::from_fault(source.name(), fault))?;
        let input = |name: String| {
            let pass = (!follows_store).then(|| board.gate.add_input(source.name(), &name));
            Input { name, pass, ..Input::default() }
        };
        let inputs = source.inputs().into_iter().map(input).collect();
        let mut flight = lane.lock();
        let mut feed = Feed::default();
        feed.signal = bell.signal.clone();
        feed.facts = source
            .inputs()
            .into_iter()
            .map(|name| (input_key(source.name(), &name), Facts::default()))
            .collect();
        feed.source = source.name().to_owned();
        flight.feeds.push(feed);
        Ok(Self {
            source,
            index: flight.feeds.len() - 1,
            lane: lane.clone(),
            board: board.clone(),
            bell,
            editor: None,
            encoder: None,
            follows_store,
            commit_policy,
            openings: 0,
            halted_since: None,
            has_given_up: false,
            has_discarded: false,
            watches_feeds: false,
            is_node_down: false,
            inputs,
            next_input: 0,
            ranges,
            upkeep: Upkeep::default(),
            batch: Batch::new(),
        })
    }

    pub(crate) fn input_names(&self) -> Vec<String> {
        self.inputs.iter().map(|input| input.name.clone()).collect()
    }

    /// The next input that should have a turn.
    fn choose(&self, now: Now, room: Room, stopping: bool) -> Option<usize> {
        let mut round = (self.next_input..self.inputs.len()).chain(0..self.next_input);
        round.find(|&index| {
            let input = &self.inputs[index];
            let is_due = input.due <= now.monotonic;
            !input.done
                && match room {
                    Room::Events => is_due || (input.wants_room && input.held_until.is_none()) || stopping,
                    Room::Upkeep => is_due && !stopping,
                    Room::None => false,
                }
        })
    }

    /// Asks the safeguards for a turn of the input at `index`, and gives it what they allow.
    fn serve(&mut self, index: usize, now: Now, room: Room, stopping: bool, encode: bool) {
        let input = &mut self.inputs[index];
        let is_last_chance = stopping && !self.source.is_replayable();
        let request =
            input.pass.map(|pass| Request { input: pass, has_more: input.has_more, is_last_chance });
        let answer = match request {
            _ if room != Room::Events => Ok(Grant::NONE),
            Some(request) => self.board.gate.ask(request, &self.bell.signal, now.monotonic),
            None => Ok(Grant::FULL),
        };
        input.held_until = answer.err();
        match answer {
            Ok(grant) => self.take_turn(index, now, (request, grant), stopping, encode),
            Err(_) if stopping => input.done = true,
            Err(_) if input.due <= now.monotonic => {
                self.take_turn(index, now, (request, Grant::NONE), false, encode)
            }
            Err(_) => {}
        }
    }

    /// Ends a run to the end that a safeguard will never let go on. Returns when it will, if it may yet.
    fn check_halt(&mut self, now: Now) -> Option<Duration> {
        let mut held = self.inputs.iter().filter(|input| !input.done && input.held_until.is_some());
        let is_concerned = self.board.settings.mode == Mode::ToEnd && held.clone().next().is_some();
        let Some(halt) = is_concerned.then(|| self.board.gate.halt()).flatten() else {
            self.halted_since = None;
            return None;
        };
        let since = *self.halted_since.get_or_insert(now.monotonic);
        let limit = since.saturating_add(self.board.settings.give_up_after);
        if now.monotonic < limit && (halt.may_pass || !held.any(|input| input.has_more)) {
            return Some(limit);
        }
        self.has_given_up = true;
        self.lane.store_notices([self.board.fail(Error::failure(halt.subject, halt.message))]);
        Some(now.monotonic)
    }

    fn take_turn(
        &mut self,
        index: usize,
        now: Now,
        (request, grant): (Option<Request>, Grant),
        stopping: bool,
        encode: bool,
    ) {
        let room = if grant.allowance().is_none() { Room::Upkeep } else { Room::Events };
        let mut changes = Changes::default();
        self.batch.clear();
        self.batch.set_received(now.wall);
        let mut turn = Turn::new(now, &mut self.batch, &mut changes);
        (turn.input, turn.stopping, turn.allowance) = (index, stopping, grant.allowance());
        if room == Room::Events {
            self.next_input = (index + 1) % self.inputs.len();
        }
        self.has_discarded |= grant.is_past_grace;
        turn.discarding = self.has_discarded;
        let outcome = self.source.poll(turn);
        if self.has_discarded {
            changes.receipts.clear();
        }
        // A source that gets somewhere between its faults is not stuck. One that only agrees to stop may be.
        if !self.batch.is_empty() || (outcome.is_ok() && room == Room::Events && !stopping) {
            let input = &mut self.inputs[index];
            self.lane.store_notices(input.retry.succeeded(&self.board, &input.name));
        }
        self.inputs[index].has_more = matches!(outcome, Ok(Flow::More));
        self.is_node_down = changes.node.as_ref().map_or(self.is_node_down, |node| node.error.is_some());
        self.schedule(index, outcome, now, room, stopping);

        let streams = match self.ranges.accept(&mut changes) {
            Ok(streams) => streams,
            Err(overlap) => {
                self.lane.store_notices([self.board.fail(Error::failure(self.source.name(), overlap))]);
                self.batch.clear();
                self.settle(index, (request, grant), &mut changes, now);
                return self.inputs.iter_mut().for_each(|input| input.done = true);
            }
        };
        changes.notices.iter().for_each(|notice| self.board.publish(notice));
        let read = self.batch.len();
        let cost = self.settle(index, (request, grant), &mut changes, now);
        if room != Room::Events && (read, streams) == (0, 0) && Upkeep::can_hold(&changes) {
            self.upkeep.hold(changes);
        } else if !(self.batch.is_empty() && changes.is_empty()) {
            self.release_upkeep(now);
            let events = self.batch.len() as u64;
            let seen = (self.watches_feeds && events > 0)
                .then(|| Seen::of(&self.batch, input_key(self.source.name(), &self.inputs[index].name)));
            self.submit(
                Entry { intake: self.index, input: index, changes, events, rejected: 0, cost, streams, seen },
                encode,
                now,
            );
        }
    }

    /// Drops what the safeguards say, edits the rest, and returns what that costs.
    fn settle(
        &mut self,
        index: usize,
        (request, grant): (Option<Request>, Grant),
        changes: &mut Changes,
        now: Now,
    ) -> Amount {
        let Some(request) = request else { return Amount::NONE };
        let (request, batch) =
            (Request { has_more: self.inputs[index].has_more, ..request }, &mut self.batch);
        let bytes = if changes.read_bytes > 0 { changes.read_bytes } else { batch.buffer().len() as u64 };
        let read = if batch.is_empty() { Amount::NONE } else { Amount::new(batch.len() as u64, bytes) };
        self.board.gate.settle(request, grant, read, now.monotonic, |kept| {
            if kept < read.events {
                let mut places = 0..kept;
                batch.retain(|_| places.next().is_some());
                changes.dropped += read.events - kept;
            }
            if let Some(edit) = self.editor.as_ref().filter(|_| kept > 0) {
                edit(batch);
                changes.filtered += kept.saturating_sub(batch.len() as u64);
            }
            if batch.is_empty() { Amount::NONE } else { space::cost(batch) }
        })
    }

    fn schedule(&mut self, index: usize, outcome: Result<Flow, Fault>, now: Now, room: Room, stopping: bool) {
        let input = &mut self.inputs[index];
        let after = |delay| now.monotonic.saturating_add(delay);
        input.has_failed = outcome.as_ref().is_err_and(|fault| fault.kind() != FaultKind::Closed)
            || (stopping && input.has_failed);
        match outcome {
            Ok(Flow::More) => (input.due, input.wants_room) = (after(UPKEEP_INTERVAL), true),
            // A source that was allowed nothing may not have looked.
            Ok(Flow::Idle(delay)) if !stopping => {
                (input.due, input.wants_room) = (after(delay), room != Room::Events);
            }
            Ok(_) => input.done = true,
            Err(fault) if fault.kind() == FaultKind::Closed => input.done = true,
            Err(fault) => {
                let answer = input.retry.failed(&self.board, &input.name, fault, now);
                self.lane.store_notices(answer.notice);
                (input.due, input.wants_room) = (answer.retry_at.unwrap_or_default(), false);
                input.done = answer.retry_at.is_none();
            }
        }
    }

    /// Has the source go back, and acknowledges that behind everything that it has said so far.
    fn rewind(&mut self, request: RewindRequest, now: Now) {
        // Part of the source has ended, so the request is left for the next run.
        if self.inputs.iter().any(|input| input.done) {
            return;
        }
        let name = self.source.name().to_owned();
        let is_done = self.source.rewind(&request.rewind).unwrap_or_else(|fault| {
            self.lane.store_notices([self.board.fail(Error::from_fault(&name, fault))]);
            self.inputs.iter_mut().for_each(|input| input.done = true);
            false
        });
        let (subject, what) = match &request.rewind {
            Rewind::Everything => (&name, "its offsets were cleared"),
            Rewind::Stream { file, .. } => (file, "its offset was reset"),
        };
        let when = if is_done { "" } else { " when the pipeline next starts" };
        let mut changes = Changes::default();
        changes.notices.push(Notice::new(
            NoticeKind::Note,
            subject,
            format!("{what}; it is read again{when}"),
        ));
        self.board.publish(&changes.notices[0]);
        if is_done {
            self.ranges.rewind(&request.rewind);
            self.inputs.iter_mut().for_each(|input| input.due = Duration::ZERO);
            changes.rewound.push(request);
        }
        self.release_upkeep(now);
        self.submit_alone(changes, now);
    }

    fn release_upkeep(&mut self, now: Now) {
        if let Some(changes) = self.upkeep.release() {
            self.submit_alone(changes, now);
        }
    }

    /// Admits changes that have no events.
    fn submit_alone(&mut self, changes: Changes, now: Now) {
        self.submit(Entry { intake: self.index, changes, ..Entry::default() }, false, now);
    }

    /// Admits `entry`, with the batch if it counts any events.
    fn submit(&mut self, entry: Entry, encode: bool, now: Now) {
        let has_events = entry.events > 0;
        let batch =
            has_events.then(|| shrunk(&self.batch).unwrap_or_else(|| std::mem::take(&mut self.batch)));
        let encoded = batch.as_ref().filter(|batch| encode && !is_small(batch)).and_then(|batch| {
            let encoder = self.encoder.as_mut()?;
            let mut buffer = self.lane.lock().memory.buffer();
            encoder.encode(batch, &mut buffer).ok().map(|()| buffer)
        });
        let policy = self.commit_policy.given(&entry.changes).filter(|_| !self.board.gate.is_running_short());
        let mut flight = self.lane.lock();
        if flight.closed {
            // Receipts call back as they are dropped, which must not happen under the lock.
            return drop(flight);
        }
        if self.batch.memory_bytes() == 0 {
            self.batch = flight.memory.batch();
        }
        flight.feeds[self.index].eager = self.is_eager();
        flight.admit(batch, encoded, entry, policy, now.monotonic);
        // What a consumer has acknowledged is due as soon as memory is short.
        let can_commit = flight.window.ready() > 0 && (!has_events || flight.memory.room() != Room::Events);
        drop(flight);
        self.lane.writer.raise();
        if can_commit {
            self.lane.committer.raise();
        }
    }

    fn facts_of(&self, input: &Input) -> Facts {
        // Where there are streams, each feed's own rows say how far behind it is.
        let unread_bytes = input.backlog_bytes.filter(|_| self.ranges.is_empty()).unwrap_or(0);
        Facts {
            unread_bytes,
            is_unreachable: input.has_failed || self.is_node_down,
            is_held: input.pass.is_some_and(|pass| self.board.gate.is_holding(pass)),
        }
    }

    fn is_eager(&self) -> bool {
        self.inputs.iter().any(|input| input.wants_room && input.held_until.is_none() && !input.done)
    }
}

impl Work for Intake {
    fn step(&mut self, now: Now) -> Wait {
        if self.bell.rung.swap(false, Ordering::SeqCst) {
            let healthy = self.inputs.iter_mut().filter(|input| !input.retry.is_failing());
            healthy.for_each(|input| input.due = Duration::ZERO);
        }
        let openings = self.board.gate.openings();
        let has_opened = std::mem::replace(&mut self.openings, openings) != openings;
        for input in &mut self.inputs {
            input.held_until.take_if(|until| has_opened || now.monotonic >= *until);
        }
        for (index, input) in self.inputs.iter_mut().enumerate() {
            input.backlog_bytes = self.source.backlog_bytes(index);
        }
        let backlog_bytes =
            self.inputs.iter().filter_map(|input| input.backlog_bytes).reduce(u64::saturating_add);

        let mut flight = self.lane.lock();
        let (feed, eager) = (&mut flight.feeds[self.index], self.is_eager());
        feed.backlog_bytes = backlog_bytes;
        feed.facts.iter_mut().zip(&self.inputs).for_each(|((_, facts), input)| *facts = self.facts_of(input));
        let requests = std::mem::take(&mut feed.requests);
        if std::mem::replace(&mut feed.eager, eager) && !eager {
            // It may be holding a group open for batches that are not coming.
            self.lane.writer.raise();
        }
        let (room, closed) = (flight.ask_room(self.index), flight.closed);
        // The writer is the busier one if it has batches of its own to encode. Those that are encoded already
        // do not count, or this thread would never stop encoding once it had begun.
        let to_encode = flight.window.unoffered().filter(|parcel| parcel.encoded.is_none());
        let encode = to_encode.take(2).count() == 2;
        drop(flight);

        let stop_deadline = self.board.stop_deadline(now);
        let is_over = closed
            || stop_deadline.is_some_and(|deadline| now.monotonic >= deadline)
            || self.inputs.iter().all(|input| input.done);
        if is_over || room == Room::Events {
            self.release_upkeep(now);
        }
        if is_over {
            return Wait::Done;
        }
        if !requests.is_empty() && stop_deadline.is_none() {
            requests.into_iter().for_each(|request| self.rewind(request, now));
            return Wait::Nothing;
        }
        let stopping = (stop_deadline.is_some() && !self.follows_store) || self.has_given_up;
        match self.choose(now, room, stopping) {
            Some(index) => {
                self.serve(index, now, room, stopping, encode);
                Wait::Nothing
            }
            None if stopping || room == Room::None => Wait::earliest([stop_deadline]),
            None => {
                let halt = self.check_halt(now);
                let live = self.inputs.iter().filter(|input| !input.done);
                let dues = live.flat_map(|input| [Some(input.due), input.held_until]);
                Wait::earliest(dues.chain([stop_deadline, halt]))
            }
        }
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        let mut flight = self.lane.lock();
        let feed = &mut flight.feeds[self.index];
        (feed.done, feed.eager) = (true, false);
        self.lane.writer.raise();
        self.lane.committer.raise();
    }
}
