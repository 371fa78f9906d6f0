use std::env;
use std::path::Path;

use anyhow::{Context, Result};
use fishweir::console::{self, RunningConsole, Secret, SecretSource};
use fishweir::store::StateReader;
use fishweir_config::{ConsoleAddress, ConsoleConfig};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::args::StateArgs;
use crate::exit::{Exit, usage};
use crate::output::say;

const TOKEN_VARIABLE: &str = "FISHWEIR_CONSOLE_TOKEN";

const EXAMPLES: &str = "\
It works whether or not a pipeline is running, until SIGINT or SIGTERM. Any address but loopback
needs a token, in $FISHWEIR_CONSOLE_TOKEN or in the config.

Examples:
  fishweir console
  fishweir console 9000 --state /var/lib/fishweir
  fishweir run /var/log --console 8470             The pipeline and its console in one process";

/// Serve the web console, the JSON API and /metrics for a state folder
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Console {
    /// A port, or an IP address and a port [default: the config's, else 127.0.0.1:8470]
    #[arg(value_name = "ADDR")]
    address: Option<ConsoleAddress>,
    #[command(flatten)]
    state: StateArgs,
}

impl Console {
    pub(super) fn run(self) -> Result<Exit> {
        let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot handle signals")?;
        let (config, state_dir) = self.state.load()?;
        let state = StateReader::open(state_dir)?;
        let console =
            ConsoleSettings::new(self.address, config.console.unwrap_or_default())?.start(state.dir())?;
        announce(&console);
        signals.forever().next();
        Ok(Exit::Done)
    }
}

/// A console's checked settings, with its token as it was read.
#[derive(PartialEq)]
pub(crate) struct ConsoleSettings {
    address: Option<ConsoleAddress>,
    hosts: Vec<String>,
    token: Option<Secret>,
}

impl ConsoleSettings {
    /// `address` overrides that of `settings`.
    pub(crate) fn new(address: Option<ConsoleAddress>, settings: ConsoleConfig) -> Result<Self> {
        let from_variable =
            || env::var_os(TOKEN_VARIABLE).map(|_| SecretSource::Env(TOKEN_VARIABLE.to_owned()));
        let token = settings.token.or_else(from_variable).map(|source| source.read()).transpose();
        let token = token.map_err(|error| usage(format!("the console's token: {error}")))?;
        let plan = Self { address: address.or(settings.address), hosts: settings.hosts, token };
        plan.console(Path::new(""))
            .validate()
            .map_err(|error| usage(format!("{error}: set {TOKEN_VARIABLE}, or `token` under [console]")))?;
        Ok(plan)
    }

    pub(crate) fn start(&self, state_dir: &Path) -> Result<RunningConsole> {
        Ok(self.console(state_dir).spawn()?)
    }

    fn console(&self, state_dir: &Path) -> console::Console {
        let mut console = self.hosts.iter().fold(console::Console::new(state_dir), console::Console::host);
        console = self.address.iter().fold(console, |console, address| console.address(address.0));
        self.token.clone().into_iter().fold(console, console::Console::token)
    }
}

pub(crate) fn announce(console: &RunningConsole) {
    say(format_args!("fishweir: the console is at {}", console.url()));
}
