//! One seed from start to end: faults, then time to converge with none, then the oracle's check.

use std::collections::BTreeSet;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use fishweir_event::source::Mode;
use fishweir_event::{Batch, Metadata, Receipt, StreamId, Verdict};
use fishweir_files::SOURCE_PREFIX;
use fishweir_store::{Ledger, Segments};
use parking_lot::Mutex;

use crate::database::Database;
use crate::disk::{SimulatedDisk, SyncSite};
use crate::env::Env;
use crate::family::Family;
use crate::oracle::{self, PUSHED};
use crate::process::Process;
use crate::scenario::{STATE, Scenario};
use crate::volume::NODE;
use crate::world::{Crash, Shared, World};

/// How soon after the last fault everything must be committed.
const CONVERGENCE: Duration = Duration::from_mins(10);
/// More steps than this in one wait are a busy loop.
const MAX_STEPS: usize = 20_000;
const DAY_NS: i64 = 86_400_000_000_000;

pub(crate) type Failure = Box<dyn Error>;

/// One run, which its seed decides.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Simulation {
    seed: u64,
    is_traced: bool,
    skipped_sync: Option<SyncSite>,
}

/// What came of a [`Simulation`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The promise that was broken, if any was.
    pub failure: Option<String>,
    /// Everything that happened, one line each, if it was asked for.
    pub trace: String,
    /// The lines that each destination ended up with.
    pub lines: u64,
    /// How often the process was killed.
    pub kills: u64,
    /// How often the power was cut.
    pub power_cuts: u64,
}

impl Simulation {
    /// The run of `seed`.
    pub fn new(seed: u64) -> Self {
        Self { seed, is_traced: false, skipped_sync: None }
    }

    /// Keeps a trace, which changes nothing else.
    pub fn traced(self) -> Self {
        Self { is_traced: true, ..self }
    }

    /// Makes every sync at `site` do nothing.
    pub fn without_sync(self, site: SyncSite) -> Self {
        Self { skipped_sync: Some(site), ..self }
    }

    /// Runs it to the end, or to the first broken promise.
    pub fn run(self) -> Outcome {
        let world = World::new(Env::new(self.seed, self.is_traced), self.skipped_sync);
        let (scenario, world) = (world.scenario, Arc::new(Mutex::new(world)));
        let mut outcome = Outcome::default();
        let result = Database::new(self.skipped_sync).map_err(Failure::from).and_then(|database| {
            let (world, outcome, acknowledged) = (&world, &mut outcome, Arc::default());
            Run { world, scenario, database, process: None, pushed: 0, acknowledged, outcome }.simulate()
        });
        let trace = world.lock().env.trace.take().unwrap_or_default();
        Outcome { failure: result.err().map(|failure| failure.to_string()), trace, ..outcome }
    }
}

struct Run<'a> {
    world: &'a Shared,
    scenario: Scenario,
    database: Database,
    process: Option<Process>,
    pushed: u64,
    acknowledged: Arc<Mutex<BTreeSet<u64>>>,
    outcome: &'a mut Outcome,
}

