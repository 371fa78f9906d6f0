//! Following until told to stop, and putting a new config in place of the one that runs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use crossbeam_channel::{at, never};
use fishweir::console::RunningConsole;
use fishweir::store::StateError;
use fishweir::{Builder, Mode, Pipeline, Report};
use fishweir_config::{Config, ConsoleAddress, PersistentSources};

use crate::args::PipelineArgs;
use crate::commands::console::{self, ConsolePlan};
use crate::exit::Exit;
use crate::output::{Verbosity, say};
use crate::session::{self, Session, Woken};
use crate::signals::Interrupts;
use crate::writable;

/// A pipeline that fails this soon after a reload is taken to have a bad config. Later, going back to rules that
/// were replaced long ago would be the greater surprise.
const PROBATION: Duration = Duration::from_mins(1);
const LOCK_RETRY: Duration = Duration::from_millis(200);

/// What the config file and the flags say at one moment.
pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(crate) state_dir: PathBuf,
    pub(crate) console: Option<ConsolePlan>,
}

impl Settings {
    pub(crate) fn load(args: &PipelineArgs, console_address: Option<ConsoleAddress>) -> Result<Self> {
        let (config, state_dir) = args.clone().load()?;
        let console = (console_address.is_some() || config.console.is_some())
            .then(|| ConsolePlan::new(console_address, config.console.clone().unwrap_or_default()))
            .transpose()?;
        Ok(Self { config, state_dir, console })
    }

    fn builder_after(&self, previous: Option<&PersistentSources>) -> Result<(Builder, PersistentSources)> {
        let (mut builder, standing) = self.config.reloadable_builder(&self.state_dir, previous)?;
        builder.validate()?;
        Ok((builder, standing))
    }

    fn start_console(&self) -> Result<Option<RunningConsole>> {
        self.console.as_ref().map(|plan| plan.start(&self.state_dir)).transpose()
    }
}

struct Service {
    args: PipelineArgs,
    console_address: Option<ConsoleAddress>,
    interrupts: Arc<Interrupts>,
    settings: Settings,
    standing: PersistentSources,
    console: Option<RunningConsole>,
    /// What the pipelines before this one committed.
    earlier: Report,
    way_back: Option<WayBack>,
    /// The ways back of earlier reloads whose probation a later one cut short, oldest first, and their ends.
    further_back: Vec<(Settings, Instant)>,
}

/// The config that a reload replaced, ready to start again while the new one is on probation.
struct WayBack {
    settings: Settings,
    pipeline: Result<(Builder, PersistentSources)>,
    until: Instant,
}

pub(crate) fn run(args: PipelineArgs, console_address: Option<ConsoleAddress>) -> Result<Exit> {
    let (interrupts, reloads) = Interrupts::install_with_reloads().context("cannot handle signals")?;
    session::raise_descriptor_limit();
    let settings = Settings::load(&args, console_address)?;
    let (builder, standing) = settings.builder_after(None)?;
    // First, so that nothing is read if it cannot start.
    let console = settings.start_console()?;
    let mut pipeline = builder.spawn()?;
    let (earlier, way_back, further_back) = (Report::default(), None, Vec::new());
    let mut service = Service {
        args,
        console_address,
        interrupts,
        settings,
        standing,
        console,
        earlier,
        way_back,
        further_back,
    };
    service.stop_on_signal(&pipeline);
    let state_dir = pipeline.state_dir().to_owned();
    service.tell(format_args!("following until Ctrl-C or SIGTERM; state is in {}", state_dir.display()));
    service.announce_console();
    loop {
        let timer = service.way_back.as_ref().map_or_else(never, |way_back| at(way_back.until));
        match service.session().watch(&pipeline, None, &reloads, &timer) {
            Woken::Reload => pipeline = service.reload(pipeline)?,
            Woken::Timer => {
                service.way_back = None;
                service.standing.stop_keeping();
            }
            Woken::Ended => {
                let result = service.session().finish(pipeline);
                let is_interrupted = service.defer_signals();
                let Some(way_back) = service.way_back.take_if(|_| result.is_err() && !is_interrupted) else {
                    return service.session().conclude(result, &state_dir, &service.earlier);
                };
                service.count(&result);
                pipeline = service.go_back(way_back, "it failed soon after it started")?;
            }
        }
        service.stop_on_signal(&pipeline);
    }
}

