//! `run`: following until a signal, reloading the config, and rolling back a reload that fails.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use crossbeam_channel::{at, never};
use fishweir::console::RunningConsole;
use fishweir::store::StateError;
use fishweir::{Builder, Mode, Pipeline, Report};
use fishweir_config::{Config, ConsoleAddress, PersistentSources};
use rustix::time::{ClockId, clock_gettime};

use crate::args::PipelineArgs;
use crate::commands::console::{self, ConsoleSettings};
use crate::exit::Exit;
use crate::output::{Verbosity, say};
use crate::signals::StopSignals;
use crate::watch::{self, WatchEnd, Watcher};
use crate::writable;

/// A pipeline that fails this soon after a reload is rolled back to the old config. After longer, a return to
/// rules that were replaced long ago would surprise more than a failure.
const ROLLBACK_WINDOW: Duration = Duration::from_mins(1);
const LOCK_RETRY: Duration = Duration::from_millis(200);

/// What the config file and the flags say at one moment.
pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(crate) state_dir: PathBuf,
    pub(crate) console: Option<ConsoleSettings>,
}

impl Settings {
    pub(crate) fn load(args: &PipelineArgs, console_address: Option<ConsoleAddress>) -> Result<Self> {
        let (config, state_dir) = args.clone().load()?;
        let console = (console_address.is_some() || config.console.is_some())
            .then(|| ConsoleSettings::new(console_address, config.console.clone().unwrap_or_default()))
            .transpose()?;
        Ok(Self { config, state_dir, console })
    }

    fn builder(&self, previous: Option<&PersistentSources>) -> Result<(Builder, PersistentSources)> {
        let (mut builder, sources) = self.config.reloadable_builder(&self.state_dir, previous)?;
        builder.validate()?;
        // The whole process works for the pipeline, including the threads of its sources and destinations.
        Ok((
            builder.cpu_clock(|| clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()),
            sources,
        ))
    }

    fn start_console(&self) -> Result<Option<RunningConsole>> {
        self.console.as_ref().map(|plan| plan.start(&self.state_dir)).transpose()
    }
}

struct Service {
    args: PipelineArgs,
    console_address: Option<ConsoleAddress>,
    signals: Arc<StopSignals>,
    settings: Settings,
    sources: PersistentSources,
    console: Option<RunningConsole>,
    /// What the pipelines before this one committed.
    earlier: Report,
    rollback: Option<Rollback>,
    /// The configs before that one whose rollback windows are still open, oldest first, and when those close.
    older_configs: Vec<(Settings, Instant)>,
}

/// The config that a reload replaced, ready to start again until the rollback window closes.
struct Rollback {
    settings: Settings,
    pipeline: Result<(Builder, PersistentSources)>,
    until: Instant,
}

pub(crate) fn run(args: PipelineArgs, console_address: Option<ConsoleAddress>) -> Result<Exit> {
    let (signals, reloads) = StopSignals::install_with_reloads()?;
    watch::raise_descriptor_limit();
    let settings = Settings::load(&args, console_address)?;
    let (builder, sources) = settings.builder(None)?;
    // The console starts first, so that nothing is read if it fails.
    let console = settings.start_console()?;
    let mut pipeline = builder.spawn()?;
    let mut service = Service {
        args,
        console_address,
        signals,
        settings,
        sources,
        console,
        earlier: Report::default(),
        rollback: None,
        older_configs: Vec::new(),
    };
    service.stop_on_signal(&pipeline);
    let state_dir = pipeline.state_dir().to_owned();
    service.say_unless_quiet(format_args!(
        "following until Ctrl-C or SIGTERM; state is in {}",
        state_dir.display()
    ));
    service.announce_console();
    loop {
        let timer = service.rollback.as_ref().map_or_else(never, |rollback| at(rollback.until));
        match service.watcher().watch(&pipeline, None, &reloads, &timer) {
            WatchEnd::Reload => pipeline = service.reload(pipeline)?,
            WatchEnd::Timer => {
                service.rollback = None;
                service.sources.stop_keeping();
            }
            WatchEnd::Ended => {
                let result = service.watcher().finish(pipeline);
                let is_interrupted = service.defer_signals();
                let Some(rollback) = service.rollback.take_if(|_| result.is_err() && !is_interrupted) else {
                    return service.watcher().summarize(result, &state_dir, &service.earlier);
                };
                service.add_to_totals(&result);
                let cause = result.err().map(|error| format!(": {error}")).unwrap_or_default();
                pipeline = service.roll_back(rollback, &format!("it failed soon after it started{cause}"))?;
            }
        }
        service.stop_on_signal(&pipeline);
    }
}

