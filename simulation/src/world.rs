//! Everything outside the process.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::disk::SyncSite;
use crate::env::Env;
use crate::family::Family;
use crate::ids::Ids;
use crate::logs::Logs;
use crate::media::Media;
use crate::routes::Routing;
use crate::scenario::Scenario;

pub(crate) type Shared = Arc<Mutex<World>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Crash {
    /// The process ends, and the kernel keeps what it wrote.
    Kill,
    PowerCut,
}

pub(crate) struct World {
    pub(crate) env: Env,
    pub(crate) scenario: Scenario,
    pub(crate) logs: Logs,
    pub(crate) families: Vec<Family>,
    pub(crate) ids: Ids,
    pub(crate) media: Media,
    /// Present if the scenario is routed.
    pub(crate) routing: Option<Routing>,
    pub(crate) skipped_sync: Option<SyncSite>,
    /// While it is set, no fault is injected and no log changes.
    pub(crate) faults_off: bool,
    /// Once it is set, nothing that the process does has any effect.
    pub(crate) crash: Option<Crash>,
    /// How many more changes to the logs may come between two system calls of the source.
    pub(crate) races_left: usize,
}

impl World {
    pub(crate) fn new(mut env: Env, skipped_sync: Option<SyncSite>) -> Self {
        let scenario = Scenario::new(&mut env);
        env.trace("seed", format_args!("{scenario:?}"));
        let mut logs = Logs::new(scenario);
        let families = (b'a'..)
            .take(scenario.families)
            .map(|letter| Family::new(letter.into(), scenario, &mut logs, &mut env))
            .collect();
        let (ids, media, races_left) = (Ids::default(), Media::new(), scenario.actions);
        let routing = scenario.is_routed.then(|| Routing::new(scenario, env.rng.get_seed()));
        Self {
            env,
            scenario,
            logs,
            families,
            ids,
            media,
            routing,
            skipped_sync,
            faults_off: false,
            crash: None,
            races_left,
        }
    }

    /// Whether a fault with these odds happens now.
    pub(crate) fn injects_fault(&mut self, odds: u32) -> bool {
        !self.faults_off && self.env.one_in(odds)
    }

    /// Has a program write, or a rotation take its next step.
    pub(crate) fn change_logs(&mut self) {
        let family = self.env.rng.usize(..self.families.len());
        self.families[family].act(&mut self.logs, &mut self.env);
    }

    /// Does `act` to each log that the pipeline is to see rotate before any fault.
    pub(crate) fn prepare_logs(&mut self, act: fn(&mut Family, &mut Logs, &mut Env)) {
        let known = self.families.iter_mut().filter(|family| family.rotates_first());
        known.for_each(|family| act(family, &mut self.logs, &mut self.env));
    }

    /// Crashes the process here, once in `odds` times.
    pub(crate) fn maybe_crash(&mut self, odds: u32) {
        if self.crash.is_none() && self.injects_fault(odds) {
            self.crash = Some(self.env.pick(&[Crash::Kill, Crash::PowerCut]));
        }
    }

    /// Begins a system call.
    pub(crate) fn begin_call(&mut self) -> io::Result<()> {
        self.env.monotonic += Duration::from_micros(10);
        self.crash.map_or(Ok(()), |_| Err(io::Error::other("the process has ended")))
    }

    /// Lets every line and rotation finish, and stops the faults.
    pub(crate) fn stop_faults(&mut self) {
        self.families.iter_mut().for_each(|family| family.finish(&mut self.logs, &mut self.env));
        (self.faults_off, self.media.room_bytes) = (true, None);
        self.logs.mark_recoverable();
        self.env.trace("world", format_args!("faults stop; the logs are {}", self.logs));
    }
}
