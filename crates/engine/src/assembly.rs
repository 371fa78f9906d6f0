//! Turns a description of a pipeline into lanes and workers.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::disk::Disk;
use fishweir_event::sink;
use fishweir_event::source::{Mode, Start};
use fishweir_event::{Notice, NoticeKind, Sink, Source};
use fishweir_governor::{Amount, Hardware, QueueLimit, SettingError, Threshold, WhenFull};
use fishweir_store::{Segments, StateWriter, StoreSink};
use parking_lot::Mutex;

use crate::board::{Board, Settings};
use crate::books::{Books, Demand, FollowerBooks, Names, Route, SourceBooks};
use crate::commit_policy::CommitPolicy;
use crate::committer::Committer;
use crate::custodian::{Custodian, RETENTION_STEPS, Survey};
use crate::feeds::FeedPlan;
use crate::gate::Gate;
use crate::intake::{Editor, Intake};
use crate::journal::Journal;
use crate::keeper::Keeper;
use crate::lane::Lane;
use crate::machine;
use crate::pull::Outlet;
use crate::queue::{Follower, QUEUE, Queue};
use crate::rejects::Rejects;
use crate::rewinds::Lookout;
use crate::safeguards::{Limits, Record, SAFEGUARDS};
use crate::space::Space;
use crate::stage::Worker;
use crate::writer::Writer;
use crate::{Builder, Error, PipelineStatus, Report, Stopper};
use fishweir_event::sink::Setup;

/// A segment is deleted whole, so one that only passes events through is kept small.
const PASSING_SEGMENT_BYTES: u64 = 16 << 20;

pub(crate) struct Destination {
    pub(crate) name: String,
    /// Absent if the embedder pulls.
    pub(crate) sink: Option<Box<dyn Sink>>,
}

impl Destination {
    fn set_up(&mut self, store_id: u64) -> Setup {
        self.sink.as_mut().map(|sink| Setup::of(&mut **sink, store_id)).unwrap_or_default()
    }
}

pub(crate) struct Plan {
    pub(crate) sources: Vec<Box<dyn Source>>,
    pub(crate) destinations: Vec<Destination>,
    /// Whether the store is a destination.
    pub(crate) keeps_events: bool,
    pub(crate) editor: Option<Editor>,
    pub(crate) memory_limit_bytes: usize,
    pub(crate) settings: Settings,
    /// The disk that the store's segments are on.
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) segment_bytes: Option<u64>,
    pub(crate) feeds: FeedPlan,
    pub(crate) limits: Limits,
    /// Whether the hardware may be looked at, as it may not in a simulation.
    pub(crate) is_on_this_machine: bool,
}

/// A pipeline that nothing drives yet.
pub struct Assembly {
    /// Any order of their steps is a possible run.
    pub workers: Vec<Worker>,
    /// The view from outside.
    pub handle: PipelineHandle,
}

impl Assembly {
    /// Builds the workers that `builder` describes over `state`. It starts no thread and reads no clock.
    pub fn new(mut builder: Builder, mode: Mode, state: StateWriter) -> Result<Self, Error> {
        builder.check(mode)?;
        builder.plan.assemble(state).map(|(assembly, _)| assembly)
    }
}

/// Watches and stops a pipeline, whatever drives it.
pub struct PipelineHandle {
    pub(crate) board: Arc<Board>,
    /// The sources' lane is the first.
    lanes: Vec<Arc<Lane>>,
}

impl PipelineHandle {
    /// Where the pipeline stands, but for the elapsed time.
    pub fn status(&self) -> PipelineStatus {
        let committed = self.board.snapshot();
        let mut status = PipelineStatus {
            committed,
            ledger: self.board.ledger.lock().clone(),
            ..PipelineStatus::default()
        };
        status.safeguards = self.board.gate.status();
        for (index, lane) in self.lanes.iter().enumerate() {
            let flight = lane.lock();
            status.memory_bytes += flight.memory.held_bytes();
            if index == 0 {
                let backlogs = flight.feeds.iter().filter_map(|feed| feed.backlog_bytes);
                (status.read_bytes, status.backlog_bytes) =
                    (flight.read_bytes, backlogs.reduce(u64::saturating_add));
            }
        }
        status
    }