impl Service {
    fn watcher(&self) -> Watcher<'_> {
        Watcher { mode: Mode::Follow, verbosity: self.args.verbosity(), signals: &self.signals }
    }

    fn say_unless_quiet(&self, message: impl std::fmt::Display) {
        if self.args.verbosity() > Verbosity::Quiet {
            say(format_args!("fishweir: {message}"));
        }
    }

    fn announce_console(&self) {
        if let Some(running) = &self.console {
            console::announce(running, &self.settings.state_dir, self.args.verbosity() == Verbosity::Quiet);
        }
    }

    fn stop_on_signal(&self, pipeline: &Pipeline) {
        let (sources, stopper) = (self.sources.clone(), pipeline.stopper());
        self.signals.stop_with(move || {
            sources.close();
            stopper.stop();
        });
    }

    /// Defers signals to the next pipeline, which has to store the events that the receivers hold. Returns
    /// whether a signal has already arrived.
    fn defer_signals(&self) -> bool {
        self.signals.stop_with(|| {});
        self.signals.has_arrived()
    }

    /// Returns the pipeline that runs now. It fails only if neither config can be started.
    fn reload(&mut self, pipeline: Pipeline) -> Result<Pipeline> {
        if self.defer_signals() {
            return Ok(pipeline);
        }
        let (settings, builder, sources) = match self.prepare() {
            Ok(prepared) => prepared,
            Err(error) => {
                report_not_reloaded(Some(&pipeline), &format!("{error:#}"));
                return Ok(pipeline);
            }
        };
        self.sources.keep_for(&sources);
        pipeline.stopper().stop();
        self.add_to_totals(&self.watcher().finish(pipeline));
        self.sources = sources;

        let old = std::mem::replace(&mut self.settings, settings);
        self.older_configs.extend(self.rollback.take().map(|it| (it.settings, it.until)));
        self.older_configs.retain(|(_, until)| *until > Instant::now());
        let rollback = self.prepare_rollback(old, Instant::now() + ROLLBACK_WINDOW);
        match self.start(builder) {
            Ok(pipeline) => {
                self.rollback = Some(rollback);
                self.say_unless_quiet("reloaded");
                Ok(pipeline)
            }
            Err(error) => self.roll_back(rollback, &format!("{error:#}")),
        }
    }

    fn prepare_rollback(&self, settings: Settings, until: Instant) -> Rollback {
        let pipeline = settings.builder(Some(&self.sources));
        match &pipeline {
            Ok((_, sources)) => self.sources.keep_for(sources),
            Err(_) => self.sources.stop_keeping(),
        }
        Rollback { settings, pipeline, until }
    }

    fn roll_back(&mut self, Rollback { settings, pipeline, .. }: Rollback, cause: &str) -> Result<Pipeline> {
        let (builder, sources) =
            pipeline.with_context(|| format!("the new config failed ({cause}), and so does the old one"))?;
        self.sources.keep_for(&sources);
        sources.stop_keeping();
        self.sources = sources;
        // The restored config may still be within a rollback window of its own.
        let older = self.older_configs.pop().filter(|(_, until)| *until > Instant::now());
        self.rollback = older.map(|(settings, until)| self.prepare_rollback(settings, until));
        if std::mem::replace(&mut self.settings, settings).console != self.settings.console {
            self.restore_console();
        }
        let pipeline = self.start(builder);
        report_not_reloaded(pipeline.as_ref().ok(), cause);
        pipeline
    }

    /// Loads and checks the new config while the old pipeline still runs.
    fn prepare(&mut self) -> Result<(Settings, Builder, PersistentSources)> {
        let settings = Settings::load(&self.args, self.console_address)?;
        if settings.state_dir != self.settings.state_dir {
            bail!("state: moving to another state folder takes a restart");
        }
        let (builder, sources) = settings.builder(Some(&self.sources))?;
        for path in settings.config.destinations.iter().filter_map(|destination| destination.file_path()) {
            writable::check(&path).with_context(|| path.display().to_string())?;
        }
        // If the old config could not start again, as when its secret file has gone, a taken port has to be found now.
        if self.settings.builder(Some(&self.sources)).is_err() {
            sources.listen()?;
        }
        if settings.console != self.settings.console {
            self.console = None;
            self.console = settings.start_console().inspect_err(|_| self.restore_console())?;
            self.announce_console();
        }
        Ok((settings, builder, sources))
    }

    /// Ingest goes on even if the console's port has been taken meanwhile.
    fn restore_console(&mut self) {
        self.console = None;
        match self.settings.start_console() {
            Ok(console) => self.console = console,
            Err(error) => {
                say(format_args!("fishweir: {error:#}"));
                self.settings.console = None;
            }
        }
    }

    fn add_to_totals(&mut self, result: &Result<Report, fishweir::Error>) {
        watch::report_of(result).into_iter().for_each(|report| watch::add_report(&mut self.earlier, report));
    }

    fn start(&self, mut builder: Builder) -> Result<Pipeline> {
        self.sources.listen()?;
        let mut has_warned = false;
        loop {
            let error = match builder.spawn() {
                Ok(pipeline) => return Ok(pipeline),
                Err(error) => error,
            };
            // A destination that is stuck in a call keeps the lock, or another process may have taken it.
            let is_locked = matches!(error.cause().downcast_ref(), Some(StateError::Locked { .. }));
            if !is_locked || self.signals.has_arrived() {
                return Err(error.into());
            }
            if !std::mem::replace(&mut has_warned, true) {
                say(format_args!("fishweir: waiting to go on: {error}"));
            }
            std::thread::sleep(LOCK_RETRY);
            builder = self.settings.builder(Some(&self.sources))?.0;
        }
    }
}

fn report_not_reloaded(pipeline: Option<&Pipeline>, cause: &str) {
    pipeline.inspect(|pipeline| pipeline.report_reload_failure(cause));
    say(format_args!("fishweir: not reloaded, and the old config stays: {cause}"));
}
