//! Measurements that share one costly preparation, such as a large store, or that need several outputs.

mod cat;
mod inspect;
mod journal;
pub(crate) mod kubernetes;
mod library;
pub(crate) mod neighbour;
mod query;
mod route_labels;
mod rules;
mod servers;
mod templates;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::measure::Sample;
use crate::process::run_to_end;
use crate::tools::Tool;
use crate::{data, report};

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
    Suite {
        name: kubernetes::NAME,
        about: "a node of 110 pods with rotation and churn, left alone and killed",
        run: kubernetes::run,
    },
    Suite {
        name: "journal",
        about: "a systemd journal, beside `journalctl -o export` alone; needs systemd-journal-remote",
        run: journal::run,
    },
    Suite {
        name: "library",
        about: "a closure, pulling, pushing, logging and draining a queue",
        run: library::run,
    },
    Suite {
        name: "rules",
        about: "JSON lines through a filter, a set field and two routes",
        run: rules::run,
    },
    Suite {
        name: "route-labels",
        about: "two files, with and without routes on labels",
        run: route_labels::run,
    },
    Suite {
        name: "templates",
        about: "one log into 10 templated files, and into 5,000",
        run: templates::run,
    },
    Suite {
        name: neighbour::NAME,
        about: "a flood beside a busy program, with and without the governor",
        run: neighbour::run,
    },
    Suite {
        name: "servers",
        about: "a log to Elasticsearch, Loki and OTLP",
        run: servers::beside_fluent_bit,
    },
    Suite { name: "distant", about: "the same, with 50 ms added to each reply", run: servers::distant },
    Suite { name: "outage", about: "the same, with the server down for 5 s", run: servers::outage },
    Suite { name: "query", about: "a top ten of 10 million stored events; needs jq", run: query::run },
];

/// A name, and how to measure it once and check its output.
type Contender<'a> = (&'a str, &'a dyn Fn() -> Result<Sample>);

pub(crate) struct Bench<'a> {
    pub(crate) fishweir: &'a Path,
    /// An empty folder.
    pub(crate) folder: &'a Path,
    pub(crate) runs: u32,
    pub(crate) scale: f64,
    /// The other tools that are wanted and installed.
    pub(crate) peers: &'a [Tool],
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
        println!("{}", report::suite_row(name, "", &samples, &[], events));
        Ok(())
    }

    /// A folder that [`compare`](Self::compare) empties before each measurement.
    fn trial_folder(&self) -> PathBuf {
        self.folder.join("trial")
    }

    /// Times `ingest` in the trial folder.
    fn ingest(&self, config: &str) -> Result<Sample> {
        std::fs::write(self.trial_folder().join("config"), config)?;
        run_to_end(&self.shell("cd trial && exec $F ingest --config config")).map(Sample::new)
    }

    /// Lets `contenders` take turns, and prints their rows with each one's time as a multiple of the first's.
    fn compare(&self, name: &str, events: u64, contenders: &[Contender<'_>]) -> Result<()> {
        let mut samples = vec![Vec::new(); contenders.len()];
        for round in 0..self.runs as usize {
            for turn in round..round + contenders.len() {
                let index = turn % contenders.len();
                let (tool, measure) = contenders[index];
                data::make_empty(&self.trial_folder())?;
                // What the last run left unwritten must not be charged to this one.
                nix::unistd::sync();
                samples[index].push(measure().with_context(|| tool.to_owned())?);
            }
        }
        for (index, (tool, _)) in contenders.iter().enumerate() {
            let first = if index > 0 { &samples[0][..] } else { &[] };
            println!("{}", report::suite_row(name, tool, &samples[index], first, Some(events)));
        }
        Ok(())
    }
}