    /// A trigger that stops the pipeline.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.board.clone())
    }

    /// The result of the run, once every worker is done.
    pub fn conclude(&self, elapsed: Duration) -> Result<Report, Error> {
        self.board.conclude(elapsed)
    }

    /// Reports the workers that are stuck, and has them end as soon as they return.
    pub(crate) fn abandon(&self) {
        let stuck = self.lanes.iter().filter(|lane| !lane.lock().finished).map(|lane| lane.name.as_str());
        let stuck = stuck.collect::<Vec<_>>().join(", ");
        let subject = if stuck.is_empty() { "a source" } else { &stuck };
        let timeout = self.board.settings.shutdown_timeout;
        let message =
            format!("did not stop within {timeout:?}; what is not committed is left for the next run");
        self.board.fail(Error::failure(subject, message));
        self.lanes.iter().for_each(|lane| lane.close());
    }
}

/// What has been built so far.
struct Site {
    board: Arc<Board>,
    journal: Arc<Mutex<Journal>>,
    disk: Arc<dyn Disk>,
    own_paths: Vec<PathBuf>,
    lane_limit_bytes: usize,
    watches_feeds: bool,
    lanes: Vec<Arc<Lane>>,
    workers: Vec<Worker>,
    outlet: Option<Outlet>,
}

impl Site {
    fn add_lane(
        &mut self,
        sources: Vec<Box<dyn Source>>,
        editor: Option<&Editor>,
        Destination { name, sink }: Destination,
        setup: &Setup,
        books: impl FnOnce(Names) -> Box<dyn Books>,
    ) -> Result<(), Error> {
        let Self { board, journal, workers, .. } = self;
        let mark = journal.lock().state.mark(&name).map(<[u8]>::to_vec);
        let lane = Arc::new(Lane::new(&name, mark, self.lane_limit_bytes));
        // Such a sink may send nothing until it is flushed.
        let is_remote = sink.as_ref().is_some_and(|sink| sink.route() != sink::Route::Shortest);
        let mut names = Vec::new();
        for source in sources {
            let source_name = source.name().to_owned();
            let policy =
                CommitPolicy::new(board.settings.commit_interval, source.is_replayable() && !is_remote);
            let mut intake = Intake::open(source, &lane, board, !self.lanes.is_empty(), policy, |waker| {
                let saved = journal.lock().state.resume(&source_name).map_err(Error::from_state)?;
                let mut start = Start::new(board.settings.mode, waker);
                (start.checkpoints, start.cursors) = (saved.checkpoints, saved.cursors);
                start.own_paths.clone_from(&self.own_paths);
                start.state_dir = Some(journal.lock().state.dir().to_owned());
                start.gather_delay = policy.gather_delay();
                start.stop = board.stopping.clone();
                Ok(start)
            })?;
            (intake.editor, intake.encoder) = (editor.cloned(), setup.encoder());
            intake.watches_feeds = self.watches_feeds && self.lanes.is_empty();
            let (signal, inputs) = (intake.bell.signal.clone(), intake.input_names());
            workers.push(Worker::new("intake", &source_name, intake, &signal, board));
            names.push((source_name, inputs));
        }
        if let Some(sink) = sink {
            let rejects = Rejects::new(self.disk.clone(), journal.lock().state.dir(), &name);
            let writer = Writer::new(sink, rejects, &lane, board).keeping_bounds_in(journal)?;
            workers.push(Worker::new("writer", &name, writer, &lane.writer, board));
        } else {
            board.wake_on_stop(&lane.writer);
            self.outlet = Some(Outlet { lane: lane.clone(), board: board.clone() });
        }
        let mut committer = Committer::new(&lane, board, journal, books(names));
        committer.lookout = self.lanes.is_empty().then(|| Lookout::new(board.settings.mode));
        workers.push(Worker::new("committer", &name, committer, &lane.committer, board));
        self.lanes.push(lane);
        Ok(())
    }
}

pub(crate) fn invalid(error: SettingError) -> Error {
    Error::config("safeguards", &error.to_string())
}

