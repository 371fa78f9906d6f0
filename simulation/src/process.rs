//! One process of the pipeline, whose workers are stepped in a seeded order.

use std::sync::Arc;
use std::time::Duration;

use fishweir_engine::simulation::{Assembly, PipelineHandle, Wait, Worker};
use fishweir_engine::{Pipeline, Push, Pusher};
use fishweir_event::source::Mode;
use fishweir_event::{Decoding, EventStart, Format, Metadata, Multiline, Source};
use fishweir_files::{FileSink, Files};
use fishweir_store::{CommitFailure, MemoryState};

use crate::disk::SimulatedDisk;
use crate::run::Failure;
use crate::scenario::{LOGS, STATE};
use crate::volume::{NODE, SimulatedVolume};
use crate::world::Shared;
use crate::wrappers::{FlakySink, SmallTurns};

pub(crate) struct Process {
    workers: Vec<(Worker, Wait)>,
    pub(crate) monitor: PipelineHandle,
    pub(crate) pusher: Option<Pusher>,
    /// Whether it has met no fault, and so must not end with an error.
    pub(crate) is_fault_free: bool,
}

impl Process {
    pub(crate) fn start(world: &Shared, state: &MemoryState, mode: Mode) -> Result<Self, Failure> {
        let (scenario, is_fault_free, left_out) = {
            let world = &mut *world.lock();
            world.env.trace("process", format_args!("starts: {mode:?}"));
            // A run that follows is not restarted, and a queue for an absent destination may fill the store.
            let may_leave_out =
                !world.faults_off && mode == Mode::ToEnd && !world.scenario.limits.caps_queue();
            let routes = world.routing.as_mut().map(|routing| routing.start_run(may_leave_out));
            routes.iter().for_each(|(routes, _)| world.env.trace("routes", format_args!("{routes}")));
            (world.scenario, world.faults_off, routes.unwrap_or_default().1)
        };
        let disk = Arc::new(SimulatedDisk(world.clone()));
        let pattern = if scenario.names_live_logs { format!("{LOGS}/*.log") } else { LOGS.to_owned() };
        let multiline = scenario.is_multiline.then(|| Multiline::new(EventStart::Indent));
        let decoding = Decoding { multiline, time_zone: Some("UTC".into()), ..Decoding::default() };
        let files = Files::on_volume(SimulatedVolume(world.clone()), pattern).decoding(decoding);
        let inputs = files.inputs();
        let mut builder = Pipeline::builder(STATE)
            .source(SmallTurns(files, world.clone()))
            .segments_on(disk.clone(), scenario.segment_bytes)
            .commit_interval(scenario.commit_interval)
            .memory_limit_bytes(scenario.memory_limit_bytes);
        for path in scenario.outputs.iter().filter(|path| !left_out.iter().any(|name| name.ends_with(*path)))
        {
            builder =
                builder.sink(FlakySink(FileSink::with_disk(disk.clone(), path, Format::Raw), world.clone()));
        }
        if scenario.keeps_events {
            builder = builder.store();
        }
        builder = scenario.limits.apply(builder, &inputs)?;
        if let Some(routing) = &world.lock().routing {
            builder = routing.apply(builder, &inputs)?;
        }
        let mut pusher = None;
        if scenario.has_push {
            let (source, sender) = Push::new(Metadata::new(NODE, "push", "push"));
            (builder, pusher) = (builder.source(source), Some(sender));
        }
        state.fail_next_commit(None);
        let assembly = Assembly::new(builder, mode, state.open(STATE)?)?;
        Ok(Self { pusher, is_fault_free, ..Self::of(assembly) })
    }

    pub(crate) fn of(assembly: Assembly) -> Self {
        let workers = assembly.workers.into_iter().map(|worker| (worker, Wait::Nothing)).collect();
        Self { workers, monitor: assembly.handle, pusher: None, is_fault_free: false }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.workers.is_empty()
    }

    /// When a worker next has a reason to run, if any ever will with no help.
    pub(crate) fn next_step(&self) -> Option<Duration> {
        self.workers.iter().filter_map(due).min()
    }

    /// Steps one of the workers that have a reason to run now.
    pub(crate) fn step(&mut self, shared: &Shared, state: &MemoryState) {
        let mut world = shared.lock();
        let now = world.env.now();
        let is_ready = |at: &usize| due(&self.workers[*at]).is_some_and(|moment| moment <= now.monotonic);
        let ready: Vec<_> = (0..self.workers.len()).filter(is_ready).collect();
        let index = world.env.pick(&ready);
        let (worker, wait) = &mut self.workers[index];
        let scenario = world.scenario;
        let is_committer = worker.role() == "committer";
        let failure = if is_committer && world.media.room_bytes == Some(0) {
            Some(CommitFailure::Before)
        } else {
            let fails = is_committer && world.injects_fault(scenario.disk_error_odds);
            fails.then(|| world.env.pick(&[CommitFailure::Before, CommitFailure::After]))
        };
        if is_committer {
            world.env.trace("commit", format_args!("steps; failure: {failure:?}"));
        }
        drop(world);

        state.fail_next_commit(failure);
        *wait = worker.step(now);
        if *wait == Wait::Done {
            self.workers.remove(index);
        }
        shared.lock().maybe_crash(scenario.crash_odds * if failure.is_some() { 1 } else { 6 });
    }
}

fn due((worker, wait): &(Worker, Wait)) -> Option<Duration> {
    worker.due_at(*wait)
}
