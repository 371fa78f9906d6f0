//! Everything outside the process.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::dice::Dice;
use crate::disk::SyncSite;
use crate::family::Family;
use crate::ids::Ids;
use crate::logs::Logs;
use crate::media::Media;
use crate::scenario::Scenario;

pub(crate) type Shared = Arc<Mutex<World>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Crash {
    /// The process ends, and the kernel keeps what it wrote.
    Kill,
    PowerCut,
}

pub(crate) struct World {
    pub(crate) dice: Dice,
    pub(crate) scenario: Scenario,
    pub(crate) logs: Logs,
    pub(crate) families: Vec<Family>,
    pub(crate) ids: Ids,
    pub(crate) media: Media,
    pub(crate) skipped_sync: Option<SyncSite>,
    /// While it is set, no fault is injected and no log changes.
    pub(crate) is_calm: bool,
    /// Once it is set, nothing that the process does has any effect.
    pub(crate) crash: Option<Crash>,
    /// How many more actions may come between the source's own calls.
    pub(crate) races_left: usize,
}

impl World {
    pub(crate) fn new(mut dice: Dice, skipped_sync: Option<SyncSite>) -> Self {
        let scenario = Scenario::new(&mut dice);
        dice.note("seed", format_args!("{scenario:?}"));
        let mut logs = Logs::new(scenario);
        let families = (b'a'..)
            .take(scenario.families)
            .map(|letter| Family::new(letter.into(), scenario, &mut logs, &mut dice))
            .collect();
        let (media, races_left) = (Media::new(), scenario.actions);
        Self {
            dice,
            scenario,
            logs,
            families,
            ids: Ids::default(),
            media,
            skipped_sync,
            is_calm: false,
            crash: None,
            races_left,
        }
    }

    /// Whether a fault with these odds happens now.
    pub(crate) fn strikes(&mut self, odds: u32) -> bool {
        !self.is_calm && self.dice.one_in(odds)
    }

    /// Has a program write, or a rotation take its next step.
    pub(crate) fn change_logs(&mut self) {
        let family = self.dice.rng.usize(..self.families.len());
        self.families[family].act(&mut self.logs, &mut self.dice);
    }

    /// Does `act` to each log that the pipeline is to see rotate before any fault.
    pub(crate) fn prepare_logs(&mut self, act: fn(&mut Family, &mut Logs, &mut Dice)) {
        let known = self.families.iter_mut().filter(|family| family.is_known());
        known.for_each(|family| act(family, &mut self.logs, &mut self.dice));
    }

    /// Perhaps ends the process here.
    pub(crate) fn risk_crash(&mut self, odds: u32) {
        if self.crash.is_none() && self.strikes(odds) {
            self.crash = Some(self.dice.pick(&[Crash::Kill, Crash::PowerCut]));
        }
    }

    /// Begins a system call.
    pub(crate) fn enter(&mut self) -> io::Result<()> {
        self.dice.monotonic += Duration::from_micros(10);
        self.crash.map_or(Ok(()), |_| Err(io::Error::other("the process has ended")))
    }

    /// Lets every line and rotation finish, and stops the faults.
    pub(crate) fn calm_down(&mut self) {
        self.families.iter_mut().for_each(|family| family.finish(&mut self.logs, &mut self.dice));
        (self.is_calm, self.media.room_bytes) = (true, None);
        self.logs.owe_what_is_there();
        self.dice.note("world", format_args!("faults stop; the logs are {}", self.logs));
    }
}
