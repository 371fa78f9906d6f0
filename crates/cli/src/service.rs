//! Following until told to stop, and putting a new config in place of the one that runs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fishweir::console::RunningConsole;
use fishweir::store::StateError;
use fishweir::{Builder, Mode, Pipeline, Report};
use fishweir_config::{Config, ConsoleAddress, Standing};

use crate::args::PipelineArgs;
use crate::commands::console::{self, ConsolePlan};
use crate::exit::Exit;
use crate::output::{Verbosity, say};
use crate::session::{self, Session, Woken};
use crate::signals::Interrupts;
use crate::writable;

/// A pipeline that fails this soon after a reload is taken to have a bad config.
const PROBATION: Duration = Duration::from_millis(250);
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

    fn builder_after(&self, previous: Option<&Standing>) -> Result<(Builder, Standing)> {
        let (mut builder, standing) = self.config.builder_after(&self.state_dir, previous)?;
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
    standing: Standing,
    console: Option<RunningConsole>,
    /// What the pipelines before this one committed.
    earlier: Report,
}

pub(crate) fn run(args: PipelineArgs, console_address: Option<ConsoleAddress>) -> Result<Exit> {
    let (interrupts, reloads) = Interrupts::install_with_reloads().context("cannot handle signals")?;
    session::raise_descriptor_limit();
    let settings = Settings::load(&args, console_address)?;
    let (builder, standing) = settings.builder_after(None)?;
    // First, so that nothing is read if it cannot start.
    let console = settings.start_console()?;
    let mut pipeline = builder.spawn()?;
    let earlier = Report::default();
    let mut service = Service { args, console_address, interrupts, settings, standing, console, earlier };
    service.stop_on_signal(&pipeline);
    let state_dir = pipeline.state_dir().display();
    service.tell(format_args!("following until Ctrl-C or SIGTERM; state is in {state_dir}"));
    service.announce_console();
    while service.session().watch(&pipeline, None, &reloads) == Woken::Reload {
        pipeline = service.reload(pipeline)?;
        service.stop_on_signal(&pipeline);
    }
    service.session().conclude(pipeline, &service.earlier)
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
        standing.settle();
        self.interrupts.stop_with(move || {
            standing.close();
            stopper.stop();
        });
    }

    /// Returns the pipeline that runs now. It fails only if neither config can be started.
    fn reload(&mut self, pipeline: Pipeline) -> Result<Pipeline> {
        // A signal must now wait for the next pipeline, which is the one to store what receivers hold.
        self.interrupts.stop_with(|| {});
        if self.interrupts.has_come() {
            return Ok(pipeline);
        }
        let (settings, builder, standing) = match self.prepare() {
            Ok(prepared) => prepared,
            Err(error) => {
                refuse(&error);
                return Ok(pipeline);
            }
        };
        self.standing.keep_for(&standing);
        self.retire(pipeline);
        self.standing = standing;

        let way_back = self.settings.builder_after(Some(&self.standing));
        if let Ok((_, old)) = &way_back {
            self.standing.keep_for(old);
        }
        let error = match self.start(&settings, builder).and_then(|pipeline| self.try_out(pipeline)) {
            Ok(pipeline) => {
                self.settings = settings;
                self.tell("reloaded");
                return Ok(pipeline);
            }
            Err(error) => error,
        };
        let (builder, old) =
            way_back.with_context(|| format!("{error:#}; and the old config no longer works either"))?;
        self.standing.keep_for(&old);
        self.standing = old;
        if settings.console != self.settings.console {
            self.restore_console();
        }
        let pipeline = self.start(&self.settings, builder);
        refuse(&error);
        pipeline
    }

    /// Does all that can be done while the old pipeline runs.
    fn prepare(&mut self) -> Result<(Settings, Builder, Standing)> {
        let settings = Settings::load(&self.args, self.console_address)?;
        if settings.state_dir != self.settings.state_dir {
            bail!("state: moving to another state folder takes a restart");
        }
        let (builder, standing) = settings.builder_after(Some(&self.standing))?;
        for path in settings.config.destinations.iter().filter_map(|destination| destination.file_path()) {
            writable::check(&path).with_context(|| path.display().to_string())?;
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

    fn retire(&mut self, pipeline: Pipeline) {
        pipeline.stopper().stop();
        let result = self.session().finish(pipeline);
        if let Some(report) = session::report_of(&result) {
            session::add(&mut self.earlier, report);
        }
    }

    fn start(&self, settings: &Settings, mut builder: Builder) -> Result<Pipeline> {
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
            builder = settings.builder_after(Some(&self.standing))?.0;
        }
    }

    fn try_out(&mut self, pipeline: Pipeline) -> Result<Pipeline> {
        if pipeline.wait_timeout(PROBATION) && pipeline.status().committed.has_failures() {
            self.retire(pipeline);
            bail!("it failed as soon as it started");
        }
        Ok(pipeline)
    }
}

fn refuse(error: &anyhow::Error) {
    say(format_args!("fishweir: not reloaded, and the old config stays: {error:#}"));
}
