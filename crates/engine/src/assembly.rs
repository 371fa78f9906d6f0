//! Turns a description of a pipeline into lanes and stages.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::source::Start;
use fishweir_event::{Sink, Source};
use fishweir_store::{DestinationCounts, Group, State};
use parking_lot::Mutex;

use crate::board::{Board, Settings};
use crate::committer::{Books, Committer};
use crate::intake::{Editor, Intake};
use crate::journal::Journal;
use crate::lane::{Entry, Lane};
use crate::pull::Outlet;
use crate::stage::Stage;
use crate::writer::Writer;
use crate::{Error, Report, Status, Stopper};

/// The store's name as a destination.
pub(crate) const STORE: &str = "store";

pub(crate) struct Destination {
    pub(crate) name: String,
    /// Absent if the embedder pulls.
    pub(crate) sink: Option<Box<dyn Sink>>,
}

pub(crate) struct Plan {
    pub(crate) sources: Vec<Box<dyn Source>>,
    pub(crate) destinations: Vec<Destination>,
    /// Whether the store is a destination.
    pub(crate) keeps_events: bool,
    pub(crate) editor: Option<Editor>,
    pub(crate) memory_limit_bytes: usize,
    pub(crate) settings: Settings,
}

/// A pipeline that nothing drives yet.
pub struct Assembly {
    /// Any order of their steps is a possible run.
    pub stages: Vec<Stage>,
    /// The view from outside.
    pub monitor: Monitor,
}

/// Watches and stops a pipeline, whatever drives it.
pub struct Monitor {
    pub(crate) board: Arc<Board>,
    /// The sources' lane is the first.
    lanes: Vec<Arc<Lane>>,
}

impl Monitor {
    /// Where the pipeline stands, but for the elapsed time.
    pub fn status(&self) -> Status {
        let committed = self.board.report().clone();
        let mut status = Status { committed, ledger: self.board.ledger.lock().clone(), ..Status::default() };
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

    /// The result of the run, once every stage is done.
    pub fn conclude(&self, elapsed: Duration) -> Result<Report, Error> {
        self.board.conclude(elapsed)
    }

    /// Reports the stages that are stuck, and has them end as soon as they return.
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

/// The books of the lane that the embedder's sources are in.
struct SourceBooks {
    /// For each intake, the name of its source and those of its inputs.
    names: Vec<(String, Vec<String>)>,
    /// The destination that has an event once this lane commits it.
    delivers_to: Option<String>,
    /// The destinations for which it then waits in the store.
    queues_for: Vec<String>,
}

impl Books for SourceBooks {
    fn enter(&mut self, entry: &mut Entry, group: &mut Group, totals: &mut Report) {
        let Entry { intake, input, changes, events, streams } = entry;
        totals.files += *streams;
        totals.events += *events;
        totals.bytes += changes.read_bytes;
        totals.filtered += changes.filtered;
        totals.unparsed += changes.unparsed;
        totals.lost_bytes += changes.lost_bytes;
        let (source, inputs) = &self.names[*intake];
        group.add(source, &inputs[*input], *events, changes);
        self.delivers_to.iter().for_each(|name| group.deliver(name, *events));
        for name in &self.queues_for {
            group.count_destination(name, DestinationCounts { accepted: *events, ..Default::default() });
        }
    }
}

/// What has been built so far.
struct Site {
    board: Arc<Board>,
    journal: Arc<Mutex<Journal>>,
    own_paths: Vec<PathBuf>,
    lane_limit_bytes: usize,
    lanes: Vec<Arc<Lane>>,
    stages: Vec<Stage>,
    outlet: Option<Outlet>,
}

impl Site {
    fn add_lane(
        &mut self,
        sources: Vec<Box<dyn Source>>,
        editor: Option<&Editor>,
        Destination { name, sink }: Destination,
        books: impl FnOnce(Vec<(String, Vec<String>)>) -> Box<dyn Books>,
    ) -> Result<(), Error> {
        let Self { board, journal, stages, .. } = self;
        let mark = journal.lock().state.mark(&name).map(<[u8]>::to_vec);
        let lane = Arc::new(Lane::new(&name, mark, self.lane_limit_bytes));
        let mut names = Vec::new();
        for source in sources {
            let source_name = source.name().to_owned();
            let mut intake = Intake::open(source, &lane, board, |waker| {
                let saved = journal.lock().state.load(&source_name).map_err(Error::from_state)?;
                let mut start = Start::new(board.settings.mode, waker);
                (start.checkpoints, start.cursors) = (saved.checkpoints, saved.cursors);
                start.own_paths.clone_from(&self.own_paths);
                Ok(start)
            })?;
            (intake.editor, intake.encoder) =
                (editor.cloned(), sink.as_ref().and_then(|sink| sink.encoder()));
            let (signal, inputs) = (intake.bell.signal.clone(), intake.input_names());
            stages.push(Stage::new("intake", &source_name, intake, &signal, board));
            names.push((source_name, inputs));
        }
        if let Some(sink) = sink {
            stages.push(Stage::new("writer", &name, Writer::new(sink, &lane, board), &lane.writer, board));
        } else {
            board.wake_on_stop(&lane.writer);
            self.outlet = Some(Outlet { lane: lane.clone(), board: board.clone() });
        }
        let committer = Committer::new(&lane, board, journal, books(names));
        stages.push(Stage::new("committer", &name, committer, &lane.committer, board));
        self.lanes.push(lane);
        Ok(())
    }
}

impl Plan {
    pub(crate) fn assemble(self, state: State) -> Result<(Assembly, Option<Outlet>), Error> {
        let Self { sources, mut destinations, keeps_events, editor, memory_limit_bytes, settings } = self;
        let sinks = destinations.iter().filter_map(|destination| destination.sink.as_ref());
        let own_paths = sinks.flat_map(|sink| sink.paths()).chain([state.dir().to_owned()]).collect();
        let mut site = Site {
            board: Arc::new(Board::new(settings, state.ledger().clone())),
            journal: Arc::new(Mutex::new(Journal::new(state))),
            own_paths,
            lane_limit_bytes: memory_limit_bytes,
            lanes: Vec::new(),
            stages: Vec::new(),
            outlet: None,
        };
        let is_direct =
            !keeps_events && destinations.len() == 1 && sources.iter().all(|source| source.is_replayable());
        let Some(destination) = destinations.pop_if(|_| is_direct) else {
            return Err(Error::config(STORE, "only replayable sources with one sink can be run"));
        };
        let delivers_to = Some(destination.name.clone());
        site.add_lane(sources, editor.as_ref(), destination, |names| {
            Box::new(SourceBooks { names, delivers_to, queues_for: Vec::new() })
        })?;
        let Site { board, lanes, stages, outlet, .. } = site;
        Ok((Assembly { stages, monitor: Monitor { board, lanes } }, outlet))
    }
}