impl Run<'_> {
    fn simulate(mut self) -> Result<(), Failure> {
        // Rotations from before a pattern's first sync are history, and are skipped on purpose.
        let any_rotates_first = self.world.lock().families.iter().any(Family::rotates_first);
        if self.scenario.names_live_logs || any_rotates_first {
            self.world.lock().prepare_logs(Family::write_some);
            self.world.lock().stop_faults();
            self.run_to_end()?;
        }
        if any_rotates_first {
            self.world.lock().prepare_logs(Family::rotate);
            self.run_to_end()?;
        }
        for _ in 0..self.scenario.actions {
            self.world.lock().faults_off = false;
            self.act()?;
        }
        let converged = self.converge()?;

        // Neither a stop, a power cut nor another run may take anything away or add to it.
        if let Some(process) = &self.process {
            process.monitor.stopper().stop();
            self.wait_for_end()?;
        }
        self.world.lock().crash = Some(Crash::PowerCut);
        self.recover()?;
        self.run_to_end()?;
        let state = self.database.current.open(STATE)?;
        self.outcome.lines = oracle::check(self.world, &state, self.segments(), &self.acknowledged.lock())?;
        let (before, after) = (converged.totals(), state.ledger().totals());
        if (before.read, before.delivered) != (after.read, after.delivered) {
            return Err(format!("it had not converged: {before:?} became {after:?}").into());
        }
        Ok(())
    }

    /// Does one thing to the logs, the machine or the process, and lets some time pass.
    fn act(&mut self) -> Result<(), Failure> {
        let mut guard = self.world.lock();
        let world = &mut *guard;
        if world.families.iter().any(Family::is_overwritten_in_place) {
            let saved = self.database.current.open(STATE)?.load(&format!("{SOURCE_PREFIX}{NODE}"))?;
            let rows =
                saved.checkpoints.iter().filter(|it| it.row.offset == it.row.size && !it.state.is_empty());
            let placed = rows.filter(|it| it.row.holder.as_str() != "gone");
            world.logs.committed = placed.map(|it| (it.row.file.to_string(), it.row.size)).collect();
        }
        world.change_logs();
        let env = &mut world.env;
        // Only their times tell an unfinished copy from an earlier generation.
        if env.one_in(self.scenario.clock_step_odds) && !world.families.iter().any(Family::is_copying) {
            let step_ns = env.pick(&[-2 * DAY_NS, -DAY_NS / 7, 3_000_000_000, 2 * DAY_NS]);
            env.stepped_ns += step_ns;
            env.trace("clock", format_args!("steps by {} s", step_ns / 1_000_000_000));
            if step_ns < 0 {
                world.logs.note_clock_going_back();
            }
        }
        if env.one_in(self.scenario.full_disk_odds) || (world.media.room_bytes.is_some() && env.one_in(5)) {
            world.media.room_bytes = world.media.room_bytes.xor(Some(env.pick(&[0, 50, 500])));
            env.trace("disk", format_args!("has room for {:?}", world.media.room_bytes));
        }
        let [starts, stops, pushes, converges, stalls] = [2, 25, 2, 150, 4].map(|odds| env.one_in(odds));
        let longest_us = env.pick(&[50, 3000, self.scenario.pause_ms * 1000]);
        let until = env.monotonic + Duration::from_micros(env.rng.u64(..longest_us));
        let steps = if stalls { env.rng.usize(..6) } else { 60 };
        world.families.iter_mut().for_each(|family| family.finish_overdue(until, &mut world.logs, env));
        drop(guard);

        match &mut self.process {
            _ if converges => return self.converge().map(drop),
            None if starts => self.start(self.scenario.mode)?,
            None => {}
            Some(process) if stops => process.monitor.stopper().stop(),
            Some(_) if pushes => self.push(),
            Some(process) => {
                process.pusher = process.pusher.take().filter(|_| self.scenario.mode == Mode::Follow)
            }
        }
        self.process.iter_mut().for_each(|process| process.is_fault_free = false);
        self.advance(until, steps)?;
        self.process.iter().try_for_each(|process| self.scenario.limits.check(&process.monitor.status()))?;
        let monotonic = &mut self.world.lock().env.monotonic;
        *monotonic = until.max(*monotonic);
        Ok(())
    }

    fn push(&mut self) {
        let Some(pusher) = self.process.as_ref().and_then(|process| process.pusher.as_ref()) else { return };
        let (mut batch, numbers) = (Batch::new(), self.pushed..self.pushed + 2);
        batch.begin_run(StreamId(1), Arc::new(Metadata::new(NODE, "push", "push")));
        let now = self.world.lock().env.now().wall;
        numbers.clone().for_each(|number| batch.push(number, now, format!("{PUSHED}{number}").as_bytes()));
        self.world.lock().env.trace("push", format_args!("{numbers:?}"));
        if let Some(routing) = &mut self.world.lock().routing {
            numbers.clone().for_each(|number| routing.note_pushed(number));
        }
        self.pushed = numbers.end;
        let acknowledged = self.acknowledged.clone();
        let hear =
            move |verdict| acknowledged.lock().extend(numbers.filter(|_| verdict == Verdict::Committed));
        // A refusal reaches the receipt too.
        let _ = pusher.try_send_batch(&batch, Some(Receipt::new(hear)));
    }

    fn start(&mut self, mode: Mode) -> Result<(), Failure> {
        self.database.write_back()?;
        self.world.lock().logs.note_restart();
        let started = Process::start(self.world, &self.database.current, mode);
        if self.world.lock().crash.is_some() {
            drop(started);
            return self.recover();
        }
        self.process = Some(started?);
        Ok(())
    }

    /// Steps the process until it has nothing to do before `until`. Says whether `steps` were enough.
    fn advance(&mut self, until: Duration, steps: usize) -> Result<bool, Failure> {
        for _ in 0..steps {
            let Some(process) = &mut self.process else { return Ok(true) };
            let mut world = self.world.lock();
            let now = world.env.monotonic;
            let Some(next) = process.next_step().filter(|next| *next <= until.max(now)) else {
                return Ok(true);
            };
            world.env.monotonic = next.max(now);
            drop(world);
            process.step(self.world, &self.database.current);
            if self.world.lock().crash.is_some() {
                self.recover()?;
            } else if let Some(process) = self.process.take_if(|process| process.has_ended()) {
                let error = process.monitor.conclude(Duration::ZERO).err().map(|error| error.to_string());
                self.world.lock().env.trace("process", format_args!("ends; error: {error:?}"));
                // The only error that faults may cause is giving up on a disk that is full or keeps failing.
                let is_allowed = |error: &str| {
                    let causes = ["gave up", "free some space", "cannot be measured"];
                    !process.is_fault_free && causes.iter().any(|cause| error.contains(cause))
                };
                if let Some(error) = error.filter(|error| !is_allowed(error)) {
                    return Err(format!("the run failed: {error}").into());
                }
            }
        }
        Ok(false)
    }

    /// Drops the process that has crashed, and verifies the state that it left.
    fn recover(&mut self) -> Result<(), Failure> {
        self.process = None;
        let mut guard = self.world.lock();
        let world = &mut *guard;
        let (crash, were_faults_off) = (world.crash.take(), std::mem::replace(&mut world.faults_off, true));
        world.env.trace("process", format_args!("ends: {crash:?}"));
        if crash == Some(Crash::PowerCut) {
            world.media.lose_power(&mut world.env);
            self.database.lose_power()?;
            self.outcome.power_cuts += 1;
        } else {
            self.outcome.kills += 1;
        }
        drop(guard);
        let report = self.database.current.verify(self.segments())?;
        self.world.lock().faults_off = were_faults_off;
        if !report.is_sound() || !report.notices.is_empty() {
            return Err(format!("verify found damage: {report:?}").into());
        }
        Ok(())
    }

    fn segments(&self) -> Segments {
        Segments::on(Arc::new(SimulatedDisk(self.world.clone())), STATE)
    }

    /// Stops the faults, and gives the pipeline the time that it is allowed. One that follows is not
    /// restarted.
    fn converge(&mut self) -> Result<Ledger, Failure> {
        self.world.lock().stop_faults();
        if self.scenario.mode == Mode::ToEnd {
            self.wait_for_end()?;
            self.run_to_end()?;
        } else {
            self.wait()?;
            if self.process.is_none() {
                self.start(Mode::Follow)?;
                self.wait()?;
            }
        }
        self.world.lock().logs.note_catching_up();
        Ok(self.database.current.open(STATE)?.ledger().clone())
    }

    /// Lets [`CONVERGENCE`] pass, or the process end. Workers wake ever later, which spares most polls.
    fn wait(&mut self) -> Result<(), Failure> {
        let (start, mut waited) = (self.world.lock().env.monotonic, Duration::ZERO);
        let (mut read, mut busy) = (0, Duration::ZERO);
        while self.process.is_some() && waited < CONVERGENCE {
            if !self.advance(start + waited + Duration::from_millis(20), MAX_STEPS)? {
                return Err("it is busy for ever".into());
            }
            let Some(next) = self.process.as_ref().and_then(Process::next_step) else { break };
            // A throttled source reads only a little each time that it wakes.
            let now_read = self.process.as_ref().map_or(0, |it| it.monitor.status().ledger.totals().read);
            if std::mem::replace(&mut read, now_read) != now_read {
                busy = waited;
            }
            waited = (next - start).max(waited * 2 - busy).min(CONVERGENCE);
            let monotonic = &mut self.world.lock().env.monotonic;
            *monotonic = (start + waited).max(*monotonic);
        }
        Ok(())
    }

    fn wait_for_end(&mut self) -> Result<(), Failure> {
        self.process.iter_mut().for_each(|process| process.pusher = None);
        let until = self.world.lock().env.monotonic + CONVERGENCE;
        self.advance(until, MAX_STEPS)?;
        self.process.as_ref().map_or(Ok(()), |_| Err("the run does not end".into()))
    }

    fn run_to_end(&mut self) -> Result<(), Failure> {
        self.start(Mode::ToEnd)?;
        self.wait_for_end()
    }
}
