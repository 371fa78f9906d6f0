//! Templated files, written by the real engine to the simulated disk, which fails, fills up and loses power.

use std::collections::BTreeMap;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::Path;
use std::sync::Arc;

use fishweir_engine::Pipeline;
use fishweir_engine::simulation::Assembly;
use fishweir_event::disk::Disk;
use fishweir_event::source::{Flow, Mode, Start, Turn};
use fishweir_event::{Fault, Format, Metadata, Source, StreamId};
use fishweir_files::{Rolling, TemplatedFileSink};
use fishweir_store::MemoryState;
use parking_lot::Mutex;

use crate::disk::SimulatedDisk;
use crate::env::Env;
use crate::media::Entry;
use crate::process::Process;
use crate::run::Failure;
use crate::scenario::STATE;
use crate::world::{Crash, Shared, World};

const EVENTS: u64 = 60;
/// So few files are written by one thread, and so in the same order in each run.
const HOSTS: [&str; 6] = ["a", "b", "c", "d", "e", BLOCKED];
/// A folder has the name of this host's file.
const BLOCKED: &str = "blocked";
const FAULTY_RUNS: usize = 12;
const MAX_STEPS: usize = 20_000;

fn host_of(number: u64) -> &'static str {
    // Later hosts first appear after some commits.
    HOSTS[fastrand::Rng::with_seed(number).usize(..HOSTS.len().min(2 + number as usize / 8))]
}

/// Gives each number up to [`EVENTS`] as an event, a few at a time.
struct Numbers {
    next: u64,
    world: Shared,
}

impl Source for Numbers {
    fn name(&self) -> &str {
        "numbers"
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        self.next = start.cursors.first().and_then(|(_, next)| next.first()).map_or(0, |next| (*next).into());
        Ok(())
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        let count = self.world.lock().env.rng.u64(1..8).min(turn.allowance.events as u64);
        let end = EVENTS.min(self.next + count);
        for number in std::mem::replace(&mut self.next, end)..end {
            turn.batch.begin_run(StreamId(1), Arc::new(Metadata::new(host_of(number), "numbers", "numbers")));
            turn.batch.push(number, turn.now.wall, number.to_string().as_bytes());
        }
        turn.changes.cursors.push(("next".to_owned(), Some(vec![end as u8])));
        Ok(if end < EVENTS { Flow::More } else { Flow::Done })
    }
}

/// Runs `seed`: some runs with faults, one without, and a power cut. Then each event must be in its file once.
fn simulate(seed: u64) -> Result<(), Failure> {
    let mut world = World::new(Env::new(seed, false), None);
    let rolling = Rolling { size_bytes: NonZeroU64::new(world.env.pick(&[0, 8])), ..Rolling::default() };
    let max_files = NonZeroUsize::new(world.env.pick(&[3, 100, 100])).ok_or("no files")?;
    world.faults_off = true;
    let (world, state) = (Arc::new(Mutex::new(world)), MemoryState::new()?);
    let disk = Arc::new(SimulatedDisk(world.clone()));
    let obstacle = Path::new("/out").join(BLOCKED).join("events");
    disk.create_dir_all(&obstacle)?;
    obstacle.ancestors().try_for_each(|folder| disk.sync_dir(folder))?;

    for runs_left in (0..=FAULTY_RUNS).rev() {
        let scenario = {
            let world = &mut *world.lock();
            world.faults_off = runs_left == 0;
            let is_full = world.injects_fault(world.scenario.full_disk_odds / 3);
            world.media.room_bytes = is_full.then(|| world.env.rng.usize(..200));
            world.scenario
        };
        let sink = TemplatedFileSink::with_disk(disk.clone(), "/out", "{host}/events".parse()?, Format::Raw)?;
        let builder = Pipeline::builder(STATE)
            .source(Numbers { next: 0, world: world.clone() })
            .sink(sink.rolling(rolling).max_files(max_files))
            .segments_on(disk.clone(), scenario.segment_bytes)
            .commit_interval(scenario.commit_interval)
            .memory_limit_bytes(scenario.memory_limit_bytes);
        let builder = if scenario.keeps_events { builder.store() } else { builder };
        state.fail_next_commit(None);
        match Assembly::new(builder, Mode::ToEnd, state.open(STATE)?) {
            Ok(assembly) => run(Process::of(assembly), &world, &state)?,
            Err(error) if runs_left == 0 => return Err(error.into()),
            Err(_) => {}
        }
        let world = &mut *world.lock();
        if world.crash.take() == Some(Crash::PowerCut) || runs_left == 0 {
            world.media.lose_power(&mut world.env);
        }
    }
    check(&world.lock(), max_files.get() < HOSTS.len())
}

/// Steps the process until it ends or crashes.
fn run(mut process: Process, world: &Shared, state: &MemoryState) -> Result<(), Failure> {
    for _ in 0..MAX_STEPS {
        if process.has_ended() || world.lock().crash.is_some() {
            return Ok(());
        }
        let next = process.next_step().ok_or("every worker waits for another")?;
        let now = world.lock().env.monotonic;
        world.lock().env.monotonic = next.max(now);
        process.step(world, state);
    }
    Err("the run does not end".into())
}

fn check(world: &World, may_overflow: bool) -> Result<(), Failure> {
    let files =
        world.media.names.iter().filter(|(path, entry)| path.starts_with("/out") && **entry != Entry::Folder);
    let mut paths = Vec::from_iter(files.map(|(path, _)| path));
    // A live file has the latest events.
    paths.sort_by_key(|path| path.ends_with("events"));
    let (mut all, mut last_of_host) = (Vec::new(), BTreeMap::new());
    for path in paths {
        let name = path.to_string_lossy();
        for line in str::from_utf8(world.media.bytes(path))?.lines() {
            let number = line.parse().map_err(|_| format!("{name} has the line {line:?}"))?;
            let host = host_of(number);
            let is_in_place = match name.starts_with("/out/_overflow") {
                true => may_overflow || host == BLOCKED,
                false => {
                    path.starts_with(Path::new("/out").join(host))
                        && last_of_host.insert(host, number) < Some(number)
                }
            };
            if !is_in_place {
                return Err(format!("{number} is out of place in {name}").into());
            }
            all.push(number);
        }
    }
    all.sort_unstable();
    if all.iter().copied().eq(0..EVENTS) { Ok(()) } else { Err(format!("the files hold {all:?}").into()) }
}

#[test]
fn each_event_is_in_its_file_once() {
    for seed in 0..300 {
        assert_eq!(simulate(seed).map_err(|failure| failure.to_string()), Ok(()), "seed {seed}");
    }
}