impl Plan {
    pub(crate) fn assemble(self, mut state: StateWriter) -> Result<(Assembly, Option<Outlet>), Error> {
        if self.settings.mode == Mode::Follow {
            state.enable_journal();
        }
        let Self { sources, destinations, keeps_events, editor, limits, .. } = self;
        let (saved, segments) =
            (state.load(QUEUE).map_err(Error::from_state)?, Segments::on(self.disk.clone(), state.dir()));
        let queue = Arc::new(Queue::load(saved, state.mark(StoreSink::NAME), state.ledger(), segments)?);
        if limits.queue.when_full == WhenFull::DropOldest {
            queue.write_off_evicted();
        }
        // A crash may have come between a delivery and its sweep.
        let mut notices = Vec::from_iter(queue.sweep());
        let names: Vec<_> = destinations.iter().map(|destination| destination.name.clone()).collect();

        let mut is_direct =
            !keeps_events && destinations.len() == 1 && sources.iter().all(|source| source.is_replayable());
        is_direct &=
            destinations.iter().flat_map(|it| &it.sink).all(|it| it.route() == sink::Route::Shortest);
        for (name, events) in queue.waiting() {
            if destinations.iter().any(|destination| destination.name == name) {
                // New events must go behind those that wait.
                is_direct = false;
            } else if let Some(events @ 1..) =
                state.ledger().destinations.get(&name).map(|it| it.queued().min(events))
            {
                let message = format!("is no destination of this run; {events} events stay queued for it");
                notices.push(Notice::new(NoticeKind::Safeguard, name, message));
            }
        }

        let mut destinations: Vec<_> =
            destinations.into_iter().map(|mut it| (it.set_up(state.id()), it)).collect();
        let output_paths = destinations.iter().flat_map(|(setup, _)| setup.output_paths.clone());
        let own_paths = output_paths.chain([state.dir().to_owned()]).collect();
        let (mut space, mut sealer) = (None, None);
        let ((setup, first), route) = if let Some(only) = destinations.pop_if(|_| is_direct) {
            let route = Route::Direct(only.1.name.clone());
            (only, route)
        } else {
            let found = Survey::of(&queue).and_then(|survey| survey.measure(&queue, Amount::NONE, true));
            let (found, limit) =
                (found.map_err(Error::from_state)?, QueueLimit::new(limits.queue).map_err(invalid)?);
            let size = limit.segment_size(found.disk);
            let kept_bytes =
                limits.retention.max_size.map(|size| (size.0 / u64::from(RETENTION_STEPS)).max(4096));
            let bounds = [self.segment_bytes, kept_bytes, (!keeps_events).then_some(PASSING_SEGMENT_BYTES)];
            let bytes = bounds.into_iter().flatten().fold(size.bytes, u64::min);
            let store = StoreSink::with_segments(queue.segments.clone())
                .segment_bytes(bytes)
                .segment_events(size.events);
            (space, sealer) = (Some(Space::new(limit, found)), Some(store.sealer()));
            let followers = names.clone();
            let route =
                Route::Store { queue: queue.clone(), is_kept: keeps_events, followers, has_era: false };
            let mut store = Destination { name: StoreSink::NAME.to_owned(), sink: Some(Box::new(store)) };
            ((store.set_up(state.id()), store), route)
        };

        let record = Record::find(&state.load(SAFEGUARDS).map_err(Error::from_state)?);
        let is_measured = self.is_on_this_machine && limits.governor.eps_threshold == Threshold::Auto;
        let cached = record.as_ref().map_or(Hardware::default(), |record| record.hardware);
        let hardware = if is_measured { machine::describe(cached) } else { cached };
        let custodian = Custodian::new(&queue, limits.retention, sealer);
        let gate = Gate::new(limits, hardware, &names, space, state.ledger()).map_err(invalid)?;
        let board = Arc::new(Board::new(self.settings, state.ledger().clone(), gate));
        let mut site = Site {
            board,
            disk: self.disk,
            journal: Arc::new(Mutex::new(Journal::new(state))),
            own_paths,
            lane_limit_bytes: self.memory_limit_bytes.div_ceil(1 + destinations.len()),
            watches_feeds: !self.feeds.is_off,
            lanes: Vec::new(),
            workers: Vec::new(),
            outlet: None,
        };
        site.add_lane(sources, editor.as_ref(), first, &setup, |names| {
            Box::new(SourceBooks { names, route, promised: Vec::new() })
        })?;
        let demand = (!keeps_events && !is_direct).then(|| Arc::new(Demand(site.board.clone())));
        for (setup, destination) in destinations {
            let follower = Box::new(Follower::new(&destination.name, &queue));
            let books = Box::new(FollowerBooks::new(&destination.name, &queue, demand.clone()));
            site.add_lane(vec![follower], None, destination, &setup, |_| books)?;
        }
        site.workers.extend(self.feeds.assemble(&site.lanes[0], &site.board, &site.journal, &queue)?);
        let Site { board, journal, lanes, mut workers, outlet, .. } = site;
        let mut keeper = Keeper::new(&board, &journal, lanes.clone(), custodian, hardware, record);
        keeper.calibrate = (is_measured && hardware.calibration_eps == 0).then_some(machine::calibrate);
        notices.into_iter().for_each(|notice| keeper.announce(notice));
        workers.push(Worker::new("keeper", "safeguards", keeper, &board.gate.keeper, &board));
        Ok((Assembly { workers, handle: PipelineHandle { board, lanes } }, outlet))
    }
}
