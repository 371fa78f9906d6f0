//! Measurements that share one costly preparation, such as a large store, and have no peer.

mod cat;
mod inspect;
mod library;

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::measure::Sample;
use crate::process::run_to_end;
use crate::report;

pub(crate) struct Suite {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) run: fn(&Bench<'_>) -> Result<()>,
}

pub(crate) const SUITES: &[Suite] = &[
    Suite { name: "cat", about: "`cat` with each filter on a store of 10 GB; needs zstd", run: cat::run },
    Suite {
        name: "inspect",
        about: "each inspecting command, with 100,000 files and feeds",
        run: inspect::run,
    },
    Suite { name: "library", about: "a closure, pulling, pushing and draining a queue", run: library::run },
];

pub(crate) struct Bench<'a> {
    pub(crate) fishweir: &'a Path,
    /// An empty folder.
    pub(crate) folder: &'a Path,
    pub(crate) runs: u32,
    pub(crate) scale: f64,
}

impl Bench<'_> {
    fn scaled(&self, count: u64) -> u64 {
        (count as f64 * self.scale).ceil() as u64
    }

    /// A line for the shell, run in the folder, with `fishweir` in `$F`.
    fn shell(&self, line: &str) -> Command {
        let mut command = Command::new("bash");
        let script = format!("set -o pipefail; F=$0; cd \"$1\"; export FISHWEIR_STATE=state; {line}");
        command.arg("-c").arg(script).arg(self.fishweir).arg(self.folder);
        command
    }

    /// Times a line for the shell, and returns how many lines it printed.
    fn time_shell(&self, line: &str) -> Result<u64> {
        let command = self.shell(&format!("{line} | wc -l >count"));
        let name = line.replace("$F ", "").replace('|', "\\|");
        self.time(&name, None, || run_to_end(&command).map(Sample::new))?;
        Ok(std::fs::read_to_string(self.folder.join("count"))?.trim().parse()?)
    }

    /// Prints the row of `measure`, which handles `events` each time.
    fn time(
        &self,
        name: &str,
        events: Option<u64>,
        mut measure: impl FnMut() -> Result<Sample>,
    ) -> Result<()> {
        let samples = (0..self.runs).map(|_| measure()).collect::<Result<Vec<_>>>()?;
        println!("{}", report::suite_row(name, &samples, events));
        Ok(())
    }
}
