//! Watching a pipeline in the foreground, and saying how it ended.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, never, select};
use fishweir::{Builder, Mode, Notice, NoticeKind, Pipeline, Report};
use fishweir_config::{Config, DestinationConfig, SourceConfig};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::args::PipelineArgs;
use crate::exit::{Exit, usage};
use crate::output::{Progress, Verbosity, say, summary};
use crate::signals::Interrupts;

const REDRAW: Duration = Duration::from_millis(100);
/// With no bar to draw, only a pipeline that is stuck in stopping needs looking at.
const LOOK: Duration = Duration::from_secs(1);

pub(crate) struct Session<'a> {
    pub(crate) mode: Mode,
    pub(crate) verbosity: Verbosity,
    pub(crate) interrupts: &'a Interrupts,
}

/// Why watching ended.
pub(crate) enum Woken {
    Ended,
    Reload,
    Timer,
}

pub(crate) fn ingest(args: PipelineArgs) -> Result<Exit> {
    let interrupts = Interrupts::install().context("cannot handle signals")?;
    raise_descriptor_limit();
    let verbosity = args.verbosity();
    let (config, state_dir) = args.load()?;
    if config.sources.iter().any(SourceConfig::is_receiver) {
        return Err(usage(
            "a source that listens has no end, so `ingest` cannot finish it: use `fishweir run`",
        ));
    }
    drive(config.builder(&state_dir)?, &config, verbosity, &interrupts)
}

/// Runs what `builder`, which was made from `config`, describes to its end.
pub(crate) fn drive(
    builder: Builder,
    config: &Config,
    verbosity: Verbosity,
    interrupts: &Interrupts,
) -> Result<Exit> {
    let pipeline = builder.spawn_to_end()?;
    let stopper = pipeline.stopper();
    interrupts.stop_with(move || stopper.stop());
    let session = Session { mode: Mode::ToEnd, verbosity, interrupts };
    let has_bar = verbosity > Verbosity::Quiet && has_terminal_to_itself(config);
    session.watch(&pipeline, has_bar.then(Progress::new), &never(), &never());
    let state_dir = pipeline.state_dir().to_owned();
    session.conclude(session.finish(pipeline), &state_dir, &Report::default())
}

impl Session<'_> {
    /// Prints notices and draws the bar until the pipeline ends, a reload is asked for, or `timer` goes off.
    pub(crate) fn watch(
        &self,
        pipeline: &Pipeline,
        mut progress: Option<Progress>,
        reloads: &Receiver<()>,
        timer: &Receiver<Instant>,
    ) -> Woken {
        let notices = pipeline.notices().into_channel();
        let tick = if progress.is_some() { REDRAW } else { LOOK };
        loop {
            select! {
                recv(reloads) -> _ => return Woken::Reload,
                recv(timer) -> _ => return Woken::Timer,
                recv(notices) -> notice => match (notice, &progress) {
                    (Err(_), _) => return Woken::Ended,
                    (Ok(notice), _) if !self.shows(&notice) => {}
                    (Ok(notice), Some(progress)) => progress.suspend(|| summary::notice(&notice)),
                    (Ok(notice), None) => summary::notice(&notice),
                },
                default(tick) => if pipeline.wait_timeout(Duration::ZERO) {
                    return Woken::Ended;
                },
            }
            if let Some(progress) = &mut progress {
                progress.update(pipeline);
            }
        }
    }

    /// Waits for the pipeline, and prints what has not been printed of its notices.
    pub(crate) fn finish(&self, pipeline: Pipeline) -> Result<Report, fishweir::Error> {
        let late = pipeline.notices();
        let result = pipeline.wait();
        // What is stuck, such as a request to a server that has hung, is named only now.
        late.try_iter().filter(|notice| self.shows(notice)).for_each(|notice| summary::notice(&notice));
        let Some(report) = report_of(&result) else { return result };
        if !self.is_live() {
            summary::notices(report, self.verbosity);
        }
        // An error has been a notice too, but one among thousands may not have been kept.
        if let Err(error) = &result
            && !report.notices.contains(&Notice::new(NoticeKind::Failed, error.subject(), error.cause()))
        {
            say(format_args!("fishweir: {error}"));
        }
        result
    }

    /// Sums up the last pipeline, together with what `earlier` ones committed.
    pub(crate) fn conclude(
        &self,
        result: Result<Report, fishweir::Error>,
        state_dir: &Path,
        earlier: &Report,
    ) -> Result<Exit> {
        let Some(mut report) = report_of(&result).cloned() else { return Ok(result.map(|_| Exit::Done)?) };
        add(&mut report, earlier);
        let is_cut_short = self.mode == Mode::ToEnd && self.interrupts.has_come();
        if self.verbosity > Verbosity::Quiet && !report.output_closed {
            summary::totals(&report, self.mode, state_dir);
        }
        if is_cut_short {
            say("fishweir: interrupted; what was read is committed, and the next run goes on from there");
        }
        Ok(match &result {
            Err(error) => Exit::of(error),
            Ok(_) if self.interrupts.has_come() => Exit::done_if(!is_cut_short),
            Ok(report) => Exit::done_if(!report.has_failures()),
        })
    }

    fn is_live(&self) -> bool {
        self.mode == Mode::Follow || self.verbosity == Verbosity::Verbose
    }

    /// A safeguard explains why a run is slow, so it cannot wait for the end.
    fn shows(&self, notice: &Notice) -> bool {
        (self.is_live() || notice.kind == NoticeKind::Safeguard) && self.verbosity.shows(notice.kind)
    }
}

pub(crate) fn report_of(result: &Result<Report, fishweir::Error>) -> Option<&Report> {
    result.as_ref().map_or_else(fishweir::Error::report, Some)
}

/// Pipelines that follow one another read mostly the same files, so those are not added up.
pub(crate) fn add(total: &mut Report, part: &Report) {
    let files = total.files.max(part.files);
    total.add(part);
    total.files = files;
}

/// A bar would garble events that go to the terminal, directly or through a pipe, and lines typed at it.
fn has_terminal_to_itself(config: &Config) -> bool {
    let is_typed = config.sources.iter().any(SourceConfig::reads_stdin) && io::stdin().is_terminal();
    let is_printed = config.destinations.iter().any(DestinationConfig::is_stdout)
        && !std::fs::metadata("/dev/stdout").is_ok_and(|output| output.is_file());
    io::stderr().is_terminal() && !is_typed && !is_printed
}

/// More descriptors keep more rotated and deleted files within reach. Any number works.
pub(crate) fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
