//! Running a pipeline in the foreground, for `ingest` and `run`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result};
use fishweir::console::RunningConsole;
use fishweir::{Builder, Mode, Notice, NoticeKind, Pipeline};
use fishweir_config::{Config, ConsoleAddress, DestinationConfig, SourceConfig};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::args::PipelineArgs;
use crate::commands::console;
use crate::exit::{Exit, usage};
use crate::output::{Progress, Verbosity, say, summary};
use crate::signals::Interrupts;

const REDRAW: Duration = Duration::from_millis(100);
/// With no bar to draw, only a pipeline that is stuck in stopping needs looking at.
const LOOK: Duration = Duration::from_secs(1);

pub(crate) fn run(args: PipelineArgs, mode: Mode, console_address: Option<ConsoleAddress>) -> Result<Exit> {
    let interrupts = Interrupts::install().context("cannot handle signals")?;
    raise_descriptor_limit();
    let verbosity = args.verbosity();
    let (config, state_dir) = args.load()?;
    if mode == Mode::ToEnd && config.sources.iter().any(SourceConfig::is_receiver) {
        return Err(usage(
            "a source that listens has no end, so `ingest` cannot finish it: use `fishweir run`",
        ));
    }
    let builder = config.builder(&state_dir)?;
    // First, so that nothing is read if it cannot start.
    let console = (mode == Mode::Follow && (console_address.is_some() || config.console.is_some()))
        .then(|| console::start(console_address, config.console.clone().unwrap_or_default(), &state_dir))
        .transpose()?;
    drive(builder, &config, mode, verbosity, &interrupts, console.as_ref())
}

/// Runs what `builder`, which was made from `config`, describes.
pub(crate) fn drive(
    builder: Builder,
    config: &Config,
    mode: Mode,
    verbosity: Verbosity,
    interrupts: &Interrupts,
    console: Option<&RunningConsole>,
) -> Result<Exit> {
    let pipeline = if mode == Mode::Follow { builder.spawn()? } else { builder.spawn_to_end()? };
    interrupts.stop_with(pipeline.stopper());

    let state_dir = pipeline.state_dir().to_owned();
    if mode == Mode::Follow && verbosity > Verbosity::Quiet {
        say(format_args!("fishweir: following until Ctrl-C or SIGTERM; state is in {}", state_dir.display()));
        console.into_iter().for_each(console::announce);
    }
    let is_live = mode == Mode::Follow || verbosity == Verbosity::Verbose;
    let has_bar = mode == Mode::ToEnd && verbosity > Verbosity::Quiet && has_terminal_to_itself(config);
    // A safeguard explains why a run is slow, so it cannot wait for the end.
    let shows = |it: &Notice| (is_live || it.kind == NoticeKind::Safeguard) && verbosity.shows(it.kind);
    watch(&pipeline, has_bar.then(Progress::new), shows);

    let late = pipeline.notices();
    let result = pipeline.wait();
    // What is stuck, such as a request to a server that has hung, is named only now.
    late.try_iter().filter(shows).for_each(|notice| summary::notice(&notice));
    let report = match &result {
        Ok(report) => report,
        Err(error) => match error.report() {
            Some(report) => report,
            None => return Ok(result.map(|_| Exit::Done)?),
        },
    };
    if !is_live {
        summary::notices(report, verbosity);
    }
    // An error has been a notice too, but one among thousands may not have been kept.
    if let Err(error) = &result
        && !report.notices.contains(&Notice::new(NoticeKind::Failed, error.subject(), error.cause()))
    {
        say(format_args!("fishweir: {error}"));
    }
    let is_cut_short = mode == Mode::ToEnd && interrupts.has_come();
    if verbosity > Verbosity::Quiet && !report.output_closed {
        summary::totals(report, mode, &state_dir);
    }
    if is_cut_short {
        say("fishweir: interrupted; what was read is committed, and the next run goes on from there");
    }
    Ok(match &result {
        Err(error) => Exit::of(error),
        Ok(_) if interrupts.has_come() => Exit::done_if(!is_cut_short),
        Ok(report) => Exit::done_if(!report.has_failures()),
    })
}

/// Prints notices and draws the bar until the pipeline ends.
fn watch(pipeline: &Pipeline, mut progress: Option<Progress>, shows: impl Fn(&Notice) -> bool) {
    let notices = pipeline.notices();
    let tick = if progress.is_some() { REDRAW } else { LOOK };
    loop {
        match notices.recv_timeout(tick) {
            Ok(notice) if shows(&notice) => match &progress {
                Some(progress) => progress.suspend(|| summary::notice(&notice)),
                None => summary::notice(&notice),
            },
            Ok(_) => {}
            Err(error) if error.is_disconnected() || pipeline.wait_timeout(Duration::ZERO) => return,
            Err(_) => {}
        }
        if let Some(progress) = &mut progress {
            progress.update(pipeline);
        }
    }
}

/// A bar would garble events that go to the terminal, directly or through a pipe, and lines typed at it.
fn has_terminal_to_itself(config: &Config) -> bool {
    let is_typed = config.sources.iter().any(SourceConfig::reads_stdin) && io::stdin().is_terminal();
    let is_printed = config.destinations.iter().any(DestinationConfig::is_stdout)
        && !std::fs::metadata("/dev/stdout").is_ok_and(|output| output.is_file());
    io::stderr().is_terminal() && !is_typed && !is_printed
}

/// More descriptors keep more rotated and deleted files within reach. Any number works.
fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
