use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use fishweir::store::{
    JobCounts, JobError, JobRun, JobStatus, Jobs, Outcome, StateError, StateReader, Trigger,
};
use fishweir_config::Config;

use crate::args::StateArgs;
use crate::exit::{Exit, usage};
use crate::output::Column::{Left, Right};
use crate::output::text::{count, local_time};
use crate::output::{Out, Table, Verbosity, say};
use crate::signals::StopSignals;
use crate::watch;

const EXAMPLES: &str = "\
Examples:
  fishweir jobs                                    Each job's schedule, next run and last run
  fishweir jobs --check                            The same; exits 1 if a job's last run failed
  fishweir jobs history audit                      Its last 100 runs and skipped firings
  fishweir jobs run audit --config fishweir.toml   Run it now, and wait for the result";

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// List the scheduled jobs, show one's history, or run one now
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct JobsCommand {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    state: StateArgs,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    json: bool,
    /// Exit 1 if the last run of any job failed
    #[arg(long)]
    check: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show a job's last 100 runs and skipped firings, oldest first
    #[command(after_help = "Examples:\n  fishweir jobs history audit")]
    History {
        /// The job
        name: String,
    },
    /// Run a job now, in the running pipeline or else here, and exit 1 if it fails
    #[command(after_help = "Examples:\n  fishweir jobs run audit --config fishweir.toml")]
    Run {
        /// The job
        name: String,
    },
}

impl JobsCommand {
    pub(super) fn run(self) -> Result<Exit> {
        let (config, state_dir) = self.state.load()?;
        match &self.action {
            None => self.list(&config, &state_dir),
            Some(Action::History { name }) => self.history(&Jobs::open(state_dir)?, name),
            Some(Action::Run { name })
                if StateReader::open(&state_dir).is_ok_and(|state| state.is_running()) =>
            {
                self.request(&Jobs::open(state_dir)?, name)
            }
            Some(Action::Run { name }) => self.run_here(config, &state_dir, name),
        }
    }

    fn list(&self, config: &Config, state_dir: &Path) -> Result<Exit> {
        let configured = || config.sources.iter().filter_map(|source| Some((source.job_name()?, source)));
        let mut jobs = match Jobs::open(state_dir) {
            Err(StateError::Missing { .. }) if configured().next().is_some() => Vec::new(),
            opened => opened?.list()?,
        };
        for (name, source) in configured() {
            if jobs.iter().all(|job| job.name != name) {
                let mut job = JobStatus::default();
                (job.name, job.record.schedule) =
                    (name.to_owned(), source.schedule().unwrap_or_default().to_owned());
                jobs.push(job);
            }
        }
        if self.json {
            Out::print_json(&jobs)?;
        } else if jobs.is_empty() {
            say("There are no jobs");
        } else {
            Out::print(|out| out.table(&table(&jobs)))?;
        }
        Ok(Exit::done_if(!self.check || jobs.iter().all(|job| job.outcome() != Some(Outcome::Failed))))
    }

    fn history(&self, jobs: &Jobs, name: &str) -> Result<Exit> {
        let runs = jobs.history(name).map_err(usage_if_unknown)?;
        if self.json {
            return Out::print_json(runs.iter().rev()).map(|()| Exit::Done);
        }
        let mut table = Table::new(&[
            Left("STARTED"),
            Left("TRIGGER"),
            Left("OUTCOME"),
            Right("TOOK"),
            Right("EVENTS"),
            Left("MESSAGE"),
        ]);
        for run in runs.iter().rev() {
            let took =
                run.ended.filter(|_| run.outcome != Outcome::Skipped).map(|end| end.since(run.started));
            table.row(&[
                &local_time(run.started),
                &run.trigger.as_str(),
                &run.outcome.as_str(),
                &took.map(|took| format!("{:.1} s", took.as_secs_f64())).unwrap_or_default(),
                &run.counts.events,
                &message(run),
            ]);
        }
        Out::print(|out| out.table(&table))?;
        Ok(Exit::Done)
    }

    fn request(&self, jobs: &Jobs, name: &str) -> Result<Exit> {
        let before = jobs.get(name).map_err(usage_if_unknown)?;
        jobs.request_run(name)?;
        let waits =
            if before.outcome() == Some(Outcome::Running) { ", after the run that is under way" } else { "" };
        say(format_args!(
            "fishweir: the running pipeline will run {name}{waits}; Ctrl-C stops only this wait"
        ));
        let last = before.record.last_run.map_or(0, |run| run.number);
        let is_requested = |run: &JobRun| run.number > last && run.trigger == Trigger::Request;
        let run = loop {
            let is_active = jobs.get(name)?.active;
            match jobs.history(name)?.into_iter().rfind(is_requested) {
                Some(run) if run.outcome != Outcome::Running => break run,
                None if !is_active => {
                    anyhow::bail!("the pipeline stopped first; it will run {name} when it starts again")
                }
                _ => thread::sleep(POLL_INTERVAL),
            }
        };
        let why = run.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
        say(format_args!(
            "{name}: {}, with {}{why}",
            run.outcome.as_str(),
            count(run.counts.events, "event")
        ));
        if self.json {
            Out::print(|out| out.json(&run))?;
        }
        Ok(Exit::done_if(run.outcome == Outcome::Succeeded && run.counts.gaps == 0))
    }

    fn run_here(&self, mut config: Config, state_dir: &Path, name: &str) -> Result<Exit> {
        config.retain_sources(|source| source.job_name() == Some(name));
        if config.sources.is_empty() {
            return Err(usage(format_args!(
                "no pipeline is running, so give a --config that has a job called {name:?}"
            )));
        }
        let signals = StopSignals::install()?;
        let exit = watch::run_to_end(config.builder(state_dir)?, &config, Verbosity::Normal, &signals)?;
        if self.json {
            let run = Jobs::open(state_dir)?.get(name)?.record.last_run;
            Out::print(|out| out.json(&run))?;
        }
        Ok(exit)
    }
}

/// A name that no job has is wrong usage.
fn usage_if_unknown(error: JobError) -> anyhow::Error {
    if matches!(error, JobError::Unknown(_)) { usage(error) } else { error.into() }
}

fn message(run: &JobRun) -> String {
    let message = run.message.as_deref().unwrap_or_default();
    match run.counts {
        JobCounts { skipped: firings @ 1.., .. } => format!("{}: {message}", count(firings, "firing")),
        _ => message.to_owned(),
    }
}

pub(super) fn table(jobs: &[JobStatus]) -> Table {
    let mut table = Table::new(&[
        Left("JOB"),
        Left("KIND"),
        Left("SCHEDULE (UTC)"),
        Left("NEXT RUN"),
        Left("LAST RUN"),
        Left("OUTCOME"),
        Right("EVENTS"),
        Left("MESSAGE"),
    ]);
    for JobStatus { name, retrying, record, .. } in jobs {
        let last = record.last_run.as_ref();
        table.row(&[
            name,
            &record.kind,
            &record.schedule,
            &record.next_run.map_or("not scheduled".to_owned(), |time| local_time(time).to_string()),
            &last.map_or("never".to_owned(), |run| local_time(run.started).to_string()),
            &if retrying.is_some() { "retrying" } else { last.map_or("", |run| run.outcome.as_str()) },
            &last.map_or(0, |run| run.counts.events),
            &retrying.clone().or_else(|| last.map(message)).unwrap_or_default(),
        ]);
    }
    table
}