impl Service {
    fn session(&self) -> Session<'_> {
        Session { mode: Mode::Follow, verbosity: self.args.verbosity(), interrupts: &self.interrupts }
    }

    fn tell(&self, message: impl std::fmt::Display) {
        if self.args.verbosity() > Verbosity::Quiet {
            say(format_args!("fishweir: {message}"));
        }
    }

    fn announce_console(&self) {
        self.console.iter().filter(|_| self.args.verbosity() > Verbosity::Quiet).for_each(console::announce);
    }

    fn stop_on_signal(&self, pipeline: &Pipeline) {
        let (standing, stopper) = (self.standing.clone(), pipeline.stopper());
        self.interrupts.stop_with(move || {
            standing.close();
            stopper.stop();
        });
    }

    /// Has a signal wait for the next pipeline, which is the one to store what the receivers hold. Returns
    /// whether it is too late for that.
    fn defer_signals(&self) -> bool {
        self.interrupts.stop_with(|| {});
        self.interrupts.has_come()
    }

    /// Returns the pipeline that runs now. It fails only if neither config can be started.
    fn reload(&mut self, pipeline: Pipeline) -> Result<Pipeline> {
        if self.defer_signals() {
            return Ok(pipeline);
        }
        let (settings, builder, standing) = match self.prepare() {
            Ok(prepared) => prepared,
            Err(error) => {
                refuse(format_args!("{error:#}"));
                return Ok(pipeline);
            }
        };
        self.standing.keep_for(&standing);
        pipeline.stopper().stop();
        self.count(&self.session().finish(pipeline));
        self.standing = standing;

        let old = std::mem::replace(&mut self.settings, settings);
        self.further_back.extend(self.way_back.take().map(|it| (it.settings, it.until)));
        self.further_back.retain(|(_, until)| *until > Instant::now());
        let way_back = self.way_back_to(old, Instant::now() + PROBATION);
        match self.start(builder) {
            Ok(pipeline) => {
                self.way_back = Some(way_back);
                self.tell("reloaded");
                Ok(pipeline)
            }
            Err(error) => self.go_back(way_back, &format!("{error:#}")),
        }
    }

    fn way_back_to(&self, settings: Settings, until: Instant) -> WayBack {
        let pipeline = settings.builder_after(Some(&self.standing));
        match &pipeline {
            Ok((_, standing)) => self.standing.keep_for(standing),
            Err(_) => self.standing.stop_keeping(),
        }
        WayBack { settings, pipeline, until }
    }

    fn go_back(&mut self, WayBack { settings, pipeline, .. }: WayBack, cause: &str) -> Result<Pipeline> {
        let (builder, standing) =
            pipeline.with_context(|| format!("the new config failed ({cause}), and so does the old one"))?;
        self.standing.keep_for(&standing);
        standing.stop_keeping();
        self.standing = standing;
        // What comes back may itself have been on probation.
        let further = self.further_back.pop().filter(|(_, until)| *until > Instant::now());
        self.way_back = further.map(|(settings, until)| self.way_back_to(settings, until));
        if std::mem::replace(&mut self.settings, settings).console != self.settings.console {
            self.restore_console();
        }
        let pipeline = self.start(builder);
        refuse(cause);
        pipeline
    }

    /// Does all that can be done while the old pipeline runs.
    fn prepare(&mut self) -> Result<(Settings, Builder, PersistentSources)> {
        let settings = Settings::load(&self.args, self.console_address)?;
        if settings.state_dir != self.settings.state_dir {
            bail!("state: moving to another state folder takes a restart");
        }
        let (builder, standing) = settings.builder_after(Some(&self.standing))?;
        for path in settings.config.destinations.iter().filter_map(|destination| destination.file_path()) {
            writable::check(&path).with_context(|| path.display().to_string())?;
        }
        // If the old config could not start again, as when its secret file has gone, a taken port has to be found now.
        if self.settings.builder_after(Some(&self.standing)).is_err() {
            standing.listen()?;
        }
        if settings.console != self.settings.console {
            self.console = None;
            self.console = settings.start_console().inspect_err(|_| self.restore_console())?;
            self.announce_console();
        }
        Ok((settings, builder, standing))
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

    fn count(&mut self, result: &Result<Report, fishweir::Error>) {
        session::report_of(result).into_iter().for_each(|report| session::add(&mut self.earlier, report));
    }

    fn start(&self, mut builder: Builder) -> Result<Pipeline> {
        self.standing.listen()?;
        let mut has_told = false;
        loop {
            let error = match builder.spawn() {
                Ok(pipeline) => return Ok(pipeline),
                Err(error) => error,
            };
            // A destination that is stuck in a call keeps the lock, and another process may slip in.
            let is_locked = matches!(error.cause().downcast_ref(), Some(StateError::Locked { .. }));
            if !is_locked || self.interrupts.has_come() {
                return Err(error.into());
            }
            if !std::mem::replace(&mut has_told, true) {
                say(format_args!("fishweir: waiting to go on: {error}"));
            }
            std::thread::sleep(LOCK_RETRY);
            builder = self.settings.builder_after(Some(&self.standing))?.0;
        }
    }
}

fn refuse(cause: impl std::fmt::Display) {
    say(format_args!("fishweir: not reloaded, and the old config stays: {cause}"));
}
