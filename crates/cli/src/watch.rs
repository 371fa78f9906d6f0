//! Watching a pipeline in the foreground, and saying how it ended.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, never, select};
use fishweir::{Builder, Mode, Notice, NoticeKind, Pipeline, Report};
use fishweir_config::{Config, DestinationConfig, SourceConfig};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::exit::Exit;
use crate::output::{Progress, Verbosity, say, summary};
use crate::signals::StopSignals;

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
/// With no bar to draw, polling only has to notice a pipeline that is stuck while stopping.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Watcher<'a> {
    pub(crate) mode: Mode,
    pub(crate) verbosity: Verbosity,
    pub(crate) signals: &'a StopSignals,
}

/// Why watching ended.
pub(crate) enum WatchEnd {
    Ended,
    Reload,
    Timer,
}

/// Runs a pipeline to its end and prints the summary. `builder` was made from `config`.
pub(crate) fn run_to_end(
    builder: Builder,
    config: &Config,
    verbosity: Verbosity,
    signals: &StopSignals,
) -> Result<Exit> {
    let pipeline = builder.spawn_to_end()?;
    let stopper = pipeline.stopper();
    signals.stop_with(move || stopper.stop());
    let watcher = Watcher { mode: Mode::ToEnd, verbosity, signals };
    let has_bar = verbosity > Verbosity::Quiet && has_terminal_to_itself(config);
    watcher.watch(&pipeline, has_bar.then(Progress::new), &never(), &never());
    let state_dir = pipeline.state_dir().to_owned();
    watcher.summarize(watcher.finish(pipeline), &state_dir, &Report::default())
}

impl Watcher<'_> {
    /// Prints notices and draws the bar until the pipeline ends, a reload is asked for, or `timer` fires.
    pub(crate) fn watch(
        &self,
        pipeline: &Pipeline,
        mut progress: Option<Progress>,
        reloads: &Receiver<()>,
        timer: &Receiver<Instant>,
    ) -> WatchEnd {
        let notices = pipeline.notices().into_channel();
        let tick = if progress.is_some() { REDRAW_INTERVAL } else { POLL_INTERVAL };
        loop {
            select! {
                recv(reloads) -> _ => return WatchEnd::Reload,
                recv(timer) -> _ => return WatchEnd::Timer,
                recv(notices) -> notice => match (notice, &progress) {
                    (Err(_), _) => return WatchEnd::Ended,
                    (Ok(notice), _) if !self.shows(&notice) => {}
                    (Ok(notice), Some(progress)) => progress.suspend(|| summary::notice(&notice)),
                    (Ok(notice), None) => summary::notice(&notice),
                },
                default(tick) => if pipeline.wait_timeout(Duration::ZERO) {
                    return WatchEnd::Ended;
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
        // Work that is stuck, such as a request to a hung server, is reported only by `wait`.
        late.try_iter().filter(|notice| self.shows(notice)).for_each(|notice| summary::notice(&notice));
        let Some(report) = report_of(&result) else { return result };
        if !self.prints_notices_at_once() {
            summary::notices(report, self.verbosity);
        }
        // The error was also a notice, but the report keeps only some of those when there are thousands.
        if let Err(error) = &result
            && !report.notices.contains(&Notice::new(NoticeKind::Failed, error.subject(), error.cause()))
        {
            say(format_args!("fishweir: {error}"));
        }
        result
    }

    /// Prints the totals of the last pipeline and of `earlier` ones, and chooses the exit status.
    pub(crate) fn summarize(
        &self,
        result: Result<Report, fishweir::Error>,
        state_dir: &Path,
        earlier: &Report,
    ) -> Result<Exit> {
        let Some(mut report) = report_of(&result).cloned() else { return Ok(result.map(|_| Exit::Done)?) };
        add_report(&mut report, earlier);
        let is_cut_short = self.mode == Mode::ToEnd && self.signals.has_arrived();
        if self.verbosity > Verbosity::Quiet && !report.output_closed {
            summary::totals(&report, self.mode, state_dir);
        }
        if is_cut_short {
            say("fishweir: interrupted; what was read is committed, and the next run goes on from there");
        }
        Ok(match &result {
            Err(error) => Exit::of(error),
            Ok(_) if self.signals.has_arrived() => Exit::done_if(!is_cut_short),
            Ok(report) => Exit::done_if(!report.has_failures()),
        })
    }

    fn prints_notices_at_once(&self) -> bool {
        self.mode == Mode::Follow || self.verbosity == Verbosity::Verbose
    }

    /// A safeguard explains why a run is slow, so it cannot wait for the end.
    fn shows(&self, notice: &Notice) -> bool {
        (self.prints_notices_at_once() || notice.kind == NoticeKind::Safeguard)
            && self.verbosity.shows(notice.kind)
    }
}

pub(crate) fn report_of(result: &Result<Report, fishweir::Error>) -> Option<&Report> {
    result.as_ref().map_or_else(fishweir::Error::report, Some)
}

/// Adds up reports. Successive pipelines read mostly the same files, so the file count is the largest one.
pub(crate) fn add_report(total: &mut Report, part: &Report) {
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

/// More descriptors let more rotated and deleted files stay open. Any limit works, so a failure is ignored.
pub(crate) fn raise_descriptor_limit() {
    /// macOS reports no maximum, and may refuse more than this.
    const OPEN_MAX: u64 = 10_240;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raise = |to| setrlimit(Resource::Nofile, Rlimit { current: to, maximum });
    if raise(maximum).is_err() && current.is_some_and(|current| current < OPEN_MAX) {
        let _ = raise(Some(OPEN_MAX));
    }
}
